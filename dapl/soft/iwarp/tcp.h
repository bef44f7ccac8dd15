/* SPDX-License-Identifier: BSD-2-Clause */
/* The iWARP link: DDP segments in MPA frames over TCP. Data lock, unless it says otherwise. */
#ifndef DAPL_SOFT_IWARP_TCP_H
#define DAPL_SOFT_IWARP_TCP_H

#include "dapl/soft/iwarp/mpa.h"
#include "dapl/soft/iwarp/sizes.h"
#include "dapl/soft/rdmap/completion.h"

/* The TCP link's state for one IA. */
struct tcp_host {
	struct soft_engine *engine;
	struct tls_context *tls;    /* NULL without a cluster key */
	int spare_set;		    /* control lock: an epoll set that no lane is using, or -1 */
	struct dapl_list lingering; /* control lock: wires that have been released */
	bool warned_of_plain_tcp;   /* control lock */
};

/* The TCP connections of one lane. */
struct tcp_poller {
	struct soft_poller base;
	struct tcp_host *host;
	unsigned int open_count;
	/*
	 * An epoll set of the open connections, which the progress thread watches unless a caller
	 * has the lease. It is made for the lane's second connection. Until then fd is -1, and the
	 * thread watches the sole connection's socket itself.
	 */
	struct dapl_watch sockets;
	struct tcp_conn *sole;
	/* Under the lease, the busiest connection is not watched, and is read directly. */
	struct tcp_conn *busiest, *candidate;
	unsigned int candidate_turns;
	unsigned int quiet_polls; /* since the set last had a socket that was ready */
};

/* A buffer that was used beyond this is given back when the connection falls idle. */
#define TCP_IDLE_BUFFER_USE (8 << 10)

/* Some adapters give key 0 a meaning of its own, even in a write of no bytes. */
#define TCP_EMPTY_WRITE_KEY 1U
/* The offset of an empty write that says that a datagram path's address handle has been freed. */
#define TCP_ADDRESS_IS_FREE UINT64_C(0x4164647246726565)

/* Only touched pages become resident. The slack has room for a status and a Terminate. */
struct tcp_buffers {
	uint8_t input[TCP_INPUT_SIZE];
	uint8_t output[TCP_OUTPUT_SIZE];
	uint8_t slack[4096];
};

enum tcp_stage {
	TCP_CONNECTING,
	TCP_SECURING, /* the TLS handshake, on either side */
	TCP_AWAIT_REPLY,
	TCP_AWAIT_REQUEST,
	TCP_AWAIT_CONSUMER,
	TCP_ANSWERED
};

/* See status.c. */
struct tcp_status {
	struct rdmap_status told;
	uint32_t writes_told;  /* among told.executed, with their immediate data */
	DAT_COUNT most_posted; /* receives, at any one time */
	bool told_of_lack;     /* that a send waits here for a receive */
	bool peer_asked, peer_lacks_receive;
	bool replies_at_once; /* the last post followed input with no poll in between */
	uint32_t polls_at_input;
	/* Without the lease: how many requests for a status in a row a post soon followed. */
	uint32_t prompt_replies;
	uint64_t asked_ns; /* when the last of them came, or 0 once a post has followed it */
};

/* A TCP connection. After its release it may linger, until the peer has all the output. */
struct tcp_conn {
	struct rdmap_stream stream;
	struct tcp_host *host;
	struct dapl_watch socket;      /* the control thread's, before and after it is open */
	struct dapl_watch sole_socket; /* the same descriptor, for the progress thread */
	uint32_t interest;	       /* the events that it is watched for while it is open */
	struct tcp_buffers *buffers;
	struct tls_session *tls; /* NULL without a cluster key */
	bool crc, multipath;
	uint32_t max_ulpdu;

