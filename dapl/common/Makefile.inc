noinst_LTLIBRARIES += dapl/common/libcommon.la
dapl_common_libcommon_la_CFLAGS = $(LIBRARY_CFLAGS)
dapl_common_libcommon_la_LIBADD = dapl/util/libutil.la dat/libdat2.la
dapl_common_libcommon_la_SOURCES = \
	dapl/common/agent.c \
	dapl/common/api.h \
	dapl/common/cno.c \
	dapl/common/complete.c \
	dapl/common/conn.c \
	dapl/common/connect.c \
	dapl/common/counters.c \
	dapl/common/cr.c \
	dapl/common/dequeue.c \
	dapl/common/ep.c \
	dapl/common/evd.c \
	dapl/common/evd.h \
	dapl/common/exit.c \
	dapl/common/extension.c \
	dapl/common/group.c \
	dapl/common/group.h \
	dapl/common/handle.c \
	dapl/common/handle.h \
	dapl/common/ia.c \
	dapl/common/ia_attr.c \
	dapl/common/internal.h \
	dapl/common/keys.c \
	dapl/common/keys.h \
	dapl/common/lmr.c \
	dapl/common/membership.h \
	dapl/common/objects.h \
	dapl/common/pool.c \
	dapl/common/pool.h \
	dapl/common/post.c \
	dapl/common/post.h \
	dapl/common/provider.c \
	dapl/common/provider.h \
	dapl/common/pz.c \
	dapl/common/record.c \
	dapl/common/record.h \
	dapl/common/revoke.c \
	dapl/common/rmr.c \
	dapl/common/sp.c \
	dapl/common/srq.c \
	dapl/common/stubs.c \
	dapl/common/trace.h \
	dapl/common/transport.h \
	dapl/common/transport_objects.h \
	dapl/common/wait.c \
	dapl/common/wait.h

# A provider takes the registry's symbols from whichever registry loads it, so it links none.
PROVIDER_MAP = $(top_srcdir)/dapl/common/provider.map
PROVIDER_LINK = $(LIBRARY_LDFLAGS) -version-info 2:0:0 -Wl,--version-script=$(PROVIDER_MAP)
EXTRA_DIST += dapl/common/provider.map
