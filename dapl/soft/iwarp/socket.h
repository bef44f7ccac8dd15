/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The byte stream of a connection. Every read and write of its socket, and the end of its output,
 * goes through here, and through TLS if there is a cluster key. Locks as for the wire's buffers.
 *
 * Sends and receives return as the system calls do, and are no cancellation points.
 */
#ifndef DAPL_SOFT_IWARP_SOCKET_H
#define DAPL_SOFT_IWARP_SOCKET_H

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/soft/iwarp/tcp.h"
#include "dapl/tls/tls.h"
#include "dapl/util/socket.h"

/* Sends what TLS holds first, and only that if size is 0. */
DAPL_INLINE long tcp_socket_send(struct tcp_conn *tcp, const void *bytes, size_t size, int flags)
{
	if (unlikely(tcp->tls))
		return tls_send(tcp->tls, &(struct iovec){ (void *)bytes, size }, 1, flags);
	return syscall(SYS_sendto, tcp->socket.fd, bytes, size, flags | MSG_NOSIGNAL, NULL, 0);
}

DAPL_INLINE long tcp_socket_sendmsg(struct tcp_conn *tcp, const struct msghdr *message, int flags)
{
	if (unlikely(tcp->tls))
		return tls_send(tcp->tls, message->msg_iov, message->msg_iovlen, flags);
	return syscall(SYS_sendmsg, tcp->socket.fd, message, flags | MSG_NOSIGNAL);
}

/* The bytes that a send has accepted, and that the kernel has not taken yet. */
DAPL_INLINE size_t tcp_socket_unsent(const struct tcp_conn *tcp)
{
	return unlikely(tcp->tls) ? tls_unsent(tcp->tls) : 0;
}

/* What a send has accepted and the peer's host has not acknowledged. The FIN counts as a byte. */
static inline size_t tcp_socket_unacknowledged(const struct tcp_conn *tcp)
{
	int bytes = 0;

	ioctl(tcp->socket.fd, SIOCOUTQ, &bytes);
	return (size_t)bytes + tcp_socket_unsent(tcp);
}

/* Ends the output. False if it has to be called again when the socket has room. */
static inline bool tcp_socket_end_output(struct tcp_conn *tcp)
{
	if (tcp->tls)
		return tls_end_output(tcp->tls, !tcp->failure);
	shutdown(tcp->socket.fd, SHUT_WR);
	return true;
}

DAPL_INLINE long tcp_socket_recv(struct tcp_conn *tcp, void *bytes, size_t size)
{
	if (unlikely(tcp->tls))
		return tls_receive(tcp->tls, &(struct iovec){ bytes, size }, 1);
	return syscall(SYS_recvfrom, tcp->socket.fd, bytes, size, 0, NULL, NULL);
}

DAPL_INLINE long tcp_socket_recvmsg(struct tcp_conn *tcp, struct msghdr *message)
{
	if (unlikely(tcp->tls))
		return tls_receive(tcp->tls, message->msg_iov, message->msg_iovlen);
	return syscall(SYS_recvmsg, tcp->socket.fd, message, 0);
}

/* Whether TLS holds input, or the input's end. epoll does not report that. */
DAPL_INLINE bool tcp_socket_holds_input(const struct tcp_conn *tcp)
{
	return unlikely(tcp->tls) && tls_holds_input(tcp->tls);
}

/* Whether the receive that has just returned size, when asked for room, left nothing behind. */
DAPL_INLINE bool tcp_socket_is_drained(const struct tcp_conn *tcp, long size, size_t room)
{
	return unlikely(tcp->tls) ? tls_is_drained(tcp->tls) : size != (long)room;
}

/* No more than this has arrived and is unread. */
static inline size_t tcp_socket_unread(const struct tcp_conn *tcp)
{
	int bytes = 0;

	ioctl(tcp->socket.fd, SIOCINQ, &bytes);
	return (size_t)bytes + (tcp->tls ? TLS_MOST_HELD_INPUT : 0);
}

#endif
