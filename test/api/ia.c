/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening, querying and closing an IA, and protection zones. */
#include "harness/harness.h"

TEST_GROUP("ia", "");

TEST(open_checks_its_arguments)
{
	char unknown[] = "no-such-adapter";
	DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
	DAT_IA_HANDLE ia;

	expect_result(dat_ia_open(unknown, 8, &evd, &ia), DAT_PROVIDER_NOT_FOUND);
	expect_result(dat_ia_openv(test_ia_name(), 8, &evd, &ia, 3, 0, DAT_FALSE),
		      DAT_PROVIDER_NOT_FOUND);
	expect_result(dat_ia_open(NULL, 8, &evd, &ia), DAT_INVALID_PARAMETER);
	expect_result(dat_ia_open(test_ia_name(), -1, &evd, &ia), DAT_INVALID_PARAMETER);
	expect_result(dat_ia_open(test_ia_name(), 8, NULL, &ia), DAT_INVALID_PARAMETER);
	expect_result(dat_ia_open(test_ia_name(), 8, &evd, NULL), DAT_INVALID_PARAMETER);
}

TEST(query_describes_the_ia_and_the_provider)
{
	struct node *node = node_open();
	DAT_EVD_HANDLE async_evd;
	DAT_EVD_PARAM param;

	expect(node->attr.adapter_name[0] && node->provider.provider_name[0]);
	expect_equal(node->provider.dapl_version_major, 2);
	expect_equal(node->provider.dapl_version_minor, 0);
	expect_equal(DAT_OPTIMAL_ALIGNMENT % node->provider.optimal_buffer_alignment, 0);

	expect_ok(dat_ia_query(node->ia, &async_evd, 0, NULL, 0, NULL));
	expect_equal(async_evd, node->async_evd);
	expect_ok(dat_evd_query(async_evd, DAT_EVD_FIELD_ALL, &param));
	expect_equal(param.ia_handle, node->ia);
	expect(param.evd_flags & DAT_EVD_ASYNC_FLAG);
	expect_result(dat_ia_query(node->ia, NULL, 0, NULL, DAT_PROVIDER_FIELD_ALL, NULL),
		      DAT_INVALID_PARAMETER);
}

TEST(a_second_open_may_go_without_an_async_evd)
{
	DAT_EVD_HANDLE evd = DAT_EVD_ASYNC_EXISTS;
	DAT_IA_HANDLE ia;

	node_open();
	expect_ok(dat_ia_open(test_ia_name(), 8, &evd, &ia));
	expect_ok(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG));
}

TEST(a_graceful_close_needs_everything_freed)
{
	DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
	DAT_IA_HANDLE ia;
	DAT_PZ_HANDLE pz;

	expect_ok(dat_ia_open(test_ia_name(), 8, &async_evd, &ia));
	expect_ok(dat_pz_create(ia, &pz));
	expect_result(dat_ia_close(ia, (DAT_CLOSE_FLAGS)7), DAT_INVALID_PARAMETER);
	expect_result(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG), DAT_INVALID_STATE);
	expect_ok(dat_pz_free(pz));
	expect_ok(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG));
	expect_result(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG), DAT_INVALID_HANDLE);
}

TEST(an_abrupt_close_ends_its_connections_and_no_others)
{
	struct pair pair = pair_connect();
	struct endpoint bystander = endpoint_create(node_open());
	struct endpoint survivor = endpoint_create(pair.passive.node);

	endpoints_connect(&bystander, &survivor);
	node_close(pair.active.node);
	expect_connection_end(&pair.passive);
	expect_working(&bystander, &survivor);
}

TEST(an_abrupt_close_refuses_its_pending_requests)
{
	struct endpoint caller = endpoint_create(node_open());
	struct listener listener = listener_create(node_open());

	request_connection(&caller, &listener);
	node_close(listener.node);
	expect_connection_event(&caller, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
}

TEST(a_zone_is_freed_only_when_nothing_uses_it)
{
	struct node *node = node_open();
	struct endpoint endpoint = endpoint_create(node);
	DAT_PZ_PARAM param;

	expect_result(dat_pz_create(node->ia, NULL), DAT_INVALID_PARAMETER);
	expect_ok(dat_pz_query(node->pz, DAT_PZ_FIELD_ALL, &param));
	expect_equal(param.ia_handle, node->ia);

	expect_result(dat_pz_free(node->pz), DAT_INVALID_STATE);
	expect_ok(dat_ep_free(endpoint.ep));

	struct buffer buffer = buffer_create(node, 8);

	expect_result(dat_pz_free(node->pz), DAT_INVALID_STATE);
	expect_ok(dat_lmr_free(buffer.lmr));
	expect_ok(dat_pz_free(node->pz));
}

TEST(open_query_gives_the_attributes_of_a_full_open)
{
	struct node *node = node_open();
	struct node queried;
	DAT_IA_HANDLE ia;

	expect_ok(dat_ib_open_query(test_ia_name(), &ia, DAT_IA_FIELD_ALL, &queried.attr,
				    DAT_PROVIDER_FIELD_ALL, &queried.provider));
	expect(strcmp(queried.attr.adapter_name, node->attr.adapter_name) == 0);
	expect(is_address_of(node, queried.attr.ia_address_ptr));
	expect_equal(queried.attr.max_dto_per_ep, node->attr.max_dto_per_ep);
	expect_equal(queried.provider.max_private_data_size, node->provider.max_private_data_size);
	expect(node_can(&queried, "DAT_IB_RDMA_READ"));
	expect_ok(dat_ib_close_query(ia));
	expect_result(dat_ib_close_query(ia), DAT_INVALID_HANDLE);
	expect_result(
		dat_ib_open_query("no-such-adapter", &ia, DAT_IA_FIELD_ALL, &queried.attr, 0, NULL),
		DAT_PROVIDER_NOT_FOUND);
}

TEST(an_unknown_extension_is_refused)
{
	struct node *node = node_open();

	expect_equal(node->attr.extension_supported, DAT_EXTENSION_IB);
	expect_equal(node->attr.extension_version, DAT_IB_EXTENSION_VERSION);
	expect_result(dat_extension_op(node->ia, DAT_IB_COLLECTIVE_BARRIER_OP),
		      DAT_NOT_IMPLEMENTED);
}
