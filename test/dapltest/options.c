/* SPDX-License-Identifier: BSD-2-Clause */
/* Parses dapltest's options. The same letter means different things to different tests. */
#include "test/dapltest/options.h"

#include <getopt.h>
#include <sched.h>
#include <string.h>
#include <strings.h>

#include "tools/lib/argument.h"
#include "tools/lib/process.h"

#define DEFAULT_MAXIMUM 1000
#define DEFAULT_SLOW_FACTOR 2
#define WIDTH_MAX 4096
#define OBJECTS_MAX (UINT32_C(1) << 24)
#define COMMON_LETTERS "D:dhn:R:T:"

enum long_option {
	OPTION_TIMEOUT = 256,
	OPTION_CPU,
	OPTION_SERVER_CPU,
	OPTION_JSON,
	OPTION_TIME,
	OPTION_SIZES,
	OPTION_SIZE,
	OPTION_WARMUP,
	OPTION_PINGPONG,
	OPTION_WATCH,
	OPTION_TARGET,
	OPTION_IDLE,
	OPTION_MAPPABLE,
	OPTION_NO_BATCH,
	OPTION_PERCENTILES,
	OPTION_SLOW,
	OPTION_SERIAL,
	OPTION_VERSION,
};

static const struct {
	char test;
	const char *letters;
} syntaxes[] = {
	{ 'S', ":" COMMON_LETTERS },
	{ 'Q', ":" COMMON_LETTERS "s:" },
	/* Options end at the first operand here, because -f belongs to an operation. */
	{ 'T', "+:" COMMON_LETTERS "s:Li:t:w:PQVr" },
	{ 'P', ":" COMMON_LETTERS "s:Li:m:p:" },
	{ 'L', ":" COMMON_LETTERS "m:w:" },
	{ 'F', ":" COMMON_LETTERS "s:f:i:t:v:" },
	{ 'C', ":" COMMON_LETTERS "s:" },
};

static const struct {
	const char *tests;
	struct option option;
} long_options[] = {
	{ "SQTPLFC", { "help", no_argument, NULL, 'h' } },
	{ "SQTPLFC", { "version", no_argument, NULL, OPTION_VERSION } },
	{ "QTPFC", { "timeout", required_argument, NULL, OPTION_TIMEOUT } },
	{ "STP", { "cpu", required_argument, NULL, OPTION_CPU } },
	{ "TP", { "server-cpu", required_argument, NULL, OPTION_SERVER_CPU } },
	{ "PC", { "json", no_argument, NULL, OPTION_JSON } },
	{ "PC", { "time", required_argument, NULL, OPTION_TIME } },
	{ "P", { "sizes", required_argument, NULL, OPTION_SIZES } },
	{ "P", { "warmup", required_argument, NULL, OPTION_WARMUP } },
	{ "P", { "pingpong", no_argument, NULL, OPTION_PINGPONG } },
	{ "P", { "watch", required_argument, NULL, OPTION_WATCH } },
	{ "P", { "target", required_argument, NULL, OPTION_TARGET } },
	{ "P", { "idle", required_argument, NULL, OPTION_IDLE } },
	{ "P", { "mappable", no_argument, NULL, OPTION_MAPPABLE } },
	{ "P", { "no-batch", no_argument, NULL, OPTION_NO_BATCH } },
	{ "P", { "percentiles", no_argument, NULL, OPTION_PERCENTILES } },
	{ "C", { "size", required_argument, NULL, OPTION_SIZE } },
	{ "C", { "slow", required_argument, NULL, OPTION_SLOW } },
	{ "C", { "serial", no_argument, NULL, OPTION_SERIAL } },
};

