/* SPDX-License-Identifier: BSD-2-Clause */
/* Many connections: at once, side by side, one after another, and idle. */
#include "faults.h"

#include <inttypes.h>

#define SPARE_DESCRIPTORS 100
#define STORM 4096
#define BUSY_ROUNDS 1000
#define IDLE_CONNECTIONS 32
/* With a cluster key, OpenSSL keeps its state and a record each way. */
#define IDLE_RESIDENT_LIMIT ((getenv("DAPL_KEY_FILE") ? 128 : 64) * (int64_t)KIB)
#define LARGE_SIZE (512 * KIB)
/* Longer than any period of the library's timers. */
#define STILL_US 1200000

TEST_GROUP("load", "");

/* One side of many connections, with one EVD for all. The peer process listens. */
struct crowd {
	struct peer peer;
	bool listens;
	struct node *node;
	DAT_EVD_HANDLE evd;
	DAT_CONN_QUAL qualifier;
	struct buffer source, sink;
	int count;
	struct endpoint *endpoints;
};

static struct crowd crowd_start(int most, size_t buffer_size)
{
	struct crowd crowd = { 0 };
	DAT_PSP_HANDLE psp;

	need_descriptors((uint64_t)most + SPARE_DESCRIPTORS);
	crowd.listens = peer_fork(&crowd.peer);
	crowd.node = node_open();
	crowd.evd = evd_create(crowd.node, 4 * most + QUEUE_DEPTH,
			       DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_CR_FLAG);
	crowd.source = buffer_create_filled(crowd.node, buffer_size, 1);
	crowd.sink = buffer_create(crowd.node, buffer_size);
	crowd.endpoints = (struct endpoint *)memory_create(most * sizeof(struct endpoint));
	if (crowd.listens) {
		expect_ok(dat_psp_create_any(crowd.node->ia, &crowd.qualifier, crowd.evd,
					     DAT_PSP_CONSUMER_FLAG, &psp));
		peer_tell(&crowd.peer, &crowd.qualifier, sizeof(crowd.qualifier));
	} else {
		peer_hear(&crowd.peer, &crowd.qualifier, sizeof(crowd.qualifier));
	}
	return crowd;
}

/* With the default attributes. */
static struct endpoint *add_endpoint(struct crowd *crowd)
{
	struct endpoint *endpoint = &crowd->endpoints[crowd->count++];

	*endpoint = (struct endpoint){ .node = crowd->node,
				       .recv_evd = crowd->evd,
				       .request_evd = crowd->evd,
				       .connect_evd = crowd->evd };
	expect_ok(try_create_ep(endpoint, NULL));
	return endpoint;
}

static void start_connects(struct crowd *crowd, int count)
{
	for (int i = 0; i < count && !crowd->listens; i++)
		expect_ok(try_connect(add_endpoint(crowd), node_address(crowd->node),
				      crowd->qualifier, 0, NULL));
}

static void finish_connects(struct crowd *crowd, int count)
{
	while (count > 0) {
		DAT_EVENT event = next_event(crowd->evd);

		if (event.event_number == DAT_CONNECTION_REQUEST_EVENT) {
			expect_ok(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle,
						add_endpoint(crowd)->ep, 0, NULL));
			continue;
		}
		expect_equal(event.event_number, DAT_CONNECTION_EVENT_ESTABLISHED);

		const struct endpoint named = {
			.ep = event.event_data.connect_event_data.ep_handle
		};
		DAT_EP_ATTR attr = endpoint_query(&named).ep_attr;

		expect(link_is(find_attribute(attr.ep_provider_specific,
					      attr.ep_provider_specific_count,
					      DAT_DAPL_EP_ATTR_LINK)));
		count--;
	}
	peer_barrier(&crowd->peer);
}

static void connect_more(struct crowd *crowd, int count)
{
	start_connects(crowd, count);
	finish_connects(crowd, count);
}

/* A message each way on every connection. */
static void exchange(const struct crowd *crowd, size_t size)
{
	memset(crowd->sink.data, GUARD_BYTE, size);
	for (int i = 0; i < crowd->count; i++) {
		post_recv(&crowd->endpoints[i], local_part(&crowd->sink, 0, size), 0);
		post_send(&crowd->endpoints[i], local_part(&crowd->source, 0, size), 0);
	}
	for (int i = 0; i < 2 * crowd->count; i++)
		expect_equal(expect_completion(crowd->evd, 0, DAT_DTO_SUCCESS).transfered_length,
			     size);
	expect_pattern(crowd->sink.data, size, 1);
	/* Or the peer's next connect could come between these completions. */
	peer_barrier(&crowd->peer);
}

