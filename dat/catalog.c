/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds and loads dat.conf, and matches requests against it. */
#include "dat/catalog.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define AUTO_NAME "auto"
#define SOFT_NAME "soft"
#define SOFT_PREFIX SOFT_NAME "-"
#define ROCE_PREFIX "roce-"
#define SOFT_LIBRARY "libdaplsoft.so.2"

struct loading {
	struct dat_catalog *catalog;
	size_t capacity;
	int error;
	dat_catalog_fault_fn *report;
	void *context;
};

const char *dat_conf_path(void)
{
	static const char *const places[] = { SYSCONFDIR "/dat.conf", "/etc/dat.conf",
					      "/etc/rdma/dat.conf" };
	/*
	 * The file names libraries to load, so a privileged program must not take it from its
	 * caller.
	 */
	const char *override = secure_getenv("DAT_OVERRIDE");

	if (override && *override)
		return override;
	for (size_t i = 0; i < sizeof(places) / sizeof(places[0]); i++)
		if (access(places[i], F_OK) == 0)
			return places[i];
	return NULL;
}

int dat_conf_read(const char *path, char **text, size_t *size)
{
	FILE *file = fopen(path, "re");

	if (!file)
		return errno;

	char *buffer = malloc(DAT_CONF_SIZE_MAX + 1);
	size_t length = buffer ? fread(buffer, 1, DAT_CONF_SIZE_MAX + 1, file) : 0;
	int error = !buffer			 ? ENOMEM
		    : ferror(file)		 ? errno
		    : length > DAT_CONF_SIZE_MAX ? EFBIG
						 : 0;

	fclose(file);
	if (error) {
		free(buffer);
		return error;
	}
	*text = buffer;
	*size = length;
	return 0;
}

/* Moves an entry's strings into one allocation, which starts with its name. */
static bool copy_strings(struct dat_conf_entry *entry)
{
	const char **strings[] = {
		&entry->name,	   &entry->library,	    &entry->provider_version,
		&entry->ia_params, &entry->platform_params, NULL
	};
	size_t size = 0;

	for (size_t i = 0; strings[i]; i++)
		size += strlen(*strings[i]) + 1;

	char *next = malloc(size);

	if (!next)
		return false;
	for (size_t i = 0; strings[i]; i++) {
		char *copy = next;

		next = stpcpy(copy, *strings[i]) + 1;
		*strings[i] = copy;
	}
	return true;
}

static void keep_entry(void *context, const struct dat_conf_entry *entry)
{
	struct loading *loading = context;
	struct dat_catalog *catalog = loading->catalog;

	if (catalog->count == loading->capacity) {
		size_t capacity = 2 * loading->capacity + 16;
		struct dat_conf_entry *grown = realloc(catalog->entries, capacity * sizeof(*grown));

		if (!grown) {
			loading->error = ENOMEM;
			return;
		}
		catalog->entries = grown;
		loading->capacity = capacity;
	}
	catalog->entries[catalog->count] = *entry;
	if (copy_strings(&catalog->entries[catalog->count]))
		catalog->count++;
	else
		loading->error = ENOMEM;
}

static void pass_fault_on(void *context, const struct dat_conf_span *span, const char *cause)
{
	struct loading *loading = context;

	loading->report(loading->context, loading->catalog->path, span, cause);
}

static bool is_dat12(uint32_t major, uint32_t minor)
{
	return major == 1 && minor == 2;
}

/* DAT 1.2 is a translation onto 2.0, so a 2.0 entry serves both. */
static bool serves_version(const struct dat_conf_entry *entry, uint32_t major, uint32_t minor)
{
	return (entry->major == major && entry->minor == minor) ||
	       (is_dat12(major, minor) && entry->major == 2 && entry->minor == 0);
}

static bool is_listed(const struct dat_conf_entry *entry, bool for_dat12)
{
	return entry->is_default && (!for_dat12 || serves_version(entry, 1, 2));
}

