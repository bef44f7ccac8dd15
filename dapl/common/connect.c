/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls that connect, disconnect and reset an endpoint. */
#include <stdlib.h>
#include <string.h>

#include "dapl/common/evd.h"

#define LARGE_QUAL_PORT_BASE 33534
#define LARGE_QUAL_PORTS 32001
#define KNOWN_CONNECT_FLAGS \
	(DAT_CONNECT_MULTIPATH_REQUESTED_FLAG | DAT_CONNECT_MULTIPATH_REQUIRED_FLAG)

struct attempt {
	union dapl_address peer;
	DAT_CONN_QUAL qual;
	DAT_TIMEOUT timeout;
	DAT_COUNT private_data_size;
	const void *private_data;
	int timeout_position; /* among the call's arguments; the private data follow it */
};

uint16_t dapl_qual_to_port(DAT_CONN_QUAL qual)
{
	return (uint16_t)(qual > UINT16_MAX ? LARGE_QUAL_PORT_BASE + qual % LARGE_QUAL_PORTS
					    : qual);
}

DAT_RETURN dapl_check_private_data(DAT_COUNT limit, DAT_COUNT size, const void *data, int position)
{
	if (size < 0 || size > limit)
		return dapl_bad_argument(position);
	return size && !data ? dapl_bad_argument(position + 1) : DAT_SUCCESS;
}

DAT_RETURN dapl_ep_check_connectable(struct dapl_ep *ep, DAT_EP_STATE offered_state,
				     DAT_EP_STATE *state)
{
	DAT_RETURN result = DAT_SUCCESS;

	dapl_group_lock(ep->object.group);
	*state = ep->state;
	/* A datagram endpoint has any number of paths. */
	if (ep->state != offered_state &&
	    !(ep->datagram && (ep->state == DAT_EP_STATE_CONNECTED ||
			       ep->state == DAT_EP_STATE_ACTIVE_CONNECTION_PENDING ||
			       ep->state == DAT_EP_STATE_COMPLETION_PENDING)))
		result = dapl_ep_state_error(ep);
	else if (!ep->pz)
		result = DAPL_BAD_STATE(DAT_INVALID_STATE_EP_PZ);
	else if (!ep->connect_evd)
		result = DAPL_BAD_STATE(DAT_INVALID_STATE_EP_EVD_CONNECT);
	dapl_group_unlock(ep->object.group);
	return result;
}

static DAT_RETURN start(struct dapl_ep *ep, struct dapl_conn *conn, DAT_TIMEOUT timeout)
{
	struct dapl_ia *ia = ep->object.ia;
	DAT_EP_STATE former_state;
	DAT_RETURN result = dapl_ep_check_connectable(ep, DAT_EP_STATE_UNCONNECTED, &former_state);

	if (!result)
		result = dapl_conn_attach(conn, ep);
	if (result)
		return result;
	result = dapl_ops.connect(conn);
	if (result) {
		dapl_conn_detach(conn, former_state);
		return result;
	}
	dapl_group_lock(ep->object.group);
	ep->record->ep.counters[DCNT_EP_CONNECT]++;
	dapl_ia_count(ia, DCNT_IA_CM_REQ_TX);
	if (conn->state == DAPL_CONN_OPENING && timeout != DAT_TIMEOUT_INFINITE)
		dapl_conn_abort_after(conn, DAT_CONNECTION_EVENT_TIMED_OUT,
				      timeout * DAPL_NS_PER_US);
	dapl_group_unlock(ep->object.group);
	return DAT_SUCCESS;
}

static DAT_RETURN connect_ep(struct dapl_ep *ep, const struct attempt *attempt)
{
	struct dapl_ia *ia = ep->object.ia;
	struct dapl_conn *conn;
	DAT_RETURN result;

	if (!attempt->timeout)
		return dapl_bad_argument(attempt->timeout_position);
	result = dapl_check_private_data(ia->max_private_data, attempt->private_data_size,
					 attempt->private_data, attempt->timeout_position + 1);
	if (result)
		return result;
	conn = dapl_conn_create(ia);
	if (!conn)
		return DAPL_NO_MEMORY;
	conn->active = true;
	conn->datagram = ep->datagram;
	conn->qual = attempt->qual;
	conn->peer = attempt->peer;
	if (dapl_ia_has_ip_addresses(ia))
		dapl_address_set_port(&conn->peer, dapl_ops.port_of(attempt->qual));
	conn->private_data_size = (uint16_t)attempt->private_data_size;
	if (conn->private_data_size)
		memcpy(conn->private_data, attempt->private_data, conn->private_data_size);
	result = start(ep, conn, attempt->timeout);
	if (result)
		dapl_conn_free(conn);
	return result;
}

