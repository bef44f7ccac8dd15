/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds provider libraries and loads them. */
#include "dat/loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "dapl/util/log.h"
#include "dapl/util/settings.h"

#define CMA_PROVIDER "libdaplofa.so.2"
#define SCM_PROVIDER "libdaploscm.so.2"
#define UCM_PROVIDER "libdaploucm.so.2"

/* Ours stand in for these when they cannot be loaded. mcm has the addresses of ucm. */
static const char *const like_scm[] = { "libdaploscm.so", NULL };
static const char *const like_ucm[] = { "libdaploucm.so", "libdaplomcm.so", NULL };
static const char *const dat12_cma[] = { "libdaplcma.so", NULL };
static const char *const dat12_scm[] = { "libdaplscm.so", NULL };

static void configure_log(void)
{
	dapl_log_set_name("libdat2");

	uint32_t mask = dapl_setting_read(DAT_SET_DBG_TYPE);

	dapl_log_configure(mask, dapl_setting_read(DAT_SET_DBG_DEST));
}

void dat_start_log(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, configure_log);
}

static bool is_one_of(const char *path, const char *const stems[])
{
	const char *slash = strrchr(path, '/');
	const char *file = slash ? slash + 1 : path;

	for (; *stems; stems++)
		if (strncmp(file, *stems, strlen(*stems)) == 0)
			return true;
	return false;
}

/* The file of libdat2. The function is one that libdat.so.1 does not have. */
static const char *registry_path(void)
{
	Dl_info info;

	return dladdr((void *)dat_registry_providers_related, &info) ? info.dli_fname : "";
}

/* The reference's providers use the registry without linking it, so they need it to be global. */
static void expose_registry(void)
{
	void *registry = dlopen(registry_path(), RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);

	if (registry)
		dlclose(registry);
}

/* Looks beside the registry first, so that an installation keeps to its own providers. */
static void *open_library(const char *name, char cause[DAT_CAUSE_SIZE])
{
	const char *registry = registry_path();
	const char *slash = strrchr(registry, '/');
	char beside[PATH_MAX];

	if (slash && !strchr(name, '/') &&
	    snprintf(beside, sizeof(beside), "%.*s/%s", (int)(slash - registry), registry, name) <
		    PATH_MAX &&
	    access(beside, F_OK) == 0)
		name = beside;

	/* Handles and threads outlive the last IA. */
	void *object = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);

	if (!object)
		snprintf(cause, DAT_CAUSE_SIZE, "%s", dlerror());
	return object;
}

static void *open_provider(const struct dat_conf_entry *entry, char cause[DAT_CAUSE_SIZE])
{
	if (is_one_of(entry->library, dat12_cma))
		return open_library(CMA_PROVIDER, cause);
	if (is_one_of(entry->library, dat12_scm))
		return open_library(SCM_PROVIDER, cause);
	/*
	 * A provider built for 1.2 has the same entry points, and would be called with 2.0 layouts.
	 */
	if (entry->major < 2 && !strstr(entry->library, ".so.2")) {
		snprintf(cause, DAT_CAUSE_SIZE,
			 "%s is not a DAT 2.0 provider (*.so.2), which u1.2 lines need too",
			 entry->library);
		return NULL;
	}

	void *object = open_library(entry->library, cause);
	const char *stand_in = is_one_of(entry->library, like_scm) ? SCM_PROVIDER : UCM_PROVIDER;

	if (object || !(is_one_of(entry->library, like_scm) || is_one_of(entry->library, like_ucm)))
		return object;
	dapl_log(DAT_LOG_PASSED_OVER, "%s; trying %s", cause, stand_in);
	return open_library(stand_in, cause);
}

bool dat_library_load(const struct dat_conf_entry *entry, struct dat_library *library,
		      char cause[DAT_CAUSE_SIZE])
{
	Dl_info info;

	dat_start_log();
	expose_registry();

	void *object = open_provider(entry, cause);

	if (!object)
		return false;
	library->init = (DAT_PROVIDER_INIT_FUNC)dlsym(object, DAT_PROVIDER_INIT_FUNC_STR);
	library->fini = (DAT_PROVIDER_FINI_FUNC)dlsym(object, DAT_PROVIDER_FINI_FUNC_STR);
	dlclose(object);
	if (!library->init) {
		snprintf(cause, DAT_CAUSE_SIZE, "%s has no " DAT_PROVIDER_INIT_FUNC_STR,
			 entry->library);
		return false;
	}
	library->path = dladdr((void *)library->init, &info) ? info.dli_fname : entry->library;
	dapl_log(DAT_LOG_LOADING, "loaded %s", library->path);
	return true;
}
