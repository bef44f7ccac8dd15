/* SPDX-License-Identifier: BSD-2-Clause */
/* Writes records to a connection's ring, and their payloads to its cells or to the bulk ring. */
#include <sys/socket.h>

#include "dapl/soft/shm/choice.h"

#define CLAIM_AHEAD (UINT64_C(24) * SHM_CELL_SIZE)
#define CLAIM_AGAIN (UINT64_C(5) * SHM_CELL_SIZE)
#define CREDITS_AT_PREFETCH 5
/* As much as a reader takes in one turn. */
#define BYTES_PER_TURN (SHM_RING_CELLS * SHM_CHUNK_SIZE)
#define SMALLEST_CHUNK (4 << 10)
#define CHUNKS_PER_MESSAGE 4

static_assert(SHM_FIRST_CELL_PAYLOAD == SOFT_SHORT_COPY, "one cell is a short copy");
static_assert(SOFT_DATAGRAM_SIZE <= SMALLEST_CHUNK, "a datagram is one record");

DAPL_INLINE void read_consumed(struct shm_conn *shm)
{
	shm->consumed = shm_observe(&shm->theirs->consumed);
}

DAPL_INLINE uint32_t bulk_in_use(const struct shm_conn *shm)
{
	return shm->out_bulk_position - (uint32_t)(shm->consumed >> 32);
}

/* A peer that lies about what it has consumed only garbles its own input. */
DAPL_INLINE bool fits(const struct shm_conn *shm, enum dapl_way way, uint32_t length)
{
	uint32_t cells = shm_record_size(way == DAPL_WAY_CELLS ? length : 0);

	return (uint32_t)shm->out_position - (uint32_t)shm->consumed <= SHM_RING_SIZE - cells &&
	       (way == DAPL_WAY_CELLS ||
		bulk_in_use(shm) <= SHM_BULK_SIZE - dapl_round_up(length, SHM_CELL_SIZE));
}

DAPL_INLINE bool has_room(struct shm_conn *shm, enum dapl_way way, uint32_t length)
{
	if (likely(fits(shm, way, length)))
		return true;
	read_consumed(shm);
	return fits(shm, way, length);
}

bool shm_is_drained(struct shm_conn *shm)
{
	uint64_t end = shm_both_positions(shm->out_position, shm->out_bulk_position);

	if (shm->consumed != end)
		read_consumed(shm);
	return shm->consumed == end && !shm_observe(&shm->theirs->is_held_up);
}

/*
 * An old payload could by chance look like the stamp of the record after this one. Which cells hold
 * payload is noted here, as reading the cell itself would wait for the peer's cache.
 */
DAPL_INLINE void clear_next_stamp(struct shm_conn *shm, uint64_t position, uint32_t size)
{
	size_t first = position % SHM_RING_SIZE / SHM_CELL_SIZE;
	uint64_t next = position + size;
	bool *next_is_payload = &shm->holds_payload[next % SHM_RING_SIZE / SHM_CELL_SIZE];

	for (size_t cell = 1; cell < size / SHM_CELL_SIZE; cell++)
		shm->holds_payload[(first + cell) % SHM_RING_CELLS] = true;
	if (unlikely(*next_is_payload)) {
		*next_is_payload = false;
		shm_store(&shm_record_at(shm->out_ring, next)->stamp, 0);
	}
}

DAPL_INLINE void claim_cells(struct shm_conn *shm, uint64_t start, uint32_t size)
{
	for (uint32_t offset = 0; offset < size; offset += SHM_CELL_SIZE)
		dapl_prefetch_for_write(shm_record_at(shm->out_ring, start + offset));
}

/*
 * The barrier after a record waits for its cache lines, so they are claimed ahead of time. A
 * receiver that is close behind takes some back by prefetching, so a stream claims them twice.
 */
DAPL_INLINE void claim_ahead(struct shm_conn *shm, uint64_t position, uint32_t size)
{
	const struct rdmap_ledger *ledger = &shm->stream.out.ledger;
	uint32_t end = (uint32_t)(position + CLAIM_AHEAD + size);

	if (unlikely(end - (uint32_t)shm->consumed > SHM_RING_SIZE)) {
		read_consumed(shm);
		if (end - (uint32_t)shm->consumed > SHM_RING_SIZE)
			return;
	}
	claim_cells(shm, position + CLAIM_AHEAD, size);
	if (!shm->awaits_reply)
		return;
	claim_cells(shm, position + CLAIM_AGAIN, size);
	/* A stream has no replies to bring it credits, so it is about to read the status. */
	if (ledger->receive_limit - ledger->sent.sends == CREDITS_AT_PREFETCH)
		__builtin_prefetch(&shm->theirs->status);
}

