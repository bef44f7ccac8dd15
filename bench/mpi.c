/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Times MPI between two ranks, with heap buffers: mpi SECONDS WORK:BYTES...
 *
 * It prints each argument and the microseconds of one step of that work. The table at the end lists
 * the kinds of work.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WINDOW 64
#define FACES 6
#define LARGEST (16 << 20)
/* More than a processor's caches hold. */
#define POOL (128 << 20)
#define STRIDED_BLOCK 64
#define COMPUTE_S 0.01
#define BATCHES 9
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static int rank, size;
static char *outgoing, *incoming;
static MPI_Datatype strided_type;
static MPI_Win window;
static volatile uint64_t checksum;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

typedef int send_fn(const void *, int, MPI_Datatype, int, int, MPI_Comm);

static void round_trip(send_fn *send, size_t offset, int count, MPI_Datatype type)
{
	if (rank == 0)
		send(outgoing + offset, count, type, 1, 0, MPI_COMM_WORLD);
	MPI_Recv(incoming + offset, count, type, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank == 1)
		send(outgoing + offset, count, type, 0, 0, MPI_COMM_WORLD);
}

static void ping_pong(void)
{
	round_trip(MPI_Send, 0, size, MPI_BYTE);
}

static void synchronous(void)
{
	round_trip(MPI_Ssend, 0, size, MPI_BYTE);
}

static void strided(void)
{
	round_trip(MPI_Send, 0, 1, strided_type);
}

static void cold(void)
{
	static size_t offset;

	offset = offset + 2 * (size_t)size > POOL ? 0 : offset + (size_t)size;
	round_trip(MPI_Send, offset, size, MPI_BYTE);
}

/* As a program does, it writes what it sends and reads what it gets. */
static void swap(int messages)
{
	MPI_Request requests[2 * FACES];
	size_t total = (size_t)messages * (size_t)size;
	uint64_t sum = 0;

	for (int i = 0; i < messages; i++)
		MPI_Irecv(incoming + (size_t)i * (size_t)size, size, MPI_BYTE, !rank, i,
			  MPI_COMM_WORLD, &requests[i]);
	memset(outgoing, 0, total);
	for (int i = 0; i < messages; i++)
		MPI_Isend(outgoing + (size_t)i * (size_t)size, size, MPI_BYTE, !rank, i,
			  MPI_COMM_WORLD, &requests[messages + i]);
	/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it takes the whole array as used */
	MPI_Waitall(2 * messages, requests, MPI_STATUSES_IGNORE);
	for (size_t i = 0; i < total; i += 64)
		sum += (unsigned char)incoming[i];
	checksum = sum;
}

static void exchange(void)
{
	swap(1);
}

static void halo(void)
{
	swap(FACES);
}

