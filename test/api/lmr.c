/* SPDX-License-Identifier: BSD-2-Clause */
/* Registering memory, in each of its kinds. */
#include "harness/harness.h"

#include <sys/mman.h>
#include <unistd.h>

TEST_GROUP("lmr", "data");

static DAT_LMR_PARAM lmr_query(DAT_LMR_HANDLE lmr)
{
	DAT_LMR_PARAM param;

	expect_ok(dat_lmr_query(lmr, DAT_LMR_FIELD_ALL, &param));
	return param;
}

static DAT_RETURN try_create(const struct node *node, DAT_MEM_TYPE type,
			     DAT_REGION_DESCRIPTION region, DAT_VA_TYPE va_type,
			     struct buffer *buffer)
{
	return dat_lmr_create(node->ia, type, region, buffer->size, node->pz, DAT_MEM_PRIV_ALL_FLAG,
			      va_type, &buffer->lmr, &buffer->lmr_context, &buffer->rmr_context,
			      NULL, NULL);
}

/* The active side writes to the passive side's buffer, and reads it back. */
static void expect_reachable(const struct pair *pair, const struct buffer *target,
			     const uint8_t *memory)
{
	struct buffer source = buffer_create_filled(pair->active.node, target->size, 5);
	struct buffer sink = buffer_create(pair->active.node, target->size);

	post_write(&pair->active, local_all(&source), remote_all(target), 1);
	post_read(&pair->active, local_all(&sink), remote_all(target), 2);
	expect_done(&pair->active, 1);
	expect_done(&pair->active, 2);
	expect_pattern(memory, target->size, 5);
	expect_pattern(sink.data, sink.size, 5);
}

TEST(query_returns_what_was_registered)
{
	struct node *node = node_open();
	DAT_REGION_DESCRIPTION region = { .for_va = memory_create(8 * KIB) + 3 };
	struct buffer buffer;
	DAT_VLEN size;
	DAT_VADDR address;

	expect_ok(dat_lmr_create(node->ia, DAT_MEM_TYPE_VIRTUAL, region, 5000, node->pz,
				 DAT_MEM_PRIV_WRITE_FLAG, DAT_VA_TYPE_VA, &buffer.lmr,
				 &buffer.lmr_context, &buffer.rmr_context, &size, &address));
	expect(address <= (uintptr_t)region.for_va);
	expect(address + size >= (uintptr_t)region.for_va + 5000);

	DAT_LMR_PARAM param = lmr_query(buffer.lmr);

	expect_equal(param.ia_handle, node->ia);
	expect_equal(param.mem_type, DAT_MEM_TYPE_VIRTUAL);
	expect_equal(param.region_desc.for_va, region.for_va);
	expect_equal(param.length, 5000);
	expect_equal(param.pz_handle, node->pz);
	expect_equal(param.mem_priv & DAT_MEM_PRIV_WRITE_FLAG, DAT_MEM_PRIV_WRITE_FLAG);
	expect_equal(param.mem_priv & DAT_MEM_PRIV_REMOTE_READ_FLAG, 0);
	expect_equal(param.va_type, DAT_VA_TYPE_VA);
	expect_equal(param.lmr_context, buffer.lmr_context);
	expect_equal(param.rmr_context, buffer.rmr_context);
	expect_equal(param.registered_size, size);
	expect_equal(param.registered_address, address);
}

TEST(create_checks_its_arguments)
{
	struct node *node = node_open();
	DAT_REGION_DESCRIPTION region = { .for_va = memory_create(64) };
	struct buffer buffer = { .size = 64 };

	expect_result(try_create(node, (DAT_MEM_TYPE)9, region, DAT_VA_TYPE_VA, &buffer),
		      DAT_INVALID_PARAMETER);
	expect_result(try_create(node, DAT_MEM_TYPE_VIRTUAL, region, (DAT_VA_TYPE)9, &buffer),
		      DAT_INVALID_PARAMETER);
	expect_result(try_register(node, node->pz, region.for_va, 64, 0x4000, &buffer),
		      DAT_INVALID_PARAMETER);
	expect_result(dat_lmr_create(node->ia, DAT_MEM_TYPE_VIRTUAL, region, 64, node->pz, 0,
				     DAT_VA_TYPE_VA, NULL, &buffer.lmr_context, NULL, NULL, NULL),
		      DAT_INVALID_PARAMETER);
	expect_result(try_register(node, node->pz, region.for_va, 0, 0, &buffer), DAT_LENGTH_ERROR);
	expect_result(try_register(node, node->pz, NULL, 0, 0, &buffer), DAT_LENGTH_ERROR);
}

