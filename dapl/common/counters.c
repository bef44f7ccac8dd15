/* SPDX-License-Identifier: BSD-2-Clause */
/* The counters extension. Counters that have no name here are not kept, and read as 0. */
#include "dapl/common/internal.h"

#define NAMED(counter) [counter] = #counter

static const char *const ia_names[DCNT_IA_ALL_COUNTERS] = {
	NAMED(DCNT_IA_PZ_CREATE),
	NAMED(DCNT_IA_PZ_FREE),
	NAMED(DCNT_IA_LMR_CREATE),
	NAMED(DCNT_IA_LMR_FREE),
	NAMED(DCNT_IA_RMR_CREATE),
	NAMED(DCNT_IA_RMR_FREE),
	NAMED(DCNT_IA_PSP_CREATE),
	NAMED(DCNT_IA_PSP_FREE),
	NAMED(DCNT_IA_RSP_CREATE),
	NAMED(DCNT_IA_RSP_FREE),
	NAMED(DCNT_IA_EVD_CREATE),
	NAMED(DCNT_IA_EVD_FREE),
	NAMED(DCNT_IA_EP_CREATE),
	NAMED(DCNT_IA_EP_FREE),
	NAMED(DCNT_IA_SRQ_CREATE),
	NAMED(DCNT_IA_SRQ_FREE),
	NAMED(DCNT_IA_SP_CR),
	NAMED(DCNT_IA_SP_CR_ACCEPTED),
	NAMED(DCNT_IA_SP_CR_REJECTED),
	NAMED(DCNT_IA_ASYNC_ERROR),
	NAMED(DCNT_IA_CM_LISTEN),
	NAMED(DCNT_IA_CM_REQ_TX),
	NAMED(DCNT_IA_CM_ACTIVE_EST),
	NAMED(DCNT_IA_CM_PASSIVE_EST),
	NAMED(DCNT_IA_CM_ERR_TIMEOUT),
	NAMED(DCNT_IA_CM_ERR_REQ_DUP),
	NAMED(DCNT_IA_CM_ERR_REQ_RETRY),
	NAMED(DCNT_IA_CM_ERR_REP_RETRY),
	NAMED(DCNT_IA_CM_ERR_DREQ_RETRY),
	NAMED(DCNT_IA_LNK_ERR_XMT_DISCARDS),
};

static const char *const ep_names[DCNT_EP_ALL_COUNTERS] = {
	NAMED(DCNT_EP_CONNECT),	       NAMED(DCNT_EP_DISCONNECT),
	NAMED(DCNT_EP_POST_SEND),      NAMED(DCNT_EP_POST_SEND_DATA),
	NAMED(DCNT_EP_POST_SEND_UD),   NAMED(DCNT_EP_POST_SEND_UD_DATA),
	NAMED(DCNT_EP_POST_RECV),      NAMED(DCNT_EP_POST_RECV_DATA),
	NAMED(DCNT_EP_POST_WRITE),     NAMED(DCNT_EP_POST_WRITE_DATA),
	NAMED(DCNT_EP_POST_WRITE_IMM), NAMED(DCNT_EP_POST_WRITE_IMM_DATA),
	NAMED(DCNT_EP_POST_READ),      NAMED(DCNT_EP_POST_READ_DATA),
	NAMED(DCNT_EP_POST_CMP_SWAP),  NAMED(DCNT_EP_POST_FETCH_ADD),
	NAMED(DCNT_EP_RECV),	       NAMED(DCNT_EP_RECV_DATA),
	NAMED(DCNT_EP_RECV_UD),	       NAMED(DCNT_EP_RECV_UD_DATA),
	NAMED(DCNT_EP_RECV_RDMA_IMM),  NAMED(DCNT_EP_RECV_RDMA_IMM_DATA),
};

