/* SPDX-License-Identifier: BSD-2-Clause */
/* Chooses an interface that other hosts can reach. */
#include "dapl/util/default_address.h"

#include <limits.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ROUTE_COLUMNS 10
#define IPV4_LINK_LOCAL_NET 0xa9fe /* 169.254 */

/* Where the kernel's route files keep what tells a default route. */
struct route_file {
	const char *path;
	int netdev, prefix, metric, metric_base;
};

static const struct route_file route_files[] = {
	{ "/proc/self/net/route", .netdev = 0, .prefix = 7, .metric = 6, .metric_base = 10 },
	{ "/proc/self/net/ipv6_route", .netdev = 9, .prefix = 1, .metric = 5, .metric_base = 16 },
};

/* How likely an interface is to lead to the other hosts of a job. */
enum reach { REACH_GUESTS, REACH_UNKNOWN, REACH_NETWORK };

/* The names that container engines and hypervisors give the networks within a host. */
static const char *const guest_prefixes[] = { "docker", "br-",	   "podman",  "cni",
					      "lxcbr",	"lxdbr",   "incusbr", "virbr",
					      "vmnet",	"vboxnet", "flannel", "cali" };
static const char *const virtual_drivers[] = { "bridge", "openvswitch", "tun", "dummy" };

static bool address_of_default_route(const struct ifaddrs *entries, const struct route_file *routes,
				     union dapl_address *address)
{
	FILE *file = fopen(routes->path, "re");
	unsigned long best_metric = ULONG_MAX;
	char line[256];

	if (!file)
		return false;
	while (fgets(line, sizeof(line), file)) {
		const char *column[ROUTE_COLUMNS];
		char *rest = line;
		unsigned long metric;
		int count = 0;

		while (count < ROUTE_COLUMNS && (column[count] = strtok_r(NULL, " \t\n", &rest)))
			count++;
		if (count < ROUTE_COLUMNS ||
		    column[routes->prefix][strspn(column[routes->prefix], "0")])
			continue;
		/* IPv6 lists a default route to nowhere as one through loopback. */
		if (!strcmp(column[routes->netdev], "lo"))
			continue;
		metric = strtoul(column[routes->metric], NULL, routes->metric_base);
		if (metric < best_metric &&
		    dapl_address_of_netdev(entries, column[routes->netdev], address))
			best_metric = metric;
	}
	(void)fclose(file);
	return best_metric != ULONG_MAX;
}

/* Not from /sys, which may show another network namespace. */
static bool has_virtual_driver(const char *netdev)
{
	struct ethtool_drvinfo info = { .cmd = ETHTOOL_GDRVINFO };
	struct ifreq request = { .ifr_data = (void *)&info };
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return false;
	(void)snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", netdev);
	(void)ioctl(fd, SIOCETHTOOL, &request);
	close(fd);
	for (size_t i = 0; i < ARRAY_SIZE(virtual_drivers); i++)
		if (!strcmp(info.driver, virtual_drivers[i]))
			return true;
	return false;
}

static enum reach reach_of(const char *netdev, const union dapl_address *address)
{
	for (size_t i = 0; i < ARRAY_SIZE(guest_prefixes); i++)
		if (!strncmp(netdev, guest_prefixes[i], strlen(guest_prefixes[i])))
			return REACH_GUESTS;
	/* A server's management controller often sits at such an address. */
	if (address->any.sa_family == AF_INET &&
	    ntohl(address->v4.sin_addr.s_addr) >> 16 == IPV4_LINK_LOCAL_NET)
		return REACH_GUESTS;
	return has_virtual_driver(netdev) ? REACH_UNKNOWN : REACH_NETWORK;
}

/* A peer could not use a link-local IPv6 address, whose scope is a number of this host's. */
static bool is_candidate(const struct ifaddrs *entry, union dapl_address *address)
{
	return (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP &&
	       dapl_netdev_has_carrier(entry) && dapl_address_copy(address, entry->ifa_addr) &&
	       (address->any.sa_family == AF_INET ||
		!IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr));
}

static const struct ifaddrs *next_candidate(const struct ifaddrs *entry,
					    union dapl_address *address)
{
	while (entry && !is_candidate(entry, address))
		entry = entry->ifa_next;
	return entry;
}

/* NULL if the name does not resolve. */
static struct addrinfo *look_up_host_name(void)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	char name[HOST_NAME_MAX + 1] = "";
	struct addrinfo *answers;

	if (gethostname(name, sizeof(name) - 1) || getaddrinfo(name, NULL, &hints, &answers))
		return NULL;
	return answers;
}

static bool is_among(const struct addrinfo *answers, const union dapl_address *wanted)
{
	union dapl_address address;

	for (const struct addrinfo *answer = answers; answer; answer = answer->ai_next)
		if (dapl_address_copy(&address, answer->ai_addr) &&
		    dapl_address_same_host(&address, wanted))
			return true;
	return false;
}

/* A name may resolve to all of a host's addresses, so it only ranks the candidates. */
static enum dapl_default_reason choose_candidate(const struct ifaddrs *entries,
						 union dapl_address *best)
{
	const struct ifaddrs *first = next_candidate(entries, best);
	bool best_is_named = false, is_alone = true;
	union dapl_address address;
	struct addrinfo *answers;
	int best_rank = -1;

	if (!first)
		return DAPL_DEFAULT_NONE;
	answers = look_up_host_name();
	for (const struct ifaddrs *entry = first; (entry = next_candidate(entry, &address));
	     entry = entry->ifa_next) {
		bool is_named = is_among(answers, &address);
		/* Each term outweighs those after it. */
		int rank = 100 * is_named + 10 * (int)reach_of(entry->ifa_name, &address) +
			   dapl_address_preference(&address);

		is_alone &= !strcmp(entry->ifa_name, first->ifa_name);
		if (rank > best_rank) {
			best_rank = rank;
			best_is_named = is_named;
			*best = address;
		}
	}
	if (answers)
		freeaddrinfo(answers);
	if (best_is_named)
		return DAPL_DEFAULT_HOST_NAME;
	return is_alone && reach_of(first->ifa_name, best) == REACH_NETWORK
		       ? DAPL_DEFAULT_ONLY_INTERFACE
		       : DAPL_DEFAULT_GUESS;
}

enum dapl_default_reason dapl_default_address(const struct ifaddrs *entries,
					      union dapl_address *address)
{
	enum dapl_default_reason reason;

	for (size_t i = 0; i < ARRAY_SIZE(route_files); i++)
		if (address_of_default_route(entries, &route_files[i], address))
			return DAPL_DEFAULT_ROUTE;
	reason = choose_candidate(entries, address);
	if (reason == DAPL_DEFAULT_NONE && dapl_address_of_netdev(entries, "lo", address))
		return DAPL_DEFAULT_LOOPBACK;
	return reason;
}
