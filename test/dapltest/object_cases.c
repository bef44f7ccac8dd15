/* SPDX-License-Identifier: BSD-2-Clause */
/* Functional cases that create and free objects, and that wait on an empty EVD. */
#include "test/dapltest/functional.h"

#include <stdlib.h>

#define LARGE_REGION (1 << 20)
#define WAIT_MS 100

static bool ia_opens_and_closes(struct fixture *fixture)
{
	struct adapter adapter;
	bool ok = adapter_open(&adapter, fixture->options->ia_name, DAT_QOS_BEST_EFFORT);

	return adapter_close(&adapter) && ok;
}

static bool unknown_ia_is_refused(struct fixture *fixture)
{
	DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
	char name[] = "no such adapter";
	DAT_IA_HANDLE ia;

	(void)fixture;
	return EXPECT_ERROR(DAT_PROVIDER_NOT_FOUND, dat_ia_open, name, ASYNC_EVD_LENGTH, &async_evd,
			    &ia);
}

static bool null_ia_is_refused(struct fixture *fixture)
{
	(void)fixture;
	return EXPECT_ERROR(DAT_INVALID_HANDLE, dat_ia_close, DAT_HANDLE_NULL,
			    DAT_CLOSE_ABRUPT_FLAG);
}

static bool busy_ia_closes_abruptly(struct fixture *fixture)
{
	return EXPECT_ERROR(DAT_INVALID_STATE, dat_ia_close, fixture->set.adapter.ia,
			    DAT_CLOSE_GRACEFUL_FLAG) &&
	       object_set_close(&fixture->set);
}

const struct test_case hwconn_cases[] = {
	{ "an IA opens and closes", ia_opens_and_closes },
	{ "an unknown name does not open", unknown_ia_is_refused },
	{ "a null IA does not close", null_ia_is_refused },
	{ "an IA with objects closes only abruptly", busy_ia_closes_abruptly },
	{ 0 },
};

static bool ep_is_created_and_freed(struct fixture *fixture)
{
	DAT_EP_HANDLE ep;

	return DAT_CALL(set_create_ep, &fixture->set, fixture->set.pz, &ep) &&
	       DAT_CALL(dat_ep_free, ep);
}

static bool ep_needs_a_zone(struct fixture *fixture)
{
	DAT_EP_HANDLE ep;

	/* A freed zone would be undefined behaviour on most providers. An EVD is just as wrong. */
	return EXPECT_ERROR(DAT_INVALID_HANDLE, set_create_ep, &fixture->set, fixture->set.dto_evd,
			    &ep);
}

static bool ep_with_receive_is_freed(struct fixture *fixture)
{
	struct object_set *set = &fixture->set;

	return DAT_CALL(set_post_receive, set, set->ep) && DAT_CALL(dat_ep_free, set->ep);
}

const struct test_case endpoint_cases[] = {
	{ "an EP is created and freed", ep_is_created_and_freed },
	{ "an EP needs a valid PZ", ep_needs_a_zone },
	{ "an EP with a posted receive is freed", ep_with_receive_is_freed },
	{ 0 },
};

static bool pz_is_created_and_freed(struct fixture *fixture)
{
	DAT_PZ_HANDLE pz;

	return DAT_CALL(dat_pz_create, fixture->set.adapter.ia, &pz) && DAT_CALL(dat_pz_free, pz);
}

static bool ep_holds_its_zone(struct fixture *fixture)
{
	struct object_set *set = &fixture->set;

	return DAT_CALL(dat_lmr_free, set->lmr) &&
	       EXPECT_ERROR(DAT_INVALID_STATE, dat_pz_free, set->pz) &&
	       DAT_CALL(dat_ep_free, set->ep) && DAT_CALL(dat_pz_free, set->pz);
}

static bool lmr_holds_its_zone(struct fixture *fixture)
{
	struct object_set *set = &fixture->set;

	return DAT_CALL(dat_ep_free, set->ep) &&
	       EXPECT_ERROR(DAT_INVALID_STATE, dat_pz_free, set->pz) &&
	       DAT_CALL(dat_lmr_free, set->lmr) && DAT_CALL(dat_pz_free, set->pz);
}

const struct test_case pz_cases[] = {
	{ "a PZ is created and freed", pz_is_created_and_freed },
	{ "a PZ outlives its EPs", ep_holds_its_zone },
	{ "a PZ outlives its LMRs", lmr_holds_its_zone },
	{ 0 },
};

static bool registers(struct fixture *fixture, size_t size)
{
	void *memory = calloc(1, size);
	DAT_LMR_HANDLE lmr;

	if (!memory)
		return fail("out of memory");

	bool ok = DAT_CALL(set_create_lmr, &fixture->set, fixture->set.pz, memory, size, &lmr,
			   NULL) &&
		  DAT_CALL(dat_lmr_free, lmr);

	free(memory);
	return ok;
}

static bool page_registers(struct fixture *fixture)
{
	return registers(fixture, SET_BUFFER_SIZE);
}

static bool large_region_registers(struct fixture *fixture)
{
	return registers(fixture, LARGE_REGION);
}

static bool empty_region_is_refused(struct fixture *fixture)
{
	struct object_set *set = &fixture->set;
	DAT_LMR_HANDLE lmr;

	return EXPECT_ERROR(DAT_LENGTH_ERROR, set_create_lmr, set, set->pz, set->buffer, 0, &lmr,
			    NULL);
}

static bool lmr_needs_a_zone(struct fixture *fixture)
{
	struct object_set *set = &fixture->set;
	DAT_LMR_HANDLE lmr;

	return EXPECT_ERROR(DAT_INVALID_HANDLE, set_create_lmr, set, DAT_HANDLE_NULL, set->buffer,
			    sizeof(set->buffer), &lmr, NULL);
}

static bool null_lmr_is_refused(struct fixture *fixture)
{
	(void)fixture;
	return EXPECT_ERROR(DAT_INVALID_HANDLE, dat_lmr_free, DAT_HANDLE_NULL);
}

const struct test_case mem_cases[] = {
	{ "4 KiB are registered and freed", page_registers },
	{ "1 MiB is registered and freed", large_region_registers },
	{ "0 bytes are not registered", empty_region_is_refused },
	{ "an LMR needs a PZ", lmr_needs_a_zone },
	{ "a null LMR is not freed", null_lmr_is_refused },
	{ 0 },
};

static bool times_out(struct fixture *fixture, uint32_t ms)
{
	uint64_t start = now_ns();
	DAT_EVENT event;
	DAT_COUNT more;

	/* A provider may round the time down to milliseconds. */
	return EXPECT_ERROR(DAT_TIMEOUT_EXPIRED, dat_evd_wait, fixture->set.connection_evd,
			    ms * 1000, 1, &event, &more) &&
	       (now_ns() - start + NS_PER_MS >= ms * NS_PER_MS || fail("the wait ended early"));
}

static bool wait_lasts_its_time(struct fixture *fixture)
{
	return times_out(fixture, WAIT_MS);
}

static bool zero_wait_returns(struct fixture *fixture)
{
	return times_out(fixture, 0);
}

const struct test_case connmgt_cases[] = {
	{ "a wait on an empty EVD lasts its time-out", wait_lasts_its_time },
	{ "a wait with a time-out of 0 returns", zero_wait_returns },
	{ 0 },
};
