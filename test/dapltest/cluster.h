/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The cluster test. Every rank runs a server for the others. All ranks join rank 0, which hands
 * out the pairs in steps and collects the outcomes. The lower rank of a pair is its client.
 */
#ifndef DAPLTEST_CLUSTER_H
#define DAPLTEST_CLUSTER_H

#include "test/dapltest/launcher.h"
#include "test/dapltest/options.h"

struct rank {
	const struct options *options;
	const struct adapter *adapter;
	struct launch launch;
	struct member self;
};

/* Never fails itself: what went wrong is in the outcome. */
void rank_test_pair(const struct rank *rank, const struct peer *partner, struct outcome *outcome);
/* The longest that a pair takes to pass or fail, if its client is alive. */
uint32_t rank_step_ms(const struct rank *rank);

/* Rank 0's part. */
bool coordinate(const struct rank *rank);

#endif
