/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tag matching: a message takes the oldest receive that fits, and a receive the oldest message.
 *
 * The oldest entry of a queue is tried first, and usually fits. Only if it does not are the
 * entries hashed, each once. A hash needs the same wildcards on both sides, so there is one for
 * each pattern of wildcards in use; an MPI library has about five.
 */
#ifndef DATFI_MATCH_H
#define DATFI_MATCH_H

#include <stdbool.h>
#include <sys/queue.h>

#include "libfabric/map.h"

/* With more patterns than this at one time, the queues are searched. */
#define DATFI_PATTERNS 8

struct datfi_peer;

/* What a receive accepts. */
struct datfi_filter {
	struct datfi_peer *source; /* NULL for any */
	uint64_t tag, ignore;
};

struct datfi_pattern {
	uint64_t ignore;
	bool directed;
};

struct datfi_posted {
	TAILQ_ENTRY(datfi_posted) link;
	struct datfi_filter filter;
	int pattern; /* an index into the matcher's, or one of the values below */
	uint64_t order;
	struct datfi_node node;
};

enum { DATFI_NOT_HASHED = -1, DATFI_NO_PATTERN = -2 };

struct datfi_unexpected {
	TAILQ_ENTRY(datfi_unexpected) link;
	struct datfi_peer *source;
	uint64_t tag;
	struct datfi_index_entry *entries; /* one for each pattern that it is hashed by */
};

struct datfi_matcher {
	TAILQ_HEAD(, datfi_posted) posted;
	struct datfi_posted *first_unhashed;
	struct datfi_map posted_map;
	struct {
		struct datfi_pattern pattern;
		size_t users;
	} posted_patterns[DATFI_PATTERNS];
	size_t without_pattern;
	uint64_t next_order;

	TAILQ_HEAD(, datfi_unexpected) unexpected;
	struct datfi_map unexpected_map;
	struct datfi_index {
		struct datfi_pattern pattern;
		struct datfi_unexpected *first_unhashed;
	} indexes[DATFI_PATTERNS];
	int index_count;
};

void datfi_matcher_init(struct datfi_matcher *matcher);
/* Both queues must be empty. */
void datfi_matcher_free(struct datfi_matcher *matcher);

struct datfi_posted *datfi_search_posted(struct datfi_matcher *matcher,
					 const struct datfi_peer *source, uint64_t tag);
void datfi_unhash_posted(struct datfi_matcher *matcher, struct datfi_posted *posted);

/* The finding functions leave the entry in its queue. */
struct datfi_unexpected *datfi_find_unexpected(struct datfi_matcher *matcher,
					       const struct datfi_filter *filter);
void datfi_add_unexpected(struct datfi_matcher *matcher, struct datfi_unexpected *message);
void datfi_remove_unexpected(struct datfi_matcher *matcher, struct datfi_unexpected *message);

static inline bool datfi_filter_accepts(const struct datfi_filter *filter,
					const struct datfi_peer *source, uint64_t tag)
{
	return !((filter->tag ^ tag) & ~filter->ignore) &&
	       (!filter->source || filter->source == source);
}

static inline struct datfi_posted *datfi_find_posted(struct datfi_matcher *matcher,
						     const struct datfi_peer *source, uint64_t tag)
{
	struct datfi_posted *oldest = TAILQ_FIRST(&matcher->posted);

	if (!oldest || datfi_filter_accepts(&oldest->filter, source, tag))
		return oldest;
	return datfi_search_posted(matcher, source, tag);
}

static inline void datfi_add_posted(struct datfi_matcher *matcher, struct datfi_posted *posted)
{
	posted->pattern = DATFI_NOT_HASHED;
	TAILQ_INSERT_TAIL(&matcher->posted, posted, link);
	if (!matcher->first_unhashed)
		matcher->first_unhashed = posted;
}

static inline void datfi_remove_posted(struct datfi_matcher *matcher, struct datfi_posted *posted)
{
	if (posted->pattern != DATFI_NOT_HASHED)
		datfi_unhash_posted(matcher, posted);
	else if (matcher->first_unhashed == posted)
		matcher->first_unhashed = TAILQ_NEXT(posted, link);
	TAILQ_REMOVE(&matcher->posted, posted, link);
}

#endif
