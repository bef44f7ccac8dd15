/* SPDX-License-Identifier: BSD-2-Clause */
/* The host's RDMA devices, and what to say when ia_params names none of them. */
#include "dapl/openib_common/verbs.h"

#include <errno.h>
#include <glob.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool any_file_matches(const char *pattern)
{
	glob_t found = { 0 };
	int result = glob(pattern, GLOB_NOSORT, NULL, &found);

	globfree(&found);
	return result != GLOB_NOMATCH;
}

/* SYSFS_PATH makes libibverbs look elsewhere. A container may show only /sys or only /dev. */
static bool may_have_devices(void)
{
	return getenv("SYSFS_PATH") || any_file_matches("/sys/class/infiniband_verbs/uverbs*") ||
	       any_file_matches("/dev/infiniband/uverbs*");
}

/* libibverbs' first call prints a warning if little memory may be locked, even with no device. */
struct ibv_device **verbs_list_devices(char cause[DAPL_CAUSE_SIZE])
{
	struct ibv_device **devices = may_have_devices() ? ibv_get_device_list(NULL) : NULL;

	if (devices && devices[0])
		return devices;
	if (devices)
		ibv_free_device_list(devices);
	(void)snprintf(cause, DAPL_CAUSE_SIZE, "this host has no RDMA device%s",
		       access("/sys/class/infiniband_verbs", F_OK)
			       ? " (the kernel module ib_uverbs is not loaded)"
			       : "");
	return NULL;
}

struct ibv_device *verbs_device_named(struct ibv_device **devices, const char *name)
{
	while (*devices && strcmp(ibv_get_device_name(*devices), name) != 0)
		devices++;
	return *devices;
}

/* A line that names an interface, an address or a host has the port 0 by custom. */
static bool looks_like_device(const char *name, unsigned int port)
{
	return port && !strpbrk(name, ".:/") && !if_nametoindex(name);
}

static void name_present_devices(struct ibv_device **devices, const char *name,
				 char cause[DAPL_CAUSE_SIZE])
{
	int length = snprintf(cause, DAPL_CAUSE_SIZE, "\"%s\": no such RDMA device; this host has",
			      name);

	for (size_t i = 0; devices[i] && length < DAPL_CAUSE_SIZE; i++)
		length += snprintf(cause + length, DAPL_CAUSE_SIZE - (size_t)length, "%s %s",
				   i ? "," : "", ibv_get_device_name(devices[i]));
}

DAT_RETURN verbs_resolve_local(struct verbs_ia *via, struct ibv_device **devices, const char *name,
			       unsigned int port, char cause[DAPL_CAUSE_SIZE])
{
	int error = dapl_address_resolve_local(name, &via->ia->address, cause, DAPL_CAUSE_SIZE);

	if (error == EADDRNOTAVAIL && looks_like_device(name, port))
		name_present_devices(devices, name, cause);
	return dapl_return_of_errno(error);
}
