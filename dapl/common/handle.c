/* SPDX-License-Identifier: BSD-2-Clause */
/* The arena of handles, and the calls that work on a handle of any kind. */
#include "dapl/common/handle.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dapl/common/membership.h"

#pragma weak dats_add_handle_arena

/* A stale handle stays invalid until this many more have been freed. */
#define QUARANTINE 16384
#define ARENA_SIZE (DAPL_HANDLE_SLOTS * sizeof(struct dapl_slot))
#define NO_COUNTER DCNT_IA_ALL_COUNTERS

static_assert(sizeof(struct dapl_slot) == DATS_HANDLE_SLOT_SIZE, "the registry checks alignment");

struct dapl_slot *dapl_slots;

static struct {
	struct dapl_lock lock; /* guards the rest; taken last */
	uint32_t slots_used, free_count, oldest_free, newest_free;
	unsigned int lock_sets_used;
	bool lock_set_taken[DAPL_MAX_IAS];
} arena;

static struct dapl_locks lock_sets[DAPL_MAX_IAS];

/* No lock. */
static atomic_uint forks_under_way;
static _Atomic pid_t forking_process;

static const struct kind_facts {
	DAT_HANDLE_TYPE type;
	DAT_RETURN_SUBTYPE invalid, exhausted;
	DAT_IA_COUNTERS made, freed;
} kinds[DAPL_KIND_COUNT] = {
	[DAPL_FREE_SLOT] = { .invalid = DAT_INVALID_HANDLE1 },
	[DAPL_CR] = { DAT_HANDLE_TYPE_CR, DAT_INVALID_HANDLE_CR, DAT_RESOURCE_MEMORY, DCNT_IA_SP_CR,
		      NO_COUNTER },
	[DAPL_PSP] = { DAT_HANDLE_TYPE_PSP, DAT_INVALID_HANDLE_PSP, DAT_RESOURCE_MEMORY,
		       DCNT_IA_PSP_CREATE, DCNT_IA_PSP_FREE },
	[DAPL_RSP] = { DAT_HANDLE_TYPE_RSP, DAT_INVALID_HANDLE_RSP, DAT_RESOURCE_MEMORY,
		       DCNT_IA_RSP_CREATE, DCNT_IA_RSP_FREE },
	[DAPL_CSP] = { DAT_HANDLE_TYPE_CSP, DAT_INVALID_HANDLE_CSP, DAT_RESOURCE_MEMORY, NO_COUNTER,
		       NO_COUNTER },
	[DAPL_EP] = { DAT_HANDLE_TYPE_EP, DAT_INVALID_HANDLE_EP, DAT_RESOURCE_TEP,
		      DCNT_IA_EP_CREATE, DCNT_IA_EP_FREE },
	[DAPL_AH] = { (DAT_HANDLE_TYPE)DAT_IB_HANDLE_TYPE_EXT, DAT_INVALID_HANDLE1,
		      DAT_RESOURCE_MEMORY, NO_COUNTER, NO_COUNTER },
	[DAPL_SRQ] = { DAT_HANDLE_TYPE_SRQ, DAT_INVALID_HANDLE_SRQ, DAT_RESOURCE_SRQ,
		       DCNT_IA_SRQ_CREATE, DCNT_IA_SRQ_FREE },
	[DAPL_RMR] = { DAT_HANDLE_TYPE_RMR, DAT_INVALID_HANDLE_RMR, DAT_RESOURCE_MEMORY_REGION,
		       DCNT_IA_RMR_CREATE, DCNT_IA_RMR_FREE },
	[DAPL_LMR] = { DAT_HANDLE_TYPE_LMR, DAT_INVALID_HANDLE_LMR, DAT_RESOURCE_MEMORY_REGION,
		       DCNT_IA_LMR_CREATE, DCNT_IA_LMR_FREE },
	[DAPL_EVD] = { DAT_HANDLE_TYPE_EVD, DAT_INVALID_HANDLE1, DAT_RESOURCE_TEVD,
		       DCNT_IA_EVD_CREATE, DCNT_IA_EVD_FREE },
	[DAPL_CNO] = { DAT_HANDLE_TYPE_CNO, DAT_INVALID_HANDLE_CNO, DAT_RESOURCE_MEMORY, NO_COUNTER,
		       NO_COUNTER },
	[DAPL_PZ] = { DAT_HANDLE_TYPE_PZ, DAT_INVALID_HANDLE_PZ, DAT_RESOURCE_PROTECTION_DOMAIN,
		      DCNT_IA_PZ_CREATE, DCNT_IA_PZ_FREE },
	[DAPL_IA] = { DAT_HANDLE_TYPE_IA, DAT_INVALID_HANDLE_IA, DAT_RESOURCE_DEVICE, NO_COUNTER,
		      NO_COUNTER },
};

