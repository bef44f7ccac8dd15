/* SPDX-License-Identifier: BSD-2-Clause */
/* Unreliable datagram endpoints. */
#include "harness/harness.h"

#include <unistd.h>

TEST_GROUP("ud", "data");

/* The bytes before each payload in a receive buffer. */
#define HEADROOM 40

struct station {
	struct endpoint endpoint;
	struct listener listener;
	struct buffer source;
	struct buffer sink;
	size_t mtu;
};

static struct station station_open(void)
{
	struct node *node = node_open();
	DAT_EP_ATTR attr = default_ep_attr(node);
	const char *mtu = node_attribute(node, "DAT_IB_TRANSPORT_MTU");
	struct station station;

	require(node, DAT_IB_ATTR_UD);
	expect(mtu);
	station.mtu = strtoul(mtu, NULL, 10);
	attr.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD;
	attr.max_message_size = station.mtu;
	station.endpoint = endpoint_create_with(node, &attr);
	station.listener = listener_create(node);
	station.source = buffer_create_filled(node, 2 * station.mtu, 0);
	station.sink = buffer_create(node, HEADROOM + 2 * station.mtu);
	return station;
}

static DAT_CR_HANDLE request_path(const struct station *from, struct station *to)
{
	uint8_t data[8];

	pattern_fill(data, sizeof(data), 1);
	expect_ok(try_connect(&from->endpoint, node_address(to->listener.node),
			      to->listener.qualifier, sizeof(data), data));
	return expect_event(to->listener.evd, DAT_IB_UD_CONNECTION_REQUEST_EVENT)
		.event_data.cr_arrival_event_data.cr_handle;
}

