/* SPDX-License-Identifier: BSD-2-Clause */
/* Promise 8: a stale, mistyped or wild handle is refused by every call. */
#include "harness/harness.h"

#include <sys/mman.h>
#include <unistd.h>

TEST_GROUP("handles", "");

#define TYPES (DAT_HANDLE_TYPE_CSP + 1)
#define refused(call) expect_result(call, DAT_INVALID_HANDLE)

/* A live object of each type that the provider has, and good values for all other arguments. */
struct world {
	struct node *node;
	DAT_HANDLE of[TYPES];
	DAT_EVD_HANDLE evd;
	DAT_EP_ATTR attr;
	struct buffer buffer;
	DAT_LMR_TRIPLET local;
	DAT_RMR_TRIPLET remote;
	DAT_CONN_QUAL qualifier;
	struct sockaddr_storage address;
};

static DAT_COMM stream = { AF_INET, SOCK_STREAM, IPPROTO_TCP };
static DAT_SRQ_ATTR srq_attr = { .max_recv_dtos = 4, .max_recv_iov = 1 };
static const DAT_DTO_COOKIE cookie;

/* Where refused calls would put their results. */
static DAT_HANDLE made;
static DAT_COUNT count;
static DAT_EVENT event;

static void create_service_points(struct world *world)
{
	struct node *node = world->node;
	struct listener listener = listener_create(node);
	struct endpoint caller = endpoint_create(node_open());
	int holders[2];

	world->of[DAT_HANDLE_TYPE_PSP] = listener.psp;
	world->qualifier = listener.qualifier;
	world->of[DAT_HANDLE_TYPE_CR] = request_connection(&caller, &listener);
	expect_ok(dat_rsp_create(node->ia, reserve_qualifier(node, &holders[0]),
				 endpoint_create(node).ep, listener.evd,
				 &world->of[DAT_HANDLE_TYPE_RSP]));
	world->address = address_with_port(node, reserve_qualifier(node, &holders[1]));
	stream.domain = node->address.ss_family;
	if (has_ip_address(node))
		expect_ok(dat_csp_create(node->ia, &stream, (DAT_IA_ADDRESS_PTR)&world->address,
					 listener.evd, &world->of[DAT_HANDLE_TYPE_CSP]));
	close(holders[0]);
	close(holders[1]);
}

static struct world create_world(void)
{
	struct node *node = node_open();
	struct world world = { .node = node, .attr = default_ep_attr(node) };

	world.buffer = buffer_create(node, 64);
	world.local = local_part(&world.buffer, 0, 8);
	world.remote = remote_part(&world.buffer, 0, 8);
	world.evd =
		evd_create(node, 8, DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_CR_FLAG);
	world.of[DAT_HANDLE_TYPE_IA] = node->ia;
	world.of[DAT_HANDLE_TYPE_PZ] = pz_create(node);
	world.of[DAT_HANDLE_TYPE_EVD] =
		evd_create(node, 8, DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_CR_FLAG);
	world.of[DAT_HANDLE_TYPE_EP] = endpoint_create(node).ep;
	world.of[DAT_HANDLE_TYPE_LMR] = buffer_create(node, 64).lmr;
	expect_ok(dat_cno_create(node->ia, DAT_OS_WAIT_PROXY_AGENT_NULL,
				 &world.of[DAT_HANDLE_TYPE_CNO]));
	if (node->attr.max_rmrs > 0)
		expect_ok(dat_rmr_create_for_ep(node->pz, &world.of[DAT_HANDLE_TYPE_RMR]));
	if (node->provider.srq_supported)
		expect_ok(dat_srq_create(node->ia, node->pz, &srq_attr,
					 &world.of[DAT_HANDLE_TYPE_SRQ]));
	create_service_points(&world);
	return world;
}

/* The calls that a bad handle of one type can be passed to, first as their subject. */

