/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The library leaves no processor state that slows the program's own code.
 *
 * ISA-L leaves the upper halves of the vector registers in use only where there is AVX-512. So
 * that the test can fail elsewhere too, this file stands in front of its CRCs and does the same.
 */
#include "harness/harness.h"

#ifdef __x86_64__
#include <dlfcn.h>

TEST_GROUP("registers", "");

#define EXPORTED __attribute__((visibility("default")))

EXPORTED unsigned int crc32_iscsi(unsigned char *bytes, int size, unsigned int crc);
EXPORTED uint32_t crc32_gzip_refl(uint32_t crc, const unsigned char *bytes, uint64_t size);

static pthread_once_t isal_once = PTHREAD_ONCE_INIT;
static unsigned int (*isal_iscsi)(unsigned char *, int, unsigned int);
static uint32_t (*isal_gzip)(uint32_t, const unsigned char *, uint64_t);
static atomic_bool imitating;
static atomic_uint crcs;

static void find_isal(void)
{
	void *isal = dlopen("libisal.so.2", RTLD_NOW | RTLD_NOLOAD);

	expect(isal);
	*(void **)&isal_iscsi = dlsym(isal, "crc32_iscsi");
	*(void **)&isal_gzip = dlsym(isal, "crc32_gzip_refl");
}

static uint32_t leave_as_with_avx512(uint32_t crc)
{
	if (imitating) {
		crcs++;
		__asm__ volatile("vcmptrueps %%ymm15, %%ymm15, %%ymm15" : : : "xmm15");
	}
	return crc;
}

unsigned int crc32_iscsi(unsigned char *bytes, int size, unsigned int crc)
{
	pthread_once(&isal_once, find_isal);
	return leave_as_with_avx512(isal_iscsi(bytes, size, crc));
}

uint32_t crc32_gzip_refl(uint32_t crc, const unsigned char *bytes, uint64_t size)
{
	pthread_once(&isal_once, find_isal);
	return leave_as_with_avx512(isal_gzip(crc, bytes, size));
}

/* XINUSE would say the same, but may also report a register that is clear. */
static bool upper_halves_are_clear(void)
{
	uint64_t halves[16][2], any = 0;

	__asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
			 "vextractf128 $1, %%ymm\\n, 16*\\n(%1)\n"
			 ".endr"
			 : "=m"(halves)
			 : "r"(halves));
	for (int i = 0; i < COUNT_OF(halves); i++)
		any |= halves[i][0] | halves[i][1];
	return !any;
}

static void poll_and_check(DAT_EVD_HANDLE evd)
{
	DAT_EVENT event = poll_event(evd);

	expect(upper_halves_are_clear());
	expect_equal(event.event_data.dto_completion_event_data.status, DAT_DTO_SUCCESS);
}

TEST_EACH(vector_registers_are_left_clear, OPERATIONS)
{
	struct pair pair;
	struct buffer near, far;

	require_that(__builtin_cpu_supports("avx"), "AVX");
	imitating = true;
	pair = pair_connect();
	near = buffer_create_filled(pair.active.node, 64 * KIB, 0);
	far = buffer_create(pair.passive.node, near.size);
	for (size_t size = 1; size <= near.size; size *= 4) {
		if (variant == OP_SEND)
			post_recv(&pair.passive, local_all(&far), 1);
		expect_ok(try_post(&pair.active, (enum operation)variant,
				   local_part(&near, 0, size), remote_part(&far, 0, size), 2));
		expect(upper_halves_are_clear());
		if (variant == OP_SEND)
			poll_and_check(pair.passive.recv_evd);
		poll_and_check(pair.active.request_evd);
	}
	if (pair.active.link && strcmp(pair.active.link, "roce") == 0)
		expect(crcs > 0);
}
#endif
