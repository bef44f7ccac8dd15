/* SPDX-License-Identifier: BSD-2-Clause */
/* One-shot timers, kept in order of deadline without allocating. */
#ifndef DAPL_UTIL_TIMER_H
#define DAPL_UTIL_TIMER_H

#include "dapl/util/base.h"

/* All zeros, apart from expired, is a stopped timer. */
struct dapl_timer {
	void (*expired)(struct dapl_timer *timer);
	uint64_t deadline_ns; /* 0 while stopped */
	struct dapl_timer *child, *sibling;
	struct dapl_timer *before; /* the parent of a first child, else the elder sibling */
};

/* A pairing heap. */
struct dapl_timer_heap {
	struct dapl_timer *earliest;
};

void dapl_timer_heap_add(struct dapl_timer_heap *heap, struct dapl_timer *timer,
			 uint64_t deadline_ns);
void dapl_timer_heap_remove(struct dapl_timer_heap *heap, struct dapl_timer *timer);

static inline bool dapl_timer_is_running(const struct dapl_timer *timer)
{
	return timer->deadline_ns != 0;
}

#endif
