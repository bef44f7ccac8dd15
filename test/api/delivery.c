/* SPDX-License-Identifier: BSD-2-Clause */
/* Promises 3 and 4: a send waits for a receive, and every operation completes exactly once. */
#include "harness/harness.h"

TEST_GROUP("delivery", "data");

/* More than a ring or a pair of socket buffers holds. */
#define FLOOD_MESSAGES 24
#define FLOOD_SIZE MIB

static void post_flood(const struct endpoint *endpoint, const struct buffer *source)
{
	for (int i = 0; i < FLOOD_MESSAGES; i++)
		post_send(endpoint, local_part(source, i, FLOOD_SIZE), i);
}

/* Successes, then only failures, in the order of their cookies. */
static int expect_each_once(DAT_EVD_HANDLE evd, int count)
{
	int succeeded = 0;

	for (int i = 0; i < count; i++)
		if (next_completion(evd, i).status == DAT_DTO_SUCCESS)
			expect_equal(succeeded++, i);
	expect_no_event(evd);
	return succeeded;
}

TEST_EACH(a_send_waits_for_a_receive, 4)
{
	static const size_t sizes[] = { 0, 8, 20000, MIB };
	size_t size = sizes[variant];
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.active.node, MIB + 8, 0);
	struct buffer sink = buffer_create(pair.passive.node, MIB);
	struct buffer flag = buffer_create(pair.passive.node, 8);

	require(pair.active.node, DAT_DAPL_ATTR_SEND_WAITS);
	for (int i = 0; i < 3; i++)
		post_send(&pair.active, local_part(&source, i, size), i);
	post_write(&pair.active, local_part(&source, 0, 8), remote_all(&flag), 3);
	for (int i = 0; i < 3; i++) {
		expect_no_event(pair.passive.recv_evd);
		expect_untouched(flag.data, flag.size);
		post_recv(&pair.passive, local_all(&sink), i);
		expect_received(&pair.passive, i, size);
		expect_pattern(sink.data, size, i);
	}
	await_pattern(flag.data, flag.size, 0);
	expect_equal(expect_each_once(pair.active.request_evd, 4), 4);
}

TEST(other_endpoints_carry_on_while_a_send_waits)
{
	struct pair pair = pair_connect();
	struct endpoint sender = endpoint_create(pair.active.node);
	struct endpoint receiver = endpoint_create(pair.passive.node);
	struct buffer source = buffer_create_filled(pair.active.node, 2 * FLOOD_SIZE, 0);
	struct buffer sink = buffer_create(pair.passive.node, FLOOD_SIZE);

	require(pair.active.node, DAT_DAPL_ATTR_SEND_WAITS);
	post_flood(&pair.active, &source);
	endpoints_connect(&sender, &receiver);
	expect_working(&sender, &receiver);
	expect_working(&receiver, &sender);
	/* So does the other direction of the same connection. */
	expect_working(&pair.passive, &pair.active);
	for (int i = 0; i < FLOOD_MESSAGES; i++) {
		post_recv(&pair.passive, local_all(&sink), i);
		expect_received(&pair.passive, i, FLOOD_SIZE);
		expect_pattern(sink.data, FLOOD_SIZE, i);
	}
	expect_equal(expect_each_once(pair.active.request_evd, FLOOD_MESSAGES), FLOOD_MESSAGES);
}

TEST(a_read_response_passes_a_waiting_send)
{
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.passive.node, MIB, 0);
	struct buffer sink = buffer_create(pair.active.node, MIB);

	require(pair.active.node, DAT_DAPL_ATTR_SEND_WAITS);
	for (int i = 0; i < 8; i++)
		post_send(&pair.passive, local_part(&source, i, 1000), i);
	post_read(&pair.active, local_all(&sink), remote_all(&source), 1);
	expect_done(&pair.active, 1);
	expect_pattern(sink.data, MIB, 0);
	for (int i = 0; i < 8; i++) {
		post_recv(&pair.active, local_all(&sink), i);
		expect_received(&pair.active, i, 1000);
		expect_pattern(sink.data, 1000, i);
	}
}

