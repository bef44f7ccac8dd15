/* SPDX-License-Identifier: BSD-2-Clause */
/* What the MPI test programs share. */
#ifndef TEST_MPI_EXPECT_H
#define TEST_MPI_EXPECT_H

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define WAIT_LIMIT_S 120
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define expect(condition) expect_at(condition, #condition, __LINE__)

static inline void expect_at(bool holds, const char *condition, int line)
{
	int rank;

	if (holds)
		return;
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	fprintf(stderr, "rank %d, line %d: not true: %s\n", rank, line, condition);
	MPI_Abort(MPI_COMM_WORLD, 1);
	abort();
}

#endif
