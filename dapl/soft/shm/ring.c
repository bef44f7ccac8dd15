/* SPDX-License-Identifier: BSD-2-Clause */
/* The rings of a shared-memory connection. */
#include <sys/socket.h>

#include "dapl/soft/shm/offer.h"

#define RECORDS_PER_POLL 16
#define RECORDS_PER_RING (SHM_RING_SIZE / SHM_CELL_SIZE)
#define CLAIM_AHEAD (UINT64_C(24) * SHM_CELL_SIZE)
#define CLAIM_AGAIN (UINT64_C(5) * SHM_CELL_SIZE)
#define ONE_WAY_STREAM_RECORDS 256
#define REST_NS (2 * DAPL_NS_PER_US)
#define SMALLEST_CHUNK (4 << 10)
#define CHUNKS_PER_MESSAGE 4

static_assert(SHM_FIRST_CELL_PAYLOAD <= SOFT_SHORT_COPY, "one cell is a short copy");
static_assert(SOFT_DATAGRAM_SIZE <= SMALLEST_CHUNK, "a datagram is one record");

void shm_use_channel(struct shm_conn *shm, struct shm_channel *channel, bool active)
{
	int me = !active, peer = active;

	shm->channel = channel;
	shm->mine = &channel->ends[me];
	shm->theirs = &channel->ends[peer];
	shm->out_ring = channel->rings[me];
	shm->in_ring = channel->rings[peer];
	shm->out_bulk = channel->bulk[me];
	shm->in_bulk = channel->bulk[peer];
}

DAPL_INLINE uint32_t ring_share(uint32_t length)
{
	if (length <= SHM_FIRST_CELL_PAYLOAD || length > SHM_INLINE_MAX)
		return SHM_CELL_SIZE;
	return (uint32_t)dapl_round_up(sizeof(struct shm_record) + length, SHM_CELL_SIZE);
}

DAPL_INLINE uint32_t bulk_share(uint32_t length)
{
	return length > SHM_INLINE_MAX ? (uint32_t)dapl_round_up(length, SHM_CELL_SIZE) : 0;
}

/* A peer that lies about what it has consumed only garbles its own input. */
DAPL_INLINE bool ring_fits(const struct shm_conn *shm, uint32_t share)
{
	return (uint32_t)shm->out_position - (uint32_t)shm->consumed <= SHM_RING_SIZE - share;
}

DAPL_INLINE bool fits(const struct shm_conn *shm, uint32_t length)
{
	uint32_t in_bulk = shm->out_bulk_position - (uint32_t)(shm->consumed >> 32);

	return ring_fits(shm, ring_share(length)) &&
	       (length <= SHM_INLINE_MAX || in_bulk <= SHM_BULK_SIZE - bulk_share(length));
}

DAPL_INLINE bool has_room(struct shm_conn *shm, uint32_t length)
{
	if (likely(fits(shm, length)))
		return true;
	shm->consumed = atomic_load_explicit(&shm->theirs->consumed, memory_order_acquire);
	return fits(shm, length);
}

bool shm_is_drained(struct shm_conn *shm)
{
	if (shm_was_drained(shm))
		return true;
	shm->consumed = atomic_load_explicit(&shm->theirs->consumed, memory_order_acquire);
	return shm_was_drained(shm);
}

/*
 * An old payload could by chance look like the stamp of the record after this one. Which cells hold
 * payload is noted here, as a look at the cell itself would wait for the peer's cache.
 */
DAPL_INLINE void keep_stamps_honest(struct shm_conn *shm, uint64_t position, uint32_t share)
{
	size_t first = position % SHM_RING_SIZE / SHM_CELL_SIZE;
	uint64_t next = position + share;
	bool *next_is_payload = &shm->holds_payload[next % SHM_RING_SIZE / SHM_CELL_SIZE];

	for (size_t cell = 1; cell < share / SHM_CELL_SIZE && first + cell < RECORDS_PER_RING;
	     cell++)
		shm->holds_payload[first + cell] = true;
	if (unlikely(*next_is_payload)) {
		*next_is_payload = false;
		atomic_store_explicit(&shm_record_at(shm->out_ring, next)->stamp, 0,
				      memory_order_relaxed);
	}
}

