/* SPDX-License-Identifier: BSD-2-Clause */
/* Failures that pass: refusals, shortages, bad keys, and peers that have come and gone. */
#include <linux/capability.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "test/libfabric/station.h"

TEST_GROUP("recovery", "");

#define READ_WRITE (FI_REMOTE_READ | FI_REMOTE_WRITE)

STATION_TEST(a_peer_that_is_not_yet_enabled_only_delays)
{
	struct station *sender = station_open(), *receiver = station_open();
	struct name name = { 0 };
	struct fid_ep *ep;

	expect_zero(fi_endpoint(receiver->domain, receiver->info, &ep, NULL));
	expect_zero(fi_getname(&ep->fid, &name, &(size_t){ sizeof(name) }));
	post(fi_send(sender->ep, NULL, 0, NULL, station_insert(sender, &name), sender));
	for (int i = 0; i < 10; i++)
		expect_no_entry(sender);
	expect_zero(fi_ep_bind(ep, &receiver->av->fid, 0));
	expect_zero(fi_ep_bind(ep, &receiver->cq->fid, FI_RECV));
	expect_zero(fi_enable(ep));
	post(fi_recv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, receiver));
	expect_success(sender, sender);
	expect_success(receiver, receiver);
	expect_zero(fi_close(&ep->fid));
}

/* With DAPL_TEST_LONG the peer is stopped for more than a minute. */
STATION_TEST(a_peer_that_is_stopped_before_the_first_message_only_delays)
{
	struct peer peer;
	struct station *station = station_fork(&peer, (struct options){ 0 });

	if (!peer.pid)
		station_idle(&peer);
	peer_stop(&peer);
	post(fi_sendmsg(station->ep, &(struct fi_msg){ 0 }, FI_DELIVERY_COMPLETE));
	sleep_us(getenv("DAPL_TEST_LONG") ? 70000000 : 100000);
	expect_no_entry(station);
	peer_continue(&peer);
	expect_success(station, NULL);
	station_dismiss(&peer);
}

static rlim_t set_limit(int resource, rlim_t soft)
{
	struct rlimit limit;

	expect_zero(getrlimit(resource, &limit));
	expect_zero(
		setrlimit(resource, &(struct rlimit){ soft < limit.rlim_max ? soft : limit.rlim_max,
						      limit.rlim_max }));
	return limit.rlim_cur;
}

/* Leaves enough to take a request and refuse it. */
static rlim_t leave_few_descriptors(void)
{
	int lowest = dup(STDERR_FILENO);

	close(lowest);
	return set_limit(RLIMIT_NOFILE, (rlim_t)lowest + 14);
}

static void expect_failure_that_names_ulimit(struct station *station)
{
	int former_stderr = dup(STDERR_FILENO);
	FILE *log = tmpfile();
	char text[4096] = "";

	expect(log && dup2(fileno(log), STDERR_FILENO) >= 0);
	expect_failure(station, NULL, FI_EMFILE);
	expect(dup2(former_stderr, STDERR_FILENO) >= 0);
	expect(pread(fileno(log), text, sizeof(text) - 1, 0) > 0 && strstr(text, "ulimit -n"));
	close(former_stderr);
	fclose(log);
}

/* The variants: the caller is short, or the callee. */
STATION_TEST_EACH(running_out_of_descriptors_is_an_error_until_there_are_some, 2)
{
	struct peer peer;
	struct station *station = station_fork(&peer, (struct options){ 0 });
	bool is_short = variant == !peer.pid;
	rlim_t former = is_short ? leave_few_descriptors() : 0;

	peer_barrier(&peer);
	if (peer.pid) {
		post(fi_send(station->ep, NULL, 0, NULL, 0, NULL));
		expect_failure_that_names_ulimit(station);
		/* This one outlasts the shortage. */
		post(fi_send(station->ep, NULL, 0, NULL, 0, station));
		expect_no_entry(station);
	}
	peer_barrier(&peer);
	if (is_short)
		set_limit(RLIMIT_NOFILE, former);
	if (!peer.pid)
		station_idle(&peer);
	expect_success(station, station);
	station_dismiss(&peer);
}

/* The other side makes no call between the refusal and its own write. */
STATION_TEST(a_bad_key_does_not_fail_the_targets_next_write)
{
	struct station *a, *b;
	struct window window;

	stations_pair(&a, &b);
	window = window_open(a, 0, 1, READ_WRITE);
	for (uint8_t i = 0; i < 5; i++) {
		flush_messages(a, b);
		b->makes_no_call = true;
		post(fi_write(a->ep, "x", 1, NULL, 0, window.address, 0x5500, NULL));
		expect(next_entry(a, NULL).err);
		post(fi_write(b->ep, &i, 1, NULL, 0, window.address, window.key, NULL));
		expect_success(b, NULL);
		expect_equal(window.data[0], i);
		b->makes_no_call = false;
	}
}