/* The same for the bulk ring, where a short payload is likely to be followed by its like. */
static void claim_bulk(struct shm_conn *shm, uint32_t length)
{
	const char *next = shm->out_bulk + shm->out_bulk_position % SHM_BULK_SIZE;

	if (shm_may_claim_ahead(&shm->copier, length) && fits(shm, DAPL_WAY_BULK, length))
		for (uint32_t offset = 0; offset < length; offset += SHM_CELL_SIZE)
			dapl_prefetch_for_write(next + offset);
}

/* Member by member, as a copy of a whole header would stall on its narrow stores. */
DAPL_INLINE void publish_record(struct shm_conn *shm, struct rdmap_header header,
				enum shm_payload payload)
{
	struct shm_record *record = shm_record_at(shm->out_ring, shm->out_position);
	uint32_t size = shm_record_size(payload == SHM_IN_CELLS ? header.length : 0);
	uint64_t position = shm->out_position;

	clear_next_stamp(shm, position, size);
	record->offset = header.offset;
	record->key = header.key;
	record->length = header.length;
	record->opcode = header.opcode;
	record->last = header.last;
	record->payload = (uint8_t)payload;
	record->status = rdmap_own_status(&shm->stream);
	shm_publish(&record->stamp, (uint32_t)position + 1);
	shm->out_position = position + size;
	claim_ahead(shm, position, size);
	shm->delays_poll = !shm->awaits_reply;
	shm->awaits_reply = true;
}

/* These two put a segment for which there is room. The source holds header.length bytes. */
DAPL_INLINE void put_in_cells(struct shm_conn *shm, struct rdmap_header header,
			      struct soft_cursor *source)
{
	soft_cursor_gather(source, header.length,
			   shm_record_at(shm->out_ring, shm->out_position) + 1);
	publish_record(shm, header, SHM_IN_CELLS);
	shm_count_way(shm, DAPL_WAY_CELLS, header.length);
}

static void put_in_bulk(struct shm_conn *shm, struct rdmap_header header,
			struct soft_cursor *source)
{
	enum shm_payload payload = header.last && shm->restarts_bulk ? SHM_ENDS_BULK : SHM_IN_BULK;

	if (unlikely(dapl_list_empty(&shm->bulky_link)))
		shm_note_bulk_use(shm);
	shm_copy_chunk(&shm->copier, source, header.length,
		       shm->out_bulk + shm->out_bulk_position % SHM_BULK_SIZE);
	shm->out_bulk_position =
		shm_next_bulk_position(shm->out_bulk_position, header.length, payload);
	publish_record(shm, header, payload);
	shm_count_way(shm, DAPL_WAY_BULK, header.length);
	if (header.length <= SHM_ONE_RECORD_SIZE)
		claim_bulk(shm, header.length);
}

/*
 * Only a stream that outruns its reader should make the whole bulk ring resident. A restart leaves
 * less room until the peer has read up to it, which would cost datagrams.
 */
static void begin_bulk_message(struct shm_conn *shm, uint32_t length)
{
	uint32_t offset = shm->out_bulk_position % SHM_BULK_SIZE;

	shm->restarts_bulk = false;
	if (shm->stream.datagram || length > SHM_BULK_SIZE / 2 ||
	    offset % SHM_BULK_RESTART_SIZE + length < SHM_BULK_RESTART_SIZE)
		return;
	read_consumed(shm);
	shm->restarts_bulk = !bulk_in_use(shm);
}

/* Several chunks even to a short message, so that both cores copy at once. */
static uint32_t chunk_size(enum dapl_way way, uint32_t length)
{
	if (way == DAPL_WAY_CELLS)
		return SHM_INLINE_MAX;
	return (uint32_t)dapl_min(dapl_round_up(length / CHUNKS_PER_MESSAGE + 1, SMALLEST_CHUNK),
				  SHM_CHUNK_SIZE);
}

