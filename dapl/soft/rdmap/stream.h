/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RDMAP over a carrier: a link that delivers segments reliably and in order, and moves payloads
 * without judging them.
 *
 * A stream is the first member of its link's wire. The link may read a stream, and changes it only
 * through the functions here. Data lock, unless it says otherwise.
 */
#ifndef DAPL_SOFT_RDMAP_STREAM_H
#define DAPL_SOFT_RDMAP_STREAM_H

#include <dat2/dat_dapl_extensions.h>

#include "dapl/soft/core/progress.h"
#include "dapl/soft/core/requests.h"
#include "dapl/soft/rdmap/protocol.h"

/* What is held behind a send that has no receive, so that responses and statuses can get past. */
#define RDMAP_PARK_SIZE (4 << 20)
/* Twice that, so that what is parked seldom has to move to the front. */
#define RDMAP_PARK_SPACE (2 * RDMAP_PARK_SIZE)
/* A turn that places a segment this long takes much longer than reading the clock. */
#define RDMAP_LONG_SEGMENT 8192

struct rdmap_stream;

/*
 * What is left of an outgoing message, which a link cuts into segments: the header's offset and
 * length move as it goes out. Its last flag and extensions are those of the final segment.
 */
struct rdmap_message {
	struct rdmap_header header;
	struct soft_cursor source;
	bool source_may_change; /* the application is free to write to it meanwhile */
	bool more_follows;	/* another message will be put straight after it */
};

enum rdmap_copy {
	RDMAP_DECLINED, /* send the rest as a message */
	RDMAP_COPIED,
	RDMAP_LATER, /* the carrier will call rdmap_service */
	RDMAP_FAULTED,
};

struct rdmap_carrier {
	/* Takes as much as it can. If that is not all, it calls rdmap_service when it has room. */
	bool (*put)(struct rdmap_stream *stream, struct rdmap_message *message);
	/* True once all that was put has left this process's memory. Else as put. */
	bool (*flush)(struct rdmap_stream *stream);
	/* Hands some of what has arrived to rdmap_receive; with all, whatever had by the call. */
	void (*receive)(struct rdmap_stream *stream, bool all);
	/* Tells the peer that nothing more will come. */
	void (*shutdown)(struct rdmap_stream *stream);
	/*
	 * Sees to it that the stream is serviced when the peer's status changes. NULL if that comes
	 * among the peer's segments, which then must never be left waiting in the carrier.
	 */
	void (*await_status)(struct rdmap_stream *stream);
	/* After a flush. False if this host already knows that the peer will not read it. */
	bool (*peer_is_there)(struct rdmap_stream *stream);
	/* Tells the peer that this side of a datagram path has freed its address handle. */
	void (*free_address)(struct rdmap_stream *stream);
	/* Stops all traffic, and passes on the Terminate unless that is NULL. */
	void (*close)(struct rdmap_stream *stream, const struct rdmap_terminate *terminate);

	/* These two are NULL unless the ends can reach each other's memory. */

	/*
	 * Carries out a request without a message, from byte *done on. Of a send it moves all but
	 * the tail at most, and then declines.
	 */
	enum rdmap_copy (*copy_directly)(struct rdmap_stream *stream, struct dapl_work *work,
					 uint32_t *done);
	/*
	 * From now on the peer must not count on what it sends or copies. True while a copy that
	 * it has begun may still reach our memory.
	 */
	bool (*seal)(struct rdmap_stream *stream);
};

/* What the peer is owed for a read or an atomic operation. */
struct rdmap_response {
	uint64_t sink_offset;
	uint64_t source;   /* a read's offset in the region, or an atomic's original value */
	uint32_t sink_key; /* or an atomic's identifier */
	uint32_t source_key, length;
	bool atomic;
};

enum rdmap_state {
	RDMAP_CLOSED, /* before the handshake is done, and after the end */
	RDMAP_OPEN,
	RDMAP_REFUSING, /* input is discarded, and a Terminate follows the responses that are owed
			 */
};

enum rdmap_output_state {
	RDMAP_OUTPUT_OPEN,
	RDMAP_OUTPUT_FINISHING, /* the carrier is shut down once the responses have gone */
	RDMAP_OUTPUT_CLOSED,
};

/* What the message that has begun and not ended is for. */
enum rdmap_sending { RDMAP_SENDING_NOTHING, RDMAP_SENDING_REQUEST, RDMAP_SENDING_RESPONSE };

/* Which message of the first unsent request is next. */
enum rdmap_step {
	RDMAP_STEP_FIRST,
	RDMAP_STEP_ANNOUNCE, /* an empty first segment of a send, which takes a receive for it */
	RDMAP_STEP_AWAIT_CREDIT,
	RDMAP_STEP_IMMEDIATE, /* after a write */
	RDMAP_STEP_READ_BACK, /* likewise */
};

