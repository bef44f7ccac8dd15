/* SPDX-License-Identifier: BSD-2-Clause */
/* The table of open IAs, and the providers' arenas. */
#include "dat/handles.h"

struct dat_arena dat_arenas[DAT_ARENA_MAX + 1];
atomic_uint dat_foreign_ia_count;

/*
 * Handles count upward and wrap, and each has the slot that its low bits name. So a stale one stays
 * invalid until the count has gone all the way round.
 */
static struct dat_ia_slot slots[DAT_IA_MAX];
static uintptr_t last_handle;

bool dat_arena_add(uintptr_t base, size_t size)
{
	for (struct dat_arena *arena = dat_arenas; arena < dat_arenas + DAT_ARENA_MAX; arena++) {
		if (arena->size == 0) {
			arena->base = base;
			arena->size = size;
		}
		if (arena->base == base && arena->size == size)
			return true;
	}
	return false;
}

/* Returns 0 if every slot is taken. */
static uintptr_t next_handle(void)
{
	/* The count passes over 0, so slot 0 can be two rounds away. */
	for (uintptr_t step = 1; step <= (uintptr_t)2 * DAT_IA_MAX; step++) {
		uintptr_t handle = (last_handle + step) % DAT_IA_HANDLE_LIMIT;

		if (handle != 0 && slots[handle % DAT_IA_MAX].handle == 0)
			return handle;
	}
	return 0;
}

bool dat_ia_slot_available(void)
{
	return next_handle() != 0;
}

DAT_IA_HANDLE dat_ia_slot_add(DAT_IA_HANDLE provider_ia, struct dat_registration *owner)
{
	last_handle = next_handle();

	struct dat_ia_slot *slot = &slots[last_handle % DAT_IA_MAX];

	slot->provider_ia = provider_ia;
	slot->foreign = !dat_in_arena((uintptr_t)provider_ia);
	slot->closing = false;
	slot->owner = owner;
	dat_foreign_ia_count += slot->foreign;
	slot->handle = last_handle;
	return DAT_UL_TO_IA_HANDLE(last_handle);
}

void dat_ia_slot_remove(struct dat_ia_slot *slot)
{
	slot->handle = 0;
	dat_foreign_ia_count -= slot->foreign;
}

struct dat_ia_slot *dat_ia_slot_find(DAT_IA_HANDLE ia)
{
	struct dat_ia_slot *slot = &slots[(uintptr_t)ia % DAT_IA_MAX];

	return ia && slot->handle == (uintptr_t)ia ? slot : NULL;
}

/* The provider's handle, or NULL. The second look notices a slot that changed hands meanwhile. */
static DAT_IA_HANDLE to_provider(DAT_IA_HANDLE ia)
{
	struct dat_ia_slot *slot = dat_ia_slot_find(ia);
	DAT_IA_HANDLE provider_ia = slot ? slot->provider_ia : NULL;

	return dat_ia_slot_find(ia) ? provider_ia : NULL;
}

static DAT_IA_HANDLE to_application(DAT_IA_HANDLE provider_ia)
{
	for (struct dat_ia_slot *slot = slots; slot < slots + DAT_IA_MAX; slot++) {
		uintptr_t handle = slot->handle;

		if (handle != 0 && slot->provider_ia == provider_ia)
			return DAT_UL_TO_IA_HANDLE(handle);
	}
	return NULL;
}

const DAT_PROVIDER *dat_ia_provider(DAT_IA_HANDLE *ia)
{
	*ia = to_provider(*ia);
	return dat_object_provider(*ia);
}

DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE handle, DAT_IA_HANDLE *other)
{
	DAT_IA_HANDLE found = (uintptr_t)handle < DAT_IA_HANDLE_LIMIT ? to_provider(handle)
								      : to_application(handle);

	if (!found)
		return DAT_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_IA);
	if (!other)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
	*other = found;
	return DAT_SUCCESS;
}
