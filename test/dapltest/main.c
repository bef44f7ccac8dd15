/* SPDX-License-Identifier: BSD-2-Clause */
/* dapltest: exercises, checks and measures a DAT provider, from one process to a cluster. */
#include <stdlib.h>
#include <string.h>

#include "test/dapltest/server.h"
#include "test/dapltest/tests.h"
#include "tools/lib/address_service.h"
#include "tools/lib/argument.h"
#include "tools/lib/process.h"

static bool run_client(const struct options *options, client_test *test)
{
	struct local_server local = { .ia_name = options->ia_name,
				      .qos = options->qos,
				      .cpu = options->server_cpu,
				      .serve = serve_one_client };
	struct peer server = { .qualifier = options->qualifier };
	struct adapter adapter = { 0 };
	struct channel channel = { 0 };
	bool ok = (!options->local || local_server_start(&local, &server)) &&
		  process_pin(options->cpu) &&
		  adapter_open(&adapter, options->ia_name, options->qos) &&
		  (options->local || resolve_server(&adapter, options->server_name, &server)) &&
		  test(options, &adapter, &server, &channel);

	ok &= channel_close(&channel);
	ok &= adapter_close(&adapter);
	return local_server_stop(&local, ok);
}

static bool run_on_adapter(const struct options *options,
			   bool (*test)(const struct options *, const struct adapter *))
{
	struct adapter adapter = { 0 };
	bool ok = process_pin(options->cpu) &&
		  adapter_open(&adapter, options->ia_name, options->qos) && test(options, &adapter);

	return adapter_close(&adapter) && ok;
}

static bool run_test(const struct options *options)
{
	switch (options->test) {
	case 'Q':
		return run_client(options, quit_test);
	case 'T':
		return run_client(options, transaction_test);
	case 'P':
		return run_client(options, performance_test);
	case 'L':
		return limit_test(options);
	case 'F':
		return functional_test(options);
	case 'C':
		return run_on_adapter(options, cluster_test);
	default:
		return run_on_adapter(options, server_test);
	}
}

static int run_arguments(int argc, char *argv[])
{
	struct options options;

	if (!options_parse(&options, argc, argv) ||
	    (options.test == 'L' && !limit_check_operands(&options)) ||
	    (options.test == 'F' && !functional_check_operands(&options)))
		return usage_status("--help");
	if (options.version)
		return version_status("dapltest");
	if (options.help)
		usage_print();
	return exit_status(options.help || run_test(&options));
}

static int run_script(int argc, char *argv[])
{
	bool separate = !argv[1][2];
	struct script script;

	if (argc != (separate ? 3 : 2)) {
		failure_record("-f takes one script file, and no other argument");
		return usage_status("--help");
	}

	int status = script_load(&script, separate ? argv[2] : argv[1] + 2, argv[0])
			     ? run_arguments(script.argc, script.argv)
			     : usage_status("--help");

	script_free(&script);
	return status;
}

int main(int argc, char *argv[])
{
	process_prepare();
	if (argc > 1 && !strncmp(argv[1], "-f", 2))
		return run_script(argc, argv);
	return run_arguments(argc, argv);
}
