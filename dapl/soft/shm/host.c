/* SPDX-License-Identifier: BSD-2-Clause */
/* What an IA shares with all its peers on this host. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "dapl/soft/shm/shm.h"
#include "dapl/util/os.h"

void shm_warn_of(enum shm_loss loss, const char *reason)
{
	static const char *const lost[] = {
		[SHM_NO_SHARED_MEMORY] = "shared memory", [SHM_NO_DIRECT_COPY] = "direct copy"
	};
	/* A forked child is a process of its own, and warns again. */
	static _Atomic pid_t has_warned[SHM_LOSSES];
	pid_t self = getpid();

	if (atomic_exchange(&has_warned[loss], self) != self)
		dapl_log(DAPL_LOG_WARN,
			 "no %s: %s; transfers within this host may be slower (reported once)",
			 lost[loss], reason);
}

static void free_host(struct shm_host *host)
{
	dapl_unmap(host->page, sizeof(*host->page));
	dapl_close_fd(&host->page_fd);
	dapl_unmap(host, sizeof(*host));
}

void *shm_host_open(struct soft_engine *engine, char cause[DAPL_CAUSE_SIZE])
{
	const char *preloaded = getenv("LD_PRELOAD");
	struct shm_host *host;

	if (!engine->ia->settings[DAPL_SET_SOFT_SHM]) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "DAPL_SOFT_SHM is 0");
		return NULL;
	}
	host = dapl_map_private(sizeof(*host));
	if (host)
		host->page = dapl_map_new_memfd("dapl-ia", sizeof(*host->page), &host->page_fd);
	if (!host || !host->page || !dapl_random_bytes(&host->nonce, sizeof(host->nonce))) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "%s", dapl_errno_text(errno));
		shm_warn_of(SHM_NO_SHARED_MEMORY, cause);
		if (host)
			free_host(host);
		return NULL;
	}
	host->engine = engine;
	host->lane_is_taken[SHM_NO_LANE] = true;
	host->is_under_memcheck = preloaded && strstr(preloaded, "/vgpreload_memcheck");
	host->can_revoke = shm_can_see_threads();
	dapl_list_init(&host->resends);
	return host;
}

void shm_host_close(void *opened)
{
	struct shm_host *host = opened;

	dapl_timer_stop(&host->engine->ia->reactor, &host->resend_timer);
	shm_free_granted(host);
	free_host(host);
}
