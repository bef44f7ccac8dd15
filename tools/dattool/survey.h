/* SPDX-License-Identifier: BSD-2-Clause */
/* The entries of dat.conf and the built-in names, and what comes of opening each. */
#ifndef DATTOOL_SURVEY_H
#define DATTOOL_SURVEY_H

#include <jansson.h>

#include "dat/catalog.h"

/*
 * Loads a file, or none if path is NULL. Returns an object of "file", "error" (why it cannot be
 * read, or null) and "bad_lines", each with its "line" and "cause". Free the catalog.
 */
json_t *load_conf(struct dat_catalog *catalog, const char *path);
void print_conf_faults(const json_t *conf);

/*
 * Probes the entries of this name, or with NULL all. Each has what probe_entry adds, and "name",
 * "file", "line", "api", "thread_safe", "library", "ia_params" and "chosen": whether it is the
 * first of its name and kind that opens.
 */
json_t *survey(const struct dat_catalog *catalog, const char *name);

/* The first IA of this name that opens, or NULL. */
json_t *find_open(const json_t *ias, const char *name);

#endif
