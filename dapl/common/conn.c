/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of a connection, from the endpoint taking it on to the events that end it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <dat2/dat_dapl_extensions.h>

#include "dapl/common/evd.h"

#define COPY_RECHECK_NS DAPL_NS_PER_MS

static void on_timer(struct dapl_timer *timer);

struct dapl_conn *dapl_conn_create(struct dapl_ia *ia)
{
	struct dapl_conn *conn = calloc(1, sizeof(*conn));

	if (!conn)
		return NULL;
	dapl_group_enter(ia, &conn->object, &ia->locks->root);
	conn->object.kind = DAPL_CR;
	conn->local = ia->address;
	conn->timer.expired = on_timer;
	dapl_list_init(&conn->link);
	dapl_list_init(&conn->ended_link);
	return conn;
}

void dapl_conn_free(struct dapl_conn *conn)
{
	dapl_group_leave(&conn->object);
	free(conn);
}

static void return_notice(struct dapl_notice **notice)
{
	if (*notice)
		dapl_pool_give(&(*notice)->node);
	*notice = NULL;
}

/* Data lock. Adds the lock of the endpoint's connection EVD, if that is another. */
static void lock_notices(const struct dapl_ep *ep)
{
	if (dapl_notice_group(ep) != ep->object.group)
		dapl_ia_lock_within(ep->object.group);
}

static void unlock_notices(const struct dapl_ep *ep)
{
	if (dapl_notice_group(ep) != ep->object.group)
		dapl_ia_unlock_within(ep->object.group);
}

static void return_notices(struct dapl_conn *conn, const struct dapl_ep *ep)
{
	if (conn->async_notice) {
		dapl_ia_lock_within(conn->object.group);
		return_notice(&conn->async_notice);
		dapl_ia_unlock_within(conn->object.group);
	}
	lock_notices(ep);
	return_notice(&conn->end_notice);
	return_notice(&conn->outcome_notice);
	unlock_notices(ep);
}

static bool reserve(struct dapl_notice **notice, struct dapl_group *group, struct dapl_pool *pool)
{
	*notice = (struct dapl_notice *)dapl_pool_take_or_grow(group, pool);
	return *notice != NULL;
}

static void move_to_group(struct dapl_conn *conn, struct dapl_group *to)
{
	struct dapl_group *from = conn->object.group;

	dapl_group_lock_both(from, to);
	dapl_group_move(&conn->object, to);
	dapl_group_unlock_both(from, to);
}

/* The events that a connection will need are set aside now, as the data path cannot allocate. */
static bool reserve_notices(struct dapl_conn *conn, struct dapl_ep *ep)
{
	struct dapl_ia *ia = ep->object.ia;

	if (!reserve(&conn->outcome_notice, dapl_notice_group(ep), ep->notices))
		return false;
	if (ep->datagram)
		return true;
	return reserve(&conn->end_notice, dapl_notice_group(ep), ep->notices) &&
	       (!ep->srq || reserve(&conn->async_notice, &ia->locks->root, ia->async_notices));
}

DAT_RETURN dapl_conn_attach(struct dapl_conn *conn, struct dapl_ep *ep)
{
	struct dapl_group *group = ep->object.group;
	bool ready = reserve_notices(conn, ep);

	move_to_group(conn, group);
	dapl_group_lock(group);
	if (ready && ep->datagram) {
		conn->path_handle = dapl_handle_issue(group, &dapl_provider, DAPL_AH, conn);
		ready = conn->path_handle != DAT_HANDLE_NULL;
	}
	if (ready) {
		conn->ep = ep;
		conn->state = DAPL_CONN_OPENING;
		dapl_list_append(&ep->conns, &conn->link);
		if (!ep->datagram)
			ep->conn = conn;
		if (ep->state != DAT_EP_STATE_CONNECTED)
			dapl_ep_set_state(ep, conn->active ? DAT_EP_STATE_ACTIVE_CONNECTION_PENDING
							   : DAT_EP_STATE_COMPLETION_PENDING);
		ep->was_active = conn->active;
		dapl_ep_set_peer(ep, &conn->peer);
		*(conn->active ? &ep->remote_qual : &ep->local_qual) = conn->qual;
	} else {
		return_notices(conn, ep);
	}
	dapl_group_unlock(group);
	return ready ? DAT_SUCCESS : DAPL_NO_MEMORY;
}

