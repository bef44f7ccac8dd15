/* SPDX-License-Identifier: BSD-2-Clause */
/* Promise 5: nothing is touched without the right. */
#include "harness/harness.h"

TEST_GROUP("protection", "data");

#define MARGIN (4 * KIB)

enum fault {
	UNKNOWN_KEY,
	FREED_KEY,
	OTHER_ZONE,
	MISSING_RIGHT,
	BEFORE_START,
	PAST_END,
	ADDRESS_WRAPS,
	FAULTS
};

/* Registers all but the margins of the memory, and describes it in a way that has the fault. */
static struct buffer register_with_fault(const struct node *node, uint8_t *memory, size_t size,
					 enum fault fault,
					 DAT_MEM_PRIV_FLAGS rights_that_fall_short)
{
	struct buffer buffer = buffer_register(
		node, fault == OTHER_ZONE ? pz_create(node) : node->pz, memory + MARGIN, size,
		fault == MISSING_RIGHT ? rights_that_fall_short : DAT_MEM_PRIV_ALL_FLAG);

	if (fault == UNKNOWN_KEY) {
		buffer.lmr_context ^= 0x00A5A500;
		buffer.rmr_context ^= 0x00A5A500;
	}
	if (fault == FREED_KEY)
		expect_ok(dat_lmr_free(buffer.lmr));
	return buffer;
}

static DAT_VADDR faulty_address(const struct buffer *buffer, enum fault fault)
{
	if (fault == ADDRESS_WRAPS)
		return UINT64_MAX - buffer->size / 2;
	return (uintptr_t)buffer->data + (fault == PAST_END) - (fault == BEFORE_START);
}

static void expect_remote_refusal(enum operation operation, enum fault fault, size_t size,
				  bool target_polls)
{
	struct pair pair = pair_connect();
	uint8_t *memory = memory_create(size + 2 * MARGIN);
	DAT_MEM_PRIV_FLAGS needed = operation == OP_READ ? DAT_MEM_PRIV_REMOTE_READ_FLAG
							 : DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
	struct buffer target = register_with_fault(pair.passive.node, memory, size, fault,
						   DAT_MEM_PRIV_ALL_FLAG & ~needed);
	struct buffer local = buffer_create_filled(pair.active.node, size, 0);
	DAT_RMR_TRIPLET remote = remote_all(&target);

	remote.virtual_address = faulty_address(&target, fault);
	if (target_polls)
		make_busy(&pair.active, &pair.passive);
	post_recv(&pair.passive, NO_DATA, 2);
	expect_ok(try_post(&pair.active, operation, local_all(&local), remote, 1));
	if (target_polls)
		poll_steadily(pair.passive.request_evd);
	expect_refusal(&pair.active, &pair.passive, 1);
	expect_completion(pair.passive.recv_evd, 2, DAT_DTO_ERR_FLUSHED);

	/* RoCE asks for a long read in parts, so those that lie inside may arrive. */
	if (operation != OP_READ || fault != PAST_END || size < KIB || !uses_roce(pair.active.node))
		expect_pattern(local.data, size, 0);
	expect_untouched(memory, MARGIN);
	expect_untouched(memory + MARGIN + size, MARGIN);
	/* iWARP checks each segment by itself, so those that lie inside may land. */
	if (fault != PAST_END || size < KIB)
		expect_untouched(target.data, size);
}

TEST_EACH(a_write_without_the_right_breaks_the_connection, 2 * FAULTS)
{
	expect_remote_refusal(OP_WRITE, variant % FAULTS, variant < FAULTS ? 16 : 256 * KIB, false);
}

TEST_EACH(a_target_that_polls_refuses_a_write_too, FAULTS)
{
	expect_remote_refusal(OP_WRITE, variant, 16, true);
}

TEST_EACH(a_read_without_the_right_breaks_the_connection, 2 * FAULTS)
{
	expect_remote_refusal(OP_READ, variant % FAULTS, variant < FAULTS ? 16 : 256 * KIB, false);
}

/* IBM's HTX does this, which the reference allows on devices whose lkey equals the rkey. */
static DAT_RMR_TRIPLET remote_by_local_context(const struct buffer *buffer)
{
	DAT_RMR_TRIPLET remote = remote_all(buffer);

	remote.rmr_context = buffer->lmr_context;
	return remote;
}

