/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An MPI program that checks every byte that it moves.
 *
 *   check            runs each part once
 *   check one-sided  also puts and gets while the target makes no call, which not every MPI can
 *   check until FILE repeats them until the file exists, and prints a line for each round
 *   check kill       has rank 1 kill itself in the middle of a transfer
 */
#include <mpi.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "test/mpi/expect.h"

#define LARGEST (3 << 20)
#define FLOOD 3000
#define INCREMENTS 50

/* Either side of each size at which the provider or a link changes its ways. */
static const int sizes[] = { 0,	   1,	 8,    16,    17,    208,    209,     977,    4096,
			     4097, 8192, 8193, 65536, 65537, 262145, 1048576, LARGEST };

static int rank, ranks, left, right;
static unsigned char *outgoing, *incoming;

static unsigned char byte_at(size_t offset, int seed)
{
	return (unsigned char)(((uint32_t)offset * 2654435761U + (uint32_t)seed * 40503U) >> 13);
}

static void fill(unsigned char *buffer, size_t size, int seed)
{
	for (size_t i = 0; i < size; i++)
		buffer[i] = byte_at(i, seed);
}

static bool holds(const unsigned char *buffer, size_t size, int seed)
{
	for (size_t i = 0; i < size; i++)
		if (buffer[i] != byte_at(i, seed))
			return false;
	return true;
}

static int count_of_bytes(const MPI_Status *status)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	return count;
}

static void expected_messages(int size, bool synchronous)
{
	MPI_Request request;
	MPI_Status status;

	fill(outgoing, (size_t)size, rank + size);
	incoming[size] = 0xa5;
	MPI_Irecv(incoming, size + 1, MPI_BYTE, left, 1, MPI_COMM_WORLD, &request);
	MPI_Barrier(MPI_COMM_WORLD);
	(synchronous ? MPI_Ssend : MPI_Send)(outgoing, size, MPI_BYTE, right, 1, MPI_COMM_WORLD);
	MPI_Wait(&request, &status);
	expect(count_of_bytes(&status) == size && incoming[size] == 0xa5);
	expect(holds(incoming, (size_t)size, left + size));
}

