if HAVE_CHECK
# -rpath makes it a shared library, although it is never installed.
check_LTLIBRARIES += test/transport/libdaplloop.la
test_transport_libdaplloop_la_CFLAGS = $(LIBRARY_CFLAGS)
test_transport_libdaplloop_la_LDFLAGS = $(PROVIDER_LINK) -rpath /nowhere
test_transport_libdaplloop_la_LIBADD = dapl/common/libcommon.la
test_transport_libdaplloop_la_SOURCES = test/transport/loop.c

check_PROGRAMS += test/transport/cases
test_transport_cases_CFLAGS = $(HARNESS_CFLAGS)
test_transport_cases_LDADD = $(HARNESS_LIBS)
test_transport_cases_SOURCES = test/api/main.c test/transport/cases.c

TESTS += test/transport/loop.sh
endif

EXTRA_DIST += test/transport/dat.conf test/transport/loop.sh
