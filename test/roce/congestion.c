/* SPDX-License-Identifier: BSD-2-Clause */
/* Long paths, full queues and congestion marks, with a peer that acts as an adapter may. */
#include "test/faults/system.h"
#include "wire_peer.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "dapl/soft/roce/congestion.h"

TEST_GROUP("congestion", "");

#define REGION_SIZE (16 * MIB)
#define ROUND_TRIP_MS 20
#define ECN_CAPABLE 2
#define ECN_CONGESTED 3

static struct wire_peer peer;
static struct endpoint endpoint;
static struct buffer region;

static void prepare(void)
{
	setenv("DAPL_DBG_TYPE", "0", 1);
	endpoint = endpoint_create(node_open());
	region = buffer_create_filled(endpoint.node, REGION_SIZE, 0);
	wire_open(&peer, WIRE_PEER_ADDRESS);
}

static void start(void)
{
	prepare();
	wire_accept(&peer, &endpoint);
}

static void need_large_socket_buffer(void)
{
	int size = 0;

	getsockopt(peer.fd, SOL_SOCKET, SO_RCVBUF, &size, &(socklen_t){ sizeof(size) });
	if (size < (int)(8 * MIB))
		wire_close(&peer);
	require_that(size >= (int)(8 * MIB), "a net.core.rmem_max of 4 MiB");
}

static void post_long_write(void)
{
	post_write(&endpoint, local_all(&region), remote_all(&region), 1);
}

static void acknowledge(uint32_t psn)
{
	wire_send(&peer, (struct roce_packet){ .opcode = ROCE_ACKNOWLEDGE,
					       .syndrome = ROCE_ACK_WITHOUT_CREDITS,
					       .psn = psn });
}

struct flight {
	uint32_t fresh, repeated;
};

/* Counts the packets that come within a round trip of the first. *next is the first PSN not seen.
 */
static struct flight take_flight(uint32_t *next)
{
	struct flight flight = { 0 };
	uint64_t start = 0;

	do {
		struct roce_packet packet = wire_next(&peer);

		start = start ? start : now_us();
		if (packet.psn == *next)
			flight.fresh++;
		else
			flight.repeated++;
		*next += packet.psn == *next;
	} while (wire_has_input(&peer, start + ROUND_TRIP_MS * UINT64_C(1000)));
	return flight;
}

/* Load can cause a time-out in any round, so this looks for one round that is right. */
TEST(a_long_path_gets_a_large_window_and_no_resends)
{
	struct flight flight = { 0 };
	uint32_t next = 0;

	/* So that the window has to outgrow what a socket holds. */
	set_setting("DAPL_ROCE_BUFFER", 212992);
	start();
	need_large_socket_buffer();
	for (int i = 0; i < 8; i++)
		post_long_write();
	for (uint64_t start = now_us(); flight.repeated || flight.fresh * WIRE_MTU < MIB;) {
		expect(now_us() - start < patience());
		flight = take_flight(&next);
		acknowledge(next - 1);
	}
	wire_close(&peer);
}

TEST(the_timer_follows_rfc_6298)
{
	const uint64_t ms = DAPL_NS_PER_MS;
	struct roce_round_trip trip = roce_round_trip_guess(50 * ms);

	expect_equal(roce_round_trip_timeout_ns(&trip), 150 * ms);
	roce_round_trip_sample(&trip, 80 * ms);
	expect_equal(roce_round_trip_timeout_ns(&trip), (80 + 4 * 40) * ms);
	trip.doublings = 2;
	expect_equal(roce_round_trip_timeout_ns(&trip), 4 * (80 + 4 * 40) * ms);
	roce_round_trip_sample(&trip, 160 * ms);
	expect_equal(roce_round_trip_timeout_ns(&trip), (90 + 4 * 50) * ms);
	for (int i = 0; i < 200; i++)
		roce_round_trip_sample(&trip, 160 * ms);
	expect_equal((roce_round_trip_timeout_ns(&trip) + ms / 2) / ms, 2 * 160);
}

static void ask_to_read(uint32_t packets)
{
	wire_send(&peer, (struct roce_packet){ .opcode = ROCE_READ_REQUEST,
					       .address = (uintptr_t)region.data,
					       .key = region.rmr_context,
					       .dma_length = packets * WIRE_MTU });
}

static void expect_response(uint32_t psn)
{
	struct roce_packet response = wire_next(&peer);

	expect_equal(response.psn, psn);
	expect_equal(response.length, WIRE_MTU);
	expect_pattern(response.payload, WIRE_MTU, psn * WIRE_MTU);
}

/* The first fills the socket, the second the interface's queue, and the third holds no batch. */
static const char *const queue_limits[] = { "64m", "200k", "20k" };

TEST_EACH(a_long_read_loses_no_response_to_a_full_queue, COUNT_OF(queue_limits))
{
	const uint32_t packets = 2 * MIB / WIRE_MTU;
	cpu_set_t one;

	/* Loopback reorders packets that different processors take from the queue. */
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	expect_equal(sched_setaffinity(0, sizeof(one), &one), 0);
	expect(enter_new_network());
	run_command("tc qdisc add dev lo root tbf rate 200mbit burst 128k limit %s",
		    queue_limits[variant]);
	start();
	need_large_socket_buffer();
	ask_to_read(packets);
	for (uint32_t psn = 0; psn < packets; psn++)
		expect_response(psn);
	wire_close(&peer);
}

