/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The byte stream of a connection. Every read, write, shutdown and close of its socket goes through
 * here, so that a layer such as TLS can lie between MPA and TCP. Locks as for the wire's buffers.
 *
 * Sends and receives return as the system calls do, and are no cancellation points.
 */
#ifndef DAPL_SOFT_IWARP_SOCKET_H
#define DAPL_SOFT_IWARP_SOCKET_H

#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/soft/iwarp/tcp.h"
#include "dapl/util/os.h"

/* Sends what the layer holds first, and only that if size is 0. */
DAPL_INLINE long tcp_socket_send(struct tcp_conn *tcp, const void *bytes, size_t size)
{
	return syscall(SYS_sendto, tcp->socket.fd, bytes, size, MSG_NOSIGNAL, NULL, 0);
}

DAPL_INLINE long tcp_socket_sendmsg(struct tcp_conn *tcp, const struct msghdr *message, int flags)
{
	return syscall(SYS_sendmsg, tcp->socket.fd, message, flags | MSG_NOSIGNAL);
}

/* The bytes that a send has accepted, and that the kernel has not taken yet. */
DAPL_INLINE size_t tcp_socket_unsent(const struct tcp_conn *tcp DAPL_UNUSED)
{
	return 0;
}

/* Ends the output. False if it has to be called again when the socket has room. */
static inline bool tcp_socket_end_output(struct tcp_conn *tcp)
{
	shutdown(tcp->socket.fd, SHUT_WR);
	return true;
}

DAPL_INLINE long tcp_socket_recv(struct tcp_conn *tcp, void *bytes, size_t size)
{
	return syscall(SYS_recvfrom, tcp->socket.fd, bytes, size, 0, NULL, NULL);
}

DAPL_INLINE long tcp_socket_recvmsg(struct tcp_conn *tcp, struct msghdr *message)
{
	return syscall(SYS_recvmsg, tcp->socket.fd, message, 0);
}

/* Whether the layer holds input, or the input's end. epoll does not report that. */
DAPL_INLINE bool tcp_socket_holds_input(const struct tcp_conn *tcp DAPL_UNUSED)
{
	return false;
}

/* Whether the receive that has just returned size, when asked for room, left nothing behind. */
DAPL_INLINE bool tcp_socket_is_drained(const struct tcp_conn *tcp DAPL_UNUSED, long size,
				       size_t room)
{
	return size != (long)room;
}

/* The input ends after what has already arrived. */
static inline void tcp_socket_end_input(struct tcp_conn *tcp)
{
	shutdown(tcp->socket.fd, SHUT_RD);
}

/* Gives back the memory of the connection's buffers, in which MPA has left nothing. */
static inline void tcp_socket_trim(struct tcp_conn *tcp)
{
	dapl_map_discard(tcp->buffers, sizeof(*tcp->buffers), false);
}

/* Control. */
static inline void tcp_socket_close(struct tcp_conn *tcp)
{
	dapl_watch_close(&tcp->host->engine->ia->reactor, &tcp->socket);
}

#endif
