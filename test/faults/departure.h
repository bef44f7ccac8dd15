/* SPDX-License-Identifier: BSD-2-Clause */
/* A modelled workload in which senders leave as soon as they can, and one slow receiver stays. */
#ifndef TEST_FAULTS_DEPARTURE_H
#define TEST_FAULTS_DEPARTURE_H

#include "faults.h"

/* What a sender does once all its requests have completed. */
enum leaving {
	DISCONNECTS, /* gracefully, waits for the event, and closes */
	CLOSES,	     /* an abrupt dat_ia_close */
	CALLS_EXIT,  /* with everything still open */
	WAYS_TO_LEAVE
};

struct departure {
	bool closes_beside_exit; /* a sender that calls exit has another thread in dat_ia_close */
	uint64_t seed;
	/* Sender i leaves in the way first_way + i. */
	unsigned int senders;
	enum leaving first_way;
	/* Of each sender, and on each connection. */
	unsigned int connections, messages;
	uint32_t size;
	/* Writes, immediate data and datagrams as well as sends, of any length up to size. */
	bool mixed;

	bool shares_queue; /* the receiver has one SRQ, and not a queue for each connection */
	unsigned int depth;
	bool credits;	       /* messages are answered by sends that nobody receives */
	unsigned int pause_us; /* of the receiver, after each message */
	unsigned int stop_ms;  /* it is stopped this long, as the first sender nears its end */
};

/*
 * Fails unless each send that succeeds has a receive, each write that succeeds is in place, and
 * every byte arrives, in order and before its connection's event.
 */
void departure_run(const struct departure *plan);

/* Starts a process that, once it is signalled, stops this one for so long. */
void stopper_fork(struct peer *stopper, unsigned int stop_ms);

#endif
