/* SPDX-License-Identifier: BSD-2-Clause */
/* Loses, repeats and reorders the messages of the UD CM, ours and the reference's, as they are
 * sent. */
#include "test/lab/shim.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/openib_common/cm_message.h"

#define SEED 25
#define HELD_MESSAGES 8

static int (*driver_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static struct {
	pthread_mutex_t lock; /* guards the rest */
	unsigned int seed;
	/* A QP holds at most one message, until it sends its next. */
	struct held {
		uint32_t qp_num, remote_qp_num, size;
		struct cm_message message;
	} held[HELD_MESSAGES];
} faults = { .lock = PTHREAD_MUTEX_INITIALIZER, .seed = SEED };

/* A program's own datagrams have the same key, but do not name their QPs as this header does. */
static const struct cm_message *cm_message_in(const struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
	const struct cm_message *message;

	if (qp->qp_type != IBV_QPT_UD || wr->num_sge != 1 || wr->sg_list->length < CM_HEADER_SIZE ||
	    wr->sg_list->length > sizeof(*message))
		return NULL;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	message = (const struct cm_message *)(uintptr_t)wr->sg_list->addr;
	return be32toh(message->source_qp_num) == qp->qp_num && cm_op_of(message) < SHIM_CM_OPS
		       ? message
		       : NULL;
}

static bool happens(unsigned int percent)
{
	return percent && (unsigned int)rand_r(&faults.seed) % 100 < percent;
}

/* All of the lab's QPs are on one port, so any address handle leads to the right one. */
static void send_held(struct ibv_qp *qp, const struct held *held, struct ibv_ah *ah)
{
	struct ibv_sge segment = { (uintptr_t)&held->message, held->size, 0 };
	struct ibv_send_wr *bad, wr = { .sg_list = &segment,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.send_flags = IBV_SEND_INLINE,
					.wr.ud = { ah, held->remote_qp_num, CM_DATAGRAM_QKEY } };

	driver_post_send(qp, &wr, &bad);
}

/* A lost message goes out with the wrong key, so that it completes and its target drops it. */
static int post_disturbed(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
			  const struct cm_message *message)
{
	struct held *held = &faults.held[qp->qp_num % HELD_MESSAGES], earlier = *held;
	atomic_int *lost_of_op = &imitate.lost_of[cm_op_of(message)];
	bool lost = *lost_of_op > 0 || happens(imitate.lost);
	bool delayed = !lost && happens(imitate.delayed);
	bool repeated = !lost && !delayed && happens(imitate.repeated);
	struct ibv_send_wr changed = *wr;
	int error;

	*lost_of_op -= *lost_of_op > 0;
	*held = (struct held){ 0 };
	if (delayed || repeated) {
		*held = (struct held){ .qp_num = qp->qp_num,
				       .remote_qp_num = wr->wr.ud.remote_qpn,
				       .size = wr->sg_list->length };
		memcpy(&held->message, message, held->size);
	}
	if (lost || delayed)
		changed.wr.ud.remote_qkey ^= 1;
	seen.cm_faults += lost || delayed || repeated;
	seen.cm_messages[cm_op_of(message)]++;
	error = driver_post_send(qp, &changed, bad);
	if (earlier.qp_num == qp->qp_num)
		send_held(qp, &earlier, wr->wr.ud.ah);
	return error;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	const struct cm_message *message = cm_message_in(qp, wr);
	int error;

	if (!message)
		return driver_post_send(qp, wr, bad);
	pthread_mutex_lock(&faults.lock);
	error = post_disturbed(qp, wr, bad, message);
	pthread_mutex_unlock(&faults.lock);
	return error;
}

void shim_disturb_cm(struct ibv_context *context)
{
	driver_post_send = context->ops.post_send;
	context->ops.post_send = post_send;
}
