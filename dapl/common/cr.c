/* SPDX-License-Identifier: BSD-2-Clause */
/* Connection requests: offering them to the consumer, and its answers. */
#include <stdlib.h>
#include <string.h>

#include "dapl/common/evd.h"

static void take_back_offered_ep(struct dapl_conn *conn)
{
	struct dapl_ia *ia = conn->object.ia;
	struct dapl_ep *ep = dapl_lookup(ia, conn->offered_ep, DAPL_EP);

	if (ep && conn->made_offered_ep)
		dapl_ep_destroy(&ep->object);
	else if (ep)
		dapl_ep_change_state(ep, DAT_EP_STATE_UNCONNECTED);
	conn->offered_ep = DAT_HANDLE_NULL;
	conn->made_offered_ep = false;
}

static void describe_arrival(struct dapl_sp *sp, struct dapl_conn *conn, DAT_EVENT *event)
{
	const DAT_IB_EXTENSION_EVENT_DATA details = { .type = DAT_IB_UD_CONNECT_REQUEST };

	*event = (DAT_EVENT){
		.event_number = DAT_CONNECTION_REQUEST_EVENT,
		.event_data.cr_arrival_event_data = { .sp_handle.psp_handle = sp->object.handle,
						      .local_ia_address_ptr =
							      &sp->object.ia->address.any,
						      .conn_qual = sp->qual,
						      .cr_handle = conn->object.handle },
	};
	if (conn->datagram) {
		event->event_number = (DAT_EVENT_NUMBER)DAT_IB_UD_CONNECTION_REQUEST_EVENT;
		memcpy(event->event_extension_data, &details, sizeof(details));
	}
}

/* Puts a request that has its handle on a service point's EVD. On failure nothing has changed. */
static DAT_RETURN offer(struct dapl_sp *sp, struct dapl_conn *conn)
{
	struct dapl_ia *ia = sp->object.ia;
	struct dapl_ep *ep = dapl_lookup(ia, sp->reserved_ep, DAPL_EP);
	struct dapl_group *group = sp->evd->object.group;
	bool provides = sp->flags == DAT_PSP_PROVIDER_FLAG;
	struct dapl_node *node = dapl_pool_take_or_grow(group, sp->evd->notices);

	if (!node)
		return DAPL_NO_MEMORY;
	if (provides && !(ep = dapl_ep_create_tentative(ia, conn->datagram))) {
		dapl_group_lock(group);
		dapl_pool_give(node);
		dapl_group_unlock(group);
		return DAPL_NO_MEMORY;
	}
	take_back_offered_ep(conn);
	if (ep && !provides) {
		sp->spent = true;
		dapl_ep_change_state(ep, sp->made_ep ? DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING
						     : DAT_EP_STATE_PASSIVE_CONNECTION_PENDING);
	}
	conn->offered_ep = dapl_handle_of(ep);
	conn->made_offered_ep = provides || sp->made_ep;
	conn->qual = sp->qual;
	describe_arrival(sp, conn, &((struct dapl_notice *)node)->event);
	/* The EVD's length is no backlog: DAPL_MAX_PENDING_REQUESTS is. */
	dapl_group_lock(group);
	dapl_evd_append(sp->evd, node, true);
	dapl_group_unlock(group);
	return DAT_SUCCESS;
}

struct dapl_conn *dapl_conn_requested(struct dapl_sp *sp, const struct dapl_conn_request *request)
{
	struct dapl_ia *ia = sp->object.ia;
	struct dapl_conn *conn = sp->spent ? NULL : dapl_conn_create(ia);

