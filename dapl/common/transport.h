/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The contract between the common layer and a transport.
 *
 * The common layer owns every DAT rule: handles, arguments, states, events, the order of
 * completions and flushing. It hands a transport checked work, and the transport reports what
 * became of it.
 *
 * "Control" means that the caller holds the control lock alone, so the callee may allocate, and
 * takes a data lock where it needs one. "Data" means that it holds the lock of the object's group
 * (group.h), so the callee must not allocate, free, block or reach a cancellation point. Unless the
 * transport sets DAPL_CAN_SPLIT_LOCKS, that is always the IA's lock. An operation marked optional
 * may be left NULL, and then gets a stub.
 */
#ifndef DAPL_COMMON_TRANSPORT_H
#define DAPL_COMMON_TRANSPORT_H

#include "dapl/common/transport_objects.h"

#define DAPL_CAUSE_SIZE 512

struct dapl_transport {
	const char *name;
	/* Whether ia_params may have a third word, which open finds in ia->link_name. */
	bool has_named_links;

	/*
	 * Control. Sets the IA's address, features and adapter name, and lowers its limits. device
	 * is the first word of ia_params and port the second. On failure writes the cause.
	 */
	DAT_RETURN(*open)
	(struct dapl_ia *ia, const char *device, unsigned int port, char cause[DAPL_CAUSE_SIZE]);
	/*
	 * No lock. Every object is gone and the IA's threads have ended; control turns still work.
	 */
	void (*close)(struct dapl_ia *ia);

	/* Control. With max_srqs at 0, every SRQ operation may be NULL. */
	DAT_RETURN (*pz_create)(struct dapl_pz *pz);
	void (*pz_destroy)(struct dapl_pz *pz);
	DAT_RETURN (*srq_create)(struct dapl_srq *srq, DAT_COUNT depth); /* optional */
	DAT_RETURN (*srq_resize)(struct dapl_srq *srq, DAT_COUNT depth); /* optional */
	void (*srq_destroy)(struct dapl_srq *srq);			 /* optional */
	DAT_RETURN (*rmr_create)(struct dapl_rmr *rmr);			 /* optional */
	void (*rmr_destroy)(struct dapl_rmr *rmr);			 /* optional */
	/* Optional. Frees an impl that the transport attached on first use. */
	void (*evd_destroy)(struct dapl_evd *evd);
	/*
	 * Optional, and likewise. The endpoint has no connection left, and is being freed or reset.
	 */
	void (*ep_release)(struct dapl_ep *ep);

	/*
	 * No lock. Checks or pins lmr->region and sets local_offset; it may set local_key and the
	 * region's key. With owns_memory and DAPL_CAN_MAP_MEMORY it also provides region.memory.
	 */
	DAT_RETURN (*lmr_register)(struct dapl_lmr *lmr);
	void (*lmr_deregister)(struct dapl_lmr *lmr);
	/*
	 * The IA's lock. Gives the region a key that no live region has, unless registration did.
	 */
	DAT_RETURN (*region_grant)(struct dapl_region *region);
	/*
	 * The IA's lock, optional. The key is dead; only lmr_deregister may be left to enforce
	 * that.
	 */
	void (*region_revoke)(struct dapl_region *region);
	/*
	 * Data, optional. For a transport whose peers copy by themselves: lets them begin no more
	 * copies through an LMR, endpoint or IA that is about to go. While it returns true one may
	 * still be running, and it is called again.
	 */
	bool (*stop_copies)(struct dapl_object *object);

	/*
	 * Optional. The port for a qualifier, if that is not dapl_qual_to_port's. 0 refuses the
	 * qualifier, which is all that counts with DAPL_OWNS_ADDRESSES.
	 */
	uint16_t (*port_of)(DAT_CONN_QUAL qual);
	/*
	 * Control. Listens at sp->address, and fills in a port of 0. A taken port is
	 * DAT_CONN_QUAL_IN_USE. With DAPL_OWNS_ADDRESSES it listens at sp->qual, and fills in that.
	 */
	DAT_RETURN (*listen)(struct dapl_sp *sp);
	void (*unlisten)(struct dapl_sp *sp);

