/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * From an application's handle to its provider.
 *
 * Lookups take no lock. Whatever adds or removes holds the registry's lock.
 */
#ifndef DAT_HANDLES_H
#define DAT_HANDLES_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "dat/private.h"

#define DAT_IA_MAX 1024
#define DAT_ARENA_MAX 15

/* An IA handle is a number below this, where no object lies. */
#define DAT_IA_HANDLE_LIMIT 0x10000

struct dat_ia_slot {
	_Atomic uintptr_t handle; /* 0 while the slot is free; stored last */
	_Atomic(DAT_IA_HANDLE) provider_ia;
	bool foreign;
	bool closing; /* under the registry's lock, like the owner */
	struct dat_registration *owner;
};

struct dat_arena {
	_Atomic uintptr_t base;
	_Atomic size_t size; /* 0 ends the list; stored last */
};

#pragma GCC visibility push(hidden)
extern struct dat_arena dat_arenas[DAT_ARENA_MAX + 1];
extern atomic_uint dat_foreign_ia_count;
#pragma GCC visibility pop

bool dat_arena_add(uintptr_t base, size_t size);

/* Whether dat_ia_slot_add has room. */
bool dat_ia_slot_available(void);
/* Returns the application's handle. */
DAT_IA_HANDLE dat_ia_slot_add(DAT_IA_HANDLE provider_ia, struct dat_registration *owner);
void dat_ia_slot_remove(struct dat_ia_slot *slot);
/* The slot of an open IA, or NULL. */
struct dat_ia_slot *dat_ia_slot_find(DAT_IA_HANDLE ia);

static inline bool dat_arena_holds(struct dat_arena *arena, uintptr_t address)
{
	size_t size = atomic_load_explicit(&arena->size, memory_order_acquire);

	return address - atomic_load_explicit(&arena->base, memory_order_relaxed) < size;
}

static inline bool dat_in_arena(uintptr_t address)
{
	/* Nearly every process has one provider. */
	if (__builtin_expect(dat_arena_holds(dat_arenas, address), 1))
		return true;
	for (struct dat_arena *arena = dat_arenas + 1; arena->size; arena++)
		if (dat_arena_holds(arena, address))
			return true;
	return false;
}

/* The table of a provider's object, or NULL if the handle cannot be one. */
static inline const DAT_PROVIDER *dat_object_provider(DAT_HANDLE handle)
{
	uintptr_t address = (uintptr_t)handle;

	if (__builtin_expect(dat_in_arena(address), 1)) {
		if (address % DATS_HANDLE_SLOT_SIZE != 0)
			return NULL;
	} else if (address < DAT_IA_HANDLE_LIMIT ||
		   atomic_load_explicit(&dat_foreign_ia_count, memory_order_relaxed) == 0) {
		return NULL;
	}
	return __atomic_load_n((const DAT_PROVIDER **)handle, __ATOMIC_RELAXED);
}

/* The table of an open IA, or NULL. The handle becomes the provider's. */
const DAT_PROVIDER *dat_ia_provider(DAT_IA_HANDLE *ia);

#endif