static void retire_path_handle(struct dapl_conn *conn)
{
	if (conn->path_handle)
		dapl_handle_retire(conn->path_handle);
	conn->path_handle = DAT_HANDLE_NULL;
}

static void leave_ep(struct dapl_conn *conn)
{
	return_notices(conn, conn->ep);
	retire_path_handle(conn);
	dapl_timer_stop(&conn->object.ia->reactor, &conn->timer);
	dapl_list_remove(&conn->link);
	conn->ep->conn = NULL;
	conn->ep->recvs_for_notice = 0;
	conn->ep = NULL;
}

void dapl_conn_detach(struct dapl_conn *conn, DAT_EP_STATE former_state)
{
	dapl_group_lock(conn->object.group);
	if (conn->ep->state != DAT_EP_STATE_CONNECTED)
		dapl_ep_set_state(conn->ep, former_state);
	leave_ep(conn);
	conn->state = DAPL_CONN_REQUESTED;
	dapl_group_unlock(conn->object.group);
}

void dapl_conn_discard(struct dapl_conn *conn)
{
	struct dapl_ia *ia = conn->object.ia;

	conn->state = DAPL_CONN_ENDED;
	dapl_ia_lock_within(conn->object.group);
	if (dapl_list_empty(&conn->ended_link))
		dapl_list_append(&ia->ended_conns, &conn->ended_link);
	if (!dapl_timer_is_running(&ia->conn_reaper))
		dapl_timer_start(&ia->reactor, &ia->conn_reaper, 0);
	dapl_ia_unlock_within(conn->object.group);
}

/* Takes the connection off the list, or returns NULL. */
static struct dapl_conn *take_ended(struct dapl_ia *ia)
{
	struct dapl_list *link;

	dapl_ia_lock(ia);
	link = dapl_list_pop(&ia->ended_conns);
	if (!link)
		dapl_timer_stop(&ia->reactor, &ia->conn_reaper);
	dapl_ia_unlock(ia);
	return link ? container_of(link, struct dapl_conn, ended_link) : NULL;
}

/*
 * A datagram path whose address handle still exists is kept, without its impl. Freeing the handle
 * puts it on the list again.
 */
void dapl_conn_reap(struct dapl_ia *ia)
{
	struct dapl_conn *conn;

	while ((conn = take_ended(ia))) {
		struct dapl_group *group = conn->object.group;
		bool still_named;

		dapl_group_lock(group);
		still_named = conn->path_handle != DAT_HANDLE_NULL;
		/* Its handle may have been freed just now, which has put it back on the list. */
		dapl_ia_lock_within(group);
		dapl_list_remove(&conn->ended_link);
		dapl_ia_unlock_within(group);
		dapl_group_unlock(group);
		if (conn->impl)
			dapl_ops.conn_destroy(conn);
		if (still_named) {
			dapl_group_lock(group);
			conn->impl = NULL;
			dapl_group_unlock(group);
		} else {
			dapl_conn_free(conn);
		}
	}
}

void dapl_conn_reaper_expired(struct dapl_timer *reaper)
{
	struct dapl_ia *ia = container_of(reaper, struct dapl_ia, conn_reaper);

	dapl_ia_unlock(ia);
	dapl_conn_reap(ia);
	dapl_ia_lock(ia);
}

/* The peer's address handle uses the same path, so the transport decides when an open one ends. */
void dapl_conn_free_path_handle(struct dapl_conn *conn)
{
	retire_path_handle(conn);
	if (conn->state == DAPL_CONN_ENDED) {
		leave_ep(conn);
		dapl_conn_discard(conn);
	} else {
		dapl_ops.free_address(conn);
	}
}

