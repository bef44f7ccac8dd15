/* SPDX-License-Identifier: BSD-2-Clause */
/* Rank 0 of a cluster test: gathers the ranks, hands out the pairs, and reports. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "test/dapltest/cluster.h"
#include "test/dapltest/matrix.h"
#include "tools/lib/address_service.h"
#include "tools/lib/connection.h"

/* Even past a deadline, an answer that is on its way gets this long. */
#define GRACE_MS 100
#define NO_PARTNER UINT32_MAX

struct coordinator {
	const struct rank *rank;
	struct matrix matrix;
	struct channel *channels; /* by rank */
	uint32_t *partners;	  /* by rank: whom it tests in this step */
};

static uint32_t ms_until(uint64_t deadline)
{
	uint64_t now = now_ns();

	return now + GRACE_MS * NS_PER_MS < deadline ? (uint32_t)((deadline - now) / NS_PER_MS)
						     : GRACE_MS;
}

static bool is_present(const struct coordinator *coordinator, uint32_t rank)
{
	const struct rank_record *record = &coordinator->matrix.ranks[rank];

	return record->joined && !record->fault[0];
}

/* Turns the recorded failure into a rank's fault, and goes on without that rank. */
static void drop(struct coordinator *coordinator, uint32_t rank)
{
	struct rank_record *record = &coordinator->matrix.ranks[rank];

	snprintf(record->fault, sizeof(record->fault), "%s", failure_text());
	channel_close(&coordinator->channels[rank]);
	/* Said at once, because the launcher may end the job before the report. */
	failure_prefix("rank %" PRIu32 " is %s", rank, record->joined ? "lost" : "missing");
	failure_print();
}

static bool belongs(const struct matrix *matrix, const struct member *member)
{
	if (member->ranks != matrix->size)
		return fail("a rank of a job of %" PRIu32 " called on one of %" PRIu32,
			    member->ranks, matrix->size);
	return !matrix->ranks[member->rank].joined ||
	       fail("rank %" PRIu32 " has already joined", member->rank);
}

static bool admit(struct coordinator *coordinator, DAT_CR_HANDLE request)
{
	struct message message;
	struct channel channel;
	struct hello terms;

	if (!request_hello(request, &terms))
		return false;
	if (terms.service != SERVICE_CLUSTER_JOIN) {
		request_refuse(request, "this is rank 0 of a cluster test");
		return fail("refused a client that is no rank");
	}
	terms = control_terms(SERVICE_CLUSTER_JOIN, coordinator->rank->options->timeout_ms);
	if (request_accept(request, coordinator->rank->adapter, &terms, &channel) &&
	    channel_receive(&channel, MESSAGE_MEMBER, &message)) {
		if (belongs(&coordinator->matrix, &message.member)) {
			coordinator->channels[message.member.rank] = channel;
			coordinator->matrix.ranks[message.member.rank] =
				(struct rank_record){ .joined = true, .member = message.member };
			trace("rank %" PRIu32 " has joined", message.member.rank);
			return true;
		}
		channel_send_failure(&channel);
	}
	channel_close(&channel);
	return false;
}

static bool gather(struct coordinator *coordinator)
{
	const struct options *options = coordinator->rank->options;
	uint64_t deadline = now_ns() + options->timeout_ms * NS_PER_MS;
	struct matrix *matrix = &coordinator->matrix;
	struct address_service service = { .fd = -1 };
	struct listener listener;
	DAT_CR_HANDLE request;
	uint32_t joined = 1;

	matrix->ranks[0] =
		(struct rank_record){ .joined = true, .member = coordinator->rank->self };
	if (!listener_open(&listener, coordinator->rank->adapter, options->qualifier)) {
		listener_close(&listener);
		return false;
	}
	if (address_is_qp(&coordinator->rank->adapter->address))
		address_service_start(&service, coordinator->rank->adapter, options->qualifier);
	while (joined < matrix->size && listener_wait(&listener, ms_until(deadline), &request)) {
		if (admit(coordinator, request))
			progress_show("ranks joining", (double)++joined / matrix->size);
		else
			failure_print();
	}
	address_service_stop(&service);
	failure_clear();
	for (uint32_t rank = 1; rank < matrix->size; rank++) {
		if (matrix->ranks[rank].joined)
			continue;
		failure_record("it did not reach rank 0 within %g s", options->timeout_ms / 1000.0);
		drop(coordinator, rank);
	}
	return listener_close(&listener);
}

static struct order order_for(const struct coordinator *coordinator, uint32_t rank)
{
	uint32_t partner = coordinator->partners[rank];

	if (partner == NO_PARTNER)
		return (struct order){ .test = false };
	return (struct order){ .test = true,
			       .partner = coordinator->matrix.ranks[partner].member.listener };
}

