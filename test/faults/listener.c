/* SPDX-License-Identifier: BSD-2-Clause */
/* A listener among sockets that say nothing, and with too few descriptors or ports. */
#include "faults.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#define MAX_HANDSHAKES 1024
#define IDLE_SOCKETS (MAX_HANDSHAKES + 200)
#define FIRST_PORT 30000
#define PORTS 4
#define SLOW_HANDSHAKE_MS 1000
#define WATCH_US 200000

TEST_GROUP("listener", "stream");
static const struct test_group ports = { "ports", "" };

/* To the door of the link under test. */
static int connect_idly(const struct listener *listener)
{
	struct sockaddr_storage port = address_with_port(listener->node, listener->qualifier);
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "dapl/127.0.0.1:%u",
			      (unsigned int)listener->qualifier);
	int fd = link_is("shm") ? socket(AF_UNIX, SOCK_SEQPACKET, 0)
				: socket(AF_INET, SOCK_STREAM, 0);

	expect(fd >= 0);
	if (link_is("shm"))
		expect_equal(connect(fd, (struct sockaddr *)&name,
				     offsetof(struct sockaddr_un, sun_path) + 1 + length),
			     0);
	else
		expect_equal(connect(fd, (struct sockaddr *)&port, sizeof(struct sockaddr_in)), 0);
	return fd;
}

static void expect_hang_up(int fd)
{
	struct pollfd hung_up = { .fd = fd, .events = POLLRDHUP };

	expect_equal(poll(&hung_up, 1, (int)(patience() / US_PER_MS)), 1);
}

static void expect_service(const struct listener *listener, struct node *client_node)
{
	struct endpoint client = endpoint_create(client_node);
	struct endpoint server = endpoint_create(listener->node);

	accept_connection(request_connection(&client, listener), &client, &server);
	expect_working(&client, &server);
}

TEST(a_socket_that_sends_no_request_is_dropped)
{
	set_setting("DAPL_SOFT_HANDSHAKE_MS", 100);

	struct listener listener = listener_create(node_open());
	struct usage before = usage_now();
	uint64_t start = now_us();
	int silent = connect_idly(&listener), halting = connect_idly(&listener);

	if (link_is("tcp"))
		expect_equal(write(halting, "MPA ID Req", 10), 10);
	expect_hang_up(silent);
	expect(now_us() - start >= 100 * US_PER_MS);
	expect_hang_up(halting);
	close(silent);
	close(halting);
	expect_usage_back_at(&before, 16 * KIB);
	expect_no_event(listener.evd);
}

TEST(idle_sockets_cannot_keep_a_client_out)
{
	static int idle[IDLE_SOCKETS];

	need_descriptors(3 * IDLE_SOCKETS);
	/* So that only the cap can make room. */
	set_setting("DAPL_SOFT_HANDSHAKE_MS", 86400000);

	struct listener listener = listener_create(node_open());
	struct node *client_node = node_open();
	int before = count_descriptors();

	for (int i = 0; i < IDLE_SOCKETS; i++)
		idle[i] = connect_idly(&listener);
	expect_service(&listener, client_node);
	expect_hang_up(idle[0]);
	/* The rest are those of the real connection and of its two zones. */
	expect(count_descriptors() - before <= IDLE_SOCKETS + MAX_HANDSHAKES + 8);
	for (int i = 0; i < IDLE_SOCKETS; i++)
		close(idle[i]);
}

/* On shared memory the listener speaks first, so the stopped client has sent no request yet. */
static void outlast_the_handshake(const struct peer *client, uint64_t descriptors)
{
	peer_stop(client);
	limit_descriptors(descriptors);
	sleep_us(SLOW_HANDSHAKE_MS * US_PER_MS + WATCH_US);
	peer_continue(client);
}

