/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An IA's completion queues: their room, and their interrupts.
 *
 * While a consumer sleeps on transfers, or a queue has a backlog, every completion interrupts the
 * progress thread. Otherwise one does every DAPL_VERBS_REAP_MS at most: enough to notice an error,
 * a watermark or the end of a graceful disconnect when nobody polls, and nothing when all is idle.
 */
#include "dapl/openib_common/verbs.h"

#include <errno.h>
#include <stdlib.h>

/* Each poll visits every CQ, so they grow fast enough to stay few. */
#define FIRST_CQ_SIZE 2047
#define CQ_GROWTH 4

static struct verbs_cq *add_cq(struct verbs_ia *via, int size)
{
	struct verbs_cq *cq = calloc(1, sizeof(*cq));

	if (!cq)
		return NULL;
	cq->size = size;
	cq->cq = ibv_create_cq(via->context, size, cq, via->completion_channel, 0);
	if (!cq->cq) {
		free(cq);
		return NULL;
	}
	dapl_ia_lock(via->ia);
	/* Arm it at once, as a consumer may already be waiting for completions. */
	cq->armed = !ibv_req_notify_cq(cq->cq, 0);
	cq->next = via->cqs;
	via->cqs = cq;
	dapl_ia_unlock(via->ia);
	return cq;
}

struct verbs_cq *verbs_cq_reserve(struct verbs_ia *via, int entries)
{
	uint64_t size = dapl_max(FIRST_CQ_SIZE, 2 * (uint64_t)entries);
	struct verbs_cq *cq;

	for (cq = via->cqs; cq && cq->size - cq->reserved < entries; cq = cq->next)
		size = dapl_max(size, ((uint64_t)cq->size + 1) * CQ_GROWTH - 1);
	if (!cq)
		cq = add_cq(via, (int)dapl_min(size, via->device.max_cqe));
	if (cq)
		cq->reserved += entries;
	return cq;
}

void verbs_cq_release(struct verbs_ia *via, struct verbs_cq *cq, int entries)
{
	struct verbs_cq **slot = &via->cqs;

	if (!cq)
		return;
	cq->reserved -= entries;
	if (cq->reserved)
		return;
	while (*slot != cq)
		slot = &(*slot)->next;
	dapl_ia_lock(via->ia);
	*slot = cq->next;
	dapl_ia_unlock(via->ia);
	ibv_destroy_cq(cq->cq);
	free(cq);
}

static bool is_armed(const struct verbs_ia *via)
{
	for (const struct verbs_cq *cq = via->cqs; cq; cq = cq->next)
		if (!cq->armed)
			return false;
	return true;
}

/* A completion that came before the CQ was armed raises no interrupt, so poll afterwards. */
static void arm(struct verbs_ia *via)
{
	int cancel_state;

	if (is_armed(via))
		return;
	/* Software devices arm a CQ with write(2), which is a cancellation point. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	for (struct verbs_cq *cq = via->cqs; cq; cq = cq->next)
		if (!cq->armed)
			cq->armed = !ibv_req_notify_cq(cq->cq, 0);
	pthread_setcancelstate(cancel_state, NULL);
	verbs_drain(via);
}

/* The last in the chain points at itself, so that an impl of NULL means "not in it". */
static struct dapl_evd *next_awaited(struct dapl_evd *evd)
{
	return *dapl_evd_impl(evd) == evd ? NULL : *dapl_evd_impl(evd);
}

static void add_awaited(struct verbs_ia *via, struct dapl_evd *evd)
{
	*dapl_evd_impl(evd) = via->awaited ? via->awaited : evd;
	via->awaited = evd;
}

static void forget_unawaited(struct verbs_ia *via, const struct dapl_evd *leaving)
{
	struct dapl_evd *next = via->awaited;

	via->awaited = NULL;
	while (next) {
		struct dapl_evd *evd = next;

		next = next_awaited(evd);
		*dapl_evd_impl(evd) = NULL;
		if (evd != leaving && dapl_evd_is_awaited(evd))
			add_awaited(via, evd);
	}
}

void verbs_arm(struct dapl_evd *evd)
{
	struct verbs_ia *via = verbs_ia_of(dapl_evd_object(evd));

	dapl_assert_group_locked(dapl_evd_object(evd)->group);
	if (!*dapl_evd_impl(evd) && dapl_evd_takes_work(evd))
		add_awaited(via, evd);
	arm(via);
}

void verbs_evd_destroy(struct dapl_evd *evd)
{
	dapl_ia_lock(dapl_evd_object(evd)->ia);
	forget_unawaited(verbs_ia_of(dapl_evd_object(evd)), evd);
	dapl_ia_unlock(dapl_evd_object(evd)->ia);
}

void verbs_arm_timer_expired(struct dapl_timer *timer)
{
	arm(container_of(timer, struct verbs_ia, arm_timer));
}

void verbs_set_backlogged(struct verbs_ia *via, struct verbs_queue *queue, bool backlogged)
{
	if (queue->backlogged == backlogged)
		return;
	queue->backlogged = backlogged;
	if (!backlogged) {
		via->backlogged_queues--;
		return;
	}
	/* Arming reports completions, which the caller may be in the middle of. */
	if (!via->backlogged_queues++ && !is_armed(via))
		dapl_group_timer_start(&via->ia->locks->root, &via->arm_timer, 0);
}

/*
 * On the progress thread. The unacknowledged event keeps the CQ from being destroyed meanwhile.
 */
void verbs_completion_ready(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct verbs_ia *via = container_of(watch, struct verbs_ia, completion_watch);
	struct ibv_cq *notified;
	void *context;

	if (ibv_get_cq_event(via->completion_channel, &notified, &context)) {
		if (errno == EIO) {
			dapl_watch_suspend(&via->ia->progress, watch);
			dapl_timer_start(&via->ia->reactor, &via->removal_timer, 0);
		}
		return;
	}
	dapl_ia_lock(via->ia);
	((struct verbs_cq *)context)->armed = false;
	verbs_drain(via);
	forget_unawaited(via, NULL);
	if (via->backlogged_queues || via->awaited)
		arm(via);
	else if (!dapl_timer_is_running(&via->arm_timer))
		dapl_group_timer_start(&via->ia->locks->root, &via->arm_timer,
				       dapl_setting_ns(via->ia, DAPL_SET_VERBS_REAP_MS));
	dapl_ia_unlock(via->ia);
	ibv_ack_cq_events(notified, 1);
}
