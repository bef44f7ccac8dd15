/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the common layer share with one another, and not with a transport. */
#ifndef DAPL_COMMON_INTERNAL_H
#define DAPL_COMMON_INTERNAL_H

#include "dapl/common/api.h"
#include "dapl/common/handle.h"
#include "dapl/common/membership.h"

#define DAPL_NOT_SUPPORTED DAPL_ERROR(DAT_MODEL_NOT_SUPPORTED, DAT_NO_SUBTYPE)
#define DAPL_BAD_STATE(subtype) DAPL_ERROR(DAT_INVALID_STATE, (subtype))
#define DAPL_LENGTH_ERROR DAPL_ERROR(DAT_LENGTH_ERROR, DAT_NO_SUBTYPE)

#define DAPL_ALL_COMPLETION_FLAGS                                              \
	(DAT_COMPLETION_SUPPRESS_FLAG | DAT_COMPLETION_SOLICITED_WAIT_FLAG |   \
	 DAT_COMPLETION_UNSIGNALLED_FLAG | DAT_COMPLETION_BARRIER_FENCE_FLAG | \
	 DAT_COMPLETION_EVD_THRESHOLD_FLAG | DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG)
#define DAPL_ALL_QOS \
	(DAT_QOS_HIGH_THROUGHPUT | DAT_QOS_LOW_LATENCY | DAT_QOS_ECONOMY | DAT_QOS_PREMIUM)
#define DAPL_ALL_RIGHTS (DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC)

/* dapl_transport, with a stub for each operation that it leaves out. */
extern DAPL_HIDDEN struct dapl_transport dapl_ops;
/* Fills in dapl_ops the first time that it is called. */
void dapl_ops_init(void);

/* The arguments of a query: its mask is the second, and its result the third. */
static inline DAT_RETURN dapl_check_query(uint64_t mask, uint64_t known, const void *result)
{
	if (mask & ~known)
		return dapl_bad_argument(2);
	return result ? DAT_SUCCESS : dapl_bad_argument(3);
}

/*
 * Each destroys an object that nothing else uses any more, whatever its state. Control lock alone,
 * except for an LMR: see dapl_lmr_destroy_all.
 */
void dapl_cr_destroy(struct dapl_object *object);
void dapl_sp_destroy(struct dapl_object *object);
void dapl_ep_destroy(struct dapl_object *object);
void dapl_srq_destroy(struct dapl_object *object);
void dapl_rmr_destroy(struct dapl_object *object);
void dapl_evd_destroy(struct dapl_object *object);
void dapl_cno_destroy(struct dapl_object *object);
void dapl_pz_destroy(struct dapl_object *object);

/* exit.c. No lock. Calls the transport's close, which an exit in another thread then waits for. */
void dapl_ia_close_transport(struct dapl_ia *ia);

/* ia_attr.c */
void dapl_ia_preset_attributes(struct dapl_ia *ia);
void dapl_ia_name_features(struct dapl_ia *ia);

/* pz.c. Takes the IA's lock. */
void dapl_pz_add_users(struct dapl_pz *pz, int count);

/*
 * rmr.c. Control lock. The group that the zone's endpoints have to be in, or NULL if any will do.
 */
struct dapl_group *dapl_zone_group(const struct dapl_pz *pz);

/* agent.c */

/* Control lock. */
DAT_RETURN dapl_agents_start(struct dapl_ia *ia);
/* Any lock, or none. */
bool dapl_agents_is_this_thread(const struct dapl_ia *ia);
/* No lock. ia->closing is set. */
void dapl_agents_stop(struct dapl_ia *ia);
/* Data lock. */
void dapl_agent_call_soon(struct dapl_cno *cno, DAT_EVD_HANDLE evd);
/*
 * The control lock, the data lock and the IA's lock. The CNO is being freed. True if its agent is
 * running on another thread, which then posts returned (unless that is NULL) afterwards.
 */
bool dapl_agent_dismiss(struct dapl_cno *cno, sem_t *returned);

/* srq.c. No lock. */
DAT_RETURN dapl_srq_take_newest(DAT_SRQ_HANDLE handle);