/* A reader that keeps up never lets the ring fill, and the lock would be held for all of it. */
static bool take_from_turn(struct shm_conn *shm, uint32_t length)
{
	if (unlikely(shm->put_this_turn >= BYTES_PER_TURN)) {
		shm_schedule(shm);
		return false;
	}
	shm->put_this_turn += length;
	return true;
}

bool shm_put(struct rdmap_stream *stream, struct rdmap_message *message)
{
	struct shm_conn *shm = shm_of(stream);
	enum dapl_way way = shm_choose_ring(shm, message->header.length);
	uint32_t chunk;

	if (unlikely(shm->forced_way == DAPL_WAY_CELLS) && !stream->datagram)
		way = DAPL_WAY_CELLS;
	chunk = chunk_size(way, message->header.length - 1);
	if (way == DAPL_WAY_BULK)
		begin_bulk_message(shm, message->header.length);
	for (;;) {
		uint32_t length = soft_piece_length(message->header.length, chunk);

		if (!has_room(shm, way, length)) {
			shm->needs_room = true;
			return false;
		}
		if (!stream->datagram && !take_from_turn(shm, length))
			return false;
		if (way == DAPL_WAY_CELLS)
			put_in_cells(shm, rdmap_message_cut(message, length), &message->source);
		else
			put_in_bulk(shm, rdmap_message_cut(message, length), &message->source);
		shm->unannounced = true;
		if (!message->header.length)
			return true;
		if (shm_load(&shm->theirs->poll_mode) == SHM_COLD)
			shm_wake_peer(shm);
	}
}

/* Asks for a doorbell when the peer next makes progress. The caller then checks once more. */
static void ask_to_be_woken(struct shm_conn *shm)
{
	shm_store(&shm->mine->wants_progress, 1);
	shm_barrier();
}

/* While the connection is hot, each poll reads the status. */
void shm_await_status(struct rdmap_stream *stream)
{
	struct shm_conn *shm = shm_of(stream);

	if (shm->hot)
		return;
	ask_to_be_woken(shm);
	if (shm_has_new_status(shm))
		shm_schedule(shm);
}

/* Work that waits only for responses is woken by those. */
static void await_room(struct shm_conn *shm)
{
	ask_to_be_woken(shm);
	if (shm_load(&shm->theirs->consumed) != shm->consumed ||
	    (shm_is_drained(shm) && !shm->stream.out.requests.reads_out))
		shm_schedule(shm);
}

bool shm_flush(struct rdmap_stream *stream)
{
	struct shm_conn *shm = shm_of(stream);

	if (shm->unannounced)
		shm_wake_peer(shm);
	shm->unannounced = false;
	shm->copied_this_turn = shm->put_this_turn = 0;
	if (stream->out.requests.oldest)
		shm_read_status(shm);
	if (unlikely(shm->needs_room) && !shm->hot)
		await_room(shm);
	shm->needs_room = false;
	return true;
}

/* For a request that could not complete as it was put. */
static DAPL_NOINLINE void finish_post(struct shm_conn *shm, struct dapl_work *work,
				      unsigned int sent_as)
{
	struct rdmap_stream *stream = &shm->stream;
	/* A reported write cannot have been acknowledged yet, and polls look after a queue. */
	bool polls_retire_it = shm->hot && (stream->out.requests.oldest ||
					    (sent_as == RDMAP_AS_WRITE && soft_is_reported(work)));

	if (shm_load(&shm->theirs->poll_mode) == SHM_COLD)
		shm_ring_doorbell(shm);
	rdmap_post_sent(stream, work, sent_as, true);
	if (polls_retire_it)
		return;
	shm_read_status(shm);
	rdmap_retire(stream);
	if (rdmap_awaits_status(stream))
		shm_await_status(stream);
}

/* Puts a whole send or write as one record, for which there is room. */
DAPL_INLINE void post_record(struct shm_conn *shm, struct dapl_work *work, enum dapl_way way,
			     bool is_write)
{
	const struct rdmap_header header = rdmap_whole_header(work, is_write);
	unsigned int sent_as = is_write ? RDMAP_AS_WRITE : RDMAP_AS_SEND;
	struct soft_cursor source = { work->segments, 0 };

	if (way == DAPL_WAY_CELLS) {
		put_in_cells(shm, header, &source);
	} else {
		begin_bulk_message(shm, work->length);
		put_in_bulk(shm, header, &source);
	}
	shm_barrier();
	if (unlikely(shm_load(&shm->theirs->poll_mode) == SHM_COLD) ||
	    !shm_peer_is_there(&shm->stream) ||
	    !rdmap_complete_bypassed(&shm->stream, work, sent_as))
		finish_post(shm, work, sent_as);
}