TEST(an_empty_read_follows_a_long_one)
{
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.passive.node, MIB, 0);
	struct buffer sink = buffer_create(pair.active.node, MIB);

	for (int i = 0; i < 8; i++) {
		size_t size = i % 2 ? 0 : MIB;

		post_read(&pair.active, local_part(&sink, 0, size), remote_part(&source, 0, size),
			  i);
	}
	expect_equal(expect_each_once(pair.active.request_evd, 8), 8);
	expect_pattern(sink.data, MIB, 0);
}

TEST_EACH(a_death_is_noticed_while_sends_wait, 2)
{
	bool sender_dies = variant;

	struct session session = session_start(2 * FLOOD_SIZE);

	require(session.node, DAT_DAPL_ATTR_SEND_WAITS);
	if (session.in_peer == sender_dies)
		post_flood(&session.endpoint, &session.local);
	peer_barrier(&session.peer);
	if (session.in_peer)
		peer_idle();
	expect_no_event(session.endpoint.connect_evd);
	peer_kill(&session.peer);
	expect_connection_end(&session.endpoint);
	if (!sender_dies)
		expect(expect_each_once(session.endpoint.request_evd, FLOOD_MESSAGES) <
		       FLOOD_MESSAGES);
}

#define MIXED_REQUESTS 60
#define MIXED_SLOT (128 * KIB)

/* Sends use the first slot of the target's buffer, writes the second and reads the third. */
static void post_mixed_requests(const struct session *session)
{
	static const size_t sizes[] = { 8, 3000, MIXED_SLOT, 0, 100 };

	for (int i = 0; i < MIXED_REQUESTS; i++) {
		enum operation operation = i % OPERATIONS;
		size_t size = sizes[i % COUNT_OF(sizes)];

		expect_ok(try_post(&session->endpoint, operation,
				   local_part(&session->local, operation * MIXED_SLOT, size),
				   remote_part(&session->remote, operation * MIXED_SLOT, size), i));
	}
}

static void post_mixed_receives(const struct session *session)
{
	for (int i = 0; i < MIXED_REQUESTS / OPERATIONS; i++)
		post_recv(&session->endpoint, local_part(&session->local, 0, MIXED_SLOT), i);
}

TEST_EACH(mixed_operations_complete_in_order, 2)
{
	bool stops = variant;
	struct session session = session_start(OPERATIONS * MIXED_SLOT);

	if (session.in_peer) {
		post_mixed_receives(&session);
		peer_barrier(&session.peer);
		expect_equal(
			expect_each_once(session.endpoint.recv_evd, MIXED_REQUESTS / OPERATIONS),
			MIXED_REQUESTS / OPERATIONS);
		session_finish(&session);
	}
	peer_barrier(&session.peer);
	if (stops)
		peer_stop(&session.peer);
	post_mixed_requests(&session);
	if (stops) {
		expect_no_event(session.endpoint.connect_evd);
		peer_continue(&session.peer);
	}
	expect_equal(expect_each_once(session.endpoint.request_evd, MIXED_REQUESTS),
		     MIXED_REQUESTS);
	session_finish(&session);
}

enum killing { KILL_WHILE_STOPPED, KILL_WHILE_RUNNING, KILL_FIRST, KILLINGS };

TEST_EACH(everything_completes_once_the_peer_is_killed, KILLINGS)
{
	struct session session = session_start(OPERATIONS * MIXED_SLOT);

	post_mixed_receives(&session);
	peer_barrier(&session.peer);
	if (session.in_peer)
		peer_idle();
	if (variant == KILL_WHILE_STOPPED)
		peer_stop(&session.peer);
	if (variant == KILL_FIRST)
		peer_kill(&session.peer);
	post_mixed_requests(&session);
	if (variant != KILL_FIRST)
		peer_kill(&session.peer);

	expect_connection_end(&session.endpoint);

	int succeeded = expect_each_once(session.endpoint.request_evd, MIXED_REQUESTS);

	/* No read of a dead process succeeds. */
	expect(variant != KILL_FIRST || succeeded <= OP_READ);
	expect_equal(expect_each_once(session.endpoint.recv_evd, MIXED_REQUESTS / OPERATIONS), 0);
	expect_no_event(session.endpoint.connect_evd);
}

