/* SPDX-License-Identifier: BSD-2-Clause */
/* The version of the API that a program is compiled for. */
#ifndef DAT2_UDAT_CONFIG_H
#define DAT2_UDAT_CONFIG_H

/* <dat/udat.h> has already chosen 1.2, and shares the headers here as far as the two agree. */
#ifndef DAT_VERSION_MAJOR
#define DAT_VERSION_MAJOR 2
#define DAT_VERSION_MINOR 0
#endif

/*
 * What dat_ia_open asks for. Sites list their adapters as nonthreadsafe, and any other request
 * would not find them. The providers of this package are thread safe regardless.
 */
#undef DAT_THREADSAFE
#define DAT_THREADSAFE DAT_FALSE

#ifndef DAT_EXTENSIONS
#define DAT_EXTENSIONS 1
#endif

#endif
