/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Large transfers that both ends copy at once, each one half, straight between the two buffers.
 *
 * The initiator offers its peer the second half and copies the first. If the peer has not taken the
 * offer by then, it is withdrawn, so nothing waits for a peer that is busy.
 * A long send first asks where its receive lies, and then goes on as a write would. Data lock.
 */
#ifndef DAPL_SOFT_SHM_OFFER_H
#define DAPL_SOFT_SHM_OFFER_H

#include "dapl/soft/shm/way.h"

/* Whether the peer would be able to copy part of the work. */
bool shm_can_offer(const struct shm_conn *shm, const struct dapl_work *work);

/* Straight after that. Adds to *done what has been copied of the next length bytes. */
enum rdmap_copy shm_copy_with_peer(struct shm_conn *shm, const struct dapl_work *work,
				   const struct shm_target *target, uint32_t *done,
				   uint32_t length);

/* Asks where the receive for a send lies. The peer rings when it has answered. */
void shm_ask_for_receive(struct shm_conn *shm, const struct dapl_work *work);

/*
 * Takes the peer's answer to the offer that is open, if any. RDMAP_COPIED means that the work may
 * go on. An answer that sets shm->send_has_receive has aimed the work at the receive.
 */
enum rdmap_copy shm_settle_offer(struct shm_conn *shm, struct dapl_work *work, uint32_t *done);

DAPL_INLINE bool shm_has_offer(const struct shm_conn *shm)
{
	return shm_load(&shm->theirs->offer.state) == SHM_OFFERED;
}

void shm_answer_offer(struct shm_conn *shm);

#endif
