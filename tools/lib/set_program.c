/* SPDX-License-Identifier: BSD-2-Clause */
/* The command line and the course that dtestcm, dtestx and dtestsrq share. */
#include "tools/lib/set_program.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "tools/lib/address_service.h"
#include "tools/lib/argument.h"
#include "tools/lib/connection.h"
#include "tools/lib/process.h"

#define LETTERS_SIZE 64
#define QP_NUM_MAX 0xffffff

static const char common_usage[] = "  -P NAME     interface adapter (auto)\n"
				   "  -T SECONDS  give up on a silent peer after this long (30)\n"
				   "  -v          trace on stderr\n"
				   "  --help      print this\n"
				   "  --version   print the version\n";

bool parse_message_size(struct plan *plan)
{
	if (!parse_u32("-b", optarg, 1, TRANSFER_MAX, &plan->size))
		return false;
	plan->size = MAX(plan->size, PLAN_SIZE_MIN);
	return true;
}

bool parse_qp_address(struct set_program *program, int letter)
{
	program->is_client = true;
	if (letter == 'l')
		return parse_u32("-l", optarg, 1, UINT16_MAX, &program->lid);
	return parse_u32("-q", optarg, 1, QP_NUM_MAX, &program->qp_num);
}

static bool parse_option(struct set_program *program, int letter, char *argv[])
{
	switch (letter) {
	case 'P':
		program->ia_name = optarg;
		return true;
	case 'h':
		program->host = optarg;
		program->is_client = true;
		return true;
	case 's':
		program->is_client = false;
		return true;
	case 'T':
		return parse_duration("-T", optarg, &program->timeout_ms);
	case 'v':
		trace_enable();
		return true;
	case '?':
	case ':':
		record_option_failure(letter, argv);
		return false;
	default:
		return program->parse(program, letter);
	}
}

bool set_program_parse(struct set_program *program, int argc, char *argv[], int *status)
{
	char letters[LETTERS_SIZE];
	bool ok = true;
	int letter;

	process_prepare();
	program->ia_name = DEFAULT_IA_NAME;
	program->host = "localhost";
	program->qualifier = DTEST_QUALIFIER;
	program->timeout_ms = DEFAULT_TIMEOUT_MS;
	snprintf(letters, sizeof(letters), ":P:h:sT:v%s", program->letters);
	while (ok && (letter = getopt_long(argc, argv, letters, help_and_version, NULL)) != -1) {
		if (letter == LONG_HELP)
			printf("%s%s", program->usage, common_usage);
		if (letter == LONG_HELP || letter == LONG_VERSION) {
			*status = letter == LONG_HELP ? exit_status(true)
						      : version_status(program->name);
			return false;
		}
		ok = parse_option(program, letter, argv);
	}
	if (ok && optind < argc)
		ok = fail("unexpected argument '%s'", argv[optind]);
	if (ok && !program->lid != !program->qp_num)
		ok = fail("-q and -l must be given together");
	if (!ok)
		*status = usage_status("--help");
	return ok;
}

bool set_barrier(struct endpoint_set *set)
{
	struct channel *control = set->control;
	struct message message;

	if (set->is_client)
		return channel_send_type(control, MESSAGE_OK) &&
		       channel_receive(control, MESSAGE_OK, &message);
	return channel_receive(control, MESSAGE_OK, &message) &&
	       channel_send_type(control, MESSAGE_OK);
}

static bool open_timed(struct set_program *program, struct endpoint_set *set)
{
	uint64_t start = now_ns();
	bool ok = set_open(set);

	program->create_ns = now_ns() - start;
	return ok;
}

static bool send_plan(const struct endpoint_set *set)
{
	return channel_send(set->control,
			    &(struct message){ .type = MESSAGE_PLAN, .plan = set->plan });
}

/* Only the server has an EVD of requests. */
static bool run_plan(struct set_program *program, struct endpoint_set *set,
		     DAT_EVD_HANDLE request_evd)
{
	uint64_t start = now_ns();
	struct link link;

	if (!(set->is_client ? set_connect(set) : set_accept(set, request_evd)))
		return false;
	program->connect_ns = now_ns() - start;
	program->empty_polls = set->empty_polls;
	printf("ALL %" PRIu32 " CONNECTED on %s!\n", set->plan.connections,
	       set->is_client ? "client" : "server");
	if (!set_barrier(set) || (program->test && !program->test(set)) || !set_barrier(set))
		return false;
	start = now_ns();
	if (!set_disconnect(set))
		return false;
	program->disconnect_ns = now_ns() - start;
	if (!channel_link(set->control, &link) || !set_barrier(set))
		return false;
	link_print(&link);
	return set->is_client ? channel_hang_up(set->control) : channel_await_hang_up(set->control);
}

