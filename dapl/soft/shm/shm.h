/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory link. Data lock, unless it says otherwise. */
#ifndef DAPL_SOFT_SHM_SHM_H
#define DAPL_SOFT_SHM_SHM_H

#include "dapl/soft/rdmap/completion.h"
#include "dapl/soft/shm/bulk.h"
#include "dapl/soft/shm/grant.h"
#include "dapl/soft/shm/layout.h"
#include "dapl/soft/shm/pace.h"
#include "dapl/soft/shm/resend.h"

/* An IA's part. Fixed, unless a member says otherwise. */
struct shm_host {
	struct soft_engine *engine;
	struct shm_presence *presence;
	int presence_fd;
	uint64_t nonce;
	bool can_revoke; /* /proc shows whether a peer's thread is running */

	/* Control lock. */
	uint32_t next_bell;
	bool board_is_taken[SHM_BOARDS];
	struct dapl_timer birth;
	struct shm_resends resends;

	struct shm_grants grants; /* the IA's lock */

	/* Read by the kernel when the control thread ends. */
	struct robust_list_head robust_futexes;
	struct robust_list life_link;
};

#define SHM_BOARD_BELLS 64

/* A lane's part. */
struct shm_poller {
	struct soft_poller base;
	struct shm_host *host;
	struct shm_board *board; /* in the presence, or own_board if all there are taken */
	struct dapl_list hot;	 /* polled directly */
	struct dapl_list bulky;	 /* whose bulk ring is resident */
	struct dapl_timer kick, trim;
	struct shm_conn *by_bell[SHM_BOARD_BELLS];
	struct shm_board own_board;
};

enum shm_stage {
	SHM_AWAIT_GREETING,
	SHM_AWAIT_ANSWER,
	SHM_AWAIT_REQUEST,
	SHM_AWAIT_CONSUMER,
	SHM_OPENING, /* accepted, and about to run */
	SHM_RUNNING
};

/* A connection's wire. */
struct shm_conn {
	struct rdmap_stream stream;
	struct shm_host *host;
	struct shm_end *mine, *theirs;
	char *out_ring, *in_ring, *out_bulk, *in_bulk;

	/* Positions only grow. Those in the bulk rings wrap at 2^32. */
	uint64_t out_position, in_position;
	uint32_t out_bulk_position, in_bulk_position;
	uint64_t consumed; /* theirs, when it was last read */
	bool unannounced;  /* something was put since the peer was last woken */
	bool needs_room;
	bool owes_room; /* something was consumed since the peer was last told */
	bool hot, streaming, is_held_up;
	bool hung_up;
	struct rdmap_status status_told, status_seen; /* in our end, and in the peer's */
	/* A record before this may have waited for so long that its status has wrapped. */
	uint64_t fresh_position;
	uint32_t idle_polls;
	struct dapl_list hot_link, bulky_link;
	uint32_t bulk_position_at_trim;
	struct shm_copier copier;
	struct shm_pace pace;

	bool has_just_answered; /* one record was sent since the last input, and no poll has
				   followed */
	bool awaits_reply;	/* something was sent since the last input */
	uint32_t unanswered;	/* records taken in batches since something was last sent */
	uint64_t rest_end_ns;	/* if not 0, polls leave in_ring alone until then */
	bool holds_payload[SHM_RING_SIZE / SHM_CELL_SIZE]; /* of each cell of out_ring */

	struct shm_presence *peer;
	struct shm_board *peer_board;
	uint32_t bell, peer_bell;
	struct shm_conn *next_on_bell;

	/* Direct access to the peer. keys is NULL if there is none. */
	struct shm_key_table *keys;
	char *heap;
	size_t heap_size, heap_size_when_mapped;
	uint32_t copied_this_turn;
	pid_t peer_pid; /* 0 if it is in another pid namespace */
	bool can_copy;
	struct shm_offer_terms offered; /* a copy of our open offer that the peer cannot change */
	uint32_t
		copies_until_waking; /* long ones, before a peer that does not poll gets an offer */
	bool send_has_receive;	     /* the peer has said where the first unsent request can go */

	/*
	 * Control lock. Once it is running, the progress thread serves the socket and reads these.
	 */
	enum shm_stage stage;
	struct dapl_watch socket;
	struct shm_channel *channel;
	struct shm_grant *grant; /* NULL unless the peer has our keys */
	struct shm_resend resend;
	int channel_fd;		  /* until the request has gone */
	int key_fds[SHM_MAX_FDS]; /* the zone's, which outlives the wire */
	size_t key_fd_count;
	uint64_t peer_nonce, peer_nonce_address;
};

extern const struct soft_link shm_link;
extern const struct soft_sharing shm_sharing;

DAPL_INLINE struct shm_conn *shm_of(struct rdmap_stream *stream)
{
	return container_of(stream, struct shm_conn, stream);
}

DAPL_INLINE struct shm_poller *shm_poller_of(const struct shm_conn *shm)
{
	return container_of(shm->stream.conn->poller, struct shm_poller, base);
}

/* host.c: the link's operations. */
void *shm_host_open(struct soft_engine *engine, char cause[DAPL_CAUSE_SIZE]);
void shm_host_close(void *opened);