static const char *const evd_names[DCNT_EVD_ALL_COUNTERS] = {
	NAMED(DCNT_EVD_WAIT),	       NAMED(DCNT_EVD_WAIT_BLOCKED),	  NAMED(DCNT_EVD_DEQUEUE),
	NAMED(DCNT_EVD_DEQUEUE_FOUND), NAMED(DCNT_EVD_DEQUEUE_NOT_FOUND),
};

struct counter_set {
	uint64_t *values;
	const char *const *names;
	int count;	    /* as an index, this means all of them */
	struct dapl_ep *ep; /* if they are an endpoint's */
};

static struct counter_set counters_of(struct dapl_object *object)
{
	struct dapl_evd *evd = (struct dapl_evd *)object;

	if (object->kind == DAPL_IA)
		return (struct counter_set){ object->ia->records.file->counters, ia_names,
					     DCNT_IA_ALL_COUNTERS, NULL };
	if (object->kind == DAPL_EP)
		return (struct counter_set){ ((struct dapl_ep *)object)->record->ep.counters,
					     ep_names, DCNT_EP_ALL_COUNTERS,
					     (struct dapl_ep *)object };
	/* The total is computed here, so that a dequeue has one counter less to update. */
	evd->counters[DCNT_EVD_DEQUEUE] =
		evd->counters[DCNT_EVD_DEQUEUE_FOUND] + evd->counters[DCNT_EVD_DEQUEUE_NOT_FOUND];
	return (struct counter_set){ evd->counters, evd_names, DCNT_EVD_ALL_COUNTERS, NULL };
}

/* Copies to out, or logs if that is NULL. */
static DAT_RETURN report(struct counter_set set, int index, DAT_UINT64 *out, bool reset)
{
	int first = index == set.count ? 0 : index, end = index == set.count ? index : index + 1;

	if (index < 0 || index > set.count)
		return dapl_bad_argument(2);
	for (int i = first; i < end; i++) {
		/* An IA's counters have no single lock, so they are read and reset atomically. */
		uint64_t value = reset && !set.ep
					 ? __atomic_exchange_n(&set.values[i], 0, __ATOMIC_RELAXED)
					 : __atomic_load_n(&set.values[i], __ATOMIC_RELAXED);

		if (out)
			*out++ = value;
		else if (set.names[i])
			dapl_log_line(DAPL_LOG_COUNTERS, "%s = %llu", set.names[i],
				      (unsigned long long)value);
	}
	if (reset && set.ep)
		dapl_record_retire_counters(&set.ep->object.ia->records, set.ep->record, first,
					    end);
	return DAT_SUCCESS;
}

void dapl_counters_log_ia(struct dapl_ia *ia)
{
	report(counters_of(&ia->object), DCNT_IA_ALL_COUNTERS, NULL, false);
}

static DAT_RETURN perform(struct dapl_object *object, DAT_EXTENDED_OP op, va_list arguments)
{
	int index = va_arg(arguments, int);
	DAT_UINT64 *out = NULL;

	/* The counters always run. */
	if (op == DAT_IB_START_COUNTERS_OP || op == DAT_IB_STOP_COUNTERS_OP) {
		if (object->kind != DAPL_IA)
			return dapl_bad_handle(DAPL_IA);
		return index >= DCNT_IA_CM && index <= DCNT_IA_DIAG ? DAT_SUCCESS
								    : dapl_bad_argument(2);
	}
	if (op == DAT_IB_QUERY_COUNTERS_OP) {
		out = va_arg(arguments, DAT_UINT64 *);
		if (!out)
			return dapl_bad_argument(3);
	}
	return report(counters_of(object), index, out, va_arg(arguments, int));
}

DAT_RETURN dapl_counters_op(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments)
{
	enum dapl_kind kind = dapl_kind_of(handle);
	struct dapl_object *object = NULL;

	if (kind == DAPL_IA || kind == DAPL_EP || kind == DAPL_EVD)
		object = dapl_data_begin(handle, kind);
	if (!object)
		return dapl_bad_handle(DAPL_FREE_SLOT);
	return dapl_data_end(object->group, perform(object, op, arguments));
}
