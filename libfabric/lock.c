/* SPDX-License-Identifier: BSD-2-Clause */
/* The progress thread's side of a domain's lock, and the changes of its bias. */
#include "libfabric/lock.h"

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

/* Only a holder of the mutex can be sure that the thread is not just ending the bias. */
void datfi_lock_favour_caller(struct datfi_lock *lock)
{
	if (!lock->has_caller)
		lock->is_biased = lock->may_be_biased;
}

void datfi_lock_expect_many_callers(struct datfi_lock *lock)
{
	lock->may_be_biased = false;
	lock->is_biased = false;
}

void datfi_lock_as_thread(struct datfi_lock *lock)
{
	struct timespec pause = { .tv_nsec = SHORTEST_PAUSE_NS };

	pthread_mutex_lock(&lock->mutex);
	if (atomic_exchange(&lock->is_biased, false))
		syscall(SYS_membarrier, PRIVATE_EXPEDITED, 0, 0);
	/* A caller's unlock wakes nobody, as looking for a sleeper would need the fence. */
	while (lock->has_caller) {
		nanosleep(&pause, NULL);
		pause.tv_nsec = (long)datfi_min(2 * (size_t)pause.tv_nsec, LONGEST_PAUSE_NS);
	}
	datfi_lock_note_owner(lock, true);
}

void datfi_unlock_as_thread(struct datfi_lock *lock, bool favours_caller)
{
	datfi_lock_note_owner(lock, false);
	if (favours_caller)
		datfi_lock_favour_caller(lock);
	pthread_mutex_unlock(&lock->mutex);
}
