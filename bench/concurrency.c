/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Whether the threads and peers of one IA hold each other up.
 *
 *   concurrency LINK SECONDS CALL LOAD   prints the longest that CALL took beside LOAD, in ms
 *
 * LINK is the link that the connections must turn out to use. The tables below name the calls and
 * the loads.
 */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/require.h"

#define IA_NAME "soft-lo"
#define WINDOW 64
#define SMALL_SIZE 8
#define LARGE_READ_SIZE (UINT32_C(256) << 20)
#define LARGE_READ_COUNT 4
#define LARGE_WRITE_SIZE (UINT32_C(1) << 30)
#define AGENT_MS 1000

static const char *wanted_link;
static uint64_t duration_ns;

static struct hello terms_for(enum wait_mode wait)
{
	struct hello terms = control_terms(SERVICE_PERFORMANCE, DEFAULT_TIMEOUT_MS);

	terms.wait = wait;
	terms.window = WINDOW;
	return terms;
}

static void connect_to(struct channel *channel, const struct adapter *adapter,
		       const struct peer *server, enum wait_mode wait)
{
	struct hello terms = terms_for(wait);

	require(channel_open(channel, adapter, &terms) && channel_connect(channel, server, NULL));
	require_link(channel, wanted_link);
}

static void accept_from(struct channel *channel, const struct adapter *adapter,
			const struct listener *listener, enum wait_mode wait)
{
	struct hello terms = terms_for(wait);
	DAT_CR_HANDLE request;

	require(listener_wait(listener, DEFAULT_TIMEOUT_MS, &request) &&
		request_accept(request, adapter, &terms, channel));
}

/* A connection to the server, with a buffer of one size at each end. */
struct window_on_server {
	struct channel channel;
	DAT_LMR_TRIPLET local;
	DAT_RMR_TRIPLET remote;
};

/* The IA under test is `adapter` for the waits, and the server's for the reads. */
struct scene {
	struct adapter adapter, other_client;
	struct peer server;
	struct window_on_server small, large;
	DAT_EVD_HANDLE quiet_evd;
	const struct load *load;
	atomic_bool load_is_over;
};

struct load {
	const char *name;
	void (*run)(struct scene *scene);
	uint32_t size; /* of the buffers that it needs */
	bool mappable, from_other_client;
};

/* Offers each client a buffer of the size that it asks for, and sleeps while they use them. */
static bool serve(const struct adapter *adapter, const struct listener *listener,
		  const void *context)
{
	const struct load *load = context;
	struct channel channels[2];
	struct message message;

	for (int i = 0; i < (load->size ? 2 : 1); i++) {
		accept_from(&channels[i], adapter, listener, WAIT_EVD);
		require(channel_receive(&channels[i], MESSAGE_BUFFERS, &message));

		const struct region *region = channel_allocate(
			&channels[i], message.buffers.capacity, message.buffers.mappable);

		require(region);
		message.buffers.inbox = region_export(region);
		require(channel_send(&channels[i], &message) && channel_drain_to(&channels[i], 0));
	}
	for (;;)
		sleep_ms(DEFAULT_TIMEOUT_MS);
	return true;
}

static void open_window(struct window_on_server *window, const struct adapter *adapter,
			const struct peer *server, uint32_t size, bool mappable)
{
	struct message message = { .type = MESSAGE_BUFFERS,
				   .buffers = { .capacity = size, .mappable = mappable } };

	connect_to(&window->channel, adapter, server, WAIT_EVD);
	require(channel_send(&window->channel, &message));

	const struct region *region = channel_allocate(&window->channel, size, false);

	require(region && channel_receive(&window->channel, MESSAGE_BUFFERS, &message));
	window->local = region_triplet(region, 0, size);
	window->remote = (DAT_RMR_TRIPLET){ .virtual_address = message.buffers.inbox.address,
					    .segment_length = size,
					    .rmr_context = message.buffers.inbox.key };
}

static void transfer(struct window_on_server *window, enum operation operation, int count)
{
	for (int i = 0; i < count; i++)
		require(channel_post(&window->channel, operation, 1, &window->local,
				     &window->remote, 0, true));
	require(channel_drain_to(&window->channel, 0));
}

static void do_nothing(struct scene *scene)
{
	(void)scene;
	sleep_ms((uint32_t)(duration_ns / NS_PER_MS));
}

static void write_large(struct scene *scene)
{
	transfer(&scene->large, OP_WRITE, 1);
}

static void read_large(struct scene *scene)
{
	transfer(&scene->large, OP_READ, LARGE_READ_COUNT);
}

static void slow_agent(DAT_PVOID has_run, DAT_EVD_HANDLE evd)
{
	(void)evd;
	sleep_ms(AGENT_MS);
	atomic_store((atomic_bool *)has_run, true);
}

