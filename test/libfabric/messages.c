/* SPDX-License-Identifier: BSD-2-Clause */
/* Tagged and untagged messages. */
#include <sys/mman.h>

#include "test/libfabric/station.h"

TEST_GROUP("messages", "");
static const struct test_group large_group = { "large messages", "large" };

/* Either side of each size of buffer and each eager limit, and more than rxe reads at once. */
static const size_t sizes[] = { 0,	    1,	  16,	17,    208,   209,	 4096,
				4097,	    8192, 8193, 32768, 32769, 256 * KIB, 256 * KIB + 1,
				8 * MIB + 1 };

static size_t small_or_large(int variant)
{
	return variant % 2 ? LARGE : SMALL;
}

static void probe(struct station *station, uint64_t tag, void *context, uint64_t flags)
{
	const struct fi_msg_tagged message = { .addr = FI_ADDR_UNSPEC,
					       .tag = tag,
					       .context = context };

	expect_zero(fi_trecvmsg(station->ep, &message, flags));
}

/* The variants are tagged or not, and expected or not. The last two pull long messages. */
STATION_TEST_EACH(every_size_arrives, 6)
{
	const size_t largest = sizes[COUNT_OF(sizes) - 1];
	uint8_t *source = memory_with_pattern(largest + COUNT_OF(sizes), 0);
	uint8_t *sink = memory_create(largest + 1);
	bool tagged = variant % 2, unexpected = variant / 2 == 1 || variant == 5;
	struct station *a, *b;

	if (variant >= 4)
		setenv("FI_DAT_COPY_LIMIT", "1G", true);
	stations_pair(&a, &b);
	for (unsigned int i = 0; i < COUNT_OF(sizes); i++) {
		struct fi_cq_err_entry entry;
		size_t size = sizes[i];

		post(tagged ? fi_tsenddata(a->ep, source + i, size, NULL, ~i, 0, i, a)
			    : fi_senddata(a->ep, source + i, size, NULL, ~i, 0, a));
		if (unexpected)
			flush_messages(a, b);
		post(tagged ? fi_trecv(b->ep, sink, size + 1, NULL, 0, i, 0, b)
			    : fi_recv(b->ep, sink, size + 1, NULL, 0, b));
		entry = expect_success(b, b);
		expect_equal(entry.flags,
			     FI_RECV | FI_REMOTE_CQ_DATA | (tagged ? FI_TAGGED : FI_MSG));
		expect(entry.len == size && entry.data == ~i && entry.tag == (tagged ? i : 0));
		expect_pattern(sink, size, i);
		expect_untouched(sink + size, 1);
		expect_equal(expect_success(a, a).flags, FI_SEND | (tagged ? FI_TAGGED : FI_MSG));
	}
}

/* The source's pages are all one page of zeros, but for the few that are written. */
STATION_TEST_IN(large_group, a_message_may_exceed_the_largest_dat_transfer, 1)
{
	const size_t size = 1024 * MIB + 4096, step = 64 * MIB;
	struct station *a, *b;
	uint8_t *source, *sink;

	require(node_open(), DAT_DAPL_ATTR_UNPINNED_MEMORY);
	source = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	expect(source != MAP_FAILED);
	sink = source + size;
	for (size_t at = 4000; at < size; at += step)
		pattern_fill(source + at, 96, (unsigned int)(at / step));
	stations_pair(&a, &b);
	post(fi_recv(b->ep, sink, size, NULL, 0, b));
	post(fi_send(a->ep, source, size, NULL, 0, a));
	expect_equal(expect_success(b, b).len, size);
	expect_success(a, a);
	for (size_t at = 4000; at < size; at += step)
		expect_pattern(sink + at, 96, (unsigned int)(at / step));
	munmap(source, 2 * size);
}

