/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads the IA's socket, checks each packet, and hands it to its QP. */
#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/soft/roce/qp.h"

#define DATAGRAMS_PER_TURN 64
#define BYTES_PER_TURN (256 << 10)
/* After this much, the peers get their ACKs before more is read. */
#define BYTES_PER_SERVICE (32 << 10)
/* Well within the shortest time-out of a requester of ours. */
#define LONGEST_UNASKED_WAIT_NS (200 * DAPL_NS_PER_US)
#define POLLS_PER_CLOCK_READ 8
/* The smallest socket holds this many datagrams, so a shorter backlog has lost none. */
#define SHORTEST_FULL_BACKLOG 2
/* After an overflow, NAKs wait at most this long for the socket to drain. */
#define LONGEST_DRAIN_NS (100 * DAPL_NS_PER_MS)
#define BACKLOG_RECHECK_NS DAPL_NS_PER_MS
/* SK_MEMINFO_DROPS, which older headers lack. */
#define MEMINFO_DROPS 8

struct datagram {
	union dapl_address source;
	uint32_t size, segment_size;
	bool congested; /* a switch has marked it with ECN */
};

/*
 * An adapter has no window, and sends as fast as it can. A NAK sent now would have the lost packets
 * come again while the socket is still full, so the NAKs wait until it has drained.
 */
static DAPL_COLD void note_socket_drops(struct roce_host *host, uint32_t drops)
{
	if ((int32_t)(drops - host->socket_drops) <= 0)
		return;
	host->counters[DAPL_PACKETS_OVERFLOWED] += drops - host->socket_drops;
	host->socket_drops = drops;
	if (!host->overflow_ns && !dapl_list_empty(&host->foreign_qps))
		host->overflow_ns = dapl_now_ns();
}

/* Before Linux 4.12 the kernel cannot be asked, and the last count that it gave has to do. */
static uint32_t count_socket_drops(const struct roce_host *host)
{
	uint32_t memory[MEMINFO_DROPS + 1] = { [MEMINFO_DROPS] = host->socket_drops };
	socklen_t size = sizeof(memory);

	getsockopt(host->port.data_fd, SOL_SOCKET, SO_MEMINFO, memory, &size);
	return memory[MEMINFO_DROPS];
}

/* A datagram reports only the drops before it, so none reports those at the end of a burst. */
static DAPL_NOINLINE void end_backlog(struct roce_host *host)
{
	if (host->backlog >= SHORTEST_FULL_BACKLOG && !dapl_list_empty(&host->foreign_qps))
		note_socket_drops(host, count_socket_drops(host));
	if (host->overflow_ns)
		roce_ask_for_dropped_packets(host);
	host->backlog = 0;
}

