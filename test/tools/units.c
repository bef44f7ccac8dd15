/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests the parts of dtest and dapltest that need no provider. */
#include <check.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Check has a deprecated macro of the same name as the tools' own. */
#undef fail

#include "test/dapltest/launcher.h"
#include "test/dapltest/matrix.h"
#include "tools/lib/argument.h"
#include "tools/lib/histogram.h"
#include "tools/lib/pattern.h"

#define MUTATIONS 20000

static const struct message samples[] = {
	{ .type = MESSAGE_OK },
	{ .type = MESSAGE_FINISH },
	{ .type = MESSAGE_FAILURE, .failure = "it broke" },
	{ .type = MESSAGE_HELLO, .hello = { SERVICE_PERFORMANCE, WAIT_CNO, 30000, 64, 2, 1000 } },
	{ .type = MESSAGE_BUFFERS,
	  .buffers = { TRANSFER_MAX, true, true, { UINT64_MAX, 1 }, { 2, UINT32_MAX } } },
	{ .type = MESSAGE_ROUND,
	  .round = { { OP_WRITE, 4096, 2, 64, 32, true, true, true, false, false }, 1000, 7 } },
	{ .type = MESSAGE_TRANSACTION,
	  .transaction = { .iterations = 9,
			   .threads = 2,
			   .endpoints = 4,
			   .step_count = 3,
			   .steps = { { false, OP_SEND, 1, 3, true },
				      { true, OP_READ, 4096, 1, false },
				      { true, OP_SEND, 5, 1, true } } } },
	{ .type = MESSAGE_ENDPOINT, .endpoint = { 62000, { 0x1000, 77 } } },
	{ .type = MESSAGE_MEMBER,
	  .member = { 3,
		      8,
		      "node",
		      { .address.v6 = { .sin6_family = AF_INET6,
					.sin6_addr = IN6ADDR_LOOPBACK_INIT },
			9 } } },
	{ .type = MESSAGE_ORDER,
	  .order = { true,
		     { .address.v4 = { .sin_family = AF_INET, .sin_addr = { 0x01020304 } }, 9 } } },
	{ .type = MESSAGE_OUTCOME, .outcome = { "", "shm", 130, 9000000000 } },
	{ .type = MESSAGE_PLAN, .plan = { 4, 4, 1, true, 64, 2, 3, { 4096, 7 } } },
	{ .type = MESSAGE_CONNECTION, .connection = 3 },
};

/* Decodes from a block of the exact size, so that a sanitizer sees any read past its end. */
static size_t decode_exactly(const uint8_t *bytes, size_t size, struct message *message)
{
	uint8_t *block = malloc(size ? size : 1);

	if (!block)
		abort();
	memcpy(block, bytes, size);
	failure_clear();

	size_t used = message_decode(block, size, message);

	free(block);
	return used;
}

START_TEST(message_survives_the_wire)
{
	uint8_t bytes[MESSAGE_MAX];
	size_t size = message_encode(&samples[_i], bytes, sizeof(bytes));
	struct message message;

	ck_assert_uint_gt(size, 0);
	ck_assert_uint_eq(decode_exactly(bytes, size, &message), size);
	ck_assert_mem_eq(&message, &samples[_i], sizeof(message));
	for (size_t shorter = 0; shorter < size; shorter++) {
		ck_assert_uint_eq(decode_exactly(bytes, shorter, &message), 0);
		ck_assert_uint_eq(message_encode(&samples[_i], bytes, shorter), 0);
	}
}
END_TEST

/* Whatever decodes is a valid message, and so encodes to the same bytes. */
START_TEST(damaged_message_is_refused_or_valid)
{
	unsigned int seed = (unsigned int)_i;
	unsigned int refused = 0;
	unsigned int wrong = 0;

	for (int i = 0; i < MUTATIONS; i++) {
		uint8_t bytes[MESSAGE_MAX];
		uint8_t again[MESSAGE_MAX];
		size_t size = message_encode(&samples[_i], bytes, sizeof(bytes));
		struct message message;

		for (int flips = 1 + i % 3; flips > 0; flips--)
			bytes[(size_t)rand_r(&seed) % size] ^= 1U << rand_r(&seed) % 8;

		size_t used = decode_exactly(bytes, size, &message);

		refused += !used;
		if (used)
			wrong += message_encode(&message, again, sizeof(again)) != used ||
				 memcmp(again, bytes, used) != 0;
		else
			wrong += !failure_text()[0];
	}
	ck_assert_uint_gt(refused, 0);
	ck_assert_uint_eq(wrong, 0);
}
END_TEST

