/* SPDX-License-Identifier: BSD-2-Clause */
/* Makes the test of a replaced malloc use OpenSSL first, which fixes that copy's allocator. */
#include <config.h>
#include <openssl/ssl.h>

#ifdef HAVE_PRIVATE_OPENSSL
__attribute__((constructor)) static void use_openssl(void)
{
	OPENSSL_init_ssl(0, NULL);
}
#endif