	if (conn) {
		conn->impl = request->impl;
		conn->local = sp->address;
		conn->peer = request->peer;
		conn->source_port = request->source_port;
		conn->datagram = request->datagram;
		conn->private_data_size =
			(uint16_t)dapl_min(request->private_data_size, DAPL_MAX_PRIVATE_DATA);
		if (conn->private_data_size)
			memcpy(conn->private_data, request->private_data, conn->private_data_size);
		if (!dapl_object_publish(ia, &conn->object, DAPL_CR)) {
			if (!offer(sp, conn))
				return conn;
			dapl_object_withdraw(&conn->object);
		}
		dapl_conn_free(conn);
	}
	dapl_log(sp->spent ? DAPL_LOG_CM : DAPL_LOG_WARN, "refused a request from %s: %s",
		 DAPL_ADDRESS_TEXT(&request->peer),
		 sp->spent ? "the reserved service point has had its one"
			   : "too many are unanswered, or memory ran out");
	return NULL;
}

DAT_RETURN dapl_cr_query(DAT_CR_HANDLE handle, DAT_CR_PARAM_MASK mask, DAT_CR_PARAM *param)
{
	struct dapl_conn *conn = dapl_control_begin(handle, DAPL_CR);
	DAT_RETURN result;

	if (!conn)
		return dapl_bad_handle(DAPL_CR);
	result = dapl_check_query(mask, DAT_CR_FIELD_ALL, param);
	if (!result)
		*param = (DAT_CR_PARAM){
			.remote_ia_address_ptr = &conn->peer.any,
			.remote_port_qual = dapl_conn_source_qual(conn),
			.private_data_size = conn->private_data_size,
			.private_data = conn->private_data_size ? conn->private_data : NULL,
			.local_ep_handle = conn->offered_ep,
		};
	return dapl_control_end(conn->object.ia, result);
}

static DAT_EP_STATE state_on_offer(const struct dapl_conn *conn)
{
	if (!conn->offered_ep)
		return DAT_EP_STATE_UNCONNECTED;
	return conn->made_offered_ep ? DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING
				     : DAT_EP_STATE_PASSIVE_CONNECTION_PENDING;
}

static DAT_COUNT answer_limit(const struct dapl_conn *conn, DAT_COUNT larger_limit)
{
	return larger_limit && !conn->datagram ? larger_limit : conn->object.ia->max_private_data;
}

