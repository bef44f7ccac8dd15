if HAVE_CHECK
# A program that links the harness needs HARNESS_CFLAGS, HARNESS_LIBS and a main that calls
# harness_run.
HARNESS_CFLAGS = $(AM_CFLAGS) $(CHECK_CFLAGS)
HARNESS_LIBS = test/api/libharness.la dat/libdat2.la $(CHECK_LIBS)

check_LTLIBRARIES += test/api/libharness.la
test_api_libharness_la_CFLAGS = $(HARNESS_CFLAGS)
test_api_libharness_la_SOURCES = \
	test/api/harness/buffer.c \
	test/api/harness/endpoint.c \
	test/api/harness/event.c \
	test/api/harness/expect.c \
	test/api/harness/harness.h \
	test/api/harness/log.c \
	test/api/harness/node.c \
	test/api/harness/peer.c \
	test/api/harness/post.c \
	test/api/harness/resources.c \
	test/api/harness/run.c

check_PROGRAMS += test/api/suite test/api/replaced_malloc test/api/unload
test_api_suite_CFLAGS = $(HARNESS_CFLAGS)
test_api_suite_LDADD = $(HARNESS_LIBS) -ldl
# The provider must find the CRCs of registers.c.
test_api_suite_LDFLAGS = -export-dynamic
test_api_suite_SOURCES = \
	test/api/atomics.c \
	test/api/boundaries.c \
	test/api/busy.c \
	test/api/cno.c \
	test/api/connect.c \
	test/api/consumer_connections.c \
	test/api/consumers.c \
	test/api/counters.c \
	test/api/delivery.c \
	test/api/ep.c \
	test/api/evd.c \
	test/api/groups.c \
	test/api/groups_races.c \
	test/api/guest.c \
	test/api/handles.c \
	test/api/ia.c \
	test/api/limits.c \
	test/api/lmr.c \
	test/api/main.c \
	test/api/object_limits.c \
	test/api/one_sided.c \
	test/api/protection.c \
	test/api/registers.c \
	test/api/rmr.c \
	test/api/service_points.c \
	test/api/srq.c \
	test/api/threads.c \
	test/api/transfer.c \
	test/api/ud.c

test_api_replaced_malloc_CFLAGS = $(HARNESS_CFLAGS)
test_api_replaced_malloc_LDADD = $(HARNESS_LIBS)
test_api_replaced_malloc_SOURCES = test/api/main.c test/api/replaced_malloc.c

test_api_unload_LDADD = -ldl

TESTS += $(API_TESTS)
endif

API_TESTS = \
	test/api/exports.sh \
	test/api/ipv6.sh \
	test/api/shm-rings.sh \
	test/api/shm-ways.sh \
	test/api/shm.sh \
	test/api/tcp-no-crc.sh \
	test/api/tcp.sh
EXTRA_DIST += $(API_TESTS) test/api/ipv6.conf test/api/run-suite
