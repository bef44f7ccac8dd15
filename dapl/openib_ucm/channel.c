/* SPDX-License-Identifier: BSD-2-Clause */
/* The UD QP on which an IA sends and receives its connection messages, and its address handles. */
#include "dapl/openib_ucm/ucm.h"

#include <errno.h>
#include <poll.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/util/os.h"

/* So that a storm of messages lets other threads have the control lock now and then. */
#define COMPLETIONS_PER_TURN 32
#define MAX_WAITING_SENDS 65536
#define LARGEST_MTU 4096
/* Marks a send's identifier. The rest of any identifier is the index of its buffer. */
#define SEND_ID (UINT64_C(1) << 32)

/* The address handle for a peer's port, shared by the sessions and the sends that use it. */
struct ucm_route {
	struct route_key {
		uint16_t lid;
		union ibv_gid gid;
	} key;
	struct ibv_ah *ah;
	unsigned int users;
};

struct receive_buffer {
	struct ibv_grh grh;
	struct cm_message message;
};

struct send {
	struct cm_message message;
	struct ucm_route *route; /* NULL while the buffer is free */
	struct dapl_list link;	 /* in free_sends or waiting_sends, unless the device has it */
};

struct ucm_channel {
	struct ucm_ia *ucm;
	struct ibv_pd *pd;
	struct ibv_comp_channel *events;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct dapl_watch watch;
	struct dapl_timer next_turn; /* runs while completions are left over from a turn */
	void *routes;		     /* a tree of tsearch(3) */

	/* One registered mapping holds these three. */
	size_t memory_size;
	struct send *sends;
	struct receive_buffer *receives;
	char *excess; /* takes the end of any datagram that is too long, which would fail the QP */

	struct dapl_list free_sends;
	struct dapl_list waiting_sends; /* from malloc: these wait for a free buffer */
	uint32_t posted_sends, waiting_count;
};

static int compare_routes(const void *a, const void *b)
{
	const struct route_key *one = a, *other = b;

	if (one->lid != other->lid)
		return one->lid < other->lid ? -1 : 1;
	return memcmp(one->gid.raw, other->gid.raw, sizeof(one->gid.raw));
}

static struct ucm_route *create_route(struct ucm_channel *channel, const struct route_key *key,
				      struct ibv_ah_attr *attr)
{
	struct ucm_route *route = malloc(sizeof(*route));

	if (!route)
		return NULL;
	*route = (struct ucm_route){ .key = *key, .ah = ibv_create_ah(channel->pd, attr) };
	if (route->ah && tsearch(route, &channel->routes, compare_routes))
		return route;
	if (route->ah) {
		ibv_destroy_ah(route->ah);
		errno = ENOMEM;
	}
	free(route);
	return NULL;
}

struct ucm_route *ucm_route_get(struct ucm_channel *channel, const struct dapl_qp_address *peer)
{
	struct ibv_ah_attr attr = verbs_path_to(channel->ucm->via, peer);
	const struct route_key key = { attr.dlid, attr.grh.dgid };
	struct ucm_route **found = tfind(&key, &channel->routes, compare_routes);
	struct ucm_route *route = found ? *found : create_route(channel, &key, &attr);

	if (route)
		route->users++;
	return route;
}

void ucm_route_put(struct ucm_channel *channel, struct ucm_route *route)
{
	if (--route->users)
		return;
	tdelete(route, &channel->routes, compare_routes);
	ibv_destroy_ah(route->ah);
	free(route);
}

static void free_send(struct ucm_channel *channel, struct send *send)
{
	ucm_route_put(channel, send->route);
	send->route = NULL;
	dapl_list_append(&channel->free_sends, &send->link);
}

/* A buffer is free. It takes over the caller's reference to the route. */
static void post_send(struct ucm_channel *channel, struct ucm_route *route,
		      const struct cm_message *message)
{
	struct send *send = container_of(dapl_list_pop(&channel->free_sends), struct send, link);
	struct ibv_sge segment = { (uintptr_t)&send->message,
				   (uint32_t)(CM_HEADER_SIZE + cm_private_data_size(message)),
				   channel->mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = SEND_ID | (uint64_t)(send - channel->sends),
		.sg_list = &segment,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.ud = { route->ah, be32toh(message->target_qp_num), CM_DATAGRAM_QKEY },
	};
	int error;

	send->message = *message;
	send->route = route;
	error = ibv_post_send(channel->qp, &wr, &bad);
	if (!error) {
		channel->posted_sends++;
		return;
	}
	dapl_log(DAPL_LOG_CM, "cannot post a connection message: %s", dapl_errno_text(abs(error)));
	free_send(channel, send);
}

void ucm_channel_send(struct ucm_channel *channel, struct ucm_route *route,
		      const struct cm_message *message)
{
	struct send *waiting;

	if (!dapl_list_empty(&channel->free_sends)) {
		route->users++;
		post_send(channel, route, message);
		return;
	}
	waiting = channel->waiting_count < MAX_WAITING_SENDS ? malloc(sizeof(*waiting)) : NULL;
	if (!waiting)
		return;
	route->users++;
	*waiting = (struct send){ .message = *message, .route = route };
	dapl_list_append(&channel->waiting_sends, &waiting->link);
	channel->waiting_count++;
}

