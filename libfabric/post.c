/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer's queues of operations, and the packets that are kept until it has them. */
#include "libfabric/post.h"

static size_t credit_packet_index(size_t credits, bool is_congested)
{
	return 2 * credits + is_congested;
}

/*
 * Every possible DATFI_CREDIT is made beforehand. If one needed a free buffer, two sides that had
 * run out of them could never acknowledge the packets that hold each other's.
 */
struct datfi_slab *datfi_credit_packets_create(const struct datfi_domain *domain)
{
	struct datfi_slab *slab =
		datfi_slab_create(domain, sizeof(struct datfi_header),
				  credit_packet_index(domain->terms.window + 1, 0));

	for (size_t i = 0; slab && i < slab->count; i++) {
		struct datfi_buffer *buffer = datfi_slab_buffer(slab, i);

		buffer->packet_size = sizeof(struct datfi_header);
		datfi_header_encode(buffer->bytes,
				    (struct datfi_header){ .type = DATFI_CREDIT,
							   .flags = i % 2 ? DATFI_CONGESTED : 0,
							   .credits = (uint16_t)(i / 2) });
	}
	return slab;
}

static void post_credit(struct datfi_peer *peer)
{
	struct datfi_header header = datfi_with_flow_control(peer, (struct datfi_header){ 0 });
	size_t index = credit_packet_index(header.credits, header.flags & DATFI_CONGESTED);

	datfi_post_buffer(peer, datfi_slab_buffer(peer->ep->domain->credit_packets, index));
}

bool datfi_post_control(struct datfi_peer *peer, struct datfi_header header, const void *body,
			size_t body_size)
{
	struct datfi_buffer *buffer = datfi_packet_begin(peer, body_size);

	if (!buffer)
		return false;
	if (body_size)
		memcpy(datfi_body(buffer), body, body_size);
	datfi_packet_post(peer, buffer, header, body_size);
	return true;
}

static void free_reply(struct datfi_peer *peer UNUSED, struct datfi_op *op, int error UNUSED)
{
	datfi_op_drop_copy(op);
	datfi_op_free(op);
}

static bool post_reply(struct datfi_peer *peer, struct datfi_op *op)
{
	if (!datfi_post_control(peer, op->reply, op->held_copy, op->length))
		return false;
	if (op->reply.type == DATFI_RESULT)
		peer->session.queued_results -= datfi_credit_cost(peer->terms.window, op->length);
	free_reply(peer, op, 0);
	return true;
}

struct datfi_op *datfi_reply_new(struct datfi_ep *ep, struct datfi_header header, size_t body_size)
{
	static const struct datfi_stage reply_stage = { post_reply, free_reply, false };
	struct datfi_op *op = datfi_op_new(ep, NULL, 0);

	if (!op)
		return NULL;
	if (body_size && !(op->held_copy = malloc(body_size))) {
		datfi_op_free(op);
		return NULL;
	}
	op->stage = &reply_stage;
	op->reply = header;
	op->length = body_size;
	return op;
}

void datfi_enqueue(struct datfi_peer *peer, enum datfi_queue queue, struct datfi_op *op)
{
	TAILQ_INSERT_TAIL(&peer->queues[queue], op, link);
	peer->queued++;
}

void datfi_dequeue(struct datfi_peer *peer, enum datfi_queue queue, struct datfi_op *op)
{
	TAILQ_REMOVE(&peer->queues[queue], op, link);
	peer->queued--;
}

static void pump_queue(struct datfi_peer *peer, enum datfi_queue queue)
{
	struct datfi_op *op;

	while ((op = TAILQ_FIRST(&peer->queues[queue]))) {
		datfi_dequeue(peer, queue, op);
		if (!op->stage->post(peer, op)) {
			TAILQ_INSERT_HEAD(&peer->queues[queue], op, link);
			peer->queued++;
			return;
		}
	}
}

void datfi_pump(struct datfi_peer *peer)
{
	const struct datfi_session *session = &peer->session;

	datfi_assert_owner(&peer->ep->domain->lock);
	if (peer->connection.state != DATFI_CONNECTED)
		return;
	for (int queue = 0; peer->queued && queue < DATFI_QUEUES; queue++)
		pump_queue(peer, (enum datfi_queue)queue);
	if (session->credit_is_due && session->credits_owed && datfi_has_room(peer))
		post_credit(peer);
	/* A peer without an SRQ has buffers only for credit packets that return some credit. */
	if (session->update_is_due)
		datfi_post_control(peer, (struct datfi_header){ .type = DATFI_NOTHING }, NULL, 0);
}

static void release_packets(struct datfi_peer *peer, uint64_t last_credit)
{
	struct datfi_buffer *buffer;

	while ((buffer = STAILQ_FIRST(&peer->packets)) && buffer->last_credit <= last_credit) {
		STAILQ_REMOVE_HEAD(&peer->packets, link);
		datfi_buffer_give(peer->ep->domain, buffer);
	}
}

void datfi_posts_completed(struct datfi_peer *peer, uint64_t post)
{
	peer->connection.completed = post;
	datfi_finish_transfers(peer);
}

void datfi_credits_returned(struct datfi_peer *peer, uint32_t credits)
{
	uint64_t returned = peer->session.credits_returned += credits;
	struct datfi_op *op;

	release_packets(peer, returned);
	while ((op = TAILQ_FIRST(&peer->unconfirmed)) && op->last_credit <= returned) {
		TAILQ_REMOVE(&peer->unconfirmed, op, link);
		op->stage->done(peer, op, 0);
	}
	if (!TAILQ_EMPTY(&peer->transfers) && peer->connection.state == DATFI_CONNECTED)
		datfi_finish_transfers(peer);
}

void datfi_post_packets_again(struct datfi_peer *peer)
{
	struct datfi_buffer *buffer;

	STAILQ_FOREACH(buffer, &peer->packets, link)
	{
		struct datfi_header header = datfi_header_decode(buffer->bytes);

		if (peer->connection.state != DATFI_CONNECTED)
			return;
		/* The write before it may not have been placed. It fails, or is repeated whole. */
		if (header.type == DATFI_WRITTEN) {
			header.type = DATFI_NOTHING;
			buffer->packet_size = sizeof(header);
		}
		header.flags &= ~DATFI_CONGESTED;
		datfi_header_encode(buffer->bytes, datfi_with_flow_control(peer, header));
		datfi_post_buffer(peer, buffer);
	}
}

static void fail_list(struct datfi_peer *peer, struct datfi_ops *ops, int error)
{
	struct datfi_op *op;

	while ((op = TAILQ_FIRST(ops))) {
		TAILQ_REMOVE(ops, op, link);
		op->stage->done(peer, op, error);
	}
}

void datfi_fail_queue(struct datfi_peer *peer, enum datfi_queue queue, int error)
{
	struct datfi_op *op;

	while ((op = TAILQ_FIRST(&peer->queues[queue]))) {
		datfi_dequeue(peer, queue, op);
		op->stage->done(peer, op, error);
	}
}

/* The queues come last, as the end of one stage may queue the next. */
void datfi_fail_all(struct datfi_peer *peer, int error)
{
	release_packets(peer, UINT64_MAX);
	fail_list(peer, &peer->transfers, error);
	peer->posted_rma = 0;
	fail_list(peer, &peer->atomics, error);
	fail_list(peer, &peer->unconfirmed, error);
	fail_list(peer, &peer->announced, error);
	fail_list(peer, &peer->pulling, error);
	for (int queue = DATFI_QUEUES; queue-- > 0;)
		datfi_fail_queue(peer, (enum datfi_queue)queue, error);
}
