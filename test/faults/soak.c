/* SPDX-License-Identifier: BSD-2-Clause */
/* The workload with no fault: in chosen shapes, and in random ones for a long time. */
#include "faults.h"

#include <inttypes.h>

#define SOAK_S 1200
#define SOAK_MEMORY (6 * MIB)
#define SOAK_HEAP_SLACK (256 * (int64_t)KIB)

TEST_GROUP("workload", "");

static const struct shape {
	unsigned int threads, lanes;
	uint32_t window_size;
	enum manner active, passive;
	unsigned int rounds;
	const char *switched_off;
} shapes[] = {
	{ 1, 1, 2 * KIB, POLLS, POLLS, 200, NULL },
	{ 1, 1, 2 * KIB, WAITS, WAITS, 200, NULL },
	{ 1, 3, 256 * KIB, POLLS, POLLS, 20, NULL },
	{ 1, 3, 256 * KIB, POLLS, NAPS, 20, NULL },
	{ 1, 3, 3 * MIB, WAITS, NAPS, 10, NULL },
	{ 2, 4, 512 * KIB, VARIES, VARIES, 10, "DAPL_SOFT_DIRECT" },
	{ 2, 4, 512 * KIB, VARIES, VARIES, 10, "DAPL_SOFT_CRC" },
	{ 4, 8, 64 * KIB, WAITS, WAITS, 10, "DAPL_WAIT_SPIN_US" },
	{ 8, 64, 16 * KIB, VARIES, VARIES, 4, NULL },
};

TEST_EACH(every_shape_matches_the_model, COUNT_OF(shapes))
{
	const struct shape *shape = &shapes[variant];
	struct plan plan = plan_create(test_seed(variant));

	plan.threads = shape->threads;
	plan.lanes = shape->lanes;
	plan.window_size = shape->window_size;
	plan.active_manner = shape->active;
	plan.passive_manner = shape->passive;
	if (shape->switched_off)
		set_setting(shape->switched_off, 0);

	struct partner partner = partner_fork(plan);

	partner_connect(&partner, node_open());
	workload_await_rounds(partner.workload, shape->rounds * short_or_long(1, 20));
	partner_finish(&partner);
}

static uint64_t soak_us(void)
{
	const char *given = getenv("DAPL_TEST_SOAK_S");
	unsigned int seconds = given ? (unsigned int)strtoul(given, NULL, 10) : SOAK_S;

	return (uint64_t)short_or_long(500, seconds * 1000) * US_PER_MS;
}

static _Noreturn void serve_passing_workloads(struct partner *steady)
{
	struct partner passing = { .peer = steady->peer };
	struct node *node = node_open();

	partner_listen(steady, node);
	for (;;) {
		peer_hear(&passing.peer, &passing.plan, sizeof(passing.plan));
		if (!passing.plan.lanes)
			partner_exit(steady);
		partner_listen(&passing, node);
		workload_join(passing.workload);
	}
}

/* One workload lasts throughout, while others come and go on the same two IAs. */
TEST(soak)
{
	uint64_t random = test_seed(0), start = now_us();
	struct partner steady = { .plan = plan_create(random) };
	uint64_t transfers = 0, bytes = 0, connections = 0;

	if (peer_fork(&steady.peer))
		serve_passing_workloads(&steady);

	struct partner passing = { .peer = steady.peer };
	struct node *node = node_open();
	struct outcome outcome;

	partner_connect(&steady, node);

	struct usage before = usage_now();

	while (now_us() - start < soak_us()) {
		do
			passing.plan = plan_draw(&random, short_or_long(MIB, SOAK_MEMORY));
		while (passing.plan.qualifier == steady.plan.qualifier);
		peer_tell(&passing.peer, &passing.plan, sizeof(passing.plan));
		partner_connect(&passing, node);
		sleep_us(random_scale(&random, short_or_long(50 * US_PER_MS, 4 * US_PER_S)));
		outcome = workload_finish(passing.workload);
		transfers += outcome.transfers;
		bytes += outcome.bytes;
		connections += outcome.connected_lanes;
	}
	passing.plan.lanes = 0;
	peer_tell(&passing.peer, &passing.plan, sizeof(passing.plan));
	outcome = partner_finish(&steady);
	expect_usage_back_at(&before, SOAK_HEAP_SLACK);
	report("soak of %" PRIu64 " s: %" PRIu64 " connections, on which one end checked %" PRIu64
	       " requests of %" PRIu64 " MiB",
	       (now_us() - start) / US_PER_S, connections + outcome.connected_lanes,
	       transfers + outcome.transfers, (bytes + outcome.bytes) / MIB);
}
