/* SPDX-License-Identifier: BSD-2-Clause */
/* A provider that crashes as it starts. */
#include <stdlib.h>

#include <dat2/udat.h>

void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *ia_params);

void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *ia_params)
{
	(void)info;
	(void)ia_params;
	abort();
}
