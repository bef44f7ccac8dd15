/* SPDX-License-Identifier: BSD-2-Clause */
/* Making, changing and freeing event dispatchers, and posting to them. */
#include "dapl/common/evd.h"

#include <dat2/dat_dapl_extensions.h>
#include <stdlib.h>

#include "dapl/common/wait.h"

#define KNOWN_FLAGS (DAT_EVD_SOFTWARE_FLAG | DAT_EVD_DEFAULT_FLAG | DAT_IB_EVD_EXTENSION_FLAG)
/* Asynchronous events arise on the data path, which cannot allocate, so this many are reserved. */
#define LEAST_ASYNC_NOTICES 256

static uint32_t notices_for(DAT_COUNT length, DAT_EVD_FLAGS flags)
{
	return (uint32_t)dapl_max((uint64_t)length,
				  flags & DAT_EVD_ASYNC_FLAG ? LEAST_ASYNC_NOTICES : 0);
}

static void release(struct dapl_evd *evd)
{
	dapl_pool_orphan(evd->object.group, evd->notices);
	dapl_group_leave(&evd->object);
	free(evd);
}

DAT_RETURN dapl_evd_make(struct dapl_ia *ia, DAT_COUNT length, DAT_EVD_FLAGS flags,
			 struct dapl_evd **made)
{
	bool is_async_evd = (flags & DAT_EVD_ASYNC_FLAG) && !ia->async_evd;
	struct dapl_evd *evd = dapl_allocate_apart(sizeof(*evd));
	DAT_RETURN result;

	if (!evd || !dapl_group_enter(ia, &evd->object, is_async_evd ? &ia->locks->root : NULL)) {
		free(evd);
		return DAPL_NO_MEMORY;
	}
	evd->flags = flags;
	evd->length = length;
	dapl_list_init(&evd->cno_link);
	dapl_list_init(&evd->trigger_link);
	evd->notices =
		dapl_pool_create(sizeof(struct dapl_notice), notices_for(length, flags), false);
	result = evd->notices ? dapl_object_publish(ia, &evd->object, DAPL_EVD) : DAPL_NO_MEMORY;
	if (result) {
		release(evd);
		return result;
	}
	if (is_async_evd) {
		dapl_ia_lock(ia);
		ia->async_evd = evd;
		dapl_ia_unlock(ia);
	}
	dapl_log(DAPL_LOG_EVD, "EVD %p: made with length %d and flags %#x", evd->object.handle,
		 length, flags);
	*made = evd;
	return DAT_SUCCESS;
}

static DAT_RETURN check_length(const struct dapl_ia *ia, DAT_COUNT length)
{
	return length > 0 && length <= ia->attr.max_evd_qlen ? DAT_SUCCESS : dapl_bad_argument(2);
}

static void attach_cno(struct dapl_evd *evd, struct dapl_cno *cno)
{
	struct dapl_group *group = dapl_group_merge(evd->object.group, dapl_group_of(cno));

	dapl_group_lock(group);
	dapl_cno_move_evd(evd, cno);
	dapl_group_unlock(group);
}

static DAT_RETURN create(struct dapl_ia *ia, DAT_COUNT length, DAT_CNO_HANDLE cno_handle,
			 DAT_EVD_FLAGS flags, DAT_EVD_HANDLE *handle)
{
	struct dapl_cno *cno = dapl_lookup(ia, cno_handle, DAPL_CNO);
	DAT_RETURN result = check_length(ia, length);
	struct dapl_evd *evd;

	if (result)
		return result;
	if (cno_handle && !cno)
		return dapl_bad_handle(DAPL_CNO);
	if (flags & ~KNOWN_FLAGS)
		return dapl_bad_argument(4);
	if (!handle)
		return dapl_bad_argument(5);
	result = dapl_evd_make(ia, length, flags, &evd);
	if (result)
		return result;
	attach_cno(evd, cno);
	*handle = evd->object.handle;
	return DAT_SUCCESS;
}

DAT_RETURN dapl_evd_create(DAT_IA_HANDLE ia_handle, DAT_COUNT length, DAT_CNO_HANDLE cno,
			   DAT_EVD_FLAGS flags, DAT_EVD_HANDLE *handle)
{
	struct dapl_ia *ia = dapl_control_begin(ia_handle, DAPL_IA);

	if (!ia)
		return dapl_bad_handle(DAPL_IA);
	return dapl_control_end(ia, create(ia, length, cno, flags, handle));
}