/* In variant 1 the client is also so slow that it is dropped, and it has to try again. */
TEST_EACH(a_listener_without_descriptors_waits_quietly_and_recovers, link_is("shm") ? 2 : 1)
{
	struct listener listener;
	struct peer peer;

	set_setting("DAPL_DBG_TYPE", 0x1);
	if (variant == 1)
		set_setting("DAPL_SOFT_HANDSHAKE_MS", SLOW_HANDSHAKE_MS);
	if (peer_fork(&peer)) {
		struct endpoint client = endpoint_create(node_open());

		peer_hear(&peer, &listener, sizeof(listener));
		expect_ok(try_connect(&client, node_address(client.node), listener.qualifier, 0,
				      NULL));
		peer_signal(&peer);
		expect_established(&client);
		peer_signal(&peer);
		peer_await(&peer);
		peer_finish(&peer);
	}

	struct endpoint server = endpoint_create(node_open());

	listener = listener_create(server.node);

	uint64_t limit = limit_descriptors(0);
	char token;

	peer_tell(&peer, &listener, sizeof(listener));
	/* Not peer_await, as poll refuses more descriptors than the limit. */
	expect_equal(read(peer.channel, &token, 1), 1);

	uint64_t start = now_us(), cpu = cpu_time_us();

	sleep_us(WATCH_US);
	expect_no_event(listener.evd);
	expect(cpu_time_us() - cpu < (now_us() - start) / 10);
	if (variant == 1)
		outlast_the_handshake(&peer, limit);
	limit_descriptors(limit);
	expect_ok(dat_cr_accept(expect_request(listener.evd), server.ep, 0, NULL));
	expect_established(&server);
	peer_barrier(&peer);
	peer_finish(&peer);
}

static void narrow_the_kernels_ports(void)
{
	char range[32];

	snprintf(range, sizeof(range), "%d %d", FIRST_PORT, FIRST_PORT + PORTS - 1);
	expect(write_file("/proc/sys/net/ipv4/ip_local_port_range", range));
}

/* The range is that of the settings, or in variant 1 the kernel's. */
TEST_IN(ports, any_port_is_one_of_the_range_until_none_is_left, 2)
{
	struct listener listeners[PORTS];
	unsigned int taken = 0;
	DAT_CONN_QUAL qualifier;
	DAT_PSP_HANDLE psp;

	set_setting("DAPL_DBG_TYPE", 0);
	if (variant == 0) {
		set_setting("DAPL_PORT_MIN", FIRST_PORT);
		set_setting("DAPL_PORT_MAX", FIRST_PORT + PORTS - 1);
	} else {
		expect(enter_new_network());
	}

	struct node *node = node_open();

	/* After the open, as a RoCE IA takes a port for itself. */
	if (variant == 1)
		narrow_the_kernels_ports();
	for (int i = 0; i < PORTS; i++) {
		listeners[i] = listener_create(node);
		expect(listeners[i].qualifier - FIRST_PORT < PORTS);
		taken |= 1U << (listeners[i].qualifier - FIRST_PORT);
	}
	expect_equal(taken, (1U << PORTS) - 1);
	expect_result(dat_psp_create_any(node->ia, &qualifier, listeners[0].evd,
					 DAT_PSP_CONSUMER_FLAG, &psp),
		      DAT_CONN_QUAL_UNAVAILABLE);
	expect_ok(dat_psp_free(listeners[1].psp));
	expect_equal(listener_create(node).qualifier, listeners[1].qualifier);
}

TEST(a_connect_without_a_free_port_is_a_resource_error)
{
	struct endpoint clients[PORTS + 1], server;

	set_setting("DAPL_DBG_TYPE", 0);
	set_setting("DAPL_SOFT_SHM", 0);
	expect_equal(setenv("DAPL_TEST_LINK", "tcp", 1), 0);
	expect(enter_new_network());
	narrow_the_kernels_ports();

	struct node *node = node_open();
	struct listener listener = { .node = node,
				     .evd = evd_create(node, 8, DAT_EVD_CR_FLAG),
				     .qualifier = FIRST_PORT - 1 };

	expect_ok(dat_psp_create(node->ia, listener.qualifier, listener.evd, DAT_PSP_CONSUMER_FLAG,
				 &listener.psp));
	for (int i = 0; i < PORTS; i++) {
		clients[i] = endpoint_create(node);
		server = endpoint_create(node);
		accept_connection(request_connection(&clients[i], &listener), &clients[i], &server);
	}

	struct endpoint *last = &clients[PORTS];
	DAT_RETURN result;

	*last = endpoint_create(node);
	expect_result(try_connect(last, node_address(node), listener.qualifier, 0, NULL),
		      DAT_INSUFFICIENT_RESOURCES);
	expect_equal(endpoint_state(last), DAT_EP_STATE_UNCONNECTED);
	/* The side that closes first is left with the wait, so this frees the client's port. */
	expect_ok(dat_ep_free(server.ep));
	await((result = try_connect(last, node_address(node), listener.qualifier, 0, NULL),
	       DAT_GET_TYPE(result) != DAT_INSUFFICIENT_RESOURCES));
	expect_ok(result);
	server = endpoint_create(node);
	accept_connection(expect_request(listener.evd), last, &server);
}