static void refuse_ia(struct world *world, DAT_HANDLE bad)
{
	DAT_PZ_HANDLE pz = world->node->pz;
	DAT_EVD_HANDLE evd = world->evd;
	struct node impostor = { .ia = bad };
	struct buffer buffer;
	DAT_CONN_QUAL qualifier;
	DAT_IA_ATTR attr;
	DAT_FD fd;

	refused(dat_ia_query(bad, &made, DAT_IA_FIELD_ALL, &attr, 0, NULL));
	refused(dat_pz_create(bad, &made));
	refused(dat_evd_create(bad, 8, NULL, DAT_EVD_DTO_FLAG, &made));
	refused(dat_cno_create(bad, DAT_OS_WAIT_PROXY_AGENT_NULL, &made));
	refused(dat_cno_fd_create(bad, &fd, &made));
	refused(dat_ep_create(bad, pz, evd, evd, evd, NULL, &made));
	refused(dat_ep_create_with_srq(bad, pz, evd, evd, evd, world->of[DAT_HANDLE_TYPE_SRQ],
				       &world->attr, &made));
	refused(try_register(&impostor, pz, world->buffer.data, 8, DAT_MEM_PRIV_ALL_FLAG, &buffer));
	refused(dat_lmr_sync_rdma_read(bad, &world->local, 1));
	refused(dat_lmr_sync_rdma_write(bad, &world->local, 1));
	refused(dat_srq_create(bad, pz, &srq_attr, &made));
	refused(dat_psp_create(bad, world->qualifier, evd, DAT_PSP_CONSUMER_FLAG, &made));
	refused(dat_psp_create_any(bad, &qualifier, evd, DAT_PSP_CONSUMER_FLAG, &made));
	refused(dat_rsp_create(bad, world->qualifier, world->of[DAT_HANDLE_TYPE_EP], evd, &made));
	refused(dat_csp_create(bad, &stream, (DAT_IA_ADDRESS_PTR)&world->address, evd, &made));
	refused(dat_ia_close(bad, DAT_CLOSE_ABRUPT_FLAG));
}

static void refuse_pz(struct world *world, DAT_HANDLE bad)
{
	DAT_PZ_PARAM param;

	refused(dat_pz_query(bad, DAT_PZ_FIELD_ALL, &param));
	refused(dat_rmr_create(bad, &made));
	refused(dat_rmr_create_for_ep(bad, &made));
	refused(dat_dapl_lmr_alloc(bad, world->buffer.size, DAT_MEM_PRIV_ALL_FLAG, &made, &made,
				   NULL, NULL));
	refused(dat_pz_free(bad));
}

static void refuse_evd(struct world *world, DAT_HANDLE bad)
{
	DAT_EVD_PARAM param;

	refused(dat_evd_query(bad, DAT_EVD_FIELD_ALL, &param));
	refused(dat_evd_dequeue(bad, &event));
	refused(dat_evd_wait(bad, 0, 1, &event, &count));
	refused(post_software_event(bad, NULL));
	refused(dat_evd_resize(bad, 16));
	refused(dat_evd_modify_cno(bad, world->of[DAT_HANDLE_TYPE_CNO]));
	refused(dat_evd_enable(bad));
	refused(dat_evd_disable(bad));
	refused(dat_evd_set_unwaitable(bad));
	refused(dat_evd_clear_unwaitable(bad));
	refused(dat_evd_free(bad));
}

static void refuse_cno(struct world *world, DAT_HANDLE bad)
{
	DAT_CNO_PARAM param;

	(void)world;
	refused(dat_cno_query(bad, DAT_CNO_FIELD_ALL, &param));
	refused(dat_cno_modify_agent(bad, DAT_OS_WAIT_PROXY_AGENT_NULL));
	refused(dat_cno_wait(bad, 0, &made));
	refused(dat_cno_trigger(bad, &made));
	refused(dat_cno_free(bad));
}

