/* SPDX-License-Identifier: BSD-2-Clause */
/* What every rank of a cluster test does: serve the others, and test the pairs that it is given. */
#include "test/dapltest/cluster.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "test/dapltest/server.h"
#include "test/dapltest/tests.h"
#include "tools/lib/address_service.h"
#include "tools/lib/connection.h"
#include "tools/lib/path.h"

#define DEFAULT_SIZE (UINT32_C(1) << 20)
#define DEFAULT_DURATION_MS 100
#define JOIN_RETRY_MS 100

static uint32_t duration_ms(const struct options *options)
{
	return options->duration_ms ? options->duration_ms : DEFAULT_DURATION_MS;
}

uint32_t rank_step_ms(const struct rank *rank)
{
	/*
	 * Connecting, transferring, closing and a second try may time out. Each run has a warm-up.
	 */
	return 4 * rank->options->timeout_ms + 6 * duration_ms(rank->options);
}

void rank_test_pair(const struct rank *rank, const struct peer *partner, struct outcome *outcome)
{
	const struct options *options = rank->options;
	const struct path_test test = {
		.adapter = rank->adapter,
		.peer = *partner,
		.service = SERVICE_CLUSTER_PAIR,
		.timeout_ms = options->timeout_ms,
		.large_size = options->size_count ? options->sizes[0] : DEFAULT_SIZE,
		.length = { UNLIMITED, duration_ms(options) * NS_PER_MS },
	};
	struct path_result result;

	if (path_run(&test, &result)) {
		memcpy(outcome->link, result.link.name, sizeof(outcome->link));
		outcome->latency_ns = (uint64_t)result.latency_ns;
		outcome->bytes_per_second = (uint64_t)result.bytes_per_second;
	} else {
		snprintf(outcome->failure, sizeof(outcome->failure), "%s", failure_text());
	}
	failure_clear();
}

/* NULL if all ranks are on this host. */
static const char *host_of_rank_0(const struct rank *rank)
{
	if (rank->options->server_name)
		return rank->options->server_name;
	return rank->launch.first_host[0] ? rank->launch.first_host : NULL;
}

static bool locate_rank_0(const struct rank *rank, struct peer *root)
{
	const char *host = host_of_rank_0(rank);

	*root = (struct peer){ rank->adapter->address, rank->options->qualifier };
	if (!host && address_is_qp(&root->address))
		host = "localhost";
	return !host || resolve_server(rank->adapter, host, root);
}

/* Rank 0 listens only at its adapter's address, so the others must not be sent to another. */
static bool check_own_name(const struct rank *rank)
{
	const char *host = host_of_rank_0(rank);
	union address other;

	if (!host || !adapter_is_bypassed(rank->adapter, host, &other))
		return true;
	return fail(
		"rank 0 listens at %s on %.40s, but the ranks would call %s, another address of its host; give -s %s, or another adapter with -D",
		address_text(&rank->adapter->address).text, rank->options->ia_name,
		address_text(&other).text, address_text(&rank->adapter->address).text);
}

/*
 * Tries for twice as long as rank 0 waits. A launcher ends the job when a rank fails, and rank 0
 * should first have its chance to name the missing ranks.
 */
static bool join(const struct rank *rank, struct channel *channel)
{
	struct hello terms = control_terms(SERVICE_CLUSTER_JOIN, rank->options->timeout_ms);
	uint64_t deadline = now_ns() + 2 * NS_PER_MS * terms.timeout_ms;
	bool is_qp = address_is_qp(&rank->adapter->address);
	uint32_t pause_ms = JOIN_RETRY_MS;
	struct peer root;

	/* Rank 0 tells a QP's address only once it listens, so that is asked for at each attempt.
	 */
	if (!is_qp && !locate_rank_0(rank, &root))
		return false;
	while (channel_open(channel, rank->adapter, &terms)) {
		if ((!is_qp || locate_rank_0(rank, &root)) &&
		    channel_connect(channel, &root, &terms))
			return channel_send(channel, &(struct message){ .type = MESSAGE_MEMBER,
									.member = rank->self });
		if (now_ns() > deadline || !channel_close(channel))
			break;
		failure_clear();
		/* The provider logs each attempt, so they become rarer. */
		sleep_ms(pause_ms);
		pause_ms = MAX(JOIN_RETRY_MS, MIN(2 * pause_ms, terms.timeout_ms / 8));
	}
	return false;
}

static bool obey(const struct rank *rank, struct channel *channel)
{
	struct message order;

	channel->terms.timeout_ms = 2 * rank_step_ms(rank);
	while (channel_receive_any(channel, &order)) {
		struct message answer = { .type = MESSAGE_OUTCOME };

		if (order.type == MESSAGE_FINISH)
			return channel_hang_up(channel);
		if (order.type != MESSAGE_ORDER)
			return fail("control message %d came in place of an order",
				    (int)order.type);
		if (order.order.test)
			rank_test_pair(rank, &order.order.partner, &answer.outcome);
		if (!channel_send(channel, &answer))
			break;
	}
	return false;
}

static bool take_part(const struct rank *rank)
{
	struct channel channel = { 0 };
	bool ok = (join(rank, &channel) ||
		   fail_in("rank %" PRIu32 " cannot reach rank 0", rank->launch.rank)) &&
		  (obey(rank, &channel) ||
		   fail_in("rank %" PRIu32 " lost rank 0", rank->launch.rank));

	return channel_close(&channel) && ok;
}

/* Its failures show in the outcomes of the pairs that it could not serve. */
static void *serve_ranks(void *server)
{
	if (!server_run(server))
		failure_print();
	return NULL;
}

static bool run_beside(struct server *server, const struct rank *rank)
{
	pthread_t thread;
	int error = pthread_create(&thread, NULL, serve_ranks, server);

	if (error)
		return fail("cannot start a thread: %s", strerror(error));

	bool ok = rank->launch.rank == 0 ? coordinate(rank) : take_part(rank);

	server_stop(server);
	pthread_join(thread, NULL);
	return ok;
}

bool cluster_test(const struct options *options, const struct adapter *adapter)
{
	struct rank rank = { .options = options, .adapter = adapter };
	struct server server;

	if (!launch_read(&rank.launch))
		return false;
	if (!options->server_name && !rank.launch.first_host[0] && !rank.launch.one_host)
		return fail("name the host of rank 0 with -s");
	if (rank.launch.rank == 0 && !check_own_name(&rank))
		return false;

	bool ok = server_open(&server, adapter, 0, true);

	rank.self = (struct member){ .rank = rank.launch.rank,
				     .ranks = rank.launch.ranks,
				     .listener = { adapter->address, server.listener.qualifier } };
	gethostname(rank.self.host, sizeof(rank.self.host) - 1);
	ok = ok && run_beside(&server, &rank);
	return server_close(&server) && ok;
}
