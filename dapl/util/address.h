/* SPDX-License-Identifier: BSD-2-Clause */
/* IP addresses, and the local address that an interface, address or host name stands for. */
#ifndef DAPL_UTIL_ADDRESS_H
#define DAPL_UTIL_ADDRESS_H

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "dapl/util/base.h"

/*
 * A QP on an InfiniBand or RoCE port, as the reference's UD CM overlays it on an IPv6 address. The
 * LID and the QP number are big endian.
 */
struct dapl_qp_address {
	sa_family_t family; /* AF_INET6, so that programs copy all of it */
	uint16_t lid;
	uint32_t qp_num;
	struct in6_addr gid;
	uint8_t unused[3];
	uint8_t qp_type; /* enum ibv_qp_type */
};
static_assert(sizeof(struct dapl_qp_address) == sizeof(struct sockaddr_in6), "it is an overlay");

union dapl_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
	struct dapl_qp_address qp;
};

struct dapl_address_text {
	char text[INET6_ADDRSTRLEN + sizeof(" QP 0xffffffff")];
};

/*
 * "192.0.2.1:80" or "[::1]:80", without the port if it is 0. A QP is "LID 0x2 QP 0x11", or has its
 * GID if it has no LID. Lives to the end of the statement.
 */
#define DAPL_ADDRESS_TEXT(address) dapl_address_format((address), &(struct dapl_address_text){ "" })

const char *dapl_address_format(const union dapl_address *address, struct dapl_address_text *out);

/* Reads no more of from than its family needs. False for a family other than IPv4 and IPv6. */
bool dapl_address_copy(union dapl_address *to, const struct sockaddr *from);

socklen_t dapl_address_size(const union dapl_address *address);
uint16_t dapl_address_port(const union dapl_address *address);
void dapl_address_set_port(union dapl_address *address, uint16_t port);
bool dapl_address_same_host(const union dapl_address *a, const union dapl_address *b);
bool dapl_address_is_loopback(const union dapl_address *address);
/* An IPv4 address is mapped to ::ffff:0:0/96, as in a RoCE GID. */
struct in6_addr dapl_address_as_v6(const union dapl_address *address);
/* Whether a connection to it would stay within this host. True if that cannot be found out. */
bool dapl_address_is_local(const union dapl_address *address);
/* The interface whose address the kernel would send to this peer from. False if there is none. */
bool dapl_address_route_netdev(const union dapl_address *peer, char netdev[IF_NAMESIZE]);

/*
 * localhost, and the 127.0.1.1 that Debian gives the host's name, stand for this host, where a
 * listener may be at the IA's own address or on loopback. Lists those other addresses, with the
 * peer's port, and returns how many. Any other peer has none.
 */
#define DAPL_MAX_ALIASES 2
size_t dapl_address_aliases(const union dapl_address *peer, const union dapl_address *own,
			    union dapl_address aliases[DAPL_MAX_ALIASES]);

/* Higher is better. Many consumers pass on only 16 bytes of an address, so IPv4 comes first. */
int dapl_address_preference(const union dapl_address *address);

/*
 * Finds the address of this host that name stands for: an interface that is up (IPv4 first), also
 * by an altname; an address; a subnet such as "10.1.0.0/16"; a host name; or "default"
 * (default_address.h). Returns 0, or writes the cause and returns an errno value:
 * EADDRNOTAVAIL if there is none.
 */
int dapl_address_resolve_local(const char *name, union dapl_address *address, char *cause,
			       size_t cause_size);

/* These take the result of getifaddrs. The first is false if the interface is down or has none. */
bool dapl_address_of_netdev(const struct ifaddrs *entries, const char *netdev,
			    union dapl_address *best);
bool dapl_netdev_has_carrier(const struct ifaddrs *entry);

/* True if the address is on interfaces of this host, and none of them has a carrier. */
bool dapl_address_lacks_carrier(const union dapl_address *address);

#endif
