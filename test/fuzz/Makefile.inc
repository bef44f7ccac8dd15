# docs/fuzzing.md describes these.
FUZZ_CC = clang
FUZZERS = conf message fabric iwarp shm roce_packet roce $(VERBS_FUZZERS)
if HAVE_VERBS
VERBS_FUZZERS = cm
endif
FUZZ_SECONDS = 10

EXTRA_DIST += \
	test/fuzz/cm.c \
	test/fuzz/conf.c \
	test/fuzz/fabric.c \
	test/fuzz/failure.c \
	test/fuzz/fuzz.h \
	test/fuzz/fuzz.mk \
	test/fuzz/iwarp.c \
	test/fuzz/memory.c \
	test/fuzz/memory.h \
	test/fuzz/message.c \
	test/fuzz/roce.c \
	test/fuzz/roce_packet.c \
	test/fuzz/run \
	test/fuzz/script.c \
	test/fuzz/script.h \
	test/fuzz/seeds \
	test/fuzz/shm.c

.PHONY: fuzzers fuzz
fuzzers: dat/libdat2.la test/env.sh test/dat.conf
	@$(MKDIR_P) test/fuzz/out
	@$(MAKE) --no-print-directory -C test/fuzz/out -f $(abs_top_srcdir)/test/fuzz/fuzz.mk \
		top_srcdir='$(abs_top_srcdir)' top_builddir='$(abs_top_builddir)' \
		VERBS_FUZZERS='$(VERBS_FUZZERS)' \
		FUZZ_CC='$(FUZZ_CC)' CHECK_LIBS='$(CHECK_LIBS)' ISAL_LIBS='$(ISAL_LIBS)' \
		INCLUDES='-I$(abs_top_srcdir)/dat/include -I$(abs_top_srcdir) -I$(abs_top_builddir) -D_GNU_SOURCE $(DEFS) $(CHECK_CFLAGS) $(ISAL_CFLAGS)' \
		UTIL='$(dapl_util_libutil_la_SOURCES)' \
		PROVIDER='$(dapl_util_libutil_la_SOURCES) $(dapl_common_libcommon_la_SOURCES) $(dapl_soft_libdaplsoft_la_SOURCES) dapl/tls/absent.c' \
		HARNESS='$(test_api_libharness_la_SOURCES)'

fuzz: fuzzers
	@$(AM_TESTS_ENVIRONMENT) $(top_srcdir)/test/fuzz/run $(FUZZ_SECONDS) $(FUZZERS)

clean-local:
	rm -rf test/fuzz/out