static void refuse_ep(struct world *world, DAT_HANDLE bad)
{
	struct endpoint impostor = { .ep = bad };
	DAT_EP_PARAM param = { .ep_attr = world->attr };
	DAT_BOOLEAN idle;

	refused(dat_ep_query(bad, DAT_EP_FIELD_ALL, &param));
	refused(dat_ep_modify(bad, DAT_EP_FIELD_EP_ATTR_QOS, &param));
	refused(dat_ep_get_status(bad, &param.ep_state, &idle, &idle));
	refused(try_connect(&impostor, node_address(world->node), world->qualifier, 0, NULL));
	refused(dat_ep_common_connect(bad, (DAT_IA_ADDRESS_PTR)&world->address, 1, 0, NULL));
	refused(dat_ep_dup_connect(bad, world->of[DAT_HANDLE_TYPE_EP], 1, 0, NULL, 0));
	refused(try_recv(&impostor, world->local, 0, 0));
	for (enum operation operation = 0; operation < OPERATIONS; operation++)
		refused(try_post(&impostor, operation, world->local, world->remote, 0));
	refused(dat_ep_post_send_with_invalidate(bad, 0, NULL, cookie, 0, DAT_TRUE, 1));
	refused(dat_ep_post_rdma_read_to_rmr(bad, &world->remote, cookie, &world->remote, 0));
	refused(dat_ib_post_fetch_and_add(bad, 1, &world->local, cookie, &world->remote, 0));
	refused(dat_ib_post_cmp_and_swap(bad, 1, 2, &world->local, cookie, &world->remote, 0));
	refused(dat_ib_post_rdma_write_immed(bad, 1, &world->local, cookie, &world->remote, 1, 0));
	refused(dat_ep_recv_query(bad, &count, &count));
	refused(dat_ep_set_watermark(bad, 1, 1));
	refused(dat_ep_disconnect(bad, DAT_CLOSE_ABRUPT_FLAG));
	refused(dat_ep_reset(bad));
	refused(dat_ep_free(bad));
}

static void refuse_lmr(struct world *world, DAT_HANDLE bad)
{
	DAT_LMR_PARAM param;

	(void)world;
	refused(dat_lmr_query(bad, DAT_LMR_FIELD_ALL, &param));
	refused(dat_lmr_free(bad));
}

static DAT_RETURN try_bind(struct world *world, DAT_HANDLE rmr, DAT_HANDLE lmr, DAT_HANDLE ep)
{
	DAT_RMR_CONTEXT context;

	return dat_rmr_bind(rmr, lmr, &world->local, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, ep,
			    cookie, 0, &context);
}

static void refuse_rmr(struct world *world, DAT_HANDLE bad)
{
	DAT_RMR_PARAM param;

	refused(dat_rmr_query(bad, DAT_RMR_FIELD_ALL, &param));
	refused(try_bind(world, bad, world->buffer.lmr, world->of[DAT_HANDLE_TYPE_EP]));
	refused(dat_rmr_free(bad));
}

static void refuse_srq(struct world *world, DAT_HANDLE bad)
{
	DAT_SRQ_PARAM param;

	refused(dat_srq_query(bad, DAT_SRQ_FIELD_ALL, &param));
	refused(dat_srq_post_recv(bad, 1, &world->local, cookie));
	refused(dat_srq_resize(bad, 8));
	refused(dat_srq_set_lw(bad, 1));
	refused(dat_srq_free(bad));
}

static void refuse_cr(struct world *world, DAT_HANDLE bad)
{
	DAT_CR_PARAM param;

	refused(dat_cr_query(bad, DAT_CR_FIELD_ALL, &param));
	refused(dat_cr_accept(bad, world->of[DAT_HANDLE_TYPE_EP], 0, NULL));
	refused(dat_cr_handoff(bad, world->qualifier));
	refused(dat_cr_reject(bad, 0, NULL));
}

static void refuse_psp(struct world *world, DAT_HANDLE bad)
{
	DAT_PSP_PARAM param;

	(void)world;
	refused(dat_psp_query(bad, DAT_PSP_FIELD_ALL, &param));
	refused(dat_psp_free(bad));
}

static void refuse_rsp(struct world *world, DAT_HANDLE bad)
{
	DAT_RSP_PARAM param;

	(void)world;
	refused(dat_rsp_query(bad, DAT_RSP_FIELD_ALL, &param));
	refused(dat_rsp_free(bad));
}

