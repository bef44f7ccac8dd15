/* SPDX-License-Identifier: BSD-2-Clause */
/* Making, querying, changing and freeing endpoints. */
#include <stdlib.h>
#include <string.h>

#include "dapl/common/post.h"

#define DEFAULT_DTOS 64
#define DEFAULT_SEGMENTS 4
#define DEFAULT_READS 4
#define QUIET_FLAGS (DAT_COMPLETION_UNSIGNALLED_FLAG | DAT_COMPLETION_SOLICITED_WAIT_FLAG)
#define MODIFIABLE_FIELDS                                                                          \
	(DAT_EP_FIELD_PZ_HANDLE | DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_REQUEST_EVD_HANDLE | \
	 DAT_EP_FIELD_CONNECT_EVD_HANDLE | DAT_EP_FIELD_EP_ATTR_ALL)

/* What the consumer chooses for an endpoint. */
struct setup {
	struct dapl_pz *pz;
	struct dapl_evd *recv_evd, *request_evd, *connect_evd;
	DAT_EP_ATTR attr;
};

void dapl_ep_set_state(struct dapl_ep *ep, DAT_EP_STATE state)
{
	dapl_assert_group_locked(ep->object.group);
	DAPL_TRACE(state, ep->object.handle, ep->state, state);
	dapl_log(DAPL_LOG_EP, "EP %p: state %d, after %d", ep->object.handle, state, ep->state);
	ep->state = state;
	ep->record->ep.state = state;
}

void dapl_ep_change_state(struct dapl_ep *ep, DAT_EP_STATE state)
{
	dapl_group_lock(ep->object.group);
	dapl_ep_set_state(ep, state);
	dapl_group_unlock(ep->object.group);
}

void dapl_ep_set_peer(struct dapl_ep *ep, const union dapl_address *peer)
{
	ep->peer = *peer;
	ep->record->ep.peer = *peer;
}

DAT_RETURN_SUBTYPE dapl_ep_state_subtype(const struct dapl_ep *ep)
{
	static const DAT_RETURN_SUBTYPE subtypes[] = {
		[DAT_EP_STATE_UNCONNECTED] = DAT_INVALID_STATE_EP_UNCONNECTED,
		[DAT_EP_STATE_RESERVED] = DAT_INVALID_STATE_EP_RESERVED,
		[DAT_EP_STATE_PASSIVE_CONNECTION_PENDING] = DAT_INVALID_STATE_EP_PASSCONNPENDING,
		[DAT_EP_STATE_ACTIVE_CONNECTION_PENDING] = DAT_INVALID_STATE_EP_ACTCONNPENDING,
		[DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING] = DAT_INVALID_STATE_EP_TENTCONNPENDING,
		[DAT_EP_STATE_CONNECTED] = DAT_INVALID_STATE_EP_CONNECTED,
		[DAT_EP_STATE_DISCONNECT_PENDING] = DAT_INVALID_STATE_EP_DISCPENDING,
		[DAT_EP_STATE_DISCONNECTED] = DAT_INVALID_STATE_EP_DISCONNECTED,
		[DAT_EP_STATE_COMPLETION_PENDING] = DAT_INVALID_STATE_EP_COMPLPENDING,
	};

	return subtypes[ep->state];
}

static DAT_COUNT lesser(DAT_COUNT a, DAT_COUNT b)
{
	return a < b ? a : b;
}

static DAT_COUNT greater(DAT_COUNT a, DAT_COUNT b)
{
	return a > b ? a : b;
}

