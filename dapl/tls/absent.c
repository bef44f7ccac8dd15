/* SPDX-License-Identifier: BSD-2-Clause */
/* The TLS layer of a build without OpenSSL. It opens no context, so there is never a session. */
#include <errno.h>
#include <stdio.h>

#include "dapl/tls/tls.h"

int tls_context_open(const char *key_path DAPL_UNUSED, struct tls_context **opened DAPL_UNUSED,
		     char *cause, size_t cause_size)
{
	(void)snprintf(
		cause, cause_size,
		"DAPL_KEY_FILE is set, but this provider was built without OpenSSL and cannot encrypt");
	return EOPNOTSUPP;
}

void tls_context_close(struct tls_context *context DAPL_UNUSED)
{
}

struct tls_session *tls_session_create(struct tls_context *context DAPL_UNUSED, int fd DAPL_UNUSED,
				       bool is_initiator DAPL_UNUSED,
				       const union dapl_address *listener DAPL_UNUSED)
{
	return NULL;
}

void tls_session_destroy(struct tls_session *session DAPL_UNUSED)
{
}

/* The rest need a session, and cannot be reached. */

int tls_handshake(struct tls_session *session DAPL_UNUSED, const char **reason DAPL_UNUSED)
{
	__builtin_trap();
}

long tls_send(struct tls_session *session DAPL_UNUSED, const struct iovec *iov DAPL_UNUSED,
	      size_t count DAPL_UNUSED, int flags DAPL_UNUSED)
{
	__builtin_trap();
}

size_t tls_unsent(const struct tls_session *session DAPL_UNUSED)
{
	__builtin_trap();
}

bool tls_end_output(struct tls_session *session DAPL_UNUSED, bool is_clean DAPL_UNUSED)
{
	__builtin_trap();
}

long tls_receive(struct tls_session *session DAPL_UNUSED, const struct iovec *iov DAPL_UNUSED,
		 size_t count DAPL_UNUSED)
{
	__builtin_trap();
}

bool tls_holds_input(const struct tls_session *session DAPL_UNUSED)
{
	__builtin_trap();
}

bool tls_is_drained(const struct tls_session *session DAPL_UNUSED)
{
	__builtin_trap();
}

void tls_trim(struct tls_session *session DAPL_UNUSED)
{
	__builtin_trap();
}
