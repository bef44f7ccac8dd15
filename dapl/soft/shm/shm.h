/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory link. Data lock, unless it says otherwise. */
#ifndef DAPL_SOFT_SHM_SHM_H
#define DAPL_SOFT_SHM_SHM_H

#include <sys/queue.h>

#include "dapl/soft/rdmap/completion.h"
#include "dapl/soft/shm/bulk.h"
#include "dapl/soft/shm/layout.h"
#include "dapl/util/retry.h"

LIST_HEAD(shm_conn_list, shm_conn);

/* An IA's part. Fixed, unless a member says otherwise. */
struct shm_host {
	struct soft_engine *engine;
	struct shm_ia_page *page;
	int page_fd;
	uint64_t nonce;
	bool can_revoke; /* /proc shows whether a peer's thread is running */
	bool is_under_memcheck;

	/* Control lock. */
	uint32_t next_doorbell;
	bool lane_is_taken[SHM_LANES];
	struct dapl_list resends; /* whose descriptors the kernel has refused, oldest first */
	struct dapl_timer resend_timer;
	struct dapl_retry resend_backoff;
	uint64_t last_resend_ns; /* the last that succeeded */

	/* The IA's lock. The connections whose peers have our keys, by doorbell number. */
	struct shm_conn_list granted[SHM_DOORBELLS];
	unsigned int copier_words; /* none of them has had a bit in a later word of copiers */

	/* Read by the kernel when the control thread ends. */
	struct robust_list_head robust_futexes;
	struct robust_list owner_link;
};

/* A lane's part. */
struct shm_poller {
	struct soft_poller base;
	struct shm_host *host;
	struct shm_lane *shared_lane; /* in the IA's page, or private_lane if all there are taken */
	struct dapl_list hot;	      /* polled directly */
	struct dapl_list bulky;	      /* whose bulk ring is resident */
	struct dapl_timer scheduled, trim;
	struct shm_conn_list by_doorbell[SHM_LANE_DOORBELLS];
	struct shm_lane private_lane;
};

enum shm_stage {
	SHM_AWAIT_GREETING,
	SHM_AWAIT_ANSWER,
	SHM_AWAIT_REQUEST,
	SHM_AWAIT_CONSUMER,
	SHM_OPENING, /* accepted, and about to run */
	SHM_RUNNING
};

/* A connection's wire. It outlives the connection while the peer may be in a copy. */
struct shm_conn {
	struct rdmap_stream stream;
	struct shm_host *host;
	struct shm_end *mine, *theirs;
	char *out_ring, *in_ring, *out_bulk, *in_bulk;

	/* Positions only grow. Those in the bulk rings wrap at 2^32. */
	uint64_t out_position, in_position;
	uint32_t out_bulk_position, in_bulk_position;
	uint64_t consumed; /* theirs, when it was last read */
	bool delays_poll;  /* after the first record since the last input */
	bool unannounced;  /* something was put since the peer was last woken */
	bool needs_room;
	bool owes_wake_up; /* this side has made progress since it last woke the peer for that */
	bool hot, streaming, is_held_up;
	bool hung_up;
	struct rdmap_status status_seen; /* in the peer's end */
	/* A record before this may have waited for so long that its status has wrapped. */
	uint64_t fresh_position;
	uint32_t idle_polls;
	uint32_t polls_for_reply; /* idle_polls when the last reply came */
	uint32_t poll_delay;	  /* before the first look for a reply, in steps */
	struct dapl_list hot_link, bulky_link;
	uint32_t bulk_position_at_trim;
	struct shm_copier copier;
	uint32_t put_this_turn;
	bool restarts_bulk;	  /* after the message that is being put */
	enum dapl_way forced_way; /* DAPL_WAY_COUNT unless DAPL_SOFT_SHM_WAY names one */
	uint32_t longest_in_cells;

	bool awaits_reply;	   /* something was sent since the last input */
	uint32_t unanswered;	   /* records taken in batches since something was last sent */
	uint64_t rest_end_ns;	   /* if not 0, polls leave in_ring alone until then */
	uint64_t position_at_rest; /* of in_ring, when the last rest began */
	uint32_t bulk_position_at_rest;
	bool holds_payload[SHM_RING_CELLS]; /* of each cell of out_ring */

	struct shm_ia_page *peer;
	struct shm_lane *peer_lane;
	uint32_t doorbell, peer_doorbell;
	LIST_ENTRY(shm_conn) doorbell_link;

	/* Direct access to the peer. keys is NULL if there is none. */
	struct shm_key_table *keys;
	char *heap;
	size_t heap_size, heap_size_when_mapped;
	uint32_t copied_this_turn;
	pid_t peer_pid; /* 0 if it is in another pid namespace */
	bool can_copy;
	struct shm_offer_terms offered; /* a copy of our open offer that the peer cannot change */
	/* Long copies to make alone, before a peer that does not poll gets another offer. */
	uint32_t copies_until_waking;
	bool send_has_receive; /* the peer has said where the first unsent request can go */

	/*
	 * Control lock. Once it is running, the progress thread serves the socket and reads these.
	 */
	enum shm_stage stage;
	struct dapl_watch socket;
	struct shm_channel *channel;
	DAT_EP_HANDLE granted_ep; /* NULL unless the peer has our keys */
	struct dapl_list resend_link;
	int channel_fd;		  /* until the request has gone */
	int key_fds[SHM_MAX_FDS]; /* the zone's, which outlives the wire */
	size_t key_fd_count;
	uint64_t peer_nonce, peer_nonce_address; /* a word that only the peer's program has there */

