/* SPDX-License-Identifier: BSD-2-Clause */
/* Which way a payload takes within a host, by the counters that dattool shows. */
#include "faults.h"

#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <unistd.h>

#include "dapl/common/record.h"

TEST_GROUP("ways", "shm");

#define SIZE (128 * KIB)

/* The process has one IA, with one endpoint. */
static const uint64_t *map_way_bytes(void)
{
	for (int fd = 0; fd < FD_SETSIZE; fd++) {
		char path[64], name[64] = "";
		const struct dapl_record_file *file;

		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		if (readlink(path, name, sizeof(name) - 1) < 0 || !strstr(name, DAPL_RECORDS_NAME))
			continue;
		file = mmap(NULL, sizeof(*file), PROT_READ, MAP_SHARED, fd, 0);
		expect(file != MAP_FAILED);
		for (uint32_t i = 0; i < file->record_count; i++)
			if (file->records[i].kind == DAPL_RECORD_EP)
				return file->records[i].ep.way_bytes;
	}
	fail_test("no endpoint has a record");
}

static struct buffer allocate_mappable(const struct node *node, size_t size)
{
	struct buffer buffer = { .size = size };
	void *memory;

	expect_ok(dat_dapl_lmr_alloc(node->pz, size,
				     DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC, &memory,
				     &buffer.lmr, &buffer.lmr_context, &buffer.rmr_context));
	buffer.data = memory;
	return buffer;
}

/* The test is the initiator, and has the keys that came with the peer's accept. */
static struct session start_with_mappable_target(void)
{
	struct session session = session_start(SIZE);

	if (session.in_peer) {
		session.local = allocate_mappable(session.node, SIZE);
		peer_tell(&session.peer, &session.local, sizeof(session.local));
	} else {
		peer_hear(&session.peer, &session.remote, sizeof(session.remote));
		pattern_fill(session.local.data, SIZE, 0);
	}
	return session;
}

static void write_whole_buffer(const struct session *session)
{
	post_write(&session->endpoint, local_all(&session->local), remote_all(&session->remote), 0);
	expect_done(&session->endpoint, 0);
}

/* A peer takes its share only if it is quick enough, so that way may need several tries. */
TEST_EACH(a_forced_way_is_taken_and_counted, DAPL_WAY_COUNT)
{
	const enum dapl_way forced = (enum dapl_way)variant;
	uint64_t written = 0, counted = 0;
	cpu_set_t cpus;

	expect_equal(sched_getaffinity(0, sizeof(cpus), &cpus), 0);
	require_that(forced != DAPL_WAY_SHARED || CPU_COUNT(&cpus) > 1, "a second processor");
	set_setting("DAPL_SOFT_SHM_WAY", forced + 1);

	struct session session = start_with_mappable_target();

	if (session.in_peer) {
		post_recv(&session.endpoint, NO_DATA, 0);
		poll_event(session.endpoint.recv_evd);
		expect_pattern(session.local.data, SIZE, 0);
		session_finish(&session);
	}

	const uint64_t *bytes = map_way_bytes();

	await((write_whole_buffer(&session), written += SIZE, bytes[forced] > 0));
	for (int way = 0; way < DAPL_WAY_COUNT; way++)
		counted += bytes[way];
	expect_equal(counted, written);
	/* The initiator copies its own half, and may leave the tail to the ring. */
	if (forced == DAPL_WAY_SHARED)
		expect(bytes[DAPL_WAY_KERNEL] >= written / 2 && !bytes[DAPL_WAY_BULK]);
	else
		expect(bytes[forced] >= SIZE - 8);
	post_send(&session.endpoint, NO_DATA, 1);
	session_finish(&session);
}

/* Moves this thread to the first of the processors, and takes that out of the set. */
static void take_a_cpu(cpu_set_t *cpus)
{
	cpu_set_t one;
	int cpu = 0;

	while (!CPU_ISSET(cpu, cpus))
		cpu++;
	CPU_CLR(cpu, cpus);
	CPU_ZERO(&one);
	CPU_SET(cpu, &one);
	expect_equal(sched_setaffinity(0, sizeof(one), &one), 0);
}