static void publish_description(struct dapl_ep *ep, const char *link, const char *fallback,
				enum dapl_crc crc, bool encrypted)
{
	static const char *const crc_names[] = {
		[DAPL_CRC_NOT_APPLICABLE] = "", [DAPL_CRC_OFF] = "off", [DAPL_CRC_ON] = "on"
	};
	static const char *const encryption_names[] = { "off", "on" };
	struct dapl_link_description *next, *now = &ep->descriptions[ep->description];

	ep->is_described = true;
	if (!strcmp(now->link, link) &&
	    !strncmp(now->fallback, fallback, sizeof(now->fallback) - 1) &&
	    now->attrs[2].value == crc_names[crc] &&
	    now->attrs[3].value == encryption_names[encrypted])
		return;
	ep->description = !ep->description;
	next = &ep->descriptions[ep->description];
	(void)snprintf(next->link, sizeof(next->link), "%s", link);
	(void)snprintf(next->fallback, sizeof(next->fallback), "%s", fallback);
	next->attrs[0] = (DAT_NAMED_ATTR){ DAT_DAPL_EP_ATTR_LINK, next->link };
	next->attrs[1] = (DAT_NAMED_ATTR){ DAT_DAPL_EP_ATTR_FALLBACK, next->fallback };
	next->attrs[2] = (DAT_NAMED_ATTR){ DAT_DAPL_EP_ATTR_CRC, crc_names[crc] };
	next->attrs[3] =
		(DAT_NAMED_ATTR){ DAT_DAPL_EP_ATTR_ENCRYPTION, encryption_names[encrypted] };
}

void dapl_conn_describe(struct dapl_conn *conn, const char *link, const char *fallback)
{
	struct dapl_record *record = conn->ep->record;

	(void)snprintf(record->ep.link, sizeof(record->ep.link), "%s", link);
	(void)snprintf(record->ep.fallback, sizeof(record->ep.fallback), "%s", fallback);
	record->ep.crc = conn->crc;
	record->ep.encrypted = conn->encrypted;
	publish_description(conn->ep, link, fallback, conn->crc, conn->encrypted);
	dapl_log(DAPL_LOG_CM, "EP %p: link %s to %s%s%s", conn->ep->object.handle, link,
		 DAPL_ADDRESS_TEXT(&conn->peer), *fallback ? ", because " : "", fallback);
}

static void add_datagram_details(const struct dapl_conn *conn, DAT_EVENT *event)
{
	DAT_IB_EXTENSION_EVENT_DATA details = { .context.as_ptr = conn->path_handle };

	memcpy(&details.remote_ah.ia_addr, &conn->peer, sizeof(conn->peer));
	if (event->event_number == DAT_CONNECTION_EVENT_ESTABLISHED) {
		event->event_number = (DAT_EVENT_NUMBER)DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED;
		details.type = conn->active ? DAT_IB_UD_REMOTE_AH : DAT_IB_UD_PASSIVE_REMOTE_AH;
		details.remote_ah.ah = conn->path_handle;
		details.remote_ah.qpn = conn->peer_qp_num;
	} else if (event->event_number == DAT_CONNECTION_EVENT_PEER_REJECTED) {
		event->event_number = (DAT_EVENT_NUMBER)DAT_IB_UD_CONNECTION_REJECT_EVENT;
		details.type = DAT_IB_UD_CONNECT_REJECT;
		details.status = DAT_IB_OP_ERR;
	} else {
		event->event_number = (DAT_EVENT_NUMBER)DAT_IB_UD_CONNECTION_ERROR_EVENT;
		details.type = DAT_IB_UD_CONNECT_ERROR;
		details.status = DAT_IB_OP_ERR;
	}
	memcpy(event->event_extension_data, &details, sizeof(details));
}

static bool rejects_another_ep(const struct dapl_node *node, const struct dapl_ep *ep)
{
	const struct dapl_notice *notice = (const struct dapl_notice *)node;

	return !node->pool->holds_work &&
	       notice->event.event_number == DAT_CONNECTION_EVENT_PEER_REJECTED &&
	       notice->event.event_data.connect_event_data.ep_handle != ep->object.handle;
}

/*
 * The event goes ahead of other endpoints' rejections at the end of the queue. MVAPICH2's accepting
 * thread discards whatever precedes it, and so would lose a rejection that another thread awaits.
 */
