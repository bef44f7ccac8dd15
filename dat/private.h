/* SPDX-License-Identifier: BSD-2-Clause */
/* What libdat2 and libdat share, and nobody else may rely on. */
#ifndef DAT_PRIVATE_H
#define DAT_PRIVATE_H

#include <dat2/dat_registry.h>

#include "dat/provider_hooks.h"

#define DAT_ERROR(type, subtype) ((DAT_RETURN)(DAT_CLASS_ERROR | (type) | (subtype)))

/* libdat exports the same names as libdat2, so it can reach libdat2's only through a table. */
struct dats_calls {
	DAT_PROVIDER forward;
	DAT_IA_OPENV_FUNC ia_openv;
	__typeof__(dat_registry_list_providers) *list_providers_12;
	__typeof__(dat_registry_add_provider) *add_provider;
	__typeof__(dat_registry_remove_provider) *remove_provider;
	__typeof__(dats_get_ia_handle) *get_ia_handle;
	__typeof__(dat_strerror) *strerror;
};

__attribute__((visibility("default"))) extern const struct dats_calls dats_calls;

/* dat_registry_list_providers, as a DAT 1.2 program sees it. */
DAT_RETURN dats_list_providers_12(DAT_COUNT max, DAT_COUNT *count, DAT_PROVIDER_INFO *list[]);

/* dat_ia_open for a caller who expects failures, whose causes are therefore not printed. */
DAT_RETURN dat_open_quietly(DAT_NAME_PTR name, DAT_IA_HANDLE *ia);

#endif
