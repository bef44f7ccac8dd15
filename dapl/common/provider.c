/* SPDX-License-Identifier: BSD-2-Clause */
/* The library's entry points, and the table that it gives the registry. */
#include "dapl/common/provider.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/util/lock.h"
#include "dapl/util/log.h"

DAPL_EXPORT void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *ia_params);
DAPL_EXPORT void dat_provider_fini(const DAT_PROVIDER_INFO *info);

const DAT_PROVIDER dapl_provider = {
#define TABLE_ENTRY(name) .name##_func = dapl_##name,
	DAPL_CALLS(TABLE_ENTRY)
#undef TABLE_ENTRY
};

static struct dapl_lock registrations_lock; /* held across fork */
static struct dapl_list registrations = { &registrations, &registrations };

static void lock_registrations(void)
{
	dapl_lock(&registrations_lock);
}

static void unlock_registrations(void)
{
	dapl_unlock(&registrations_lock);
}

static void reset_lock_in_child(void)
{
	registrations_lock = (struct dapl_lock){ 0 };
}

__attribute__((constructor)) static void watch_for_forks(void)
{
	pthread_atfork(lock_registrations, unlock_registrations, reset_lock_in_child);
}

static bool same_variant(const DAT_PROVIDER_INFO *a, const DAT_PROVIDER_INFO *b)
{
	return a->dapl_version_major == b->dapl_version_major &&
	       a->dapl_version_minor == b->dapl_version_minor &&
	       a->is_thread_safe == b->is_thread_safe;
}

/* The newest registration of the name, and of the variant unless that is NULL. */
static struct dapl_registration *find(const char *name, const DAT_PROVIDER_INFO *variant)
{
	struct dapl_registration *found = NULL;

	lock_registrations();
	dapl_list_for_each (link, &registrations) {
		struct dapl_registration *each = container_of(link, struct dapl_registration, link);

		if (!strcmp(each->info.ia_name, name) &&
		    (!variant || same_variant(&each->info, variant)))
			found = each;
	}
	unlock_registrations();
	return found;
}

const struct dapl_registration *dapl_registration_find(const char *name)
{
	return find(name, NULL);
}

static void forget(struct dapl_registration *registration)
{
	lock_registrations();
	dapl_list_remove(&registration->link);
	unlock_registrations();
	free(registration);
}

void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *ia_params)
{
	size_t size = strlen(ia_params) + 1;
	struct dapl_registration *registration = malloc(sizeof(*registration) + size);

	if (!registration) {
		dapl_log(DAPL_LOG_ERROR, "%s: out of memory", info->ia_name);
		return;
	}
	registration->info = *info;
	registration->table = dapl_provider;
	registration->table.device_name = registration->info.ia_name;
	memcpy(registration->ia_params, ia_params, size);
	lock_registrations();
	dapl_list_append(&registrations, &registration->link);
	unlock_registrations();
	if (dat_registry_add_provider(&registration->table, &registration->info))
		forget(registration);
}

void dat_provider_fini(const DAT_PROVIDER_INFO *info)
{
	struct dapl_registration *registration = find(info->ia_name, info);

	/* At exit the reference registry gets here with IAs still open, and refuses the removal. */
	if (registration &&
	    !dat_registry_remove_provider(&registration->table, &registration->info))
		forget(registration);
}
