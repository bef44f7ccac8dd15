/* SPDX-License-Identifier: BSD-2-Clause */
/* The extension operation that the registry carries out itself. */
#ifndef DAT_BY_NAME_H
#define DAT_BY_NAME_H

#include <stdarg.h>

#include <dat2/udat.h>

/* Takes the arguments of dat_ib_open_query. The IA that it gives is an ordinary one. */
DAT_RETURN dat_open_and_query(va_list args);

#endif
