/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Whether a connection runs over Multipath TCP (RFC 8684). The kernel chooses the paths, as
 * "ip mptcp" tells it to. Control lock, unless it says otherwise.
 */
#include <stdio.h>

#include "dapl/soft/iwarp/tcp.h"
#include "dapl/util/mptcp.h"
#include "dapl/util/socket.h"

/* Within a host there is only one path. */
static bool wants_multipath(const struct dapl_ia *ia, const union dapl_address *peer)
{
	return ia->settings[DAPL_SET_SOFT_MULTIPATH] && !dapl_address_is_loopback(&ia->address) &&
	       !(peer &&
		 (dapl_address_is_loopback(peer) || dapl_address_same_host(peer, &ia->address)));
}

/* -1 if the kernel has no Multipath TCP that we can use. */
static int multipath_socket(int family)
{
	int fd = dapl_socket_open(family, SOCK_STREAM, IPPROTO_MPTCP);

	if (fd >= 0 && !dapl_mptcp_is_in_use(fd))
		dapl_close_fd(&fd);
	return fd;
}

int tcp_open_socket(const struct dapl_ia *ia, const union dapl_address *peer)
{
	int family = (peer ? peer : &ia->address)->any.sa_family;
	int fd = wants_multipath(ia, peer) ? multipath_socket(family) : -1;

	if (fd < 0)
		fd = dapl_socket_open(family, SOCK_STREAM, 0);
	if (fd >= 0 && dapl_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1))
		dapl_close_fd(&fd);
	return fd;
}

bool tcp_came_to_ia_address(const struct dapl_ia *ia, int fd)
{
	union dapl_address local = { 0 };

	return !wants_multipath(ia, NULL) ||
	       (!dapl_socket_local(fd, &local) && dapl_address_same_host(&local, &ia->address));
}

static const char *why_not_multipath(const struct dapl_ia *ia)
{
	int fd = multipath_socket(ia->address.any.sa_family);
	bool kernel_has_it = fd >= 0;

	dapl_close_fd(&fd);
	return kernel_has_it ? "the peer, or something on the way to it, does not use Multipath TCP"
			     : "this host needs Linux 5.16 or later with net.mptcp.enabled=1";
}

void tcp_check_multipath(struct tcp_conn *tcp)
{
	const struct dapl_ia *ia = tcp_ia_of(tcp);
	struct soft_conn *conn = tcp->stream.conn;

	if (!wants_multipath(ia, &conn->dat->peer))
		return;
	tcp->multipath = dapl_mptcp_is_in_use(tcp->socket.fd);
	if (tcp->multipath)
		return;
	(void)snprintf(conn->fallback, sizeof(conn->fallback), "no multipath: %s",
		       why_not_multipath(ia));
	if (!tcp->host->warned_of_plain_tcp)
		dapl_log(DAPL_LOG_WARN,
			 "using plain TCP with %s in spite of DAPL_SOFT_MULTIPATH: %s",
			 DAPL_ADDRESS_TEXT(&conn->dat->peer), why_not_multipath(ia));
	tcp->host->warned_of_plain_tcp = true;
}
