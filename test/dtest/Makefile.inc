bin_PROGRAMS += test/dtest/dtest
test_dtest_dtest_SOURCES = test/dtest/dtest.c
test_dtest_dtest_LDADD = $(TOOL_LIBS)
dist_man_MANS += man/dtest.1

dtest_tests = \
	test/dtest/tests/modes.sh \
	test/dtest/tests/ordinary_user.sh \
	test/dtest/tests/two_hosts.sh
TESTS += $(dtest_tests)
EXTRA_DIST += $(dtest_tests)
