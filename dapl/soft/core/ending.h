/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How a connection ends, on every link. A link reports the state of its peer, and the policy is:
 *
 * - Work that has succeeded is waited for, for as long as the peer lives.
 * - Work that has not succeeded is flushed. A graceful disconnect first lets it finish, unless the
 *   peer has no receive for it.
 */
#ifndef DAPL_SOFT_CORE_ENDING_H
#define DAPL_SOFT_CORE_ENDING_H

#include "dapl/soft/core/engine.h"

/* The transport's operations. */
void soft_drain(struct dapl_conn *dat);
void soft_shutdown(struct dapl_conn *dat);
DAT_EVENT_NUMBER soft_shutdown_expired(struct dapl_conn *dat);
/* For dapl_ia_at_exit: sees completed sends on their way. */
bool soft_exit(struct dapl_ia *ia, uint64_t waited_ns);

/* Whether a close or an exit that began waited_ns ago has to go on waiting for this peer. */
bool soft_must_linger(struct soft_peer_state peer, uint64_t waited_ns);

#endif
