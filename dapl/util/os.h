/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Descriptors and mappings that belong to the library.
 *
 * A forked child inherits none of them, so it cannot keep a connection or a port alive. Nothing
 * here calls malloc, free or a munmap that the application may have replaced, and nothing is a
 * cancellation point, so mappings are safe under the data lock. Descriptors are not: their calls
 * wait for a fork to end, and a fork handler may be waiting for that lock in dat_lmr_free.
 */
#ifndef DAPL_UTIL_OS_H
#define DAPL_UTIL_OS_H

#include <pthread.h>
#include <sys/types.h>

#include "dapl/util/base.h"

/* Runs a call that returns a new descriptor or -1, and takes ownership, with no fork in between. */
#define DAPL_OWN_FD(call) (dapl_hold_forks(), dapl_own_fd_and_allow_forks(call))

/*
 * For calls that yield descriptors in other ways. Between these two, only dapl_own_fd may be used.
 */
void dapl_hold_forks(void);
void dapl_allow_forks(void);
void dapl_own_fd(int fd);
int dapl_own_fd_and_allow_forks(int fd);

/* Gives up a descriptor that another library is about to close. */
void dapl_disown_fd(int fd);

/* Closes *fd, unless it is -1, and sets it to -1. */
void dapl_close_fd(int *fd);

#define DAPL_MAX_PASSED_FDS 32

/* Sends a message with these descriptors, which may be none, on a Unix socket. 0 or an errno value.
 */
int dapl_send_with_fds(int socket_fd, const void *data, size_t size, const int *fds, size_t count);

/*
 * Receives a message without waiting, and returns as recv does. Fills in all count descriptors,
 * with -1 for those that did not come. *truncated says whether there was no room for some that were
 * sent.
 */
ssize_t dapl_receive_with_fds(int socket_fd, void *data, size_t size, int flags, int *fds,
			      size_t count, bool *truncated);

/* Zeroed private memory that costs nothing until it is touched, or NULL. */
void *dapl_map_private(size_t size);

/* A shared mapping of part of a file, or NULL. */
void *dapl_map_shared(int fd, uint64_t offset, size_t size, bool writable);

/* Lengthens a shared mapping, perhaps moving it. On failure returns NULL and leaves it alone. */
void *dapl_map_grow(void *memory, size_t size, size_t new_size);

/* A second mapping, of any size, of the file that a shared mapping starts at; or NULL. */
void *dapl_map_again(void *memory, size_t size);

/* Gives back the whole pages in a range, which then read as zeros. */
void dapl_map_discard(void *memory, size_t size, bool shared);

/* Accepts NULL. */
void dapl_unmap(void *memory, size_t size);

/* A memory file whose size is sealed, so that a peer cannot make a mapping of it fault; or -1. */
int dapl_memfd_create(const char *name, uint64_t size);

/* A mapping of all of a new such file. On failure it returns NULL, and *fd is -1. */
void *dapl_map_new_memfd(const char *name, size_t size, int *fd);

/* Whether a descriptor from a peer is such a file, of at least this size. */
bool dapl_memfd_is_sound(int fd, uint64_t size);

/* Starts a thread that leaves signals to the application's threads. Returns 0 or an errno value. */
int dapl_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument);

/*
 * 0 if a Unix socket's peer is this user, else an errno value: EACCES for another user, or one that
 * cannot be told from others. Sets *pid, unless pid is NULL. Not under a data lock.
 */
int dapl_check_same_user(int socket_fd, pid_t *pid);

/*
 * Reads the start of a file of /proc or /sys as a string, which is empty after a failure. Returns 0
 * or an errno value. It does not wait for a fork, so it is safe under any lock. path may be text.
 */
int dapl_read_file(const char *path, char *text, size_t size);

/* False if the kernel gives no random bytes. */
bool dapl_random_bytes(void *bytes, size_t size);

#endif