	/* Output. */
	uint32_t output_start, output_end;
	uint32_t sent_sequence[DDP_QUEUE_COUNT];
	bool full;	     /* no more goes out until the socket is next reported writable */
	bool offered_status; /* in its reply to the peer's request */
	struct tcp_status status;
	uint32_t sent_in_turn; /* bytes, since the last flush */
	bool output_failed, output_is_ending, output_ended;

	/* Input. */
	uint32_t input_start, input_end;
	uint32_t received_sequence[DDP_QUEUE_COUNT];
	uint32_t bytes_read;
	bool hung_up, input_ended;
	int failure; /* the errno value that broke the connection before the peer's FIN, or 0 */
	/*
	 * After a read in place, this many are kept short, to leave the next large body in the
	 * socket.
	 */
	uint8_t short_reads_left;
	/* The end of the last segment, kept back in case less than a whole tail follows it. */
	struct rdmap_header held;
	uint8_t held_bytes[SOFT_TAIL_SIZE];

	/* Runs during traffic or a stall: detects a silent peer, and frees idle buffers. */
	struct dapl_timer checkup;
	bool was_active, is_large;
	uint32_t retransmissions; /* when they were last recorded */
	uint64_t peer_seen_ns;	  /* when a long burst last found that it had not hung up */

	/* Control lock. */
	struct dapl_list host_link; /* in host->lingering */
	enum tcp_stage stage;
	struct mpa_frame request;
	struct dapl_timer linger;
	uint64_t released_ns;
};

extern const struct soft_link tcp_link;

DAPL_INLINE struct tcp_conn *tcp_of(struct rdmap_stream *stream)
{
	return container_of(stream, struct tcp_conn, stream);
}

DAPL_INLINE struct tcp_poller *tcp_poller_of(const struct tcp_conn *tcp)
{
	return container_of(tcp->stream.conn->poller, struct tcp_poller, base);
}

static inline struct dapl_ia *tcp_ia_of(const struct tcp_conn *tcp)
{
	return tcp->host->engine->ia;
}

/* connect.c. Control. Returns 0 or an errno value. */
int tcp_send_frame(struct tcp_conn *tcp, const struct mpa_frame *frame);

/* secure.c. Control. Those that return an int do so as a step of the handshake in connect.c. */

/* Advances the TLS handshake, and calls next once it is done. */
int tcp_secure(struct tcp_conn *tcp, int (*next)(struct tcp_conn *tcp));
/* After input that is no MPA frame. EPROTO, unless that is because only the peer has a key. */
int tcp_explain_bad_frame(struct tcp_conn *tcp);

/* progress.c */

/* The link's operations. Closing waits for the connections that linger. */
void *tcp_host_open(struct soft_engine *engine, char cause[DAPL_CAUSE_SIZE]);
void tcp_host_close(void *opened);
int tcp_add_conn(void *opened, struct soft_poller **made);
void tcp_destroy_poller(struct soft_poller *base);
void tcp_lease_changed(struct soft_poller *base);
/* Adds a connection that has opened to its lane's poller, or removes one that closes. */
void tcp_start_polling(struct tcp_conn *tcp);
void tcp_stop_polling(struct tcp_conn *tcp);
/* Brings the epoll set and the checkup into line with the connection's state. */
void tcp_update(struct tcp_conn *tcp);

/* send.c */
void tcp_post(struct soft_conn *conn, struct dapl_work *work);
bool tcp_put(struct rdmap_stream *stream, struct rdmap_message *message);
bool tcp_flush(struct rdmap_stream *stream);
void tcp_shutdown(struct rdmap_stream *stream);
void tcp_close(struct rdmap_stream *stream, const struct rdmap_terminate *terminate);
/* Sends what is buffered, with these flags of send(2). True if that was all. */
bool tcp_send_buffered(struct tcp_conn *tcp, int flags);
/* Only buffers it. */
void tcp_put_empty_write(struct tcp_conn *tcp, uint32_t key, uint64_t offset,
			 unsigned int extensions);
