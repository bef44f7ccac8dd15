/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * fi_read and fi_write, which are RDMA, and what they share with atomics. Every write completes
 * only once its data is in the target's memory.
 */
#include "libfabric/complete.h"
#include "libfabric/post.h"

#define ACCESS_FLAGS                                                                         \
	((DATFI_TX_OP_FLAGS & ~FI_MATCH_COMPLETE) | FI_MORE | FI_RMA | FI_ATOMIC | FI_READ | \
	 FI_WRITE | FI_REMOTE_CQ_DATA | DATFI_INJECT_CALL)

/* An fi_inject call waits for the connection, as only its result can say that there is none. */
static bool has_room_for(const struct datfi_peer *peer, uint64_t flags)
{
	return peer->pending_accesses < peer->ep->tx_size &&
	       (!(flags & DATFI_INJECT_CALL) || datfi_can_send(peer, 0));
}

int datfi_access_begin(struct datfi_ep *ep, fi_addr_t address, void *context, uint64_t flags,
		       struct datfi_op **op)
{
	struct datfi_peer *peer;
	int result;

	if (!(ep->caps & flags & (FI_RMA | FI_ATOMIC)))
		return -FI_EOPNOTSUPP;
	if (flags & ~ACCESS_FLAGS)
		return -FI_EBADFLAGS;
	result = datfi_peer_prepare(ep, address, flags, &peer);
	if (result)
		return result;
	if (!has_room_for(peer, flags))
		datfi_progress(ep->domain);
	if (!has_room_for(peer, flags))
		return -FI_EAGAIN;
	*op = datfi_op_new(ep, context, flags);
	if (!*op)
		return -FI_ENOMEM;
	(*op)->peer = peer;
	(*op)->transferred = 0;
	(*op)->error = 0;
	return 0;
}

static bool is_injected(const struct datfi_op *op)
{
	return op->flags & (FI_INJECT | DATFI_INJECT_CALL);
}

void datfi_access_submit(struct datfi_op *op)
{
	struct datfi_peer *peer = op->peer;

	peer->pending_accesses++;
	peer->pending_injects += is_injected(op);
	if (peer->error || peer->loss) {
		op->stage->done(peer, op, datfi_peer_take_error(peer));
	} else {
		datfi_enqueue(peer, DATFI_ACCESSES, op);
		datfi_pump(peer);
	}
}

void datfi_access_complete(struct datfi_op *op, int error)
{
	op->peer->pending_accesses--;
	op->peer->pending_injects -= is_injected(op);
	datfi_complete_transmit(op->ep, op->flags & FI_READ ? DATFI_COUNT_READ : DATFI_COUNT_WRITE,
				op->context, op->flags, error);
	datfi_op_free(op);
}

/* Tells the target of an access, and of the keys that it used. */
static bool post_notice(struct datfi_peer *peer, const struct datfi_op *op,
			enum datfi_packet_type type)
{
	struct datfi_header header = { .type = (uint8_t)type, .tag = op->length };
	uint32_t keys[DATFI_IOV_LIMIT];

	for (size_t i = 0; i < op->transfer.remote_count; i++)
		keys[i] = htole32((uint32_t)op->transfer.remote[i].key);
	if (type == DATFI_WRITTEN)
		header.flags = DATFI_CONFIRM;
	if (op->flags & FI_REMOTE_CQ_DATA) {
		header.flags |= DATFI_HAS_DATA;
		header.data = (uint32_t)op->data;
	}
	return datfi_post_control(peer, header, keys, op->transfer.remote_count * sizeof(keys[0]));
}

static bool post_read_notice(struct datfi_peer *peer, struct datfi_op *op)
{
	if (!post_notice(peer, op, DATFI_READ))
		return false;
	datfi_access_complete(op, 0);
	return true;
}

/* The data has been read, whether or not the target can still be told. */
static void abandon_read_notice(struct datfi_peer *peer UNUSED, struct datfi_op *op,
				int error UNUSED)
{
	datfi_access_complete(op, 0);
}

static const struct datfi_stage read_notice_stage = { post_read_notice, abandon_read_notice,
						      false };

