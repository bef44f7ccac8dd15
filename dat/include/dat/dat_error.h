/* SPDX-License-Identifier: BSD-2-Clause */
/* The return codes of DAT 1.2. */
#ifndef DAT12_DAT_ERROR_H
#define DAT12_DAT_ERROR_H

#include <dat/udat_config.h>

#include <dat2/dat_error.h>

#endif
