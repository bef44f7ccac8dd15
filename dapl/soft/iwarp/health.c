/* SPDX-License-Identifier: BSD-2-Clause */
/* Socket options, and detecting a TCP peer that is dead or unreachable. */
#include <poll.h>

#include "dapl/soft/iwarp/socket.h"

#define CHECKUP_NS (250 * DAPL_NS_PER_MS)
/* Checkups fall on multiples of this, so that many connections share a wake-up of the thread. */
#define CHECKUP_GRID_NS (50 * DAPL_NS_PER_MS)
#define NEWS_DELAY_NS (50 * DAPL_NS_PER_US)
#define KEEPALIVE_PROBES 4
#define MOST_KEEPALIVE_PROBES 127
#define LONGEST_KEEPALIVE_S 32767
#define RTO_MAX_MS_OPTION 44 /* Linux 6.15 */
#define SHORTEST_RTO_MAX_MS 1000
#define LONGEST_RTO_MAX_MS 120000
/* With a power of two, Linux's rounding makes it acknowledge each short burst before it is read. */
#define LEAST_WINDOW 3000000
#define SMALLEST_ULPDU 128
#define ETHERNET_MTU 1500    /* for Multipath TCP, which has no one MTU to report */
#define IPV4_TCP_OVERHEAD 52 /* with timestamps */
#define IPV6_TCP_OVERHEAD 72

/* An FPDU should fit one TCP segment (RFC 5044 section 4.5), but this library takes any size. */
static uint32_t largest_ulpdu(const struct tcp_conn *tcp)
{
	bool v6 = tcp_ia_of(tcp)->address.any.sa_family == AF_INET6;
	int mtu = ETHERNET_MTU,
	    overhead = (v6 ? IPV6_TCP_OVERHEAD : IPV4_TCP_OVERHEAD) + MPA_CRC_SIZE;
	socklen_t size = sizeof(mtu);

	if (tcp->stream.conn->dat->datagram)
		return TCP_MAX_ULPDU;
	getsockopt(tcp->socket.fd, v6 ? IPPROTO_IPV6 : IPPROTO_IP, v6 ? IPV6_MTU : IP_MTU, &mtu,
		   &size);
	if (mtu < overhead + SMALLEST_ULPDU + 8)
		return SMALLEST_ULPDU;
	return (uint32_t)dapl_min((((uint32_t)mtu - (uint32_t)overhead) & ~3U) - MPA_LENGTH_SIZE,
				  TCP_MAX_ULPDU);
}

/* Keepalive covers a connection that is idle, and the checkup one that has output outstanding. */
void tcp_configure(struct tcp_conn *tcp)
{
	uint32_t timeout_ms = tcp_ia_of(tcp)->settings[DAPL_SET_SOFT_PEER_TIMEOUT_MS];
	uint32_t timeout_s = timeout_ms / 1000;
	uint64_t idle_s = dapl_min(dapl_max(timeout_s / 2, 1), LONGEST_KEEPALIVE_S);
	uint64_t probing_s = dapl_max(timeout_s - idle_s, 1);
	uint64_t probes = dapl_min(probing_s, KEEPALIVE_PROBES);
	int fd = tcp->socket.fd;

	tcp_check_multipath(tcp);
	dapl_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	/* A subflow that keepalive closes is lost for good, so its link gets time to return. */
	dapl_socket_keep_alive(fd, (int)idle_s, (int)(probing_s / probes),
			       tcp->multipath ? MOST_KEEPALIVE_PROBES : (int)probes);
	/* Otherwise the probes of a closed window grow up to two minutes apart. */
	dapl_socket_set(
		fd, IPPROTO_TCP, RTO_MAX_MS_OPTION,
		(int)dapl_min(dapl_max(timeout_ms / 4, SHORTEST_RTO_MAX_MS), LONGEST_RTO_MAX_MS));
	/* Within a host there is no network to share, and pacing would only cost time. */
	if (dapl_address_same_host(&tcp->stream.conn->dat->peer, &tcp_ia_of(tcp)->address))
		setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
	/*
	 * Linux sizes a receive buffer by what is read in a round trip, so short reads keep the
	 * window too small. Since 4.18 a low-water mark raises it, and unlike SO_RCVBUF lets it
	 * grow.
	 */
	dapl_socket_set(fd, SOL_SOCKET, SO_RCVLOWAT, LEAST_WINDOW);
	dapl_socket_set(fd, SOL_SOCKET, SO_RCVLOWAT, 1);
	tcp->max_ulpdu = largest_ulpdu(tcp);
}

void tcp_schedule_checkup(struct tcp_conn *tcp)
{
	dapl_group_timer_start(soft_group_of(tcp->stream.conn), &tcp->checkup,
			       CHECKUP_NS - dapl_now_ns() % CHECKUP_GRID_NS);
}

/* Linux reports a reset that follows the peer's FIN as EPIPE. */
void tcp_socket_failed(struct tcp_conn *tcp, int error)
{
	tcp->output_failed = true;
	if (!tcp->failure && error != EPIPE)
		tcp->failure = error;
	if (rdmap_is_open(&tcp->stream))
		rdmap_output_fails(&tcp->stream);
}

/*
 * False once the peer has hung up. It may have taken a send first: this library acknowledges that
 * in its last status, and for other peers TCP's acknowledgement has to do.
 *
 * A system call for each long burst would slow a stream by a tenth. So there the last answer stands
 * for about as long as the news of a death takes to cross a network anyway.
 */
