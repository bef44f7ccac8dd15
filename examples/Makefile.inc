# Each is built with the public headers alone, as its readers would build it.
EXAMPLE_CPPFLAGS = -I$(top_srcdir)/dat/include
EXAMPLES = examples/send_receive examples/one_sided examples/epoll_cno
check_PROGRAMS += $(EXAMPLES)

examples_send_receive_CPPFLAGS = $(EXAMPLE_CPPFLAGS)
examples_send_receive_LDADD = dat/libdat2.la
examples_one_sided_CPPFLAGS = $(EXAMPLE_CPPFLAGS)
examples_one_sided_LDADD = dat/libdat2.la
examples_epoll_cno_CPPFLAGS = $(EXAMPLE_CPPFLAGS)
examples_epoll_cno_LDADD = dat/libdat2.la

exampledir = $(docdir)/examples
example_DATA = examples/send_receive.c examples/one_sided.c examples/epoll_cno.c

TESTS += examples/run.sh
EXTRA_DIST += examples/run.sh
