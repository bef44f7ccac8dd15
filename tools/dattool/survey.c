/* SPDX-License-Identifier: BSD-2-Clause */
/* Walks over dat.conf and the built-in names. */
#include "tools/dattool/survey.h"

#include <stdio.h>
#include <string.h>

#include "tools/dattool/host.h"
#include "tools/dattool/output.h"
#include "tools/dattool/probe.h"

static void note_bad_line(void *context, const char *path, const struct dat_conf_span *span,
			  const char *cause)
{
	(void)path;
	append(context,
	       json_pack("{si so}", "line", (int)span->first_line, "cause", text_value(cause)));
}

json_t *load_conf(struct dat_catalog *catalog, const char *path)
{
	json_t *bad_lines = json_array();
	int error = dat_catalog_load(catalog, path, note_bad_line, bad_lines);

	return json_pack("{so so so}", "file", text_value(path), "error",
			 text_value(error ? strerror(error) : NULL), "bad_lines", bad_lines);
}

void print_conf_faults(const json_t *conf)
{
	const json_t *bad_line;
	size_t index;

	if (*text_of(conf, "error"))
		print_line("%s: %s", text_of(conf, "file"), text_of(conf, "error"));
	json_array_foreach (json_object_get(conf, "bad_lines"), index, bad_line)
		print_line("%s:%" JSON_INTEGER_FORMAT ": %s", text_of(conf, "file"),
			   number_of(bad_line, "line"), text_of(bad_line, "cause"));
}

static bool same_member(const json_t *a, const json_t *b, const char *key)
{
	return json_equal(json_object_get(a, key), json_object_get(b, key));
}

/* Whether every program that could open `later` gets `earlier` first. */
static bool hides(const json_t *earlier, const json_t *later)
{
	bool serves_dat12 =
		!strcmp(text_of(earlier, "api"), "2.0") && !strcmp(text_of(later, "api"), "1.2");

	return flag_of(earlier, "opens") && same_member(earlier, later, "name") &&
	       (same_member(earlier, later, "api") || serves_dat12) &&
	       (flag_of(earlier, "thread_safe") || !flag_of(later, "thread_safe"));
}

static void add_entry(json_t *ias, const char *path, const struct dat_conf_entry *entry)
{
	json_t *ia = json_object();
	const json_t *earlier;
	size_t index;

	put(ia, "name", text_value(entry->name));
	put(ia, "file", text_value(path));
	put(ia, "line", path ? json_integer(entry->span.first_line) : NULL);
	put(ia, "api", text_format("%u.%u", entry->major, entry->minor));
	put(ia, "thread_safe", json_boolean(entry->thread_safe));
	put(ia, "library", text_value(entry->library));
	put(ia, "ia_params", text_value(entry->ia_params));
	probe_entry(ia, entry);
	put(ia, "chosen", json_boolean(flag_of(ia, "opens")));
	json_array_foreach (ias, index, earlier)
		if (hides(earlier, ia))
			put(ia, "chosen", json_false());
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
	entry = dat_candidates_next(&walk);
	if (entry && entry->span.first_line == 0)
		add_entry(ias, NULL, entry);
}

json_t *survey(const struct dat_catalog *catalog, const char *name)
{
	json_t *ias = json_array(), *netdevs, *netdev;
	size_t index;

	for (size_t i = 0; i < catalog->count; i++)
		if (!name || !strcmp(name, catalog->entries[i].name))
			add_entry(ias, catalog->path, &catalog->entries[i]);
	add_built_in(ias, catalog, name ? name : "soft", "");
	if (name)
		return ias;
	netdevs = usable_netdevs();
	json_array_foreach (netdevs, index, netdev)
		add_built_in(ias, catalog, "soft-", json_string_value(netdev));
	json_decref(netdevs);
	return ias;
}

json_t *find_open(const json_t *ias, const char *name)
{
	size_t index;
	json_t *ia;

	json_array_foreach (ias, index, ia)
		if (flag_of(ia, "opens") && !strcmp(text_of(ia, "name"), name))
			return ia;
	return NULL;
}
