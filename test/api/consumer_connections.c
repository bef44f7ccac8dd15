/* SPDX-License-Identifier: BSD-2-Clause */
/* How MPI libraries and the stock tools find each other and connect. */
#include "harness/harness.h"

#include <ifaddrs.h>
#include <unistd.h>

TEST_GROUP("consumer_connections", "");

TEST(open_mpi_passes_16_bytes_of_address_with_the_qualifier_as_port)
{
	struct pair pair = pair_create();
	struct listener listener = listener_create(pair.passive.node);
	struct ifaddrs *interfaces;
	bool found = false;

	require_that(listener.node->address.ss_family == AF_INET, "an IPv4 address");
	expect_equal(getifaddrs(&interfaces), 0);
	for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next)
		found |= is_address_of(listener.node, entry->ifa_addr);
	freeifaddrs(interfaces);
	expect(found);

	/* On the heap, where a sanitizer sees a read past the end. */
	struct sockaddr_in *address = malloc(sizeof(*address));

	expect(address);
	memcpy(address, &listener.node->address, sizeof(*address));
	address->sin_port = (in_port_t)listener.qualifier;
	expect_ok(try_connect(&pair.active, (DAT_IA_ADDRESS_PTR)address, listener.qualifier, 0,
			      NULL));
	free(address);
	accept_connection(expect_request(listener.evd), &pair.active, &pair.passive);
}

/* Takes the first free qualifier from there on, as MVAPICH2 does. */
static struct listener listen_from(struct node *node, DAT_CONN_QUAL qualifier)
{
	struct listener listener = { node, .evd = evd_create(node, 8, DAT_EVD_CR_FLAG) };
	DAT_RETURN created;

	listener.qualifier = qualifier - 1;
	await((created = dat_psp_create(node->ia, ++listener.qualifier, listener.evd,
					DAT_PSP_CONSUMER_FLAG, &listener.psp)) !=
	      DAT_CONN_QUAL_IN_USE);
	expect_ok(created);
	return listener;
}

TEST_EACH(a_qualifier_may_be_any_pid, 7)
{
	static const DAT_CONN_QUAL qualifiers[] = {
		2, 1023, 1040, 65535, 65536, 4194304, UINT64_C(1) << 40
	};
	struct pair pair = pair_create();
	struct listener listener = listen_from(pair.passive.node, qualifiers[variant]);

	expect_ok(try_connect(&pair.active, node_address(listener.node), listener.qualifier, 0,
			      NULL));

	DAT_CR_ARRIVAL_EVENT_DATA arrival = expect_event(listener.evd, DAT_CONNECTION_REQUEST_EVENT)
						    .event_data.cr_arrival_event_data;

	expect_equal(arrival.conn_qual, listener.qualifier);
	accept_connection(arrival.cr_handle, &pair.active, &pair.passive);
	expect_equal(endpoint_query(&pair.active).remote_port_qual, listener.qualifier);
}

TEST(a_qualifier_or_port_that_another_process_holds_is_in_use)
{
	struct peer peer;
	bool in_peer = peer_fork(&peer);
	struct node *node = node_open();
	DAT_EVD_HANDLE evd = evd_create(node, 8, DAT_EVD_CR_FLAG);
	const char *manager = node_attribute(node, "DAPL_CONNECTION_MANAGER");
	/* Qualifiers above 65535 share ports at this distance. */
	const DAT_CONN_QUAL period = manager && !strcmp(manager, "socket") ? 65536 : 32001;
	DAT_CONN_QUAL held;
	DAT_PSP_HANDLE psp;

	require_that(has_ip_address(node), "qualifiers that the host's IAs share");
	if (in_peer) {
		held = listen_from(node, 100000).qualifier;
		peer_tell(&peer, &held, sizeof(held));
	} else {
		peer_hear(&peer, &held, sizeof(held));
		expect_result(dat_psp_create(node->ia, held, evd, 0, &psp), DAT_CONN_QUAL_IN_USE);
		expect_result(dat_psp_create(node->ia, held + period, evd, 0, &psp),
			      DAT_CONN_QUAL_IN_USE);
	}
	peer_barrier(&peer);
	peer_finish(&peer);
}

TEST(mvapich_resolves_crossed_connects)
{
	struct pair pair = pair_create();
	const struct endpoint *winner = &pair.active;
	const struct endpoint *loser = &pair.passive;
	struct listener at_winner = listener_create(winner->node);
	struct listener at_loser = listener_create(loser->node);
	DAT_CR_HANDLE kept = request_connection(winner, &at_loser);
	DAT_CR_HANDLE refused = request_connection(loser, &at_winner);

	expect_result(dat_cr_accept(kept, loser->ep, 0, NULL), DAT_INVALID_STATE);
	expect_ok(dat_cr_reject(refused, 0, NULL));
	expect_connection_event(loser, DAT_CONNECTION_EVENT_PEER_REJECTED);
	expect_ok(dat_ep_reset(loser->ep));
	expect_ok(dat_cr_accept(kept, loser->ep, 4, "rank"));
	expect(expect_established(winner).private_data_size >= 4);
	expect_equal(expect_established(loser).private_data_size, 0);
	expect_working(winner, loser);
}

static struct endpoint endpoint_sharing_evds(const struct endpoint *other)
{
	struct endpoint endpoint = *other;
	DAT_EP_ATTR attr = default_ep_attr(other->node);

	expect_ok(try_create_ep(&endpoint, &attr));
	return endpoint;
}

