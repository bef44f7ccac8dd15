/* SPDX-License-Identifier: BSD-2-Clause */
/* What ia_params can name, and what an open says when it names nothing usable. */
#include "test/lab/lab.h"

#include <arpa/inet.h>

TEST_GROUP("naming", "");

static const struct test_group on_rxe = { "naming on rxe", "rxe" };
static const struct test_group on_siw = { "naming on siw", "siw" };

static void expect_finds_the_device(char *name, const char *manager)
{
	const struct node *node = connect_named(name).active.node;
	const struct sockaddr_in *address = (const struct sockaddr_in *)&node->address;

	ck_assert_str_eq(node->attr.adapter_name, lab_variable("LAB_DEVICE"));
	ck_assert_pstr_eq(node_attribute(node, "DAPL_CONNECTION_MANAGER"), manager);
	expect_equal(address->sin_family, AF_INET);
	expect_equal(address->sin_addr.s_addr, inet_addr(lab_variable("LAB_GUEST_ADDR")));
}

static char *const names[] = { "lab",	    "by-address", "by-subnet", "by-host",
			       "by-device", "by-any",	  "auto" };

TEST_EACH(each_kind_of_name_finds_the_device, COUNT_OF(names))
{
	expect_finds_the_device(names[variant], "rdma_cm");
}

TEST(an_ipv6_address_serves)
{
	expect_equal(connect_named("by-ipv6").active.node->address.ss_family, AF_INET6);
}

struct bad_name {
	char *name;
	const char *cause;
};

static void expect_failed_open(struct bad_name bad)
{
	DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
	DAT_IA_HANDLE ia;

	capture_log();
	expect_result(dat_ia_open(bad.name, 8, &async_evd, &ia), DAT_INVALID_ADDRESS);
	expect_logged(bad.cause);
}

static const struct bad_name bad_names[] = {
	{ "no-such-port", "has no port 2 that is active" },
	{ "no-rdma", "no RDMA device serves 127.0.0.1" },
	{ "no-such-netdev", "no such network interface" },
	{ "no-such-device", "\"mlx4_0\": no such RDMA device; this host has " },
	{ "scm-no-such-port", "has no port 2 that is active" },
	{ "scm-no-rdma", "no active InfiniBand or RoCE port serves 127.0.0.1" },
};

TEST_EACH(a_failed_open_names_its_cause, COUNT_OF(bad_names))
{
	expect_failed_open(bad_names[variant]);
}

static char *const scm_names[] = { "scm", "scm-by-netdev", "scm-by-subnet", "scm-by-any",
				   "absent-scm" };

TEST_IN(on_rxe, each_kind_of_name_finds_the_socket_cm_its_device, COUNT_OF(scm_names))
{
	expect_finds_the_device(scm_names[variant], "socket");
}

static char *const ucm_names[] = { "ucm", "ucm-by-netdev", "absent-ucm", "absent-mcm" };

TEST_IN(on_rxe, each_kind_of_name_finds_the_ud_cm_its_device, COUNT_OF(ucm_names))
{
	const struct node *node = connect_named(ucm_names[variant]).active.node;

	ck_assert_str_eq(node->attr.adapter_name, lab_variable("LAB_DEVICE"));
	ck_assert_pstr_eq(node_attribute(node, "DAPL_CONNECTION_MANAGER"), "ud");
}

TEST_IN(on_rxe, the_socket_cm_serves_an_ipv6_address, 1)
{
	expect_equal(connect_named("scm-by-ipv6").active.node->address.ss_family, AF_INET6);
}

TEST_IN(on_rxe, the_socket_cm_names_the_devices_that_are_present, 1)
{
	expect_failed_open((struct bad_name){ "scm-no-such-device", "; this host has rxe0" });
}

TEST_IN(on_rxe, a_setting_chooses_the_address_of_the_socket_cm, 1)
{
	const struct node *node;

	setenv("DAPL_SCM_NETDEV", "lo", 1);
	node = connect_named("scm").active.node;
	expect_equal(((const struct sockaddr_in *)&node->address)->sin_addr.s_addr,
		     htonl(INADDR_LOOPBACK));
	setenv("DAPL_SCM_NETDEV", "absent0", 1);
	expect_failed_open((struct bad_name){ "scm", "DAPL_SCM_NETDEV=\"absent0\": no such" });
}

TEST_IN(on_rxe, a_setting_chooses_the_gid_of_the_socket_cm, 1)
{
	setenv("DAPL_SCM_GID_INDEX", "1", 1);
	ck_assert_pstr_eq(node_attribute(connect_named("scm").active.node, "DAT_IB_GID"),
			  "0000:0000:0000:0000:0000:ffff:0a4d:0002");
	setenv("DAPL_SCM_GID_INDEX", "200", 1);
	expect_failed_open((struct bad_name){ "scm", "has no GID at index 200" });
}

TEST_IN(on_siw, the_socket_cm_refuses_iwarp, 1)
{
	expect_failed_open((struct bad_name){ "scm", "iWARP devices need libdaplofa.so.2" });
}
