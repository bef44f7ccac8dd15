/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Small definitions for the whole provider, which includes none of the library's private headers.
 */
#ifndef DATFI_BASE_H
#define DATFI_BASE_H

#include <config.h>

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>

#include <rdma/fabric.h>

#include "dapl/util/copy.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define DATFI_INLINE static inline __attribute__((always_inline))
#define DATFI_NOINLINE __attribute__((noinline))
#define UNUSED __attribute__((unused))

static inline size_t datfi_min(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline int64_t datfi_now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Rounded up, and 0 if the time has passed. */
static inline int datfi_ms_until(int64_t deadline_us)
{
	int64_t left = deadline_us - datfi_now_us();

	return left > 0 ? (int)((left + 999) / 1000) : 0;
}

DATFI_INLINE size_t datfi_iov_length(const struct iovec *iov, size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += iov[i].iov_len;
	return length;
}

/* An empty element of a vector may have a NULL base, which memcpy does not allow. */
DATFI_INLINE void datfi_gather(char *to, const struct iovec *iov, size_t count)
{
	for (size_t i = 0; i < count; to += iov[i++].iov_len)
		if (iov[i].iov_len)
			dapl_copy(to, iov[i].iov_base, iov[i].iov_len);
}

/* The vector holds at least length bytes. */
DATFI_INLINE void datfi_scatter(const struct iovec *iov, const char *from, size_t length)
{
	for (; length; iov++) {
		size_t piece = datfi_min(iov->iov_len, length);

		if (piece)
			dapl_copy(iov->iov_base, from, piece);
		from += piece;
		length -= piece;
	}
}

/* Moves *iov to the element that holds this byte of a vector, and returns its offset there. */
static inline size_t datfi_iov_seek(const struct iovec **iov, size_t offset)
{
	while (offset >= (*iov)->iov_len)
		offset -= (*iov)++->iov_len;
	return offset;
}

/* These two copy the bytes of a vector from an offset on. The vector holds them all. */
static inline void datfi_gather_part(char *to, const struct iovec *iov, size_t offset,
				     size_t length)
{
	for (size_t piece; length; to += piece, offset += piece, length -= piece) {
		offset = datfi_iov_seek(&iov, offset);
		piece = datfi_min(iov->iov_len - offset, length);
		dapl_copy(to, (const char *)iov->iov_base + offset, piece);
	}
}

static inline void datfi_scatter_part(const struct iovec *iov, size_t offset, const char *from,
				      size_t length)
{
	for (size_t piece; length; from += piece, offset += piece, length -= piece) {
		offset = datfi_iov_seek(&iov, offset);
		piece = datfi_min(iov->iov_len - offset, length);
		dapl_copy((char *)iov->iov_base + offset, from, piece);
	}
}

#endif
