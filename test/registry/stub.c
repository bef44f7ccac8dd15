/* SPDX-License-Identifier: BSD-2-Clause */
/* The stub provider. Like the reference's providers, it does not link the registry. */
#include "stub.h"

#include <stdlib.h>
#include <string.h>

#include "dat/private.h"

struct instance {
	DAT_PROVIDER table;
	struct instance *next;
	DAT_PROVIDER_INFO info;
	char params[DAT_NAME_MAX_LENGTH];
};

struct ia {
	struct instance *instance; /* which starts with the table */
};

void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *params);
void dat_provider_fini(const DAT_PROVIDER_INFO *info);

struct stub_state stub_state;

/* The registry makes one call of init, open or fini at a time. */
static struct instance *instances;

static struct instance **find(const char *name)
{
	struct instance **link = &instances;

	while (*link && strcmp((*link)->info.ia_name, name) != 0)
		link = &(*link)->next;
	return link;
}

static DAT_RETURN open_ia(DAT_NAME_PTR name, DAT_COUNT qlen, DAT_EVD_HANDLE *evd,
			  DAT_IA_HANDLE *handle)
{
	struct instance *instance = *find(name);

	(void)qlen;
	if (stub_state.during_open)
		stub_state.during_open();
	if (!instance || *evd != DAT_HANDLE_NULL)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
	/* A failed open leaves this behind, which must not reach the next provider. */
	*evd = DAT_EVD_OUT_OF_SCOPE;
	if (strcmp(instance->params, "mute") == 0)
		return DAT_INTERNAL_ERROR;
	if (strncmp(instance->params, "fail ", strlen("fail ")) == 0) {
		dats_explain_open_failure(instance->params + strlen("fail "));
		return DAT_ERROR(DAT_INVALID_ADDRESS, DAT_NO_SUBTYPE);
	}

	struct ia *ia = malloc(sizeof(*ia));

	if (!ia)
		return DAT_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
	ia->instance = instance;
	*handle = ia;
	return DAT_SUCCESS;
}

static DAT_RETURN close_ia(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags)
{
	DAT_RETURN status = stub_state.during_close ? stub_state.during_close() : DAT_SUCCESS;

	(void)flags;
	if (status == DAT_SUCCESS) {
		stub_state.closes++;
		free(ia);
	}
	return status;
}

static DAT_RETURN query_ia(DAT_IA_HANDLE handle, DAT_EVD_HANDLE *evd, DAT_IA_ATTR_MASK ia_mask,
			   DAT_IA_ATTR *attr, DAT_PROVIDER_ATTR_MASK provider_mask,
			   DAT_PROVIDER_ATTR *provider_attr)
{
	struct ia *ia = handle;

	(void)evd, (void)ia_mask, (void)provider_mask, (void)provider_attr;
	if (!attr)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG4);
	memcpy(attr->adapter_name, ia->instance->params, sizeof(attr->adapter_name));
	return DAT_SUCCESS;
}

static DAT_RETURN is_related(DAT_IA_HANDLE handle, DAT_NAME_PTR other, DAT_BOOLEAN *related)
{
	struct ia *ia = handle;

	(void)other;
	*related = strcmp(ia->instance->params, "related") == 0;
	return strstr(ia->instance->params, "related") ? DAT_SUCCESS : DAT_NOT_IMPLEMENTED;
}

void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *params)
{
	stub_state.inits++;
	stub_state.last_info = *info;
	if (strcmp(params, "absent") == 0)
		return;

	struct instance *instance = malloc(sizeof(*instance));

	if (!instance)
		abort();
	*instance = (struct instance){
		.table = { .device_name = instance->info.ia_name,
			   .ia_open_func = open_ia,
			   .ia_close_func = close_ia,
			   .ia_query_func = query_ia,
			   .ia_ha_related_func = is_related },
		.next = instances,
		.info = *info,
	};
	snprintf(instance->params, sizeof(instance->params), "%s", params);
	instances = instance;
	if (dat_registry_add_provider(&instance->table, info) != DAT_SUCCESS)
		abort();
}

void dat_provider_fini(const DAT_PROVIDER_INFO *info)
{
	struct instance **link = find(info->ia_name);
	struct instance *instance = *link;

	stub_state.finis++;
	if (!instance || dat_registry_remove_provider(&instance->table, info) != DAT_SUCCESS)
		abort();
	*link = instance->next;
	free(instance);
}
