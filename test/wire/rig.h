/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint of the provider with a hand-written peer on either link, and the provider's log. */
#ifndef TEST_WIRE_RIG_H
#define TEST_WIRE_RIG_H

#include "test/wire/iwarp_peer.h"
#include "test/wire/shm_peer.h"

enum link { OVER_TCP, OVER_SHM, LINKS };

#define USUAL_DEPTH 16
#define USUAL_FRAME                                                     \
	((struct frame){ CRC | ENHANCED, 2, PEER_TO_PEER | USUAL_DEPTH, \
			 RTR_BY_WRITE | USUAL_DEPTH, 0 })
#define EVERY_RIGHT (DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC)

struct rig {
	enum link link;
	struct node *node;
	struct listener listener;
	struct endpoint endpoint;
	struct iwarp_peer tcp;
	struct shm_peer shm;
};

/* Not connected yet. */
struct rig rig_create(enum link link);
/* The peer sends this request, and the consumer accepts with 8 bytes. Returns the reply. */
struct frame rig_accept(struct rig *rig, struct frame request);
/* Connected, with either side free to send. */
struct rig rig_connect(enum link link);
void rig_close(struct rig *rig);

void rig_put(struct rig *rig, struct segment segment);
struct segment rig_get(struct rig *rig);
/* A segment whose payload is the pattern from this seed. It lasts until the next call. */
struct segment patterned(unsigned int opcode, uint32_t key, uint64_t offset, size_t length,
			 unsigned int seed);
/* Returns once all that the peer has sent has taken effect. */
void rig_settle(struct rig *rig);
/* A Terminate and then the end. Returns it, to last until the next call, and closes the peer. */
struct segment rig_expect_terminate(struct rig *rig, unsigned int error);

#endif
