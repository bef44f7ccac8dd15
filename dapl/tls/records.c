/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Moves a session's data through OpenSSL, and its ciphertext through the socket.
 *
 * SSL_get_error is not used: it would take an old error of the program's thread for ours.
 */
#include <errno.h>
#include <openssl/err.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/tls/internal.h"
#include "dapl/util/log.h"
#include "dapl/util/os.h"

/* A place in a list of buffers. */
struct cursor {
	const struct iovec *iov, *end;
	size_t offset;
};

/* How much is left of the present buffer; 0 only at the end of the list. */
static size_t run_at(struct cursor *cursor)
{
	for (; cursor->iov < cursor->end; cursor->iov++, cursor->offset = 0)
		if (cursor->offset < cursor->iov->iov_len)
			return cursor->iov->iov_len - cursor->offset;
	return 0;
}

static uint8_t *bytes_at(const struct cursor *cursor)
{
	return (uint8_t *)cursor->iov->iov_base + cursor->offset;
}

/* The error's text would need a global lock of OpenSSL. "openssl errstr" prints it. */
static DAPL_COLD void fail(struct tls_session *session)
{
	dapl_log(DAPL_LOG_ERROR,
		 "encrypted data was altered on its way, or TLS has failed (OpenSSL error %08lX)",
		 ERR_peek_last_error());
	ERR_clear_error();
	session->failed = true;
}

int tls_bio_write(BIO *bio, const char *bytes, size_t size, size_t *done)
{
	struct tls_session *session = BIO_get_data(bio);

	if (size > sizeof(session->buffers->output) - session->output_end)
		return 0;
	memcpy(session->buffers->output + session->output_end, bytes, size);
	session->output_end += (uint32_t)size;
	*done = size;
	return 1;
}

size_t tls_unsent(const struct tls_session *session)
{
	return session->output_end - session->output_start;
}

int tls_flush_output(struct tls_session *session, int flags)
{
	long sent;

	if (!session->output_end)
		return 0;
	sent = syscall(SYS_sendto, session->fd, session->buffers->output + session->output_start,
		       tls_unsent(session), flags | MSG_NOSIGNAL, NULL, 0);
	if (sent < 0)
		return errno;
	session->output_start += (uint32_t)sent;
	if (tls_unsent(session))
		return EAGAIN;
	session->output_start = 0;
	session->output_end = 0;
	return 0;
}

/* A record costs as much as a few thousand bytes do, so short pieces share one. */
static const uint8_t *next_record(struct tls_session *session, struct cursor *source, size_t *size)
{
	const uint8_t *start = bytes_at(source);
	size_t run = run_at(source);

	if (run >= TLS_RECORD_SIZE || source->iov + 1 == source->end) {
		*size = dapl_min(run, TLS_RECORD_SIZE);
		source->offset += *size;
		return start;
	}
	for (*size = 0; (run = dapl_min(run_at(source), TLS_RECORD_SIZE - *size)); *size += run) {
		memcpy(session->buffers->gathered + *size, bytes_at(source), run);
		source->offset += run;
	}
	return session->buffers->gathered;
}

/* Returns how many bytes of the source it has encrypted. */
static size_t encrypt_batch(struct tls_session *session, struct cursor *source)
{
	size_t total = 0, size;

	while (!session->failed && session->output_end < TLS_BATCH_SIZE && run_at(source)) {
		const uint8_t *record = next_record(session, source, &size);

		if (unlikely(++session->records_with_key >= TLS_RECORDS_PER_KEY) &&
		    !tls_library_is_gone() &&
		    SSL_key_update(session->ssl, SSL_KEY_UPDATE_NOT_REQUESTED))
			session->records_with_key = 0;
		if (unlikely(SSL_write(session->ssl, record, (int)size) != (int)size))
			fail(session);
		total += size;
	}
	return total;
}

