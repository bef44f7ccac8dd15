/* SPDX-License-Identifier: BSD-2-Clause */
/* Functional cases that query objects. */
#include "test/dapltest/functional.h"

#include <string.h>

static bool create_cno(struct fixture *fixture, DAT_CNO_HANDLE *cno)
{
	return optional_ok(
		fixture, dat_cno_create(fixture->set.adapter.ia, DAT_OS_WAIT_PROXY_AGENT_NULL, cno),
		"dat_cno_create");
}

static bool create_psp(struct fixture *fixture, DAT_CONN_QUAL *qualifier, DAT_PSP_HANDLE *psp)
{
	return DAT_CALL(dat_psp_create_any, fixture->set.adapter.ia, qualifier,
			fixture->set.request_evd, DAT_PSP_CONSUMER_FLAG, psp);
}

static bool query_ia(struct fixture *fixture)
{
	DAT_PROVIDER_ATTR provider = { 0 };
	DAT_EVD_HANDLE async_evd;
	DAT_IA_ATTR ia;

	return DAT_CALL(dat_ia_query, fixture->set.adapter.ia, &async_evd, DAT_IA_FIELD_ALL, &ia,
			DAT_PROVIDER_FIELD_ALL, &provider) &&
	       EXPECT(async_evd != DAT_HANDLE_NULL) && EXPECT(ia.ia_address_ptr != NULL) &&
	       EXPECT(ia.max_eps > 0) && EXPECT(provider.dapl_version_major == DAT_VERSION_MAJOR);
}

static bool query_cno(struct fixture *fixture)
{
	DAT_CNO_PARAM param = { 0 };
	DAT_CNO_HANDLE cno;

	return create_cno(fixture, &cno) &&
	       DAT_CALL(dat_cno_query, cno, DAT_CNO_FIELD_ALL, &param) &&
	       EXPECT(param.ia_handle != DAT_HANDLE_NULL);
}

static bool query_evd(struct fixture *fixture)
{
	DAT_EVD_PARAM param;

	return DAT_CALL(dat_evd_query, fixture->set.dto_evd, DAT_EVD_FIELD_ALL, &param) &&
	       EXPECT(param.evd_qlen >= SET_EVD_LENGTH) &&
	       EXPECT(param.evd_flags == DAT_EVD_DTO_FLAG);
}

static bool query_psp(struct fixture *fixture)
{
	DAT_CONN_QUAL qualifier;
	DAT_PSP_HANDLE psp;
	DAT_PSP_PARAM param;

	return create_psp(fixture, &qualifier, &psp) &&
	       DAT_CALL(dat_psp_query, psp, DAT_PSP_FIELD_ALL, &param) &&
	       EXPECT(param.conn_qual == qualifier) &&
	       EXPECT(param.evd_handle == fixture->set.request_evd);
}

static bool query_rsp(struct fixture *fixture)
{
	struct object_set *set = &fixture->set;
	DAT_RSP_HANDLE rsp = DAT_HANDLE_NULL;
	DAT_CONN_QUAL qualifier;
	DAT_RSP_PARAM param;

	return optional_ok(
		       fixture,
		       rsp_create_any(set->adapter.ia, &qualifier, set->ep, set->request_evd, &rsp),
		       "dat_rsp_create") &&
	       DAT_CALL(dat_rsp_query, rsp, DAT_RSP_FIELD_ALL, &param) &&
	       EXPECT(param.conn_qual == qualifier) && EXPECT(param.ep_handle == set->ep);
}

static bool query_cr(struct fixture *fixture)
{
	struct object_set *set = &fixture->set;
	struct listener listener = { .evd = set->request_evd };
	uint32_t timeout_ms = fixture->options->timeout_ms;
	char data[] = "private data";
	DAT_CR_HANDLE request;
	DAT_CR_PARAM param;
	DAT_EVENT event;

	return create_psp(fixture, &listener.qualifier, &listener.psp) &&
	       DAT_CALL(dat_ep_connect, set->ep, &set->adapter.address.any, listener.qualifier,
			dat_timeout(timeout_ms), sizeof(data), data, DAT_QOS_BEST_EFFORT,
			DAT_CONNECT_DEFAULT_FLAG) &&
	       listener_wait(&listener, timeout_ms, &request) &&
	       DAT_CALL(dat_cr_query, request, DAT_CR_FIELD_ALL, &param) &&
	       EXPECT(param.private_data_size >= (DAT_COUNT)sizeof(data)) &&
	       EXPECT(memcmp(param.private_data, data, sizeof(data)) == 0) &&
	       DAT_CALL(dat_cr_reject, request, 0, NULL) &&
	       event_wait(set->connection_evd, timeout_ms, "rejection", &event) &&
	       EXPECT(event.event_number == DAT_CONNECTION_EVENT_PEER_REJECTED);
}

static bool query_ep(struct fixture *fixture)
{
	struct object_set *set = &fixture->set;
	DAT_EP_PARAM param;

	return DAT_CALL(dat_ep_query, set->ep, DAT_EP_FIELD_ALL, &param) &&
	       EXPECT(param.ep_state == DAT_EP_STATE_UNCONNECTED) &&
	       EXPECT(param.pz_handle == set->pz) && EXPECT(param.recv_evd_handle == set->dto_evd);
}

