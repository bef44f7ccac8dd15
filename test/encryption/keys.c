/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps a test's key in a memory file. */
#include "test/encryption/keys.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

uint8_t key_byte(enum key key, int index)
{
	return (uint8_t)(index == 31 ? (int)key : 0x9b + 29 * index * index);
}

int name_key(enum key key)
{
	int file = memfd_create("key", MFD_CLOEXEC);
	char path[64];

	expect_equal(fchmod(file, S_IRUSR | S_IWUSR), 0);
	expect(dprintf(file, "dapl-key-v1:") > 0);
	for (int i = 0; i < 32; i++)
		expect_equal(dprintf(file, "%02x", key_byte(key, i)), 2);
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

struct pair connect_within(struct node *node)
{
	struct pair pair = { endpoint_create(node), endpoint_create(node) };

	endpoints_connect(&pair.active, &pair.passive);
	expect_working(&pair.active, &pair.passive);
	return pair;
}