static void push_accepted(struct dapl_ep *ep, struct dapl_node *accepted)
{
	struct dapl_queue *events = &ep->connect_evd->events;
	struct dapl_node *last = events->tail, **place = &events->head;
	bool overtakes = events->head && rejects_another_ep(last, ep);

	dapl_evd_push(ep->connect_evd, accepted, true);
	if (!overtakes)
		return;
	for (struct dapl_node *node = events->head; node != last; node = node->next) {
		if (!rejects_another_ep(node, ep))
			place = &node->next;
	}
	dapl_queue_remove(events, accepted);
	accepted->next = *place;
	*place = accepted;
}

/* This tells the consumer that the endpoint will take no more from its SRQ. */
static void post_srq_notice(struct dapl_conn *conn, struct dapl_group *locked)
{
	if (!conn->async_notice)
		return;
	dapl_ia_lock_within(locked);
	dapl_async_post(conn->object.ia, conn->async_notice, DAT_ASYNC_ERROR_EP_BROKEN,
			conn->ep->object.handle, DAT_EP_OTHER_ERROR);
	dapl_ia_unlock_within(locked);
	conn->async_notice = NULL;
}

static void post_event(struct dapl_conn *conn, struct dapl_notice **reserved,
		       DAT_EVENT_NUMBER number, const void *private_data, size_t size)
{
	struct dapl_notice *notice = *reserved;
	struct dapl_ep *ep = conn->ep;

	*reserved = NULL;
	size = private_data ? dapl_min(size, DAPL_MAX_PRIVATE_DATA) : 0;
	if (size)
		memcpy(notice->private_data, private_data, size);
	notice->event = (DAT_EVENT){
		.event_number = number,
		.event_data.connect_event_data = { ep->object.handle, (DAT_COUNT)size,
						   size ? notice->private_data : NULL },
	};
	if (conn->datagram)
		add_datagram_details(conn, &notice->event);
	dapl_log(DAPL_LOG_CM, "EP %p: %s, peer %s", ep->object.handle,
		 dat_dapl_event_name(notice->event.event_number), DAPL_ADDRESS_TEXT(&conn->peer));
	lock_notices(ep);
	if (notice->event.event_number == DAT_CONNECTION_EVENT_ESTABLISHED && !conn->active)
		push_accepted(ep, &notice->node);
	else
		dapl_evd_push(ep->connect_evd, &notice->node, true);
	/* Whoever finds one of the two events under the IA's lock alone must find the other too. */
	if (reserved == &conn->end_notice && dapl_notice_group(ep) != ep->object.group)
		post_srq_notice(conn, dapl_notice_group(ep));
	unlock_notices(ep);
}

void dapl_conn_established(struct dapl_conn *conn, const void *private_data, size_t size)
{
	struct dapl_ia *ia = conn->object.ia;
	struct dapl_ep *ep = conn->ep;

	if (conn->state != DAPL_CONN_OPENING)
		return;
	conn->state = DAPL_CONN_ESTABLISHED;
	conn->abort_event = 0;
	dapl_timer_stop(&ia->reactor, &conn->timer);
	dapl_ep_set_state(ep, DAT_EP_STATE_CONNECTED);
	ep->record->ep.local = conn->local;
	dapl_ep_set_peer(ep, &conn->peer);
	*(conn->active ? &ep->local_qual : &ep->remote_qual) = dapl_conn_source_qual(conn);
	dapl_ia_count(ia, conn->active ? DCNT_IA_CM_ACTIVE_EST : DCNT_IA_CM_PASSIVE_EST);
	if (conn->active)
		post_event(conn, &conn->outcome_notice, DAT_CONNECTION_EVENT_ESTABLISHED,
			   private_data, size);
	else if (conn->datagram)
		post_event(conn, &conn->outcome_notice, DAT_CONNECTION_EVENT_ESTABLISHED,
			   conn->private_data, conn->private_data_size);
	else
		post_event(conn, &conn->outcome_notice, DAT_CONNECTION_EVENT_ESTABLISHED, NULL, 0);
	if (ep->has_watermark)
		dapl_ep_check_watermarks(ep);
}

