/* SPDX-License-Identifier: BSD-2-Clause */
/* The entry point that libfabric calls, the provider's settings, and its one fabric. */
#include <config.h>

#include <stdio.h>
#include <stdlib.h>

#include "libfabric/internal.h"

struct datfi_settings datfi_settings = { .ia = "auto", .unexpected_limit = 64 << 20 };

int datfi_dat_failure(const char *call, DAT_RETURN result)
{
	const char *type = "an unknown error", *subtype = "";

	dat_strerror(result, &type, &subtype);
	datfi_warn(FI_LOG_CORE, "%s on IA %s failed: %s %s\n", call, datfi_settings.ia, type,
		   subtype);
	switch (DAT_GET_TYPE(result)) {
	case DAT_INSUFFICIENT_RESOURCES:
		return -FI_ENOMEM;
	case DAT_PROVIDER_NOT_FOUND:
		return -FI_ENODEV;
	case DAT_INVALID_ADDRESS:
	case DAT_CONN_QUAL_UNAVAILABLE:
		return -FI_EADDRNOTAVAIL;
	case DAT_PRIVILEGES_VIOLATION:
		return -FI_EACCES;
	case DAT_INVALID_PARAMETER:
	case DAT_LENGTH_ERROR:
		return -FI_EINVAL;
	default:
		return -FI_EIO;
	}
}

const char *datfi_error_text(int error, char *buffer, size_t size)
{
	if (!buffer || !size)
		return fi_strerror(error);
	snprintf(buffer, size, "%s", fi_strerror(error));
	return buffer;
}

int datfi_no_bind(struct fid *fid UNUSED, struct fid *other UNUSED, uint64_t flags UNUSED)
{
	return -FI_ENOSYS;
}

int datfi_no_control(struct fid *fid UNUSED, int command UNUSED, void *argument UNUSED)
{
	return -FI_ENOSYS;
}

int datfi_no_ops_open(struct fid *fid UNUSED, const char *name UNUSED, uint64_t flags UNUSED,
		      void **ops UNUSED, void *context UNUSED)
{
	return -FI_ENOSYS;
}

static int no_passive_ep(struct fid_fabric *fabric UNUSED, struct fi_info *info UNUSED,
			 struct fid_pep **pep UNUSED, void *context UNUSED)
{
	return -FI_ENOSYS;
}

static int no_wait_open(struct fid_fabric *fabric UNUSED, struct fi_wait_attr *attr UNUSED,
			struct fid_wait **set UNUSED)
{
	return -FI_ENOSYS;
}

static int trywait_one(struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_CQ:
		return datfi_cq_trywait(fid);
	case FI_CLASS_CNTR:
		return datfi_counter_trywait(fid);
	case FI_CLASS_EQ:
		return datfi_eq_trywait(fid);
	default:
		return -FI_EINVAL;
	}
}

static int fabric_trywait(struct fid_fabric *fabric UNUSED, struct fid **fids, int count)
{
	int result = 0;

	for (int i = 0; i < count && !result; i++)
		result = trywait_one(fids[i]);
	return result;
}

static int fabric_close(struct fid *fid)
{
	struct datfi_fabric *fabric = container_of(fid, struct datfi_fabric, fid.fid);

	if (fabric->users)
		return -FI_EBUSY;
	free(fabric);
	return 0;
}

static struct fi_ops fabric_fid_ops = DATFI_FID_OPS(fabric_close, datfi_no_bind, datfi_no_control);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = datfi_domain_open,
	.passive_ep = no_passive_ep,
	.eq_open = datfi_eq_open,
	.wait_open = no_wait_open,
	.trywait = fabric_trywait,
};

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context)
{
	struct datfi_fabric *fabric;

	if (attr->name && strcmp(attr->name, datfi_provider.name) != 0)
		return -FI_ENODATA;
	fabric = calloc(1, sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid = (struct fid_fabric){ { FI_CLASS_FABRIC, context, &fabric_fid_ops },
					   &fabric_ops,
					   attr->api_version };
	*opened = &fabric->fid;
	return 0;
}

struct fi_provider datfi_provider = {
	.version = FI_VERSION(DAPL_VERSION_MAJOR, DAPL_VERSION_MINOR),
	.name = "dat",
	.getinfo = datfi_getinfo,
	.fabric = open_fabric,
};

/* libfabric's own reading of a size would take "64M" for 64, and a mistake for 0. */
static void read_size(const char *name, size_t *size)
{
	unsigned long long value;
	char *text, *end;

	if (fi_param_get(&datfi_provider, name, &text) || !*text)
		return;
	value = strtoull(text, &end, 10);
	if (*text >= '0' && *text <= '9' && !*end && value && value <= DATFI_MAX_MESSAGE)
		*size = (size_t)value;
	else
		fprintf(stderr,
			"libfabric provider dat: ignoring %s \"%s\", which is not a positive number of bytes\n",
			name, text);
}

static void read_settings(void)
{
	int early_sends;
	char *ia;

	fi_param_define(&datfi_provider, "ia", FI_PARAM_STRING,
			"The DAT interface adapter to use (default: auto)");
	fi_param_define(&datfi_provider, "eager_limit", FI_PARAM_STRING,
			"The most bytes that are sent without a rendezvous (default: by link)");
	fi_param_define(&datfi_provider, "unexpected_limit", FI_PARAM_STRING,
			"The bytes of unexpected messages that an endpoint keeps before its peers "
			"have to keep theirs (default: 64 MiB)");
	fi_param_define(&datfi_provider, "early_sends", FI_PARAM_BOOL,
			"Complete a send when its buffer is free, even if FI_TRANSMIT_COMPLETE or "
			"FI_DELIVERY_COMPLETE was asked for (default: no)");
	if (!fi_param_get(&datfi_provider, "early_sends", &early_sends))
		datfi_settings.early_sends = early_sends > 0;
	if (!fi_param_get(&datfi_provider, "ia", &ia) && *ia) {
		static char copy[DAT_NAME_MAX_LENGTH + 1];

		/* A name that is too long stays so, and the registry refuses it. */
		snprintf(copy, sizeof(copy), "%s", ia);
		datfi_settings.ia = copy;
	}
	read_size("eager_limit", &datfi_settings.eager_limit);
	read_size("unexpected_limit", &datfi_settings.unexpected_limit);
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
	/*
	 * libfabric passes over a provider that is older than the version that a program asks for.
	 */
	datfi_provider.fi_version = fi_version();
	read_settings();
	return &datfi_provider;
}