	/* The IA's lock. */
	LIST_ENTRY(shm_conn) granted_link;
	struct dapl_timer copy_check;
};

extern const struct soft_link shm_link;

DAPL_INLINE struct shm_conn *shm_of(struct rdmap_stream *stream)
{
	return container_of(stream, struct shm_conn, stream);
}

DAPL_INLINE struct shm_poller *shm_poller_of(const struct shm_conn *shm)
{
	return container_of(shm->stream.conn->poller, struct shm_poller, base);
}

static inline struct dapl_ia *shm_ia_of(const struct shm_conn *shm)
{
	return shm->host->engine->ia;
}

/* grant.c */

/* No lock. Whether /proc shows what a peer's thread is doing. Without that no keys are shared. */
bool shm_can_see_threads(void);
/* No lock. 0 if the process or thread has the peer's nonce, else EILSEQ or another errno value. */
int shm_check_nonce(const struct shm_conn *shm, pid_t pid);
/* Control. Before the peer gets our keys. */
void shm_grant(struct shm_conn *shm);
/* Control. Frees a wire that has been released, now or when the peer's last copy has ended. */
void shm_free_when_safe(struct shm_conn *shm);
/* No lock. Frees those that are left when the IA closes. */
void shm_free_granted(struct shm_host *host);
/*
 * The IA's lock. Stops the copies under a key that is no longer published, or through an endpoint
 * that is sealed; with neither, all copies. True unless it is certain that none is running.
 */
bool shm_stop_copies(struct shm_host *host, uint32_t key, DAT_EP_HANDLE ep);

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
/* Control. Tells the peer of our lane, before the connection opens. */
void shm_announce_lane(struct shm_conn *shm);
/* The peer has written to the socket, which it does when nobody polls. */
void shm_answer_doorbell(struct shm_conn *shm);
/* A connection opens or closes. */
void shm_poller_add(struct shm_conn *shm);
void shm_poller_remove(struct shm_conn *shm);
/* Has the connection serviced soon, as if the peer had rung. */
void shm_schedule(struct shm_conn *shm);
void shm_ring_doorbell(struct shm_conn *shm);
void shm_note_bulk_use(struct shm_conn *shm);

/* Whether the peer last polled on the processor that this thread is on. */
bool shm_shares_our_cpu(const struct shm_conn *shm);

/* The barrier pairs with the one after the peer turns cold: it sees our stores, or we see it cold.
 */
DAPL_INLINE void shm_wake_peer(struct shm_conn *shm)
{
	shm_barrier();
	if (unlikely(shm_load(&shm->theirs->poll_mode) == SHM_COLD))
		shm_ring_doorbell(shm);
}

DAPL_INLINE bool shm_peer_polls(const struct shm_conn *shm)
{
	return shm_load(&shm->peer_lane->is_polled);
}

/* From now on the peer does not count on what it sends, and begins no direct copy. */
DAPL_INLINE void shm_seal(struct shm_conn *shm)
{
	shm_store(&shm->mine->sealed, 1);
	shm_barrier();
}

/* After a barrier: either the peer's last read of the ring saw our records, or we see its seal. */
DAPL_INLINE bool shm_peer_is_there(struct rdmap_stream *stream)
{
	const struct shm_conn *shm = shm_of(stream);

	return likely(!shm_load(&shm->theirs->sealed)) && likely(!shm_has_died(shm->peer)) &&
	       likely(!shm->hung_up);
}

DAPL_INLINE uint64_t shm_both_positions(uint64_t position, uint32_t bulk_position)
{
	return (uint64_t)bulk_position << 32 | (uint32_t)position;
}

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
void shm_free_address(struct rdmap_stream *stream);
void shm_shutdown(struct rdmap_stream *stream);
/* Whether all that was put has taken effect at the peer. */
bool shm_is_drained(struct shm_conn *shm);

/* input.c: likewise. */
void shm_receive(struct rdmap_stream *stream, bool all);
void shm_give_credit(struct soft_conn *conn);
struct soft_peer_state shm_peer_state(struct soft_conn *conn);
void shm_close(struct rdmap_stream *stream, const struct rdmap_terminate *terminate);
/* For a hot connection with input. True if it took whole messages, and that will do for now. */
bool shm_receive_whole(struct shm_conn *shm);

/* zone.c. Control. The descriptors for a peer, which stay the zone's. Returns how many. */
size_t shm_zone_share(struct dapl_pz *pz, int fds[SHM_MAX_FDS]);

/* zone.c and direct.c: the carrier's operations. */
bool shm_seal_stream(struct rdmap_stream *stream);
enum rdmap_copy shm_copy_directly(struct rdmap_stream *stream, struct dapl_work *work,
				  uint32_t *done);

/*
 * kernel.c. Control. Maps what the peer has shared of its zone, as far as it is sound. truncated
 * means that the kernel had no room for the descriptors.
 */
void shm_take_keys(struct shm_conn *shm, int table_fd, int heap_fd, bool truncated);
/* On the control thread, at each handshake. Peers copy only while that thread lives. */
void shm_hold_owner_futex(struct shm_host *host);

#endif
