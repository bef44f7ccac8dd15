/* SPDX-License-Identifier: BSD-2-Clause */
/* The user-level Direct Access Transport API (uDAPL), version 1.2. Link with -ldat. */
#ifndef DAT12_UDAT_H
#define DAT12_UDAT_H

#include <dat/udat_config.h>

#include <dat2/udat.h>

#endif
