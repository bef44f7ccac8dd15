/* SPDX-License-Identifier: BSD-2-Clause */
/* Atomic operations. No target makes a call. */
#include "test/libfabric/station.h"

TEST_GROUP("atomics", "");

static struct station *initiator, *target;
static struct window window;

static void begin(size_t offset, size_t size)
{
	stations_pair_with((struct options){ .caps = FI_ATOMIC }, &initiator, &target);
	target->makes_no_call = true;
	window = window_open(target, offset, size, FI_REMOTE_READ | FI_REMOTE_WRITE);
}

union element {
	int8_t i8;
	int16_t i16;
	int32_t i32;
	int64_t i64;
	__extension__ __int128 i128;
	float single[2];
	double twice[2];
	long double longest[2];
};

static const size_t sizes[] = {
	1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16, sizeof(long double), 2 * sizeof(long double), 16, 16
};

static bool is_integer(enum fi_datatype type)
{
	return type < FI_FLOAT || type >= FI_INT128;
}

static bool is_complex(enum fi_datatype type)
{
	return type == FI_FLOAT_COMPLEX || type == FI_DOUBLE_COMPLEX ||
	       type == FI_LONG_DOUBLE_COMPLEX;
}

static bool is_long_double(enum fi_datatype type)
{
	return type == FI_LONG_DOUBLE || type == FI_LONG_DOUBLE_COMPLEX;
}

/* A complex number is its real part and then its imaginary part, which is left 0. */
static void set_element(enum fi_datatype type, union element *element, int value)
{
	memset(element, 0, sizeof(*element));
	if (type == FI_FLOAT || type == FI_FLOAT_COMPLEX)
		element->single[0] = (float)value;
	else if (type == FI_DOUBLE || type == FI_DOUBLE_COMPLEX)
		element->twice[0] = value;
	else if (is_long_double(type))
		element->longest[0] = value;
	else if (sizes[type] == 1)
		element->i8 = (int8_t)value;
	else if (sizes[type] == 2)
		element->i16 = (int16_t)value;
	else if (sizes[type] == 4)
		element->i32 = value;
	else if (sizes[type] == 8)
		element->i64 = value;
	else
		element->i128 = value;
}

/* Reals are compared by value, as they may have padding and a zero of either sign. */
static bool holds(enum fi_datatype type, const void *memory, int value)
{
	union element found, expected;

	set_element(type, &expected, value);
	set_element(type, &found, 0);
	memcpy(&found, memory, sizes[type]);
	if (is_integer(type))
		return found.i128 == expected.i128;
	if (is_long_double(type))
		return found.longest[0] == value && found.longest[1] == 0;
	if (type == FI_FLOAT || type == FI_FLOAT_COMPLEX)
		return found.single[0] == (float)value && found.single[1] == 0;
	return found.twice[0] == value && found.twice[1] == 0;
}

/* The target starts at -6. The last column is for unsigned types, in which that is large. */
static const struct example {
	enum fi_op op;
	int operand, compare, result, unsigned_result;
} examples[] = {
	{ FI_MIN, 3, 0, -6, 3 },	 { FI_MAX, 3, 0, 3, -6 },
	{ FI_SUM, 10, 0, 4, 4 },	 { FI_PROD, 3, 0, -18, -18 },
	{ FI_LOR, 0, 0, 1, 1 },		 { FI_LAND, 0, 0, 0, 0 },
	{ FI_LAND, 2, 0, 1, 1 },	 { FI_LXOR, 2, 0, 0, 0 },
	{ FI_BOR, 1, 0, -5, -5 },	 { FI_BAND, 7, 0, 2, 2 },
	{ FI_BXOR, -1, 0, 5, 5 },	 { FI_ATOMIC_READ, 9, 0, -6, -6 },
	{ FI_ATOMIC_WRITE, 9, 0, 9, 9 }, { FI_CSWAP, 9, -6, 9, 9 },
	{ FI_CSWAP, 9, 0, -6, -6 },	 { FI_CSWAP_NE, 9, -6, -6, -6 },
	{ FI_CSWAP_NE, 9, 0, 9, 9 },	 { FI_CSWAP_LE, 9, -6, 9, 9 },
	{ FI_CSWAP_LT, 9, -6, -6, -6 },	 { FI_CSWAP_LT, 9, 1, -6, 9 },
	{ FI_CSWAP_GE, 9, -7, -6, -6 },	 { FI_CSWAP_GT, 9, 1, 9, -6 },
	{ FI_MSWAP, 5, 7, -3, -3 },
};