static bool parse_qos(const char *text, DAT_QOS *qos)
{
	static const struct {
		const char *code;
		DAT_QOS qos;
	} levels[] = {
		{ "BE", DAT_QOS_BEST_EFFORT }, { "HT", DAT_QOS_HIGH_THROUGHPUT },
		{ "LL", DAT_QOS_LOW_LATENCY }, { "EC", DAT_QOS_ECONOMY },
		{ "PM", DAT_QOS_PREMIUM },
	};

	for (size_t i = 0; i < COUNT_OF(levels); i++) {
		if (!strcasecmp(text, levels[i].code)) {
			*qos = levels[i].qos;
			return true;
		}
	}
	return fail("-R must be BE, HT, LL, EC or PM, not '%s'", text);
}

static bool parse_choice(const char *what, const char *text, const char *first, const char *second,
			 bool *is_second)
{
	*is_second = !strcmp(text, second);
	return *is_second || !strcmp(text, first) ||
	       fail("%s must be %s or %s, not '%s'", what, first, second, text);
}

static bool parse_wait(const char *what, const char *text, const char *blocking,
		       const char *polling, enum wait_mode *wait)
{
	bool polls;

	if (!parse_choice(what, text, blocking, polling, &polls))
		return false;
	*wait = polls ? WAIT_POLL : WAIT_EVD;
	return true;
}

static bool set_transaction_wait(struct transaction *transaction, enum wait_mode wait)
{
	if (transaction->wait != WAIT_EVD && transaction->wait != wait)
		return fail("-P and -Q exclude each other");
	transaction->wait = wait;
	return true;
}

static bool parse_long_option(struct options *options, enum long_option option)
{
	switch (option) {
	case OPTION_TIMEOUT:
		return parse_duration("--timeout", optarg, &options->timeout_ms);
	case OPTION_CPU:
		return parse_u32("--cpu", optarg, 0, CPU_SETSIZE - 1, &options->cpu);
	case OPTION_SERVER_CPU:
		return parse_u32("--server-cpu", optarg, 0, CPU_SETSIZE - 1, &options->server_cpu);
	case OPTION_TIME:
		return parse_duration("--time", optarg, &options->duration_ms);
	case OPTION_SIZES:
		return sizes_parse(options, optarg);
	case OPTION_SIZE:
		options->size_count = 1;
		return parse_u32("--size", optarg, 1, TRANSFER_MAX, &options->sizes[0]);
	case OPTION_WARMUP:
		options->has_warmup = true;
		return parse_u64("--warmup", optarg, 0, INT64_MAX, &options->warmup);
	case OPTION_WATCH:
		return parse_choice("--watch", optarg, "both", "memory",
				    &options->work.watch_memory_only);
	case OPTION_TARGET:
		options->has_target_wait = true;
		return parse_wait("--target", optarg, "asleep", "polling", &options->target_wait);
	case OPTION_IDLE:
		return parse_u32("--idle", optarg, 0, IDLE_MAX, &options->idle_connections);
	case OPTION_SLOW:
		return parse_real("--slow", optarg, 1, 1e6, &options->slow_factor);
	default:
		options->json |= option == OPTION_JSON;
		options->work.pingpong |= option == OPTION_PINGPONG;
		options->mappable |= option == OPTION_MAPPABLE;
		options->work.no_batch |= option == OPTION_NO_BATCH;
		options->percentiles |= option == OPTION_PERCENTILES;
		options->version |= option == OPTION_VERSION;
		options->serial |= option == OPTION_SERIAL;
		return true;
	}
}

