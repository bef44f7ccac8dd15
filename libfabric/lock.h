/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The lock of a domain: a mutex that a lone caller can do without.
 *
 * Under FI_THREAD_DOMAIN the application serializes its calls, so a call has to exclude only the
 * progress thread. While that thread rests, the lock is biased towards the caller, who takes it
 * with a plain store. The thread pays instead: it ends the bias with membarrier(2), which stands
 * for the fence that the caller leaves out.
 */
#ifndef DATFI_LOCK_H
#define DATFI_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include "libfabric/base.h"

struct datfi_lock {
	atomic_bool is_biased;
	atomic_bool has_caller; /* a caller holds the lock, and not the mutex */
	bool may_be_biased;
	pthread_mutex_t mutex;
	_Atomic(pthread_t) owner; /* kept only for assertions; 0 while the lock is free */
};

void datfi_lock_init(struct datfi_lock *lock, bool calls_are_serialized);
void datfi_lock_destroy(struct datfi_lock *lock);
/* These two are for the holder. */
void datfi_lock_favour_caller(struct datfi_lock *lock);
void datfi_lock_expect_many_callers(struct datfi_lock *lock);

void datfi_lock_as_thread(struct datfi_lock *lock);
void datfi_unlock_as_thread(struct datfi_lock *lock, bool favours_caller);

#define datfi_assert_owner(lock) assert(pthread_equal((lock)->owner, pthread_self()))

DATFI_INLINE void datfi_lock_note_owner(struct datfi_lock *lock UNUSED, bool is_held UNUSED)
{
#ifndef NDEBUG
	atomic_store_explicit(&lock->owner, is_held ? pthread_self() : 0, memory_order_relaxed);
#endif
}

DATFI_INLINE bool datfi_lock_by_bias(struct datfi_lock *lock)
{
	if (unlikely(!atomic_load_explicit(&lock->is_biased, memory_order_relaxed)))
		return false;
	atomic_store_explicit(&lock->has_caller, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(atomic_load_explicit(&lock->is_biased, memory_order_acquire)))
		return true;
	atomic_store_explicit(&lock->has_caller, false, memory_order_release);
	return false;
}

DATFI_INLINE void datfi_lock_as_caller(struct datfi_lock *lock)
{
	if (!datfi_lock_by_bias(lock))
		pthread_mutex_lock(&lock->mutex);
	datfi_lock_note_owner(lock, true);
}

DATFI_INLINE void datfi_unlock_as_caller(struct datfi_lock *lock)
{
	datfi_assert_owner(lock);
	datfi_lock_note_owner(lock, false);
	if (likely(atomic_load_explicit(&lock->has_caller, memory_order_relaxed)))
		atomic_store_explicit(&lock->has_caller, false, memory_order_release);
	else
		pthread_mutex_unlock(&lock->mutex);
}

#endif
