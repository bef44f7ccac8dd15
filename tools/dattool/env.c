/* SPDX-License-Identifier: BSD-2-Clause */
/* The command env. */
#include "tools/dattool/env.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dapl/util/settings.h"
#include "libfabric/settings.h"
#include "tools/dattool/commands.h"
#include "tools/dattool/key.h"
#include "tools/dattool/output.h"

/* A name this long is not compared, and one that takes more edits is not suggested. */
#define NAME_LENGTH_MAX 64
#define EDITS_MAX 3

/* What job scripts written for DAPL 2.1 or an earlier release set. */
static const char *const former_settings[] = {
	"DAPL_DBG_SYS_MEM",    "DAPL_LOOPBACK",	      "DAPL_MCM_*",	"DAPL_SOFT_GRACE_MS",
	"DAPL_SOFT_LINGER_MS", "DAPL_UCM_ENTRY_BITS", "DAPL_UCM_TIMER",
};

static void add_problem(json_t *problems, const char *name, bool harmless, json_t *cause,
			json_t *remedy)
{
	append(problems, json_pack("{so sb so so}", "name", text_value(name), "harmless", harmless,
				   "cause", cause, "remedy", remedy));
}

static json_t *describe(const char *name, bool set, json_t *value, json_t *preset, const char *help)
{
	return json_pack("{ss sb so so ss}", "name", name, "set", set, "value", value, "default",
			 preset, "help", help);
}

static void add_text_setting(json_t *settings, const char *name, const char *help)
{
	const char *text = getenv(name);
	bool set = text && *text;

	append(settings, describe(name, set, text_value(set ? text : NULL), json_null(), help));
}

/* Returns the value in force. */
static uint32_t add_setting(json_t *settings, json_t *problems, const struct dapl_setting *setting)
{
	const char *text = getenv(setting->name);
	uint32_t value = setting->preset;
	bool set = text && *text && dapl_setting_parse(setting, text, &value);
	json_t *described = describe(setting->name, set, json_integer(value),
				     json_integer(setting->preset), setting->help);

	put(described, "least", json_integer(setting->least));
	put(described, "most", json_integer(setting->most));
	append(settings, described);
	if (text && *text && !set)
		add_problem(problems, setting->name, false,
			    text_format("%s=\"%.64s\" is not a number from %u to %u", setting->name,
					text, setting->least, setting->most),
			    text_format("Correct it, or unset it for the default of %u.",
					setting->preset));
	return value;
}

static void add_fabric_setting(json_t *settings, json_t *problems,
			       const struct datfi_setting *setting)
{
	json_t *full_name = text_format("FI_DAT_%s", setting->name);
	const char *name = json_string_value(full_name), *text = getenv(name);
	size_t value = setting->preset;
	bool set = text && *text && datfi_setting_parse(setting, text, &value);

	append(settings, describe(name, set, json_integer((json_int_t)value),
				  json_integer((json_int_t)setting->preset), setting->help));
	if (text && *text && !set)
		add_problem(problems, name, false,
			    text_format("%s=\"%.64s\" is not %s", name, text,
					datfi_setting_form(setting)),
			    text_format("Correct it, or unset it for the default of %zu.",
					setting->preset));
	json_decref(full_name);
}

/* Levenshtein's distance, blind to case. */
static size_t edits_between(const char *typed, const char *name)
{
	size_t length = strlen(typed), row[NAME_LENGTH_MAX];

	if (length >= NAME_LENGTH_MAX)
		return SIZE_MAX;
	for (size_t i = 0; i <= length; i++)
		row[i] = i;
	for (; *name; name++) {
		size_t diagonal = row[0]++;

		for (size_t i = 1; i <= length; i++) {
			size_t replace = diagonal + (toupper((unsigned char)typed[i - 1]) != *name);

			diagonal = row[i];
			row[i] = dapl_min(replace, dapl_min(row[i], row[i - 1]) + 1);
		}
	}
	return row[length];
}

static bool is_former(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(former_settings); i++)
		if (fnmatch(former_settings[i], name, 0) == 0)
			return true;
	return false;
}

