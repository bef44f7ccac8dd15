/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The initiator's side of fi_atomic(3). An operation goes to the target's provider in as many parts
 * as it takes, and each part is answered.
 */
#include "libfabric/arithmetic.h"
#include "libfabric/post.h"

struct request {
	const struct fi_msg_atomic *message;
	enum datfi_atomic_family family;
	const struct fi_ioc *compare, *result;
	size_t compare_count, result_count;
};

/* The bytes of the target that the part at this offset covers. */
static size_t part_size(const struct datfi_peer *peer, const struct datfi_op *op, size_t offset)
{
	size_t room = peer->terms.payload - sizeof(struct datfi_atomic_part);

	if (op->atomic.part.family == DATFI_COMPARING)
		room /= 2;
	return datfi_min(room - room % DATFI_LARGEST_ELEMENT, op->length - offset);
}

static uint32_t result_cost(const struct datfi_op *op, size_t size)
{
	return datfi_credit_cost(op->ep->domain->terms.window,
				 op->atomic.part.family == DATFI_WRITING ? 0 : size);
}

/* The target has to keep the results that it cannot send yet, so we ask for a window at most. */
static bool post_part(struct datfi_peer *peer, struct datfi_op *op)
{
	struct datfi_atomic_part *part = &op->atomic.part;
	size_t size = part_size(peer, op, op->transferred), vectors = datfi_operand_count(part);
	size_t body_size = sizeof(*part) + vectors * size;
	uint32_t awaited = peer->session.awaited_results + result_cost(op, size);
	struct datfi_buffer *buffer;
	char *operands;

	if (awaited > op->ep->domain->terms.window ||
	    !(buffer = datfi_packet_begin(peer, body_size)))
		return false;
	peer->session.awaited_results = awaited;
	part->offset = (uint32_t)op->transferred;
	datfi_atomic_part_encode(datfi_body(buffer), *part);
	operands = datfi_body(buffer) + sizeof(*part);
	if (vectors > 0)
		datfi_gather_part(operands, op->iov, op->transferred, size);
	if (vectors > 1)
		datfi_gather_part(operands + size, op->atomic.compare, op->transferred, size);
	datfi_packet_post(peer, buffer,
			  (struct datfi_header){ .type = DATFI_ATOMIC, .data = (uint32_t)size },
			  body_size);
	peer->connection.rma_posts++;
	op->transferred += size;
	return true;
}

/* A packet could pass an RDMA read, and a write that has to be posted again after a break. */
static bool post_atomic(struct datfi_peer *peer, struct datfi_op *op)
{
	if (peer->posted_rma)
		return false;
	while (op->transferred < op->length)
		if (!post_part(peer, op))
			return false;
	TAILQ_INSERT_TAIL(&peer->atomics, op, link);
	return true;
}

static void end_atomic(struct datfi_peer *peer UNUSED, struct datfi_op *op, int error)
{
	datfi_op_drop_copy(op);
	datfi_access_complete(op, error);
}

static const struct datfi_stage atomic_stage = { post_atomic, end_atomic, false };

/* The first parts of a long operation are answered while it still heads the queue. */
static struct datfi_op *oldest_unanswered(const struct datfi_peer *peer)
{
	struct datfi_op *op = TAILQ_FIRST(&peer->atomics);

	if (!op)
		op = TAILQ_FIRST(&peer->queues[DATFI_ACCESSES]);
	return op && op->stage == &atomic_stage && op->atomic.answered < op->transferred ? op
											 : NULL;
}

int datfi_result_arrived(struct datfi_peer *peer, const struct datfi_packet *packet)
{
	struct datfi_op *op = oldest_unanswered(peer);
	int error = (int)packet->header.data;
	size_t size;

	if (!op)
		return -FI_EIO;
	size = part_size(peer, op, op->atomic.answered);
	if (packet->body_size != (error || op->atomic.part.family == DATFI_WRITING ? 0 : size))
		return -FI_EIO;
	datfi_scatter_part(op->atomic.result, op->atomic.answered, packet->body, packet->body_size);
	op->atomic.answered += size;
	peer->session.awaited_results -= result_cost(op, size);
	if (error)
		op->error = error;
	if (op->atomic.answered == op->length) {
		TAILQ_REMOVE(&peer->atomics, op, link);
		end_atomic(peer, op, op->error);
	}
	return 0;
}

