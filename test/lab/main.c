/* SPDX-License-Identifier: BSD-2-Clause */
/* The program of the lab's own tests, and their helpers. */
#include "test/lab/lab.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

static int real_stderr = -1;

const char *lab_variable(const char *name)
{
	const char *value = getenv(name);

	if (!value)
		fail_test("%s is not set: these tests run through make check-lab", name);
	return value;
}

pid_t start_arguments(const char *const *arguments)
{
	pid_t pid;

	/* The commands change network interfaces, which must be the guest's. */
	lab_variable("LAB_DEVICE");
	expect_equal(
		posix_spawnp(&pid, arguments[0], NULL, NULL, (char *const *)arguments, environ), 0);
	return pid;
}

void run_arguments(const char *const *arguments)
{
	pid_t pid = start_arguments(arguments);
	int status;

	expect_equal(waitpid(pid, &status, 0), pid);
	expect_equal(status, 0);
}

void capture_log(void)
{
	real_stderr = dup(STDERR_FILENO);
	log_capture();
}

static const char *end_capture(void)
{
	const char *log = log_text();

	expect_equal(dup2(real_stderr, STDERR_FILENO), STDERR_FILENO);
	close(real_stderr);
	return log;
}

void expect_logged(const char *text)
{
	const char *log = end_capture();

	if (!strstr(log, text))
		fail_test("\"%s\" is not in the log: %s", text, log);
}

void expect_logged_times(const char *text, int times)
{
	int count = log_count(text);
	const char *log = end_capture();

	if (count != times)
		fail_test("\"%s\" is in the log %d times, not %d: %s", text, count, times, log);
}

struct pair pair_create_named(char *name)
{
	struct pair pair;

	pair.active = endpoint_create(node_open_named(name));
	pair.passive = endpoint_create(node_open_named(name));
	return pair;
}

struct pair connect_named(char *name)
{
	struct pair pair = pair_create_named(name);

	endpoints_connect(&pair.active, &pair.passive);
	expect_working(&pair.active, &pair.passive);
	return pair;
}

int main(void)
{
	return harness_run();
}