static bool query_pz(struct fixture *fixture)
{
	DAT_PZ_PARAM param = { 0 };

	return DAT_CALL(dat_pz_query, fixture->set.pz, DAT_PZ_FIELD_ALL, &param) &&
	       EXPECT(param.ia_handle != DAT_HANDLE_NULL);
}

static bool query_lmr(struct fixture *fixture)
{
	struct object_set *set = &fixture->set;
	DAT_LMR_PARAM param;

	return DAT_CALL(dat_lmr_query, set->lmr, DAT_LMR_FIELD_ALL, &param) &&
	       EXPECT(param.length == sizeof(set->buffer)) && EXPECT(param.pz_handle == set->pz) &&
	       EXPECT(param.lmr_context == set->triplet.lmr_context);
}

static bool query_rmr(struct fixture *fixture)
{
	DAT_RMR_HANDLE rmr;
	DAT_RMR_PARAM param;

	return optional_ok(fixture, dat_rmr_create(fixture->set.pz, &rmr), "dat_rmr_create") &&
	       DAT_CALL(dat_rmr_query, rmr, DAT_RMR_FIELD_ALL, &param) &&
	       EXPECT(param.pz_handle == fixture->set.pz);
}

static bool query_ia_into_null(struct fixture *fixture)
{
	DAT_EVD_HANDLE async_evd;

	return EXPECT_ERROR(DAT_INVALID_PARAMETER, dat_ia_query, fixture->set.adapter.ia,
			    &async_evd, DAT_IA_FIELD_ALL, NULL, DAT_PROVIDER_FIELD_ALL, NULL);
}

static bool query_null_ia(struct fixture *fixture)
{
	DAT_EVD_HANDLE async_evd;
	DAT_IA_ATTR ia;

	(void)fixture;
	return EXPECT_ERROR(DAT_INVALID_HANDLE, dat_ia_query, DAT_HANDLE_NULL, &async_evd,
			    DAT_IA_FIELD_ALL, &ia, DAT_PROVIDER_FIELD_NONE, NULL);
}

static bool query_cno_into_null(struct fixture *fixture)
{
	DAT_CNO_HANDLE cno;

	return create_cno(fixture, &cno) &&
	       EXPECT_ERROR(DAT_INVALID_PARAMETER, dat_cno_query, cno, DAT_CNO_FIELD_ALL, NULL);
}

static bool query_pz_as_cno(struct fixture *fixture)
{
	DAT_CNO_PARAM param;

	return EXPECT_ERROR(DAT_INVALID_HANDLE, dat_cno_query, fixture->set.pz, DAT_CNO_FIELD_ALL,
			    &param);
}

static bool query_evd_into_null(struct fixture *fixture)
{
	return EXPECT_ERROR(DAT_INVALID_PARAMETER, dat_evd_query, fixture->set.dto_evd,
			    DAT_EVD_FIELD_ALL, NULL);
}

static bool query_pz_as_evd(struct fixture *fixture)
{
	DAT_EVD_PARAM param;

	return EXPECT_ERROR(DAT_INVALID_HANDLE, dat_evd_query, fixture->set.pz, DAT_EVD_FIELD_ALL,
			    &param);
}

static bool query_psp_into_null(struct fixture *fixture)
{
	DAT_CONN_QUAL qualifier;
	DAT_PSP_HANDLE psp;

	return create_psp(fixture, &qualifier, &psp) &&
	       EXPECT_ERROR(DAT_INVALID_PARAMETER, dat_psp_query, psp, DAT_PSP_FIELD_ALL, NULL);
}

static bool query_pz_as_psp(struct fixture *fixture)
{
	DAT_PSP_PARAM param;

	return EXPECT_ERROR(DAT_INVALID_HANDLE, dat_psp_query, fixture->set.pz, DAT_PSP_FIELD_ALL,
			    &param);
}

const struct test_case queryinfo_cases[] = {
	{ "an IA describes itself", query_ia },
	{ "a CNO describes itself", query_cno },
	{ "an EVD describes itself", query_evd },
	{ "a PSP describes itself", query_psp },
	{ "an RSP describes itself", query_rsp },
	{ "a CR describes itself", query_cr },
	{ "an EP describes itself", query_ep },
	{ "a PZ describes itself", query_pz },
	{ "an LMR describes itself", query_lmr },
	{ "an RMR describes itself", query_rmr },
	{ "dat_ia_query refuses a null result", query_ia_into_null },
	{ "dat_ia_query refuses a null handle", query_null_ia },
	{ "dat_cno_query refuses a null result", query_cno_into_null },
	{ "dat_cno_query refuses another kind of handle", query_pz_as_cno },
	{ "dat_evd_query refuses a null result", query_evd_into_null },
	{ "dat_evd_query refuses another kind of handle", query_pz_as_evd },
	{ "dat_psp_query refuses a null result", query_psp_into_null },
	{ "dat_psp_query refuses another kind of handle", query_pz_as_psp },
	{ 0 },
};
