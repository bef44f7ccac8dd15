/* SPDX-License-Identifier: BSD-2-Clause */
/* A sender leaves while its receiver is slow or stopped, or posts no receive. */
#include "departure.h"

#include <signal.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

/* Longer than any time for which a disconnect, a close or an exit waits with nothing at stake. */
#define LONG_PAUSE_MS 700
#define LAST_SENDS 70
#define LAST_SEND_SIZE (32 * KIB)

TEST_GROUP("slow", "");

static void shorten_time_outs(void)
{
	set_setting("DAPL_DISCONNECT_TIMEOUT_MS", short_or_long(50, 5000));
}

TEST(a_receiver_that_is_slow_over_each_message_gets_them_all)
{
	shorten_time_outs();
	departure_run(&(struct departure){
		.seed = test_seed(0),
		.senders = 1,
		.first_way = DISCONNECTS,
		.connections = 1,
		.messages = short_or_long(2, 10),
		.size = 64,
		.depth = 1,
		.pause_us = LONG_PAUSE_MS * US_PER_MS,
	});
}

TEST(connections_that_queue_for_a_shared_receive_queue_lose_nothing)
{
	departure_run(&(struct departure){
		.seed = test_seed(0),
		.senders = 1,
		.first_way = DISCONNECTS,
		.connections = 300,
		.messages = 4,
		.size = 64,
		.shares_queue = true,
		.depth = 8,
		.pause_us = short_or_long(200, 20000),
	});
}

TEST_EACH(exit_loses_nothing, 3)
{
	departure_run(&(struct departure){
		.seed = test_seed(variant),
		.senders = 1,
		.first_way = CALLS_EXIT,
		.connections = 1,
		.messages = 100,
		.size = 32 * KIB,
		.depth = 100,
		.credits = variant > 0,
		.closes_beside_exit = variant == 2,
		.stop_ms = short_or_long(100, 6000),
	});
}

TEST_EACH(departures_match_the_model, (int)short_or_long(2, 200))
{
	uint64_t random = test_seed(variant);

	shorten_time_outs();
	departure_run(&(struct departure){
		.seed = random,
		.senders = WAYS_TO_LEAVE,
		.first_way = (enum leaving)random_below(&random, WAYS_TO_LEAVE),
		.connections = 2,
		.messages = 60,
		.size = 32 * KIB,
		.mixed = true,
		.shares_queue = variant % 2 == 0,
		.depth =
			variant % 2 ? 30 + random_scale(&random, 30) : 1 + random_scale(&random, 8),
		.credits = variant % 4 == 1 || variant % 4 == 2,
		.pause_us = random_scale(&random, 1000),
		.stop_ms = variant < 198 ? LONG_PAUSE_MS : 11000,
	});
}

static void disconnect(const struct endpoint *endpoint)
{
	expect_ok(dat_ep_disconnect(endpoint->ep, DAT_CLOSE_GRACEFUL_FLAG));
}

/* Left alone, the receiver's kernel would take all that is sent to it. */
static void narrow_receive_windows(void)
{
	for (int fd = 0; fd < FD_SETSIZE; fd++)
		setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 64 * KIB }, sizeof(int));
}

static _Noreturn void send_what_succeeds_and_leave(const struct peer *receiver, enum leaving way)
{
	struct endpoint endpoint = endpoint_create(node_open());
	struct buffer source = buffer_create_filled(endpoint.node, 2 * LAST_SEND_SIZE, 0);
	pid_t receiver_id = getppid();
	int succeeded = 0;
	DAT_EVENT event;

	peer_connect(receiver, &endpoint);
	post_recv(&endpoint, NO_DATA, 0);
	expect_received(&endpoint, 0, 0);
	peer_signal(receiver);
	await(task_state(receiver_id) == 'T');
	for (int i = 0; i < LAST_SENDS; i++)
		post_send(&endpoint, local_part(&source, i, LAST_SEND_SIZE), i);
	while (dat_evd_wait(endpoint.request_evd, QUIET_US, 1, &event, NULL) == DAT_SUCCESS)
		succeeded += !event.event_data.dto_completion_event_data.status;
	peer_tell(receiver, &succeeded, sizeof(succeeded));
	if (way == CALLS_EXIT)
		exit(EXIT_SUCCESS);
	if (way == DISCONNECTS) {
		disconnect(&endpoint);
		expect_ok(
			dat_evd_wait(endpoint.connect_evd, DAT_TIMEOUT_INFINITE, 1, &event, NULL));
		expect_equal(event.event_number, DAT_CONNECTION_EVENT_DISCONNECTED);
	}
	peer_finish(receiver);
	abort();
}

