/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds descriptors and threads that a test leaves behind. */
#define HARNESS_INTERNAL
#include "harness.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static int marked_descriptors;
static int marked_threads;

/* librdmacm keeps each device open for the life of the process. */
static bool is_device_context(DIR *directory, const char *name)
{
	char target[64] = "";

	if (readlinkat(dirfd(directory), name, target, sizeof(target) - 1) < 0)
		return false;
	return strstr(target, "/dev/infiniband/uverbs") || strstr(target, "[infinibandevent]");
}

static int count_entries(const char *path)
{
	DIR *directory = opendir(path);
	int count = 0;

	expect(directory);
	for (struct dirent *entry = readdir(directory); entry; entry = readdir(directory))
		count += entry->d_name[0] != '.' && !is_device_context(directory, entry->d_name);
	closedir(directory);
	return count;
}

int count_descriptors(void)
{
	return count_entries("/proc/self/fd");
}

int count_threads(void)
{
	return count_entries("/proc/self/task");
}

char task_state(pid_t task)
{
	char text[256];

	snprintf(text, sizeof(text), "/proc/%d/stat", task);

	int file = open(text, O_RDONLY | O_CLOEXEC);

	if (file < 0)
		return 'X';

	ssize_t length = read(file, text, sizeof(text) - 1);

	close(file);
	text[length > 0 ? length : 0] = '\0';

	const char *name_end = strrchr(text, ')');

	if (!name_end)
		return 'X';
	return name_end[2];
}

#ifdef __SANITIZE_THREAD__
static void *do_nothing(void *argument)
{
	return argument;
}

/* ThreadSanitizer starts a thread of its own with the program's first. */
static void start_sanitizer_thread(void)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, do_nothing, NULL) == 0)
		pthread_join(thread, NULL);
}
#endif

void resources_mark(void)
{
#ifdef __SANITIZE_THREAD__
	start_sanitizer_thread();
#endif
	marked_descriptors = count_descriptors();
	marked_threads = count_threads();
}

void resources_check(void)
{
	nodes_close_all();
	/* A joined thread stays in /proc for a moment. */
	await(count_threads() <= marked_threads);
	expect_equal(count_descriptors(), marked_descriptors);
}