static DAT_EP_ATTR default_attributes(const DAT_IA_ATTR *limits)
{
	return (DAT_EP_ATTR){
		.service_type = DAT_SERVICE_TYPE_RC,
		.max_message_size = limits->max_message_size,
		.max_rdma_size = limits->max_rdma_size,
		.max_recv_dtos = lesser(DEFAULT_DTOS, limits->max_dto_per_ep),
		.max_request_dtos = lesser(DEFAULT_DTOS, limits->max_dto_per_ep),
		.max_recv_iov = lesser(DEFAULT_SEGMENTS, limits->max_iov_segments_per_dto),
		.max_request_iov = lesser(DEFAULT_SEGMENTS, limits->max_iov_segments_per_dto),
		.max_rdma_read_in = lesser(DEFAULT_READS, limits->max_rdma_read_per_ep_in),
		.max_rdma_read_out = lesser(DEFAULT_READS, limits->max_rdma_read_per_ep_out),
		.srq_soft_hw = DAT_HW_DEFAULT,
		.max_rdma_read_iov =
			lesser(DEFAULT_SEGMENTS, limits->max_iov_segments_per_rdma_read),
		.max_rdma_write_iov =
			lesser(DEFAULT_SEGMENTS, limits->max_iov_segments_per_rdma_write),
	};
}

static bool is_datagram(const DAT_EP_ATTR *attr)
{
	return (int)attr->service_type == DAT_IB_SERVICE_TYPE_UD;
}

static bool within(const char *name, long long value, long long most)
{
	if (value >= 0 && value <= most)
		return true;
	dapl_log(DAPL_LOG_ERROR, "endpoint attribute %s is %lld, but this IA allows 0 to %lld",
		 name, value, most);
	return false;
}

static DAT_RETURN check_attributes(const struct dapl_ia *ia, const DAT_EP_ATTR *attr, int position)
{
	const DAT_IA_ATTR *limits = &ia->attr;

	if (is_datagram(attr) && !(ia->features & DAPL_CAN_DATAGRAMS))
		return DAPL_NOT_SUPPORTED;
	if ((attr->service_type != DAT_SERVICE_TYPE_RC && !is_datagram(attr)) ||
	    (attr->qos & ~DAPL_ALL_QOS) ||
	    (((attr->recv_completion_flags & ~DAT_DAPL_COMPLETION_PATIENT_FLAG) |
	      attr->request_completion_flags) &
	     ~DAPL_ALL_COMPLETION_FLAGS))
		return dapl_bad_argument(position);
#define WITHIN(member, limit) within(#member, attr->member, limits->limit)
	if (WITHIN(max_message_size, max_message_size) && WITHIN(max_rdma_size, max_rdma_size) &&
	    WITHIN(max_recv_dtos, max_dto_per_ep) && WITHIN(max_request_dtos, max_dto_per_ep) &&
	    WITHIN(max_recv_iov, max_iov_segments_per_dto) &&
	    WITHIN(max_request_iov, max_iov_segments_per_dto) &&
	    WITHIN(max_rdma_read_in, max_rdma_read_per_ep_in) &&
	    WITHIN(max_rdma_read_out, max_rdma_read_per_ep_out))
		return DAT_SUCCESS;
#undef WITHIN
	return dapl_bad_argument(position);
}

/* The reference ignores the RDMA segment counts, so one that the IA cannot meet was never set. */
static DAT_COUNT rdma_segments(DAT_COUNT asked, DAT_COUNT of_requests, DAT_COUNT limit)
{
	return asked > of_requests && asked <= limit ? asked : lesser(of_requests, limit);
}

static void settle_attributes(DAT_EP_ATTR *attr, const DAT_IA_ATTR *limits)
{
	attr->max_recv_iov = greater(attr->max_recv_iov, 1);
	attr->max_request_iov = greater(attr->max_request_iov, 1);
	attr->max_rdma_read_iov = rdma_segments(attr->max_rdma_read_iov, attr->max_request_iov,
						limits->max_iov_segments_per_rdma_read);
	attr->max_rdma_write_iov = rdma_segments(attr->max_rdma_write_iov, attr->max_request_iov,
						 limits->max_iov_segments_per_rdma_write);
	attr->ep_transport_specific_count = 0;
	attr->ep_transport_specific = NULL;
	attr->ep_provider_specific_count = 0;
	attr->ep_provider_specific = NULL;
}

static bool find_evd(const struct dapl_ia *ia, DAT_EVD_HANDLE handle, DAT_EVD_FLAGS stream,
		     struct dapl_evd **evd)
{
	*evd = dapl_lookup(ia, handle, DAPL_EVD);
	return !handle || (*evd && ((*evd)->flags & stream));
}

