/* SPDX-License-Identifier: BSD-2-Clause */
/* What the two directions of a connection's rings have in common. Data lock. */
#ifndef DAPL_SOFT_SHM_RING_H
#define DAPL_SOFT_SHM_RING_H

#include "dapl/soft/shm/way.h"

#define SHM_RING_CELLS (SHM_RING_SIZE / SHM_CELL_SIZE)

DAPL_INLINE struct shm_record *shm_record_at(char *ring, uint64_t position)
{
	return (struct shm_record *)(void *)(ring + position % SHM_RING_SIZE);
}

DAPL_INLINE bool shm_has_input(const struct shm_conn *shm)
{
	return shm_observe(&shm_record_at(shm->in_ring, shm->in_position)->stamp) ==
	       (uint32_t)shm->in_position + 1;
}

DAPL_INLINE bool shm_has_offer(const struct shm_conn *shm)
{
	return shm_load(&shm->theirs->offer.state) == SHM_OFFERED;
}

DAPL_INLINE void shm_read_status(struct shm_conn *shm)
{
	shm->status_seen = shm_observe(&shm->theirs->status);
	rdmap_note_status(&shm->stream, shm->status_seen);
}

/* Whether a request waits for the peer's status, and that has changed. */
DAPL_INLINE bool shm_has_new_status(const struct shm_conn *shm)
{
	return rdmap_awaits_status(&shm->stream) &&
	       !rdmap_same_status(shm_load(&shm->theirs->status), shm->status_seen);
}

/* output.c: the operations of the link and of its carrier. */
void shm_post(struct soft_conn *conn, struct dapl_work *work);
bool shm_put(struct rdmap_stream *stream, struct rdmap_message *message);
bool shm_flush(struct rdmap_stream *stream);
void shm_await_status(struct rdmap_stream *stream);
bool shm_peer_is_there(struct rdmap_stream *stream);
void shm_free_address(struct rdmap_stream *stream);
void shm_shutdown(struct rdmap_stream *stream);

/* input.c: likewise. */
void shm_receive(struct rdmap_stream *stream, bool all);
void shm_give_credit(struct soft_conn *conn);
struct soft_peer_state shm_peer_state(struct soft_conn *conn);
void shm_close(struct rdmap_stream *stream, const struct rdmap_terminate *terminate);
/* For a hot connection with input. True if it took whole messages, and that will do for now. */
bool shm_receive_whole(struct shm_conn *shm);

#endif