static void trigger_agent(struct scene *scene)
{
	static atomic_bool has_run;
	DAT_EVENT event = { .event_number = DAT_SOFTWARE_EVENT };
	DAT_IA_HANDLE ia = scene->adapter.ia;
	DAT_CNO_HANDLE cno;
	DAT_EVD_HANDLE evd;

	require(DAT_CALL(dat_cno_create, ia, ((DAT_OS_WAIT_PROXY_AGENT){ &has_run, slow_agent }),
			 &cno) &&
		DAT_CALL(dat_evd_create, ia, 1, cno, DAT_EVD_SOFTWARE_FLAG, &evd) &&
		DAT_CALL(dat_evd_post_se, evd, &event));
	while (!atomic_load(&has_run))
		sleep_ms(AGENT_MS / 20);
}

static const struct load loads[] = {
	{ "alone", do_nothing, 0, false, false },
	{ "mappable-write", write_large, LARGE_WRITE_SIZE, true, false },
	{ "heap-write", write_large, LARGE_WRITE_SIZE, false, false },
	{ "large-reads", read_large, LARGE_READ_SIZE, false, true },
	{ "agent", trigger_agent, 0, false, false },
};

static void time_out_after(const struct scene *scene, uint32_t ms)
{
	DAT_EVENT event;
	DAT_COUNT more;
	DAT_RETURN status = dat_evd_wait(scene->quiet_evd, dat_timeout(ms), 1, &event, &more);

	require(DAT_GET_TYPE(status) == DAT_TIMEOUT_EXPIRED ||
		fail("a wait on an empty EVD ended with %s", status_name(status)));
}

static void wait_1_ms(struct scene *scene)
{
	time_out_after(scene, 1);
}

static void wait_10_ms(struct scene *scene)
{
	time_out_after(scene, 10);
}

static void read_small(struct scene *scene)
{
	transfer(&scene->small, OP_READ, 1);
}

static const struct call {
	const char *name;
	void (*make)(struct scene *scene);
} calls[] = { { "wait", wait_1_ms }, { "long-wait", wait_10_ms }, { "read", read_small } };

static void *run_load(void *argument)
{
	struct scene *scene = argument;

	/* So that the calls have begun before the load does. */
	sleep_ms(20);
	scene->load->run(scene);
	atomic_store(&scene->load_is_over, true);
	return NULL;
}

static double measure_hold_up(const struct call *call, const struct load *load)
{
	static struct scene scene;
	struct local_server server = {
		.ia_name = IA_NAME, .cpu = ANY_CPU, .serve = serve, .context = load
	};
	uint64_t longest_ns = 0;

	scene.load = load;
	require(local_server_start(&server, &scene.server) &&
		adapter_open(&scene.adapter, IA_NAME, DAT_QOS_BEST_EFFORT) &&
		adapter_open(&scene.other_client, IA_NAME, DAT_QOS_BEST_EFFORT) &&
		DAT_CALL(dat_evd_create, scene.adapter.ia, 1, DAT_HANDLE_NULL, DAT_EVD_DTO_FLAG,
			 &scene.quiet_evd));
	open_window(&scene.small, &scene.adapter, &scene.server, SMALL_SIZE, false);
	if (load->size)
		open_window(&scene.large,
			    load->from_other_client ? &scene.other_client : &scene.adapter,
			    &scene.server, load->size, load->mappable);

	pthread_t thread = start_thread(run_load, &scene);

	/*
	 * One reading of the clock ends a call and starts the next, so that no delay goes unseen.
	 */
	for (uint64_t last = now_ns(), now; !atomic_load(&scene.load_is_over); last = now) {
		call->make(&scene);
		now = now_ns();
		if (now - last > longest_ns)
			longest_ns = now - last;
	}
	pthread_join(thread, NULL);
	return (double)longest_ns / (double)NS_PER_MS;
}

static double measure(const char *what, const char *beside)
{
	for (size_t call = 0; call < COUNT_OF(calls); call++)
		for (size_t load = 0; load < COUNT_OF(loads); load++)
			if (!strcmp(what, calls[call].name) && !strcmp(beside, loads[load].name))
				return measure_hold_up(&calls[call], &loads[load]);
	require(fail("no measurement '%s %s'", what, beside));
	return 0;
}

int main(int argc, char *argv[])
{
	double seconds = argc == 5 ? strtod(argv[2], NULL) : 0;

	require((seconds > 0 && seconds <= 60) ||
		fail("usage: concurrency LINK SECONDS CALL LOAD"));
	wanted_link = argv[1];
	duration_ns = (uint64_t)(seconds * 1e9);
	printf("%f\n", measure(argv[3], argv[4]));
	return exit_status(true);
}