START_TEST(hello_has_a_fixed_form)
{
	static const uint8_t expected[] = { 'D', 'T', 'L', 2, 0, 0, 0, 3,    0,	   0,	0,
					    3,	 0,   0,   0, 2, 0, 0, 0x75, 0x30, 0,	0,
					    0,	 64,  0,   0, 0, 2, 0, 0,    3,	   0xe8 };
	uint8_t bytes[PRIVATE_DATA_MAX];
	struct message message;

	ck_assert_uint_eq(message_encode(&samples[3], bytes, sizeof(bytes)), sizeof(expected));
	ck_assert_mem_eq(bytes, expected, sizeof(expected));
	bytes[23] = 0;
	ck_assert_uint_eq(decode_exactly(bytes, sizeof(expected), &message), 0);
	ck_assert_str_eq(failure_text(), "the window in a control message is 0, not 1 to 16384");
}
END_TEST

START_TEST(only_printable_text_travels)
{
	struct message message = { .type = MESSAGE_FAILURE, .failure = "a\033[2J\n\xff" };
	uint8_t bytes[MESSAGE_MAX];
	size_t size = message_encode(&message, bytes, sizeof(bytes));

	ck_assert_uint_eq(decode_exactly(bytes, size, &message), size);
	ck_assert_str_eq(message.failure, "a?[2J??");
	bytes[size - 1] = '\033';
	ck_assert_uint_eq(decode_exactly(bytes, size, &message), 0);
}
END_TEST

START_TEST(pattern_finds_every_wrong_byte)
{
	size_t size = (size_t)_i;
	uint8_t memory[32] = { 0 };

	pattern_fill(memory, size, 5);
	ck_assert_uint_eq(memory[size], 0);
	ck_assert(pattern_check(memory, size, 5));
	ck_assert(!pattern_check(memory, size, 6));
	for (size_t i = 0; i < size; i++) {
		uint8_t right = memory[i];

		memory[i] = 0;
		ck_assert(!pattern_check(memory, size, 5));
		memory[i] = right;
	}
}
END_TEST

START_TEST(percentiles_are_within_one_percent)
{
	static struct histogram histogram;

	for (uint64_t sample = 100000; sample > 0; sample--)
		histogram_add(&histogram, sample);
	ck_assert_uint_eq(histogram_percentile(&histogram, 0), 1);
	ck_assert_uint_eq(histogram_percentile(&histogram, 0.125), 125);
	ck_assert_double_eq_tol(histogram_percentile(&histogram, 50), 50000, 500);
	ck_assert_double_eq_tol(histogram_percentile(&histogram, 99), 99000, 990);
	ck_assert_uint_eq(histogram_percentile(&histogram, 100), 100000);
	histogram_add(&histogram, UINT64_MAX);
	ck_assert_uint_eq(histogram_percentile(&histogram, 100), UINT64_MAX);
}
END_TEST

START_TEST(numbers_are_read_strictly)
{
	static const char *const bad[] = { "",
					   "-1",
					   " 1",
					   "1 ",
					   "1.5",
					   "1KB",
					   "K",
					   "0x",
					   "18446744073709551616",
					   "17179869184G" };
	uint64_t value;
	uint32_t ms;

	ck_assert(parse_u64("n", "010", 0, UINT64_MAX, &value) && value == 10);
	ck_assert(parse_u64("n", "0x10", 0, UINT64_MAX, &value) && value == 16);
	ck_assert(parse_u64("n", "64k", 0, UINT64_MAX, &value) && value == 65536);
	ck_assert(parse_u64("n", "5G", 0, UINT64_MAX, &value) && value == UINT64_C(5) << 30);
	for (size_t i = 0; i < COUNT_OF(bad); i++)
		ck_assert_msg(!parse_u64("n", bad[i], 0, UINT64_MAX, &value), "took '%s'", bad[i]);
	ck_assert(parse_duration("t", "0.25", &ms) && ms == 250);
	ck_assert(!parse_duration("t", "nan", &ms));
	ck_assert(!parse_duration("t", "0", &ms));
}
END_TEST