TEST_EACH(a_local_context_serves_as_a_remote_key, 2)
{
	struct pair pair = pair_connect();
	size_t size = variant ? 256 * KIB : 16;
	struct buffer source = buffer_create_filled(pair.active.node, size, 3);
	struct buffer target = buffer_create(pair.passive.node, size);
	struct buffer copy = buffer_create(pair.active.node, size);

	post_write(&pair.active, local_all(&source), remote_by_local_context(&target), 1);
	post_read(&pair.active, local_all(&copy), remote_by_local_context(&target), 2);
	expect_done(&pair.active, 1);
	expect_done(&pair.active, 2);
	expect_pattern(target.data, size, 3);
	expect_pattern(copy.data, size, 3);
}

TEST_EACH(a_local_context_opens_no_region_without_remote_rights, 2)
{
	struct pair pair = pair_connect();
	struct buffer local = buffer_create_filled(pair.active.node, 16, 0);
	struct buffer closed =
		buffer_create_with(pair.passive.node, 16,
				   DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG);

	expect_ok(try_post(&pair.active, variant ? OP_READ : OP_WRITE, local_all(&local),
			   remote_by_local_context(&closed), 1));
	expect_refusal(&pair.active, &pair.passive, 1);
	expect_untouched(closed.data, closed.size);
	expect_pattern(local.data, local.size, 0);
}

TEST(nothing_behind_a_refused_write_lands)
{
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.active.node, 128 * KIB, 0);
	struct buffer closed = buffer_create_with(pair.passive.node, 8, DAT_MEM_PRIV_READ_FLAG);
	struct buffer target = buffer_create(pair.passive.node, source.size);

	post_write(&pair.active, local_part(&source, 0, 8), remote_all(&closed), 1);
	post_write(&pair.active, local_all(&source), remote_all(&target), 2);
	expect_refusal(&pair.active, &pair.passive, 1);
	next_completion(pair.active.request_evd, 2);
	expect_untouched(target.data, target.size);
}

TEST_EACH(a_bad_local_segment_is_refused_at_the_post, FAULTS)
{
	static const DAT_RETURN refusals[FAULTS] = {
		[UNKNOWN_KEY] = DAT_PRIVILEGES_VIOLATION,
		[FREED_KEY] = DAT_PRIVILEGES_VIOLATION,
		[OTHER_ZONE] = DAT_PROTECTION_VIOLATION,
		[MISSING_RIGHT] = DAT_PRIVILEGES_VIOLATION,
		[BEFORE_START] = DAT_INVALID_PARAMETER,
		[PAST_END] = DAT_INVALID_PARAMETER,
		[ADDRESS_WRAPS] = DAT_INVALID_PARAMETER,
	};
	struct pair pair = pair_connect();
	struct buffer good = buffer_create(pair.active.node, 64);
	struct buffer target = buffer_create(pair.passive.node, 128);
	struct buffer bad = register_with_fault(pair.active.node, memory_create(64 + 2 * MARGIN),
						64, variant, DAT_MEM_PRIV_READ_FLAG);
	DAT_LMR_TRIPLET segments[] = { local_all(&good), local_all(&bad) };
	DAT_RETURN refusal = refusals[variant];

	segments[1].virtual_address = faulty_address(&bad, variant);
	expect_result(dat_ep_post_recv(pair.active.ep, 2, segments, cookie_of(1), 0), refusal);
	expect_result(try_read(&pair.active, segments[1], remote_part(&target, 0, 64), 1, 0),
		      refusal);
	/* Local read is always granted. */
	if (variant != MISSING_RIGHT) {
		expect_result(dat_ep_post_send(pair.active.ep, 2, segments, cookie_of(1), 0),
			      refusal);
		expect_result(try_write(&pair.active, segments[1], remote_all(&target), 1, 0),
			      refusal);
	}
	expect_working(&pair.active, &pair.passive);
	expect_working(&pair.passive, &pair.active);
	expect_untouched(target.data, target.size);
}

