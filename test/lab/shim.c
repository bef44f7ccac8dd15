/* SPDX-License-Identifier: BSD-2-Clause */
/* The functions of rdma-core that imitate other adapters. Each ends in the library's own. */
#include <config.h>

#include "test/lab/shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>

#ifdef HAVE_MLX5DV
#include <infiniband/mlx5dv.h>
#endif

#undef ibv_query_port

/* librdmacm, and through it libibverbs, which the linker leaves out if all their uses end here. */
#define REAL(function, version) \
	((__typeof__(&(function)))dlvsym(dlopen("librdmacm.so.1", RTLD_NOW), #function, version))

/* A ConnectX-4's figures, as rdma-core's providers/mlx5 uses them. */
#define MLX5_VENDOR 0x2c9
#define MLX5_BLOCK 64
#define MLX5_MOST_BLOCKS 32768
#define MLX5_REQUEST_OVERHEAD 192
#define MLX5_LARGEST_REQUEST \
	(MLX5_REQUEST_OVERHEAD + SHIM_MLX5_MOST_SEGMENTS * sizeof(struct ibv_sge))
#define MLX5_SMALL_MESSAGE 32

struct imitation imitate;
struct observations seen;

static const uint16_t pkeys[] = SHIM_PKEYS;
static struct ibv_context_ops driver;
static int (*driver_query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t);
static union ibv_gid port_gid;

/* The one small receive that mlx5 is imitated for. The device fills bytes in place of target. */
static struct {
	uint32_t qp_num; /* of the last QP that copies when it is polled */
	uint64_t wr_id;
	void *target;
	char bytes[MLX5_SMALL_MESSAGE];
} small;

__attribute__((constructor)) static void read_environment(void)
{
	const char *lid = getenv("LAB_LID"), *loss = getenv("LAB_LOSS");

	imitate.lid = imitate.peer_lid = lid ? (uint16_t)strtoul(lid, NULL, 0) : 0;
	imitate.lost = loss ? (unsigned int)strtoul(loss, NULL, 0) : 0;
}

static void *pointer_to(uint64_t address)
{
	return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static int describe_port(int error, struct ibv_port_attr *port)
{
	if (!error && imitate.lid) {
		port->link_layer = IBV_LINK_LAYER_INFINIBAND;
		port->lid = imitate.lid;
		port->flags = 0;
		port->pkey_tbl_len = sizeof(pkeys) / sizeof(pkeys[0]);
	}
	return error;
}

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *port,
		      size_t size)
{
	return describe_port(driver_query_port(context, number, port, size), port);
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num,
		   struct _compat_ibv_port_attr *port_attr)
{
	return describe_port(REAL(ibv_query_port, "IBVERBS_1.1")(context, port_num, port_attr),
			     (struct ibv_port_attr *)port_attr);
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	if (!imitate.lid)
		return REAL(ibv_query_pkey, "IBVERBS_1.1")(context, port_num, index, pkey);
	*pkey = htobe16(pkeys[index]);
	return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	int error = REAL(ibv_query_device, "IBVERBS_1.1")(context, device_attr);

	if (imitate.mlx5) {
		device_attr->vendor_id = MLX5_VENDOR;
		device_attr->max_qp_wr = MLX5_MOST_BLOCKS;
	}
	return error;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct ibv_send_wr first_segment = *wr;

	first_segment.num_sge = 1;
	return driver.post_send(qp, wr->send_flags & IBV_SEND_INLINE ? &first_segment : wr, bad);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct ibv_recv_wr redirected = *wr;
	struct ibv_sge segment;
	struct ibv_mr *mr;

	if (qp->qp_num != small.qp_num || wr->num_sge != 1 ||
	    wr->sg_list->length > sizeof(small.bytes))
		return driver.post_recv(qp, wr, bad);
	mr = ibv_reg_mr(qp->pd, small.bytes, sizeof(small.bytes), IBV_ACCESS_LOCAL_WRITE);
	if (!mr)
		return errno;
	small.wr_id = wr->wr_id;
	small.target = pointer_to(wr->sg_list->addr);
	segment = (struct ibv_sge){ (uintptr_t)small.bytes, wr->sg_list->length, mr->lkey };
	redirected.sg_list = &segment;
	return driver.post_recv(qp, &redirected, bad);
}

static int poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *wc)
{
	int count = driver.poll_cq(cq, capacity, wc);

	for (int i = 0; i < count; i++)
		if (wc[i].wr_id == small.wr_id && wc[i].status == IBV_WC_SUCCESS)
			memcpy(small.target, small.bytes, wc[i].byte_len);
	return count;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device, "IBVERBS_1.1")(device);
	struct verbs_context *extended = context ? verbs_get_ctx(context) : NULL;

	if (!extended)
		return context;
	driver = context->ops;
	driver_query_port = extended->query_port;
	extended->query_port = query_port;
	if (imitate.lid && ibv_query_gid(context, 1, 0, &port_gid))
		abort();
	shim_disturb_cm(context);
	if (imitate.old_irdma)
		context->ops.post_send = post_send;
	if (imitate.bnxt_re)
		context->ops.alloc_mw = NULL;
	if (imitate.mlx5) {
		context->ops.post_recv = post_recv;
		context->ops.poll_cq = poll_cq;
	}
	return context;
}

