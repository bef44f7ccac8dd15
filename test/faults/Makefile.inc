EXTRA_DIST += test/faults/memcheck.sh test/faults/run test/faults/shm.sh test/faults/tcp.sh

if HAVE_CHECK
check_LTLIBRARIES += test/faults/libworkload.la
test_faults_libworkload_la_CFLAGS = $(HARNESS_CFLAGS)
test_faults_libworkload_la_SOURCES = \
	test/faults/faults.h \
	test/faults/lane.c \
	test/faults/lane.h \
	test/faults/main.c \
	test/faults/model.c \
	test/faults/model.h \
	test/faults/system.c \
	test/faults/system.h \
	test/faults/usage.c \
	test/faults/workload.c \
	test/faults/workload.h

check_PROGRAMS += test/faults/faults
test_faults_faults_CFLAGS = $(HARNESS_CFLAGS)
test_faults_faults_LDADD = test/faults/libworkload.la $(HARNESS_LIBS) -ldl
test_faults_faults_SOURCES = \
	test/faults/departure.c \
	test/faults/departure.h \
	test/faults/descriptors.c \
	test/faults/fork.c \
	test/faults/kill.c \
	test/faults/listener.c \
	test/faults/load.c \
	test/faults/long_transfers.c \
	test/faults/memory.c \
	test/faults/multipath.c \
	test/faults/network.c \
	test/faults/network.h \
	test/faults/process.c \
	test/faults/revoke.c \
	test/faults/sandbox.c \
	test/faults/slow.c \
	test/faults/soak.c \
	test/faults/stop.c \
	test/faults/success.c \
	test/faults/ways.c

check_PROGRAMS += test/faults/shortages
test_faults_shortages_CFLAGS = $(HARNESS_CFLAGS)
test_faults_shortages_LDADD = test/faults/libworkload.la $(HARNESS_LIBS) -ldl
test_faults_shortages_SOURCES = test/faults/failing.c test/faults/failing.h test/faults/shortages.c

TESTS += test/faults/memcheck.sh test/faults/shm.sh test/faults/tcp.sh

# The full versions. The multiplier lifts the time limit of each test above the soak's 20 minutes.
check-long: all test/faults/faults$(EXEEXT) test/faults/shortages$(EXEEXT)
	. test/env.sh && export DAPL_TEST_LONG=1 CK_TIMEOUT_MULTIPLIER=30 && \
		$(srcdir)/test/faults/shm.sh && $(srcdir)/test/faults/tcp.sh
endif