/* A count of requests' messages. Reads and atomics are not among them. */
struct rdmap_tally {
	uint64_t messages, sends; /* all, and those that take a receive */
	uint64_t last_write;	  /* what messages was after the last write */
};

/* See completion.h. */
struct rdmap_ledger {
	uint64_t executed, receive_limit; /* the peer's latest status */
	struct rdmap_tally sent, completed;
	/* The first sent request that had no credit, and what it and the later ones would park. */
	const struct dapl_work *first_at_risk;
	uint64_t at_risk;
	uint64_t asked; /* the messages that had been sent when the status was last asked for */
};

struct rdmap_output {
	enum rdmap_output_state state;
	bool waits;	      /* there is work for rdmap_transmit when the carrier next reports */
	bool responded_last;  /* requests and responses take turns */
	bool is_muted;	      /* no message may begin yet */
	bool is_blocked;      /* the first unsent request waits for earlier ones, or for a credit */
	bool must_ask;	      /* for the peer's status; the carrier clears it */
	bool used_extensions; /* of RFC 7306 */
	enum rdmap_sending sending;
	enum rdmap_step step;
	uint32_t copied; /* bytes of the first unsent request that went directly */
	uint32_t reads_sent;
	struct soft_requests requests;
	struct dapl_work *unflushed; /* the first sent request that the carrier may still hold */
	struct rdmap_ledger ledger;
	/* Of the latest request that succeeded unacknowledged: its number, and the output since. */
	uint64_t last_promise, bytes_since_promise;
	struct rdmap_message message;
	struct dapl_segment own_segment; /* the source of a message that is no work's payload */
	union {
		struct rdmap_read_request read;
		struct rdmap_atomic_request atomic;
		struct rdmap_atomic_response original;
		struct rdmap_immediate immediate;
	} own_payload;
	uint32_t first_response, response_count;
	struct rdmap_response *responses; /* a ring of DAPL_MAX_READS */
};

struct rdmap_input {
	bool diverted;	      /* some segments are parked or discarded */
	bool stalled;	      /* the carrier holds a segment that rdmap_receive would not take */
	bool drops_unmatched; /* a send that finds no receive does not wait for one */
	bool has_dropped;     /* a request, so later ones are discarded too, and get no credit */
	bool has_ended;	      /* while the process exits */
	struct soft_responder responder;
	uint32_t writes_placed, immediates_taken;
	uint32_t received, read_received, responses_received;
	uint32_t placed_by_peer; /* at most this much of the send precedes its first segment */
	char *park;
	uint32_t park_start, park_end;
	struct dapl_timer resume;
};

struct rdmap_stream {
	struct soft_conn *conn; /* both locks; NULL once the link has released it */
	const struct rdmap_carrier *carrier;
	struct dapl_ep *ep; /* NULL while it is closed */
	enum rdmap_state state;
	bool datagram;
	bool has_status;    /* both ends are this library, and tell each other their status */
	bool peer_has_left; /* or is leaving: some of its input may still be unread */
	struct rdmap_input in;
	struct rdmap_output out;

	bool is_exiting;			    /* this process, so no end is reported */
	bool address_is_free, peer_address_is_free; /* of a datagram path */
	struct rdmap_terminate terminate;	    /* while it is refusing */
};

DAPL_INLINE bool rdmap_is_open(const struct rdmap_stream *stream)
{
	return stream->state != RDMAP_CLOSED;
}

DAPL_INLINE bool rdmap_is_stalled(const struct rdmap_stream *stream)
{
	return stream->in.stalled;
}

DAPL_INLINE bool rdmap_output_is_closed(const struct rdmap_stream *stream)
{
	return stream->out.state == RDMAP_OUTPUT_CLOSED;
}

/* For a request that awaits a response. A write that does so has sent an empty read. */
DAPL_INLINE bool rdmap_is_answered_as_read(const struct dapl_work *work)
{
	return work->op == DAPL_OP_READ || work->op == DAPL_OP_WRITE;
}

DAPL_INLINE uint32_t rdmap_response_length(const struct dapl_work *work)
{
	return work->op == DAPL_OP_WRITE ? 0 : work->length;
}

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

/* stream.c */

/* Control. The stream starts as zeros, and becomes conn->wire even if this fails for memory. */
bool rdmap_init(struct rdmap_stream *stream, struct soft_conn *conn,
		const struct rdmap_carrier *carrier);
/* Control. Parts a closed stream from its connection, and frees what it holds. */
void rdmap_release(struct rdmap_stream *stream);

/* The handshake is done. max_reads_out is how many reads the peer will take at once. */
void rdmap_open(struct rdmap_stream *stream, uint32_t max_reads_out, const void *private_data,
		size_t size);
/* Ends an open stream, and reports why. A refusing one stays so until the peer's copy has ended. */
void rdmap_end(struct rdmap_stream *stream, DAT_EVENT_NUMBER why);
/* Breaks it, with a Terminate and no response. header is that of the segment at fault, or NULL. */
DAPL_COLD void rdmap_fail(struct rdmap_stream *stream, enum rdmap_error error,
			  const struct rdmap_header *header);