static bool fits_mlx5(const struct ibv_qp_cap *cap)
{
	size_t segments = cap->max_send_sge * sizeof(struct ibv_sge);
	size_t inlined = cap->max_inline_data ? sizeof(uint32_t) + cap->max_inline_data : 0;
	size_t size = MLX5_REQUEST_OVERHEAD + (segments > inlined ? segments : inlined);

	return size <= MLX5_LARGEST_REQUEST &&
	       (size + MLX5_BLOCK - 1) / MLX5_BLOCK * cap->max_send_wr <= MLX5_MOST_BLOCKS;
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init, bool copies_late)
{
	struct ibv_qp_cap cap = init->cap;
	struct ibv_qp *qp;

	if (imitate.mlx5 && !fits_mlx5(&cap)) {
		errno = EINVAL;
		return NULL;
	}
	if (init->qp_type == IBV_QPT_UD && (imitate.repeated || imitate.delayed))
		init->cap.max_inline_data = SHIM_UD_INLINE;
	qp = REAL(ibv_create_qp, "IBVERBS_1.1")(pd, init);
	if (qp) {
		seen.cap = cap;
		seen.qp_num = qp->qp_num;
		small.qp_num = copies_late ? qp->qp_num : 0;
	}
	return qp;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	return create_qp(pd, qp_init_attr, true);
}

#ifdef HAVE_MLX5DV
bool mlx5dv_is_supported(struct ibv_device *device __attribute__((unused)))
{
	return imitate.mlx5;
}

/* The extended attributes begin as the plain ones do. */
struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context __attribute__((unused)),
				struct ibv_qp_init_attr_ex *qp_attr,
				struct mlx5dv_qp_init_attr *mlx5_qp_attr)
{
	bool disabled = (mlx5_qp_attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) &&
			(mlx5_qp_attr->create_flags & MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE);

	return create_qp(qp_attr->pd, (struct ibv_qp_init_attr *)qp_attr, !disabled);
}
#endif

/* rxe goes by GID, and every peer is on its own port. False if the LID leads nowhere. */
static bool route_by_lid(struct ibv_context *context, struct ibv_ah_attr *attr)
{
	if (!imitate.lid)
		return true;
	if (!attr->is_global) {
		attr->is_global = 1;
		attr->grh = (struct ibv_global_route){ .hop_limit = 1 };
		if (ibv_query_gid(context, attr->port_num, 0, &attr->grh.dgid))
			return false;
	}
	errno = EHOSTUNREACH;
	return attr->dlid == imitate.peer_lid;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct ibv_qp_attr changed = *attr;

	if (attr->qp_state == IBV_QPS_INIT)
		seen.init = *attr;
	else if (attr->qp_state == IBV_QPS_RTR)
		seen.rtr = *attr;
	else if (attr->qp_state == IBV_QPS_RTS)
		seen.rts = *attr;
	changed.pkey_index = 0;
	if ((attr_mask & IBV_QP_AV) && !route_by_lid(qp->context, &changed.ah_attr))
		return errno;
	return REAL(ibv_modify_qp, "IBVERBS_1.1")(qp, &changed, attr_mask);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ibv_ah_attr changed = *attr;

	seen.ah = *attr;
	return route_by_lid(pd->context, &changed)
		       ? REAL(ibv_create_ah, "IBVERBS_1.1")(pd, &changed)
		       : NULL;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return imitate.old_kernel ? IBV_FORK_DISABLED
				  : REAL(ibv_is_fork_initialized, "IBVERBS_1.13")();
}

int ibv_fork_init(void)
{
	seen.fork_inits++;
	return REAL(ibv_fork_init, "IBVERBS_1.1")();
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	int result = REAL(rdma_get_cm_event, "RDMACM_1.0")(channel, event);

	if (!result && imitate.cxgb4 && (*event)->event == RDMA_CM_EVENT_REJECTED)
		(*event)->status = (*event)->status == -ECONNRESET ? -ECONNREFUSED : -ECONNRESET;
	return result;
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	if (imitate.failing_listens > 0) {
		imitate.failing_listens--;
		errno = EADDRNOTAVAIL;
		return -1;
	}
	if (REAL(rdma_listen, "RDMACM_1.0")(id, backlog))
		return -1;
	seen.listens++;
	return 0;
}

/* The hardware address has a QP number in four bytes, and then the GID. */
int getifaddrs(struct ifaddrs **ifap)
{
	static struct {
		char head[offsetof(struct sockaddr_ll, sll_addr)];
		uint8_t qp_num[4], gid[sizeof(port_gid)];
	} __attribute__((aligned)) address;
	int result = ((__typeof__(&getifaddrs))dlsym(RTLD_NEXT, "getifaddrs"))(ifap);

	for (struct ifaddrs *entry = result ? NULL : *ifap; entry; entry = entry->ifa_next) {
		struct sockaddr_ll *link = (struct sockaddr_ll *)entry->ifa_addr;

		if (!imitate.ipoib_netdev || strcmp(entry->ifa_name, imitate.ipoib_netdev) != 0 ||
		    !link || link->sll_family != AF_PACKET)
			continue;
		link->sll_hatype = ARPHRD_INFINIBAND;
		link->sll_halen = sizeof(address.qp_num) + sizeof(address.gid);
		memcpy(address.head, link, sizeof(address.head));
		memcpy(address.gid, &port_gid, sizeof(address.gid));
		entry->ifa_addr = (struct sockaddr *)&address;
	}
	return result;
}
