/* SPDX-License-Identifier: BSD-2-Clause */
/* Taking events from an event dispatcher. */
#include <sched.h>
#include <string.h>

#include "dapl/common/evd.h"
#include "dapl/common/trace.h"
#include "dapl/common/wait.h"

/*
 * An idle loop lets others have the core this often, or ranks that share one would trade time
 * slices.
 */
#define EMPTY_POLLS_PER_YIELD 256
/* After this many empty polls in a row, a thread that is waiting for the lock gets it at once. */
#define EMPTY_POLLS_TO_HAND_OVER 16

static const struct op_report {
	int operation;
	int extension;
} op_reports[DAPL_OP_COUNT] = {
	[DAPL_OP_SEND] = { .operation = DAT_DTO_SEND },
	[DAPL_OP_SEND_INVALIDATE] = { .operation = DAT_DTO_SEND },
	[DAPL_OP_SEND_DATAGRAM] = { DAT_IB_DTO_SEND_UD, DAT_IB_UD_SEND },
	[DAPL_OP_WRITE] = { .operation = DAT_DTO_RDMA_WRITE },
	[DAPL_OP_WRITE_IMMEDIATE] = { DAT_IB_DTO_RDMA_WRITE_IMMED, DAT_IB_RDMA_WRITE_IMMED },
	[DAPL_OP_READ] = { .operation = DAT_DTO_RDMA_READ },
	[DAPL_OP_FETCH_ADD] = { DAT_IB_DTO_FETCH_ADD, DAT_IB_FETCH_AND_ADD },
	[DAPL_OP_COMPARE_SWAP] = { DAT_IB_DTO_CMP_SWAP, DAT_IB_CMP_AND_SWAP },
	[DAPL_OP_RECV] = { .operation = DAT_DTO_RECEIVE },
	[DAPL_OP_RECV_INVALIDATE] = { .operation = DAT_DTO_RECEIVE_WITH_INVALIDATE },
	[DAPL_OP_RECV_IMMEDIATE] = { DAT_IB_DTO_RECV_IMMED, DAT_IB_RDMA_WRITE_IMMED_DATA },
	[DAPL_OP_RECV_DATAGRAM] = { DAT_IB_DTO_RECV_UD, DAT_IB_UD_RECV },
};

static_assert(sizeof(DAT_IB_EXTENSION_EVENT_DATA) <= sizeof(((DAT_EVENT *)0)->event_extension_data),
	      "extension data fits in an event");

/* Whether the event needs nothing beyond what report_work fills in. */
DAPL_INLINE bool is_plain_work(const struct dapl_node *node)
{
	const unsigned int plain = 1U << DAPL_OP_SEND | 1U << DAPL_OP_SEND_INVALIDATE |
				   1U << DAPL_OP_WRITE | 1U << DAPL_OP_READ | 1U << DAPL_OP_RECV;

	return likely(node->pool->holds_work) &&
	       likely(plain >> ((const struct dapl_work *)node)->op & 1);
}

static void add_details(const struct dapl_work *work, DAT_EVENT *event)
{
	DAT_IB_EXTENSION_EVENT_DATA extension = {
		.type = (DAT_IB_EXT_TYPE)op_reports[work->op].extension,
		.status = work->status ? DAT_IB_OP_ERR : DAT_OP_SUCCESS,
	};

	if (work->op == DAPL_OP_RECV_INVALIDATE) {
		event->event_data.dto_completion_event_data.rmr_context = work->remote_key;
		return;
	}
	if (work->op == DAPL_OP_BIND) {
		event->event_number = DAT_RMR_BIND_COMPLETION_EVENT;
		event->event_data.rmr_completion_event_data.status = work->status;
		return;
	}
	if (work->op == DAPL_OP_RECV_IMMEDIATE || work->op == DAPL_OP_WRITE_IMMEDIATE)
		extension.val.immed.data = work->immediate;
	event->event_number = (DAT_EVENT_NUMBER)DAT_IB_DTO_EVENT;
	memcpy(event->event_extension_data, &extension, sizeof(extension));
}

