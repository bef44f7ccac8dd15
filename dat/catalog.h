/* SPDX-License-Identifier: BSD-2-Clause */
/* The IA names that exist: those of dat.conf, and the built-in ones. */
#ifndef DAT_CATALOG_H
#define DAT_CATALOG_H

#include <dat2/udat.h>

#include "dat/conf_parser.h"

#define DAT_CONF_SIZE_MAX (1 << 20)

/* Never changes once it is loaded, so it needs no lock. */
struct dat_catalog {
	char *path; /* NULL if there is no file */
	struct dat_conf_entry *entries;
	size_t count;
	bool *listed[2]; /* whether a listing shows each entry: for DAT 2.0, and for 1.2 */
};

/* The file that the registry reads, or NULL if there is none. */
const char *dat_conf_path(void);

/* Reads a whole file into memory that the caller frees. Returns 0 or an errno value. */
int dat_conf_read(const char *path, char **text, size_t *size);

typedef void dat_catalog_fault_fn(void *context, const char *path, const struct dat_conf_span *span,
				  const char *cause);

/*
 * Loads the good entries of a file, if path is not NULL, and reports its bad lines. Returns 0 or
 * an errno value. Either way the catalog can be used, and must be freed.
 */
int dat_catalog_load(struct dat_catalog *catalog, const char *path, dat_catalog_fault_fn *report,
		     void *context);
void dat_catalog_free(struct dat_catalog *catalog);

/*
 * Fills in up to max elements of list, as dat_registry_list_providers does for a program of DAT 1.2
 * or of 2.0. Returns their number, or with a NULL list the number that there is.
 */
size_t dat_catalog_list(const struct dat_catalog *catalog, bool for_dat12, size_t max,
			DAT_PROVIDER_INFO *list[]);

/*
 * A walk over the entries that can serve a request. Set the first two members, and zero the rest.
 */
struct dat_candidates {
	const struct dat_catalog *catalog;
	const DAT_PROVIDER_INFO *request;
	size_t next;
	size_t found;
	bool is_in_file;
	/* The last entry of this name that was passed over, and why. */
	const struct dat_conf_entry *mismatched;
	DAT_RETURN_SUBTYPE mismatch;
	struct dat_conf_entry built_in;
	char built_in_params[DAT_NAME_MAX_LENGTH];
};

/* The next entry to try, or NULL. A built-in one has line 0, and lasts as long as the walk. */
const struct dat_conf_entry *dat_candidates_next(struct dat_candidates *walk);

#endif
