/* SPDX-License-Identifier: BSD-2-Clause */
/* The user-level Direct Access Transport API (uDAPL), version 2.0. Link with -ldat2. */
#ifndef DAT2_UDAT_H
#define DAT2_UDAT_H

#include <dat2/dat.h>
#include <dat2/udat_vendor_specific.h>

#endif
