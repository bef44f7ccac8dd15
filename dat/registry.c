/* SPDX-License-Identifier: BSD-2-Clause */
/* Providers come and go, and IAs are opened and closed. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <dat2/dat_dapl_extensions.h>

#include "dapl/util/address.h"
#include "dapl/util/log.h"
#include "dat/catalog.h"
#include "dat/handles.h"
#include "dat/loader.h"

#define SHORTAGE DAT_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_NO_SUBTYPE)
#define NOT_FOUND DAT_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED)
#define BAD_LINES_SHOWN 10

/* A provider that has been added under one name, version and thread safety. */
struct dat_registration {
	struct dat_registration *next;
	DAT_PROVIDER_INFO info;
	const DAT_PROVIDER *provider;
	unsigned int open_ias;
	/* The rest is set if the registry initialised it, rather than the application. */
	bool from_entry;
	unsigned int line;
	DAT_PROVIDER_FINI_FUNC fini;
};

/* One call of dat_ia_openv. */
struct opening {
	DAT_PROVIDER_INFO request;
	DAT_COUNT async_qlen;
	DAT_EVD_HANDLE *async_evd;
	DAT_IA_HANDLE *ia;
};

/*
 * Guards the registrations and changes to the tables of handles.h. It is held across a provider's
 * init, open and fini, which call back. No forwarded call takes it, so it is safe to allocate
 * under.
 */
static pthread_mutex_t registry_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct dat_registration *registrations;

/* Set under the lock. From then on the catalog does not change. */
static atomic_bool catalog_is_loaded;
static struct dat_catalog catalog;

/* Why the entry that this thread is trying did not open. */
static _Thread_local char cause[DAT_CAUSE_SIZE];

/* Returns the cancellation state, for unlock to restore. */
static int lock(void)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&registry_lock);
	return cancel_state;
}

static void unlock(int cancel_state)
{
	pthread_mutex_unlock(&registry_lock);
	pthread_setcancelstate(cancel_state, NULL);
}

/*
 * The lock is not taken before a fork: its holder may be waiting for a lock that the fork handler
 * of a provider or of the application has taken. Instead each change under it becomes visible by
 * one last store, and the child gets a new lock.
 */
static void reset_lock_in_child(void)
{
	registry_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset_lock_in_child);
}

static void report_bad_line(void *context, const char *path, const struct dat_conf_span *span,
			    const char *fault)
{
	size_t *bad_lines = context;

	if (++*bad_lines <= BAD_LINES_SHOWN)
		dapl_log(DAPL_LOG_ERROR, "%s:%u: line ignored: %s", path, span->first_line, fault);
}

static bool is_shortage(int error)
{
	return error == ENOMEM || error == EMFILE || error == ENFILE;
}

/* Holds the lock. A shortage may pass, so after one the next call reads the file again. */
static void read_catalog(void)
{
	const char *path = dat_conf_path();
	size_t bad_lines = 0;
	int error = dat_catalog_load(&catalog, path, report_bad_line, &bad_lines);

	if (bad_lines > BAD_LINES_SHOWN)
		dapl_log(DAPL_LOG_ERROR, "%s: %zu more bad lines ignored", path,
			 bad_lines - BAD_LINES_SHOWN);
	if (error)
		dapl_log(DAPL_LOG_ERROR, "cannot read %s: %s", path, strerror(error));
	else
		dapl_log(DAT_LOG_LOADING, "%zu entries in %s", catalog.count,
			 path ? path : "no dat.conf");
	if (is_shortage(error))
		dat_catalog_free(&catalog);
	else
		catalog_is_loaded = true;
}

static bool load_catalog(void)
{
	if (!catalog_is_loaded) {
		int cancel_state = lock();

		if (!catalog_is_loaded)
			read_catalog();
		unlock(cancel_state);
	}
	return catalog_is_loaded;
}

/* The link that points at the registration, or the one at the end of the list. */
static struct dat_registration **find_link(const DAT_PROVIDER_INFO *info)
{
	struct dat_registration **link = &registrations;

	for (; *link; link = &(*link)->next) {
		const DAT_PROVIDER_INFO *other = &(*link)->info;

		if (strncmp(other->ia_name, info->ia_name, sizeof(info->ia_name)) == 0 &&
		    other->dapl_version_major == info->dapl_version_major &&
		    other->dapl_version_minor == info->dapl_version_minor &&
		    other->is_thread_safe == info->is_thread_safe)
			break;
	}
	return link;
}

