/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The core's progress.c by itself: one lane, whose two links only count their calls. Time passes,
 * and timers expire, only when a test says so.
 */
#ifndef TEST_PROGRESS_FAKES_H
#define TEST_PROGRESS_FAKES_H

#include "test/api/harness/harness.h"

#include "dapl/soft/core/progress.h"

#define US DAPL_NS_PER_US
#define MS DAPL_NS_PER_MS

struct fake_link {
	struct soft_poller poller;
	struct soft_conn conn;
	struct dapl_conn dat;
	struct dapl_ep ep;
	bool has_traffic;
	bool leased; /* as the link was last told */
	unsigned int polls, transmits;
};

/* In order of preference, each with one connection. */
extern struct fake_link links[SOFT_MAX_LINKS];

/* Makes the lane, and returns with its lock. */
void fakes_start(void);
void pass_time(uint64_t ns);
/* Polls this many times, each after this gap. */
void poll_times(unsigned int count, uint64_t gap_ns);
/* Polls until the lease is earned, and returns how many polls that took. */
unsigned int earn_lease(void);
/* As a caller does who is about to sleep. */
void arm(void);
bool timers_are_idle(void);

#endif
