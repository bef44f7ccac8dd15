/* SPDX-License-Identifier: BSD-2-Clause */
/* Promise 5: what the success of a send or a write says about the peer. */
#include "faults.h"

/* More than may go without a credit. */
#define LONG_MESSAGE (6 * MIB)

TEST_GROUP("success", "");

static bool has_completed(const struct endpoint *endpoint)
{
	DAT_EVENT event;

	if (dat_evd_dequeue(endpoint->request_evd, &event) != DAT_SUCCESS)
		return false;
	expect_equal(event.event_data.dto_completion_event_data.status, DAT_DTO_SUCCESS);
	return true;
}

static DAT_SRQ_HANDLE connect_to_shared_queue(struct pair *pair)
{
	DAT_SRQ_ATTR attr = { .max_recv_dtos = QUEUE_DEPTH, .max_recv_iov = 1 };
	struct endpoint *passive = &pair->passive;
	struct node *node = node_open();
	DAT_EP_ATTR ep_attr = default_ep_attr(node);
	DAT_SRQ_HANDLE srq;

	pair->active = endpoint_create(node_open());
	*passive = endpoint_prepare(node);
	expect_ok(dat_srq_create(node->ia, node->pz, &attr, &srq));
	expect_ok(dat_ep_create_with_srq(node->ia, node->pz, passive->recv_evd,
					 passive->request_evd, passive->connect_evd, srq, &ep_attr,
					 &passive->ep));
	endpoints_connect(&pair->active, passive);
	return srq;
}

TEST_EACH(a_send_succeeds_only_with_a_receive, 6)
{
	static const size_t sizes[] = { 8, 100 * KIB, LONG_MESSAGE };
	const size_t size = sizes[variant / 2];
	DAT_SRQ_HANDLE srq = DAT_HANDLE_NULL;
	struct pair pair;

	if (variant % 2)
		srq = connect_to_shared_queue(&pair);
	else
		pair = pair_connect();

	struct buffer source = buffer_create_filled(pair.active.node, size + 2, 0);
	struct buffer sink = buffer_create(pair.passive.node, size);
	DAT_LMR_TRIPLET whole_sink = local_all(&sink);

	for (int i = 0; i < 2; i++)
		post_send(&pair.active, local_part(&source, i, size), i);
	for (int i = 0; i < 2; i++) {
		expect_no_event(pair.active.request_evd);
		if (srq)
			expect_ok(dat_srq_post_recv(srq, 1, &whole_sink, cookie_of(i)));
		else
			post_recv(&pair.passive, whole_sink, i);
		expect_done(&pair.active, i);
		expect_received(&pair.passive, i, size);
		expect_pattern(sink.data, size, i);
	}
}

/* Neither side has a receive for the other's flood, which is longer than any buffer between them.
 */
TEST(an_acknowledgement_passes_sends_that_wait)
{
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.passive.node, LONG_MESSAGE, 0);
	struct buffer sink = buffer_create(pair.active.node, MIB);
	struct buffer flag = buffer_create(pair.passive.node, 12);

	for (int i = 0; i < 24; i++)
		post_send(&pair.passive, local_part(&source, 0, i % 8 == 7 ? LONG_MESSAGE : MIB),
			  i);
	expect_no_event(pair.passive.request_evd);
	post_write(&pair.active, local_part(&sink, 0, flag.size), remote_all(&flag), 1);
	expect_done(&pair.active, 1);
	post_read(&pair.active, local_all(&sink), remote_part(&source, 0, MIB), 2);
	expect_done(&pair.active, 2);
	expect_pattern(sink.data, MIB, 0);
}

/* Nothing tells the sender that they are done, apart from the room in its queue. */
TEST(suppressed_sends_without_credit_free_their_queue)
{
	struct pair pair;
	DAT_SRQ_HANDLE srq = connect_to_shared_queue(&pair);
	DAT_BOOLEAN receives_idle, requests_idle;
	DAT_EP_STATE state;

	for (int i = 0; i < 4 * QUEUE_DEPTH + 1; i++) {
		expect_ok(dat_srq_post_recv(srq, 0, NULL, cookie_of(i)));
		await(try_send(&pair.active, NO_DATA, i, DAT_COMPLETION_SUPPRESS_FLAG) ==
		      DAT_SUCCESS);
		expect_received(&pair.passive, i, 0);
	}
	await(!dat_ep_get_status(pair.active.ep, &state, &receives_idle, &requests_idle) &&
	      requests_idle);
}

static const struct test_group stream_group = { "success-stream", "stream" };

