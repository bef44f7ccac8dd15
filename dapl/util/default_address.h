/* SPDX-License-Identifier: BSD-2-Clause */
/* The interface that an IA takes when none is named. */
#ifndef DAPL_UTIL_DEFAULT_ADDRESS_H
#define DAPL_UTIL_DEFAULT_ADDRESS_H

#include <ifaddrs.h>

#include "dapl/util/address.h"

/* In the order in which they are tried. */
enum dapl_default_reason {
	DAPL_DEFAULT_ROUTE,
	DAPL_DEFAULT_HOST_NAME,
	DAPL_DEFAULT_ONLY_INTERFACE,
	DAPL_DEFAULT_GUESS,
	DAPL_DEFAULT_LOOPBACK,
	DAPL_DEFAULT_NONE,
};

/* Chooses among the result of getifaddrs. The address is valid unless the reason is NONE. */
enum dapl_default_reason dapl_default_address(const struct ifaddrs *entries,
					      union dapl_address *address);

#endif
