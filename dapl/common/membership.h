/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which group an object is in. The caller holds the control lock alone, unless it says otherwise.
 */
#ifndef DAPL_COMMON_MEMBERSHIP_H
#define DAPL_COMMON_MEMBERSHIP_H

#include "dapl/common/objects.h"

/* Readies locks that are all zeros, or that a forked child has inherited. No lock. */
void dapl_locks_reset(struct dapl_locks *locks);

/* Puts a new object in this group, or with NULL in one of its own. False if memory runs out. */
bool dapl_group_enter(struct dapl_ia *ia, struct dapl_object *object, struct dapl_group *group);
/* The object has no handle any more, and nothing else of the group refers to it. */
void dapl_group_leave(struct dapl_object *object);

/* Makes one group of two, either of which may be NULL, and returns it. */
struct dapl_group *dapl_group_merge(struct dapl_group *a, struct dapl_group *b);

/*
 * Moving one object, which nothing in its group will refer to afterwards. The first call takes the
 * locks of both groups, which may be the same, and the last releases them.
 */
void dapl_group_lock_both(struct dapl_group *from, struct dapl_group *to);
void dapl_group_move(struct dapl_object *object, struct dapl_group *to);
void dapl_group_unlock_both(struct dapl_group *from, struct dapl_group *to);

/* Lets the group's endpoints post connection events to the EVD, without sharing their data lock. */
void dapl_group_reach_evd(struct dapl_group *group, struct dapl_evd *evd);

/* The group whose lock guards the endpoint's notices: its own, or the root group. Either lock. */
static inline struct dapl_group *dapl_notice_group(const struct dapl_ep *ep)
{
	return ep->connect_evd ? ep->connect_evd->object.group : ep->object.group;
}

/* Leaves nothing of a closed IA in its locks. No lock; the IA's threads have ended. */
void dapl_locks_vacate(struct dapl_locks *locks);

static inline struct dapl_group *dapl_group_of(const void *object)
{
	return object ? ((const struct dapl_object *)object)->group : NULL;
}

#endif
