/* SPDX-License-Identifier: BSD-2-Clause */
/* Maps the peer's table of keys and its heap, and finds out whether the kernel copies for us. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "dapl/soft/shm/way.h"
#include "dapl/util/os.h"

/* The reason is NULL if copies are possible. */
static void set_copying(struct shm_conn *shm, const char *reason)
{
	struct soft_conn *conn = shm->stream.conn;

	shm->can_copy = !reason;
	shm->mine->takes_offers = !reason;
	if (reason)
		(void)snprintf(conn->fallback, sizeof(conn->fallback), "no direct copy: %s",
			       reason);
	else
		conn->fallback[0] = '\0';
	if (rdmap_is_open(&shm->stream))
		dapl_conn_describe(conn->dat, conn->link->name, conn->fallback);
}

static const char *warn(const char *reason)
{
	shm_warn_of(SHM_NO_DIRECT_COPY, reason);
	return reason;
}

/* A peer that has died is reported by its connection. */
static const char *warn_of_errno(int error)
{
	if (error == EILSEQ)
		return warn("the peer's process is not the one that connected");
	return error == ESRCH ? dapl_errno_text(error) : warn(dapl_errno_text(error));
}

void shm_stop_using_kernel(struct shm_conn *shm, int error)
{
	set_copying(shm, warn_of_errno(error));
}

/* Returns NULL, or why there are no keys. A peer that shares none has given its own warning. */
static const char *map_keys(const struct shm_conn *shm, int table_fd, bool truncated,
			    struct shm_key_table **keys)
{
	if (!shm_ia_of(shm)->settings[DAPL_SET_SOFT_DIRECT])
		return "DAPL_SOFT_DIRECT is 0";
	if (!shm->peer_pid)
		return warn("the peer is in another pid namespace");
	if (table_fd < 0 && truncated)
		return warn_of_errno(EMFILE);
	if (!dapl_memfd_is_sound(table_fd, sizeof(**keys)))
		return "the peer shares no keys";
	*keys = dapl_map_shared(table_fd, 0, sizeof(**keys), false);
	return *keys ? NULL : warn_of_errno(errno);
}

void shm_take_keys(struct shm_conn *shm, int table_fd, int heap_fd, bool truncated)
{
	size_t page = (size_t)getpagesize();
	struct shm_key_table *keys = NULL;
	const char *obstacle;
	char *heap = NULL;
	int error;

	if (shm->keys)
		return;
	obstacle = map_keys(shm, table_fd, truncated, &keys);
	/* The nonce proves the pid, and that the kernel allows the call. */
	if (!obstacle && (error = shm_check_nonce(shm, shm->peer_pid)))
		obstacle = warn_of_errno(error);
	/* One page for now. The mapping can grow later without the descriptor. */
	if (keys && dapl_memfd_is_sound(heap_fd, SHM_HEAP_SIZE))
		heap = dapl_map_shared(heap_fd, 0, page, true);
	soft_conn_lock(shm->stream.conn);
	shm->keys = keys;
	shm->heap = heap;
	shm->heap_size = page;
	shm->heap_size_when_mapped = page;
	set_copying(shm, obstacle);
	soft_conn_unlock(shm->stream.conn);
}
