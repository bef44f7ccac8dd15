/* SPDX-License-Identifier: BSD-2-Clause */
/* The passive side: listens, and answers requests. */
#include "dapl/openib_cma/cma.h"

#include <errno.h>
#include <stdlib.h>

/* A port that rdma_cm picks may be taken for datagrams, or on iWARP by TCP. */
#define PORT_ATTEMPTS 16
#define RELISTEN_PAUSE_NS (100 * DAPL_NS_PER_MS)

/* Datagram paths are asked for in another port space, at the same port. */
struct listener {
	struct cma_handler handler;
	struct dapl_sp *sp;
	struct rdma_cm_id *reliable, *datagram;
	struct dapl_timer retry; /* data lock: runs while a fail-over keeps it from listening */
	bool interrupted;
};

static struct dapl_conn *offer(struct dapl_sp *sp, struct cma_conn *conn,
			       const struct rdma_cm_event *event)
{
	const struct ibv_device_attr *device = &conn->base.via->device;
	const struct rdma_conn_param *param = &event->param.conn;
	struct dapl_conn_request request = {
		.impl = &conn->base,
		.datagram = event->id->ps == RDMA_PS_UDP,
		.private_data = param->private_data,
		.private_data_size = param->private_data_len,
	};

	if (!dapl_address_copy(&request.peer, rdma_get_peer_addr(event->id)))
		return NULL;
	if (request.datagram) {
		if (!cma_datagram_unpack(event, &conn->base.peer_qp_num, &request.private_data,
					 &request.private_data_size))
			return NULL;
	} else {
		/* Match the peer's read depths, as the reference does. rdma_cm has swapped them. */
		conn->reads_in = dapl_min(param->responder_resources, device->max_qp_rd_atom);
		conn->reads_out = dapl_min(param->initiator_depth, device->max_qp_init_rd_atom);
	}
	return dapl_conn_requested(sp, &request);
}

/* Rejects for the provider. The header of zeros lets an iWARP peer tell this from a closed port. */
static void refuse(struct rdma_cm_id *id)
{
	static const char header[DAPL_REJECT_HEADER_SIZE];

	rdma_reject(id, header, sizeof(header));
}

static void take_request(struct dapl_sp *sp, const struct rdma_cm_event *event)
{
	struct verbs_conn *base = verbs_conn_create(verbs_ia_of(&sp->object), VERBS_REQUESTED);

	if (base) {
		struct cma_conn *conn = cma_conn_of(base);

		conn->handler.handle = cma_conn_event;
		conn->id = event->id;
		conn->id->context = &conn->handler;
		base->dat = offer(sp, conn, event);
		if (base->dat)
			return;
	} else {
		dapl_log(DAPL_LOG_WARN, "listener at %s: refused a request: out of memory",
			 DAPL_ADDRESS_TEXT(&sp->address));
	}
	refuse(event->id);
	rdma_destroy_id(event->id);
	free(base);
}

/* Returns 0 or an errno value, and fills in a port of 0. */
static int listen_in(struct listener *listener, enum rdma_port_space space,
		     union dapl_address *address, struct rdma_cm_id **id)
{
	if (rdma_create_id(cma_ia_of(verbs_ia_of(&listener->sp->object))->channel, id,
			   &listener->handler, space) ||
	    rdma_bind_addr(*id, &address->any) || rdma_listen(*id, 0))
		return errno;
	if (!cma_is_on_our_device(verbs_ia_of(&listener->sp->object), *id))
		return ENODEV;
	dapl_address_set_port(address, be16toh(rdma_get_src_port(*id)));
	return 0;
}

static void stop_listening(struct listener *listener)
{
	if (listener->reliable)
		rdma_destroy_id(listener->reliable);
	if (listener->datagram)
		rdma_destroy_id(listener->datagram);
	listener->reliable = NULL;
	listener->datagram = NULL;
}

static int start_listening(struct listener *listener)
{
	struct dapl_sp *sp = listener->sp;
	union dapl_address address = sp->address;
	int error = listen_in(listener, RDMA_PS_TCP, &address, &listener->reliable);

	if (!error && (sp->object.ia->features & DAPL_CAN_DATAGRAMS))
		error = listen_in(listener, RDMA_PS_UDP, &address, &listener->datagram);
	if (error)
		stop_listening(listener);
	else
		sp->address = address;
	return error;
}