static void end_transfer(struct datfi_peer *peer, struct datfi_op *op, int error)
{
	bool has_read = (op->flags & FI_READ) && !error;

	if (op->bounce) {
		if (has_read)
			datfi_scatter(op->iov, op->bounce->bytes, op->length);
		datfi_buffer_give(op->ep->domain, op->bounce);
		op->bounce = NULL;
	} else {
		datfi_op_deregister(op);
	}
	if (has_read && peer->counts_rma) {
		op->stage = &read_notice_stage;
		datfi_enqueue(peer, DATFI_REPLIES, op);
	} else {
		datfi_access_complete(op, error && op->error ? op->error : error);
	}
}

/* What shows that an access is over. */
enum proof {
	BY_COMPLETION,
	BY_EMPTY_READ, /* its completion shows that all before it has been placed */
	BY_PACKET,     /* so does the return of a packet's credit */
};

/* siw breaks the connection if an empty read arrives while it is sending. */
static enum proof choose_proof(const struct datfi_peer *peer, const struct datfi_op *op)
{
	const struct datfi_adapter *adapter = &op->ep->domain->adapter;
	bool is_write = op->flags & FI_WRITE;

	if (!op->length || (is_write && (peer->counts_rma || adapter->is_iwarp_device ||
					 (op->flags & FI_REMOTE_CQ_DATA))))
		return BY_PACKET;
	return is_write && adapter->is_device && (op->flags & FI_DELIVERY_COMPLETE) ? BY_EMPTY_READ
										    : BY_COMPLETION;
}

/* The target's provider executes atomics some time after they arrive, so RDMA could pass them. */
static bool post_transfer(struct datfi_peer *peer, struct datfi_op *op)
{
	const struct datfi_header nothing = { .type = DATFI_NOTHING, .flags = DATFI_CONFIRM };
	enum proof proof = choose_proof(peer, op);
	/* DAT must be done with the caller's memory before its key is given up. */
	bool needs_event = proof == BY_COMPLETION || (proof == BY_PACKET && !op->bounce);
	bool is_read = op->flags & FI_READ;

	if (!TAILQ_EMPTY(&peer->atomics) || !datfi_post_pieces(peer, op, is_read, needs_event) ||
	    (proof == BY_EMPTY_READ && !datfi_post_empty_read(peer, op)) ||
	    (proof == BY_PACKET && !(is_read ? datfi_post_control(peer, nothing, NULL, 0)
					     : post_notice(peer, op, DATFI_WRITTEN))))
		return false;
	datfi_await_transfer(peer, op, needs_event || proof == BY_EMPTY_READ, proof == BY_PACKET);
	return true;
}

static const struct datfi_stage transfer_stage = { post_transfer, end_transfer, true };

/* A bounce may be freed only after a packet has gone, so it leaves one buffer that fits any. */
static struct datfi_buffer *take_bounce(struct datfi_domain *domain, size_t size)
{
	struct datfi_buffer *buffer = datfi_buffer_take(domain, size);

	if (buffer && buffer->size_class == DATFI_SIZE_CLASSES - 1 &&
	    !domain->free_buffers[buffer->size_class]) {
		datfi_buffer_give(domain, buffer);
		return NULL;
	}
	return buffer;
}

/* Memory that other operations hold will come back, so then a shortage is -FI_EAGAIN. */
static int prepare_local_memory(struct datfi_op *op)
{
	struct datfi_domain *domain = op->ep->domain;
	int result;

	if (op->length > DATFI_INJECT_SIZE) {
		result = datfi_transfer_find_keys(op, op->flags & FI_READ, true);
		return result == -FI_ENOMEM && domain->op_lmr_count ? -FI_EAGAIN : result;
	}
	op->bounce = take_bounce(domain, op->length);
	if (op->bounce && (op->flags & FI_WRITE))
		datfi_gather(op->bounce->bytes, op->iov, op->iov_count);
	return op->bounce ? 0 : -FI_EAGAIN;
}