DAPL_INLINE void claim_cells(struct shm_conn *shm, uint64_t start, uint32_t share)
{
	for (uint32_t offset = 0; offset < share; offset += SHM_CELL_SIZE)
		dapl_prefetch_for_write(shm_record_at(shm->out_ring, start + offset));
}

/*
 * The fence after a record waits for its cells, so they are claimed ahead of time. A receiver that
 * is close behind takes some back by prefetching, so a stream claims them a second time.
 */
DAPL_INLINE void claim_ahead(struct shm_conn *shm, uint64_t position, uint32_t share)
{
	uint64_t end = position + CLAIM_AHEAD + share;

	if (unlikely((uint32_t)end - (uint32_t)shm->consumed > SHM_RING_SIZE)) {
		shm->consumed = atomic_load_explicit(&shm->theirs->consumed, memory_order_acquire);
		if ((uint32_t)end - (uint32_t)shm->consumed > SHM_RING_SIZE)
			return;
	}
	claim_cells(shm, position + CLAIM_AHEAD, share);
	if (shm->awaits_reply)
		claim_cells(shm, position + CLAIM_AGAIN, share);
}

/* The same for the bulk ring, where a short payload is likely to be followed by its like. */
static void claim_bulk(struct shm_conn *shm, uint32_t length)
{
	const char *next = shm->out_bulk + shm->out_bulk_position % SHM_BULK_SIZE;

	if (fits(shm, length))
		for (uint32_t offset = 0; offset < length; offset += SHM_CELL_SIZE)
			dapl_prefetch_for_write(next + offset);
}

/*
 * The payload is in place. Member by member, as a copy of the whole would stall on the narrow
 * stores.
 */
DAPL_INLINE void publish_record(struct shm_conn *shm, struct rdmap_header header, uint32_t share)
{
	struct shm_record *record = shm_record_at(shm->out_ring, shm->out_position);
	uint64_t position = shm->out_position;

	keep_stamps_honest(shm, position, share);
	record->offset = header.offset;
	record->key = header.key;
	record->length = header.length;
	record->opcode = header.opcode;
	record->last = header.last;
	record->status = rdmap_own_status(&shm->stream);
	atomic_store_explicit(&record->stamp, (uint32_t)position + 1, memory_order_release);
	shm->out_position = position + share;
	claim_ahead(shm, position, share);
	shm->has_just_answered = !shm->awaits_reply;
	shm->awaits_reply = true;
}

DAPL_INLINE bool is_one_short_run(const struct soft_cursor *source, uint32_t length)
{
	return likely(length - 1 < SHM_FIRST_CELL_PAYLOAD) &&
	       likely(length <= source->segment->length - source->offset);
}

/* The one way into the ring. There is room, and the source holds header.length bytes. */
DAPL_INLINE void put_record(struct shm_conn *shm, struct rdmap_header header,
			    struct soft_cursor *source)
{
	char *cells = (char *)(shm_record_at(shm->out_ring, shm->out_position) + 1);
	uint32_t length = header.length;

	if (length > SHM_INLINE_MAX) {
		if (unlikely(dapl_list_empty(&shm->bulky_link)))
			shm_note_bulk_use(shm);
		shm_copy_chunk(&shm->copier, source, length,
			       shm->out_bulk + shm->out_bulk_position % SHM_BULK_SIZE);
		shm->out_bulk_position += bulk_share(length);
	} else if (is_one_short_run(source, length)) {
		soft_copy_short(cells, dapl_pointer(source->segment->address + source->offset),
				length);
		source->offset += length;
	} else {
		soft_cursor_gather(source, length, cells);
	}
	publish_record(shm, header, ring_share(length));
	if (length > SHM_INLINE_MAX && length <= SHM_WHOLE_SEND_SIZE &&
	    shm_may_claim_ahead(&shm->copier, length))
		claim_bulk(shm, length);
}

