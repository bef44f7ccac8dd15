/* SPDX-License-Identifier: BSD-2-Clause */
/* The findings of doctor. */
#ifndef DATTOOL_FINDINGS_H
#define DATTOOL_FINDINGS_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

enum severity {
	SEVERITY_OK,
	SEVERITY_NOTE,	  /* as it should be on some hosts */
	SEVERITY_WARNING, /* works, but slowly or only for small jobs */
	SEVERITY_ERROR,
};

/* Takes over both strings. The remedy may be NULL. */
void add_finding(json_t *findings, const char *check, enum severity severity, json_t *cause,
		 json_t *remedy);

/* Judges the variables, and whether this IA applies them. It is NULL if none opens. */
void check_settings(json_t *findings, const json_t *ia);

/* Judges the file of DAPL_KEY_FILE, if that is set. False if it keeps every IA from opening. */
bool check_key(json_t *findings);

/* Judges a survey. If the user asked for a name, it must open; else `name` is NULL. */
void check_entries(json_t *findings, const json_t *ias, const json_t *ports, const char *name);
/* If an open IA of a survey names no interface: which one it took, and why. */
void check_default_interface(json_t *findings, const json_t *ia);

/* With DAPL_SOFT_MULTIPATH=1: whether the kernel offers peers more than the IA's interface. */
void check_multipath(json_t *findings, const char *ia_netdev);
/* Judges the UDP port and the receive buffer of a survey's RoCE IAs. */
void check_roce(json_t *findings, const json_t *ias, bool named);

/* Moves data between two processes of this host, by each link that the IA has. */
void check_transfers(json_t *findings, const char *name);
/* Moves data to and from a dapltest server. */
void check_peer(json_t *findings, const char *name, const char *host, uint64_t qualifier);
/* Has libfabric load the provider, on this IA. */
void check_fabric_provider(json_t *findings, const char *name);

#endif
