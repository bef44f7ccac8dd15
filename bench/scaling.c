/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How one IA scales with threads, EVDs and connections. Both ends of each connection are in this
 * process, and LINK is the link that they must turn out to use.
 *
 *   scaling LINK SECONDS WHAT COUNT
 *
 *   WHAT            Prints
 *   own-evds        millions of 8-byte sends a second, of COUNT threads that share no EVD
 *   connection-evd  the same, with one connection EVD for all
 *   one-lock        the same, with all transfer EVDs on one CNO
 *   cno             the one-way latency in µs through CNOs that have COUNT EVDs each
 *   written-reply   the round trip in µs of a send and a write that the sender watches memory for,
 *                   if it polls in vain COUNT - 1 times after each send
 *   memory          KiB of shared memory for each of COUNT connections, after 4 KiB ping-pongs
 */
#include <stdio.h>

#include "bench/require.h"

#define IA_NAME "soft-lo"
#define MOST_THREADS 2
#define WINDOW 64
#define IDLE_POLLS 32
#define MESSAGES_BETWEEN_IDLE_POLLS 4096
#define SMALL_SIZE 8
#define ROUND_TRIPS_PER_CLOCK_READ 16
#define PAGE_MESSAGE_SIZE 4096
#define PAGE_ROUND_TRIPS 512

struct pair {
	_Alignas(128) struct channel sender;
	_Alignas(128) struct channel receiver;
};

static const char *wanted_link;
static uint64_t duration_ns;
static struct adapter adapter;
static struct listener listener;
/* For every endpoint, if they are set. */
static DAT_EVD_HANDLE shared_connection_evd;
static DAT_CNO_HANDLE shared_cno;

static void open_end(struct channel *channel, enum wait_mode wait)
{
	struct hello terms = control_terms(SERVICE_PERFORMANCE, DEFAULT_TIMEOUT_MS);
	const DAT_EP_PARAM shared = { .connect_evd_handle = shared_connection_evd };

	terms.wait = wait;
	terms.window = WINDOW;
	require(channel_open(channel, &adapter, &terms));
	if (shared_connection_evd)
		require(DAT_CALL(dat_ep_modify, channel->ep, DAT_EP_FIELD_CONNECT_EVD_HANDLE,
				 &shared));
	if (shared_cno)
		require(DAT_CALL(dat_evd_modify_cno, channel->dto_evd, shared_cno));
}

static void await_connection(const struct channel *channel)
{
	DAT_EVENT event;

	require(event_wait(shared_connection_evd ? shared_connection_evd : channel->connection_evd,
			   DEFAULT_TIMEOUT_MS, "answer", &event) &&
		is_established(&event, DEFAULT_TIMEOUT_MS));
}

static void connect_pair(struct pair *pair, enum wait_mode wait)
{
	DAT_CR_HANDLE request;

	open_end(&pair->sender, wait);
	open_end(&pair->receiver, wait);
	require(DAT_CALL(dat_ep_connect, pair->sender.ep, &adapter.address.any, listener.qualifier,
			 dat_timeout(DEFAULT_TIMEOUT_MS), 0, NULL, adapter.qos,
			 DAT_CONNECT_DEFAULT_FLAG) &&
		listener_wait(&listener, DEFAULT_TIMEOUT_MS, &request) &&
		DAT_CALL(dat_cr_accept, request, pair->receiver.ep, 0, NULL));
	await_connection(&pair->receiver);
	await_connection(&pair->sender);
	require_link(&pair->sender, wanted_link);
}

/* A thread owns both ends of a connection, so that it needs one core and no other process. */
struct worker {
	struct pair pair;
	pthread_barrier_t *start;
	uint32_t cpu;
	double messages_per_second;
};

/* The sender is drained first, as its poll is what sends the end of a burst. */
static void exchange_window(struct pair *pair, DAT_LMR_TRIPLET *payload)
{
	require(channel_refill(&pair->receiver));
	for (int i = 1; i <= WINDOW; i++)
		require(channel_post(&pair->sender, OP_SEND, 1, payload, NULL, 0, i == WINDOW));
	require(channel_drain_to(&pair->sender, 0));
	for (int i = 0; i < WINDOW; i++)
		require(channel_take(&pair->receiver));
}

/* A program that polls finds nothing now and then, which tells the library that it does poll. */
static void poll_in_vain(struct pair *pair)
{
	for (int i = 0; i < IDLE_POLLS; i++)
		require(channel_poll(&pair->sender));
	for (int i = 0; i < IDLE_POLLS; i++)
		require(channel_poll(&pair->receiver));
}

