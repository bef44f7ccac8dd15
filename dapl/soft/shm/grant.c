/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The target's side of direct copies.
 *
 * A peer announces each copy, and the kernel reads the copy's range from shared memory when the
 * call begins. So emptying the range stops a call that is not yet made. A call that has begun ends
 * by itself, and only /proc can tell the two cases apart.
 */
#include "dapl/soft/shm/grant.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/util/os.h"
#include "dapl/util/tsan.h"

#define SWEEP_PERIOD_NS (20 * DAPL_NS_PER_MS)

enum thread_activity { OUTSIDE_COPY, MAY_BE_COPYING, NOT_KNOWN };

/*
 * Reads the start of a thread's file, and returns 0 or an errno value. The descriptor is not given
 * to DAPL_OWN_FD, which waits for a fork to end: dat_lmr_free may run in a fork handler.
 */
static int read_thread_file(pid_t pid, pid_t thread, const char *name, char *text, size_t size)
{
	long length;
	int fd;

	(void)snprintf(text, size, "/proc/%d/task/%d/%s", pid, thread, name);
	fd = (int)syscall(SYS_openat, AT_FDCWD, text, O_RDONLY | O_CLOEXEC);
	text[0] = '\0';
	if (fd < 0)
		return errno;
	length = syscall(SYS_read, fd, text, size - 1);
	text[length > 0 ? length : 0] = '\0';
	DAPL_NOTE_CLOSE(fd);
	syscall(SYS_close, fd);
	return 0;
}

