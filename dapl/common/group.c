/* SPDX-License-Identifier: BSD-2-Clause */
/* Making, merging and retiring groups, and running their timers. */
#include <stdlib.h>
#include <string.h>

#include "dapl/common/internal.h"
#include "dapl/common/keys.h"
#include "dapl/common/wait.h"

static struct dapl_reactor *progress_of(const struct dapl_group *group)
{
	return &group->locks->ia->progress;
}

/* A timer that stops leaves the alarm alone, as moving that takes a system call. */
static void set_alarm(struct dapl_group *group)
{
	const struct dapl_timer *earliest = group->timers.earliest;

	if (!earliest || (group->alarm_ns && group->alarm_ns <= earliest->deadline_ns))
		return;
	group->alarm_ns = earliest->deadline_ns;
	dapl_timer_start_at(progress_of(group), &group->alarm, group->alarm_ns);
}

/* A needless wake-up costs ten times as much, so an alarm that is nearly due is moved after all. */
void dapl_group_timer_start(struct dapl_group *group, struct dapl_timer *timer, uint64_t delay_ns)
{
	uint64_t now = dapl_now_ns();

	dapl_assert_group_locked(group);
	dapl_timer_heap_add(&group->timers, timer, now + delay_ns);
	if (group->alarm_ns < dapl_min(now + delay_ns / 4, group->timers.earliest->deadline_ns))
		group->alarm_ns = 0;
	set_alarm(group);
}

static void run_timers(struct dapl_timer *alarm)
{
	struct dapl_group *group = container_of(alarm, struct dapl_group, alarm);
	struct dapl_timer *timer;
	uint64_t now;

	dapl_group_lock(group);
	now = dapl_now_ns();
	while ((timer = group->timers.earliest) && timer->deadline_ns <= now) {
		dapl_timer_heap_remove(&group->timers, timer);
		timer->expired(timer);
	}
	group->alarm_ns = 0;
	set_alarm(group);
	dapl_group_unlock(group);
}

static void reset_group(struct dapl_group *group, struct dapl_locks *locks)
{
	*group = (struct dapl_group){ .locks = locks, .alarm.expired = run_timers };
	dapl_list_init(&group->members);
}

void dapl_locks_reset(struct dapl_locks *locks)
{
	reset_group(&locks->root, locks);
	pthread_mutex_init(&locks->control, NULL);
	locks->spare_groups = NULL;
	for (struct dapl_group *group = locks->groups, *next; group; group = next) {
		next = group->next;
		reset_group(group, locks);
		group->next = next;
		group->next_spare = locks->spare_groups;
		locks->spare_groups = group;
	}
}

static struct dapl_group *take_group(struct dapl_locks *locks)
{
	struct dapl_group *group = locks->spare_groups;
	char *memory;

	if (group) {
		locks->spare_groups = group->next_spare;
		return group;
	}
	/* It is never freed, so the address that malloc gave need not be kept. */
	memory = malloc(sizeof(*group) + _Alignof(struct dapl_group));
	if (!memory)
		return NULL;
	group = (void *)(memory + -(uintptr_t)memory % _Alignof(struct dapl_group));
	reset_group(group, locks);
	group->next = locks->groups;
	locks->groups = group;
	return group;
}

static void clear_group(struct dapl_group *group)
{
	dapl_group_lock(group);
	assert(!group->timers.earliest && !group->impl);
	dapl_timer_stop(progress_of(group), &group->alarm);
	group->alarm_ns = 0;
	memset(group->lmrs, 0, sizeof(group->lmrs));
	memset(group->regions, 0, sizeof(group->regions));
	dapl_group_unlock(group);
}

static void retire_if_empty(struct dapl_group *group)
{
	struct dapl_locks *locks = group->locks;

	if (group->member_count || group == &locks->root)
		return;
	clear_group(group);
	group->next_spare = locks->spare_groups;
	locks->spare_groups = group;
}

void dapl_locks_vacate(struct dapl_locks *locks)
{
	/* The next IA inherits the groups, but not the list of leases nor the timers. */
	for (struct dapl_group *group = locks->groups; group; group = group->next) {
		dapl_timer_stop(progress_of(group), &group->lease_return);
		group->lease_holder = 0;
	}
	clear_group(&locks->root);
}

static void add_member(struct dapl_group *group, struct dapl_object *object)
{
	dapl_list_append(&group->members, &object->member_link);
	group->member_count++;
	object->group = group;
}

static void remove_member(struct dapl_object *object)
{
	dapl_list_remove(&object->member_link);
	object->group->member_count--;
}

