if HAVE_VERBS
lib_LTLIBRARIES += dapl/openib_scm/libdaploscm.la
dapl_openib_scm_libdaploscm_la_CFLAGS = $(LIBRARY_CFLAGS) $(VERBS_CFLAGS)
dapl_openib_scm_libdaploscm_la_LDFLAGS = $(PROVIDER_LINK)
dapl_openib_scm_libdaploscm_la_LIBADD = dapl/openib_common/libpath.la
EXTRA_dapl_openib_scm_libdaploscm_la_DEPENDENCIES = $(PROVIDER_MAP)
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
