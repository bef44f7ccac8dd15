/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the IAs that open on this host, for a caller of fi_getinfo who wants to see them all. */
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>

#include <dat2/dat_ib_extensions.h>

#include "libfabric/internal.h"

/* Unlike dat_ia_open, this does not print why each adapter that dat.conf provides for is absent. */
static bool opens(char *name)
{
	DAT_IA_HANDLE ia;

	if (dat_ib_open_query(name, &ia, 0, NULL, 0, NULL))
		return false;
	dat_ib_close_query(ia);
	return true;
}

static void visit_listed(datfi_ia_visitor *visit, void *argument)
{
	DAT_PROVIDER_INFO *entries, **list;
	DAT_COUNT count = 0;

	dat_registry_list_providers(0, &count, NULL);
	if (count <= 0)
		return;
	entries = calloc((size_t)count, sizeof(*entries));
	list = calloc((size_t)count, sizeof(DAT_PROVIDER_INFO *));
	for (DAT_COUNT i = 0; entries && list && i < count; i++)
		list[i] = &entries[i];
	if (entries && list && !dat_registry_list_providers(count, &count, list))
		for (DAT_COUNT i = 0; i < count; i++)
			if (opens(entries[i].ia_name))
				visit(entries[i].ia_name, argument);
	free(list);
	free(entries);
}

static void visit_built_in(const char *prefix, datfi_ia_visitor *visit, void *argument)
{
	struct if_nameindex *interfaces = if_nameindex();
	char name[DAT_NAME_MAX_LENGTH];

	if (!interfaces)
		return;
	for (const struct if_nameindex *interface = interfaces; interface->if_name; interface++) {
		snprintf(name, sizeof(name), "%s-%s", prefix, interface->if_name);
		if (opens(name))
			visit(name, argument);
	}
	if_freenameindex(interfaces);
}

void datfi_visit_ias(datfi_ia_visitor *visit, void *argument)
{
	visit_listed(visit, argument);
	visit_built_in("soft", visit, argument);
	visit_built_in("roce", visit, argument);
}
