/* SPDX-License-Identifier: BSD-2-Clause */
/* Our providers against Debian's, which a second process loads under our registry. */
#include "test/lab/lab.h"
#include "test/lab/shim.h"

#include <stdio.h>
#include <unistd.h>

TEST_GROUP("reference", "rxe");

/* Above 65535, so both must map it to the same port. */
#define QUALIFIER 123456
#define PART ((size_t)3000)
#define IMMEDIATE 0x01020304

enum seed { REQUEST_SEED = 1, REJECT_SEED, ACCEPT_SEED, DATA_SEED };
enum part { SOURCE, RECEIVED, WRITTEN, READ, PARTS };

/* Two providers of one wire, and the most private data that the reference takes on it. */
struct wire {
	char *ours, *debians;
	bool infiniband;
	DAT_COUNT sizes[DATA_SEED]; /* by seed */
};

#define DAPL_CM_SIZES                                                       \
	{                                                                   \
		[REQUEST_SEED] = 68, [REJECT_SEED] = 68, [ACCEPT_SEED] = 68 \
	}

/* The reference addresses datagrams by LID alone, so the wires that can carry them are last. */
static const struct wire wires[] = {
	{ "lab",
	  "debian",
	  false,
	  { [REQUEST_SEED] = 56, [REJECT_SEED] = 144, [ACCEPT_SEED] = 160 } },
	{ "scm", "debian-scm", false, DAPL_CM_SIZES },
	{ "scm", "debian-scm", true, DAPL_CM_SIZES },
	{ "ucm", "debian-ucm", true, DAPL_CM_SIZES },
};
#define FIRST_DATAGRAM_WIRE 2
#define UCM_WIRE (&wires[3])

static struct sockaddr_storage peer_address;
static const struct wire *wire;

static void *private_data(enum seed seed)
{
	static char bytes[UINT8_MAX];

	pattern_fill(bytes, sizeof(bytes), seed);
	return bytes;
}

/* InfiniBand pads it. */
static void expect_private_data(DAT_COUNT size, const void *bytes, enum seed seed)
{
	expect(size >= wire->sizes[seed]);
	expect_pattern(bytes, (size_t)wire->sizes[seed], seed);
}

/* Returns twice. Debian's provider is in the peer. */
static struct session open_both(void)
{
	struct session session = { 0 };

	session.in_peer = peer_fork(&session.peer);
	if (wire->infiniband) {
		imitate.lid = session.in_peer ? 0x0102 : 0x0304;
		imitate.peer_lid = session.in_peer ? 0x0304 : 0x0102;
	}
	session.node = node_open_named(session.in_peer ? wire->debians : wire->ours);
	expect_equal(node_can(session.node, DAT_DAPL_ATTR_SEND_WAITS), !session.in_peer);
	peer_tell(&session.peer, &session.node->address, sizeof(peer_address));
	peer_hear(&session.peer, &peer_address, sizeof(peer_address));
	return session;
}

static void finish(const struct session *session)
{
	peer_barrier(&session->peer);
	/* What Debian's provider leaves open is not ours to check. */
	if (session->in_peer)
		_exit(EXIT_SUCCESS);
	peer_finish(&session->peer);
}

static struct endpoint new_endpoint(const struct session *session)
{
	struct endpoint endpoint = endpoint_create(session->node);

	if (session->in_peer)
		endpoint.link = NULL;
	return endpoint;
}

static void ask(struct session *session, int answer, enum seed seed)
{
	DAT_CONNECTION_EVENT_DATA data;

	session->endpoint = new_endpoint(session);
	expect_ok(try_connect(&session->endpoint, (DAT_IA_ADDRESS_PTR)&peer_address, QUALIFIER,
			      wire->sizes[REQUEST_SEED], private_data(REQUEST_SEED)));
	data = expect_connection_event(&session->endpoint, answer);
	expect_private_data(data.private_data_size, data.private_data, seed);
}

static DAT_CR_HANDLE hear(DAT_EVD_HANDLE evd)
{
	DAT_CR_HANDLE cr = expect_request(evd);
	DAT_CR_PARAM param;

	expect_ok(dat_cr_query(cr, DAT_CR_FIELD_ALL, &param));
	expect_private_data(param.private_data_size, param.private_data, REQUEST_SEED);
	return cr;
}