static double exchange_for(struct pair *pair, uint64_t ns)
{
	DAT_LMR_TRIPLET payload = region_triplet(&pair->sender.regions[0], 0, SMALL_SIZE);
	uint64_t start = now_ns(), messages = 0, elapsed;

	do {
		if (messages % MESSAGES_BETWEEN_IDLE_POLLS == 0)
			poll_in_vain(pair);
		exchange_window(pair, &payload);
		messages += WINDOW;
	} while ((elapsed = now_ns() - start) < ns);
	return (double)messages * 1e9 / (double)elapsed;
}

static void *work(void *argument)
{
	struct worker *worker = argument;

	require(process_pin(worker->cpu));
	worker->pair.receiver.inbox_depth = WINDOW;
	pthread_barrier_wait(worker->start);
	exchange_for(&worker->pair, duration_ns / 4);
	worker->messages_per_second = exchange_for(&worker->pair, duration_ns);
	return NULL;
}

static double measure_threads(uint32_t count)
{
	static struct worker workers[MOST_THREADS];
	pthread_t threads[MOST_THREADS];
	pthread_barrier_t start;
	double total = 0;

	require(count <= MOST_THREADS || fail("1 or 2 threads are needed"));
	pthread_barrier_init(&start, NULL, count);
	for (uint32_t i = 0; i < count; i++) {
		workers[i] = (struct worker){ .start = &start, .cpu = i };
		connect_pair(&workers[i].pair, WAIT_POLL);
		threads[i] = start_thread(work, &workers[i]);
	}
	for (uint32_t i = 0; i < count; i++) {
		pthread_join(threads[i], NULL);
		total += workers[i].messages_per_second;
	}
	return total / 1e6;
}

static double measure_with_connection_evd(uint32_t count)
{
	require(DAT_CALL(dat_evd_create, adapter.ia, 4 * MOST_THREADS, DAT_HANDLE_NULL,
			 DAT_EVD_CONNECTION_FLAG, &shared_connection_evd));
	return measure_threads(count);
}

static double measure_with_one_lock(uint32_t count)
{
	require(DAT_CALL(dat_cno_create, adapter.ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &shared_cno));
	return measure_threads(count);
}

static void send_inbox(struct channel *channel, uint32_t length)
{
	DAT_LMR_TRIPLET payload = channel->inbox;

	payload.segment_length = length;
	require(channel_post(channel, OP_SEND, 1, &payload, NULL, 0, true) &&
		channel_drain_to(channel, 0));
}

/* Returns the message's length. A second receive is always posted, so no message waits for one. */
static uint32_t receive(struct channel *channel)
{
	require(channel_take(channel) && channel_refill(channel));
	return channel->last_length;
}

static void prepare_ping_pong(struct channel *channel, uint32_t size)
{
	const struct region *region = channel_allocate(channel, size, false);

	require(region);
	channel_set_inbox(channel, region, size, 2);
	require(channel_refill(channel));
}

/* An empty message ends it. */
static void *echo(void *channel)
{
	uint32_t length;

	require(process_pin(1));
	while ((length = receive(channel)))
		send_inbox(channel, length);
	return NULL;
}

static double ping_for(struct channel *channel, uint64_t ns)
{
	uint64_t start = now_ns(), round_trips = 0, elapsed;

	do {
		for (int i = 0; i < ROUND_TRIPS_PER_CLOCK_READ; i++) {
			send_inbox(channel, SMALL_SIZE);
			receive(channel);
		}
		round_trips += ROUND_TRIPS_PER_CLOCK_READ;
	} while ((elapsed = now_ns() - start) < ns);
	return (double)elapsed / 2e3 / (double)round_trips;
}

static double measure_cno(uint32_t evd_count)
{
	static struct pair pair;
	struct channel *ends[] = { &pair.sender, &pair.receiver };
	DAT_EVD_HANDLE idle;

	connect_pair(&pair, WAIT_CNO);
	for (size_t end = 0; end < COUNT_OF(ends); end++) {
		prepare_ping_pong(ends[end], SMALL_SIZE);
		for (uint32_t i = 1; i < evd_count; i++)
			require(DAT_CALL(dat_evd_create, adapter.ia, 1, ends[end]->cno,
					 DAT_EVD_DTO_FLAG, &idle));
	}

	pthread_t thread = start_thread(echo, &pair.receiver);

	require(process_pin(0));
	ping_for(&pair.sender, duration_ns / 4);

	double latency_us = ping_for(&pair.sender, duration_ns);

	require(channel_send_mark(&pair.sender) && channel_drain_to(&pair.sender, 0));
	pthread_join(thread, NULL);
	return latency_us;
}

struct written_replies {
	struct pair pair;
	DAT_RMR_TRIPLET target;
};