/* An identifier stays on the port that it was bound to, which gets no requests after a fail-over.
 */
static void listen_again(struct listener *listener)
{
	struct dapl_ia *ia = listener->sp->object.ia;
	int error;

	stop_listening(listener);
	error = start_listening(listener);
	if (error && !listener->interrupted)
		dapl_log(DAPL_LOG_WARN, "cannot listen at %s after a fail-over: %s; still trying",
			 DAPL_ADDRESS_TEXT(&listener->sp->address), dapl_errno_text(error));
	listener->interrupted = error;
	if (!error)
		return;
	dapl_ia_lock(ia);
	dapl_timer_start(&ia->reactor, &listener->retry, RELISTEN_PAUSE_NS);
	dapl_ia_unlock(ia);
}

static void retry_expired(struct dapl_timer *timer)
{
	struct listener *listener = container_of(timer, struct listener, retry);
	struct dapl_ia *ia = listener->sp->object.ia;

	dapl_ia_unlock(ia);
	listen_again(listener);
	dapl_ia_lock(ia);
}

static void handle_event(struct cma_handler *handler, const struct rdma_cm_event *event)
{
	struct listener *listener = container_of(handler, struct listener, handler);

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		take_request(listener->sp, event);
	else if (event->event == RDMA_CM_EVENT_ADDR_CHANGE)
		listen_again(listener);
}

static bool means_port_taken(int error)
{
	return error == EADDRINUSE || error == EADDRNOTAVAIL || error == EBUSY;
}

DAT_RETURN cma_listen(struct dapl_sp *sp)
{
	struct listener *listener = calloc(1, sizeof(*listener));
	int attempts = dapl_address_port(&sp->address) ? 1 : PORT_ATTEMPTS;
	int error;

	if (!listener)
		return DAPL_NO_MEMORY;
	listener->handler.handle = handle_event;
	listener->retry.expired = retry_expired;
	listener->sp = sp;
	do
		error = start_listening(listener);
	while (means_port_taken(error) && --attempts);
	if (!error) {
		sp->impl = listener;
		return DAT_SUCCESS;
	}
	free(listener);
	if (means_port_taken(error))
		return dapl_return_of_errno(EADDRINUSE);
	dapl_log(DAPL_LOG_WARN, "cannot listen at %s: %s", DAPL_ADDRESS_TEXT(&sp->address),
		 dapl_errno_text(error));
	return dapl_return_of_errno(error);
}

void cma_unlisten(struct dapl_sp *sp)
{
	struct listener *listener = sp->impl;

	dapl_ia_lock(sp->object.ia);
	dapl_timer_stop(&sp->object.ia->reactor, &listener->retry);
	dapl_ia_unlock(sp->object.ia);
	stop_listening(listener);
	free(listener);
}

void cma_accept(struct verbs_conn *base, const void *private_data, size_t size)
{
	struct cma_conn *conn = cma_conn_of(base);
	struct verbs_qp *qp = base->dat->ep->impl;
	struct rdma_conn_param param = cma_conn_param(qp, private_data, size);
	int error;

	if (base->dat->datagram) {
		cma_datagram_accept(conn, private_data, size);
		return;
	}
	param.responder_resources = conn->reads_in;
	param.initiator_depth = conn->reads_out;
	qp->read_depth = conn->reads_out;
	verbs_conn_accepting(base);
	error = cma_start_qp(conn, conn->reads_in, conn->reads_out);
	if (!error && rdma_accept(conn->id, &param))
		error = errno;
	if (error)
		verbs_conn_fail(base, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR, "accepting",
				error);
}

void cma_reject(struct verbs_conn *base, const void *private_data, size_t size)
{
	struct rdma_cm_id *id = cma_conn_of(base)->id;
	struct cma_datagram_message message;

	if (base->dat->datagram) {
		cma_datagram_pack(&message, 0, private_data, size);
		rdma_reject(id, &message, sizeof(message));
	} else if (size) {
		rdma_reject(id, private_data, (uint8_t)size);
	} else {
		refuse(id);
	}
}
