LIBFABRIC_TESTS = test/libfabric/shm.sh test/libfabric/tcp.sh
EXTRA_DIST += $(LIBFABRIC_TESTS) test/libfabric/run-suite

if HAVE_LIBFABRIC
if HAVE_CHECK
check_PROGRAMS += test/libfabric/suite
test_libfabric_suite_CFLAGS = $(HARNESS_CFLAGS) $(LIBFABRIC_CFLAGS)
test_libfabric_suite_LDADD = $(HARNESS_LIBS) $(LIBFABRIC_LIBS)
test_libfabric_suite_SOURCES = \
	libfabric/map.c \
	libfabric/match.c \
	libfabric/wire.c \
	test/libfabric/atomics.c \
	test/libfabric/closing.c \
	test/libfabric/failures.c \
	test/libfabric/flow.c \
	test/libfabric/matching.c \
	test/libfabric/messages.c \
	test/libfabric/objects.c \
	test/libfabric/orders.c \
	test/libfabric/progress.c \
	test/libfabric/recovery.c \
	test/libfabric/rma.c \
	test/libfabric/sessions.c \
	test/libfabric/station.c \
	test/libfabric/station.h \
	test/libfabric/waiting.c

TESTS += $(LIBFABRIC_TESTS)
endif
endif
