/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RDMA between an operation's iov and its remote segments: its local keys, the pieces that it is
 * posted in, and what becomes of it when the connection breaks.
 */
#include "libfabric/post.h"

/* Up to this size, one copy ends sooner than the two through a ring. */
#define DIRECT_READ_LIMIT (256 << 10)

/*
 * With a remote right, a peer on this host can copy half of a long transfer: see
 * dat_ep_post_send(3). The key is sent to nobody.
 */
static unsigned int rights_for(const struct datfi_op *op, bool is_read)
{
	unsigned int rights =
		is_read ? datfi_sink_rights(op->ep->domain) : DAT_MEM_PRIV_LOCAL_READ_FLAG;

	if (op->peer->is_local)
		rights |= is_read ? DAT_MEM_PRIV_REMOTE_WRITE_FLAG : DAT_MEM_PRIV_REMOTE_READ_FLAG;
	return rights;
}

int datfi_op_register(struct datfi_op *op, size_t i, size_t length, unsigned int rights,
		      struct datfi_registration *registration)
{
	struct datfi_domain *domain = op->ep->domain;
	int result = datfi_register(domain, op->iov[i].iov_base, length, rights, registration);

	if (!result) {
		op->lmrs[i] = registration->lmr;
		domain->op_lmr_count++;
	}
	return result;
}

static int find_key(struct datfi_op *op, size_t i, size_t length, bool is_read, bool may_register)
{
	const struct datfi_mr *mr = datfi_mr_covering(op, i, length, is_read);
	struct datfi_registration registration;
	int result;

	if (mr) {
		op->transfer.keys[i] = mr->local_key;
		return 0;
	}
	if (!may_register)
		return -FI_ENOKEY;
	result = datfi_op_register(op, i, length, rights_for(op, is_read), &registration);
	if (!result)
		op->transfer.keys[i] = registration.local_key;
	return result;
}

int datfi_transfer_find_keys(struct datfi_op *op, bool is_read, bool may_register)
{
	size_t left = op->length;
	int result = 0;

	for (size_t i = 0; left && !result; i++) {
		size_t length = datfi_min(left, op->iov[i].iov_len);

		if (length)
			result = find_key(op, i, length, is_read, may_register);
		left -= length;
	}
	if (result)
		datfi_op_deregister(op);
	return result;
}

void datfi_op_deregister(struct datfi_op *op)
{
	for (size_t i = 0; i < op->iov_count; i++) {
		if (!op->lmrs[i])
			continue;
		datfi_revoke(dat_lmr_free, op->lmrs[i]);
		op->lmrs[i] = DAT_HANDLE_NULL;
		op->ep->domain->op_lmr_count--;
	}
}

/* Some of the transfer is left. */
static void next_piece(const struct datfi_op *op, DAT_LMR_TRIPLET *local, DAT_RMR_TRIPLET *remote)
{
	size_t length =
		datfi_min(op->length - op->transferred, op->ep->domain->adapter.max_transfer);
	const struct datfi_segment *segment = op->transfer.remote;
	size_t remote_offset = op->transferred, offset = op->transferred;
	const struct iovec *iov = op->iov;

	while (remote_offset >= segment->length)
		remote_offset -= segment++->length;
	length = datfi_min(length, segment->length - remote_offset);
	if (op->bounce) {
		*local = datfi_buffer_triplet(op->bounce, offset, length);
	} else {
		offset = datfi_iov_seek(&iov, offset);
		length = datfi_min(length, iov->iov_len - offset);
		*local = (DAT_LMR_TRIPLET){ (uintptr_t)iov->iov_base + offset,
					    (DAT_SEG_LENGTH)length,
					    op->transfer.keys[iov - op->iov] };
	}
	*remote = (DAT_RMR_TRIPLET){ segment->address + remote_offset, (DAT_SEG_LENGTH)length,
				     (DAT_RMR_CONTEXT)segment->key };
}

bool datfi_post_pieces(struct datfi_peer *peer, struct datfi_op *op, bool is_read, bool needs_event)
{
	while (op->transferred < op->length) {
		struct datfi_ticket ticket;
		DAT_RMR_TRIPLET remote;
		DAT_LMR_TRIPLET local;

		if (!datfi_has_room(peer))
			return false;
		next_piece(op, &local, &remote);
		op->transferred += local.segment_length;
		ticket = datfi_next_post(peer, needs_event && op->transferred == op->length);
		op->transfer.last_post = peer->connection.posts;
		peer->connection.rma_posts += !!(op->flags & FI_RMA);
		if (is_read && op->length > DATFI_INJECT_SIZE && op->length <= DIRECT_READ_LIMIT)
			ticket.flags |= DAT_DAPL_COMPLETION_DIRECT_FLAG;
		datfi_check_post(peer, (is_read ? dat_ep_post_rdma_read : dat_ep_post_rdma_write)(
					       peer->connection.handle, 1, &local, ticket.cookie,
					       &remote, ticket.flags));
	}
	return true;
}

