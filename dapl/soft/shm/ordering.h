/* SPDX-License-Identifier: BSD-2-Clause */
/* The order in which two processes see each other's stores. A plain atomic call is sequential. */
#ifndef DAPL_SOFT_SHM_ORDERING_H
#define DAPL_SOFT_SHM_ORDERING_H

#include <stdatomic.h>

/* Whoever observes the word that was published also sees all that was stored before it. */
#define shm_publish(word, value) atomic_store_explicit(word, value, memory_order_release)
#define shm_observe(word) atomic_load_explicit(word, memory_order_acquire)

/* For a word that vouches for no other, or that a barrier orders. */
#define shm_store(word, value) atomic_store_explicit(word, value, memory_order_relaxed)
#define shm_load(word) atomic_load_explicit(word, memory_order_relaxed)

/*
 * Each end stores a word, passes this, and loads the other's, so at least one sees the other's
 * store. That is how no wake-up is lost, and no record goes unread past a seal.
 */
#define shm_barrier() atomic_thread_fence(memory_order_seq_cst)

/* Keeps the compiler from going back to shared memory for a copy that has been checked. */
#define shm_keep_copy(copy) __asm__("" : "+m"(copy))

#endif
