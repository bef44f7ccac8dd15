/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One side of a connection. side.c is compiled for each version of DAT, and the 2.0 one is a
 * library of its own, as it must be in a process that uses both.
 */
#ifndef TEST_DAT12_SIDE_H
#define TEST_DAT12_SIDE_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#ifdef SIDE_20
#include <dat2/udat.h>
#else
#include <dat/udat.h>
#endif

#define SIDE_MEMORY 65536

struct side {
	DAT_IA_HANDLE ia;
	DAT_EVD_HANDLE async_evd;
	DAT_EVD_HANDLE connect_evd; /* requests too */
	DAT_EVD_HANDLE request_evd;
	DAT_EVD_HANDLE recv_evd;
	DAT_PZ_HANDLE pz;
	DAT_EP_HANDLE ep;
	DAT_LMR_HANDLE lmr;
	DAT_LMR_CONTEXT lmr_context;
	DAT_RMR_CONTEXT rmr_context;
	unsigned char memory[SIDE_MEMORY];
};

/* These work in any thread or process: a failure prints its place and exits. */
#define must(condition)                                                                          \
	((condition) ? (void)0                                                                   \
		     : (fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #condition), \
			_Exit(EXIT_FAILURE)))
#define must_succeed(call) must((call) == DAT_SUCCESS)

#pragma GCC visibility push(hidden)
/* Opens DAPL_TEST_IA, or else soft-lo. */
void side_open(struct side *side);
/* Frees each object, and closes gracefully. */
void side_close(struct side *side);
DAT_LMR_TRIPLET side_segment(const struct side *side, size_t offset, size_t length);
DAT_EVENT side_await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number);
#pragma GCC visibility pop

/*
 * Connects to the side at the other end of a socket, after one reject, then writes, reads and sends
 * both ways. If DAPL_TEST_LINK is set, the connection must use that link.
 */
void converse_12(bool active, int channel);
void converse_20(bool active, int channel);

#endif
