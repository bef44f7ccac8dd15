/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads the state of network interfaces and RDMA ports. */
#include "tools/dattool/host.h"

#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tools/dattool/output.h"

#define RDMA_DEVICES "/sys/class/infiniband/"

json_t *address_value(const union dapl_address *address)
{
	if (address->any.sa_family != AF_INET && address->any.sa_family != AF_INET6)
		return json_null();
	return text_value(DAPL_ADDRESS_TEXT(address));
}

/* An IPv4 address may carry a label such as "eth0:1" in place of its interface's name. */
static json_t *netdev_name(const struct ifaddrs *entry)
{
	return text_field(entry->ifa_name, strcspn(entry->ifa_name, ":"));
}

static bool holds(const json_t *array, const json_t *value)
{
	for (size_t i = 0; i < json_array_size(array); i++)
		if (json_equal(json_array_get(array, i), value))
			return true;
	return false;
}

/* The interfaces that are up and have this address, or with NULL any. */
static json_t *find_netdevs(const union dapl_address *wanted)
{
	json_t *names = json_array();
	struct ifaddrs *entries;

	if (getifaddrs(&entries) != 0)
		return names;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		json_t *name = netdev_name(entry);
		union dapl_address address;

		if ((entry->ifa_flags & IFF_UP) && dapl_address_copy(&address, entry->ifa_addr) &&
		    (!wanted || dapl_address_same_host(&address, wanted)) && !holds(names, name))
			json_array_append(names, name);
		json_decref(name);
	}
	freeifaddrs(entries);
	return names;
}

json_t *usable_netdevs(void)
{
	return find_netdevs(NULL);
}

json_t *netdev_of_address(const union dapl_address *address)
{
	json_t *names, *name;

	/* Loopback answers for its whole subnet. */
	if (address->any.sa_family == AF_INET &&
	    ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET)
		return json_string("lo");
	/* Several interfaces may have the same link-local address. */
	if (address->any.sa_family == AF_INET6 && address->v6.sin6_scope_id)
		return text_value(
			if_indextoname(address->v6.sin6_scope_id, (char[IF_NAMESIZE]){ "" }));
	names = find_netdevs(address);
	name = json_incref(json_array_get(names, 0));
	json_decref(names);
	return name ? name : json_null();
}

/* Not from /sys, which may show another network namespace. */
void describe_netdev(json_t *object, const char *netdev)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { 0 };

	if (fd < 0)
		return;
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", netdev);
	if (ioctl(fd, SIOCGIFFLAGS, &request) == 0)
		put(object, "netdev_state",
		    json_string(!(request.ifr_flags & IFF_UP)	  ? "down"
				: request.ifr_flags & IFF_RUNNING ? "up"
								  : "no carrier"));
	if (ioctl(fd, SIOCGIFMTU, &request) == 0)
		put(object, "netdev_mtu", json_integer(request.ifr_mtu));
	close(fd);
}

json_t *read_line(const char *path_format, ...)
{
	char path[PATH_MAX], line[256] = "";
	va_list arguments;
	FILE *file;

	va_start(arguments, path_format);
	vsnprintf(path, sizeof(path), path_format, arguments);
	va_end(arguments);
	file = fopen(path, "re");
	if (!file)
		return json_null();
	if (!fgets(line, sizeof(line), file))
		line[0] = '\0';
	fclose(file);
	line[strcspn(line, "\n")] = '\0';
	return text_field(line, sizeof(line));
}

static json_t *describe_port(const char *path)
{
	const char *device = path + strlen(RDMA_DEVICES);
	json_t *numbered_state = read_line("%s/state", path); /* "4: ACTIVE" */
	const char *state = json_string_value(numbered_state);
	json_t *port = json_object();

	put(port, "device", text_field(device, strcspn(device, "/")));
	put(port, "port", json_integer(strtol(strrchr(path, '/') + 1, NULL, 10)));
	put(port, "state", text_value(state ? state + strspn(state, "0123456789: ") : NULL));
	put(port, "link_layer", read_line("%s/link_layer", path));
	put(port, "rate", read_line("%s/rate", path));
	json_decref(numbered_state);
	return port;
}

json_t *rdma_ports(void)
{
	json_t *ports = json_array();
	glob_t found;

	if (glob(RDMA_DEVICES "*/ports/*", 0, NULL, &found) != 0)
		return ports;
	for (size_t i = 0; i < found.gl_pathc; i++)
		append(ports, describe_port(found.gl_pathv[i]));
	globfree(&found);
	return ports;
}