static void refuse_csp(struct world *world, DAT_HANDLE bad)
{
	DAT_CSP_PARAM param;

	(void)world;
	refused(dat_csp_query(bad, DAT_CSP_FIELD_ALL, &param));
	refused(dat_csp_free(bad));
}

static void (*const refuse_as_subject[TYPES])(struct world *, DAT_HANDLE) = {
	[DAT_HANDLE_TYPE_CR] = refuse_cr,   [DAT_HANDLE_TYPE_EP] = refuse_ep,
	[DAT_HANDLE_TYPE_EVD] = refuse_evd, [DAT_HANDLE_TYPE_IA] = refuse_ia,
	[DAT_HANDLE_TYPE_LMR] = refuse_lmr, [DAT_HANDLE_TYPE_PSP] = refuse_psp,
	[DAT_HANDLE_TYPE_PZ] = refuse_pz,   [DAT_HANDLE_TYPE_RMR] = refuse_rmr,
	[DAT_HANDLE_TYPE_RSP] = refuse_rsp, [DAT_HANDLE_TYPE_CNO] = refuse_cno,
	[DAT_HANDLE_TYPE_SRQ] = refuse_srq, [DAT_HANDLE_TYPE_CSP] = refuse_csp,
};

static void refuse_evd_argument(struct world *world, DAT_HANDLE bad)
{
	DAT_EP_PARAM param = { .recv_evd_handle = bad };
	DAT_IA_HANDLE ia = world->node->ia;
	DAT_PZ_HANDLE pz = world->node->pz;
	DAT_EP_HANDLE ep = world->of[DAT_HANDLE_TYPE_EP];
	DAT_CONN_QUAL qualifier;

	refused(dat_psp_create(ia, world->qualifier, bad, DAT_PSP_CONSUMER_FLAG, &made));
	refused(dat_psp_create_any(ia, &qualifier, bad, DAT_PSP_CONSUMER_FLAG, &made));
	refused(dat_rsp_create(ia, world->qualifier, ep, bad, &made));
	if (has_ip_address(world->node))
		refused(dat_csp_create(ia, &stream, (DAT_IA_ADDRESS_PTR)&world->address, bad,
				       &made));
	if (!bad)
		return;
	refused(dat_ep_create(ia, pz, bad, world->evd, world->evd, NULL, &made));
	refused(dat_ep_create(ia, pz, world->evd, bad, world->evd, NULL, &made));
	refused(dat_ep_create(ia, pz, world->evd, world->evd, bad, NULL, &made));
	refused(dat_ep_modify(ep, DAT_EP_FIELD_RECV_EVD_HANDLE, &param));
}

/* Then as a later argument, where a few calls take NULL for "none". */
static void refuse_as_argument(struct world *world, int type, DAT_HANDLE bad)
{
	DAT_IA_HANDLE ia = world->node->ia;
	DAT_EVD_HANDLE evd = world->evd;
	DAT_EP_HANDLE ep = world->of[DAT_HANDLE_TYPE_EP];
	DAT_RMR_HANDLE rmr = world->of[DAT_HANDLE_TYPE_RMR];
	struct buffer buffer;

	if (type == DAT_HANDLE_TYPE_EVD) {
		refuse_evd_argument(world, bad);
	} else if (type == DAT_HANDLE_TYPE_PZ) {
		refused(try_register(world->node, bad, world->buffer.data, 8, 0, &buffer));
		if (world->node->provider.srq_supported)
			refused(dat_srq_create(ia, bad, &srq_attr, &made));
		if (bad)
			refused(dat_ep_create(ia, bad, evd, evd, evd, NULL, &made));
	} else if (type == DAT_HANDLE_TYPE_CNO && bad) {
		refused(dat_evd_create(ia, 8, bad, DAT_EVD_DTO_FLAG, &made));
		refused(dat_evd_modify_cno(evd, bad));
	} else if (type == DAT_HANDLE_TYPE_SRQ) {
		refused(dat_ep_create_with_srq(ia, world->node->pz, evd, evd, evd, bad,
					       &world->attr, &made));
	} else if (type == DAT_HANDLE_TYPE_LMR) {
		refused(dat_lmr_create(ia, DAT_MEM_TYPE_LMR,
				       (DAT_REGION_DESCRIPTION){ .for_lmr_handle = bad }, 8,
				       world->node->pz, 0, DAT_VA_TYPE_VA, &made,
				       &buffer.lmr_context, NULL, NULL, NULL));
	} else if (type == DAT_HANDLE_TYPE_EP) {
		refused(dat_ep_dup_connect(ep, bad, 1, 0, NULL, 0));
		refused(dat_cr_accept(world->of[DAT_HANDLE_TYPE_CR], bad, 0, NULL));
		refused(try_bind(world, rmr, world->buffer.lmr, bad));
		if (bad)
			refused(dat_rsp_create(ia, world->qualifier, bad, evd, &made));
	}
}