enum ending { GRACEFUL, ABRUPT, FREE_EP, CLOSE_IA, ENDINGS };

static void end_connection(struct endpoint *endpoint, enum ending ending)
{
	if (ending == CLOSE_IA)
		node_close(endpoint->node);
	else if (ending == FREE_EP)
		expect_ok(dat_ep_free(endpoint->ep));
	else
		expect_ok(dat_ep_disconnect(endpoint->ep, ending == ABRUPT
								  ? DAT_CLOSE_ABRUPT_FLAG
								  : DAT_CLOSE_GRACEFUL_FLAG));
}

#define LAST_WORDS 40
#define LAST_WORD_SIZE ((size_t)6000)

static void hear_last_words(const struct session *session)
{
	const struct endpoint *endpoint = &session->endpoint;
	struct buffer chatter = buffer_create(session->node, LAST_WORD_SIZE);

	for (size_t i = 0; i < LAST_WORDS; i++)
		post_recv(endpoint, local_part(&session->local, i * LAST_WORD_SIZE, LAST_WORD_SIZE),
			  i);
	/* Input that the closing side never reads makes a careless close discard its output. */
	if (node_can(session->node, DAT_DAPL_ATTR_SEND_WAITS))
		expect_ok(try_send(endpoint, local_all(&chatter), LAST_WORDS,
				   DAT_COMPLETION_SUPPRESS_FLAG));
	peer_barrier(&session->peer);
	peer_await(&session->peer);
	for (size_t i = 0; i < LAST_WORDS; i++) {
		expect_received(endpoint, i, LAST_WORD_SIZE);
		expect_pattern(session->local.data + i * LAST_WORD_SIZE, LAST_WORD_SIZE, i);
	}

	DAT_EVENT event = next_event(endpoint->connect_evd);

	/* The chatter may be flushed first. */
	if (event.event_number == DAT_DTO_COMPLETION_EVENT)
		event = next_event(endpoint->connect_evd);
	expect_equal(event.event_number, DAT_CONNECTION_EVENT_DISCONNECTED);
}

TEST_EACH(what_completed_is_delivered_before_the_disconnect, ENDINGS)
{
	struct session session;

	session.in_peer = peer_fork(&session.peer);
	session.node = node_open();
	session.endpoint = session.in_peer ? endpoint_create_merged(session.node)
					   : endpoint_create(session.node);
	session.local = buffer_create(session.node, LAST_WORDS * LAST_WORD_SIZE);
	peer_connect(&session.peer, &session.endpoint);
	if (session.in_peer) {
		hear_last_words(&session);
		peer_finish(&session.peer);
	}
	pattern_fill(session.local.data, session.local.size, 0);
	peer_barrier(&session.peer);
	for (int i = 0; i < LAST_WORDS; i++)
		post_send(&session.endpoint, local_part(&session.local, i, LAST_WORD_SIZE), i);
	for (int i = 0; i < LAST_WORDS; i++)
		expect_done(&session.endpoint, i);
	memset(session.local.data, 0, session.local.size);
	end_connection(&session.endpoint, variant);
	peer_signal(&session.peer);
	peer_finish(&session.peer);
}

