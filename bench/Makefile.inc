noinst_PROGRAMS += bench/floor
bench_floor_SOURCES = bench/floor.c
bench_floor_CFLAGS = $(AM_CFLAGS) $(ISAL_CFLAGS) $(OPENSSL_CFLAGS)
bench_floor_LDADD = $(ISAL_LIBS) $(OPENSSL_LIBS)
if HAVE_OPENSSL
bench_floor_CFLAGS += -DHAVE_OPENSSL
endif

noinst_PROGRAMS += bench/concurrency
bench_concurrency_SOURCES = bench/concurrency.c bench/require.h
bench_concurrency_LDADD = $(TOOL_LIBS)

noinst_PROGRAMS += bench/scaling
bench_scaling_SOURCES = bench/scaling.c bench/require.h
bench_scaling_LDADD = $(TOOL_LIBS)

noinst_PROGRAMS += bench/registration
bench_registration_SOURCES = bench/registration.c
bench_registration_LDADD = $(TOOL_LIBS)

CLEANFILES += bench/scratch/*

EXTRA_DIST += \
	bench/benchmark.py \
	bench/launchers.py \
	bench/mpi.c \
	bench/network.py \
	bench/overlap.c \
	bench/probes.py \
	bench/processes.py \
	bench/report.py \
	bench/row.py \
	bench/rows_applications.py \
	bench/rows_encryption.py \
	bench/rows_holdup.py \
	bench/rows_loopback.py \
	bench/rows_mpi.py \
	bench/rows_multipath.py \
	bench/rows_overlap.py \
	bench/rows_progress.py \
	bench/rows_registration.py \
	bench/rows_roce.py \
	bench/rows_shm.py \
	bench/rows_threads.py \
	bench/rows_veth.py \
	bench/run \
	bench/summary.py \
	bench/sweeps.py
