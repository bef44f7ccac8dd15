check_PROGRAMS += test/dattool/garbled_records test/dattool/old_kernel test/dattool/refuse_copy \
	test/dattool/strict_filter

check_LTLIBRARIES += test/dattool/crashing.la
test_dattool_crashing_la_LDFLAGS = -module -avoid-version -rpath /nowhere

dattool_tests = \
	test/dattool/adapters.sh \
	test/dattool/config.sh \
	test/dattool/default.sh \
	test/dattool/doctor.sh \
	test/dattool/multipath.sh \
	test/dattool/exec.sh \
	test/dattool/network.sh \
	test/dattool/old_kernel.sh \
	test/dattool/processes.sh \
	test/dattool/tracepoints.sh
TESTS += $(dattool_tests)
EXTRA_DIST += $(dattool_tests) test/dattool/common.sh test/dattool/filter.h test/dattool/lab.sh
