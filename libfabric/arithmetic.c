/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Executes atomic operations on the target's memory.
 *
 * An integer or real of up to 64 bits is changed by a compare-and-swap of exactly its own bytes, so
 * it is atomic even with respect to the application's atomics. The other types take a lock.
 */
#include "libfabric/arithmetic.h"

#include <pthread.h>

#include "libfabric/base.h"

enum kind { SIGNED, UNSIGNED, REAL, COMPLEX };

#ifdef __SIZEOF_INT128__
__extension__ typedef unsigned __int128 widest_integer;
#else
typedef uint64_t widest_integer;
#endif

static const struct datatype {
	size_t size, alignment;
	enum kind kind;
} datatypes[] = {
	[FI_INT8] = { 1, 1, SIGNED },
	[FI_UINT8] = { 1, 1, UNSIGNED },
	[FI_INT16] = { 2, 2, SIGNED },
	[FI_UINT16] = { 2, 2, UNSIGNED },
	[FI_INT32] = { 4, 4, SIGNED },
	[FI_UINT32] = { 4, 4, UNSIGNED },
	[FI_INT64] = { 8, 8, SIGNED },
	[FI_UINT64] = { 8, 8, UNSIGNED },
	[FI_FLOAT] = { 4, 4, REAL },
	[FI_DOUBLE] = { 8, 8, REAL },
	[FI_FLOAT_COMPLEX] = { sizeof(float _Complex), 1, COMPLEX },
	[FI_DOUBLE_COMPLEX] = { sizeof(double _Complex), 1, COMPLEX },
	[FI_LONG_DOUBLE] = { sizeof(long double), 1, REAL },
	[FI_LONG_DOUBLE_COMPLEX] = { sizeof(long double _Complex), 1, COMPLEX },
#ifdef __SIZEOF_INT128__
	[FI_INT128] = { 16, 1, SIGNED },
	[FI_UINT128] = { 16, 1, UNSIGNED },
#endif
};

/*
 * What orders an atomic operation with the application's own use of the memory passes through the
 * peer, where ThreadSanitizer cannot see it. Despite their names, these hide reads too.
 */
#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);
#else
#define AnnotateIgnoreWritesBegin(file, line) ((void)0)
#define AnnotateIgnoreWritesEnd(file, line) ((void)0)
#endif

static pthread_mutex_t wide_types_lock = PTHREAD_MUTEX_INITIALIZER;

static void reset_lock_in_child(void)
{
	pthread_mutex_init(&wide_types_lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset_lock_in_child);
}

static struct datatype describe(enum fi_datatype datatype)
{
	return (size_t)datatype < sizeof(datatypes) / sizeof(datatypes[0]) ? datatypes[datatype]
									   : (struct datatype){ 0 };
}

size_t datfi_datatype_size(enum fi_datatype datatype)
{
	return describe(datatype).size;
}

size_t datfi_datatype_alignment(enum fi_datatype datatype)
{
	return describe(datatype).alignment;
}

bool datfi_atomic_is_valid(enum fi_datatype datatype, enum fi_op op,
			   enum datfi_atomic_family family)
{
	struct datatype type = describe(datatype);
	bool is_bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
	bool needs_order = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

