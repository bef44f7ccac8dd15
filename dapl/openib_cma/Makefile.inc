if HAVE_VERBS
lib_LTLIBRARIES += dapl/openib_cma/libdaplofa.la
dapl_openib_cma_libdaplofa_la_CFLAGS = $(LIBRARY_CFLAGS) $(VERBS_CFLAGS) $(RDMACM_CFLAGS)
dapl_openib_cma_libdaplofa_la_LDFLAGS = $(LIBRARY_LDFLAGS) -version-info 2:0:0 \
	-Wl,--version-script=$(srcdir)/dapl/common/provider.map
dapl_openib_cma_libdaplofa_la_LIBADD = dapl/openib_common/libverbs.la $(RDMACM_LIBS)
EXTRA_dapl_openib_cma_libdaplofa_la_DEPENDENCIES = dapl/common/provider.map
dapl_openib_cma_libdaplofa_la_SOURCES = \
	dapl/openib_cma/abandon.c \
	dapl/openib_cma/cma.h \
	dapl/openib_cma/conn.c \
	dapl/openib_cma/connect.c \
	dapl/openib_cma/datagram.c \
	dapl/openib_cma/listen.c \
	dapl/openib_cma/locate.c \
	dapl/openib_cma/manager.c
endif
