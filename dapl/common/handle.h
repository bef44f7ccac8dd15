/* SPDX-License-Identifier: BSD-2-Clause */
/* Handles, and the way into an IA through one. */
#ifndef DAPL_COMMON_HANDLE_H
#define DAPL_COMMON_HANDLE_H

#include "dapl/common/api.h"
#include "dapl/common/objects.h"
#include "dapl/util/log.h"
#include "dat/provider_hooks.h"

#define DAPL_HANDLE_SLOTS (1 << 21)

/*
 * What a handle points at. Slots and groups are never freed, so a stale handle is safe to follow.
 */
struct dapl_slot {
	_Alignas(DATS_HANDLE_SLOT_SIZE) _Atomic(const DAT_PROVIDER *) provider;
	_Atomic(struct dapl_group *) group; /* its lock guards changes of this and the next two */
	void *object;
	atomic_uint kind;
	uint32_t next_free;
};

extern DAPL_HIDDEN struct dapl_slot *dapl_slots;

/* Makes the arena on first use. */
bool dapl_handles_init(void);

/* True in a forked child's early fork handlers, before the library's has voided the handles. */
bool dapl_handles_are_parents(void);

/* The locks for a new IA, or NULL if DAPL_MAX_IAS are open. */
struct dapl_locks *dapl_locks_claim(void);
void dapl_locks_release(struct dapl_locks *locks);

/* Data lock. NULL if the arena is full. */
DAT_HANDLE dapl_handle_issue(struct dapl_group *group, const DAT_PROVIDER *provider,
			     enum dapl_kind kind, void *object);
void dapl_handle_retire(DAT_HANDLE handle);

/*
 * The object's data lock and the IA's lock. Gives an object its handle and counts it against the
 * IA's limit for its kind. One that has entered no group is in the root group.
 */
DAT_RETURN dapl_object_add(struct dapl_ia *ia, struct dapl_object *object, enum dapl_kind kind);
void dapl_object_remove(struct dapl_object *object);

/* The same, for a caller with the data lock and not the IA's. */
void dapl_object_remove_within(struct dapl_object *object);

/* The same, for a caller with the control lock alone. */
DAT_RETURN dapl_object_publish(struct dapl_ia *ia, struct dapl_object *object, enum dapl_kind kind);
void dapl_object_withdraw(struct dapl_object *object);

/* The kind that a handle seems to have. No lock, so only a hint for choosing a begin. */
enum dapl_kind dapl_kind_of(DAT_HANDLE handle);

/* Whether the handle names an object of this IA and kind just now. No lock. */
bool dapl_is_of_ia(const struct dapl_ia *ia, DAT_HANDLE handle, enum dapl_kind kind);

DAPL_COLD DAT_RETURN_SUBTYPE dapl_invalid_subtype(enum dapl_kind kind);
DAPL_COLD void dapl_log_failed_call(const char *function, DAT_RETURN result);

static inline DAT_RETURN dapl_bad_handle(enum dapl_kind kind)
{
	return DAPL_ERROR(DAT_INVALID_HANDLE, dapl_invalid_subtype(kind));
}

static inline DAT_RETURN dapl_bad_argument(int position)
{
	return DAPL_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1 + position - 1);
}

/* Takes the control lock of the handle's IA and defers cancellation; or returns NULL. */
void *dapl_control_begin(DAT_HANDLE handle, enum dapl_kind kind);
DAT_RETURN dapl_control_leave(struct dapl_ia *ia, const char *function, DAT_RETURN result);
#define dapl_control_end(ia, result) dapl_control_leave((ia), __func__, (result))

/* The whole of a free call, for a kind that nothing else can be using. */
DAT_RETURN dapl_free_object(DAT_HANDLE handle, enum dapl_kind kind,
			    void (*destroy)(struct dapl_object *object));

DAPL_INLINE bool dapl_is_slot(DAT_HANDLE handle)
{
	uintptr_t offset = (uintptr_t)handle - (uintptr_t)dapl_slots;

	/* One test for range and alignment, as both sizes are powers of two. */
	return !(offset & ~((DAPL_HANDLE_SLOTS - 1) * sizeof(struct dapl_slot)));
}

DAPL_INLINE struct dapl_slot *dapl_slot_of(DAT_HANDLE handle)
{
	return dapl_is_slot(handle) ? handle : NULL;
}

/* With the group's lock held: the slot's object, if it is of that kind and in that group. */
DAPL_INLINE void *dapl_slot_object(struct dapl_slot *slot, const struct dapl_group *group,
				   enum dapl_kind kind)
{
	if (unlikely(atomic_load_explicit(&slot->kind, memory_order_acquire) != kind ||
		     atomic_load_explicit(&slot->group, memory_order_relaxed) != group))
		return NULL;
	if (!slot->object)
		__builtin_unreachable();
	return slot->object;
}

/* The same for a handle, which may be wild. */
static inline void *dapl_group_lookup(const struct dapl_group *group, DAT_HANDLE handle,
				      enum dapl_kind kind)
{
	return dapl_is_slot(handle) ? dapl_slot_object(handle, group, kind) : NULL;
}

/* NULL if the handle has never been good. */
DAPL_INLINE struct dapl_group *dapl_group_of_handle(DAT_HANDLE handle)
{
	struct dapl_slot *slot = handle;

	return likely(dapl_is_slot(handle))
		       ? atomic_load_explicit(&slot->group, memory_order_acquire)
		       : NULL;
}

/* Takes the data lock of the handle's object; or returns NULL. */
DAPL_INLINE void *dapl_data_begin(DAT_HANDLE handle, enum dapl_kind kind)
{
	struct dapl_slot *slot = handle;

	for (;;) {
		struct dapl_group *group = dapl_group_of_handle(handle);
		void *object;
		bool has_moved;

		if (unlikely(!group))
			return NULL;
		dapl_group_lock(group);
		object = dapl_slot_object(slot, group, kind);
		if (likely(object))
			return object;
		has_moved = slot->group != group;
		dapl_group_unlock(group);
		if (!has_moved)
			return NULL;
	}
}

/*
 * As dapl_data_begin, but NULL also if the lock is busy, so that it makes no function call. After
 * NULL, use dapl_data_begin.
 */
DAPL_INLINE void *dapl_data_try(DAT_HANDLE handle, enum dapl_kind kind)
{
	struct dapl_group *group = dapl_group_of_handle(handle);
	void *object;

	if (unlikely(!group) || !dapl_try_lock(&group->lock))
		return NULL;
	object = dapl_slot_object(handle, group, kind);
	if (unlikely(!object))
		dapl_unlock_quietly(&group->lock);
	return object;
}

DAPL_INLINE DAT_RETURN dapl_data_leave(struct dapl_group *group, const char *function,
				       DAT_RETURN result)
{
	dapl_group_unlock(group);
	if (unlikely(result))
		dapl_log_failed_call(function, result);
	return result;
}
#define dapl_data_end(group, result) dapl_data_leave((group), __func__, (result))

static inline DAT_HANDLE dapl_handle_of(const void *object)
{
	return object ? ((const struct dapl_object *)object)->handle : DAT_HANDLE_NULL;
}

/* The IA's handle as the application knows it. */
DAT_IA_HANDLE dapl_consumer_ia_handle(const struct dapl_ia *ia);

#endif
