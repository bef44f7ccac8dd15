/* SPDX-License-Identifier: BSD-2-Clause */
/* The place that DAT reserves for user-level additions by adapter vendors. There are none. */
#ifndef DAT2_UDAT_VENDOR_SPECIFIC_H
#define DAT2_UDAT_VENDOR_SPECIFIC_H

#include <dat2/dat_vendor_specific.h>

#endif
