/* SPDX-License-Identifier: BSD-2-Clause */
/* A second device, whose port goes down and which is then removed. */
#include "test/lab/lab.h"

#include <sys/wait.h>
#include <unistd.h>

TEST_GROUP("devices", "rxe");

static struct pair connect_on_new_device(void)
{
	struct pair pair;

	run_command("ip", "link", "add", "lab1", "up", "type", "dummy");
	run_command("ip", "address", "add", "10.78.0.2/24", "dev", "lab1");
	run_command("rdma", "link", "add", "rxe1", "type", "rxe", "netdev", "lab1");
	pair = pair_create_named("second");
	endpoints_connect(&pair.active, &pair.passive);
	return pair;
}

static void two_devices_work_at_once(const struct pair *second)
{
	struct pair first = pair_connect();

	ck_assert_str_eq(second->active.node->attr.adapter_name, "rxe1");
	expect_working(&first.active, &first.passive);
	expect_working(&second->active, &second->passive);
}

static void a_connection_outlives_an_outage(const struct pair *pair)
{
	DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
	DAT_IA_HANDLE ia;

	run_command("ip", "link", "set", "lab1", "down");
	expect_result(dat_ia_open("second", 8, &async_evd, &ia), DAT_INVALID_ADDRESS);
	run_command("ip", "link", "set", "lab1", "up");
	expect_no_event(pair->active.node->async_evd);
	expect_no_event(pair->active.connect_evd);
}

static void removal_breaks_everything(const struct pair *pair)
{
	struct buffer buffer = buffer_create(pair->active.node, 8);

	post_recv(&pair->active, local_all(&buffer), 1);
	/* It returns only when every process has closed the device. */
	start_arguments((const char *const[]){ "rdma", "link", "delete", "rxe1", NULL });
	expect_event(pair->active.node->async_evd, DAT_ASYNC_ERROR_IA_CATASTROPHIC);
	expect_connection_end(&pair->active);
	expect_completion(pair->active.recv_evd, 1, DAT_DTO_ERR_FLUSHED);
}

TEST(a_second_device_comes_and_goes)
{
	struct pair pair = connect_on_new_device();

	two_devices_work_at_once(&pair);
	a_connection_outlives_an_outage(&pair);
	removal_breaks_everything(&pair);
}