/* Only an endpoint that the provider makes may be without a zone. */
static DAT_RETURN resolve(const struct dapl_ia *ia, const DAT_EP_PARAM *param, bool needs_zone,
			  int attr_position, struct setup *setup)
{
	DAT_RETURN result;

	setup->pz = dapl_lookup(ia, param->pz_handle, DAPL_PZ);
	if (!setup->pz && (needs_zone || param->pz_handle))
		return dapl_bad_handle(DAPL_PZ);
	if (!find_evd(ia, param->recv_evd_handle, DAT_EVD_DTO_FLAG, &setup->recv_evd))
		return DAPL_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EVD_RECV);
	if (!find_evd(ia, param->request_evd_handle, DAT_EVD_DTO_FLAG, &setup->request_evd))
		return DAPL_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EVD_REQUEST);
	if (!find_evd(ia, param->connect_evd_handle, DAT_EVD_CONNECTION_FLAG, &setup->connect_evd))
		return DAPL_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EVD_CONN);
	setup->attr = param->ep_attr;
	result = check_attributes(ia, &setup->attr, attr_position);
	settle_attributes(&setup->attr, &ia->attr);
	return result;
}

static void use_evd(struct dapl_evd *evd, DAT_COMPLETION_FLAGS flags, int change)
{
	if (!evd)
		return;
	evd->users += (unsigned int)change;
	if (flags & QUIET_FLAGS)
		evd->quiet_users += (unsigned int)change;
}

/* Both locks. */
static void use_evds(struct dapl_ep *ep, int change)
{
	use_evd(ep->recv_evd, ep->attr.recv_completion_flags, change);
	use_evd(ep->request_evd, ep->attr.request_completion_flags, change);
	use_evd(ep->connect_evd, DAT_COMPLETION_DEFAULT_FLAG, change);
	if (ep->connect_evd)
		ep->connect_evd->connect_users += (unsigned int)change;
}

/* Both locks. Receives that are posted already move to the new pool. */
static DAT_RETURN move_recvs(struct dapl_ep *ep, const struct setup *setup, struct dapl_pool *pool)
{
	struct dapl_queue moved = { 0 };

	for (struct dapl_node *node = ep->posted_recvs.head; node; node = node->next) {
		const struct dapl_work *work = dapl_work_of(node);
		struct dapl_node *copy = dapl_pool_take(pool);

		if (!copy || work->segment_count > setup->attr.max_recv_iov || setup->pz != ep->pz)
			return DAPL_BAD_STATE(DAT_INVALID_STATE_EP_NOTREADY);
		memcpy(copy, work, dapl_work_size(work->segment_count));
		copy->pool = pool;
		dapl_queue_push(&moved, copy);
	}
	ep->posted_recvs = moved;
	return DAT_SUCCESS;
}

/* Merges the groups that the endpoint's transfers will link. NULL if there are none. */
static struct dapl_group *unite(const struct setup *setup, const struct dapl_srq *srq)
{
	struct dapl_group *group = dapl_zone_group(setup->pz);

	group = dapl_group_merge(group, dapl_group_of(srq));
	group = dapl_group_merge(group, dapl_group_of(setup->recv_evd));
	return dapl_group_merge(group, dapl_group_of(setup->request_evd));
}

/* Both locks. */
static void adopt_setup(struct dapl_ep *ep, const struct setup *setup)
{
	const DAT_EP_ATTR *attr = &setup->attr;

	use_evds(ep, -1);
	ep->pz = setup->pz;
	ep->recv_evd = setup->recv_evd;
	ep->request_evd = setup->request_evd;
	ep->connect_evd = setup->connect_evd;
	/* Consumers that want no watermark leave it 0, and without an SRQ leave anything in it. */
	if (ep->srq && attr->srq_soft_hw > 0 && attr->srq_soft_hw != ep->attr.srq_soft_hw) {
		ep->soft_watermark = attr->srq_soft_hw;
		ep->has_watermark = true;
	}
	ep->attr = *attr;
	ep->datagram = is_datagram(attr);
	ep->record->ep.datagram = ep->datagram;
	use_evds(ep, 1);
}