static void reject_then_accept(struct session *session)
{
	DAT_EVD_HANDLE evd = evd_create(session->node, 8, DAT_EVD_CR_FLAG);
	DAT_PSP_HANDLE psp;

	session->endpoint = new_endpoint(session);
	expect_ok(dat_psp_create(session->node->ia, QUALIFIER, evd, DAT_PSP_CONSUMER_FLAG, &psp));
	peer_signal(&session->peer);
	expect_ok(dat_cr_reject(hear(evd), wire->sizes[REJECT_SEED], private_data(REJECT_SEED)));
	expect_ok(dat_cr_accept(hear(evd), session->endpoint.ep, wire->sizes[ACCEPT_SEED],
				private_data(ACCEPT_SEED)));
	expect_established(&session->endpoint);
}

static DAT_LMR_TRIPLET own(const struct session *session, enum part part)
{
	return local_part(&session->local, part * PART, PART);
}

static DAT_RMR_TRIPLET theirs(const struct session *session, enum part part)
{
	return remote_part(&session->remote, part * PART, PART);
}

/* Both sides do the same to each other. */
static void exchange(const struct session *session)
{
	const struct endpoint *endpoint = &session->endpoint;
	DAT_LMR_TRIPLET source = own(session, SOURCE);
	DAT_RMR_TRIPLET target = theirs(session, WRITTEN);
	DAT_EVENT event;

	post_recv(endpoint, own(session, RECEIVED), 1);
	post_recv(endpoint, NO_DATA, 2);
	peer_barrier(&session->peer);
	post_send(endpoint, source, 3);
	expect_done(endpoint, 3);
	post_read(endpoint, own(session, READ), theirs(session, SOURCE), 4);
	expect_done(endpoint, 4);
	expect_ok(dat_ib_post_rdma_write_immed(endpoint->ep, 1, &source, cookie_of(5), &target,
					       IMMEDIATE, DAT_COMPLETION_DEFAULT_FLAG));
	expect_event(endpoint->request_evd, DAT_IB_DTO_EVENT);
	expect_equal(expect_completion(endpoint->recv_evd, 1, DAT_DTO_SUCCESS).transfered_length,
		     PART);
	event = expect_event(endpoint->recv_evd, DAT_IB_DTO_EVENT);
	expect_equal(extension_data(&event).val.immed.data, IMMEDIATE);
	for (enum part part = RECEIVED; part < PARTS; part++)
		expect_pattern(session->local.data + part * PART, PART,
			       DATA_SEED + !session->in_peer);
	peer_barrier(&session->peer);
}

