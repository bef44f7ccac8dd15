/* SPDX-License-Identifier: BSD-2-Clause */
/* The time between either side's decision to leave and the end of the stream. */
#include "dapl/soft/rdmap/stream.h"

/* The peer's unmatched sends have not succeeded and no longer can, so they hold nothing up. */
void rdmap_peer_leaves(struct rdmap_stream *stream)
{
	stream->peer_has_left = true;
	stream->in.drops_unmatched = true;
	if (stream->conn->needs_recv)
		rdmap_resume_soon(stream);
}

void rdmap_output_fails(struct rdmap_stream *stream)
{
	stream->out.state = RDMAP_OUTPUT_CLOSED;
	rdmap_peer_leaves(stream);
}

void rdmap_take_last_input(struct rdmap_stream *stream)
{
	stream->out.state = RDMAP_OUTPUT_CLOSED;
	stream->in.drops_unmatched = true;
	rdmap_resume(stream, true);
}

static void finish_output(struct rdmap_stream *stream)
{
	if (stream->out.state != RDMAP_OUTPUT_OPEN)
		return;
	stream->out.state = RDMAP_OUTPUT_FINISHING;
	stream->out.waits = true;
}

void rdmap_link_shutdown(struct soft_conn *conn)
{
	struct rdmap_stream *stream = conn->wire;

	if (!rdmap_is_open(stream))
		return;
	finish_output(stream);
	rdmap_transmit(stream);
}

void rdmap_link_exit(struct soft_conn *conn)
{
	struct rdmap_stream *stream = conn->wire;

	stream->is_exiting = true;
	if (rdmap_is_open(stream))
		rdmap_transmit(stream);
	if (!rdmap_is_open(stream))
		return;
	stream->carrier->shutdown(stream);
	rdmap_take_last_input(stream);
}

/* An orderly shutdown, so that the datagrams still on their way arrive. */
static void close_path_if_unused(struct rdmap_stream *stream)
{
	if (stream->address_is_free && stream->peer_address_is_free)
		finish_output(stream);
}

void rdmap_peer_frees_address(struct rdmap_stream *stream)
{
	stream->peer_address_is_free = true;
	close_path_if_unused(stream);
}

void rdmap_link_free_address(struct soft_conn *conn)
{
	struct rdmap_stream *stream = conn->wire;

	if (!rdmap_is_open(stream) || rdmap_output_is_closed(stream))
		return;
	stream->address_is_free = true;
	stream->carrier->free_address(stream);
	close_path_if_unused(stream);
	rdmap_transmit(stream);
}