/* The pool that is not kept goes, once the EVDs of the endpoint's former group are done with it. */
static void replace_pool(struct dapl_ep *ep, struct dapl_pool **kept, struct dapl_pool *fresh,
			 bool replace)
{
	dapl_pool_disown(ep->object.ia, replace ? *kept : fresh);
	if (replace)
		*kept = fresh;
}

/* Control lock alone. An event's private data lasts until the endpoint's next connection. */
static void retain_private_data(struct dapl_ep *ep, struct dapl_pool *notices)
{
	if (!notices || !notices->capacity)
		return;
	dapl_pool_release(ep->former_notices);
	dapl_pool_retain(notices);
	ep->former_notices = notices;
}

/*
 * Control lock alone. The endpoint has no connection. It moves to the group of its new EVDs, with
 * new pools, as nodes of the old ones may wait on its former EVDs. On failure it is unchanged.
 */
static DAT_RETURN apply(struct dapl_ep *ep, const struct setup *setup)
{
	const DAT_EP_ATTR *attr = &setup->attr;
	DAT_COUNT segments = greater(attr->max_request_iov,
				     greater(attr->max_rdma_read_iov, attr->max_rdma_write_iov));
	struct dapl_pool *requests =
		dapl_pool_create(dapl_work_size(segments), (uint32_t)attr->max_request_dtos, true);
	struct dapl_pool *recvs =
		dapl_pool_create(dapl_work_size(attr->max_recv_iov),
				 ep->srq ? 0 : (uint32_t)attr->max_recv_dtos, true);
	struct dapl_pool *notices =
		dapl_pool_create(sizeof(struct dapl_notice) + DAPL_MAX_PRIVATE_DATA, 0, false);
	struct dapl_group *to = unite(setup, ep->srq), *from, *former_notice_group;
	struct dapl_pool *former_notices = ep->notices;
	struct dapl_pz *former_pz = ep->pz;
	DAT_RETURN result;

	to = to ? to : ep->object.group;
	if (setup->connect_evd)
		dapl_group_reach_evd(to, setup->connect_evd);
	from = ep->object.group;
	former_notice_group = dapl_notice_group(ep);
	dapl_group_lock_both(from, to);
	result = requests && recvs && notices ? move_recvs(ep, setup, recvs) : DAPL_NO_MEMORY;
	if (!result) {
		adopt_setup(ep, setup);
		ep->max_request_segments = segments;
		dapl_group_move(&ep->object, to);
	}
	replace_pool(ep, &ep->request_pool, requests, !result);
	replace_pool(ep, &ep->recv_pool, recvs, !result);
	if (!result)
		ep->notices = notices;
	dapl_group_unlock_both(from, to);
	dapl_pool_orphan(former_notice_group, result ? notices : former_notices);
	if (!result)
		retain_private_data(ep, former_notices);
	if (ep->pz)
		dapl_pz_add_users(ep->pz, 1);
	if (former_pz)
		dapl_pz_add_users(former_pz, -1);
	return result;
}

/* Control lock alone. */
static void release(struct dapl_ep *ep)
{
	struct dapl_ia *ia = ep->object.ia;

	dapl_group_lock(ep->object.group);
	use_evds(ep, -1);
	dapl_pool_disown(ia, ep->request_pool);
	dapl_pool_disown(ia, ep->recv_pool);
	dapl_group_unlock(ep->object.group);
	dapl_pool_orphan(dapl_notice_group(ep), ep->notices);
	dapl_pool_release(ep->former_notices);
	dapl_ia_lock(ia);
	dapl_record_give(&ia->records, ep->record);
	dapl_ia_unlock(ia);
	if (ep->pz)
		dapl_pz_add_users(ep->pz, -1);
	if (ep->srq)
		ep->srq->users--;
	dapl_group_leave(&ep->object);
	free(ep);
}

static DAT_RETURN make(struct dapl_ia *ia, const struct setup *setup, struct dapl_srq *srq,
		       struct dapl_ep **made)
{
	struct dapl_ep *ep;
	DAT_RETURN result;

