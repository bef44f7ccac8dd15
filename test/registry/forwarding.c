/* SPDX-License-Identifier: BSD-2-Clause */
/* Handle checks and forwarding, against a provider that the test adds itself. */
#include "dat/private.h"
#include "test/api/harness/harness.h"

TEST_GROUP("forwarding", "registry");

#define REACHED 0x1234

enum takes { IA = 1, OBJECT = 2 };

/* Only the first argument matters here, so every call is made as if it had no other. */
typedef DAT_RETURN any_call(DAT_HANDLE handle);

#define CALL(name, takes)                                                               \
	{                                                                               \
		(void (*)(void)) dat_##name, offsetof(DAT_PROVIDER, name##_func), takes \
	}

static const struct call {
	void (*function)(void);
	size_t offset;
	int takes;
} calls[] = {
	CALL(ia_query, IA),
	CALL(pz_create, IA),
	CALL(lmr_create, IA),
	CALL(lmr_sync_rdma_read, IA),
	CALL(lmr_sync_rdma_write, IA),
	CALL(evd_create, IA),
	CALL(cno_create, IA),
	CALL(psp_create, IA),
	CALL(psp_create_any, IA),
	CALL(rsp_create, IA),
	CALL(ep_create, IA),
	CALL(ep_create_with_srq, IA),
	CALL(srq_create, IA),
	CALL(cno_fd_create, IA),
	CALL(csp_create, IA),
	CALL(set_consumer_context, IA | OBJECT),
	CALL(get_consumer_context, IA | OBJECT),
	CALL(get_handle_type, IA | OBJECT),
	CALL(pz_query, OBJECT),
	CALL(pz_free, OBJECT),
	CALL(lmr_query, OBJECT),
	CALL(lmr_free, OBJECT),
	CALL(rmr_create, OBJECT),
	CALL(rmr_bind, OBJECT),
	CALL(rmr_query, OBJECT),
	CALL(rmr_free, OBJECT),
	CALL(evd_dequeue, OBJECT),
	CALL(evd_wait, OBJECT),
	CALL(evd_post_se, OBJECT),
	CALL(evd_resize, OBJECT),
	CALL(evd_modify_cno, OBJECT),
	CALL(evd_enable, OBJECT),
	CALL(evd_disable, OBJECT),
	CALL(evd_set_unwaitable, OBJECT),
	CALL(evd_clear_unwaitable, OBJECT),
	CALL(evd_query, OBJECT),
	CALL(evd_free, OBJECT),
	CALL(cno_modify_agent, OBJECT),
	CALL(cno_wait, OBJECT),
	CALL(cno_query, OBJECT),
	CALL(cno_free, OBJECT),
	CALL(psp_query, OBJECT),
	CALL(psp_free, OBJECT),
	CALL(rsp_query, OBJECT),
	CALL(rsp_free, OBJECT),
	CALL(cr_query, OBJECT),
	CALL(cr_accept, OBJECT),
	CALL(cr_reject, OBJECT),
	CALL(cr_handoff, OBJECT),
	CALL(ep_connect, OBJECT),
	CALL(ep_dup_connect, OBJECT),
	CALL(ep_disconnect, OBJECT),
	CALL(ep_reset, OBJECT),
	CALL(ep_get_status, OBJECT),
	CALL(ep_recv_query, OBJECT),
	CALL(ep_set_watermark, OBJECT),
	CALL(ep_query, OBJECT),
	CALL(ep_modify, OBJECT),
	CALL(ep_free, OBJECT),
	CALL(ep_post_send, OBJECT),
	CALL(ep_post_recv, OBJECT),
	CALL(ep_post_rdma_read, OBJECT),
	CALL(ep_post_rdma_write, OBJECT),
	CALL(srq_post_recv, OBJECT),
	CALL(srq_resize, OBJECT),
	CALL(srq_set_lw, OBJECT),
	CALL(srq_query, OBJECT),
	CALL(srq_free, OBJECT),
	CALL(cno_trigger, OBJECT),
	CALL(csp_query, OBJECT),
	CALL(csp_free, OBJECT),
	CALL(ep_common_connect, OBJECT),
	CALL(rmr_create_for_ep, OBJECT),
	CALL(ep_post_send_with_invalidate, OBJECT),
	CALL(ep_post_rdma_read_to_rmr, OBJECT),
};

static DAT_PROVIDER table;
static const DAT_PROVIDER_INFO info = { "added", 2, 0, DAT_FALSE };
static DAT_HANDLE reached_with;

/* An IA, an object, and a slot that was never used. */
static struct slot {
	_Alignas(DATS_HANDLE_SLOT_SIZE) DAT_PROVIDER *table;
} arena[] = { { &table }, { &table }, { NULL } };

static DAT_RETURN open_ia(DAT_NAME_PTR name, DAT_COUNT qlen, DAT_EVD_HANDLE *evd, DAT_IA_HANDLE *ia)
{
	(void)name, (void)qlen, (void)evd;
	*ia = &arena[0];
	return DAT_SUCCESS;
}

static DAT_RETURN close_ia(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags)
{
	(void)ia, (void)flags;
	return DAT_SUCCESS;
}

static DAT_RETURN reach(DAT_HANDLE handle)
{
	reached_with = handle;
	return REACHED;
}