DAT_RETURN dapl_evd_query(DAT_EVD_HANDLE handle, DAT_EVD_PARAM_MASK mask, DAT_EVD_PARAM *param)
{
	struct dapl_evd *evd = dapl_data_begin(handle, DAPL_EVD);
	DAT_RETURN result;

	if (!evd)
		return dapl_bad_handle(DAPL_EVD);
	result = dapl_check_query(mask, DAT_EVD_FIELD_ALL, param);
	if (!result)
		*param = (DAT_EVD_PARAM){
			.ia_handle = dapl_consumer_ia_handle(evd->object.ia),
			.evd_qlen = evd->length,
			.evd_state =
				(evd->disabled ? DAT_EVD_STATE_DISABLED : DAT_EVD_STATE_ENABLED) |
				(evd->unwaitable ? DAT_EVD_STATE_UNWAITABLE
						 : DAT_EVD_STATE_WAITABLE),
			.cno_handle = dapl_handle_of(evd->cno),
			.evd_flags = evd->flags,
		};
	return dapl_data_end(evd->object.group, result);
}

DAT_RETURN dapl_evd_modify_cno(DAT_EVD_HANDLE handle, DAT_CNO_HANDLE cno_handle)
{
	struct dapl_evd *evd = dapl_control_begin(handle, DAPL_EVD);
	struct dapl_cno *cno;

	if (!evd)
		return dapl_bad_handle(DAPL_EVD);
	cno = dapl_lookup(evd->object.ia, cno_handle, DAPL_CNO);
	if (cno_handle && !cno)
		return dapl_control_end(evd->object.ia, dapl_bad_handle(DAPL_CNO));
	attach_cno(evd, cno);
	return dapl_control_end(evd->object.ia, DAT_SUCCESS);
}

static DAT_RETURN set_disabled(DAT_EVD_HANDLE handle, bool disabled)
{
	struct dapl_evd *evd = dapl_data_begin(handle, DAPL_EVD);

	if (!evd)
		return dapl_bad_handle(DAPL_EVD);
	if (evd->disabled != disabled) {
		evd->disabled = disabled;
		if (evd->cno)
			dapl_cno_evd_was_read(evd);
	}
	return dapl_data_end(evd->object.group, DAT_SUCCESS);
}

DAT_RETURN dapl_evd_enable(DAT_EVD_HANDLE handle)
{
	return set_disabled(handle, false);
}

DAT_RETURN dapl_evd_disable(DAT_EVD_HANDLE handle)
{
	return set_disabled(handle, true);
}

static DAT_RETURN set_unwaitable(DAT_EVD_HANDLE handle, bool unwaitable)
{
	struct dapl_evd *evd = dapl_data_begin(handle, DAPL_EVD);

	if (!evd)
		return dapl_bad_handle(DAPL_EVD);
	evd->unwaitable = unwaitable;
	if (unwaitable && evd->waiter)
		dapl_waiter_finish(evd->waiter, DAPL_BAD_STATE(DAT_INVALID_STATE_EVD_UNWAITABLE));
	return dapl_data_end(evd->object.group, DAT_SUCCESS);
}

DAT_RETURN dapl_evd_set_unwaitable(DAT_EVD_HANDLE handle)
{
	return set_unwaitable(handle, true);
}

DAT_RETURN dapl_evd_clear_unwaitable(DAT_EVD_HANDLE handle)
{
	return set_unwaitable(handle, false);
}

static DAT_RETURN resize(struct dapl_evd *evd, DAT_COUNT length)
{
	struct dapl_ia *ia = evd->object.ia;
	DAT_RETURN result = check_length(ia, length);
	uint32_t notices = notices_for(length, evd->flags);

	if (result)
		return result;
	if (notices > evd->notices->limit &&
	    !dapl_pool_set_limit(evd->object.group, evd->notices, notices))
		return DAPL_NO_MEMORY;
	dapl_group_lock(evd->object.group);
	if (evd->count > length || (evd->waiter && evd->waiter->threshold > length))
		result = DAPL_BAD_STATE(DAT_INVALID_STATE_EVD_IN_USE);
	else
		evd->length = length;
	dapl_group_unlock(evd->object.group);
	return result;
}

DAT_RETURN dapl_evd_resize(DAT_EVD_HANDLE handle, DAT_COUNT length)
{
	struct dapl_evd *evd = dapl_control_begin(handle, DAPL_EVD);

	if (!evd)
		return dapl_bad_handle(DAPL_EVD);
	return dapl_control_end(evd->object.ia, resize(evd, length));
}

void dapl_evd_destroy(struct dapl_object *object)
{
	struct dapl_evd *evd = (struct dapl_evd *)object;
	struct dapl_ia *ia = object->ia;
	struct dapl_node *node;

	dapl_log(DAPL_LOG_EVD, "EVD %p: freed", object->handle);
	dapl_group_lock(evd->object.group);
	dapl_object_remove_within(object);
	if (ia->async_evd == evd)
		ia->async_evd = NULL;
	if (evd->waiter)
		dapl_waiter_abort(evd->waiter);
	evd->waiter = NULL;
	dapl_cno_move_evd(evd, NULL);
	dapl_group_unlock(evd->object.group);
	dapl_ops.evd_destroy(evd);
	dapl_group_lock(evd->object.group);
	while ((node = dapl_queue_pop(&evd->events)))
		dapl_evd_release(ia, node);
	dapl_group_unlock(evd->object.group);
	release(evd);
}

