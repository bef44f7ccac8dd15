/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * TLS 1.3 with a pre-shared cluster key, on a socket that does not block. OpenSSL does the work.
 *
 * A session is guarded by its owner's lock. Calls marked "control" may allocate and block. The
 * others suit a data lock, and are no cancellation points.
 */
#ifndef DAPL_TLS_TLS_H
#define DAPL_TLS_TLS_H

#include <sys/uio.h>

#include "dapl/util/address.h"
#include "dapl/util/cluster_key.h"

/* The first byte that an initiator sends. */
#define TLS_HANDSHAKE_RECORD 0x16
#define TLS_RECORD_SIZE (16 << 10)
/* What one system call receives, and about what one sends. */
#define TLS_BATCH_SIZE (128 << 10)
#define TLS_MOST_HELD_INPUT (TLS_BATCH_SIZE + 2 * TLS_RECORD_SIZE)

struct tls_context;
struct tls_session;

/* Control. Returns 0, or an errno value and a cause. The context outlives its sessions. */
int tls_context_open(const char *key_path, struct tls_context **opened, char *cause,
		     size_t cause_size);
/* Control. Accepts NULL. */
void tls_context_close(struct tls_context *context);

/*
 * Control. NULL without memory. The socket stays the caller's. listener is the address of the
 * responder's end, as this side sees it.
 */
struct tls_session *tls_session_create(struct tls_context *context, int fd, bool is_initiator,
				       const union dapl_address *listener);
/* Control. Accepts NULL. */
void tls_session_destroy(struct tls_session *session);

/*
 * Control. Returns 0 once the peer has proven that it holds the key, EAGAIN until the socket is
 * next readable, or the failure: ENOKEY if the peer does not speak TLS, EKEYREJECTED if it has
 * another key, EREMOTE if the responder is not the one that was dialled, whose address is *reason,
 * EPROTO with OpenSSL's *reason, or an error of the socket. After 0 the initiator has to send at
 * once.
 */
int tls_handshake(struct tls_session *session, const char **reason);

/*
 * As sendmsg. It first sends what is unsent, and may leave some of what it accepts unsent, until a
 * later call. That call need not bring more.
 */
long tls_send(struct tls_session *session, const struct iovec *iov, size_t count, int flags);
size_t tls_unsent(const struct tls_session *session);
/*
 * Ends the stream. The peer sees a clean end only with is_clean, which must be false once this side
 * has lost input. False if it has to be called again, with room.
 */
bool tls_end_output(struct tls_session *session, bool is_clean);

/*
 * As recvmsg, with at most one system call, and with none while it holds input. Only the peer's
 * tls_end_output gives 0. Any other end is ECONNRESET, and altered data is EBADMSG.
 */
long tls_receive(struct tls_session *session, const struct iovec *iov, size_t count);
/* Whether tls_receive has work to do that the socket does not show. */
bool tls_holds_input(const struct tls_session *session);
/* Whether the last tls_receive left nothing, here or in the socket. */
bool tls_is_drained(const struct tls_session *session);

/* Gives back the memory of buffers that are empty. */
void tls_trim(struct tls_session *session);

#endif
