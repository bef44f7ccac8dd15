/* SPDX-License-Identifier: BSD-2-Clause */
/* Vendors' additions to DAT 1.2. */
#ifndef DAT12_DAT_VENDOR_SPECIFIC_H
#define DAT12_DAT_VENDOR_SPECIFIC_H

#include <dat/udat_config.h>

#include <dat2/dat_vendor_specific.h>

#endif
