/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the TLS layer share. */
#ifndef DAPL_TLS_INTERNAL_H
#define DAPL_TLS_INTERNAL_H

#include <openssl/ssl.h>

#include "dapl/tls/tls.h"

/* AES-GCM may protect 2^24.5 records with one key (RFC 8446 section 5.5). A test lowers this. */
#ifndef TLS_RECORDS_PER_KEY
#define TLS_RECORDS_PER_KEY (1 << 23)
#endif

#define TLS_PSK_SIZE 32
#define TLS_IDENTITY_SIZE 128

/* Fixed once it is open. */
struct tls_context {
	SSL_CTX *ssl;
	struct dapl_cluster_key *key; /* in a page that no core file or forked child has */
	char *nat_addresses;	      /* DAPL_NAT_ADDRESSES, which is well formed */
};

/*
 * OpenSSL reads and writes ciphertext here, so that one system call moves many records. Only what
 * is touched becomes resident.
 */
struct tls_buffers {
	uint8_t input[TLS_BATCH_SIZE];
	uint8_t output[TLS_BATCH_SIZE + 2 * TLS_RECORD_SIZE]; /* the last record, and alerts */
	uint8_t gathered[TLS_RECORD_SIZE];		      /* plaintext of several pieces */
};

struct tls_session {
	SSL *ssl;
	int fd;
	struct tls_buffers *buffers;

	uint32_t output_start, output_end;
	uint32_t records_with_key; /* sent since the traffic key was last changed */
	bool output_ended;

	uint32_t input_start, input_end;
	bool holds_plaintext; /* OpenSSL has the rest of a record */
	bool starved;	      /* OpenSSL has asked for more input than there is */
	bool drained;
	uint32_t handshake_input; /* bytes */
	int peer_alert;		  /* the last one, or -1 */
	bool input_ended;	  /* by close_notify, or by a failure */
	bool end_is_unreported;

	bool failed; /* OpenSSL must not be asked to read or write again */

	/* For the handshake. */
	const struct tls_context *context;
	union dapl_address listener;
	char identity[TLS_IDENTITY_SIZE]; /* of the pre-shared key */
	bool is_misdirected;
};

/* identity.c. Control. */

/* Reads the key and the NAT addresses. Returns as tls_context_open, and is closed either way. */
int tls_identity_open(struct tls_context *context, const char *key_path, char *cause,
		      size_t cause_size);
void tls_identity_close(struct tls_context *context);
/* For the initiator. False if the kernel gives no random bytes. */
bool tls_identity_make(struct tls_session *session);
/* For the responder. False if it is no identity of ours. */
bool tls_identity_take(struct tls_session *session, const unsigned char *identity, size_t size);
/* These need the session's identity. */
const char *tls_identity_address(const struct tls_session *session);
bool tls_identity_names_listener(const struct tls_session *session);
/* Also between tls_library_enter and tls_library_leave. */
bool tls_identity_derive(struct tls_session *session, uint8_t psk[TLS_PSK_SIZE]);

/* library.c */

/* Control. Brackets OpenSSL's calls that use its global state. False if that is gone. */
bool tls_library_enter(void);
void tls_library_leave(void);
/* Any lock. Only a shared OpenSSL ever is. */
bool tls_library_is_gone(void);
/* Between enter and leave. The second returns NULL on failure. */
OSSL_LIB_CTX *tls_library_context(void);
BIO *tls_library_new_bio(struct tls_session *session);

/* records.c */

int tls_bio_read(BIO *bio, char *bytes, size_t size, size_t *done);
int tls_bio_write(BIO *bio, const char *bytes, size_t size, size_t *done);
/* Refills the empty input buffer. Returns 0 or an errno value. */
int tls_fill_input(struct tls_session *session, size_t most);
/* Empties the output buffer. Returns 0 or an errno value. */
int tls_flush_output(struct tls_session *session, int flags);

#endif
