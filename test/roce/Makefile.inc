EXTRA_DIST += \
	test/roce/capture.sh \
	test/roce/dattool.sh \
	test/roce/lab-guest.sh \
	test/roce/lab-host.sh \
	test/roce/lab.sh \
	test/roce/run
CLEANFILES += test/roce/bad_wire.log test/roce/clean.log test/roce/lab.log test/roce/slow_wire.log

# The benchmark uses it too.
noinst_PROGRAMS += test/roce/bad_wire

if HAVE_CHECK
check_PROGRAMS += test/roce/suite test/roce/counterpart
TESTS += test/roce/suite test/roce/dattool.sh

test_roce_suite_CFLAGS = $(HARNESS_CFLAGS) $(ISAL_CFLAGS)
test_roce_suite_LDADD = dapl/util/libutil.la $(HARNESS_LIBS) $(ISAL_LIBS)
test_roce_suite_SOURCES = \
	dapl/soft/roce/icrc.c \
	dapl/soft/roce/mad.c \
	dapl/soft/roce/packet.c \
	test/faults/system.c \
	test/roce/cm.c \
	test/roce/codec.c \
	test/roce/congestion.c \
	test/roce/main.c \
	test/roce/paths.c \
	test/roce/requester.c \
	test/roce/responder.c \
	test/roce/sharing.c \
	test/roce/wire_peer.c \
	test/roce/wire_peer.h

test_roce_counterpart_CFLAGS = $(HARNESS_CFLAGS)
test_roce_counterpart_LDADD = $(HARNESS_LIBS)
test_roce_counterpart_SOURCES = test/api/main.c test/roce/counterpart.c

# The other tests on RoCE, with and without faults on the wire, and against the kernel's rxe.
check-roce: all $(check_PROGRAMS)
	. test/env.sh && $(abs_top_srcdir)/test/roce/run
endif