static int check_sizes(const struct fi_msg_rma *message, uint64_t flags)
{
	size_t length, remote_length = 0;

	if (message->iov_count > DATFI_IOV_LIMIT || message->rma_iov_count > DATFI_IOV_LIMIT)
		return -FI_EINVAL;
	length = datfi_iov_length(message->msg_iov, message->iov_count);
	if (length > (flags & FI_INJECT ? DATFI_INJECT_SIZE : DATFI_MAX_MESSAGE))
		return -FI_EMSGSIZE;
	for (size_t i = 0; i < message->rma_iov_count; i++)
		remote_length += message->rma_iov[i].len;
	return length <= remote_length ? 0 : -FI_EINVAL;
}

static int submit(struct datfi_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
	int result = check_sizes(message, flags);
	struct datfi_op *op;

	if (!result)
		result = datfi_access_begin(ep, message->addr, message->context, flags, &op);
	if (result)
		return result;
	datfi_op_set_iov(op, message->msg_iov, message->desc, message->iov_count);
	for (size_t i = 0; i < message->rma_iov_count; i++) {
		const struct fi_rma_iov *remote = &message->rma_iov[i];

		op->transfer.remote[i] =
			(struct datfi_segment){ remote->addr, remote->len, remote->key };
	}
	op->transfer.remote_count = message->rma_iov_count;
	op->transfer.last_post = 0;
	op->transfer.was_interrupted = false;
	op->data = message->data;
	op->stage = &transfer_stage;
	result = prepare_local_memory(op);
	if (result)
		datfi_op_free(op);
	else
		datfi_access_submit(op);
	return result;
}

static ssize_t transfer(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
	struct datfi_ep *ep = datfi_ep_of(fid);
	int result;

	if (flags & FI_READ)
		flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	if (!(flags & DATFI_INJECT_CALL))
		flags |= ep->tx.forced_flags;
	datfi_lock(ep->domain);
	result = submit(ep, message, flags | FI_RMA);
	datfi_unlock(ep->domain);
	return result;
}

/* For the calls that have one remote range, which is as long as the local buffer. */
static ssize_t transfer_to(struct fid_ep *fid, struct fi_msg_rma message, uint64_t address,
			   uint64_t key, uint64_t flags)
{
	const struct fi_rma_iov remote = { address,
					   datfi_iov_length(message.msg_iov, message.iov_count),
					   key };

	message.rma_iov = &remote;
	message.rma_iov_count = 1;
	if (!(flags & DATFI_INJECT_CALL))
		flags |= datfi_ep_of(fid)->tx.default_flags & ~FI_MATCH_COMPLETE;
	return transfer(fid, &message, flags);
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
	return transfer(ep, message, flags | FI_READ);
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return transfer_to(ep, (struct fi_msg_rma){ iov, desc, count, peer, .context = context },
			   address, key, FI_READ);
}

static ssize_t rma_read(struct fid_ep *ep, void *buffer, size_t length, void *desc, fi_addr_t peer,
			uint64_t address, uint64_t key, void *context)
{
	return rma_readv(ep, &(struct iovec){ buffer, length }, &desc, 1, peer, address, key,
			 context);
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
	return transfer(ep, message, flags | FI_WRITE);
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return transfer_to(ep, (struct fi_msg_rma){ iov, desc, count, peer, .context = context },
			   address, key, FI_WRITE);
}

static ssize_t write_buffer(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			    uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key,
			    void *context, uint64_t flags)
{
	const struct iovec iov = { (void *)buffer, length };

	return transfer_to(
		ep, (struct fi_msg_rma){ &iov, &desc, 1, peer, .context = context, .data = data },
		address, key, flags | FI_WRITE);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return write_buffer(ep, buffer, length, desc, 0, peer, address, key, context, 0);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			     uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key,
			     void *context)
{
	return write_buffer(ep, buffer, length, desc, data, peer, address, key, context,
			    FI_REMOTE_CQ_DATA);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer,
			  uint64_t address, uint64_t key)
{
	return write_buffer(ep, buffer, length, NULL, 0, peer, address, key, NULL,
			    FI_INJECT | DATFI_INJECT_CALL);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t peer, uint64_t address, uint64_t key)
{
	return write_buffer(ep, buffer, length, NULL, data, peer, address, key, NULL,
			    FI_INJECT | DATFI_INJECT_CALL | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma datfi_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