TEST_EACH(a_stopped_receiver_gets_all_that_succeeded, WAYS_TO_LEAVE)
{
	struct peer sender, stopper;
	int succeeded;

	unsetenv("DAPL_SOFT_SHM_WAY"); /* the cells alone have no room for one of these sends */
	shorten_time_outs();
	stopper_fork(&stopper, short_or_long(LONG_PAUSE_MS, 6000));
	if (peer_fork(&sender))
		send_what_succeeds_and_leave(&sender, (enum leaving)variant);

	struct endpoint endpoint = endpoint_create(node_open());
	struct buffer sink = buffer_create(endpoint.node, LAST_SENDS * LAST_SEND_SIZE);

	peer_connect(&sender, &endpoint);
	narrow_receive_windows();
	for (size_t i = 0; i < LAST_SENDS; i++)
		post_recv(&endpoint, local_part(&sink, i * LAST_SEND_SIZE, LAST_SEND_SIZE), i);
	post_send(&endpoint, NO_DATA, 0);
	peer_await(&sender);
	peer_signal(&stopper);
	peer_hear(&sender, &succeeded, sizeof(succeeded));
	/* RoCE has no credits, so nothing succeeds while the receiver is stopped. */
	expect(succeeded > 0 || link_is("roce"));
	for (int i = 0; i < (variant == DISCONNECTS ? LAST_SENDS : succeeded); i++) {
		expect_received(&endpoint, i, LAST_SEND_SIZE);
		expect_pattern(sink.data + i * LAST_SEND_SIZE, LAST_SEND_SIZE, i);
	}
	expect_connection_end(&endpoint);
	peer_finish(&sender);
	peer_finish(&stopper);
}

/* As an MPI ends: one side disconnects, or both do. */
TEST_EACH(sends_that_nobody_receives_are_flushed_by_a_disconnect, 2)
{
	set_setting("DAPL_DISCONNECT_TIMEOUT_MS", 86400000);

	struct pair pair = pair_connect();
	const struct endpoint *const ends[] = { &pair.active, &pair.passive };

	post_recv(&pair.passive, NO_DATA, 0);
	for (int i = 0; i < 3; i++) {
		post_send(&pair.active, NO_DATA, i);
		post_send(&pair.passive, NO_DATA, i);
	}
	disconnect(&pair.active);
	if (variant)
		disconnect(&pair.passive);
	expect_received(&pair.passive, 0, 0);
	for (int side = 0; side < 2; side++) {
		expect_connection_event(ends[side], DAT_CONNECTION_EVENT_DISCONNECTED);
		for (int i = 0; i < 3; i++)
			expect_completion(ends[side]->request_evd, i,
					  side || i ? DAT_DTO_ERR_FLUSHED : DAT_DTO_SUCCESS);
	}
}

/* The receiver never posts a receive, and in the odd variants it is stopped as well. */
TEST_EACH(sends_that_have_not_succeeded_do_not_delay_a_close_or_an_exit, 4)
{
	struct peer sender;

	set_setting("DAPL_DBG_TYPE", 0);
	if (peer_fork(&sender)) {
		struct session session = session_start(MIB);

		narrow_receive_windows();
		peer_barrier(&session.peer);
		if (session.in_peer)
			peer_idle();
		if (variant % 2)
			peer_stop(&session.peer);
		for (int i = 0; i < 16; i++)
			post_send(&session.endpoint, local_all(&session.local), i);
		expect_no_event(session.endpoint.request_evd);
		if (variant / 2)
			exit(EXIT_SUCCESS);
		node_close(session.node);
		peer_kill(&session.peer);
	}
	peer_finish(&sender);
}

static void *close_node(void *node)
{
	node_close(node);
	return NULL;
}

/* The peer dies while the close waits for it. */
TEST(a_close_waits_only_while_the_peer_lives)
{
	set_setting("DAPL_DBG_TYPE", 0);

	struct session session = session_start(MIB);
	pthread_t closer;

	narrow_receive_windows();
	peer_barrier(&session.peer);
	if (session.in_peer)
		peer_idle();
	peer_stop(&session.peer);
	expect_ok(try_write(&session.endpoint, local_part(&session.local, 0, MIB / 2),
			    remote_all(&session.remote), 0, DAT_COMPLETION_SUPPRESS_FLAG));
	expect_equal(pthread_create(&closer, NULL, close_node, session.node), 0);
	sleep_us(QUIET_US);
	peer_kill(&session.peer);
	expect_equal(pthread_join(closer, NULL), 0);
}

static void exit_now(int signal)
{
	(void)signal;
	exit(EXIT_SUCCESS); /* NOLINT(bugprone-signal-handler,cert-sig30-c): as programs do */
}

/* The thread spends most of its time with the data lock, which the exit cannot then have. */
TEST(exit_from_a_signal_handler_does_not_hang)
{
	require_that(!is_sanitized(), "a sanitizer that allows exit in a signal handler");

	struct session session = session_start(8);
	DAT_EVENT event;

	if (session.in_peer) {
		expect(signal(SIGALRM, exit_now) != SIG_ERR);
		ualarm(QUIET_US, 0);
		for (;;)
			dat_evd_dequeue(session.endpoint.recv_evd, &event);
	}
	expect_connection_end(&session.endpoint);
	peer_finish(&session.peer);
}
