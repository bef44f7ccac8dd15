noinst_LTLIBRARIES += dapl/util/libutil.la
dapl_util_libutil_la_CFLAGS = $(LIBRARY_CFLAGS)
dapl_util_libutil_la_SOURCES = \
	dapl/util/address.c \
	dapl/util/address.h \
	dapl/util/base.h \
	dapl/util/cluster_key.c \
	dapl/util/cluster_key.h \
	dapl/util/compat.h \
	dapl/util/copy.h \
	dapl/util/default_address.c \
	dapl/util/default_address.h \
	dapl/util/list.h \
	dapl/util/listener.c \
	dapl/util/listener.h \
	dapl/util/lock.c \
	dapl/util/lock.h \
	dapl/util/log.c \
	dapl/util/log.h \
	dapl/util/mptcp.h \
	dapl/util/os.c \
	dapl/util/os.h \
	dapl/util/reactor.c \
	dapl/util/reactor.h \
	dapl/util/retry.h \
	dapl/util/settings.c \
	dapl/util/settings.h \
	dapl/util/socket.c \
	dapl/util/socket.h \
	dapl/util/timer.c \
	dapl/util/timer.h \
	dapl/util/tsan.h
