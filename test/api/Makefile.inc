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
	test/api/harness/node.c \
	test/api/harness/peer.c \
	test/api/harness/post.c \
	test/api/harness/resources.c \
	test/api/harness/run.c
endif
