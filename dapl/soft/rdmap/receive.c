/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The order in which incoming segments take effect.
 *
 * A send that finds no receive holds up all behind it but responses. It is left in the carrier,
 * which stalls the peer, unless a response or a status may have to get past: then it is parked in a
 * bounded buffer. A peer of this library sends no more without credit than that holds.
 */
#include "dapl/soft/rdmap/stream.h"
#include "dapl/util/os.h"

#define KEPT_PARK_SIZE (64 << 10)

static size_t parked_size(const struct rdmap_header *header)
{
	return dapl_round_up(sizeof(*header) + header->length, _Alignof(struct rdmap_header));
}

static bool park(struct rdmap_stream *stream, const struct rdmap_header *header,
		 const void *payload)
{
	size_t size = parked_size(header);

	if ((!stream->out.requests.reads_out && stream->carrier->await_status) ||
	    stream->in.park_end - stream->in.park_start + size > RDMAP_PARK_SIZE)
		return false;
	if (!stream->in.park)
		stream->in.park = dapl_map_private(RDMAP_PARK_SPACE);
	if (!stream->in.park)
		return false;
	if (stream->in.park_end + size > RDMAP_PARK_SPACE) {
		stream->in.park_end -= stream->in.park_start;
		memmove(stream->in.park, stream->in.park + stream->in.park_start,
			stream->in.park_end);
		stream->in.park_start = 0;
	}
	memcpy(stream->in.park + stream->in.park_end, header, sizeof(*header));
	memcpy(stream->in.park + stream->in.park_end + sizeof(*header), payload, header->length);
	stream->in.park_end += (uint32_t)size;
	stream->in.diverted = true;
	return true;
}

/* False if the send is dropped instead. */
static bool wait_for_recv(struct rdmap_stream *stream)
{
	if (stream->in.drops_unmatched) {
		stream->in.has_dropped = true;
		stream->in.diverted = true;
		return false;
	}
	soft_await_recv(stream->conn);
	return true;
}

static bool hold(struct rdmap_stream *stream, const struct rdmap_header *header,
		 const void *payload)
{
	stream->in.stalled = !park(stream, header, payload);
	return !stream->in.stalled;
}

static bool overtakes(unsigned int opcode)
{
	return opcode == RDMAP_READ_RESPONSE || opcode == RDMAP_ATOMIC_RESPONSE ||
	       opcode == RDMAP_TERMINATE;
}

bool rdmap_receive(struct rdmap_stream *stream, const struct rdmap_header *header,
		   const void *payload)
{
	if (header->length >= RDMAP_LONG_SEGMENT)
		soft_note_long_turn(stream->conn);
	if (unlikely(stream->in.diverted)) {
		if (stream->state == RDMAP_REFUSING)
			return true;
		if (!overtakes(header->opcode))
			return stream->in.has_dropped || hold(stream, header, payload);
	}
	if (likely(rdmap_apply(stream, header, payload)))
		return true;
	return !wait_for_recv(stream) || hold(stream, header, payload);
}

void rdmap_apply_parked(struct rdmap_stream *stream)
{
	while (stream->in.park_start != stream->in.park_end && stream->state == RDMAP_OPEN) {
		const struct rdmap_header *header =
			(const void *)(stream->in.park + stream->in.park_start);

		if (!rdmap_apply(stream, header, header + 1)) {
			if (wait_for_recv(stream))
				return;
			break;
		}
		stream->in.park_start += (uint32_t)parked_size(header);
	}
	/* The first pages are kept, as a short wait is the common one. */
	if (stream->in.park_end > KEPT_PARK_SIZE)
		dapl_map_discard(stream->in.park, RDMAP_PARK_SPACE, false);
	stream->in.park_start = 0;
	stream->in.park_end = 0;
	stream->in.diverted = stream->in.has_dropped;
}

void rdmap_resume(struct rdmap_stream *stream, bool all)
{
	dapl_assert_group_locked(soft_group_of(stream->conn));
	soft_stop_awaiting_recv(stream->conn);
	rdmap_apply_parked(stream);
	if (rdmap_is_open(stream) && !stream->in.has_ended) {
		stream->in.stalled = false;
		rdmap_service(stream, all);
	}
}
