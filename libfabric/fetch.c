/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiver's side of an announced message that has found its receive. It is read by RDMA if
 * both buffers have keys. Otherwise, or if the read is cut short, it is pulled as packets.
 */
#include "libfabric/post.h"

/* The receive completes only now, so that a close waits until the sender has heard of it. */
static bool post_finish(struct datfi_peer *peer, struct datfi_op *op)
{
	if (!datfi_post_control(peer, (struct datfi_header){ .type = DATFI_FINISH, .tag = op->id },
				NULL, 0))
		return false;
	datfi_complete_receive(op, 0);
	return true;
}

/* The data is in place, whether or not its sender can still be told. */
static void abandon_finish(struct datfi_peer *peer UNUSED, struct datfi_op *op, int error UNUSED)
{
	datfi_complete_receive(op, 0);
}

static const struct datfi_stage finish_stage = { post_finish, abandon_finish, false };

static bool post_pull(struct datfi_peer *peer, struct datfi_op *op)
{
	const uint64_t length = htole64(op->length);

	if (!datfi_post_control(peer, (struct datfi_header){ .type = DATFI_PULL, .tag = op->id },
				&length, sizeof(length)))
		return false;
	op->transferred = 0;
	TAILQ_INSERT_TAIL(&peer->pulling, op, link);
	return true;
}

static void end_pull(struct datfi_peer *peer UNUSED, struct datfi_op *op, int error)
{
	datfi_complete_receive(op, error);
}

static const struct datfi_stage pull_stage = { post_pull, end_pull, false };

int datfi_data_arrived(struct datfi_peer *peer, const struct datfi_packet *packet)
{
	struct datfi_op *op = TAILQ_FIRST(&peer->pulling);

	if (!op || op->id != packet->header.tag || packet->body_size > op->length - op->transferred)
		return -FI_EIO;
	datfi_scatter_part(op->iov, op->transferred, packet->body, packet->body_size);
	op->transferred += packet->body_size;
	if (op->transferred == op->length) {
		TAILQ_REMOVE(&peer->pulling, op, link);
		datfi_complete_receive(op, 0);
	}
	return 0;
}

static bool post_read(struct datfi_peer *peer, struct datfi_op *op)
{
	if (!datfi_post_pieces(peer, op, true, true))
		return false;
	datfi_await_transfer(peer, op, true, false);
	return true;
}

static void end_read(struct datfi_peer *peer, struct datfi_op *op, int error)
{
	datfi_op_deregister(op);
	op->stage = error ? &pull_stage : &finish_stage;
	datfi_enqueue(peer, DATFI_REPLIES, op);
}

static const struct datfi_stage read_stage = { post_read, end_read, true };

static const struct datfi_stage *choose_stage(struct datfi_op *op)
{
	bool may_register = op->length > op->ep->domain->settings[DATFI_SET_COPY_LIMIT];

	if (!op->length || (op->flags & FI_DISCARD))
		return &finish_stage;
	if (op->transfer.remote_count && !datfi_transfer_find_keys(op, true, may_register))
		return &read_stage;
	return &pull_stage;
}

void datfi_fetch(struct datfi_peer *peer, struct datfi_op *op, const struct datfi_packet *packet)
{
	struct datfi_announcement announcement = { 0 };

	datfi_announcement_decode(packet, &announcement);
	op->id = announcement.id;
	op->error = 0;
	op->transferred = 0;
	op->transfer = (struct datfi_transfer){ .remote_count = announcement.segment_count };
	memcpy(op->transfer.remote, announcement.segments, sizeof(op->transfer.remote));
	op->stage = choose_stage(op);
	datfi_enqueue(peer, DATFI_REPLIES, op);
	datfi_pump(peer);
}
