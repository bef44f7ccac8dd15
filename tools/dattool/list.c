/* SPDX-License-Identifier: BSD-2-Clause */
/* The commands list and show. */
#include <string.h>

#include "tools/dattool/commands.h"
#include "tools/dattool/host.h"
#include "tools/dattool/output.h"
#include "tools/dattool/probe.h"
#include "tools/dattool/survey.h"

static json_t *status_of(const json_t *ia)
{
	if (!flag_of(ia, "opens"))
		return text_value(text_of(ia, "cause"));
	if (lacks_carrier(ia))
		return json_string(flag_of(ia, "chosen") ? "opens, but has no carrier"
							 : "has no carrier, so another line wins");
	return json_string(flag_of(ia, "chosen") ? "opens" : "opens, but an earlier line wins");
}

static void print_entries(const json_t *document, const json_t *ias)
{
	static const struct column columns[] = {
		{ "name", "NAME" },
		{ "line", "LINE" },
		{ "library", "PROVIDER" },
		{ "device", "DEVICE" },
		{ "address", "ADDRESS" },
		{ "status", "STATUS" },
		{ 0 },
	};
	json_t *rows = json_deep_copy(ias), *row;
	size_t index;

	json_array_foreach (rows, index, row) {
		const char *slash = strrchr(text_of(row, "library"), '/');

		if (slash)
			put(row, "library", text_value(slash + 1));
		if (!number_of(row, "line"))
			put(row, "line", json_string("built-in"));
		if (!flag_of(row, "opens"))
			put(row, "device", text_format("\"%s\"", text_of(row, "ia_params")));
		else if (number_of(row, "port"))
			put(row, "device",
			    text_format("%s/%" JSON_INTEGER_FORMAT, text_of(row, "device"),
					number_of(row, "port")));
		put(row, "status", status_of(row));
	}
	print_line("File: %s", *text_of(document, "file") ? text_of(document, "file") : "none");
	print_table(NULL, columns, rows);
	json_decref(rows);
}

static void print_all(const json_t *document)
{
	print_entries(document, json_object_get(document, "ias"));
	print_conf_faults(document);
}

/* names_by_cause has an array of names for each cause. */
static void print_failures(json_t *names_by_cause)
{
	const char *cause;
	json_t *names;

	if (json_object_size(names_by_cause) == 0)
		return;
	print_line("%s", "");
	print_line("These do not open ('dattool list --all' shows each):");
	json_object_foreach (names_by_cause, cause, names) {
		const char *first = json_string_value(json_array_get(names, 0));

		if (json_array_size(names) == 1)
			print_line("  %s: %s", first, cause);
		else
			print_line("  %s and %zu more: %s", first, json_array_size(names) - 1,
				   cause);
	}
}

/* The shipped dat.conf has names for every kind of hardware, so most fail, and for few causes. */
static void print_summary(const json_t *document)
{
	json_t *ias = json_object_get(document, "ias"), *ia;
	json_t *opening = json_array(), *names_by_cause = json_object();
	size_t index;

	json_array_foreach (ias, index, ia) {
		const char *name = text_of(ia, "name"), *cause = text_of(ia, "cause");

		if (flag_of(ia, "opens")) {
			append(opening, json_incref(ia));
			continue;
		}
		if (!json_object_get(names_by_cause, cause))
			put(names_by_cause, cause, json_array());
		append(json_object_get(names_by_cause, cause),
		       find_open(ias, name) ? text_format("%s (line %" JSON_INTEGER_FORMAT ")",
							  name, number_of(ia, "line"))
					    : text_value(name));
	}
	print_entries(document, opening);
	print_failures(names_by_cause);
	print_conf_faults(document);
	json_decref(opening);
	json_decref(names_by_cause);
}

bool run_list(const struct request *request)
{
	struct dat_catalog catalog;
	json_t *document = load_conf(&catalog, dat_conf_path());
	const char *name = request->operands[0];
	json_t *ias = survey(&catalog, name), *ia;
	bool ok = !*text_of(document, "error");
	size_t index;

	json_array_foreach (ias, index, ia)
		json_object_del(ia, "details");
	put(document, "ias", ias);
	if (ok && name && json_array_size(ias) == 0) {
		ok = fail("no IA is named '%s'; see 'dattool list'", name);
		json_decref(document);
	} else {
		print_result(document, request->json,
			     name || request->all ? print_all : print_summary);
	}
	dat_catalog_free(&catalog);
	return ok;
}

static json_t *describe_link(const json_t *ia)
{
	json_t *link = json_object(), *ports = rdma_ports(), *port;
	size_t index;

	describe_netdev(link, text_of(ia, "netdev"));
	json_array_foreach (ports, index, port) {
		if (strcmp(text_of(port, "device"), text_of(ia, "device")) != 0 ||
		    number_of(port, "port") != number_of(ia, "port"))
			continue;
		put(link, "port_state", text_value(text_of(port, "state")));
		put(link, "link_layer", text_value(text_of(port, "link_layer")));
		put(link, "rate", text_value(text_of(port, "rate")));
	}
	json_decref(ports);
	return link;
}

static void print_ia(const json_t *ia)
{
	print_members(NULL, ia);
	print_members("Link", json_object_get(ia, "link"));
	print_members("Capabilities", json_object_get(ia, "capabilities"));
	print_members("Limits", json_object_get(ia, "limits"));
	print_members("Extensions", json_object_get(ia, "extensions"));
}

bool run_show(const struct request *request)
{
	static const char *const uninformative[] = { "details", "opens", "chosen", "failed_at",
						     "cause" };
	const char *name = request->operands[0];
	struct dat_catalog catalog;
	json_t *conf = load_conf(&catalog, dat_conf_path());
	json_t *ias = survey(&catalog, name);
	json_t *ia = find_open(ias, name);
	const json_t *last = json_array_get(ias, json_array_size(ias) - 1);

	if (ia) {
		put(ia, "link", describe_link(ia));
		json_object_update(ia, json_object_get(ia, "details"));
		for (size_t i = 0; i < COUNT_OF(uninformative); i++)
			json_object_del(ia, uninformative[i]);
		print_result(json_incref(ia), request->json, print_ia);
	} else if (last) {
		failure_record("%s does not open: %s", name, text_of(last, "cause"));
	} else if (*text_of(conf, "error")) {
		failure_record("cannot read %s: %s", catalog.path, text_of(conf, "error"));
	} else {
		failure_record("no IA is named '%s'; see 'dattool list'", name);
	}
	json_decref(ias);
	json_decref(conf);
	dat_catalog_free(&catalog);
	return ia != NULL;
}
