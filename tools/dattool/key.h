/* SPDX-License-Identifier: BSD-2-Clause */
/* The cluster key, for the other commands. */
#ifndef DATTOOL_KEY_H
#define DATTOOL_KEY_H

#include <stdbool.h>

/* DAPL_KEY_FILE as it may be printed, or NULL if it is not set. */
const char *printable_key_path(void);

/*
 * For exec. Fails if the key cannot be used here, as an MPI library might then take a transport of
 * its own. Makes the file's name absolute, for ranks that start in another directory.
 */
bool pass_on_key(void);

#endif
