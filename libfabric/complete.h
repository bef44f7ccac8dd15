/* SPDX-License-Identifier: BSD-2-Clause */
/* Reports the end of an operation to its endpoint's CQ and counter. Domain lock. */
#ifndef DATFI_COMPLETE_H
#define DATFI_COMPLETE_H

#include "libfabric/internal.h"

/* The bits of an operation's flags that its completion shows. */
#define DATFI_REPORTED_FLAGS \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE)

bool datfi_cq_grow(struct datfi_cq *cq);

DATFI_INLINE void datfi_cq_write(struct datfi_cq *cq, struct datfi_completion completion)
{
	if (unlikely(!cq))
		return;
	datfi_assert_owner(&cq->wait.domain->lock);
	if (likely(cq->tail - cq->head < cq->capacity) || datfi_cq_grow(cq))
		cq->ring[cq->tail++ & (cq->capacity - 1)] = completion;
	datfi_wake(&cq->wait);
}

DATFI_INLINE fi_addr_t datfi_source_address(const struct datfi_ep *ep,
					    const struct datfi_peer *peer)
{
	return ep->caps & FI_SOURCE ? datfi_av_address(ep->av, &peer->name) : FI_ADDR_NOTAVAIL;
}

/* The counter may be NULL. */
DATFI_INLINE void datfi_count(struct datfi_counter *counter, int error)
{
	if (likely(!counter))
		return;
	if (error)
		counter->errors++;
	else
		counter->successes++;
	datfi_wake(&counter->wait);
}

/* A failure is reported even where a success would not be. */
DATFI_INLINE void datfi_complete_transmit(const struct datfi_ep *ep, enum datfi_counted what,
					  void *context, uint64_t flags, int error)
{
	if ((flags & FI_COMPLETION) || unlikely(error))
		datfi_cq_write(ep->tx.cq, (struct datfi_completion){
						  .entry.op_context = context,
						  .entry.flags = flags & DATFI_REPORTED_FLAGS,
						  .source = FI_ADDR_NOTAVAIL,
						  .error = error,
					  });
	datfi_count(ep->counters[what], error);
}

#endif
