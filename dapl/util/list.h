/* SPDX-License-Identifier: BSD-2-Clause */
/* An intrusive, circular, doubly linked list. */
#ifndef DAPL_UTIL_LIST_H
#define DAPL_UTIL_LIST_H

#include "dapl/util/base.h"

struct dapl_list {
	struct dapl_list *next, *prev;
};

/* The body may remove the current link, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): link is a name being declared */
#define dapl_list_for_each(link, list)                                                             \
	for (struct dapl_list *link = (list)->next, *link##_next = (link)->next; (link) != (list); \
	     (link) = link##_next, link##_next = (link)->next)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void dapl_list_init(struct dapl_list *list)
{
	list->next = list;
	list->prev = list;
}

/* Of a list: it has no members. Of a link: it is in no list. */
static inline bool dapl_list_empty(const struct dapl_list *list)
{
	return list->next == list;
}

static inline void dapl_list_append(struct dapl_list *list, struct dapl_list *link)
{
	link->next = list;
	link->prev = list->prev;
	list->prev->next = link;
	list->prev = link;
}

/* Harmless on a link that is in no list. */
static inline void dapl_list_remove(struct dapl_list *link)
{
	link->prev->next = link->next;
	link->next->prev = link->prev;
	dapl_list_init(link);
}

/* Removes and returns the first link, or NULL. */
static inline struct dapl_list *dapl_list_pop(struct dapl_list *list)
{
	struct dapl_list *first = list->next;

	if (first == list)
		return NULL;
	list->next = first->next;
	first->next->prev = list;
	dapl_list_init(first);
	return first;
}

#endif