	return type.size && (unsigned int)op <= FI_MSWAP &&
	       (family == DATFI_COMPARING) == (op >= FI_CSWAP) &&
	       (op != FI_ATOMIC_READ || family == DATFI_FETCHING) &&
	       !(is_bitwise && type.kind >= REAL) && !(needs_order && type.kind == COMPLEX);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */

/*
 * Each of these defines name(op, target, operand, compare), which returns the target's new value.
 * A kind of type adds the operations that it has beyond those of the kind before it.
 */
#define DEFINE_UNORDERED(name, type)                                  \
	DATFI_INLINE type name(enum fi_op op, type a, type b, type c) \
	{                                                             \
		switch (op) {                                         \
		case FI_SUM:                                          \
			return a + b;                                 \
		case FI_PROD:                                         \
			return a * b;                                 \
		case FI_LOR:                                          \
			return a != 0 || b != 0;                      \
		case FI_LAND:                                         \
			return a != 0 && b != 0;                      \
		case FI_LXOR:                                         \
			return (a != 0) != (b != 0);                  \
		case FI_CSWAP:                                        \
			return c == a ? b : a;                        \
		case FI_CSWAP_NE:                                     \
			return c != a ? b : a;                        \
		default:                                              \
			return b;                                     \
		}                                                     \
	}

#define DEFINE_ORDERED(name, type)                                    \
	DEFINE_UNORDERED(name##_unordered, type)                      \
	DATFI_INLINE type name(enum fi_op op, type a, type b, type c) \
	{                                                             \
		switch (op) {                                         \
		case FI_MIN:                                          \
			return b < a ? b : a;                         \
		case FI_MAX:                                          \
			return b > a ? b : a;                         \
		case FI_CSWAP_LE:                                     \
			return c <= a ? b : a;                        \
		case FI_CSWAP_LT:                                     \
			return c < a ? b : a;                         \
		case FI_CSWAP_GE:                                     \
			return c >= a ? b : a;                        \
		case FI_CSWAP_GT:                                     \
			return c > a ? b : a;                         \
		default:                                              \
			return name##_unordered(op, a, b, c);         \
		}                                                     \
	}

DEFINE_UNORDERED(on_float_complex, float _Complex)
DEFINE_UNORDERED(on_double_complex, double _Complex)
DEFINE_UNORDERED(on_long_double_complex, long double _Complex)
DEFINE_ORDERED(on_float, float)
DEFINE_ORDERED(on_double, double)
DEFINE_ORDERED(on_long_double, long double)
DEFINE_ORDERED(on_number, widest_integer)

/* Integers of every size are widened, and wrap. `sign` is the sign bit of a signed type, or 0. */
DATFI_INLINE widest_integer on_integer(enum fi_op op, widest_integer a, widest_integer b,
				       widest_integer c, widest_integer sign)
{
	switch (op) {
	case FI_BOR:
		return a | b;
	case FI_BAND:
		return a & b;
	case FI_BXOR:
		return a ^ b;
	case FI_MSWAP:
		return (b & c) | (a & ~c);
	case FI_SUM:
	case FI_PROD:
	case FI_LOR:
	case FI_LAND:
	case FI_LXOR:
		return on_number(op, a, b, c);
	default:
		/* With their sign bits flipped, signed numbers have the order of unsigned ones. */
		return on_number(op, a ^ sign, b ^ sign, c ^ sign) ^ sign;
	}
}

DATFI_INLINE widest_integer sign_bit(enum fi_datatype datatype)
{
	const struct datatype *type = &datatypes[datatype];

	return (widest_integer)(type->kind == SIGNED) << (8 * type->size - 1);
}

DATFI_INLINE void load(void *element, const char *vector, size_t offset, size_t size)
{
	if (vector)
		memcpy(element, vector + offset, size);
}

/* Each of these defines a function that applies `outcome`, of a, b and c, to a whole vector. */
#define DEFINE_LOCK_FREE(name, type, outcome)                                                      \
	static void name(const struct datfi_calculation *work)                                     \
	{                                                                                          \
		for (size_t at = 0; at < work->size; at += sizeof(type)) {                         \
			type *target = (type *)(void *)(work->target + at), a, b = 0, c = 0, next; \
                                                                                                   \
			load(&b, work->operands, at, sizeof(b));                                   \
			load(&c, work->compare, at, sizeof(c));                                    \
			__atomic_load(target, &a, __ATOMIC_SEQ_CST);                               \
			do                                                                         \
				next = (type)(outcome);                                            \
			while (work->operands &&                                                   \
			       !__atomic_compare_exchange(target, &a, &next, true,                 \
							  __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));    \
			if (work->fetched)                                                         \
				memcpy(work->fetched + at, &a, sizeof(a));                         \
		}                                                                                  \
	}

#define DEFINE_LOCKED(name, type, outcome)                                                   \
	static void name(const struct datfi_calculation *work)                               \
	{                                                                                    \
		pthread_mutex_lock(&wide_types_lock);                                        \
		if (work->fetched)                                                           \
			memcpy(work->fetched, work->target, work->size);                     \
		for (size_t at = 0; work->operands && at < work->size; at += sizeof(type)) { \
			type a = 0, b = 0, c = 0;                                            \
                                                                                             \
			load(&a, work->target, at, sizeof(a));                               \
			load(&b, work->operands, at, sizeof(b));                             \
			load(&c, work->compare, at, sizeof(c));                              \
			a = (outcome);                                                       \
			memcpy(work->target + at, &a, sizeof(a));                            \
		}                                                                            \
		pthread_mutex_unlock(&wide_types_lock);                                      \
	}

/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_LOCK_FREE(apply_8, uint8_t, on_integer(work->op, a, b, c, sign_bit(work->datatype)))
DEFINE_LOCK_FREE(apply_16, uint16_t, on_integer(work->op, a, b, c, sign_bit(work->datatype)))
DEFINE_LOCK_FREE(apply_32, uint32_t, on_integer(work->op, a, b, c, sign_bit(work->datatype)))
DEFINE_LOCK_FREE(apply_64, uint64_t, on_integer(work->op, a, b, c, sign_bit(work->datatype)))
DEFINE_LOCK_FREE(apply_float, float, on_float(work->op, a, b, c))
DEFINE_LOCK_FREE(apply_double, double, on_double(work->op, a, b, c))
DEFINE_LOCKED(apply_128, widest_integer, on_integer(work->op, a, b, c, sign_bit(work->datatype)))
DEFINE_LOCKED(apply_long_double, long double, on_long_double(work->op, a, b, c))
DEFINE_LOCKED(apply_float_complex, float _Complex, on_float_complex(work->op, a, b, c))
DEFINE_LOCKED(apply_double_complex, double _Complex, on_double_complex(work->op, a, b, c))
DEFINE_LOCKED(apply_long_double_complex, long double _Complex,
	      on_long_double_complex(work->op, a, b, c))

void datfi_apply(const struct datfi_calculation *calculation)
{
	static void (*const functions[])(const struct datfi_calculation *) = {
		[FI_INT8] = apply_8,
		[FI_UINT8] = apply_8,
		[FI_INT16] = apply_16,
		[FI_UINT16] = apply_16,
		[FI_INT32] = apply_32,
		[FI_UINT32] = apply_32,
		[FI_INT64] = apply_64,
		[FI_UINT64] = apply_64,
		[FI_FLOAT] = apply_float,
		[FI_DOUBLE] = apply_double,
		[FI_FLOAT_COMPLEX] = apply_float_complex,
		[FI_DOUBLE_COMPLEX] = apply_double_complex,
		[FI_LONG_DOUBLE] = apply_long_double,
		[FI_LONG_DOUBLE_COMPLEX] = apply_long_double_complex,
		[FI_INT128] = apply_128,
		[FI_UINT128] = apply_128,
	};

	AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
	functions[calculation->datatype](calculation);
	AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}
