/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens the IA, learns what it can do, and converts between its addresses and endpoint names. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "libfabric/internal.h"

static bool reports(const DAT_PROVIDER_ATTR *attr, const char *name)
{
	for (DAT_COUNT i = 0; i < attr->num_provider_specific_attr; i++)
		if (!strcmp(attr->provider_specific_attr[i].name, name))
			return !strcmp(attr->provider_specific_attr[i].value, "TRUE");
	return false;
}

static int describe(const char *name, DAT_IA_HANDLE ia, struct datfi_adapter *adapter)
{
	DAT_PROVIDER_ATTR provider = { 0 };
	DAT_IA_ATTR attr;
	DAT_RETURN result =
		dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attr, DAT_PROVIDER_FIELD_ALL, &provider);
	sa_family_t family;

	if (result)
		return datfi_dat_failure("dat_ia_query", result);
	family = attr.ia_address_ptr->sa_family;
	if (!reports(&provider, "DAT_IB_RDMA_READ") || (family != AF_INET && family != AF_INET6)) {
		datfi_warn(FI_LOG_CORE, "IA %s lacks RDMA reads or an IP address\n", name);
		return -FI_ENODATA;
	}
	/* The UD connection manager puts a LID and a QP number in an address of this form. */
	if (family == AF_INET6 &&
	    ((const struct sockaddr_in6 *)(void *)attr.ia_address_ptr)->sin6_flowinfo) {
		datfi_warn(FI_LOG_CORE, "IA %s has no IP address; use its name that ends in s\n",
			   name);
		return -FI_ENODATA;
	}
	*adapter = (struct datfi_adapter){
		.shares_receives =
			provider.srq_supported && reports(&provider, DAT_DAPL_ATTR_SEND_WAITS),
		.is_device = !reports(&provider, DAT_DAPL_ATTR_OWN_CHECKS),
		.pins_memory = !reports(&provider, DAT_DAPL_ATTR_UNPINNED_MEMORY),
		.is_iwarp_device = provider.rdma_write_for_rdma_read_req,
		.max_transfer = attr.max_rdma_size,
		.max_reads_in = attr.max_rdma_read_per_ep_in,
		.max_reads_out = attr.max_rdma_read_per_ep_out,
		.max_events = attr.max_evd_qlen,
		.max_lmrs = attr.max_lmrs,
	};
	memcpy(&adapter->address, attr.ia_address_ptr,
	       family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6));
	return 0;
}

int datfi_adapter_open(const char *name, DAT_IA_HANDLE *ia, struct datfi_adapter *adapter)
{
	/* Asynchronous events are not needed: each that matters also ends a connection. */
	DAT_EVD_HANDLE no_evd = DAT_EVD_ASYNC_EXISTS;
	DAT_RETURN opened = dat_ia_open((DAT_NAME_PTR)name, 0, &no_evd, ia);
	int result;

	if (opened)
		return datfi_dat_failure("dat_ia_open", opened);
	result = describe(name, *ia, adapter);
	if (result)
		dat_ia_close(*ia, DAT_CLOSE_ABRUPT_FLAG);
	return result;
}

/* What was found when an IA was first opened. It is kept for the life of the process. */
struct probe {
	struct probe *next;
	bool can_serve;
	struct datfi_adapter adapter;
	char name[];
};

static pthread_mutex_t probes_lock = PTHREAD_MUTEX_INITIALIZER;
static struct probe *probes;

static void reset_lock_in_child(void)
{
	pthread_mutex_init(&probes_lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset_lock_in_child);
}

static struct probe *add_probe(const char *name)
{
	size_t size = strlen(name) + 1;
	struct probe *probe = malloc(sizeof(*probe) + size);
	DAT_IA_HANDLE ia;

	if (!probe)
		return NULL;
	memcpy(probe->name, name, size);
	probe->can_serve = !datfi_adapter_open(name, &ia, &probe->adapter);
	if (probe->can_serve)
		dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG);
	probe->next = probes;
	return probes = probe;
}

const struct datfi_adapter *datfi_adapter_probe(const char *name)
{
	const struct probe *probe;

	pthread_mutex_lock(&probes_lock);
	for (probe = probes; probe && strcmp(probe->name, name) != 0; probe = probe->next)
		;
	if (!probe)
		probe = add_probe(name);
	pthread_mutex_unlock(&probes_lock);
	return probe && probe->can_serve ? &probe->adapter : NULL;
}

void datfi_name_set_address(struct datfi_name *name, const struct sockaddr_storage *address)
{
	const struct sockaddr_in6 *in6 = (const struct sockaddr_in6 *)address;
	const struct sockaddr_in *in = (const struct sockaddr_in *)address;

	name->ip_version = address->ss_family == AF_INET ? 4 : 6;
	if (address->ss_family == AF_INET)
		memcpy(name->address, &in->sin_addr, sizeof(in->sin_addr));
	else
		memcpy(name->address, &in6->sin6_addr, sizeof(in6->sin6_addr));
}

struct sockaddr_storage datfi_name_address(const struct datfi_name *name,
					   const struct datfi_adapter *adapter)
{
	struct sockaddr_storage address = { 0 };
	struct sockaddr_in6 in6 = { .sin6_family = AF_INET6 };
	struct sockaddr_in in = { .sin_family = AF_INET };

	if (name->ip_version == 4) {
		memcpy(&in.sin_addr, name->address, sizeof(in.sin_addr));
		memcpy(&address, &in, sizeof(in));
		return address;
	}
	if (adapter->address.ss_family == AF_INET6)
		memcpy(&in6, &adapter->address, sizeof(in6));
	memcpy(&in6.sin6_addr, name->address, sizeof(in6.sin6_addr));
	memcpy(&address, &in6, sizeof(in6));
	return address;
}

bool datfi_name_copy(const struct datfi_name *name, void *buffer, size_t *size)
{
	size_t copied = datfi_min(*size, sizeof(*name));

	if (copied)
		memcpy(buffer, name, copied);
	*size = sizeof(*name);
	return copied == sizeof(*name);
}

const char *datfi_name_text(const struct datfi_name *name, char text[DATFI_NAME_TEXT_SIZE])
{
	char host[INET6_ADDRSTRLEN] = "";
	bool is_6 = name->ip_version == 6;

	inet_ntop(is_6 ? AF_INET6 : AF_INET, name->address, host, sizeof(host));
	snprintf(text, DATFI_NAME_TEXT_SIZE, "%s%s%s:%u", is_6 ? "[" : "", host, is_6 ? "]" : "",
		 (unsigned int)le16toh(name->qualifier));
	return text;
}