	/*
	 * Control. Start to connect conn->ep to conn->peer with conn->private_data, or to accept.
	 * After success the transport calls dapl_conn_established or dapl_conn_ended, perhaps at
	 * once. The receives that were posted earlier wait in dapl_recv_take. A failed accept
	 * leaves the request as it was, and a failed connect leaves no impl.
	 */
	DAT_RETURN (*connect)(struct dapl_conn *conn);
	DAT_RETURN (*accept)(struct dapl_conn *conn, const void *private_data, size_t size);
	/* Control. Answers a request; size is 0 if the refusal is not the consumer's. */
	void (*reject)(struct dapl_conn *conn, const void *private_data, size_t size);
	/*
	 * Data, optional. A graceful disconnect waits for posted requests. The transport may give
	 * up on them with dapl_conn_drained.
	 */
	void (*drain)(struct dapl_conn *conn);
	/* Control. No request is waited for any more: tell the peer, and call dapl_conn_ended on
	 * its reply. */
	void (*shutdown)(struct dapl_conn *conn);
	/*
	 * Data, optional. The reply has not come within the time-out. Returns the event with which
	 * to abort the connection, or 0 to wait as long again.
	 */
	DAT_EVENT_NUMBER (*shutdown_expired)(struct dapl_conn *conn);
	/* Data, optional. The consumer has freed the address handle of an open datagram path. */
	void (*free_address)(struct dapl_conn *conn);
	/*
	 * Control. Stops the connection at any stage, and tells the peer. Before it returns it
	 * reports what has completed, stops touching buffers, and calls dapl_conn_aborted.
	 */
	void (*abort)(struct dapl_conn *conn);
	/* Control. The connection has ended or was rejected: release conn->impl. */
	void (*conn_destroy)(struct dapl_conn *conn);

	/*
	 * Data. work is now last in ep->requests. conn is established: ep->conn, or a datagram's
	 * path.
	 */
	void (*post_request)(struct dapl_conn *conn, struct dapl_work *work);
	/* Data. A receive waits in dapl_recv_take, on an endpoint that has a connection. */
	void (*post_recv)(struct dapl_ep *ep);
	/* Data. A receive waits in dapl_srq_take, or in dapl_recv_take of any of its endpoints. */
	void (*post_srq_recv)(struct dapl_srq *srq);

	/* Data. Reports, without waiting, what has completed for the group's endpoints. */
	void (*poll)(struct dapl_group *group);
	/*
	 * Data. Nobody is going to poll: for as long as this EVD is awaited, completions for any
	 * EVD of its group must be reported all the same.
	 */
	void (*arm)(struct dapl_evd *evd);
	/* Data; only for a transport that calls dapl_group_note_lease. As arm, with no EVD. */
	void (*end_lease)(struct dapl_group *group);

	/* Optional; the control lock and both groups' locks. Leaves from->impl NULL. */
	void (*merge_groups)(struct dapl_group *from, struct dapl_group *to);
};

/* Each provider library defines this once. */
extern DAPL_HIDDEN const struct dapl_transport dapl_transport;

/* The reference rdma_cm provider's mapping. */
uint16_t dapl_qual_to_port(DAT_CONN_QUAL qual);

/* The DAT return for an errno value of a failed resource or system call. */
DAT_RETURN dapl_return_of_errno(int error);

/*
 * Data, or in open. Adds a named attribute of the provider, or changes it. The strings must last.
 */
void dapl_ia_name_attribute(struct dapl_ia *ia, const char *name, const char *value);

/* A signal handler may call exit in the very thread that holds a lock, so an exit waits only so
 * long. */
#define DAPL_EXIT_LOCK_PATIENCE_NS (500 * DAPL_NS_PER_MS)

/*
 * For an open that has succeeded. If the process exits before the IA is closed, step is called with
 * the control lock, again and again while it returns true. It must not allocate.
 */
void dapl_ia_at_exit(struct dapl_ia *ia, bool (*step)(struct dapl_ia *ia, uint64_t waited_ns));

/* Connections */

struct dapl_conn_request {
	void *impl;
	union dapl_address peer;
	uint32_t source_port; /* with DAPL_OWNS_ADDRESSES */
	bool datagram;
	const void *private_data;
	size_t private_data_size;
};

/* Control. Offers a request to the consumer. NULL means that the transport must refuse it. */
struct dapl_conn *dapl_conn_requested(struct dapl_sp *sp, const struct dapl_conn_request *request);

/* Data. Names the link, and why a faster way is not in use (or ""). May be called again later. */
void dapl_conn_describe(struct dapl_conn *conn, const char *link, const char *fallback);