/* The last variant is pulled. */
STATION_TEST_EACH(vectors_are_cut_differently_on_each_side, 3)
{
	size_t size = variant ? LARGE : SMALL;
	uint8_t *source = memory_with_pattern(size, 1), *sink = memory_create(size + 20);
	const struct iovec from[] = {
		{ source, 1 }, { NULL, 0 }, { source + 1, 60 }, { source + 61, size - 61 }
	};
	const struct iovec to[] = { { NULL, 0 }, { sink, 30 }, { sink + 40, size - 20 } };
	struct station *a, *b;

	setenv("FI_DAT_COPY_LIMIT", variant == 2 ? "1M" : "1", true);
	stations_pair(&a, &b);
	post(fi_trecvv(b->ep, to, NULL, COUNT_OF(to), 0, 5, 0, b));
	post(fi_tsendv(a->ep, from, NULL, COUNT_OF(from), 0, 5, a));
	expect_equal(expect_success(b, b).len, size);
	expect_success(a, a);
	expect_pattern(sink, 30, 1);
	expect_untouched(sink + 30, 10);
	expect_pattern(sink + 40, size - 30, 31);
	expect_untouched(sink + size + 10, 10);
}

/* The second six variants are pulled. */
STATION_TEST_EACH(a_long_message_is_truncated, 12)
{
	size_t size = small_or_large(variant),
	       room = (size_t[]){ 0, 10, size - 1 }[variant / 2 % 3];
	uint8_t *sink = memory_create(size);
	struct fi_cq_err_entry entry;
	struct station *a, *b;

	setenv("FI_DAT_COPY_LIMIT", variant >= 6 ? "1M" : "1", true);
	stations_pair(&a, &b);
	post(fi_trecv(b->ep, sink, room, NULL, 0, 1, 0, b));
	post(fi_tsend(a->ep, memory_with_pattern(size, 2), size, NULL, 0, 1, a));
	entry = expect_failure(b, b, FI_ETRUNC);
	expect(entry.len == room && entry.olen == size - room && entry.tag == 1);
	expect_pattern(sink, room, 2);
	expect_untouched(sink + room, size - room);
	expect_success(a, a);
	flush_messages(a, b);
}

STATION_TEST(an_inject_leaves_its_buffer_free_and_has_no_completion)
{
	uint8_t *source = memory_with_pattern(4096, 3), *sink = memory_create(4096);
	struct station *a, *b;

	stations_pair(&a, &b);
	post(fi_tinjectdata(a->ep, source, 4096, 9, 0, 1));
	memset(source, 0, 4096);
	a->makes_no_call = true;
	post(fi_trecv(b->ep, sink, 4096, NULL, FI_ADDR_UNSPEC, 1, 0, b));
	expect_equal(expect_success(b, b).data, 9);
	expect_pattern(sink, 4096, 3);
	expect_no_entry(a);
}

STATION_TEST_EACH(a_claimed_message_is_kept_for_its_claimant, 2)
{
	size_t size = small_or_large(variant);
	uint8_t *sink = memory_create(size);
	struct fi_context claim;
	const struct fi_msg_tagged message = { &(struct iovec){ sink, size }, .iov_count = 1,
					       .context = &claim };
	struct fi_cq_err_entry entry;
	struct station *a, *b;

	stations_pair(&a, &b);
	probe(b, 7, b, FI_PEEK);
	expect_failure(b, b, FI_ENOMSG);
	post(fi_tsenddata(a->ep, memory_with_pattern(size, 4), size, NULL, 11, 0, 7, a));
	flush_messages(a, b);
	probe(b, 7, b, FI_PEEK);
	entry = expect_success(b, b);
	expect(entry.len == size && entry.tag == 7 && entry.data == 11);
	probe(b, 7, &claim, FI_PEEK | FI_CLAIM);
	expect_equal(expect_success(b, &claim).len, size);
	probe(b, 7, b, FI_PEEK);
	expect_failure(b, b, FI_ENOMSG);
	expect_zero(fi_trecvmsg(b->ep, &message, FI_CLAIM));
	expect_equal(expect_success(b, &claim).len, size);
	expect_pattern(sink, size, 4);
	expect_success(a, a);
	expect_equal(fi_trecvmsg(b->ep, &message, FI_CLAIM), -FI_EINVAL);
}