static void end_datagram_path(struct dapl_conn *conn, bool was_open, DAT_EVENT_NUMBER event,
			      const void *private_data, size_t size)
{
	struct dapl_ep *ep = conn->ep;

	if (!was_open && event)
		post_event(conn, &conn->outcome_notice, event, private_data, size);
	/* An address handle outlives its peer: what is sent through it is dropped. */
	if (!was_open || !event || !conn->path_handle)
		leave_ep(conn);
	if (ep->state != DAT_EP_STATE_CONNECTED && dapl_list_empty(&ep->conns))
		dapl_ep_set_state(ep, DAT_EP_STATE_UNCONNECTED);
}

/* The event goes first: some consumers treat a flushed completion before it as a failure. */
static void end_reliable(struct dapl_conn *conn, bool was_open, DAT_EVENT_NUMBER event,
			 const void *private_data, size_t size)
{
	struct dapl_ep *ep = conn->ep;

	dapl_ep_set_state(ep, DAT_EP_STATE_DISCONNECTED);
	if (event == DAT_CONNECTION_EVENT_BROKEN)
		ep->object.ia->records.file->totals.broken++;
	if (event) {
		post_event(conn, was_open ? &conn->end_notice : &conn->outcome_notice, event,
			   private_data, size);
		dapl_ep_flush(ep);
	}
	if (event && was_open)
		post_srq_notice(conn, ep->object.group);
	leave_ep(conn);
}

static void end(struct dapl_conn *conn, DAT_EVENT_NUMBER event, const void *private_data,
		size_t size)
{
	enum dapl_conn_state former = conn->state;

	conn->state = DAPL_CONN_ENDED;
	/* A request keeps its handle until the consumer answers it. */
	if (former == DAPL_CONN_ENDED || former == DAPL_CONN_REQUESTED)
		return;
	if (conn->datagram)
		end_datagram_path(conn, former != DAPL_CONN_OPENING, event, private_data, size);
	else
		end_reliable(conn, former != DAPL_CONN_OPENING, event, private_data, size);
	dapl_conn_discard(conn);
}

void dapl_conn_ended(struct dapl_conn *conn, DAT_EVENT_NUMBER why)
{
	bool closed =
		why == DAT_CONNECTION_EVENT_DISCONNECTED || why == DAT_CONNECTION_EVENT_BROKEN;

	if (conn->state != DAPL_CONN_OPENING)
		why = closed ? why : DAT_CONNECTION_EVENT_BROKEN;
	else if (!conn->active)
		why = DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR;
	else if (closed)
		why = DAT_CONNECTION_EVENT_NON_PEER_REJECTED;
	end(conn, why, NULL, 0);
}

