/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * cases NAME: correct MPI programs, each of which goes wrong on some MPI's path to libfabric.
 *
 * Unless a case says otherwise, even ranks are on one host and odd ranks on another.
 */
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "test/mpi/expect.h"

static int rank, ranks;
static char *program;

static MPI_Win create_window(void *memory, size_t size, const char *key, const char *value)
{
	MPI_Info info;
	MPI_Win window;

	MPI_Info_create(&info);
	if (key)
		MPI_Info_set(info, key, value);
	MPI_Win_create(memory, (MPI_Aint)size, 1, info, MPI_COMM_WORLD, &window);
	MPI_Info_free(&info);
	return window;
}

static int64_t *array_of(int count, int64_t value)
{
	int64_t *array = malloc((size_t)count * sizeof(*array));

	expect(array != NULL);
	for (int i = 0; i < count; i++)
		array[i] = value;
	return array;
}

/* Every rank adds its number to a counter on each rank. */
static void count_through_window(MPI_Comm group)
{
	int own, size, counter = 0;
	MPI_Win window;

	MPI_Comm_rank(group, &own);
	MPI_Comm_size(group, &size);
	MPI_Win_create(&counter, sizeof(counter), 1, MPI_INFO_NULL, group, &window);
	MPI_Win_fence(0, window);
	for (int target = 0; target < size; target++)
		MPI_Accumulate(&own, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, window);
	MPI_Win_fence(0, window);
	MPI_Win_free(&window);
	expect(counter == size * (size - 1) / 2);
}

