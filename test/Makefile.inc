# Tests run against the libraries of the build tree. ". test/env.sh" does the same for a shell.
AM_TESTS_ENVIRONMENT = . $(abs_builddir)/test/env.sh;
TEST_EXTENSIONS = .sh
TESTS += test/layers.sh
EXTRA_DIST += test/layers.sh test/lib.sh

noinst_DATA = test/env.sh test/dat.conf
CLEANFILES += test/env.sh test/dat.conf

test/env.sh: Makefile
	$(AM_V_GEN)$(MKDIR_P) test && printf 'export %s\n' \
		"top_srcdir='$(abs_top_srcdir)'" \
		"top_builddir='$(abs_top_builddir)'" \
		'DAT_OVERRIDE="$$top_builddir/test/dat.conf"' \
		'LD_LIBRARY_PATH="$$top_builddir/dat/.libs:$$top_builddir/dapl/soft/.libs:$$top_builddir/dapl/openib_cma/.libs:$$top_builddir/dapl/openib_scm/.libs:$$top_builddir/dapl/openib_ucm/.libs$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}"' \
		>$@

# The shipped file with a full path, so that a verbs provider that was not built is not replaced
# by the system's.
test/dat.conf: dat.conf Makefile
	$(AM_V_GEN)$(MKDIR_P) test && \
		sed -e 's|libdaplofa.so.2|"$(abs_top_builddir)/dapl/openib_cma/.libs/&"|' \
		-e 's|libdaploscm.so.2|"$(abs_top_builddir)/dapl/openib_scm/.libs/&"|' \
		-e 's|libdaploucm.so.2|"$(abs_top_builddir)/dapl/openib_ucm/.libs/&"|' \
		$(srcdir)/dat.conf >$@