/* Each round breaks the connection amid short and long messages and sums, in both directions. */
STATION_TEST(a_bad_key_loses_and_repeats_no_message_and_no_atomic)
{
	const struct options options = { .caps = ALL_CAPS | FI_ATOMIC };
	const unsigned int rounds = 4, each = 20;
	const uint64_t one = 1;
	uint8_t *source = memory_with_pattern(LARGE + each, 0),
		*sink = memory_create(2 * LARGE * each);
	struct station *both[2];
	struct window sums[2];

	stations_pair_with(options, &both[0], &both[1]);
	for (int side = 0; side < 2; side++) {
		sums[side] = window_open(both[!side], 0, sizeof(one), READ_WRITE);
		memset(sums[side].data, 0, sizeof(one));
	}
	for (unsigned int round = 0; round < rounds; round++) {
		unsigned int failures = 0;

		memset(sink, 0, 2 * LARGE * each);
		for (size_t n = 0; n < (size_t)2 * each; n++) {
			struct fid_ep *ep = both[n % 2]->ep;
			const struct window *sum = &sums[n % 2];

			post(fi_recv(ep, sink + n * LARGE, LARGE, NULL, 0, NULL));
			post(fi_send(ep, source + n / 2, n % 3 ? SMALL : LARGE, NULL, 0, NULL));
			if (n == 7 * round + 2)
				post(fi_write(ep, "x", 1, NULL, 0, sum->address, 0x5500, both));
			post(fi_atomic(ep, &one, 1, NULL, 0, sum->address, sum->key, FI_UINT64,
				       FI_SUM, NULL));
		}
		for (unsigned int side = 0; side < 2; side++) {
			for (unsigned int n = 0; n < 3 * each + (round % 2 == side); n++) {
				struct fi_cq_err_entry entry = next_entry(both[side], NULL);

				expect_equal(entry.err != 0, entry.op_context == both);
				failures += entry.err != 0;
			}
		}
		expect_equal(failures, 1);
		for (size_t n = 0; n < (size_t)2 * each; n++)
			expect_pattern(sink + (n ^ 1) * LARGE, n % 3 ? SMALL : LARGE,
				       (unsigned int)n / 2);
	}
	for (int side = 0; side < 2; side++)
		expect(!memcmp(sums[side].data, &(uint64_t){ (uint64_t)rounds * each },
			       sizeof(one)));
}

STATION_TEST(a_refused_write_brings_no_cq_data)
{
	struct station *a, *b;
	struct window window;

	stations_pair(&a, &b);
	window = window_open(b, 0, 1, READ_WRITE);
	flush_messages(a, b);
	post(fi_writedata(a->ep, "x", 1, NULL, 1, 0, window.address, window.key ^ 0x5500, NULL));
	expect(next_entry(a, NULL).err);
	post(fi_writedata(a->ep, "y", 1, NULL, 2, 0, window.address, window.key, NULL));
	expect_equal(expect_success(b, NULL).data, 2);
	expect_success(a, NULL);
}

/* Root could lock any amount. */
static void lock_no_more_than(rlim_t bytes)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3];

	expect_zero(syscall(SYS_capget, &header, data));
	data[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
	expect_zero(syscall(SYS_capset, &header, data));
	set_limit(RLIMIT_MEMLOCK, bytes);
}

/*
 * The variants have more bytes than may be locked, and more messages than may hold LMRs. The last
 * is received first, so none can wait for the resources of an earlier one.
 */
STATION_TEST_EACH(sends_beyond_what_can_be_registered_all_arrive, 2)
{
	const size_t count = variant ? 4200 : 40, size = variant ? 4 * KIB + 1 : 300 * KIB;
	uint8_t *source = memory_with_pattern(size + count, 0), *sink = memory_create(size);
	struct station *a, *b;

	lock_no_more_than(8 * MIB);
	setenv("FI_DAT_EAGER_LIMIT", "4K", true);
	stations_pair_with(
		(struct options){ .bind_flags = FI_SELECTIVE_COMPLETION, .counted = FI_SEND }, &a,
		&b);
	for (size_t i = 0; i < count; i++)
		post(fi_tsend(a->ep, source + i, size, NULL, 0, i, NULL));
	for (size_t i = count; i-- > 0;) {
		const struct fi_msg_tagged message = { &(struct iovec){ sink, size },
						       .iov_count = 1, .tag = i };

		post(fi_trecvmsg(b->ep, &message, FI_COMPLETION));
		expect_success(b, NULL);
		expect_pattern(sink, size, (unsigned int)i);
	}
	await(fi_cntr_read(a->counter) == count);
}