DAPL_INLINE void put_segment(struct shm_conn *shm, struct rdmap_message *message, uint32_t length)
{
	put_record(shm, rdmap_message_cut(message, length), &message->source);
	shm->unannounced = true;
}

/* Several chunks even to a short message, so that both cores copy at once. */
static bool put_chunks(struct shm_conn *shm, struct rdmap_message *message)
{
	uint32_t chunk = (uint32_t)dapl_round_up(message->header.length / CHUNKS_PER_MESSAGE,
						 SMALLEST_CHUNK);

	chunk = (uint32_t)dapl_min(chunk, SHM_CHUNK_SIZE);
	for (;;) {
		uint32_t length = soft_piece_length(message->header.length, chunk);

		if (!has_room(shm, length))
			return false;
		put_segment(shm, message, length);
		if (!message->header.length)
			return true;
		if (atomic_load_explicit(&shm->theirs->attention, memory_order_relaxed) == SHM_COLD)
			shm_wake_peer(shm);
	}
}

bool shm_put(struct rdmap_stream *stream, struct rdmap_message *message)
{
	struct shm_conn *shm = shm_of(stream);
	uint32_t length = message->header.length;
	bool done;

	if (length > SHM_INLINE_MAX) {
		done = put_chunks(shm, message);
	} else {
		done = has_room(shm, length);
		if (likely(done))
			put_segment(shm, message, length);
	}
	shm->needs_room |= !done;
	return done;
}

static void ask_for_room(struct shm_conn *shm)
{
	atomic_store(&shm->mine->wants_room, 1);
	if (atomic_load(&shm->theirs->consumed) != shm->consumed || shm_is_drained(shm))
		shm_kick(shm);
}

/* After a fence: either the peer's last look at the ring saw our records, or we see its seal. */
DAPL_INLINE bool will_be_read(const struct shm_conn *shm)
{
	return likely(!atomic_load_explicit(&shm->theirs->sealed, memory_order_relaxed)) &&
	       likely(!shm_has_died(shm->peer)) && likely(!shm->hung_up);
}

bool shm_peer_is_there(struct rdmap_stream *stream)
{
	return will_be_read(shm_of(stream));
}

DAPL_INLINE void read_status(struct shm_conn *shm)
{
	shm->status_seen = atomic_load_explicit(&shm->theirs->status, memory_order_acquire);
	rdmap_note_status(&shm->stream, shm->status_seen);
}

/* While the connection is hot, each poll looks at the status. */
void shm_await_status(struct rdmap_stream *stream)
{
	struct shm_conn *shm = shm_of(stream);

	if (shm->hot)
		return;
	atomic_store(&shm->mine->wants_room, 1);
	if (shm_has_new_status(shm))
		shm_kick(shm);
}

/* The peer maps the rings, so it has all that was put. */
struct soft_peer_state shm_peer_state(struct soft_conn *conn)
{
	const struct shm_conn *shm = shm_of(conn->wire);

	return (struct soft_peer_state){
		.lacks_receive =
			rdmap_is_open(&shm->stream) && atomic_load(&shm->theirs->is_held_up),
		.requests_completed = shm->stream.out.requests.completed,
		.input = (uint32_t)shm->in_position,
	};
}

DAPL_INLINE struct rdmap_header header_of(const struct dapl_work *work, enum rdmap_opcode opcode)
{
	bool tagged = opcode == RDMAP_WRITE;

	return (struct rdmap_header){ .offset = tagged ? work->remote_address : 0,
				      .key = tagged ? work->remote_key : 0,
				      .length = work->length,
				      .opcode = (uint8_t)opcode,
				      .last = true };
}

DAPL_INLINE bool fits_one_record(struct shm_conn *shm, const struct dapl_work *work)
{
	return likely(work->length <= SHM_WHOLE_SEND_SIZE) && likely(has_room(shm, work->length));
}