static void write_packets(uint32_t first, uint32_t end)
{
	for (uint32_t psn = first; psn < end; psn++)
		wire_send(&peer, (struct roce_packet){ .opcode = ROCE_WRITE_ONLY,
						       .psn = psn,
						       .wants_ack = psn + 1 == end,
						       .address = (uintptr_t)region.data,
						       .key = region.rmr_context,
						       .dma_length = WIRE_MTU,
						       .payload = region.data + WIRE_MTU,
						       .length = WIRE_MTU });
}

/* A child sends while this process is stopped, so the socket overflows whatever the load. */
static void write_while_stopped(uint32_t first, uint32_t end)
{
	pid_t child = fork();
	int status;

	if (child == 0) {
		expect_equal(kill(getppid(), SIGSTOP), 0);
		await(task_state(getppid()) == 'T');
		write_packets(first, end);
		_exit(kill(getppid(), SIGCONT));
	}
	expect_equal(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), child);
	expect_equal(status, 0);
}

/* No packet follows those that were dropped, and the requester never times out. */
TEST(each_overflow_of_the_socket_draws_a_nak)
{
	const uint32_t packets = 1000;
	int naks = 0;

	set_setting("DAPL_ROCE_BUFFER", 212992);
	start();
	for (uint32_t next = 0; next < packets;) {
		struct roce_packet answer;

		write_while_stopped(next, packets);
		do
			answer = wire_expect(&peer, ROCE_ACKNOWLEDGE);
		while (answer.psn <= next && answer.syndrome == ROCE_NAK_SEQUENCE);
		naks += answer.syndrome == ROCE_NAK_SEQUENCE;
		next = answer.psn + (answer.syndrome != ROCE_NAK_SEQUENCE);
	}
	expect(naks > 1);
	wire_close(&peer);
}

TEST(a_packet_that_is_lost_again_draws_another_nak)
{
	start();
	for (int pass = 0; pass < 3; pass++) {
		write_packets(1, 4);
		wire_expect_answer(&peer, ROCE_NAK_SEQUENCE, 0);
	}
	write_packets(0, 4);
	wire_expect_answer(&peer, ROCE_ACK_WITHOUT_CREDITS, 3);
	wire_close(&peer);
}

TEST(replies_keep_the_class_of_the_request_and_a_mark_draws_a_cnp)
{
	const int lossless_class = 26 << 2;
	struct listener listener;
	struct roce_mad request, reply;

	prepare();
	listener = listener_create(endpoint.node);
	request = wire_request(&peer, &listener);
	request.traffic_class = lossless_class;
	wire_send_mad(&peer, request);
	expect_ok(dat_cr_accept(expect_request(listener.evd), endpoint.ep, 0, NULL));
	reply = wire_expect_mad(&peer, ROCE_REP);
	wire_learn(&peer, &reply);
	write_packets(0, 1);
	wire_expect_answer(&peer, ROCE_ACK_WITHOUT_CREDITS, 0);
	expect_equal(peer.traffic_class, lossless_class | ECN_CAPABLE);

	expect_equal(setsockopt(peer.fd, IPPROTO_IP, IP_TOS, &(int){ ECN_CONGESTED }, sizeof(int)),
		     0);
	write_packets(1, 2);
	wire_expect(&peer, ROCE_CNP);
	expect(!memcmp(peer.input, "\x81\0\xff\xff\x40\0\x01\x23\0\0\0\0", ROCE_BTH_SIZE));
	wire_expect_answer(&peer, ROCE_ACK_WITHOUT_CREDITS, 1);
	wire_close(&peer);
}

TEST(a_request_names_no_rate)
{
	/* The BTH, the DETH and the MAD's header come first. */
	const size_t rate_offset = ROCE_BTH_SIZE + 8 + 24 + 91;

	prepare();
	wire_await_connect(&peer, &endpoint);
	expect_equal(peer.input[rate_offset], 0);
	wire_close(&peer);
}

/* The window shrinks, so an ACK for a quarter of it lets nothing new go. */
TEST(a_cnp_slows_a_write)
{
	const uint32_t first_window = ROCE_FIRST_WINDOW_BYTES / WIRE_MTU;
	uint32_t next = 0;

	prepare();
	wire_await_connect(&peer, &endpoint);
	/* A slow handshake makes the first time-out long, which would shrink the window too. */
	sleep_us(UINT64_C(100000));
	wire_send_mad(&peer, wire_reply(&peer));
	wire_expect_mad(&peer, ROCE_RTU);
	expect_established(&endpoint);
	post_long_write();
	while (next < first_window)
		take_flight(&next);
	wire_send(&peer, (struct roce_packet){ .opcode = ROCE_CNP });
	acknowledge(first_window / 4 - 1);
	expect_equal(take_flight(&next).fresh, 0);
	acknowledge(first_window - 1);
	while (next == first_window)
		take_flight(&next);
	wire_close(&peer);
}

/* Without the CNPs the second read takes about 2 ms. Load can only make it take longer. */
TEST(cnps_slow_the_responses_to_a_read)
{
	const uint32_t packets = 512 * KIB / WIRE_MTU;
	uint64_t start_us;

	start();
	need_large_socket_buffer();
	ask_to_read(packets);
	for (uint32_t psn = 0; psn < packets; psn++)
		expect_response(psn);
	start_us = now_us();
	for (int i = 0; i < 10; i++)
		wire_send(&peer, (struct roce_packet){ .opcode = ROCE_CNP });
	ask_to_read(packets);
	for (uint32_t psn = 0; psn < packets; psn++)
		expect_response(psn);
	expect(now_us() - start_us > UINT64_C(25000));
	wire_close(&peer);
}
