/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads and writes. No target makes a call, even to be connected to. */
#include "test/libfabric/station.h"

TEST_GROUP("rma", "");

#define READ_WRITE (FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct station *initiator, *target;

static void begin(struct options options)
{
	stations_pair_with(options, &initiator, &target);
	target->makes_no_call = true;
}

static void expect_write_works(const struct window *window)
{
	post(fi_write(initiator->ep, "ok", 2, NULL, 0, window->address, window->key, NULL));
	expect_success(initiator, NULL);
	expect(!memcmp(window->data, "ok", 2));
}

/* The variants pass no descriptor, a good one, one for other memory, and a wild one. */
STATION_TEST_EACH(a_write_is_in_place_when_it_completes, 4)
{
	static const size_t sizes[] = { 0, 1, 224, 225, 4096, 4097, 70001, 8 * MIB + 3 };
	const int count = COUNT_OF(sizes) - (variant > 0);
	const size_t largest = sizes[count - 1];
	struct window window, local, other;
	void *desc;

	begin((struct options){ 0 });
	window = window_open(target, 1, largest, READ_WRITE);
	local = window_open(initiator, 0, largest, FI_READ | FI_WRITE);
	other = window_open(initiator, 0, 1, FI_READ | FI_WRITE);
	desc = (void *[]){ NULL, fi_mr_desc(local.mr), fi_mr_desc(other.mr), (void *)8 }[variant];
	for (int i = 0; i < count; i++) {
		size_t size = sizes[i];

		pattern_fill(local.data, size, (unsigned int)i);
		post(fi_write(initiator->ep, local.data, size, desc, 0, window.address, window.key,
			      &window));
		expect_equal(expect_success(initiator, &window).flags, FI_RMA | FI_WRITE);
		expect_pattern(window.data, size, (unsigned int)i);
		expect_untouched(window.data + size, 1);
		memset(local.data, 0, size);
		post(fi_read(initiator->ep, local.data, size, desc, 0, window.address, window.key,
			     &local));
		expect_equal(expect_success(initiator, &local).flags, FI_RMA | FI_READ);
		expect_pattern(local.data, size, (unsigned int)i);
	}
}

STATION_TEST_EACH(both_sides_may_be_vectors, 2)
{
	size_t size = variant ? LARGE : SMALL;
	uint8_t *source = memory_with_pattern(size, 0), *sink = memory_create(size);
	struct iovec iov[] = { { source, 7 }, { NULL, 0 }, { source + 7, size - 7 } };
	struct fi_msg_rma message = { iov, .iov_count = 3, .rma_iov_count = 2 };
	struct window first, second;

	begin((struct options){ 0 });
	first = window_open(target, 0, 50, READ_WRITE);
	second = window_open(target, 0, size, READ_WRITE);
	message.rma_iov = (struct fi_rma_iov[]){ { first.address, 50, first.key },
						 { second.address, size - 50, second.key } };
	post(fi_writemsg(initiator->ep, &message, FI_DELIVERY_COMPLETE));
	iov[0] = (struct iovec){ sink, 70 };
	iov[2] = (struct iovec){ sink + 70, size - 70 };
	post(fi_readmsg(initiator->ep, &message, 0));
	expect_success(initiator, NULL);
	expect_success(initiator, NULL);
	expect_pattern(first.data, 50, 0);
	expect_pattern(second.data, size - 50, 50);
	expect_pattern(sink, size, 0);
}

STATION_TEST(a_counter_counts_injected_writes_once_they_are_in_place)
{
	const uint32_t count = 1000;
	struct window window;

	begin((struct options){ .counted = FI_WRITE });
	window = window_open(target, 0, count * sizeof(count), READ_WRITE);
	for (uint32_t i = 0; i < count; i++)
		post(fi_inject_write(initiator->ep, &i, sizeof(i), 0,
				     window.address + i * sizeof(i), window.key));
	expect_zero(fi_cntr_wait(initiator->counter, count, (int)(patience() / 1000)));
	for (uint32_t i = 0; i < count; i++)
		expect(!memcmp(window.data + i * sizeof(i), &i, sizeof(i)));
	expect_no_entry(initiator);
}

STATION_TEST(cq_data_arrives_after_its_write)
{
	struct fi_cq_err_entry entry;
	struct window window;

	stations_pair(&initiator, &target);
	window = window_open(target, 0, LARGE, READ_WRITE);
	post(fi_writedata(initiator->ep, memory_with_pattern(LARGE, 1), LARGE, NULL, 0xfeedface, 0,
			  window.address, window.key, &window));
	entry = expect_success(target, NULL);
	expect_equal(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	expect(entry.data == 0xfeedface && entry.len == LARGE);
	expect_pattern(window.data, LARGE, 1);
	expect_success(initiator, &window);
}

STATION_TEST(injected_cq_data_arrives_while_its_sender_makes_no_call)
{
	struct window window;

	stations_pair(&initiator, &target);
	window = window_open(target, 0, 1, READ_WRITE);
	post(fi_inject_writedata(initiator->ep, "x", 1, 7, 0, window.address, window.key));
	initiator->makes_no_call = true;
	expect_equal(expect_success(target, NULL).data, 7);
	expect_equal(window.data[0], 'x');
}

STATION_TEST(rma_passes_messages_that_the_target_has_not_taken)
{
	const struct options options = { .bind_flags = FI_SELECTIVE_COMPLETION,
					 .counted = FI_WRITE };
	uint8_t *data = memory_with_pattern(SMALL, 2);
	struct window window;

	stations_pair_with(options, &initiator, &target);
	flush_messages(initiator, target);
	window = window_open(target, 0, SMALL, READ_WRITE);
	target->makes_no_call = true;
	for (int i = 0; i < 2000; i++)
		post(fi_send(initiator->ep, data, SMALL, NULL, 0, NULL));
	post(fi_write(initiator->ep, data, SMALL, NULL, 0, window.address, window.key, NULL));
	expect_zero(fi_cntr_wait(initiator->counter, 1, (int)(patience() / 1000)));
	expect_pattern(window.data, SMALL, 2);
}

/* The variants: a wrong key, past the end, before the start, no right, and a closed MR. */
STATION_TEST_EACH(a_refused_write_fails_and_spoils_nothing, 5)
{
	struct window window, good;

	begin((struct options){ 0 });
	window = window_open(target, 1, 10, variant == 3 ? FI_REMOTE_READ : READ_WRITE);
	good = window_open(target, 0, 10, READ_WRITE);
	expect_write_works(&good);
	if (variant == 4)
		window_close(&window);
	post(fi_write(initiator->ep, "0123456789", 10, NULL, 0,
		      window.address + (variant == 1) - (variant == 2),
		      window.key ^ (variant == 0 ? 0x5500 : 0), &window));
	expect(next_entry(initiator, NULL).err);
	expect_untouched(window.data - 1, 12);
	expect_write_works(&good);
	target->makes_no_call = false;
	flush_messages(initiator, target);
}

STATION_TEST(each_side_reaches_the_other_and_itself)
{
	struct window here, there;
	fi_addr_t self;

	stations_pair(&initiator, &target);
	here = window_open(initiator, 0, 2, READ_WRITE);
	there = window_open(target, 0, 2, READ_WRITE);
	self = station_insert(initiator, &initiator->name);
	post(fi_write(target->ep, "a", 1, NULL, 0, here.address, here.key, NULL));
	expect_write_works(&there);
	post(fi_write(initiator->ep, "b", 1, NULL, self, here.address + 1, here.key, NULL));
	expect_success(initiator, NULL);
	expect_success(target, NULL);
	expect(!memcmp(here.data, "ab", 2));
}
