/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads the peer's records, and tells it how far they have taken effect. */
#include "dapl/soft/shm/way.h"

#define RECORDS_PER_POLL 16
#define ONE_WAY_STREAM_RECORDS 256
#define REST_PER_CELL_NS 40
#define LONGEST_REST_NS 2000
/* A record whose payload is in the bulk ring takes longer to send. */
#define BULK_REST_PER_CELL_NS 128
#define LONGEST_BULK_REST_NS 4000
#define CHUNKS_IN_RING (SHM_BULK_SIZE / SHM_CHUNK_SIZE)
/* Timing starts late, so that short messages do not read the clock. */
#define UNTIMED_CHUNKS 5

/* For the next record, whose length has been read and checked. */
DAPL_INLINE const char *payload_of(const struct shm_conn *shm, const struct shm_record *record,
				   enum shm_payload payload)
{
	return payload == SHM_IN_CELLS ? (const char *)(record + 1)
				       : shm->in_bulk + shm->in_bulk_position % SHM_BULK_SIZE;
}

DAPL_INLINE void step_over_record(struct shm_conn *shm, uint32_t length, enum shm_payload payload)
{
	shm->in_position += shm_record_size(payload == SHM_IN_CELLS ? length : 0);
	if (payload != SHM_IN_CELLS)
		shm->in_bulk_position =
			shm_next_bulk_position(shm->in_bulk_position, length, payload);
}

/* A request that the record's message answers has to complete before that message does. */
DAPL_INLINE void heed_status(struct shm_conn *shm, const struct shm_record *record)
{
	struct rdmap_stream *stream = &shm->stream;

	if (likely(!stream->out.requests.oldest) &&
	    record->status.receive_limit == (uint32_t)stream->out.ledger.receive_limit)
		return;
	if (likely(shm->in_position >= shm->fresh_position))
		rdmap_note_status(stream, record->status);
	else
		shm_read_status(shm);
	if (stream->out.requests.oldest)
		rdmap_retire(stream);
}

DAPL_INLINE void publish_status(struct shm_conn *shm)
{
	shm_publish(&shm->mine->status, rdmap_own_status(&shm->stream));
}

/* At once, as the peer may wait for its sends before this side polls again. */
void shm_give_credit(struct soft_conn *conn)
{
	struct shm_conn *shm = shm_of(conn->wire);

	conn->dat->ep->recvs_for_notice = 0;
	publish_status(shm);
}

DAPL_INLINE void publish_consumed(struct shm_conn *shm)
{
	publish_status(shm);
	shm_publish(&shm->mine->consumed,
		    shm_both_positions(shm->in_position, shm->in_bulk_position));
	shm->owes_wake_up = true;
}

DAPL_INLINE bool is_held_up(const struct shm_conn *shm)
{
	return shm->stream.in.diverted || shm->stream.in.stalled;
}

/* The peer takes a clear flag to mean that the status covers all that has been consumed. */
static void publish_progress(struct shm_conn *shm)
{
	if (unlikely(shm->is_held_up != is_held_up(shm))) {
		shm->is_held_up = !shm->is_held_up;
		publish_status(shm);
		shm_publish(&shm->mine->is_held_up, shm->is_held_up);
	}
	publish_consumed(shm);
}

/* Only the reader of a message that is longer than the ring sees the pace of the slower end. */
static void time_chunk(struct shm_conn *shm, bool is_last)
{
	struct shm_copier *copier = &shm->copier;
	uint32_t position = (uint32_t)shm->in_position;
	uint32_t chunks = position == copier->next_chunk_in ? copier->chunks_in + 1 : 1;

	copier->chunks_in = is_last ? 0 : chunks;
	copier->next_chunk_in = position + SHM_CELL_SIZE;
	if (chunks == UNTIMED_CHUNKS) {
		copier->timed_from_ns = dapl_now_ns();
	} else if (chunks > CHUNKS_IN_RING && (is_last || chunks % CHUNKS_IN_RING == 0)) {
		shm_note_cost(&copier->ring_cost,
			      (dapl_now_ns() - copier->timed_from_ns) / (chunks - UNTIMED_CHUNKS));
		shm_store(&shm->mine->ring_cost, copier->ring_cost);
	}
}