static DAPL_NOINLINE void finish_post(struct shm_conn *shm, struct dapl_work *work,
				      unsigned int sent_as)
{
	if (atomic_load_explicit(&shm->theirs->attention, memory_order_relaxed) == SHM_COLD)
		shm_ring_bell(shm);
	if (!shm->stream.out.requests.oldest)
		read_status(shm);
	if (!will_be_read(shm) || !rdmap_complete_bypassed(&shm->stream, work, sent_as))
		rdmap_post_sent(&shm->stream, work, sent_as);
}

/* Puts a whole request as one record, for which there is room. */
DAPL_INLINE void deliver_record(struct shm_conn *shm, struct dapl_work *work,
				enum rdmap_opcode opcode)
{
	unsigned int sent_as = opcode == RDMAP_WRITE ? RDMAP_AS_WRITE : RDMAP_AS_SEND;
	struct soft_cursor source = soft_cursor_at(work->segments, 0);

	put_record(shm, header_of(work, opcode), &source);
	atomic_thread_fence(memory_order_seq_cst);
	if (unlikely(atomic_load_explicit(&shm->theirs->attention, memory_order_relaxed) ==
		     SHM_COLD) ||
	    !will_be_read(shm) || !rdmap_complete_bypassed(&shm->stream, work, sent_as))
		finish_post(shm, work, sent_as);
}

/* For such a request deliver_record compiles to no loop and no call. */
DAPL_INLINE bool takes_one_cell(const struct shm_conn *shm, const struct dapl_work *work)
{
	return is_one_short_run(&(struct soft_cursor){ work->segments, 0 }, work->length) &&
	       likely(ring_fits(shm, SHM_CELL_SIZE));
}

static DAPL_NOINLINE void post_any(struct shm_conn *shm, struct dapl_work *work,
				   enum rdmap_opcode opcode)
{
	if (fits_one_record(shm, work))
		deliver_record(shm, work, opcode);
	else
		rdmap_post(&shm->stream, work, true);
}

DAPL_INLINE void post_record(struct shm_conn *shm, struct dapl_work *work, enum rdmap_opcode opcode)
{
	if (takes_one_cell(shm, work))
		deliver_record(shm, work, opcode);
	else
		post_any(shm, work, opcode);
}

static DAPL_NOINLINE void post_short_write(struct shm_conn *shm, struct dapl_work *work)
{
	enum rdmap_shortcut outcome = shm_shortcut(&shm->stream, work, &(uint32_t){ 0 });

	if (outcome == RDMAP_DECLINED)
		post_record(shm, work, RDMAP_WRITE);
	else if (outcome == RDMAP_COPIED)
		dapl_request_done(shm->stream.ep, work, DAT_DTO_SUCCESS);
	else
		rdmap_post(&shm->stream, work, true);
}

/* A small send or write with nothing ahead of it needs no place in any queue. */
void shm_post(struct soft_conn *conn, struct dapl_work *work)
{
	struct shm_conn *shm = shm_of(conn->wire);
	bool may_bypass = rdmap_may_bypass(&shm->stream, work);

	if (likely(may_bypass) && work->op == DAPL_OP_SEND)
		post_record(shm, work, rdmap_send_opcode(work));
	else if (may_bypass && work->op == DAPL_OP_WRITE && work->length - 1 < SHM_INLINE_MAX)
		post_short_write(shm, work);
	else
		rdmap_post(&shm->stream, work, true);
}

bool shm_flush(struct rdmap_stream *stream)
{
	struct shm_conn *shm = shm_of(stream);

	if (likely(shm->unannounced))
		shm_wake_peer(shm);
	shm->unannounced = false;
	shm->copied_this_turn = 0;
	if (stream->out.requests.oldest)
		read_status(shm);
	if (unlikely(shm->needs_room) && !shm->hot)
		ask_for_room(shm);
	shm->needs_room = false;
	return true;
}