TEST(memory_must_be_mapped_and_allow_the_rights)
{
	struct node *node = node_open();
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	uint8_t *pages = memory_create(5 * page);
	const DAT_MEM_PRIV_FLAGS read = DAT_MEM_PRIV_READ_FLAG;
	struct buffer buffer;

	expect_equal(mprotect(pages + page, page, PROT_READ), 0);
	expect_equal(mprotect(pages + 4 * page, page, PROT_NONE), 0);
	expect_ok(try_register(node, node->pz, pages, 3 * page, read, &buffer));
	expect_ok(try_register(node, node->pz, pages, page, DAT_MEM_PRIV_ALL_FLAG, &buffer));
	expect(try_register(node, node->pz, pages, page + 1, DAT_MEM_PRIV_LOCAL_WRITE_FLAG,
			    &buffer));
	expect(try_register(node, node->pz, pages, 3 * page, DAT_MEM_PRIV_ALL_FLAG, &buffer));
	/* The kernel pins pages for a device to read even if the process cannot. */
	if (node_can(node, DAT_DAPL_ATTR_OWN_CHECKS))
		expect(try_register(node, node->pz, pages + 3 * page, page + 1, read, &buffer));
	expect(try_register(node, node->pz, NULL, 64, read, &buffer));
	expect(try_register(node, node->pz, (void *)(UINTPTR_MAX - 31), 64, read, &buffer));
	expect_equal(munmap(pages + 3 * page, page), 0);
	expect(try_register(node, node->pz, pages + 2 * page, page + 1, read, &buffer));
}

TEST(an_lmr_made_from_an_lmr_has_its_own_rights_and_life)
{
	struct pair pair = pair_connect();
	struct node *node = pair.passive.node;
	struct buffer parent = buffer_register(node, pz_create(node), memory_create(100 * KIB),
					       100 * KIB, DAT_MEM_PRIV_LOCAL_READ_FLAG);
	struct buffer child = parent;

	require_that(node->provider.lmr_mem_types_supported & DAT_MEM_TYPE_LMR, "DAT_MEM_TYPE_LMR");
	/* The length is the parent's. */
	child.size = 0;
	expect_ok(try_create(node, DAT_MEM_TYPE_LMR,
			     (DAT_REGION_DESCRIPTION){ .for_lmr_handle = parent.lmr },
			     DAT_VA_TYPE_VA, &child));
	child.size = parent.size;
	expect_equal(lmr_query(child.lmr).mem_type, DAT_MEM_TYPE_LMR);
	expect_equal(lmr_query(child.lmr).length, parent.size);
	expect_ok(dat_lmr_free(parent.lmr));
	expect_reachable(&pair, &child, child.data);
}

