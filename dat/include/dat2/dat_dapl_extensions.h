/* SPDX-License-Identifier: BSD-2-Clause */
/* What this implementation offers beyond DAT 2.0 and its InfiniBand extensions. */
#ifndef DAT_DAPL_EXTENSIONS_H
#define DAT_DAPL_EXTENSIONS_H

#include <dat2/dat_dapl_names.h>
#include <dat2/udat.h>

/* Provider-specific attributes of dat_ia_query. Each is there, as "TRUE", only if it holds. */

/* A message's last eight bytes become visible after the others, in order, and are stored once. */
#define DAT_DAPL_ATTR_ORDERED_PLACEMENT "DAPL_ORDERED_PLACEMENT"
/* A send that finds no receive waits for one, instead of breaking the connection. */
#define DAT_DAPL_ATTR_SEND_WAITS "DAPL_SEND_WAITS"
/* The side that accepted a connection may send first. */
#define DAT_DAPL_ATTR_PASSIVE_SENDS_FIRST "DAPL_PASSIVE_SENDS_FIRST"
/* dat_ep_post_send_with_invalidate revokes an RMR that was made by dat_rmr_create_for_ep. */
#define DAT_DAPL_ATTR_SEND_INVALIDATE "DAPL_SEND_INVALIDATE"
/* Registration locks no memory. */
#define DAT_DAPL_ATTR_UNPINNED_MEMORY "DAPL_UNPINNED_MEMORY"
/* Remote keys are drawn at random. */
#define DAT_DAPL_ATTR_RANDOM_KEYS "DAPL_RANDOM_KEYS"
/* A peer on this host reaches the memory of dat_dapl_lmr_alloc with plain loads and stores. */
#define DAT_DAPL_ATTR_MAPPABLE_MEMORY "DAPL_MAPPABLE_MEMORY"
/*
 * The provider checks each access itself: an RMR's bounds hold to the byte, a failed completion
 * names its cause, and a refusal is DAT_CONNECTION_EVENT_BROKEN at both ends. Otherwise a device
 * decides.
 */
#define DAT_DAPL_ATTR_OWN_CHECKS "DAPL_OWN_CHECKS"
/* An endpoint that waits for solicited messages is not woken by others. */
#define DAT_DAPL_ATTR_SOLICITED_WAIT "DAPL_SOLICITED_WAIT"
/*
 * Any LMR or RMR may be zero-based, not only an LMR that starts a page and an RMR for an endpoint.
 */
#define DAT_DAPL_ATTR_ANY_ZERO_BASE "DAPL_ANY_ZERO_BASE"
/* The IA has a cluster key, and sends nothing to another host or user in plain text. */
#define DAT_DAPL_ATTR_ENCRYPTS "DAPL_ENCRYPTS"

/* Provider-specific attributes of dat_ep_query, from the time an endpoint is connected. */

/* "shm", "tcp", "roce" or "verbs". */
#define DAT_DAPL_EP_ATTR_LINK "DAPL_LINK"
/* Why a faster way is not in use, or "". */
#define DAT_DAPL_EP_ATTR_FALLBACK "DAPL_FALLBACK"
/* "on" or "off" for iWARP's MPA CRC, and "" on a link that has no such choice. */
#define DAT_DAPL_EP_ATTR_CRC "DAPL_CRC"
/* "on" if the connection is TLS with a cluster key, else "off". */
#define DAT_DAPL_EP_ATTR_ENCRYPTION "DAPL_ENCRYPTION"

/*
 * Among the privileges of dat_lmr_create: the caller vouches that the memory is mapped, is backed
 * and allows the rights that it asks for, so the provider need not ask the kernel. If that is
 * untrue, a transfer may crash the process. A provider that pins memory ignores the flag.
 */
#define DAT_DAPL_MEM_PRIV_VOUCHED_FLAG ((DAT_MEM_PRIV_FLAGS)0x10000)
/*
 * Likewise: the memory does not change while a peer reads it, so the provider need not copy it to
 * compute a CRC. If that is untrue, the connection may break.
 */
#define DAT_DAPL_MEM_PRIV_CONSTANT_FLAG ((DAT_MEM_PRIV_FLAGS)0x20000)

/* DAT 1.2 has the attributes above, but no extension operations. */
#if DAT_VERSION_MAJOR >= 2

/*
 * A flag for dat_ep_post_rdma_write: the write completes only once its data is in the peer's
 * memory, even if that is an iWARP device's. Other writes that are reported always do. An IA that
 * is such a device, which reports rdma_write_for_rdma_read_req, completes it earlier.
 */
#define DAT_DAPL_COMPLETION_DELIVERED_FLAG ((DAT_COMPLETION_FLAGS)0x80)
/*
 * A hint for dat_ep_post_rdma_read: within one host, copy once, in the caller's thread, even from
 * a peer that polls. That is quicker for a lone read, and slower for a stream of them.
 */
#define DAT_DAPL_COMPLETION_DIRECT_FLAG ((DAT_COMPLETION_FLAGS)0x40)
/* Allowed in an endpoint's recv_completion_flags, and has no effect. */
#define DAT_DAPL_COMPLETION_PATIENT_FLAG ((DAT_COMPLETION_FLAGS)0x100)

#define DAT_DAPL_LMR_ALLOC_OP 0x0800
#define DAT_DAPL_EVD_DEQUEUE_BATCH_OP 0x0801
#define DAT_DAPL_SRQ_TAKE_NEWEST_OP 0x0802

/*
 * Allocates zeroed, page-aligned memory and registers it. dat_lmr_free releases both.
 * Either context pointer may be NULL.
 */
static inline DAT_RETURN dat_dapl_lmr_alloc(DAT_PZ_HANDLE pz, DAT_VLEN length,
					    DAT_MEM_PRIV_FLAGS privileges, DAT_PVOID *memory,
					    DAT_LMR_HANDLE *lmr, DAT_LMR_CONTEXT *lmr_context,
					    DAT_RMR_CONTEXT *rmr_context)
{
	return dat_extension_op(pz, DAT_DAPL_LMR_ALLOC_OP, length, privileges, memory, lmr,
				lmr_context, rmr_context);
}

#define DAT_DAPL_EP_STOP_COPIES_OP 0x0803

/*
 * The first step of dat_ep_free, without its wait: a peer on this host begins no more copies.
 * The result is DAT_TIMEOUT_EXPIRED for as long as it is inside one.
 */
static inline DAT_RETURN dat_dapl_ep_stop_copies(DAT_EP_HANDLE ep)
{
	return dat_extension_op(ep, DAT_DAPL_EP_STOP_COPIES_OP);
}

/* As dat_evd_dequeue, but takes up to capacity events for one lock and one poll. */
static inline DAT_RETURN dat_dapl_evd_dequeue_batch(DAT_EVD_HANDLE evd, DAT_EVENT *events,
						    DAT_COUNT capacity, DAT_COUNT *count)
{
	return dat_extension_op(evd, DAT_DAPL_EVD_DEQUEUE_BATCH_OP, events, capacity, count);
}

/* A hint: from now on a message takes the newest receive, which is likely to be in the cache. */
static inline DAT_RETURN dat_dapl_srq_take_newest(DAT_SRQ_HANDLE srq)
{
	return dat_extension_op(srq, DAT_DAPL_SRQ_TAKE_NEWEST_OP);
}

#endif

#endif
