/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The pre-shared key of one connection, and the identity that names it.
 *
 * The identity has a nonce and the address that was dialled, and the key is derived from it and the
 * cluster key. So a listener can tell a connection that was meant for another, and the SSL objects
 * on the heap never hold the cluster key.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <openssl/kdf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "dapl/tls/internal.h"
#include "dapl/util/os.h"

#define LABEL "dapl-psk-v1 "
#define NONCE_DIGITS 32
#define ADDRESS_OFFSET (sizeof(LABEL) - 1 + NONCE_DIGITS + 1)
#define SEPARATORS ", \t\r\n"

/* Reads "192.0.2.1:80" or "[::1]:80", or either address alone, which leaves the port 0. */
static bool parse_address(const char *start, size_t size, union dapl_address *address)
{
	struct dapl_address_text copy = { "" };
	char *host = copy.text, *colon, *end;
	unsigned long port;

	if (size >= sizeof(copy.text))
		return false;
	memcpy(host, start, size);
	*address = (union dapl_address){ .v6.sin6_family = AF_INET6 };
	if (inet_pton(AF_INET6, host, &address->v6.sin6_addr) == 1)
		return true;
	colon = strrchr(host, ':');
	if (colon) {
		port = strtoul(colon + 1, &end, 10);
		if (*end || !port || port > UINT16_MAX)
			return false;
		dapl_address_set_port(address, (uint16_t)port);
		*colon = '\0';
	}
	if (colon && host[0] == '[' && colon[-1] == ']') {
		colon[-1] = '\0';
		return inet_pton(AF_INET6, host + 1, &address->v6.sin6_addr) == 1;
	}
	address->any.sa_family = AF_INET;
	return inet_pton(AF_INET, host, &address->v4.sin_addr) == 1;
}

/* Moves past the list's next address. False at the end, and at an entry that is no address. */
static bool next_address(const char **list, union dapl_address *address)
{
	size_t size;

	*list += strspn(*list, SEPARATORS);
	size = strcspn(*list, SEPARATORS);
	if (!parse_address(*list, size, address))
		return false;
	*list += size;
	return true;
}

static int read_nat_addresses(struct tls_context *context, char *cause, size_t cause_size)
{
	const char *setting = getenv("DAPL_NAT_ADDRESSES"), *rest = setting ? setting : "";
	union dapl_address address;

	context->nat_addresses = strdup(rest);
	while (next_address(&rest, &address))
		continue;
	if (!*rest)
		return 0;
	(void)snprintf(
		cause, cause_size,
		"DAPL_NAT_ADDRESSES: \"%.*s\" is not an address such as 192.0.2.1, 192.0.2.1:7000 or [2001:db8::1]:7000",
		(int)dapl_min(strcspn(rest, SEPARATORS), INET6_ADDRSTRLEN), rest);
	return EINVAL;
}

int tls_identity_open(struct tls_context *context, const char *key_path, char *cause,
		      size_t cause_size)
{
	int error = read_nat_addresses(context, cause, cause_size);

	if (error)
		return error;
	/* A forked child inherits no mapping of the library. */
	context->key = dapl_map_private(sizeof(*context->key));
	if (context->nat_addresses && context->key &&
	    !madvise(context->key, sizeof(*context->key), MADV_DONTDUMP))
		return dapl_cluster_key_read(key_path, context->key, cause, cause_size);
	(void)snprintf(cause, cause_size, "no memory for the cluster key");
	return ENOMEM;
}

void tls_identity_close(struct tls_context *context)
{
	if (context->key)
		explicit_bzero(context->key, sizeof(*context->key));
	dapl_unmap(context->key, sizeof(*context->key));
	free(context->nat_addresses);
}

bool tls_identity_make(struct tls_session *session)
{
	uint64_t nonce[2];

	if (!dapl_random_bytes(nonce, sizeof(nonce)))
		return false;
	(void)snprintf(session->identity, sizeof(session->identity),
		       LABEL "%016" PRIx64 "%016" PRIx64 " %s", nonce[0], nonce[1],
		       DAPL_ADDRESS_TEXT(&session->listener));
	return true;
}

bool tls_identity_take(struct tls_session *session, const unsigned char *identity, size_t size)
{
	union dapl_address dialled;

	if (size <= ADDRESS_OFFSET || size >= sizeof(session->identity) ||
	    memcmp(identity, LABEL, strlen(LABEL)) != 0 || memchr(identity, '\0', size))
		return false;
	(void)snprintf(session->identity, sizeof(session->identity), "%.*s", (int)size, identity);
	return parse_address(tls_identity_address(session), size - ADDRESS_OFFSET, &dialled);
}

const char *tls_identity_address(const struct tls_session *session)
{
	return session->identity + ADDRESS_OFFSET;
}

bool tls_identity_names_listener(const struct tls_session *session)
{
	const char *list = session->context->nat_addresses;
	union dapl_address address = session->listener;

	do {
		if (!dapl_address_port(&address))
			dapl_address_set_port(&address, dapl_address_port(&session->listener));
		if (!strcmp(DAPL_ADDRESS_TEXT(&address), tls_identity_address(session)))
			return true;
	} while (next_address(&list, &address));
	return false;
}

/* The identity is the salt, so that even HKDF's intermediate key serves this connection alone. */
bool tls_identity_derive(struct tls_session *session, uint8_t psk[TLS_PSK_SIZE])
{
	struct dapl_cluster_key *key = session->context->key;
	char digest[] = "SHA256";
	const OSSL_PARAM parameters[] = {
		OSSL_PARAM_construct_utf8_string("digest", digest, 0),
		OSSL_PARAM_construct_octet_string("key", key->bytes, sizeof(key->bytes)),
		OSSL_PARAM_construct_octet_string("salt", session->identity,
						  strlen(session->identity)),
		OSSL_PARAM_construct_end(),
	};
	EVP_KDF *hkdf = EVP_KDF_fetch(tls_library_context(), "HKDF", NULL);
	EVP_KDF_CTX *derivation = EVP_KDF_CTX_new(hkdf);
	bool is_done = EVP_KDF_derive(derivation, psk, TLS_PSK_SIZE, parameters) == 1;

	EVP_KDF_CTX_free(derivation);
	EVP_KDF_free(hkdf);
	return is_done;
}
