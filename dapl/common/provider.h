/* SPDX-License-Identifier: BSD-2-Clause */
/* The IA names that the registry has asked this library to serve. */
#ifndef DAPL_COMMON_PROVIDER_H
#define DAPL_COMMON_PROVIDER_H

#include "dapl/common/api.h"
#include "dapl/util/list.h"

struct dapl_registration {
	struct dapl_list link; /* the registrations' lock */
	DAT_PROVIDER table;
	DAT_PROVIDER_INFO info;
	char ia_params[];
};

/* The registry keeps a name registered while it is being opened, and while an IA of it is open. */
const struct dapl_registration *dapl_registration_find(const char *name);

#endif