static DAT_RETURN set_peer(struct attempt *attempt, const struct dapl_ia *ia,
			   DAT_IA_ADDRESS_PTR address)
{
	if (!address)
		return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_MALFORMED);
	if (dapl_address_copy(&attempt->peer, address) &&
	    attempt->peer.any.sa_family == ia->address.any.sa_family)
		return DAT_SUCCESS;
	dapl_log(DAPL_LOG_ERROR, "cannot connect from %s to an address of family %d%s",
		 DAPL_ADDRESS_TEXT(&ia->address), attempt->peer.any.sa_family,
		 dapl_ia_has_ip_addresses(ia)
			 ? ""
			 : ": this IA takes only the address that dat_ia_query gives its peer");
	return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED);
}

DAT_RETURN dapl_ep_connect(DAT_EP_HANDLE handle, DAT_IA_ADDRESS_PTR address, DAT_CONN_QUAL qual,
			   DAT_TIMEOUT timeout, DAT_COUNT size, DAT_PVOID private_data, DAT_QOS qos,
			   DAT_CONNECT_FLAGS flags)
{
	struct attempt attempt = { .qual = qual,
				   .timeout = timeout,
				   .private_data_size = size,
				   .private_data = private_data,
				   .timeout_position = 4 };
	struct dapl_ep *ep = dapl_control_begin(handle, DAPL_EP);
	DAT_RETURN result;

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	if (flags & ~KNOWN_CONNECT_FLAGS)
		result = dapl_bad_argument(8);
	else if ((qos & ~DAPL_ALL_QOS) || (flags & DAT_CONNECT_MULTIPATH_REQUIRED_FLAG))
		result = DAPL_NOT_SUPPORTED;
	else
		result = set_peer(&attempt, ep->object.ia, address);
	return dapl_control_end(ep->object.ia, result ? result : connect_ep(ep, &attempt));
}

DAT_RETURN dapl_ep_common_connect(DAT_EP_HANDLE handle, DAT_IA_ADDRESS_PTR address,
				  DAT_TIMEOUT timeout, DAT_COUNT size, DAT_PVOID private_data)
{
	struct attempt attempt = { .timeout = timeout,
				   .private_data_size = size,
				   .private_data = private_data,
				   .timeout_position = 3 };
	struct dapl_ep *ep = dapl_control_begin(handle, DAPL_EP);
	DAT_RETURN result;

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	result = dapl_ia_has_ip_addresses(ep->object.ia)
			 ? set_peer(&attempt, ep->object.ia, address)
			 : DAPL_NOT_SUPPORTED;
	attempt.qual = dapl_address_port(&attempt.peer);
	return dapl_control_end(ep->object.ia, result ? result : connect_ep(ep, &attempt));
}

static DAT_RETURN copy_peer(struct attempt *attempt, struct dapl_ia *ia, DAT_EP_HANDLE handle)
{
	const struct dapl_ep *original = dapl_lookup(ia, handle, DAPL_EP);
	DAT_RETURN result = DAT_SUCCESS;

	if (!original)
		return dapl_bad_handle(DAPL_EP);
	dapl_group_lock(original->object.group);
	/* Only an endpoint that connected actively has a listener's address to connect to again. */
	if (original->state != DAT_EP_STATE_CONNECTED || !original->was_active)
		result = dapl_ep_state_error(original);
	attempt->peer = original->peer;
	attempt->qual = original->remote_qual;
	dapl_group_unlock(original->object.group);
	return result;
}

DAT_RETURN dapl_ep_dup_connect(DAT_EP_HANDLE handle, DAT_EP_HANDLE original, DAT_TIMEOUT timeout,
			       DAT_COUNT size, DAT_PVOID private_data, DAT_QOS qos)
{
	struct attempt attempt = { .timeout = timeout,
				   .private_data_size = size,
				   .private_data = private_data,
				   .timeout_position = 3 };
	struct dapl_ep *ep = dapl_control_begin(handle, DAPL_EP);
	DAT_RETURN result;

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	result = qos & ~DAPL_ALL_QOS ? DAPL_NOT_SUPPORTED
				     : copy_peer(&attempt, ep->object.ia, original);
	return dapl_control_end(ep->object.ia, result ? result : connect_ep(ep, &attempt));
}

