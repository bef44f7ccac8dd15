noinst_PROGRAMS += bench/floor
bench_floor_SOURCES = bench/floor.c

EXTRA_DIST += bench/run bench/benchmark.py bench/goals.py bench/probes.py