/* False if the record has to stay. */
static bool take_record(struct shm_conn *shm)
{
	const struct shm_record *shared = shm_record_at(shm->in_ring, shm->in_position);
	struct rdmap_header header = { .offset = shared->offset,
				       .key = shared->key,
				       .length = shared->length,
				       .opcode = shared->opcode,
				       .last = shared->last };
	enum shm_payload payload = shared->payload;

	shm_keep_copy(header);
	shm_keep_copy(payload);
	if (unlikely(header.length > (payload == SHM_IN_CELLS ? SHM_INLINE_MAX : SHM_CHUNK_SIZE))) {
		rdmap_fail(&shm->stream, DDP_CATASTROPHE, NULL);
		return false;
	}
	heed_status(shm, shared);
	if (unlikely(!rdmap_receive(&shm->stream, &header, payload_of(shm, shared, payload)) ||
		     !rdmap_is_open(&shm->stream)))
		return false;
	step_over_record(shm, header.length, payload);
	/* The sender of a long message may be waiting for this very room. */
	if (payload != SHM_IN_CELLS) {
		time_chunk(shm, header.last);
		publish_progress(shm);
	}
	return true;
}

/* In a conversation an answer is likely. Its cell can be on its way while this side works. */
DAPL_INLINE void expect_to_answer(struct shm_conn *shm)
{
	if (shm->awaits_reply) {
		shm->awaits_reply = false;
		shm->unanswered = 0;
		shm->polls_for_reply = shm->idle_polls;
		dapl_prefetch_for_write(shm_record_at(shm->out_ring, shm->out_position));
	}
}

/* A copy alone would make the processor fetch beyond its end, where the sender is writing. */
DAPL_INLINE void prefetch_backwards(const char *payload, uint32_t length)
{
	for (uint64_t end = dapl_round_up(length, SHM_CELL_SIZE); end; end -= SHM_CELL_SIZE)
		__builtin_prefetch(payload + end - SHM_CELL_SIZE);
}

/*
 * Takes a send or write that is one record, or with is_short one cell. After false nothing has
 * happened, and take_record gives the verdict. Each member of the record is read once.
 */
DAPL_INLINE bool take_whole_message(struct shm_conn *shm, bool is_short)
{
	const struct shm_record *record = shm_record_at(shm->in_ring, shm->in_position);
	const volatile struct shm_record *shared = record;
	enum shm_payload payload = shared->payload;
	uint32_t length = shared->length;

	if (is_short ? length > SHM_FIRST_CELL_PAYLOAD || payload != SHM_IN_CELLS
		     : length > (payload == SHM_IN_CELLS ? SHM_INLINE_MAX : SHM_ONE_RECORD_SIZE))
		return false;
	if (!is_short && payload != SHM_IN_CELLS)
		prefetch_backwards(payload_of(shm, record, payload), length);
	heed_status(shm, record);
	if (!rdmap_receive_whole(&shm->stream,
				 (struct rdmap_header){ .offset = shared->offset,
							.key = shared->key,
							.length = length,
							.opcode = shared->opcode,
							.last = shared->last },
				 payload_of(shm, record, payload)))
		return false;
	step_over_record(shm, length, payload);
	return true;
}

/* A lone record returns at once, as reading the next cell could miss the cache. */
DAPL_INLINE unsigned int records_per_poll(const struct shm_conn *shm)
{
	return shm->streaming ? RECORDS_PER_POLL : 1;
}

/* Returns how many it took. */
DAPL_INLINE unsigned int take_whole_messages(struct shm_conn *shm, bool are_short)
{
	unsigned int budget = records_per_poll(shm), taken = 0;

	while (take_whole_message(shm, are_short) && ++taken < budget && shm_has_input(shm))
		;
	return taken;
}

/* Apart, so that the loop for single cells makes no call. */
static DAPL_NOINLINE unsigned int take_longer_messages(struct shm_conn *shm)
{
	return take_whole_messages(shm, false);
}

/*
 * A sender with a small window stops soon and waits for us. So a rest lasts about as long as it
 * takes to send what has come since the last one.
 */
static void begin_rest(struct shm_conn *shm)
{
	uint64_t cells = (shm->in_position - shm->position_at_rest) / SHM_CELL_SIZE;
	uint64_t rest_ns = dapl_min(cells * REST_PER_CELL_NS, LONGEST_REST_NS);

	if (shm->in_bulk_position != shm->bulk_position_at_rest)
		rest_ns = dapl_min(cells * BULK_REST_PER_CELL_NS, LONGEST_BULK_REST_NS);
	shm->rest_end_ns = dapl_now_ns() + rest_ns;
	shm->position_at_rest = shm->in_position;
	shm->bulk_position_at_rest = shm->in_bulk_position;
}

/*
 * After a full batch the sender is likely to be ahead, so the next batch is prefetched. A receiver
 * that has caught up with a stream polls the very cell that the sender is filling, and each record
 * then costs both a cache miss. So it rests while the sender gets ahead again.
 */