	if (ia->counts[DAPL_EP] >= ia->attr.max_eps)
		return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEP);
	ep = dapl_allocate_apart(sizeof(*ep));
	if (!ep || !dapl_group_enter(ia, &ep->object, unite(setup, srq))) {
		free(ep);
		return DAPL_NO_MEMORY;
	}
	ep->soft_watermark = DAT_WATERMARK_INFINITE;
	ep->hard_watermark = DAT_WATERMARK_INFINITE;
	ep->srq = srq;
	if (srq)
		srq->users++;
	dapl_list_init(&ep->conns);
	dapl_ia_lock(ia);
	ep->record = dapl_record_take(&ia->records, DAPL_RECORD_EP);
	ep->record->ep.local = ia->address;
	dapl_ia_unlock(ia);
	result = apply(ep, setup);
	if (!result)
		result = dapl_object_publish(ia, &ep->object, DAPL_EP);
	if (result)
		release(ep);
	else
		*made = ep;
	return result;
}

struct dapl_ep *dapl_ep_create_tentative(struct dapl_ia *ia, bool datagram)
{
	struct setup setup = { .attr = default_attributes(&ia->attr) };
	struct dapl_ep *ep;

	if (datagram)
		setup.attr.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD;
	if (make(ia, &setup, NULL, &ep))
		return NULL;
	dapl_ep_change_state(ep, DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING);
	return ep;
}

static DAT_RETURN create(DAT_EP_PARAM *param, bool with_srq, const DAT_EP_ATTR *attr,
			 DAT_EP_HANDLE *handle)
{
	struct dapl_ia *ia = dapl_control_begin(param->ia_handle, DAPL_IA);
	int attr_position = with_srq ? 7 : 6;
	struct dapl_srq *srq;
	struct setup setup;
	struct dapl_ep *ep;
	DAT_RETURN result;

	if (!ia)
		return dapl_bad_handle(DAPL_IA);
	param->ep_attr = attr ? *attr : default_attributes(&ia->attr);
	srq = dapl_lookup(ia, param->srq_handle, DAPL_SRQ);
	result = resolve(ia, param, true, attr_position, &setup);
	if (!result && with_srq && !srq)
		result = dapl_bad_handle(DAPL_SRQ);
	if (!result && !handle)
		result = dapl_bad_argument(attr_position + 1);
	if (!result)
		result = make(ia, &setup, srq, &ep);
	if (!result)
		*handle = ep->object.handle;
	return dapl_control_end(ia, result);
}

DAT_RETURN dapl_ep_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE recv_evd,
			  DAT_EVD_HANDLE request_evd, DAT_EVD_HANDLE connect_evd,
			  const DAT_EP_ATTR *attr, DAT_EP_HANDLE *handle)
{
	DAT_EP_PARAM param = { .ia_handle = ia,
			       .pz_handle = pz,
			       .recv_evd_handle = recv_evd,
			       .request_evd_handle = request_evd,
			       .connect_evd_handle = connect_evd };

	return create(&param, false, attr, handle);
}

DAT_RETURN dapl_ep_create_with_srq(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE recv_evd,
				   DAT_EVD_HANDLE request_evd, DAT_EVD_HANDLE connect_evd,
				   DAT_SRQ_HANDLE srq, const DAT_EP_ATTR *attr,
				   DAT_EP_HANDLE *handle)
{
	DAT_EP_PARAM param = { .ia_handle = ia,
			       .pz_handle = pz,
			       .recv_evd_handle = recv_evd,
			       .request_evd_handle = request_evd,
			       .connect_evd_handle = connect_evd,
			       .srq_handle = srq };

	return create(&param, true, attr, handle);
}