/* For the next record, whose length has been read and checked. */
DAPL_INLINE const char *payload_of(const struct shm_conn *shm, const struct shm_record *record,
				   uint32_t length)
{
	return length > SHM_INLINE_MAX ? shm->in_bulk + shm->in_bulk_position % SHM_BULK_SIZE
				       : (const char *)(record + 1);
}

DAPL_INLINE void step_over_record(struct shm_conn *shm, uint32_t length)
{
	shm->in_position += length <= SHM_FIRST_CELL_PAYLOAD ? SHM_CELL_SIZE : ring_share(length);
	shm->in_bulk_position += bulk_share(length);
}

/* A request that the record's message answers has to complete before that message does. */
DAPL_INLINE void heed_status(struct shm_conn *shm, const struct shm_record *record)
{
	if (likely(shm->in_position >= shm->fresh_position))
		rdmap_note_status(&shm->stream, record->status);
	else
		read_status(shm);
	if (unlikely(shm->stream.out.requests.oldest))
		rdmap_retire(&shm->stream);
}

/* False if the record has to stay. */
DAPL_INLINE bool take_record(struct shm_conn *shm)
{
	const struct shm_record *record = shm_record_at(shm->in_ring, shm->in_position);
	struct rdmap_header header = { .offset = record->offset,
				       .key = record->key,
				       .length = record->length,
				       .opcode = record->opcode,
				       .last = record->last };

	/* The compiler must not go back to the ring for what has been checked. */
	__asm__("" : "+m"(header));
	if (unlikely(header.length > SHM_CHUNK_SIZE)) {
		rdmap_fail(&shm->stream, DDP_CATASTROPHE, NULL);
		return false;
	}
	heed_status(shm, record);
	if (unlikely(
		    !rdmap_receive(&shm->stream, &header, payload_of(shm, record, header.length)) ||
		    !rdmap_is_open(&shm->stream)))
		return false;
	if ((header.length > SHM_INLINE_MAX || shm->pace.chunks) &&
	    shm_pace_note_chunk(&shm->pace, header.last))
		atomic_store_explicit(&shm->mine->in_ring_pace, shm->pace.of_in_ring,
				      memory_order_relaxed);
	step_over_record(shm, header.length);
	return true;
}

DAPL_INLINE void publish_status(struct shm_conn *shm)
{
	shm->status_told = rdmap_own_status(&shm->stream);
	atomic_store_explicit(&shm->mine->status, shm->status_told, memory_order_release);
}

/* A hot connection tells its credits in batches, as the peer may be polling their cache line. */
void shm_give_credit(struct soft_conn *conn)
{
	struct shm_conn *shm = shm_of(conn->wire);

	if (!shm->hot || rdmap_peer_needs_credit(&shm->stream, shm->status_told))
		publish_status(shm);
}

DAPL_INLINE void publish_consumed(struct shm_conn *shm)
{
	publish_status(shm);
	atomic_store_explicit(&shm->mine->consumed,
			      shm_both_positions(shm->in_position, shm->in_bulk_position),
			      memory_order_release);
}

DAPL_INLINE bool is_held_up(const struct shm_conn *shm)
{
	return !shm->stream.datagram && !rdmap_input_is_clear(&shm->stream);
}

/* The peer takes a clear flag to mean that the status covers all that has been consumed. */
DAPL_INLINE void publish_progress(struct shm_conn *shm)
{
	if (unlikely(shm->is_held_up != is_held_up(shm))) {
		shm->is_held_up = !shm->is_held_up;
		publish_status(shm);
		atomic_store_explicit(&shm->mine->is_held_up, shm->is_held_up,
				      memory_order_release);
	}
	publish_consumed(shm);
}

static void offer_room(struct shm_conn *shm)
{
	if (atomic_exchange(&shm->theirs->wants_room, 0))
		shm_wake_peer(shm);
}

