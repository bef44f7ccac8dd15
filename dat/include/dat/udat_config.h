/* SPDX-License-Identifier: BSD-2-Clause */
/* Selects DAT 1.2 in the headers that it shares with 2.0. */
#ifndef DAT12_UDAT_CONFIG_H
#define DAT12_UDAT_CONFIG_H

#ifdef DAT_VERSION_MAJOR
#error "one source file cannot use both <dat/udat.h> and <dat2/udat.h>"
#endif
#define DAT_VERSION_MAJOR 1
#define DAT_VERSION_MINOR 2

#include <dat2/udat_config.h>

#endif