static void run_example(enum fi_datatype type, size_t size, const struct example *example)
{
	bool is_unsigned = is_integer(type) && type % 2;
	union element operand, compare, before, fetched;

	set_element(type, &operand, example->operand);
	set_element(type, &compare, example->compare);
	set_element(type, &before, -6);
	memcpy(window.data, &before, size);
	post(example->op >= FI_CSWAP
		     ? fi_compare_atomic(initiator->ep, &operand, 1, NULL, &compare, NULL, &fetched,
					 NULL, 0, window.address, window.key, type, example->op,
					 NULL)
		     : fi_fetch_atomic(initiator->ep, &operand, 1, NULL, &fetched, NULL, 0,
				       window.address, window.key, type, example->op, NULL));
	expect_equal(expect_success(initiator, NULL).flags, FI_ATOMIC | FI_READ);
	if (!holds(type, &fetched, -6) ||
	    !holds(type, window.data, is_unsigned ? example->unsigned_result : example->result))
		fail_test("example %d is wrong for type %d", (int)(example - examples), type);
	expect_untouched(window.data - 8, 8);
	expect_untouched(window.data + size, 8);
}

/* The window is one element, which does not start a word unless it has to. */
STATION_TEST_EACH(each_operation_on_each_type, COUNT_OF(sizes))
{
	size_t size = sizes[variant];
	enum fi_datatype type = (enum fi_datatype)variant;

	begin(size, size);
	for (int i = 0; i < COUNT_OF(examples); i++) {
		enum fi_op op = examples[i].op;
		bool is_bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
		bool needs_order =
			op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);
		struct fi_atomic_attr attr;
		int result = fi_query_atomic(initiator->domain, type, op, &attr,
					     op >= FI_CSWAP ? FI_COMPARE_ATOMIC : FI_FETCH_ATOMIC);

		expect_equal(result,
			     (is_bitwise && !is_integer(type)) || (needs_order && is_complex(type))
				     ? -FI_EOPNOTSUPP
				     : 0);
		if (result)
			continue;
		expect(attr.size == size && attr.count * size >= MIB);
		run_example(type, size, &examples[i]);
	}
}

/* The variants write, fetch too, and compare too. Each vector is cut at another place. */
STATION_TEST_EACH(a_vector_may_be_longer_than_a_mebibyte, 3)
{
	const size_t count = MIB / sizeof(uint32_t) + 3, size = count * sizeof(uint32_t);
	uint32_t *operands = (uint32_t *)(void *)memory_create(3 * size), *elements;
	uint32_t *compare = operands + count, *fetched = compare + count;
	struct fi_ioc operand_ioc[] = { { operands, 5 }, { operands + 5, count - 5 } };
	struct fi_ioc compare_ioc[] = { { compare, 70000 }, { compare + 70000, count - 70000 } };
	struct fi_ioc result_ioc[] = { { fetched, count - 1 }, { fetched + count - 1, 1 } };
	struct fid_ep *ep;

	begin(4, size);
	ep = initiator->ep;
	elements = (uint32_t *)(void *)window.data;
	for (uint32_t i = 0; i < count; i++) {
		elements[i] = i;
		operands[i] = 2 * i;
		compare[i] = i & ~1U;
	}
	if (variant == 0)
		post(fi_atomicv(ep, operand_ioc, NULL, 2, 0, window.address, window.key, FI_UINT32,
				FI_SUM, NULL));
	else if (variant == 1)
		post(fi_fetch_atomicv(ep, operand_ioc, NULL, 2, result_ioc, NULL, 2, 0,
				      window.address, window.key, FI_UINT32, FI_SUM, NULL));
	else
		post(fi_compare_atomicv(ep, operand_ioc, NULL, 2, compare_ioc, NULL, 2, result_ioc,
					NULL, 2, 0, window.address, window.key, FI_UINT32, FI_CSWAP,
					NULL));
	expect_success(initiator, NULL);
	for (uint32_t i = 0; i < count; i++)
		expect(elements[i] == (variant < 2 ? 3 * i
				       : i % 2	   ? i
						   : 2 * i) &&
		       (!variant || fetched[i] == i));
	expect_untouched(window.data + size, 4);
}

