/* SPDX-License-Identifier: BSD-2-Clause */
/* Looks for the cluster key in the memory that a core file or a forked child would have. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/encryption/keys.h"
#include "test/wire/rig.h"

TEST_GROUP("encryption_memory", "");

/* A search for each half also finds a copy whose start the allocator has overwritten. */
#define HALF_KEY 16
/* Only reservations, such as a sanitizer's shadow, are larger. */
#define LARGEST_MAPPING (1024 * MIB)

/* The test never has more of the key than one byte, or it would find its own copy. */
static bool is_half_key(const uint8_t *bytes, int first, bool as_text)
{
	static const uint8_t digits[] = "0123456789abcdef";

	for (int i = 0; i < HALF_KEY; i++, bytes += as_text ? 2 : 1) {
		uint8_t byte = key_byte(KEY_A, first + i);

		if (as_text ? bytes[0] != digits[byte >> 4] || bytes[1] != digits[byte & 15]
			    : bytes[0] != byte)
			return false;
	}
	return true;
}

static int halves_in_mapping(int memory, uintptr_t start, uintptr_t end)
{
	static uint8_t bytes[64 * KIB + 2 * (size_t)HALF_KEY];
	const size_t page = (size_t)getpagesize();
	const uint8_t starts[] = { key_byte(KEY_A, 0), key_byte(KEY_A, HALF_KEY) };
	static unsigned char is_resident[LARGEST_MAPPING / (4 * KIB)];
	int count = 0;

	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	if (mincore((void *)start, end - start, is_resident))
		return 0;
	for (uintptr_t at = start; at < end; at += page) {
		if (!(is_resident[(at - start) / page] & 1) ||
		    pread(memory, bytes, page + 2 * (size_t)HALF_KEY, (off_t)at) <= 0)
			continue;
		for (size_t i = 0; i < page; i++)
			for (int half = 0; half < 2 && bytes[i]; half++)
				count += is_half_key(bytes + i, half * HALF_KEY,
						     bytes[i] != starts[half]);
	}
	explicit_bzero(bytes, sizeof(bytes));
	return count;
}

/* In the writable mappings that a core file has, or in those that it leaves out. */
static int halves_of_key(bool is_dumped)
{
	FILE *mappings = fopen("/proc/self/smaps", "re");
	int memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC), count = 0;
	uintptr_t start = 0, end = 0;
	char line[512], *rest;

	expect(mappings && memory >= 0);
	while (fgets(line, sizeof(line), mappings)) {
		uintptr_t number = strtoul(line, &rest, 16);

		if (*rest == '-') {
			start = number;
			end = strtoul(rest + 1, NULL, 16);
		} else if (strstr(line, "VmFlags: rd wr") && !strstr(line, " dd") == is_dumped &&
			   end - start <= LARGEST_MAPPING) {
			count += halves_in_mapping(memory, start, end);
		}
	}
	close(memory);
	(void)fclose(mappings);
	return count;
}

TEST(the_key_is_in_no_core_file_and_no_forked_child)
{
	int status = -1;
	pid_t child;

	connect_within(node_with_key(KEY_A));
	expect_equal(halves_of_key(true), 0);
	child = fork();
	if (!child)
		_exit(halves_of_key(true) || halves_of_key(false));
	expect_equal(waitpid(child, &status, 0), child);
	expect_equal(status, 0);
	expect_equal(halves_of_key(false), 2);
}
