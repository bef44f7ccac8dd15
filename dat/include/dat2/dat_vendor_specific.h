/* SPDX-License-Identifier: BSD-2-Clause */
/* The place that DAT reserves for additions by adapter vendors. There are none. */
#ifndef DAT2_DAT_VENDOR_SPECIFIC_H
#define DAT2_DAT_VENDOR_SPECIFIC_H

#endif