/* Data lock. */
static void describe(struct dapl_ep *ep, DAT_EP_PARAM *param)
{
	union dapl_address *peer = &ep->peer;
	struct dapl_ia *ia = ep->object.ia;

	*param = (DAT_EP_PARAM){
		.ia_handle = dapl_consumer_ia_handle(ia),
		.ep_state = ep->state,
		.comm = { ia->address.any.sa_family, ep->datagram ? SOCK_DGRAM : SOCK_STREAM,
			  ep->datagram ? IPPROTO_UDP : IPPROTO_TCP },
		.local_ia_address_ptr = &ia->address.any,
		.local_port_qual = ep->local_qual,
		.remote_ia_address_ptr = peer->any.sa_family ? &peer->any : NULL,
		.remote_port_qual = ep->remote_qual,
		.pz_handle = dapl_handle_of(ep->pz),
		.recv_evd_handle = dapl_handle_of(ep->recv_evd),
		.request_evd_handle = dapl_handle_of(ep->request_evd),
		.connect_evd_handle = dapl_handle_of(ep->connect_evd),
		.srq_handle = dapl_handle_of(ep->srq),
		.ep_attr = ep->attr,
	};
	if (ep->is_described) {
		param->ep_attr.ep_provider_specific_count = ARRAY_SIZE(ep->descriptions->attrs);
		param->ep_attr.ep_provider_specific = ep->descriptions[ep->description].attrs;
	}
}

DAT_RETURN dapl_ep_query(DAT_EP_HANDLE handle, DAT_EP_PARAM_MASK mask, DAT_EP_PARAM *param)
{
	struct dapl_ep *ep = dapl_data_begin(handle, DAPL_EP);
	DAT_RETURN result;

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	result = dapl_check_query(mask, DAT_EP_FIELD_ALL, param);
	if (!result)
		describe(ep, param);
	return dapl_data_end(ep->object.group, result);
}

static void copy_fields(DAT_EP_PARAM *to, const DAT_EP_PARAM *from, DAT_EP_PARAM_MASK mask)
{
#define FIELD(bit, member)                                                               \
	{                                                                                \
		DAT_EP_FIELD_##bit, offsetof(DAT_EP_PARAM, member), sizeof(from->member) \
	}
	static const struct {
		DAT_EP_PARAM_MASK bit;
		size_t offset, size;
	} fields[] = {
		FIELD(PZ_HANDLE, pz_handle),
		FIELD(RECV_EVD_HANDLE, recv_evd_handle),
		FIELD(REQUEST_EVD_HANDLE, request_evd_handle),
		FIELD(CONNECT_EVD_HANDLE, connect_evd_handle),
		FIELD(EP_ATTR_SERVICE_TYPE, ep_attr.service_type),
		FIELD(EP_ATTR_MAX_MESSAGE_SIZE, ep_attr.max_message_size),
		FIELD(EP_ATTR_MAX_RDMA_SIZE, ep_attr.max_rdma_size),
		FIELD(EP_ATTR_QOS, ep_attr.qos),
		FIELD(EP_ATTR_RECV_COMPLETION_FLAGS, ep_attr.recv_completion_flags),
		FIELD(EP_ATTR_REQUEST_COMPLETION_FLAGS, ep_attr.request_completion_flags),
		FIELD(EP_ATTR_MAX_RECV_DTOS, ep_attr.max_recv_dtos),
		FIELD(EP_ATTR_MAX_REQUEST_DTOS, ep_attr.max_request_dtos),
		FIELD(EP_ATTR_MAX_RECV_IOV, ep_attr.max_recv_iov),
		FIELD(EP_ATTR_MAX_REQUEST_IOV, ep_attr.max_request_iov),
		FIELD(EP_ATTR_MAX_RDMA_READ_IN, ep_attr.max_rdma_read_in),
		FIELD(EP_ATTR_MAX_RDMA_READ_OUT, ep_attr.max_rdma_read_out),
		FIELD(EP_ATTR_SRQ_SOFT_HW, ep_attr.srq_soft_hw),
		FIELD(EP_ATTR_MAX_RDMA_READ_IOV, ep_attr.max_rdma_read_iov),
		FIELD(EP_ATTR_MAX_RDMA_WRITE_IOV, ep_attr.max_rdma_write_iov),
	};
#undef FIELD

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (mask & fields[i].bit)
			memcpy((char *)to + fields[i].offset, (const char *)from + fields[i].offset,
			       fields[i].size);
}

/* Data lock. */
static bool is_modifiable(const struct dapl_ep *ep)
{
	return ep->state != DAT_EP_STATE_DISCONNECTED && dapl_list_empty(&ep->conns) &&
	       !ep->taken_recvs.head && !ep->impl;
}

