/* SPDX-License-Identifier: BSD-2-Clause */
/* An outgoing message, which a link cuts into segments. */
#ifndef DAPL_SOFT_RDMAP_MESSAGE_H
#define DAPL_SOFT_RDMAP_MESSAGE_H

#include "dapl/soft/core/placement.h"
#include "dapl/soft/rdmap/protocol.h"

/*
 * What is left of a message: the header's offset and length move as it goes out. The header's last
 * flag and extensions are those of the final segment.
 */
struct rdmap_message {
	struct rdmap_header header;
	struct soft_cursor source;
	bool source_may_change; /* the application is free to write to it meanwhile */
	bool more_follows;	/* another message will be put straight after it */
};

/* The header of the next segment, whose payload the caller then takes from the source. */
DAPL_INLINE struct rdmap_header rdmap_message_cut(struct rdmap_message *message, uint32_t length)
{
	struct rdmap_header header = message->header;

	header.length = length;
	if (length != message->header.length) {
		header.last = false;
		header.extensions = 0;
	}
	message->header.offset += length;
	message->header.length -= length;
	return header;
}

DAPL_INLINE enum rdmap_opcode rdmap_send_opcode(const struct dapl_work *work)
{
	bool solicited = work->flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG;

	if (work->op == DAPL_OP_SEND_INVALIDATE)
		return solicited ? RDMAP_SEND_SOLICITED_INVALIDATE : RDMAP_SEND_INVALIDATE;
	return solicited ? RDMAP_SEND_SOLICITED : RDMAP_SEND;
}

/* Of a send or a plain write that goes as one segment. */
DAPL_INLINE struct rdmap_header rdmap_whole_header(const struct dapl_work *work, bool is_write)
{
	return (struct rdmap_header){ .offset = is_write ? work->remote_address : 0,
				      .key = is_write ? work->remote_key : 0,
				      .length = work->length,
				      .opcode = (uint8_t)(is_write ? RDMAP_WRITE
								   : rdmap_send_opcode(work)),
				      .last = true };
}

#endif
