/* SPDX-License-Identifier: BSD-2-Clause */
/* Data is exact, between intact guard bytes, at every size where a link changes its method. */
#include "harness/harness.h"

#include "dapl/soft/core/placement.h"
#include "dapl/soft/iwarp/sizes.h"
#include "dapl/soft/shm/sizes.h"

TEST_GROUP("boundaries", "data");

#define LARGEST_POWER (2 * MIB)
/* A device changes its method only at its inline size, its MTU and a page, all powers of two. */
#define LARGEST_DEVICE_POWER (64 * KIB)
#define MARGIN ((size_t)128)
#define BUFFER_SIZE (LARGEST_POWER + 4 * MARGIN)

/* Loopback has room for the largest ULPDU. These are that less each kind of DDP header. */
#define TAGGED_PAYLOAD ((size_t)TCP_MAX_ULPDU - 14)
#define UNTAGGED_PAYLOAD ((size_t)TCP_MAX_ULPDU - 18)

/* Each is tried as it is, and with the tail that a link may move separately. */
static const size_t boundaries[] = {
	SHM_FIRST_CELL_PAYLOAD, SHM_FIRST_CELL_PAYLOAD + SHM_CELL_SIZE,
	SHM_INLINE_MAX,		SHM_RING_SIZE,
	SHM_CHUNK_SIZE,		SHM_CHUNK_SIZE + SHM_INLINE_MAX,
	SHM_BULK_SIZE,		SHM_DIRECT_WAIT_SIZE,
	SHM_ONE_RECORD_SIZE,	SHM_DIRECT_CHUNK_SIZE,
	TCP_GATHER_SIZE,	TCP_MAX_ULPDU,
	TCP_OUTPUT_SIZE,	TCP_INPUT_SIZE,
	TAGGED_PAYLOAD,		2 * TAGGED_PAYLOAD,
	UNTAGGED_PAYLOAD,	2 * UNTAGGED_PAYLOAD,
};

struct step {
	struct session *session;
	enum operation operation;
	bool target_polls;
	size_t size;
	size_t initiator_offset;
	size_t target_offset;
	unsigned int seed;
};

/* The pattern goes on past both ends of a source, so that a copy of too much shows at the sink. */
static void prepare(const struct step *step, size_t offset, bool is_source)
{
	uint8_t *start = step->session->local.data + offset - MARGIN;

	if (is_source)
		pattern_fill(start, step->size + 2 * MARGIN, step->seed - MARGIN);
	else
		memset(start, GUARD_BYTE, step->size + 2 * MARGIN);
}

static void verify_sink(const struct step *step, size_t offset)
{
	const uint8_t *sink = step->session->local.data + offset;

	expect_pattern(sink, step->size, step->seed);
	expect_untouched(sink - MARGIN, MARGIN);
	expect_untouched(sink + step->size, MARGIN);
}

static void initiate(const struct step *step)
{
	const struct session *session = step->session;

	prepare(step, step->initiator_offset, step->operation != OP_READ);
	peer_await(&session->peer);
	expect_ok(try_post(&session->endpoint, step->operation,
			   local_part(&session->local, step->initiator_offset, step->size),
			   remote_part(&session->remote, step->target_offset, step->size),
			   step->seed));
	expect_done(&session->endpoint, step->seed);
	if (step->operation == OP_READ)
		verify_sink(step, step->initiator_offset);

	if (!step->target_polls) {
		peer_signal(&session->peer);
	} else if (step->operation != OP_SEND) {
		post_send(&session->endpoint, NO_DATA, 0);
		expect_done(&session->endpoint, 0);
	}
}

static void serve(const struct step *step)
{
	const struct session *session = step->session;
	const struct endpoint *endpoint = &session->endpoint;
	bool sends = step->operation == OP_SEND;
	/* Every other receive has room to spare. */
	size_t room = step->size + (step->seed % 2 ? MARGIN : 0);

	prepare(step, step->target_offset, step->operation == OP_READ);
	if (sends || step->target_polls)
		post_recv(endpoint,
			  local_part(&session->local, step->target_offset, sends ? room : 0),
			  step->seed);
	if (step->target_polls)
		poll_steadily(endpoint->recv_evd);
	peer_signal(&session->peer);

	if (!step->target_polls) {
		peer_await(&session->peer);
		await_pattern(session->local.data + step->target_offset, step->size, step->seed);
	}
	if (sends || step->target_polls) {
		DAT_DTO_COMPLETION_EVENT_DATA received =
			poll_event(endpoint->recv_evd).event_data.dto_completion_event_data;

		expect_equal(received.status, DAT_DTO_SUCCESS);
		expect_equal(received.user_cookie.as_64, step->seed);
		expect_equal(received.transfered_length, sends ? step->size : 0);
	}
	if (step->operation != OP_READ)
		verify_sink(step, step->target_offset);
}