static DAPL_NOINLINE void post_longer(struct shm_conn *shm, struct dapl_work *work)
{
	enum dapl_way way = shm_choose_ring(shm, work->length);

	if (likely(has_room(shm, way, work->length)) &&
	    likely(way == DAPL_WAY_CELLS || shm->forced_way != DAPL_WAY_CELLS))
		post_record(shm, work, way, work->op == DAPL_OP_WRITE);
	else
		rdmap_post(&shm->stream, work, true);
}

/* For a request of one cell this compiles to no loop and no call. */
DAPL_INLINE void post_to_ring(struct shm_conn *shm, struct dapl_work *work, bool is_write)
{
	if (soft_is_short_run(&(struct soft_cursor){ work->segments, 0 }, work->length) &&
	    likely(shm_choose_ring(shm, work->length) == DAPL_WAY_CELLS) &&
	    likely(fits(shm, DAPL_WAY_CELLS, 0)))
		post_record(shm, work, DAPL_WAY_CELLS, is_write);
	else
		post_longer(shm, work);
}

/* For a short write to mapped memory this compiles to no loop and no call. */
DAPL_INLINE bool copy_mapped(struct shm_conn *shm, const struct dapl_work *work,
			     const struct shm_target *target)
{
	if (work->op != DAPL_OP_WRITE || work->length > SOFT_SHORT_COPY || work->segment_count != 1)
		return shm_copy_mapped(shm, work, target, 0, work->length) == RDMAP_COPIED;
	soft_place_short(shm->heap + target->heap_offset, dapl_pointer(work->segments[0].address),
			 work->length);
	shm_count_way(shm, DAPL_WAY_MAPPED, work->length);
	return true;
}

static DAPL_NOINLINE void post_one_sided(struct shm_conn *shm, struct dapl_work *work)
{
	struct shm_target target;
	bool is_usual = work->op == DAPL_OP_WRITE && work->length <= SHM_ONE_RECORD_SIZE &&
			shm->forced_way == DAPL_WAY_COUNT;
	enum dapl_way way = is_usual ? shm_choose_way_for(shm, work, DAPL_OP_WRITE, work->length, 0,
							  DAPL_WAY_COUNT, &target)
				     : shm_choose_way(shm, work, 0, &target);

	if (way <= DAPL_WAY_BULK && work->op == DAPL_OP_WRITE)
		post_to_ring(shm, work, true);
	else if (way == DAPL_WAY_MAPPED && copy_mapped(shm, work, &target))
		dapl_request_done(shm->stream.ep, work, DAT_DTO_SUCCESS);
	else
		rdmap_post(&shm->stream, work, true);
}

/* A short request with no unsent work ahead of it need not be queued. */
void shm_post(struct soft_conn *conn, struct dapl_work *work)
{
	struct shm_conn *shm = shm_of(conn->wire);
	bool may_bypass =
		likely(work->length <= SHM_ONE_RECORD_SIZE) && rdmap_may_bypass(&shm->stream, work);

	dapl_assert_group_locked(soft_group_of(conn));
	if (likely(may_bypass) && work->op == DAPL_OP_SEND)
		post_to_ring(shm, work, false);
	else if (may_bypass && (work->op == DAPL_OP_WRITE || (soft_expects_response(work) &&
							      shm->stream.out.requests.max_reads)))
		post_one_sided(shm, work);
	else
		rdmap_post(&shm->stream, work, true);
}

/* Whichever side frees its address last sees the other's flag, so nobody needs waking. */
void shm_free_address(struct rdmap_stream *stream)
{
	struct shm_conn *shm = shm_of(stream);

	shm_store(&shm->mine->address_is_free, 1);
	shm_barrier();
	if (shm_load(&shm->theirs->address_is_free))
		rdmap_peer_frees_address(stream);
}

/* The end of the socket's stream is what makes the peer read the flag. */
void shm_shutdown(struct rdmap_stream *stream)
{
	struct shm_conn *shm = shm_of(stream);

	shm_publish(&shm->mine->finished, 1);
	shutdown(shm->socket.fd, SHUT_WR);
}
