/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the device, port and address that ia_params stands for, and follows the address. */
#include "dapl/openib_cma/cma.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

/* Only rdma_cm knows which port serves an address, and it tells when an identifier is bound. */
static struct rdma_cm_id *bind_to(struct cma_ia *cma, union dapl_address *address)
{
	struct rdma_cm_id *id;

	if (rdma_create_id(cma->channel, &id, &cma->address_handler, RDMA_PS_TCP))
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

/* Takes the best address of an active port. A NULL device and a port of 0 stand for any. */
static void search(struct cma_ia *cma, const struct ifaddrs *entries, const char *device,
		   unsigned int port)
{
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		union dapl_address address;
		struct rdma_cm_id *id;

		if (!(entry->ifa_flags & IFF_UP) || !dapl_address_copy(&address, entry->ifa_addr))
			continue;
		if (cma->address_id && dapl_address_preference(&address) <=
					       dapl_address_preference(&cma->via->ia->address))
			continue;
		id = bind_to(cma, &address);
		if (!id)
			continue;
		if ((device && strcmp(device_name(id), device) != 0) ||
		    (port && id->port_num != port) || !is_active(id)) {
			rdma_destroy_id(id);
			continue;
		}
		if (cma->address_id)
			rdma_destroy_id(cma->address_id);
		cma->address_id = id;
		cma->via->ia->address = address;
	}
}

static bool locate_by_device(struct cma_ia *cma, const char *device, unsigned int port,
			     char cause[DAPL_CAUSE_SIZE])
{
	struct ifaddrs *entries;

	if (getifaddrs(&entries)) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "cannot list network interfaces: %s",
			       dapl_errno_text(errno));
		return false;
	}
	search(cma, entries, device, port);
	freeifaddrs(entries);
	if (cma->address_id)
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
static bool locate_by_address(struct cma_ia *cma, const char *name, char cause[DAPL_CAUSE_SIZE])
{
	union dapl_address *address = &cma->via->ia->address;

	cma->address_id = bind_to(cma, address);
	if (!cma->address_id) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "\"%s\": no RDMA device serves %s", name,
			       DAPL_ADDRESS_TEXT(address));
		return false;
	}
	if (!is_active(cma->address_id)) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "\"%s\": port %u of %s is not active", name,
			       cma->address_id->port_num, device_name(cma->address_id));
		return false;
	}
	return true;
}

DAT_RETURN cma_find_port(struct cma_ia *cma, struct ibv_device **devices, const char *name,
			 unsigned int port, char cause[DAPL_CAUSE_SIZE])
{
	DAT_RETURN result;
	bool found;

	if (!strcmp(name, "any"))
		found = locate_by_device(cma, NULL, port, cause);
	else if (verbs_device_named(devices, name))
		found = locate_by_device(cma, name, port, cause);
	else if ((result = verbs_resolve_local(cma->via, devices, name, port, cause)))
		return result;
	else
		found = locate_by_address(cma, name, cause);
	if (!found)
		return VERBS_NO_SUCH_ADDRESS;
	cma->via->port = cma->address_id->port_num;
	return DAT_SUCCESS;
}

bool cma_is_on_our_device(const struct verbs_ia *via, const struct rdma_cm_id *id)
{
	return id->verbs && id->verbs->device == via->context->device;
}

/* A bond has failed over. The IA can follow to another port, but its MRs tie it to one device. */
void cma_address_event(struct cma_handler *handler, const struct rdma_cm_event *event)
{
	struct cma_ia *cma = container_of(handler, struct cma_ia, address_handler);
	struct verbs_ia *via = cma->via;
	struct rdma_cm_id *id;

	if (event->event != RDMA_CM_EVENT_ADDR_CHANGE)
		return;
	id = bind_to(cma, &via->ia->address);
	if (id && cma_is_on_our_device(via, id)) {
		rdma_destroy_id(cma->address_id);
		cma->address_id = id;
		via->port = id->port_num;
		dapl_log(DAPL_LOG_WARN, "%s has failed over, and is on port %u of %s",
			 DAPL_ADDRESS_TEXT(&via->ia->address), via->port, device_name(id));
		return;
	}
	dapl_log(DAPL_LOG_WARN,
		 "%s has failed over to %s; this IA, on %s, makes no connection until it is back",
		 DAPL_ADDRESS_TEXT(&via->ia->address), id ? device_name(id) : "no RDMA device",
		 via->ia->attr.adapter_name);
	if (id)
		rdma_destroy_id(id);
}