void dapl_conn_rejected(struct dapl_conn *conn, const void *private_data, size_t size)
{
	const unsigned char *bytes = private_data;

	if (conn->state == DAPL_CONN_OPENING && conn->active && size >= DAPL_REJECT_HEADER_SIZE &&
	    bytes[0])
		end(conn, DAT_CONNECTION_EVENT_PEER_REJECTED, bytes + DAPL_REJECT_HEADER_SIZE,
		    size - DAPL_REJECT_HEADER_SIZE);
	else
		dapl_conn_ended(conn, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
}

void dapl_conn_aborted(struct dapl_conn *conn)
{
	end(conn, conn->abort_event, NULL, 0);
}

void dapl_conn_abort_after(struct dapl_conn *conn, DAT_EVENT_NUMBER event, uint64_t delay_ns)
{
	conn->abort_event = event;
	dapl_timer_start(&conn->object.ia->reactor, &conn->timer, delay_ns);
}

void dapl_conn_break(struct dapl_conn *conn)
{
	if (conn->abort_event == DAT_CONNECTION_EVENT_BROKEN)
		return;
	conn->abort_due_ns = dapl_now_ns();
	dapl_conn_abort_after(conn, DAT_CONNECTION_EVENT_BROKEN, 0);
}

void dapl_conn_drained(struct dapl_conn *conn)
{
	if (conn->state == DAPL_CONN_DRAINING && !conn->abort_event)
		dapl_timer_start(&conn->object.ia->reactor, &conn->timer, 0);
}

/*
 * Data lock. The consumer may reuse its buffers once they are flushed, so an abort waits for a copy
 * that the peer has begun.
 */
static bool abort_must_wait(struct dapl_conn *conn)
{
	struct dapl_ia *ia = conn->object.ia;
	uint64_t now = dapl_now_ns();

	if (!conn->abort_due_ns)
		conn->abort_due_ns = now;
	if (!dapl_ops.stop_copies(&conn->ep->object) ||
	    now - conn->abort_due_ns >= dapl_setting_ns(ia, DAPL_SET_REVOKE_TIMEOUT_MS))
		return false;
	dapl_timer_start(&ia->reactor, &conn->timer, COPY_RECHECK_NS);
	return true;
}

/* Data lock. Returns the transport's operation that is due, if any. */
static void (*step_after_timer(struct dapl_conn *conn))(struct dapl_conn *)
{
	struct dapl_ia *ia = conn->object.ia;

	/* The data path may have ended the connection or restarted the timer since it expired. */
	if (conn->state == DAPL_CONN_ENDED || dapl_timer_is_pending(&ia->reactor, &conn->timer))
		return NULL;
	if (conn->abort_event == DAT_CONNECTION_EVENT_TIMED_OUT) {
		dapl_ia_count(ia, DCNT_IA_CM_ERR_TIMEOUT);
		dapl_log(DAPL_LOG_WARN, "connect to %s: no answer within the caller's time-out%s%s",
			 DAPL_ADDRESS_TEXT(&conn->peer),
			 conn->awaited ? ", while waiting for " : "",
			 conn->awaited ? conn->awaited : "");
	}
	if (conn->state == DAPL_CONN_CLOSING && !conn->abort_due_ns)
		conn->abort_event = dapl_ops.shutdown_expired(conn);
	if (conn->abort_event)
		return conn->state != DAPL_CONN_OPENING && abort_must_wait(conn) ? NULL
										 : dapl_ops.abort;
	if (conn->state != DAPL_CONN_DRAINING && conn->state != DAPL_CONN_CLOSING)
		return NULL;
	dapl_conn_abort_after(conn, DAT_CONNECTION_EVENT_DISCONNECTED,
			      dapl_setting_ns(ia, DAPL_SET_DISCONNECT_TIMEOUT_MS));
	if (conn->state == DAPL_CONN_CLOSING)
		return NULL;
	conn->state = DAPL_CONN_CLOSING;
	return dapl_ops.shutdown;
}

static void on_timer(struct dapl_timer *timer)
{
	struct dapl_conn *conn = container_of(timer, struct dapl_conn, timer);
	struct dapl_ia *ia = conn->object.ia;
	void (*step)(struct dapl_conn *);

	dapl_ia_unlock(ia);
	dapl_group_lock(conn->object.group);
	step = step_after_timer(conn);
	dapl_group_unlock(conn->object.group);
	if (step)
		step(conn);
	dapl_ia_lock(ia);
}

void dapl_conn_abort_all(struct dapl_ep *ep, DAT_EVENT_NUMBER event)
{
	struct dapl_group *group = ep->object.group;
	struct dapl_ia *ia = ep->object.ia;

	dapl_group_lock(group);
	while (!dapl_list_empty(&ep->conns)) {
		struct dapl_conn *conn = container_of(ep->conns.next, struct dapl_conn, link);

		assert(conn->ep == ep);
		if (conn->state == DAPL_CONN_ENDED) {
			dapl_conn_free_path_handle(conn);
			continue;
		}
		conn->abort_event = event;
		dapl_timer_stop(&ia->reactor, &conn->timer);
		dapl_group_unlock(group);
		dapl_ops.abort(conn);
		dapl_group_lock(group);
	}
	dapl_group_unlock(group);
	/* Reaping now frees what the connections held before the call returns. */
	dapl_conn_reap(ia);
	dapl_ops.ep_release(ep);
}