static void receive_matched(int count, int stride, bool synchronous)
{
	int64_t *sent = array_of(count, 7), *received = array_of(count * stride, 0);
	MPI_Datatype type;
	MPI_Message message;

	MPI_Type_vector(count, 1, stride, MPI_INT64_T, &type);
	MPI_Type_commit(&type);
	if (rank % 2 == 0) {
		(synchronous ? MPI_Ssend : MPI_Send)(sent, count, MPI_INT64_T, rank + 1, 0,
						     MPI_COMM_WORLD);
	} else {
		MPI_Mprobe(rank - 1, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
		MPI_Mrecv(received, 1, type, &message, MPI_STATUS_IGNORE);
		for (int i = 0; i < count * stride; i++)
			expect(received[i] == (i % stride ? 0 : 7));
	}
	MPI_Type_free(&type);
	free(sent);
	free(received);
}

static void strided_matched_receive(void)
{
	for (int count = 2; count < 200000; count *= 16)
		receive_matched(count, 3, false);
}

/* This is how mpi4py.futures takes its tasks. */
static void synchronous_matched_receive(void)
{
	for (int count = 2; count < 200000; count *= 16)
		receive_matched(count, 1, true);
}

static void shared_window(void)
{
	int neighbours, unit, *own, *first;
	MPI_Comm host;
	MPI_Aint size;
	MPI_Win window;

	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	MPI_Comm_size(host, &neighbours);
	expect(neighbours == ranks / 2);
	MPI_Win_allocate_shared(sizeof(*own), 1, MPI_INFO_NULL, host, &own, &window);
	MPI_Win_shared_query(window, 0, &size, &unit, &first);
	*own = 100 + rank;
	MPI_Win_fence(0, window);
	expect(*first == 100 + rank % 2);
	MPI_Win_free(&window);
	MPI_Comm_free(&host);
}

/* The one case that asks for MPI_THREAD_MULTIPLE, as mpi4py does. */
static void threaded_window(void)
{
	count_through_window(MPI_COMM_WORLD);
}

/* This is how OpenCoarrays reaches a coarray. */
static void dynamic_window(void)
{
	int cell = -1, right = (rank + 1) % ranks, left = (rank + ranks - 1) % ranks;
	MPI_Aint own, theirs, *size;
	MPI_Win window;
	int has_size;

	MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_get_attr(window, MPI_WIN_SIZE, &size, &has_size);
	expect(has_size && *size == 0);
	MPI_Win_attach(window, &cell, sizeof(cell));
	MPI_Get_address(&cell, &own);
	MPI_Sendrecv(&own, 1, MPI_AINT, left, 0, &theirs, 1, MPI_AINT, right, 0, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window);
	MPI_Put(&rank, 1, MPI_INT, right, theirs, 1, MPI_INT, window);
	MPI_Win_unlock(right, window);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_detach(window, &cell);
	MPI_Win_free(&window);
	expect(cell == left);
}

/* NWChem's kind of work. It must not take a round trip for each block. */
static void strided_accumulate(void)
{
	const int blocks = 1024, block = 4, span = 2 * blocks * block;
	int64_t *ones = array_of(span / 2, 1), *sums = array_of(span, 5);
	MPI_Win window = create_window(sums, (size_t)span * sizeof(*sums), NULL, NULL);
	MPI_Datatype type;

	MPI_Type_vector(blocks, block, 2 * block, MPI_INT64_T, &type);
	MPI_Type_commit(&type);
	MPI_Win_lock_all(0, window);
	if (rank == 0)
		MPI_Accumulate(ones, span / 2, MPI_INT64_T, 1, 0, 1, type, MPI_SUM, window);
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	for (int i = 0; i < span; i++)
		expect(sums[i] == (rank == 1 && i / block % 2 == 0 ? 6 : 5));
	MPI_Type_free(&type);
	free(ones);
	free(sums);
}

static void long_accumulate(void)
{
	for (int count = 1; count < 200000; count = count * 8 + 1) {
		int64_t *ones = array_of(count, 1), *sums = array_of(count, 0);
		MPI_Win window = create_window(sums, (size_t)count * sizeof(*sums),
					       "disable_shm_accumulate", "true");

		MPI_Win_fence(0, window);
		MPI_Accumulate(ones, count, MPI_INT64_T, 0, 0, count, MPI_INT64_T, MPI_SUM, window);
		MPI_Win_fence(0, window);
		MPI_Win_free(&window);
		for (int i = 0; i < count; i++)
			expect(sums[i] == (rank == 0 ? ranks : 0));
		free(ones);
		free(sums);
	}
}

/*
 * Rank 0 adds to a long array while rank 1 adds to its first element. Each addition returns a
 * ticket, and the sum of all shows whether one was given twice.
 */
static void atomic_accumulates(void)
{
	const int length = 2000000, long_rounds = 10;
	int64_t *ones = array_of(length, 1), *old = array_of(length, 0),
		*sums = array_of(length, 0);
	MPI_Win window =
		create_window(sums, (size_t)length * sizeof(*sums), "accumulate_ops", "same_op");
	int64_t own[2] = { 0 }, all[2]; /* how many tickets, and their sum */
	int is_over = rank > 1;

	MPI_Win_lock_all(0, window);
	MPI_Barrier(MPI_COMM_WORLD);
	while (!is_over) {
		int count = rank == 0 ? length : 1;

		MPI_Get_accumulate(ones, count, MPI_INT64_T, old, count, MPI_INT64_T, 0, 0, count,
				   MPI_INT64_T, MPI_SUM, window);
		MPI_Win_flush(0, window);
		own[0]++;
		own[1] += old[0];
		if (rank == 0)
			is_over = own[0] == long_rounds;
		else
			MPI_Iprobe(0, 0, MPI_COMM_WORLD, &is_over, MPI_STATUS_IGNORE);
	}
	if (rank == 0)
		MPI_Send(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	else if (rank == 1)
		MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Win_unlock_all(window);
	MPI_Allreduce(own, all, 2, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
	MPI_Win_free(&window);
	expect(all[1] == all[0] * (all[0] - 1) / 2);
	expect(rank != 0 || (sums[0] == all[0] && sums[length - 1] == long_rounds));
	free(ones);
	free(old);
	free(sums);
}

/* Every rank counts up two words on rank 0: one by compare-and-swap, and one by fetch-and-op. */
static void contended_atomics(void)
{
	const int64_t rounds = 50, one = 1;
	int64_t *words = array_of(2, 0), seen = 0, ticket;
	MPI_Win window = create_window(words, 2 * sizeof(*words), NULL, NULL);

	MPI_Win_lock_all(0, window);
	MPI_Barrier(MPI_COMM_WORLD);
	for (int64_t swaps = 0; swaps < rounds;) {
		int64_t guess = seen, next = seen + 1;

		MPI_Compare_and_swap(&next, &guess, &seen, MPI_INT64_T, 0, 0, window);
		MPI_Win_flush(0, window);
		if (seen != guess)
			continue;
		MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, sizeof(*words), MPI_SUM, window);
		MPI_Win_flush(0, window);
		seen = next;
		swaps++;
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	expect(rank != 0 || (words[0] == ranks * rounds && words[1] == ranks * rounds));
	free(words);
}

/* The target waits in a barrier, and has more replies to send at once than the link has credits. */
static void swaps_at_a_waiting_rank(void)
{
	const int count = 2000;
	const int64_t old = 5, new = 6;
	int64_t *words = array_of(count, old), *found = array_of(count, 0);
	MPI_Win window = create_window(words, (size_t)count * sizeof(*words), NULL, NULL);

	if (rank == 1) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
		for (int i = 0; i < count; i++)
			MPI_Compare_and_swap(&new, &old, &found[i], MPI_INT64_T, 0,
					     i * (MPI_Aint)sizeof(*words), window);
		MPI_Win_unlock(0, window);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_free(&window);
	for (int i = 0; i < count; i++)
		expect((rank == 0 ? words[i] == new : words[i] == old) &&
		       (rank != 1 || found[i] == old));
	free(words);
	free(found);
}

static void window_after_spawn(void)
{
	char *arguments[] = { "window_after_spawn", NULL };
	MPI_Comm others, merged;
	bool is_child;

	MPI_Comm_get_parent(&others);
	is_child = others != MPI_COMM_NULL;
	if (!is_child)
		MPI_Comm_spawn(program, arguments, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
			       MPI_ERRCODES_IGNORE);
	MPI_Intercomm_merge(others, is_child, &merged);
	count_through_window(merged);
	MPI_Comm_free(&merged);
	MPI_Comm_disconnect(&others);
}

static void create_file(const char *name)
{
	expect(close(open(name, O_CREAT | O_WRONLY, 0600)) == 0);
}

/* Makes no MPI call meanwhile. */
static bool await_file(const char *name)
{
	for (time_t deadline = time(NULL) + WAIT_LIMIT_S; access(name, F_OK) != 0; usleep(1000))
		if (time(NULL) > deadline)
			return false;
	return true;
}

/* The standard allows a short send to wait for its receiver, but no MPI's own transport does. */
static void send_to_a_busy_rank(void)
{
	const int messages = 8;

	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0) {
		expect(await_file("busy"));
		for (int i = 0; i < messages; i++)
			MPI_Send(&i, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
		create_file("sent");
	} else if (rank == 1) {
		create_file("busy");
		expect(await_file("sent"));
		for (int i = 0, value; i < messages; i++) {
			MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
			expect(value == i);
		}
	}
}

/* Rank 0 looks for messages from ranks that it never contacted, while they finalize. */
static void probe_the_finalized(void)
{
	for (int round = 0; rank == 0 && round < 50; round++) {
		usleep(20000);
		for (int peer = 1; round >= 25 && peer < ranks; peer++) {
			MPI_Request request;
			MPI_Status status;
			int found, cancelled;

			MPI_Iprobe(peer, 0, MPI_COMM_WORLD, &found, &status);
			MPI_Irecv(NULL, 0, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
			MPI_Cancel(&request);
			MPI_Wait(&request, &status);
			MPI_Test_cancelled(&status, &cancelled);
			expect(!found && cancelled);
		}
	}
}

/* Prints the values of two variables, once all ranks are known to have the same. */
static void environment(void)
{
	const char *users = getenv("USERS_OWN"), *ours = getenv("FI_DAT_PROBE");
	char own[256] = "", first[sizeof(own)];

	snprintf(own, sizeof(own), "<%s> <%s>", users ? users : "", ours ? ours : "");
	memcpy(first, own, sizeof(own));
	MPI_Bcast(first, sizeof(first), MPI_CHAR, 0, MPI_COMM_WORLD);
	expect(!strcmp(own, first));
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		puts(own);
}

static const struct {
	const char *name;
	void (*run)(void);
	int thread_level;
} cases[] = {
	{ "strided_matched_receive", strided_matched_receive, MPI_THREAD_SINGLE },
	{ "synchronous_matched_receive", synchronous_matched_receive, MPI_THREAD_SINGLE },
	{ "shared_window", shared_window, MPI_THREAD_SINGLE },
	{ "threaded_window", threaded_window, MPI_THREAD_MULTIPLE },
	{ "dynamic_window", dynamic_window, MPI_THREAD_SINGLE },
	{ "strided_accumulate", strided_accumulate, MPI_THREAD_SINGLE },
	{ "long_accumulate", long_accumulate, MPI_THREAD_SINGLE },
	{ "atomic_accumulates", atomic_accumulates, MPI_THREAD_SINGLE },
	{ "contended_atomics", contended_atomics, MPI_THREAD_SINGLE },
	{ "swaps_at_a_waiting_rank", swaps_at_a_waiting_rank, MPI_THREAD_FUNNELED },
	{ "window_after_spawn", window_after_spawn, MPI_THREAD_SINGLE },
	{ "send_to_a_busy_rank", send_to_a_busy_rank, MPI_THREAD_SINGLE },
	{ "probe_the_finalized", probe_the_finalized, MPI_THREAD_SINGLE },
	{ "environment", environment, MPI_THREAD_SINGLE },
};

int main(int argc, char *argv[])
{
	size_t chosen = 0;
	int level;

	while (argc == 2 && chosen < COUNT_OF(cases) && strcmp(argv[1], cases[chosen].name) != 0)
		chosen++;
	if (argc != 2 || chosen == COUNT_OF(cases)) {
		fputs("cases: no such case\n", stderr);
		return EXIT_FAILURE;
	}
	program = argv[0];
	MPI_Init_thread(&argc, &argv, cases[chosen].thread_level, &level);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	cases[chosen].run();
	MPI_Finalize();
	if (rank == 0)
		printf("%s passed\n", cases[chosen].name);
	return EXIT_SUCCESS;
}
