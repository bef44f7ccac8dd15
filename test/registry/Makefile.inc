# -rpath makes it a shared library, though it is never installed.
check_LTLIBRARIES += test/registry/libdatstub.la
test_registry_libdatstub_la_LDFLAGS = -rpath /nowhere -version-info 2:0:0
test_registry_libdatstub_la_SOURCES = test/registry/stub.c test/registry/stub.h

check_PROGRAMS += test/registry/probe
test_registry_probe_LDADD = -ldl

TESTS += test/registry/loading.sh
EXTRA_DIST += test/registry/loading.sh

if HAVE_CHECK
check_PROGRAMS += test/registry/registry
TESTS += test/registry/registry
test_registry_registry_CFLAGS = $(HARNESS_CFLAGS)
test_registry_registry_LDADD = dat/libdatconf.la $(HARNESS_LIBS)
test_registry_registry_SOURCES = \
	test/registry/forwarding.c \
	test/registry/grammar.c \
	test/registry/main.c \
	test/registry/opening.c
endif