static DAPL_COLD void end_input(struct shm_conn *shm)
{
	bool finished = atomic_load(&shm->theirs->finished);
	struct rdmap_terminate terminate;

	if (shm_has_input(shm)) {
		shm_kick(shm);
		return;
	}
	terminate = shm->theirs->terminate;
	__asm__("" : "+m"(terminate));
	if (finished && terminate.size) {
		rdmap_terminated(&shm->stream, terminate.bytes,
				 dapl_min(terminate.size, sizeof(terminate.bytes)));
		return;
	}
	if (!finished)
		dapl_log(DAPL_LOG_CM, "%s has gone without a disconnect",
			 DAPL_ADDRESS_TEXT(&shm->stream.conn->dat->peer));
	rdmap_input_ends(&shm->stream, finished ? DAT_CONNECTION_EVENT_DISCONNECTED
						: DAT_CONNECTION_EVENT_BROKEN);
}

/* In a conversation an answer is likely. Its cell can be on its way while this side works. */
DAPL_INLINE void expect_to_answer(struct shm_conn *shm)
{
	if (shm->awaits_reply) {
		shm->awaits_reply = false;
		shm->unanswered = 0;
		dapl_prefetch_for_write(shm_record_at(shm->out_ring, shm->out_position));
	}
}

/* Takes a whole message of at most `most` bytes. Each member of the header is read once. */
DAPL_INLINE bool take_whole_message(struct shm_conn *shm, uint32_t most)
{
	const struct shm_record *record = shm_record_at(shm->in_ring, shm->in_position);
	const volatile struct shm_record *header = record;
	uint32_t length = header->length, opcode = header->opcode;
	uint64_t offset = header->offset;
	struct rdmap_input *in = &shm->stream.in;
	const char *payload;
	bool taken = false;

	if (length > most || unlikely(!header->last))
		return false;
	payload = payload_of(shm, record, length);
	heed_status(shm, record);
	if (opcode == RDMAP_SEND && likely(!offset)) {
		taken = soft_execute_whole_send(&in->responder, shm->stream.ep, payload, length);
	} else if (opcode == RDMAP_WRITE && length <= SHM_FIRST_CELL_PAYLOAD && !shm->pace.chunks) {
		taken = !soft_execute_write(shm->stream.ep, header->key, offset, payload, length,
					    true);
		in->writes_placed += taken;
	}
	if (likely(taken))
		step_over_record(shm, length);
	return taken;
}

/* Returns how many it took. */
DAPL_INLINE unsigned int take_whole_messages(struct shm_conn *shm, uint32_t most)
{
	unsigned int budget = shm->streaming ? RECORDS_PER_POLL : 1, taken = 0;

	while (take_whole_message(shm, most) && ++taken < budget && shm_has_input(shm))
		;
	return taken;
}

/* Apart, so that the loop for single cells makes no call. */
static DAPL_NOINLINE unsigned int take_longer_messages(struct shm_conn *shm)
{
	return take_whole_messages(shm, SHM_WHOLE_SEND_SIZE);
}

/* After a full batch the sender is likely to be ahead, so the next batch can be on its way. */
DAPL_INLINE void fetch_backlog(struct shm_conn *shm)
{
	for (uint64_t i = 0; i < RECORDS_PER_POLL; i++)
		__builtin_prefetch(
			shm_record_at(shm->in_ring, shm->in_position + i * SHM_CELL_SIZE));
}

/*
 * A receiver that has caught up with a stream polls the very cell that the sender is filling, and
 * each record then costs both a cache miss. So it rests while the sender gets ahead again.
 */
static DAPL_NOINLINE void follow_stream(struct shm_conn *shm, unsigned int taken)
{
	if (shm->unanswered < ONE_WAY_STREAM_RECORDS)
		shm->unanswered += taken;
	if (taken == RECORDS_PER_POLL)
		fetch_backlog(shm);
	else if (shm->unanswered >= ONE_WAY_STREAM_RECORDS)
		shm->rest_end_ns = dapl_now_ns() + REST_NS;
}