/* Returns the most elements for one call, or 0 if the operation is not supported. */
static size_t element_limit(enum fi_datatype datatype, enum fi_op op,
			    enum datfi_atomic_family family)
{
	return datfi_atomic_is_valid(datatype, op, family)
		       ? DATFI_ATOMIC_SIZE / datfi_datatype_size(datatype)
		       : 0;
}

static uint64_t element_count(const struct fi_ioc *ioc, size_t count)
{
	uint64_t elements = 0;

	for (size_t i = 0; i < count; i++)
		elements += datfi_min(ioc[i].count, DATFI_ATOMIC_SIZE + 1);
	return elements;
}

/* FI_ATOMIC_READ has no operands to count. */
static uint64_t request_count(const struct request *request)
{
	return request->message->op == FI_ATOMIC_READ
		       ? element_count(request->result, request->result_count)
		       : element_count(request->message->msg_iov, request->message->iov_count);
}

static int check(const struct request *request, uint64_t flags)
{
	const struct fi_msg_atomic *message = request->message;
	size_t limit = element_limit(message->datatype, message->op, request->family);
	uint64_t count;

	if (!limit)
		return -FI_EOPNOTSUPP;
	if (flags & FI_REMOTE_CQ_DATA)
		return -FI_EBADFLAGS;
	if (message->iov_count > DATFI_IOV_LIMIT || request->result_count > DATFI_IOV_LIMIT ||
	    request->compare_count > DATFI_IOV_LIMIT || message->rma_iov_count != 1)
		return -FI_EINVAL;
	count = request_count(request);
	if (count > limit || ((flags & DATFI_INJECT_CALL) &&
			      count * datfi_datatype_size(message->datatype) > DATFI_INJECT_SIZE))
		return -FI_EMSGSIZE;
	if (!count || count > message->rma_iov->count ||
	    (request->family >= DATFI_FETCHING &&
	     element_count(request->result, request->result_count) < count) ||
	    (request->family == DATFI_COMPARING &&
	     element_count(request->compare, request->compare_count) != count))
		return -FI_EINVAL;
	if (message->rma_iov->addr % datfi_datatype_alignment(message->datatype)) {
		datfi_warn(FI_LOG_EP_DATA, "the target of an atomic operation is not aligned\n");
		return -FI_EINVAL;
	}
	return 0;
}

static void to_iov(struct iovec *iov, const struct fi_ioc *ioc, size_t count, size_t size)
{
	for (size_t i = 0; i < count; i++)
		iov[i] = (struct iovec){ ioc[i].addr, ioc[i].count * size };
}

static void describe(struct datfi_op *op, const struct request *request)
{
	const struct fi_msg_atomic *message = request->message;
	size_t size = datfi_datatype_size(message->datatype);

	op->length = (size_t)request_count(request) * size;
	op->iov_count = message->op == FI_ATOMIC_READ ? 0 : message->iov_count;
	to_iov(op->iov, message->msg_iov, op->iov_count, size);
	to_iov(op->atomic.compare, request->compare, request->compare_count, size);
	to_iov(op->atomic.result, request->result, request->result_count, size);
	op->atomic.part = (struct datfi_atomic_part){ .address = message->rma_iov->addr,
						      .key = (uint32_t)message->rma_iov->key,
						      .length = (uint32_t)op->length,
						      .datatype = (uint8_t)message->datatype,
						      .op = (uint8_t)message->op,
						      .family = (uint8_t)request->family };
	op->atomic.answered = 0;
	op->stage = &atomic_stage;
}

/* Short operands are always copied, so that they may lie on the caller's stack. */
static int submit(struct datfi_ep *ep, const struct request *request, uint64_t flags)
{
	const struct fi_msg_atomic *message = request->message;
	int result = check(request, flags);
	struct datfi_op *op;

	flags |= FI_ATOMIC | (request->family == DATFI_WRITING ? FI_WRITE : FI_READ);
	if (!result)
		result = datfi_access_begin(ep, message->addr, message->context, flags, &op);
	if (result)
		return result;
	describe(op, request);
	if (op->iov_count && (op->length <= DATFI_INJECT_SIZE || (flags & FI_INJECT)))
		result = datfi_op_hold_copy(
			op, request->family == DATFI_COMPARING ? op->atomic.compare : NULL);
	if (result)
		datfi_op_free(op);
	else
		datfi_access_submit(op);
	return result;
}

