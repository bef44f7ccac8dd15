/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds and selects the libfabric provider, and gives doctor's verdict on it. */
#include "tools/dattool/fabric.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <dat2/udat.h>

#include "tools/dattool/child.h"
#include "tools/dattool/findings.h"
#include "tools/dattool/output.h"

#define LIBFABRIC "libfabric.so.1"
#define BELOW_LIBDIR "/dapl/libfabric"
/* libfabric keeps the major number in the upper half. */
#define OLDEST_LIBFABRIC (1U << 16 | 17)

/* The result is absolute, as ranks may start in another directory. */
static bool holds_provider(const char *start, size_t length, const char *rest,
			   char directory[PATH_MAX])
{
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%.*s%s/" FABRIC_PROVIDER_FILE, (int)length, start,
		     rest) >= PATH_MAX ||
	    access(path, R_OK) != 0)
		return false;
	path[strlen(path) - strlen(FABRIC_PROVIDER_FILE)] = '\0';
	return realpath(path, directory) != NULL;
}

bool find_fabric_provider(char directory[PATH_MAX])
{
	const char *list = getenv("FI_PROVIDER_PATH"), *slash;
	Dl_info registry;

	while (list && *list) {
		size_t length = strcspn(list, ":");

		if (length && holds_provider(list, length, "", directory))
			return true;
		list += length + (list[length] == ':');
	}
	if (dladdr((void *)dat_strerror, &registry) && (slash = strrchr(registry.dli_fname, '/')) &&
	    holds_provider(registry.dli_fname, (size_t)(slash - registry.dli_fname), BELOW_LIBDIR,
			   directory))
		return true;
	return holds_provider(LIBDIR, strlen(LIBDIR), BELOW_LIBDIR, directory) ||
	       fail("the libfabric provider is not installed: there is no " LIBDIR BELOW_LIBDIR
		    "/" FABRIC_PROVIDER_FILE);
}

bool set_variable(const char *name, const char *value)
{
	return setenv(name, value, true) == 0 || fail("cannot set %s: %s", name, strerror(errno));
}

bool prepend_to_variable(const char *name, const char *item, char separator)
{
	const char *former = getenv(name);
	size_t size = strlen(item) + (former ? strlen(former) : 0) + 2;
	char *value;
	bool ok;

	if (!former || !*former || !strcmp(former, item))
		return set_variable(name, item);
	if (!strncmp(former, item, strlen(item)) && former[strlen(item)] == separator)
		return true;
	value = allocate(size);
	snprintf(value, size, "%s%c%s", item, separator, former);
	ok = set_variable(name, value);
	free(value);
	return ok;
}

/* The directory goes first, as Intel's libfabric loads no unknown provider from the others. */
bool select_fabric_provider(const char *directory, const char *ia)
{
	return prepend_to_variable("FI_PROVIDER_PATH", directory, ':') &&
	       set_variable("FI_PROVIDER", FABRIC_PROVIDER_NAME) &&
	       (!ia || set_variable("FI_DAT_IA", ia));
}

struct trial {
	const char *directory, *ia;
};

/* libfabric says nothing of a provider that it cannot load, so the loader is asked directly. */
static json_t *explain_absence(const char *directory)
{
	json_t *path = text_format("%s/" FABRIC_PROVIDER_FILE, directory);
	bool loads = dlopen(json_string_value(path), RTLD_NOW | RTLD_LOCAL) != NULL;

	json_decref(path);
	return text_value(loads ? "fi_getinfo does not find it" : dlerror());
}

/* dattool does not link libfabric, so that it runs on hosts that have none. */
static void load_provider(json_t *result, const void *context)
{
	int (*get_info)(uint32_t, const char *, const char *, uint64_t, const void *, void **);
	const struct trial *trial = context;
	uint32_t (*get_version)(void);
	void *library, *info;
	uint32_t version;

	if (!select_fabric_provider(trial->directory, trial->ia)) {
		put(result, "cause", text_value(failure_text()));
		return;
	}
	library = dlopen(LIBFABRIC, RTLD_NOW | RTLD_GLOBAL);
	*(void **)&get_version = library ? dlsym(library, "fi_version") : NULL;
	*(void **)&get_info = library ? dlsym(library, "fi_getinfo") : NULL;
	if (!get_version || !get_info) {
		put(result, "missing", text_value(dlerror()));
		return;
	}
	version = get_version();
	put(result, "version", text_format("%u.%u", version >> 16, version & 0xffff));
	if (version < OLDEST_LIBFABRIC)
		put(result, "cause", json_string("it needs libfabric 1.17 or later"));
	else if (get_info(version, NULL, NULL, 0, NULL, &info) != 0)
		put(result, "cause", explain_absence(trial->directory));
}

void check_fabric_provider(json_t *findings, const char *name)
{
	char directory[PATH_MAX];
	json_t *result;

	if (!find_fabric_provider(directory)) {
		add_finding(
			findings, "libfabric", SEVERITY_NOTE, text_value(failure_text()),
			json_string(
				"MPI libraries need it. Install libdapl2-libfabric, or build with libfabric's headers present."));
		failure_clear();
		return;
	}
	result = run_in_child(load_provider, &(struct trial){ directory, name });
	if (*text_of(result, "missing"))
		add_finding(
			findings, "libfabric", SEVERITY_NOTE,
			text_format("the provider was not tried: %s", text_of(result, "missing")),
			json_string(
				"If the MPI library brings its own libfabric, put that in LD_LIBRARY_PATH."));
	else if (*text_of(result, "cause"))
		add_finding(
			findings, "libfabric", SEVERITY_ERROR,
			text_format("the provider in %s does not load: %s", directory,
				    text_of(result, "cause")),
			text_format(
				"Install it again. 'FI_LOG_LEVEL=info dattool exec -P %s fi_info' shows each step.",
				name));
	else
		add_finding(findings, "libfabric", SEVERITY_OK,
			    text_format("libfabric %s loads the provider in %s, on %s",
					text_of(result, "version"), directory, name),
			    NULL);
	json_decref(result);
}
