/* SPDX-License-Identifier: BSD-2-Clause */
/* The user-level provider table, which dat_redirection.h holds in full. */
#ifndef DAT2_UDAT_REDIRECTION_H
#define DAT2_UDAT_REDIRECTION_H

#include <dat2/dat_redirection.h>

#endif