static void refuse_as(struct world *world, int type, DAT_HANDLE bad)
{
	refuse_as_subject[type](world, bad);
	refuse_as_argument(world, type, bad);
}

static void refuse_everywhere(struct world *world, DAT_HANDLE bad)
{
	DAT_HANDLE_TYPE found;
	DAT_CONTEXT context;
	DAT_UINT64 value;

	for (int type = 0; type < TYPES; type++)
		refuse_as(world, type, bad);
	refused(dat_get_handle_type(bad, &found));
	refused(dat_set_consumer_context(bad, cookie));
	refused(dat_get_consumer_context(bad, &context));
	refused(dat_ib_query_counters(bad, 0, &value, 0));
}

TEST(a_wild_handle_is_refused)
{
	struct world world = create_world();
	char *live = world.of[DAT_HANDLE_TYPE_EP];
	void *unreadable = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const DAT_HANDLE wild[] = {
		NULL,
		(DAT_HANDLE)999,
		(DAT_HANDLE)0xDEADBEE0,
		(DAT_HANDLE)UINTPTR_MAX,
		&world,
		unreadable,
		live + 1,
		live + 8,
		live + 1024 * KIB,
	};

	for (int i = 0; i < COUNT_OF(wild); i++)
		refuse_everywhere(&world, wild[i]);
}

TEST(a_handle_of_another_type_is_refused)
{
	struct world world = create_world();

	for (int wanted = 0; wanted < TYPES; wanted++)
		for (int given = 0; given < TYPES; given++)
			if (given != wanted && world.of[given])
				refuse_as(&world, wanted, world.of[given]);
}

TEST(a_handle_of_another_ia_is_refused)
{
	struct world world = create_world();
	struct world other = create_world();

	for (int type = 0; type < TYPES; type++)
		if (other.of[type])
			refuse_as_argument(&world, type, other.of[type]);
}

TEST(a_freed_handle_is_refused_even_after_new_objects_are_made)
{
	struct world world = create_world();
	struct world freed = create_world();

	expect_ok(dat_cr_reject(freed.of[DAT_HANDLE_TYPE_CR], 0, NULL));
	expect_ok(dat_ep_free(freed.of[DAT_HANDLE_TYPE_EP]));
	expect_ok(dat_evd_free(freed.of[DAT_HANDLE_TYPE_EVD]));
	expect_ok(dat_lmr_free(freed.of[DAT_HANDLE_TYPE_LMR]));
	expect_ok(dat_psp_free(freed.of[DAT_HANDLE_TYPE_PSP]));
	expect_ok(dat_pz_free(freed.of[DAT_HANDLE_TYPE_PZ]));
	expect_ok(dat_rsp_free(freed.of[DAT_HANDLE_TYPE_RSP]));
	expect_ok(dat_cno_free(freed.of[DAT_HANDLE_TYPE_CNO]));
	if (freed.of[DAT_HANDLE_TYPE_CSP])
		expect_ok(dat_csp_free(freed.of[DAT_HANDLE_TYPE_CSP]));
	if (freed.of[DAT_HANDLE_TYPE_RMR])
		expect_ok(dat_rmr_free(freed.of[DAT_HANDLE_TYPE_RMR]));
	if (freed.of[DAT_HANDLE_TYPE_SRQ])
		expect_ok(dat_srq_free(freed.of[DAT_HANDLE_TYPE_SRQ]));
	create_world();
	for (int type = 0; type < TYPES; type++)
		if (type != DAT_HANDLE_TYPE_IA)
			refuse_everywhere(&world, freed.of[type]);
}

