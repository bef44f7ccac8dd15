/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The course of dtestcm, dtestx and dtestsrq. The client sends its plan over a control connection,
 * both sides make the plan's connections, the program's own test runs, and both disconnect.
 */
#ifndef TOOLS_SET_PROGRAM_H
#define TOOLS_SET_PROGRAM_H

#include "tools/lib/endpoint_set.h"

struct set_program {
	const char *name;
	enum service service;
	const char *usage;
	const char *letters; /* for getopt, beyond those that all take: -P, -h, -s, -T and -v */
	const char *ready;   /* how the line starts that says that the server listens */
	/* Takes one of `letters`. */
	bool (*parse)(struct set_program *program, int letter);
	/* Runs on both sides once all connections are established. May be NULL. */
	bool (*test)(struct endpoint_set *set);

	/* From the command line. The server takes the client's plan, and a size of 0 is the MTU. */
	const char *ia_name;
	const char *host;
	uint32_t lid, qp_num; /* of the server, in place of its host; or 0 */
	bool is_client;
	uint64_t qualifier;
	uint32_t timeout_ms;
	uint32_t delay_s;
	struct set_choices choices;
	struct plan plan;

	/* What a run measured. */
	uint64_t create_ns, connect_ns, disconnect_ns, free_ns;
	uint64_t empty_polls;
};

/* False if the program should end at once, with *status. */
bool set_program_parse(struct set_program *program, int argc, char *argv[], int *status);
/* For -b. Raises the size to the least that a message can have. */
bool parse_message_size(struct plan *plan);
/* For -q and -l, which give the QP number and the LID of a server of the UD CM. */
bool parse_qp_address(struct set_program *program, int letter);

bool set_program_run(struct set_program *program);

/* Both sides call it. Returns once the other has called it too. */
bool set_barrier(struct endpoint_set *set);

#endif
