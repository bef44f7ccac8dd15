/* SPDX-License-Identifier: BSD-2-Clause */
/* The passive side: listens, and answers requests. */
#include "dapl/openib_cma/link.h"

#include <errno.h>
#include <stdlib.h>

/* A port that rdma_cm picks may be taken for datagrams, or on iWARP by TCP. */
#define PORT_ATTEMPTS 16

/* Datagram paths are asked for in another port space, at the same port. */
struct verbs_listener {
	struct verbs_cm_handler handler;
	struct dapl_sp *sp;
	struct rdma_cm_id *reliable, *datagram;
};

static struct dapl_conn *offer(struct dapl_sp *sp, struct verbs_link *link,
			       const struct rdma_cm_event *event)
{
	const struct ibv_device_attr *device = &link->via->device;
	const struct rdma_conn_param *param = &event->param.conn;
	struct dapl_conn_request request = {
		.impl = link,
		.datagram = event->id->ps == RDMA_PS_UDP,
		.private_data = param->private_data,
		.private_data_size = param->private_data_len,
	};

	if (!dapl_address_copy(&request.peer, rdma_get_peer_addr(event->id)))
		return NULL;
	if (request.datagram) {
		if (!verbs_datagram_unpack(event, &link->peer_qp_num, &request.private_data,
					   &request.private_data_size))
			return NULL;
	} else {
		/* rdma_cm has turned the peer's depths round. As the reference does, meet them. */
		link->reads_in = dapl_min(param->responder_resources, device->max_qp_rd_atom);
		link->reads_out = dapl_min(param->initiator_depth, device->max_qp_init_rd_atom);
	}
	return dapl_conn_requested(sp, &request);
}

static void handle_event(struct verbs_cm_handler *handler, const struct rdma_cm_event *event)
{
	struct dapl_sp *sp = container_of(handler, struct verbs_listener, handler)->sp;
	struct verbs_link *link;

	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return;
	link = verbs_link_create(verbs_ia_of(&sp->object), VERBS_REQUESTED);
	if (link) {
		link->id = event->id;
		link->id->context = &link->handler;
		link->conn = offer(sp, link, event);
		if (link->conn)
			return;
	}
	rdma_reject(event->id, NULL, 0);
	rdma_destroy_id(event->id);
	free(link);
}

/* Returns 0 or an errno value, and fills in a port of 0. */
static int listen_in(struct verbs_listener *listener, enum rdma_port_space space,
		     union dapl_address *address, struct rdma_cm_id **id)
{
	if (rdma_create_id(verbs_ia_of(&listener->sp->object)->cm_channel, id, &listener->handler,
			   space) ||
	    rdma_bind_addr(*id, &address->any) || rdma_listen(*id, 0))
		return errno;
	dapl_address_set_port(address, be16toh(rdma_get_src_port(*id)));
	return 0;
}

static void stop_listening(struct verbs_listener *listener)
{
	if (listener->reliable)
		rdma_destroy_id(listener->reliable);
	if (listener->datagram)
		rdma_destroy_id(listener->datagram);
	listener->reliable = NULL;
	listener->datagram = NULL;
}

static int start_listening(struct verbs_listener *listener)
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

static bool means_port_taken(int error)
{
	return error == EADDRINUSE || error == EADDRNOTAVAIL || error == EBUSY;
}

DAT_RETURN verbs_listen(struct dapl_sp *sp)
{
	struct verbs_listener *listener = calloc(1, sizeof(*listener));
	int attempts = dapl_address_port(&sp->address) ? 1 : PORT_ATTEMPTS;
	int error;

	if (!listener)
		return DAPL_NO_MEMORY;
	listener->handler.handle = handle_event;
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

void verbs_unlisten(struct dapl_sp *sp)
{
	stop_listening(sp->impl);
	free(sp->impl);
}

static void send_reply(struct verbs_link *link, const void *private_data, size_t size)
{
	struct verbs_qp *qp = link->conn->ep->impl;
	struct rdma_conn_param param = verbs_conn_param(qp, private_data, size);
	int error;

	param.responder_resources = link->reads_in;
	param.initiator_depth = link->reads_out;
	link->state = VERBS_ACCEPTING;
	dapl_ia_lock(link->via->ia);
	dapl_conn_describe(link->conn, "verbs", "");
	qp->may_read = link->reads_out > 0;
	qp->accepting = true;
	dapl_ia_unlock(link->via->ia);
	error = verbs_qp_start(qp, link->id, link->reads_in, link->reads_out);
	if (!error && rdma_accept(link->id, &param))
		error = errno;
	if (error)
		verbs_link_fail(link, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR, "accepting",
				error);
}

DAT_RETURN verbs_accept(struct dapl_conn *conn, const void *private_data, size_t size)
{
	struct verbs_link *link = conn->impl;
	int error;

	if (link->via->failed) {
		verbs_link_fail(link, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR, "accepting",
				ENODEV);
		return DAT_SUCCESS;
	}
	if (conn->datagram)
		return verbs_datagram_accept(link, private_data, size);
	/* The request's own identifier is of no use if the peer has just given up. */
	error = verbs_qp_create(conn->ep, link->via->anchor);
	if (error)
		return dapl_return_of_errno(error);
	send_reply(link, private_data, size);
	return DAT_SUCCESS;
}

void verbs_reject(struct dapl_conn *conn, const void *private_data, size_t size)
{
	struct verbs_link *link = conn->impl;
	struct verbs_datagram_message message;

	if (conn->datagram) {
		verbs_datagram_pack(&message, 0, private_data, size);
		rdma_reject(link->id, &message, sizeof(message));
	} else {
		rdma_reject(link->id, private_data, (uint8_t)size);
	}
	link->state = VERBS_ENDED;
}
