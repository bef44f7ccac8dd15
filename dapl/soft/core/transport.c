/* SPDX-License-Identifier: BSD-2-Clause */
/* The software provider's table of transport operations. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/soft/core/placement.h"
#include "dapl/soft/core/progress.h"

#define FIRST_UNPRIVILEGED_PORT 1024
#define LOW_QUAL_PORT_BASE 64512

#define FEATURES                                                                              \
	(DAPL_CAN_READ | DAPL_CAN_ATOMICS | DAPL_CAN_IMMEDIATE | DAPL_CAN_DATAGRAMS |         \
	 DAPL_CAN_SEND_INVALIDATE | DAPL_CAN_ORDER_PLACEMENT | DAPL_CAN_HOLD_SENDS |          \
	 DAPL_CAN_SEND_FIRST_IF_PASSIVE | DAPL_CAN_LEAVE_UNPINNED | DAPL_CAN_RANDOMISE_KEYS | \
	 DAPL_CAN_MAP_MEMORY | DAPL_CAN_BIND_FOR_ZONE | DAPL_CAN_BIND_FOR_EP |                \
	 DAPL_CAN_CHECK_ACCESS | DAPL_CAN_TELL_SOLICITED | DAPL_CAN_ZERO_BASE_ANYTHING |      \
	 DAPL_CAN_SPLIT_LOCKS)

static void close_ia(struct dapl_ia *ia)
{
	struct soft_engine *engine = soft_engine_of(ia);

	for (size_t i = 0; i < SOFT_MAX_LINKS; i++)
		if (engine->links[i])
			engine->links[i]->close(engine->hosts[i]);
	free(engine);
}

/* On failure errno is set. */
static bool open_link(struct soft_engine *engine, const struct soft_link *link,
		      char cause[DAPL_CAUSE_SIZE])
{
	void *host = link->open(engine, cause);

	if (!host)
		return false;
	engine->links[soft_reach_of(link)] = link;
	engine->hosts[soft_reach_of(link)] = host;
	if (link->needs_one_lock)
		engine->ia->features &= ~(unsigned int)DAPL_CAN_SPLIT_LOCKS;
	return true;
}

/* The network's link opens first, so that nothing has to be undone if it fails. */
static int open_links(struct soft_engine *engine, const char *selector, char cause[DAPL_CAUSE_SIZE])
{
	const struct soft_link *local = soft_links[0], *const *network = soft_links + 1;
	char reason[DAPL_CAUSE_SIZE];

	while (*network && strcmp((*network)->selector, selector) != 0)
		network++;
	if (!*network) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE,
			       "ia_params ends with \"%.200s\", which names no link", selector);
		return EINVAL;
	}
	if (!open_link(engine, *network, cause))
		return errno;
	if (!open_link(engine, local, reason))
		soft_explain_fallback(engine->fallback, local, reason);
	return 0;
}

static DAT_RETURN open_ia(struct dapl_ia *ia, const char *device, unsigned int port DAPL_UNUSED,
			  char cause[DAPL_CAUSE_SIZE])
{
	struct soft_engine *engine;
	int error = dapl_address_resolve_local(device, &ia->address, cause, DAPL_CAUSE_SIZE);

	if (error)
		return dapl_return_of_errno(error);
	engine = calloc(1, sizeof(*engine));
	if (!engine)
		return DAPL_NO_MEMORY;
	engine->ia = ia;
	dapl_list_init(&engine->conns);
	ia->datagram_size = SOFT_DATAGRAM_SIZE;
	ia->features = FEATURES;
	(void)snprintf(ia->attr.adapter_name, sizeof(ia->attr.adapter_name), "%s-%.200s",
		       *ia->link_name ? ia->link_name : "soft", device);
	(void)snprintf(ia->attr.vendor_name, sizeof(ia->attr.vendor_name), "DAPL software RDMA");
	error = open_links(engine, ia->link_name, cause);
	if (error) {
		free(engine);
		return dapl_return_of_errno(error);
	}
	ia->impl = engine;
	dapl_ia_at_exit(ia, soft_exit);
	return DAT_SUCCESS;
}

static void release_ep(struct dapl_ep *ep)
{
	struct soft_engine *engine = soft_engine_of(ep->object.ia);

	if (engine->links[SOFT_NETWORK]->release_ep)
		engine->links[SOFT_NETWORK]->release_ep(engine->hosts[SOFT_NETWORK], ep);
}

/* The same port for root and for others, so that they find each other. */
static uint16_t port_of(DAT_CONN_QUAL qual)
{
	return qual < FIRST_UNPRIVILEGED_PORT ? (uint16_t)(LOW_QUAL_PORT_BASE + qual)
					      : dapl_qual_to_port(qual);
}

static DAT_RETURN accept_conn(struct dapl_conn *dat, const void *private_data, size_t size)
{
	struct soft_conn *conn = dat->impl;
	int error = soft_join_lane(conn);

	if (error)
		dapl_log(DAPL_LOG_ERROR, "cannot accept %s: %s", DAPL_ADDRESS_TEXT(&dat->peer),
			 dapl_errno_text(error));
	else
		conn->link->accept(conn, private_data, size);
	return dapl_return_of_errno(error);
}

static void reject_conn(struct dapl_conn *dat, const void *private_data, size_t size)
{
	struct soft_conn *conn = dat->impl;

	conn->link->reject(conn, private_data, size);
}

static void free_address(struct dapl_conn *dat)
{
	struct soft_conn *conn = dat->impl;

	conn->link->free_address(conn);
}

static void abort_conn(struct dapl_conn *dat)
{
	struct soft_conn *conn = dat->impl;

	if (conn->dial) {
		soft_dial_finish(conn);
		soft_conn_release(conn);
	}
	soft_conn_lock(conn);
	if (conn->wire)
		conn->link->abort(conn);
	dapl_conn_aborted(dat);
	soft_conn_unlock(conn);
}

static void destroy_conn(struct dapl_conn *dat)
{
	soft_conn_destroy(dat->impl);
}

static void post_request(struct dapl_conn *dat, struct dapl_work *work)
{
	struct soft_conn *conn = dat->impl;

	dapl_assert_group_locked(conn->lane->group);
	soft_note_post(conn, work);
	conn->link->post(conn, work);
}

static void arm(struct dapl_evd *evd)
{
	soft_end_leases(dapl_evd_object(evd)->group);
}

const struct dapl_transport dapl_transport = {
	.name = "soft",
	.has_named_links = true,
	.open = open_ia,
	.close = close_ia,
	.pz_create = soft_zone_create,
	.pz_destroy = soft_zone_destroy,
	.ep_release = release_ep,
	.lmr_register = soft_lmr_register,
	.lmr_deregister = soft_zone_free,
	.region_grant = soft_region_grant,
	.region_revoke = soft_zone_revoke,
	.stop_copies = soft_stop_copies,
	.port_of = port_of,
	.listen = soft_listen,
	.unlisten = soft_unlisten,
	.connect = soft_connect,
	.accept = accept_conn,
	.reject = reject_conn,
	.drain = soft_drain,
	.shutdown = soft_shutdown,
	.shutdown_expired = soft_shutdown_expired,
	.free_address = free_address,
	.abort = abort_conn,
	.conn_destroy = destroy_conn,
	.post_request = post_request,
	.post_recv = soft_post_recv,
	.post_srq_recv = soft_post_srq_recv,
	.poll = soft_poll,
	.arm = arm,
	.end_lease = soft_end_leases,
	.merge_groups = soft_merge_groups,
};