DAPL_INLINE void report_work(const struct dapl_work *work, DAT_EVENT *event)
{
	/* An RMR bind's event data starts with the same members, so this serves for it too. */
	event->event_number = DAT_DTO_COMPLETION_EVENT;
	event->event_data.dto_completion_event_data = (DAT_DTO_COMPLETION_EVENT_DATA){
		.ep_handle = work->owner,
		.user_cookie = work->cookie,
		.status = work->status,
		.transfered_length = work->length,
		.operation = (DAT_DTOS)op_reports[work->op].operation,
	};
}

static DAPL_NOINLINE void report_unusual(struct dapl_node *node, DAT_EVENT *event)
{
	if (node->pool->holds_work) {
		report_work(dapl_work_of(node), event);
		add_details(dapl_work_of(node), event);
	} else {
		*event = ((struct dapl_notice *)node)->event;
	}
}

DAPL_INLINE void take_event(struct dapl_evd *evd, DAT_EVENT *event)
{
	struct dapl_node *node = evd->events.head;

	if (is_plain_work(node))
		report_work(dapl_work_of(node), event);
	else
		report_unusual(node, event);
	event->evd_handle = evd->object.handle;
	evd->events.head = node->next;
	if (!--evd->count)
		evd->overflowed = false;
	DAPL_TRACE(dequeue, evd->object.handle, event->event_number);
	dapl_evd_release(evd->object.ia, node);
}

static bool poll_evd(void *target)
{
	struct dapl_evd *evd = target;

	if (!dapl_evd_holds_work(evd))
		return false;
	dapl_ops.poll(evd->object.group);
	return true;
}

/* Data lock, which it releases. Consumers of the reference compare DAT_QUEUE_EMPTY unmasked. */
DAPL_INLINE DAT_RETURN end_dequeue(struct dapl_evd *evd, DAT_COUNT taken)
{
	struct dapl_group *group = evd->object.group;
	bool idle = false;

	if (taken) {
		evd->counters[DCNT_EVD_DEQUEUE_FOUND] += (uint64_t)taken;
		group->empty_polls = 0;
	} else {
		evd->counters[DCNT_EVD_DEQUEUE_NOT_FOUND]++;
		idle = ++group->empty_polls % EMPTY_POLLS_PER_YIELD == 0 || group->should_yield;
		group->should_yield = false;
	}
	if (unlikely(evd->cno))
		dapl_cno_evd_was_read(evd);
	if (!taken && unlikely(dapl_lock_is_wanted(&group->lock)) &&
	    group->empty_polls >= EMPTY_POLLS_TO_HAND_OVER)
		dapl_lock_hand_over(&group->lock);
	else
		dapl_group_unlock(group);
	if (unlikely(idle))
		sched_yield();
	return taken ? DAT_SUCCESS : DAT_QUEUE_EMPTY;
}

/* Data lock, which it releases. */
DAPL_INLINE DAT_RETURN dequeue(struct dapl_evd *evd, DAT_EVENT *events, DAT_COUNT capacity,
			       DAT_COUNT *count)
{
	DAT_COUNT taken = 0;

	if (unlikely(!events))
		return dapl_data_end(evd->object.group, dapl_bad_argument(2));
	if (unlikely(evd->waiter))
		return dapl_data_end(evd->object.group,
				     DAPL_BAD_STATE(DAT_INVALID_STATE_EVD_WAITER));
	if (!evd->events.head)
		poll_evd(evd);
	while (taken < capacity && evd->events.head)
		take_event(evd, &events[taken++]);
	*count = taken;
	return end_dequeue(evd, taken);
}

static DAPL_NOINLINE DAT_RETURN dequeue_one(struct dapl_evd *evd, DAT_EVENT *event)
{
	return dequeue(evd, event, 1, &(DAT_COUNT){ 0 });
}

static DAPL_NOINLINE DAT_RETURN lock_and_dequeue(DAT_EVD_HANDLE handle, DAT_EVENT *event)
{
	struct dapl_evd *evd = dapl_data_begin(handle, DAPL_EVD);

	return evd ? dequeue_one(evd, event) : dapl_bad_handle(DAPL_EVD);
}

/* The common case, a queued plain completion, is inlined so that it makes no function call. */
DAT_RETURN dapl_evd_dequeue(DAT_EVD_HANDLE handle, DAT_EVENT *event)
{
	struct dapl_evd *evd = dapl_data_try(handle, DAPL_EVD);

	if (unlikely(!evd))
		return lock_and_dequeue(handle, event);
	if (!evd->events.head || unlikely(!event) || unlikely(evd->waiter || evd->cno) ||
	    !is_plain_work(evd->events.head))
		return dequeue_one(evd, event);
	return dequeue(evd, event, 1, &(DAT_COUNT){ 0 });
}