bool shm_receive_short(struct shm_conn *shm)
{
	unsigned int taken;

	if (!rdmap_input_is_clear(&shm->stream))
		return false;
	expect_to_answer(shm);
	taken = take_whole_messages(shm, SHM_FIRST_CELL_PAYLOAD);
	if (unlikely(!taken))
		taken = take_longer_messages(shm);
	if (!taken)
		return false;
	if (taken > 1)
		follow_stream(shm, taken);
	publish_consumed(shm);
	shm->streaming = true;
	shm->owes_room = true;
	return likely(!shm->hung_up && !rdmap_output_waits(&shm->stream) &&
		      !atomic_load_explicit(&shm->theirs->wants_room, memory_order_relaxed));
}

/*
 * Under a poll a lone record returns at once, as a look at the next cell could miss the cache.
 * Nobody comes back for a connection that is not hot, so there the whole ring is read.
 */
void shm_receive(struct rdmap_stream *stream, bool all)
{
	struct shm_conn *shm = shm_of(stream);
	unsigned int budget = shm->streaming ? RECORDS_PER_POLL : 1, taken = 0;

	if (shm_has_input(shm))
		expect_to_answer(shm);
	if (unlikely(all || !shm->hot))
		budget = RECORDS_PER_RING;
	while (taken < budget && !rdmap_is_stalled(&shm->stream) && shm_has_input(shm)) {
		uint32_t bulk_position = shm->in_bulk_position;

		if (!take_record(shm))
			break;
		taken++;
		if (bulk_position != shm->in_bulk_position)
			publish_progress(shm);
	}
	if (unlikely(!rdmap_is_open(&shm->stream)))
		return;
	if (unlikely(rdmap_is_stalled(stream)))
		shm->fresh_position = shm->in_position + SHM_RING_SIZE;
	shm->streaming = taken > 0;
	if (taken || unlikely(shm->is_held_up != is_held_up(shm)) ||
	    !rdmap_same_status(shm->status_told, rdmap_own_status(stream))) {
		publish_progress(shm);
		shm->owes_room = true;
	}
	/* While it is hot, a request that slips past this look is seen by the next. */
	if (unlikely(!shm->hot))
		atomic_thread_fence(memory_order_seq_cst);
	if (unlikely(atomic_load_explicit(&shm->theirs->wants_room, memory_order_relaxed)) &&
	    shm->owes_room) {
		shm->owes_room = false;
		offer_room(shm);
	}
	if (unlikely(stream->out.requests.oldest)) {
		read_status(shm);
		rdmap_retire(stream);
		if (rdmap_awaits_status(stream))
			shm_await_status(stream);
	}
	if (unlikely(shm_has_offer(shm)))
		shm_answer_offer(shm);
	if (unlikely(shm->hung_up) && !rdmap_is_stalled(&shm->stream))
		end_input(shm);
}

/* The end of the socket's stream is what makes the peer look at the flag. */
void shm_shutdown(struct rdmap_stream *stream)
{
	struct shm_conn *shm = shm_of(stream);

	atomic_store(&shm->mine->finished, 1);
	shutdown(shm->socket.fd, SHUT_WR);
}

/* Whichever side frees its address last sees the other's flag, so nobody needs waking. */
void shm_free_address(struct rdmap_stream *stream)
{
	struct shm_conn *shm = shm_of(stream);

	atomic_store(&shm->mine->address_is_free, 1);
	if (atomic_load(&shm->theirs->address_is_free))
		rdmap_peer_frees_address(stream);
}

void shm_seal(struct rdmap_stream *stream)
{
	struct shm_conn *shm = shm_of(stream);

	atomic_store(&shm->mine->sealed, 1);
	atomic_thread_fence(memory_order_seq_cst);
}

void shm_close(struct rdmap_stream *stream, const struct rdmap_terminate *terminate)
{
	struct shm_conn *shm = shm_of(stream);

	publish_progress(shm);
	shm_seal(stream);
	if (terminate && !shm->mine->finished)
		shm->mine->terminate = *terminate;
	shm_shutdown(stream);
	shm_forget(shm);
}