STATION_TEST_EACH(a_discarded_message_completes_its_send, 4)
{
	size_t size = small_or_large(variant);
	struct fi_context claim;
	struct station *a, *b;

	stations_pair(&a, &b);
	post(fi_tsend(a->ep, memory_create(size), size, NULL, 0, 7, a));
	flush_messages(a, b);
	if (variant / 2) {
		probe(b, 7, &claim, FI_PEEK | FI_CLAIM);
		expect_success(b, &claim);
	}
	probe(b, 7, &claim, FI_DISCARD | (variant / 2 ? FI_CLAIM : FI_PEEK));
	expect_equal(expect_success(b, &claim).len, size);
	expect_success(a, a);
	probe(b, 7, b, FI_PEEK);
	expect_failure(b, b, FI_ENOMSG);
}

STATION_TEST(a_cancelled_receive_takes_no_message)
{
	uint8_t *sink = memory_create(2);
	struct station *a, *b;

	stations_pair(&a, &b);
	post(fi_trecv(b->ep, sink, 1, NULL, 0, 1, 0, context_of(0)));
	post(fi_trecv(b->ep, sink + 1, 1, NULL, 0, 1, 0, context_of(1)));
	expect_zero(fi_cancel(&b->ep->fid, context_of(0)));
	expect_equal(expect_failure(b, context_of(0), FI_ECANCELED).flags, FI_RECV | FI_TAGGED);
	post(fi_tinject(a->ep, "x", 1, 0, 1));
	expect_success(b, context_of(1));
	expect(sink[0] == GUARD_BYTE && sink[1] == 'x');
	expect_zero(fi_cancel(&b->ep->fid, context_of(1)));
	expect_no_entry(b);
}

/* The variants: before it has been sent, once it has been announced, and too late. */
STATION_TEST_EACH(a_cancelled_send_reaches_no_receive, 3)
{
	uint8_t *source = memory_with_pattern(LARGE + 1, 0), *sink = memory_create(LARGE);
	struct station *a, *b;

	stations_pair(&a, &b);
	post(fi_tsend(a->ep, source, LARGE, NULL, 0, 1, a));
	if (variant)
		flush_messages(a, b);
	if (variant == 2)
		post(fi_trecv(b->ep, sink, LARGE, NULL, 0, 1, 0, b));
	expect_zero(fi_cancel(&a->ep->fid, a));
	expect_failure(a, a, variant == 2 ? 0 : FI_ECANCELED);
	if (variant < 2) {
		post(fi_trecv(b->ep, sink, LARGE, NULL, 0, 1, 0, b));
		post(fi_tsend(a->ep, source + 1, LARGE, NULL, 0, 1, a));
		expect_success(a, a);
	}
	expect_success(b, b);
	expect_pattern(sink, LARGE, variant < 2);
}

/* On an IA that pins memory these save the copies. The key of a send's region gains no right. */
STATION_TEST(a_message_may_have_descriptors)
{
	struct window source, sink;
	struct station *a, *b;

	stations_pair(&a, &b);
	source = window_open(a, 0, LARGE, FI_SEND);
	sink = window_open(b, 0, LARGE, FI_RECV);
	for (unsigned int i = 0; i < 2; i++) {
		const struct fi_msg message = { &(struct iovec){ sink.data, LARGE },
						&(void *){ fi_mr_desc(sink.mr) }, 1, .context = b };

		pattern_fill(source.data, LARGE, i);
		post(fi_recvmsg(b->ep, &message, FI_TRANSMIT_COMPLETE));
		post(fi_send(a->ep, source.data, LARGE, fi_mr_desc(source.mr), 0, a));
		expect_success(a, a);
		expect_success(b, b);
		expect_pattern(sink.data, LARGE, i);
	}
	post(fi_read(b->ep, sink.data, 1, NULL, 0, source.address, source.key, NULL));
	expect(next_entry(b, NULL).err);
}

