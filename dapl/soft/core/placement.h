/* SPDX-License-Identifier: BSD-2-Clause */
/* Walking a work's segments, and placing a message in the order that applications rely on. */
#ifndef DAPL_SOFT_CORE_PLACEMENT_H
#define DAPL_SOFT_CORE_PLACEMENT_H

#include <string.h>
#include <sys/uio.h>

#include "dapl/common/transport.h"
#include "dapl/util/copy.h"

/* The end of a message that is placed last, in order, and once. */
#define SOFT_TAIL_SIZE 8
#define SOFT_DATAGRAM_SIZE 4096

/* A place in a list of segments. */
struct soft_cursor {
	const struct dapl_segment *segment;
	uint32_t offset;
};

/* The next run of bytes, of at most length, which is not 0. */
DAPL_INLINE struct iovec soft_cursor_next(struct soft_cursor *cursor, uint32_t length)
{
	uint32_t left = cursor->segment->length - cursor->offset;
	struct iovec run = { dapl_pointer(cursor->segment->address + cursor->offset),
			     dapl_min(left, length) };

	cursor->offset += (uint32_t)run.iov_len;
	if (run.iov_len == left)
		*cursor = (struct soft_cursor){ cursor->segment + 1, 0 };
	return run;
}

DAPL_INLINE struct soft_cursor soft_cursor_at(const struct dapl_segment *segments, uint32_t offset)
{
	struct soft_cursor cursor = { segments, 0 };

	while (offset)
		offset -= (uint32_t)soft_cursor_next(&cursor, offset).iov_len;
	return cursor;
}

/* Returns how many entries of iov it filled. */
static inline size_t soft_cursor_list(struct soft_cursor *cursor, uint32_t length,
				      struct iovec *iov)
{
	size_t count = 0;

	for (; length; count++) {
		iov[count] = soft_cursor_next(cursor, length);
		length -= (uint32_t)iov[count].iov_len;
	}
	return count;
}

#define SOFT_SHORT_COPY 32

/* Copies up to SOFT_SHORT_COPY bytes without a call, as two pieces that may overlap. */
DAPL_INLINE void soft_copy_short(char *to, const char *from, size_t size)
{
#define COPY_ENDS(piece) \
	(memcpy(to, from, (piece)), memcpy(to + size - (piece), from + size - (piece), (piece)))
	if (size > 16)
		COPY_ENDS(16);
	else if (likely(size >= 8))
		COPY_ENDS(8);
	else if (size >= 4)
		COPY_ENDS(4);
	else if (size >= 2)
		COPY_ENDS(2);
	else if (size)
		*to = *from;
#undef COPY_ENDS
}

/* Whether the next length bytes lie together, and are a short copy. */
DAPL_INLINE bool soft_is_short_run(const struct soft_cursor *cursor, uint32_t length)
{
	return likely(length - 1 < SOFT_SHORT_COPY) &&
	       likely(length <= cursor->segment->length - cursor->offset);
}

/* For a caller that knows it to be a short run, this compiles to no loop and no call. */
DAPL_INLINE void soft_cursor_gather(struct soft_cursor *cursor, uint32_t length, void *to)
{
	if (soft_is_short_run(cursor, length)) {
		soft_copy_short(to, soft_cursor_next(cursor, length).iov_base, length);
		return;
	}
	for (char *at = to; length;) {
		struct iovec run = soft_cursor_next(cursor, length);

		dapl_copy(at, run.iov_base, run.iov_len);
		at += run.iov_len;
		length -= (uint32_t)run.iov_len;
	}
}

/* The length of the next piece of what is left. It never ends inside the tail. */
DAPL_INLINE uint32_t soft_piece_length(uint32_t left, uint32_t most)
{
	if (likely(left <= most))
		return left;
	return left - most < SOFT_TAIL_SIZE ? left - SOFT_TAIL_SIZE : most;
}

/* Stores each byte once, in address order, aligned words whole, and after everything earlier. */
DAPL_INLINE void soft_store_in_order(char *to, const char *from, size_t size)
{
#define STORE_IF_ALIGNED(type)                                                \
	if (size >= sizeof(type) && (uintptr_t)to % sizeof(type) == 0) {      \
		type word;                                                    \
		memcpy(&word, from, sizeof(word));                            \
		__atomic_store_n((type *)(void *)to, word, __ATOMIC_RELEASE); \
		to += sizeof(word);                                           \
		from += sizeof(word);                                         \
		size -= sizeof(word);                                         \
		continue;                                                     \
	}
	while (size) {
		STORE_IF_ALIGNED(uint64_t)
		STORE_IF_ALIGNED(uint32_t)
		STORE_IF_ALIGNED(uint16_t)
		STORE_IF_ALIGNED(uint8_t)
	}
#undef STORE_IF_ALIGNED
}

/* Copies a run that is followed by after more bytes of its message. */
DAPL_INLINE void soft_place(char *to, const char *from, size_t size, size_t after)
{
	size_t tail = after < SOFT_TAIL_SIZE ? dapl_min(size, SOFT_TAIL_SIZE - after) : 0;

	/* A link may have read the run into its place already. */
	if (size > tail && to != from)
		dapl_copy(to, from, size - tail);
	soft_store_in_order(to + size - tail, from + size - tail, tail);
}

/* The same for a whole message of up to SOFT_SHORT_COPY bytes. */
DAPL_INLINE void soft_place_short(char *to, const char *from, size_t size)
{
	size_t body = 0;

	if (unlikely(size > SOFT_TAIL_SIZE)) {
		body = size - SOFT_TAIL_SIZE;
		soft_copy_short(to, from, body);
	}
	if (likely(size - body == SOFT_TAIL_SIZE && (uintptr_t)(to + body) % SOFT_TAIL_SIZE == 0))
		soft_store_in_order(__builtin_assume_aligned(to + body, SOFT_TAIL_SIZE),
				    from + body, SOFT_TAIL_SIZE);
	else
		soft_store_in_order(to + body, from + body, size - body);
}

DAPL_INLINE void soft_place_whole(char *to, const char *from, size_t size)
{
	if (size <= SOFT_SHORT_COPY)
		soft_place_short(to, from, size);
	else
		soft_place(to, from, size, 0);
}

/* Places a segment's payload. Unless it is the last, at least a whole tail follows it. */
DAPL_INLINE void soft_cursor_scatter(struct soft_cursor cursor, const char *from, uint32_t length,
				     bool last)
{
	while (length) {
		struct iovec run = soft_cursor_next(&cursor, length);

		length -= (uint32_t)run.iov_len;
		soft_place(run.iov_base, from, run.iov_len, last ? length : SOFT_TAIL_SIZE);
		from += run.iov_len;
	}
}

#endif
