# One make for the whole tree: each directory adds to these lists in its Makefile.inc.
ACLOCAL_AMFLAGS = -I m4

# Our headers come first, so that an installed libdapl-dev is never picked up.
AM_CPPFLAGS = -I$(top_srcdir)/dat/include -I$(top_srcdir) -D_GNU_SOURCE \
	-include dapl/util/compat.h
AM_CFLAGS = -std=c11 -pthread $(WARNING_CFLAGS)

# Packing neighbouring stores into vectors makes the data path longer. Without the alignment, a change
# to unrelated code moves the shortest latencies by a tenth.
LIBRARY_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden -fno-tree-slp-vectorize -falign-functions=64
# Handles and threads outlive dlclose, so no library is ever unloaded.
LIBRARY_LDFLAGS = -pthread -Wl,-z,nodelete

lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
dist_man_MANS =
TESTS =
CLEANFILES =
EXTRA_DIST = autogen.sh CONTRIBUTING.md docs scripts .ci .clang-format .clang-tidy

include dat/Makefile.inc

include dapl/util/Makefile.inc

include dapl/tls/Makefile.inc

include dapl/common/Makefile.inc

include dapl/soft/Makefile.inc

include dapl/openib_common/Makefile.inc

include dapl/openib_cma/Makefile.inc

include dapl/openib_scm/Makefile.inc

include dapl/openib_ucm/Makefile.inc

include libfabric/Makefile.inc

include test/Makefile.inc

include test/api/Makefile.inc

include test/faults/Makefile.inc

include test/libfabric/Makefile.inc

include test/mpi/Makefile.inc

include test/registry/Makefile.inc

include test/abi/Makefile.inc

include test/dat12/Makefile.inc

include test/stock/Makefile.inc

include tools/lib/Makefile.inc

include test/tools/Makefile.inc

include test/dtest/Makefile.inc

include test/dapltest/Makefile.inc

include test/transport/Makefile.inc

include test/progress/Makefile.inc

include tools/dattool/Makefile.inc

include test/dattool/Makefile.inc

include test/packages/Makefile.inc

include examples/Makefile.inc

include man/Makefile.inc

include test/lab/Makefile.inc

include bench/Makefile.inc

include test/wire/Makefile.inc

include test/encryption/Makefile.inc

include test/roce/Makefile.inc

include test/fuzz/Makefile.inc

# Line coverage of the tests, from a build of its own. Fails if a part is under 90%.
coverage:
	$(srcdir)/scripts/coverage $(abs_builddir)/coverage-build

.PHONY: check-encryption check-long check-roce coverage