/* Ends all of a datagram endpoint's paths, and reports a single event for them. */
static DAT_RETURN disconnect_datagram(struct dapl_ep *ep)
{
	struct dapl_notice *notice =
		(struct dapl_notice *)dapl_pool_take_or_grow(ep->object.group, ep->notices);

	if (!notice)
		return DAPL_NO_MEMORY;
	notice->event = (DAT_EVENT){ .event_number = DAT_CONNECTION_EVENT_DISCONNECTED,
				     .event_data.connect_event_data.ep_handle = ep->object.handle };
	dapl_conn_abort_all(ep, 0);
	dapl_group_lock(ep->object.group);
	dapl_ep_set_state(ep, DAT_EP_STATE_DISCONNECTED);
	dapl_evd_push(ep->connect_evd, &notice->node, true);
	dapl_ep_flush(ep);
	dapl_group_unlock(ep->object.group);
	return DAT_SUCCESS;
}

/* Data lock. True if the connection is to be aborted instead. */
static bool begin_disconnect(struct dapl_ep *ep, bool graceful, DAT_RETURN *result)
{
	switch (ep->state) {
	case DAT_EP_STATE_DISCONNECTED:
		return false;
	case DAT_EP_STATE_ACTIVE_CONNECTION_PENDING:
	case DAT_EP_STATE_COMPLETION_PENDING:
		return true;
	case DAT_EP_STATE_DISCONNECT_PENDING:
		return !graceful;
	case DAT_EP_STATE_CONNECTED:
		ep->record->ep.counters[DCNT_EP_DISCONNECT]++;
		if (!graceful || ep->datagram)
			return true;
		dapl_ep_set_state(ep, DAT_EP_STATE_DISCONNECT_PENDING);
		ep->conn->state = DAPL_CONN_DRAINING;
		if (ep->requests.head)
			dapl_ops.drain(ep->conn);
		else
			dapl_conn_drained(ep->conn);
		return false;
	default:
		*result = dapl_ep_state_error(ep);
		return false;
	}
}

static DAT_RETURN disconnect(struct dapl_ep *ep, DAT_CLOSE_FLAGS flags)
{
	DAT_RETURN result = DAT_SUCCESS;
	bool abrupt;

	if (flags != DAT_CLOSE_ABRUPT_FLAG && flags != DAT_CLOSE_GRACEFUL_FLAG)
		return dapl_bad_argument(2);
	dapl_group_lock(ep->object.group);
	abrupt = begin_disconnect(ep, flags == DAT_CLOSE_GRACEFUL_FLAG, &result);
	dapl_group_unlock(ep->object.group);
	if (abrupt && ep->datagram)
		return disconnect_datagram(ep);
	if (abrupt)
		dapl_conn_abort_all(ep, DAT_CONNECTION_EVENT_DISCONNECTED);
	return result;
}

DAT_RETURN dapl_ep_disconnect(DAT_EP_HANDLE handle, DAT_CLOSE_FLAGS flags)
{
	DAT_RETURN result =
		flags == DAT_CLOSE_ABRUPT_FLAG ? dapl_ep_await_copies(handle) : DAT_SUCCESS;
	struct dapl_ep *ep = result ? NULL : dapl_control_begin(handle, DAPL_EP);

	if (!ep)
		return result ? result : dapl_bad_handle(DAPL_EP);
	return dapl_control_end(ep->object.ia, disconnect(ep, flags));
}

static DAT_RETURN reset(struct dapl_ep *ep)
{
	DAT_RETURN result = DAT_SUCCESS;
	bool disconnected;

	dapl_group_lock(ep->object.group);
	disconnected = ep->state == DAT_EP_STATE_DISCONNECTED;
	if (!disconnected && ep->state != DAT_EP_STATE_UNCONNECTED)
		result = dapl_ep_state_error(ep);
	dapl_group_unlock(ep->object.group);
	if (!disconnected)
		return result;
	dapl_conn_abort_all(ep, 0);
	dapl_group_lock(ep->object.group);
	dapl_ep_set_state(ep, DAT_EP_STATE_UNCONNECTED);
	ep->local_qual = 0;
	ep->remote_qual = 0;
	dapl_ep_set_peer(ep, &(union dapl_address){ 0 });
	ep->is_described = false;
	ep->record->ep.link[0] = '\0';
	ep->record->ep.fallback[0] = '\0';
	ep->record->ep.crc = DAPL_CRC_NOT_APPLICABLE;
	ep->record->ep.encrypted = false;
	dapl_record_retire_link(&ep->object.ia->records, ep->record);
	dapl_group_unlock(ep->object.group);
	return DAT_SUCCESS;
}

DAT_RETURN dapl_ep_reset(DAT_EP_HANDLE handle)
{
	struct dapl_ep *ep = dapl_control_begin(handle, DAPL_EP);

	return ep ? dapl_control_end(ep->object.ia, reset(ep)) : dapl_bad_handle(DAPL_EP);
}