DAT_RETURN dapl_evd_free(DAT_EVD_HANDLE handle)
{
	struct dapl_evd *evd = dapl_control_begin(handle, DAPL_EVD);
	struct dapl_ia *ia;

	if (!evd)
		return dapl_bad_handle(DAPL_EVD);
	ia = evd->object.ia;
	if (evd == ia->async_evd && ia->made_async_evd)
		return dapl_control_end(ia, DAPL_BAD_STATE(DAT_INVALID_STATE_EVD_ASYNC));
	if (evd->users)
		return dapl_control_end(ia, DAPL_BAD_STATE(DAT_INVALID_STATE_EVD_IN_USE));
	dapl_evd_destroy(&evd->object);
	return dapl_control_end(ia, DAT_SUCCESS);
}

static DAT_RETURN post_software_event(struct dapl_evd *evd, const DAT_EVENT *event)
{
	struct dapl_notice *notice = NULL;

	if (!event || event->event_number != DAT_SOFTWARE_EVENT)
		return dapl_bad_argument(2);
	if (evd->count < evd->length)
		notice = (struct dapl_notice *)dapl_pool_take(evd->notices);
	if (!notice)
		return DAPL_ERROR(DAT_QUEUE_FULL, DAT_NO_SUBTYPE);
	notice->event = (DAT_EVENT){
		.event_number = DAT_SOFTWARE_EVENT,
		.event_data.software_event_data = event->event_data.software_event_data,
	};
	dapl_evd_append(evd, &notice->node, true);
	return DAT_SUCCESS;
}

DAT_RETURN dapl_evd_post_se(DAT_EVD_HANDLE handle, const DAT_EVENT *event)
{
	struct dapl_evd *evd = dapl_data_begin(handle, DAPL_EVD);

	if (!evd)
		return dapl_bad_handle(DAPL_EVD);
	return dapl_data_end(evd->object.group, post_software_event(evd, event));
}

bool dapl_evd_takes_work(const struct dapl_evd *evd)
{
	return dapl_evd_holds_work(evd);
}

void **dapl_evd_impl(struct dapl_evd *evd)
{
	return &evd->impl;
}

void dapl_evd_notify(struct dapl_evd *evd)
{
	if (!evd->waiter)
		dapl_cno_signal(evd);
	else if (evd->count >= evd->waiter->threshold)
		dapl_waiter_finish(evd->waiter, DAT_SUCCESS);
}

void dapl_async_post(struct dapl_ia *ia, struct dapl_notice *notice, DAT_EVENT_NUMBER number,
		     DAT_HANDLE about, DAT_COUNT reason)
{
	notice->event = (DAT_EVENT){
		.event_number = number,
		.event_data.asynch_error_event_data = { .dat_handle = about, .reason = reason },
	};
	if (ia->async_evd)
		dapl_evd_append(ia->async_evd, &notice->node, true);
	else
		dapl_pool_give(&notice->node);
}

/* DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT has the same value as the low one. */
static bool is_watermark(DAT_EVENT_NUMBER number, DAT_COUNT reason)
{
	return number == DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR &&
	       reason == DAT_SRQ_LOW_WATERMARK_EVENT;
}

void dapl_async_event(struct dapl_ia *ia, DAT_EVENT_NUMBER number, DAT_HANDLE about,
		      DAT_COUNT reason)
{
	struct dapl_node *node = ia->async_evd ? dapl_pool_take(ia->async_evd->notices) : NULL;

	if (!is_watermark(number, reason))
		dapl_ia_count(ia, DCNT_IA_ASYNC_ERROR);
	if (node)
		dapl_async_post(ia, (struct dapl_notice *)node, number, about, reason);
	else
		dapl_log(DAPL_LOG_EVD, "no room for asynchronous event %s about %p",
			 dat_dapl_event_name(number), about);
}

void dapl_async_event_about(const struct dapl_object *object, DAT_EVENT_NUMBER number,
			    DAT_COUNT reason)
{
	dapl_ia_lock_within(object->group);
	dapl_async_event(object->ia, number, object->handle, reason);
	dapl_ia_unlock_within(object->group);
}

/* The event is not lost. The overflow is reported once, until the consumer has emptied the EVD. */
void dapl_evd_overflow(struct dapl_evd *evd, struct dapl_node *node, bool notify)
{
	dapl_evd_append(evd, node, notify);
	if (evd->overflowed)
		return;
	evd->overflowed = true;
	dapl_log(DAPL_LOG_EVD, "EVD %p: holds more than its %d events", evd->object.handle,
		 evd->length);
	dapl_async_event_about(&evd->object, DAT_ASYNC_ERROR_EVD_OVERFLOW, DAT_EVD_OVERFLOW_ERROR);
}