static void stream(void)
{
	MPI_Request requests[WINDOW];

	for (int i = 0; i < WINDOW; i++) {
		if (rank == 0)
			MPI_Isend(outgoing, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
		else
			MPI_Irecv(incoming + (size_t)i * (size_t)size, size, MPI_BYTE, 0, 0,
				  MPI_COMM_WORLD, &requests[i]);
	}
	MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
	if (rank == 0)
		MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	else
		MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
}

static void barrier(void)
{
	MPI_Barrier(MPI_COMM_WORLD);
}

/* From each rank in turn, as one root alone would make a stream of it. */
static void broadcast(void)
{
	for (int root = 0; root < 2; root++)
		MPI_Bcast(incoming, size, MPI_BYTE, root, MPI_COMM_WORLD);
}

static void all_reduce(void)
{
	MPI_Allreduce(outgoing, incoming, size / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void all_gather(void)
{
	MPI_Allgather(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, MPI_COMM_WORLD);
}

static void all_to_all(void)
{
	MPI_Alltoall(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, MPI_COMM_WORLD);
}

static void put(void)
{
	MPI_Put(outgoing, size, MPI_BYTE, 1, 0, size, MPI_BYTE, window);
	MPI_Win_flush(1, window);
}

static void get(void)
{
	MPI_Get(incoming, size, MPI_BYTE, 1, 0, size, MPI_BYTE, window);
	MPI_Win_flush(1, window);
}

static void accumulate(void)
{
	MPI_Accumulate(outgoing, size / 8, MPI_DOUBLE, 1, 0, size / 8, MPI_DOUBLE, MPI_SUM, window);
	MPI_Win_flush(1, window);
}

static void fetch_and_add(void)
{
	MPI_Fetch_and_op(outgoing, incoming, MPI_INT64_T, 1, 0, MPI_SUM, window);
	MPI_Win_flush(1, window);
}

/* What rank 1 does meanwhile. */
enum peer { TAKES_PART, WAITS, COMPUTES };

struct work {
	const char *name;
	void (*step)(void);
	int parts; /* of which a step consists, and the figure is for one */
	enum peer peer;
};

static double time_batch(const struct work *work, long count)
{
	double start = now(), elapsed;

	for (long i = 0; i < count; i++)
		work->step();
	elapsed = now() - start;
	if (work->peer == TAKES_PART)
		MPI_Bcast(&elapsed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
	return elapsed;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* Returns the seconds of one step in the median batch. Finding the batch's length warms it up. */
static double time_steps(const struct work *work, double seconds)
{
	double times[BATCHES];
	long count = 1;

	time_batch(work, 2);
	while (time_batch(work, count) < seconds / BATCHES / 2)
		count *= 2;
	for (int i = 0; i < BATCHES; i++)
		times[i] = time_batch(work, count) / (double)count;
	qsort(times, BATCHES, sizeof(times[0]), compare);
	return times[BATCHES / 2];
}

static void be_the_target(double seconds_between_calls)
{
	MPI_Request request;

	MPI_Irecv(NULL, 0, MPI_BYTE, 0, 2, MPI_COMM_WORLD, &request);
	for (int is_told = !seconds_between_calls; !is_told;
	     MPI_Test(&request, &is_told, MPI_STATUS_IGNORE))
		for (double start = now(); now() - start < seconds_between_calls;)
			;
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static double time_rma(const struct work *work, double seconds)
{
	double figure = 0;

	MPI_Win_create(incoming, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	if (rank == 0) {
		MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
		figure = time_steps(work, seconds);
		MPI_Win_unlock(1, window);
		MPI_Send(NULL, 0, MPI_BYTE, 1, 2, MPI_COMM_WORLD);
	} else {
		be_the_target(work->peer == COMPUTES ? COMPUTE_S : 0);
	}
	MPI_Win_free(&window);
	return figure;
}

static const struct work works[] = {
	{ "ping-pong", ping_pong, 2, TAKES_PART },
	{ "synchronous", synchronous, 2, TAKES_PART },
	{ "strided", strided, 2, TAKES_PART },
	{ "cold", cold, 2, TAKES_PART },
	{ "exchange", exchange, 1, TAKES_PART },
	{ "halo", halo, 1, TAKES_PART },
	{ "stream", stream, WINDOW, TAKES_PART },
	{ "barrier", barrier, 1, TAKES_PART },
	{ "broadcast", broadcast, 2, TAKES_PART },
	{ "allreduce", all_reduce, 1, TAKES_PART },
	{ "allgather", all_gather, 1, TAKES_PART },
	{ "all-to-all", all_to_all, 1, TAKES_PART },
	{ "put", put, 1, WAITS },
	{ "get", get, 1, WAITS },
	{ "accumulate", accumulate, 1, WAITS },
	{ "fetch-and-add", fetch_and_add, 1, WAITS },
	{ "overlapped-put", put, 1, COMPUTES },
	{ "overlapped-get", get, 1, COMPUTES },
};

/* Returns a negative number if there is no such work. */
static double measure(const char *argument, double seconds)
{
	size_t length = strcspn(argument, ":");
	long bytes = argument[length] ? strtol(argument + length + 1, NULL, 10) : -1;
	const struct work *work = works;
	double figure;

	while (work < works + COUNT_OF(works) &&
	       (strlen(work->name) != length || strncmp(work->name, argument, length) != 0))
		work++;
	if (work == works + COUNT_OF(works) || bytes < 0 || bytes > LARGEST ||
	    bytes * work->parts > POOL)
		return -1;
	size = (int)bytes;
	MPI_Type_vector(size / STRIDED_BLOCK, STRIDED_BLOCK, 2 * STRIDED_BLOCK, MPI_BYTE,
			&strided_type);
	MPI_Type_commit(&strided_type);
	figure = work->peer == TAKES_PART ? time_steps(work, seconds) : time_rma(work, seconds);
	MPI_Type_free(&strided_type);
	return figure / work->parts * 1e6;
}

int main(int argc, char *argv[])
{
	double seconds = argc > 2 ? strtod(argv[1], NULL) : 0;
	int ranks;
	bool ok;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	outgoing = malloc(POOL);
	incoming = malloc(POOL);
	ok = ranks == 2 && seconds > 0 && outgoing && incoming;
	/* Sums of these bytes are ordinary numbers, and unlike zeros they give every page memory.
	 */
	if (ok) {
		memset(outgoing, 0x3f, POOL);
		memset(incoming, 0x3f, POOL);
	}
	for (int i = 2; ok && i < argc; i++) {
		double figure = measure(argv[i], seconds);

		ok = figure >= 0;
		if (ok && rank == 0)
			printf("%s %g\n", argv[i], figure);
	}
	if (!ok && rank == 0)
		fputs("usage: mpirun -n 2 mpi SECONDS WORK:BYTES...\n", stderr);
	free(outgoing);
	free(incoming);
	MPI_Finalize();
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
