dat2includedir = $(includedir)/dat2
dat2include_HEADERS = \
	dat/include/dat2/dat.h \
	dat/include/dat2/dat_dapl_extensions.h \
	dat/include/dat2/dat_dapl_names.h \
	dat/include/dat2/dat_error.h \
	dat/include/dat2/dat_ib_collectives.h \
	dat/include/dat2/dat_ib_counters.h \
	dat/include/dat2/dat_ib_extensions.h \
	dat/include/dat2/dat_layouts.h \
	dat/include/dat2/dat_masks.h \
	dat/include/dat2/dat_platform_specific.h \
	dat/include/dat2/dat_redirection.h \
	dat/include/dat2/dat_registry.h \
	dat/include/dat2/dat_types.h \
	dat/include/dat2/dat_vendor_specific.h \
	dat/include/dat2/udat.h \
	dat/include/dat2/udat_config.h \
	dat/include/dat2/udat_redirection.h \
	dat/include/dat2/udat_vendor_specific.h

dat12includedir = $(includedir)/dat
dat12include_HEADERS = \
	dat/include/dat/dat.h \
	dat/include/dat/dat_error.h \
	dat/include/dat/dat_layouts.h \
	dat/include/dat/dat_platform_specific.h \
	dat/include/dat/dat_redirection.h \
	dat/include/dat/dat_registry.h \
	dat/include/dat/dat_vendor_specific.h \
	dat/include/dat/udat.h \
	dat/include/dat/udat_config.h \
	dat/include/dat/udat_redirection.h \
	dat/include/dat/udat_vendor_specific.h

# dat.conf and the providers that it names, for the registry and the tools. Only loader.c needs
# libdat2.
noinst_LTLIBRARIES += dat/libdatconf.la
dat_libdatconf_la_CPPFLAGS = $(AM_CPPFLAGS) -DSYSCONFDIR='"$(sysconfdir)"'
dat_libdatconf_la_CFLAGS = $(LIBRARY_CFLAGS)
dat_libdatconf_la_LIBADD = -ldl
dat_libdatconf_la_SOURCES = \
	dapl/util/address.c \
	dapl/util/default_address.c \
	dapl/util/log.c \
	dapl/util/settings.c \
	dat/catalog.c \
	dat/catalog.h \
	dat/conf_parser.c \
	dat/conf_parser.h \
	dat/loader.c \
	dat/loader.h

# -Bsymbolic-functions keeps its own calls from reaching libdat's functions of the same names.
lib_LTLIBRARIES += dat/libdat2.la
dat_libdat2_la_CFLAGS = $(LIBRARY_CFLAGS)
dat_libdat2_la_LDFLAGS = $(LIBRARY_LDFLAGS) -version-info 2:0:0 -Wl,-Bsymbolic-functions \
	-Wl,--version-script=$(srcdir)/dat/libdat2.map
dat_libdat2_la_LIBADD = dat/libdatconf.la
EXTRA_dat_libdat2_la_DEPENDENCIES = dat/libdat2.map
dat_libdat2_la_SOURCES = \
	dat/by_name.c \
	dat/by_name.h \
	dat/call_table.c \
	dat/forward.c \
	dat/handles.c \
	dat/handles.h \
	dat/private.h \
	dat/provider_hooks.h \
	dat/registry.c \
	dat/strerror.c

lib_LTLIBRARIES += dat/libdat.la
dat_libdat_la_CFLAGS = $(LIBRARY_CFLAGS)
dat_libdat_la_LDFLAGS = $(LIBRARY_LDFLAGS) -version-info 1:0:0 \
	-Wl,--version-script=$(srcdir)/dat/dat12/libdat.map
dat_libdat_la_LIBADD = dat/libdat2.la
EXTRA_dat_libdat_la_DEPENDENCIES = dat/dat12/libdat.map
dat_libdat_la_SOURCES = \
	dat/dat12/attributes.c \
	dat/dat12/calls.c \
	dat/dat12/transfer.c \
	dat/dat12/translate.h

EXTRA_DIST += dat/libdat2.map dat/dat12/libdat.map dat.conf
dist_man_MANS += man/dat.conf.5
pkgconfig_DATA = dat/dat.pc dat/dat2.pc

# The registry looks for providers beside itself first. These links make that work before it is
# installed, so that programs in the build tree do not load the system's providers.
all-local: link-providers
link-providers: dat/libdat2.la
	@ln -sf ../../dapl/soft/.libs/libdaplsoft.so.2 ../../dapl/openib_cma/.libs/libdaplofa.so.2 \
		../../dapl/openib_scm/.libs/libdaploscm.so.2 \
		../../dapl/openib_ucm/.libs/libdaploucm.so.2 dat/.libs/

# A site's dat.conf is never overwritten, and is removed only if it is still ours.
install-data-local: install-dat-conf
install-dat-conf:
	$(MKDIR_P) '$(DESTDIR)$(sysconfdir)'
	@if test -e '$(DESTDIR)$(sysconfdir)/dat.conf'; then \
		echo 'keeping $(DESTDIR)$(sysconfdir)/dat.conf'; \
	else \
		$(INSTALL_DATA) $(srcdir)/dat.conf '$(DESTDIR)$(sysconfdir)/dat.conf'; \
	fi

uninstall-local: uninstall-dat-conf
uninstall-dat-conf:
	if cmp -s $(srcdir)/dat.conf '$(DESTDIR)$(sysconfdir)/dat.conf'; then \
		rm -f '$(DESTDIR)$(sysconfdir)/dat.conf'; \
	fi
