/* SPDX-License-Identifier: BSD-2-Clause */
/* Replaces a file by renaming a new one over it. */
#include "tools/dattool/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "dat/catalog.h"
#include "tools/dattool/output.h"

/* Every user's programs read it, whatever the editor's umask. */
#define NEW_FILE_MODE 0644
#define LOCK_WAIT_MS 30000
#define LOCK_RETRY_MS 10

static bool fail_with_errno(const char *what)
{
	return fail("%s: %s", what, strerror(errno));
}

/* Anyone who can read the directory can lock it, so the wait has an end. */
static bool lock_directory(struct replacement *file)
{
	char copy[PATH_MAX];

	snprintf(copy, sizeof(copy), "%s", file->path);
	file->directory = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (file->directory < 0)
		return fail_with_errno("cannot open its directory");
	for (int waited_ms = 0; flock(file->directory, LOCK_EX | LOCK_NB) != 0;
	     waited_ms += LOCK_RETRY_MS) {
		if (errno != EWOULDBLOCK || waited_ms >= LOCK_WAIT_MS)
			return fail_with_errno("cannot lock its directory");
		sleep_ms(LOCK_RETRY_MS);
	}
	return true;
}

bool replacement_begin(struct replacement *file, const char *path)
{
	*file = (struct replacement){ .directory = -1, .path = realpath(path, NULL) };
	if (!file->path && errno == ENOENT)
		file->path = strdup(path);
	if (!file->path)
		return fail_with_errno("cannot find it");
	if (!lock_directory(file))
		return false;
	file->exists = lstat(file->path, &file->status) == 0;
	if (file->exists && !S_ISREG(file->status.st_mode))
		return fail("it is not a regular file");
	if (!file->exists)
		file->old_text = allocate(0);
	else if ((errno = dat_conf_read(file->path, &file->old_text, &file->old_size)))
		return fail_with_errno("cannot read it");
	file->draft = open_memstream(&file->new_text, &file->new_size);
	return file->draft || fail_with_errno("cannot edit it");
}

static bool fill(const struct replacement *file, int fd)
{
	for (size_t done = 0; done < file->new_size;) {
		ssize_t written = write(fd, file->new_text + done, file->new_size - done);

		if (written < 0)
			return fail_with_errno("cannot write");
		done += (size_t)written;
	}
	if (file->exists && fchown(fd, file->status.st_uid, file->status.st_gid) != 0)
		return fail_with_errno("cannot keep its owner");
	if (fchmod(fd, file->exists ? file->status.st_mode & ALLPERMS : NEW_FILE_MODE) != 0)
		return fail_with_errno("cannot keep its mode");
	return fsync(fd) == 0 || fail_with_errno("cannot write");
}

bool replacement_commit(struct replacement *file)
{
	char temporary[PATH_MAX + sizeof(".XXXXXX")];
	bool ok;
	int fd;

	if (fflush(file->draft) != 0 || ferror(file->draft))
		return fail("out of memory");
	if (file->new_size > DAT_CONF_SIZE_MAX)
		return fail("it would be larger than %d bytes, which is the limit",
			    DAT_CONF_SIZE_MAX);
	/* Under a limit on the size of files, get an error and clean up. */
	signal(SIGXFSZ, SIG_IGN);
	snprintf(temporary, sizeof(temporary), "%s.XXXXXX", file->path);
	fd = mkostemp(temporary, O_CLOEXEC);
	if (fd < 0)
		return fail_with_errno("cannot write in its directory");
	ok = fill(file, fd) &&
	     (rename(temporary, file->path) == 0 || fail_with_errno("cannot replace it"));
	close(fd);
	if (ok)
		fsync(file->directory);
	else
		unlink(temporary);
	return ok;
}

void replacement_end(struct replacement *file)
{
	if (file->draft)
		fclose(file->draft);
	if (file->directory >= 0)
		close(file->directory);
	free(file->new_text);
	free(file->old_text);
	free(file->path);
}
