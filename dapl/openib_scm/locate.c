/* SPDX-License-Identifier: BSD-2-Clause */
/* Chooses the IP addresses of an IA's sockets. */
#include "dapl/openib_scm/scm.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/*
 * The reference listens at the first IPv4 interface whose name does not begin with "ib", if there
 * is one. Its programs therefore name a server by that address, which is usually the host's name.
 */
static void find_reference_address(union dapl_address *address)
{
	struct ifaddrs *interfaces;

	if (getifaddrs(&interfaces))
		return;
	for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next) {
		if (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_INET ||
		    (entry->ifa_flags & IFF_LOOPBACK) || !(entry->ifa_flags & IFF_UP) ||
		    !strncmp(entry->ifa_name, "ib", strlen("ib")))
			continue;
		dapl_address_copy(address, entry->ifa_addr);
		break;
	}
	freeifaddrs(interfaces);
}

static bool is_link_local(const union dapl_address *address)
{
	return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

/* For a port with no address: that of the host's name if peers can use it, else the default
 * route's. */
static int address_of_host(union dapl_address *address, char cause[DAPL_CAUSE_SIZE])
{
	char host[DAT_NAME_MAX_LENGTH] = "";

	if (!gethostname(host, sizeof(host) - 1) &&
	    !dapl_address_resolve_local(host, address, cause, DAPL_CAUSE_SIZE) &&
	    !dapl_address_is_loopback(address) && !is_link_local(address))
		return 0;
	return dapl_address_resolve_local("default", address, cause, DAPL_CAUSE_SIZE);
}

static int address_of_setting(const char *netdev, union dapl_address *address,
			      char cause[DAPL_CAUSE_SIZE])
{
	size_t length = (size_t)snprintf(cause, DAPL_CAUSE_SIZE, "DAPL_SCM_NETDEV=");

	return dapl_address_resolve_local(netdev, address, cause + length,
					  DAPL_CAUSE_SIZE - length);
}

DAT_RETURN scm_locate(struct verbs_ia *via, struct ibv_device **devices, const char *name,
		      unsigned int port, struct ibv_device **device, char cause[DAPL_CAUSE_SIZE])
{
	DAT_RETURN result = verbs_find_port(via, devices, name, port, device, cause);
	union dapl_address *address = &via->ia->address;
	const char *netdev = getenv("DAPL_SCM_NETDEV");
	struct scm_ia *scm;

	if (result)
		return result;
	via->cm = scm = calloc(1, sizeof(*scm));
	if (!scm)
		return verbs_open_failure(cause, "cannot open the socket CM");
	if (netdev && *netdev)
		return dapl_return_of_errno(address_of_setting(netdev, address, cause));
	/* Only the reference's form of ia_params gets its address: the others choose their own. */
	if (verbs_device_named(devices, name))
		find_reference_address(&scm->reference_address);
	return dapl_return_of_errno(address->any.sa_family ? 0 : address_of_host(address, cause));
}
