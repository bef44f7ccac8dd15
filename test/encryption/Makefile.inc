EXTRA_DIST += test/encryption/tools.sh test/encryption/with-key.sh

if HAVE_OPENSSL
TESTS += test/encryption/tools.sh

if HAVE_CHECK
# These join the tests of the wire, with a copy of the TLS layer that changes its keys often. That
# copy shares the test's OpenSSL, as the provider does after --with-openssl=shared.
test_wire_suite_CFLAGS += $(OPENSSL_CFLAGS) -DTLS_RECORDS_PER_KEY=50
test_wire_suite_LDADD += $(OPENSSL_LIBS) -ldl
test_wire_suite_SOURCES += \
	dapl/tls/handshake.c \
	dapl/tls/identity.c \
	dapl/tls/library.c \
	dapl/tls/records.c \
	test/encryption/keys.c \
	test/encryption/keys.h \
	test/encryption/memory.c \
	test/encryption/path.c \
	test/encryption/peers.c \
	test/encryption/records.c

TESTS += test/encryption/with-key.sh
test_api_replaced_malloc_CFLAGS += $(OPENSSL_CFLAGS)
test_api_replaced_malloc_LDADD += $(OPENSSL_LIBS)
test_api_replaced_malloc_SOURCES += test/encryption/used_first.c

# The API suite and the faults once more, with a key.
check-encryption: all test/api/suite test/api/replaced_malloc test/api/unload test/faults/faults \
		test/faults/shortages
	. test/env.sh && CK_TIMEOUT_MULTIPLIER=2 $(srcdir)/test/encryption/with-key.sh sh -c \
		'$(srcdir)/test/api/tcp.sh & $(srcdir)/test/faults/tcp.sh; status=$$?; wait $$! && exit $$status'
endif
endif
