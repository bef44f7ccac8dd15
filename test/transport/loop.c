/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The least that a transport needs; docs/transports.md walks through it.
 *
 * It joins two endpoints of one IA, so that IA's data lock guards both ends, and a post can do all
 * its work on the spot.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/common/transport.h"

#define FIRST_CHOSEN_PORT 1024

/* A connection's impl. Data lock. */
struct loop_end {
	struct dapl_conn *peer; /* NULL once either side has ended */
};

/* The adapter */

static DAT_RETURN open_ia(struct dapl_ia *ia, const char *device, unsigned int port DAPL_UNUSED,
			  char cause[DAPL_CAUSE_SIZE])
{
	if (dapl_address_resolve_local(device, &ia->address, cause, DAPL_CAUSE_SIZE))
		return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE);
	ia->features = DAPL_CAN_READ | DAPL_CAN_HOLD_SENDS | DAPL_CAN_SEND_FIRST_IF_PASSIVE |
		       DAPL_CAN_LEAVE_UNPINNED;
	ia->attr.max_srqs = 0;
	ia->attr.max_rmrs = 0;
	(void)snprintf(ia->attr.adapter_name, sizeof(ia->attr.adapter_name), "loop");
	return DAT_SUCCESS;
}

static void close_ia(struct dapl_ia *ia DAPL_UNUSED)
{
}

/* Memory */

static DAT_RETURN create_zone(struct dapl_pz *pz DAPL_UNUSED)
{
	return DAT_SUCCESS;
}

static void destroy_zone(struct dapl_pz *pz DAPL_UNUSED)
{
}

/* Makes the addresses in segments real ones, even in a zero-based region. */
static DAT_RETURN register_lmr(struct dapl_lmr *lmr)
{
	lmr->local_offset = (uintptr_t)lmr->region.memory - lmr->region.base;
	return DAT_SUCCESS;
}

static void deregister_lmr(struct dapl_lmr *lmr DAPL_UNUSED)
{
}

static DAT_RETURN grant_region(struct dapl_region *region)
{
	static _Atomic uint32_t last_key;

	do
		region->key = ++last_key;
	while (!region->key || dapl_region_find(region->lmr->object.ia, region->key));
	return DAT_SUCCESS;
}

/* Connections */

static struct dapl_sp *listener_at(struct dapl_ia *ia, uint16_t port)
{
	for (int kind = DAPL_PSP; kind <= DAPL_CSP; kind++) {
		dapl_list_for_each (link, &ia->objects[kind]) {
			struct dapl_sp *sp = container_of(link, struct dapl_sp, object.link);

			if (dapl_address_port(&sp->address) == port)
				return sp;
		}
	}
	return NULL;
}

/* The IA's own lists of service points are the only record of who listens. */
static DAT_RETURN start_listening(struct dapl_sp *sp)
{
	uint16_t wanted = dapl_address_port(&sp->address);
	uint16_t port = wanted ? wanted : FIRST_CHOSEN_PORT;

	while (listener_at(sp->object.ia, port))
		if (wanted || !++port)
			return DAT_CONN_QUAL_IN_USE;
	dapl_address_set_port(&sp->address, port);
	return DAT_SUCCESS;
}

static void stop_listening(struct dapl_sp *sp DAPL_UNUSED)
{
}

static struct loop_end *end_of(const struct dapl_conn *conn)
{
	return conn->impl;
}

/* Data lock. Parts the two ends, and returns the other one if it was still there. */
static struct dapl_conn *part(struct dapl_conn *conn)
{
	struct dapl_conn *peer = end_of(conn)->peer;

	end_of(conn)->peer = NULL;
	if (peer)
		end_of(peer)->peer = NULL;
	return peer;
}

/* Data lock. */
static void end_peer(struct dapl_conn *conn, DAT_EVENT_NUMBER why)
{
	struct dapl_conn *peer = part(conn);

	if (peer)
		dapl_conn_ended(peer, why);
}

