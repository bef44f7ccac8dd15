/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening and closing an interface adapter. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/common/evd.h"
#include "dapl/common/keys.h"
#include "dapl/common/provider.h"
#include "dapl/util/cluster_key.h"
#include "dapl/util/os.h"

#pragma weak dats_explain_open_failure

#define BLANKS " \t"

DAT_RETURN dapl_return_of_errno(int error)
{
	switch (error) {
	case 0:
		return DAT_SUCCESS;
	case ENOMEM:
	case ENOBUFS:
	case EAGAIN:
		return DAPL_NO_MEMORY;
	case EMFILE:
	case ENFILE:
	case ENOSPC:
		return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_DEVICE);
	case EADDRINUSE:
		/*
		 * No error class, as in the reference: consumers compare it without DAT_GET_TYPE.
		 */
		return DAT_CONN_QUAL_IN_USE;
	case EACCES:
	case EPERM:
		return DAPL_ERROR(DAT_PRIVILEGES_VIOLATION, DAT_NO_SUBTYPE);
	case EADDRNOTAVAIL:
	case ENETUNREACH:
	case EHOSTUNREACH:
		return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE);
	case EAFNOSUPPORT:
		return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED);
	case EOPNOTSUPP:
		return DAPL_NOT_SUPPORTED;
	case EINVAL:
	case EFAULT:
		return DAPL_ERROR(DAT_INVALID_PARAMETER, DAT_NO_SUBTYPE);
	default:
		return DAPL_ERROR(DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE);
	}
}

/* ia_params is "DEVICE PORT", and perhaps the name of a link. The port may be left out. */
static DAT_RETURN open_transport(struct dapl_ia *ia, char cause[DAPL_CAUSE_SIZE])
{
	const char *params = ia->registration->ia_params;
	const char *start = params + strspn(params, BLANKS);
	size_t length = strcspn(start, BLANKS);
	char device[DAT_NAME_MAX_LENGTH], *end;
	unsigned long port = strtoul(start + length, &end, 10);
	const char *link = end + strspn(end, BLANKS);
	size_t link_length = dapl_ops.has_named_links && end != start + length && link != end
				     ? strcspn(link, BLANKS)
				     : 0;
	DAT_RETURN result;

	if (!length || length >= sizeof(device) || port > UINT16_MAX ||
	    link_length >= sizeof(ia->link_name) ||
	    link[link_length + strspn(link + link_length, BLANKS)]) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE,
			       "ia_params \"%.300s\" is not a name followed by a port number",
			       params);
		return DAPL_ERROR(DAT_INVALID_PARAMETER, DAT_NO_SUBTYPE);
	}
	memcpy(device, start, length);
	device[length] = '\0';
	memcpy(ia->link_name, link, link_length);
	pthread_mutex_lock(&ia->locks->control);
	result = dapl_ops.open(ia, device, (unsigned int)port, cause);
	pthread_mutex_unlock(&ia->locks->control);
	return result;
}

static void describe_to_tools(struct dapl_ia *ia)
{
	struct dapl_record_file *file = ia->records.file;

	memcpy(file->ia_name, ia->registration->info.ia_name, sizeof(file->ia_name));
	memcpy(file->adapter_name, ia->attr.adapter_name, sizeof(file->adapter_name));
	(void)snprintf(file->provider_name, sizeof(file->provider_name), "%s", dapl_ops.name);
	file->address = ia->address;
	file->magic = DAPL_RECORDS_MAGIC;
}

static void free_ia(struct dapl_ia *ia)
{
	dapl_records_close(&ia->records);
	dapl_unmap(ia->keys, sizeof(*ia->keys));
	if (ia->locks) {
		dapl_pool_orphan(&ia->locks->root, ia->async_notices);
		dapl_pool_collect_garbage(ia);
		dapl_locks_vacate(ia->locks);
		dapl_locks_release(ia->locks);
	}
	free(ia);
}

static struct dapl_ia *allocate_ia(const struct dapl_registration *registration,
				   char cause[DAPL_CAUSE_SIZE])
{
	struct dapl_ia *ia = dapl_handles_init() ? calloc(1, sizeof(*ia)) : NULL;

	if (!ia)
		return NULL;
	ia->object = (struct dapl_object){ .ia = ia, .kind = DAPL_IA };
	ia->registration = registration;
	ia->conn_reaper.expired = dapl_conn_reaper_expired;
	dapl_list_init(&ia->ended_conns);
	for (int kind = 0; kind < DAPL_KIND_COUNT; kind++)
		dapl_list_init(&ia->objects[kind]);
	dapl_settings_read(ia->settings);
	dapl_ia_preset_attributes(ia);
	ia->locks = dapl_locks_claim();
	if (ia->locks) {
		ia->locks->ia = ia;
		ia->object.group = &ia->locks->root;
		ia->async_notices = dapl_pool_create(sizeof(struct dapl_notice), 0, false);
	} else {
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "%d IAs are open already", DAPL_MAX_IAS);
	}
	ia->keys = dapl_map_private(sizeof(*ia->keys));
	if (dapl_records_open(&ia->records) && ia->keys && ia->async_notices)
		return ia;
	free_ia(ia);
	return NULL;
}

