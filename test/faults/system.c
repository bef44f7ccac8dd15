/* SPDX-License-Identifier: BSD-2-Clause */
/* Changes the surroundings of a test: its network, limits and settings. */
#include "faults.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

void run_command(const char *format, ...)
{
	char shell[] = "sh", option[] = "-ec", command[1024];
	char *words[] = { shell, option, command, NULL };
	va_list arguments;
	int status;
	pid_t child;

	va_start(arguments, format);
	vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	expect_equal(posix_spawnp(&child, shell, NULL, NULL, words, environ), 0);
	expect_equal(waitpid(child, &status, 0), child);
	if (status != 0)
		fail_test("failed: %s", command);
}

bool write_file(const char *path, const char *text)
{
	int file = open(path, O_WRONLY | O_CLOEXEC);

	if (file < 0)
		return false;

	bool written = write(file, text, strlen(text)) == (ssize_t)strlen(text);

	close(file);
	return written;
}

bool become_root_of_a_user_namespace(void)
{
	char user[32], group[32];

	snprintf(user, sizeof(user), "0 %u 1", geteuid());
	snprintf(group, sizeof(group), "0 %u 1", getegid());
	return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny") &&
	       write_file("/proc/self/uid_map", user) && write_file("/proc/self/gid_map", group);
}

bool enter_new_network(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int control = unshare(CLONE_NEWNET) ? -1 : socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (control < 0)
		return false;

	bool is_up = ioctl(control, SIOCSIFFLAGS, &loopback) == 0;

	close(control);
	return is_up;
}

void set_setting(const char *name, unsigned int value)
{
	char text[16];

	snprintf(text, sizeof(text), "%u", value);
	expect_equal(setenv(name, text, 1), 0);
}

uint64_t limit_descriptors(uint64_t limit)
{
	struct rlimit former, wanted;

	expect_equal(getrlimit(RLIMIT_NOFILE, &former), 0);
	wanted = (struct rlimit){ limit, former.rlim_max };
	expect_equal(setrlimit(RLIMIT_NOFILE, &wanted), 0);
	return former.rlim_cur;
}

void need_descriptors(uint64_t count)
{
	struct rlimit limit;

	expect_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
	require_that(limit.rlim_max >= count, "a hard limit with enough descriptors");
	limit_descriptors(limit.rlim_max);
}
