if HAVE_VERBS
lib_LTLIBRARIES += dapl/openib_scm/libdaploscm.la
dapl_openib_scm_libdaploscm_la_CFLAGS = $(LIBRARY_CFLAGS) $(VERBS_CFLAGS)
dapl_openib_scm_libdaploscm_la_LDFLAGS = $(LIBRARY_LDFLAGS) -version-info 2:0:0 \
	-Wl,--version-script=$(srcdir)/dapl/common/provider.map
dapl_openib_scm_libdaploscm_la_LIBADD = dapl/openib_common/libpath.la
EXTRA_dapl_openib_scm_libdaploscm_la_DEPENDENCIES = dapl/common/provider.map
dapl_openib_scm_libdaploscm_la_SOURCES = \
	dapl/openib_scm/conn.c \
	dapl/openib_scm/connect.c \
	dapl/openib_scm/listen.c \
	dapl/openib_scm/locate.c \
	dapl/openib_scm/manager.c \
	dapl/openib_scm/scm.h \
	dapl/openib_scm/socket.c \
	dapl/openib_scm/wire.h
endif