static void lock_arena(void)
{
	dapl_lock(&arena.lock);
}

static void unlock_arena(void)
{
	dapl_unlock(&arena.lock);
}

/*
 * No lock is held across a fork. Fork handlers that the application registered earlier run after
 * this one, and may call dat_lmr_free or wait for a thread that does.
 */
static void begin_fork(void)
{
	forking_process = getpid();
	forks_under_way++;
}

static void end_fork(void)
{
	forks_under_way--;
}

bool dapl_handles_are_parents(void)
{
	return forks_under_way && getpid() != forking_process;
}

/* The child has neither the threads nor the descriptors of its parent's IAs. */
static void invalidate_handles_in_child(void)
{
	/* Another thread may have been changing the list of free slots. */
	if (!dapl_try_lock(&arena.lock))
		arena.free_count = 0;
	for (uint32_t i = 0; i < arena.slots_used; i++)
		if (dapl_slots[i].kind != DAPL_FREE_SLOT)
			dapl_slots[i].kind = DAPL_FREE_SLOT;
	for (unsigned int i = 0; i < arena.lock_sets_used; i++) {
		dapl_locks_reset(&lock_sets[i]);
		arena.lock_set_taken[i] = false;
	}
	arena.lock = (struct dapl_lock){ 0 };
	forks_under_way = 0;
}

__attribute__((constructor)) static void watch_for_forks(void)
{
	pthread_atfork(begin_fork, end_fork, invalidate_handles_in_child);
}

bool dapl_handles_init(void)
{
	bool ready;

	lock_arena();
	if (!dapl_slots) {
		void *memory = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

		if (memory != MAP_FAILED) {
			/*
			 * The registry is told under the lock, so no thread can use a handle before
			 * it knows.
			 */
			if (dats_add_handle_arena)
				dats_add_handle_arena(memory, ARENA_SIZE);
			dapl_slots = memory;
		}
	}
	ready = dapl_slots != NULL;
	unlock_arena();
	return ready;
}

struct dapl_locks *dapl_locks_claim(void)
{
	struct dapl_locks *locks = NULL;

	lock_arena();
	for (unsigned int i = 0; i < DAPL_MAX_IAS && !locks; i++) {
		if (arena.lock_set_taken[i])
			continue;
		arena.lock_set_taken[i] = true;
		locks = &lock_sets[i];
		if (i == arena.lock_sets_used) {
			dapl_locks_reset(locks);
			arena.lock_sets_used++;
		}
	}
	unlock_arena();
	return locks;
}

void dapl_locks_release(struct dapl_locks *locks)
{
	lock_arena();
	arena.lock_set_taken[locks - lock_sets] = false;
	unlock_arena();
}

DAT_HANDLE dapl_handle_issue(struct dapl_group *group, const DAT_PROVIDER *provider,
			     enum dapl_kind kind, void *object)
{
	struct dapl_slot *slot = NULL;

	lock_arena();
	if (arena.free_count <= QUARANTINE && arena.slots_used < DAPL_HANDLE_SLOTS) {
		slot = &dapl_slots[arena.slots_used++];
	} else if (arena.free_count) {
		slot = &dapl_slots[arena.oldest_free];
		arena.oldest_free = slot->next_free;
		arena.free_count--;
	}
	unlock_arena();
	if (!slot)
		return DAT_HANDLE_NULL;
	slot->provider = provider;
	slot->group = group;
	slot->object = object;
	slot->kind = kind;
	return slot;
}