/* In an even variant we connect, and in an odd one Debian's does. */
TEST_EACH(reject_accept_transfer_and_disconnect, 2 * COUNT_OF(wires))
{
	struct session session;
	bool active;

	wire = &wires[variant / 2];
	session = open_both();
	active = session.in_peer == variant % 2;
	session.local = buffer_create(session.node, PARTS * PART);
	pattern_fill(session.local.data, PART, DATA_SEED + session.in_peer);
	peer_tell(&session.peer, &session.local, sizeof(session.local));
	peer_hear(&session.peer, &session.remote, sizeof(session.remote));
	if (active) {
		peer_await(&session.peer);
		ask(&session, DAT_CONNECTION_EVENT_PEER_REJECTED, REJECT_SEED);
		ask(&session, DAT_CONNECTION_EVENT_ESTABLISHED, ACCEPT_SEED);
	} else {
		reject_then_accept(&session);
	}
	exchange(&session);
	if (active)
		expect_ok(dat_ep_disconnect(session.endpoint.ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect_connection_event(&session.endpoint, DAT_CONNECTION_EVENT_DISCONNECTED);
	finish(&session);
}

static DAT_IB_ADDR_HANDLE resolve_path(const struct session *session, bool active)
{
	DAT_EVD_HANDLE evd = evd_create(session->node, 8, DAT_EVD_CR_FLAG);
	DAT_PSP_HANDLE psp;
	DAT_EVENT event;

	if (active) {
		peer_await(&session->peer);
		expect_ok(try_connect(&session->endpoint, (DAT_IA_ADDRESS_PTR)&peer_address,
				      QUALIFIER, 0, NULL));
	} else {
		expect_ok(dat_psp_create(session->node->ia, QUALIFIER, evd, DAT_PSP_CONSUMER_FLAG,
					 &psp));
		peer_signal(&session->peer);
		event = expect_event(evd, DAT_IB_UD_CONNECTION_REQUEST_EVENT);
		expect_ok(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle,
					session->endpoint.ep, 0, NULL));
	}
	event = expect_event(session->endpoint.connect_evd, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
	return extension_data(&event).remote_ah;
}

TEST_EACH(datagrams_pass_both_ways, 2 * (COUNT_OF(wires) - FIRST_DATAGRAM_WIRE))
{
	const size_t headroom = 40, size = 500;
	struct session session;
	DAT_IB_ADDR_HANDLE address;
	DAT_LMR_TRIPLET source;
	uint32_t peer_qp_num;
	DAT_EP_ATTR attr;

	wire = &wires[FIRST_DATAGRAM_WIRE + variant / 2];
	session = open_both();
	attr = default_ep_attr(session.node);
	attr.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD;
	attr.max_message_size = KIB;
	session.endpoint = endpoint_create_with(session.node, &attr);
	session.local =
		buffer_create_filled(session.node, PARTS * PART, DATA_SEED + session.in_peer);
	address = resolve_path(&session, session.in_peer == variant % 2);
	post_recv(&session.endpoint, own(&session, RECEIVED), 1);
	peer_tell(&session.peer, &seen.qp_num, sizeof(seen.qp_num));
	peer_hear(&session.peer, &peer_qp_num, sizeof(peer_qp_num));
	expect_equal(address.qpn, peer_qp_num);
	source = local_part(&session.local, 0, size);
	expect_ok(dat_ib_post_send_ud(session.endpoint.ep, 1, &source, &address, cookie_of(2),
				      DAT_COMPLETION_DEFAULT_FLAG));
	expect_event(session.endpoint.request_evd, DAT_IB_DTO_EVENT);
	expect_event(session.endpoint.recv_evd, DAT_IB_DTO_EVENT);
	expect_pattern(session.local.data + RECEIVED * PART + headroom, size,
		       DATA_SEED + !session.in_peer);
	finish(&session);
}

#define LOSSY_CONNECTIONS 60

static void send_and_check(struct session *session, unsigned int seed)
{
	pattern_fill(session->local.data, PART, seed + session->in_peer);
	post_send(&session->endpoint, own(session, SOURCE), 2);
	expect_done(&session->endpoint, 2);
	expect_completion(session->endpoint.recv_evd, 1, DAT_DTO_SUCCESS);
	expect_pattern(session->local.data + RECEIVED * PART, PART, seed + !session->in_peer);
}

/* Each side ends half of the connections. In variant 0 we connect, and in variant 1 Debian's does.
 */
TEST_EACH(the_ud_cms_connect_though_5_percent_of_their_messages_are_lost, 2)
{
	struct listener listener;
	struct session session;
	DAT_CONN_QUAL qualifier;

	/* The reference repeats a disconnect only once by default. */
	setenv("DAPL_UCM_DREQ_RETRY", "6", 1);
	setenv("DAPL_UCM_KEEPALIVE_MS", "100", 1);
	imitate.lost = 5;
	wire = UCM_WIRE;
	session = open_both();
	session.local = buffer_create(session.node, PARTS * PART);
	listener = listener_create(session.node);
	peer_tell(&session.peer, &listener.qualifier, sizeof(qualifier));
	peer_hear(&session.peer, &qualifier, sizeof(qualifier));
	for (unsigned int i = 0; i < LOSSY_CONNECTIONS; i++) {
		session.endpoint = new_endpoint(&session);
		post_recv(&session.endpoint, own(&session, RECEIVED), 1);
		if (session.in_peer == variant)
			expect_ok(try_connect(&session.endpoint, (DAT_IA_ADDRESS_PTR)&peer_address,
					      qualifier, 0, NULL));
		else
			expect_ok(dat_cr_accept(expect_request(listener.evd), session.endpoint.ep,
						0, NULL));
		expect_established(&session.endpoint);
		send_and_check(&session, i);
		peer_barrier(&session.peer);
		if (session.in_peer == i % 2)
			expect_ok(dat_ep_disconnect(session.endpoint.ep, DAT_CLOSE_GRACEFUL_FLAG));
		expect_connection_event(&session.endpoint, DAT_CONNECTION_EVENT_DISCONNECTED);
	}
	expect(seen.cm_faults > 0);
	finish(&session);
}

TEST_EACH(the_port_is_described_as_the_reference_describes_it, 2)
{
	static const char *const names[] = { "DAT_IB_PORT_STATUS",   "DAT_IB_CONNECTIVITY_MODE",
					     "DAT_IB_NODE_GUID",     "DAT_IB_GID",
					     "DAT_IB_TRANSPORT_MTU", "DAT_IB_PORT_NUMBER" };
	struct session session;

	wire = &wires[variant];
	session = open_both();
	for (int i = 0; i < COUNT_OF(names); i++) {
		const char *value = node_attribute(session.node, names[i]);
		char debians[64] = "";

		expect(value);
		if (session.in_peer) {
			(void)snprintf(debians, sizeof(debians), "%s", value);
			peer_tell(&session.peer, debians, sizeof(debians));
		} else {
			peer_hear(&session.peer, debians, sizeof(debians));
			ck_assert_str_eq(value, debians);
		}
	}
	finish(&session);
}