long tls_send(struct tls_session *session, const struct iovec *iov, size_t count, int flags)
{
	struct cursor source = { iov, iov + count, 0 };
	int error = tls_flush_output(session, 0);
	size_t accepted = 0;

	if (unlikely(session->output_ended) && run_at(&source))
		error = EPIPE;
	while (!error && run_at(&source)) {
		accepted += encrypt_batch(session, &source);
		if (unlikely(session->failed)) {
			errno = EBADMSG;
			return -1;
		}
		error = tls_flush_output(session, run_at(&source) ? MSG_MORE : flags);
	}
	/* What was encrypted counts as sent if the socket may yet take it. */
	if (!error || (accepted && (error == EAGAIN || error == ENOBUFS || error == ENOMEM)))
		return (long)accepted;
	errno = error;
	return -1;
}

bool tls_end_output(struct tls_session *session, bool is_clean)
{
	int error;

	if (is_clean && !session->output_ended && !session->failed &&
	    SSL_shutdown(session->ssl) < 0)
		fail(session);
	session->output_ended = true;
	error = tls_flush_output(session, MSG_MORE);
	if (error == EAGAIN || error == ENOBUFS || error == ENOMEM)
		return false;
	session->output_start = 0;
	session->output_end = 0;
	shutdown(session->fd, SHUT_WR);
	return true;
}

int tls_bio_read(BIO *bio, char *bytes, size_t size, size_t *done)
{
	struct tls_session *session = BIO_get_data(bio);

	*done = dapl_min(size, session->input_end - session->input_start);
	session->starved = !*done;
	if (session->starved) {
		BIO_set_retry_read(bio);
		return 0;
	}
	memcpy(bytes, session->buffers->input + session->input_start, *done);
	session->input_start += (uint32_t)*done;
	return 1;
}

int tls_fill_input(struct tls_session *session, size_t most)
{
	long size =
		syscall(SYS_recvfrom, session->fd, session->buffers->input, most, 0, NULL, NULL);

	session->drained = size < (long)most;
	/* Multipath TCP gives EPIPE for a reset after a FIN, and neither is authenticated. */
	if (size <= 0)
		return size && errno != EPIPE ? errno : ECONNRESET;
	session->input_start = 0;
	session->input_end = (uint32_t)size;
	return 0;
}

static bool holds_data(const struct tls_session *session)
{
	return !session->input_ended &&
	       (session->holds_plaintext || session->input_start != session->input_end);
}

bool tls_holds_input(const struct tls_session *session)
{
	return holds_data(session) || session->end_is_unreported;
}

bool tls_is_drained(const struct tls_session *session)
{
	return session->drained && !tls_holds_input(session);
}

/* OpenSSL releases no byte of a record before it has authenticated all of it. */
static size_t decrypt_held(struct tls_session *session, struct cursor *target)
{
	size_t total = 0, room;

	while (holds_data(session) && (room = run_at(target))) {
		int size = 0;

		session->starved = false;
		if (likely(!session->failed))
			size = SSL_read(session->ssl, bytes_at(target),
					(int)dapl_min(room, TLS_RECORD_SIZE));
		session->holds_plaintext = size > 0 && SSL_pending(session->ssl) > 0;
		if (likely(size > 0)) {
			target->offset += (size_t)size;
			total += (size_t)size;
		} else if (!session->starved) {
			if (!session->failed && session->peer_alert != SSL_AD_CLOSE_NOTIFY)
				fail(session);
			session->input_ended = true;
			session->end_is_unreported = true;
		}
	}
	return total;
}

long tls_receive(struct tls_session *session, const struct iovec *iov, size_t count)
{
	struct cursor target = { iov, iov + count, 0 };
	int error = 0;
	size_t size;

	session->drained = false;
	if (!holds_data(session) && likely(!session->input_ended))
		error = tls_fill_input(session, TLS_BATCH_SIZE);
	size = error ? 0 : decrypt_held(session, &target);
	if (size)
		return (long)size;
	if (likely(!session->input_ended)) {
		errno = error ? error : EAGAIN;
		return -1;
	}
	session->drained = true;
	session->end_is_unreported = false;
	errno = EBADMSG;
	return session->failed ? -1 : 0;
}

void tls_trim(struct tls_session *session)
{
	if (!session->output_end && session->input_start == session->input_end)
		dapl_map_discard(session->buffers, sizeof(*session->buffers), false);
}