/* Zero for two entries that a listing would show alike. */
static int compare_listed(const struct dat_conf_entry *a, const struct dat_conf_entry *b,
			  bool for_dat12)
{
	if (a->thread_safe != b->thread_safe)
		return a->thread_safe ? 1 : -1;
	if (!for_dat12 && a->major != b->major)
		return a->major > b->major ? 1 : -1;
	if (!for_dat12 && a->minor != b->minor)
		return a->minor > b->minor ? 1 : -1;
	return strcmp(a->name, b->name);
}

static int compare_then_by_line(const void *left, const void *right, void *for_dat12)
{
	const struct dat_conf_entry *a = *(const struct dat_conf_entry *const *)left;
	const struct dat_conf_entry *b = *(const struct dat_conf_entry *const *)right;
	int order = compare_listed(a, b, *(bool *)for_dat12);

	return order ? order : (a > b) - (a < b);
}

/* Marks the first of each set of entries that a listing would show alike. */
static bool mark_listed(struct dat_catalog *catalog, bool for_dat12)
{
	typedef const struct dat_conf_entry *entry_pointer;
	entry_pointer *sorted = calloc(catalog->count + 1, sizeof(entry_pointer));
	bool *listed = calloc(catalog->count + 1, sizeof(*listed));
	size_t count = 0;

	if (!sorted || !listed) {
		free(sorted);
		free(listed);
		return false;
	}
	for (size_t i = 0; i < catalog->count; i++)
		if (is_listed(&catalog->entries[i], for_dat12))
			sorted[count++] = &catalog->entries[i];
	qsort_r(sorted, count, sizeof(entry_pointer), compare_then_by_line, &for_dat12);
	for (size_t i = 0; i < count; i++)
		listed[sorted[i] - catalog->entries] =
			i == 0 || compare_listed(sorted[i - 1], sorted[i], for_dat12) != 0;
	free(sorted);
	catalog->listed[for_dat12] = listed;
	return true;
}

int dat_catalog_load(struct dat_catalog *catalog, const char *path, dat_catalog_fault_fn *report,
		     void *context)
{
	struct loading loading = { .catalog = catalog, .report = report, .context = context };
	struct dat_conf_visitor visitor = { keep_entry, pass_fault_on, &loading };
	char *text = NULL;
	size_t size = 0;

	*catalog = (struct dat_catalog){ 0 };
	if (!path)
		return 0;
	catalog->path = strdup(path);
	loading.error = catalog->path ? dat_conf_read(path, &text, &size) : ENOMEM;
	if (!loading.error)
		dat_conf_parse(text, size, &visitor);
	free(text);
	if (!mark_listed(catalog, false) || !mark_listed(catalog, true))
		return ENOMEM;
	return loading.error;
}

void dat_catalog_free(struct dat_catalog *catalog)
{
	for (size_t i = 0; i < catalog->count; i++)
		free((char *)catalog->entries[i].name);
	free(catalog->entries);
	free(catalog->listed[false]);
	free(catalog->listed[true]);
	free(catalog->path);
	*catalog = (struct dat_catalog){ 0 };
}

static void describe(const struct dat_conf_entry *entry, bool for_dat12, DAT_PROVIDER_INFO *info)
{
	snprintf(info->ia_name, sizeof(info->ia_name), "%s", entry->name);
	info->dapl_version_major = for_dat12 ? 1 : entry->major;
	info->dapl_version_minor = for_dat12 ? 2 : entry->minor;
	info->is_thread_safe = entry->thread_safe ? DAT_TRUE : DAT_FALSE;
}

