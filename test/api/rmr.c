/* SPDX-License-Identifier: BSD-2-Clause */
/* Remote memory regions: windows onto an LMR that are bound, rebound and invalidated. */
#include "harness/harness.h"

TEST_GROUP("rmr", "data");

#define WINDOW_OFFSET 1000
#define WINDOW_SIZE (100 * KIB)

/* The passive side has memory with local rights only, and an RMR. */
struct setup {
	struct pair pair;
	struct buffer source;
	struct buffer memory;
	DAT_RMR_HANDLE rmr;
};

static struct setup set_up(DAT_RMR_SCOPE scope)
{
	struct setup setup = { .pair = pair_connect() };
	struct node *node = setup.pair.passive.node;
	DAT_RMR_SCOPE supported = node->provider.rmr_scope_supported;

	require_that(node->attr.max_rmrs > 0, "RMRs");
	require_that(supported == scope || supported == DAT_RMR_SCOPE_ANY, "RMRs of this scope");
	setup.source = buffer_create_filled(setup.pair.active.node, WINDOW_SIZE, 0);
	setup.memory =
		buffer_create_with(node, 2 * WINDOW_SIZE,
				   DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
	expect_ok(scope == DAT_RMR_SCOPE_EP ? dat_rmr_create_for_ep(node->pz, &setup.rmr)
					    : dat_rmr_create(node->pz, &setup.rmr));
	return setup;
}

static DAT_RETURN try_bind(const struct setup *setup, DAT_LMR_TRIPLET part,
			   DAT_MEM_PRIV_FLAGS rights, DAT_VA_TYPE va_type, DAT_RMR_CONTEXT *context)
{
	return dat_rmr_bind(setup->rmr, setup->memory.lmr, &part, rights, va_type,
			    setup->pair.passive.ep, cookie_of(7), DAT_COMPLETION_DEFAULT_FLAG,
			    context);
}

static void expect_bind_event(const struct setup *setup, DAT_RMR_BIND_COMPLETION_STATUS status)
{
	DAT_RMR_BIND_COMPLETION_EVENT_DATA completion =
		expect_event(setup->pair.passive.request_evd, DAT_RMR_BIND_COMPLETION_EVENT)
			.event_data.rmr_completion_event_data;

	expect_equal(completion.rmr_handle, setup->rmr);
	expect_equal(completion.user_cookie.as_64, 7);
	expect_equal(completion.status, status);
}

static DAT_RMR_TRIPLET bind_window(const struct setup *setup, size_t size,
				   DAT_MEM_PRIV_FLAGS rights)
{
	DAT_RMR_TRIPLET window = remote_part(&setup->memory, WINDOW_OFFSET, size);

	expect_ok(try_bind(setup, local_part(&setup->memory, WINDOW_OFFSET, size), rights,
			   DAT_VA_TYPE_VA, &window.rmr_context));
	expect_bind_event(setup, DAT_RMR_BIND_SUCCESS);
	return window;
}

static void expect_write_lands(const struct setup *setup, DAT_RMR_TRIPLET window)
{
	post_write(&setup->pair.active, local_all(&setup->source), window, 1);
	expect_done(&setup->pair.active, 1);
	settle(&setup->pair.active, &setup->pair.passive);
	expect_pattern(setup->memory.data + WINDOW_OFFSET, WINDOW_SIZE, 0);
	memset(setup->memory.data + WINDOW_OFFSET, GUARD_BYTE, WINDOW_SIZE);
	expect_untouched(setup->memory.data, setup->memory.size);
}

static void expect_write_refused(const struct setup *setup, DAT_RMR_TRIPLET window)
{
	window.segment_length = 8;
	post_write(&setup->pair.active, local_part(&setup->source, 0, 8), window, 1);
	expect_refusal(&setup->pair.active, &setup->pair.passive, 1);
	expect_untouched(setup->memory.data, setup->memory.size);
}

static DAT_RMR_PARAM rmr_query(DAT_RMR_HANDLE rmr)
{
	DAT_RMR_PARAM param;

	expect_ok(dat_rmr_query(rmr, DAT_RMR_FIELD_ALL, &param));
	return param;
}

/* Variants 0 and 1 are DAT_RMR_SCOPE_EP and DAT_RMR_SCOPE_PZ. */
#define SCOPES 2

TEST_EACH(a_bound_window_is_written_read_and_queried, SCOPES)
{
	const DAT_MEM_PRIV_FLAGS rights =
		DAT_MEM_PRIV_REMOTE_READ_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
	struct setup setup = set_up(variant);
	DAT_RMR_TRIPLET window = bind_window(&setup, WINDOW_SIZE, rights);
	DAT_RMR_PARAM param = rmr_query(setup.rmr);

	expect_equal(param.ia_handle, setup.pair.passive.node->ia);
	expect_equal(param.pz_handle, setup.pair.passive.node->pz);
	expect_equal(param.lmr_triplet.virtual_address, window.virtual_address);
	expect_equal(param.lmr_triplet.segment_length, WINDOW_SIZE);
	expect_equal(param.mem_priv, rights);
	expect_equal(param.rmr_context, window.rmr_context);
	expect_equal(param.rmr_scope, variant);
	expect_write_lands(&setup, window);
	post_read(&setup.pair.active, local_all(&setup.source), window, 2);
	expect_done(&setup.pair.active, 2);
	expect_untouched(setup.source.data, WINDOW_SIZE);
}

enum change { REBIND, UNBIND, FREE_RMR, READ_ONLY, BEFORE_WINDOW, PAST_WINDOW, CHANGES };

TEST_EACH(a_window_opens_nothing_beyond_its_binding, (SCOPES * CHANGES))
{
	struct setup setup = set_up(variant % SCOPES);
	DAT_RMR_TRIPLET window = bind_window(&setup, WINDOW_SIZE, DAT_MEM_PRIV_REMOTE_WRITE_FLAG);
	enum change change = variant / SCOPES;

	if (change == BEFORE_WINDOW || change == PAST_WINDOW)
		require(setup.pair.passive.node, DAT_DAPL_ATTR_OWN_CHECKS);
	expect_write_lands(&setup, window);
	if (change == REBIND)
		expect_write_lands(
			&setup, bind_window(&setup, WINDOW_SIZE, DAT_MEM_PRIV_REMOTE_WRITE_FLAG));
	else if (change == UNBIND)
		bind_window(&setup, 0, DAT_MEM_PRIV_NONE_FLAG);
	else if (change == FREE_RMR)
		expect_ok(dat_rmr_free(setup.rmr));
	else if (change == READ_ONLY)
		window = bind_window(&setup, WINDOW_SIZE, DAT_MEM_PRIV_REMOTE_READ_FLAG);
	else
		window.virtual_address += change == PAST_WINDOW ? WINDOW_SIZE - 7 : (size_t)-1;
	expect_write_refused(&setup, window);
}

TEST_EACH(the_scope_decides_whether_another_endpoint_reaches_the_window, SCOPES)
{
	struct setup setup = set_up(variant);
	DAT_RMR_TRIPLET window = bind_window(&setup, WINDOW_SIZE, DAT_MEM_PRIV_REMOTE_WRITE_FLAG);

	setup.pair.active = endpoint_create(setup.pair.active.node);
	setup.pair.passive = endpoint_create(setup.pair.passive.node);
	endpoints_connect(&setup.pair.active, &setup.pair.passive);
	if (variant == DAT_RMR_SCOPE_EP)
		expect_write_refused(&setup, window);
	else
		expect_write_lands(&setup, window);
}

TEST(a_zero_based_window_is_addressed_by_offset)
{
	struct setup setup = set_up(DAT_RMR_SCOPE_EP);
	DAT_RMR_TRIPLET window = { .segment_length = WINDOW_SIZE };

	require_that(setup.pair.passive.node->attr.zb_supported, "zero-based addresses");
	expect_ok(try_bind(&setup, local_part(&setup.memory, WINDOW_OFFSET, WINDOW_SIZE),
			   DAT_MEM_PRIV_REMOTE_WRITE_FLAG, DAT_VA_TYPE_ZB, &window.rmr_context));
	expect_bind_event(&setup, DAT_RMR_BIND_SUCCESS);
	expect_equal(rmr_query(setup.rmr).va_type, DAT_VA_TYPE_ZB);
	expect_write_lands(&setup, window);
}

TEST_EACH(a_send_behind_a_bind_may_carry_its_key, SCOPES)
{
	struct setup setup = set_up(variant);
	const struct pair *pair = &setup.pair;
	DAT_RMR_TRIPLET window = remote_part(&setup.memory, WINDOW_OFFSET, WINDOW_SIZE);
	struct buffer large = buffer_create(pair->passive.node, 4 * MIB);
	struct buffer sink = buffer_create(pair->active.node, large.size);

	post_recv(&pair->active, NO_DATA, 3);
	/* Keeps the bind waiting for its turn. */
	post_write(&pair->passive, local_all(&large), remote_all(&sink), 6);
	expect_ok(try_bind(&setup, local_part(&setup.memory, WINDOW_OFFSET, WINDOW_SIZE),
			   DAT_MEM_PRIV_REMOTE_WRITE_FLAG, DAT_VA_TYPE_VA, &window.rmr_context));
	post_send(&pair->passive, NO_DATA, 8);
	expect_received(&pair->active, 3, 0);
	expect_write_lands(&setup, window);
	expect_done(&pair->passive, 6);
	expect_bind_event(&setup, DAT_RMR_BIND_SUCCESS);
	expect_done(&pair->passive, 8);
}

TEST_EACH(a_bound_window_keeps_its_lmr_and_any_keeps_its_zone, SCOPES)
{
	struct setup setup = set_up(variant);
	DAT_PZ_HANDLE pz = setup.pair.passive.node->pz;

	bind_window(&setup, 8, DAT_MEM_PRIV_REMOTE_READ_FLAG);
	expect_result(dat_lmr_free(setup.memory.lmr), DAT_INVALID_STATE);
	bind_window(&setup, 0, DAT_MEM_PRIV_NONE_FLAG);
	expect_ok(dat_lmr_free(setup.memory.lmr));
	expect_ok(dat_ep_free(setup.pair.passive.ep));
	expect_result(dat_pz_free(pz), DAT_INVALID_STATE);
	expect_ok(dat_rmr_free(setup.rmr));
	expect_ok(dat_pz_free(pz));
}

TEST(bind_checks_its_arguments_and_the_endpoints_state)
{
	const DAT_MEM_PRIV_FLAGS write = DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
	struct setup setup = set_up(DAT_RMR_SCOPE_EP);
	struct node *node = setup.pair.passive.node;
	DAT_LMR_TRIPLET all = local_all(&setup.memory);
	struct setup bad = setup;
	DAT_RMR_CONTEXT context;

	expect_result(dat_rmr_create_for_ep(node->pz, NULL), DAT_INVALID_PARAMETER);
	expect_result(dat_rmr_create(node->pz, NULL), DAT_INVALID_PARAMETER);
	expect_result(try_bind(&setup, local_part(&setup.memory, 1, setup.memory.size), write, 0,
			       &context),
		      DAT_INVALID_PARAMETER);
	expect_result(try_bind(&setup, all, write, (DAT_VA_TYPE)9, &context),
		      DAT_INVALID_PARAMETER);
	expect_result(try_bind(&setup, all, 0x4000, 0, &context), DAT_INVALID_PARAMETER);

	bad.memory = buffer_create_with(node, 8, DAT_MEM_PRIV_READ_FLAG);
	expect_result(try_bind(&bad, local_all(&bad.memory), write, 0, &context),
		      DAT_PRIVILEGES_VIOLATION);
	bad.memory =
		buffer_register(node, pz_create(node), memory_create(8), 8, DAT_MEM_PRIV_ALL_FLAG);
	expect_result(try_bind(&bad, local_all(&bad.memory), write, 0, &context),
		      DAT_PROTECTION_VIOLATION);
	expect_ok(dat_lmr_free(bad.memory.lmr));
	expect_result(try_bind(&bad, local_all(&bad.memory), write, 0, &context),
		      DAT_INVALID_HANDLE);
	bad = setup;
	bad.pair.passive = endpoint_create(node);
	expect_result(try_bind(&bad, all, write, 0, &context), DAT_INVALID_STATE);

	expect_ok(dat_ep_disconnect(setup.pair.passive.ep, DAT_CLOSE_ABRUPT_FLAG));
	expect_connection_end(&setup.pair.passive);
	expect_ok(try_bind(&setup, all, write, 0, &context));
	expect_bind_event(&setup, DAT_RMR_BIND_FAILURE);
	expect_ok(dat_lmr_free(setup.memory.lmr));
}

static void send_with_invalidate(const struct setup *setup, DAT_BOOLEAN invalidate,
				 DAT_RMR_CONTEXT context)
{
	post_recv(&setup->pair.passive, NO_DATA, 2);
	expect_ok(dat_ep_post_send_with_invalidate(setup->pair.active.ep, 0, NULL, cookie_of(3),
						   DAT_COMPLETION_DEFAULT_FLAG, invalidate,
						   context));
}

TEST(a_send_with_invalidate_closes_the_window)
{
	struct setup setup = set_up(DAT_RMR_SCOPE_EP);
	DAT_RMR_TRIPLET window = bind_window(&setup, WINDOW_SIZE, DAT_MEM_PRIV_REMOTE_WRITE_FLAG);

	require(setup.pair.active.node, DAT_DAPL_ATTR_SEND_INVALIDATE);
	send_with_invalidate(&setup, DAT_FALSE, window.rmr_context);
	expect_done(&setup.pair.active, 3);
	expect_received(&setup.pair.passive, 2, 0);
	expect_write_lands(&setup, window);

	send_with_invalidate(&setup, DAT_TRUE, window.rmr_context);
	expect_done(&setup.pair.active, 3);

	DAT_DTO_COMPLETION_EVENT_DATA received =
		expect_completion(setup.pair.passive.recv_evd, 2, DAT_DTO_SUCCESS);

	expect_equal(received.operation, DAT_DTO_RECEIVE_WITH_INVALIDATE);
	expect_equal(received.rmr_context, window.rmr_context);
	expect_write_refused(&setup, window);
	expect_ok(dat_lmr_free(setup.memory.lmr));
}

TEST(a_peer_cannot_invalidate_an_lmr)
{
	struct setup setup = set_up(DAT_RMR_SCOPE_EP);
	struct buffer target = buffer_create(setup.pair.passive.node, 8);

	require(setup.pair.active.node, DAT_DAPL_ATTR_SEND_INVALIDATE);
	send_with_invalidate(&setup, DAT_TRUE, target.rmr_context);
	expect_refusal(&setup.pair.active, &setup.pair.passive, 3);
	expect(next_completion(setup.pair.passive.recv_evd, 2).status != DAT_DTO_SUCCESS);
}

TEST(a_read_may_land_in_a_window)
{
	struct setup setup = set_up(DAT_RMR_SCOPE_EP);
	DAT_RMR_TRIPLET window = bind_window(&setup, WINDOW_SIZE, DAT_MEM_PRIV_REMOTE_WRITE_FLAG);
	DAT_RMR_TRIPLET source = remote_all(&setup.source);
	DAT_RMR_TRIPLET shifted = window;
	DAT_EP_HANDLE ep = setup.pair.passive.ep;

	shifted.virtual_address++;
	expect_result(dat_ep_post_rdma_read_to_rmr(ep, &shifted, cookie_of(1), &source, 0),
		      DAT_INVALID_PARAMETER);
	expect_result(dat_ep_post_rdma_read_to_rmr(ep, NULL, cookie_of(1), &source, 0),
		      DAT_INVALID_PARAMETER);
	expect_ok(dat_ep_post_rdma_read_to_rmr(ep, &window, cookie_of(1), &source, 0));
	expect_done(&setup.pair.passive, 1);
	expect_untouched(setup.memory.data, WINDOW_OFFSET);
	expect_pattern(setup.memory.data + WINDOW_OFFSET, WINDOW_SIZE, 0);

	bind_window(&setup, 0, DAT_MEM_PRIV_NONE_FLAG);
	expect_result(dat_ep_post_rdma_read_to_rmr(ep, &window, cookie_of(1), &source, 0),
		      DAT_PRIVILEGES_VIOLATION);
}
