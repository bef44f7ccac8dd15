/* SPDX-License-Identifier: BSD-2-Clause */
/* Replaces dat.conf in one step: a reader sees the old text or the new, and no edit is lost. */
#ifndef DATTOOL_REPLACE_H
#define DATTOOL_REPLACE_H

#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

struct replacement {
	char *old_text; /* empty if there is no file */
	size_t old_size;
	FILE *draft; /* writes to the next two, as of its last flush */
	char *new_text;
	size_t new_size;

	char *path;    /* with symbolic links followed */
	int directory; /* locked, as the file itself changes its inode */
	bool exists;
	struct stat status;
};

/* Waits for other editors, and reads the file. Whether this succeeds or not, end it. */
bool replacement_begin(struct replacement *file, const char *path);
/* Puts the draft in the file's place, with the same owner and mode. */
bool replacement_commit(struct replacement *file);
void replacement_end(struct replacement *file);

#endif
