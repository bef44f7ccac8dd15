/* SPDX-License-Identifier: BSD-2-Clause */
/* Copying payloads. The libfabric provider includes this too, so it needs no other header. */
#ifndef DAPL_UTIL_COPY_H
#define DAPL_UTIL_COPY_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/*
 * On AMD's Zen 3 and 4, "rep movsb" is thirty times slower when the destination lies 1 to 31 bytes
 * further into its page than the source. A header of malloc's or of DDP's is enough for that.
 */
#if defined(__x86_64__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define DAPL_HAS_SLOW_STRING_COPY __builtin_cpu_is("amdfam19h")
#else
#define DAPL_HAS_SLOW_STRING_COPY false
#endif

static inline bool dapl_string_copy_is_slow(uintptr_t to, uintptr_t from)
{
	return (to - from - 1) % 4096 < 31 && DAPL_HAS_SLOW_STRING_COPY;
}

/* glibc leaves copies of more than this to that instruction. */
#define DAPL_VECTOR_COPY 2048
/* A copy of up to this size is over before the instruction has made up for its slow start. */
#define DAPL_SHORTEST_STRING_COPY 8192

static inline __attribute__((always_inline)) void dapl_copy(char *to, const char *from, size_t size)
{
	size_t piece = DAPL_VECTOR_COPY;

	/* Hide the sizes, or the compiler would emit that instruction itself. */
	__asm__("" : "+r"(piece), "+r"(size));
	if (size > DAPL_VECTOR_COPY && (size <= DAPL_SHORTEST_STRING_COPY ||
					dapl_string_copy_is_slow((uintptr_t)to, (uintptr_t)from))) {
		for (; size > piece; size -= piece, to += piece, from += piece)
			memcpy(to, from, piece);
	}
	memcpy(to, from, size);
}

#endif
