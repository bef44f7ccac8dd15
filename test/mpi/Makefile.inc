EXTRA_DIST += \
	test/mpi/cases.c \
	test/mpi/cases.sh \
	test/mpi/check.c \
	test/mpi/expect.h \
	test/mpi/jobs.sh \
	test/mpi/lab.sh \
	test/mpi/melt.lammps \
	test/mpi/run
CLEANFILES += test/mpi/check

# MPI programs are built on demand by Open MPI's own compiler, which configure does not look for.
test/mpi/check: test/mpi/check.c test/mpi/expect.h
	$(AM_V_GEN)$(MKDIR_P) $(@D) && mpicc.openmpi -std=c11 -D_GNU_SOURCE -I$(top_srcdir) -O2 -g \
		$(WARNING_CFLAGS) -o $@ $(srcdir)/test/mpi/check.c

.PHONY: check-mpi check-mpi-cases
check-mpi: all test/mpi/check test/libfabric/suite
	. test/env.sh && $(abs_top_srcdir)/test/mpi/run
	. test/env.sh && $(abs_top_srcdir)/test/mpi/cases.sh

# Under another MPI: make check-mpi-cases MPIEXEC=/path/to/mpiexec
check-mpi-cases: all
	. test/env.sh && $(abs_top_srcdir)/test/mpi/cases.sh
