/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens one entry, exactly, to learn what it is or why it fails. */
#ifndef DATTOOL_PROBE_H
#define DATTOOL_PROBE_H

#include <jansson.h>
#include <stdbool.h>

#include "dat/conf_parser.h"

#define SOFT_LIBRARY "libdaplsoft.so.2"
#define VERBS_LIBRARY "libdaplofa.so.2"
#define SCM_LIBRARY "libdaploscm.so.2"
#define UCM_LIBRARY "libdaploucm.so.2"

/* The values of "failed_at". */
#define FAILED_AT_LIBRARY "library"
#define FAILED_AT_PARAMETERS "parameters"
#define FAILED_AT_ADDRESS "address"
#define FAILED_AT_OPEN "open"

/*
 * Adds "opens" to an object. Then either "provider", "device", "port", "netdev", "carrier",
 * "address" and the object "details", or "failed_at" and "cause". The others are null.
 */
void probe_entry(json_t *ia, const struct dat_conf_entry *entry);

/* The same for an entry that is in no file. */
json_t *probe_library(const char *library, const char *ia_params);

/* Whether its "library" is a provider for RDMA devices: ours, or the reference implementation's. */
bool needs_rdma_device(const json_t *ia);
/* Whether its parameters ask for software RoCE. */
bool uses_roce(const json_t *ia);
/* It opens, on an interface that has no carrier. */
bool lacks_carrier(const json_t *ia);

#endif
