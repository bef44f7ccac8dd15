/* SPDX-License-Identifier: BSD-2-Clause */
/* Threads that drive many lanes to one peer, and a peer process to be their other end. */
#ifndef TEST_FAULTS_WORKLOAD_H
#define TEST_FAULTS_WORKLOAD_H

#include "model.h"

/* How a thread learns of events. */
enum manner {
	POLLS,
	WAITS,
	NAPS, /* stays away from the library for long enough to count as absent */
	VARIES,
	MANNERS
};

/* The same at both ends. May be sent to a process that was forked from this one. */
struct plan {
	uint64_t seed;
	unsigned int threads, lanes;
	/* The size of each lane's window, and so of the longest message. */
	uint32_t window_size;
	enum manner active_manner, passive_manner;
	/* The passive end listens here, and at one more for each further thread. */
	DAT_CONN_QUAL qualifier;
	/* The link that all connections must have, or NULL. */
	const char *link;
};

struct outcome {
	unsigned int connected_lanes, finished_lanes;
	uint64_t transfers, bytes;
	/* When the last connection event was taken, or 0. */
	uint64_t end_us;
};

struct workload;

/* A light one, with a qualifier of its own. */
struct plan plan_create(uint64_t seed);
/* One that takes little CPU, to run beside a fault and show that other connections carry on. */
struct plan plan_for_bystander(uint64_t seed);
/* Any shape whose windows add up to at most this size. */
struct plan plan_draw(uint64_t *random, uint32_t most_memory);

/* Makes the objects. The passive end, which has no peer address, listens from here on. */
struct workload *workload_create(struct node *node, const struct plan *plan,
				 const struct sockaddr_storage *peer);
void workload_start(struct workload *workload);
/* Returns once every lane has played this many more rounds. */
void workload_await_rounds(struct workload *workload, unsigned int rounds);
/* Sends a signal to each of its threads. They must not have been asked to stop. */
void workload_signal(struct workload *workload, int signal);
/* Each of these waits for the end of all lanes, and frees the workload. */
/* Asks both ends to stop. No lane may have failed. */
struct outcome workload_finish(struct workload *workload);
/* The same, where the other end asks. */
struct outcome workload_join(struct workload *workload);
/* The peer is gone, so lanes that it has not reached yet never will be. */
struct outcome workload_await_loss(struct workload *workload);

/* A process that plays the passive end. */
struct partner {
	struct peer peer;
	struct plan plan;
	struct workload *workload;
};

/* In the partner: starts its end, and tells the test where it is. */
void partner_listen(struct partner *partner, struct node *node);
/* In the partner: waits for the test to finish the workload, and exits. */
_Noreturn void partner_exit(struct partner *partner);
/* A partner that does no more than those two. As with peer_fork, no node may be open yet. */
struct partner partner_fork(struct plan plan);
/* In the test: starts the active end, and waits for a round on every lane. */
void partner_connect(struct partner *partner, struct node *node);
/* In the test: every lane must still work. Then both ends stop, and the partner exits. */
struct outcome partner_finish(struct partner *partner);

#endif
