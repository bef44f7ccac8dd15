/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps a test's key in a memory file. */
#include "test/encryption/keys.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

int name_key(enum key key)
{
	int file = memfd_create("key", MFD_CLOEXEC);
	char path[64];

	expect_equal(fchmod(file, S_IRUSR | S_IWUSR), 0);
	/* The two keys differ in their last digit alone. */
	expect(dprintf(file, "dapl-key-v1:%064d\n", (int)key) > 0);
	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	expect_equal(key == NO_KEY ? unsetenv("DAPL_KEY_FILE") : setenv("DAPL_KEY_FILE", path, 1),
		     0);
	return file;
}

void forget_key(int file)
{
	unsetenv("DAPL_KEY_FILE");
	close(file);
}

struct node *node_with_key(enum key key)
{
	int file = name_key(key);
	struct node *node;

	setenv("DAPL_SOFT_SHM", "0", 1);
	node = node_open();
	forget_key(file);
	return node;
}
