/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens an IA and reads its capabilities. */
#define HARNESS_INTERNAL
#include "harness.h"

#define MAX_NODES 64
#define ASYNC_EVD_LENGTH 64

/* Each slot is used once, by the thread that drew it. */
static struct {
	struct node node;
	bool open;
} slots[MAX_NODES];
static atomic_int slots_used;

char *test_ia_name(void)
{
	static char fallback[] = "soft-lo";
	char *name = getenv("DAPL_TEST_IA");

	return name ? name : fallback;
}

struct node *node_open_named(char *name)
{
	int index = atomic_fetch_add(&slots_used, 1);

	expect(index < MAX_NODES);

	struct node *node = &slots[index].node;

	expect_ok(dat_ia_open(name, ASYNC_EVD_LENGTH, &node->async_evd, &node->ia));
	slots[index].open = true;
	expect_ok(dat_ia_query(node->ia, NULL, DAT_IA_FIELD_ALL, &node->attr,
			       DAT_PROVIDER_FIELD_ALL, &node->provider));

	bool ipv6 = node->attr.ia_address_ptr->sa_family == AF_INET6;

	memcpy(&node->address, node->attr.ia_address_ptr,
	       ipv6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in));
	node->pz = pz_create(node);
	return node;
}

struct node *node_open(void)
{
	return node_open_named(test_ia_name());
}

void node_close(struct node *node)
{
	expect_ok(dat_ia_close(node->ia, DAT_CLOSE_ABRUPT_FLAG));
	for (int i = 0; i < slots_used; i++)
		if (&slots[i].node == node)
			slots[i].open = false;
}

void nodes_close_all(void)
{
	for (int i = 0; i < slots_used; i++)
		if (slots[i].open)
			node_close(&slots[i].node);
}

void nodes_forget_all(void)
{
	for (int i = 0; i < slots_used; i++)
		slots[i].open = false;
}

DAT_IA_ADDRESS_PTR node_address(struct node *node)
{
	return (DAT_IA_ADDRESS_PTR)&node->address;
}

bool has_ip_address(const struct node *node)
{
	const char *manager = node_attribute(node, "DAPL_CONNECTION_MANAGER");

	return !manager || strcmp(manager, "ud") != 0;
}

struct sockaddr_storage address_with_port(const struct node *node, DAT_CONN_QUAL port)
{
	struct sockaddr_storage address = node->address;
	in_port_t wire_port = htons((uint16_t)port);

	/* The port is at the same place in both families. */
	memcpy((char *)&address + offsetof(struct sockaddr_in, sin_port), &wire_port,
	       sizeof(wire_port));
	return address;
}

bool is_address_of(const struct node *node, const struct sockaddr *address)
{
	bool ipv6 = node->address.ss_family == AF_INET6;
	size_t offset = ipv6 ? offsetof(struct sockaddr_in6, sin6_addr)
			     : offsetof(struct sockaddr_in, sin_addr);

	return address && address->sa_family == node->address.ss_family &&
	       memcmp((const char *)address + offset, (const char *)&node->address + offset,
		      ipv6 ? sizeof(struct in6_addr) : sizeof(struct in_addr)) == 0;
}

const char *find_attribute(const DAT_NAMED_ATTR *list, DAT_COUNT count, const char *name)
{
	for (DAT_COUNT i = 0; i < count; i++)
		if (strcmp(list[i].name, name) == 0)
			return list[i].value;
	return NULL;
}

const char *node_attribute(const struct node *node, const char *name)
{
	const char *value = find_attribute(node->provider.provider_specific_attr,
					   node->provider.num_provider_specific_attr, name);

	if (value)
		return value;
	return find_attribute(node->attr.transport_attr, node->attr.num_transport_attr, name);
}

bool uses_roce(const struct node *node)
{
	return !strncmp(node->attr.adapter_name, "roce-", strlen("roce-"));
}

bool node_can(const struct node *node, const char *capability)
{
	const char *value = node_attribute(node, capability);

	return value && strcmp(value, "TRUE") == 0;
}

void require(const struct node *node, const char *capability)
{
	require_that(node_can(node, capability), capability);
}

void require_software_provider(const struct node *node)
{
	const char *name = node_attribute(node, "DAT_IB_PROVIDER_NAME");

	require_that(name && strcmp(name, "soft") == 0, "DAT_IB_PROVIDER_NAME=soft");
}

DAT_EVD_HANDLE evd_create(const struct node *node, DAT_COUNT length, DAT_EVD_FLAGS flags)
{
	DAT_EVD_HANDLE evd;

	expect_ok(dat_evd_create(node->ia, length, DAT_HANDLE_NULL, flags, &evd));
	return evd;
}

DAT_PZ_HANDLE pz_create(const struct node *node)
{
	DAT_PZ_HANDLE pz;

	expect_ok(dat_pz_create(node->ia, &pz));
	return pz;
}