enum shm_loss { SHM_NO_SHARED_MEMORY, SHM_NO_DIRECT_COPY, SHM_LOSSES };
/*
 * Any lock or none. For a slower way that no setting asked for: once in a process, for each loss.
 */
void shm_warn_of(enum shm_loss loss, const char *reason);

/* progress.c */

/* The link's operations. */
int shm_add_conn(void *opened, struct soft_poller **made);
void shm_destroy_poller(struct soft_poller *base);
void shm_lease_changed(struct soft_poller *base);
/* Control. Tells the peer of our board, before the connection opens. */
void shm_announce_board(struct shm_conn *shm);
/* The peer has written to the socket, which it does when nobody polls. */
void shm_answer_doorbell(struct shm_conn *shm);
/* A connection opens or closes. */
void shm_attend(struct shm_conn *shm);
void shm_forget(struct shm_conn *shm);
/* Has the connection serviced soon, as if the peer had rung. */
void shm_kick(struct shm_conn *shm);
void shm_ring_bell(struct shm_conn *shm);
void shm_note_bulk_use(struct shm_conn *shm);

/* ring.c */
void shm_use_channel(struct shm_conn *shm, struct shm_channel *channel, bool active);
bool shm_put(struct rdmap_stream *stream, struct rdmap_message *message);
void shm_post(struct soft_conn *conn, struct dapl_work *work);
bool shm_flush(struct rdmap_stream *stream);
/* For a hot connection with input. True if it took short messages, and that will do for now. */
bool shm_receive_short(struct shm_conn *shm);
void shm_receive(struct rdmap_stream *stream, bool all);
void shm_give_credit(struct soft_conn *conn);
void shm_await_status(struct rdmap_stream *stream);
bool shm_peer_is_there(struct rdmap_stream *stream);
struct soft_peer_state shm_peer_state(struct soft_conn *conn);
void shm_free_address(struct rdmap_stream *stream);
void shm_shutdown(struct rdmap_stream *stream);
void shm_seal(struct rdmap_stream *stream);
void shm_close(struct rdmap_stream *stream, const struct rdmap_terminate *terminate);
/* Whether all that was put has taken effect at the peer. */
bool shm_is_drained(struct shm_conn *shm);

/* The fence pairs with the one after the peer turns cold: it sees our news, or we see it cold. */
DAPL_INLINE void shm_wake_peer(struct shm_conn *shm)
{
	atomic_thread_fence(memory_order_seq_cst);
	if (unlikely(atomic_load_explicit(&shm->theirs->attention, memory_order_relaxed) ==
		     SHM_COLD))
		shm_ring_bell(shm);
}

DAPL_INLINE bool shm_peer_polls(const struct shm_conn *shm)
{
	return atomic_load_explicit(&shm->peer_board->attended, memory_order_relaxed);
}

DAPL_INLINE bool shm_peer_takes_offers(const struct shm_conn *shm)
{
	return atomic_load_explicit(&shm->theirs->takes_offers, memory_order_relaxed);
}

DAPL_INLINE uint64_t shm_both_positions(uint64_t position, uint32_t bulk_position)
{
	return (uint64_t)bulk_position << 32 | (uint32_t)position;
}

/* shm_is_drained, without a new look at how far the peer has read. */
DAPL_INLINE bool shm_was_drained(const struct shm_conn *shm)
{
	return shm->consumed == shm_both_positions(shm->out_position, shm->out_bulk_position) &&
	       !atomic_load_explicit(&shm->theirs->is_held_up, memory_order_acquire);
}

/* Whether a request waits for the peer's status, and that has changed. */
DAPL_INLINE bool shm_has_new_status(const struct shm_conn *shm)
{
	return rdmap_awaits_status(&shm->stream) &&
	       !rdmap_same_status(atomic_load(&shm->theirs->status), shm->status_seen);
}

DAPL_INLINE struct shm_record *shm_record_at(char *ring, uint64_t position)
{
	return (struct shm_record *)(void *)(ring + position % SHM_RING_SIZE);
}

DAPL_INLINE bool shm_has_input(const struct shm_conn *shm)
{
	return atomic_load_explicit(&shm_record_at(shm->in_ring, shm->in_position)->stamp,
				    memory_order_acquire) == (uint32_t)shm->in_position + 1;
}

/* zone.c: the carrier's operation. */
bool shm_stop_stream_copies(struct rdmap_stream *stream);

/* direct.c */

/*
 * Control. Maps what the peer has shared of its zone, as far as it is sound. truncated means that
 * the kernel had no room for the descriptors.
 */
void shm_take_keys(struct shm_conn *shm, int table_fd, int heap_fd, bool truncated);
bool shm_awaits_shortcut(struct rdmap_stream *stream, const struct dapl_work *work);
enum rdmap_shortcut shm_shortcut(struct rdmap_stream *stream, struct dapl_work *work,
				 uint32_t *done);
/* Copies between our memory and a place that the peer has offered. False unless all was copied. */
bool shm_copy_for_peer(struct shm_conn *shm, bool reads, struct iovec local,
		       struct shm_place place);
/* Whether the peer last polled on the processor that this thread is on. */
bool shm_shares_our_cpu(const struct shm_conn *shm);
/* On the control thread. Peers copy directly only while that thread lives. */
void shm_show_life(struct shm_host *host);

#endif
