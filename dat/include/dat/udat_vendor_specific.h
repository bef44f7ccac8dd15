/* SPDX-License-Identifier: BSD-2-Clause */
/* Vendors' user-level additions to DAT 1.2. */
#ifndef DAT12_UDAT_VENDOR_SPECIFIC_H
#define DAT12_UDAT_VENDOR_SPECIFIC_H

#include <dat/udat_config.h>

#include <dat2/udat_vendor_specific.h>

#endif
