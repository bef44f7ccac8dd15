/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A connection's paths: TCP's one, or the subflows of Multipath TCP (RFC 8684), which the kernel
 * chooses as "ip mptcp" tells it to.
 */
#include <stdio.h>

#include "dapl/soft/iwarp/tcp.h"
#include "dapl/util/mptcp.h"
#include "dapl/util/socket.h"

/* More than Linux 6.1 allows, which is 8 beside the first. Any further ones are not looked at. */
#define MOST_PATHS 16

struct path_list {
	struct dapl_mptcp_list header;
	struct tcp_info paths[MOST_PATHS];
};

struct address_list {
	struct dapl_mptcp_list header;
	struct {
		union {
			union dapl_address address;
			struct sockaddr_storage room;
		} local, peer;
	} subflows[DAPL_RECORDED_SUBFLOWS];
};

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

static bool list_subflows(int fd, enum dapl_mptcp_option option, struct dapl_mptcp_list *list,
			  socklen_t list_size, uint32_t entry_size)
{
	*list = (struct dapl_mptcp_list){ .header_size = sizeof(*list), .entry_size = entry_size };
	return !getsockopt(fd, SOL_MPTCP, option, list, &list_size) &&
	       list->entry_size == entry_size;
}

/* A multipath connection may fall back to TCP at any time, and then answers as TCP does. */
static bool list_paths(const struct tcp_conn *tcp, struct path_list *list, bool *are_subflows)
{
	socklen_t size = sizeof(list->paths[0]);

	*are_subflows = tcp->multipath && list_subflows(tcp->socket.fd, DAPL_MPTCP_TCPINFO,
							&list->header, sizeof(*list), size);
	list->header.count = *are_subflows ? (uint32_t)dapl_min(list->header.count, MOST_PATHS) : 1;
	return *are_subflows ||
	       !getsockopt(tcp->socket.fd, IPPROTO_TCP, TCP_INFO, &list->paths[0], &size);
}

static uint32_t silent_ms(const struct tcp_info *path)
{
	return (uint32_t)dapl_min(path->tcpi_last_ack_recv, path->tcpi_last_data_recv);
}

/*
 * Whether retransmissions or window probes go unanswered. A peer that only stops reading still
 * answers.
 */
static bool gets_no_answer(const struct tcp_info *path)
{
	/*
	 * Data beyond a window that has shrunk, as a subflow's can, is resent under neither count.
	 * A live peer answers each time, so it is heard about once in a retransmission time-out.
	 */
	bool ack_is_overdue = path->tcpi_unacked && path->tcpi_backoff &&
			      silent_ms(path) > path->tcpi_rto / 1000 * 3 / 2;

	return path->tcpi_retransmits || path->tcpi_probes > 1 || ack_is_overdue;
}

static bool is_open_subflow(const struct tcp_info *path)
{
	return path->tcpi_state != TCP_CLOSE && path->tcpi_state != TCP_SYN_SENT;
}

struct tcp_liveness tcp_query_liveness(const struct tcp_conn *tcp)
{
	uint32_t timeout_ms = tcp_ia_of(tcp)->settings[DAPL_SET_SOFT_PEER_TIMEOUT_MS];
	struct tcp_liveness liveness = { .silent_ms = UINT32_MAX, .is_silent = true };
	struct path_list list;
	bool are_subflows;

	if (!list_paths(tcp, &list, &are_subflows))
		return (struct tcp_liveness){ 0 };
	for (const struct tcp_info *path = list.paths; path < list.paths + list.header.count;
	     path++) {
		if (are_subflows && !is_open_subflow(path))
			continue;
		liveness.silent_ms = (uint32_t)dapl_min(liveness.silent_ms, silent_ms(path));
		liveness.is_silent &= gets_no_answer(path) && silent_ms(path) >= timeout_ms;
	}
	return liveness;
}

/* The two lists are in the same order, unless a subflow came or went between the calls. */
static void record_subflows(const struct tcp_conn *tcp, const struct path_list *list,
			    struct dapl_tcp_record *record)
{
	struct address_list addresses = { 0 };

	if (!list_subflows(tcp->socket.fd, DAPL_MPTCP_SUBFLOW_ADDRS, &addresses.header,
			   sizeof(addresses), sizeof(addresses.subflows[0])) ||
	    addresses.header.count != list->header.count)
		return;
	record->subflows = list->header.count;
	for (uint32_t i = 0; i < dapl_min(record->subflows, DAPL_RECORDED_SUBFLOWS); i++) {
		record->subflow[i].local = dapl_address_as_v6(&addresses.subflows[i].local.address);
		record->subflow[i].peer = dapl_address_as_v6(&addresses.subflows[i].peer.address);
		record->subflow[i].answers =
			is_open_subflow(&list->paths[i]) && !gets_no_answer(&list->paths[i]);
	}
}

void tcp_record_paths(struct tcp_conn *tcp)
{
	uint32_t round_trip_us = 0, retransmissions = 0;
	struct dapl_tcp_record *record;
	struct path_list list;
	bool are_subflows;

	if (!rdmap_is_open(&tcp->stream) || !list_paths(tcp, &list, &are_subflows))
		return;
	record = &tcp->stream.ep->record->ep.tcp;
	for (const struct tcp_info *path = list.paths; path < list.paths + list.header.count;
	     path++) {
		retransmissions += path->tcpi_total_retrans;
		if (path->tcpi_rtt && (!round_trip_us || path->tcpi_rtt < round_trip_us))
			round_trip_us = path->tcpi_rtt;
	}
	record->round_trip_us = round_trip_us;
	/*
	 * A subflow takes its count with it when it closes, and a datagram endpoint has many paths.
	 */
	if (retransmissions > tcp->retransmissions)
		record->retransmissions += retransmissions - tcp->retransmissions;
	tcp->retransmissions = retransmissions;
	if (are_subflows)
		record_subflows(tcp, &list, record);
	else
		record->subflows = 0;
}
