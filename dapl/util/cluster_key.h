/* SPDX-License-Identifier: BSD-2-Clause */
/* The file of a cluster key: one line, of DAPL_CLUSTER_KEY_FORMAT and the key in hexadecimal. */
#ifndef DAPL_UTIL_CLUSTER_KEY_H
#define DAPL_UTIL_CLUSTER_KEY_H

#include "dapl/util/base.h"

#define DAPL_CLUSTER_KEY_FORMAT "dapl-key-v1:"
#define DAPL_CLUSTER_KEY_SIZE 32

/* Its holder clears it with explicit_bzero. */
struct dapl_cluster_key {
	uint8_t bytes[DAPL_CLUSTER_KEY_SIZE];
};

/*
 * The file that the environment names, or NULL. An empty value is a name that cannot be read, so
 * that a mistake in a job script does not turn encryption off.
 */
const char *dapl_cluster_key_path(void);

/* Whether a key was given in place of a file's name. Such a name must not be printed. */
bool dapl_cluster_key_is_in(const char *path);

/* Returns 0, or an errno value and a cause that quotes nothing of what the file holds. */
int dapl_cluster_key_read(const char *path, struct dapl_cluster_key *key, char *cause,
			  size_t cause_size);

#endif
