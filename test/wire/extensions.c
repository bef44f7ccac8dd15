/* SPDX-License-Identifier: BSD-2-Clause */
/* Credits, acknowledgements and large FPDUs on TCP, which a standard peer never meets. */
#include "test/wire/rig.h"

#include <unistd.h>

#include "test/faults/system.h"

TEST_GROUP("extensions", "wire");

#define OFFERS_STATUS 0x01
#define OWN_DEPTH 128
/* An MTU of 1500, less the headers of IP, TCP with timestamps, MPA and DDP, and the CRC. */
#define PAYLOAD_OF_ONE_SEGMENT (1500 - 20 - 32 - 2 - 18 - 4)
#define MESSAGE_SIZE 40000

static void use_an_ethernet_mtu(void)
{
	require_that(enter_new_network() ||
			     (become_root_of_a_user_namespace() && enter_new_network()),
		     "a network namespace");
	run_command("PATH=$PATH:/usr/sbin:/sbin; ip link set lo mtu 1500");
}

static size_t largest_payload_of_a_send(struct rig *rig)
{
	size_t largest = 0, done = 0;

	while (done < MESSAGE_SIZE) {
		struct segment segment = iwarp_get(&rig->tcp);

		expect_equal(segment.opcode, SEND);
		expect_pattern(segment.payload, segment.length, (unsigned int)done);
		done += segment.length;
		largest = segment.length > largest ? segment.length : largest;
	}
	return largest;
}

static void put_status(struct rig *rig, uint32_t executed, uint64_t receive_limit)
{
	rig_put(rig, (struct segment){ .opcode = WRITE,
				       .key = 1,
				       .offset = receive_limit << 32 | executed,
				       .reserved = CARRIES_STATUS });
}

/* A standard peer may well make the same request, but it does not go on with a status. */
static struct rig connect_as(bool own_kind, uint32_t credits)
{
	struct rig rig = rig_create(OVER_TCP);
	const struct frame request = { CRC | ENHANCED, 2, PEER_TO_PEER | OWN_DEPTH,
				       RTR_BY_WRITE | OWN_DEPTH, 0 };

	expect(rig_accept(&rig, request).flags & OFFERS_STATUS);
	rig.tcp.is_own_kind = own_kind;
	if (own_kind)
		put_status(&rig, 0, credits);
	else
		rig_put(&rig, (struct segment){ .opcode = WRITE });
	return rig;
}

TEST_EACH(only_the_providers_own_kind_gets_large_fpdus, 2)
{
	use_an_ethernet_mtu();

	struct rig rig = connect_as(variant, 1);
	struct buffer source = buffer_create_filled(rig.node, MESSAGE_SIZE, 0);

	expect(!becomes_readable(rig.tcp.fd, QUIET_US));
	post_send(&rig.endpoint, local_all(&source), 1);
	expect_equal(largest_payload_of_a_send(&rig),
		     variant ? MESSAGE_SIZE : PAYLOAD_OF_ONE_SEGMENT);
	expect_done(&rig.endpoint, 1);
	rig_close(&rig);
}

TEST(only_reported_work_without_a_credit_asks_for_an_acknowledgement)
{
	struct rig rig = connect_as(true, 1);
	struct buffer source = buffer_create(rig.node, 8);

	post_send(&rig.endpoint, NO_DATA, 0);
	expect_equal(rig_get(&rig).reserved, 0);
	expect_done(&rig.endpoint, 0);
	expect_ok(try_write(&rig.endpoint, local_all(&source), remote_all(&source), 1,
			    DAT_COMPLETION_SUPPRESS_FLAG));
	expect_equal(rig_get(&rig).reserved, 0);
	post_write(&rig.endpoint, local_all(&source), remote_all(&source), 2);
	expect_equal(rig_get(&rig).reserved, ASKS);
	post_send(&rig.endpoint, NO_DATA, 3);
	expect_equal(rig_get(&rig).reserved, ASKS);
	put_status(&rig, 2, 1);
	expect_no_event(rig.endpoint.request_evd);
	put_status(&rig, 3, 1);
	expect_done(&rig.endpoint, 2);
	expect_no_event(rig.endpoint.request_evd);
	put_status(&rig, 3, 2);
	expect_done(&rig.endpoint, 3);
	rig_close(&rig);
}

/* Posts receives, and discards the statuses that tell of them. */
static void offer_receives(struct rig *rig, int count)
{
	char statuses[256];

	for (int i = 0; i < count; i++)
		post_recv(&rig->endpoint, NO_DATA, 0);
	expect(becomes_readable(rig->tcp.fd, patience()));
	while (becomes_readable(rig->tcp.fd, QUIET_US))
		expect(read(rig->tcp.fd, statuses, sizeof(statuses)) > 0);
}

