/* SPDX-License-Identifier: BSD-2-Clause */
/* Our provider against Debian's libdaplofa, which a second process loads under our registry. */
#include "test/lab/lab.h"

#include <unistd.h>

TEST_GROUP("reference", "rxe");

/* Above 65535, so both must map it to the same port. */
#define QUALIFIER 123456
#define PRIVATE_DATA_SIZE 56
#define PART ((size_t)3000)
#define IMMEDIATE 0x01020304

enum seed { REQUEST_SEED = 1, REJECT_SEED, ACCEPT_SEED, DATA_SEED };
enum part { SOURCE, RECEIVED, WRITTEN, READ, PARTS };

static void *private_data(enum seed seed)
{
	static char bytes[PRIVATE_DATA_SIZE];

	pattern_fill(bytes, sizeof(bytes), seed);
	return bytes;
}

/* InfiniBand pads it. */
static void expect_private_data(DAT_COUNT size, const void *bytes, enum seed seed)
{
	expect(size >= PRIVATE_DATA_SIZE);
	expect_pattern(bytes, PRIVATE_DATA_SIZE, seed);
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
	expect_ok(try_connect(&session->endpoint, node_address(session->node), QUALIFIER,
			      PRIVATE_DATA_SIZE, private_data(REQUEST_SEED)));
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
	expect_ok(dat_cr_reject(hear(evd), PRIVATE_DATA_SIZE, private_data(REJECT_SEED)));
	expect_ok(dat_cr_accept(hear(evd), session->endpoint.ep, PRIVATE_DATA_SIZE,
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

/* Variant 0: we connect. Variant 1: Debian's does. */
TEST_EACH(reject_accept_transfer_and_disconnect, 2)
{
	struct session session;
	bool active;

	session.in_peer = peer_fork(&session.peer);
	active = session.in_peer == (variant == 1);
	session.node = node_open_named(session.in_peer ? "debian" : "lab");
	expect_equal(node_can(session.node, DAT_DAPL_ATTR_SEND_WAITS), !session.in_peer);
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
	peer_barrier(&session.peer);
	/* What Debian's provider leaves open is not ours to check. */
	if (session.in_peer)
		_exit(EXIT_SUCCESS);
	peer_finish(&session.peer);
}
