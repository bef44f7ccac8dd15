/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The objects that only the common layer sees. transport_objects.h has the others, and the rules.
 */
#ifndef DAPL_COMMON_OBJECTS_H
#define DAPL_COMMON_OBJECTS_H

#include "dapl/common/transport.h"

struct dapl_evd {
	struct dapl_object object;
	void *impl;
	DAT_EVD_FLAGS flags;

	/* Data lock. */
	struct dapl_queue events;
	DAT_COUNT count, length;
	struct dapl_waiter *waiter;
	bool overflowed, disabled, unwaitable;
	struct dapl_list trigger_link; /* in cno->triggered */
	struct dapl_pool *notices;     /* software, request and asynchronous events */
	uint64_t counters[DCNT_EVD_ALL_COUNTERS];

	/* Control lock. */
	unsigned int users;
	unsigned int connect_users; /* the endpoints whose connection EVD it is */

	/* Both locks. */
	struct dapl_cno *cno;
	struct dapl_list cno_link; /* in cno->evds */
	unsigned int quiet_users;  /* streams whose events need not notify */
};

struct dapl_cno {
	struct dapl_object object;
	int fd; /* an eventfd, or -1 */

	/* Data lock. */
	DAT_OS_WAIT_PROXY_AGENT agent;
	struct dapl_list evds, triggered, waiters;
	DAT_EVD_HANDLE agent_evd; /* what the agent is to be called for, or NULL */

	struct dapl_list due_link; /* the IA's lock: in the list of CNOs whose agent is due */
};

/* An event that is not the completion of a work. */
struct dapl_notice {
	struct dapl_node node;
	DAT_EVENT event;
	char private_data[]; /* only in an endpoint's notices */
};

DAPL_INLINE bool dapl_evd_holds_work(const struct dapl_evd *evd)
{
	return evd->flags & (DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG);
}

#endif
