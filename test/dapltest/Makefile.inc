bin_PROGRAMS += test/dapltest/dapltest
test_dapltest_dapltest_CFLAGS = $(AM_CFLAGS) $(JANSSON_CFLAGS)
test_dapltest_dapltest_LDADD = $(TOOL_LIBS) $(JANSSON_LIBS)
test_dapltest_dapltest_SOURCES = \
	test/dapltest/cluster.c \
	test/dapltest/cluster.h \
	test/dapltest/coordinator.c \
	test/dapltest/functional.c \
	test/dapltest/functional.h \
	test/dapltest/json.c \
	test/dapltest/json.h \
	test/dapltest/lane.c \
	test/dapltest/lane.h \
	test/dapltest/launcher.c \
	test/dapltest/launcher.h \
	test/dapltest/limit.c \
	test/dapltest/main.c \
	test/dapltest/matrix.c \
	test/dapltest/matrix.h \
	test/dapltest/matrix_print.c \
	test/dapltest/object_cases.c \
	test/dapltest/object_set.c \
	test/dapltest/object_set.h \
	test/dapltest/operands.c \
	test/dapltest/options.c \
	test/dapltest/options.h \
	test/dapltest/performance.c \
	test/dapltest/query_cases.c \
	test/dapltest/script.c \
	test/dapltest/server.c \
	test/dapltest/server.h \
	test/dapltest/tests.h \
	test/dapltest/transaction.c \
	test/dapltest/usage.c
dist_man_MANS += man/dapltest.1

dapltest_tests = \
	test/dapltest/tests/cluster.sh \
	test/dapltest/tests/failures.sh \
	test/dapltest/tests/performance.sh \
	test/dapltest/tests/stock.sh
TESTS += $(dapltest_tests)
EXTRA_DIST += $(dapltest_tests)
