/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens an entry in a child process, and describes the IA. */
#include "tools/dattool/probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dat/loader.h"
#include "dat/provider_hooks.h"
#include "tools/dattool/child.h"
#include "tools/dattool/host.h"
#include "tools/dattool/output.h"
#include "tools/lib/adapter.h"

/* Under its own name, the registry would go on to the name's other entries. */
#define PROBE_NAME "dattool"

static char cause[DAT_CAUSE_SIZE];

/* Takes the place of the registry's, which keeps the cause for its log. */
void dats_explain_open_failure(const char *text)
{
	snprintf(cause, sizeof(cause), "%s", text ? text : "");
}

#define PUT_COUNT(object, attributes, field) put(object, #field, count_value((attributes)->field))
#define PUT_FLAG(object, attributes, field) put(object, #field, json_boolean((attributes)->field))

static json_t *describe_limits(const DAT_IA_ATTR *ia, const DAT_PROVIDER_ATTR *provider)
{
	json_t *limits = json_object();

	PUT_COUNT(limits, ia, max_message_size);
	PUT_COUNT(limits, ia, max_rdma_size);
	PUT_COUNT(limits, provider, max_private_data_size);
	PUT_COUNT(limits, ia, max_eps);
	PUT_COUNT(limits, ia, max_dto_per_ep);
	PUT_COUNT(limits, ia, max_iov_segments_per_dto);
	PUT_COUNT(limits, ia, max_iov_segments_per_rdma_read);
	PUT_COUNT(limits, ia, max_iov_segments_per_rdma_write);
	PUT_COUNT(limits, ia, max_rdma_read_per_ep_in);
	PUT_COUNT(limits, ia, max_rdma_read_per_ep_out);
	PUT_COUNT(limits, ia, max_rdma_read_in);
	PUT_COUNT(limits, ia, max_rdma_read_out);
	PUT_COUNT(limits, ia, max_evds);
	PUT_COUNT(limits, ia, max_evd_qlen);
	PUT_COUNT(limits, ia, max_pzs);
	PUT_COUNT(limits, ia, max_lmrs);
	PUT_COUNT(limits, ia, max_lmr_block_size);
	PUT_COUNT(limits, ia, max_rmrs);
	PUT_COUNT(limits, ia, max_srqs);
	PUT_COUNT(limits, ia, max_ep_per_srq);
	PUT_COUNT(limits, ia, max_recv_per_srq);
	return limits;
}

static json_t *describe_capabilities(const DAT_IA_ATTR *ia, const DAT_PROVIDER_ATTR *provider)
{
	json_t *capabilities = json_object();

	put(capabilities, "vendor_name", text_field(ia->vendor_name, sizeof(ia->vendor_name)));
	put(capabilities, "provider_version",
	    text_format("%u.%u", provider->provider_version_major,
			provider->provider_version_minor));
	put(capabilities, "firmware_version",
	    text_format("%u.%u", ia->firmware_version_major, ia->firmware_version_minor));
	PUT_FLAG(capabilities, provider, srq_supported);
	PUT_FLAG(capabilities, ia, zb_supported);
	PUT_FLAG(capabilities, provider, lmr_sync_req);
	PUT_FLAG(capabilities, provider, rdma_write_for_rdma_read_req);
	PUT_COUNT(capabilities, provider, optimal_buffer_alignment);
	PUT_COUNT(capabilities, ia, extension_version);
	return capabilities;
}

static void put_named(json_t *object, const DAT_NAMED_ATTR *attributes, DAT_COUNT count)
{
	for (DAT_COUNT i = 0; attributes && i < count; i++)
		put(object, attributes[i].name, text_value(attributes[i].value));
}

static void describe(json_t *result, const DAT_IA_ATTR *ia, const DAT_PROVIDER_ATTR *provider)
{
	json_t *extensions = json_object();
	union dapl_address address;
	long port;

	put_named(extensions, provider->provider_specific_attr,
		  provider->num_provider_specific_attr);
	put_named(extensions, ia->transport_attr, ia->num_transport_attr);
	put_named(extensions, ia->vendor_attr, ia->num_vendor_attr);
	port = strtol(text_of(extensions, "DAT_IB_PORT_NUMBER"), NULL, 10);
	dapl_address_copy(&address, ia->ia_address_ptr);
	/* An address of the UD CM has a LID in place of a port. */
	if (address.any.sa_family != AF_INET6 || !address.qp.qp_num)
		dapl_address_set_port(&address, 0);

	put(result, "opens", json_true());
	put(result, "provider", json_incref(json_object_get(extensions, "DAT_IB_PROVIDER_NAME")));
	put(result, "device", text_field(ia->adapter_name, sizeof(ia->adapter_name)));
	put(result, "port", port > 0 ? json_integer(port) : NULL);
	put(result, "netdev", netdev_of_address(&address));
	put(result, "carrier", json_boolean(!dapl_address_lacks_carrier(&address)));
	put(result, "address", address_value(&address));
	put(result, "details",
	    json_pack("{so so so}", "capabilities", describe_capabilities(ia, provider), "limits",
		      describe_limits(ia, provider), "extensions", extensions));
}

