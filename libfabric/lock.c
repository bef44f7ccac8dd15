/* SPDX-License-Identifier: BSD-2-Clause */
/* The mutex of a domain's lock, and the changes of its bias. */
#include "libfabric/lock.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The commands of membarrier(2), from Linux 4.14. Without them the lock is a plain mutex. */
#define PRIVATE_EXPEDITED (1 << 3)
#define REGISTER_PRIVATE_EXPEDITED (1 << 4)
#ifndef SYS_membarrier
#define SYS_membarrier (-1)
#endif

#define SHORTEST_PAUSE_NS 10000
#define LONGEST_PAUSE_NS 1000000
/* A mutex does not tell who holds it, but no other thread keeps it for this long. */
#define EXIT_PATIENCE_S 2

void datfi_lock_init(struct datfi_lock *lock, bool calls_are_serialized)
{
	*lock = (struct datfi_lock){
		.may_be_biased = calls_are_serialized &&
				 !syscall(SYS_membarrier, REGISTER_PRIVATE_EXPEDITED, 0, 0),
	};
	pthread_mutex_init(&lock->mutex, NULL);
}

void datfi_lock_destroy(struct datfi_lock *lock)
{
	pthread_mutex_destroy(&lock->mutex);
}

/* Only a holder of the mutex can be sure that no other thread is just ending the bias. */
void datfi_lock_favour_caller(struct datfi_lock *lock)
{
	if (!lock->holder_has_mutex || !lock->may_be_biased)
		return;
	if (!lock->favoured)
		lock->favoured = pthread_self();
	if (pthread_equal(lock->favoured, pthread_self()))
		lock->biased_to = lock->favoured;
}

void datfi_lock_expect_many_callers(struct datfi_lock *lock)
{
	lock->may_be_biased = false;
	lock->biased_to = 0;
}

/* A raw call, as that of the C library is a cancellation point and the mutex is held. */
static void pause_for(size_t duration_ns)
{
	struct timespec left = { .tv_nsec = (long)duration_ns };

	while (syscall(SYS_nanosleep, &left, &left) && errno == EINTR)
		;
}

static DATFI_NOINLINE void end_bias(struct datfi_lock *lock)
{
	/* A seccomp filter may have been installed since the registration. */
	bool lacks_barrier = atomic_exchange(&lock->biased_to, 0) &&
			     syscall(SYS_membarrier, PRIVATE_EXPEDITED, 0, 0);

	/* No processor keeps a store to itself for this long. */
	if (lacks_barrier)
		pause_for(LONGEST_PAUSE_NS);
	/* An unlock by bias wakes nobody, as looking for a sleeper would need the fence. */
	for (size_t ns = SHORTEST_PAUSE_NS; lock->has_caller;
	     ns = datfi_min(2 * ns, LONGEST_PAUSE_NS))
		pause_for(ns);
	if (lacks_barrier)
		lock->may_be_biased = false;
}

DATFI_INLINE void enter_with_mutex(struct datfi_lock *lock)
{
	pthread_t favoured = lock->biased_to;

	if (unlikely(favoured ? !pthread_equal(favoured, pthread_self()) : lock->has_caller))
		end_bias(lock);
	lock->holder_has_mutex = true;
	datfi_lock_note_owner(lock, true);
}

void datfi_lock_by_mutex(struct datfi_lock *lock)
{
	pthread_mutex_lock(&lock->mutex);
	enter_with_mutex(lock);
}

bool datfi_lock_at_exit(struct datfi_lock *lock)
{
	struct timespec deadline;

	if (lock->has_caller && pthread_equal(lock->favoured, pthread_self()))
		return false;
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += EXIT_PATIENCE_S;
	if (pthread_mutex_timedlock(&lock->mutex, &deadline))
		return false;
	enter_with_mutex(lock);
	return true;
}

void datfi_unlock_mutex(struct datfi_lock *lock, bool restores_bias)
{
	datfi_lock_note_owner(lock, false);
	lock->holder_has_mutex = false;
	if (restores_bias && lock->may_be_biased)
		lock->biased_to = lock->favoured;
	pthread_mutex_unlock(&lock->mutex);
}