/* "" if the kernel does not say, as it will not for a thread that has only just gone to sleep. */
static const char *sleeping_place(pid_t pid, pid_t thread, char *text, size_t size)
{
	return read_thread_file(pid, thread, "wchan", text, size) || text[0] == '0' ? "" : text;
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
 * the cgroup v2 freezer holds a thread, and where a signal handler usually waits.
 */
static bool is_outside_any_copy(const char *place)
{
	static const char *const places[] = { "freezer", "signal", "sigsuspend",
					      "pause",	 "futex",  "nanosleep" };

	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		if (strstr(place, places[i]))
			return true;
	return false;
}

static enum thread_activity activity_of(pid_t pid, pid_t thread)
{
	char text[192];
	int error = read_thread_file(pid, thread, "stat", text, sizeof(text));
	const char *name_end = strrchr(text, ')'), *place;

	/* With hidepid, the entry of a live thread can be missing too. */
	if (error || !name_end || !name_end[1])
		return NOT_KNOWN;
	switch (name_end[2]) {
	case 'R':
		return MAY_BE_COPYING;
	case 'D':
		/* The cgroup v1 freezer stops a thread on its way back from a system call. */
		if (has_frozen_flag(name_end))
			return OUTSIDE_COPY;
		place = sleeping_place(pid, thread, text, sizeof(text));
		return strstr(place, "refrigerator") ? OUTSIDE_COPY : MAY_BE_COPYING;
	case 'S':
		return is_outside_any_copy(sleeping_place(pid, thread, text, sizeof(text)))
			       ? OUTSIDE_COPY
			       : NOT_KNOWN;
	default:
		return OUTSIDE_COPY;
	}
}

/* A /proc that was mounted for another pid namespace shows other processes under our numbers. */
bool shm_can_see_threads(void)
{
	char self[16] = "";

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
	       strtol(self, NULL, 10) == getpid() &&
	       activity_of(getpid(), (pid_t)syscall(SYS_gettid)) == MAY_BE_COPYING;
}

/* Unlike /proc, this hides no thread. */
static bool thread_exists(pid_t pid, pid_t thread)
{
	return thread > 0 && !(syscall(SYS_tgkill, pid, thread, 0) && errno == ESRCH);
}

/* Whether the thread has ended, or its number now belongs to another program, as after an exec. */
static bool has_left_program(const struct shm_grant *grant, pid_t thread)
{
	uint64_t nonce = 0;
	const struct iovec local = { &nonce, sizeof(nonce) };
	const struct iovec remote = { dapl_pointer(grant->nonce_address), sizeof(nonce) };

	if (process_vm_readv(thread, &local, 1, &remote, 1, 0) < 0)
		return errno == ESRCH || errno == EFAULT;
	return nonce != grant->nonce;
}

/* The peer has announced a copy. True if it may be in the kernel. */
static bool stop_copy(const struct shm_grant *grant)
{
	pid_t thread = grant->theirs->copying_thread;

	__atomic_store_n(&grant->theirs->copy_range.iov_len, 0, __ATOMIC_SEQ_CST);
	/* The thread of a killed process still finishes the copy that it is in. */
	return activity_of(grant->pid, thread) != OUTSIDE_COPY &&
	       thread_exists(grant->pid, thread) &&
	       (shm_is_alive(grant->peer) || !has_left_program(grant, thread));
}

struct search {
	uint32_t key;
	DAT_EP_HANDLE ep;
	bool found;
};

/* True if any of the peers has announced a copy, whether or not the search is for that one. */
static bool search_chain(const struct shm_grant *grant, struct search *search)
{
	bool any = false;

	for (; grant; grant = grant->next) {
		uint32_t key = atomic_load(&grant->theirs->copying_key);

		any |= key != 0;
		if (key && (!search->key || key == search->key) &&
		    (!search->ep || grant->ep == search->ep))
			search->found |= stop_copy(grant);
	}
	return any;
}

/*
 * A peer announces its copy and then sees to it that its bit is set. Here the bit is cleared before
 * the look at the announcement, so one of the two sides sets it again.
 */
bool shm_stop_copies(struct shm_grants *grants, uint32_t key, DAT_EP_HANDLE ep)
{
	struct search search = { key, ep, false };
	_Atomic uint64_t *copiers = grants->page->copiers;

	for (unsigned int word = 0; word < grants->copier_words; word++) {
		if (likely(!atomic_load(&copiers[word])))
			continue;
		for (uint64_t bits = atomic_exchange(&copiers[word], 0); bits; bits &= bits - 1) {
			unsigned int bit = (unsigned int)__builtin_ctzll(bits);

			if (search_chain(grants->by_doorbell[word * 64 + bit], &search))
				atomic_fetch_or(&copiers[word], UINT64_C(1) << bit);
		}
	}
	return search.found;
}

void shm_grant_add(struct shm_grants *grants, struct shm_grant *grant)
{
	struct shm_grant **chain = &grants->by_doorbell[grant->doorbell];

	dapl_list_init(&grant->orphan_link);
	grants->copier_words =
		(unsigned int)dapl_max(grants->copier_words, grant->doorbell / 64 + 1);
	grant->next = *chain;
	*chain = grant;
}

/* The data lock is released meanwhile. */
static void discard(struct shm_grants *grants, struct shm_grant *grant)
{
	struct shm_grant **place = &grants->by_doorbell[grant->doorbell];

	while (*place != grant)
		place = &(*place)->next;
	*place = grant->next;
	dapl_list_remove(&grant->orphan_link);
	dapl_ia_unlock(grants->ia);
	dapl_unmap(grant->channel, sizeof(*grant->channel));
	dapl_unmap(grant->peer, sizeof(*grant->peer));
	free(grant);
	dapl_ia_lock(grants->ia);
}

static bool orphan_may_copy(const struct shm_grant *grant)
{
	return atomic_load(&grant->theirs->copying_key) && stop_copy(grant);
}

/* The list of orphans changes only under the control lock as well, which a timer holds. */
static void sweep_orphans(struct dapl_timer *sweep)
{
	struct shm_grants *grants = container_of(sweep, struct shm_grants, sweep);

	dapl_list_for_each (link, &grants->orphans) {
		struct shm_grant *grant = container_of(link, struct shm_grant, orphan_link);

		if (!orphan_may_copy(grant))
			discard(grants, grant);
	}
	if (!dapl_list_empty(&grants->orphans))
		dapl_timer_start(&grants->ia->reactor, sweep, SWEEP_PERIOD_NS);
}

void shm_grant_end(struct shm_grants *grants, struct shm_grant *grant)
{
	dapl_ia_lock(grants->ia);
	if (orphan_may_copy(grant)) {
		dapl_list_append(&grants->orphans, &grant->orphan_link);
		dapl_timer_start(&grants->ia->reactor, &grants->sweep, SWEEP_PERIOD_NS);
	} else {
		discard(grants, grant);
	}
	dapl_ia_unlock(grants->ia);
}

void shm_grants_init(struct shm_grants *grants, struct dapl_ia *ia, struct shm_ia_page *page)
{
	grants->ia = ia;
	grants->page = page;
	grants->sweep.expired = sweep_orphans;
	dapl_list_init(&grants->orphans);
}

void shm_grants_destroy(struct shm_grants *grants)
{
	dapl_ia_lock(grants->ia);
	dapl_timer_stop(&grants->ia->reactor, &grants->sweep);
	dapl_list_for_each (link, &grants->orphans)
		discard(grants, container_of(link, struct shm_grant, orphan_link));
	dapl_ia_unlock(grants->ia);
}