void dapl_handle_retire(DAT_HANDLE handle)
{
	struct dapl_slot *slot = handle;
	uint32_t index = (uint32_t)(slot - dapl_slots);

	slot->kind = DAPL_FREE_SLOT;
	slot->provider = &dapl_provider;
	lock_arena();
	if (arena.free_count++)
		dapl_slots[arena.newest_free].next_free = index;
	else
		arena.oldest_free = index;
	arena.newest_free = index;
	unlock_arena();
}

static DAT_COUNT limit_of(const struct dapl_ia *ia, enum dapl_kind kind)
{
	switch (kind) {
	case DAPL_CR:
		return DAPL_MAX_PENDING_REQUESTS;
	case DAPL_EP:
		return ia->attr.max_eps;
	case DAPL_SRQ:
		return ia->attr.max_srqs;
	case DAPL_RMR:
		return ia->attr.max_rmrs;
	case DAPL_LMR:
		return ia->attr.max_lmrs;
	case DAPL_EVD:
		return ia->attr.max_evds + ia->made_async_evd;
	case DAPL_PZ:
		return ia->attr.max_pzs;
	default:
		return DAPL_MAX_OBJECTS;
	}
}

static void count(struct dapl_ia *ia, DAT_IA_COUNTERS counter)
{
	if (counter != NO_COUNTER)
		dapl_ia_count(ia, counter);
}

DAT_RETURN dapl_object_add(struct dapl_ia *ia, struct dapl_object *object, enum dapl_kind kind)
{
	if (ia->closing)
		return dapl_bad_handle(DAPL_IA);
	object->ia = ia;
	object->kind = kind;
	if (!object->group)
		object->group = &ia->locks->root;
	dapl_assert_group_locked(object->group);
	dapl_assert_group_locked(&ia->locks->root);
	if (ia->counts[kind] < limit_of(ia, kind))
		object->handle = dapl_handle_issue(object->group, &dapl_provider, kind, object);
	if (!object->handle)
		return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, kinds[kind].exhausted);
	dapl_list_append(&ia->objects[kind], &object->link);
	ia->counts[kind]++;
	count(ia, kinds[kind].made);
	return DAT_SUCCESS;
}

void dapl_object_remove(struct dapl_object *object)
{
	dapl_assert_group_locked(object->group);
	dapl_assert_group_locked(&object->ia->locks->root);
	dapl_handle_retire(object->handle);
	object->handle = DAT_HANDLE_NULL;
	dapl_list_remove(&object->link);
	object->ia->counts[object->kind]--;
	count(object->ia, kinds[object->kind].freed);
}

DAT_RETURN dapl_object_publish(struct dapl_ia *ia, struct dapl_object *object, enum dapl_kind kind)
{
	struct dapl_group *group = object->group ? object->group : &ia->locks->root;
	DAT_RETURN result;

	dapl_group_lock(group);
	dapl_ia_lock_within(group);
	result = dapl_object_add(ia, object, kind);
	dapl_ia_unlock_within(group);
	dapl_group_unlock(group);
	return result;
}

void dapl_object_remove_within(struct dapl_object *object)
{
	dapl_ia_lock_within(object->group);
	dapl_object_remove(object);
	dapl_ia_unlock_within(object->group);
}

void dapl_object_withdraw(struct dapl_object *object)
{
	dapl_group_lock(object->group);
	dapl_object_remove_within(object);
	dapl_group_unlock(object->group);
}

enum dapl_kind dapl_kind_of(DAT_HANDLE handle)
{
	struct dapl_slot *slot = dapl_slot_of(handle);

	return slot ? (enum dapl_kind)slot->kind : DAPL_FREE_SLOT;
}

static bool is_guarded_by(const struct dapl_locks *locks, DAT_HANDLE handle, enum dapl_kind kind)
{
	return dapl_kind_of(handle) == kind && dapl_group_of_handle(handle)->locks == locks;
}

bool dapl_is_of_ia(const struct dapl_ia *ia, DAT_HANDLE handle, enum dapl_kind kind)
{
	return is_guarded_by(ia->locks, handle, kind);
}

