/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the port that ia_params stands for, without rdma_cm. */
#include "dapl/openib_common/path.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <string.h>

/* An IPoIB hardware address has four bytes of QP number, and then the port's GID. */
#define IPOIB_ADDRESS_SIZE 20
#define IPOIB_GUID_OFFSET 12

struct port {
	struct ibv_context *context;
	uint8_t number;
	struct ibv_port_attr attr;
};

struct search {
	const struct ifaddrs *interfaces;
	unsigned int port;		   /* 0 for any */
	const union dapl_address *address; /* that the port must serve; NULL for any */

	/* What was found. own_address stays zero if the port has none. */
	struct ibv_device *device;
	uint8_t port_found;
	union dapl_address own_address;
	int open_error;
	bool saw_iwarp;
};

static bool is_ipoib_of(const struct ifaddrs *entry, unsigned int ifindex, const union ibv_gid *gid)
{
	const struct sockaddr_ll *hardware = (const struct sockaddr_ll *)entry->ifa_addr;

	/* The C library leaves room for an address that is longer than sll_addr. */
	return hardware && hardware->sll_family == AF_PACKET &&
	       (unsigned int)hardware->sll_ifindex == ifindex &&
	       hardware->sll_hatype == ARPHRD_INFINIBAND &&
	       hardware->sll_halen == IPOIB_ADDRESS_SIZE &&
	       !memcmp((const char *)hardware + offsetof(struct sockaddr_ll, sll_addr) +
			       IPOIB_GUID_OFFSET,
		       &gid->global.interface_id, sizeof(gid->global.interface_id));
}

/* A RoCE port has a GID for each of its interfaces, VLANs and bonds among them. */
static bool serves(const struct port *port, const struct ifaddrs *interfaces, const char *netdev)
{
	unsigned int ifindex = if_nametoindex(netdev);
	struct ibv_gid_entry entry;

	if (port->attr.link_layer == IBV_LINK_LAYER_ETHERNET) {
		for (int index = 0; index < port->attr.gid_tbl_len; index++)
			if (!ibv_query_gid_ex(port->context, port->number, index, &entry, 0) &&
			    entry.ndev_ifindex == ifindex)
				return true;
		return false;
	}
	if (ibv_query_gid_ex(port->context, port->number, 0, &entry, 0))
		return false;
	for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next)
		if (is_ipoib_of(each, ifindex, &entry.gid))
			return true;
	return false;
}

/* Every interface that is up has a link-local address, so that does not count as the port's own. */
static bool is_candidate(const struct search *search, const union dapl_address *address)
{
	if (search->address)
		return dapl_address_same_host(address, search->address);
	return address->any.sa_family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

static bool find_own_address(const struct search *search, const struct port *port,
			     union dapl_address *best)
{
	union dapl_address address;
	bool found = false;

	for (const struct ifaddrs *entry = search->interfaces; entry; entry = entry->ifa_next) {
		if (!(entry->ifa_flags & IFF_UP) || (entry->ifa_flags & IFF_LOOPBACK) ||
		    !dapl_address_copy(&address, entry->ifa_addr) ||
		    !is_candidate(search, &address))
			continue;
		if (found && dapl_address_preference(&address) <= dapl_address_preference(best))
			continue;
		if (serves(port, search->interfaces, entry->ifa_name)) {
			*best = address;
			found = true;
		}
	}
	return found;
}

static void search_ports(struct search *search, struct ibv_context *context)
{
	struct port port = { .context = context };
	struct ibv_device_attr device;

	search->open_error = ibv_query_device(context, &device);
	if (search->open_error)
		return;
	for (unsigned int number = 1; number <= device.phys_port_cnt; number++) {
		port.number = (uint8_t)number;
		if ((search->port && search->port != number) ||
		    ibv_query_port(context, port.number, &port.attr) ||
		    port.attr.state != IBV_PORT_ACTIVE)
			continue;
		if (find_own_address(search, &port, &search->own_address) || !search->address) {
			search->device = context->device;
			search->port_found = port.number;
			return;
		}
	}
}

static void search_device(struct search *search, struct ibv_device *device)
{
	struct ibv_context *context;

	if (device->transport_type != IBV_TRANSPORT_IB) {
		search->saw_iwarp |= device->transport_type == IBV_TRANSPORT_IWARP;
		return;
	}
	context = ibv_open_device(device);
	if (!context) {
		search->open_error = errno;
		return;
	}
	search_ports(search, context);
	ibv_close_device(context);
}

static DAT_RETURN explain(const struct search *search, const char *name,
			  char cause[DAPL_CAUSE_SIZE])
{
	const char *note = search->saw_iwarp ? " (iWARP devices need libdaplofa.so.2)" : "";
	const char *subject = strcmp(name, "any") ? name : "this host";

	errno = search->open_error;
	if (errno)
		return verbs_open_failure(cause, "cannot open the RDMA device");
	if (search->address)
		(void)snprintf(cause, DAPL_CAUSE_SIZE,
			       "\"%s\": no active InfiniBand or RoCE port serves %s%s", name,
			       DAPL_ADDRESS_TEXT(search->address), note);
	else if (search->port)
		(void)snprintf(cause, DAPL_CAUSE_SIZE,
			       "%s has no port %u that is active on InfiniBand or RoCE%s", subject,
			       search->port, note);
	else
		(void)snprintf(cause, DAPL_CAUSE_SIZE,
			       "%s has no port that is active on InfiniBand or RoCE%s", subject,
			       note);
	return VERBS_NO_SUCH_ADDRESS;
}

DAT_RETURN verbs_find_port(struct verbs_ia *via, struct ibv_device **devices, const char *name,
			   unsigned int port, struct ibv_device **device,
			   char cause[DAPL_CAUSE_SIZE])
{
	struct ibv_device *named = verbs_device_named(devices, name);
	struct search search = { .port = port };
	struct ifaddrs *interfaces;

	if (!named && strcmp(name, "any") != 0) {
		DAT_RETURN result = verbs_resolve_local(via, devices, name, port, cause);

		if (result)
			return result;
		search = (struct search){ .address = &via->ia->address };
	}
	if (getifaddrs(&interfaces))
		return verbs_open_failure(cause, "cannot list network interfaces");
	search.interfaces = interfaces;
	for (; *devices && !search.device; devices++)
		if (!named || *devices == named)
			search_device(&search, *devices);
	freeifaddrs(interfaces);
	if (!search.device)
		return explain(&search, name, cause);
	*device = search.device;
	via->port = search.port_found;
	via->ia->address = search.own_address;
	return DAT_SUCCESS;
}
