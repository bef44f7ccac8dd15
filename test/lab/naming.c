/* SPDX-License-Identifier: BSD-2-Clause */
/* What ia_params can name, and what an open says when it names nothing usable. */
#include "test/lab/lab.h"

#include <arpa/inet.h>

TEST_GROUP("naming", "");

static struct pair connect_named(char *name)
{
	struct pair pair = pair_create_named(name);

	endpoints_connect(&pair.active, &pair.passive);
	expect_working(&pair.active, &pair.passive);
	return pair;
}

static char *const names[] = { "lab",	 "by-address", "by-host",   "by-device",
			       "by-any", "auto",       "absent-scm" };

TEST_EACH(each_kind_of_name_finds_the_device, COUNT_OF(names))
{
	const struct node *node = connect_named(names[variant]).active.node;
	const struct sockaddr_in *address = (const struct sockaddr_in *)&node->address;

	ck_assert_str_eq(node->attr.adapter_name, lab_variable("LAB_DEVICE"));
	expect_equal(address->sin_family, AF_INET);
	expect_equal(address->sin_addr.s_addr, inet_addr(lab_variable("LAB_GUEST_ADDR")));
}

TEST(an_ipv6_address_serves)
{
	expect_equal(connect_named("by-ipv6").active.node->address.ss_family, AF_INET6);
}

static const struct {
	char *name;
	const char *cause;
} bad_names[] = {
	{ "no-such-port", "has no port 2 that is active" },
	{ "no-rdma", "no RDMA device serves 127.0.0.1" },
	{ "no-such-netdev", "no such network interface" },
};

TEST_EACH(a_failed_open_names_its_cause, COUNT_OF(bad_names))
{
	DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
	DAT_IA_HANDLE ia;

	capture_log();
	expect_result(dat_ia_open(bad_names[variant].name, 8, &async_evd, &ia),
		      DAT_INVALID_ADDRESS);
	expect_logged(bad_names[variant].cause);
}