START_TEST(slow_pairs_are_judged_by_their_link)
{
	struct matrix matrix;

	ck_assert(matrix_init(&matrix, 4));
	matrix_record(&matrix, 0, 1, &(struct outcome){ "", "shm", 100, 9000 });
	matrix_record(&matrix, 0, 2, &(struct outcome){ "", "tcp", 7000, 1000 });
	matrix_record(&matrix, 0, 3, &(struct outcome){ "", "tcp", 8000, 900 });
	matrix_record(&matrix, 2, 1, &(struct outcome){ "", "tcp", 17000, 1000 });
	matrix_record(&matrix, 1, 3, &(struct outcome){ "", "tcp", 7000, 400 });
	ck_assert(!matrix_passed(&matrix));
	matrix_record(&matrix, 2, 3, &(struct outcome){ "", "shm", 150, 8000 });
	ck_assert(matrix_mark_slow(&matrix, 2));
	ck_assert_int_eq(matrix_pair(&matrix, 1, 2)->verdict, PAIR_SLOW);
	ck_assert_int_eq(matrix_pair(&matrix, 3, 1)->verdict, PAIR_SLOW);
	ck_assert_uint_eq(matrix_count(&matrix, PAIR_OK), 4);
	ck_assert(matrix_passed(&matrix));
	matrix_record(&matrix, 0, 1, &(struct outcome){ .failure = "it broke" });
	ck_assert(!matrix_passed(&matrix));
	matrix_free(&matrix);
}
END_TEST

START_TEST(launcher_is_recognised)
{
	struct launch launch;

	clearenv();
	ck_assert(!launch_read(&launch));
	setenv("SLURM_PROCID", "5", 1);
	setenv("SLURM_NTASKS", "6", 1);
	setenv("SLURM_STEP_NODELIST", "r[2-3]n[07,09-12],login", 1);
	ck_assert(launch_read(&launch) && launch.rank == 5 && launch.ranks == 6);
	ck_assert_str_eq(launch.first_host, "r2n07");
	setenv("OMPI_COMM_WORLD_RANK", "1", 1);
	setenv("OMPI_COMM_WORLD_SIZE", "2", 1);
	ck_assert(launch_read(&launch) && launch.rank == 1 && launch.ranks == 2);
	ck_assert_str_eq(launch.first_host, "");
	setenv("OMPI_COMM_WORLD_RANK", "2", 1);
	ck_assert(!launch_read(&launch));
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("tools");
	TCase *cases = tcase_create("units");

	tcase_set_timeout(cases, 120);
	tcase_add_loop_test(cases, message_survives_the_wire, 0, COUNT_OF(samples));
	tcase_add_loop_test(cases, damaged_message_is_refused_or_valid, 0, COUNT_OF(samples));
	tcase_add_test(cases, hello_has_a_fixed_form);
	tcase_add_test(cases, only_printable_text_travels);
	tcase_add_loop_test(cases, pattern_finds_every_wrong_byte, 1, 18);
	tcase_add_test(cases, percentiles_are_within_one_percent);
	tcase_add_test(cases, numbers_are_read_strictly);
	tcase_add_test(cases, slow_pairs_are_judged_by_their_link);
	tcase_add_test(cases, launcher_is_recognised);
	suite_add_tcase(suite, cases);

	SRunner *runner = srunner_create(suite);

	srunner_run_all(runner, CK_ENV);

	int failed = srunner_ntests_failed(runner);

	printf("%d passed, %d failed\n", srunner_ntests_run(runner) - failed, failed);
	srunner_free(runner);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
