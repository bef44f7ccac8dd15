/* SPDX-License-Identifier: BSD-2-Clause */
/* The transport's operations as the common layer calls them, with a stub for each one left out. */
#include "dapl/common/internal.h"

struct dapl_transport dapl_ops;

static DAT_RETURN size_srq(struct dapl_srq *srq DAPL_UNUSED, DAT_COUNT depth DAPL_UNUSED)
{
	return DAT_SUCCESS;
}

static void destroy_srq(struct dapl_srq *srq DAPL_UNUSED)
{
}

static DAT_RETURN create_rmr(struct dapl_rmr *rmr DAPL_UNUSED)
{
	return DAT_SUCCESS;
}

static void destroy_rmr(struct dapl_rmr *rmr DAPL_UNUSED)
{
}

static void destroy_evd(struct dapl_evd *evd DAPL_UNUSED)
{
}

static void release_ep(struct dapl_ep *ep DAPL_UNUSED)
{
}

static void revoke_region(struct dapl_region *region DAPL_UNUSED)
{
}

static bool stop_copies(struct dapl_object *object DAPL_UNUSED)
{
	return false;
}

static DAT_EVENT_NUMBER shutdown_expired(struct dapl_conn *conn DAPL_UNUSED)
{
	return DAT_CONNECTION_EVENT_DISCONNECTED;
}

static void ignore_conn(struct dapl_conn *conn DAPL_UNUSED)
{
}

static void merge_groups(struct dapl_group *from DAPL_UNUSED, struct dapl_group *to DAPL_UNUSED)
{
}

static void fill_in_stubs(void)
{
	dapl_ops = dapl_transport;
#define STUB(operation, stub) \
	(dapl_ops.operation = dapl_ops.operation ? dapl_ops.operation : (stub))
	STUB(srq_create, size_srq);
	STUB(srq_resize, size_srq);
	STUB(srq_destroy, destroy_srq);
	STUB(rmr_create, create_rmr);
	STUB(rmr_destroy, destroy_rmr);
	STUB(evd_destroy, destroy_evd);
	STUB(ep_release, release_ep);
	STUB(region_revoke, revoke_region);
	STUB(stop_copies, stop_copies);
	STUB(port_of, dapl_qual_to_port);
	STUB(shutdown_expired, shutdown_expired);
	STUB(drain, ignore_conn);
	STUB(free_address, ignore_conn);
	STUB(merge_groups, merge_groups);
#undef STUB
}

void dapl_ops_init(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fill_in_stubs);
}
