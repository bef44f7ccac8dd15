/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The lock of a domain: a mutex that one thread of the application can do without.
 *
 * While the progress thread rests, the lock is biased towards the thread that polls, which takes it
 * with a plain store. Any other thread pays instead: it ends the bias with membarrier(2), which
 * stands for the fence that the favoured thread leaves out. FI_THREAD_DOMAIN only makes that rare,
 * as any thread may make a control call, such as fi_mr_reg, at any time.
 */
#ifndef DATFI_LOCK_H
#define DATFI_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include "libfabric/base.h"

struct datfi_lock {
	_Atomic(pthread_t) biased_to; /* the favoured thread, or 0 */
	atomic_bool has_caller;	      /* that thread holds the lock by its bias, or is trying to */
	/* The lock guards these three. */
	bool holder_has_mutex;
	bool may_be_biased;
	/* It never changes, as a late try by a former one would clear has_caller under the next. */
	pthread_t favoured;
	pthread_mutex_t mutex;
	_Atomic(pthread_t) owner; /* kept only for assertions; 0 while the lock is free */
};

void datfi_lock_init(struct datfi_lock *lock, bool calls_are_serialized);
void datfi_lock_destroy(struct datfi_lock *lock);
void datfi_lock_by_mutex(struct datfi_lock *lock);
/* False if this thread seems to hold the lock, as when a signal handler calls exit amid a call. */
bool datfi_lock_at_exit(struct datfi_lock *lock);
/* These three are for the holder. The first thread that asks for the bias is the one to get it. */
void datfi_lock_favour_caller(struct datfi_lock *lock);
void datfi_lock_expect_many_callers(struct datfi_lock *lock);
void datfi_unlock_mutex(struct datfi_lock *lock, bool restores_bias);

#define datfi_assert_owner(lock) assert(pthread_equal((lock)->owner, pthread_self()))

DATFI_INLINE void datfi_lock_note_owner(struct datfi_lock *lock UNUSED, bool is_held UNUSED)
{
#ifndef NDEBUG
	atomic_store_explicit(&lock->owner, is_held ? pthread_self() : 0, memory_order_relaxed);
#endif
}

DATFI_INLINE bool datfi_lock_by_bias(struct datfi_lock *lock)
{
	pthread_t favoured = atomic_load_explicit(&lock->biased_to, memory_order_relaxed);

	if (unlikely(!favoured || !pthread_equal(favoured, pthread_self())))
		return false;
	atomic_store_explicit(&lock->has_caller, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(atomic_load_explicit(&lock->biased_to, memory_order_acquire))) {
		datfi_lock_note_owner(lock, true);
		return true;
	}
	atomic_store_explicit(&lock->has_caller, false, memory_order_release);
	return false;
}

DATFI_INLINE void datfi_lock_as_caller(struct datfi_lock *lock)
{
	if (!datfi_lock_by_bias(lock))
		datfi_lock_by_mutex(lock);
}

DATFI_INLINE void datfi_unlock_as_caller(struct datfi_lock *lock)
{
	datfi_assert_owner(lock);
	if (unlikely(lock->holder_has_mutex)) {
		datfi_unlock_mutex(lock, false);
		return;
	}
	datfi_lock_note_owner(lock, false);
	atomic_store_explicit(&lock->has_caller, false, memory_order_release);
}

#endif