static DAT_IA_HANDLE add_and_open(bool with_arena)
{
	DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
	DAT_IA_HANDLE ia = DAT_HANDLE_NULL;

	table = (DAT_PROVIDER){ .ia_open_func = open_ia, .ia_close_func = close_ia };
	if (with_arena)
		expect_ok(dats_add_handle_arena(arena, sizeof(arena)));
	expect_ok(dat_registry_add_provider(&table, &info));
	expect_ok(dat_ia_open("added", 8, &evd, &ia));
	return ia;
}

static DAT_RETURN make(const struct call *call, DAT_HANDLE handle)
{
	return ((any_call *)call->function)(handle);
}

static void set_entry(const struct call *call, any_call *function)
{
	memcpy((char *)&table + call->offset, &function, sizeof(function));
}

TEST_EACH(each_call_reaches_its_own_entry, 2)
{
	DAT_IA_HANDLE ia = add_and_open(variant);

	for (const struct call *call = calls; call < calls + COUNT_OF(calls); call++) {
		expect_result(make(call, call->takes & IA ? ia : &arena[1]), DAT_NOT_IMPLEMENTED);
		set_entry(call, reach);
		if (call->takes & IA)
			expect(make(call, ia) == REACHED && reached_with == &arena[0]);
		else
			expect_result(make(call, ia), DAT_INVALID_HANDLE);
		if (call->takes & OBJECT)
			expect(make(call, &arena[1]) == REACHED && reached_with == &arena[1]);
		else
			expect_result(make(call, &arena[1]), DAT_INVALID_HANDLE);
		set_entry(call, NULL);
	}
}

static void expect_all_refuse(DAT_HANDLE handle)
{
	for (int i = 0; i < COUNT_OF(calls); i++)
		expect_result(make(&calls[i], handle), DAT_INVALID_HANDLE);
	expect_result(dat_ia_close(handle, DAT_CLOSE_ABRUPT_FLAG), DAT_INVALID_HANDLE);
	expect_result(dat_ib_print_counters(handle, 0, 0), DAT_INVALID_HANDLE);
}

TEST(a_handle_outside_the_arenas_is_never_read)
{
	DAT_PROVIDER *lookalike = &table;

	add_and_open(true);
	expect_all_refuse(DAT_HANDLE_NULL);
	expect_all_refuse((DAT_HANDLE)2);
	expect_all_refuse((DAT_HANDLE)0x10001);
	expect_all_refuse((DAT_HANDLE)UINTPTR_MAX);
	expect_all_refuse(&lookalike);
	expect_all_refuse((char *)&arena[1] + 1);
	expect_all_refuse(&arena[2]);
	expect_all_refuse(arena + COUNT_OF(arena));
}

TEST(foreign_handles_pass_only_while_a_foreign_ia_is_open)
{
	DAT_IA_HANDLE ia = add_and_open(false);

	expect_all_refuse(DAT_HANDLE_NULL);
	expect_all_refuse((DAT_HANDLE)2);
	expect_result(dat_pz_free(&arena[1]), DAT_NOT_IMPLEMENTED);
	expect_ok(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
	expect_all_refuse(ia);
	expect_all_refuse(&arena[1]);
}

static DAT_RETURN run_extension(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list args)
{
	expect_equal(op, DAT_IB_PRINT_COUNTERS_OP);
	expect_equal(va_arg(args, int), 7);
	return reach(handle);
}

TEST(an_extension_gets_its_arguments)
{
	DAT_IA_HANDLE ia = add_and_open(true);

	table.handle_extendedop_func = run_extension;
	expect(dat_ib_print_counters(ia, 7, 0) == REACHED && reached_with == &arena[0]);
	expect(dat_ib_print_counters(&arena[1], 7, 0) == REACHED && reached_with == &arena[1]);
}

TEST(a_provider_is_added_once_and_stays_while_it_is_in_use)
{
	DAT_IA_HANDLE ia = add_and_open(true);

	expect_result(dat_registry_add_provider(&table, &info), DAT_PROVIDER_ALREADY_REGISTERED);
	expect_result(dat_registry_add_provider(NULL, &info), DAT_INVALID_PARAMETER);
	expect_result(dat_registry_add_provider(&table, NULL), DAT_INVALID_PARAMETER);
	expect_result(dat_registry_remove_provider(&table, &info), DAT_PROVIDER_IN_USE);
	expect_ok(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
	expect_ok(dat_registry_remove_provider(&table, &info));
	expect_result(dat_registry_remove_provider(&table, &info), DAT_PROVIDER_NOT_FOUND);
}

TEST(every_return_code_has_a_name)
{
	const char *type, *subtype;

	for (DAT_RETURN code = DAT_SUCCESS; code <= DAT_COMM_NOT_SUPPORTED; code += DAT_ABORT)
		expect_ok(dat_strerror(code, &type, NULL));
	for (DAT_RETURN code = DAT_NO_SUBTYPE; code <= DAT_THREAD_SAFETY_NOT_FOUND; code++)
		expect_ok(dat_strerror(code, &type, &subtype));
	expect_ok(dat_strerror(0x800A0064, &type, &subtype));
	ck_assert_str_eq(type, "DAT_PROVIDER_NOT_FOUND");
	ck_assert_str_eq(subtype, "DAT_NAME_NOT_REGISTERED");
	expect_result(dat_strerror(0x8100FFFF, &type, &subtype), DAT_INVALID_PARAMETER);
	ck_assert_str_eq(type, "unknown");
	ck_assert_str_eq(subtype, "unknown");
}
