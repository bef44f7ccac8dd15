/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Contexts, sessions and the handshake: an external pre-shared key with an ephemeral key exchange
 * (psk_dhe_ke, RFC 8446 section 4.2.9). There are no certificates, tickets or early data.
 */
#include <errno.h>
#include <openssl/err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "dapl/tls/internal.h"
#include "dapl/util/os.h"

#define CIPHER_SUITE "TLS_AES_128_GCM_SHA256"
/* As strong as the cipher, allowed in FIPS mode, and ten times faster than the larger curves. */
#define KEY_EXCHANGE "P-256"
#define TLS_ALERT_RECORD 0x15
/* What a stranger can make us read. Our own handshake is under 1 KiB. */
#define MOST_HANDSHAKE_INPUT (8 << 10)

/* OpenSSL takes an external pre-shared key in the form of a session to resume. */
static SSL_SESSION *session_of_identity(struct tls_session *session)
{
	static const unsigned char suite[] = { 0x13, 0x01 }; /* CIPHER_SUITE */
	const SSL_CIPHER *cipher = SSL_CIPHER_find(session->ssl, suite);
	SSL_SESSION *resumed = cipher ? SSL_SESSION_new() : NULL;
	uint8_t psk[TLS_PSK_SIZE];
	bool is_ready = resumed && tls_identity_derive(session, psk) &&
			SSL_SESSION_set1_master_key(resumed, psk, sizeof(psk)) &&
			SSL_SESSION_set_cipher(resumed, cipher) &&
			SSL_SESSION_set_protocol_version(resumed, TLS1_3_VERSION);

	explicit_bzero(psk, sizeof(psk));
	if (is_ready)
		return resumed;
	SSL_SESSION_free(resumed);
	return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest DAPL_UNUSED, const unsigned char **identity,
		     size_t *size, SSL_SESSION **resumed)
{
	struct tls_session *session = SSL_get_app_data(ssl);

	*identity = (const unsigned char *)session->identity;
	*size = strlen(session->identity);
	*resumed = session_of_identity(session);
	return *resumed != NULL;
}

static int find_key(SSL *ssl, const unsigned char *identity, size_t size, SSL_SESSION **resumed)
{
	struct tls_session *session = SSL_get_app_data(ssl);

	*resumed = tls_identity_take(session, identity, size) ? session_of_identity(session) : NULL;
	session->is_misdirected = *resumed && !tls_identity_names_listener(session);
	return *resumed != NULL;
}

/* OpenSSL calls this after the binder has proven the identity, even if no server name was sent. */
static int refuse_if_misdirected(SSL *ssl, int *alert, void *argument DAPL_UNUSED)
{
	const struct tls_session *session = SSL_get_app_data(ssl);

	*alert = SSL_AD_UNRECOGNIZED_NAME;
	return session->is_misdirected ? SSL_TLSEXT_ERR_ALERT_FATAL : SSL_TLSEXT_ERR_NOACK;
}

static void note_alert(const SSL *ssl, int where, int value)
{
	struct tls_session *session = SSL_get_app_data(ssl);

	if ((where & SSL_CB_READ_ALERT) == SSL_CB_READ_ALERT)
		session->peer_alert = value & UINT8_MAX;
}

/* Whatever the system's openssl.cnf says, as this is a protocol between two ends of ours. */
static bool configure(SSL_CTX *ssl)
{
	SSL_CTX_clear_options(ssl, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT |
					   SSL_OP_ENABLE_KTLS);
	SSL_CTX_set_options(ssl, SSL_OP_NO_TICKET);
	SSL_CTX_set_verify(ssl, SSL_VERIFY_NONE, NULL);
	SSL_CTX_set_mode(ssl, SSL_MODE_AUTO_RETRY);
	SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_psk_use_session_callback(ssl, offer_key);
	SSL_CTX_set_psk_find_session_callback(ssl, find_key);
	SSL_CTX_set_info_callback(ssl, note_alert);
	return SSL_CTX_set_tlsext_servername_callback(ssl, refuse_if_misdirected) &&
	       SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION) &&
	       SSL_CTX_set_max_proto_version(ssl, TLS1_3_VERSION) &&
	       SSL_CTX_set_ciphersuites(ssl, CIPHER_SUITE) &&
	       SSL_CTX_set1_groups_list(ssl, KEY_EXCHANGE) && SSL_CTX_set_num_tickets(ssl, 0) &&
	       SSL_CTX_set_max_early_data(ssl, 0) && SSL_CTX_set_block_padding(ssl, 0);
}

static const char *reason_of(unsigned long error)
{
	const char *reason = ERR_reason_error_string(error);

	return reason ? reason : "no reason given";
}

/* Returns why not, or NULL. The thread is the program's, and keeps its own errors of OpenSSL. */
static const char *set_up(struct tls_context *context)
{
	const char *reason = NULL;

	if (!tls_library_enter())
		return "it did not start, or has been shut down";
	ERR_set_mark();
	context->ssl = SSL_CTX_new_ex(tls_library_context(), NULL, TLS_method());
	if (!context->ssl || !configure(context->ssl))
		reason = reason_of(ERR_peek_last_error());
	ERR_pop_to_mark();
	tls_library_leave();
	return reason;
}

