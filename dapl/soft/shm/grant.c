/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The target's side of direct copies.
 *
 * A peer announces each copy, and the kernel reads the copy's range from shared memory when the
 * call begins. So emptying the range stops a call that is not yet made. A call that has begun ends
 * by itself, and only /proc can tell the two cases apart.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/soft/shm/shm.h"
#include "dapl/util/os.h"

#define THREAD_FILE_SIZE 192
#define COPY_CHECK_NS (20 * DAPL_NS_PER_MS)

/* The text is empty if the file cannot be read. */
static char *read_thread_file(pid_t pid, pid_t thread, const char *name,
			      char text[THREAD_FILE_SIZE])
{
	(void)snprintf(text, THREAD_FILE_SIZE, "/proc/%d/task/%d/%s", pid, thread, name);
	dapl_read_file(text, text, THREAD_FILE_SIZE);
	return text;
}

/* The kernel's flag for a frozen thread, up to Linux 6.0. */
static bool has_frozen_flag(const char *after_name)
{
	const unsigned long pf_frozen = 0x10000;
	const char *field = after_name;

	/* The flags are the seventh field after the name. */
	for (int i = 0; i < 7 && field; i++)
		field = strchr(field + 1, ' ');
	return field && (strtoul(field, NULL, 10) & pf_frozen);
}

/*
 * A copy can sleep interruptibly too, on a fault that userfaultfd or FUSE serves. These are where
 * the cgroup v2 freezer holds a thread, and where a signal handler usually waits. The kernel gives
 * "0" for a thread that has only just gone to sleep.
 */
static bool is_safe_place(const char *place)
{
	static const char *const places[] = { "freezer", "signal", "sigsuspend",
					      "pause",	 "futex",  "nanosleep" };

	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		if (strstr(place, places[i]))
			return true;
	return false;
}

static bool is_outside_any_copy(pid_t pid, pid_t thread)
{
	char text[THREAD_FILE_SIZE];
	const char *name_end = strrchr(read_thread_file(pid, thread, "stat", text), ')');

	/* With hidepid, the entry of a live thread can be missing too. */
	if (!name_end || !name_end[1])
		return false;
	/* The cgroup v1 freezer stops a thread on its way back from a system call. */
	if (name_end[2] == 'D')
		return has_frozen_flag(name_end) ||
		       strstr(read_thread_file(pid, thread, "wchan", text), "refrigerator");
	if (name_end[2] == 'S')
		return is_safe_place(read_thread_file(pid, thread, "wchan", text));
	return name_end[2] != 'R';
}

/* A /proc that was mounted for another pid namespace shows other processes under our numbers. */
bool shm_can_see_threads(void)
{
	char self[16] = "", text[THREAD_FILE_SIZE];

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
	       strtol(self, NULL, 10) == getpid() &&
	       strstr(read_thread_file(getpid(), gettid(), "stat", text), ") R");
}

/* Unlike /proc, this hides no thread. */
static bool thread_exists(pid_t pid, pid_t thread)
{
	return thread > 0 && !(syscall(SYS_tgkill, pid, thread, 0) && errno == ESRCH);
}

int shm_check_nonce(const struct shm_conn *shm, pid_t pid)
{
	uint64_t nonce = 0;
	const struct iovec local = { &nonce, sizeof(nonce) };
	const struct iovec remote = { dapl_pointer(shm->peer_nonce_address), sizeof(nonce) };

	if (process_vm_readv(pid, &local, 1, &remote, 1, 0) < 0)
		return errno;
	return nonce == shm->peer_nonce ? 0 : EILSEQ;
}

/* Whether the thread has ended, or its number now belongs to another program, as after an exec. */
static bool has_left_program(const struct shm_conn *shm, pid_t thread)
{
	int error = shm_check_nonce(shm, thread);

	return error == ESRCH || error == EFAULT || error == EILSEQ;
}

