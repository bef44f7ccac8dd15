/* SPDX-License-Identifier: BSD-2-Clause */
/* The domain's thread: what moves while nobody calls, and that it costs nothing otherwise. */
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "test/libfabric/station.h"

TEST_GROUP("progress", "");

/* Enough for the thread to leave the progress to the caller. */
static void poll_station_steadily(const struct station *station)
{
	for (int i = 0; i < 1000; i++)
		fi_cq_read(station->cq, NULL, 0);
}

/* The variants have polled just before or not, and read the message or pull it. */
STATION_TEST_EACH(a_long_message_moves_while_neither_side_calls, 4)
{
	const size_t size = 3 * MIB;
	uint8_t *source = memory_with_pattern(size, 1), *sink = memory_create(size);
	struct station *a, *b;

	setenv("FI_DAT_COPY_LIMIT", variant / 2 ? "4M" : "1", true);
	stations_pair(&a, &b);
	if (variant % 2) {
		flush_messages(a, b);
		poll_station_steadily(a);
		poll_station_steadily(b);
	}
	post(fi_recv(b->ep, sink, size, NULL, FI_ADDR_UNSPEC, b));
	post(fi_send(a->ep, source, size, NULL, 0, a));
	await_placed(sink, size, 1);
	expect_success(a, a);
	expect_success(b, b);
}

STATION_TEST(sends_beyond_the_credits_go_on_while_neither_side_calls)
{
	const size_t count = 3000;
	uint8_t *source = memory_with_pattern(count * SMALL, 2),
		*sink = memory_create(count * SMALL);
	struct station *a, *b;

	stations_pair_with((struct options){ .bind_flags = FI_SELECTIVE_COMPLETION }, &a, &b);
	for (size_t i = 0; i < count; i++)
		post(fi_recv(b->ep, sink + i * SMALL, SMALL, NULL, FI_ADDR_UNSPEC, NULL));
	for (size_t i = 0; i < count; i++)
		post(fi_send(a->ep, source + i * SMALL, SMALL, NULL, 0, NULL));
	await_placed(sink, count * SMALL, 2);
}

/* Pauses of about the thread's period have the two take the lock from each other all the time. */
STATION_TEST(a_caller_who_comes_and_goes_loses_nothing)
{
	const unsigned int count = 6000;
	struct peer peer;
	struct station *station =
		station_fork(&peer, (struct options){ .bind_flags = FI_SELECTIVE_COMPLETION });
	unsigned int seed = peer.pid ? 1 : 2, value = 0;
	const struct fi_msg message = { &(struct iovec){ &value, sizeof(value) }, .iov_count = 1 };

	for (unsigned int i = 0; i < count + 100; i++) {
		if (i < count)
			post(fi_inject(station->ep, &i, sizeof(i), 0));
		if (rand_r(&seed) % 100 == 0)
			sleep_us((uint64_t)rand_r(&seed) % 3000);
		if (i < 100)
			continue;
		post(fi_recvmsg(station->ep, &message, FI_COMPLETION));
		expect_success(station, NULL);
		expect_equal(value, i - 100);
	}
	stations_close();
	peer_finish(&peer);
}

struct controller {
	struct station *station;
	atomic_bool is_done;
};

static void *make_control_calls(void *argument)
{
	struct controller *controller = argument;
	const struct station *station = controller->station;
	uint64_t word;

	for (int i = 0; i < 50; i++) {
		struct fid_ep *ep = station_add_endpoint(station, &(struct name){ 0 });
		fi_addr_t address = station_insert(station, &station->name);
		struct fid_mr *mr;

		expect_zero(fi_mr_reg(station->domain, &word, sizeof(word), FI_REMOTE_WRITE, 0, 0,
				      0, &mr, NULL));
		/* On a busy machine, the threads meet only when one that wakes displaces the other.
		 */
		sleep_us(200);
		expect_zero(fi_close(&mr->fid));
		expect_zero(fi_av_remove(station->av, &address, 1, 0));
		expect_zero(fi_close(&ep->fid));
	}
	controller->is_done = true;
	return NULL;
}

/* FI_THREAD_DOMAIN does not serialize those. The second variant loses membarrier(2) midway. */
STATION_TEST_EACH(control_calls_may_come_from_another_thread, 2)
{
	struct controller controller = { 0 };
	struct window window;
	uint64_t sum = 0;
	struct station *b;
	pthread_t thread;

	stations_pair_with((struct options){ .caps = ALL_CAPS | FI_ATOMIC }, &controller.station,
			   &b);
	window = window_open(controller.station, 0, sizeof(sum), FI_REMOTE_WRITE);
	memset(window.data, 0, sizeof(sum));
	flush_messages(b, controller.station);
	poll_station_steadily(controller.station);
	if (variant)
		refuse_call(SYS_membarrier, EPERM);
	expect_zero(pthread_create(&thread, NULL, make_control_calls, &controller));
	for (; !controller.is_done; sum++) {
		post(fi_atomic(b->ep, &(uint64_t){ 1 }, 1, NULL, 0, window.address, window.key,
			       FI_UINT64, FI_SUM, NULL));
		poll_station_steadily(controller.station);
		expect_success(b, NULL);
	}
	expect_zero(pthread_join(thread, NULL));
	expect_zero(memcmp(window.data, &sum, sizeof(sum)));
}

/* How often the domains' threads have left the processor, together. */
static unsigned long count_context_switches(void)
{
	unsigned long total = 0;
	glob_t tasks;

	expect_zero(glob("/proc/self/task/*/status", 0, NULL, &tasks));
	for (size_t i = 0; i < tasks.gl_pathc; i++) {
		FILE *file = fopen(tasks.gl_pathv[i], "re");
		char line[256];
		bool is_ours = file && fgets(line, sizeof(line), file) && strstr(line, "dat-fi-");

		while (is_ours && fgets(line, sizeof(line), file))
			if (strstr(line, "ctxt_switches:"))
				total += strtoul(strchr(line, ':') + 1, NULL, 10);
		if (file)
			fclose(file);
	}
	globfree(&tasks);
	expect(total);
	return total;
}

static bool threads_stay_asleep(void)
{
	unsigned long before = count_context_switches();

	sleep_us(150000);
	return count_context_switches() == before;
}

STATION_TEST(the_thread_of_an_idle_domain_never_wakes)
{
	struct station *a, *b;

	stations_pair(&a, &b);
	post(fi_recv(b->ep, NULL, 0, NULL, 0, NULL));
	flush_messages(a, b);
	poll_station_steadily(a);
	for (int tries = 0; !threads_stay_asleep(); tries++)
		expect(tries < 50);
}

STATION_TEST(messages_rma_and_atomics_share_one_connection)
{
	const struct options options = { .caps = ALL_CAPS | FI_ATOMIC };
	struct station *a, *b;
	struct window window;
	int descriptors;

	stations_pair_with(options, &a, &b);
	window = window_open(a, 0, 1, FI_REMOTE_WRITE);
	flush_messages(a, b);
	descriptors = count_descriptors();
	flush_messages(b, a);
	post(fi_write(b->ep, "a", 1, NULL, 0, window.address, window.key, NULL));
	post(fi_atomic(b->ep, "\1", 1, NULL, 0, window.address, window.key, FI_UINT8, FI_SUM,
		       NULL));
	expect_success(b, NULL);
	expect_success(b, NULL);
	expect_equal(window.data[0], 'b');
	await(count_descriptors() <= descriptors);
}