static struct send *take_waiting(struct ucm_channel *channel)
{
	channel->waiting_count--;
	return container_of(dapl_list_pop(&channel->waiting_sends), struct send, link);
}

bool ucm_channel_is_sending(const struct ucm_channel *channel)
{
	return channel->posted_sends;
}

static void send_completed(struct ucm_channel *channel, const struct ibv_wc *wc)
{
	/* A failed send stops a UD QP's send queue, and only that. */
	if (wc->status != IBV_WC_SUCCESS && wc->status != IBV_WC_WR_FLUSH_ERR) {
		dapl_log(DAPL_LOG_WARN, "cannot send a connection message: %s",
			 ibv_wc_status_str(wc->status));
		ibv_modify_qp(channel->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS },
			      IBV_QP_STATE);
	}
	channel->posted_sends--;
	free_send(channel, &channel->sends[wc->wr_id - SEND_ID]);
	while (channel->waiting_count && !dapl_list_empty(&channel->free_sends)) {
		struct send *waiting = take_waiting(channel);

		post_send(channel, waiting->route, &waiting->message);
		free(waiting);
	}
}

static int post_receive(struct ucm_channel *channel, uint64_t index)
{
	struct ibv_sge segments[] = {
		{ (uintptr_t)&channel->receives[index], sizeof(struct receive_buffer),
		  channel->mr->lkey },
		{ (uintptr_t)channel->excess, LARGEST_MTU, channel->mr->lkey },
	};
	struct ibv_recv_wr *bad,
		wr = { .wr_id = index, .sg_list = segments, .num_sge = ARRAY_SIZE(segments) };

	return abs(ibv_post_recv(channel->qp, &wr, &bad));
}

static int parse_received(const struct ucm_channel *channel, const struct ibv_wc *wc,
			  struct cm_message *message)
{
	size_t size = wc->byte_len - dapl_min(wc->byte_len, sizeof(struct ibv_grh));
	int error = cm_parse_datagram(&channel->receives[wc->wr_id].message, size, message);

	/* Answers go to the QP that a message names, which must be the one that sent it. */
	if (!error && (be32toh(message->source_qp_num) != wc->src_qp ||
		       be32toh(message->target_qp_num) != channel->qp->qp_num))
		return EPROTO;
	return error;
}

static void receive_completed(struct ucm_channel *channel, const struct ibv_wc *wc)
{
	struct cm_message message;
	int error = wc->status == IBV_WC_SUCCESS ? parse_received(channel, wc, &message) : EIO;

	if (wc->status == IBV_WC_WR_FLUSH_ERR || post_receive(channel, wc->wr_id))
		verbs_ia_fail(channel->ucm->via, "the QP of the UD CM has failed");
	else if (!error)
		ucm_receive(channel->ucm, &message);
	else
		dapl_log(DAPL_LOG_WARN, "dropped a datagram from LID %#x QP %#x, which %s",
			 wc->slid, wc->src_qp,
			 error == EPROTONOSUPPORT ? "runs a UD CM older than DAPL 2.1"
						  : "sent no message of the UD CM");
}

/* Returns whether more completions may be waiting. */
static bool take_completions(struct ucm_channel *channel)
{
	struct ibv_wc batch[COMPLETIONS_PER_TURN];
	int count = ibv_poll_cq(channel->cq, COMPLETIONS_PER_TURN, batch);

	for (int i = 0; i < count && !channel->ucm->via->failed; i++)
		(batch[i].wr_id & SEND_ID ? send_completed : receive_completed)(channel, &batch[i]);
	return count == COMPLETIONS_PER_TURN && !channel->ucm->via->failed;
}

static void take_turn(struct ucm_channel *channel)
{
	if (take_completions(channel))
		dapl_timer_start(&channel->ucm->via->ia->reactor, &channel->next_turn, 0);
}

static void next_turn_due(struct dapl_timer *timer)
{
	struct ucm_channel *channel = container_of(timer, struct ucm_channel, next_turn);

	dapl_ia_unlock(channel->ucm->via->ia);
	take_turn(channel);
	dapl_ia_lock(channel->ucm->via->ia);
}

/* Takes the CQ's event, if there is one, and asks for the next. */
static void rearm(struct ucm_channel *channel)
{
	struct verbs_ia *via = channel->ucm->via;
	struct ibv_cq *cq;
	void *context;

	if (!ibv_get_cq_event(channel->events, &cq, &context)) {
		ibv_ack_cq_events(cq, 1);
		ibv_req_notify_cq(cq, 0);
	} else if (errno == EIO) {
		dapl_watch_remove(&via->ia->reactor, &channel->watch);
		verbs_ia_fail(via, "the device was removed");
	}
}

static void events_ready(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct ucm_channel *channel = container_of(watch, struct ucm_channel, watch);

	rearm(channel);
	take_turn(channel);
}