TEST_EACH(every_handle_of_a_closed_ia_is_refused, 2)
{
	struct world world = create_world();
	struct world closed = create_world();

	node_close(closed.node);
	if (variant)
		create_world();
	for (int type = 0; type < TYPES; type++)
		refuse_everywhere(&world, closed.of[type]);
	refuse_everywhere(&world, closed.node->async_evd);
}

TEST(handles_stay_safe_after_the_last_ia_closes)
{
	struct world world = create_world();

	nodes_close_all();
	for (int type = 0; type < TYPES; type++)
		refuse_as_subject[type](&world, world.of[type]);
}

TEST(every_handle_has_a_type_and_a_context)
{
	struct world world = create_world();
	DAT_HANDLE_TYPE found;
	DAT_CONTEXT context;

	for (int type = 0; type < TYPES; type++) {
		if (!world.of[type])
			continue;
		expect_ok(dat_get_handle_type(world.of[type], &found));
		expect_equal(found, type);
		expect_ok(dat_get_consumer_context(world.of[type], &context));
		expect_equal(context.as_64, 0);
		expect_ok(dat_set_consumer_context(world.of[type], cookie_of(~(uint64_t)type)));
	}
	for (int type = 0; type < TYPES; type++) {
		if (!world.of[type])
			continue;
		expect_ok(dat_get_consumer_context(world.of[type], &context));
		expect_equal(context.as_64, ~(uint64_t)type);
		expect_result(dat_get_consumer_context(world.of[type], NULL),
			      DAT_INVALID_PARAMETER);
		expect_result(dat_get_handle_type(world.of[type], NULL), DAT_INVALID_PARAMETER);
	}
}

TEST(queries_need_somewhere_to_put_the_answer)
{
	struct world world = create_world();
	const DAT_RETURN results[TYPES] = {
		dat_cr_query(world.of[DAT_HANDLE_TYPE_CR], DAT_CR_FIELD_ALL, NULL),
		dat_ep_query(world.of[DAT_HANDLE_TYPE_EP], DAT_EP_FIELD_ALL, NULL),
		dat_evd_query(world.of[DAT_HANDLE_TYPE_EVD], DAT_EVD_FIELD_ALL, NULL),
		dat_ia_query(world.node->ia, NULL, DAT_IA_FIELD_ALL, NULL, 0, NULL),
		dat_lmr_query(world.of[DAT_HANDLE_TYPE_LMR], DAT_LMR_FIELD_ALL, NULL),
		dat_psp_query(world.of[DAT_HANDLE_TYPE_PSP], DAT_PSP_FIELD_ALL, NULL),
		dat_pz_query(world.of[DAT_HANDLE_TYPE_PZ], DAT_PZ_FIELD_ALL, NULL),
		dat_rmr_query(world.of[DAT_HANDLE_TYPE_RMR], DAT_RMR_FIELD_ALL, NULL),
		dat_rsp_query(world.of[DAT_HANDLE_TYPE_RSP], DAT_RSP_FIELD_ALL, NULL),
		dat_cno_query(world.of[DAT_HANDLE_TYPE_CNO], DAT_CNO_FIELD_ALL, NULL),
		dat_srq_query(world.of[DAT_HANDLE_TYPE_SRQ], DAT_SRQ_FIELD_ALL, NULL),
		dat_csp_query(world.of[DAT_HANDLE_TYPE_CSP], DAT_CSP_FIELD_ALL, NULL),
	};

	for (int type = 0; type < TYPES; type++)
		if (world.of[type] && DAT_GET_TYPE(results[type]) != DAT_INVALID_PARAMETER)
			fail_test("the query of handle type %d gave %#x", type, results[type]);
}
