/* SPDX-License-Identifier: BSD-2-Clause */
/* IP addresses, and the local address that an interface, address or host name stands for. */
#include "dapl/util/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dapl/util/default_address.h"
#include "dapl/util/log.h"

#define DEBIAN_HOST_ADDRESS 0x7f000101 /* 127.0.1.1 */
/* IFF_LOWER_UP, which <net/if.h> lacks. IFF_RUNNING follows it only after up to a second. */
#define FLAG_CARRIER 0x10000
/* IFLA_ALT_IFNAME and ALTIFNAMSIZ, which the headers of kernels before 5.5 lack. */
#define LINK_ATTRIBUTE_ALTNAME 53
#define ALTNAME_SIZE 128

static bool is_v6(const union dapl_address *address)
{
	return address->any.sa_family == AF_INET6;
}

static const void *address_bytes(const union dapl_address *address)
{
	return is_v6(address) ? (const void *)&address->v6.sin6_addr
			      : (const void *)&address->v4.sin_addr;
}

socklen_t dapl_address_size(const union dapl_address *address)
{
	return is_v6(address) ? sizeof(address->v6) : sizeof(address->v4);
}

uint16_t dapl_address_port(const union dapl_address *address)
{
	return ntohs(is_v6(address) ? address->v6.sin6_port : address->v4.sin_port);
}

void dapl_address_set_port(union dapl_address *address, uint16_t port)
{
	*(is_v6(address) ? &address->v6.sin6_port : &address->v4.sin_port) = htons(port);
}

bool dapl_address_copy(union dapl_address *to, const struct sockaddr *from)
{
	memset(to, 0, sizeof(*to));
	if (!from)
		return false;
	/* Consumers keep addresses in packed messages, so from may be unaligned. */
	memcpy(to, (const char *)from, sizeof(sa_family_t));
	if (to->any.sa_family != AF_INET && !is_v6(to))
		return false;
	memcpy(to, (const char *)from, dapl_address_size(to));
	return true;
}

bool dapl_address_same_host(const union dapl_address *a, const union dapl_address *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	if (is_v6(a))
		return !memcmp(&a->v6.sin6_addr, &b->v6.sin6_addr, sizeof(a->v6.sin6_addr));
	return a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
}

const char *dapl_address_format(const union dapl_address *address, struct dapl_address_text *out)
{
	unsigned int port = dapl_address_port(address);
	char host[INET6_ADDRSTRLEN] = "?";

	inet_ntop(address->any.sa_family, address_bytes(address), host, sizeof(host));
	/* A QP number lies where IPv6 has its flow label, which the library never sets. */
	if (is_v6(address) && address->qp.qp_num) {
		if (address->qp.lid)
			(void)snprintf(host, sizeof(host), "LID %#x", ntohs(address->qp.lid));
		(void)snprintf(out->text, sizeof(out->text), "%s QP %#x", host,
			       ntohl(address->qp.qp_num));
	} else if (port) {
		(void)snprintf(out->text, sizeof(out->text), is_v6(address) ? "[%s]:%u" : "%s:%u",
			       host, port);
	} else {
		(void)snprintf(out->text, sizeof(out->text), "%s", host);
	}
	return out->text;
}

bool dapl_address_is_loopback(const union dapl_address *address)
{
	return is_v6(address)
		       ? IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr)
		       : ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

struct in6_addr dapl_address_as_v6(const union dapl_address *address)
{
	if (is_v6(address))
		return address->v6.sin6_addr;
	return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff),
						 address->v4.sin_addr.s_addr } };
}

int dapl_address_preference(const union dapl_address *address)
{
	if (!is_v6(address))
		return 3;
	return IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr) ? 1 : 2;
}

static bool usable_address(const struct ifaddrs *entry, union dapl_address *address)
{
	return (entry->ifa_flags & IFF_UP) && dapl_address_copy(address, entry->ifa_addr);
}

bool dapl_address_of_netdev(const struct ifaddrs *entries, const char *netdev,
			    union dapl_address *best)
{
	union dapl_address address;
	bool found = false;

	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		if (strcmp(entry->ifa_name, netdev) != 0 || !usable_address(entry, &address))
			continue;
		if (!found || dapl_address_preference(&address) > dapl_address_preference(best))
			*best = address;
		found = true;
	}
	return found;
}