TEST_EACH(a_message_longer_than_its_receive_breaks_the_connection, 3)
{
	static const size_t sizes[] = { 1, 1000, 300 * KIB };
	size_t size = sizes[variant];
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.active.node, size, 0);
	struct buffer sink = buffer_create(pair.passive.node, size + MARGIN);

	post_recv(&pair.passive, local_part(&sink, 0, size - 1), 1);
	post_recv(&pair.passive, local_all(&sink), 2);
	post_send(&pair.active, local_all(&source), 3);
	if (node_can(pair.passive.node, DAT_DAPL_ATTR_OWN_CHECKS))
		expect_completion(pair.passive.recv_evd, 1, DAT_DTO_ERR_LOCAL_LENGTH);
	else
		expect(next_completion(pair.passive.recv_evd, 1).status != DAT_DTO_SUCCESS);
	expect_completion(pair.passive.recv_evd, 2, DAT_DTO_ERR_FLUSHED);
	expect_refusal(&pair.active, &pair.passive, 3);
	expect_untouched(sink.data + size - 1, MARGIN);
}

TEST_EACH(a_receive_whose_lmr_was_freed_takes_no_data, 2)
{
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.active.node, variant ? MIB : 16, 0);
	struct buffer sink = buffer_create(pair.passive.node, source.size);

	post_recv(&pair.passive, local_all(&sink), 1);
	expect_ok(dat_lmr_free(sink.lmr));
	post_send(&pair.active, local_all(&source), 2);
	expect(next_completion(pair.passive.recv_evd, 1).status != DAT_DTO_SUCCESS);
	expect_refusal(&pair.active, &pair.passive, 2);
	expect_untouched(sink.data, sink.size);
}

static void write_until_refused(const struct session *session)
{
	const struct endpoint *endpoint = &session->endpoint;

	pattern_fill(session->local.data, session->local.size, 0);
	do
		post_write(endpoint, local_all(&session->local), remote_all(&session->remote), 1);
	while (next_completion(endpoint->request_evd, 1).status == DAT_DTO_SUCCESS);
	expect_broken(endpoint);
}

TEST_EACH(no_write_lands_after_lmr_free_returns, 8)
{
	bool initiator_stopped = variant & 1;
	struct session session = session_start(variant & 2 ? 4 * MIB : 20 * KIB);

	if (session.in_peer) {
		write_until_refused(&session);
		session_finish(&session);
	}
	await_pattern(session.local.data, session.local.size, 0);
	if (variant & 4)
		poll_steadily(session.endpoint.recv_evd);
	if (initiator_stopped)
		peer_stop(&session.peer);
	expect_ok(dat_lmr_free(session.local.lmr));
	memset(session.local.data, GUARD_BYTE, session.local.size);
	if (initiator_stopped)
		peer_continue(&session.peer);
	expect_broken(&session.endpoint);
	session_finish(&session);
	expect_untouched(session.local.data, session.local.size);
}

TEST(no_read_sees_memory_after_lmr_free_returns)
{
	struct session session = session_start(4 * MIB);
	const struct endpoint *endpoint = &session.endpoint;

	/* A kernel driver may have queued the pinned pages themselves. */
	require_software_provider(session.node);
	pattern_fill(session.local.data, session.local.size, 0);
	peer_barrier(&session.peer);
	if (session.in_peer) {
		bool first = true;

		do {
			post_read(endpoint, local_all(&session.local), remote_all(&session.remote),
				  1);
			if (first)
				peer_signal(&session.peer);
			first = false;
		} while (next_completion(endpoint->request_evd, 1).status == DAT_DTO_SUCCESS);
		expect_pattern(session.local.data, session.local.size, 0);
	} else {
		peer_await(&session.peer);
		expect_ok(dat_lmr_free(session.local.lmr));
		memset(session.local.data, GUARD_BYTE, session.local.size);
	}
	expect_broken(endpoint);
	session_finish(&session);
}

#define KEYS 64

TEST_EACH(remote_keys_follow_no_sequence, 2)
{
	struct node *node = node_open();
	uint8_t *memory = memory_create(64);
	uint32_t keys[KEYS];
	int repeated_steps = 0;

	require(node, DAT_DAPL_ATTR_RANDOM_KEYS);
	for (int i = 0; i < KEYS; i++) {
		struct buffer buffer =
			buffer_register(node, node->pz, memory, 64, DAT_MEM_PRIV_ALL_FLAG);

		keys[i] = buffer.rmr_context;
		if (variant)
			expect_ok(dat_lmr_free(buffer.lmr));
	}
	for (int i = 2; i < KEYS; i++)
		for (int j = 1; j < i; j++)
			repeated_steps += keys[i] - keys[i - 1] == keys[j] - keys[j - 1];
	/* A counter repeats its step some 1900 times. */
	expect(repeated_steps < KEYS / 4);
}