TEST(writes_that_completed_reach_a_peer_that_was_stopped)
{
	struct session session = session_start(LAST_WORDS * LAST_WORD_SIZE);
	size_t completed = 0;

	if (session.in_peer) {
		peer_hear(&session.peer, &completed, sizeof(completed));
		expect_connection_end(&session.endpoint);
		expect_pattern(session.local.data, completed * LAST_WORD_SIZE, 0);
		peer_finish(&session.peer);
	}
	pattern_fill(session.local.data, session.local.size, 0);
	peer_stop(&session.peer);
	for (size_t i = 0; i < LAST_WORDS; i++)
		post_write(&session.endpoint,
			   local_part(&session.local, i * LAST_WORD_SIZE, LAST_WORD_SIZE),
			   remote_part(&session.remote, i * LAST_WORD_SIZE, LAST_WORD_SIZE), i);
	expect_no_event(session.endpoint.connect_evd);
	end_connection(&session.endpoint, ABRUPT);
	completed = expect_each_once(session.endpoint.request_evd, LAST_WORDS);
	memset(session.local.data, 0, session.local.size);
	peer_continue(&session.peer);
	peer_tell(&session.peer, &completed, sizeof(completed));
	peer_finish(&session.peer);
}

TEST(a_graceful_disconnect_finishes_what_was_posted)
{
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.active.node, 2 * FLOOD_SIZE, 0);
	struct buffer sink = buffer_create(pair.passive.node, FLOOD_SIZE);

	for (int i = 0; i < FLOOD_MESSAGES; i++)
		post_recv(&pair.passive, local_all(&sink), i);
	post_flood(&pair.active, &source);
	end_connection(&pair.active, GRACEFUL);
	expect_connection_event(&pair.active, DAT_CONNECTION_EVENT_DISCONNECTED);
	expect_connection_event(&pair.passive, DAT_CONNECTION_EVENT_DISCONNECTED);
	expect_equal(expect_each_once(pair.active.request_evd, FLOOD_MESSAGES), FLOOD_MESSAGES);
	expect_equal(expect_each_once(pair.passive.recv_evd, FLOOD_MESSAGES), FLOOD_MESSAGES);
	expect_pattern(sink.data, FLOOD_SIZE, FLOOD_MESSAGES - 1);
}

TEST(an_abrupt_disconnect_ends_a_graceful_one_that_cannot_finish)
{
	struct session session = session_start(2 * FLOOD_SIZE);
	struct endpoint *endpoint = &session.endpoint;

	require(session.node, DAT_DAPL_ATTR_SEND_WAITS);
	if (session.in_peer) {
		peer_await(&session.peer);
		expect_connection_end(endpoint);
		peer_finish(&session.peer);
	}
	peer_stop(&session.peer);
	post_flood(endpoint, &session.local);
	end_connection(endpoint, GRACEFUL);
	expect_no_event(endpoint->connect_evd);
	expect_equal(endpoint_state(endpoint), DAT_EP_STATE_DISCONNECT_PENDING);
	expect_result(try_send(endpoint, NO_DATA, 99, 0), DAT_INVALID_STATE);
	end_connection(endpoint, GRACEFUL);
	expect_equal(endpoint_state(endpoint), DAT_EP_STATE_DISCONNECT_PENDING);

	end_connection(endpoint, ABRUPT);
	expect_connection_event(endpoint, DAT_CONNECTION_EVENT_DISCONNECTED);
	expect_equal(expect_each_once(endpoint->request_evd, FLOOD_MESSAGES), 0);
	peer_continue(&session.peer);
	peer_signal(&session.peer);
	peer_finish(&session.peer);
}

TEST(a_send_that_nobody_receives_is_flushed_at_both_ends)
{
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.active.node, 64, 0);
	struct buffer sink = buffer_create(pair.passive.node, 64);

	require(pair.active.node, DAT_DAPL_ATTR_SEND_WAITS);
	post_send(&pair.active, local_all(&source), 0);
	expect_no_event(pair.active.request_evd);
	end_connection(&pair.active, ABRUPT);
	expect_equal(expect_each_once(pair.active.request_evd, 1), 0);
	expect_connection_event(&pair.passive, DAT_CONNECTION_EVENT_DISCONNECTED);
	post_recv(&pair.passive, local_all(&sink), 0);
	expect_completion(pair.passive.recv_evd, 0, DAT_DTO_ERR_FLUSHED);
	expect_untouched(sink.data, sink.size);
}
