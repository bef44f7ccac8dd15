/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads a script file: the words of a command line, with comments from a word that starts in #. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/dapltest/options.h"

#define SCRIPT_MAX 65536
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static bool read_text(const char *path, char *text)
{
	FILE *file = fopen(path, "r");

	if (!file)
		return fail("%s", strerror(errno));

	size_t size = fread(text, 1, SCRIPT_MAX + 1, file);
	int error = ferror(file) ? errno : 0;

	fclose(file);
	if (error)
		return fail("%s", strerror(error));
	if (size > SCRIPT_MAX)
		return fail("longer than the limit of %d bytes", SCRIPT_MAX);
	return strlen(text) == size || fail("not a text file");
}

static void split_line(struct script *script, char *line)
{
	char *word;

	while ((word = strsep(&line, " \t\r")) && word[0] != '#')
		if (word[0] && strcmp(word, "\\") != 0)
			script->argv[script->argc++] = word;
}

bool script_load(struct script *script, const char *path, char *program)
{
	char *line;

	/* Besides the words there are the program's name and a final NULL. */
	*script = (struct script){ .text = calloc(SCRIPT_MAX + 2, 1),
				   .argv = calloc(SCRIPT_MAX / 2 + 2, sizeof(char *)) };
	if (!script->text || !script->argv)
		return fail("out of memory");
	if (!read_text(path, script->text))
		return fail_in("script file '%s'", path);

	char *rest = script->text;

	if (!strncmp(rest, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		rest += strlen(BYTE_ORDER_MARK);
	script->argv[script->argc++] = program;
	while ((line = strsep(&rest, "\n")))
		split_line(script, line);
	return script->argc > 1 || fail("script file '%s' holds no arguments", path);
}

void script_free(struct script *script)
{
	free(script->argv);
	free(script->text);
}
