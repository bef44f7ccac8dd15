/* SPDX-License-Identifier: BSD-2-Clause */
/* dattool's commands. Each prints its result, and returns false for an exit status of 1. */
#ifndef DATTOOL_COMMANDS_H
#define DATTOOL_COMMANDS_H

#include <stdbool.h>
#include <stdint.h>

#define OPERANDS_MAX 3

struct request {
	const char *operands[OPERANDS_MAX]; /* NULL from the first that was left out */
	bool json;
	bool all;
	bool watch;
	bool prometheus;
	bool fallback;
	bool thread_safe;
	const char *file;
	const char *peer;
	uint64_t qualifier; /* of the peer, or 0 */
	uint32_t line;
	uint32_t pid; /* 0 for all */
	uint32_t interval_ms;
	uint32_t count; /* 0 for no end */
};

bool run_list(const struct request *request);
bool run_show(const struct request *request);
bool run_route(const struct request *request);
bool run_res(const struct request *request);
bool run_stat(const struct request *request);
bool run_env(const struct request *request);
bool run_config_add(const struct request *request);
bool run_config_remove(const struct request *request);
bool run_config_check(const struct request *request);
bool run_key_create(const struct request *request);
bool run_doctor(const struct request *request);
/*
 * It reads its own command line, and returns an exit status only if it could not run the command.
 */
int run_exec(int argc, char *argv[], const char *usage);

#endif
