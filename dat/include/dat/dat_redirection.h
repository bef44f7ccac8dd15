/* SPDX-License-Identifier: BSD-2-Clause */
/* The provider table of DAT 1.2. */
#ifndef DAT12_DAT_REDIRECTION_H
#define DAT12_DAT_REDIRECTION_H

#include <dat/udat_config.h>

#include <dat2/dat_redirection.h>

#endif