/* The same for a carrier, with the bytes of a segment that it cannot decode. */
DAPL_COLD void rdmap_fail_on_bytes(struct rdmap_stream *stream, enum rdmap_error error,
				   const uint8_t *segment, size_t size);
/* Breaks it after the responses to earlier requests have gone. */
DAPL_COLD void rdmap_refuse(struct rdmap_stream *stream, enum rdmap_error error,
			    const struct rdmap_header *header, const void *payload);
DAPL_COLD void rdmap_terminated(struct rdmap_stream *stream, const void *payload, size_t size);
/* For a carrier: rdmap_receive has had everything that there will be. */
void rdmap_input_ends(struct rdmap_stream *stream, DAT_EVENT_NUMBER why);
void rdmap_peer_leaves(struct rdmap_stream *stream);
/* The peer leaves, and takes no more output either. */
void rdmap_output_fails(struct rdmap_stream *stream);
void rdmap_peer_frees_address(struct rdmap_stream *stream);

/* The operations of struct soft_link that are the same for every carrier. */
void rdmap_link_transmit(struct soft_conn *conn);
void rdmap_link_resume(struct soft_conn *conn);
void rdmap_link_shutdown(struct soft_conn *conn);
void rdmap_link_exit(struct soft_conn *conn);
void rdmap_link_abort(struct soft_conn *conn);
void rdmap_link_free_address(struct soft_conn *conn);

/* transmit.c */

/* Queues a request, and puts what it can. Unless at_once, a later rdmap_transmit sends that. */
void rdmap_post(struct rdmap_stream *stream, struct dapl_work *work, bool at_once);
void rdmap_transmit(struct rdmap_stream *stream);

/* For a carrier that has refused output, and takes it again. */
DAPL_INLINE void rdmap_output_has_room(struct rdmap_stream *stream)
{
	stream->out.waits = true;
}

/* receive.c */

/*
 * For a carrier. False means that it must offer the segment again, and read no further, until the
 * stream is no longer stalled. Either way the stream may have closed. Unless a segment is its
 * message's last, the carrier has seen to it that at least SOFT_TAIL_SIZE bytes follow.
 */
bool rdmap_receive(struct rdmap_stream *stream, const struct rdmap_header *header,
		   const void *payload);

/*
 * The same with no call, for a plain send or write that is one segment, on a reliable stream whose
 * input is not diverted. After false nothing has happened, and rdmap_receive gives the verdict.
 */
DAPL_INLINE bool rdmap_receive_whole(struct rdmap_stream *stream, struct rdmap_header header,
				     const char *payload)
{
	if (unlikely(!header.last))
		return false;
	if (header.opcode == RDMAP_SEND)
		return likely(!header.offset) &&
		       soft_execute_whole_send(&stream->in.responder, stream->ep, payload,
					       header.length);
	if (header.opcode != RDMAP_WRITE ||
	    unlikely(soft_execute_write(stream->ep, header.key, header.offset, payload,
					header.length, true)))
		return false;
	stream->in.writes_placed++;
	return true;
}

/* Tries again what waits for a receive. */
void rdmap_resume(struct rdmap_stream *stream, bool all);
/* The same, without going on to what the carrier holds. */
void rdmap_apply_parked(struct rdmap_stream *stream);

/* The same from a timer, for a caller that may be in the middle of a transmit. */
DAPL_INLINE void rdmap_resume_soon(struct rdmap_stream *stream)
{
	dapl_group_timer_start(soft_group_of(stream->conn), &stream->in.resume, 0);
}

/* For a carrier: there may be input, or room for output. */
DAPL_INLINE void rdmap_service(struct rdmap_stream *stream, bool all)
{
	dapl_assert_group_locked(soft_group_of(stream->conn));
	stream->carrier->receive(stream, all);
	if (stream->out.waits)
		rdmap_transmit(stream);
}

/*
 * apply.c, for a carrier that can read a payload straight into its place: the first run of memory
 * that rdmap_receive would fill now. It is empty unless the whole segment would be placed. The
 * carrier then passes that memory as the payload, and keeps the data lock in between.
 */
struct iovec rdmap_destination(struct rdmap_stream *stream, const struct rdmap_header *header);

/*
 * apply.c, for a carrier whose peer can copy its next send straight into the receive. The first
 * returns that receive, or NULL unless it holds the send in one segment. The second then takes it.
 */
struct dapl_work *rdmap_receive_for_direct_send(struct rdmap_stream *stream, uint32_t length);
void rdmap_begin_direct_send(struct rdmap_stream *stream, uint32_t length);

/* apply.c. False if the segment needs a receive and there is none. */
bool rdmap_apply(struct rdmap_stream *stream, const struct rdmap_header *header,
		 const void *payload);

#endif
