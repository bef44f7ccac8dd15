/* SPDX-License-Identifier: BSD-2-Clause */
/* Unusual memory, and what registration and direct copies may cost. */
#include "faults.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/util/tsan.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define HUGE_PAGE (2 * MIB)

/* The check of memory is the same on every link, so it is tested with one. */
TEST_GROUP("memory", "shm");

/* A figure in kB, or a count, from a file of /proc with lines of "Name: value". */
static long proc_figure(const char *path, const char *name)
{
	FILE *file = fopen(path, "re");
	char line[256];
	long value = -1;

	expect(file);
	while (fgets(line, sizeof(line), file))
		if (strncmp(line, name, strlen(name)) == 0)
			value = strtol(line + strlen(name), NULL, 10);
	fclose(file);
	return value;
}

static uint8_t *map(void *address, size_t size, int flags, int file)
{
	void *memory = mmap(address, size, READ_WRITE, flags | MAP_NORESERVE, file, 0);

	expect(memory != MAP_FAILED);
	return memory;
}

/* Before Linux 5.14 madvise cannot populate. */
static void imitate_old_kernel_if(bool wanted)
{
	if (wanted)
		refuse_call(SYS_madvise, EINVAL);
}

static void expect_refused(const struct node *node, void *memory, size_t size)
{
	struct buffer buffer;

	expect_result(try_register(node, node->pz, memory, size, DAT_MEM_PRIV_ALL_FLAG, &buffer),
		      DAT_INVALID_PARAMETER);
	expect_result(try_register(node, node->pz, memory, size, DAT_MEM_PRIV_READ_FLAG, &buffer),
		      DAT_INVALID_PARAMETER);
}

/* Good memory follows the file's mapping, so the fault can lie in the middle of a range. */
TEST_EACH(a_file_mapped_past_its_end_is_refused, 4)
{
	size_t page = (size_t)getpagesize();
	uint8_t *memory = map(NULL, 16 * page, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	int file = memfd_create("short", MFD_CLOEXEC);

	set_setting("DAPL_DBG_TYPE", 0);
	expect_equal(ftruncate(file, (off_t)(4 * page + 1)), 0);
	map(memory, 6 * page, MAP_FIXED | (variant & 1 ? MAP_SHARED : MAP_PRIVATE), file);
	close(file);

	struct node *node = node_open();

	imitate_old_kernel_if(variant & 2);
	buffer_register(node, node->pz, memory, 5 * page, DAT_MEM_PRIV_ALL_FLAG);
	for (size_t end = 5 * page + 1; end < 16 * page; end += page)
		expect_refused(node, memory, end);
	expect_refused(node, memory + 5 * page, 1);
	expect_refused(node, memory + 5 * page, 11 * page);
}

TEST_EACH(huge_pages_without_backing_are_refused, 2)
{
	const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_NORESERVE;
	uint8_t *memory = mmap(NULL, 4 * HUGE_PAGE, READ_WRITE, flags, -1, 0);

	require_that(memory != MAP_FAILED, "a kernel with huge pages");
	/* The kernel writes to the page here, and fails where a store would raise SIGBUS. */
	require_that(syscall(SYS_getcpu, memory, NULL, NULL) != 0, "an empty pool of huge pages");
	set_setting("DAPL_DBG_TYPE", 0);

	struct node *node = node_open();

	imitate_old_kernel_if(variant);
	expect_refused(node, memory, 4 * HUGE_PAGE);
	expect_refused(node, memory + HUGE_PAGE + 8, 8);
}

static size_t resident_bytes(void *memory, size_t size)
{
	size_t page = (size_t)getpagesize(), count = 0;
	unsigned char *pages = malloc(size / page);

	expect(pages && mincore(memory, size, pages) == 0);
	for (size_t i = 0; i < size / page; i++)
		count += pages[i] & 1;
	free(pages);
	return count * page;
}

/* With no descriptor it cannot read the list of mappings, which takes as long as there are many. */
TEST_EACH(registration_opens_no_file_and_leaves_memory_unpopulated, 2)
{
	const size_t size = 256 * MIB;
	uint8_t *memory = map(NULL, size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	struct node *node = node_open();
	uint64_t limit;

	expect_equal(madvise(memory, size, MADV_NOHUGEPAGE), 0);
	imitate_old_kernel_if(variant);
	limit = limit_descriptors(0);
	buffer_register(node, node->pz, memory, size, DAT_MEM_PRIV_ALL_FLAG);
	limit_descriptors(limit);
	expect(resident_bytes(memory, size) <= 2 * (size_t)getpagesize());
}

TEST(vouched_memory_is_not_examined)
{
	uint8_t *memory = map(NULL, MIB, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	struct node *node = node_open();
	struct buffer buffer =
		buffer_register(node, node->pz, memory, MIB,
				DAT_MEM_PRIV_ALL_FLAG | DAT_DAPL_MEM_PRIV_VOUCHED_FLAG);
	DAT_LMR_PARAM param;

	expect_equal(resident_bytes(memory, MIB), 0);
	expect_ok(dat_lmr_query(buffer.lmr, DAT_LMR_FIELD_ALL, &param));
	expect_equal(param.mem_priv, DAT_MEM_PRIV_ALL_FLAG);
}

static void protect_rings(int protection)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];
	int found = 0;

	expect(maps);
	while (fgets(line, sizeof(line), maps)) {
		char *rest;
		uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, NULL, 16);

		if (strstr(line, "dapl-rings")) {
			expect_equal(syscall(SYS_mprotect, start, end - start, protection), 0);
			found++;
		}
	}
	fclose(maps);
	expect(found > 0);
}

