/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads and checks the file of a cluster key. */
#include "dapl/util/cluster_key.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dapl/util/log.h"
#include "dapl/util/os.h"

#define LARGEST_FILE 4096
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define ANY_FORMAT "dapl-key-v"
#define BLANKS " \t\r\n"
#define HEX_DIGITS "0123456789abcdefABCDEF"
#define KEY_DIGITS (2 * (size_t)DAPL_CLUSTER_KEY_SIZE)

const char *dapl_cluster_key_path(void)
{
	return getenv("DAPL_KEY_FILE");
}

bool dapl_cluster_key_is_in(const char *path)
{
	return strstr(path, DAPL_CLUSTER_KEY_FORMAT) ||
	       (strspn(path, HEX_DIGITS) == KEY_DIGITS && access(path, F_OK));
}

static bool skip(const char **text, const char *prefix)
{
	bool is_there = !strncmp(*text, prefix, strlen(prefix));

	*text += is_there ? strlen(prefix) : 0;
	return is_there;
}

static unsigned int digit_value(char digit)
{
	return digit <= '9' ? (unsigned int)(digit - '0')
			    : (unsigned int)((digit | ' ') - 'a' + 10);
}

/* Returns what is wrong with the text, or NULL. */
static const char *parse(const char *text, size_t size, struct dapl_cluster_key *key)
{
	const char *end = text + size;

	skip(&text, BYTE_ORDER_MARK);
	text += strspn(text, BLANKS);
	if (!skip(&text, DAPL_CLUSTER_KEY_FORMAT))
		return skip(&text, ANY_FORMAT) ? "its format is not version 1"
					       : "it is not a file from 'dattool key create'";
	if (strspn(text, HEX_DIGITS) != KEY_DIGITS)
		return "the key in it is not 64 hexadecimal digits";
	if (text + KEY_DIGITS + strspn(text + KEY_DIGITS, BLANKS) != end)
		return "there is more in it than one key";
	for (size_t i = 0; i < DAPL_CLUSTER_KEY_SIZE; i++, text += 2)
		key->bytes[i] = (uint8_t)(digit_value(text[0]) << 4 | digit_value(text[1]));
	return NULL;
}

/* Returns 0 or an errno value, which *fault may put better. */
static int read_open_file(int fd, struct dapl_cluster_key *key, const char **fault)
{
	char text[LARGEST_FILE + 1];
	struct stat status;
	ssize_t size;

	if (fstat(fd, &status))
		return errno;
	if (!S_ISREG(status.st_mode)) {
		*fault = "it is not a regular file";
		return EINVAL;
	}
	if (status.st_mode & (S_IROTH | S_IWOTH | S_IWGRP)) {
		*fault = status.st_mode & S_IROTH
				 ? "every user can read it; run 'chmod 600' on it"
				 : "other users can write it; run 'chmod 600' on it";
		return EPERM;
	}
	/* Root owns the secrets that Kubernetes and Docker mount. */
	if (status.st_uid && status.st_uid != geteuid()) {
		*fault = "it belongs to another user";
		return EPERM;
	}
	size = read(fd, text, LARGEST_FILE);
	if (size < 0)
		return errno;
	text[size] = '\0';
	*fault = status.st_size > LARGEST_FILE ? "it is too long for a key"
					       : parse(text, (size_t)size, key);
	explicit_bzero(text, sizeof(text));
	return *fault ? EINVAL : 0;
}

int dapl_cluster_key_read(const char *path, struct dapl_cluster_key *key, char *cause,
			  size_t cause_size)
{
	const char *fault = NULL;
	int fd, error;

	if (!*path || dapl_cluster_key_is_in(path)) {
		(void)snprintf(
			cause, cause_size, "DAPL_KEY_FILE %s",
			*path ? "holds a key, where it should name the key's file"
			      : "is empty: name a key's file, or unset it for no encryption");
		return EINVAL;
	}
	fd = DAPL_OWN_FD(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
	error = fd < 0 ? errno : read_open_file(fd, key, &fault);
	dapl_close_fd(&fd);
	if (error)
		(void)snprintf(cause, cause_size,
			       "cannot use the cluster key %.300s (DAPL_KEY_FILE): %s", path,
			       fault ? fault : dapl_errno_text(error));
	return error == ENOENT || error == ENOTDIR ? EINVAL : error;
}
