/* SPDX-License-Identifier: BSD-2-Clause */
/* A loopback transfer, one to a peer, and a direct copy, each in processes of its own. */
#include "tools/dattool/trials.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/dattool/child.h"
#include "tools/dattool/output.h"
#include "tools/lib/address_service.h"
#include "tools/lib/connection.h"
#include "tools/lib/meter.h"
#include "tools/lib/path.h"
#include "tools/lib/process.h"

/* Small enough for the least locked memory that distributions allow. */
#define TRANSFER_SIZE 16384
#define TRANSFER_COUNT 16
#define TRANSFER_WINDOW 4
#define TRANSFER_TIMEOUT_MS (CHILD_TIME_LIMIT_S * 1000 / 2)
/* Larger than any MTU. */
#define PEER_SIZE 131072
/* A path test may wait three times, and must end before the child's time is up. */
#define PEER_TIMEOUT_MS (CHILD_TIME_LIMIT_S * 1000 / 4)

struct trial {
	const char *ia_name;
	bool force_wire;
	const char *host;
	uint64_t qualifier;
};

static bool serve(const struct adapter *adapter, const struct listener *listener,
		  const void *context)
{
	struct channel channel = { 0 };
	DAT_CR_HANDLE request;
	struct hello terms;
	struct link link;
	bool ok = listener_wait(listener, TRANSFER_TIMEOUT_MS, &request) &&
		  request_hello(request, &terms) &&
		  request_accept(request, adapter, &terms, &channel) &&
		  meter_serve(&channel, &link);

	(void)context;
	return channel_close(&channel) && ok;
}

static bool lead(struct channel *channel, const struct adapter *adapter, const struct peer *server,
		 struct link *link)
{
	static const enum operation operations[] = { OP_SEND, OP_WRITE, OP_READ };
	struct hello terms = control_terms(SERVICE_DTEST, TRANSFER_TIMEOUT_MS);
	struct measurement measurement;
	struct meter meter;

	terms.window = TRANSFER_WINDOW;
	if (!channel_open(channel, adapter, &terms) || !channel_connect(channel, server, &terms) ||
	    !meter_start(&meter, channel, TRANSFER_SIZE, false))
		return false;
	for (size_t i = 0; i < COUNT_OF(operations); i++) {
		struct run run = run_of(work_of(operations[i], TRANSFER_SIZE, TRANSFER_WINDOW),
					(struct run_length){ TRANSFER_COUNT, UNLIMITED });

		if (!meter_run(&meter, &run, &measurement))
			return false;
	}
	return meter_finish(&meter, link);
}

static void transfer(json_t *result, const void *context)
{
	const struct trial *trial = context;
	const char *ia_name = trial->ia_name;
	struct local_server local = {
		.ia_name = ia_name, .qos = DAT_QOS_BEST_EFFORT, .cpu = ANY_CPU, .serve = serve
	};
	struct adapter adapter = { 0 };
	struct channel channel = { 0 };
	struct link link = { 0 };
	struct peer server;

	if (trial->force_wire)
		setenv("DAPL_SOFT_SHM", "0", true);

	bool ok = local_server_start(&local, &server) &&
		  adapter_open(&adapter, ia_name, DAT_QOS_BEST_EFFORT) &&
		  lead(&channel, &adapter, &server, &link);

	ok &= channel_close(&channel);
	ok &= adapter_close(&adapter);
	if (!local_server_stop(&local, ok))
		put(result, "cause", text_value(failure_text()));
	put(result, "link", text_value(link.name));
	put(result, "encrypted", json_boolean(link.encrypted));
	put(result, "fallback", text_value(link.fallback));
}

json_t *try_transfer(const char *ia_name, bool force_wire)
{
	return run_in_child(transfer,
			    &(struct trial){ .ia_name = ia_name, .force_wire = force_wire });
}

/* Passes on what was logged to the file, and returns the provider's words on the keys, if any. */
static json_t *replay_log(int file, int real_stderr)
{
	FILE *log = fdopen(file, "r");
	json_t *verdict = NULL;
	char line[FAILURE_MAX];

	dup2(real_stderr, STDERR_FILENO);
	if (!log || fseek(log, 0, SEEK_SET))
		return NULL;
	while (fgets(line, sizeof(line), log)) {
		const char *words = strstr(line, "cannot connect");

		fputs(line, stderr);
		if (!verdict && words && strstr(words, "cluster key"))
			verdict = text_format("%.*s", (int)strcspn(words, "\n"), words);
	}
	fclose(log);
	return verdict;
}

static void reach_peer(json_t *result, const void *context)
{
	const struct trial *trial = context;
	const char *mask = getenv("DAPL_DBG_TYPE");
	int log = memfd_create("log", MFD_CLOEXEC), real_stderr = dup(STDERR_FILENO);
	struct adapter adapter = { 0 };
	struct path_result path = { 0 };
	struct path_test test = { .adapter = &adapter,
				  .peer.qualifier = trial->qualifier,
				  .service = SERVICE_PERFORMANCE,
				  .timeout_ms = PEER_TIMEOUT_MS,
				  .large_size = PEER_SIZE,
				  .length = { TRANSFER_COUNT, UNLIMITED } };

	/* The provider's errors say at which stage a connect failed. */
	if (!mask || !strcmp(mask, "0"))
		unsetenv("DAPL_DBG_TYPE");
	setenv("DAPL_DBG_LEVEL", "0x2", false);
	/* The offset of a memfd has no lock, so threads would overwrite each other's lines. */
	fcntl(log, F_SETFL, O_APPEND);
	dup2(log, STDERR_FILENO);

	bool ok = adapter_open(&adapter, trial->ia_name, DAT_QOS_BEST_EFFORT) &&
		  resolve_server(&adapter, trial->host, &test.peer) && path_run(&test, &path);

	if (!adapter_close(&adapter) || !ok)
		put(result, "cause", text_value(failure_text()));
	put(result, "link", text_value(path.link.name));
	put(result, "encrypted", json_boolean(path.link.encrypted));
	put(result, "key_fault", replay_log(log, real_stderr));
	put(result, "only_small_pass", json_boolean(path.only_small_pass));
}

json_t *try_peer(const char *ia_name, const char *host, uint64_t qualifier)
{
	return run_in_child(
		reach_peer,
		&(struct trial){ .ia_name = ia_name, .host = host, .qualifier = qualifier });
}

/* Both processes are forks of one, so the word has the same address in each. */
static void copy_with_sibling(json_t *result, const void *sibling)
{
	static long word;
	const struct iovec place = { &word, sizeof(word) };
	pid_t pid = *(const pid_t *)sibling;
	const char *call = "process_vm_readv";
	int error;

	if (process_vm_readv(pid, &place, 1, &place, 1, 0) >= 0) {
		call = "process_vm_writev";
		if (process_vm_writev(pid, &place, 1, &place, 1, 0) >= 0)
			return;
	}
	error = errno;
	put(result, "cause", text_format("%s: %s", call, strerror(error)));
	put(result, "call_is_missing", json_boolean(error == ENOSYS));
}

json_t *try_direct_copy(void)
{
	pid_t sibling;
	json_t *result;

	signal(SIGCHLD, SIG_DFL);
	sibling = fork();
	if (sibling < 0)
		return json_pack("{so}", "cause", text_format("fork: %s", strerror(errno)));
	if (sibling == 0) {
		sleep(2 * CHILD_TIME_LIMIT_S);
		_exit(0);
	}
	result = run_in_child(copy_with_sibling, &sibling);
	kill(sibling, SIGKILL);
	waitpid(sibling, NULL, 0);
	return result;
}