/* Loopback answers for its whole subnet; other interfaces for their own address only. */
static bool is_local(const struct ifaddrs *entries, union dapl_address *wanted)
{
	union dapl_address address, mask;

	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		if (!usable_address(entry, &address))
			continue;
		if (dapl_address_same_host(&address, wanted)) {
			*wanted = address;
			return true;
		}
		if ((entry->ifa_flags & IFF_LOOPBACK) && !is_v6(&address) && !is_v6(wanted) &&
		    dapl_address_copy(&mask, entry->ifa_netmask) &&
		    !((address.v4.sin_addr.s_addr ^ wanted->v4.sin_addr.s_addr) &
		      mask.v4.sin_addr.s_addr))
			return true;
	}
	return false;
}

static const char *address_of_host(const struct ifaddrs *entries, const char *host,
				   union dapl_address *best)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	union dapl_address address;
	struct addrinfo *answers;
	bool found = false;

	if (getaddrinfo(host, NULL, &hints, &answers))
		return "no such network interface, address or host";
	for (const struct addrinfo *answer = answers; answer; answer = answer->ai_next) {
		if (!dapl_address_copy(&address, answer->ai_addr) || !is_local(entries, &address))
			continue;
		if (!found || dapl_address_preference(&address) > dapl_address_preference(best))
			*best = address;
		found = true;
	}
	freeaddrinfo(answers);
	return found ? NULL : "no interface of this host that is up has that address";
}

bool dapl_netdev_has_carrier(const struct ifaddrs *entry)
{
	return entry->ifa_flags & (FLAG_CARRIER | IFF_LOOPBACK);
}

static bool is_in_subnet(const union dapl_address *address, const union dapl_address *subnet,
			 unsigned long bits)
{
	const uint8_t *a = address_bytes(address), *b = address_bytes(subnet);

	if (address->any.sa_family != subnet->any.sa_family || memcmp(a, b, bits / 8) != 0)
		return false;
	return bits % 8 == 0 || (a[bits / 8] ^ b[bits / 8]) >> (8 - bits % 8) == 0;
}

static bool parse_subnet(const char *text, union dapl_address *subnet, unsigned long *bits)
{
	const char *slash = strchr(text, '/');
	char host[INET6_ADDRSTRLEN], *end;

	if (slash - text >= (ptrdiff_t)sizeof(host) || slash[1] < '0' || slash[1] > '9')
		return false;
	(void)snprintf(host, sizeof(host), "%.*s", (int)(slash - text), text);
	*bits = strtoul(slash + 1, &end, 10);
	memset(subnet, 0, sizeof(*subnet));
	subnet->any.sa_family = strchr(host, ':') ? AF_INET6 : AF_INET;
	return !*end && *bits <= (is_v6(subnet) ? 128U : 32U) &&
	       inet_pton(subnet->any.sa_family, host, (void *)address_bytes(subnet)) == 1;
}

/* Of several interfaces in the subnet, takes the first that has a carrier, else the first. */
static const char *address_in_subnet(const struct ifaddrs *entries, const char *text,
				     union dapl_address *best)
{
	union dapl_address subnet, address;
	unsigned long bits;
	bool found = false;

	if (!parse_subnet(text, &subnet, &bits))
		return "not a subnet such as 192.0.2.0/24 or 2001:db8::/64";
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		if (!usable_address(entry, &address) || !is_in_subnet(&address, &subnet, bits))
			continue;
		if (!found || dapl_netdev_has_carrier(entry))
			*best = address;
		found = true;
		if (dapl_netdev_has_carrier(entry))
			break;
	}
	return found ? NULL : "no interface of this host that is up has an address in that subnet";
}

/* if_nametoindex finds an altname only if it is as short as a name. Returns 0 if there is none. */
static unsigned int index_of_altname(const char *name)
{
	struct {
		struct nlmsghdr header;
		struct ifinfomsg link;
		struct rtattr attribute;
		char name[ALTNAME_SIZE];
	} message = { .header = { .nlmsg_len = sizeof(message),
				  .nlmsg_type = RTM_GETLINK,
				  .nlmsg_flags = NLM_F_REQUEST },
		      .attribute = { RTA_LENGTH(ALTNAME_SIZE), LINK_ATTRIBUTE_ALTNAME } };
	bool found;
	int fd;

	if (snprintf(message.name, ALTNAME_SIZE, "%s", name) >= ALTNAME_SIZE)
		return 0;
	fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	if (fd < 0)
		return 0;
	/* The kernel answers within the send. The index is in the start of the answer. */
	found = send(fd, &message, sizeof(message), 0) > 0 &&
		recv(fd, &message, sizeof(message), MSG_DONTWAIT) > 0 &&
		message.header.nlmsg_type == RTM_NEWLINK;
	close(fd);
	return found ? (unsigned int)message.link.ifi_index : 0;
}

