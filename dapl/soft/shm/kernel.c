/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes a peer's keys, and copies under them by process_vm_writev and _readv. See also grant.c. */
#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>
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

/* gettid without a system call: Linux makes a thread's CPU clock of its complemented id. */
static pid_t this_thread(void)
{
	clockid_t clock;

	return pthread_getcpuclockid(pthread_self(), &clock) ? gettid()
							     : (pid_t)(~(unsigned int)clock >> 3);
}

/* The peer checks only the connections whose bit is set, and clears the bits of idle ones. */
static void set_copier_bit(const struct shm_conn *shm)
{
	_Atomic uint64_t *word = &shm->peer->copiers[shm->peer_doorbell / 64];
	uint64_t bit = UINT64_C(1) << shm->peer_doorbell % 64;

	if (!(atomic_load(word) & bit))
		atomic_fetch_or(word, bit);
}

/* Announces the copy, so that a peer who revokes the key either stops it or waits for it. */
static ssize_t call_kernel(struct shm_conn *shm, const struct shm_target *target,
			   const struct iovec *local, size_t count, struct iovec remote)
{
	struct shm_end *mine = shm->mine;
	ssize_t copied = 0;

	mine->copy_range = remote;
	shm_store(&mine->copying_thread, this_thread());
	atomic_store(&mine->copying_key, target->key);
	set_copier_bit(shm);
	if (shm_is_still_granted(shm, target) && shm_is_alive(shm->peer))
		copied = syscall(target->is_read ? SYS_process_vm_readv : SYS_process_vm_writev,
				 shm->peer_pid, local, count, &mine->copy_range, 1UL, 0UL);
	atomic_fetch_add_explicit(&mine->copies, 1, memory_order_relaxed);
	shm_publish(&mine->copying_key, 0);
	return copied;
}

bool shm_copy_for_peer(struct shm_conn *shm, bool reads, struct iovec local, struct shm_place place)
{
	unsigned int right = reads ? DAT_MEM_PRIV_REMOTE_READ_FLAG : DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
	struct shm_target target;

	return shm->can_copy &&
	       shm_find_target(shm, place, (uint32_t)local.iov_len, right, &target) &&
	       call_kernel(shm, &target, &local, 1,
			   (struct iovec){ dapl_pointer(target.address), local.iov_len }) ==
		       (ssize_t)local.iov_len;
}

static enum rdmap_copy copy_failed(struct shm_conn *shm, const struct shm_target *target,
				   ssize_t copied)
{
	int error = copied < 0 ? errno : 0;

	if (copied > 0 || error == EFAULT) {
		if (target->may_need_ring)
			return RDMAP_DECLINED;
		dapl_log(DAPL_LOG_ERROR,
			 "direct copy with %s: registered memory is no longer mapped",
			 DAPL_ADDRESS_TEXT(&shm->stream.conn->dat->peer));
		return RDMAP_FAULTED;
	}
	if (error && error != ENOMEM)
		set_copying(shm, warn_of_errno(error));
	return RDMAP_DECLINED;
}

/*
 * The tail has a buffer of its own, which the kernel copies in a step of its own, after the rest.
 */
enum rdmap_copy shm_copy_by_kernel(struct shm_conn *shm, const struct dapl_work *work,
				   const struct shm_target *target, uint32_t start, uint32_t length)
{
	uint32_t tail_size = shm_tail_size(work, start, length);
	struct soft_cursor cursor = soft_cursor_at(work->segments, start), tail_cursor;
	struct iovec local[DAPL_MAX_SEGMENTS + 1];
	size_t count = soft_cursor_list(&cursor, length - tail_size, local);
	uint64_t tail = 0;
	ssize_t copied;

	tail_cursor = cursor;
	if (tail_size)
		local[count++] = (struct iovec){ &tail, tail_size };
	if (work->op != DAPL_OP_READ)
		soft_cursor_gather(&cursor, tail_size, &tail);
	copied = call_kernel(shm, target, local, count,
			     (struct iovec){ dapl_pointer(target->address + start), length });
	if (copied != (ssize_t)length)
		return copy_failed(shm, target, copied);
	shm_count_way(shm, DAPL_WAY_KERNEL, length);
	if (work->op == DAPL_OP_READ)
		soft_cursor_scatter(tail_cursor, (const char *)&tail, tail_size, true);
	return RDMAP_COPIED;
}

/*
 * Only on x86 do its stores keep their order, and only
 * an aligned word is stored whole; any other tail of a write is left to the ring. On processors
 * with FSRM the kernel copies even that word with "rep movsb": whole in practice, though not by
 * promise.
 */
uint32_t shm_kernel_limit(const struct dapl_work *work, const struct shm_target *target)
{
	bool tail_is_safe = work->op == DAPL_OP_READ || work->length == 1;

#ifdef __x86_64__
	tail_is_safe |= work->length >= SOFT_TAIL_SIZE &&
			(target->address + work->length) % SOFT_TAIL_SIZE == 0;
#else
	(void)target;
#endif
	/* The end of a send has to go through the ring in any case, to complete the receive. */
	if (tail_is_safe && work->op != DAPL_OP_SEND)
		return work->length;
	return work->length < SHM_DIRECT_WAIT_SIZE ? 0 : work->length - SOFT_TAIL_SIZE;
}

/*
 * This replaces the C library's list of robust mutexes for the thread, which runs none of the
 * application's code that could hold one.
 */
void shm_hold_owner_futex(struct shm_host *host)
{
	struct robust_list_head *head = &host->robust_futexes;

	if (host->owner_link.next)
		return;
	host->owner_link.next = &head->list;
	*head = (struct robust_list_head){
		.list.next = &host->owner_link,
		.futex_offset =
			(long)((uintptr_t)&host->page->owner - (uintptr_t)&host->owner_link),
	};
	if (syscall(SYS_set_robust_list, head, sizeof(*head)))
		shm_warn_of(SHM_NO_DIRECT_COPY, "the kernel refuses robust futexes");
	else
		host->page->owner = (unsigned int)this_thread();
}
