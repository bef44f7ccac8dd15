/* SPDX-License-Identifier: BSD-2-Clause */
/* The commands that edit and check dat.conf. An edit changes no byte outside its own lines. */
#include <stdio.h>
#include <string.h>

#include "tools/dattool/commands.h"
#include "tools/dattool/output.h"
#include "tools/dattool/probe.h"
#include "tools/dattool/replace.h"
#include "tools/dattool/survey.h"

#define DOS_END_OF_FILE '\x1A'

/* One pass over a text. */
struct scan {
	const char *name;
	uint32_t line; /* of the only entry of that name that counts, or 0 */
	const char *text;
	FILE *rest; /* if not NULL, gets the text between those entries */
	size_t copied;

	json_t *lines; /* where they start */
	unsigned int last_line;
	size_t faults;
	char last_fault[FAILURE_MAX];
};

static void scan_entry(void *context, const struct dat_conf_entry *entry)
{
	struct scan *scan = context;

	if (strcmp(entry->name, scan->name) != 0 ||
	    (scan->line && scan->line != entry->span.first_line))
		return;
	append(scan->lines, json_integer(entry->span.first_line));
	scan->last_line = entry->span.first_line;
	if (scan->rest)
		fwrite(scan->text + scan->copied, 1, entry->span.begin - scan->copied, scan->rest);
	scan->copied = entry->span.end;
}

static void scan_fault(void *context, const struct dat_conf_span *span, const char *cause)
{
	struct scan *scan = context;

	(void)span;
	scan->faults++;
	snprintf(scan->last_fault, sizeof(scan->last_fault), "%s", cause);
}

/* The caller frees scan->lines. */
static void scan_text(struct scan *scan, const char *text, size_t size)
{
	const struct dat_conf_visitor visitor = { scan_entry, scan_fault, scan };

	scan->text = text;
	scan->lines = json_array();
	dat_conf_parse(text, size, &visitor);
	if (scan->rest)
		fwrite(text + scan->copied, 1, size - scan->copied, scan->rest);
}

static void write_field(FILE *out, const char *text, bool always_quoted)
{
	bool plain = *text && !always_quoted;

	for (const char *at = text; *at; at++)
		plain &= *at > ' ' && *at < 0x7f && !strchr("\"#\\", *at);
	if (plain) {
		fputs(text, out);
		return;
	}
	fputc('"', out);
	for (; *text; text++)
		fprintf(out, strchr("\"\\", *text) ? "\\%c" : "%c", *text);
	fputc('"', out);
}

static const char *library_of(const char *word)
{
	if (!strcmp(word, "soft"))
		return SOFT_LIBRARY;
	if (!strcmp(word, "scm"))
		return SCM_LIBRARY;
	if (!strcmp(word, "ucm"))
		return UCM_LIBRARY;
	return strcmp(word, "verbs") == 0 ? VERBS_LIBRARY : word;
}

static void write_entry(FILE *out, const struct request *request, const char *line_end)
{
	write_field(out, request->operands[0], false);
	fprintf(out, " u2.0 %sthreadsafe default ", request->thread_safe ? "" : "non");
	write_field(out, library_of(request->operands[1]), false);
	fputs(" dapl.2.0 ", out);
	write_field(out, request->operands[2], true);
	fprintf(out, " \"\"%s", line_end);
}

static void write_with_entry(FILE *out, const struct request *request, const char *text,
			     size_t size)
{
	const char *line_end = memmem(text, size, "\r\n", 2) ? "\r\n" : "\n";
	size_t body = size - (size > 0 && text[size - 1] == DOS_END_OF_FILE);

	fwrite(text, 1, body, out);
	if (body > 0 && text[body - 1] != '\n' && text[body - 1] != '\r')
		fputs(line_end, out);
	write_entry(out, request, line_end);
	fwrite(text + body, 1, size - body, out);
}