/* A look at the idle connection, which has been copied through, would crash. */
TEST(freeing_an_lmr_visits_no_idle_connection)
{
	struct session session = session_start(MIB);

	if (session.in_peer) {
		post_write(&session.endpoint, local_all(&session.local),
			   remote_all(&session.remote), 1);
		expect_done(&session.endpoint, 1);
		peer_signal(&session.peer);
		session_finish(&session);
	}

	struct buffer second = buffer_create(session.node, 64);
	DAT_EVD_HANDLE evd = evd_create(session.node, 1, DAT_EVD_SOFTWARE_FLAG);
	struct waiter sleeper;

	waiter_start(&sleeper, evd, 1);
	peer_await(&session.peer);
	await(context_switches(sleeper.task) >= 0);
	expect_ok(dat_lmr_free(session.local.lmr));
	protect_rings(PROT_NONE);
	expect_ok(dat_lmr_free(second.lmr));
	protect_rings(READ_WRITE);
	expect_ok(post_software_event(evd, NULL));
	expect_ok(waiter_join(&sleeper));
	session_finish(&session);
}

static uint8_t *try_map_secret(size_t size)
{
	void *memory = MAP_FAILED;
#ifdef SYS_memfd_secret
	int file = (int)syscall(SYS_memfd_secret, 0);

	if (file < 0)
		return NULL;
	if (ftruncate(file, (off_t)size) == 0)
		memory = mmap(NULL, size, READ_WRITE, MAP_SHARED, file, 0);
	close(file);
#else
	(void)size;
#endif
	return memory == MAP_FAILED ? NULL : memory;
}

/* The target makes no call, so a direct copy is tried first. Odd variants vouch for the memory. */
TEST_EACH(memory_that_the_kernel_cannot_reach_goes_through_the_ring, 2)
{
	const size_t size = 64 * KIB;
	uint8_t *secret = try_map_secret(size);

	require_that(secret, "memfd_secret");

	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.active.node, size, 3);
	struct buffer sink = buffer_create(pair.active.node, size);
	struct buffer target = buffer_register(
		pair.passive.node, pair.passive.node->pz, secret, size,
		DAT_MEM_PRIV_ALL_FLAG | (variant ? DAT_DAPL_MEM_PRIV_VOUCHED_FLAG : 0));

	post_write(&pair.active, local_all(&source), remote_all(&target), 1);
	expect_done(&pair.active, 1);
	await_pattern(secret, size, 3);
	post_read(&pair.active, local_all(&sink), remote_all(&target), 2);
	expect_done(&pair.active, 2);
	expect_pattern(sink.data, size, 3);
}

static struct buffer allocate(const struct node *node, size_t size)
{
	struct buffer buffer = { .size = size };
	void *memory;

	expect_ok(dat_dapl_lmr_alloc(node->pz, size, DAT_MEM_PRIV_ALL_FLAG, &memory, &buffer.lmr,
				     &buffer.lmr_context, &buffer.rmr_context));
	buffer.data = memory;
	return buffer;
}

/* Each round used to leave a page table of 4 KiB. One allocation lives through all of them. */
TEST(freed_allocations_leave_the_peer_no_page_tables)
{
	const unsigned int rounds = short_or_long(3000, 50000);
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.active.node, 8, 1);
	struct buffer lasting = allocate(pair.passive.node, 8);
	long before = proc_figure("/proc/self/status", "VmPTE:"), growth;

	require_that(!is_sanitized(), "page tables that are not a sanitizer's");
	for (unsigned int i = 0; i < rounds; i++) {
		struct buffer target = allocate(pair.passive.node, 2 * MIB);

		post_write(&pair.active, local_all(&source), remote_part(&target, 0, 8), 1);
		expect_done(&pair.active, 1);
		await_pattern(target.data, 8, 1);
		expect_ok(dat_lmr_free(target.lmr));
	}
	growth = proc_figure("/proc/self/status", "VmPTE:") - before;
	report("page tables after %u allocations: %ld KiB more", rounds, growth);
	expect(growth < 4096);
	post_write(&pair.active, local_all(&source), remote_all(&lasting), 2);
	await_pattern(lasting.data, 8, 1);
}

/*
 * The progress thread goes on with the copy, and on a busy machine can get ahead of the look. A
 * post that copied without a budget would never be seen to stop short.
 */
TEST_EACH(a_post_copies_only_the_start_of_a_long_write, 2)
{
	const size_t size = 8 * MIB, beyond_budget = 6 * MIB;
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.active.node, size, 1);
	struct buffer target = variant ? allocate(pair.passive.node, size)
				       : buffer_create(pair.passive.node, size);
	bool stopped_short = false;

	for (int tries = 0; tries < 100 && !stopped_short; tries++) {
		memset(target.data, GUARD_BYTE, size);
		post_write(&pair.active, local_all(&source), remote_all(&target), 1);
		DAPL_ONE_SIDED(stopped_short = target.data[beyond_budget] == GUARD_BYTE);
		expect_done(&pair.active, 1);
		await_pattern(target.data, size, 1);
	}
	expect(stopped_short);
}

/* The target has just polled, but cannot answer a request while this thread has the processor. */
TEST(a_target_that_polls_on_our_processor_is_read_directly)
{
	cpu_set_t one;

	unsetenv("DAPL_SOFT_SHM_WAY"); /* this is about the chooser */
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	expect_equal(sched_setaffinity(0, sizeof(one), &one), 0);

	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.passive.node, 64 * KIB, 1);
	struct buffer sink = buffer_create(pair.active.node, source.size);

	for (int round = 0; round < 10; round++) {
		memset(sink.data, GUARD_BYTE, sink.size);
		poll_steadily(pair.passive.recv_evd);
		post_read(&pair.active, local_all(&sink), remote_all(&source), 1);
		expect_pattern(sink.data, sink.size, 1);
		expect_done(&pair.active, 1);
	}
}