bool dapl_group_enter(struct dapl_ia *ia, struct dapl_object *object, struct dapl_group *group)
{
	if (!group)
		group = ia->features & DAPL_CAN_SPLIT_LOCKS ? take_group(ia->locks)
							    : &ia->locks->root;
	if (!group)
		return false;
	object->ia = ia;
	add_member(group, object);
	return true;
}

void dapl_group_leave(struct dapl_object *object)
{
	remove_member(object);
	retire_if_empty(object->group);
}

/* The progress thread finds a group through its members, so the turn lock stops it meanwhile. */
void dapl_group_lock_both(struct dapl_group *from, struct dapl_group *to)
{
	bool from_is_root = from == &from->locks->root;

	if (from != to) {
		dapl_lock(&progress_of(from)->turn);
		dapl_group_lock(from_is_root ? to : from);
	}
	dapl_group_lock(from_is_root ? from : to);
}

void dapl_group_unlock_both(struct dapl_group *from, struct dapl_group *to)
{
	dapl_group_unlock(to);
	if (from == to)
		return;
	dapl_group_unlock(from);
	dapl_unlock(&progress_of(from)->turn);
	retire_if_empty(from);
}

static void redirect_handle(DAT_HANDLE handle, struct dapl_group *to)
{
	if (handle)
		((struct dapl_slot *)handle)->group = to;
}

static void move_timer(struct dapl_timer *timer, struct dapl_group *from, struct dapl_group *to)
{
	uint64_t deadline_ns = timer->deadline_ns;

	dapl_timer_heap_remove(&from->timers, timer);
	dapl_timer_heap_add(&to->timers, timer, deadline_ns);
	set_alarm(to);
}

static void move_waiter(struct dapl_waiter *waiter, struct dapl_group *to)
{
	if (dapl_timer_is_running(&waiter->timeout))
		move_timer(&waiter->timeout, waiter->group, to);
	if (waiter->asleep) {
		waiter->group->has_sleeper = false;
		to->has_sleeper = true;
	}
	waiter->group = to;
}

/* A thread that is waiting for the old lock finds the new one through the handle or its waiter. */
static void move_member(struct dapl_object *object, struct dapl_group *to)
{
	remove_member(object);
	add_member(to, object);
	redirect_handle(object->handle, to);
	if (object->kind == DAPL_CR) {
		redirect_handle(((struct dapl_conn *)object)->path_handle, to);
	} else if (object->kind == DAPL_EVD && ((struct dapl_evd *)object)->waiter) {
		move_waiter(((struct dapl_evd *)object)->waiter, to);
	} else if (object->kind == DAPL_CNO) {
		dapl_list_for_each (link, &((struct dapl_cno *)object)->waiters)
			move_waiter(container_of(link, struct dapl_waiter, link), to);
	}
}

/* Freeing an LMR would notify only the former group, so posted work looks its LMRs up again. */
void dapl_group_move(struct dapl_object *object, struct dapl_group *to)
{
	if (object->group == to)
		return;
	move_member(object, to);
	if (object->kind != DAPL_CR)
		dapl_group_recheck_work(to);
}

static void move_timers(struct dapl_group *from, struct dapl_group *to)
{
	while (from->timers.earliest)
		move_timer(from->timers.earliest, from, to);
}

/* The smaller group's members move, except that the root group keeps what it has. */
static bool absorbs(const struct dapl_group *a, const struct dapl_group *b)
{
	const struct dapl_group *root = &a->locks->root;

	return a == root || (b != root && a->member_count >= b->member_count);
}

struct dapl_group *dapl_group_merge(struct dapl_group *a, struct dapl_group *b)
{
	struct dapl_group *from, *to;

	if (!a || !b || a == b)
		return a ? a : b;
	to = absorbs(a, b) ? a : b;
	from = to == a ? b : a;
	dapl_group_lock_both(from, to);
	dapl_list_for_each (link, &from->members)
		move_member(container_of(link, struct dapl_object, member_link), to);
	move_timers(from, to);
	dapl_group_recheck_work(to);
	dapl_ops.merge_groups(from, to);
	dapl_group_unlock_both(from, to);
	return to;
}

/*
 * The EVD joins the group of its first endpoint, so that threads which each have their own do not
 * meet on the IA's lock. One that is tied to others, by a CNO or by completions, takes them along.
 */
void dapl_group_reach_evd(struct dapl_group *group, struct dapl_evd *evd)
{
	struct dapl_group *from = evd->object.group, *root = &group->locks->root;
	struct dapl_group *to = evd->connect_users ? root : group;

	if (from == group || from == root)
		return;
	if (from->member_count > 1 && (evd->cno || dapl_evd_holds_work(evd))) {
		dapl_group_merge(from, root);
		return;
	}
	dapl_group_lock_both(from, to);
	dapl_group_move(&evd->object, to);
	dapl_group_unlock_both(from, to);
}
