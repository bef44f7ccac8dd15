/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps what the library logs, for a test to read. */
#include "harness.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

void log_capture(void)
{
	int file = memfd_create("log", MFD_CLOEXEC);

	/* The offset of a memfd has no lock, so threads would overwrite each other's lines. */
	expect_equal(fcntl(file, F_SETFL, O_APPEND), 0);
	expect_equal(dup2(file, STDERR_FILENO), STDERR_FILENO);
	close(file);
}

const char *log_text(void)
{
	static char text[MIB];
	ssize_t size = pread(STDERR_FILENO, text, sizeof(text), 0);

	expect(size >= 0 && (size_t)size < sizeof(text));
	text[size] = '\0';
	return text;
}

int log_count(const char *text)
{
	int count = 0;

	for (const char *at = strstr(log_text(), text); at; at = strstr(at + 1, text))
		count++;
	return count;
}