/* Data. Only the active side has private data to report. */
void dapl_conn_established(struct dapl_conn *conn, const void *private_data, size_t size);

/*
 * Data. The transport is done with the connection's work and buffers; what it has not reported is
 * flushed. why is the DAT_CONNECTION_EVENT_* that fits; it is corrected for the connection's stage.
 * A second call is ignored. conn->ep is NULL afterwards, and conn_destroy follows later.
 */
void dapl_conn_ended(struct dapl_conn *conn, DAT_EVENT_NUMBER why);

/* Data. Has abort called, once stop_copies allows it, and reports the connection as broken. */
void dapl_conn_break(struct dapl_conn *conn);

/* Data. A graceful disconnect has no request left to wait for, so shutdown follows. */
void dapl_conn_drained(struct dapl_conn *conn);

/* Data. As dapl_conn_ended, for a connect that the other side refused with these bytes. */
void dapl_conn_rejected(struct dapl_conn *conn, const void *private_data, size_t size);

/* Data. As dapl_conn_ended, for the abort operation: the common layer knows the reason. */
void dapl_conn_aborted(struct dapl_conn *conn);

/* The IA's lock. An event for the IA's asynchronous EVD. */
void dapl_async_event(struct dapl_ia *ia, DAT_EVENT_NUMBER number, DAT_HANDLE about,
		      DAT_COUNT reason);

/* Whether completions can arrive on the EVD. */
bool dapl_evd_takes_work(const struct dapl_evd *evd);

/* Data. A place for the transport's own pointer. */
void **dapl_evd_impl(struct dapl_evd *evd);

/* Data. Whether the consumer may still be asleep on an EVD that was armed. */
bool dapl_evd_is_awaited(const struct dapl_evd *evd);

/* Work. All under the data lock. */

/* Requests may finish in any order; their events keep the order of posting. */
void dapl_request_done(struct dapl_ep *ep, struct dapl_work *work,
		       DAT_DTO_COMPLETION_STATUS status);

/* The next of the receives that were posted on the endpoint itself. There must be one. */
DAPL_INLINE struct dapl_work *dapl_recv_take_own(struct dapl_ep *ep)
{
	struct dapl_node *node = ep->posted_recvs.head;

	ep->posted_recvs.head = node->next;
	dapl_queue_push(&ep->taken_recvs, node);
	return dapl_work_of(node);
}

/* The endpoint's next receive, from its SRQ if it has one, or NULL. */
struct dapl_work *dapl_recv_take(struct dapl_ep *ep);

/* For an endpoint without an SRQ: the receives that are taken and not done wait again, in order. */
void dapl_recvs_put_back(struct dapl_ep *ep);

/*
 * For a device that picks from the SRQ itself: take each receive, and adopt it when it completes.
 */
struct dapl_work *dapl_srq_take(struct dapl_srq *srq);
void dapl_srq_adopt(struct dapl_ep *ep, struct dapl_work *work);

/* The transport has first set the work's op and length, and its immediate or remote_key if any. */
void dapl_recv_done(struct dapl_ep *ep, struct dapl_work *work, DAT_DTO_COMPLETION_STATUS status,
		    bool solicited);

/* What dapl_recv_take would return, left where it is. */
DAPL_INLINE struct dapl_work *dapl_recv_peek(const struct dapl_ep *ep)
{
	return dapl_work_of(ep->srq ? ep->srq->posted.head : ep->posted_recvs.head);
}

/* Take and done in one: an unsolicited plain send has filled the receive that was peeked at. */
void dapl_recv_filled(struct dapl_ep *ep, uint32_t length);

/* Keys. */

/* The IA's lock. */
struct dapl_region *dapl_region_find(struct dapl_ia *ia, uint32_t key);
/* The IA's lock. For a transport that draws its keys at random: false if it should draw again. */
bool dapl_key_is_available(struct dapl_ia *ia, uint32_t key);

/* A key's place in a group's caches. A device's keys may differ only above their lowest byte. */
DAPL_INLINE uint32_t dapl_key_slot(uint32_t key)
{
	return (key + (key >> 8)) % DAPL_CACHED_KEYS;
}

DAPL_COLD struct dapl_lmr *dapl_group_fetch_lmr(struct dapl_group *group, DAT_LMR_CONTEXT context);

