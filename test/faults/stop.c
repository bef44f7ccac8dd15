/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer is stopped at a random moment, and continued. */
#include "faults.h"

#define LONGEST_RUN_US 5000
#define STREAM_SIZE (4 * MIB)

TEST_GROUP("stop", "");

TEST(a_stopped_peer_delays_only_its_own_connections)
{
	uint64_t random = test_seed(0);
	struct partner stopped = partner_fork(plan_create(random));
	struct partner bystander = partner_fork(plan_for_bystander(random));
	struct node *node = node_open();

	partner_connect(&stopped, node);
	partner_connect(&bystander, node);
	for (unsigned int i = 0; i < short_or_long(8, 500); i++) {
		sleep_us(random_scale(&random, LONGEST_RUN_US));
		peer_stop(&stopped.peer);
		workload_await_rounds(bystander.workload, 1);
		peer_continue(&stopped.peer);
	}
	partner_finish(&stopped);
	partner_finish(&bystander);
}

TEST(closing_does_not_wait_for_a_stopped_peer)
{
	uint64_t random = test_seed(0);

	set_setting("DAPL_DBG_TYPE", 0);

	struct session session = session_start(STREAM_SIZE);
	DAT_EVENT event;

	if (session.in_peer) {
		peer_signal(&session.peer);
		do {
			post_write(&session.endpoint, local_all(&session.local),
				   remote_all(&session.remote), 0);
			event = next_event(session.endpoint.request_evd);
		} while (event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS);
		expect_connection_end(&session.endpoint);
		peer_finish(&session.peer);
	}
	peer_await(&session.peer);
	sleep_us(random_scale(&random, LONGEST_RUN_US));
	peer_stop(&session.peer);
	/* More than any ring or socket holds, and none of it can be received. */
	for (int i = 0; i < 4; i++)
		post_send(&session.endpoint, local_all(&session.local), i);
	node_close(session.node);
	memset(session.local.data, GUARD_BYTE, STREAM_SIZE);
	peer_continue(&session.peer);
	peer_finish(&session.peer);
	expect_untouched(session.local.data, STREAM_SIZE);
}

enum revocation { LMR_FREE, RMR_FREE, EP_FREE, REVOCATIONS };

/* Writes to whatever the target names, until that is refused. */
static _Noreturn void write_until_refused(const struct peer *target, unsigned int runs)
{
	struct node *node = node_open();
	struct buffer source = buffer_create_filled(node, STREAM_SIZE, 1);
	DAT_RMR_TRIPLET remote;
	DAT_EVENT event;

	while (runs-- > 0) {
		struct endpoint endpoint = endpoint_create(node);

		peer_connect(target, &endpoint);
		peer_hear(target, &remote, sizeof(remote));
		do {
			post_write(&endpoint, local_all(&source), remote, 0);
			event = next_event(endpoint.request_evd);
		} while (event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS);
		expect_connection_end(&endpoint);
		expect_ok(dat_ep_free(endpoint.ep));
		peer_signal(target);
	}
	peer_finish(target);
	abort();
}

static DAT_RMR_HANDLE bind_all(const struct endpoint *endpoint, const struct buffer *buffer,
			       DAT_RMR_CONTEXT *key)
{
	const DAT_LMR_TRIPLET all = local_all(buffer);
	DAT_RMR_HANDLE rmr;

	expect_ok(dat_rmr_create(endpoint->node->pz, &rmr));
	expect_ok(dat_rmr_bind(rmr, buffer->lmr, &all, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA,
			       endpoint->ep, cookie_of(0), DAT_COMPLETION_DEFAULT_FLAG, key));
	expect_event(endpoint->request_evd, DAT_RMR_BIND_COMPLETION_EVENT);
	return rmr;
}

/*
 * The target makes no call meanwhile, so on shared memory the initiator spends nearly all its time
 * in direct copies. Odd variants stop it first; the others race with it.
 */
TEST_EACH(revoked_memory_is_never_written_again, 2 * REVOCATIONS)
{
	const enum revocation revocation = (enum revocation)(variant / 2);
	const unsigned int runs = short_or_long(3, 200);
	uint64_t random = test_seed(variant);
	struct peer initiator;

	set_setting("DAPL_DBG_TYPE", 0);
	if (peer_fork(&initiator))
		write_until_refused(&initiator, runs);

	struct node *node = node_open();
	uint8_t *memory = memory_create(STREAM_SIZE);

	for (unsigned int run = 0; run < runs; run++) {
		struct buffer target =
			buffer_register(node, node->pz, memory, STREAM_SIZE, DAT_MEM_PRIV_ALL_FLAG);
		struct endpoint endpoint = endpoint_create(node);
		DAT_RMR_TRIPLET remote = remote_all(&target);
		DAT_RMR_HANDLE rmr = DAT_HANDLE_NULL;

		peer_connect(&initiator, &endpoint);
		if (revocation == RMR_FREE)
			rmr = bind_all(&endpoint, &target, &remote.rmr_context);
		peer_tell(&initiator, &remote, sizeof(remote));
		await_pattern(memory, 1, 1);
		sleep_us(random_scale(&random, LONGEST_RUN_US));
		if (variant % 2)
			peer_stop(&initiator);
		if (revocation == LMR_FREE)
			expect_ok(dat_lmr_free(target.lmr));
		else if (revocation == RMR_FREE)
			expect_ok(dat_rmr_free(rmr));
		else
			expect_ok(dat_ep_free(endpoint.ep));
		/* From the end, to meet a copy that is still on its way up. */
		for (size_t end = STREAM_SIZE; end > 0; end -= 64 * KIB)
			memset(memory + end - 64 * KIB, GUARD_BYTE, 64 * KIB);
		if (variant % 2)
			peer_continue(&initiator);
		peer_await(&initiator);
		expect_untouched(memory, STREAM_SIZE);
		if (revocation != EP_FREE)
			expect_ok(dat_ep_free(endpoint.ep));
		if (revocation != LMR_FREE)
			expect_ok(dat_lmr_free(target.lmr));
	}
	peer_finish(&initiator);
}
