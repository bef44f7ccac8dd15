/* SPDX-License-Identifier: BSD-2-Clause */
/* Uses the macros of the headers, which compile only when they are used. Built as C and as C++. */
#include <dat2/dat_ib_extensions.h>
#include <dat2/dat_registry.h>

static DAT_RETURN answer(DAT_IA_HANDLE ia, DAT_NAME_PTR name, DAT_BOOLEAN *related)
{
	*related = ia && !name ? DAT_TRUE : DAT_FALSE;
	return DAT_SUCCESS;
}

int main(void)
{
	static DAT_PROVIDER table;
	DAT_PROVIDER *object = &table;
	DAT_BOOLEAN related = DAT_FALSE;
	DAT_HANDLE none = DAT_HANDLE_NULL;
	DAT_CONTEXT context = { NULL };
	DAT_RETURN results[] = {
		dat_ib_post_fetch_and_add(none, 0, 0, context, 0, 0),
		dat_ib_post_cmp_and_swap(none, 0, 0, 0, context, 0, 0),
		dat_ib_post_rdma_write_immed(none, 0, 0, context, 0, 0, 0),
		dat_ib_post_send_ud(none, 0, 0, 0, context, 0),
		dat_ib_ud_cm_free(none, context),
		dat_ib_ud_ah_free(none, 0),
		dat_ib_query_counters(none, 0, 0, 0),
		dat_ib_print_counters(none, 0, 0),
		dat_ib_start_counter(none, 0),
		dat_ib_stop_counter(none, 0),
		dat_ib_close_query(none),
		dat_ib_collective_create_member(none, 0, 0, 0),
		dat_ib_collective_free_member(none, 0),
		dat_ib_collective_create_group(0, 0, 0, 0, 0, none, 0, context),
		dat_ib_collective_free_group(none),
		dat_ib_collective_set_clock(none, 0, context),
		dat_ib_collective_read_clock(none, 0),
		dat_ib_collective_barrier(none, context, 0),
		dat_ib_collective_broadcast(none, 0, 0, 0, context, 0),
		dat_ib_collective_scatter(none, 0, 0, 0, 0, 0, context, 0),
		dat_ib_collective_scatterv(none, 0, 0, 0, 0, 0, 0, context, 0),
		dat_ib_collective_gather(none, 0, 0, 0, 0, 0, context, 0),
		dat_ib_collective_gatherv(none, 0, 0, 0, 0, 0, 0, context, 0),
		dat_ib_collective_allgather(none, 0, 0, 0, 0, context, 0),
		dat_ib_collective_allgatherv(none, 0, 0, 0, 0, 0, context, 0),
		dat_ib_collective_alltoall(none, 0, 0, 0, 0, context, 0),
		dat_ib_collective_alltoallv(none, 0, 0, 0, 0, 0, 0, context, 0),
		dat_ib_collective_reduce(none, 0, 0, 0, 0, 0, 0, 0, context, 0),
		dat_ib_collective_allreduce(none, 0, 0, 0, 0, 0, 0, context, 0),
		dat_ib_collective_reduce_scatter(none, 0, 0, 0, 0, 0, 0, context, 0),
		dat_ib_collective_scan(none, 0, 0, 0, 0, 0, 0, context, 0),
		dat_cno_create(none, DAT_OS_WAIT_PROXY_AGENT_NULL, NULL),
		dat_ia_query(none, NULL, DAT_IA_FIELD_IA_MAX_DTO_PER_OP, NULL, 0, NULL),
	};

	for (size_t i = 0; i < sizeof(results) / sizeof(results[0]); i++)
		if (DAT_GET_TYPE(results[i]) != DAT_INVALID_HANDLE)
			return 1;

	table.ia_ha_related_func = answer;
	return DAT_IA_HA_RELATED(&object, NULL, &related) != DAT_SUCCESS || !related;
}