/* The kernel may have merged packets of one size, and one shorter, into one datagram. */
DAPL_INLINE bool read_datagram(struct roce_host *host, struct datagram *datagram)
{
	union {
		struct cmsghdr header;
		char space[3 * CMSG_SPACE(sizeof(uint32_t))];
	} control;
	struct iovec iov = { host->input, sizeof(host->input) };
	struct msghdr message = { .msg_name = &datagram->source,
				  .msg_namelen = sizeof(datagram->source),
				  .msg_iov = &iov,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	long size = syscall(SYS_recvmsg, host->port.data_fd, &message, 0);

	if (size < 0)
		return false;
	datagram->size = (uint32_t)size;
	datagram->segment_size = (uint32_t)size;
	datagram->congested = false;
	for (struct cmsghdr *item = CMSG_FIRSTHDR(&message); item;
	     item = CMSG_NXTHDR(&message, item)) {
		uint32_t value = *CMSG_DATA(item);

		/* IP_TOS is one byte, and the others are ints. */
		if (item->cmsg_level != IPPROTO_IP)
			memcpy(&value, CMSG_DATA(item), sizeof(value));
		if (item->cmsg_level == SOL_UDP && value)
			datagram->segment_size = value;
		else if (item->cmsg_level == SOL_SOCKET && value != host->socket_drops)
			note_socket_drops(host, value);
		else if (item->cmsg_level == IPPROTO_IP || item->cmsg_level == IPPROTO_IPV6)
			datagram->congested = (value & ROCE_ECN_MASK) == ROCE_ECN_CONGESTED;
	}
	return true;
}

/*
 * Fragments count only in order, and the packet's own ICRC shows that they belong together. True if
 * this one completes a packet, which then takes its place.
 */
static DAPL_COLD bool reassemble(struct roce_qp *qp, struct roce_packet *fragment)
{
	struct roce_path *path = qp->path;
	uint32_t size = fragment->dma_length, length;

	if (!fragment->address) {
		path->reassembly_psn = fragment->psn;
		path->reassembled = 0;
	}
	if (!qp->peer_is_ours || fragment->psn != path->reassembly_psn ||
	    fragment->address != path->reassembled || size > sizeof(path->reassembly) ||
	    size <= path->reassembled)
		return false;
	length = (uint32_t)dapl_min(fragment->length, size - path->reassembled);
	memcpy(path->reassembly + path->reassembled, fragment->payload, length);
	path->reassembled += length;
	return path->reassembled == size && roce_packet_decode(fragment, path->reassembly, size) &&
	       roce_icrc_check(&qp->host->input_flow, path->reassembly, size, 0) &&
	       fragment->qpn == qp->addressee.qpn &&
	       !(roce_traits(fragment) & (ROCE_HAS_DETH | ROCE_HAS_FRAGMENT_ETH));
}

/* False if it is for no QP of this IA, or comes from another address than that QP's peer. */
DAPL_INLINE bool deliver(struct roce_host *host, const struct datagram *datagram,
			 struct roce_packet *packet)
{
	const union dapl_address *source = &datagram->source;
	struct roce_addressee *addressee =
		host->addressees[roce_index_of(&host->port, packet->qpn)];
	bool is_datagram = roce_traits(packet) & ROCE_HAS_DETH;
	struct roce_qp *qp;

	if (unlikely(!addressee || addressee->qpn != packet->qpn ||
		     addressee->datagram != is_datagram))
		return false;
	if (is_datagram)
		return roce_datagram_receive(host, addressee, source, packet);
	qp = container_of(addressee, struct roce_qp, addressee);
	if (unlikely(qp->state == ROCE_QP_IDLE || !dapl_address_same_host(source, &qp->path->peer)))
		return false;
	if (likely(packet->opcode != ROCE_FRAGMENT) || reassemble(qp, packet))
		roce_qp_receive(qp, packet, datagram->congested);
	return true;
}

static void handle_datagram(struct roce_host *host, const struct datagram *datagram)
{
	unsigned int position = 0;

	if (dapl_address_port(&datagram->source) != dapl_address_port(&host->input_source) ||
	    !dapl_address_same_host(&datagram->source, &host->input_source)) {
		host->input_source = datagram->source;
		roce_flow_init(&host->input_flow, &datagram->source, &host->port.address);
	}
	for (uint32_t at = 0; at < datagram->size; at += datagram->segment_size, position++) {
		uint32_t size = (uint32_t)dapl_min(datagram->segment_size, datagram->size - at);
		struct roce_packet packet;

		if (unlikely(!roce_packet_decode(&packet, host->input + at, size) ||
			     !roce_icrc_check(&host->input_flow, host->input + at, size, position)))
			host->counters[DAPL_PACKETS_CORRUPT]++;
		else if (unlikely(!deliver(host, datagram, &packet)))
			host->counters[DAPL_PACKETS_STRAY]++;
	}
	host->counters[DAPL_PACKETS_RECEIVED] += position;
}

/* In a ping-pong, an ACK that waits for the reply shares a system call with it. */
static bool ack_may_wait(const struct roce_qp *qp)
{
	const struct roce_responder *responder = &qp->responder;

	return qp->replies_at_once && responder->answer == ROCE_ACK_WITHOUT_CREDITS &&
	       !responder->arriving && !responder->refusal &&
	       responder->first_owed == responder->response_count && !qp->requester.queue.oldest;
}

/* A QP that has more than one turn's worth puts itself back on the list. */
static void serve(struct roce_host *host, bool acks_may_wait)
{
	struct dapl_list *last = host->due.prev, *link = NULL;

	while (link != last && (link = dapl_list_pop(&host->due))) {
		struct roce_qp *qp = container_of(link, struct roce_qp, due_link);

		if (acks_may_wait && ack_may_wait(qp))
			roce_qp_schedule(qp);
		else
			roce_qp_transmit(qp);
	}
}

/* These QPs held an ACK back for a reply that was not posted, so they stop doing that. */
static void serve_overdue(struct roce_host *host)
{
	dapl_list_for_each (link, &host->due)
		container_of(link, struct roce_qp, due_link)->replies_at_once = false;
	serve(host, false);
}

void roce_set_lease(struct roce_host *host, bool leased)
{
	dapl_assert_group_locked(roce_group_of(host));
	if (host->leased == leased)
		return;
	host->leased = leased;
	dapl_watch_set(&host->ia->progress, &host->data_input, leased ? 0 : EPOLLIN);
	roce_volunteer_acks(host);
	serve_overdue(host);
}

static bool read_turn(struct roce_host *host, unsigned int most_datagrams)
{
	uint32_t bytes = 0, served_at = 0;
	unsigned int count = 0;
	struct datagram datagram;

	dapl_assert_group_locked(roce_group_of(host));
	for (; count < most_datagrams && bytes < BYTES_PER_TURN; count++) {
		if (!read_datagram(host, &datagram)) {
			if (host->backlog)
				end_backlog(host);
			return count > 0;
		}
		host->backlog++;
		host->now_ns = dapl_now_ns();
		handle_datagram(host, &datagram);
		bytes += datagram.size;
		if (bytes - served_at >= BYTES_PER_SERVICE) {
			serve(host, false);
			served_at = bytes;
		}
	}
	if (unlikely(host->overflow_ns) && host->now_ns > host->overflow_ns + LONGEST_DRAIN_NS)
		roce_ask_for_dropped_packets(host);
	/* If that was the last datagram, no event would bring the read that finds none. */
	if (host->backlog >= SHORTEST_FULL_BACKLOG && !dapl_list_empty(&host->foreign_qps) &&
	    !dapl_timer_is_running(&host->next_turn))
		dapl_group_timer_start(roce_group_of(host), &host->next_turn, BACKLOG_RECHECK_NS);
	return true;
}

/* After an empty poll only one datagram is read, so that no further call delays its event. */
void roce_poll(struct soft_poller *poller)
{
	struct roce_host *host = container_of(poller, struct roce_host, poller);

	if (++host->polls % POLLS_PER_CLOCK_READ == 0 && !dapl_list_empty(&host->unasked) &&
	    dapl_now_ns() - host->unasked_ns > LONGEST_UNASKED_WAIT_NS)
		roce_volunteer_acks(host);
	if (!dapl_list_empty(&host->due))
		serve_overdue(host);
	host->input_was_empty = !read_turn(host, host->input_was_empty ? 1 : DATAGRAMS_PER_TURN);
	if (!dapl_list_empty(&host->due))
		serve(host, host->leased);
	if (!host->input_was_empty)
		poller->idle_polls = 0;
}

void roce_read_input(struct roce_host *host)
{
	read_turn(host, DATAGRAMS_PER_TURN);
	roce_volunteer_acks(host);
	serve(host, false);
}

static void on_data(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct roce_host *host = container_of(watch, struct roce_host, data_input);

	dapl_ia_lock(host->ia);
	roce_read_input(host);
	dapl_ia_unlock(host->ia);
}

static void on_next_turn(struct dapl_timer *timer)
{
	roce_read_input(container_of(timer, struct roce_host, next_turn));
}

/* Another IA may have used the socket before, with other settings. */
int roce_start_input(struct roce_host *host)
{
	const uint32_t *settings = host->ia->settings;
	int fd = host->port.data_fd;

	dapl_socket_set(fd, SOL_SOCKET, SO_RCVBUF, (int)settings[DAPL_SET_ROCE_BUFFER]);
	dapl_socket_set(fd, SOL_SOCKET, SO_RXQ_OVFL, 1);
	dapl_socket_set(fd, SOL_UDP, UDP_GRO, (int)settings[DAPL_SET_ROCE_OFFLOAD]);
	dapl_socket_set_ip(fd, host->port.address.any.sa_family, IP_RECVTOS, IPV6_RECVTCLASS, 1);
	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &host->receive_buffer, &(socklen_t){ sizeof(int) });
	host->socket_drops = count_socket_drops(host);
	host->next_turn.expired = on_next_turn;
	host->data_input = (struct dapl_watch){ .ready = on_data, .fd = fd };
	return dapl_watch_set(&host->ia->progress, &host->data_input, EPOLLIN);
}