/* The parser is the judge: the new text must have one more entry, and no new fault. */
static bool add_entry(const struct request *request, struct replacement *file, json_t *lines)
{
	struct scan before = { .name = request->operands[0] }, after = before;
	bool ok = false;

	scan_text(&before, file->old_text, file->old_size);
	write_with_entry(file->draft, request, file->old_text, file->old_size);
	fflush(file->draft);
	scan_text(&after, file->new_text, file->new_size);
	if (before.last_line && !request->fallback)
		failure_record("line %u has that name; remove it, or add a --fallback to it",
			       before.last_line);
	else if (after.last_line > before.last_line && after.faults == before.faults)
		ok = true;
	else if (after.faults > 0)
		failure_record("the entry would be ignored: %s", after.last_fault);
	else
		failure_record("the file ends in an unfinished line");
	append(lines, json_integer(after.last_line));
	json_decref(before.lines);
	json_decref(after.lines);
	return ok;
}

static bool remove_entries(const struct request *request, struct replacement *file, json_t *lines)
{
	struct scan scan = { .name = request->operands[0],
			     .line = request->line,
			     .rest = file->draft };

	scan_text(&scan, file->old_text, file->old_size);
	json_array_extend(lines, scan.lines);
	json_decref(scan.lines);
	if (scan.last_line)
		return true;
	if (request->line)
		return fail("no entry named '%s' starts at line %u", scan.name, request->line);
	return fail("no entry is named '%s'", scan.name);
}

static const char *path_of(const struct request *request)
{
	const char *path = request->file ? request->file : dat_conf_path();

	return path ? path : SYSCONFDIR "/dat.conf";
}

static void print_edit(const json_t *document)
{
	const json_t *line;
	size_t index;

	json_array_foreach (json_object_get(document, "lines"), index, line)
		print_line("%s:%" JSON_INTEGER_FORMAT ": %s %s", text_of(document, "file"),
			   json_integer_value(line), text_of(document, "action"),
			   text_of(document, "name"));
}

static bool edit(const struct request *request, const char *action,
		 bool (*change)(const struct request *, struct replacement *, json_t *lines))
{
	const char *path = path_of(request);
	json_t *lines = json_array();
	struct replacement file;
	bool ok = replacement_begin(&file, path) && change(request, &file, lines) &&
		  replacement_commit(&file);

	replacement_end(&file);
	if (ok)
		print_result(json_pack("{so ss so sO}", "file", text_value(path), "action", action,
				       "name", text_value(request->operands[0]), "lines", lines),
			     request->json, print_edit);
	json_decref(lines);
	return ok || fail_in("%s", path);
}

bool run_config_add(const struct request *request)
{
	const char *library = request->operands[1];

	for (size_t i = 0; i < OPERANDS_MAX; i++) {
		if (strpbrk(request->operands[i], "\r\n"))
			return fail("a field of dat.conf cannot hold a line end");
		if (dat_conf_has_no_break_space(request->operands[i]))
			return fail("'%.100s' holds a no-break space; type a plain one",
				    request->operands[i]);
	}
	if (!strcmp(library, library_of(library)) && !strchr(library, '/') &&
	    !strstr(library, ".so"))
		return fail("'%.100s' is not soft, verbs, scm, ucm or the file of a shared library",
			    library);
	return edit(request, "added", add_entry);
}

bool run_config_remove(const struct request *request)
{
	return edit(request, "removed", remove_entries);
}

static bool is_sound(const json_t *conf)
{
	return !*text_of(conf, "error") &&
	       json_array_size(json_object_get(conf, "bad_lines")) == 0 &&
	       json_array_size(json_object_get(conf, "suspect_lines")) == 0;
}

static void print_check(const json_t *conf)
{
	print_conf_faults(conf);
	if (is_sound(conf))
		print_line("%s: no bad lines; entries: %" JSON_INTEGER_FORMAT,
			   text_of(conf, "file"), number_of(conf, "entries"));
}

bool run_config_check(const struct request *request)
{
	struct dat_catalog catalog;
	json_t *conf = load_conf(&catalog, path_of(request));
	bool sound = is_sound(conf);

	put(conf, "entries", count_value(catalog.count));
	print_result(conf, request->json, print_check);
	dat_catalog_free(&catalog);
	return sound;
}
