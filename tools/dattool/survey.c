/* SPDX-License-Identifier: BSD-2-Clause */
/* Walks over dat.conf and the built-in names. */
#include "tools/dattool/survey.h"

#include <stdio.h>
#include <string.h>

#include "tools/dattool/host.h"
#include "tools/dattool/output.h"
#include "tools/dattool/probe.h"
#include "tools/lib/adapter.h"

#define FAULTS_KEPT 100

static void note_line(json_t *lines, unsigned int line, json_t *cause)
{
	if (json_array_size(lines) < FAULTS_KEPT)
		append(lines, json_pack("{si sO}", "line", (int)line, "cause", cause));
	json_decref(cause);
}

static void note_bad_line(void *conf, const char *path, const struct dat_conf_span *span,
			  const char *cause)
{
	json_t *count = json_object_get(conf, "bad_line_count");

	(void)path;
	json_integer_set(count, json_integer_value(count) + 1);
	note_line(json_object_get(conf, "bad_lines"), span->first_line, text_value(cause));
}

json_t *load_conf(struct dat_catalog *catalog, const char *path)
{
	json_t *conf = json_pack("{so sn s[] si s[]}", "file", text_value(path), "error",
				 "bad_lines", "bad_line_count", 0, "suspect_lines");
	int error = dat_catalog_load(catalog, path, note_bad_line, conf);

	put(conf, "error", text_value(error ? strerror(error) : NULL));
	for (size_t i = 0; i < catalog->count; i++) {
		const char *field = dat_conf_suspect_field(&catalog->entries[i]);

		if (field)
			note_line(
				json_object_get(conf, "suspect_lines"),
				catalog->entries[i].span.first_line,
				text_format(
					"the field %s holds a no-break space, which is not a blank inside quotes",
					field));
	}
	return conf;
}

json_int_t bad_lines_left_out(const json_t *conf)
{
	return number_of(conf, "bad_line_count") -
	       (json_int_t)json_array_size(json_object_get(conf, "bad_lines"));
}

static void print_lines(const json_t *conf, const char *array)
{
	const json_t *line;
	size_t index;

	json_array_foreach (json_object_get(conf, array), index, line)
		print_line("%s:%" JSON_INTEGER_FORMAT ": %s", text_of(conf, "file"),
			   number_of(line, "line"), text_of(line, "cause"));
}

void print_conf_faults(const json_t *conf)
{
	if (*text_of(conf, "error"))
		print_line("%s: %s", text_of(conf, "file"), text_of(conf, "error"));
	print_lines(conf, "bad_lines");
	if (bad_lines_left_out(conf))
		print_line("%s: %" JSON_INTEGER_FORMAT " more bad lines", text_of(conf, "file"),
			   bad_lines_left_out(conf));
	print_lines(conf, "suspect_lines");
}

static bool same_member(const json_t *a, const json_t *b, const char *key)
{
	return json_equal(json_object_get(a, key), json_object_get(b, key));
}

/* Whether `rival`, of the same name, serves every program that could open `ia`. */
static bool can_replace(const json_t *rival, const json_t *ia)
{
	bool serves_dat12 =
		!strcmp(text_of(rival, "api"), "2.0") && !strcmp(text_of(ia, "api"), "1.2");

	return flag_of(rival, "opens") && (same_member(rival, ia, "api") || serves_dat12) &&
	       (flag_of(rival, "thread_safe") || !flag_of(ia, "thread_safe"));
}

/* As in the registry, a line with a carrier wins over one without, and else the earlier one. */
static bool is_chosen(const json_t *namesakes, size_t position)
{
	const json_t *ia = json_array_get(namesakes, position), *rival;
	size_t index;

	if (!flag_of(ia, "opens"))
		return false;
	json_array_foreach (namesakes, index, rival) {
		bool wins = lacks_carrier(rival) == lacks_carrier(ia) ? index < position
								      : lacks_carrier(ia);

		if (wins && can_replace(rival, ia))
			return false;
	}
	return true;
}

static void mark_chosen(const json_t *ias)
{
	json_t *by_name = json_object(), *namesakes, *ia;
	const char *name;
	size_t index;

	json_array_foreach (ias, index, ia) {
		if (!json_object_get(by_name, text_of(ia, "name")))
			put(by_name, text_of(ia, "name"), json_array());
		json_array_append(json_object_get(by_name, text_of(ia, "name")), ia);
	}
	json_object_foreach (by_name, name, namesakes)
		json_array_foreach (namesakes, index, ia)
			put(ia, "chosen", json_boolean(is_chosen(namesakes, index)));
	json_decref(by_name);
}

static void add_entry(json_t *ias, const char *path, const struct dat_conf_entry *entry)
{
	json_t *ia = json_object();

	put(ia, "name", text_value(entry->name));
	put(ia, "file", text_value(path));
	put(ia, "line", path ? json_integer(entry->span.first_line) : NULL);
	put(ia, "api", text_format("%u.%u", entry->major, entry->minor));
	put(ia, "thread_safe", json_boolean(entry->thread_safe));
	put(ia, "library", text_value(entry->library));
	put(ia, "ia_params", text_value(entry->ia_params));
	probe_entry(ia, entry);
	append(ias, ia);
}

/* Does nothing if the name is not built in, or if dat.conf has taken it over. */
static void add_built_in(json_t *ias, const struct dat_catalog *catalog, const char *prefix,
			 const char *rest)
{
	DAT_PROVIDER_INFO request = { .dapl_version_major = 2 };
	struct dat_candidates walk = { .catalog = catalog, .request = &request };
	const struct dat_conf_entry *entry;

	if (snprintf(request.ia_name, sizeof(request.ia_name), "%s%s", prefix, rest) >=
	    (int)sizeof(request.ia_name))
		return;
	while ((entry = dat_candidates_next(&walk)) && entry->span.first_line == 0)
		add_entry(ias, NULL, entry);
}

json_t *survey(const struct dat_catalog *catalog, const char *name)
{
	json_t *ias = json_array(), *netdevs, *netdev;
	size_t index;

	for (size_t i = 0; i < catalog->count; i++)
		if (!name || !strcmp(name, catalog->entries[i].name))
			add_entry(ias, catalog->path, &catalog->entries[i]);
	add_built_in(ias, catalog, name ? name : DEFAULT_IA_NAME, "");
	if (!name)
		add_built_in(ias, catalog, "soft", "");
	netdevs = name ? json_array() : usable_netdevs();
	json_array_foreach (netdevs, index, netdev)
		add_built_in(ias, catalog, "soft-", json_string_value(netdev));
	json_array_foreach (netdevs, index, netdev)
		add_built_in(ias, catalog, "roce-", json_string_value(netdev));
	json_decref(netdevs);
	mark_chosen(ias);
	return ias;
}

json_t *find_open(const json_t *ias, const char *name)
{
	size_t index;
	json_t *ia;

	json_array_foreach (ias, index, ia)
		if (flag_of(ia, "chosen") && !strcmp(text_of(ia, "name"), name))
			return ia;
	return NULL;
}