/* Answers each send by writing the number of sends so far. An empty one ends it. */
static void *reply_by_write(void *argument)
{
	struct written_replies *replies = argument;
	struct channel *channel = &replies->pair.receiver;
	DAT_LMR_TRIPLET source = region_triplet(&channel->regions[0], 0, SMALL_SIZE);

	require(process_pin(1));
	for (uint64_t count = 1; receive(channel); count++) {
		memcpy(channel->regions[0].memory, &count, sizeof(count));
		require(channel_post(channel, OP_WRITE, 1, &source, &replies->target, 0,
				     count % (WINDOW / 2) == 0) &&
			channel_drain_to(channel, WINDOW - 1));
	}
	return NULL;
}

static double measure_written_reply(uint32_t dequeues)
{
	static struct written_replies replies;
	struct channel *channel = &replies.pair.sender;
	uint64_t round_trips = 0, elapsed;

	connect_pair(&replies.pair, WAIT_POLL);
	prepare_ping_pong(channel, SMALL_SIZE);
	prepare_ping_pong(&replies.pair.receiver, SMALL_SIZE);

	const struct region *mailbox = &channel->regions[0];
	const volatile uint64_t *reply = (const void *)mailbox->memory;

	replies.target = (DAT_RMR_TRIPLET){ .virtual_address = (uintptr_t)mailbox->memory,
					    .segment_length = SMALL_SIZE,
					    .rmr_context = mailbox->rmr_context };

	pthread_t thread = start_thread(reply_by_write, &replies);
	uint64_t start = now_ns();

	require(process_pin(0));
	do {
		send_inbox(channel, SMALL_SIZE);
		for (uint32_t i = 1; i < dequeues; i++)
			require(channel_poll(channel));
		for (round_trips++; *reply != round_trips;)
			;
	} while ((elapsed = now_ns() - start) < duration_ns);
	require(channel_send_mark(channel) && channel_drain_to(channel, 0));
	pthread_join(thread, NULL);
	return (double)elapsed / 1e3 / (double)round_trips;
}

/* The proportional size counts a page once, although both ends map it. */
static double shared_kib(void)
{
	static const char label[] = "Pss_Shmem:";
	FILE *sizes = fopen("/proc/self/smaps_rollup", "re");
	bool found = false;
	char line[256];

	require(sizes || fail("cannot read /proc/self/smaps_rollup"));
	while (!found && fgets(line, sizeof(line), sizes))
		found = !strncmp(line, label, sizeof(label) - 1);
	(void)fclose(sizes);
	require(found || fail("this kernel does not report %s", label));
	return strtod(line + sizeof(label) - 1, NULL);
}

/* Each connection is measured straight after its traffic, before idleness frees any of it. */
static double measure_memory(uint32_t count)
{
	static struct pair pair;
	double total = 0;

	for (uint32_t i = 0; i < count; i++) {
		double before = shared_kib();

		connect_pair(&pair, WAIT_POLL);
		prepare_ping_pong(&pair.sender, PAGE_MESSAGE_SIZE);
		prepare_ping_pong(&pair.receiver, PAGE_MESSAGE_SIZE);
		for (int trip = 0; trip < PAGE_ROUND_TRIPS; trip++) {
			send_inbox(&pair.sender, PAGE_MESSAGE_SIZE);
			send_inbox(&pair.receiver, receive(&pair.receiver));
			receive(&pair.sender);
		}
		total += shared_kib() - before;
	}
	return total / count;
}

static const struct {
	const char *name;
	double (*measure)(uint32_t count);
} measurements[] = {
	{ "own-evds", measure_threads },
	{ "connection-evd", measure_with_connection_evd },
	{ "one-lock", measure_with_one_lock },
	{ "cno", measure_cno },
	{ "written-reply", measure_written_reply },
	{ "memory", measure_memory },
};

int main(int argc, char *argv[])
{
	double seconds = argc == 5 ? strtod(argv[2], NULL) : 0;
	uint32_t count = argc == 5 ? (uint32_t)strtoul(argv[4], NULL, 10) : 0;

	require((seconds > 0 && seconds <= 60 && count) ||
		fail("usage: scaling LINK SECONDS WHAT COUNT"));
	wanted_link = argv[1];
	duration_ns = (uint64_t)(seconds * 1e9);
	require(adapter_open(&adapter, IA_NAME, DAT_QOS_BEST_EFFORT) &&
		listener_open(&listener, &adapter, 0));
	for (size_t i = 0; i < COUNT_OF(measurements); i++) {
		if (!strcmp(argv[3], measurements[i].name)) {
			printf("%f\n", measurements[i].measure(count));
			return exit_status(true);
		}
	}
	return exit_status(fail("no measurement '%s'", argv[3]));
}
