/* SPDX-License-Identifier: BSD-2-Clause */
/* dtestcm: measures how fast a DAT provider makes and ends many connections. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "tools/lib/argument.h"
#include "tools/lib/set_program.h"

#define DEFAULT_CONNECTIONS 1000
#define DEFAULT_AT_ONCE 100

static const char usage[] =
	"Usage: dtestcm [OPTION]... [-s]      wait for one client\n"
	"       dtestcm [OPTION]... -h HOST   connect to the server on HOST\n"
	"\n"
	"  -c COUNT    connections (1000)\n"
	"  -b COUNT    connects that are under way at once (100)\n"
	"  -m          a listener for each of those, at consecutive qualifiers\n"
	"  -u          resolve datagram addresses in place of connecting\n"
	"  -w          wait for events in place of polling\n"
	"  -l LID -q QPN  the address of a server of the UD CM, in place of -h\n"
	"  -p NUMBER   the server's connection qualifier (45248)\n"
	"  -d SECONDS  delay before the server accepts\n";

static bool parse(struct set_program *program, int letter)
{
	struct plan *plan = &program->plan;

	switch (letter) {
	case 'c':
		return parse_u32("-c", optarg, 1, CONNECTIONS_MAX, &plan->connections);
	case 'b':
		return parse_u32("-b", optarg, 1, CONNECTIONS_MAX, &plan->at_once);
	case 'p':
		return parse_u64("-p", optarg, 1, INT64_MAX, &program->qualifier);
	case 'd':
		return parse_u32("-d", optarg, 0, DURATION_MAX_MS / 1000, &program->delay_s);
	case 'm':
		plan->listeners = AT_ONCE_MAX;
		return true;
	case 'u':
		return plan->datagram = true;
	case 'w':
		program->choices.poll = false;
		return true;
	default:
		return parse_qp_address(program, letter);
	}
}

static void print_times(const struct set_program *program)
{
	double count = program->plan.connections, seconds = (double)program->connect_ns / NS_PER_S;

	printf("EP create:   %10.2f usec avg\n", (double)program->create_ns / 1e3 / count);
	printf("Disconnect:  %10.2f usec avg\n", (double)program->disconnect_ns / 1e3 / count);
	printf("EP free:     %10.2f usec avg\n", (double)program->free_ns / 1e3 / count);
	printf("Connections: %10.2f usec, CPS %.2f Total %.2f secs, poll_cnt=%" PRIu64
	       ", Num=%" PRIu32 "\n",
	       seconds * 1e6 / count, count / seconds, seconds, program->empty_polls,
	       program->plan.connections);
}

int main(int argc, char *argv[])
{
	struct set_program program = {
		.name = "dtestcm",
		.service = SERVICE_DTESTCM,
		.usage = usage,
		.letters = "b:c:d:l:mp:q:uw",
		.ready = "Server ready",
		.parse = parse,
		.choices.poll = true,
		.plan = { .connections = DEFAULT_CONNECTIONS,
			  .at_once = DEFAULT_AT_ONCE,
			  .listeners = 1,
			  .size = PLAN_SIZE_MIN },
	};
	struct plan *plan = &program.plan;
	int status;

	if (!set_program_parse(&program, argc, argv, &status))
		return status;
	plan->at_once = MIN(MIN(plan->at_once, plan->connections), AT_ONCE_MAX);
	plan->listeners = MIN(plan->listeners, plan->at_once);
	if (!set_program_run(&program))
		return exit_status(false);
	print_times(&program);
	puts("DAPL Connection Test Complete.");
	return exit_status(true);
}