static void drop(struct dat_registration **link)
{
	struct dat_registration *registration = *link;

	__atomic_store_n(link, registration->next, __ATOMIC_RELEASE);
	free(registration);
}

DAT_RETURN dat_registry_add_provider(const DAT_PROVIDER *provider, const DAT_PROVIDER_INFO *info)
{
	if (!provider || !provider->ia_open_func || !provider->ia_close_func)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1);
	if (!info || !memchr(info->ia_name, '\0', sizeof(info->ia_name)))
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
	dat_start_log();
	dapl_log(DAT_LOG_PROVIDER_CALL, "dat_registry_add_provider(\"%s\")", info->ia_name);

	struct dat_registration *registration = malloc(sizeof(*registration));

	if (!registration)
		return DAT_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
	*registration = (struct dat_registration){ .info = *info, .provider = provider };

	int cancel_state = lock();
	struct dat_registration **link = find_link(info);
	DAT_RETURN status = DAT_SUCCESS;

	if (*link) {
		free(registration);
		status = DAT_ERROR(DAT_PROVIDER_ALREADY_REGISTERED, DAT_NO_SUBTYPE);
	} else {
		atomic_thread_fence(memory_order_release);
		*link = registration;
	}
	unlock(cancel_state);
	return status;
}

DAT_RETURN dat_registry_remove_provider(const DAT_PROVIDER *provider, const DAT_PROVIDER_INFO *info)
{
	if (!provider)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1);
	if (!info)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
	dat_start_log();
	dapl_log(DAT_LOG_PROVIDER_CALL, "dat_registry_remove_provider(\"%.255s\")", info->ia_name);

	int cancel_state = lock();
	struct dat_registration **link = find_link(info);
	DAT_RETURN status = DAT_SUCCESS;

	if (!*link)
		status = NOT_FOUND;
	else if ((*link)->open_ias > 0)
		status = DAT_ERROR(DAT_PROVIDER_IN_USE, DAT_NO_SUBTYPE);
	else
		drop(link);
	unlock(cancel_state);
	return status;
}

DAT_RETURN dats_add_handle_arena(const void *base, size_t size)
{
	if (!base || (uintptr_t)base % DATS_HANDLE_SLOT_SIZE != 0)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1);
	if (size == 0 || size % DATS_HANDLE_SLOT_SIZE != 0)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);

	int cancel_state = lock();
	bool added = dat_arena_add((uintptr_t)base, size);

	unlock(cancel_state);
	return added ? DAT_SUCCESS : DAT_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_NO_SUBTYPE);
}

void dats_explain_open_failure(const char *text)
{
	snprintf(cause, sizeof(cause), "%s", text ? text : "");
}

/* Undoes the registry's own init once no IA is left. Holds the lock. */
static void finish_if_idle(struct dat_registration *registration)
{
	if (!registration->from_entry || registration->open_ias > 0)
		return;

	DAT_PROVIDER_INFO info = registration->info;

	if (registration->fini)
		registration->fini(&info);

	/* One that stays behind would keep the name from its other entries. */
	struct dat_registration **link = find_link(&info);

	if (*link)
		drop(link);
}

/* Our providers do not open with a cluster key that they cannot use, but others know of none. */
static bool ignores_cluster_key(const DAT_PROVIDER *provider, DAT_IA_HANDLE ia)
{
	DAT_PROVIDER_ATTR attr = { 0 };

	if (!getenv("DAPL_KEY_FILE"))
		return false;
	if (!provider->ia_query_func ||
	    provider->ia_query_func(ia, NULL, 0, NULL, DAT_PROVIDER_FIELD_ALL, &attr) !=
		    DAT_SUCCESS)
		return true;
	for (DAT_COUNT i = 0; i < attr.num_provider_specific_attr; i++)
		if (!strcmp(attr.provider_specific_attr[i].name, DAT_DAPL_ATTR_ENCRYPTS))
			return false;
	return true;
}