static ssize_t start(struct fid_ep *fid, const struct request *request, uint64_t flags)
{
	struct datfi_ep *ep = datfi_ep_of(fid);
	int result;

	if (!(flags & DATFI_INJECT_CALL))
		flags |= ep->tx.forced_flags;
	datfi_lock(ep->domain);
	result = submit(ep, request, flags);
	datfi_unlock(ep->domain);
	return result;
}

/* For the calls that take an address and a key in place of a message. */
static ssize_t start_at(struct fid_ep *ep, struct fi_msg_atomic message, struct request request,
			uint64_t address, uint64_t key, uint64_t flags)
{
	message.rma_iov = &(struct fi_rma_ioc){ address, SIZE_MAX, key };
	message.rma_iov_count = 1;
	request.message = &message;
	if (!(flags & DATFI_INJECT_CALL))
		flags |= datfi_ep_of(ep)->tx.default_flags & ~FI_MATCH_COMPLETE;
	return start(ep, &request, flags);
}

static struct fi_msg_atomic message_of(const struct fi_ioc *ioc, size_t count, fi_addr_t peer,
				       enum fi_datatype datatype, enum fi_op op, void *context)
{
	return (struct fi_msg_atomic){ .msg_iov = ioc,
				       .iov_count = count,
				       .addr = peer,
				       .datatype = datatype,
				       .op = op,
				       .context = context };
}

static ssize_t atomic_writev(struct fid_ep *ep, const struct fi_ioc *ioc, void **desc UNUSED,
			     size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			     enum fi_datatype datatype, enum fi_op op, void *context)
{
	return start_at(ep, message_of(ioc, count, peer, datatype, op, context),
			(struct request){ .family = DATFI_WRITING }, address, key, 0);
}

static ssize_t atomic_write(struct fid_ep *ep, const void *buffer, size_t count, void *desc UNUSED,
			    fi_addr_t peer, uint64_t address, uint64_t key,
			    enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_writev(ep, &(struct fi_ioc){ (void *)buffer, count }, NULL, 1, peer, address,
			     key, datatype, op, context);
}

static ssize_t atomic_writemsg(struct fid_ep *ep, const struct fi_msg_atomic *message,
			       uint64_t flags)
{
	return start(ep, &(struct request){ .message = message, .family = DATFI_WRITING }, flags);
}

static ssize_t atomic_inject(struct fid_ep *ep, const void *buffer, size_t count, fi_addr_t peer,
			     uint64_t address, uint64_t key, enum fi_datatype datatype,
			     enum fi_op op)
{
	const struct fi_ioc ioc = { (void *)buffer, count };

	return start_at(ep, message_of(&ioc, 1, peer, datatype, op, NULL),
			(struct request){ .family = DATFI_WRITING }, address, key,
			DATFI_INJECT_CALL);
}

static ssize_t atomic_readwritev(struct fid_ep *ep, const struct fi_ioc *ioc, void **desc UNUSED,
				 size_t count, struct fi_ioc *result, void **result_desc UNUSED,
				 size_t result_count, fi_addr_t peer, uint64_t address,
				 uint64_t key, enum fi_datatype datatype, enum fi_op op,
				 void *context)
{
	return start_at(ep, message_of(ioc, count, peer, datatype, op, context),
			(struct request){ NULL, DATFI_FETCHING, NULL, result, 0, result_count },
			address, key, 0);
}

static ssize_t atomic_readwrite(struct fid_ep *ep, const void *buffer, size_t count,
				void *desc UNUSED, void *result, void *result_desc UNUSED,
				fi_addr_t peer, uint64_t address, uint64_t key,
				enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_readwritev(ep, &(struct fi_ioc){ (void *)buffer, count }, NULL, 1,
				 &(struct fi_ioc){ result, count }, NULL, 1, peer, address, key,
				 datatype, op, context);
}

