/* SPDX-License-Identifier: BSD-2-Clause */
/* Earning, keeping and losing the lease. */
#include "test/progress/fakes.h"

TEST_GROUP("lease", "");

#define STREAK 16
#define BACKOFF (100 * MS)

/* The request is outstanding until complete is called. */
static void post(struct fake_link *link, enum dapl_op op, DAT_COMPLETION_FLAGS flags)
{
	static struct dapl_work work;

	work = (struct dapl_work){ .op = (uint8_t)op, .flags = (uint8_t)flags };
	link->ep.requests.head = &work.node;
	soft_note_post(&link->conn, &work);
}

static void complete(struct fake_link *link)
{
	link->ep.requests.head = NULL;
}

/* Whether a loop of a post and a few polls comes to hold the lease. */
static bool loop_earns_lease(enum dapl_op op)
{
	for (int round = 0; round < 100; round++) {
		post(&links[0], op, 0);
		complete(&links[0]);
		poll_times(2, US);
	}
	return links[0].leased;
}

static void abandon_lease_after(unsigned int polls)
{
	earn_lease();
	poll_times(polls, US);
	pass_time(8 * MS);
	expect(!links[0].leased);
}

TEST(steady_polling_earns_it_for_every_link)
{
	fakes_start();
	expect_equal(earn_lease(), STREAK);
	expect(links[1].leased);
}

TEST(occasional_polls_never_earn_it)
{
	fakes_start();
	poll_times(1000, 51 * US);
	expect(!links[0].leased && timers_are_idle());
	expect_equal(links[0].polls, 1000);
}

TEST(polls_add_up_across_sends_but_not_across_writes)
{
	fakes_start();
	expect(!loop_earns_lease(DAPL_OP_WRITE));
	expect(loop_earns_lease(DAPL_OP_SEND));
	expect(loop_earns_lease(DAPL_OP_WRITE));
}

TEST_EACH(it_lasts_while_polling_does_and_ends_within_two_ticks, 40)
{
	fakes_start();
	earn_lease();
	for (int i = 0; i < variant; i++) {
		poll_times(1, 500 * US);
		expect(links[0].leased);
	}
	pass_time(variant ? 8 * MS : MS);
	expect(!links[0].leased && !links[1].leased && timers_are_idle());
}

TEST(a_caller_who_sleeps_gives_it_back_and_earns_it_again_as_usual)
{
	fakes_start();
	earn_lease();
	arm();
	expect(!links[0].leased && timers_are_idle());
	expect(loop_earns_lease(DAPL_OP_SEND));
}

TEST(after_an_unused_lease_sends_end_a_streak_for_a_while)
{
	fakes_start();
	abandon_lease_after(0);
	expect(!loop_earns_lease(DAPL_OP_SEND));
	pass_time(BACKOFF);
	expect(loop_earns_lease(DAPL_OP_SEND));
}

TEST(after_a_short_lease_waiting_for_writes_does_not_earn_it)
{
	fakes_start();
	abandon_lease_after(2 * STREAK);
	post(&links[0], DAPL_OP_WRITE, 0);
	post(&links[1], DAPL_OP_WRITE, 0);
	poll_times(100, US);
	complete(&links[1]);
	poll_times(100, US);
	expect(!links[0].leased);
	complete(&links[0]);
	expect(earn_lease() <= STREAK);
}

enum no_backoff { IT_IS_OVER, LEASE_WAS_LONG, WRITE_IS_SUPPRESSED, POST_IS_A_SEND, NO_BACKOFFS };

TEST_EACH(otherwise_waiting_for_a_request_earns_it, NO_BACKOFFS)
{
	fakes_start();
	abandon_lease_after(variant == LEASE_WAS_LONG ? 5000 : 2 * STREAK);
	pass_time(variant == IT_IS_OVER ? BACKOFF : 0);
	post(&links[0], variant == POST_IS_A_SEND ? DAPL_OP_SEND : DAPL_OP_WRITE,
	     variant == WRITE_IS_SUPPRESSED ? DAT_COMPLETION_SUPPRESS_FLAG : 0);
	expect_equal(earn_lease(), STREAK);
}

TEST(an_idle_link_is_seldom_polled_only_while_a_preferred_one_is_busy)
{
	fakes_start();
	poll_times(1024, 0);
	expect_equal(links[1].polls, 1024);
	links[0].has_traffic = true;
	poll_times(1024, 0);
	expect_equal(links[1].polls, 1024 + 64);
	links[1].has_traffic = true;
	poll_times(16, US);
	links[1].polls = 0;
	poll_times(1024, US);
	expect_equal(links[1].polls, 1024);
}

TEST(a_caller_who_computes_between_polls_reads_an_idle_link_each_time)
{
	fakes_start();
	links[0].has_traffic = true;
	poll_times(1024, 0);
	pass_time(MS);
	links[1].polls = 0;
	poll_times(100, MS);
	expect_equal(links[1].polls, 100);
}
