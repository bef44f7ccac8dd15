/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs the other end of a test in a second process. */
#define HARNESS_INTERNAL
#include "harness.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct listener_address {
	struct sockaddr_storage address;
	DAT_CONN_QUAL qualifier;
};

bool peer_fork(struct peer *peer)
{
	int channel[2];

	expect_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel), 0);
	peer->pid = fork();
	expect(peer->pid >= 0);

	bool in_peer = peer->pid == 0;

	peer->channel = channel[in_peer];
	close(channel[!in_peer]);
	if (in_peer) {
		expect_equal(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
		nodes_forget_all();
		resources_mark();
	}
	return in_peer;
}

void peer_tell(const struct peer *peer, const void *data, size_t size)
{
	if (send(peer->channel, data, size, MSG_NOSIGNAL) != (ssize_t)size)
		fail_test("the other process has gone");
}

void peer_hear(const struct peer *peer, void *data, size_t size)
{
	struct pollfd readable = { .fd = peer->channel, .events = POLLIN };
	int ready;

	/* Longer than the other side's patience, whose failure says more. */
	do
		ready = poll(&readable, 1, (int)(patience() / 1000) * 2);
	while (ready < 0 && errno == EINTR);
	if (ready != 1)
		fail_test("the other process is silent");

	ssize_t received = recv(peer->channel, data, size, 0);

	/* The test has failed, and has said so. */
	if (received <= 0 && peer->pid == 0)
		_exit(EXIT_FAILURE);
	if (received != (ssize_t)size)
		fail_test("the other process has gone, or is out of step");
}

void peer_signal(const struct peer *peer)
{
	peer_tell(peer, "", 1);
}

void peer_await(const struct peer *peer)
{
	char token;

	peer_hear(peer, &token, 1);
}

void peer_barrier(const struct peer *peer)
{
	peer_signal(peer);
	peer_await(peer);
}

static int wait_for_status(const struct peer *peer, int options)
{
	int status;

	expect_equal(TEMP_FAILURE_RETRY(waitpid(peer->pid, &status, options)), peer->pid);
	return status;
}

void peer_finish(const struct peer *peer)
{
	if (peer->pid == 0) {
		resources_check();
		_exit(EXIT_SUCCESS);
	}
	expect_equal(wait_for_status(peer, 0), 0);
	close(peer->channel);
}

void peer_stop(const struct peer *peer)
{
	expect_equal(kill(peer->pid, SIGSTOP), 0);

	int status = wait_for_status(peer, WUNTRACED);

	expect(WIFSTOPPED(status));
}

void peer_continue(const struct peer *peer)
{
	expect_equal(kill(peer->pid, SIGCONT), 0);
}

void peer_kill(const struct peer *peer)
{
	expect_equal(kill(peer->pid, SIGKILL), 0);

	int status = wait_for_status(peer, 0);

	expect(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	close(peer->channel);
}

void peer_idle(void)
{
	for (;;)
		pause();
}

static void greet(const struct peer *peer, const struct endpoint *endpoint)
{
	if (peer->pid == 0) {
		post_recv(endpoint, NO_DATA, 0);
		peer_signal(peer);
		expect_received(endpoint, 0, 0);
	} else {
		peer_await(peer);
		post_send(endpoint, NO_DATA, 0);
		expect_done(endpoint, 0);
	}
}

void peer_connect(const struct peer *peer, const struct endpoint *endpoint)
{
	struct listener_address server;

	if (peer->pid == 0) {
		struct listener listener = listener_create(endpoint->node);

		server = (struct listener_address){ endpoint->node->address, listener.qualifier };
		peer_tell(peer, &server, sizeof(server));
		expect_ok(dat_cr_accept(expect_request(listener.evd), endpoint->ep, 0, NULL));
	} else {
		peer_hear(peer, &server, sizeof(server));
		expect_ok(try_connect(endpoint, (DAT_IA_ADDRESS_PTR)&server.address,
				      server.qualifier, 0, NULL));
	}
	expect_established(endpoint);
	if (!node_can(endpoint->node, DAT_DAPL_ATTR_PASSIVE_SENDS_FIRST))
		greet(peer, endpoint);
	peer_barrier(peer);
}

struct session session_start(size_t size)
{
	struct session session;

	session.in_peer = peer_fork(&session.peer);
	session.node = node_open();
	session.endpoint = endpoint_create(session.node);
	session.local = buffer_create(session.node, size);
	peer_tell(&session.peer, &session.local, sizeof(session.local));
	peer_hear(&session.peer, &session.remote, sizeof(session.remote));
	peer_connect(&session.peer, &session.endpoint);
	return session;
}

void session_finish(const struct session *session)
{
	peer_barrier(&session->peer);
	peer_finish(&session->peer);
}