static void post_multi_receive(struct station *station, void *buffer, size_t size, void *context)
{
	const struct fi_msg message = { &(struct iovec){ buffer, size }, .iov_count = 1,
					.addr = FI_ADDR_UNSPEC, .context = context };

	expect_zero(fi_recvmsg(station->ep, &message, FI_MULTI_RECV));
}

/* Each buffer has room for two and a half messages. The minimum, or else the third, ends it. */
STATION_TEST_EACH(a_multi_receive_buffer_is_released_after_its_last_message, 8)
{
	size_t size = small_or_large(variant), room = size * 5 / 2;
	size_t minimum = variant & 2 ? size : 1;
	uint8_t *source = memory_with_pattern(size + 5, 0), *sink = memory_create(3 * room);
	int messages[3] = { 0 }, released = 0;
	struct station *a, *b;

	stations_pair(&a, &b);
	expect_zero(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum,
			      sizeof(minimum)));
	for (unsigned int i = 0; i < 5; i++)
		post(fi_send(a->ep, source + i, size, NULL, 0, a));
	if (variant & 4)
		flush_messages(a, b);
	for (size_t i = 0; i < 3; i++)
		post_multi_receive(b, sink + i * room, room, context_of(i));
	while (released < 2 || !messages[2]) {
		struct fi_cq_err_entry entry = next_entry(b, NULL);
		size_t buffer = (uintptr_t)entry.op_context - 1;

		expect(!entry.err && buffer < 3);
		if (entry.flags & FI_RECV) {
			expect(entry.len == size &&
			       entry.buf == sink + buffer * room + messages[buffer] * size);
			expect_pattern(entry.buf, size, 2 * buffer + messages[buffer]++);
		}
		if (entry.flags & FI_MULTI_RECV) {
			expect(buffer < 2 && messages[buffer] == 2);
			released++;
		}
	}
	expect_zero(fi_cancel(&b->ep->fid, context_of(2)));
	expect(expect_failure(b, context_of(2), FI_ECANCELED).flags & FI_MULTI_RECV);
}

STATION_TEST(a_directed_receive_takes_only_its_peers_message)
{
	struct station *a, *b, *c = station_open();
	char from_c, from_any;
	fi_addr_t source;

	stations_pair(&a, &b);
	station_insert(c, &b->name);
	/* The receiver learns the sender's name only after the message has arrived. */
	post(fi_tinject(a->ep, "a", 1, 0, 1));
	flush_messages(a, b);
	post(fi_tinject(c->ep, "c", 1, 0, 1));
	flush_messages(c, b);
	expect_equal(station_insert(b, &c->name), 1);
	post(fi_trecv(b->ep, &from_c, 1, NULL, 1, 1, 0, b));
	expect(!next_entry(b, &source).err && source == 1 && from_c == 'c');
	post(fi_trecv(b->ep, &from_any, 1, NULL, FI_ADDR_UNSPEC, 1, 0, b));
	expect(!next_entry(b, &source).err && source == 0 && from_any == 'a');
}

STATION_TEST(tagged_and_untagged_messages_do_not_meet)
{
	struct station *a, *b;

	stations_pair(&a, &b);
	post(fi_trecv(b->ep, NULL, 0, NULL, 0, 0, UINT64_MAX, context_of(0)));
	post(fi_inject(a->ep, NULL, 0, 0));
	post(fi_tinject(a->ep, NULL, 0, 0, 0x1234));
	expect_equal(expect_success(b, context_of(0)).tag, 0x1234);
	post(fi_recv(b->ep, NULL, 0, NULL, 0, context_of(1)));
	expect_success(b, context_of(1));
}