static void destroy_all(struct dapl_ia *ia, enum dapl_kind kind,
			void (*destroy)(struct dapl_object *object))
{
	while (!dapl_list_empty(&ia->objects[kind]))
		destroy(container_of(ia->objects[kind].next, struct dapl_object, link));
}

/* Control lock alone; ia->closing is set. */
static void destroy_objects(struct dapl_ia *ia)
{
	destroy_all(ia, DAPL_CR, dapl_cr_destroy);
	destroy_all(ia, DAPL_PSP, dapl_sp_destroy);
	destroy_all(ia, DAPL_RSP, dapl_sp_destroy);
	destroy_all(ia, DAPL_CSP, dapl_sp_destroy);
	destroy_all(ia, DAPL_EP, dapl_ep_destroy);
	dapl_conn_reap(ia);
	dapl_ia_await_copies(ia);
	destroy_all(ia, DAPL_SRQ, dapl_srq_destroy);
	destroy_all(ia, DAPL_RMR, dapl_rmr_destroy);
	dapl_lmr_destroy_all(ia);
	destroy_all(ia, DAPL_EVD, dapl_evd_destroy);
	destroy_all(ia, DAPL_CNO, dapl_cno_destroy);
	destroy_all(ia, DAPL_PZ, dapl_pz_destroy);
}

/* No lock. */
static void stop_ia(struct dapl_ia *ia, bool transport_is_open)
{
	dapl_agents_stop(ia);
	dapl_reactor_stop(&ia->progress);
	dapl_reactor_stop(&ia->reactor);
	if (transport_is_open)
		dapl_ia_close_transport(ia);
	dapl_reactor_destroy(&ia->progress);
	dapl_reactor_destroy(&ia->reactor);
}

static DAT_RETURN publish_ia(struct dapl_ia *ia, DAT_COUNT async_length, bool make_async_evd)
{
	DAT_RETURN result = DAT_SUCCESS;
	struct dapl_evd *evd;

	pthread_mutex_lock(&ia->locks->control);
	if (make_async_evd)
		result = dapl_evd_make(ia, async_length ? async_length : 1, DAT_EVD_ASYNC_FLAG,
				       &evd);
	dapl_ia_lock(ia);
	ia->made_async_evd = make_async_evd;
	if (!result)
		ia->object.handle =
			dapl_handle_issue(ia->object.group, &ia->registration->table, DAPL_IA, ia);
	ia->closing = !ia->object.handle;
	dapl_ia_unlock(ia);
	if (ia->closing)
		destroy_objects(ia);
	dapl_pool_collect_garbage(ia);
	pthread_mutex_unlock(&ia->locks->control);
	return ia->closing ? DAPL_NO_MEMORY : DAT_SUCCESS;
}

/* Returns 0 or an errno value. */
static int start_threads(struct dapl_ia *ia)
{
	int error = dapl_reactor_start(&ia->reactor, &ia->locks->control, &ia->locks->root.lock);

	if (error)
		return error;
	error = dapl_reactor_start(&ia->progress, NULL, NULL);
	if (error) {
		dapl_reactor_stop(&ia->reactor);
		dapl_reactor_destroy(&ia->reactor);
	}
	return error;
}

static DAT_RETURN start_ia(struct dapl_ia *ia, DAT_COUNT async_length, bool make_async_evd,
			   char cause[DAPL_CAUSE_SIZE])
{
	int error = start_threads(ia);
	DAT_RETURN result;

	if (error) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "cannot start the progress thread: %s",
			       dapl_errno_text(error));
		return dapl_return_of_errno(error);
	}
	result = open_transport(ia, cause);
	if (result) {
		stop_ia(ia, false);
		return result;
	}
	if (dapl_cluster_key_path() && !(ia->features & DAPL_CAN_ENCRYPT)) {
		(void)snprintf(
			cause, DAPL_CAUSE_SIZE,
			"DAPL_KEY_FILE is set, and RoCE and verbs cannot encrypt; \"soft\" can");
		stop_ia(ia, true);
		return DAPL_NOT_SUPPORTED;
	}
	dapl_ia_name_features(ia);
	describe_to_tools(ia);
	result = publish_ia(ia, async_length, make_async_evd);
	if (result)
		stop_ia(ia, true);
	return result;
}