static void take_step(struct step *step)
{
	step->seed++;
	if (step->session->in_peer)
		serve(step);
	else
		initiate(step);
}

static void cross_boundary(struct step *step, size_t boundary)
{
	static const size_t misalignments[][2] = { { 0, 0 }, { 1, 3 }, { 61, 7 } };

	expect(boundary <= LARGEST_POWER);
	for (step->size = boundary - 1; step->size <= boundary + 1; step->size++) {
		for (int i = 0; i < COUNT_OF(misalignments); i++) {
			step->initiator_offset = MARGIN + misalignments[i][0];
			step->target_offset = MARGIN + misalignments[i][1];
			take_step(step);
		}
	}
}

TEST_EACH(one_byte_either_side_of_each_boundary, 2 * OPERATIONS)
{
	struct session session = session_start(BUFFER_SIZE);
	struct step step = {
		.session = &session,
		.operation = variant % OPERATIONS,
		.target_polls = variant >= OPERATIONS,
		.seed = MARGIN,
	};
	bool on_device = session.endpoint.link && strcmp(session.endpoint.link, "verbs") == 0;

	for (size_t power = 1; power <= (on_device ? LARGEST_DEVICE_POWER : LARGEST_POWER);
	     power *= 2)
		cross_boundary(&step, power);
	for (int i = 0; i < COUNT_OF(boundaries) && !on_device; i++) {
		cross_boundary(&step, boundaries[i]);
		cross_boundary(&step, boundaries[i] + SOFT_TAIL_SIZE);
	}
	session_finish(&session);
}

/* Both links take another way when a buffer starts near the start of a page. */
TEST_EACH(offsets_around_a_page_boundary, OPERATIONS)
{
	enum { PAGE = 4096, REACH = 48 };
	struct session session = session_start(TCP_MAX_ULPDU + 4 * PAGE);
	size_t page_start = 2 * (size_t)PAGE - (uintptr_t)session.local.data % PAGE;
	struct step step = { .session = &session,
			     .operation = variant,
			     .target_polls = true,
			     .size = TCP_MAX_ULPDU,
			     .seed = MARGIN };

	for (size_t offset = page_start - REACH; offset <= page_start + REACH; offset += 3) {
		step.initiator_offset = step.target_offset = offset;
		take_step(&step);
	}
	session_finish(&session);
}

#define STREAM_MESSAGES 2048
#define STREAM_WINDOW 64
#define STREAM_SLOT (16 * KIB)

/* Mostly small, so that a ring's end is met at many different places. */
static size_t stream_size(unsigned int message)
{
	return (message * 2654435761U >> 8) % (message % 8 ? 300 : STREAM_SLOT);
}

static void receive_window(const struct session *session, unsigned int first)
{
	memset(session->local.data, GUARD_BYTE, session->local.size);
	for (unsigned int i = 0; i < STREAM_WINDOW; i++)
		post_recv(&session->endpoint,
			  local_part(&session->local, i * STREAM_SLOT, STREAM_SLOT), first + i);
	peer_signal(&session->peer);
	for (unsigned int i = 0; i < STREAM_WINDOW; i++) {
		const uint8_t *slot = session->local.data + i * STREAM_SLOT;
		size_t size = stream_size(first + i);

		expect_received(&session->endpoint, first + i, size);
		expect_pattern(slot, size, first + i);
		expect_untouched(slot + size, STREAM_SLOT - size);
	}
}

