if HAVE_CHECK
check_PROGRAMS += test/progress/suite
TESTS += test/progress/suite
test_progress_suite_CFLAGS = $(HARNESS_CFLAGS) -Dclock_gettime=fake_clock_gettime
test_progress_suite_LDADD = dapl/util/libutil.la $(HARNESS_LIBS)
test_progress_suite_SOURCES = \
	dapl/soft/core/progress.c \
	test/progress/bursts.c \
	test/progress/fakes.c \
	test/progress/fakes.h \
	test/progress/lease.c \
	test/progress/lock.c
endif
