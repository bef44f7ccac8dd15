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
};

/* library.c */

/* Control. Brackets OpenSSL's calls that use its global state. False if that is gone. */
bool tls_library_enter(void);
void tls_library_leave(void);
/* Any lock. */
bool tls_library_is_gone(void);
/* Between enter and leave. NULL on failure. */
BIO *tls_library_new_bio(struct tls_session *session);

/* records.c */

int tls_bio_read(BIO *bio, char *bytes, size_t size, size_t *done);
int tls_bio_write(BIO *bio, const char *bytes, size_t size, size_t *done);
/* Refills the empty input buffer. Returns 0 or an errno value. */
int tls_fill_input(struct tls_session *session, size_t most);
/* Empties the output buffer. Returns 0 or an errno value. */
int tls_flush_output(struct tls_session *session, int flags);

#endif
