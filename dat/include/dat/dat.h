/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of DAT 1.2. */
#ifndef DAT12_DAT_H
#define DAT12_DAT_H

#include <dat/udat_config.h>

#include <dat2/dat.h>

#endif