/* The peer has announced a copy. True if it may be in the kernel. */
static bool stop_copy(const struct shm_conn *shm)
{
	pid_t thread = shm->theirs->copying_thread;

	__atomic_store_n(&shm->theirs->copy_range.iov_len, 0, __ATOMIC_SEQ_CST);
	/* The thread of a killed process still finishes the copy that it is in. */
	return !is_outside_any_copy(shm->peer_pid, thread) &&
	       thread_exists(shm->peer_pid, thread) &&
	       (shm_is_alive(shm->peer) || !has_left_program(shm, thread));
}

/* The same for the peers on one doorbell. Sets the bit again if any has announced a copy. */
static bool stop_copies_of(struct shm_host *host, unsigned int doorbell, uint32_t key,
			   DAT_EP_HANDLE ep)
{
	const struct shm_conn *shm;
	bool may_copy = false;

	LIST_FOREACH (shm, &host->granted[doorbell], granted_link) {
		uint32_t copying_key = atomic_load(&shm->theirs->copying_key);

		if (!copying_key)
			continue;
		atomic_fetch_or(&host->page->copiers[doorbell / 64], UINT64_C(1) << doorbell % 64);
		if ((!key || copying_key == key) && (!ep || shm->granted_ep == ep))
			may_copy |= stop_copy(shm);
	}
	return may_copy;
}

/*
 * A peer announces its copy and then sees to it that its bit is set. Here the bit is cleared before
 * the announcement is read, so one of the two sides sets it again.
 */
bool shm_stop_copies(struct shm_host *host, uint32_t key, DAT_EP_HANDLE ep)
{
	_Atomic uint64_t *copiers = host->page->copiers;
	bool may_copy = false;

	for (unsigned int word = 0; word < host->copier_words; word++) {
		if (likely(!atomic_load(&copiers[word])))
			continue;
		for (uint64_t bits = atomic_exchange(&copiers[word], 0); bits; bits &= bits - 1)
			may_copy |= stop_copies_of(
				host, word * 64 + (unsigned int)__builtin_ctzll(bits), key, ep);
	}
	return may_copy;
}

void shm_grant(struct shm_conn *shm)
{
	struct shm_host *host = shm->host;

	dapl_ia_lock(host->engine->ia);
	shm->granted_ep = shm->stream.conn->dat->ep->object.handle;
	host->copier_words = (unsigned int)dapl_max(host->copier_words, shm->doorbell / 64 + 1);
	LIST_INSERT_HEAD(&host->granted[shm->doorbell], shm, granted_link);
	dapl_ia_unlock(host->engine->ia);
}

/* The IA's lock, which is released meanwhile. */
static void free_wire(struct shm_conn *shm)
{
	struct dapl_ia *ia = shm_ia_of(shm);

	if (shm->granted_ep)
		LIST_REMOVE(shm, granted_link);
	dapl_timer_stop(&ia->reactor, &shm->copy_check);
	dapl_ia_unlock(ia);
	dapl_unmap(shm->channel, sizeof(*shm->channel));
	dapl_unmap(shm->peer, sizeof(*shm->peer));
	free(shm);
	dapl_ia_lock(ia);
}

static void free_unless_copying(struct dapl_timer *copy_check)
{
	struct shm_conn *shm = container_of(copy_check, struct shm_conn, copy_check);

	if (shm->granted_ep && atomic_load(&shm->theirs->copying_key) && stop_copy(shm))
		dapl_timer_start(&shm_ia_of(shm)->reactor, copy_check, COPY_CHECK_NS);
	else
		free_wire(shm);
}

void shm_free_when_safe(struct shm_conn *shm)
{
	struct dapl_ia *ia = shm_ia_of(shm);

	dapl_ia_lock(ia);
	shm->copy_check.expired = free_unless_copying;
	free_unless_copying(&shm->copy_check);
	dapl_ia_unlock(ia);
}

void shm_free_granted(struct shm_host *host)
{
	dapl_ia_lock(host->engine->ia);
	for (unsigned int doorbell = 0; doorbell < host->copier_words * 64; doorbell++)
		for (struct shm_conn *shm = LIST_FIRST(&host->granted[doorbell]), *next; shm;
		     shm = next) {
			next = LIST_NEXT(shm, granted_link);
			free_wire(shm);
		}
	dapl_ia_unlock(host->engine->ia);
}