static DAT_RETURN modify(struct dapl_ep *ep, DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM *changes)
{
	DAT_RETURN result = dapl_check_query(mask, MODIFIABLE_FIELDS, changes);
	struct dapl_ia *ia = ep->object.ia;
	DAT_EP_PARAM param;
	struct setup setup;

	if (result)
		return result;
	dapl_group_lock(ep->object.group);
	describe(ep, &param);
	if (!is_modifiable(ep))
		result = dapl_ep_state_error(ep);
	dapl_group_unlock(ep->object.group);
	if (result)
		return result;
	copy_fields(&param, changes, mask);
	result = resolve(ia, &param, ep->pz != NULL, 3, &setup);
	return result ? result : apply(ep, &setup);
}

DAT_RETURN dapl_ep_modify(DAT_EP_HANDLE handle, DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM *param)
{
	struct dapl_ep *ep = dapl_control_begin(handle, DAPL_EP);

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	return dapl_control_end(ep->object.ia, modify(ep, mask, param));
}

DAT_RETURN dapl_ep_get_status(DAT_EP_HANDLE handle, DAT_EP_STATE *state, DAT_BOOLEAN *recv_idle,
			      DAT_BOOLEAN *request_idle)
{
	struct dapl_ep *ep = dapl_data_begin(handle, DAPL_EP);

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	if (state)
		*state = ep->state;
	if (recv_idle)
		*recv_idle = !ep->recv_count;
	if (request_idle)
		*request_idle = !ep->requests.head;
	return dapl_data_end(ep->object.group, DAT_SUCCESS);
}

/* Messages arrive in order, so the receives that an endpoint holds have no gaps between them. */
DAT_RETURN dapl_ep_recv_query(DAT_EP_HANDLE handle, DAT_COUNT *held, DAT_COUNT *span)
{
	struct dapl_ep *ep = dapl_data_begin(handle, DAPL_EP);

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	if (held)
		*held = ep->recv_count;
	if (span)
		*span = ep->recv_count;
	return dapl_data_end(ep->object.group, DAT_SUCCESS);
}

DAT_RETURN dapl_ep_set_watermark(DAT_EP_HANDLE handle, DAT_COUNT soft, DAT_COUNT hard)
{
	struct dapl_ep *ep = dapl_data_begin(handle, DAPL_EP);

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	if (soft < DAT_WATERMARK_INFINITE || hard < DAT_WATERMARK_INFINITE)
		return dapl_data_end(ep->object.group,
				     dapl_bad_argument(soft < DAT_WATERMARK_INFINITE ? 2 : 3));
	ep->soft_watermark = soft;
	ep->hard_watermark = hard;
	ep->has_watermark = true;
	dapl_ep_check_watermarks(ep);
	return dapl_data_end(ep->object.group, DAT_SUCCESS);
}

void dapl_ep_destroy(struct dapl_object *object)
{
	struct dapl_ep *ep = (struct dapl_ep *)object;

	dapl_conn_abort_all(ep, 0);
	dapl_group_lock(ep->object.group);
	/*
	 * The endpoint's own work goes with it, but a receive of the SRQ is returned to the
	 * consumer.
	 */
	if (ep->srq)
		dapl_ep_flush_taken_recvs(ep);
	dapl_object_remove_within(object);
	dapl_group_unlock(ep->object.group);
	release(ep);
}

DAT_RETURN dapl_ep_free(DAT_EP_HANDLE handle)
{
	DAT_RETURN result = dapl_ep_await_copies(handle);
	struct dapl_ep *ep = result ? NULL : dapl_control_begin(handle, DAPL_EP);
	struct dapl_ia *ia;

	if (!ep)
		return result ? result : dapl_bad_handle(DAPL_EP);
	ia = ep->object.ia;
	dapl_group_lock(ep->object.group);
	/* In these states it belongs to a service point or a request. */
	if (ep->state == DAT_EP_STATE_RESERVED ||
	    ep->state == DAT_EP_STATE_PASSIVE_CONNECTION_PENDING ||
	    ep->state == DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING)
		result = dapl_ep_state_error(ep);
	dapl_group_unlock(ep->object.group);
	if (!result)
		dapl_ep_destroy(&ep->object);
	return dapl_control_end(ia, result);
}