void ucm_channel_serve(struct ucm_channel *channel, uint64_t deadline_ns)
{
	struct pollfd events = { .fd = channel->events->fd, .events = POLLIN };
	uint64_t left_ns = deadline_ns - dapl_min(deadline_ns, dapl_now_ns());

	/* Completions that are left over from a turn raise no event. */
	if (!dapl_timer_is_pending(&channel->ucm->via->ia->reactor, &channel->next_turn))
		poll(&events, 1, (int)((left_ns + DAPL_NS_PER_MS - 1) / DAPL_NS_PER_MS));
	dapl_timer_stop(&channel->ucm->via->ia->reactor, &channel->next_turn);
	events_ready(&channel->watch, 0);
}

/* Some drivers fail without setting errno. */
static int last_error(void)
{
	int error = errno;

	return error ? error : EINVAL;
}

static int create_buffers(struct ucm_channel *channel)
{
	const struct ucm_limits *limits = &channel->ucm->limits;

	channel->memory_size = limits->sends * sizeof(struct send) +
			       limits->receives * sizeof(struct receive_buffer) + LARGEST_MTU;
	channel->sends = dapl_map_private(channel->memory_size);
	if (!channel->sends)
		return last_error();
	channel->receives = (struct receive_buffer *)(channel->sends + limits->sends);
	channel->excess = (char *)(channel->receives + limits->receives);
	for (uint32_t i = 0; i < limits->sends; i++)
		dapl_list_append(&channel->free_sends, &channel->sends[i].link);
	channel->mr = ibv_reg_mr(channel->pd, channel->sends, channel->memory_size,
				 IBV_ACCESS_LOCAL_WRITE);
	return channel->mr ? 0 : last_error();
}

static int create_qp(struct ucm_channel *channel)
{
	const struct ucm_limits *limits = &channel->ucm->limits;
	struct verbs_ia *via = channel->ucm->via;
	struct ibv_qp_init_attr init = { .cap = { .max_send_wr = limits->sends,
						  .max_recv_wr = limits->receives,
						  .max_send_sge = 1,
						  .max_recv_sge = 2 },
					 .qp_type = IBV_QPT_UD };

	channel->events = ibv_create_comp_channel(via->context);
	if (!channel->events)
		return last_error();
	verbs_own_fd(channel->events->fd);
	channel->cq = ibv_create_cq(via->context, (int)(limits->sends + limits->receives), NULL,
				    channel->events, 0);
	if (!channel->cq)
		return last_error();
	init.send_cq = init.recv_cq = channel->cq;
	channel->qp = ibv_create_qp(channel->pd, &init);
	return channel->qp ? verbs_start_datagram_qp(via, channel->qp) : last_error();
}

int ucm_channel_open(struct ucm_ia *ucm)
{
	struct ucm_channel *channel = malloc(sizeof(*channel));
	struct dapl_ia *ia = ucm->via->ia;
	int error;

	ucm->channel = channel;
	if (!channel)
		return ENOMEM;
	*channel = (struct ucm_channel){ .ucm = ucm,
					 .pd = ibv_alloc_pd(ucm->via->context),
					 .watch.ready = events_ready,
					 .next_turn.expired = next_turn_due };
	dapl_list_init(&channel->free_sends);
	dapl_list_init(&channel->waiting_sends);
	error = channel->pd ? create_buffers(channel) : last_error();
	if (!error)
		error = create_qp(channel);
	if (!error)
		error = ibv_req_notify_cq(channel->cq, 0);
	for (uint32_t i = 0; i < ucm->limits.receives && !error; i++)
		error = post_receive(channel, i);
	if (error)
		return error;
	ia->address.qp.qp_num = htobe32(channel->qp->qp_num);
	return verbs_watch(&ia->reactor, &channel->watch, channel->events->fd) ? errno : 0;
}

static void drop_sends(struct ucm_channel *channel)
{
	while (channel->waiting_count) {
		struct send *waiting = take_waiting(channel);

		ucm_route_put(channel, waiting->route);
		free(waiting);
	}
	for (uint32_t i = 0; channel->sends && i < channel->ucm->limits.sends; i++)
		if (channel->sends[i].route)
			free_send(channel, &channel->sends[i]);
}

void ucm_channel_close(struct ucm_channel *channel)
{
	if (!channel)
		return;
	dapl_watch_remove(&channel->ucm->via->ia->reactor, &channel->watch);
	dapl_timer_stop(&channel->ucm->via->ia->reactor, &channel->next_turn);
	if (channel->qp)
		ibv_destroy_qp(channel->qp);
	drop_sends(channel);
	if (channel->cq)
		ibv_destroy_cq(channel->cq);
	if (channel->events) {
		dapl_disown_fd(channel->events->fd);
		ibv_destroy_comp_channel(channel->events);
	}
	if (channel->mr)
		ibv_dereg_mr(channel->mr);
	dapl_unmap(channel->sends, channel->memory_size);
	if (channel->pd)
		ibv_dealloc_pd(channel->pd);
	free(channel);
}
