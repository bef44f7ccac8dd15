/* SPDX-License-Identifier: BSD-2-Clause */
/* A path: the socket that sends to one peer process, and what is known of the way there. */
#ifndef DAPL_SOFT_ROCE_PATH_H
#define DAPL_SOFT_ROCE_PATH_H

#include "dapl/soft/core/placement.h"
#include "dapl/soft/roce/icrc.h"
#include "dapl/soft/roce/packet.h"

/* What one IPv4 datagram holds. */
#define ROCE_BATCH_SIZE 65507
/* The RoCE MTU of plain Ethernet, which nearly every hop carries. */
#define ROCE_ETHERNET_MTU 1024

/* The ECN field, in the low bits of the traffic class (RFC 3168). */
#define ROCE_ECN_MASK 3
#define ROCE_ECN_CAPABLE 2
#define ROCE_ECN_CONGESTED 3

struct roce_host;

/* Packets of one size, but for the last, which may be shorter. */
struct roce_batch {
	uint32_t size, segment_size, count;
	uint32_t sent;	/* bytes */
	bool segmented; /* the ICRCs are those for one call with UDP_SEGMENT */
	_Alignas(DAPL_CACHE_LINE) uint8_t bytes[ROCE_BATCH_SIZE];
};

/*
 * A receiver's kernel merges the packets that come from one port, and delivers them all to one
 * socket. So QPs share a path only if these are the same, and their peers' address.
 */
struct roce_path_key {
	uint64_t process; /* any number that tells the sockets at that address apart */
	uint8_t traffic_class;
	bool peer_is_ours; /* then process is its GUID */
};

/* It is mapped as zeros, so its buffers take memory only if they are used. */
struct roce_path {
	/* Fixed. */
	struct roce_host *host;
	int fd;
	union dapl_address peer; /* with port 4791 */
	struct roce_path_key key;

	/* Control lock. */
	struct dapl_list link; /* in host->paths */
	unsigned int users;
	struct dapl_watch liveness; /* see liveness.c */
	struct dapl_timer liveness_start;
	bool peer_is_stopped; /* both locks */

	/* Data lock, from here on. */
	struct dapl_list qps; /* the RC QPs that send through it */
	struct roce_flow flow;
	bool can_segment;
	uint64_t round_trip_ns; /* the latest estimate of any of the QPs, or 0 */
	/* Less than a QP's MTU once the path has narrowed. A peer of ours then gets fragments. */
	uint32_t mtu;
	uint64_t narrowed_ns; /* 0 while the MTU is the largest */

	/* While the kernel has no room for the batch in unsent, the QPs send nothing. */
	bool is_blocked;
	struct dapl_list waiting; /* the QPs that have tried, through their due_link */
	struct dapl_timer retry;
	uint64_t retry_pause_ns;

	/* The packet that the peer's fragments are making up. */
	uint32_t reassembly_psn, reassembled;
	uint8_t reassembly[ROCE_MAX_PACKET];

	struct roce_batch unsent;
};

/* path.c */

/*
 * Binds a socket to a free port of the IA's address. Returns 0 or an errno value, and the caller
 * closes *fd either way. The second makes one that sends RoCE packets.
 */
int roce_open_socket(const struct roce_host *host, int type, int *fd, union dapl_address *source);
int roce_open_sender(const struct roce_host *host, unsigned int traffic_class, int *fd,
		     union dapl_address *source);

/* The same address with RoCE's port, and with the IA's scope if it is link-local. */
union dapl_address roce_destination(const struct roce_host *host, const union dapl_address *peer);

/* Control lock. The largest RoCE MTU of the route to a peer. Returns 0 or an errno value. */
int roce_route_mtu(const struct roce_host *host, const union dapl_address *peer, uint32_t *mtu);
/* 0 if the link's MTU is too small for any. */
uint32_t roce_mtu_within(uint32_t link_mtu);

/* Control lock. Finds or makes a path. Returns 0 or an errno value. */
int roce_path_get(struct roce_host *host, const union dapl_address *peer, struct roce_path_key key,
		  struct roce_path **path);
/* Control lock. Accepts NULL. */
void roce_path_put(struct roce_path *path);

/* Data lock. Acts on the errors in the socket's queue. False if there was none. */
bool roce_path_read_bounces(struct roce_path *path);
/* Data lock. The path carries no more than this RoCE MTU, for now. */
void roce_path_narrow(struct roce_path *path, uint32_t mtu);
/* Data lock. Goes back to whole packets if the path has been narrow for long. */
void roce_path_try_widening(struct roce_path *path);

/* output.c */

/*
 * Data lock, which is not released until the flush. Adds a packet to the batch, with its payload
 * from source, which may be NULL if there is none. False while the path is blocked.
 */
bool roce_output(struct roce_path *path, const struct roce_packet *packet,
		 struct soft_cursor *source);
void roce_output_flush(struct roce_host *host);
/* The expired function of path->retry. */
void roce_output_retry(struct dapl_timer *retry);

/* Any lock or none. Returns 0 or an errno value. */
int roce_send_to(int fd, const union dapl_address *destination, const void *bytes, size_t size);

/* liveness.c */

/* Data lock. Finds out soon whether a silent peer is only stopped, and sets peer_is_stopped. */
void roce_liveness_check(struct roce_path *path);

#endif