static ssize_t atomic_readwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *message,
				   struct fi_ioc *result, void **result_desc UNUSED,
				   size_t result_count, uint64_t flags)
{
	return start(ep,
		     &(struct request){ message, DATFI_FETCHING, NULL, result, 0, result_count },
		     flags);
}

static ssize_t atomic_compwritev(struct fid_ep *ep, const struct fi_ioc *ioc, void **desc UNUSED,
				 size_t count, const struct fi_ioc *compare,
				 void **compare_desc UNUSED, size_t compare_count,
				 struct fi_ioc *result, void **result_desc UNUSED,
				 size_t result_count, fi_addr_t peer, uint64_t address,
				 uint64_t key, enum fi_datatype datatype, enum fi_op op,
				 void *context)
{
	return start_at(ep, message_of(ioc, count, peer, datatype, op, context),
			(struct request){ NULL, DATFI_COMPARING, compare, result, compare_count,
					  result_count },
			address, key, 0);
}

static ssize_t atomic_compwrite(struct fid_ep *ep, const void *buffer, size_t count,
				void *desc UNUSED, const void *compare, void *compare_desc UNUSED,
				void *result, void *result_desc UNUSED, fi_addr_t peer,
				uint64_t address, uint64_t key, enum fi_datatype datatype,
				enum fi_op op, void *context)
{
	return atomic_compwritev(ep, &(struct fi_ioc){ (void *)buffer, count }, NULL, 1,
				 &(struct fi_ioc){ (void *)compare, count }, NULL, 1,
				 &(struct fi_ioc){ result, count }, NULL, 1, peer, address, key,
				 datatype, op, context);
}

static ssize_t atomic_compwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *message,
				   const struct fi_ioc *compare, void **compare_desc UNUSED,
				   size_t compare_count, struct fi_ioc *result,
				   void **result_desc UNUSED, size_t result_count, uint64_t flags)
{
	return start(ep,
		     &(struct request){ message, DATFI_COMPARING, compare, result, compare_count,
					result_count },
		     flags);
}

static int report_limit(enum fi_datatype datatype, enum fi_op op, enum datfi_atomic_family family,
			size_t *count)
{
	size_t limit = element_limit(datatype, op, family);

	if (!limit)
		return -FI_EOPNOTSUPP;
	if (count)
		*count = limit;
	return 0;
}

static int atomic_writevalid(struct fid_ep *ep UNUSED, enum fi_datatype datatype, enum fi_op op,
			     size_t *count)
{
	return report_limit(datatype, op, DATFI_WRITING, count);
}

static int atomic_readwritevalid(struct fid_ep *ep UNUSED, enum fi_datatype datatype, enum fi_op op,
				 size_t *count)
{
	return report_limit(datatype, op, DATFI_FETCHING, count);
}

static int atomic_compwritevalid(struct fid_ep *ep UNUSED, enum fi_datatype datatype, enum fi_op op,
				 size_t *count)
{
	return report_limit(datatype, op, DATFI_COMPARING, count);
}

int datfi_query_atomic(struct fid_domain *domain UNUSED, enum fi_datatype datatype, enum fi_op op,
		       struct fi_atomic_attr *attr, uint64_t flags)
{
	enum datfi_atomic_family family = flags == FI_COMPARE_ATOMIC ? DATFI_COMPARING
					  : flags		     ? DATFI_FETCHING
								     : DATFI_WRITING;
	int result;

	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return -FI_EBADFLAGS;
	result = report_limit(datatype, op, family, attr ? &attr->count : NULL);
	if (!result && attr)
		attr->size = datfi_datatype_size(datatype);
	return result;
}

struct fi_ops_atomic datfi_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_readwrite,
	.readwritev = atomic_readwritev,
	.readwritemsg = atomic_readwritemsg,
	.compwrite = atomic_compwrite,
	.compwritev = atomic_compwritev,
	.compwritemsg = atomic_compwritemsg,
	.writevalid = atomic_writevalid,
	.readwritevalid = atomic_readwritevalid,
	.compwritevalid = atomic_compwritevalid,
};