TEST(a_stream_of_mixed_sizes_wraps_every_ring)
{
	struct session session = session_start(STREAM_WINDOW * STREAM_SLOT);

	pattern_fill(session.local.data, session.local.size, 0);
	for (unsigned int first = 0; first < STREAM_MESSAGES; first += STREAM_WINDOW) {
		if (session.in_peer) {
			receive_window(&session, first);
			continue;
		}
		peer_await(&session.peer);
		for (unsigned int i = first; i < first + STREAM_WINDOW; i++)
			post_send(&session.endpoint, local_part(&session.local, i, stream_size(i)),
				  i);
		for (unsigned int i = first; i < first + STREAM_WINDOW; i++)
			expect_done(&session.endpoint, i);
	}
	session_finish(&session);
}

#define PIECES 3

/* Cuts a message in three, with a margin before each piece. */
static void cut(const struct buffer *buffer, size_t size, size_t first, size_t last,
		DAT_LMR_TRIPLET pieces[PIECES])
{
	pieces[0] = local_part(buffer, MARGIN, first);
	pieces[1] = local_part(buffer, 2 * MARGIN + first, size - first - last);
	pieces[2] = local_part(buffer, 3 * MARGIN + size - last, last);
	memset(buffer->data, GUARD_BYTE, size + 4 * MARGIN);
}

static void visit_pieces(const struct buffer *buffer, const DAT_LMR_TRIPLET pieces[PIECES],
			 bool fill)
{
	unsigned int seed = 0;

	for (int i = 0; i < PIECES; i++) {
		uint8_t *data =
			buffer->data + (pieces[i].virtual_address - (uintptr_t)buffer->data);

		if (fill)
			pattern_fill(data, pieces[i].segment_length, seed);
		expect_pattern(data, pieces[i].segment_length, seed);
		expect_untouched(data - MARGIN, MARGIN);
		expect_untouched(data + pieces[i].segment_length, MARGIN);
		seed += pieces[i].segment_length;
	}
}

static void transfer_pieces(const struct pair *pair, enum operation operation,
			    const struct buffer *near, const struct buffer *far, size_t size,
			    size_t last)
{
	DAT_LMR_TRIPLET near_pieces[PIECES];
	DAT_LMR_TRIPLET far_pieces[PIECES];
	DAT_RMR_TRIPLET remote = remote_part(far, MARGIN, size);
	DAT_EP_HANDLE ep = pair->active.ep;

	cut(near, size, 1, last, near_pieces);
	cut(far, size, operation == OP_SEND ? size / 2 : size,
	    operation == OP_SEND ? SOFT_TAIL_SIZE + 1 - last : 0, far_pieces);
	if (operation == OP_READ) {
		visit_pieces(far, far_pieces, true);
		expect_ok(dat_ep_post_rdma_read(ep, PIECES, near_pieces, cookie_of(1), &remote, 0));
		expect_done(&pair->active, 1);
		visit_pieces(near, near_pieces, false);
		return;
	}
	visit_pieces(near, near_pieces, true);
	if (operation == OP_SEND) {
		expect_ok(dat_ep_post_recv(pair->passive.ep, PIECES, far_pieces, cookie_of(2), 0));
		expect_ok(dat_ep_post_send(ep, PIECES, near_pieces, cookie_of(1), 0));
		expect_received(&pair->passive, 2, size);
		expect_done(&pair->active, 1);
	} else {
		expect_ok(
			dat_ep_post_rdma_write(ep, PIECES, near_pieces, cookie_of(1), &remote, 0));
		expect_done(&pair->active, 1);
		settle(&pair->active, &pair->passive);
	}
	visit_pieces(far, far_pieces, false);
}

TEST_EACH(segments_may_end_anywhere_in_the_last_bytes, OPERATIONS)
{
	static const size_t sizes[] = { 24, 1000, UNTAGGED_PAYLOAD + 3, TAGGED_PAYLOAD + 3,
					300001 };
	struct pair pair = pair_connect();
	struct buffer near = buffer_create(pair.active.node, 320 * KIB);
	struct buffer far = buffer_create(pair.passive.node, near.size);

	require_that(variant != OP_READ ||
			     pair.active.node->attr.max_iov_segments_per_rdma_read >= PIECES,
		     "several segments per RDMA read");
	for (int i = 0; i < COUNT_OF(sizes); i++)
		for (size_t last = 0; last <= SOFT_TAIL_SIZE + 1; last++)
			transfer_pieces(&pair, variant, &near, &far, sizes[i], last);
}