/* dequeue.c. No lock. */
DAT_RETURN dapl_evd_dequeue_batch(DAT_EVD_HANDLE handle, va_list arguments);

/* lmr.c */

/* Frees the IA's LMRs and waits out the LMR calls of other threads. Control lock alone. */
void dapl_lmr_destroy_all(struct dapl_ia *ia);
DAT_RETURN dapl_lmr_alloc(DAT_PZ_HANDLE pz_handle, va_list arguments);

/* revoke.c */

/*
 * No lock. As dapl_data_begin, once no peer is copying through the object, an LMR or an endpoint.
 * With NULL it sets *result.
 */
void *dapl_revocation_begin(DAT_HANDLE handle, enum dapl_kind kind, DAT_RETURN *result);
/* No lock. The first step of a call that ends the endpoint's connection at once. */
DAT_RETURN dapl_ep_await_copies(DAT_EP_HANDLE handle);
/* Control lock alone, for an IA that is closing and has no endpoint left. */
void dapl_ia_await_copies(struct dapl_ia *ia);

/* ep.c */

/* An endpoint with no zone or EVDs, for a service point that provides them. Control lock alone. */
struct dapl_ep *dapl_ep_create_tentative(struct dapl_ia *ia, bool datagram);
/* Data lock. */
void dapl_ep_set_state(struct dapl_ep *ep, DAT_EP_STATE state);
void dapl_ep_set_peer(struct dapl_ep *ep, const union dapl_address *peer);
/* Control lock alone. */
void dapl_ep_change_state(struct dapl_ep *ep, DAT_EP_STATE state);
/* Data lock. */
DAPL_COLD DAPL_PURE DAT_RETURN_SUBTYPE dapl_ep_state_subtype(const struct dapl_ep *ep);
#define dapl_ep_state_error(ep) DAPL_BAD_STATE(dapl_ep_state_subtype(ep))

/* complete.c. Data lock. */
void dapl_ep_flush(struct dapl_ep *ep);
void dapl_ep_flush_taken_recvs(struct dapl_ep *ep);
void dapl_ep_check_watermarks(struct dapl_ep *ep);
void dapl_srq_check_watermark(struct dapl_srq *srq);

/* conn.c */

/* The caller of these functions holds the control lock, and no data lock. */
struct dapl_conn *dapl_conn_create(struct dapl_ia *ia);
/* For a connection that has no impl, handle or endpoint. */
void dapl_conn_free(struct dapl_conn *conn);
/* Makes conn the endpoint's, in the state of opening; detach undoes that. */
DAT_RETURN dapl_conn_attach(struct dapl_conn *conn, struct dapl_ep *ep);
void dapl_conn_detach(struct dapl_conn *conn, DAT_EP_STATE former_state);
/* Ends all the endpoint's connections at once. With event 0, the consumer hears nothing. */
void dapl_conn_abort_all(struct dapl_ep *ep, DAT_EVENT_NUMBER event);
/* Destroys the connections that have ended. */
void dapl_conn_reap(struct dapl_ia *ia);

/* The timer that has the control thread do that. */
void dapl_conn_reaper_expired(struct dapl_timer *reaper);

/* The caller of these functions holds the connection's data lock. */
void dapl_conn_abort_after(struct dapl_conn *conn, DAT_EVENT_NUMBER event, uint64_t delay_ns);
/* A connection that has no endpoint goes to the reaper. */
void dapl_conn_discard(struct dapl_conn *conn);
void dapl_conn_free_path_handle(struct dapl_conn *conn);

/* connect.c */
/*
 * Whether the endpoint may take on a connection, if offered_state is the one for that. Control lock
 * alone.
 */
DAT_RETURN dapl_ep_check_connectable(struct dapl_ep *ep, DAT_EP_STATE offered_state,
				     DAT_EP_STATE *state);
/* position is that of the size among the call's arguments. */
DAT_RETURN dapl_check_private_data(DAT_COUNT limit, DAT_COUNT size, const void *data, int position);

/* counters.c. No lock. */
DAT_RETURN dapl_counters_op(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments);
/* Data lock. */
void dapl_counters_log_ia(struct dapl_ia *ia);

#endif
