/* SPDX-License-Identifier: BSD-2-Clause */
/* The variables that put an MPI job on DAT. */
#ifndef DATTOOL_MPI_H
#define DATTOOL_MPI_H

#include <jansson.h>
#include <stdbool.h>

/*
 * Sets them in this process, and adds the name of each to the object `set`. Says on standard error
 * which of the user's values it replaces, and which take the job off DAT. `command` is the
 * launcher with its options, and ends with NULL. `ia` may be NULL.
 */
bool set_mpi_variables(json_t *set, char *const command[], const char *ia);

#endif
