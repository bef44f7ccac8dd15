/* SPDX-License-Identifier: BSD-2-Clause */
/* The TLS layer alone, between two sessions on a socket pair that is nearly always full. */
#include <errno.h>
#include <unistd.h>

#include "dapl/tls/internal.h"
#include "test/encryption/keys.h"
#include "test/wire/rig.h"

TEST_GROUP("encryption_records", "");

#define STREAM_SIZE (4 * MIB)
#define PIECES 4

struct tunnel {
	struct tls_context *context;
	struct tls_session *sender, *receiver;
	int fds[2];
};

static struct tunnel tunnel_open(int socket_buffer)
{
	const union dapl_address listener = { .v4 = { .sin_family = AF_INET, .sin_port = 1 } };
	struct tunnel tunnel;
	int file = name_key(KEY_A);
	const char *reason;
	char cause[512];

	expect_equal(
		tls_context_open(dapl_cluster_key_path(), &tunnel.context, cause, sizeof(cause)),
		0);
	forget_key(file);
	expect_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, tunnel.fds), 0);
	tunnel.sender = tls_session_create(tunnel.context, tunnel.fds[0], true, &listener);
	tunnel.receiver = tls_session_create(tunnel.context, tunnel.fds[1], false, &listener);
	expect_equal(tls_handshake(tunnel.sender, &reason), EAGAIN);
	expect_equal(tls_handshake(tunnel.receiver, &reason), EAGAIN);
	expect_equal(tls_handshake(tunnel.sender, &reason), 0);
	expect_equal(tls_handshake(tunnel.receiver, &reason), 0);
	expect_equal(setsockopt(tunnel.fds[0], SOL_SOCKET, SO_SNDBUF, &socket_buffer, sizeof(int)),
		     0);
	return tunnel;
}

static void tunnel_close(struct tunnel *tunnel)
{
	tls_session_destroy(tunnel->sender);
	tls_session_destroy(tunnel->receiver);
	tls_context_close(tunnel->context);
	close(tunnel->fds[0]);
	close(tunnel->fds[1]);
}

/* Pieces of any size from none to several records, which follow one another from start. */
static void cut_at_random(struct iovec iov[PIECES], uint8_t *start, size_t left, unsigned int *seed)
{
	for (int i = 0; i < PIECES; i++) {
		size_t most = (size_t)1 << rand_r(seed) % 18, size = (size_t)rand_r(seed) % most;

		iov[i] = (struct iovec){ start, dapl_min(size + (i == PIECES - 1), left) };
		start += iov[i].iov_len;
		left -= iov[i].iov_len;
	}
}

static void count_key_updates(int writing, int version DAPL_UNUSED, int type, const void *message,
			      size_t size DAPL_UNUSED, SSL *ssl DAPL_UNUSED, void *count)
{
	*(int *)count += !writing && type == SSL3_RT_HANDSHAKE &&
			 *(const uint8_t *)message == SSL3_MT_KEY_UPDATE;
}

/* The receiver reads only when an event loop would. The last variant runs as during an exit. */
TEST_EACH(a_stream_arrives_whole_in_any_pieces_and_across_changes_of_key, 8)
{
	struct tunnel tunnel = tunnel_open(4096 << variant);
	uint8_t *source = memory_create(STREAM_SIZE), *target = memory_create(STREAM_SIZE + 1);
	unsigned int seed = (unsigned int)variant;
	size_t sent = 0, received = 0;
	bool has_ended = false;
	int key_updates = 0;
	long size = -1;

	pattern_fill(source, STREAM_SIZE, seed);
	SSL_set_msg_callback(tunnel.receiver->ssl, count_key_updates);
	SSL_set_msg_callback_arg(tunnel.receiver->ssl, &key_updates);
	if (variant == 7)
		OPENSSL_cleanup();
	while (size) {
		bool has_input =
			tls_holds_input(tunnel.receiver) || becomes_readable(tunnel.fds[1], 0);
		struct iovec iov[PIECES];

		expect(has_input || !has_ended);
		if (has_input && (has_ended || rand_r(&seed) % 3)) {
			cut_at_random(iov, target + received, STREAM_SIZE + 1 - received, &seed);
			size = tls_receive(tunnel.receiver, iov, PIECES);
			expect(size >= 0 || errno == EAGAIN);
			received += size > 0 ? (size_t)size : 0;
		} else if (sent < STREAM_SIZE) {
			long taken;

			cut_at_random(iov, source + sent, STREAM_SIZE - sent, &seed);
			taken = tls_send(tunnel.sender, iov, PIECES, 0);
			expect(taken > 0 || (errno == EAGAIN && tls_unsent(tunnel.sender)));
			sent += taken > 0 ? (size_t)taken : 0;
		} else {
			has_ended = tls_end_output(tunnel.sender, true);
		}
		if (rand_r(&seed) % 16 == 0) {
			tls_trim(tunnel.sender);
			tls_trim(tunnel.receiver);
		}
	}
	expect_equal(received, STREAM_SIZE);
	expect_pattern(target, STREAM_SIZE, (unsigned int)variant);
	expect(variant == 7 ||
	       key_updates >= (int)(STREAM_SIZE / TLS_RECORD_SIZE / TLS_RECORDS_PER_KEY));
	tunnel_close(&tunnel);
}

/* Deriving the next key needs state that a shared OpenSSL has freed by then. */
TEST(a_change_of_key_after_openssl_has_cleaned_up_is_no_crash)
{
	struct tunnel tunnel = tunnel_open(128 * KIB);
	uint8_t bytes[TLS_RECORDS_PER_KEY + 1] = { 0 };
	long size;

	for (size_t i = 0; i < sizeof(bytes); i++)
		expect_equal(tls_send(tunnel.sender, &(struct iovec){ bytes, 1 }, 1, 0), 1);
	log_capture();
	OPENSSL_cleanup();
	size = tls_receive(tunnel.receiver, &(struct iovec){ bytes, sizeof(bytes) }, 1);
	expect(size >= TLS_RECORDS_PER_KEY - 1);
	expect_equal(tls_receive(tunnel.receiver, &(struct iovec){ bytes, 1 }, 1), -1);
	expect_equal(errno, size == sizeof(bytes) ? EAGAIN : EBADMSG);
	tunnel_close(&tunnel);
}

/* Another thread may have held one of the context's locks, to change a traffic key. */
TEST(a_forked_child_has_a_library_context_of_its_own)
{
	struct tunnel parents = tunnel_open(4096);
	const OSSL_LIB_CTX *inherited = tls_library_context();
	struct peer child;

	if (peer_fork(&child)) {
		struct tunnel own = tunnel_open(4096);

		expect(tls_library_context() != inherited);
		tunnel_close(&own);
		_exit(EXIT_SUCCESS);
	}
	peer_finish(&child);
	tunnel_close(&parents);
}