TEST(a_write_to_shared_virtual_memory_reaches_every_mapping)
{
	struct pair pair = pair_connect();
	struct node *node = pair.passive.node;
	struct buffer buffer = { .size = 64 * KIB };
	char id[DAT_LMR_COOKIE_SIZE] = "a region";

	require_that(node->provider.lmr_mem_types_supported & DAT_MEM_TYPE_SHARED_VIRTUAL,
		     "DAT_MEM_TYPE_SHARED_VIRTUAL");

	int file = memfd_create("shared", MFD_CLOEXEC);

	expect(file >= 0 && ftruncate(file, (off_t)buffer.size) == 0);
	buffer.data = mmap(NULL, buffer.size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

	uint8_t *alias = mmap(NULL, buffer.size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

	expect(buffer.data != MAP_FAILED && alias != MAP_FAILED);
	close(file);
	expect_ok(try_create(node, DAT_MEM_TYPE_SHARED_VIRTUAL,
			     (DAT_REGION_DESCRIPTION){ .for_shared_memory = { buffer.data, &id } },
			     DAT_VA_TYPE_VA, &buffer));
	expect_equal(lmr_query(buffer.lmr).mem_type, DAT_MEM_TYPE_SHARED_VIRTUAL);
	expect_reachable(&pair, &buffer, alias);
}

TEST_EACH(a_zero_based_lmr_is_addressed_by_offset, 2)
{
	struct pair pair = pair_connect();
	struct buffer buffer = { .size = variant ? 300 * KIB : 40 };
	uint8_t *memory = memory_create(buffer.size + 8);
	struct buffer sink = buffer_create(pair.active.node, 8);

	require_that(pair.passive.node->attr.zb_supported, "zero-based addresses");
	expect_ok(try_create(pair.passive.node, DAT_MEM_TYPE_VIRTUAL,
			     (DAT_REGION_DESCRIPTION){ .for_va = memory }, DAT_VA_TYPE_ZB,
			     &buffer));
	expect_equal(lmr_query(buffer.lmr).va_type, DAT_VA_TYPE_ZB);
	expect_reachable(&pair, &buffer, memory);

	post_recv(&pair.active, local_all(&sink), 1);
	post_send(&pair.passive, local_part(&buffer, 16, 8), 2);
	expect_received(&pair.active, 1, 8);
	expect_pattern(sink.data, 8, 5 + 16);

	post_write(&pair.active, local_all(&sink), remote_part(&buffer, buffer.size - 7, 8), 3);
	expect_refusal(&pair.active, &pair.passive, 3);
	expect_untouched(memory + buffer.size, 8);
}

TEST(the_sync_calls_check_their_segments)
{
	struct node *node = node_open();
	struct buffer first = buffer_create(node, 64);
	struct buffer second =
		buffer_register(node, pz_create(node), first.data, 32, DAT_MEM_PRIV_ALL_FLAG);
	DAT_LMR_TRIPLET segments[] = { local_all(&first), local_all(&second),
				       local_part(&second, 1, 32) };

	expect_ok(dat_lmr_sync_rdma_read(node->ia, segments, 2));
	expect_ok(dat_lmr_sync_rdma_write(node->ia, segments, 2));
	expect_result(dat_lmr_sync_rdma_read(node->ia, segments, 3), DAT_INVALID_PARAMETER);
	expect_result(dat_lmr_sync_rdma_write(node->ia, segments, 3), DAT_INVALID_PARAMETER);
	expect_result(dat_lmr_sync_rdma_write(node->ia, NULL, 1), DAT_INVALID_PARAMETER);
	expect_ok(dat_lmr_free(second.lmr));
	expect_result(dat_lmr_sync_rdma_read(node->ia, segments, 2), DAT_INVALID_PARAMETER);
}

static struct buffer allocate(const struct node *node, size_t size, DAT_MEM_PRIV_FLAGS privileges)
{
	struct buffer buffer = { .size = size };
	void *memory = NULL;

	expect_ok(dat_dapl_lmr_alloc(node->pz, size, privileges, &memory, &buffer.lmr,
				     &buffer.lmr_context, &buffer.rmr_context));
	expect(memory);
	buffer.data = memory;
	return buffer;
}

TEST(allocated_memory_is_zeroed_and_goes_with_its_lmr)
{
	struct node *node = node_open();
	struct buffer buffer = allocate(node, 5000, DAT_MEM_PRIV_ALL_FLAG);
	static const uint8_t zeros[5000];
	unsigned char resident;
	DAT_LMR_HANDLE lmr;
	void *memory;

	expect_equal((uintptr_t)buffer.data % (size_t)sysconf(_SC_PAGESIZE), 0);
	expect(memcmp(buffer.data, zeros, sizeof(zeros)) == 0);
	expect_ok(dat_lmr_free(buffer.lmr));
	expect_equal(mincore(buffer.data, 1, &resident), -1);

	expect_ok(dat_dapl_lmr_alloc(node->pz, 1, 0, &memory, &lmr, NULL, NULL));
	expect_result(dat_dapl_lmr_alloc(node->pz, 0, 0, &memory, &lmr, NULL, NULL),
		      DAT_LENGTH_ERROR);
	expect_result(dat_dapl_lmr_alloc(node->pz, 1, 0, NULL, &lmr, NULL, NULL),
		      DAT_INVALID_PARAMETER);
	expect_result(dat_dapl_lmr_alloc(node->pz, 1, 0, &memory, NULL, NULL, NULL),
		      DAT_INVALID_PARAMETER);
}

TEST(allocated_memory_serves_another_process)
{
	struct session session = session_start(2 * MIB);
	const struct endpoint *endpoint = &session.endpoint;
	struct buffer target;

	if (session.in_peer) {
		target = allocate(session.node, MIB, DAT_MEM_PRIV_ALL_FLAG);
		peer_tell(&session.peer, &target, sizeof(target));
		await_pattern(target.data + 1, MIB - 1, MIB - 1);
		expect_equal(target.data[0], 0);
		session_finish(&session);
	}

	struct buffer sink = allocate(session.node, MIB, DAT_MEM_PRIV_ALL_FLAG);

	pattern_fill(session.local.data, session.local.size, 0);
	peer_hear(&session.peer, &target, sizeof(target));
	for (size_t size = 1; size < MIB; size = 2 * size + 1) {
		post_write(endpoint, local_part(&session.local, size, size),
			   remote_part(&target, 1, size), 1);
		post_read(endpoint, local_part(&sink, 0, size), remote_part(&target, 1, size), 2);
		expect_done(endpoint, 1);
		expect_done(endpoint, 2);
		expect_pattern(sink.data, size, size);
	}
	session_finish(&session);
}

enum misuse { AFTER_FREE, WITHOUT_RIGHT, PAST_END, MISUSES };

/* A peer that has mapped the memory by reading it is still held to the key. */
TEST_EACH(allocated_memory_is_protected_like_any_other, MISUSES)
{
	struct pair pair = pair_connect();
	struct buffer near = buffer_create(pair.active.node, 16);
	struct buffer target =
		allocate(pair.passive.node, 100,
			 variant == WITHOUT_RIGHT ? DAT_MEM_PRIV_READ_FLAG : DAT_MEM_PRIV_ALL_FLAG);

	for (int i = 0; i < 4; i++) {
		post_read(&pair.active, local_part(&near, 0, 8), remote_part(&target, 0, 8), 1);
		expect_done(&pair.active, 1);
		settle(&pair.passive, &pair.active);
	}
	if (variant == AFTER_FREE)
		expect_ok(dat_lmr_free(target.lmr));
	post_write(&pair.active, local_part(&near, 8, 8),
		   remote_part(&target, variant == PAST_END ? 93 : 92, 8), 2);
	expect_refusal(&pair.active, &pair.passive, 2);
	if (variant != AFTER_FREE)
		expect_equal(target.data[99] | target.data[100], 0);
}
