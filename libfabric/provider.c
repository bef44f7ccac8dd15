/* SPDX-License-Identifier: BSD-2-Clause */
/* The entry point that libfabric calls, the provider's settings, and its one fabric. */
#include <config.h>

#include <stdio.h>
#include <stdlib.h>

#include "libfabric/internal.h"

int datfi_dat_failure(const char *call, DAT_RETURN result)
{
	const char *type = "an unknown error", *subtype = "";

	dat_strerror(result, &type, &subtype);
	datfi_warn(FI_LOG_CORE, "%s failed: %s %s\n", call, type, subtype);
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

void datfi_revoke(DAT_RETURN (*revoke)(DAT_HANDLE), DAT_HANDLE handle)
{
	while (DAT_GET_TYPE(revoke(handle)) == DAT_TIMEOUT_EXPIRED)
		;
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
	.cleanup = datfi_settle_open_domains,
};

static const char *read_variable(const char *name)
{
	char *text;

	return !fi_param_get(&datfi_provider, name, &text) && *text ? text : NULL;
}

const char *datfi_chosen_ia(void)
{
	return read_variable("IA");
}

const char *datfi_default_ia(void)
{
	const char *name = datfi_chosen_ia();

	return name ? name : "auto";
}

void datfi_read_settings(size_t settings[DATFI_SETTING_COUNT])
{
	for (int i = 0; i < DATFI_SETTING_COUNT; i++) {
		const struct datfi_setting *setting = &datfi_setting_table[i];
		const char *text = read_variable(setting->name);

		settings[i] = setting->preset;
		if (text && !datfi_setting_parse(setting, text, &settings[i]))
			fprintf(stderr,
				"libfabric provider dat: ignoring FI_DAT_%s=\"%.64s\", which is not %s\n",
				setting->name, text, datfi_setting_form(setting));
	}
}

static void define_variables(void)
{
	fi_param_define(&datfi_provider, "IA", FI_PARAM_STRING, DATFI_IA_HELP);
	for (int i = 0; i < DATFI_SETTING_COUNT; i++)
		fi_param_define(&datfi_provider, datfi_setting_table[i].name, FI_PARAM_STRING, "%s",
				datfi_setting_table[i].help);
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
	/* libfabric skips a provider that is older than the version that a program asks for. */
	datfi_provider.fi_version = fi_version();
	define_variables();
	return &datfi_provider;
}