static bool is_for_rdma_devices(const char *library)
{
	static const char *const stems[] = { "libdaplo", "libdaplcma.", "libdaplscm." };
	const char *slash = strrchr(library, '/');

	for (size_t i = 0; i < COUNT_OF(stems); i++)
		if (!strncmp(slash ? slash + 1 : library, stems[i], strlen(stems[i])))
			return true;
	return false;
}

bool needs_rdma_device(const json_t *ia)
{
	return is_for_rdma_devices(text_of(ia, "library"));
}

bool uses_roce(const json_t *ia)
{
	char word[sizeof("roce?")] = "";

	return sscanf(text_of(ia, "ia_params"), "%*s %*s %5s", word) == 1 && !strcmp(word, "roce");
}

bool lacks_carrier(const json_t *ia)
{
	return json_is_false(json_object_get(ia, "carrier"));
}

static bool has_rdma_device(void)
{
	json_t *ports = rdma_ports();
	bool any = json_array_size(ports) > 0;

	json_decref(ports);
	return any;
}

/* Only our providers give a cause. */
static void explain(json_t *result, const struct dat_conf_entry *entry, DAT_RETURN status)
{
	const char *stage = FAILED_AT_OPEN;

	if (DAT_GET_TYPE(status) == DAT_INVALID_ADDRESS)
		stage = FAILED_AT_ADDRESS;
	else if (DAT_GET_TYPE(status) == DAT_INVALID_PARAMETER)
		stage = FAILED_AT_PARAMETERS;
	if (!cause[0] && is_for_rdma_devices(entry->library) && !has_rdma_device()) {
		snprintf(cause, sizeof(cause), "this host has no RDMA device");
	} else if (!cause[0] && DAT_GET_TYPE(status) == DAT_PROVIDER_NOT_FOUND) {
		stage = FAILED_AT_PARAMETERS;
		snprintf(cause, sizeof(cause), "%s does not accept the parameters \"%s\"",
			 entry->library, entry->ia_params);
	} else if (!cause[0]) {
		snprintf(cause, sizeof(cause), "the provider returned %s", status_name(status));
	}
	put(result, "failed_at", json_string(stage));
	put(result, "cause", text_value(cause));
}

static void open_entry(json_t *result, const void *context)
{
	const struct dat_conf_entry *entry = context;
	DAT_PROVIDER_INFO info = { .ia_name = PROBE_NAME,
				   .dapl_version_major = entry->major < 2 ? 2 : entry->major,
				   .dapl_version_minor = entry->major < 2 ? 0 : entry->minor,
				   .is_thread_safe = entry->thread_safe ? DAT_TRUE : DAT_FALSE };
	DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
	DAT_PROVIDER_ATTR provider = { 0 };
	DAT_IA_ATTR attributes = { 0 };
	struct dat_library library;
	DAT_IA_HANDLE ia;
	DAT_RETURN status;

	if (!dat_library_load(entry, &library, cause)) {
		put(result, "failed_at", json_string(FAILED_AT_LIBRARY));
		put(result, "cause", text_value(cause));
		return;
	}
	put(result, "library_path", text_value(library.path));
	cause[0] = '\0';
	library.init(&info, entry->ia_params);
	/* If the provider did not register, nothing else may answer to the name. */
	setenv("DAT_OVERRIDE", "/dev/null", true);
	status =
		dat_ia_openv(info.ia_name, ASYNC_EVD_LENGTH, &async_evd, &ia,
			     info.dapl_version_major, info.dapl_version_minor, info.is_thread_safe);
	if (status == DAT_SUCCESS)
		status = dat_ia_query(ia, &async_evd, DAT_IA_FIELD_ALL, &attributes,
				      DAT_PROVIDER_FIELD_ALL, &provider);
	if (status != DAT_SUCCESS) {
		explain(result, entry, status);
		return;
	}
	describe(result, &attributes, &provider);
	dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG);
}

void probe_entry(json_t *ia, const struct dat_conf_entry *entry)
{
	static const char *const members[] = { "library_path", "provider",  "device",
					       "port",	       "netdev",    "carrier",
					       "address",      "failed_at", "cause" };

	put(ia, "opens", json_false());
	for (size_t i = 0; i < COUNT_OF(members); i++)
		put(ia, members[i], NULL);
	if (entry->is_default)
		json_object_update_new(ia, run_in_child(open_entry, entry));
	else
		put(ia, "cause", json_string("the entry is nondefault"));
	if (entry->is_default && !flag_of(ia, "opens") && !*text_of(ia, "failed_at"))
		put(ia, "failed_at", json_string(FAILED_AT_OPEN));
}

json_t *probe_library(const char *library, const char *ia_params)
{
	const struct dat_conf_entry entry = {
		.major = 2, .is_default = true, .library = library, .ia_params = ia_params
	};
	json_t *ia = json_object();

	probe_entry(ia, &entry);
	return ia;
}