static void disconnect_all(struct crowd *crowd, DAT_CLOSE_FLAGS how)
{
	peer_barrier(&crowd->peer);
	for (int i = 0; i < crowd->count && !crowd->listens; i++)
		expect_ok(dat_ep_disconnect(crowd->endpoints[i].ep, how));
	for (int i = 0; i < crowd->count; i++)
		expect_event(crowd->evd, DAT_CONNECTION_EVENT_DISCONNECTED);
	while (crowd->count > 0)
		expect_ok(dat_ep_free(crowd->endpoints[--crowd->count].ep));
	peer_barrier(&crowd->peer);
}

static void crowd_finish(struct crowd *crowd)
{
	disconnect_all(crowd, DAT_CLOSE_ABRUPT_FLAG);
	peer_finish(&crowd->peer);
}

/* The listener is stopped meanwhile, so that they really are all there at once. */
TEST(a_storm_of_connects_all_succeed)
{
	struct crowd crowd = crowd_start(STORM, KIB);

	if (!crowd.listens) {
		peer_stop(&crowd.peer);
		start_connects(&crowd, STORM);
		peer_continue(&crowd.peer);
	}

	uint64_t start = now_us();

	finish_connects(&crowd, STORM);
	if (!crowd.listens)
		report("%d connects at once were all established after %" PRIu64 " ms", STORM,
		       (now_us() - start) / US_PER_MS);
	exchange(&crowd, sizeof(uint64_t));
	crowd_finish(&crowd);
}

/* Returns the resident memory that each connection took. */
static int64_t measure_crowd(struct crowd *crowd, int count, const struct usage *empty)
{
	uint64_t start = now_us(), cpu = cpu_time_us();

	connect_more(crowd, count);
	exchange(crowd, sizeof(uint64_t));

	uint64_t cpu_used = cpu_time_us() - cpu, elapsed = now_us() - start;
	int64_t each = (usage_now().resident - empty->resident) / count;

	if (!crowd->listens)
		report("%d endpoints connected and used in %" PRIu64 " ms; each took %" PRIu64
		       " us of this side's CPU and %.1f KiB",
		       count, elapsed / US_PER_MS, cpu_used / count, (double)each / KIB);
	disconnect_all(crowd, DAT_CLOSE_GRACEFUL_FLAG);
	return each;
}

TEST(memory_grows_in_proportion_to_the_endpoints)
{
	const int many = (int)short_or_long(1000, 10000);
	struct crowd crowd = crowd_start(many, KIB);
	const struct usage empty = usage_now();
	int64_t each_of_few = measure_crowd(&crowd, many / 10, &empty);
	int64_t each_of_many = measure_crowd(&crowd, many, &empty);

	crowd_finish(&crowd);
	require_that(!is_sanitized(), "its own use of memory under a sanitizer");
	expect(each_of_many <= each_of_few * 5 / 4);
}

static void cycle(struct crowd *crowd, unsigned int times)
{
	for (unsigned int i = 0; i < times; i++) {
		connect_more(crowd, 1);
		exchange(crowd, crowd->source.size);
		disconnect_all(crowd, i % 2 ? DAT_CLOSE_ABRUPT_FLAG : DAT_CLOSE_GRACEFUL_FLAG);
	}
}

/* The slack is less than the smallest allocation in each cycle would come to. */
TEST(cycles_leak_nothing)
{
	const unsigned int cycles = short_or_long(500, 100000);
	struct crowd crowd = crowd_start(1, 2 * KIB);

	cycle(&crowd, 20);

	struct usage before = usage_now();

	cycle(&crowd, cycles);
	expect_usage_back_at(&before, 12 * KIB);

	struct usage after = usage_now();

	if (!crowd.listens)
		report("after %u cycles: %+d descriptors, %+d threads, %+d KiB mapped, %+" PRId64
		       " bytes of heap, %+" PRId64 " KiB resident",
		       cycles, after.descriptors - before.descriptors,
		       after.threads - before.threads, after.mapped_kib - before.mapped_kib,
		       after.heap - before.heap, (after.resident - before.resident) / (int64_t)KIB);
	crowd_finish(&crowd);
}

