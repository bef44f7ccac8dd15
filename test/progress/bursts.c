/* SPDX-License-Identifier: BSD-2-Clause */
/* Holding back the posts of a burst, and sending them in time. */
#include "test/progress/fakes.h"

TEST_GROUP("bursts", "");

#define SHORTEST_BACKSTOP (200 * US)
#define LONGEST_BACKSTOP (2 * MS)

/* Posts as a link does. True if the post is held. */
static bool post_after(uint64_t gap_ns, bool may_hold)
{
	pass_time(gap_ns);
	if ((may_hold && soft_extend_hold(&links[0].conn)) ||
	    soft_hold_burst(&links[0].conn, may_hold))
		return true;
	soft_end_post(&links[0].conn);
	return false;
}

/* Returns the number of the first post that is held. */
static int start_burst(void)
{
	int posts = 1;

	for (; !post_after(100, true); posts++)
		expect(posts < 100);
	return posts;
}

static uint64_t time_until_transmit(void)
{
	uint64_t ns = 0;

	for (links[0].transmits = 0; !links[0].transmits; ns += US) {
		expect(ns < 10 * MS);
		pass_time(US);
	}
	return ns;
}

TEST(a_caller_who_polls_has_its_posts_held_sooner)
{
	fakes_start();
	expect_equal(start_burst(), 6);
	earn_lease();
	expect_equal(start_burst(), 3);
}

TEST_EACH(posts_that_are_apart_all_go_at_once, 2)
{
	fakes_start();
	for (int i = 0; i < 100; i++) {
		poll_times((unsigned int)variant, 0);
		expect(!post_after(variant ? 100 : 3 * US, true));
	}
}

TEST_EACH(a_poll_or_a_sleep_sends_what_is_held, 2)
{
	fakes_start();
	start_burst();
	expect_equal(links[0].transmits, 0);
	if (variant)
		arm();
	else
		poll_times(1, 0);
	expect_equal(links[0].transmits, 1);
	expect_equal(links[1].transmits, 0);
	expect(timers_are_idle());
}

TEST(every_64th_post_and_one_that_cannot_wait_take_the_others_along)
{
	fakes_start();
	for (int post = start_burst() + 1; post <= 200; post++)
		expect_equal(post_after(100, true), post % 64 != 0);
	expect(!post_after(100, false));
	expect(timers_are_idle());
	expect_equal(links[0].transmits, 0);
}

TEST(the_timer_sends_what_is_held_and_a_pause_then_ends_the_burst)
{
	fakes_start();
	start_burst();
	expect_equal(time_until_transmit(), SHORTEST_BACKSTOP);
	expect(!post_after(100, true));
}

TEST(under_the_lease_a_long_burst_has_the_next_held_from_its_start)
{
	fakes_start();
	earn_lease();
	for (int post = start_burst(); post < 16; post++)
		expect(post_after(100, true));
	poll_times(1, 0);
	expect_equal(start_burst(), 1);
	poll_times(1, 0);
	expect_equal(start_burst(), 3);
}

TEST_EACH(a_status_needs_no_timer_under_the_lease_and_goes_when_that_ends, 2)
{
	fakes_start();
	if (variant)
		earn_lease();
	soft_defer_status(&links[0].conn);
	expect_equal(time_until_transmit() > SHORTEST_BACKSTOP, variant);
}

TEST(the_timer_grows_while_it_is_not_needed_and_shrinks_once_it_is)
{
	fakes_start();
	start_burst();
	expect_equal(time_until_transmit(), SHORTEST_BACKSTOP);
	for (int i = 0; i < 10000; i++) {
		pass_time(4 * US);
		start_burst();
		arm();
	}
	start_burst();
	expect_equal(time_until_transmit(), LONGEST_BACKSTOP);
	start_burst();
	expect_equal(time_until_transmit(), SHORTEST_BACKSTOP);
}

TEST(the_timer_grows_by_a_fraction_of_the_time_between_bursts)
{
	fakes_start();
	soft_defer_transmit(&links[0].conn);
	expect_equal(time_until_transmit(), SHORTEST_BACKSTOP);
	pass_time(1600 * US - SHORTEST_BACKSTOP);
	soft_defer_transmit(&links[0].conn);
	arm();
	soft_defer_transmit(&links[0].conn);
	expect_equal(time_until_transmit(), SHORTEST_BACKSTOP + 100 * US);
}

TEST(a_status_that_waits_does_not_join_two_posts_into_a_burst)
{
	fakes_start();
	for (int i = 0; i < 100; i++) {
		soft_defer_status(&links[0].conn);
		expect(!post_after(10 * US, true));
	}
}

TEST(deferring_again_does_not_put_the_timer_off)
{
	fakes_start();
	soft_defer_transmit(&links[0].conn);
	pass_time(SHORTEST_BACKSTOP - US);
	soft_defer_transmit(&links[0].conn);
	soft_defer_transmit(&links[1].conn);
	pass_time(US);
	expect_equal(links[0].transmits, 1);
	expect_equal(links[1].transmits, 1);
}