TEST(long_writes_to_a_target_that_sleeps_in_a_wait_try_both_ways)
{
	cpu_set_t cpus;

	expect_equal(sched_getaffinity(0, sizeof(cpus), &cpus), 0);
	require_that(CPU_COUNT(&cpus) > 1, "a second processor");
	set_setting("DAPL_SOFT_SHM_WAY", 0);
	take_a_cpu(&cpus);

	struct session session = session_start(MIB);

	if (session.in_peer) {
		post_recv(&session.endpoint, NO_DATA, 0);
		expect_received(&session.endpoint, 0, 0);
		expect_pattern(session.local.data, MIB, 0);
		session_finish(&session);
	}

	const uint64_t *bytes = map_way_bytes();

	take_a_cpu(&cpus);
	pattern_fill(session.local.data, MIB, 0);
	await((write_whole_buffer(&session), bytes[DAPL_WAY_KERNEL]));

	uint64_t in_bulk = bytes[DAPL_WAY_BULK];

	await((write_whole_buffer(&session), bytes[DAPL_WAY_BULK] >= in_bulk + MIB));
	post_send(&session.endpoint, NO_DATA, 1);
	session_finish(&session);
}

TEST(atomics_on_mappable_memory_need_no_help_from_the_target)
{
	set_setting("DAPL_SOFT_SHM_WAY", 0);

	struct session session = start_with_mappable_target();
	DAT_LMR_TRIPLET local = local_part(&session.local, 0, sizeof(uint64_t));
	DAT_RMR_TRIPLET remote = remote_part(&session.remote, 8, sizeof(uint64_t));
	const uint64_t *word = (const void *)session.local.data;

	if (session.in_peer) {
		peer_await(&session.peer);
		expect_equal(word[1], 43);
		session_finish(&session);
	}
	peer_stop(&session.peer);
	expect_ok(dat_ib_post_cmp_and_swap(session.endpoint.ep, 0, 42, &local, cookie_of(0),
					   &remote, 0));
	expect_event(session.endpoint.request_evd, DAT_IB_DTO_EVENT);
	expect_equal(*word, 0);
	expect_ok(dat_ib_post_fetch_and_add(session.endpoint.ep, 1, &local, cookie_of(1), &remote,
					    0));
	expect_event(session.endpoint.request_evd, DAT_IB_DTO_EVENT);
	expect_equal(*word, 42);
	expect_equal(map_way_bytes()[DAPL_WAY_MAPPED], 2 * sizeof(uint64_t));
	peer_continue(&session.peer);
	peer_signal(&session.peer);
	session_finish(&session);
}

/* Of the first connection's rings, which both ends map. */
static size_t resident_ring_bytes(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t page = (size_t)getpagesize(), resident = 0;
	char line[256], *rest;
	bool found = false;

	while (maps && !found && fgets(line, sizeof(line), maps))
		found = strstr(line, "dapl-rings");
	expect(found);
	fclose(maps);

	uint64_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);

	for (uint64_t at = start; at < end; at += page) {
		unsigned char state;

		expect_equal(mincore(dapl_pointer(at), page, &state), 0);
		resident += (state & 1) * page;
	}
	return resident;
}

TEST(one_message_at_a_time_touches_little_of_the_rings)
{
	require_that(getpagesize() == 4 * KIB, "pages of 4 KiB");
	set_setting("DAPL_SOFT_SHM_WAY", 0);

	struct pair pair = pair_connect();
	const struct endpoint *const ends[] = { &pair.active, &pair.passive };
	const struct buffer buffers[] = { buffer_create_filled(pair.active.node, 4 * KIB, 0),
					  buffer_create(pair.passive.node, 4 * KIB) };

	for (int i = 0; i < 600; i++) {
		int from = i % 2, to = !from;

		post_recv(ends[to], local_all(&buffers[to]), i);
		post_send(ends[from], local_all(&buffers[from]), i);
		expect_received(ends[to], i, 4 * KIB);
		expect_done(ends[from], i);
	}
	expect_pattern(buffers[1].data, 4 * KIB, 0);
	expect(resident_ring_bytes() <= 160 * KIB);
}

/* memcheck.sh runs this under valgrind, to which the target starts out uninitialised. */
TEST(what_a_peer_writes_counts_as_initialised)
{
	struct session session = session_start(SIZE);
	uint8_t *memory = malloc(SIZE);
	struct buffer target = buffer_register(session.node, session.node->pz, memory, SIZE,
					       DAT_MEM_PRIV_ALL_FLAG);

	if (session.in_peer) {
		peer_tell(&session.peer, &target.rmr_context, sizeof(target.rmr_context));
		peer_tell(&session.peer, &memory, sizeof(memory));
		peer_await(&session.peer);
		expect_pattern(memory, SIZE, 0);
	} else {
		peer_hear(&session.peer, &session.remote.rmr_context, sizeof(target.rmr_context));
		peer_hear(&session.peer, &session.remote.data, sizeof(memory));
		pattern_fill(session.local.data, SIZE, 0);
		post_write(&session.endpoint, local_all(&session.local),
			   remote_all(&session.remote), 0);
		expect_done(&session.endpoint, 0);
		peer_signal(&session.peer);
	}
	expect_ok(dat_lmr_free(target.lmr));
	free(memory);
	session_finish(&session);
}
