EXTRA_DIST += \
	bench/verbs-instructions \
	test/lab/common.sh \
	test/lab/guest-init \
	test/lab/prepare-kernel \
	test/lab/run \
	test/lab/rxe.sh \
	test/lab/scm.sh \
	test/lab/siw-host.sh \
	test/lab/siw.sh \
	test/lab/ucm.sh \
	test/lab/verbs-lab
CLEANFILES += test/lab/rxe.log test/lab/scm.log test/lab/siw.log test/lab/ucm.log

if HAVE_VERBS
check_PROGRAMS += bench/verbs_instructions
bench_verbs_instructions_LDADD = dat/libdat2.la

# The shim again, to preload into other programs.
check_LTLIBRARIES += test/lab/shim.la
test_lab_shim_la_CFLAGS = $(AM_CFLAGS) $(VERBS_CFLAGS) $(RDMACM_CFLAGS)
test_lab_shim_la_LDFLAGS = -module -avoid-version -rpath /nowhere
test_lab_shim_la_LIBADD = $(VERBS_LIBS) -ldl
test_lab_shim_la_SOURCES = test/lab/shim.c test/lab/shim.h test/lab/shim_loss.c

if HAVE_CHECK
check_PROGRAMS += test/lab/lab
test_lab_lab_CFLAGS = $(HARNESS_CFLAGS) $(VERBS_CFLAGS) $(RDMACM_CFLAGS)
# The providers find the functions of shim.c before those of rdma-core.
test_lab_lab_LDFLAGS = -export-dynamic
test_lab_lab_LDADD = $(HARNESS_LIBS) $(VERBS_LIBS) -ldl
test_lab_lab_SOURCES = \
	test/lab/adapters.c \
	test/lab/devices.c \
	test/lab/infiniband.c \
	test/lab/lab.h \
	test/lab/limits.c \
	test/lab/main.c \
	test/lab/naming.c \
	test/lab/reference.c \
	test/lab/scm_wire.c \
	test/lab/shim.c \
	test/lab/shim.h \
	test/lab/shim_loss.c \
	test/lab/ucm.c \
	test/lab/ucm_wire.c
endif
endif

# The tests that need a kernel verbs device, in emulated machines.
.PHONY: check-lab bench-verbs
check-lab: all test/api/suite test/api/replaced_malloc test/dat12/dat12 test/lab/lab \
	test/lab/shim.la test/libfabric/suite test/mpi/check
	. test/env.sh && $(abs_top_srcdir)/test/lab/run

bench-verbs: all bench/verbs_instructions
	. test/env.sh && $(abs_top_srcdir)/bench/verbs-instructions
