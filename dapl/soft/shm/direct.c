/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writes and reads that reach a peer's memory without its help.
 *
 * The checks here only choose the way: whatever fails them goes through the ring, where the peer
 * gives the verdict. They catch mistakes, as processes of one user can reach each other anyway.
 */
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/soft/shm/offer.h"
#include "dapl/util/os.h"

/* A lock is held meanwhile, so after this much other connections and threads get their turn. */
#define BYTES_PER_TURN SHM_DIRECT_CHUNK_SIZE
/* A poster may not call again for long, so it waits this long for the peer's half at once. */
#define PATIENCE_FOR_HALF_NS (50 * DAPL_NS_PER_US)
#define HEAP_WINDOW_STEP (UINT64_C(64) << 20)
/* The page tables for this much of the peer's heap take 2 MiB. */
#define HEAP_WINDOW_RENEWAL (UINT64_C(1) << 30)

/* A request's remote range, as the peer's table describes it. */
struct target {
	const struct shm_key *slot;
	uint64_t memory, heap_offset;
	uint32_t key;
	bool is_read, may_need_ring;
};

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
	return error == ESRCH ? dapl_errno_text(error) : warn(dapl_errno_text(error));
}

/* Returns NULL, or why not. The nonce proves the pid, and that the kernel allows the call. */
static const char *prove_peer(const struct shm_conn *shm)
{
	uint64_t nonce = 0;
	const struct iovec local = { &nonce, sizeof(nonce) };
	const struct iovec remote = { dapl_pointer(shm->peer_nonce_address), sizeof(nonce) };

	if (process_vm_readv(shm->peer_pid, &local, 1, &remote, 1, 0) < 0)
		return warn_of_errno(errno);
	if (nonce != shm->peer_nonce)
		return warn("the peer's process is not the one that connected");
	return NULL;
}

/* Returns NULL, or why there are no keys. A peer that shares none has given its own warning. */
static const char *map_keys(const struct shm_conn *shm, int table_fd, bool truncated,
			    struct shm_key_table **keys)
{
	if (!shm->host->engine->ia->settings[DAPL_SET_SOFT_DIRECT])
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

	if (shm->keys)
		return;
	obstacle = map_keys(shm, table_fd, truncated, &keys);
	if (!obstacle)
		obstacle = prove_peer(shm);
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

DAPL_INLINE bool still_granted(const struct shm_conn *shm, const struct target *target)
{
	return atomic_load(&target->slot->key) == target->key && !atomic_load(&shm->theirs->sealed);
}

DAPL_INLINE const struct shm_key *find_slot(const struct shm_conn *shm, uint32_t key)
{
	return shm->keys && key ? shm_key_find(shm->keys, key, key) : NULL;
}

DAPL_INLINE bool find_range(const struct shm_conn *shm, const struct shm_key *slot, bool is_read,
			    struct shm_place place, uint32_t length, struct target *target)
{
	unsigned int right =
		is_read ? DAT_MEM_PRIV_REMOTE_READ_FLAG : DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
	unsigned int rights = slot->rights;
	uint64_t base = slot->base, heap_offset = slot->heap_offset;

