/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Times how much of a transfer between two ranks MPI hides behind computation: overlap BYTES
 *
 * Both ranks start the transfer, compute with no call to MPI, and wait. The computation is a fixed
 * amount of work that takes a little longer than the transfer, so processor time that the transfer
 * takes from it counts. The program prints two figures, in milliseconds:
 *
 *   alone    the transfer with no computation
 *   exposed  what the transfer adds to the computation
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROUNDS 5
#define CALIBRATION_STEPS 10000000
#define COMPUTATION_OVER_TRANSFER 1.1

static int rank, size;
static char *buffer;

static void compute(long steps)
{
	static volatile double result = 1;
	double value = result;

	for (long i = 0; i < steps; i++)
		value = value * 0.999 + 0.001;
	result = value;
}

/* Returns the seconds that the slower rank took. */
static double time_step(bool transfers, long steps)
{
	MPI_Request request;
	double start, own, longest;

	MPI_Barrier(MPI_COMM_WORLD);
	start = MPI_Wtime();
	if (transfers && rank == 0)
		MPI_Isend(buffer, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
	else if (transfers)
		MPI_Irecv(buffer, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
	compute(steps);
	if (transfers)
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	own = MPI_Wtime() - start;
	MPI_Allreduce(&own, &longest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	return longest;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static void measure(void)
{
	double alone, exposed[ROUNDS];
	long steps;

	time_step(true, 0);
	alone = time_step(true, 0);
	steps = (long)(CALIBRATION_STEPS * COMPUTATION_OVER_TRANSFER * alone /
		       time_step(false, CALIBRATION_STEPS));
	for (int i = 0; i < ROUNDS; i++) {
		exposed[i] = time_step(true, steps);
		exposed[i] -= time_step(false, steps);
	}
	qsort(exposed, ROUNDS, sizeof(exposed[0]), compare);
	if (rank == 0)
		printf("alone %g\nexposed %g\n", alone * 1e3, exposed[ROUNDS / 2] * 1e3);
}

int main(int argc, char *argv[])
{
	long bytes = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
	int ranks;
	bool ok;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	ok = ranks == 2 && bytes > 0 && bytes <= 1 << 30 && (buffer = malloc((size_t)bytes));
	if (ok) {
		size = (int)bytes;
		memset(buffer, 1, (size_t)size);
		measure();
	} else if (rank == 0) {
		fputs("usage: mpirun -n 2 overlap BYTES\n", stderr);
	}
	free(buffer);
	MPI_Finalize();
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