/* The event stays on the EVD. */
static void be_rejected(const struct endpoint *endpoint, const struct listener *listener)
{
	expect_ok(dat_cr_reject(request_connection(endpoint, listener), 0, NULL));
	await(endpoint_state(endpoint) == DAT_EP_STATE_DISCONNECTED);
}

TEST_EACH(mvapich_discards_events_until_its_accept_is_established, 2)
{
	struct pair pair = pair_create();
	struct listener here = listener_create(pair.passive.node);
	struct listener there = listener_create(pair.active.node);
	struct endpoint rejected[2];
	DAT_EVENT event;

	/* On a device the accept ends later, when the rejections may have been taken. */
	require_software_provider(here.node);
	for (int i = 0; i <= variant; i++) {
		rejected[i] = endpoint_sharing_evds(&pair.passive);
		be_rejected(&rejected[i], &there);
	}
	expect_ok(dat_cr_accept(request_connection(&pair.active, &here), pair.passive.ep, 0, NULL));
	expect_ok(dat_evd_dequeue(pair.passive.connect_evd, &event));
	expect_equal(event.event_number, DAT_CONNECTION_EVENT_ESTABLISHED);
	for (int i = 0; i <= variant; i++)
		expect_connection_event(&rejected[i], DAT_CONNECTION_EVENT_PEER_REJECTED);
	expect_no_event(pair.passive.connect_evd);
}

TEST(an_accept_does_not_overtake_its_own_endpoints_rejection)
{
	struct pair pair = pair_create();
	struct listener here = listener_create(pair.passive.node);
	struct listener there = listener_create(pair.active.node);
	struct endpoint earlier = endpoint_sharing_evds(&pair.passive);
	struct endpoint later = endpoint_sharing_evds(&pair.passive);

	require_software_provider(here.node);
	be_rejected(&earlier, &there);
	be_rejected(&pair.passive, &there);
	be_rejected(&later, &there);
	expect_ok(dat_ep_reset(pair.passive.ep));
	expect_ok(dat_cr_accept(request_connection(&pair.active, &here), pair.passive.ep, 0, NULL));
	expect_ok(dat_ep_disconnect(pair.passive.ep, DAT_CLOSE_ABRUPT_FLAG));
	expect_connection_event(&earlier, DAT_CONNECTION_EVENT_PEER_REJECTED);
	expect_connection_event(&pair.passive, DAT_CONNECTION_EVENT_PEER_REJECTED);
	expect_connection_event(&pair.passive, DAT_CONNECTION_EVENT_ESTABLISHED);
	expect_connection_event(&later, DAT_CONNECTION_EVENT_PEER_REJECTED);
	expect_connection_event(&pair.passive, DAT_CONNECTION_EVENT_DISCONNECTED);
}

TEST(mvapich_connects_and_then_sleeps_in_an_outside_barrier)
{
	struct peer peer;
	bool in_peer = peer_fork(&peer);
	struct endpoint endpoint = endpoint_create(node_open());
	struct sockaddr_storage address;
	DAT_CONN_QUAL qualifier;

	if (in_peer) {
		peer_hear(&peer, &address, sizeof(address));
		peer_hear(&peer, &qualifier, sizeof(qualifier));
		expect_ok(try_connect(&endpoint, (DAT_IA_ADDRESS_PTR)&address, qualifier, 0, NULL));
		peer_await(&peer);
		expect_established(&endpoint);
	} else {
		struct listener listener = listener_create(endpoint.node);

		peer_tell(&peer, &endpoint.node->address, sizeof(address));
		peer_tell(&peer, &listener.qualifier, sizeof(listener.qualifier));
		expect_ok(dat_cr_accept(expect_request(listener.evd), endpoint.ep, 0, NULL));
		expect_established(&endpoint);
		peer_signal(&peer);
	}
	peer_barrier(&peer);
	peer_finish(&peer);
}

TEST(netpipe_connects_just_before_the_server_listens)
{
	setenv("DAPL_SOFT_CONNECT_RETRY_MS", "60000", 1);

	struct pair pair = pair_create();
	struct node *server = pair.passive.node;
	DAT_EVD_HANDLE evd = evd_create(server, 8, DAT_EVD_CR_FLAG);
	DAT_PSP_HANDLE psp;
	int holder;

	/* rdma_cm passes on the first refusal. */
	require_software_provider(server);

	DAT_CONN_QUAL qualifier = reserve_qualifier(server, &holder);

	expect_ok(try_connect(&pair.active, node_address(server), qualifier, 0, NULL));
	expect_no_event(pair.active.connect_evd);
	expect_ok(dat_psp_create(server->ia, qualifier, evd, DAT_PSP_CONSUMER_FLAG, &psp));
	accept_connection(expect_request(evd), &pair.active, &pair.passive);
	close(holder);
}

TEST(dtest_answers_with_the_requests_own_private_data)
{
	struct pair pair = pair_create();
	struct listener listener = listener_create(pair.passive.node);
	uint8_t data[48];
	DAT_CR_PARAM param;

	pattern_fill(data, sizeof(data), 1);
	expect_ok(try_connect(&pair.active, node_address(listener.node), listener.qualifier,
			      sizeof(data), data));

	DAT_CR_HANDLE cr = expect_request(listener.evd);

	expect_ok(dat_cr_query(cr, (DAT_CR_PARAM_MASK)DAT_CSP_FIELD_ALL, &param));
	pattern_fill(param.private_data, sizeof(data), 2);
	expect_ok(dat_cr_accept(cr, pair.passive.ep, sizeof(data), param.private_data));
	expect_pattern(expect_established(&pair.active).private_data, sizeof(data), 2);
}