static DAT_RETURN connect_conn(struct dapl_conn *conn)
{
	struct loop_end *near = calloc(1, sizeof(*near)), *far = calloc(1, sizeof(*far));
	const struct dapl_conn_request request = { .impl = far,
						   .peer = conn->local,
						   .private_data = conn->private_data,
						   .private_data_size = conn->private_data_size };
	struct dapl_ia *ia = conn->object.ia;
	struct dapl_sp *sp = listener_at(ia, dapl_address_port(&conn->peer));
	struct dapl_conn *passive = NULL;

	if (!near || !far) {
		free(near);
		free(far);
		return DAPL_NO_MEMORY;
	}
	far->peer = conn;
	if (sp && dapl_address_same_host(&conn->peer, &sp->address))
		passive = dapl_conn_requested(sp, &request);
	if (!passive)
		free(far);

	dapl_ia_lock(ia);
	conn->impl = near;
	near->peer = passive;
	if (!passive)
		dapl_conn_ended(conn, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
	dapl_ia_unlock(ia);
	return DAT_SUCCESS;
}

/* Neither answer is asked for once the request has ended, so the peer is there. */
static DAT_RETURN accept_conn(struct dapl_conn *conn, const void *private_data, size_t size)
{
	dapl_ia_lock(conn->object.ia);
	dapl_conn_describe(conn, "loop", "");
	dapl_conn_describe(end_of(conn)->peer, "loop", "");
	dapl_conn_established(conn, NULL, 0);
	dapl_conn_established(end_of(conn)->peer, private_data, size);
	dapl_ia_unlock(conn->object.ia);
	return DAT_SUCCESS;
}

static void reject_conn(struct dapl_conn *conn, const void *private_data, size_t size)
{
	dapl_ia_lock(conn->object.ia);
	dapl_conn_rejected(part(conn), private_data, size);
	dapl_ia_unlock(conn->object.ia);
}

static void shut_down_conn(struct dapl_conn *conn)
{
	dapl_ia_lock(conn->object.ia);
	end_peer(conn, DAT_CONNECTION_EVENT_DISCONNECTED);
	dapl_conn_ended(conn, DAT_CONNECTION_EVENT_DISCONNECTED);
	dapl_ia_unlock(conn->object.ia);
}

static void abort_conn(struct dapl_conn *conn)
{
	dapl_ia_lock(conn->object.ia);
	end_peer(conn, DAT_CONNECTION_EVENT_DISCONNECTED);
	dapl_conn_aborted(conn);
	dapl_ia_unlock(conn->object.ia);
}

static void destroy_conn(struct dapl_conn *conn)
{
	free(conn->impl);
}

/* Data. All under the data lock. */

/* Stops at the end of the shorter list. */
static void copy(const struct dapl_segment *to, int to_count, const struct dapl_segment *from,
		 int from_count)
{
	uint32_t to_used = 0, from_used = 0;

	for (int t = 0, f = 0; t < to_count && f < from_count;) {
		uint32_t step =
			(uint32_t)dapl_min(to[t].length - to_used, from[f].length - from_used);

		memmove(dapl_pointer(to[t].address + to_used),
			dapl_pointer(from[f].address + from_used), step);
		if ((to_used += step) == to[t].length) {
			t++;
			to_used = 0;
		}
		if ((from_used += step) == from[f].length) {
			f++;
			from_used = 0;
		}
	}
}

static DAT_DTO_COMPLETION_STATUS deliver(struct dapl_ep *target, struct dapl_work *recv,
					 const struct dapl_work *send)
{
	DAT_DTO_COMPLETION_STATUS status = DAT_DTO_SUCCESS;

	if (send->length > recv->length)
		status = DAT_DTO_ERR_LOCAL_LENGTH;
	else if (!dapl_work_has_memory(target, recv))
		status = DAT_DTO_ERR_LOCAL_PROTECTION;
	else
		copy(recv->segments, recv->segment_count, send->segments, send->segment_count);
	recv->length = send->length;
	dapl_recv_done(target, recv, status, send->flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG);
	return status ? DAT_DTO_ERR_REMOTE_RESPONDER : DAT_DTO_SUCCESS;
}

/* The common layer has checked the local side of a request. The remote side is ours to check. */
static DAT_DTO_COMPLETION_STATUS reach(const struct dapl_ep *target, const struct dapl_work *work)
{
	bool reads = work->op == DAPL_OP_READ;
	unsigned int right = reads ? DAT_MEM_PRIV_REMOTE_READ_FLAG : DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
	struct dapl_segment remote = { .length = work->length };
	char *memory;

	if (!work->length)
		return DAT_DTO_SUCCESS;
	if (dapl_check_access(target, work->remote_key, right, work->remote_address, work->length,
			      &memory))
		return DAT_DTO_ERR_REMOTE_ACCESS;
	remote.address = (uintptr_t)memory;
	if (reads)
		copy(work->segments, work->segment_count, &remote, 1);
	else
		copy(&remote, 1, work->segments, work->segment_count);
	return DAT_DTO_SUCCESS;
}

/* Requests finish in order here, so the endpoint's own queue says which is next. */
static void advance(struct dapl_conn *conn)
{
	struct dapl_ep *target = end_of(conn)->peer->ep;
	DAT_DTO_COMPLETION_STATUS status = DAT_DTO_SUCCESS;
	struct dapl_work *work, *recv;

	while (!status && (work = dapl_work_of(conn->ep->requests.head))) {
		if (!dapl_work_has_memory(conn->ep, work))
			status = DAT_DTO_ERR_LOCAL_PROTECTION;
		else if (work->op != DAPL_OP_SEND)
			status = reach(target, work);
		else if ((recv = dapl_recv_take(target)))
			status = deliver(target, recv, work);
		else
			return;
		dapl_request_done(conn->ep, work, status);
	}
	if (status) {
		end_peer(conn, DAT_CONNECTION_EVENT_BROKEN);
		dapl_conn_ended(conn, DAT_CONNECTION_EVENT_BROKEN);
	}
}

static void post_request(struct dapl_conn *conn, struct dapl_work *work DAPL_UNUSED)
{
	advance(conn);
}

/* A send of the peer's may be waiting. Until the accept there may be no impl, and no peer's EP. */
static void post_recv(struct dapl_ep *ep)
{
	if (ep->conn->state != DAPL_CONN_OPENING)
		advance(end_of(ep->conn)->peer);
}

/* Everything is reported by the post that causes it, so there is nothing to poll or to arm. */
static void poll_nothing(struct dapl_group *group DAPL_UNUSED)
{
}

static void arm_nothing(struct dapl_evd *evd DAPL_UNUSED)
{
}

const struct dapl_transport dapl_transport = {
	.name = "loop",
	.open = open_ia,
	.close = close_ia,
	.pz_create = create_zone,
	.pz_destroy = destroy_zone,
	.lmr_register = register_lmr,
	.lmr_deregister = deregister_lmr,
	.region_grant = grant_region,
	.listen = start_listening,
	.unlisten = stop_listening,
	.connect = connect_conn,
	.accept = accept_conn,
	.reject = reject_conn,
	.shutdown = shut_down_conn,
	.abort = abort_conn,
	.conn_destroy = destroy_conn,
	.post_request = post_request,
	.post_recv = post_recv,
	.poll = poll_nothing,
	.arm = arm_nothing,
};
