/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer of the shared-memory link that shares only the layout with the provider. */
#ifndef TEST_WIRE_SHM_PEER_H
#define TEST_WIRE_SHM_PEER_H

#include "test/wire/segment.h"

#include "dapl/soft/shm/layout.h"

/* A memory file, mapped. */
struct shared {
	int fd;
	void *memory;
	size_t size;
};

struct shm_peer {
	int fd;
	bool active;
	struct shared page, their_page, channel;
	uint32_t their_doorbell;
	uint64_t out_position, in_position;
	uint32_t out_bulk_position, in_bulk_position;
};

struct shared shared_create(size_t size, bool sealed);
void shared_close(struct shared *shared);

/* Returns with the listener's greeting taken, and a channel made. */
struct shm_peer shm_peer_dial(const struct listener *listener);
/* A socket that listens for a qualifier of the node. */
int shm_peer_listen(const struct node *node, DAT_CONN_QUAL qualifier);
struct shm_peer shm_peer_answer(int listening);
void shm_peer_close(struct shm_peer *peer);

/* A sound packet, from this process. */
struct shm_packet shm_peer_packet(enum shm_step step);
/* Descriptors that are -1 are left out. Does not mind if the provider has hung up. */
void shm_peer_send(const struct shm_peer *peer, const void *packet, size_t size, int first_fd,
		   int second_fd);
/* Waits for a packet and maps what comes with it. Returns its step, or 0 at the stream's end. */
unsigned int shm_peer_receive(struct shm_peer *peer);

struct shm_end *shm_peer_end(const struct shm_peer *peer, bool own);
struct shm_lane *shm_peer_lane(const struct shm_peer *peer, bool own);
/* As the provider does: only if the other end is cold, and by the socket only if nobody polls. */
void shm_peer_ring_doorbell(const struct shm_peer *peer);
/* False if there is no room. Damage is done to the record's header and then its payload. */
bool shm_peer_put(struct shm_peer *peer, struct segment segment, struct damage damage);
/* False if the ring is empty. The payload lasts until the next call. */
bool shm_peer_get(struct shm_peer *peer, struct segment *segment);

#endif