static DAT_RETURN accept_request(struct dapl_conn *conn, DAT_EP_HANDLE ep_handle, DAT_COUNT size,
				 const void *private_data)
{
	struct dapl_ia *ia = conn->object.ia;
	struct dapl_ep *ep = dapl_lookup(ia, ep_handle ? ep_handle : conn->offered_ep, DAPL_EP);
	bool peer_left = conn->state == DAPL_CONN_ENDED;
	DAT_EP_STATE former_state;
	DAT_RETURN result;

	if (!ep || (conn->offered_ep && ep->object.handle != conn->offered_ep))
		return dapl_bad_handle(DAPL_EP);
	if (ep->datagram != conn->datagram)
		return dapl_bad_argument(2);
	result = dapl_check_private_data(answer_limit(conn, ia->max_accept_data), size,
					 private_data, 3);
	if (!result)
		result = dapl_ep_check_connectable(ep, state_on_offer(conn), &former_state);
	if (!result)
		result = dapl_conn_attach(conn, ep);
	if (result)
		return result;
	result = peer_left ? DAT_SUCCESS : dapl_ops.accept(conn, private_data, (size_t)size);
	if (result) {
		dapl_conn_detach(conn, former_state);
		return result;
	}
	dapl_group_lock(conn->object.group);
	dapl_object_remove_within(&conn->object);
	dapl_ia_count(ia, DCNT_IA_SP_CR_ACCEPTED);
	if (peer_left)
		dapl_conn_ended(conn, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
	dapl_group_unlock(conn->object.group);
	return DAT_SUCCESS;
}

DAT_RETURN dapl_cr_accept(DAT_CR_HANDLE handle, DAT_EP_HANDLE ep, DAT_COUNT size,
			  DAT_PVOID private_data)
{
	struct dapl_conn *conn = dapl_control_begin(handle, DAPL_CR);

	if (!conn)
		return dapl_bad_handle(DAPL_CR);
	return dapl_control_end(conn->object.ia, accept_request(conn, ep, size, private_data));
}

static void refuse(struct dapl_conn *conn, const void *answer, size_t size)
{
	struct dapl_ia *ia = conn->object.ia;

	if (conn->state != DAPL_CONN_ENDED)
		dapl_ops.reject(conn, answer, size);
	take_back_offered_ep(conn);
	dapl_group_lock(conn->object.group);
	dapl_object_remove_within(&conn->object);
	dapl_ia_count(ia, DCNT_IA_SP_CR_REJECTED);
	dapl_conn_discard(conn);
	dapl_group_unlock(conn->object.group);
	dapl_conn_reap(ia);
}

void dapl_cr_destroy(struct dapl_object *object)
{
	refuse((struct dapl_conn *)object, NULL, 0);
}

DAT_RETURN dapl_cr_reject(DAT_CR_HANDLE handle, DAT_COUNT size, DAT_PVOID private_data)
{
	/* The reference's version word, which tells a consumer's reject from the system's. */
	unsigned char answer[DAPL_REJECT_HEADER_SIZE + DAPL_MAX_PRIVATE_DATA] = {
		DAT_VERSION_MAJOR, DAT_VERSION_MINOR, DAPL_VERSION_MAJOR, DAPL_VERSION_MINOR
	};
	struct dapl_conn *conn = dapl_control_begin(handle, DAPL_CR);
	struct dapl_ia *ia;
	DAT_RETURN result;

	if (!conn)
		return dapl_bad_handle(DAPL_CR);
	ia = conn->object.ia;
	result = dapl_check_private_data(answer_limit(conn, ia->max_reject_data), size,
					 private_data, 2);
	if (!result) {
		if (size)
			memcpy(answer + DAPL_REJECT_HEADER_SIZE, private_data, (size_t)size);
		refuse(conn, answer, DAPL_REJECT_HEADER_SIZE + (size_t)size);
	}
	return dapl_control_end(ia, result);
}

static struct dapl_sp *find_listener(struct dapl_ia *ia, DAT_CONN_QUAL qual)
{
	for (int kind = DAPL_PSP; kind <= DAPL_CSP; kind++) {
		dapl_list_for_each (link, &ia->objects[kind]) {
			struct dapl_sp *sp = container_of(link, struct dapl_sp, object.link);

			if (sp->qual == qual && !sp->spent)
				return sp;
		}
	}
	return NULL;
}

/* The request gets a new handle, as the one handed off is spent. */
static DAT_RETURN hand_off(struct dapl_conn *conn, DAT_CONN_QUAL qual)
{
	struct dapl_ia *ia = conn->object.ia;
	struct dapl_sp *sp = find_listener(ia, qual);
	DAT_HANDLE former = conn->object.handle, fresh;
	DAT_RETURN result;

	if (!sp)
		return dapl_bad_argument(2);
	dapl_group_lock(conn->object.group);
	fresh = dapl_handle_issue(conn->object.group, &dapl_provider, DAPL_CR, conn);
	if (fresh)
		conn->object.handle = fresh;
	dapl_group_unlock(conn->object.group);
	if (!fresh)
		return DAPL_NO_MEMORY;
	result = offer(sp, conn);
	dapl_group_lock(conn->object.group);
	conn->object.handle = result ? former : fresh;
	dapl_handle_retire(result ? fresh : former);
	dapl_group_unlock(conn->object.group);
	return result;
}

DAT_RETURN dapl_cr_handoff(DAT_CR_HANDLE handle, DAT_CONN_QUAL qual)
{
	struct dapl_conn *conn = dapl_control_begin(handle, DAPL_CR);

	if (!conn)
		return dapl_bad_handle(DAPL_CR);
	return dapl_control_end(conn->object.ia, hand_off(conn, qual));
}