/* The receiver's message brings its credits, and it is stopped before it can acknowledge. */
TEST_IN(stream_group, a_send_with_a_credit_completes_within_its_post, 1)
{
	const int credits = 10;
	struct session session = session_start(8);

	if (session.in_peer) {
		for (int i = 0; i < credits; i++)
			post_recv(&session.endpoint, NO_DATA, i);
		post_send(&session.endpoint, NO_DATA, 0);
		peer_idle();
	}
	post_recv(&session.endpoint, NO_DATA, 0);
	expect_received(&session.endpoint, 0, 0);
	peer_stop(&session.peer);
	for (int i = 0; i <= credits; i++) {
		post_send(&session.endpoint, NO_DATA, i);
		expect_equal(has_completed(&session.endpoint), i < credits);
	}
	peer_kill(&session.peer);
	expect_completion(session.endpoint.request_evd, credits, DAT_DTO_ERR_FLUSHED);
}

static size_t length_of_round(unsigned int round)
{
	static const size_t lengths[] = { 8, 61, 4000, 100 * KIB };

	return lengths[round % COUNT_OF(lengths)];
}

static void check_announced_writes(const struct session *session, const struct endpoint *second,
				   unsigned int rounds, bool polls)
{
	for (unsigned int round = 0; round < rounds; round++) {
		post_recv(&session->endpoint, NO_DATA, round);
		post_recv(second, NO_DATA, round);
		peer_signal(&session->peer);
		if (polls)
			poll_event(second->recv_evd);
		else
			next_event(second->recv_evd);
		expect_pattern(session->local.data, length_of_round(round), round);
		expect_received(&session->endpoint, round, 0);
	}
}

/* In the last two variants the write is suppressed, and the send behind it is reported. */
TEST_EACH(a_reported_write_is_in_the_memory_of_its_target, 4)
{
	const unsigned int rounds = short_or_long(200, 20000);
	const bool suppresses = variant / 2;
	struct session session = session_start(200 * KIB);
	struct endpoint second = endpoint_create(session.node);

	peer_connect(&session.peer, &second);
	if (session.in_peer) {
		check_announced_writes(&session, &second, rounds, variant % 2);
		session_finish(&session);
	}
	pattern_fill(session.local.data, session.local.size, 0);
	for (unsigned int round = 0; round < rounds; round++) {
		size_t length = length_of_round(round);

		peer_await(&session.peer);
		expect_ok(try_write(&session.endpoint, local_part(&session.local, round, length),
				    remote_part(&session.remote, 0, length), round,
				    suppresses ? DAT_COMPLETION_SUPPRESS_FLAG : 0));
		expect_ok(try_send(&session.endpoint, NO_DATA, round,
				   suppresses ? 0 : DAT_COMPLETION_SUPPRESS_FLAG));
		expect_done(&session.endpoint, round);
		post_send(&second, NO_DATA, round);
		expect_done(&second, round);
	}
	session_finish(&session);
}

/*
 * After steady polling no thread watches the connection, so only the post can notice the death.
 * After a long burst, TCP has just seen the peer alive.
 */
TEST_EACH(nothing_succeeds_toward_a_process_that_was_reaped, 6)
{
	const enum operation operation = variant % 2 ? OP_WRITE : OP_SEND;

	set_setting("DAPL_DBG_TYPE", 0);

	struct session session = session_start(64);

	if (session.in_peer) {
		for (int i = 0; i < QUEUE_DEPTH; i++)
			post_recv(&session.endpoint, local_all(&session.local), i);
		post_send(&session.endpoint, NO_DATA, 0);
		peer_idle();
	}
	post_recv(&session.endpoint, NO_DATA, 0);
	expect_received(&session.endpoint, 0, 0);
	if (variant / 2)
		poll_steadily(session.endpoint.recv_evd);
	if (variant / 2 == 2) {
		for (int i = 0; i < QUEUE_DEPTH / 4; i++)
			post_send(&session.endpoint, local_all(&session.local), i);
		for (int i = 0; i < QUEUE_DEPTH / 4; i++)
			await(has_completed(&session.endpoint));
	}
	peer_kill(&session.peer);
	for (int i = 0; i < QUEUE_DEPTH; i++)
		expect_ok(try_post(&session.endpoint, operation, local_all(&session.local),
				   remote_all(&session.remote), i));
	for (int i = 0; i < QUEUE_DEPTH; i++)
		expect(next_completion(session.endpoint.request_evd, i).status != DAT_DTO_SUCCESS);
}