static void *lookup(const struct dapl_locks *locks, DAT_HANDLE handle, enum dapl_kind kind)
{
	return is_guarded_by(locks, handle, kind) ? ((struct dapl_slot *)handle)->object : NULL;
}

void *dapl_lookup(const struct dapl_ia *ia, DAT_HANDLE handle, enum dapl_kind kind)
{
	return lookup(ia->locks, handle, kind);
}

DAT_RETURN_SUBTYPE dapl_invalid_subtype(enum dapl_kind kind)
{
	return kinds[kind].invalid;
}

void dapl_log_failed_call(const char *function, DAT_RETURN result)
{
	const char *type = "?", *subtype = "";

	if (!(dapl_log_mask & DAPL_LOG_API))
		return;
	dat_strerror(result, &type, &subtype);
	dapl_log_line(DAPL_LOG_API, "%s: %s %s", function, type, subtype);
}

void *dapl_control_begin(DAT_HANDLE handle, enum dapl_kind kind)
{
	struct dapl_group *group = dapl_group_of_handle(handle);
	struct dapl_locks *locks = group ? group->locks : NULL;
	int cancel_state;
	void *object;

	if (!locks)
		return NULL;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&locks->control);
	object = lookup(locks, handle, kind);
	if (object) {
		locks->cancel_state = cancel_state;
		return object;
	}
	pthread_mutex_unlock(&locks->control);
	pthread_setcancelstate(cancel_state, NULL);
	return NULL;
}

DAT_RETURN dapl_control_leave(struct dapl_ia *ia, const char *function, DAT_RETURN result)
{
	int cancel_state = ia->locks->cancel_state;

	dapl_pool_collect_garbage(ia);
	pthread_mutex_unlock(&ia->locks->control);
	if (result)
		dapl_log_failed_call(function, result);
	pthread_setcancelstate(cancel_state, NULL);
	return result;
}

DAT_RETURN dapl_free_object(DAT_HANDLE handle, enum dapl_kind kind,
			    void (*destroy)(struct dapl_object *object))
{
	struct dapl_object *object = dapl_control_begin(handle, kind);
	struct dapl_ia *ia;

	if (!object)
		return dapl_bad_handle(kind);
	ia = object->ia;
	destroy(object);
	return dapl_control_end(ia, DAT_SUCCESS);
}

DAT_IA_HANDLE dapl_consumer_ia_handle(const struct dapl_ia *ia)
{
	DAT_IA_HANDLE handle;

	return dats_get_ia_handle(ia->object.handle, &handle) ? ia->object.handle : handle;
}

static struct dapl_object *begin_with_any(DAT_HANDLE handle)
{
	enum dapl_kind kind = dapl_kind_of(handle);

	return kind == DAPL_FREE_SLOT ? NULL : dapl_data_begin(handle, kind);
}

DAT_RETURN dapl_set_consumer_context(DAT_HANDLE handle, DAT_CONTEXT context)
{
	struct dapl_object *object = begin_with_any(handle);

	if (!object)
		return dapl_bad_handle(DAPL_FREE_SLOT);
	object->context = context;
	return dapl_data_end(object->group, DAT_SUCCESS);
}

DAT_RETURN dapl_get_consumer_context(DAT_HANDLE handle, DAT_CONTEXT *context)
{
	struct dapl_object *object = begin_with_any(handle);

	if (!object)
		return dapl_bad_handle(DAPL_FREE_SLOT);
	if (!context)
		return dapl_data_end(object->group, dapl_bad_argument(2));
	*context = object->context;
	return dapl_data_end(object->group, DAT_SUCCESS);
}

DAT_RETURN dapl_get_handle_type(DAT_HANDLE handle, DAT_HANDLE_TYPE *type)
{
	enum dapl_kind kind = dapl_kind_of(handle);

	if (kind == DAPL_FREE_SLOT)
		return dapl_bad_handle(kind);
	if (!type)
		return dapl_bad_argument(2);
	*type = kinds[kind].type;
	return DAT_SUCCESS;
}
