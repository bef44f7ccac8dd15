/* SPDX-License-Identifier: BSD-2-Clause */
/* Where the libfabric provider is, and how libfabric is made to choose it. */
#ifndef DATTOOL_FABRIC_H
#define DATTOOL_FABRIC_H

#include <limits.h>
#include <stdbool.h>

#define FABRIC_PROVIDER_NAME "dat"
#define FABRIC_PROVIDER_FILE "libdat-fi.so"

/* Looks in FI_PROVIDER_PATH, then beside libdat2, then where it was to be installed. */
bool find_fabric_provider(char directory[PATH_MAX]);
/* Sets the variables for this process and its children. `ia` may be NULL. */
bool select_fabric_provider(const char *directory, const char *ia);
bool set_variable(const char *name, const char *value);
/* Adds an item to the front of a variable that holds a list, unless it is there already. */
bool prepend_to_variable(const char *name, const char *item, char separator);

#endif