static void probed_messages(int size)
{
	MPI_Request request;
	MPI_Message message;
	MPI_Status status;

	fill(outgoing, (size_t)size, rank - size);
	MPI_Isend(outgoing, size, MPI_BYTE, right, 2, MPI_COMM_WORLD, &request);
	MPI_Probe(MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, &status);
	expect(status.MPI_SOURCE == left && count_of_bytes(&status) == size);
	MPI_Mprobe(left, MPI_ANY_TAG, MPI_COMM_WORLD, &message, &status);
	expect(status.MPI_TAG == 2);
	MPI_Mrecv(incoming, size, MPI_BYTE, &message, &status);
	expect(holds(incoming, (size_t)size, left - size));
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Every rank sends before it receives, and then takes the messages in the opposite order. */
static void flood(void)
{
	static MPI_Request requests[FLOOD];
	static int values[FLOOD];

	for (int i = 0; i < FLOOD; i++) {
		values[i] = rank * FLOOD + i;
		MPI_Isend(&values[i], 1, MPI_INT, right, 10 + i, MPI_COMM_WORLD, &requests[i]);
	}
	for (int i = FLOOD - 1, value; i >= 0; i--) {
		MPI_Recv(&value, 1, MPI_INT, left, 10 + i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		expect(value == left * FLOOD + i);
	}
	MPI_Waitall(FLOOD, requests, MPI_STATUSES_IGNORE);
}

static void to_self_and_cancelled(void)
{
	MPI_Request request;
	MPI_Status status;
	int cancelled;

	fill(outgoing, 100000, rank);
	MPI_Sendrecv(outgoing, 100000, MPI_BYTE, rank, 3, incoming, 100000, MPI_BYTE, rank, 3,
		     MPI_COMM_WORLD, &status);
	expect(holds(incoming, 100000, rank));
	MPI_Irecv(incoming, 8, MPI_BYTE, left, 4, MPI_COMM_WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	expect(cancelled);
}

static void collectives(int size)
{
	long sum = 0, own = rank + size;

	for (int peer = 0; peer < ranks; peer++)
		fill(outgoing + (size_t)peer * (size_t)size, (size_t)size, rank * ranks + peer);
	MPI_Alltoall(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++)
		expect(holds(incoming + (size_t)peer * (size_t)size, (size_t)size,
			     peer * ranks + rank));
	if (rank == ranks - 1)
		fill(incoming, (size_t)size, 77);
	MPI_Bcast(incoming, size, MPI_BYTE, ranks - 1, MPI_COMM_WORLD);
	expect(holds(incoming, (size_t)size, 77));
	MPI_Allreduce(&own, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	expect(sum == (long)ranks * size + (long)ranks * (ranks - 1) / 2);
}

static void puts_and_gets(void)
{
	unsigned char *memory = calloc(1, LARGEST + 1);
	MPI_Win window;

	expect(memory != NULL);
	MPI_Win_create(memory, LARGEST + 1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		int size = sizes[i];

		fill(outgoing, (size_t)size, rank + 3 * size);
		MPI_Win_fence(0, window);
		MPI_Put(outgoing, size, MPI_BYTE, right, 1, size, MPI_BYTE, window);
		MPI_Win_fence(0, window);
		expect(holds(memory + 1, (size_t)size, left + 3 * size) && !memory[0]);
		MPI_Get(incoming, size, MPI_BYTE, right, 1, size, MPI_BYTE, window);
		MPI_Win_fence(0, window);
		expect(holds(incoming, (size_t)size, rank + 3 * size));
	}
	MPI_Win_free(&window);
	free(memory);
}

static void atomics(void)
{
	struct counters {
		int64_t tickets;
		int32_t sum, largest;
	} *counters = calloc(1, sizeof(*counters));
	int64_t one = 1, ticket, own_total = 0, total, expected = (int64_t)ranks * INCREMENTS;
	MPI_Win window;

	expect(counters != NULL);
	MPI_Win_create(counters, sizeof(*counters), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_lock_all(0, window);
	for (int32_t i = 0, value = rank + 1; i < INCREMENTS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window);
		MPI_Accumulate(&value, 1, MPI_INT32_T, 0, 8, 1, MPI_INT32_T, MPI_SUM, window);
		MPI_Accumulate(&value, 1, MPI_INT32_T, 0, 12, 1, MPI_INT32_T, MPI_MAX, window);
		MPI_Win_flush(0, window);
		own_total += ticket;
	}
	MPI_Win_unlock_all(window);
	MPI_Allreduce(&own_total, &total, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
	MPI_Win_free(&window);
	expect(total == expected * (expected - 1) / 2);
	expect(rank != 0 || (counters->tickets == expected && counters->largest == ranks &&
			     counters->sum == INCREMENTS * ranks * (ranks + 1) / 2));
	free(counters);
}

/* Rank 1 makes no call until rank 0 has read its memory, written it, and then set a flag in it. */
static void target_makes_no_call(void)
{
	unsigned char *memory = calloc(1, LARGEST + 1), flag = 1;
	time_t deadline = time(NULL) + WAIT_LIMIT_S;
	MPI_Win window;

	expect(memory != NULL);
	fill(memory, LARGEST, 5);
	MPI_Win_create(memory, LARGEST + 1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0) {
		MPI_Get(incoming, LARGEST, MPI_BYTE, 1, 0, LARGEST, MPI_BYTE, window);
		MPI_Win_flush(1, window);
		expect(holds(incoming, LARGEST, 5));
		fill(outgoing, LARGEST, 6);
		MPI_Put(outgoing, LARGEST, MPI_BYTE, 1, 0, LARGEST, MPI_BYTE, window);
		MPI_Win_flush(1, window);
		MPI_Put(&flag, 1, MPI_BYTE, 1, LARGEST, 1, MPI_BYTE, window);
		MPI_Win_flush(1, window);
	} else if (rank == 1) {
		while (!__atomic_load_n(&memory[LARGEST], __ATOMIC_ACQUIRE)) {
			expect(time(NULL) < deadline);
			usleep(1000);
		}
		expect(holds(memory, LARGEST, 6));
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	free(memory);
}

static void run_all(void)
{
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		expected_messages(sizes[i], false);
		expected_messages(sizes[i], true);
		probed_messages(sizes[i]);
		if (sizes[i] <= LARGEST / ranks)
			collectives(sizes[i]);
	}
	flood();
	to_self_and_cancelled();
	puts_and_gets();
	atomics();
}

static void run_until(const char *file)
{
	for (int round = 1, is_over = 0; !is_over; round++) {
		run_all();
		if (rank == 0) {
			printf("round %d\n", round);
			fflush(stdout);
			is_over = access(file, F_OK) == 0;
		}
		MPI_Bcast(&is_over, 1, MPI_INT, 0, MPI_COMM_WORLD);
	}
}

/* Rank 0's send cannot finish, as rank 1 never receives it. It has to fail, and not hang. */
static void lose_a_rank(void)
{
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 1) {
		MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		raise(SIGKILL);
	}
	if (rank == 0 && MPI_Send(outgoing, LARGEST, MPI_BYTE, 1, 0, MPI_COMM_WORLD) != MPI_SUCCESS)
		puts("the send to the killed rank failed");
	exit(EXIT_SUCCESS);
}

int main(int argc, char *argv[])
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	outgoing = calloc(1, LARGEST + 1);
	incoming = calloc(1, LARGEST + 1);
	expect(ranks >= 2 && outgoing && incoming);
	if (argc == 3 && !strcmp(argv[1], "until"))
		run_until(argv[2]);
	else if (argc == 2 && !strcmp(argv[1], "kill"))
		lose_a_rank();
	else
		run_all();
	if (argc == 2 && !strcmp(argv[1], "one-sided"))
		target_makes_no_call();
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("all data checked on %d ranks\n", ranks);
	free(outgoing);
	free(incoming);
	MPI_Finalize();
	return EXIT_SUCCESS;
}
