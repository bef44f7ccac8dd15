/* SPDX-License-Identifier: BSD-2-Clause */
/* Public, reserved and common service points, and the hand-off between them. */
#include "harness/harness.h"

#include <unistd.h>

TEST_GROUP("service_points", "addresses");

static DAT_EP_HANDLE offered_ep(DAT_CR_HANDLE cr)
{
	DAT_CR_PARAM param;

	expect_ok(dat_cr_query(cr, DAT_CR_FIELD_LOCAL_EP_HANDLE, &param));
	return param.local_ep_handle;
}

static void expect_nobody_listening(struct node *node, DAT_CONN_QUAL qualifier)
{
	setenv("DAPL_SOFT_CONNECT_RETRY_MS", "0", 1);

	struct endpoint caller = endpoint_create(node_open());

	expect_ok(try_connect(&caller, node_address(node), qualifier, 0, NULL));
	expect_connection_event(&caller, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
}

TEST(a_psp_holds_its_qualifier_until_it_is_freed)
{
	struct pair pair = pair_create();
	struct listener first = { pair.passive.node,
				  .evd = evd_create(pair.passive.node, 8, DAT_EVD_CR_FLAG) };
	struct listener rival = listener_create(pair.active.node);
	DAT_PSP_PARAM param;
	DAT_PSP_HANDLE psp;
	int holder;

	first.qualifier = reserve_qualifier(first.node, &holder);
	expect_ok(dat_psp_create(first.node->ia, first.qualifier, first.evd, 0, &first.psp));
	expect_ok(dat_psp_query(first.psp, DAT_PSP_FIELD_ALL, &param));
	expect_equal(param.ia_handle, first.node->ia);
	expect_equal(param.conn_qual, first.qualifier);
	expect_equal(param.evd_handle, first.evd);
	expect_equal(param.psp_flags, DAT_PSP_CONSUMER_FLAG);
	expect_result(dat_psp_create(first.node->ia, first.qualifier, first.evd, 0, &psp),
		      DAT_CONN_QUAL_IN_USE);
	expect_result(dat_psp_create(rival.node->ia, first.qualifier, rival.evd, 0, &psp),
		      has_ip_address(first.node) ? DAT_CONN_QUAL_IN_USE : DAT_SUCCESS);

	expect_ok(dat_psp_free(first.psp));
	expect_nobody_listening(first.node, first.qualifier);
	expect_ok(dat_psp_create(first.node->ia, first.qualifier, first.evd, 0, &first.psp));
	accept_connection(request_connection(&pair.active, &first), &pair.active, &pair.passive);
	expect_ok(dat_psp_free(first.psp));
	expect_working(&pair.active, &pair.passive);
	close(holder);
}

TEST(psp_create_checks_its_arguments)
{
	struct listener listener = listener_create(node_open());
	DAT_IA_HANDLE ia = listener.node->ia;
	DAT_EVD_HANDLE unfit = evd_create(listener.node, 8, DAT_EVD_DTO_FLAG);
	DAT_CONN_QUAL qualifier;
	DAT_PSP_HANDLE psp;

	expect_result(dat_psp_create_any(ia, &qualifier, unfit, 0, &psp), DAT_INVALID_HANDLE);
	expect_result(dat_psp_create_any(ia, &qualifier, listener.evd, (DAT_PSP_FLAGS)7, &psp),
		      DAT_INVALID_PARAMETER);
	expect_result(dat_psp_create_any(ia, NULL, listener.evd, 0, &psp), DAT_INVALID_PARAMETER);
	expect_result(dat_psp_create_any(ia, &qualifier, listener.evd, 0, NULL),
		      DAT_INVALID_PARAMETER);
	expect_result(dat_psp_create(ia, listener.qualifier, listener.evd, 0, NULL),
		      DAT_INVALID_PARAMETER);
}

/* Gives an EP that the provider made the zone and EVDs of a prepared endpoint. */
static void equip(const struct endpoint *endpoint)
{
	DAT_EP_PARAM change = { .pz_handle = endpoint->node->pz,
				.recv_evd_handle = endpoint->recv_evd,
				.request_evd_handle = endpoint->request_evd,
				.connect_evd_handle = endpoint->connect_evd };

	expect_ok(dat_ep_modify(endpoint->ep,
				DAT_EP_FIELD_PZ_HANDLE | DAT_EP_FIELD_RECV_EVD_HANDLE |
					DAT_EP_FIELD_REQUEST_EVD_HANDLE |
					DAT_EP_FIELD_CONNECT_EVD_HANDLE,
				&change));
}

TEST_EACH(a_provider_endpoint_is_configured_then_accepted_or_goes_with_the_reject, 2)
{
	struct endpoint active = endpoint_create(node_open());
	struct endpoint passive = endpoint_prepare(node_open());

	require_that(passive.node->provider.ep_creator != DAT_PSP_CREATES_EP_NEVER,
		     "endpoints made by a PSP");

	struct listener listener = listener_create_with(passive.node, DAT_PSP_PROVIDER_FLAG);
	DAT_CR_HANDLE cr = request_connection(&active, &listener);

	passive.ep = offered_ep(cr);
	expect_equal(endpoint_state(&passive), DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING);
	expect_result(dat_ep_free(passive.ep), DAT_INVALID_STATE);
	expect_result(dat_cr_accept(cr, DAT_HANDLE_NULL, 0, NULL), DAT_INVALID_STATE);
	equip(&passive);
	expect_equal(endpoint_state(&passive), DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING);
	if (variant) {
		expect_ok(dat_cr_reject(cr, 0, NULL));
		expect_connection_event(&active, DAT_CONNECTION_EVENT_PEER_REJECTED);
		expect_result(dat_ep_free(passive.ep), DAT_INVALID_HANDLE);
		expect_ok(dat_evd_free(passive.recv_evd));
		return;
	}
	expect_ok(dat_cr_accept(cr, DAT_HANDLE_NULL, 0, NULL));
	expect_established(&active);
	expect_established(&passive);
	expect_working(&active, &passive);
	expect_ok(dat_ep_free(passive.ep));
}

/* Its psp is the RSP. The holder keeps the port from other programs. */
static struct listener reserve(const struct endpoint *endpoint, int *holder)
{
	struct node *node = endpoint->node;
	struct listener reserved = { node, .evd = evd_create(node, 8, DAT_EVD_CR_FLAG),
				     .qualifier = reserve_qualifier(node, holder) };

	expect_ok(dat_rsp_create(node->ia, reserved.qualifier, endpoint->ep, reserved.evd,
				 &reserved.psp));
	return reserved;
}

TEST(an_rsp_takes_one_request_for_its_endpoint)
{
	struct pair pair = pair_create();
	int holder;
	struct listener reserved = reserve(&pair.passive, &holder);
	DAT_RSP_PARAM param;

	expect_ok(dat_rsp_query(reserved.psp, DAT_RSP_FIELD_ALL, &param));
	expect_equal(param.ia_handle, reserved.node->ia);
	expect_equal(param.conn_qual, reserved.qualifier);
	expect_equal(param.evd_handle, reserved.evd);
	expect_equal(param.ep_handle, pair.passive.ep);

	DAT_CR_HANDLE cr = request_connection(&pair.active, &reserved);

	expect_equal(offered_ep(cr), pair.passive.ep);
	expect_nobody_listening(reserved.node, reserved.qualifier);
	expect_ok(dat_cr_accept(cr, DAT_HANDLE_NULL, 0, NULL));
	expect_established(&pair.active);
	expect_established(&pair.passive);
	expect_ok(dat_rsp_free(reserved.psp));
	expect_working(&pair.active, &pair.passive);
	close(holder);
}

enum rsp_fate { RSP_ACCEPTS, RSP_REJECTS, RSP_IS_FREED, RSP_FATES };

TEST_EACH(an_rsp_without_an_endpoint_makes_one, RSP_FATES)
{
	struct endpoint active = endpoint_create(node_open());
	struct endpoint passive = endpoint_prepare(node_open());
	int holder;
	struct listener reserved = reserve(&passive, &holder);
	DAT_RSP_PARAM param;

	expect_ok(dat_rsp_query(reserved.psp, DAT_RSP_FIELD_ALL, &param));
	passive.ep = param.ep_handle;
	expect_equal(endpoint_state(&passive), DAT_EP_STATE_RESERVED);
	if (variant != RSP_IS_FREED) {
		DAT_CR_HANDLE cr = request_connection(&active, &reserved);

		expect_equal(offered_ep(cr), passive.ep);
		equip(&passive);
		expect_ok(variant == RSP_ACCEPTS ? dat_cr_accept(cr, DAT_HANDLE_NULL, 0, NULL)
						 : dat_cr_reject(cr, 0, NULL));
	}
	expect_ok(dat_rsp_free(reserved.psp));
	if (variant == RSP_ACCEPTS) {
		expect_established(&active);
		expect_established(&passive);
		expect_working(&active, &passive);
	}
	expect_result(dat_ep_free(passive.ep),
		      variant == RSP_ACCEPTS ? DAT_SUCCESS : DAT_INVALID_HANDLE);
	close(holder);
}

TEST_EACH(a_reserved_endpoint_is_released_by_a_free_or_a_reject, 2)
{
	struct pair pair = pair_create();
	int holder;
	struct listener reserved = reserve(&pair.passive, &holder);

	if (variant)
		expect_ok(dat_cr_reject(request_connection(&pair.active, &reserved), 0, NULL));
	else
		expect_ok(dat_rsp_free(reserved.psp));
	expect_equal(endpoint_state(&pair.passive), DAT_EP_STATE_UNCONNECTED);
	expect_ok(dat_ep_free(pair.passive.ep));
	close(holder);
}

TEST(rsp_create_needs_a_free_qualifier_and_an_unconnected_endpoint)
{
	struct pair pair = pair_connect();
	struct endpoint spare = endpoint_create(pair.passive.node);
	struct listener taken = listener_create(spare.node);
	DAT_IA_HANDLE ia = spare.node->ia;
	DAT_RSP_HANDLE rsp;

	expect_result(dat_rsp_create(ia, taken.qualifier, spare.ep, taken.evd, &rsp),
		      DAT_CONN_QUAL_IN_USE);
	expect_equal(endpoint_state(&spare), DAT_EP_STATE_UNCONNECTED);
	expect_result(dat_rsp_create(ia, taken.qualifier, spare.ep, taken.evd, NULL),
		      DAT_INVALID_PARAMETER);
	expect_ok(dat_psp_free(taken.psp));
	expect_result(dat_rsp_create(ia, taken.qualifier, pair.passive.ep, taken.evd, &rsp),
		      DAT_INVALID_STATE);
}

TEST_EACH(a_request_may_be_handed_to_another_service_point, 2)
{
	struct pair pair = pair_create();
	struct listener front = listener_create(pair.passive.node);
	int holder;
	int unused_holder;
	struct listener back = reserve(&pair.passive, &holder);
	DAT_CR_PARAM param;
	uint8_t data[8];

	if (variant) {
		expect_ok(dat_rsp_free(back.psp));
		back = listener_create(front.node);
	}
	pattern_fill(data, sizeof(data), 0);
	expect_ok(try_connect(&pair.active, node_address(front.node), front.qualifier, sizeof(data),
			      data));

	DAT_CR_HANDLE cr = expect_request(front.evd);

	expect_result(dat_cr_handoff(cr, reserve_qualifier(front.node, &unused_holder)),
		      DAT_INVALID_PARAMETER);
	expect_ok(dat_cr_handoff(cr, back.qualifier));

	DAT_CR_ARRIVAL_EVENT_DATA arrival = expect_event(back.evd, DAT_CONNECTION_REQUEST_EVENT)
						    .event_data.cr_arrival_event_data;

	expect_equal(arrival.sp_handle.psp_handle, back.psp);
	expect_equal(arrival.conn_qual, back.qualifier);
	expect_ok(dat_cr_query(arrival.cr_handle, DAT_CR_FIELD_ALL, &param));
	expect_pattern(param.private_data, sizeof(data), 0);
	expect_equal(param.local_ep_handle, variant ? DAT_HANDLE_NULL : pair.passive.ep);
	accept_connection(arrival.cr_handle, &pair.active, &pair.passive);
	expect_working(&pair.active, &pair.passive);
	close(holder);
	close(unused_holder);
}

TEST(a_common_connect_reaches_a_csp_by_its_socket_address)
{
	struct pair pair = pair_create();
	struct node *node = pair.passive.node;
	DAT_EVD_HANDLE evd = evd_create(node, 8, DAT_EVD_CR_FLAG);
	DAT_COMM stream = { node->address.ss_family, SOCK_STREAM, IPPROTO_TCP };
	DAT_COMM raw = { node->address.ss_family, SOCK_RAW, 0 };
	int holder;
	struct sockaddr_storage storage = address_with_port(node, reserve_qualifier(node, &holder));
	DAT_IA_ADDRESS_PTR address = (DAT_IA_ADDRESS_PTR)&storage;
	DAT_CSP_HANDLE csp;
	DAT_CSP_HANDLE second;
	DAT_CSP_PARAM param;

	require_that(has_ip_address(node), "an IP address");
	expect_result(dat_csp_create(node->ia, &raw, address, evd, &csp), DAT_COMM_NOT_SUPPORTED);
	expect_result(dat_csp_create(node->ia, NULL, address, evd, &csp), DAT_INVALID_PARAMETER);
	expect_result(dat_csp_create(node->ia, &stream, NULL, evd, &csp), DAT_INVALID_PARAMETER);
	expect_ok(dat_csp_create(node->ia, &stream, address, evd, &csp));
	expect_result(dat_csp_create(node->ia, &stream, address, evd, &second), DAT_PORT_IN_USE);
	expect_ok(dat_csp_query(csp, DAT_CSP_FIELD_ALL, &param));
	expect_equal(param.ia_handle, node->ia);
	expect_equal(param.evd_handle, evd);
	expect_equal(param.comm->type, SOCK_STREAM);
	expect(is_address_of(node, param.address_ptr));

	expect_result(dat_ep_common_connect(pair.active.ep, NULL, patience(), 0, NULL),
		      DAT_INVALID_ADDRESS);
	expect_ok(dat_ep_common_connect(pair.active.ep, param.address_ptr, patience(), 0, NULL));

	DAT_CR_ARRIVAL_EVENT_DATA arrival =
		expect_event(evd, DAT_CONNECTION_REQUEST_EVENT).event_data.cr_arrival_event_data;

	expect_equal(arrival.sp_handle.csp_handle, csp);
	accept_connection(arrival.cr_handle, &pair.active, &pair.passive);
	expect_ok(dat_csp_free(csp));
	expect_working(&pair.active, &pair.passive);
	close(holder);
}
