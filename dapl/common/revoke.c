/* SPDX-License-Identifier: BSD-2-Clause */
/* Waiting for the copies that peers have begun, with no lock that another call needs. */
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/common/internal.h"

#define SHORTEST_PAUSE_NS (20 * DAPL_NS_PER_US)
#define LONGEST_PAUSE_NS (10 * DAPL_NS_PER_MS)

enum outcome { NO_COPY, ASK_AGAIN, OUT_OF_TIME };

/* Data lock. *start_ns is 0 at first. */
static enum outcome stop_copies(struct dapl_object *object, uint64_t *start_ns)
{
	uint64_t waited_ns = *start_ns ? dapl_now_ns() - *start_ns : 0;

	if (likely(!dapl_ops.stop_copies(object)))
		return NO_COPY;
	if (!*start_ns)
		*start_ns = dapl_now_ns();
	if (waited_ns < dapl_setting_ns(object->ia, DAPL_SET_REVOKE_TIMEOUT_MS))
		return ASK_AGAIN;
	dapl_log(DAPL_LOG_ERROR,
		 "a peer on this host is stuck in a copy to or from registered memory, "
		 "which it may yet finish (DAPL_REVOKE_TIMEOUT_MS)");
	return OUT_OF_TIME;
}

/*
 * Nothing signals the end of a peer's copy, so this sleeps between checks. It makes the system call
 * directly, because nanosleep is a cancellation point.
 */
static void pause_briefly(uint64_t start_ns)
{
	uint64_t pause_ns = dapl_max((dapl_now_ns() - start_ns) / 4, SHORTEST_PAUSE_NS);
	const struct timespec pause = { .tv_nsec = (long)dapl_min(pause_ns, LONGEST_PAUSE_NS) };

	syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &pause, NULL);
}

void *dapl_revocation_begin(DAT_HANDLE handle, enum dapl_kind kind, DAT_RETURN *result)
{
	struct dapl_object *object;
	uint64_t start_ns = 0;

	/* Another thread may free the object during a pause, so each round starts at the handle. */
	while ((object = dapl_data_begin(handle, kind))) {
		enum outcome outcome = stop_copies(object, &start_ns);

		if (likely(outcome == NO_COPY))
			return object;
		dapl_data_end(object->group, DAT_SUCCESS);
		if (outcome == OUT_OF_TIME) {
			*result = DAPL_ERROR(DAT_TIMEOUT_EXPIRED, DAT_NO_SUBTYPE);
			return NULL;
		}
		pause_briefly(start_ns);
	}
	*result = dapl_bad_handle(kind);
	return NULL;
}

DAT_RETURN dapl_ep_await_copies(DAT_EP_HANDLE handle)
{
	DAT_RETURN result = DAT_SUCCESS;
	struct dapl_ep *ep = dapl_revocation_begin(handle, DAPL_EP, &result);

	return ep ? dapl_data_end(ep->object.group, DAT_SUCCESS) : result;
}

void dapl_ia_await_copies(struct dapl_ia *ia)
{
	uint64_t start_ns = 0;

	dapl_ia_lock(ia);
	while (stop_copies(&ia->object, &start_ns) == ASK_AGAIN) {
		dapl_ia_unlock(ia);
		pause_briefly(start_ns);
		dapl_ia_lock(ia);
	}
	dapl_ia_unlock(ia);
}