/* The request crossed the credit that answers it. */
TEST(a_send_that_had_a_credit_gets_no_acknowledgement_but_a_write_does)
{
	struct rig rig = connect_as(true, 0);

	offer_receives(&rig, 1);
	rig_put(&rig, (struct segment){ .opcode = SEND, .reserved = ASKS });
	expect_received(&rig.endpoint, 0, 0);
	expect(!becomes_readable(rig.tcp.fd, QUIET_US));
	rig_put(&rig, (struct segment){ .opcode = WRITE, .reserved = ASKS });
	expect(becomes_readable(rig.tcp.fd, patience()));
	rig_close(&rig);
}

/* Its credit is not enough, as the write before it succeeds only when both have been executed. */
TEST(immediate_data_is_acknowledged_even_if_its_write_already_was)
{
	struct rig rig = connect_as(true, 0);

	offer_receives(&rig, 1);
	rig_put(&rig, (struct segment){ .opcode = WRITE, .reserved = ASKS });
	offer_receives(&rig, 0);
	rig_put(&rig, (struct segment){ .opcode = IMMEDIATE,
					.payload = (const uint8_t[8]){ 0 },
					.length = 8,
					.reserved = ASKS });
	expect(becomes_readable(rig.tcp.fd, patience()));
	rig_close(&rig);
}

TEST(credits_go_alone_once_the_peer_has_only_half_of_them)
{
	enum { DEPTH = 48, BATCH = DEPTH / 2 };
	struct rig rig = connect_as(true, 0);

	offer_receives(&rig, DEPTH);
	rig_put(&rig, (struct segment){ .opcode = WRITE, .reserved = ASKS });
	offer_receives(&rig, 0);
	for (int i = 0; i < BATCH; i++) {
		rig_put(&rig, (struct segment){ .opcode = SEND });
		expect_received(&rig.endpoint, 0, 0);
	}
	for (int i = 1; i < BATCH; i++)
		post_recv(&rig.endpoint, NO_DATA, 0);
	expect(!becomes_readable(rig.tcp.fd, QUIET_US));
	offer_receives(&rig, 1);
	rig_close(&rig);
}

/* It has counted the send as done, so a clean end would hide the loss. */
TEST(a_standard_peer_that_leaves_an_unreceived_send_breaks_the_connection)
{
	set_setting("DAPL_DBG_TYPE", 0);

	struct rig rig = connect_as(false, 0);

	rig_put(&rig, (struct segment){ .opcode = SEND });
	expect_equal(shutdown(rig.tcp.fd, SHUT_WR), 0);
	expect_connection_event(&rig.endpoint, DAT_CONNECTION_EVENT_BROKEN);
	rig_close(&rig);
}

/* The target never polls, so its acknowledgements come to wait for its replies. */
TEST(a_write_completes_when_a_target_that_always_replied_does_not)
{
	setenv("DAPL_SOFT_SHM", "0", 1);

	struct pair pair = pair_connect();
	struct buffer near = buffer_create(pair.active.node, 8);
	struct buffer far = buffer_create(pair.passive.node, 8);

	for (unsigned int round = 1; round <= 200; round++) {
		pattern_fill(near.data, near.size, round);
		post_write(&pair.active, local_all(&near), remote_all(&far), round);
		await_pattern(far.data, far.size, round);
		if (round % 50)
			expect_ok(try_write(&pair.passive, NO_DATA, remote_part(&near, 0, 0), 0,
					    DAT_COMPLETION_SUPPRESS_FLAG));
		expect_done(&pair.active, round);
	}
}

TEST(constant_memory_is_read_whole_under_the_crc)
{
	setenv("DAPL_SOFT_SHM", "0", 1);

	struct pair pair = pair_connect();
	struct buffer near = buffer_create(pair.active.node, 5 * MIB + 3);
	struct buffer far =
		buffer_create_with(pair.passive.node, near.size,
				   DAT_MEM_PRIV_ALL_FLAG | DAT_DAPL_MEM_PRIV_CONSTANT_FLAG);

	for (unsigned int round = 1; round <= 3; round++) {
		pattern_fill(far.data, far.size, round);
		post_read(&pair.active, local_all(&near), remote_all(&far), round);
		expect_done(&pair.active, round);
		expect_pattern(near.data, near.size, round);
	}
}