/* Holds the lock. */
static DAT_RETURN open_registered(struct opening *opening, struct dat_registration *registration)
{
	DAT_EVD_HANDLE async_evd = *opening->async_evd;
	DAT_IA_HANDLE provider_ia = DAT_HANDLE_NULL;
	const char *type = "an unknown code";

	if (!dat_ia_slot_available()) {
		snprintf(cause, sizeof(cause), "%d IAs are open, which is the limit", DAT_IA_MAX);
		return DAT_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_DEVICE);
	}

	DAT_RETURN status = registration->provider->ia_open_func(
		opening->request.ia_name, opening->async_qlen, &async_evd, &provider_ia);

	if (status == DAT_SUCCESS && ignores_cluster_key(registration->provider, provider_ia)) {
		registration->provider->ia_close_func(provider_ia, DAT_CLOSE_ABRUPT_FLAG);
		snprintf(cause, sizeof(cause),
			 "DAPL_KEY_FILE is set, and this provider cannot encrypt");
		return DAT_ERROR(DAT_MODEL_NOT_SUPPORTED, DAT_NO_SUBTYPE);
	}
	if (status == DAT_SUCCESS) {
		registration->open_ias++;
		*opening->ia = dat_ia_slot_add(provider_ia, registration);
		*opening->async_evd = async_evd;
	} else if (!cause[0]) {
		dat_strerror(status, &type, NULL);
		snprintf(cause, sizeof(cause), "the provider returned %s (%#x)", type, status);
	}
	return status;
}

/* Holds the lock. */
static DAT_RETURN open_loaded(struct opening *opening, const struct dat_conf_entry *entry,
			      const struct dat_library *library)
{
	DAT_PROVIDER_INFO info = opening->request;

	/* A provider never sees DAT 1.2, which libdat translates. */
	info.dapl_version_major = entry->major < 2 ? 2 : entry->major;
	info.dapl_version_minor = entry->major < 2 ? 0 : entry->minor;
	info.is_thread_safe = entry->thread_safe ? DAT_TRUE : DAT_FALSE;

	struct dat_registration *registration = *find_link(&info);

	if (!registration) {
		/* Init returns nothing, so errno is the only sign of what went wrong. */
		errno = 0;
		library->init(&info, entry->ia_params);
		registration = *find_link(&info);
		if (!registration && is_shortage(errno)) {
			snprintf(cause, sizeof(cause), "%s did not register: %s", entry->library,
				 strerror(errno));
			return SHORTAGE;
		}
		if (!registration) {
			if (!cause[0])
				snprintf(cause, sizeof(cause),
					 "%s did not register; check its parameters \"%s\"",
					 entry->library, entry->ia_params);
			return NOT_FOUND;
		}
		registration->line = entry->span.first_line;
		registration->fini = library->fini;
		registration->from_entry = true;
	} else if (registration->from_entry && registration->line != entry->span.first_line) {
		snprintf(cause, sizeof(cause), "the name is open through line %u",
			 registration->line);
		return NOT_FOUND;
	}

	DAT_RETURN status = open_registered(opening, registration);

	finish_if_idle(registration);
	return status;
}

static DAT_RETURN open_entry(struct opening *opening, const struct dat_conf_entry *entry)
{
	struct dat_library library;

	/* Not under the lock: a constructor that opens an IA holds the dynamic loader's. */
	errno = 0;
	if (!dat_library_load(entry, &library, cause))
		return is_shortage(errno) ? SHORTAGE : NOT_FOUND;
	cause[0] = '\0';

	int cancel_state = lock();
	DAT_RETURN status = open_loaded(opening, entry, &library);

	unlock(cancel_state);
	return status;
}

/* Opens a provider that the application added itself. Returns false if there is none. */
static bool open_added(struct opening *opening, DAT_RETURN *status)
{
	int cancel_state = lock();
	struct dat_registration *registration = *find_link(&opening->request);
	bool found = registration && !registration->from_entry;

	cause[0] = '\0';
	if (found)
		*status = open_registered(opening, registration);
	unlock(cancel_state);
	return found;
}

/* Adds the cause of one entry's failure to a list. */
static void note_cause(char causes[DAPL_LOG_LINE_MAX], const struct dat_conf_entry *entry)
{
	const char *suspect = dat_conf_suspect_field(entry);
	size_t used = strlen(causes), length = strlen(cause);

	if (suspect)
		snprintf(cause + length, sizeof(cause) - length,
			 "; the field %s holds a no-break space", suspect);
	if (entry->span.first_line == 0)
		snprintf(causes + used, DAPL_LOG_LINE_MAX - used, "%s%s", used ? "; " : "", cause);
	else
		snprintf(causes + used, DAPL_LOG_LINE_MAX - used, "%s%s (%s:%u)", used ? "; " : "",
			 cause, catalog.path, entry->span.first_line);
}