static DAT_IB_EXTENSION_EVENT_DATA expect_path(const struct station *station, DAT_IB_EXT_TYPE type,
					       unsigned int private_data_seed)
{
	DAT_EVENT event =
		expect_event(station->endpoint.connect_evd, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
	const DAT_CONNECTION_EVENT_DATA *data = &event.event_data.connect_event_data;
	DAT_IB_EXTENSION_EVENT_DATA extension = extension_data(&event);

	expect_equal(data->ep_handle, station->endpoint.ep);
	expect(data->private_data_size >= 8);
	expect_pattern(data->private_data, 8, private_data_seed);
	expect_equal(extension.type, type);
	expect(extension.remote_ah.ah);
	expect_ok(dat_ib_ud_cm_free(station->endpoint.ep, extension.context));
	return extension;
}

struct path {
	DAT_IB_ADDR_HANDLE forth;
	DAT_IB_ADDR_HANDLE back;
};

/* Intel MPI needs the request's private data in the passive side's event. */
static struct path resolve(const struct station *from, struct station *to)
{
	struct path path;
	uint8_t data[8];

	pattern_fill(data, sizeof(data), 2);
	expect_ok(dat_cr_accept(request_path(from, to), to->endpoint.ep, sizeof(data), data));
	path.forth = expect_path(from, DAT_IB_UD_REMOTE_AH, 2).remote_ah;
	path.back = expect_path(to, DAT_IB_UD_PASSIVE_REMOTE_AH, 1).remote_ah;
	return path;
}

static DAT_RETURN try_datagram(const struct station *from, DAT_IB_ADDR_HANDLE *address, size_t size,
			       unsigned int seed)
{
	DAT_LMR_TRIPLET local = local_part(&from->source, seed, size);

	return dat_ib_post_send_ud(from->endpoint.ep, size > 0, &local, address, cookie_of(seed),
				   DAT_COMPLETION_DEFAULT_FLAG);
}

static size_t expect_datagram_event(DAT_EVD_HANDLE evd, DAT_IB_DTOS operation, DAT_IB_EXT_TYPE type)
{
	DAT_EVENT event = expect_event(evd, DAT_IB_DTO_EVENT);

	expect_equal(event.event_data.dto_completion_event_data.status, DAT_DTO_SUCCESS);
	expect_equal(event.event_data.dto_completion_event_data.operation, operation);
	expect_equal(extension_data(&event).type, type);
	return event.event_data.dto_completion_event_data.transfered_length;
}

static void send_datagram(const struct station *from, DAT_IB_ADDR_HANDLE *address, size_t size,
			  unsigned int seed)
{
	expect_ok(try_datagram(from, address, size, seed));
	expect_datagram_event(from->endpoint.request_evd, DAT_IB_DTO_SEND_UD, DAT_IB_UD_SEND);
}

static void expect_delivery(const struct station *from, DAT_IB_ADDR_HANDLE *address,
			    const struct station *to, size_t size)
{
	memset(to->sink.data, GUARD_BYTE, to->sink.size);
	post_recv(&to->endpoint, local_part(&to->sink, 0, HEADROOM + to->mtu), 1);
	send_datagram(from, address, size, 9);
	expect_equal(
		expect_datagram_event(to->endpoint.recv_evd, DAT_IB_DTO_RECV_UD, DAT_IB_UD_RECV),
		HEADROOM + size);
	expect_pattern(to->sink.data + HEADROOM, size, 9);
	expect_untouched(to->sink.data + HEADROOM + size, to->mtu);
}

TEST(datagrams_up_to_the_mtu_travel_both_ways)
{
	struct station first = station_open();
	struct station second = station_open();
	struct path path = resolve(&first, &second);
	const size_t sizes[] = { 0, 1, 7, 8, 9, 100, first.mtu - 1, first.mtu };

	for (int i = 0; i < COUNT_OF(sizes); i++) {
		expect_delivery(&first, &path.forth, &second, sizes[i]);
		expect_delivery(&second, &path.back, &first, sizes[i]);
	}
	expect_result(try_datagram(&first, &path.forth, first.mtu + 1, 0), DAT_LENGTH_ERROR);
}

#define STATIONS 3

TEST(one_endpoint_talks_to_many_and_to_itself)
{
	struct station stations[STATIONS];
	struct path paths[STATIONS];

	for (int i = 0; i < STATIONS; i++)
		stations[i] = station_open();
	for (int i = 1; i < STATIONS; i++)
		paths[i] = resolve(&stations[0], &stations[i]);
	for (int i = 1; i < STATIONS; i++) {
		struct path reverse = resolve(&stations[i], &stations[0]);

		expect_delivery(&stations[0], &paths[i].forth, &stations[i], 10 + i);
		expect_delivery(&stations[i], &reverse.forth, &stations[0], 20 + i);
		expect_delivery(&stations[i], &paths[i].back, &stations[0], 30 + i);
	}

	struct endpoint *self = &stations[0].endpoint;

	expect_ok(dat_cr_accept(request_path(&stations[0], &stations[0]), self->ep, 0, NULL));
	for (int i = 0; i < 2; i++) {
		DAT_EVENT event =
			expect_event(self->connect_evd, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);

		paths[i].forth = extension_data(&event).remote_ah;
	}
	for (int i = 0; i < 2; i++)
		expect_delivery(&stations[0], &paths[i].forth, &stations[0], 40);
}

/* A datagram that waited would hold back all later ones, and be the first to arrive. */
TEST(a_datagram_that_finds_no_receive_is_dropped)
{
	struct station first = station_open();
	struct station second = station_open();
	struct path path = resolve(&first, &second);
	size_t size = 1;

	for (int attempt = 0; size == 1; attempt++) {
		expect(attempt < 10);
		send_datagram(&first, &path.forth, 1, 0);
		/* Nothing tells when it has arrived, so each attempt gives it longer. */
		sleep_us((uint64_t)QUIET_US << attempt);
		post_recv(&second.endpoint, local_all(&second.sink), 1);
		send_datagram(&first, &path.forth, 2, 0);
		size = expect_datagram_event(second.endpoint.recv_evd, DAT_IB_DTO_RECV_UD,
					     DAT_IB_UD_RECV) -
		       HEADROOM;
		if (size == 1) {
			second = station_open();
			path = resolve(&first, &second);
		}
	}
	expect_equal(size, 2);
}

TEST(freeing_one_sides_address_handle_leaves_the_others)
{
	struct station first = station_open();
	struct station second = station_open();
	struct path path = resolve(&first, &second);
	DAT_IB_ADDR_HANDLE freed = path.back;

	expect_ok(dat_ib_ud_ah_free(second.endpoint.ep, &path.back));
	expect(try_datagram(&second, &freed, 1, 0) != DAT_SUCCESS);
	expect(dat_ib_ud_ah_free(second.endpoint.ep, &freed) != DAT_SUCCESS);
	expect_delivery(&first, &path.forth, &second, 8);
}

TEST(a_peer_that_leaves_disturbs_no_other_path)
{
	struct station hub = station_open();
	struct station leaving = station_open();
	struct station staying = station_open();
	struct path dead = resolve(&hub, &leaving);
	struct path live = resolve(&hub, &staying);

	node_close(leaving.endpoint.node);
	for (int i = 0; i < 2; i++) {
		send_datagram(&hub, &dead.forth, 8, 0);
		expect_no_event(hub.endpoint.connect_evd);
	}
	expect_delivery(&hub, &live.forth, &staying, 8);
	expect_delivery(&staying, &live.back, &hub, 8);
}

static _Noreturn void accept_a_path_and_idle(const struct peer *hub)
{
	struct station station = station_open();
	uint8_t data[8];

	pattern_fill(data, sizeof(data), 2);
	peer_tell(hub, &station.listener.qualifier, sizeof(station.listener.qualifier));
	expect_ok(
		dat_cr_accept(expect_event(station.listener.evd, DAT_IB_UD_CONNECTION_REQUEST_EVENT)
				      .event_data.cr_arrival_event_data.cr_handle,
			      station.endpoint.ep, sizeof(data), data));
	peer_idle();
}

static DAT_IB_ADDR_HANDLE resolve_idle_peer(struct station *hub, const struct peer *peer)
{
	DAT_CONN_QUAL qualifier;

	peer_hear(peer, &qualifier, sizeof(qualifier));
	expect_ok(
		try_connect(&hub->endpoint, node_address(hub->endpoint.node), qualifier, 0, NULL));
	return expect_path(hub, DAT_IB_UD_REMOTE_AH, 2).remote_ah;
}

/* More than a ring or a pair of socket buffers holds. */
#define FLOOD_DATAGRAMS 4000

TEST(datagrams_to_a_stopped_peer_are_dropped_and_counted)
{
	DAT_UINT64 dropped;
	struct peer peer;

	if (peer_fork(&peer))
		accept_a_path_and_idle(&peer);

	struct station hub = station_open();
	struct station running = station_open();
	struct path live = resolve(&hub, &running);

	require_software_provider(hub.endpoint.node);

	DAT_IB_ADDR_HANDLE stopped = resolve_idle_peer(&hub, &peer);

	peer_stop(&peer);
	for (int i = 0; i < FLOOD_DATAGRAMS; i++)
		send_datagram(&hub, &stopped, hub.mtu, 0);
	expect_delivery(&hub, &live.forth, &running, hub.mtu);
	expect_ok(dat_ib_query_counters(hub.endpoint.node->ia, DCNT_IA_LNK_ERR_XMT_DISCARDS,
					&dropped, 0));
	/* On RoCE it is the receiver's socket that drops them. */
	expect(uses_roce(hub.endpoint.node) ? dropped == 0
					    : dropped > 0 && dropped < FLOOD_DATAGRAMS);
	peer_kill(&peer);
}

/* Wherever in its ring the link has got to, it has room for a burst. */
TEST(a_burst_of_datagrams_waits_for_a_stopped_peer)
{
	enum { BURST = 24, LEAD_IN = 11 };
	DAT_UINT64 dropped;
	struct peer peer;

	if (peer_fork(&peer))
		accept_a_path_and_idle(&peer);

	struct station hub = station_open();

	require_software_provider(hub.endpoint.node);

	DAT_IB_ADDR_HANDLE address = resolve_idle_peer(&hub, &peer);

	for (int i = 0; i < LEAD_IN; i++)
		send_datagram(&hub, &address, hub.mtu, 0);
	sleep_us(QUIET_US);
	peer_stop(&peer);
	for (int i = 0; i < BURST; i++)
		send_datagram(&hub, &address, hub.mtu, 0);
	expect_ok(dat_ib_query_counters(hub.endpoint.node->ia, DCNT_IA_LNK_ERR_XMT_DISCARDS,
					&dropped, 0));
	expect_equal(dropped, 0);
	peer_kill(&peer);
}

/* The side that frees its address last has sent a datagram through it just before. */
TEST(addresses_that_both_sides_have_freed_leave_no_descriptor)
{
	struct station stations[] = { station_open(), station_open() };
	int before;

	require_software_provider(stations[0].endpoint.node);
	resolve(&stations[0], &stations[1]);
	before = count_descriptors();
	for (int i = 0; i < 2000; i++) {
		struct path path = resolve(&stations[0], &stations[1]);
		DAT_IB_ADDR_HANDLE *addresses[] = { &path.forth, &path.back };
		const struct station *first = &stations[i % 2], *last = &stations[!(i % 2)];

		post_recv(&first->endpoint, local_all(&first->sink), 1);
		expect_ok(dat_ib_ud_ah_free(first->endpoint.ep, addresses[i % 2]));
		send_datagram(last, addresses[!(i % 2)], 8, 0);
		expect_ok(dat_ib_ud_ah_free(last->endpoint.ep, addresses[!(i % 2)]));
		expect_datagram_event(first->endpoint.recv_evd, DAT_IB_DTO_RECV_UD, DAT_IB_UD_RECV);
	}
	await(count_descriptors() <= before);
}

TEST(a_refused_path_has_its_own_events)
{
	setenv("DAPL_SOFT_CONNECT_RETRY_MS", "0", 1);

	struct station first = station_open();
	struct station second = station_open();
	struct node *node = second.endpoint.node;
	int holder;

	expect_ok(dat_cr_reject(request_path(&first, &second), 0, NULL));
	expect_connection_event(&first.endpoint, DAT_IB_UD_CONNECTION_REJECT_EVENT);
	expect_ok(try_connect(&first.endpoint, node_address(node), reserve_qualifier(node, &holder),
			      0, NULL));
	expect_connection_event(&first.endpoint, DAT_IB_UD_CONNECTION_ERROR_EVENT);
	close(holder);

	struct path path = resolve(&first, &second);

	expect_delivery(&first, &path.forth, &second, 8);
}

TEST(datagrams_and_connections_do_not_mix)
{
	struct station first = station_open();
	struct station second = station_open();
	struct path path = resolve(&first, &second);
	struct station reliable = first;
	struct endpoint passive = endpoint_create(second.endpoint.node);

	reliable.endpoint = endpoint_create(first.endpoint.node);
	expect(dat_cr_accept(request_path(&first, &second), passive.ep, 0, NULL) != DAT_SUCCESS);
	endpoints_connect(&reliable.endpoint, &passive);
	expect(try_datagram(&reliable, &path.forth, 1, 0) != DAT_SUCCESS);
	expect(try_send(&first.endpoint, NO_DATA, 1, 0) != DAT_SUCCESS);
	expect(try_write(&first.endpoint, local_part(&first.source, 0, 8), remote_all(&second.sink),
			 1, 0) != DAT_SUCCESS);
	expect_result(try_datagram(&first, NULL, 1, 0), DAT_INVALID_PARAMETER);
	expect_delivery(&first, &path.forth, &second, 8);
}
