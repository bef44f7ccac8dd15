/* SPDX-License-Identifier: BSD-2-Clause */
/* The basic types of DAT 1.2. */
#ifndef DAT12_DAT_PLATFORM_SPECIFIC_H
#define DAT12_DAT_PLATFORM_SPECIFIC_H

#include <dat/udat_config.h>

#include <dat2/dat_platform_specific.h>

#endif
