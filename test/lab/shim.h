/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Makes the lab's software device behave as an adapter that the lab does not have.
 *
 * The test program defines some of rdma-core's functions, and the providers that it loads call
 * these in place of the library's. A test fills in imitate before it opens an IA.
 * Preloaded into another program, the shim takes LAB_LID and LAB_LOSS from the environment.
 */
#ifndef TEST_LAB_SHIM_H
#define TEST_LAB_SHIM_H

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

/* The partition keys of the imitated InfiniBand port, by index. */
#define SHIM_PKEYS                             \
	{                                      \
		0xffff, 0x0001, 0x8001, 0x0002 \
	}
#define SHIM_CM_OPS 8
#define SHIM_MLX5_MOST_SEGMENTS 20

struct imitation {
	/* Unless 0, the port is on InfiniBand with this LID, and only peer_lid can be reached. */
	uint16_t lid, peer_lid;
	/* This interface has the IPoIB hardware address of the port that was last opened. */
	const char *ipoib_netdev;
	/* Send queues are counted in blocks, and a small message is copied when it is polled. */
	bool mlx5;
	/* An inline request takes its first segment, as irdma did. */
	bool old_irdma;
	/* Windows are advertised, and cannot be allocated. */
	bool bnxt_re;
	/* The statuses of an iWARP reject and of a reset are the reverse of siw's. */
	bool cxgb4;
	/* The kernel does not copy pinned pages at a fork. */
	bool old_kernel;
	/* Of the UD CM's messages, so many in 100 are lost, repeated, or sent after the next one.
	 */
	unsigned int lost, repeated, delayed;
	/* So many of its next messages of each op are lost. */
	atomic_int lost_of[SHIM_CM_OPS];
	/* So many calls of rdma_listen fail. */
	atomic_int failing_listens;
};

/* What the providers have last asked of rdma-core, before the imitation changed it. */
struct observations {
	struct ibv_qp_attr init, rtr, rts;
	struct ibv_ah_attr ah;
	struct ibv_qp_cap cap;
	uint32_t qp_num;
	int fork_inits;
	atomic_int listens; /* that succeeded */
	atomic_int cm_messages[SHIM_CM_OPS], cm_faults;
};

extern struct imitation imitate;
extern struct observations seen;

/* shim_loss.c, for shim.c */
void shim_disturb_cm(struct ibv_context *context);
/* A message that was held back is sent inline, as its own buffer has been reused. */
#define SHIM_UD_INLINE 256

#endif
