lib_LTLIBRARIES += dapl/soft/libdaplsoft.la
dapl_soft_libdaplsoft_la_CFLAGS = $(LIBRARY_CFLAGS) $(ISAL_CFLAGS)
dapl_soft_libdaplsoft_la_LDFLAGS = $(PROVIDER_LINK)
dapl_soft_libdaplsoft_la_LIBADD = dapl/common/libcommon.la $(ISAL_LIBS)
EXTRA_dapl_soft_libdaplsoft_la_DEPENDENCIES = $(PROVIDER_MAP)
dapl_soft_libdaplsoft_la_SOURCES = \
	dapl/soft/apply.c \
	dapl/soft/conn.c \
	dapl/soft/connect.h \
	dapl/soft/dial.c \
	dapl/soft/engine.h \
	dapl/soft/listen.c \
	dapl/soft/maps.c \
	dapl/soft/maps.h \
	dapl/soft/memory.c \
	dapl/soft/message.h \
	dapl/soft/mpa.c \
	dapl/soft/mpa.h \
	dapl/soft/progress.c \
	dapl/soft/rdmap.c \
	dapl/soft/rdmap.h \
	dapl/soft/receive.c \
	dapl/soft/receive_short.h \
	dapl/soft/shm.h \
	dapl/soft/shm_bulk.c \
	dapl/soft/shm_bulk.h \
	dapl/soft/shm_connect.c \
	dapl/soft/shm_direct.c \
	dapl/soft/shm_layout.h \
	dapl/soft/shm_progress.c \
	dapl/soft/shm_ring.c \
	dapl/soft/shm_zone.c \
	dapl/soft/shm_zone.h \
	dapl/soft/sizes.h \
	dapl/soft/tcp.h \
	dapl/soft/tcp_connect.c \
	dapl/soft/tcp_health.c \
	dapl/soft/tcp_progress.c \
	dapl/soft/tcp_receive.c \
	dapl/soft/tcp_send.c \
	dapl/soft/transmit.c \
	dapl/soft/transport.c
