/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint in steady use takes short cuts, and they keep every rule. */
#include "harness/harness.h"

#include "dapl/soft/core/placement.h"
#include "dapl/soft/shm/sizes.h"

TEST_GROUP("busy", "data");

#define MARGIN ((size_t)64)
#define SHORT 16

struct rig {
	struct endpoint sender, receiver;
	struct buffer source, sink;
};

/* Both ends have just posted from their buffers, and the receiver is polling. */
static struct rig rig_start(void)
{
	struct pair pair = pair_connect();
	struct rig rig = { .sender = pair.active,
			   .receiver = pair.passive,
			   .source = buffer_create_filled(pair.active.node, 3 * MARGIN, 0),
			   .sink = buffer_create(pair.passive.node, 3 * MARGIN) };

	for (int i = 0; i < 2; i++) {
		post_recv(&rig.receiver, local_all(&rig.sink), 1);
		post_send(&rig.sender, local_all(&rig.source), 1);
		expect_done(&rig.sender, 1);
		expect_received(&rig.receiver, 1, rig.source.size);
	}
	memset(rig.sink.data, GUARD_BYTE, rig.sink.size);
	make_busy(&rig.sender, &rig.receiver);
	return rig;
}

static void send_to_poller(const struct rig *rig, size_t offset, size_t size)
{
	post_send(&rig->sender, local_part(&rig->source, offset, size), 1);
	poll_steadily(rig->receiver.request_evd);
}

static void expect_only(const struct buffer *sink, size_t offset, size_t size, unsigned int seed)
{
	expect_untouched(sink->data, offset);
	expect_pattern(sink->data + offset, size, seed);
	expect_untouched(sink->data + offset + size, sink->size - offset - size);
}

TEST_EACH(every_short_size_arrives_exactly_at_every_alignment, 2)
{
	struct rig rig = rig_start();
	bool writes = variant;

	for (size_t size = 1; size <= SHM_FIRST_CELL_PAYLOAD + 1; size++) {
		for (size_t at = MARGIN; at < MARGIN + SOFT_TAIL_SIZE; at++) {
			memset(rig.sink.data, GUARD_BYTE, rig.sink.size);
			post_recv(&rig.receiver, local_part(&rig.sink, at, MARGIN), 1);
			if (writes)
				expect_ok(try_write(&rig.sender,
						    local_part(&rig.source, size, size),
						    remote_part(&rig.sink, at, size), 2,
						    DAT_COMPLETION_SUPPRESS_FLAG));
			send_to_poller(&rig, size, writes ? 0 : size);
			expect_done(&rig.sender, 1);
			expect_received(&rig.receiver, 1, writes ? 0 : size);
			expect_only(&rig.sink, at, size, size);
		}
	}
}

TEST(a_short_send_is_scattered)
{
	struct rig rig = rig_start();
	DAT_LMR_TRIPLET parts[] = { local_part(&rig.sink, 0, SHORT - 1),
				    local_part(&rig.sink, MARGIN, SHORT) };

	expect_ok(dat_ep_post_recv(rig.receiver.ep, 2, parts, cookie_of(1), 0));
	send_to_poller(&rig, 0, SHORT);
	expect_received(&rig.receiver, 1, SHORT);
	expect_pattern(rig.sink.data, SHORT - 1, 0);
	expect_untouched(rig.sink.data + SHORT - 1, MARGIN - SHORT + 1);
	expect_pattern(rig.sink.data + MARGIN, 1, SHORT - 1);
	expect_untouched(rig.sink.data + MARGIN + 1, SHORT);
}

enum bad_receive { TOO_SHORT, EMPTY, FREED, BAD_RECEIVES };

