/* SPDX-License-Identifier: BSD-2-Clause */
/* dtestsrq: checks messages on many connections that share one receive queue. */
#include <inttypes.h>
#include <stdio.h>

#include "tools/lib/argument.h"
#include "tools/lib/set_program.h"

#define DEFAULT_ROUNDS 3
#define AT_ONCE 100

static const char usage[] =
	"Usage: dtestsrq [OPTION]... [-s]      wait for one client\n"
	"       dtestsrq [OPTION]... -h HOST   test against the server on HOST\n"
	"\n"
	"  -c COUNT    connections (1)\n"
	"  -B COUNT    messages on each connection in a round (1)\n"
	"  -t COUNT    rounds (3)\n"
	"  -b BYTES    message size (the adapter's MTU)\n"
	"  -S 0|1      whether this side has a shared receive queue (1)\n"
	"  -u          send datagrams\n"
	"  -l LID -q QPN  the address of a server of the UD CM, in place of -h\n"
	"  -p NUMBER   the server's connection qualifier (45248)\n";

static bool parse(struct set_program *program, int letter)
{
	struct plan *plan = &program->plan;
	uint32_t use_srq;

	switch (letter) {
	case 'c':
		return parse_u32("-c", optarg, 1, CONNECTIONS_MAX, &plan->connections);
	case 'B':
		return parse_u32("-B", optarg, 1, BURST_MAX, &plan->burst);
	case 't':
		return parse_u32("-t", optarg, 0, UINT32_MAX, &plan->rounds);
	case 'b':
		return parse_message_size(plan);
	case 'p':
		return parse_u64("-p", optarg, 1, UINT64_MAX, &program->qualifier);
	case 'S':
		if (!parse_u32("-S", optarg, 0, 1, &use_srq))
			return false;
		program->choices.use_srq = use_srq;
		return true;
	case 'u':
		return plan->datagram = true;
	default:
		return parse_qp_address(program, letter);
	}
}

int main(int argc, char *argv[])
{
	struct set_program program = {
		.name = "dtestsrq",
		.service = SERVICE_DTESTSRQ,
		.usage = usage,
		.letters = "b:B:c:l:p:q:S:t:u",
		.ready = "server ready",
		.parse = parse,
		.test = set_echo,
		.choices.use_srq = true,
		.plan = { .connections = 1,
			  .at_once = AT_ONCE,
			  .listeners = 1,
			  .burst = 1,
			  .rounds = DEFAULT_ROUNDS },
	};
	const struct plan *plan = &program.plan;
	int status;

	if (!set_program_parse(&program, argc, argv, &status))
		return status;
	program.choices.one_endpoint = program.is_client;
	if (!set_program_run(&program))
		return exit_status(false);
	printf("Checked %" PRIu64 " messages of %" PRIu32 " bytes\n",
	       (uint64_t)plan_slots(plan) * plan->rounds, plan->size);
	printf("DAPL %s %s Test Complete.\n", plan->datagram ? "UD" : "RC",
	       program.choices.use_srq ? "SRQ" : "none SRQ");
	return exit_status(true);
}