	if (dapl_check_range(rights, base, slot->length, right, place.address, length))
		return false;
	*target = (struct target){
		.slot = slot,
		.memory = slot->memory + (place.address - base),
		.heap_offset = heap_offset < SHM_HEAP_SIZE ? heap_offset + (place.address - base)
							   : SHM_NOT_IN_HEAP,
		.key = place.key,
		.is_read = is_read,
		.may_need_ring = rights & SHM_KEY_MAY_NEED_RING,
	};
	return still_granted(shm, target);
}

DAPL_INLINE bool find_target(const struct shm_conn *shm, const struct dapl_work *work,
			     const struct shm_key *slot, struct target *target)
{
	return find_range(shm, slot, work->op == DAPL_OP_READ,
			  (struct shm_place){ work->remote_address, work->remote_key },
			  work->length, target);
}

/*
 * The peer never reuses an offset, and what it frees leaves empty page tables in our window. Only
 * unmapping frees those, so now and then the window is mapped anew.
 */
static char *renew_heap(struct shm_conn *shm, size_t size)
{
	char *heap = size - shm->heap_size_when_mapped >= HEAP_WINDOW_RENEWAL
			     ? dapl_map_again(shm->heap, size)
			     : NULL;

	if (heap) {
		dapl_unmap(shm->heap, shm->heap_size);
		shm->heap_size_when_mapped = size;
	}
	return heap;
}

static bool widen_heap(struct shm_conn *shm, uint64_t end)
{
	size_t size = (size_t)dapl_round_up(end, HEAP_WINDOW_STEP);
	char *heap;

	if (size < end)
		return false;
	heap = renew_heap(shm, size);
	if (!heap)
		heap = dapl_map_grow(shm->heap, shm->heap_size, size);
	if (!heap)
		return false;
	shm->heap = heap;
	shm->heap_size = size;
	return true;
}

DAPL_INLINE bool is_mapped(struct shm_conn *shm, const struct target *target, uint32_t length)
{
	return shm->heap && dapl_range_holds(0, SHM_HEAP_SIZE, target->heap_offset, length) &&
	       (target->heap_offset + length <= shm->heap_size ||
		widen_heap(shm, target->heap_offset + length));
}

DAPL_INLINE uint32_t tail_size_of(const struct dapl_work *work, uint32_t start, uint32_t length)
{
	return start + length == work->length ? (uint32_t)dapl_min(length, SOFT_TAIL_SIZE) : 0;
}

DAPL_INLINE enum rdmap_shortcut copy_mapped(struct shm_conn *shm, const struct dapl_work *work,
					    const struct target *target, uint32_t start,
					    uint32_t length)
{
	struct soft_cursor cursor = soft_cursor_at(work->segments, start);
	char *remote = shm->heap + target->heap_offset + start;
	uint32_t body = length - tail_size_of(work, start, length);
	char tail[SOFT_TAIL_SIZE];

	if (work->op != DAPL_OP_READ) {
		soft_cursor_gather(&cursor, body, remote);
		soft_cursor_gather(&cursor, length - body, tail);
		soft_store_in_order(remote + body, tail, length - body);
		return RDMAP_COPIED;
	}
	soft_cursor_scatter(cursor, remote, body, false);
	memcpy(tail, remote + body, length - body);
	/* Memory that was freed meanwhile has read as zeros. */
	atomic_thread_fence(memory_order_acquire);
	if (!still_granted(shm, target))
		return RDMAP_DECLINED;
	soft_cursor_scatter(soft_cursor_at(work->segments, start + body), tail, length - body,
			    true);
	return RDMAP_COPIED;
}

/* gettid without a system call: Linux makes a thread's CPU clock of its complemented id. */
static pid_t this_thread(void)
{
	clockid_t clock;

	return pthread_getcpuclockid(pthread_self(), &clock) ? gettid()
							     : (pid_t)(~(unsigned int)clock >> 3);
}

/* The peer looks only at connections whose bit is set, and clears the bits of idle ones. */
static void set_copier_bit(const struct shm_conn *shm)
{
	_Atomic uint64_t *word = &shm->peer->copiers[shm->peer_bell / 64];
	uint64_t bit = UINT64_C(1) << shm->peer_bell % 64;

	if (!(atomic_load(word) & bit))
		atomic_fetch_or(word, bit);
}

/* Announces the copy, so that a peer who revokes the key either stops it or waits for it. */
static ssize_t call_kernel(struct shm_conn *shm, const struct target *target,
			   const struct iovec *local, size_t count, struct iovec remote)
{
	struct shm_end *mine = shm->mine;
	ssize_t copied = 0;

	mine->copy_range = remote;
	atomic_store_explicit(&mine->copying_thread, this_thread(), memory_order_relaxed);
	atomic_store(&mine->copying_key, target->key);
	set_copier_bit(shm);
	if (still_granted(shm, target) && shm_is_alive(shm->peer))
		copied = syscall(target->is_read ? SYS_process_vm_readv : SYS_process_vm_writev,
				 shm->peer_pid, local, count, &mine->copy_range, 1UL, 0UL);
	atomic_fetch_add_explicit(&mine->copies, 1, memory_order_relaxed);
	atomic_store_explicit(&mine->copying_key, 0, memory_order_release);
	return copied;
}

bool shm_copy_for_peer(struct shm_conn *shm, bool reads, struct iovec local, struct shm_place place)
{
	const struct shm_key *slot = shm->can_copy ? find_slot(shm, place.key) : NULL;
	struct target target;

	return slot && find_range(shm, slot, reads, place, (uint32_t)local.iov_len, &target) &&
	       call_kernel(shm, &target, &local, 1,
			   (struct iovec){ dapl_pointer(target.memory), local.iov_len }) ==
		       (ssize_t)local.iov_len;
}

static enum rdmap_shortcut copy_failed(struct shm_conn *shm, const struct target *target,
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
static enum rdmap_shortcut copy_by_kernel(struct shm_conn *shm, const struct dapl_work *work,
					  const struct target *target, uint32_t start,
					  uint32_t length)
{
	uint32_t tail_size = tail_size_of(work, start, length);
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
			     (struct iovec){ dapl_pointer(target->memory + start), length });
	if (copied != (ssize_t)length)
		return copy_failed(shm, target, copied);
	if (work->op == DAPL_OP_READ)
		soft_cursor_scatter(tail_cursor, (const char *)&tail, tail_size, true);
	return RDMAP_COPIED;
}

/*
 * How much of a request the kernel may copy. Only on x86 do its stores keep their order, and only
 * an aligned word is stored whole; any other tail of a write is left to the ring. On processors
 * with FSRM the kernel copies even that word with "rep movsb": whole in practice, though not by
 * promise.
 */
static uint32_t kernel_share(const struct dapl_work *work, const struct target *target)
{
	bool tail_is_safe = work->op == DAPL_OP_READ || work->length == 1;

#ifdef __x86_64__
	tail_is_safe |= work->length >= SOFT_TAIL_SIZE &&
			(target->memory + work->length) % SOFT_TAIL_SIZE == 0;
#else
	(void)target;
#endif
	/* The end of a send has to go through the ring in any case, to complete the receive. */
	if (tail_is_safe && work->op != DAPL_OP_SEND)
		return work->length;
	return work->length < SHM_DIRECT_WAIT_SIZE ? 0 : work->length - SOFT_TAIL_SIZE;
}

/* A short request may be copied outside any turn, and so is not charged to one. */
DAPL_INLINE bool fits_in_turn(struct shm_conn *shm, const struct dapl_work *work, uint32_t length)
{
	if (work->length <= SHM_INLINE_MAX)
		return true;
	if (shm->copied_this_turn >= BYTES_PER_TURN)
		return false;
	shm->copied_this_turn += length;
	return true;
}

/* Whatever the peer does not copy of its half is left for the next piece. */
static enum rdmap_shortcut copy_with_peer(struct shm_conn *shm, const struct dapl_work *work,
					  const struct target *target, uint32_t *done,
					  uint32_t length)
{
	uint32_t own = (uint32_t)dapl_round_up(length / 2, DAPL_CACHE_LINE);
	uint32_t rest = (uint32_t)dapl_min(length, work->length - SOFT_TAIL_SIZE - *done) - own;
	bool is_timed = !*done && work->length > SHM_BULK_SIZE;
	uint64_t start_ns = is_timed ? dapl_now_ns() : 0;
	enum rdmap_shortcut outcome;
	bool is_settled;

	shm->pace.transfers += is_timed;
	shm_offer_copy(shm, work, *done + own, rest);
	outcome = copy_by_kernel(shm, work, target, *done, own);
	if (outcome == RDMAP_COPIED)
		*done += own;
	is_settled = shm_settle_copy(shm, work, done, PATIENCE_FOR_HALF_NS);
	if (is_timed && (!is_settled || *done > own))
		shm->pace.of_shared_copy =
			shm_pace_after(shm->pace.of_shared_copy, dapl_now_ns() - start_ns, length);
	/* The work cannot end, even in a failure, while the peer is copying its memory. */
	if (!is_settled)
		return RDMAP_LATER;
	/* To a peer that polls, the tail of a write is quicker through the ring. */
	return work->length - *done == SOFT_TAIL_SIZE && shm_peer_polls(shm) ? RDMAP_DECLINED
									     : outcome;
}

DAPL_INLINE enum rdmap_shortcut copy_in_chunks(struct shm_conn *shm, const struct dapl_work *work,
					       const struct target *target, bool mapped,
					       uint32_t *done)
{
	uint32_t share = mapped ? work->length : kernel_share(work, target);
	enum rdmap_shortcut outcome = RDMAP_COPIED;

	while (*done < share && outcome == RDMAP_COPIED) {
		uint32_t length = soft_piece_length(share - *done, SHM_DIRECT_CHUNK_SIZE);
		bool is_shared = !mapped && shm_peer_could_help(shm, work, work->length - *done);

		if (!fits_in_turn(shm, work, is_shared ? length / 2 : length)) {
			shm_kick(shm);
			return RDMAP_LATER;
		}
		if (is_shared) {
			outcome = copy_with_peer(shm, work, target, done, length);
			continue;
		}
		if (length == SHM_DIRECT_CHUNK_SIZE && shm->copies_until_waking)
			shm->copies_until_waking--;
		outcome = mapped ? copy_mapped(shm, work, target, *done, length)
				 : copy_by_kernel(shm, work, target, *done, length);
		if (outcome == RDMAP_COPIED)
			*done += length;
	}
	return outcome == RDMAP_COPIED && *done < work->length ? RDMAP_DECLINED : outcome;
}

DAPL_NOINLINE bool shm_shares_our_cpu(const struct shm_conn *shm)
{
	int cpu = sched_getcpu();

	return cpu >= 0 && atomic_load_explicit(&shm->peer_board->cpu, memory_order_relaxed) ==
				   (unsigned int)cpu + 1;
}

/*
 * A peer that polls is quicker through the ring, with no system call and two cores at work, unless
 * it can copy half directly. But if it has to wait for our core, the ring costs two copies in a
 * row, and a read two context switches. A read that has begun would have to start again.
 */
DAPL_INLINE bool kernel_is_of_use(const struct shm_conn *shm, const struct dapl_work *work,
				  uint32_t done)
{
	bool is_read = work->op == DAPL_OP_READ;

	if (!shm->can_copy)
		return false;
	if ((work->flags & DAT_DAPL_COMPLETION_DIRECT_FLAG) || !shm_peer_polls(shm) ||
	    (is_read && done))
		return true;
	return (is_read || work->length >= SHM_DIRECT_WAIT_SIZE) &&
	       (shm_shares_our_cpu(shm) || shm_peer_could_help(shm, work, work->length - done));
}

static enum rdmap_shortcut wait_until_drained(struct shm_conn *shm)
{
	shm->needs_room = true;
	return RDMAP_LATER;
}

static DAPL_NOINLINE enum rdmap_shortcut copy_directly(struct shm_conn *shm, struct dapl_work *work,
						       uint32_t *done, const struct shm_key *slot)
{
	struct target target;
	bool mapped;

	if (!find_target(shm, work, slot, &target) || !shm_is_alive(shm->peer))
		return RDMAP_DECLINED;
	/* Only a copy by the kernel can be stopped, as it must be before a receive is flushed. */
	mapped = work->op != DAPL_OP_SEND && is_mapped(shm, &target, work->length);
	if (!mapped && !kernel_is_of_use(shm, work, *done))
		return RDMAP_DECLINED;
	if (!mapped && !*done && work->op != DAPL_OP_SEND && shm_ring_beats_sharing(shm, work))
		return RDMAP_DECLINED;
	if (*done || shm_is_drained(shm))
		return copy_in_chunks(shm, work, &target, mapped, done);
	return work->length < SHM_DIRECT_WAIT_SIZE ? RDMAP_DECLINED : wait_until_drained(shm);
}

/* Whatever goes wrong, the rest of the send takes the ring, and the receiver judges it. */
static DAPL_NOINLINE enum rdmap_shortcut send_directly(struct shm_conn *shm, struct dapl_work *work,
						       uint32_t *done)
{
	const struct shm_key *slot;

	if (!shm->send_has_receive && shm->offered.kind != SHM_FILL_RECEIVE) {
		if (!shm_peer_takes_offers(shm) || !shm_peer_polls(shm) ||
		    !kernel_is_of_use(shm, work, 0) || shm_ring_beats_sharing(shm, work))
			return RDMAP_DECLINED;
		if (!shm_is_drained(shm))
			return wait_until_drained(shm);
	}
	if (!shm->send_has_receive && !shm_ask_for_receive(shm, work))
		return RDMAP_LATER;
	slot = shm->send_has_receive ? find_slot(shm, work->remote_key) : NULL;
	if (slot && copy_directly(shm, work, done, slot) == RDMAP_LATER)
		return RDMAP_LATER;
	shm->send_has_receive = false;
	return RDMAP_DECLINED;
}

/* A short write to memory that is mapped already takes no loop and no call. */
DAPL_INLINE bool store_short(const struct shm_conn *shm, const struct dapl_work *work,
			     const struct shm_key *slot)
{
	struct target target;

	if (work->length > SOFT_SHORT_COPY || work->op == DAPL_OP_READ ||
	    work->segment_count != 1 || !shm->heap || !find_target(shm, work, slot, &target) ||
	    !shm_is_alive(shm->peer) ||
	    !dapl_range_holds(0, shm->heap_size, target.heap_offset, work->length) ||
	    !shm_was_drained(shm))
		return false;
	soft_place_short(shm->heap + target.heap_offset, dapl_pointer(work->segments[0].address),
			 work->length);
	return true;
}

/* Otherwise a stream of long reads that has taken the ring once would never leave it. */
bool shm_awaits_shortcut(struct rdmap_stream *stream, const struct dapl_work *work)
{
	struct shm_conn *shm = shm_of(stream);

	return work->length > SHM_BULK_SIZE && shm->pace.of_shared_copy &&
	       find_slot(shm, work->remote_key) && shm_peer_could_help(shm, work, work->length) &&
	       !shm_ring_beats_sharing(shm, work);
}

enum rdmap_shortcut shm_shortcut(struct rdmap_stream *stream, struct dapl_work *work,
				 uint32_t *done)
{
	struct shm_conn *shm = shm_of(stream);
	const struct shm_key *slot;

	if (unlikely(shm->offered.kind) && shm->offered.kind != SHM_FILL_RECEIVE) {
		if (!shm_settle_copy(shm, work, done, 0))
			return RDMAP_LATER;
		if (*done == work->length)
			return RDMAP_COPIED;
	}
	if (unlikely(work->op == DAPL_OP_SEND))
		return send_directly(shm, work, done);
	slot = find_slot(shm, work->remote_key);
	if (!slot || (slot->heap_offset >= SHM_HEAP_SIZE && !kernel_is_of_use(shm, work, *done)))
		return RDMAP_DECLINED;
	return store_short(shm, work, slot) ? RDMAP_COPIED : copy_directly(shm, work, done, slot);
}

/*
 * This replaces the C library's list of robust mutexes for the thread, which runs none of the
 * application's code that could hold one.
 */
void shm_show_life(struct shm_host *host)
{
	struct robust_list_head *head = &host->robust_futexes;

	host->life_link.next = &head->list;
	*head = (struct robust_list_head){
		.list.next = &host->life_link,
		.futex_offset =
			(long)((uintptr_t)&host->presence->life - (uintptr_t)&host->life_link),
	};
	if (syscall(SYS_set_robust_list, head, sizeof(*head)))
		shm_warn_of(SHM_NO_DIRECT_COPY, "the kernel refuses robust futexes");
	else
		host->presence->life = (unsigned int)this_thread();
}