static DAT_RETURN explain_no_candidate(const struct dat_candidates *walk,
				       char causes[DAPL_LOG_LINE_MAX])
{
	const struct dat_conf_entry *entry = walk->mismatched;

	if (!entry) {
		snprintf(
			causes, DAPL_LOG_LINE_MAX,
			"no such name in %s; \"auto\", \"soft\", \"soft-<interface>\" and \"roce-<interface>\" need no entry",
			catalog.path ? catalog.path : "dat.conf, which was not found");
		return NOT_FOUND;
	}
	if (walk->mismatch == DAT_NAME_NOT_REGISTERED)
		snprintf(cause, sizeof(cause), "its entry is nondefault");
	else if (walk->mismatch == DAT_THREAD_SAFETY_NOT_FOUND)
		snprintf(cause, sizeof(cause),
			 "its entry is nonthreadsafe, and the program asks for threadsafe");
	else
		snprintf(cause, sizeof(cause),
			 "its entry is for DAT %u.%u, and the program asks for %u.%u", entry->major,
			 entry->minor, walk->request->dapl_version_major,
			 walk->request->dapl_version_minor);
	note_cause(causes, entry);
	return DAT_ERROR(DAT_PROVIDER_NOT_FOUND, walk->mismatch);
}

static bool has_more_candidates(struct dat_candidates walk)
{
	return dat_candidates_next(&walk) != NULL;
}

/* Undoes an open whose interface has no carrier. async_evd is what the application passed. */
static bool close_if_no_carrier(struct opening *opening, DAT_EVD_HANDLE async_evd)
{
	DAT_IA_ATTR attr = { 0 };
	union dapl_address address;

	if (dat_ia_query(*opening->ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL) != DAT_SUCCESS ||
	    !dapl_address_copy(&address, attr.ia_address_ptr) ||
	    !dapl_address_lacks_carrier(&address) ||
	    dat_ia_close(*opening->ia, DAT_CLOSE_ABRUPT_FLAG) != DAT_SUCCESS)
		return false;
	*opening->ia = DAT_HANDLE_NULL;
	*opening->async_evd = async_evd;
	snprintf(cause, sizeof(cause), "the interface of %s has no carrier",
		 DAPL_ADDRESS_TEXT(&address));
	return true;
}

/*
 * Opens the first entry that has a carrier. If none has, the first that opens: the link may come.
 */
static DAT_RETURN open_first_candidate(struct opening *opening, char causes[DAPL_LOG_LINE_MAX])
{
	struct dat_candidates walk = { .catalog = &catalog, .request = &opening->request };
	const struct dat_conf_entry *entry, *without_carrier = NULL;
	DAT_EVD_HANDLE async_evd = *opening->async_evd;
	DAT_RETURN result = NOT_FOUND;

	if (!load_catalog()) {
		snprintf(causes, DAPL_LOG_LINE_MAX, "no memory or descriptor to read dat.conf");
		return SHORTAGE;
	}
	while ((entry = dat_candidates_next(&walk))) {
		DAT_RETURN status = open_entry(opening, entry);

		if (status == DAT_SUCCESS) {
			bool has_rival = without_carrier || has_more_candidates(walk);

			if (!has_rival || !close_if_no_carrier(opening, async_evd))
				return status;
			if (!without_carrier)
				without_carrier = entry;
			status = NOT_FOUND;
		}
		dapl_log(DAT_LOG_PASSED_OVER, "\"%s\" on %s: %s", entry->name, entry->library,
			 cause);
		note_cause(causes, entry);
		/* What a provider answered says more than a missing library. */
		if (status != NOT_FOUND)
			result = status;
	}
	if (without_carrier) {
		result = open_entry(opening, without_carrier);
		if (result != DAT_SUCCESS)
			note_cause(causes, without_carrier);
	}
	return walk.found > 0 ? result : explain_no_candidate(&walk, causes);
}

