/* SPDX-License-Identifier: BSD-2-Clause */
/* The connection manager of libdaplofa: an IA's channel to rdma_cm, and the table of operations. */
#include "dapl/openib_cma/cma.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/util/os.h"

/* rdma_cm allows 255 bytes, which must also hold MPA's read depths and a reject's header. */
#define IWARP_PRIVATE_DATA 240
/* What the reference lets InfiniBand's answers carry. A reject has 148 bytes, with its header. */
#define IB_ACCEPT_DATA 160
#define IB_REJECT_DATA (148 - DAPL_REJECT_HEADER_SIZE)

/* So that a storm of requests lets other threads have the control lock now and then. */
#define CM_EVENTS_PER_TURN 16

static void channel_ready(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct cma_ia *cma = container_of(watch, struct cma_ia, watch);
	struct rdma_cm_event *original;

	for (int i = 0; i < CM_EVENTS_PER_TURN && !rdma_get_cm_event(cma->channel, &original);
	     i++) {
		/* An identifier cannot be destroyed while one of its events is unacknowledged. */
		struct rdma_cm_event event = *original;
		struct cma_handler *handler = event.id->context;
		char private_data[UINT8_MAX];

		/* param.ud begins as param.conn does. */
		if (event.param.conn.private_data)
			memcpy(private_data, event.param.conn.private_data,
			       event.param.conn.private_data_len);
		else
			event.param.conn.private_data_len = 0;
		event.param.conn.private_data = private_data;
		rdma_ack_cm_event(original);
		if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL)
			verbs_ia_fail(cma->via, "the device was removed");
		else
			handler->handle(handler, &event);
	}
}

static DAT_RETURN locate(struct verbs_ia *via, struct ibv_device **devices, const char *name,
			 unsigned int port, struct ibv_device **device, char cause[DAPL_CAUSE_SIZE])
{
	struct cma_ia *cma = malloc(sizeof(*cma));
	DAT_RETURN result;

	if (!cma)
		return verbs_open_failure(cause, "cannot open rdma_cm");
	*cma = (struct cma_ia){ .via = via,
				.watch.ready = channel_ready,
				.address_handler.handle = cma_address_event };
	dapl_list_init(&cma->abandoned);
	via->cm = cma;
	cma->channel = rdma_create_event_channel();
	if (!cma->channel)
		return verbs_open_failure(cause, "cannot open rdma_cm (kernel module rdma_ucm)");
	verbs_own_fd(cma->channel->fd);
	result = cma_find_port(cma, devices, name, port, cause);
	if (result == DAT_SUCCESS)
		*device = cma->address_id->verbs->device;
	return result;
}

static void warn_of_unapplied_settings(const struct cma_ia *cma)
{
	const uint32_t *settings = cma->via->ia->settings;
	uint32_t pkey = be16toh(cma->address_id->route.addr.addr.ibaddr.pkey);

	if (settings[DAPL_SET_IB_PKEY] &&
	    (cma->via->ethernet || !verbs_same_partition(settings[DAPL_SET_IB_PKEY], pkey)))
		verbs_warn_unapplied(cma->via, DAPL_SET_IB_PKEY,
				     "rdma_cm takes the partition from the interface");
	if (settings[DAPL_SET_IB_SL])
		verbs_warn_unapplied(cma->via, DAPL_SET_IB_SL,
				     "rdma_cm takes the service level from the path");
}

static DAT_RETURN open_manager(struct verbs_ia *via, char cause[DAPL_CAUSE_SIZE])
{
	struct cma_ia *cma = cma_ia_of(via);

	via->ia->max_private_data = via->iwarp ? IWARP_PRIVATE_DATA : CMA_IB_PRIVATE_DATA;
	if (!via->iwarp) {
		via->ia->max_accept_data = IB_ACCEPT_DATA;
		via->ia->max_reject_data = IB_REJECT_DATA;
	}
	warn_of_unapplied_settings(cma);
	if (verbs_watch(&via->ia->reactor, &cma->watch, cma->channel->fd))
		return verbs_open_failure(cause, "cannot watch rdma_cm");
	return DAT_SUCCESS;
}

static void close_manager(struct verbs_ia *via)
{
	struct cma_ia *cma = cma_ia_of(via);

	dapl_watch_remove(&via->ia->reactor, &cma->watch);
	if (cma->address_id)
		rdma_destroy_id(cma->address_id);
	if (cma->channel) {
		dapl_disown_fd(cma->channel->fd);
		rdma_destroy_event_channel(cma->channel);
	}
	free(cma);
}

/* A connection's own identifier may not be bound yet, or be of no use if the peer has given up. */
static int initial_qp_attr(struct verbs_ia *via, struct ibv_qp_attr *attr, int *mask)
{
	return rdma_init_qp_attr(cma_ia_of(via)->address_id, attr, mask) ? errno : 0;
}

const struct verbs_cm verbs_cm = {
	.name = "rdma_cm",
	.conn_size = sizeof(struct cma_conn),
	.datagram_qkey = RDMA_UDP_QKEY,
	.locate = locate,
	.open = open_manager,
	.close = close_manager,
	.initial_qp_attr = initial_qp_attr,
	.stop_using = cma_finish_abandoned,
	.port_of = dapl_qual_to_port,
	.listen = cma_listen,
	.unlisten = cma_unlisten,
	.connect = cma_connect,
	.accept = cma_accept,
	.reject = cma_reject,
	.first_message = cma_first_message,
	.disconnect = cma_disconnect,
	.cancel = cma_cancel,
	.release = cma_release,
};
