# What dtest and dapltest share. A program that links it needs TOOL_LIBS.
TOOL_LIBS = test/support/libsupport.la dat/libdat2.la

noinst_LTLIBRARIES += test/support/libsupport.la
test_support_libsupport_la_SOURCES = \
	test/support/adapter.c \
	test/support/adapter.h \
	test/support/argument.c \
	test/support/argument.h \
	test/support/channel.c \
	test/support/channel.h \
	test/support/connection.c \
	test/support/connection.h \
	test/support/histogram.c \
	test/support/histogram.h \
	test/support/message.c \
	test/support/message.h \
	test/support/meter.c \
	test/support/meter.h \
	test/support/pattern.c \
	test/support/pattern.h \
	test/support/process.c \
	test/support/process.h \
	test/support/report.c \
	test/support/report.h \
	test/support/round.c \
	test/support/round.h \
	test/support/transfer.c

EXTRA_DIST += test/support/tests/tools.sh

# Without -rpath, libtool would make a static library of it.
check_LTLIBRARIES += test/support/tests/damage.la
test_support_tests_damage_la_LDFLAGS = -module -avoid-version -rpath $(libdir)
test_support_tests_damage_la_LIBADD = -ldl

if HAVE_CHECK
check_PROGRAMS += test/support/tests/units
TESTS += test/support/tests/units
test_support_tests_units_CFLAGS = $(AM_CFLAGS) $(CHECK_CFLAGS)
test_support_tests_units_LDADD = $(TOOL_LIBS) $(CHECK_LIBS)
test_support_tests_units_SOURCES = \
	test/dapltest/launcher.c \
	test/dapltest/matrix.c \
	test/support/tests/units.c
endif