/* The variants: a wrong key, past the end, before the start, and no right to write. */
STATION_TEST_EACH(a_refused_operation_changes_nothing, 4)
{
	uint8_t *operands = memory_with_pattern(LARGE, 0), fetched = 0;

	begin(0, 1);
	window = window_open(target, 0, LARGE, variant == 3 ? FI_REMOTE_READ : FI_REMOTE_WRITE);
	post(fi_atomic(initiator->ep, operands, LARGE, NULL, 0,
		       window.address + (variant == 1) - (variant == 2),
		       window.key ^ (variant == 0 ? 0x5500 : 0), FI_UINT8, FI_ATOMIC_WRITE, NULL));
	expect_failure(initiator, NULL, FI_EACCES);
	expect_untouched(window.data - 1, LARGE + 2);
	post(fi_fetch_atomic(initiator->ep, NULL, 1, NULL, &fetched, NULL, 0, window.address,
			     window.key, FI_UINT8, FI_ATOMIC_READ, NULL));
	expect_success(initiator, NULL);
	expect_equal(fetched, GUARD_BYTE);
	expect_equal(fi_atomic(initiator->ep, operands, 1, NULL, 0, window.address + 1, window.key,
			       FI_UINT16, FI_SUM, NULL),
		     -FI_EINVAL);
}

/* The target meanwhile writes the other half of the word, and adds to this half itself. */
STATION_TEST(injected_operations_land_while_nobody_calls)
{
	const uint32_t count = 100, large = 1 << 24;
	uint32_t *halves, own = 0;

	begin(0, 2 * sizeof(*halves));
	halves = memset(window.data, 0, 2 * sizeof(*halves));
	for (uint32_t i = 0; i < count; i++)
		post(fi_inject_atomic(initiator->ep, &large, 1, 0, window.address, window.key,
				      FI_UINT32, FI_SUM));
	do {
		halves[1] = ++own;
		expect(own < large);
		if (own % 1000 == 0)
			sleep_us(1000);
	} while (__atomic_add_fetch(halves, 1, __ATOMIC_RELAXED) != count * large + own);
	expect_equal(halves[1], own);
}

STATION_TEST(operations_take_effect_in_order)
{
	uint64_t expected = 0;

	begin(0, sizeof(expected));
	for (uint64_t i = 1; i <= 100; i++) {
		enum fi_op op = (enum fi_op[]){ FI_SUM, FI_ATOMIC_WRITE, FI_SUM, FI_PROD }[i % 4];

		post(fi_atomic(initiator->ep, &i, 1, NULL, 0, window.address, window.key, FI_UINT64,
			       op, context_of(i)));
		expected = op == FI_SUM ? expected + i : op == FI_PROD ? expected * i : i;
	}
	for (uint64_t i = 1; i <= 100; i++)
		expect_success(initiator, context_of(i));
	expect(!memcmp(window.data, &expected, sizeof(expected)));
}

STATION_TEST(initiators_that_share_a_word_lose_no_update)
{
	const uint32_t each = 200, one = 1;
	struct station *all[3];
	uint32_t halves[2];

	begin(0, sizeof(halves));
	memset(window.data, 0, sizeof(halves));
	for (int i = 0; i < COUNT_OF(all); i++) {
		all[i] = station_open_with((struct options){ .caps = FI_ATOMIC });
		station_insert(all[i], &target->name);
	}
	for (uint32_t n = 0; n < each * COUNT_OF(all); n++)
		post(fi_atomic(all[n % COUNT_OF(all)]->ep, &one, 1, NULL, 0,
			       window.address + n % 2 * sizeof(one), window.key, FI_UINT32, FI_SUM,
			       NULL));
	for (uint32_t n = 0; n < each * COUNT_OF(all); n++)
		expect_success(all[n % COUNT_OF(all)], NULL);
	memcpy(halves, window.data, sizeof(halves));
	expect(halves[0] == each * COUNT_OF(all) / 2 && halves[1] == halves[0]);
}

/* The results are many windows long, while the requests for them would fit in one. */
STATION_TEST(a_long_read_asks_for_no_more_than_the_target_will_keep)
{
	const size_t size = 4 * MIB;
	uint8_t *result = memory_create(size);

	begin(0, size);
	pattern_fill(window.data, size, 1);
	post(fi_fetch_atomic(initiator->ep, NULL, size, NULL, result, NULL, 0, window.address,
			     window.key, FI_UINT8, FI_ATOMIC_READ, NULL));
	expect_success(initiator, NULL);
	expect_pattern(result, size, 1);
}
