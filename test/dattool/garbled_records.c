/* SPDX-License-Identifier: BSD-2-Clause */
/* Holds record files as a program with a wild pointer could leave them, until it is killed. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dapl/common/record.h"

static struct dapl_record_file file;

/* A file of `size` bytes that is a hole after the first `filled`. */
static void publish(size_t filled, size_t size)
{
	int fd = memfd_create(DAPL_RECORDS_NAME, 0);

	if (fd < 0 || write(fd, &file, filled) != (ssize_t)filled || ftruncate(fd, (off_t)size))
		err(EXIT_FAILURE, "cannot make a record file");
}

int main(void)
{
	const size_t filled = offsetof(struct dapl_record_file, records[2]);

	memset(&file, 0xff, filled);
	publish(filled, sizeof(file));
	file.magic = DAPL_RECORDS_MAGIC;
	file.records[1].kind = DAPL_RECORD_EP;
	memset(file.records[1].ep.link, '\033', sizeof(file.records[1].ep.link));
	publish(filled, sizeof(file));
	publish(sizeof(file.magic), sizeof(file.magic));
	publish(0, sizeof(file));
	publish(0, 0);
	puts("ready");
	fflush(stdout);
	pause();
	return EXIT_SUCCESS;
}
