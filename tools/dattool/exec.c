/* SPDX-License-Identifier: BSD-2-Clause */
/* The command exec: runs an MPI launcher with the variables that put its job on DAT. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tools/dattool/commands.h"
#include "tools/dattool/key.h"
#include "tools/dattool/mpi.h"
#include "tools/dattool/output.h"
#include "tools/dattool/survey.h"
#include "tools/lib/argument.h"

/* As from a shell. */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

/* An MPI library would only say that it found no provider. */
static bool check_ia(const char *name)
{
	struct dat_catalog catalog;
	json_t *conf = load_conf(&catalog, dat_conf_path()), *ias = survey(&catalog, name), *ia;
	bool opens = find_open(ias, name) != NULL;
	size_t index;

	if (json_array_size(ias) == 0) {
		print_notice("no IA is named \"%s\"", name);
	} else if (!opens) {
		json_array_foreach (ias, index, ia)
			print_notice("cannot open \"%s\": %s", name, text_of(ia, "cause"));
	}
	json_decref(ias);
	json_decref(conf);
	dat_catalog_free(&catalog);
	return opens || fail("'dattool list' shows the IAs that open");
}

/* For the eval of a POSIX shell. */
static void print_variables(json_t *set)
{
	const char *name;
	json_t *unused;

	json_object_foreach (set, name, unused) {
		printf("export %s='", name);
		for (const char *next = getenv(name); next && *next; next++) {
			if (*next == '\'')
				fputs("'\\''", stdout);
			else
				putchar(*next);
		}
		puts("'");
	}
}

/* A rank holds a descriptor for each connection, and the usual soft limit is only 1024. */
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

static int run(char *const command[])
{
	int error;

	raise_descriptor_limit();
	execvp(command[0], command);
	error = errno;
	failure_record("cannot run %s: %s", command[0], strerror(error));
	failure_print();
	return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

int run_exec(int argc, char *argv[], const char *usage)
{
	static const struct option options[] = { { "help", no_argument, NULL, 'h' },
						 { "print", no_argument, NULL, 'p' },
						 { 0 } };
	const char *ia = NULL;
	bool print = false, ok;
	json_t *set;
	int option;

	/* The first word that is no option starts the command, whose options are its own. */
	while ((option = getopt_long(argc, argv, "+:hP:", options, NULL)) != -1) {
		switch (option) {
		case 'h':
			fputs(usage, stdout);
			return exit_status(true);
		case 'p':
			print = true;
			break;
		case 'P':
			ia = optarg;
			break;
		default:
			record_option_failure(option, argv);
			return usage_status("--help");
		}
	}
	if (optind == argc && !print) {
		failure_record("exec needs a command to run, or --print");
		return usage_status("--help");
	}
	set = json_object();
	ok = pass_on_key() && (!ia || check_ia(ia)) && set_mpi_variables(set, argv + optind, ia);
	if (getenv("DAPL_KEY_FILE"))
		put(set, "DAPL_KEY_FILE", json_true());
	if (ok && print)
		print_variables(set);
	json_decref(set);
	return ok && !print ? run(argv + optind) : exit_status(ok);
}
