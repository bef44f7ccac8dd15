/* SPDX-License-Identifier: BSD-2-Clause */
/* dat_extension_op: atomics, immediate data and datagrams, and the way to the other extensions. */
#include <dat2/dat_dapl_extensions.h>

#include "dapl/common/post.h"

#define ATOMIC_SIZE sizeof(uint64_t)

static DAT_RETURN post_atomic(struct dapl_ep *ep, enum dapl_op op, va_list arguments)
{
	struct dapl_post post = {
		.op = op, .iov.count = 1, .max_segments = 1, .max_length = UINT32_MAX
	};
	uint64_t compare_or_add = va_arg(arguments, DAT_UINT64);
	uint64_t swap = op == DAPL_OP_COMPARE_SWAP ? va_arg(arguments, DAT_UINT64) : 0;
	const DAT_RMR_TRIPLET *remote;
	struct dapl_work *work;
	DAT_RETURN result;

	post.iov.triplets = va_arg(arguments, DAT_LMR_TRIPLET *);
	post.cookie = va_arg(arguments, DAT_DTO_COOKIE);
	remote = va_arg(arguments, DAT_RMR_TRIPLET *);
	post.flags = va_arg(arguments, unsigned int);
	if (!(ep->object.ia->features & DAPL_CAN_ATOMICS))
		return DAPL_NOT_SUPPORTED;
	if (!remote || remote->virtual_address % ATOMIC_SIZE)
		return dapl_bad_argument(op == DAPL_OP_COMPARE_SWAP ? 6 : 5);
	result = dapl_request_prepare(ep, &post, &work);
	if (result)
		return result;
	if (work->length < ATOMIC_SIZE || remote->segment_length < ATOMIC_SIZE) {
		dapl_pool_give(&work->node);
		return DAPL_LENGTH_ERROR;
	}
	dapl_work_trim(work, ATOMIC_SIZE);
	dapl_work_aim(work, remote);
	work->atomic.compare_or_add = compare_or_add;
	work->atomic.swap = swap;
	ep->record->ep.counters[op == DAPL_OP_FETCH_ADD ? DCNT_EP_POST_FETCH_ADD
							: DCNT_EP_POST_CMP_SWAP]++;
	dapl_request_submit(ep, ep->conn, work);
	return DAT_SUCCESS;
}

static DAT_RETURN post_write_immediate(struct dapl_ep *ep, va_list arguments)
{
	struct dapl_post post = { .op = DAPL_OP_WRITE_IMMEDIATE };
	const DAT_RMR_TRIPLET *remote;
	struct dapl_work *work;
	uint32_t immediate;
	DAT_RETURN result;

	post.iov.count = va_arg(arguments, DAT_COUNT);
	post.iov.triplets = va_arg(arguments, DAT_LMR_TRIPLET *);
	post.cookie = va_arg(arguments, DAT_DTO_COOKIE);
	remote = va_arg(arguments, DAT_RMR_TRIPLET *);
	immediate = va_arg(arguments, DAT_UINT32);
	post.flags = va_arg(arguments, unsigned int);
	if (!(ep->object.ia->features & DAPL_CAN_IMMEDIATE))
		return DAPL_NOT_SUPPORTED;
	result = dapl_write_prepare(ep, &post, remote, &work);
	if (result)
		return result;
	work->immediate = immediate;
	dapl_ep_count(ep, DCNT_EP_POST_WRITE_IMM, work->length);
	dapl_request_submit(ep, ep->conn, work);
	return DAT_SUCCESS;
}

static struct dapl_conn *find_path(const struct dapl_ep *ep, const DAT_IB_ADDR_HANDLE *address)
{
	struct dapl_conn *path =
		address ? dapl_group_lookup(ep->object.group, address->ah, DAPL_AH) : NULL;

	return path && path->ep == ep && path->state != DAPL_CONN_OPENING ? path : NULL;
}

static DAT_RETURN post_datagram(struct dapl_ep *ep, va_list arguments)
{
	struct dapl_post post = { .op = DAPL_OP_SEND_DATAGRAM,
				  .max_segments = ep->attr.max_request_iov,
				  .max_length = ep->object.ia->datagram_size };
	struct dapl_conn *path;
	struct dapl_work *work;
	DAT_RETURN result;

	post.iov.count = va_arg(arguments, DAT_COUNT);
	post.iov.triplets = va_arg(arguments, DAT_LMR_TRIPLET *);
	path = find_path(ep, va_arg(arguments, DAT_IB_ADDR_HANDLE *));
	post.cookie = va_arg(arguments, DAT_DTO_COOKIE);
	post.flags = va_arg(arguments, unsigned int);
	result = dapl_request_prepare(ep, &post, &work);
	if (result)
		return result;
	if (!path && ep->state != DAT_EP_STATE_DISCONNECTED) {
		dapl_pool_give(&work->node);
		return dapl_bad_argument(4);
	}
	work->path = path;
	dapl_ep_count(ep, DCNT_EP_POST_SEND_UD, work->length);
	if (path && path->state == DAPL_CONN_ENDED) {
		dapl_queue_push(&ep->requests, &work->node);
		dapl_request_done(ep, work, DAT_DTO_SUCCESS);
	} else {
		dapl_request_submit(ep, path, work);
	}
	return DAT_SUCCESS;
}