static void check_name(const json_t *settings, json_t *problems, const char *name)
{
	const char *nearest = NULL;
	size_t fewest = EDITS_MAX + 1, index;
	const json_t *setting;

	json_array_foreach (settings, index, setting) {
		size_t edits = edits_between(name, text_of(setting, "name"));

		if (!strcmp(name, text_of(setting, "name")))
			return;
		if (edits < fewest) {
			fewest = edits;
			nearest = text_of(setting, "name");
		}
	}
	if (is_former(name))
		add_problem(
			problems, name, true,
			text_format(
				"%s is a setting of DAPL 2.1 or of an earlier release, and has no effect here",
				name),
			json_string("Unset it."));
	else if (nearest)
		add_problem(problems, name, false, text_format("%s is not a setting", name),
			    text_format("Did you mean %s?", nearest));
	/* Other software has names that start with DAT_. */
	else if (!strncmp(name, "DAPL_", strlen("DAPL_")) ||
		 !strncmp(name, "FI_DAT_", strlen("FI_DAT_")))
		add_problem(problems, name, false, text_format("%s is not a setting", name),
			    json_string("Unset it; 'dattool env' lists the settings."));
}

json_t *survey_environment(void)
{
	json_t *settings = json_array(), *problems = json_array();
	uint32_t values[DAPL_SETTING_COUNT];

	add_text_setting(settings, "DAT_OVERRIDE", "The file to read in place of dat.conf.");
	add_text_setting(
		settings, "DAPL_SCM_NETDEV",
		"Socket CM: the interface, address or subnet that gives the IA's address.");
	append(settings,
	       describe("DAPL_KEY_FILE", printable_key_path(), text_value(printable_key_path()),
			json_null(), "The cluster key, with which TCP connections are encrypted."));
	add_text_setting(
		settings, "DAPL_NAT_ADDRESSES",
		"With a cluster key: the addresses that peers dial to reach this process through NAT.");
	for (size_t i = 0; i < DAPL_SETTING_COUNT; i++)
		values[i] = add_setting(settings, problems, &dapl_setting_table[i]);
	add_text_setting(settings, "FI_DAT_IA", DATFI_IA_HELP);
	for (size_t i = 0; i < DATFI_SETTING_COUNT; i++)
		add_fabric_setting(settings, problems, &datfi_setting_table[i]);

	const char *conflict = dapl_settings_conflict(values);

	if (conflict) {
		json_t *name = text_format("%.*s", (int)strcspn(conflict, " "), conflict);

		add_problem(problems, json_string_value(name), false, json_string(conflict),
			    json_string("Correct one of them."));
		json_decref(name);
	}
	for (char **variable = environ; *variable; variable++) {
		json_t *name = text_format("%.*s", (int)strcspn(*variable, "="), *variable);

		if (!strncasecmp(*variable, "DAT_", strlen("DAT_")) ||
		    !strncasecmp(*variable, "FI_DAT_", strlen("FI_DAT_")) ||
		    !strncasecmp(*variable, "DAPL", strlen("DAPL")))
			check_name(settings, problems, json_string_value(name));
		json_decref(name);
	}
	return json_pack("{so so}", "settings", settings, "problems", problems);
}

static void show_as_mask(json_t *row, const char *key)
{
	put(row, key, text_format("%#llx", (unsigned long long)number_of(row, key)));
}

static void print_environment(const json_t *document)
{
	static const struct column columns[] = {
		{ "name", "NAME" },	  { "value", "VALUE" },	 { "set", "SET" },
		{ "default", "DEFAULT" }, { "help", "MEANING" }, { 0 },
	};
	json_t *rows = json_deep_copy(json_object_get(document, "settings")), *row;
	size_t index;

	json_array_foreach (rows, index, row) {
		if (number_of(row, "most") == UINT32_MAX) {
			show_as_mask(row, "value");
			show_as_mask(row, "default");
		}
	}
	print_table(NULL, columns, rows);
	json_decref(rows);
	json_array_foreach (json_object_get(document, "problems"), index, row) {
		if (index == 0)
			print_line("%s", "");
		print_line("%s. %s", text_of(row, "cause"), text_of(row, "remedy"));
	}
}

bool run_env(const struct request *request)
{
	json_t *document = survey_environment(), *problem;
	bool sound = true;
	size_t index;

	json_array_foreach (json_object_get(document, "problems"), index, problem)
		sound &= flag_of(problem, "harmless");
	print_result(document, request->json, print_environment);
	return sound;
}
