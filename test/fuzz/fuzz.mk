# SPDX-License-Identifier: BSD-2-Clause
# Builds the fuzzers, and a provider for them, with clang whatever the main build uses.
# "make fuzz" runs this in test/fuzz/out of the build directory, and sets the other variables.
vpath %.c $(top_srcdir)

SANITIZERS = -fsanitize=address,undefined -fno-sanitize-recover=all
COVERAGE = -fsanitize=fuzzer-no-link
FLAGS = -std=c11 -pthread -g -O1 -fPIC -fno-omit-frame-pointer $(SANITIZERS) $(INCLUDES) -MMD

objects = $(patsubst %.c,%.o,$(filter %.c,$(1)))
SCRIPT = test/fuzz/script.o test/fuzz/failure.o test/fuzz/memory.o test/wire/segment.o $(call objects,$(HARNESS))

ROCE_CODEC = dapl/soft/roce/icrc.o dapl/soft/roce/mad.o dapl/soft/roce/packet.o

all: conf message fabric iwarp shm roce_packet roce $(VERBS_FUZZERS)

cm: test/fuzz/cm.o dapl/openib_common/cm_message.o
conf: test/fuzz/conf.o dat/conf_parser.o
message: test/fuzz/message.o tools/lib/message.o tools/lib/report.o
fabric: test/fuzz/fabric.o libfabric/wire.o
iwarp: test/fuzz/iwarp.o test/wire/iwarp_peer.o $(SCRIPT) libdaplsoft.so.2 libdat2.so.2
shm: test/fuzz/shm.o test/wire/shm_peer.o $(SCRIPT) libdaplsoft.so.2 libdat2.so.2
roce_packet: test/fuzz/roce_packet.o $(ROCE_CODEC) $(call objects,$(UTIL))
roce: test/fuzz/roce.o test/fuzz/failure.o test/roce/wire_peer.o $(ROCE_CODEC) $(call objects,$(HARNESS)) \
	libdaplsoft.so.2 libdat2.so.2
roce_packet: LIBRARIES = $(ISAL_LIBS)
iwarp shm roce: LIBRARIES = $(CHECK_LIBS) $(ISAL_LIBS) -Wl,--wrap=_ck_assert_failed,--disable-new-dtags,-rpath,'$$ORIGIN'

cm conf message fabric iwarp shm roce_packet roce:
	@echo "  CCLD     test/fuzz/out/$@"
	@$(FUZZ_CC) $(FLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBRARIES)

libdaplsoft.so.2: $(call objects,$(PROVIDER))
	@$(FUZZ_CC) $(FLAGS) -shared -Wl,-soname,$@ -o $@ $^ $(ISAL_LIBS)

# The registry loads the provider that lies beside it.
libdat2.so.2: $(top_builddir)/dat/.libs/libdat2.so.2
	@cp -f $< $@

# The peers and the harness are not what the search is about.
test/wire/%.o test/roce/%.o test/api/%.o: COVERAGE =

%.o: %.c
	@mkdir -p $(@D)
	@$(FUZZ_CC) $(FLAGS) $(COVERAGE) -c -o $@ $<

-include $(wildcard */*.d */*/*.d */*/*/*.d)