/* A sanitizer has a heap of its own, and reports the race that the first test is about. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

static atomic_bool stops_changing;

static void *keep_changing(void *byte)
{
	while (!stops_changing)
		++*(volatile uint8_t *)byte;
	return NULL;
}

/* An MPI may answer a get with a send from a window that its program stores to. */
STATION_TEST(a_long_message_that_changes_while_it_is_sent_still_arrives)
{
	uint8_t *source = memory_with_pattern(LARGE, 0), *sink = memory_create(LARGE);
	struct station *a, *b;
	pthread_t thread;

	setenv("DAPL_DBG_TYPE", "0", true);
	stations_pair_with((struct options){ 0 }, &a, &b);
	expect_zero(pthread_create(&thread, NULL, keep_changing, source));
	for (int i = 0; i < 100; i++) {
		memset(sink, 0, LARGE);
		post(fi_recv(b->ep, sink, LARGE, NULL, FI_ADDR_UNSPEC, b));
		post(fi_send(a->ep, source, LARGE, NULL, 0, a));
		expect_success(b, b);
		expect_success(a, a);
		expect_pattern(sink + 1, LARGE - 1, 1);
	}
	stops_changing = true;
	expect_zero(pthread_join(thread, NULL));
}

/* Other links may need new mappings to connect. */
static const struct test_group shm_group = { "recovery on shared memory", "shm" };

/* The writes queue while the connection is being made, and each will need a packet. */
STATION_TEST_IN(shm_group, writes_that_take_all_memory_leave_some_for_their_packets, 1)
{
	const size_t size = 4 * KIB;
	uint8_t *source = memory_create(size);
	struct peer peer;
	struct station *station;
	struct window window;
	unsigned int count = 0;
	void *volatile room;
	ssize_t result;
	rlim_t former;

	/* The heap gets room beforehand, so that only new mappings fail. */
	expect(mallopt(M_ARENA_MAX, 1) && mallopt(M_MMAP_MAX, 0) && mallopt(M_TRIM_THRESHOLD, -1));
	room = malloc(32 * MIB);
	free(room);
	station = station_fork(&peer, (struct options){ 0 });
	if (!peer.pid) {
		window = window_open(station, 0, size, FI_REMOTE_WRITE);
		peer_tell(&peer, &window, sizeof(window));
		station_idle(&peer);
	}
	peer_hear(&peer, &window, sizeof(window));
	peer_stop(&peer);
	post(fi_writedata(station->ep, source, size, NULL, 0, 0, window.address, window.key, NULL));
	former = set_limit(RLIMIT_DATA, 1);
	do {
		result = fi_writedata(station->ep, source, size, NULL, 0, 0, window.address,
				      window.key, NULL);
		count++;
	} while (!result);
	expect_equal(result, -FI_EAGAIN);
	expect(count < station->info->tx_attr->size);
	peer_continue(&peer);
	while (count--)
		expect_success(station, NULL);
	set_limit(RLIMIT_DATA, former);
	station_dismiss(&peer);
}

static const struct test_group large_group = { "recovery at scale", "large" };

static void come_and_go(struct station *clients, int count)
{
	while (count--) {
		struct fid_ep *ep = station_add_endpoint(clients, &(struct name){ 0 });

		post(fi_sendmsg(ep, &(struct fi_msg){ 0 }, FI_DELIVERY_COMPLETE));
		expect_success(clients, NULL);
		expect_zero(fi_close(&ep->fid));
	}
}

/* The server makes no call meanwhile. The first clients bring in what is paid only once. */
STATION_TEST_IN(large_group, a_client_that_has_gone_costs_nothing, 1)
{
	const int count = 150;
	struct station *clients, *server;
	size_t before;

	stations_pair_with((struct options){ .bind_flags = FI_SELECTIVE_COMPLETION }, &server,
			   &clients);
	for (int i = 0; i < 2 * count; i++)
		post(fi_recv(server->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	server->makes_no_call = true;
	come_and_go(clients, count);
	sleep_us(150000);
	before = mallinfo2().uordblks;
	come_and_go(clients, count);
	await(mallinfo2().uordblks < before + (size_t)count * 200 || (sleep_us(10000), false));
}

#endif
