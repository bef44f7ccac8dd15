/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RoCE v2 on UDP sockets (docs/roce.md): what the QPs and connections of one IA share.
 *
 * They share one receiving socket, so a RoCE IA has one data lock. "Control" and "data" name the
 * locks as in dapl/common/transport.h.
 */
#ifndef DAPL_SOFT_ROCE_HOST_H
#define DAPL_SOFT_ROCE_HOST_H

#include <sys/queue.h>

#include "dapl/soft/core/progress.h"
#include "dapl/soft/roce/congestion.h"
#include "dapl/soft/roce/mad.h"
#include "dapl/soft/roce/path.h"
#include "dapl/soft/roce/port.h"

#define ROCE_ID_BUCKETS 4096
#define ROCE_HELD_PACKETS ROCE_MAX_WINDOW
#define ROCE_INPUT_SIZE (1 << 16)

/* The first member of an RC QP or a UD QP. */
struct roce_addressee {
	uint32_t qpn;
	bool datagram;
};

struct roce_held {
	struct roce_held *next;
	struct roce_packet packet;
	uint8_t bytes[SOFT_TAIL_SIZE + ROCE_MAX_MTU];
};

/* Packets that came early, or found no receive. */
struct roce_hold_pool {
	struct roce_held *free;
	unsigned int used;
	uint64_t last_use_ns;
	struct roce_held packets[ROCE_HELD_PACKETS];
};

struct roce_listener {
	struct soft_acceptor *acceptor; /* NULL if there is none */
	int fd;				/* a TCP socket that reserves the port's number */
};

/* A listening socket whose connections are answered and closed at once. */
struct roce_service {
	struct dapl_watch watch;
	struct dapl_timer pause; /* runs while descriptors are short */
	struct roce_host *host;
};

/* It is mapped as zeros, so its large tables take memory only as they are used. */
struct roce_host {
	/* Fixed. */
	struct dapl_ia *ia;
	struct roce_port port;
	uint64_t guid;
	uint32_t receive_buffer; /* bytes */
	union dapl_address mad_source;

	/* Control lock. */
	struct roce_service newcomers, liveness; /* see port.h and liveness.c */
	struct dapl_watch shared_mads, own_mads; /* see management.c; the descriptors are fixed */
	struct dapl_list paths;
	struct dapl_list finished_ids; /* oldest first */
	unsigned int finished_count, qp_count;
	unsigned int disconnecting_count; /* IDs that wait for a DREP */
	LIST_HEAD(roce_id_bucket, roce_id)
	ids_by_local[ROCE_ID_BUCKETS], ids_by_remote[ROCE_ID_BUCKETS];
	struct roce_listener listeners[1 << 16]; /* by port */

	/* Data lock, from here on. */
	uint64_t *counters; /* indexed by enum dapl_packet_counter */
	struct dapl_watch data_input;
	struct soft_poller poller;
	uint32_t polls;
	bool leased, input_was_empty;
	uint64_t now_ns; /* when the packets that are being handled were read */
	uint32_t socket_drops;
	uint32_t backlog;     /* datagrams read since the socket was last found empty */
	uint64_t overflow_ns; /* when it dropped a packet, if it has not been empty since; or 0 */
	struct dapl_list due; /* QPs that have something to send */
	struct dapl_list unasked;     /* QPs that owe an ACK which was not asked for */
	uint64_t unasked_ns;	      /* when the first of them began to */
	struct dapl_list foreign_qps; /* open, and with a peer that is not this library */
	struct dapl_timer next_turn;  /* serves what a turn's budget left due */
	union dapl_address input_source;
	struct roce_flow input_flow;

	struct roce_path *batch_path;
	struct roce_batch batch;
	_Alignas(DAPL_CACHE_LINE) uint8_t input[ROCE_INPUT_SIZE];
	struct roce_addressee *addressees[1 << ROCE_MOST_INDEX_BITS]; /* changed under both locks */
	struct roce_hold_pool hold_pool;
};

extern DAPL_HIDDEN const struct soft_link roce_link;

static inline struct dapl_group *roce_group_of(const struct roce_host *host)
{
	return host->ia->object.group;
}

static inline struct roce_host *roce_host_of(const struct soft_engine *engine)
{
	return engine->hosts[SOFT_NETWORK];
}

/* host.c */

/* The link's operations. Closing and exiting wait briefly for the DREPs that are still due. */
void *roce_host_open(struct soft_engine *engine, char cause[DAPL_CAUSE_SIZE]);
void roce_host_close(void *state);
bool roce_host_must_linger(void *state, uint64_t waited_ns);

/* Control. Gives a QP a random number that is free. False if there is none. */
bool roce_host_add_qp(struct roce_host *host, struct roce_addressee *addressee);
void roce_host_remove_qp(struct roce_host *host, const struct roce_addressee *addressee);

/* input.c. Data. */

/* Reads a bounded amount, for the application's poll. */
void roce_poll(struct soft_poller *poller);
/* The same for the library's own threads. It leaves no ACK waiting. */
void roce_read_input(struct roce_host *host);
/* Under a lease the progress thread does not watch the socket, and ACKs may wait. */
void roce_set_lease(struct roce_host *host, bool leased);
/* Control, at the open. Returns 0 or an errno value. */
int roce_start_input(struct roce_host *host);

/* management.c: QP 1 */

/* Any lock or none. A MAD that is padded beyond its size is an MTU probe, and goes to QP 0. */
void roce_send_mad_bytes(const struct roce_host *host, const union dapl_address *peer,
			 const uint8_t *mad, uint32_t size);
void roce_send_mad(const struct roce_host *host, const union dapl_address *peer,
		   const struct roce_mad *mad);
/* Control. Answers a message for a listener or connection that does not exist. */
void roce_answer_for_nobody(const struct roce_host *host, const union dapl_address *peer,
			    const struct roce_mad *mad);
/* Control, at the open. Returns 0 or an errno value. */
int roce_start_management(struct roce_host *host);

/* datagram.c */

/* Control. Offers the endpoint's UD QP, which from now on takes datagrams from the peer's host. */
int roce_datagram_admit(struct roce_id *id, struct roce_mad *offer);
/* The link's release_ep operation. */
void roce_datagram_release(void *host, struct dapl_ep *ep);
/* Data. False if the packet is not for this QP. */
bool roce_datagram_receive(struct roce_host *host, struct roce_addressee *addressee,
			   const union dapl_address *source, const struct roce_packet *packet);
/* Data. Leaves the packet in the batch. */
void roce_datagram_send(struct roce_id *id, struct dapl_ep *ep, struct dapl_work *work);

#endif