/* Shared pages count in full on both sides. */
static int64_t await_idle_cost(const struct usage *before)
{
	uint64_t deadline = now_us() + patience();

	for (;;) {
		struct usage now = usage_now();
		int64_t each = (now.resident - before->resident) / IDLE_CONNECTIONS;
		int descriptors = now.descriptors - before->descriptors;

		if (descriptors <= IDLE_CONNECTIONS &&
		    (each <= IDLE_RESIDENT_LIMIT || is_sanitized()))
			return each;
		if (now_us() > deadline)
			fail_test("idle connections keep %d descriptors, and each %" PRId64
				  " bytes",
				  descriptors, each);
		sleep_us(50 * US_PER_MS);
	}
}

/* RoCE has no kernel to send its keepalives, so a thread wakes to send one and for its answer. */
static bool stays_asleep(pid_t waiter)
{
	int64_t allowed = link_is("roce") ? 2 * IDLE_CONNECTIONS : 0;
	int64_t before = context_switches(waiter), now = before;

	for (int i = 0; i < 12 && now >= 0 && now - before <= allowed; i++) {
		sleep_us(STILL_US / 12);
		now = context_switches(waiter);
	}
	return now >= 0 && now - before <= allowed;
}

static void use_every_buffer(const struct crowd *crowd)
{
	for (int i = 0; i < 20; i++)
		exchange(crowd, 900);
	exchange(crowd, LARGE_SIZE);
	poll_steadily(crowd->evd);
	peer_barrier(&crowd->peer);
}

/* A poll seldom reads what has long been quiet, but it must still get there. */
TEST(a_quiet_connection_is_heard_beside_a_busy_one)
{
	struct pair busy = pair_connect();
	struct endpoint speaker = endpoint_create(busy.active.node), hearer = busy.passive;
	bool is_heard = false;

	expect_ok(try_create_ep(&hearer, NULL));
	endpoints_connect(&speaker, &hearer);
	post_recv(&hearer, NO_DATA, 0);
	for (int round = 0; !is_heard; round++) {
		DAT_EVENT event;

		expect(round < 10 * BUSY_ROUNDS);
		if (round == BUSY_ROUNDS)
			post_send(&speaker, NO_DATA, 0);
		post_recv(&busy.passive, NO_DATA, 0);
		post_send(&busy.active, NO_DATA, 0);
		while (dat_evd_dequeue(hearer.recv_evd, &event) != DAT_SUCCESS)
			;
		is_heard = event.event_data.dto_completion_event_data.ep_handle == hearer.ep;
		while (dat_evd_dequeue(busy.active.request_evd, &event) != DAT_SUCCESS)
			expect_result(dat_evd_dequeue(hearer.request_evd, &event), DAT_QUEUE_EMPTY);
	}
}

TEST(idle_connections_cost_little_memory_and_no_cpu)
{
	unsetenv("DAPL_SOFT_SHM_WAY"); /* the budget is for default settings */

	struct crowd crowd = crowd_start(IDLE_CONNECTIONS + 1, LARGE_SIZE);
	struct waiter waiter;

	/* The first connection also makes what the zone shares. */
	connect_more(&crowd, 1);
	exchange(&crowd, sizeof(uint64_t));

	struct usage before = usage_now();

	connect_more(&crowd, IDLE_CONNECTIONS);

	int64_t fresh = await_idle_cost(&before);

	use_every_buffer(&crowd);
	waiter_start(&waiter, crowd.evd, 1);
	await_idle_cost(&before);
	for (uint64_t deadline = now_us() + patience(); !stays_asleep(waiter.task);)
		expect(now_us() < deadline);

	int64_t used = await_idle_cost(&before);

	expect_ok(post_software_event(crowd.evd, NULL));
	expect_ok(waiter_join(&waiter));
	crowd_finish(&crowd);
	require_that(!is_sanitized(), "its own use of memory under a sanitizer");
	report("an idle connection has %.1f KiB resident, and %.1f KiB after large transfers",
	       (double)fresh / KIB, (double)used / KIB);
}
