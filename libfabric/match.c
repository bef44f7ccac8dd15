/* SPDX-License-Identifier: BSD-2-Clause */
/* The hashed searches of the posted and unexpected queues. */
#include "libfabric/match.h"

#include <stdlib.h>

#include "libfabric/base.h"

/* The place of an unexpected message in the hash of one pattern. */
struct datfi_index_entry {
	struct datfi_node node;
	struct datfi_unexpected *message;
	struct datfi_index_entry *next;
};

void datfi_matcher_init(struct datfi_matcher *matcher)
{
	*matcher = (struct datfi_matcher){ 0 };
	TAILQ_INIT(&matcher->posted);
	TAILQ_INIT(&matcher->unexpected);
}

void datfi_matcher_free(struct datfi_matcher *matcher)
{
	datfi_map_free(&matcher->posted_map);
	datfi_map_free(&matcher->unexpected_map);
}

static struct datfi_pattern pattern_of(const struct datfi_filter *filter)
{
	return (struct datfi_pattern){ filter->ignore, filter->source != NULL };
}

static bool same_pattern(struct datfi_pattern a, struct datfi_pattern b)
{
	return a.ignore == b.ignore && a.directed == b.directed;
}

/* Peers lie more than DATFI_PATTERNS bytes apart, so no two pairs of peer and number share a sum.
 */
static struct datfi_key key_for(struct datfi_pattern pattern, int number,
				const struct datfi_peer *source, uint64_t tag)
{
	return (struct datfi_key){ (pattern.directed ? (uintptr_t)source : 0) + (uint64_t)number,
				   tag & ~pattern.ignore };
}

static int number_posted_pattern(const struct datfi_matcher *matcher, struct datfi_pattern pattern)
{
	int unused = DATFI_NO_PATTERN;

	for (int i = 0; i < DATFI_PATTERNS; i++) {
		if (!matcher->posted_patterns[i].users)
			unused = i;
		else if (same_pattern(matcher->posted_patterns[i].pattern, pattern))
			return i;
	}
	return unused;
}

static void hash_posted(struct datfi_matcher *matcher, struct datfi_posted *posted)
{
	struct datfi_pattern pattern = pattern_of(&posted->filter);
	int number = number_posted_pattern(matcher, pattern);

	posted->order = matcher->next_order++;
	posted->pattern = number;
	if (number == DATFI_NO_PATTERN) {
		matcher->without_pattern++;
		return;
	}
	matcher->posted_patterns[number].pattern = pattern;
	matcher->posted_patterns[number].users++;
	datfi_map_add(&matcher->posted_map, &posted->node,
		      key_for(pattern, number, posted->filter.source, posted->filter.tag));
}

void datfi_unhash_posted(struct datfi_matcher *matcher, struct datfi_posted *posted)
{
	if (posted->pattern == DATFI_NO_PATTERN) {
		matcher->without_pattern--;
		return;
	}
	matcher->posted_patterns[posted->pattern].users--;
	datfi_map_remove(&matcher->posted_map, &posted->node);
}

struct datfi_posted *datfi_search_posted(struct datfi_matcher *matcher,
					 const struct datfi_peer *source, uint64_t tag)
{
	struct datfi_posted *posted, *oldest = NULL;

	for (posted = matcher->first_unhashed; posted; posted = TAILQ_NEXT(posted, link))
		hash_posted(matcher, posted);
	matcher->first_unhashed = NULL;
	if (matcher->without_pattern) {
		TAILQ_FOREACH (posted, &matcher->posted, link)
			if (datfi_filter_accepts(&posted->filter, source, tag))
				break;
		return posted;
	}
	for (int i = 0; i < DATFI_PATTERNS; i++) {
		struct datfi_node *node;

		if (!matcher->posted_patterns[i].users)
			continue;
		node = datfi_map_find(&matcher->posted_map,
				      key_for(matcher->posted_patterns[i].pattern, i, source, tag));
		if (!node)
			continue;
		posted = container_of(node, struct datfi_posted, node);
		if (!oldest || posted->order < oldest->order)
			oldest = posted;
	}
	return oldest;
}

/* Returns the number of the pattern's index, or -1 if there is no room for another. */
static int find_index(struct datfi_matcher *matcher, struct datfi_pattern pattern)
{
	for (int i = 0; i < matcher->index_count; i++)
		if (same_pattern(matcher->indexes[i].pattern, pattern))
			return i;
	if (matcher->index_count == DATFI_PATTERNS)
		return -1;
	matcher->indexes[matcher->index_count] =
		(struct datfi_index){ pattern, TAILQ_FIRST(&matcher->unexpected) };
	return matcher->index_count++;
}

/* False if memory ran out before every message was in the index. */
static bool update_index(struct datfi_matcher *matcher, int number)
{
	struct datfi_index *index = &matcher->indexes[number];
	struct datfi_unexpected *message;

	while ((message = index->first_unhashed)) {
		struct datfi_index_entry *entry = malloc(sizeof(*entry));

		if (!entry)
			return false;
		entry->message = message;
		entry->next = message->entries;
		message->entries = entry;
		datfi_map_add(&matcher->unexpected_map, &entry->node,
			      key_for(index->pattern, number, message->source, message->tag));
		index->first_unhashed = TAILQ_NEXT(message, link);
	}
	return true;
}

struct datfi_unexpected *datfi_find_unexpected(struct datfi_matcher *matcher,
					       const struct datfi_filter *filter)
{
	struct datfi_unexpected *message = TAILQ_FIRST(&matcher->unexpected);
	struct datfi_pattern pattern = pattern_of(filter);
	struct datfi_node *node;
	int number;

	if (!message || datfi_filter_accepts(filter, message->source, message->tag))
		return message;
	number = find_index(matcher, pattern);
	if (number < 0 || !update_index(matcher, number)) {
		while (message && !datfi_filter_accepts(filter, message->source, message->tag))
			message = TAILQ_NEXT(message, link);
		return message;
	}
	node = datfi_map_find(&matcher->unexpected_map,
			      key_for(pattern, number, filter->source, filter->tag));
	return node ? container_of(node, struct datfi_index_entry, node)->message : NULL;
}

void datfi_add_unexpected(struct datfi_matcher *matcher, struct datfi_unexpected *message)
{
	message->entries = NULL;
	TAILQ_INSERT_TAIL(&matcher->unexpected, message, link);
	for (int i = 0; i < matcher->index_count; i++)
		if (!matcher->indexes[i].first_unhashed)
			matcher->indexes[i].first_unhashed = message;
}

void datfi_remove_unexpected(struct datfi_matcher *matcher, struct datfi_unexpected *message)
{
	while (message->entries) {
		struct datfi_index_entry *entry = message->entries;

		message->entries = entry->next;
		datfi_map_remove(&matcher->unexpected_map, &entry->node);
		free(entry);
	}
	for (int i = 0; i < matcher->index_count; i++)
		if (matcher->indexes[i].first_unhashed == message)
			matcher->indexes[i].first_unhashed = TAILQ_NEXT(message, link);
	TAILQ_REMOVE(&matcher->unexpected, message, link);
	if (TAILQ_EMPTY(&matcher->unexpected))
		matcher->index_count = 0;
}
