# Not libfabric's own directory, where Open MPI would choose the provider without being asked.
fabricproviderdir = $(libdir)/dapl/libfabric

if HAVE_LIBFABRIC
fabricprovider_LTLIBRARIES = libfabric/libdat-fi.la
libfabric_libdat_fi_la_CFLAGS = $(LIBRARY_CFLAGS) $(LIBFABRIC_CFLAGS)
libfabric_libdat_fi_la_LDFLAGS = $(LIBRARY_LDFLAGS) -module -avoid-version
libfabric_libdat_fi_la_LIBADD = dat/libdat2.la $(LIBFABRIC_LIBS)
libfabric_libdat_fi_la_SOURCES = \
	libfabric/adapter.c \
	libfabric/arithmetic.c \
	libfabric/arithmetic.h \
	libfabric/atomic.c \
	libfabric/av.c \
	libfabric/base.h \
	libfabric/buffers.c \
	libfabric/buffers.h \
	libfabric/closing.c \
	libfabric/complete.h \
	libfabric/connect.c \
	libfabric/counter.c \
	libfabric/cq.c \
	libfabric/domain.c \
	libfabric/endpoint.c \
	libfabric/eq.c \
	libfabric/fetch.c \
	libfabric/info.c \
	libfabric/internal.h \
	libfabric/lock.c \
	libfabric/lock.h \
	libfabric/map.c \
	libfabric/map.h \
	libfabric/match.c \
	libfabric/match.h \
	libfabric/messages.c \
	libfabric/mr.c \
	libfabric/objects.h \
	libfabric/peer.c \
	libfabric/post.c \
	libfabric/post.h \
	libfabric/progress.c \
	libfabric/provider.c \
	libfabric/receive.c \
	libfabric/rma.c \
	libfabric/send.c \
	libfabric/settings.h \
	libfabric/survey.c \
	libfabric/target.c \
	libfabric/thread.c \
	libfabric/transfer.c \
	libfabric/wait.c \
	libfabric/wire.c \
	libfabric/wire.h

# Installing links the provider again, with the installed libdat2. Automake would leave out its own
# rule for install-fabricproviderLTLIBRARIES if that name stood here as a target.
install_fabricprovider = install-fabricproviderLTLIBRARIES
$(install_fabricprovider): install-libLTLIBRARIES
endif