static DAT_RETURN open_ia(const char *name, DAT_COUNT async_length, DAT_EVD_HANDLE *async_evd,
			  DAT_IA_HANDLE *handle, char cause[DAPL_CAUSE_SIZE])
{
	const struct dapl_registration *registration = dapl_registration_find(name);
	struct dapl_ia *ia;
	DAT_RETURN result;

	if (!registration) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "the name is not registered");
		return DAPL_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
	}
	if (async_length < 0 || async_length > DAPL_MAX_EVD_LENGTH) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE,
			       "the asynchronous EVD's length, %d, is not from 0 to %d",
			       async_length, DAPL_MAX_EVD_LENGTH);
		return dapl_bad_argument(2);
	}
	if (!async_evd || (*async_evd && *async_evd != DAT_EVD_ASYNC_EXISTS)) {
		(void)snprintf(
			cause, DAPL_CAUSE_SIZE,
			"the asynchronous EVD must be DAT_HANDLE_NULL or DAT_EVD_ASYNC_EXISTS");
		return async_evd ? DAPL_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EVD_ASYNC)
				 : dapl_bad_argument(3);
	}
	dapl_ops_init();
	ia = allocate_ia(registration, cause);
	if (!ia)
		return DAPL_NO_MEMORY;
	result = start_ia(ia, async_length, !*async_evd, cause);
	if (result) {
		free_ia(ia);
		return result;
	}
	dapl_log(DAPL_LOG_UTIL, "%s: opened %s at %s", name, ia->attr.adapter_name,
		 DAPL_ADDRESS_TEXT(&ia->address));
	if (ia->async_evd)
		*async_evd = ia->async_evd->object.handle;
	*handle = ia->object.handle;
	return DAT_SUCCESS;
}

DAT_RETURN dapl_ia_open(DAT_NAME_PTR name, DAT_COUNT async_length, DAT_EVD_HANDLE *async_evd,
			DAT_IA_HANDLE *handle)
{
	char cause[DAPL_CAUSE_SIZE] = "out of memory";
	DAT_RETURN result;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	result = open_ia(name, async_length, async_evd, handle, cause);
	if (result && dats_explain_open_failure)
		dats_explain_open_failure(cause);
	else if (result)
		dapl_log(DAPL_LOG_ERROR, "cannot open %s: %s", name, cause);
	pthread_setcancelstate(cancel_state, NULL);
	return result;
}

/*
 * Objects that the provider made do not count: unanswered requests, the endpoints made for them,
 * and the asynchronous EVD.
 */
static bool has_consumer_objects(const struct dapl_ia *ia)
{
	DAT_COUNT count = -ia->made_async_evd;

	for (int kind = DAPL_CR + 1; kind < DAPL_IA; kind++)
		count += ia->counts[kind];
	dapl_list_for_each (link, &ia->objects[DAPL_CR])
		count -= container_of(link, struct dapl_conn, object.link)->made_offered_ep;
	return count > 0;
}

static DAT_RETURN begin_closing(struct dapl_ia *ia, DAT_CLOSE_FLAGS flags)
{
	DAT_RETURN result = DAT_SUCCESS;

	if (flags != DAT_CLOSE_ABRUPT_FLAG && flags != DAT_CLOSE_GRACEFUL_FLAG)
		return dapl_bad_argument(2);
	dapl_ia_lock(ia);
	/* A close waits for the agents' thread to end, so an agent must not call it. */
	if (dapl_agents_is_this_thread(ia) ||
	    (flags == DAT_CLOSE_GRACEFUL_FLAG && has_consumer_objects(ia))) {
		result = DAPL_BAD_STATE(DAT_INVALID_STATE_IA_IN_USE);
	} else {
		ia->closing = true;
		dapl_handle_retire(ia->object.handle);
		if (dapl_log_mask & DAPL_LOG_COUNTERS)
			dapl_counters_log_ia(ia);
	}
	dapl_ia_unlock(ia);
	return result;
}

static DAT_RETURN close_ia(DAT_IA_HANDLE handle, DAT_CLOSE_FLAGS flags)
{
	struct dapl_ia *ia = dapl_control_begin(handle, DAPL_IA);
	DAT_RETURN result;

	if (!ia)
		return dapl_bad_handle(DAPL_IA);
	result = begin_closing(ia, flags);
	if (!result)
		destroy_objects(ia);
	if (dapl_control_end(ia, result))
		return result;
	dapl_log(DAPL_LOG_UTIL, "%s: closed", ia->registration->info.ia_name);
	stop_ia(ia, true);
	free_ia(ia);
	return DAT_SUCCESS;
}

DAT_RETURN dapl_ia_close(DAT_IA_HANDLE handle, DAT_CLOSE_FLAGS flags)
{
	DAT_RETURN result;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	result = close_ia(handle, flags);
	pthread_setcancelstate(cancel_state, NULL);
	return result;
}

/* No IA of ours fails over to another. */
DAT_RETURN dapl_ia_ha_related(DAT_IA_HANDLE handle, DAT_NAME_PTR name, DAT_BOOLEAN *related)
{
	if (dapl_kind_of(handle) != DAPL_IA)
		return dapl_bad_handle(DAPL_IA);
	if (!name || !related)
		return dapl_bad_argument(name ? 3 : 2);
	*related = DAT_FALSE;
	return DAT_SUCCESS;
}