bool tcp_peer_is_there(struct rdmap_stream *stream)
{
	struct tcp_conn *tcp = tcp_of(stream);
	struct pollfd end = { .fd = tcp->socket.fd, .events = POLLRDHUP };
	struct timespec no_time = { 0 };
	uint64_t now = stream->conn->burst.length >= SOFT_LONG_BURST ? dapl_now_ns() : 0;
	bool has_hung_up;

	if (now && now - tcp->peer_seen_ns < NEWS_DELAY_NS)
		return true;
	has_hung_up = syscall(SYS_ppoll, &end, 1UL, &no_time, NULL, 0UL) > 0;
	tcp->peer_seen_ns = has_hung_up ? 0 : now;
	return !has_hung_up || (!stream->has_status && !tcp_socket_unacknowledged(tcp));
}

/* SIOCOUTQ does not fall after a reset, so look for an error too. */
static bool is_dead(struct tcp_conn *tcp)
{
	int error = dapl_socket_take_error(tcp->socket.fd);

	if (error)
		tcp_socket_failed(tcp, error);
	return tcp->output_failed || tcp_query_liveness(tcp).is_silent;
}

struct soft_peer_state tcp_output_state(struct tcp_conn *tcp)
{
	const struct rdmap_output *out = &tcp->stream.out;
	size_t unacknowledged = tcp_socket_unacknowledged(tcp);

	if ((!unacknowledged && !tcp->output_end && tcp->output_ended == tcp->output_is_ending) ||
	    is_dead(tcp))
		return (struct soft_peer_state){ 0 };
	return (struct soft_peer_state){
		.lacks_successes = out->last_promise > out->ledger.executed &&
				   unacknowledged > out->bytes_since_promise + tcp->output_ended,
		.lacks_end = !tcp->input_ended || !tcp->output_ended,
	};
}

struct soft_peer_state tcp_peer_state(struct soft_conn *conn)
{
	struct tcp_conn *tcp = conn->wire;
	struct soft_peer_state peer = { 0 };

	dapl_assert_group_locked(soft_group_of(conn));
	if (tcp->stage == TCP_ANSWERED)
		peer = tcp_output_state(tcp);
	/*
	 * Sends may have succeeded on our credits, and be held up in the network. And TCP's
	 * acknowledgements are not authenticated, so only the peer's reply ends TLS cleanly.
	 */
	peer.must_reply = tcp->tls || (int32_t)(tcp->status.told.receive_limit -
						tcp->stream.in.responder.receives_filled) > 0;
	peer.lacks_receive = tcp->status.peer_lacks_receive;
	peer.requests_completed = tcp->stream.out.requests.completed;
	peer.input = tcp->bytes_read;
	return peer;
}

/* What has arrived is still delivered: with the read side shut, the input ends after it. */
static void give_up_on_peer(struct tcp_conn *tcp)
{
	dapl_log(DAPL_LOG_WARN, "%s has been silent for %u ms (DAPL_SOFT_PEER_TIMEOUT_MS)",
		 DAPL_ADDRESS_TEXT(&tcp->stream.conn->dat->peer),
		 tcp_ia_of(tcp)->settings[DAPL_SET_SOFT_PEER_TIMEOUT_MS]);
	tcp_socket_failed(tcp, ETIMEDOUT);
	shutdown(tcp->socket.fd, SHUT_RD);
}

/* A probe must not fall inside a message. */
static bool may_probe(const struct tcp_conn *tcp)
{
	return !rdmap_output_is_closed(&tcp->stream) && !tcp->stream.out.is_muted &&
	       tcp->stream.out.sending == RDMAP_SENDING_NOTHING && !tcp->output_end;
}

void tcp_checkup(struct dapl_timer *checkup)
{
	struct tcp_conn *tcp = container_of(checkup, struct tcp_conn, checkup);
	bool outstanding =
		!tcp->output_failed && (tcp->output_end || tcp_socket_unacknowledged(tcp));
	bool was_active = tcp->was_active;
	struct tcp_liveness liveness = tcp_query_liveness(tcp);
	/* Before Linux 6.10, Multipath TCP ignores our times for keepalive. */
	bool probes_idle_paths =
		tcp->multipath &&
		liveness.silent_ms >= tcp_ia_of(tcp)->settings[DAPL_SET_SOFT_PEER_TIMEOUT_MS] / 2;

	tcp->was_active = false;
	tcp_record_paths(tcp);
	/*
	 * Multipath TCP outlives its last subflow, so the kernel ends not even an idle connection.
	 */
	if (liveness.is_silent &&
	    (outstanding || (tcp->multipath && !tcp->hung_up && !tcp->output_failed))) {
		give_up_on_peer(tcp);
	} else if (may_probe(tcp) && !outstanding &&
		   (rdmap_is_stalled(&tcp->stream) || probes_idle_paths)) {
		/* A dead peer's FIN would queue behind unread data, but a probe draws a reset. */
		tcp_send_probe(tcp);
	} else if (!was_active && tcp->is_large && !tcp->output_end &&
		   tcp->input_start == tcp->input_end) {
		dapl_map_discard(tcp->buffers, sizeof(*tcp->buffers), false);
		if (tcp->tls)
			tls_trim(tcp->tls);
		tcp->is_large = false;
	}
	if (!rdmap_output_is_closed(&tcp->stream))
		tcp_send_overdue_status(tcp);
	if (outstanding || tcp->multipath || (was_active && tcp->is_large))
		tcp_schedule_checkup(tcp);
	tcp_update(tcp);
}