size_t dat_catalog_list(const struct dat_catalog *catalog, bool for_dat12, size_t max,
			DAT_PROVIDER_INFO *list[])
{
	/*
	 * Programs pass over entries whose thread safety is not the one that dat_ia_open asks for.
	 */
	static const struct dat_conf_entry last_resort = { .name = SOFT_NAME, .major = 2 };
	const bool *listed = catalog->listed[for_dat12];
	size_t count = 0;

	for (size_t i = 0; listed && i < catalog->count && (!list || count < max); i++) {
		if (!listed[i])
			continue;
		if (list)
			describe(&catalog->entries[i], for_dat12, list[count]);
		count++;
	}
	if (count > 0 || (list && max == 0))
		return count;
	if (list)
		describe(&last_resort, for_dat12, list[0]);
	return 1;
}

/* Says whether an entry of the right name serves the request, and notes why not. */
static bool serves(struct dat_candidates *walk, const struct dat_conf_entry *entry)
{
	const DAT_PROVIDER_INFO *request = walk->request;

	if (!entry->is_default)
		walk->mismatch = DAT_NAME_NOT_REGISTERED;
	else if (!serves_version(entry, request->dapl_version_major, request->dapl_version_minor))
		walk->mismatch = entry->major == request->dapl_version_major ? DAT_MINOR_NOT_FOUND
									     : DAT_MAJOR_NOT_FOUND;
	else if (request->is_thread_safe && !entry->thread_safe)
		walk->mismatch = DAT_THREAD_SAFETY_NOT_FOUND;
	else
		return true;
	walk->mismatched = entry;
	return false;
}

#define BUILT_IN(ia_name, provider, params)                                                   \
	{                                                                                     \
		.name = (ia_name), .major = 2, .thread_safe = true, .is_default = true,       \
		.library = (provider), .provider_version = "dapl.2.0", .ia_params = (params), \
		.platform_params = ""                                                         \
	}

static const struct dat_conf_entry auto_entries[] = {
	BUILT_IN(AUTO_NAME, "libdaplofa.so.2", "any 0"),
	BUILT_IN(AUTO_NAME, SOFT_LIBRARY, "default 0"),
};

static const struct dat_conf_entry *make_soft_entry(struct dat_candidates *walk)
{
	const char *name = walk->request->ia_name;
	const char *netdev = "default";
	bool roce = strncmp(name, ROCE_PREFIX, strlen(ROCE_PREFIX)) == 0;

	if (roce)
		netdev = name + strlen(ROCE_PREFIX);
	else if (strncmp(name, SOFT_PREFIX, strlen(SOFT_PREFIX)) == 0)
		netdev = name + strlen(SOFT_PREFIX);
	else if (strcmp(name, SOFT_NAME) != 0)
		return NULL;
	if (!*netdev || strpbrk(netdev, " \t\n"))
		return NULL;

	snprintf(walk->built_in_params, sizeof(walk->built_in_params), "%s 0%s", netdev,
		 roce ? " roce" : "");
	walk->built_in = (struct dat_conf_entry)BUILT_IN(name, SOFT_LIBRARY, walk->built_in_params);
	return &walk->built_in;
}

static const struct dat_conf_entry *next_built_in(struct dat_candidates *walk)
{
	size_t position = walk->found;

	if (strcmp(walk->request->ia_name, AUTO_NAME) != 0)
		return position == 0 ? make_soft_entry(walk) : NULL;
	return position < sizeof(auto_entries) / sizeof(auto_entries[0]) ? &auto_entries[position]
									 : NULL;
}

const struct dat_conf_entry *dat_candidates_next(struct dat_candidates *walk)
{
	const struct dat_conf_entry *entry;

	while (walk->next < walk->catalog->count) {
		entry = &walk->catalog->entries[walk->next++];
		if (strcmp(entry->name, walk->request->ia_name) == 0 && serves(walk, entry)) {
			walk->found++;
			walk->is_in_file = true;
			return entry;
		}
	}
	/* A line that redefines a built-in name must not fall back to it. */
	entry = walk->is_in_file ? NULL : next_built_in(walk);
	if (!entry || !serves(walk, entry))
		return NULL;
	walk->found++;
	return entry;
}