static bool parse_letter(struct options *options, int letter)
{
	struct transaction *transaction = &options->transaction;
	bool limits = options->test == 'L';
	uint32_t ignored;

	switch (letter) {
	case 'T':
		return fail("-T must come first, and only once");
	case 'D':
		options->ia_name = optarg;
		return true;
	case 's':
		options->server_name = optarg;
		return true;
	case 'f':
		options->feature = optarg;
		return true;
	case 'd':
		trace_enable();
		return true;
	case 'n':
		return parse_u64("-n", optarg, 1, UINT64_MAX, &options->qualifier);
	case 'R':
		return parse_qos(optarg, &options->qos);
	case 'i':
		return parse_u64("-i", optarg, 1, options->test == 'P' ? INT64_MAX : UINT32_MAX,
				 &options->iterations);
	case 't':
		return parse_u32("-t", optarg, 1, THREADS_MAX, &transaction->threads);
	case 'v':
		return parse_u32("-v", optarg, 0, UINT32_MAX, &ignored);
	case 'p':
		return parse_u32("-p", optarg, 0, UINT32_MAX, &options->pipeline);
	case 'w':
		return limits ? parse_u32("-w", optarg, 1, WIDTH_MAX, &options->width)
			      : parse_u32("-w", optarg, 1, ENDPOINTS_MAX, &transaction->endpoints);
	case 'm':
		return limits ? parse_u32("-m", optarg, 1, OBJECTS_MAX, &options->maximum)
			      : parse_wait("-m", optarg, "b", "p", &options->wait);
	case 'P':
		return set_transaction_wait(transaction, WAIT_POLL);
	case 'Q':
		return set_transaction_wait(transaction, WAIT_CNO);
	default:
		options->help |= letter == 'h';
		options->local |= letter == 'L';
		transaction->validate |= letter == 'V';
		transaction->reserved_service_points |= letter == 'r';
		return true;
	}
}

/* Reads a leading -T, and moves optind past it. Without one the test is the server. */
static const char *parse_test(struct options *options, int argc, char *argv[])
{
	const char *name = "S";

	if (argc > 1 && !strncmp(argv[1], "-T", 2)) {
		bool separate = !argv[1][2] && argc > 2;

		name = separate ? argv[2] : argv[1] + 2;
		optind = separate ? 3 : 2;
	}
	options->test = name[0];
	for (size_t i = 0; i < COUNT_OF(syntaxes); i++)
		if (syntaxes[i].test == name[0])
			return syntaxes[i].letters;
	failure_record("-T must be S, Q, T, P, L, F or C, not '%s'", name);
	return NULL;
}

static bool check_options(struct options *options)
{
	if (strchr("QTP", options->test) && !options->server_name && !options->local)
		return fail("name the server with -s%s",
			    options->test == 'Q' ? "" : ", or run one here with -L");
	if (options->local && options->server_name)
		return fail("-L and -s exclude each other");
	if (options->server_cpu != ANY_CPU && !options->local)
		return fail("--server-cpu needs -L; start any other server with --cpu");
	if (options->test == 'T')
		return operands_parse_transaction(options);
	if (options->test == 'P')
		return operands_parse_performance(options);
	return !options->operand_count || strchr("LF", options->test) ||
	       fail("unexpected argument '%s'", options->operands[0]);
}

bool options_parse(struct options *options, int argc, char *argv[])
{
	struct option accepted[COUNT_OF(long_options) + 1] = { 0 };
	size_t count = 0;
	int found;

	*options = (struct options){ .ia_name = DEFAULT_IA_NAME,
				     .qualifier = DAPLTEST_QUALIFIER,
				     .qos = DAT_QOS_BEST_EFFORT,
				     .timeout_ms = DEFAULT_TIMEOUT_MS,
				     .cpu = ANY_CPU,
				     .server_cpu = ANY_CPU,
				     .transaction = { .threads = 1, .endpoints = 1 },
				     .slow_factor = DEFAULT_SLOW_FACTOR,
				     .width = 1,
				     .maximum = DEFAULT_MAXIMUM };

	const char *letters = parse_test(options, argc, argv);

	if (!letters)
		return false;
	for (size_t i = 0; i < COUNT_OF(long_options); i++)
		if (strchr(long_options[i].tests, options->test))
			accepted[count++] = long_options[i].option;
	while ((found = getopt_long(argc, argv, letters, accepted, NULL)) != -1) {
		if (found == '?' || found == ':') {
			record_option_failure(found, argv);
			return fail_in("-T %c", options->test);
		}
		if (found >= OPTION_TIMEOUT ? !parse_long_option(options, found)
					    : !parse_letter(options, found))
			return false;
	}
	options->operands = argv + optind;
	options->operand_count = argc - optind;
	return options->help || options->version || check_options(options);
}