/* Data. NULL unless the LMR is in the group's cache. */
DAPL_INLINE struct dapl_lmr *dapl_group_cached_lmr(const struct dapl_group *group,
						   DAT_LMR_CONTEXT context)
{
	struct dapl_lmr *lmr = group->lmrs[dapl_key_slot(context)];

	return likely(lmr && lmr->context == context) ? lmr : NULL;
}

/* Data. The LMR lives until the group's epoch changes, which this call may make it do. */
DAPL_INLINE struct dapl_lmr *dapl_group_find_lmr(struct dapl_group *group, DAT_LMR_CONTEXT context)
{
	struct dapl_lmr *lmr = dapl_group_cached_lmr(group, context);

	return likely(lmr) ? lmr : dapl_group_fetch_lmr(group, context);
}

DAPL_COLD const struct dapl_region *dapl_group_fetch_region(struct dapl_group *group, uint32_t key);

/* Data. The region stays open for as long as the caller holds the lock, unless it unbinds it. */
DAPL_INLINE const struct dapl_region *dapl_group_find_region(struct dapl_group *group, uint32_t key)
{
	const struct dapl_region *region = group->regions[dapl_key_slot(key)];

	dapl_assert_group_locked(group);
	return likely(region && region->key == key) ? region : dapl_group_fetch_region(group, key);
}

enum dapl_access {
	DAPL_ACCESS_ALLOWED,
	DAPL_ACCESS_UNKNOWN_KEY,
	DAPL_ACCESS_FOREIGN_KEY, /* of another zone, or bound for another endpoint */
	DAPL_ACCESS_NO_RIGHT,
	DAPL_ACCESS_OUT_OF_BOUNDS,
};

/* Whether the region, which may be NULL, is open to the endpoint's peer at all. */
DAPL_INLINE enum dapl_access dapl_check_key(const struct dapl_region *region,
					    const struct dapl_ep *ep)
{
	if (unlikely(!region))
		return DAPL_ACCESS_UNKNOWN_KEY;
	if (unlikely(region->pz != ep->pz ||
		     (region->only_ep && region->only_ep != ep->object.handle)))
		return DAPL_ACCESS_FOREIGN_KEY;
	return DAPL_ACCESS_ALLOWED;
}

/* Whether a region with these rights, base and size allows an access that needs this right. */
DAPL_INLINE enum dapl_access dapl_check_range(unsigned int rights, uint64_t base, uint64_t size,
					      unsigned int right, uint64_t address, uint64_t length)
{
	if (unlikely(!(rights & right)))
		return DAPL_ACCESS_NO_RIGHT;
	return dapl_range_holds(base, size, address, length) ? DAPL_ACCESS_ALLOWED
							     : DAPL_ACCESS_OUT_OF_BOUNDS;
}

/* Data. The one check of a peer's access: key, zone, endpoint, rights and bounds. Sets *memory. */
DAPL_INLINE enum dapl_access dapl_check_access(const struct dapl_ep *ep, uint32_t key,
					       unsigned int right, uint64_t address,
					       uint64_t length, char **memory)
{
	const struct dapl_region *region = dapl_group_find_region(ep->object.group, key);
	enum dapl_access access = dapl_check_key(region, ep);

	if (likely(!access))
		access = dapl_check_range(region->rights, region->base, region->length, right,
					  address, length);
	*memory = likely(!access) ? region->memory + (address - region->base) : NULL;
	return access;
}

/* Data. Unbinds the RMR that a peer's send names. False if the peer may not invalidate the key. */
bool dapl_key_invalidate(struct dapl_ep *ep, uint32_t key);

/* Data. A peer's send has invalidated this RMR. */
void dapl_rmr_unbind(struct dapl_rmr *rmr);

/* For a transport that leaves local_key alone. See dapl_work_has_memory. */
bool dapl_work_recheck_memory(struct dapl_group *group, struct dapl_work *work);

/* Data. False if an LMR that the endpoint's work names was freed after the post. */
DAPL_INLINE bool dapl_work_has_memory(const struct dapl_ep *ep, struct dapl_work *work)
{
	struct dapl_group *group = ep->object.group;

	return likely(work->lmr_epoch == group->lmr_epoch) || dapl_work_recheck_memory(group, work);
}

/*
 * The object behind a handle of this IA, or NULL. The caller holds the lock that keeps such an
 * object alive: the IA's lock for any kind but an address handle, or the control lock for any kind
 * but that and an LMR.
 */
void *dapl_lookup(const struct dapl_ia *ia, DAT_HANDLE handle, enum dapl_kind kind);

#endif