static DAT_RETURN free_address_handle(struct dapl_ep *ep, va_list arguments)
{
	struct dapl_conn *path = find_path(ep, va_arg(arguments, DAT_IB_ADDR_HANDLE *));

	if (!path)
		return dapl_bad_argument(2);
	dapl_conn_free_path_handle(path);
	return DAT_SUCCESS;
}

static DAT_RETURN endpoint_op(struct dapl_ep *ep, DAT_EXTENDED_OP op, va_list arguments)
{
	switch (op) {
	case DAT_IB_FETCH_AND_ADD_OP:
		return post_atomic(ep, DAPL_OP_FETCH_ADD, arguments);
	case DAT_IB_CMP_AND_SWAP_OP:
		return post_atomic(ep, DAPL_OP_COMPARE_SWAP, arguments);
	case DAT_IB_RDMA_WRITE_IMMED_OP:
		return post_write_immediate(ep, arguments);
	case DAT_IB_UD_SEND_OP:
		return post_datagram(ep, arguments);
	case DAT_IB_UD_AH_FREE_OP:
		return free_address_handle(ep, arguments);
	case DAT_DAPL_EP_STOP_COPIES_OP:
		return dapl_ops.stop_copies(&ep->object)
			       ? DAPL_ERROR(DAT_TIMEOUT_EXPIRED, DAT_NO_SUBTYPE)
			       : DAT_SUCCESS;
	default:
		/*
		 * There is no separate CM object to free: the address handle owns the whole path.
		 */
		return ep->datagram ? DAT_SUCCESS : DAPL_NOT_SUPPORTED;
	}
}

/*
 * Queries an IA that is not open. Our registry answers that itself, but the reference registry
 * passes it to the provider, with the IA's name in place of a handle.
 */
static DAT_RETURN open_query(DAT_NAME_PTR name, va_list arguments)
{
	DAT_IA_HANDLE *handle = va_arg(arguments, DAT_IA_HANDLE *);
	DAT_IA_ATTR_MASK ia_mask = va_arg(arguments, DAT_IA_ATTR_MASK);
	DAT_IA_ATTR *ia_attr = va_arg(arguments, DAT_IA_ATTR *);
	DAT_PROVIDER_ATTR_MASK provider_mask = va_arg(arguments, DAT_PROVIDER_ATTR_MASK);
	DAT_PROVIDER_ATTR *provider_attr = va_arg(arguments, DAT_PROVIDER_ATTR *);
	DAT_EVD_HANDLE no_evd = DAT_EVD_ASYNC_EXISTS;
	DAT_RETURN result = handle ? dapl_ia_open(name, 0, &no_evd, handle) : dapl_bad_argument(2);

	if (result)
		return result;
	result = dapl_ia_query(*handle, NULL, ia_mask, ia_attr, provider_mask, provider_attr);
	if (result)
		dapl_ia_close(*handle, DAT_CLOSE_ABRUPT_FLAG);
	return result;
}

DAT_RETURN dapl_handle_extendedop(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments)
{
	struct dapl_ep *ep;

	switch (op) {
	case DAT_IB_FETCH_AND_ADD_OP:
	case DAT_IB_CMP_AND_SWAP_OP:
	case DAT_IB_RDMA_WRITE_IMMED_OP:
	case DAT_IB_UD_SEND_OP:
	case DAT_IB_UD_AH_FREE_OP:
	case DAT_IB_UD_CM_FREE_OP:
	case DAT_DAPL_EP_STOP_COPIES_OP:
		ep = dapl_data_begin(handle, DAPL_EP);
		if (!ep)
			return dapl_bad_handle(DAPL_EP);
		return dapl_data_end(ep->object.group, endpoint_op(ep, op, arguments));
	case DAT_IB_QUERY_COUNTERS_OP:
	case DAT_IB_PRINT_COUNTERS_OP:
	case DAT_IB_START_COUNTERS_OP:
	case DAT_IB_STOP_COUNTERS_OP:
		return dapl_counters_op(handle, op, arguments);
	case DAT_IB_OPEN_QUERY_OP:
		return open_query(handle, arguments);
	case DAT_IB_CLOSE_QUERY_OP:
		return dapl_ia_close(handle, DAT_CLOSE_ABRUPT_FLAG);
	case DAT_DAPL_EVD_DEQUEUE_BATCH_OP:
		return dapl_evd_dequeue_batch(handle, arguments);
	case DAT_DAPL_SRQ_TAKE_NEWEST_OP:
		return dapl_srq_take_newest(handle);
	case DAT_DAPL_LMR_ALLOC_OP:
		return dapl_lmr_alloc(handle, arguments);
	default:
		if (dapl_kind_of(handle) == DAPL_FREE_SLOT)
			return dapl_bad_handle(DAPL_FREE_SLOT);
		return DAPL_ERROR(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE);
	}
}
