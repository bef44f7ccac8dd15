/* SPDX-License-Identifier: BSD-2-Clause */
/* The command key create, and what the other commands do about a cluster key. */
#include "tools/dattool/key.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dapl/util/cluster_key.h"
#include "dapl/util/os.h"
#include "tools/dattool/commands.h"
#include "tools/dattool/fabric.h"
#include "tools/dattool/findings.h"
#include "tools/dattool/output.h"

#define CAUSE_SIZE 512

static bool is_usable(const char *path, char cause[CAUSE_SIZE])
{
	struct dapl_cluster_key key;
	int error = dapl_cluster_key_read(path, &key, cause, CAUSE_SIZE);

	explicit_bzero(&key, sizeof(key));
	return !error;
}

/* Sets errno on failure. */
static bool write_new_key(int fd)
{
	char line[sizeof(DAPL_CLUSTER_KEY_FORMAT "\n") + 2 * (size_t)DAPL_CLUSTER_KEY_SIZE];
	char *end = stpcpy(line, DAPL_CLUSTER_KEY_FORMAT);
	struct dapl_cluster_key key;
	bool written;

	if (!dapl_random_bytes(key.bytes, sizeof(key.bytes)))
		return false;
	for (size_t i = 0; i < sizeof(key.bytes); i++)
		end += snprintf(end, sizeof("00"), "%02x", key.bytes[i]);
	*end++ = '\n';
	errno = ENOSPC; /* for a short write */
	written = write(fd, line, (size_t)(end - line)) == end - line && !fsync(fd);
	explicit_bzero(&key, sizeof(key));
	explicit_bzero(line, sizeof(line));
	return written;
}

static void print_created(const json_t *document)
{
	print_line("Created %s. Copy it to every host, and name it in DAPL_KEY_FILE.",
		   text_of(document, "file"));
}

bool run_key_create(const struct request *request)
{
	const char *path = request->operands[0];
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
	char cause[CAUSE_SIZE];
	bool ok;

	if (fd < 0 && errno == EEXIST)
		return fail("%s exists, and a key is never overwritten", path);
	if (fd < 0)
		return fail("cannot create %s: %s", path, strerror(errno));
	ok = write_new_key(fd) || fail("cannot write %s: %s", path, strerror(errno));
	close(fd);
	/* Some file systems ignore the mode. */
	ok = ok && (is_usable(path, cause) || fail("%s", cause));
	if (ok)
		print_result(json_pack("{so}", "file", text_value(path)), request->json,
			     print_created);
	else
		unlink(path);
	return ok;
}

const char *printable_key_path(void)
{
	const char *path = dapl_cluster_key_path();

	return path && dapl_cluster_key_is_in(path) ? "(a key, not shown)" : path;
}

bool pass_on_key(void)
{
	const char *path = dapl_cluster_key_path();
	char cause[CAUSE_SIZE], *directory;
	json_t *absolute;
	bool ok;

	if (!path)
		return true;
	if (!is_usable(path, cause))
		return fail("%s", cause);
	if (*path == '/')
		return true;
	/* Not realpath: where a link leads may differ between hosts. */
	directory = get_current_dir_name();
	if (!directory)
		return fail("cannot find the current directory: %s", strerror(errno));
	absolute = json_sprintf("%s/%s", directory, path);
	ok = absolute ? set_variable("DAPL_KEY_FILE", json_string_value(absolute))
		      : fail("give DAPL_KEY_FILE as an absolute path");
	json_decref(absolute);
	free(directory);
	return ok;
}

bool check_key(json_t *findings)
{
	const char *path = dapl_cluster_key_path();
	char cause[CAUSE_SIZE];
	struct stat status;

	if (!path)
		return true;
	if (!is_usable(path, cause)) {
		add_finding(
			findings, "cluster key", SEVERITY_ERROR, text_value(cause),
			json_string(
				"No IA opens until it is mended. 'dattool key create FILE' makes a key; copy that file to every host, with mode 600."));
		return false;
	}
	if (!stat(path, &status) && status.st_mode & S_IRGRP)
		add_finding(findings, "cluster key", SEVERITY_NOTE,
			    text_format("%s is a key, which group %u shares", path, status.st_gid),
			    json_string("Unless that is meant, run 'chmod 600' on it."));
	else
		add_finding(findings, "cluster key", SEVERITY_OK,
			    text_format("%s is a key, and only its owner can read it", path), NULL);
	return true;
}
