/* SPDX-License-Identifier: BSD-2-Clause */
/* The target's side of RMA and atomics: it executes atomics, and reports and counts accesses. */
#include "libfabric/arithmetic.h"
#include "libfabric/complete.h"
#include "libfabric/post.h"

static uint32_t key_at(const struct datfi_packet *packet, size_t index)
{
	uint32_t key;

	memcpy(&key, packet->body + index * sizeof(key), sizeof(key));
	return le32toh(key);
}

/* One operation counts once for each region that it wrote. */
static void count_written_regions(struct datfi_domain *domain, const struct datfi_packet *packet)
{
	for (size_t i = 0; i < packet->body_size / sizeof(uint32_t); i++) {
		const struct datfi_mr *mr = datfi_mr_with_key(domain, key_at(packet, i));
		size_t first = 0;

		while (key_at(packet, first) != key_at(packet, i))
			first++;
		if (mr && first == i)
			datfi_count(mr->counter, 0);
	}
}

void datfi_notice_arrived(struct datfi_peer *peer, const struct datfi_packet *packet)
{
	struct datfi_ep *ep = peer->ep;

	if (packet->header.type == DATFI_READ) {
		datfi_count(ep->counters[DATFI_COUNT_REMOTE_READ], 0);
		return;
	}
	if (packet->header.flags & DATFI_HAS_DATA)
		datfi_cq_write(ep->rx.cq,
			       (struct datfi_completion){
				       .entry.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
				       .entry.len = packet->header.tag,
				       .entry.data = packet->header.data,
				       .source = datfi_source_address(ep, peer),
			       });
	if (ep->caps & FI_RMA_EVENT) {
		datfi_count(ep->counters[DATFI_COUNT_REMOTE_WRITE], 0);
		count_written_regions(ep->domain, packet);
	}
}

static bool is_well_formed(const struct datfi_peer *peer, const struct datfi_packet *packet,
			   const struct datfi_atomic_part *part)
{
	size_t size = packet->header.data;
	size_t element_size = datfi_datatype_size((enum fi_datatype)part->datatype);

	return datfi_atomic_is_valid((enum fi_datatype)part->datatype, (enum fi_op)part->op,
				     (enum datfi_atomic_family)part->family) &&
	       size <= peer->terms.payload && size % element_size == 0 &&
	       part->offset % element_size == 0 &&
	       part->address % datfi_datatype_alignment((enum fi_datatype)part->datatype) == 0 &&
	       packet->body_size == sizeof(*part) + datfi_operand_count(part) * size;
}

/* Each part is checked against the whole operation, so that one that is refused changes nothing. */
static const struct datfi_mr *find_region(struct datfi_domain *domain,
					  const struct datfi_atomic_part *part)
{
	const struct datfi_mr *mr = datfi_mr_with_key(domain, part->key);
	unsigned int sufficient = DAT_MEM_PRIV_REMOTE_WRITE_FLAG |
				  (part->op == FI_ATOMIC_READ ? DAT_MEM_PRIV_REMOTE_READ_FLAG : 0);

	return mr && (mr->rights & sufficient) && datfi_mr_holds(mr, part->address, part->length)
		       ? mr
		       : NULL;
}

static void execute(struct datfi_ep *ep, const struct datfi_mr *mr,
		    const struct datfi_packet *packet, const struct datfi_atomic_part *part,
		    char *fetched)
{
	const char *operands = packet->body + sizeof(*part);
	size_t size = packet->header.data;

	datfi_apply(&(struct datfi_calculation){
		.datatype = (enum fi_datatype)part->datatype,
		.op = (enum fi_op)part->op,
		.size = size,
		.target = (char *)(uintptr_t)part->address + part->offset,
		.operands = part->op == FI_ATOMIC_READ ? NULL : operands,
		.compare = part->family == DATFI_COMPARING ? operands + size : NULL,
		.fetched = part->family == DATFI_WRITING ? NULL : fetched,
	});
	if (!(ep->caps & FI_RMA_EVENT) || part->offset + size < part->length)
		return;
	datfi_count(ep->counters[part->family == DATFI_WRITING ? DATFI_COUNT_REMOTE_WRITE
							       : DATFI_COUNT_REMOTE_READ],
		    0);
	if (part->op != FI_ATOMIC_READ)
		datfi_count(mr->counter, 0);
}

/* The room for the answer is found first, as the operation cannot be undone or repeated. */
int datfi_atomic_arrived(struct datfi_peer *peer, const struct datfi_packet *packet)
{
	const struct datfi_atomic_part part = datfi_atomic_part_decode(packet);
	const struct datfi_mr *mr = find_region(peer->ep->domain, &part);
	const struct datfi_header header = { .type = DATFI_RESULT, .data = mr ? 0 : FI_EACCES };
	size_t size = mr && part.family != DATFI_WRITING ? packet->header.data : 0;
	uint32_t queued =
		peer->session.queued_results + datfi_credit_cost(peer->terms.window, size);
	struct datfi_buffer *buffer = NULL;
	struct datfi_op *reply = NULL;

	if (!is_well_formed(peer, packet, &part) || queued > peer->terms.window)
		return -FI_EIO;
	if (TAILQ_EMPTY(&peer->queues[DATFI_REPLIES]))
		buffer = datfi_packet_begin(peer, size);
	if (!buffer && !(reply = datfi_reply_new(peer->ep, header, size)))
		return -FI_ENOMEM;
	if (mr)
		execute(peer->ep, mr, packet, &part,
			buffer ? datfi_body(buffer) : reply->held_copy);
	if (buffer) {
		datfi_packet_post(peer, buffer, header, size);
	} else {
		peer->session.queued_results = queued;
		datfi_enqueue(peer, DATFI_REPLIES, reply);
	}
	return 0;
}
