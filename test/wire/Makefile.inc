if HAVE_CHECK
check_PROGRAMS += test/wire/suite
TESTS += test/wire/suite
test_wire_suite_CFLAGS = $(HARNESS_CFLAGS)
test_wire_suite_LDADD = dapl/util/libutil.la $(HARNESS_LIBS)
test_wire_suite_SOURCES = \
	dapl/soft/core/maps.c \
	dapl/soft/shm/bulk.c \
	test/faults/system.c \
	test/wire/bulk_copy.c \
	test/wire/extensions.c \
	test/wire/handshake.c \
	test/wire/iwarp_peer.c \
	test/wire/iwarp_peer.h \
	test/wire/main.c \
	test/wire/offers.c \
	test/wire/parts.c \
	test/wire/rig.c \
	test/wire/rig.h \
	test/wire/segment.c \
	test/wire/segment.h \
	test/wire/segments.c \
	test/wire/shm_handshake.c \
	test/wire/shm_peer.c \
	test/wire/shm_peer.h \
	test/wire/terminate.c
endif