static bool find_server(const struct set_program *program, const struct adapter *adapter,
			struct peer *server)
{
	if (!program->qp_num)
		return locate_server(adapter, program->host, server);
	server->address.v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
						    .sin6_port = htons((uint16_t)program->lid),
						    .sin6_flowinfo = htonl(program->qp_num) };
	return address_is_qp(&adapter->address) ||
	       fail("-q and -l need an adapter of the UD CM; with %s, name the host with -h",
		    program->ia_name);
}

static bool lead(struct set_program *program, const struct adapter *adapter,
		 struct endpoint_set *set)
{
	struct hello terms = control_terms(program->service, program->timeout_ms);
	struct peer server = { .qualifier = program->qualifier };
	struct message answer;

	if (!program->plan.size)
		program->plan.size = MAX(adapter->datagram_size, PLAN_SIZE_MIN);
	set->plan = program->plan;
	if (!find_server(program, adapter, &server))
		return false;
	printf("Testing %s against %s\n", program->ia_name, address_text(&server.address).text);
	if (!channel_open(set->control, adapter, &terms) || !open_timed(program, set) ||
	    !channel_connect(set->control, &server, &terms) || !send_plan(set) ||
	    !channel_receive(set->control, MESSAGE_PLAN, &answer))
		return false;
	set->peer_buffer = answer.plan.buffer;
	return run_plan(program, set, DAT_HANDLE_NULL);
}

/* The plan's further listeners share the first one's EVD. */
static bool add_listeners(const struct endpoint_set *set, const struct listener *first,
			  DAT_PSP_HANDLE psps[AT_ONCE_MAX])
{
	for (uint32_t i = 1; i < set->plan.listeners; i++)
		if (!DAT_CALL(dat_psp_create, set->control->adapter->ia, first->qualifier + i,
			      first->evd, DAT_PSP_CONSUMER_FLAG, &psps[i]))
			return fail_in("cannot listen at qualifier %" PRIu64, first->qualifier + i);
	return true;
}

static bool follow(struct set_program *program, const struct listener *listener,
		   struct endpoint_set *set)
{
	DAT_PSP_HANDLE psps[AT_ONCE_MAX] = { DAT_HANDLE_NULL };
	struct message message;

	if (!channel_receive(set->control, MESSAGE_PLAN, &message))
		return false;
	set->plan = program->plan = message.plan;
	set->peer_buffer = message.plan.buffer;

	bool ok = open_timed(program, set) && add_listeners(set, listener, psps);

	if (!ok)
		channel_send_failure(set->control);
	ok = ok && send_plan(set) && run_plan(program, set, listener->evd);
	for (size_t i = 0; i < COUNT_OF(psps); i++)
		if (psps[i])
			ok &= DAT_CALL(dat_psp_free, psps[i]);
	return ok;
}

static bool serve(struct set_program *program, const struct adapter *adapter,
		  struct endpoint_set *set)
{
	struct address_service service;
	struct listener listener;
	DAT_CR_HANDLE request;
	struct hello terms;
	bool ok = listener_open(&listener, adapter, program->qualifier);

	if (ok) {
		address_service_start(&service, adapter, listener.qualifier);
		printf("%s on port %" PRIu64 " of %s\n", program->ready, listener.qualifier,
		       address_text(&adapter->address).text);
		ok = listener_await_client(&listener, program->service, program->name, &request,
					   &terms);
		address_service_stop(&service);
	}
	if (ok)
		sleep_ms(program->delay_s * 1000);
	ok = ok && request_accept(request, adapter, &terms, set->control) &&
	     follow(program, &listener, set);
	return listener_close(&listener) && ok;
}

bool set_program_run(struct set_program *program)
{
	struct adapter adapter = { 0 };
	struct channel control = { 0 };
	struct endpoint_set set = { .control = &control,
				    .choices = program->choices,
				    .is_client = program->is_client };
	bool ok = adapter_open(&adapter, program->ia_name, DAT_QOS_BEST_EFFORT) &&
		  (program->is_client ? lead : serve)(program, &adapter, &set);
	uint64_t start = now_ns();

	ok &= set_close(&set);
	program->free_ns = now_ns() - start;
	ok &= channel_close(&control);
	return adapter_close(&adapter) && ok;
}
