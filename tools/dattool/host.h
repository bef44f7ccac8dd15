/* SPDX-License-Identifier: BSD-2-Clause */
/* What the kernel says of this host's network interfaces and RDMA ports. */
#ifndef DATTOOL_HOST_H
#define DATTOOL_HOST_H

#include <jansson.h>

#include "dapl/util/address.h"

/* Null for a family other than IPv4 and IPv6. */
json_t *address_value(const union dapl_address *address);

/* The names of the interfaces that are up and have an IP address. */
json_t *usable_netdevs(void);
/* The name of the interface that has this address, or null. */
json_t *netdev_of_address(const union dapl_address *address);
/* Adds "netdev_state" and "netdev_mtu". */
void describe_netdev(json_t *object, const char *netdev);

/* Objects of "device", "port", "state", "link_layer" and "rate". */
json_t *rdma_ports(void);

/* The first line of a file of /proc or /sys, or null. */
DAPL_PRINTF(1) json_t *read_line(const char *path_format, ...);

#endif
