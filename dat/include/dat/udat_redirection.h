/* SPDX-License-Identifier: BSD-2-Clause */
/* The user-level provider table of DAT 1.2. */
#ifndef DAT12_UDAT_REDIRECTION_H
#define DAT12_UDAT_REDIRECTION_H

#include <dat/udat_config.h>

#include <dat2/udat_redirection.h>

#endif
