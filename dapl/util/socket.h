/* SPDX-License-Identifier: BSD-2-Clause */
/* Calls on sockets. Unless it says otherwise, each returns 0 or an errno value. */
#ifndef DAPL_UTIL_SOCKET_H
#define DAPL_UTIL_SOCKET_H

#include <time.h> /* before errqueue.h, which needs struct timespec */

#include <errno.h>
#include <linux/errqueue.h>
#include <netinet/tcp.h>

#include "dapl/util/address.h"
#include "dapl/util/os.h"

/* Returns a non-blocking socket that belongs to the library (os.h), or -1. */
static inline int dapl_socket_open(int family, int type, int protocol)
{
	return DAPL_OWN_FD(socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol));
}

static inline int dapl_socket_set(int fd, int level, int option, int value)
{
	return setsockopt(fd, level, option, &value, sizeof(value)) ? errno : 0;
}

/* For an option that IPv4 and IPv6 each have under a name of their own. */
static inline int dapl_socket_set_ip(int fd, int family, int v4_option, int v6_option, int value)
{
	return family == AF_INET6 ? dapl_socket_set(fd, IPPROTO_IPV6, v6_option, value)
				  : dapl_socket_set(fd, IPPROTO_IP, v4_option, value);
}

/* Sets all that it can: Multipath TCP before Linux 6.10 refuses the times. */
static inline int dapl_socket_keep_alive(int fd, int idle_s, int interval_s, int probes)
{
	dapl_socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, idle_s);
	dapl_socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval_s);
	dapl_socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, probes);
	return dapl_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

/* Returns the error that is pending on the socket, and clears it. */
static inline int dapl_socket_take_error(int fd)
{
	socklen_t size = sizeof(int);
	int error = 0;

	return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) ? errno : error;
}

static inline int dapl_socket_local(int fd, union dapl_address *address)
{
	socklen_t size = sizeof(*address);

	return getsockname(fd, &address->any, &size) ? errno : 0;
}

static inline int dapl_socket_peer(int fd, union dapl_address *address)
{
	socklen_t size = sizeof(*address);

	return getpeername(fd, &address->any, &size) ? errno : 0;
}

/* Fills in a port of 0. */
static inline int dapl_socket_bind(int fd, union dapl_address *address)
{
	return bind(fd, &address->any, dapl_address_size(address)) ? errno
								   : dapl_socket_local(fd, address);
}

/* Only starts to connect. The socket becomes writable when there is a result. */
static inline int dapl_socket_connect(int fd, const union dapl_address *peer)
{
	return connect(fd, &peer->any, dapl_address_size(peer)) && errno != EINPROGRESS ? errno : 0;
}

enum dapl_name_use { DAPL_BIND, DAPL_CONNECT };

/*
 * Binds or connects a new Unix socket for packets to an abstract name, which has the scope of a TCP
 * port and leaves no file. After a failure *fd is -1.
 */
DAPL_PRINTF(3)
int dapl_socket_open_abstract(int *fd, enum dapl_name_use use, const char *format, ...);

/* An ICMP error, or one of this host's own, that a socket with IP_RECVERR has kept. */
struct dapl_bounce {
	/* The first two are laid out as the kernel reports them. */
	struct sock_extended_err error;
	union dapl_address sender;
	union dapl_address destination; /* of the packet that caused it */
	size_t size;			/* of what is quoted of that packet's payload */
};

/* False if there is none. This is no cancellation point. */
bool dapl_socket_take_bounce(int fd, struct dapl_bounce *bounce, void *payload, size_t room);

#endif