static DAT_RETURN open_by_name(DAT_NAME_PTR name, DAT_COUNT async_qlen, DAT_EVD_HANDLE *async_evd,
			       DAT_IA_HANDLE *ia, DAT_UINT32 major, DAT_UINT32 minor,
			       DAT_BOOLEAN thread_safe, bool is_quiet)
{
	struct opening opening = {
		.request = { .dapl_version_major = major,
			     .dapl_version_minor = minor,
			     .is_thread_safe = thread_safe },
		.async_qlen = async_qlen,
		.async_evd = async_evd,
		.ia = ia,
	};
	char causes[DAPL_LOG_LINE_MAX] = "";
	DAT_RETURN status;

	if (!name || strnlen(name, DAT_NAME_MAX_LENGTH) == DAT_NAME_MAX_LENGTH)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1);
	if (!async_evd)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
	if (!ia)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG4);
	memcpy(opening.request.ia_name, name, strlen(name) + 1);
	dat_start_log();
	dapl_log(DAT_LOG_CONSUMER_CALL, "dat_ia_openv(\"%s\", %u.%u)", name, major, minor);

	if (!open_added(&opening, &status))
		status = open_first_candidate(&opening, causes);
	if (status != DAT_SUCCESS)
		dapl_log(is_quiet ? DAT_LOG_PASSED_OVER : DAPL_LOG_ERROR, "cannot open \"%s\": %s",
			 name, causes[0] ? causes : cause);
	return status;
}

DAT_RETURN dat_ia_openv(DAT_NAME_PTR name, DAT_COUNT async_qlen, DAT_EVD_HANDLE *async_evd,
			DAT_IA_HANDLE *ia, DAT_UINT32 major, DAT_UINT32 minor,
			DAT_BOOLEAN thread_safe)
{
	return open_by_name(name, async_qlen, async_evd, ia, major, minor, thread_safe, false);
}

DAT_RETURN dat_open_quietly(DAT_NAME_PTR name, DAT_IA_HANDLE *ia)
{
	DAT_EVD_HANDLE no_evd = DAT_EVD_ASYNC_EXISTS;

	return open_by_name(name, 0, &no_evd, ia, DAT_VERSION_MAJOR, DAT_VERSION_MINOR,
			    DAT_THREADSAFE, true);
}

DAT_RETURN dat_ia_close(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags)
{
	dat_start_log();
	dapl_log(DAT_LOG_CONSUMER_CALL, "dat_ia_close(%p)", ia);

	int cancel_state = lock();
	struct dat_ia_slot *slot = dat_ia_slot_find(ia);

	if (!slot || slot->closing) {
		unlock(cancel_state);
		return DAT_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_IA);
	}

	/*
	 * The provider may wait for its peers and its threads, so other IAs must not wait for it.
	 */
	struct dat_registration *registration = slot->owner;

	slot->closing = true;
	pthread_mutex_unlock(&registry_lock);

	DAT_RETURN status = registration->provider->ia_close_func(slot->provider_ia, flags);

	pthread_mutex_lock(&registry_lock);
	slot->closing = false;
	if (status == DAT_SUCCESS) {
		dat_ia_slot_remove(slot);
		registration->open_ias--;
		finish_if_idle(registration);
	}
	unlock(cancel_state);
	return status;
}

static DAT_RETURN list_providers(bool for_dat12, DAT_COUNT max, DAT_COUNT *count,
				 DAT_PROVIDER_INFO *list[])
{
	dat_start_log();
	dapl_log(DAT_LOG_CONSUMER_CALL, "dat_registry_list_providers(%d)", max);
	if (!count)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);

	if (!load_catalog())
		return SHORTAGE;
	*count = (DAT_COUNT)dat_catalog_list(&catalog, for_dat12, 0, NULL);
	if (max <= 0)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1);
	for (DAT_COUNT i = 0; i < max && i < *count; i++)
		if (!list || !list[i])
			return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
	*count = (DAT_COUNT)dat_catalog_list(&catalog, for_dat12, (size_t)max, list);
	return DAT_SUCCESS;
}

DAT_RETURN dat_registry_list_providers(DAT_COUNT max, DAT_COUNT *count, DAT_PROVIDER_INFO *list[])
{
	return list_providers(false, max, count, list);
}

DAT_RETURN dats_list_providers_12(DAT_COUNT max, DAT_COUNT *count, DAT_PROVIDER_INFO *list[])
{
	return list_providers(true, max, count, list);
}
