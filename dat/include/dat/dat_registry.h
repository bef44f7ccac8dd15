/* SPDX-License-Identifier: BSD-2-Clause */
/* The provider interface of DAT 1.2. */
#ifndef DAT12_DAT_REGISTRY_H
#define DAT12_DAT_REGISTRY_H

#include <dat/udat_config.h>

#include <dat2/dat_registry.h>

#endif
