bin_PROGRAMS += test/dtest/dtest
test_dtest_dtest_SOURCES = test/dtest/dtest.c
test_dtest_dtest_LDADD = $(TOOL_LIBS)
dist_man_MANS += man/dtest.1