bool datfi_post_empty_read(struct datfi_peer *peer, struct datfi_op *op)
{
	struct datfi_ticket ticket;

	if (!datfi_has_room(peer))
		return false;
	ticket = datfi_next_post(peer, true);
	op->transfer.last_post = peer->connection.posts;
	datfi_check_post(peer,
			 dat_ep_post_rdma_read(peer->connection.handle, 0, NULL, ticket.cookie,
					       &(DAT_RMR_TRIPLET){ 0 }, ticket.flags));
	return true;
}

void datfi_await_transfer(struct datfi_peer *peer, struct datfi_op *op, bool awaits_event,
			  bool awaits_credit)
{
	op->transfer.awaits_event = awaits_event;
	op->transfer.awaits_credit = awaits_credit;
	/* A write has been placed once any packet behind it has arrived. */
	if (awaits_credit)
		op->last_credit = peer->session.credits_spent;
	else
		op->last_credit =
			op->flags & FI_WRITE ? peer->session.credits_spent + 1 : UINT64_MAX;
	peer->posted_rma += !!(op->flags & FI_RMA);
	TAILQ_INSERT_TAIL(&peer->transfers, op, link);
}

static void remove_transfer(struct datfi_peer *peer, struct datfi_op *op)
{
	peer->posted_rma -= !!(op->flags & FI_RMA);
	op->transfer.last_post = 0;
	TAILQ_REMOVE(&peer->transfers, op, link);
}

static bool is_finished(const struct datfi_peer *peer, const struct datfi_op *op)
{
	return (!op->transfer.awaits_event ||
		op->transfer.last_post <= peer->connection.completed) &&
	       (!op->transfer.awaits_credit || op->last_credit <= peer->session.credits_returned);
}

void datfi_finish_transfers(struct datfi_peer *peer)
{
	struct datfi_op *op;

	while ((op = TAILQ_FIRST(&peer->transfers)) && is_finished(peer, op)) {
		remove_transfer(peer, op);
		op->stage->done(peer, op, 0);
	}
}

/* Only the head of a queue can have been posted in part. */
static void interrupt_head(struct datfi_peer *peer, enum datfi_queue queue)
{
	struct datfi_op *op = TAILQ_FIRST(&peer->queues[queue]);

	if (!op || !op->stage->uses_rdma || !op->transfer.last_post)
		return;
	datfi_dequeue(peer, queue, op);
	datfi_await_transfer(peer, op, true, false);
	op->last_credit = UINT64_MAX;
}

void datfi_interrupt_transfers(struct datfi_peer *peer)
{
	const struct datfi_connection *connection = &peer->connection;
	int error = connection->refusal;
	struct datfi_op *op;

	interrupt_head(peer, DATFI_REPLIES);
	interrupt_head(peer, DATFI_ACCESSES);
	TAILQ_FOREACH (op, &peer->transfers, link) {
		if (error && op->transfer.last_post >= connection->refused_post) {
			op->error = error;
			error = FI_ECANCELED;
		}
	}
}

/*
 * RMA that was only caught by the break is posted again. That is done once, because a device may
 * not say which operation it was that the peer refused.
 */
void datfi_restart_transfers(struct datfi_peer *peer)
{
	struct datfi_ops again = TAILQ_HEAD_INITIALIZER(again);
	struct datfi_op *op;

	while ((op = TAILQ_FIRST(&peer->transfers))) {
		remove_transfer(peer, op);
		if (op->last_credit <= peer->session.credits_returned) {
			op->stage->done(peer, op, 0);
		} else if (op->error || op->transfer.was_interrupted || !(op->flags & FI_RMA)) {
			op->stage->done(peer, op, op->error ? op->error : FI_ECONNRESET);
		} else {
			op->transfer.was_interrupted = true;
			op->transferred = 0;
			TAILQ_INSERT_TAIL(&again, op, link);
			peer->queued++;
		}
	}
	TAILQ_CONCAT(&again, &peer->queues[DATFI_ACCESSES], link);
	TAILQ_CONCAT(&peer->queues[DATFI_ACCESSES], &again, link);
}