/* The kernel would take a label such as "eth0:1" for its interface. */
static bool find_primary_name(const char *name, char netdev[IF_NAMESIZE])
{
	unsigned int index =
		strlen(name) < IF_NAMESIZE ? if_nametoindex(name) : index_of_altname(name);

	return index && !strchr(name, ':') && if_indextoname(index, netdev);
}

/* Returns NULL, or the cause of failure. */
static const char *resolve(const struct ifaddrs *entries, const char *name,
			   union dapl_address *address)
{
	char netdev[IF_NAMESIZE];

	if (strchr(name, '/'))
		return address_in_subnet(entries, name, address);
	if (dapl_address_of_netdev(entries, name, address))
		return NULL;
	if (find_primary_name(name, netdev))
		return dapl_address_of_netdev(entries, netdev, address)
			       ? NULL
			       : "the interface is down or has no IP address";
	if (strcmp(name, "default") != 0)
		return address_of_host(entries, name, address);
	return dapl_default_address(entries, address) != DAPL_DEFAULT_NONE
		       ? NULL
		       : "no interface has an address and a carrier, and loopback is down";
}

int dapl_address_resolve_local(const char *name, union dapl_address *address, char *cause,
			       size_t cause_size)
{
	struct ifaddrs *entries;
	const char *failure;

	if (getifaddrs(&entries)) {
		int error = errno;

		(void)snprintf(cause, cause_size, "cannot list network interfaces: %s",
			       dapl_errno_text(error));
		return error;
	}
	failure = resolve(entries, name, address);
	freeifaddrs(entries);
	if (failure)
		(void)snprintf(cause, cause_size, "\"%s\": %s", name, failure);
	return failure ? EADDRNOTAVAIL : 0;
}

bool dapl_address_lacks_carrier(const union dapl_address *address)
{
	bool found = false, carrier = false;
	union dapl_address other;
	struct ifaddrs *entries;

	if (getifaddrs(&entries))
		return false;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		if (usable_address(entry, &other) && dapl_address_same_host(&other, address)) {
			found = true;
			carrier |= dapl_netdev_has_carrier(entry);
		}
	}
	freeifaddrs(entries);
	return found && !carrier;
}

bool dapl_address_is_local(const union dapl_address *address)
{
	union dapl_address wanted = *address, unspecified = { 0 };
	struct ifaddrs *entries;
	bool local;

	unspecified.any.sa_family = address->any.sa_family;
	if (dapl_address_is_loopback(address) || dapl_address_same_host(address, &unspecified) ||
	    getifaddrs(&entries))
		return true;
	local = is_local(entries, &wanted);
	freeifaddrs(entries);
	return local;
}

/* Connecting a UDP socket chooses its source address, and sends nothing. */
static bool find_source(const union dapl_address *peer, union dapl_address *source)
{
	int fd = socket(peer->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	socklen_t size = sizeof(*source);
	bool found = fd >= 0 && !connect(fd, &peer->any, dapl_address_size(peer)) &&
		     !getsockname(fd, &source->any, &size);

	if (fd >= 0)
		close(fd);
	return found;
}

bool dapl_address_route_netdev(const union dapl_address *peer, char netdev[IF_NAMESIZE])
{
	union dapl_address source = { 0 }, address;
	struct ifaddrs *entries;

	*netdev = '\0';
	if (!find_source(peer, &source) || dapl_address_is_loopback(&source) ||
	    getifaddrs(&entries))
		return false;
	for (const struct ifaddrs *entry = entries; entry && !*netdev; entry = entry->ifa_next)
		if (usable_address(entry, &address) && dapl_address_same_host(&address, &source))
			(void)snprintf(netdev, IF_NAMESIZE, "%s", entry->ifa_name);
	freeifaddrs(entries);
	return *netdev;
}

size_t dapl_address_aliases(const union dapl_address *peer, const union dapl_address *own,
			    union dapl_address aliases[DAPL_MAX_ALIASES])
{
	bool is_host_name = !is_v6(peer) && peer->v4.sin_addr.s_addr == htonl(DEBIAN_HOST_ADDRESS);
	bool is_localhost = is_v6(peer) ? dapl_address_is_loopback(peer)
					: peer->v4.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
	size_t count = 0;

	if ((is_host_name || is_localhost) && !dapl_address_is_loopback(own))
		aliases[count++] = *own;
	if (is_host_name)
		aliases[count++] =
			(union dapl_address){ .v4 = { .sin_family = AF_INET,
						      .sin_addr.s_addr = htonl(INADDR_LOOPBACK) } };
	for (size_t i = 0; i < count; i++)
		dapl_address_set_port(&aliases[i], dapl_address_port(peer));
	return count;
}