/* A message with no effect, which says "ready to receive", and draws a reset from a dead peer. */
void tcp_send_probe(struct tcp_conn *tcp);
void tcp_free_address(struct rdmap_stream *stream);
/* Only buffers it. */
void tcp_put_terminate(struct tcp_conn *tcp, const struct rdmap_terminate *terminate);
/* Ends the stream once the buffer is empty. Call it on each EPOLLOUT until output_ended. */
void tcp_end_output(struct tcp_conn *tcp);

/* status.c */

/* The handshake has shown that the peer is this library. */
void tcp_enable_extensions(struct tcp_conn *tcp);

DAPL_INLINE bool tcp_has_new_status(const struct tcp_conn *tcp)
{
	return !rdmap_same_status(rdmap_own_status(&tcp->stream), tcp->status.told) ||
	       tcp->stream.conn->needs_recv != tcp->status.told_of_lack;
}

/* Buffers our status. */
void tcp_put_status(struct tcp_conn *tcp);
/* Buffers it if it is due. can_piggyback says that other output is about to be sent. */
void tcp_offer_status(struct tcp_conn *tcp, bool can_piggyback);
/* Buffers it before the end of the stream, if it would complete requests of the peer. */
void tcp_put_last_status(struct tcp_conn *tcp);
/* Acknowledges suppressed sends that came without a credit and asked for no status. */
void tcp_send_overdue_status(struct tcp_conn *tcp);
void tcp_take_status(struct tcp_conn *tcp, const struct rdmap_header *header);
/* After input was served, if the peer has asked for our status. */
void tcp_acknowledge(struct tcp_conn *tcp, bool has_new_input);
/* Before a post: learns whether the application replies soon enough to carry our statuses. */
void tcp_note_reply(struct tcp_conn *tcp);
/* The link's operations. */
void tcp_give_credit(struct soft_conn *conn);
void tcp_resume(struct soft_conn *conn);
void tcp_transmit_deferred(struct soft_conn *conn);

/* receive.c */
void tcp_receive(struct rdmap_stream *stream, bool all);
/* Control, after the release. Reads once. False after an error. */
bool tcp_discard_input(struct tcp_conn *tcp);

/* health.c */
/* The socket has failed with this errno value. What has arrived is still delivered. */
void tcp_socket_failed(struct tcp_conn *tcp, int error);
bool tcp_peer_is_there(struct rdmap_stream *stream);
struct soft_peer_state tcp_peer_state(struct soft_conn *conn);
/* Whether the peer still lacks any of our output. After the release, control lock. */
struct soft_peer_state tcp_output_state(struct tcp_conn *tcp);
void tcp_checkup(struct dapl_timer *checkup);
void tcp_schedule_checkup(struct tcp_conn *tcp);
/* Control. */
void tcp_configure(struct tcp_conn *tcp);

/* linger.c */

bool tcp_exit(void *opened, uint64_t waited_ns);
/* Control. Frees the connection, after lingering if the MPA handshake was completed. */
void tcp_release(struct soft_conn *conn);

/* paths.c */

struct tcp_liveness {
	uint32_t silent_ms; /* since anything came from the peer, on any path */
	bool is_silent;	    /* on every path it has left us unanswered for the peer time-out */
};

/* Either lock. */
struct tcp_liveness tcp_query_liveness(const struct tcp_conn *tcp);
/* Shows tools the round-trip time, the retransmissions and the subflows. */
void tcp_record_paths(struct tcp_conn *tcp);

/* Control, as are the next two. A socket for the IA, or -1. peer is NULL for a listener. */
int tcp_open_socket(const struct dapl_ia *ia, const union dapl_address *peer);
/* A multipath listener takes its port on every address, but only for further subflows. */
bool tcp_came_to_ia_address(const struct dapl_ia *ia, int fd);
/* Once connected: sets tcp->multipath, or says why the connection is plain TCP after all. */
void tcp_check_multipath(struct tcp_conn *tcp);

#endif
