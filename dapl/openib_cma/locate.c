/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the device, port and address that ia_params stands for. */
#include "dapl/openib_cma/verbs.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#define NO_SUCH_ADDRESS DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE)

/* Only rdma_cm knows which port serves an address, and it tells when an identifier is bound. */
static struct rdma_cm_id *bind_to(struct verbs_ia *via, union dapl_address *address)
{
	struct rdma_cm_id *id;

	if (rdma_create_id(via->cm_channel, &id, &via->anchor_handler, RDMA_PS_TCP))
		return NULL;
	if (!rdma_bind_addr(id, &address->any) && id->verbs)
		return id;
	rdma_destroy_id(id);
	return NULL;
}

static const char *device_name(const struct rdma_cm_id *id)
{
	return ibv_get_device_name(id->verbs->device);
}

static bool is_active(const struct rdma_cm_id *id)
{
	struct ibv_port_attr port;

	return !ibv_query_port(id->verbs, id->port_num, &port) && port.state == IBV_PORT_ACTIVE;
}

static bool is_device(struct ibv_device **devices, const char *name)
{
	for (; *devices; devices++)
		if (!strcmp(ibv_get_device_name(*devices), name))
			return true;
	return false;
}

/* Takes the best address of an active port. A NULL device and a port of 0 stand for any. */
static void search(struct verbs_ia *via, const struct ifaddrs *entries, const char *device,
		   unsigned int port)
{
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		union dapl_address address;
		struct rdma_cm_id *id;

		if (!(entry->ifa_flags & IFF_UP) || !dapl_address_copy(&address, entry->ifa_addr))
			continue;
		if (via->anchor &&
		    dapl_address_preference(&address) <= dapl_address_preference(&via->ia->address))
			continue;
		id = bind_to(via, &address);
		if (!id)
			continue;
		if ((device && strcmp(device_name(id), device) != 0) ||
		    (port && id->port_num != port) || !is_active(id)) {
			rdma_destroy_id(id);
			continue;
		}
		if (via->anchor)
			rdma_destroy_id(via->anchor);
		via->anchor = id;
		via->ia->address = address;
	}
}

static bool locate_by_device(struct verbs_ia *via, const char *device, unsigned int port,
			     char cause[DAPL_CAUSE_SIZE])
{
	struct ifaddrs *entries;

	if (getifaddrs(&entries)) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "cannot list network interfaces: %s",
			       dapl_errno_text(errno));
		return false;
	}
	search(via, entries, device, port);
	freeifaddrs(entries);
	if (via->anchor)
		return true;
	if (port)
		(void)snprintf(cause, DAPL_CAUSE_SIZE,
			       "%s has no port %u that is active and has an IP address",
			       device ? device : "this host", port);
	else
		(void)snprintf(cause, DAPL_CAUSE_SIZE,
			       "%s has no RDMA port that is active and has an IP address",
			       device ? device : "this host");
	return false;
}

/* The IA has the address that the name stands for. */
static bool locate_by_address(struct verbs_ia *via, const char *name, char cause[DAPL_CAUSE_SIZE])
{
	union dapl_address *address = &via->ia->address;

	via->anchor = bind_to(via, address);
	if (!via->anchor) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "\"%s\": no RDMA device serves %s", name,
			       DAPL_ADDRESS_TEXT(address));
		return false;
	}
	if (!is_active(via->anchor)) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "\"%s\": port %u of %s is not active", name,
			       via->anchor->port_num, device_name(via->anchor));
		return false;
	}
	return true;
}

DAT_RETURN verbs_locate(struct verbs_ia *via, struct ibv_device **devices, const char *name,
			unsigned int port, char cause[DAPL_CAUSE_SIZE])
{
	bool found;
	int error;

	if (!strcmp(name, "any"))
		found = locate_by_device(via, NULL, port, cause);
	else if (is_device(devices, name))
		found = locate_by_device(via, name, port, cause);
	else if ((error = dapl_address_resolve_local(name, &via->ia->address, cause,
						     DAPL_CAUSE_SIZE)))
		return error == EADDRNOTAVAIL ? NO_SUCH_ADDRESS : dapl_return_of_errno(error);
	else
		found = locate_by_address(via, name, cause);
	if (!found)
		return NO_SUCH_ADDRESS;
	via->port = via->anchor->port_num;
	return DAT_SUCCESS;
}
