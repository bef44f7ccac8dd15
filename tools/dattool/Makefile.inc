bin_PROGRAMS += tools/dattool/dattool
tools_dattool_dattool_CPPFLAGS = $(AM_CPPFLAGS) -DSYSCONFDIR='"$(sysconfdir)"' \
	-DLIBDIR='"$(libdir)"'
tools_dattool_dattool_CFLAGS = $(AM_CFLAGS) $(JANSSON_CFLAGS) $(MNL_CFLAGS)
tools_dattool_dattool_LDADD = dat/libdatconf.la dapl/util/libutil.la $(TOOL_LIBS) $(JANSSON_LIBS) \
	$(MNL_LIBS) -ldl
tools_dattool_dattool_SOURCES = \
	tools/dattool/child.c \
	tools/dattool/child.h \
	tools/dattool/commands.h \
	tools/dattool/config.c \
	tools/dattool/doctor.c \
	tools/dattool/doctor_entries.c \
	tools/dattool/doctor_multipath.c \
	tools/dattool/doctor_roce.c \
	tools/dattool/doctor_settings.c \
	tools/dattool/doctor_transfers.c \
	tools/dattool/env.c \
	tools/dattool/env.h \
	tools/dattool/exec.c \
	tools/dattool/fabric.c \
	tools/dattool/fabric.h \
	tools/dattool/findings.h \
	tools/dattool/help.c \
	tools/dattool/help.h \
	tools/dattool/host.c \
	tools/dattool/host.h \
	tools/dattool/key.c \
	tools/dattool/key.h \
	tools/dattool/list.c \
	tools/dattool/main.c \
	tools/dattool/mpi.c \
	tools/dattool/mpi.h \
	tools/dattool/output.c \
	tools/dattool/output.h \
	tools/dattool/probe.c \
	tools/dattool/probe.h \
	tools/dattool/prometheus.c \
	tools/dattool/prometheus.h \
	tools/dattool/replace.c \
	tools/dattool/replace.h \
	tools/dattool/res.c \
	tools/dattool/route.c \
	tools/dattool/snapshot.c \
	tools/dattool/snapshot.h \
	tools/dattool/survey.c \
	tools/dattool/survey.h \
	tools/dattool/trials.c \
	tools/dattool/trials.h
dist_man_MANS += man/dattool.1

bashcompletiondir = $(datadir)/bash-completion/completions
dist_bashcompletion_DATA = tools/dattool/completion/dattool
