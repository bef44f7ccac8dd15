/* SPDX-License-Identifier: BSD-2-Clause */
/* dattool's command line. */
#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/dattool/commands.h"
#include "tools/dattool/help.h"
#include "tools/dattool/output.h"
#include "tools/lib/argument.h"
#include "tools/lib/report.h"

#define DEFAULT_INTERVAL_MS 1000

static const struct option options[] = {
	{ "json", no_argument, NULL, 'j' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ "all", no_argument, NULL, 'a' },
	{ "pid", required_argument, NULL, 'p' },
	{ "watch", no_argument, NULL, 'w' },
	{ "interval", required_argument, NULL, 'i' },
	{ "count", required_argument, NULL, 'c' },
	{ "file", required_argument, NULL, 'f' },
	{ "line", required_argument, NULL, 'l' },
	{ "fallback", no_argument, NULL, 'b' },
	{ "threadsafe", no_argument, NULL, 't' },
	{ "prometheus", no_argument, NULL, 'm' },
	{ "peer", required_argument, NULL, 'e' },
	{ "qualifier", required_argument, NULL, 'q' },
	{ 0 },
};

static const struct command {
	const char *name, *action;
	int least_operands;
	const char *operands[OPERANDS_MAX]; /* their names */
	const char *options;		    /* beyond those that all take */
	bool (*run)(const struct request *request);
} commands[] = {
	{ "list", NULL, 0, { "IA" }, "a", run_list },
	{ "show", NULL, 1, { "IA" }, "", run_show },
	{ "route", NULL, 1, { "HOST" }, "", run_route },
	{ "res", NULL, 0, { NULL }, "p", run_res },
	{ "stat", NULL, 0, { NULL }, "pwicm", run_stat },
	{ "env", NULL, 0, { NULL }, "", run_env },
	{ "config", "add", 3, { "NAME", "LIBRARY", "PARAMETERS" }, "fbt", run_config_add },
	{ "config", "remove", 1, { "NAME" }, "fl", run_config_remove },
	{ "config", "check", 0, { NULL }, "f", run_config_check },
	{ "key", "create", 1, { "FILE" }, "", run_key_create },
	{ "doctor", NULL, 0, { "IA" }, "eq", run_doctor },
};

struct command_line {
	struct request request;
	bool given[COUNT_OF(options)];
	bool help, version;
};

static bool take_option(struct command_line *line, int option, char *argv[])
{
	struct request *request = &line->request;

	for (size_t i = 0; options[i].name; i++)
		line->given[i] |= options[i].val == option;
	switch (option) {
	case 'j':
		return request->json = true;
	case 'h':
		return line->help = true;
	case 'V':
		return line->version = true;
	case 'a':
		return request->all = true;
	case 'w':
		return request->watch = true;
	case 'm':
		return request->prometheus = true;
	case 'e':
		request->peer = optarg;
		return *optarg || fail("--peer needs a host");
	case 'q':
		return parse_u64("--qualifier", optarg, 1, UINT64_MAX, &request->qualifier);
	case 'b':
		return request->fallback = true;
	case 't':
		return request->thread_safe = true;
	case 'f':
		request->file = optarg;
		return *optarg || fail("--file needs a name");
	case 'p':
		return parse_u32("--pid", optarg, 1, INT32_MAX, &request->pid);
	case 'i':
		return parse_duration("--interval", optarg, &request->interval_ms);
	case 'c':
		return parse_u32("--count", optarg, 1, UINT32_MAX, &request->count);
	case 'l':
		return parse_u32("--line", optarg, 1, UINT32_MAX, &request->line);
	default:
		record_option_failure(option, argv);
		return false;
	}
}

static const struct command *find_command(int count, char *words[])
{
	bool lacks_action = false;

	for (size_t i = 0; count > 0 && i < COUNT_OF(commands); i++) {
		const struct command *command = &commands[i];

		if (strcmp(words[0], command->name) != 0)
			continue;
		if (!command->action || (count > 1 && !strcmp(words[1], command->action)))
			return command;
		lacks_action = true;
	}
	if (lacks_action)
		failure_record("%s needs %s", words[0],
			       strcmp(words[0], "key") ? "add, remove or check" : "create");
	else if (count > 0 && !strcmp(words[0], "exec"))
		failure_record("exec takes no option before it");
	else if (count > 0)
		failure_record("there is no command '%s'", words[0]);
	else
		failure_record("no command was given");
	return NULL;
}

static bool take_operands(struct command_line *line, const struct command *command, int count,
			  char *words[])
{
	const char *name = command->action ? command->action : command->name;
	int first = command->action ? 2 : 1;

	for (size_t i = 0; options[i].name; i++)
		if (line->given[i] && options[i].val != 'j' &&
		    !strchr(command->options, options[i].val))
			return fail("%s does not take --%s", name, options[i].name);
	if (count - first < command->least_operands)
		return fail("%s needs the operand %s", name, command->operands[count - first]);
	for (int i = 0; first + i < count; i++) {
		if (i == OPERANDS_MAX || !command->operands[i])
			return fail("unexpected operand '%s'", words[first + i]);
		line->request.operands[i] = words[first + i];
	}
	return true;
}

static bool options_agree(const struct command_line *line)
{
	for (size_t i = 0; line->request.prometheus && options[i].name; i++)
		if (line->given[i] && !strchr("mp", options[i].val))
			return fail("--prometheus excludes --%s", options[i].name);
	return line->request.peer || !line->request.qualifier || fail("--qualifier needs --peer");
}

/* A failure may quote dat.conf, whose text must not drive the terminal. */
static void mask_control_characters(void)
{
	char text[FAILURE_MAX];

	snprintf(text, sizeof(text), "%s", failure_text());
	for (char *at = text; *at; at++)
		if (iscntrl((unsigned char)*at))
			*at = '?';
	failure_clear();
	failure_record("%s", text);
}

/* Points to the command's own help, if a command is named. */
static int bad_usage(const char *word)
{
	char help_option[sizeof("doctor --help")] = "--help";

	if (word && help_of(word))
		snprintf(help_option, sizeof(help_option), "%.6s --help", word);
	return usage_status(help_option);
}

int main(int argc, char *argv[])
{
	struct command_line line = { .request.interval_ms = DEFAULT_INTERVAL_MS };
	const struct command *command;
	int option;

	output_init();
	if (argc > 1 && !strcmp(argv[1], "exec"))
		return run_exec(argc - 1, argv + 1, help_of("exec"));
	while ((option = getopt_long(argc, argv, ":jhV", options, NULL)) != -1)
		if (!take_option(&line, option, argv))
			return usage_status("--help");
	if (optind < argc && !strcmp(argv[optind], "help")) {
		line.help = true;
		optind++;
	}
	if (line.help) {
		const char *help = optind < argc ? help_of(argv[optind]) : NULL;

		fputs(help ? help : general_help, stdout);
		return exit_status(true);
	}
	if (line.version)
		return version_status("dattool");
	command = find_command(argc - optind, argv + optind);
	if (!command || !take_operands(&line, command, argc - optind, argv + optind) ||
	    !options_agree(&line))
		return bad_usage(argv[optind]);
	if (command->run(&line.request))
		return exit_status(true);
	mask_control_characters();
	return exit_status(false);
}
