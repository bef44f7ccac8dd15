if HAVE_VERBS
noinst_LTLIBRARIES += dapl/openib_common/libverbs.la
dapl_openib_common_libverbs_la_CFLAGS = $(LIBRARY_CFLAGS) $(VERBS_CFLAGS) $(MLX5_CFLAGS)
dapl_openib_common_libverbs_la_LIBADD = dapl/common/libcommon.la $(VERBS_LIBS) $(MLX5_LIBS)
dapl_openib_common_libverbs_la_SOURCES = \
	dapl/openib_common/adapter.c \
	dapl/openib_common/attributes.c \
	dapl/openib_common/complete.c \
	dapl/openib_common/conn.c \
	dapl/openib_common/conn.h \
	dapl/openib_common/cq.c \
	dapl/openib_common/datagram.c \
	dapl/openib_common/devices.c \
	dapl/openib_common/drivers.c \
	dapl/openib_common/events.c \
	dapl/openib_common/memory.c \
	dapl/openib_common/post.c \
	dapl/openib_common/qp.c \
	dapl/openib_common/qp_size.c \
	dapl/openib_common/srq.c \
	dapl/openib_common/transport.c \
	dapl/openib_common/verbs.h \
	dapl/openib_common/window.c

# The same, for the connection managers that do without rdma_cm.
noinst_LTLIBRARIES += dapl/openib_common/libpath.la
dapl_openib_common_libpath_la_CFLAGS = $(LIBRARY_CFLAGS) $(VERBS_CFLAGS)
dapl_openib_common_libpath_la_LIBADD = dapl/openib_common/libverbs.la
dapl_openib_common_libpath_la_SOURCES = \
	dapl/openib_common/cm_message.c \
	dapl/openib_common/cm_message.h \
	dapl/openib_common/path.c \
	dapl/openib_common/path.h \
	dapl/openib_common/port.c
endif
