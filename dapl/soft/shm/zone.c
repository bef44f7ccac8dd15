/* SPDX-License-Identifier: BSD-2-Clause */
/* A zone's table of keys and its mappable memory. Both are made when they are first needed. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "dapl/soft/shm/shm.h"
#include "dapl/util/os.h"

#define DIRECT_RIGHTS                                                     \
	(DAT_MEM_PRIV_REMOTE_READ_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG | \
	 DAT_IB_MEM_PRIV_REMOTE_ATOMIC)

/*
 * The impl of a zone, and of each LMR in its heap. Descriptors are made with no data lock held:
 * making one waits for a fork to end, and a fork handler may be waiting for dat_lmr_free.
 */
struct shm_zone {
	struct shm_key_table *table; /* both locks */
	int table_fd;		     /* control lock */
	atomic_int heap_fd;	     /* no lock: set once */
	/*
	 * The IA's lock. No offset is used twice, so a peer's late store misses later allocations.
	 */
	uint64_t heap_used;
};

DAT_RETURN soft_zone_create(struct dapl_pz *pz)
{
	struct shm_zone *zone = malloc(sizeof(*zone));

	if (!zone)
		return DAPL_NO_MEMORY;
	*zone = (struct shm_zone){ .table_fd = -1, .heap_fd = -1 };
	pz->impl = zone;
	return DAT_SUCCESS;
}

void soft_zone_destroy(struct dapl_pz *pz)
{
	struct shm_zone *zone = pz->impl;
	int heap_fd = zone->heap_fd;

	dapl_unmap(zone->table, sizeof(*zone->table));
	dapl_close_fd(&zone->table_fd);
	dapl_close_fd(&heap_fd);
	free(zone);
}

/*
 * An RMR's key stays out of the table. The table cannot say which endpoint a peer is, and a bind or
 * an invalidation, which ends the key on the data path, could not wait for a peer's copy.
 */
static struct shm_key_table *table_for(const struct dapl_region *region)
{
	const struct shm_zone *zone = region->lmr->pz->impl;

	return (region->rights & DIRECT_RIGHTS) && !region->rmr ? zone->table : NULL;
}

void soft_zone_publish(const struct dapl_region *region)
{
	const struct dapl_lmr *lmr = region->lmr;
	struct shm_key_table *table = table_for(region);
	struct shm_key *slot = table ? shm_key_find(table, region->key, 0) : NULL;

	if (!slot)
		return;
	/* A peer that reads any of these must also see that the slot's former key has gone. */
	shm_publish(&slot->rights,
		    region->rights | (lmr->kernel_reaches ? 0 : SHM_KEY_MAY_NEED_RING));
	shm_publish(&slot->base, region->base);
	shm_publish(&slot->length, region->length);
	shm_publish(&slot->memory, (uintptr_t)region->memory);
	shm_publish(&slot->heap_offset, lmr->impl ? lmr->mapped_offset : SHM_NOT_IN_HEAP);
	shm_publish(&slot->key, region->key);
}

void soft_zone_revoke(struct dapl_region *region)
{
	struct shm_key_table *table = table_for(region);
	struct shm_key *slot = table ? shm_key_find(table, region->key, region->key) : NULL;

	if (slot)
		atomic_store(&slot->key, 0);
}

/* Until the LMR is freed its key still holds, through the ring. */
static bool stop_lmr_copies(struct shm_host *host, struct dapl_lmr *lmr)
{
	/* With an RMR bound to it, it is not going to be freed. */
	if (!table_for(&lmr->region) || lmr->bound_rmrs)
		return false;
	soft_zone_revoke(&lmr->region);
	return shm_stop_copies(host, lmr->region.key, DAT_HANDLE_NULL);
}

static bool stop_ep_copies(struct shm_host *host, struct dapl_ep *ep)
{
	struct soft_conn *conn =
		ep->conn && ep->conn->state != DAPL_CONN_OPENING ? ep->conn->impl : NULL;
	bool may_copy;

	if (conn && conn->link == &shm_link)
		shm_seal(shm_of(conn->wire));
	dapl_ia_lock_within(ep->object.group);
	may_copy = shm_stop_copies(host, 0, ep->object.handle);
	dapl_ia_unlock_within(ep->object.group);
	return may_copy;
}