DAT_RETURN dapl_evd_dequeue_batch(DAT_EVD_HANDLE handle, va_list arguments)
{
	DAT_EVENT *events = va_arg(arguments, DAT_EVENT *);
	DAT_COUNT capacity = va_arg(arguments, DAT_COUNT);
	DAT_COUNT *count = va_arg(arguments, DAT_COUNT *);
	struct dapl_evd *evd = dapl_data_begin(handle, DAPL_EVD);

	if (unlikely(!evd))
		return dapl_bad_handle(DAPL_EVD);
	if (unlikely(capacity < 1 || !count))
		return dapl_data_end(evd->object.group, dapl_bad_argument(capacity < 1 ? 3 : 4));
	return dequeue(evd, events, capacity, count);
}

static void arm_evd(void *target)
{
	struct dapl_evd *evd = target;

	evd->counters[DCNT_EVD_WAIT_BLOCKED]++;
	dapl_ops.arm(evd);
}

static void leave_evd(struct dapl_waiter *waiter)
{
	struct dapl_evd *evd = waiter->target;

	evd->waiter = NULL;
	if (evd->cno)
		dapl_cno_evd_was_read(evd);
}

static const struct dapl_wait_ops evd_wait_ops = { poll_evd, arm_evd, leave_evd };

static DAT_RETURN check_wait(const struct dapl_evd *evd, DAT_COUNT threshold,
			     const DAT_EVENT *event)
{
	if (threshold < 1 || threshold > evd->length)
		return dapl_bad_argument(3);
	if (!event)
		return dapl_bad_argument(4);
	if (evd->waiter)
		return DAPL_BAD_STATE(DAT_INVALID_STATE_EVD_WAITER);
	if (evd->unwaitable)
		return DAPL_BAD_STATE(DAT_INVALID_STATE_EVD_UNWAITABLE);
	if (threshold > 1 && evd->quiet_users)
		return DAPL_BAD_STATE(DAT_INVALID_STATE_EVD_CONFIG_NOTIFY);
	return DAT_SUCCESS;
}

/* Called with the data lock, and releases it. */
static DAT_RETURN wait_for_event(struct dapl_evd *evd, DAT_TIMEOUT timeout, DAT_COUNT threshold,
				 DAT_EVENT *event, DAT_COUNT *remaining)
{
	DAT_RETURN result = DAT_SUCCESS;

	evd->counters[DCNT_EVD_WAIT]++;
	if (evd->count < threshold) {
		struct dapl_waiter waiter = { .ops = &evd_wait_ops,
					      .group = evd->object.group,
					      .target = evd,
					      .threshold = threshold };

		evd->waiter = &waiter;
		dapl_wait(&waiter, timeout);
		result = waiter.result;
		if (!waiter.target) {
			dapl_group_unlock(waiter.group);
			return result;
		}
		evd->waiter = NULL;
		/* A time-out of 0 makes this a poll, which also takes unsignalled completions. */
		if (DAT_GET_TYPE(result) == DAT_TIMEOUT_EXPIRED && evd->count >= threshold &&
		    !timeout)
			result = DAT_SUCCESS;
	}
	if (!result)
		take_event(evd, event);
	if (remaining)
		*remaining = evd->count;
	if (unlikely(evd->cno))
		dapl_cno_evd_was_read(evd);
	dapl_group_unlock(evd->object.group);
	return result;
}

DAT_RETURN dapl_evd_wait(DAT_EVD_HANDLE handle, DAT_TIMEOUT timeout, DAT_COUNT threshold,
			 DAT_EVENT *event, DAT_COUNT *remaining)
{
	int cancel_type = dapl_defer_cancellation();
	struct dapl_evd *evd = dapl_data_begin(handle, DAPL_EVD);
	DAT_RETURN result = evd ? check_wait(evd, threshold, event) : dapl_bad_handle(DAPL_EVD);

	if (likely(!result))
		result = wait_for_event(evd, timeout, threshold, event, remaining);
	else if (evd)
		dapl_data_end(evd->object.group, result);
	dapl_restore_cancellation(cancel_type);
	return result;
}
