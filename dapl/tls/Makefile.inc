noinst_LTLIBRARIES += dapl/tls/libtls.la
dapl_tls_libtls_la_CFLAGS = $(LIBRARY_CFLAGS) $(OPENSSL_CFLAGS)
dapl_tls_libtls_la_LIBADD = $(TLS_LIBS) -ldl
dapl_tls_libtls_la_SOURCES = dapl/tls/tls.h
if HAVE_OPENSSL
dapl_tls_libtls_la_SOURCES += \
	dapl/tls/handshake.c \
	dapl/tls/identity.c \
	dapl/tls/internal.h \
	dapl/tls/library.c \
	dapl/tls/records.c
else
dapl_tls_libtls_la_SOURCES += dapl/tls/absent.c
endif