int tls_context_open(const char *key_path, struct tls_context **opened, char *cause,
		     size_t cause_size)
{
	struct tls_context *context = calloc(1, sizeof(*context));
	const char *reason;
	int error;

	if (!context) {
		(void)snprintf(cause, cause_size, "out of memory");
		return ENOMEM;
	}
	error = tls_identity_open(context, key_path, cause, cause_size);
	if (!error && (reason = set_up(context))) {
		(void)snprintf(cause, cause_size,
			       "DAPL_KEY_FILE is set, but OpenSSL cannot set up TLS 1.3: %s",
			       reason);
		error = EOPNOTSUPP;
	}
	if (error)
		tls_context_close(context);
	else
		*opened = context;
	return error;
}

void tls_context_close(struct tls_context *context)
{
	if (!context)
		return;
	if (context->ssl && tls_library_enter()) {
		SSL_CTX_free(context->ssl);
		tls_library_leave();
	}
	tls_identity_close(context);
	free(context);
}

static bool start_ssl(struct tls_session *session, bool is_initiator)
{
	BIO *bio;

	session->ssl = SSL_new(session->context->ssl);
	if (!session->ssl || !SSL_set_app_data(session->ssl, session) ||
	    !(bio = tls_library_new_bio(session))) {
		ERR_clear_error();
		return false;
	}
	SSL_set_bio(session->ssl, bio, bio);
	if (is_initiator) {
		/* A responder that shows a certificate in place of the key gets no further. */
		SSL_set_verify(session->ssl, SSL_VERIFY_PEER, NULL);
		SSL_set_connect_state(session->ssl);
	} else {
		SSL_set_accept_state(session->ssl);
	}
	return true;
}

struct tls_session *tls_session_create(struct tls_context *context, int fd, bool is_initiator,
				       const union dapl_address *listener)
{
	struct tls_session *session = malloc(sizeof(*session));
	bool started = false;

	if (!session)
		return NULL;
	*session = (struct tls_session){ .fd = fd,
					 .buffers = dapl_map_private(sizeof(*session->buffers)),
					 .peer_alert = -1,
					 .context = context,
					 .listener = *listener };
	if (session->buffers && (!is_initiator || tls_identity_make(session)) &&
	    tls_library_enter()) {
		started = start_ssl(session, is_initiator);
		tls_library_leave();
	}
	if (started)
		return session;
	tls_session_destroy(session);
	return NULL;
}

void tls_session_destroy(struct tls_session *session)
{
	if (!session)
		return;
	if (session->ssl && tls_library_enter()) {
		SSL_free(session->ssl);
		tls_library_leave();
	}
	dapl_unmap(session->buffers, sizeof(*session->buffers));
	free(session);
}

/* The binder proves the key. OpenSSL's versions answer a wrong one with either of two alerts. */
static bool keys_differ(const struct tls_session *session)
{
	if (SSL_is_server(session->ssl))
		return ERR_GET_REASON(ERR_peek_error()) == SSL_R_BINDER_DOES_NOT_VERIFY;
	return session->peer_alert == SSL_AD_DECRYPT_ERROR ||
	       session->peer_alert == SSL_AD_ILLEGAL_PARAMETER;
}

static bool was_misdirected(const struct tls_session *session)
{
	return SSL_is_server(session->ssl) ? session->is_misdirected
					   : session->peer_alert == SSL_AD_UNRECOGNIZED_NAME;
}

static int step(struct tls_session *session, const char **reason)
{
	int error;

	ERR_clear_error();
	session->starved = false;
	if (SSL_do_handshake(session->ssl) == 1 && !session->is_misdirected) {
		*reason = "the handshake did not use the key";
		return SSL_session_reused(session->ssl) ? 0 : EPROTO;
	}
	if (session->starved && !ERR_peek_error())
		return EAGAIN;
	error = keys_differ(session) ? EKEYREJECTED : EPROTO;
	*reason = reason_of(ERR_peek_error());
	if (error == EPROTO && was_misdirected(session)) {
		error = EREMOTE;
		*reason = tls_identity_address(session);
	}
	ERR_clear_error();
	return error;
}

int tls_handshake(struct tls_session *session, const char **reason)
{
	const uint8_t *input = session->buffers->input;
	int error = tls_fill_input(session, MOST_HANDSHAKE_INPUT - session->handshake_input);
	int send_error;

	if (error && error != EAGAIN)
		return error;
	if (!error && !session->handshake_input && input[0] != TLS_HANDSHAKE_RECORD &&
	    input[0] != TLS_ALERT_RECORD)
		return ENOKEY;
	session->handshake_input += error ? 0 : session->input_end;
	if (session->handshake_input == MOST_HANDSHAKE_INPUT) {
		*reason = "its handshake is longer than 8 KiB";
		return EPROTO;
	}
	if (!tls_library_enter())
		return ESHUTDOWN;
	error = step(session, reason);
	tls_library_leave();
	session->failed = error && error != EAGAIN;
	/* Finished leaves with the first data, so that a crowded listener sees no pause between. */
	send_error = tls_flush_output(session, error || SSL_is_server(session->ssl) ? 0 : MSG_MORE);
	if (session->failed || !send_error)
		return error;
	/* A fresh socket always has room for a handshake. */
	return send_error == EAGAIN ? ENOBUFS : send_error;
}