STATION_TEST(selective_completion_reports_what_is_asked_for_and_failures)
{
	const struct options options = { .bind_flags = FI_SELECTIVE_COMPLETION,
					 .counted = FI_SEND | FI_RECV };
	struct fi_msg_tagged message = { &(struct iovec){ "abc", 3 }, .iov_count = 1, .tag = 2 };
	struct station *a, *b;
	char sink[3];

	stations_pair_with(options, &a, &b);
	message.context = a;
	post(fi_trecv(b->ep, sink, 3, NULL, 0, 1, 0, NULL));
	post(fi_trecv(b->ep, sink, 2, NULL, 0, 2, 0, b));
	post(fi_tsend(a->ep, "abc", 3, NULL, 0, 1, NULL));
	post(fi_tsendmsg(a->ep, &message, FI_COMPLETION));
	expect_success(a, a);
	expect_failure(b, b, FI_ETRUNC);
	expect(fi_cntr_read(a->counter) == 2 && fi_cntr_readerr(a->counter) == 0);
	expect(fi_cntr_read(b->counter) == 1 && fi_cntr_readerr(b->counter) == 1);
}

STATION_TEST(a_send_that_asks_for_a_match_waits_for_a_receive)
{
	struct fi_msg_tagged message = { &(struct iovec){ "x", 1 }, .iov_count = 1 };
	struct station *a, *b;
	char sink;

	stations_pair(&a, &b);
	message.context = a;
	post(fi_tsendmsg(a->ep, &message, FI_MATCH_COMPLETE));
	flush_messages(a, b);
	expect_no_entry(a);
	post(fi_trecv(b->ep, &sink, 1, NULL, 0, 0, 0, b));
	expect_success(a, a);
	expect_success(b, b);
	expect_equal(sink, 'x');
}

/* The second variant has FI_DAT_EARLY_SENDS. */
STATION_TEST_EACH(a_send_that_asks_for_delivery_waits_for_its_peer, 2)
{
	struct station *station;
	struct peer peer;

	setenv("FI_DAT_EARLY_SENDS", variant ? "1" : "0", true);
	station = station_fork(&peer, (struct options){ 0 });
	if (!peer.pid)
		station_idle(&peer);
	post(fi_inject(station->ep, NULL, 0, 0));
	peer_stop(&peer);
	post(fi_sendmsg(station->ep, &(struct fi_msg){ .context = station }, FI_DELIVERY_COMPLETE));
	if (variant)
		expect_success(station, station);
	expect_no_entry(station);
	peer_continue(&peer);
	if (!variant)
		expect_success(station, station);
	station_dismiss(&peer);
}

STATION_TEST_EACH(an_endpoint_sends_to_itself, 2)
{
	size_t size = small_or_large(variant);
	struct station *station = station_open();
	fi_addr_t self = station_insert(station, &station->name);
	uint8_t *sink = memory_create(size);

	post(fi_tsend(station->ep, memory_with_pattern(size, 5), size, NULL, self, 1, station));
	post(fi_trecv(station->ep, sink, size, NULL, self, 1, 0, station));
	expect_equal(expect_success(station, station).flags ^
			     expect_success(station, station).flags,
		     FI_SEND | FI_RECV);
	expect_pattern(sink, size, 5);
}

STATION_TEST(a_large_message_is_read_while_its_sender_makes_no_call)
{
	uint8_t *sink = memory_create(MIB);
	struct station *a, *b;

	stations_pair(&a, &b);
	flush_messages(a, b);
	post(fi_send(a->ep, memory_with_pattern(MIB, 6), MIB, NULL, 0, a));
	a->makes_no_call = true;
	post(fi_recv(b->ep, sink, MIB, NULL, 0, b));
	expect_success(b, b);
	expect_pattern(sink, MIB, 6);
	expect_success(a, a);
}
