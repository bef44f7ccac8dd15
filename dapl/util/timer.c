/* SPDX-License-Identifier: BSD-2-Clause */
/* The pairing heap that orders timers. */
#include "dapl/util/timer.h"

/* Joins two heaps, either of which may be empty. */
static struct dapl_timer *meld(struct dapl_timer *a, struct dapl_timer *b)
{
	struct dapl_timer *root, *child;

	if (!a || !b)
		return a ? a : b;
	root = b->deadline_ns < a->deadline_ns ? b : a;
	child = root == a ? b : a;
	child->before = root;
	child->sibling = root->child;
	if (root->child)
		root->child->before = child;
	root->child = child;
	return root;
}

static struct dapl_timer *detach_first(struct dapl_timer **siblings)
{
	struct dapl_timer *first = *siblings;

	if (first) {
		*siblings = first->sibling;
		first->sibling = NULL;
		first->before = NULL;
	}
	return first;
}

static struct dapl_timer *meld_siblings(struct dapl_timer *siblings)
{
	struct dapl_timer *pairs = NULL, *root = NULL;

	while (siblings) {
		struct dapl_timer *first = detach_first(&siblings);
		struct dapl_timer *pair = meld(first, detach_first(&siblings));

		pair->sibling = pairs;
		pairs = pair;
	}
	while (pairs)
		root = meld(root, detach_first(&pairs));
	return root;
}

void dapl_timer_heap_add(struct dapl_timer_heap *heap, struct dapl_timer *timer,
			 uint64_t deadline_ns)
{
	dapl_timer_heap_remove(heap, timer);
	timer->deadline_ns = deadline_ns;
	heap->earliest = meld(heap->earliest, timer);
}

void dapl_timer_heap_remove(struct dapl_timer_heap *heap, struct dapl_timer *timer)
{
	if (!dapl_timer_is_running(timer))
		return;
	if (!timer->before)
		heap->earliest = NULL;
	else if (timer->before->child == timer)
		timer->before->child = timer->sibling;
	else
		timer->before->sibling = timer->sibling;
	if (timer->sibling)
		timer->sibling->before = timer->before;
	heap->earliest = meld(heap->earliest, meld_siblings(timer->child));
	/* Member by member, because a reactor may be reading timer->expired with no lock. */
	timer->deadline_ns = 0;
	timer->child = timer->sibling = timer->before = NULL;
}
