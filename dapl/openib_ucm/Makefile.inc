if HAVE_VERBS
lib_LTLIBRARIES += dapl/openib_ucm/libdaploucm.la
dapl_openib_ucm_libdaploucm_la_CFLAGS = $(LIBRARY_CFLAGS) $(VERBS_CFLAGS)
dapl_openib_ucm_libdaploucm_la_LDFLAGS = $(PROVIDER_LINK)
dapl_openib_ucm_libdaploucm_la_LIBADD = dapl/openib_common/libpath.la
EXTRA_dapl_openib_ucm_libdaploucm_la_DEPENDENCIES = $(PROVIDER_MAP)
dapl_openib_ucm_libdaploucm_la_SOURCES = \
	dapl/openib_ucm/channel.c \
	dapl/openib_ucm/conn.c \
	dapl/openib_ucm/exit.c \
	dapl/openib_ucm/input.c \
	dapl/openib_ucm/keepalive.c \
	dapl/openib_ucm/listen.c \
	dapl/openib_ucm/manager.c \
	dapl/openib_ucm/session.c \
	dapl/openib_ucm/ucm.h
endif