TEST_EACH(a_short_send_does_not_land_in_a_bad_receive, BAD_RECEIVES)
{
	static const size_t rooms[] = { [TOO_SHORT] = SHORT - 1, [EMPTY] = 0, [FREED] = SHORT };
	struct rig rig = rig_start();

	/* It leaves its segment behind in the queue's next entry. */
	post_recv(&rig.receiver, local_all(&rig.sink), 1);
	send_to_poller(&rig, 0, 0);
	expect_done(&rig.sender, 1);
	expect_received(&rig.receiver, 1, 0);

	post_recv(&rig.receiver, local_part(&rig.sink, 0, rooms[variant]), 2);
	if (variant == FREED)
		expect_ok(dat_lmr_free(rig.sink.lmr));
	send_to_poller(&rig, 0, SHORT);
	expect(next_completion(rig.receiver.recv_evd, 2).status != DAT_DTO_SUCCESS);
	expect_refusal(&rig.sender, &rig.receiver, 1);
	expect_untouched(rig.sink.data + SHORT - 1, MARGIN);
}

static void expect_posts_refused(const struct rig *rig, DAT_VADDR shift, DAT_RETURN refusal)
{
	DAT_LMR_TRIPLET source = local_all(&rig->source), sink = local_all(&rig->sink);

	source.virtual_address += shift;
	sink.virtual_address += shift;
	expect_result(try_send(&rig->sender, source, 1, 0), refusal);
	expect_result(try_write(&rig->sender, source, remote_all(&rig->sink), 1, 0), refusal);
	expect_result(try_recv(&rig->receiver, sink, 1, 0), refusal);
}

TEST(the_lmr_of_the_last_post_is_checked_again)
{
	struct rig rig = rig_start();
	struct buffer constant = buffer_create_with(rig.sender.node, SHORT, DAT_MEM_PRIV_READ_FLAG);

	expect_posts_refused(&rig, 1, DAT_INVALID_PARAMETER);
	expect_posts_refused(&rig, (DAT_VADDR)-1, DAT_INVALID_PARAMETER);
	expect_result(try_write(&rig.sender, local_all(&rig.source),
				remote_part(&rig.sink, 0, rig.source.size - 1), 1, 0),
		      DAT_LENGTH_ERROR);
	expect_ok(dat_lmr_free(rig.source.lmr));
	expect_ok(dat_lmr_free(rig.sink.lmr));
	expect_posts_refused(&rig, 0, DAT_PRIVILEGES_VIOLATION);

	/* What serves a send need not serve a receive. */
	expect_working(&rig.receiver, &rig.sender);
	rig.sink = buffer_create(rig.receiver.node, SHORT);
	post_recv(&rig.receiver, local_all(&rig.sink), 1);
	post_send(&rig.sender, local_all(&constant), 1);
	expect_done(&rig.sender, 1);
	expect_result(try_recv(&rig.sender, local_all(&constant), 1, 0), DAT_PRIVILEGES_VIOLATION);
}

static void move_to_new_zone(const struct endpoint *endpoint)
{
	const DAT_EP_PARAM param = { .pz_handle = pz_create(endpoint->node) };

	expect_ok(dat_ep_modify(endpoint->ep, DAT_EP_FIELD_PZ_HANDLE, &param));
}

TEST(the_last_post_counts_for_nothing_after_a_disconnect)
{
	struct rig rig = rig_start();

	expect_ok(dat_ep_disconnect(rig.sender.ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect_connection_end(&rig.sender);
	expect_connection_end(&rig.receiver);
	post_send(&rig.sender, local_all(&rig.source), 1);
	expect_completion(rig.sender.request_evd, 1, DAT_DTO_ERR_FLUSHED);
	post_recv(&rig.receiver, local_all(&rig.sink), 1);
	expect_completion(rig.receiver.recv_evd, 1, DAT_DTO_ERR_FLUSHED);

	expect_ok(dat_ep_reset(rig.sender.ep));
	expect_ok(dat_ep_reset(rig.receiver.ep));
	expect_result(try_send(&rig.sender, local_all(&rig.source), 1, 0), DAT_INVALID_STATE);
	move_to_new_zone(&rig.sender);
	move_to_new_zone(&rig.receiver);
	endpoints_connect(&rig.sender, &rig.receiver);
	settle(&rig.sender, &rig.receiver);
	expect_posts_refused(&rig, 0, DAT_PROTECTION_VIOLATION);
}