/* Every rank gets an order and answers it, so that each end knows that the other is alive. */
static void run_step(struct coordinator *coordinator)
{
	uint64_t deadline = now_ns() + rank_step_ms(coordinator->rank) * NS_PER_MS;
	struct matrix *matrix = &coordinator->matrix;
	uint32_t *partners = coordinator->partners;
	struct order own = order_for(coordinator, 0);

	for (uint32_t rank = 1; rank < matrix->size; rank++) {
		struct message order = { .type = MESSAGE_ORDER,
					 .order = order_for(coordinator, rank) };

		if (is_present(coordinator, rank) &&
		    !channel_send(&coordinator->channels[rank], &order))
			drop(coordinator, rank);
	}
	if (own.test) {
		struct outcome outcome = { 0 };

		rank_test_pair(coordinator->rank, &own.partner, &outcome);
		matrix_record(matrix, 0, partners[0], &outcome);
	}
	for (uint32_t rank = 1; rank < matrix->size; rank++) {
		struct channel *channel = &coordinator->channels[rank];
		struct message answer;

		if (!is_present(coordinator, rank))
			continue;
		channel->terms.timeout_ms = ms_until(deadline);
		if (!channel_receive(channel, MESSAGE_OUTCOME, &answer))
			drop(coordinator, rank);
		else if (partners[rank] != NO_PARTNER)
			matrix_record(matrix, rank, partners[rank], &answer.outcome);
		channel->terms.timeout_ms = coordinator->rank->options->timeout_ms;
	}
}

static void clear_partners(struct coordinator *coordinator)
{
	for (uint32_t rank = 0; rank < coordinator->matrix.size; rank++)
		coordinator->partners[rank] = NO_PARTNER;
}

/*
 * A round-robin tournament. With an odd number of seats, the pairs whose ranks add up to the step
 * modulo that number are disjoint. The rank that is left over meets the last, if there is one more.
 */
static uint32_t opponent(uint32_t rank, uint32_t step, uint32_t seats)
{
	uint32_t other = (step + seats - rank) % seats;

	return other == rank ? seats : other;
}

static void test_all_pairs(struct coordinator *coordinator)
{
	uint32_t ranks = coordinator->matrix.size;
	uint32_t seats = (ranks - 1) | 1;

	for (uint32_t step = 0; step < seats; step++) {
		clear_partners(coordinator);
		for (uint32_t rank = 0; rank < seats; rank++) {
			uint32_t other = opponent(rank, step, seats);

			if (other < rank || other >= ranks || !is_present(coordinator, rank) ||
			    !is_present(coordinator, other))
				continue;
			coordinator->partners[rank] = other;
			if (coordinator->rank->options->serial) {
				run_step(coordinator);
				clear_partners(coordinator);
			}
		}
		run_step(coordinator);
		progress_show("pairs", (double)(step + 1) / seats);
	}
	progress_erase();
}

static bool report(struct coordinator *coordinator)
{
	const struct options *options = coordinator->rank->options;
	struct matrix *matrix = &coordinator->matrix;

	if (!matrix_mark_slow(matrix, options->slow_factor))
		return false;
	if (options->json)
		return matrix_print_json(matrix);
	matrix_print(matrix);
	return true;
}

/* The verdict is out, so a rank that fails now can only be mentioned. */
static void dismiss(struct coordinator *coordinator)
{
	for (uint32_t rank = 1; rank < coordinator->matrix.size; rank++) {
		struct channel *channel = &coordinator->channels[rank];

		if (is_present(coordinator, rank) &&
		    !(channel_send_type(channel, MESSAGE_FINISH) && channel_await_hang_up(channel)))
			drop(coordinator, rank);
	}
}

static bool run(struct coordinator *coordinator)
{
	if (!gather(coordinator))
		return false;
	test_all_pairs(coordinator);
	if (!report(coordinator))
		return false;
	dismiss(coordinator);
	return matrix_passed(&coordinator->matrix) || fail("the cluster test failed");
}

bool coordinate(const struct rank *rank)
{
	uint32_t ranks = rank->launch.ranks;
	struct coordinator coordinator = {
		.rank = rank,
		.channels = calloc(ranks, sizeof(*coordinator.channels)),
		.partners = calloc(ranks, sizeof(*coordinator.partners)),
	};
	bool ok = matrix_init(&coordinator.matrix, ranks) &&
		  ((coordinator.channels && coordinator.partners) || fail("out of memory")) &&
		  run(&coordinator);

	for (uint32_t i = 0; coordinator.channels && i < ranks; i++)
		ok &= channel_close(&coordinator.channels[i]);
	matrix_free(&coordinator.matrix);
	free(coordinator.partners);
	free(coordinator.channels);
	return ok;
}
