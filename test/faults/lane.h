/* SPDX-License-Identifier: BSD-2-Clause */
/* One end of a connection that plays the model's rounds, and checks every byte and completion. */
#ifndef TEST_FAULTS_LANE_H
#define TEST_FAULTS_LANE_H

#include "model.h"

enum lane_state {
	LANE_UNCONNECTED,
	LANE_CONNECTING,
	LANE_RUNNING,
	LANE_FINISHED, /* both ends have agreed to stop */
	LANE_FLUSHING, /* the connection has ended */
	LANE_ENDED,    /* and all that was posted is accounted for */
};

/* What each end tells the other after a round. */
struct report {
	uint64_t window;
	uint32_t lmr_key, rmr_key;
	uint64_t wants_to_stop;
};

/* How far the requests, or the receives, of a round have come, as indexes of its steps. */
struct progress {
	struct round round;
	int posted, completed;
	bool failed;
};

/* Only one thread uses a lane, apart from reading rounds. */
struct lane {
	unsigned int index;
	bool active;
	struct endpoint endpoint;
	enum lane_state state;
	bool finished;
	atomic_uint rounds;
	uint64_t transfers, bytes, end_us;

	struct model ours, theirs;
	struct progress requests, receives;
	struct buffer window, request_arena, receive_arena;
	bool window_is_mappable;
	DAT_RMR_HANDLE rmr;
	/* Of this lane alone, so that the model knows which receive a send takes; or NULL. */
	DAT_SRQ_HANDLE srq;
	struct report our_report, their_report;
};

/* Both ends need the same seed, index and size. All events go to the EVD. */
void lane_create(struct lane *lane, struct node *node, DAT_EVD_HANDLE evd, uint64_t seed,
		 uint32_t window_size);
void lane_free(struct lane *lane);
/* Posts some of what is due. False if nothing more can be posted until an event comes. */
bool lane_post_some(struct lane *lane, uint64_t *random, bool wants_to_stop);
void lane_take_completion(struct lane *lane, const DAT_EVENT *event);
/* The link is the one that the connection must have, or NULL. */
void lane_take_connection_event(struct lane *lane, const DAT_EVENT *event, const char *link);
unsigned int lane_index_of_completion(const DAT_EVENT *event);

#endif
