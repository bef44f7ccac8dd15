/* SPDX-License-Identifier: BSD-2-Clause */
/* What libFuzzer calls. */
#ifndef TEST_FUZZ_FUZZ_H
#define TEST_FUZZ_FUZZ_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define must(condition)                                                                          \
	((condition) ? (void)0                                                                   \
		     : (fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #condition), \
			abort()))

#endif