static DAPL_NOINLINE void follow_stream(struct shm_conn *shm, unsigned int taken)
{
	/* Each store to the status would miss the cache, so the batch's credits go together. */
	shm->stream.ep->recvs_for_notice = shm->stream.ep->recv_count + (DAT_COUNT)taken;
	if (shm->unanswered < ONE_WAY_STREAM_RECORDS)
		shm->unanswered += taken;
	if (taken == RECORDS_PER_POLL) {
		for (uint64_t i = 0; i < RECORDS_PER_POLL; i++)
			__builtin_prefetch(
				shm_record_at(shm->in_ring, shm->in_position + i * SHM_CELL_SIZE));
	} else if (shm->unanswered >= ONE_WAY_STREAM_RECORDS) {
		begin_rest(shm);
	}
}

bool shm_receive_whole(struct shm_conn *shm)
{
	unsigned int taken;

	if (unlikely(is_held_up(shm) || shm->stream.datagram))
		return false;
	expect_to_answer(shm);
	taken = take_whole_messages(shm, true);
	if (unlikely(!taken))
		taken = take_longer_messages(shm);
	if (!taken)
		return false;
	if (taken > 1)
		follow_stream(shm, taken);
	publish_consumed(shm);
	shm->streaming = true;
	return likely(!shm->hung_up && !shm->stream.out.waits &&
		      !shm_load(&shm->theirs->wants_progress));
}

static DAPL_COLD void end_input(struct shm_conn *shm)
{
	bool finished = shm_observe(&shm->theirs->finished);
	struct rdmap_terminate terminate;

	if (shm_has_input(shm)) {
		shm_schedule(shm);
		return;
	}
	terminate = shm->theirs->terminate;
	shm_keep_copy(terminate);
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

/* While the connection is hot, a request that slips past this is seen by the next poll. */
static void wake_peer_if_it_waits(struct shm_conn *shm)
{
	if (unlikely(!shm->hot))
		shm_barrier();
	if (unlikely(shm_load(&shm->theirs->wants_progress)) && shm->owes_wake_up) {
		shm->owes_wake_up = false;
		if (atomic_exchange(&shm->theirs->wants_progress, 0))
			shm_wake_peer(shm);
	}
}

/* No poll comes back for a connection that is not hot, so there the whole ring is read. */
void shm_receive(struct rdmap_stream *stream, bool all)
{
	struct shm_conn *shm = shm_of(stream);
	unsigned int budget = all || !shm->hot ? SHM_RING_CELLS : records_per_poll(shm), taken = 0;

	if (shm_has_input(shm))
		expect_to_answer(shm);
	while (taken < budget && !stream->in.stalled && shm_has_input(shm) && take_record(shm))
		taken++;
	if (unlikely(!rdmap_is_open(stream)))
		return;
	if (unlikely(stream->in.stalled))
		shm->fresh_position = shm->in_position + SHM_RING_SIZE;
	shm->streaming = taken > 0;
	stream->ep->recvs_for_notice = 0;
	if (taken || unlikely(shm->is_held_up != is_held_up(shm)) ||
	    !rdmap_same_status(shm_load(&shm->mine->status), rdmap_own_status(stream)))
		publish_progress(shm);
	wake_peer_if_it_waits(shm);
	if (unlikely(stream->out.requests.oldest)) {
		shm_read_status(shm);
		rdmap_retire(stream);
		if (rdmap_awaits_status(stream))
			shm_await_status(stream);
	}
	if (unlikely(shm_has_offer(shm)))
		shm_answer_offer(shm);
	if (unlikely(shm->hung_up) && !stream->in.stalled)
		end_input(shm);
}

/* The peer maps the rings, so it has all that was put. */
struct soft_peer_state shm_peer_state(struct soft_conn *conn)
{
	const struct shm_conn *shm = shm_of(conn->wire);

	return (struct soft_peer_state){
		.lacks_receive = rdmap_is_open(&shm->stream) && shm_load(&shm->theirs->is_held_up),
		.requests_completed = shm->stream.out.requests.completed,
		.input = (uint32_t)shm->in_position,
	};
}

void shm_close(struct rdmap_stream *stream, const struct rdmap_terminate *terminate)
{
	struct shm_conn *shm = shm_of(stream);

	publish_progress(shm);
	shm_seal(shm);
	if (terminate && !shm->mine->finished)
		shm->mine->terminate = *terminate;
	shm_shutdown(stream);
	shm_poller_remove(shm);
}