bool shm_seal_stream(struct rdmap_stream *stream)
{
	struct shm_conn *shm = shm_of(stream);

	shm_seal(shm);
	return shm->granted_ep && stop_ep_copies(shm->host, stream->ep);
}

bool soft_stop_copies(struct dapl_object *object)
{
	struct shm_host *host = soft_host_of(soft_engine_of(object->ia), &shm_link);

	if (!host)
		return false;
	if (object->kind == DAPL_LMR)
		return stop_lmr_copies(host, (struct dapl_lmr *)object);
	if (object->kind == DAPL_EP)
		return stop_ep_copies(host, (struct dapl_ep *)object);
	return shm_stop_copies(host, 0, DAT_HANDLE_NULL);
}

static void make_table(const struct dapl_pz *pz)
{
	struct shm_zone *zone = pz->impl;
	struct dapl_ia *ia = pz->object.ia;
	struct shm_key_table *table =
		dapl_map_new_memfd("dapl-keys", sizeof(*table), &zone->table_fd);

	if (!table)
		return;
	/* Peers map it read-only. Since Linux 5.1 this holds them to that. */
	fcntl(zone->table_fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
	dapl_ia_lock(ia);
	zone->table = table;
	dapl_list_for_each (link, &ia->objects[DAPL_LMR]) {
		const struct dapl_lmr *lmr = container_of(link, struct dapl_lmr, object.link);

		if (lmr->pz == pz)
			soft_zone_publish(&lmr->region);
	}
	dapl_ia_unlock(ia);
}

static int heap_fd_of(struct shm_zone *zone)
{
	if (zone->heap_fd < 0) {
		int none = -1, fd = dapl_memfd_create("dapl-memory", SHM_HEAP_SIZE);

		if (!atomic_compare_exchange_strong(&zone->heap_fd, &none, fd))
			dapl_close_fd(&fd);
	}
	return zone->heap_fd;
}

size_t shm_zone_share(struct dapl_pz *pz, int fds[SHM_MAX_FDS])
{
	struct shm_zone *zone = pz->impl;

	if (!zone->table)
		make_table(pz);
	if (!zone->table)
		return 0;
	fds[0] = zone->table_fd;
	fds[1] = heap_fd_of(zone);
	return fds[1] < 0 ? 1 : 2;
}

static uint64_t whole_pages(const struct dapl_lmr *lmr)
{
	return dapl_round_up(lmr->region.length, (uint64_t)getpagesize());
}

/* The heap is sparse, so nothing else would refuse a size that could never be filled. */
static bool could_be_backed(uint64_t size)
{
	struct sysinfo system;

	return sysinfo(&system) ||
	       size / system.mem_unit <= (uint64_t)system.totalram + system.totalswap;
}

DAT_RETURN soft_zone_allocate(struct dapl_lmr *lmr)
{
	struct shm_zone *zone = lmr->pz->impl;
	struct dapl_ia *ia = lmr->object.ia;
	uint64_t size = whole_pages(lmr);
	int fd;

	if (!could_be_backed(size))
		return DAPL_NO_MEMORY;
	fd = soft_host_of(soft_engine_of(ia), &shm_link) ? heap_fd_of(zone) : -1;
	dapl_ia_lock(ia);
	lmr->mapped_offset = zone->heap_used;
	if (fd >= 0 && size <= SHM_HEAP_SIZE - zone->heap_used)
		zone->heap_used += size;
	else
		fd = -1;
	dapl_ia_unlock(ia);
	lmr->region.memory = fd < 0 ? dapl_map_private(size)
				    : dapl_map_shared(fd, lmr->mapped_offset, size, true);
	lmr->region.base = (uintptr_t)lmr->region.memory;
	lmr->kernel_reaches = true;
	lmr->impl = fd >= 0 && lmr->region.memory ? zone : NULL;
	return lmr->region.memory ? DAT_SUCCESS : DAPL_NO_MEMORY;
}

void soft_zone_free(struct dapl_lmr *lmr)
{
	if (!lmr->owns_memory)
		return;
	if (lmr->impl)
		dapl_map_discard(lmr->region.memory, whole_pages(lmr), true);
	dapl_unmap(lmr->region.memory, whole_pages(lmr));
}
