/* SPDX-License-Identifier: BSD-2-Clause */
/* doctor's verdict on the entries that do not open, and on the default interface. */
#include <stdio.h>
#include <string.h>

#include "dapl/util/cluster_key.h"
#include "dapl/util/default_address.h"
#include "tools/dattool/findings.h"
#include "tools/dattool/host.h"
#include "tools/dattool/output.h"
#include "tools/dattool/probe.h"
#include "tools/dattool/survey.h"

static bool failed_at(const json_t *ia, const char *stage)
{
	return !strcmp(text_of(ia, "failed_at"), stage);
}

static bool is_barred_by_key(const json_t *ia)
{
	return dapl_cluster_key_path() && (needs_rdma_device(ia) || uses_roce(ia));
}

/* Joins an array of strings with commas, and frees it. */
static json_t *join(json_t *names)
{
	json_t *list = json_string(json_array_size(names) ? "" : "there is none"), *name;
	size_t index;

	json_array_foreach (names, index, name) {
		json_t *longer = text_format("%s%s%s", json_string_value(list), index ? ", " : "",
					     json_string_value(name));

		json_decref(list);
		list = longer;
	}
	json_decref(names);
	return list;
}

/* As IA parameters. */
static json_t *active_ports(void)
{
	json_t *ports = rdma_ports(), *names = json_array(), *port;
	size_t index;

	json_array_foreach (ports, index, port)
		if (!strcmp(text_of(port, "state"), "ACTIVE"))
			append(names,
			       text_format("\"%s %" JSON_INTEGER_FORMAT "\"",
					   text_of(port, "device"), number_of(port, "port")));
	json_decref(ports);
	return names;
}

static json_t *remedy_for_address(const json_t *ia)
{
	json_t *list = join(needs_rdma_device(ia) ? active_ports() : usable_netdevs()), *remedy;

	if (needs_rdma_device(ia))
		remedy = text_format(
			"Name an active port of an RDMA device (%s), or the interface that 'rdma link' shows on one. With rdma_cm it needs an IP address.",
			json_string_value(list));
	else
		remedy = text_format("Name an interface that is up and has an IP address (%s).",
				     json_string_value(list));
	json_decref(list);
	return remedy;
}

static json_t *remedy_for(const json_t *ia, bool has_devices)
{
	if (!*text_of(ia, "failed_at"))
		return json_string("Change \"nondefault\" to \"default\" in that line.");
	if (is_barred_by_key(ia))
		return json_string("Open \"soft\", which encrypts, or unset DAPL_KEY_FILE.");
	if (needs_rdma_device(ia) && !has_devices)
		return json_string(
			"Load the adapter's driver, or open \"auto\" or \"soft\", which need no RDMA device.");
	if (failed_at(ia, FAILED_AT_LIBRARY))
		return text_format(
			"Install %s and what it needs, and run ldconfig; or correct the line, or remove it with 'dattool config remove'.",
			text_of(ia, "library"));
	if (failed_at(ia, FAILED_AT_ADDRESS))
		return remedy_for_address(ia);
	if (failed_at(ia, FAILED_AT_PARAMETERS))
		return json_string(
			"Write the IA parameters as in \"eth0 0\" or \"mlx5_0 1\"; see dat.conf(5).");
	if (uses_roce(ia) && strstr(text_of(ia, "cause"), "UDP port"))
		return json_string(
			"Free the port as the cause says, or open \"soft\", which uses TCP.");
	if (needs_rdma_device(ia))
		return json_string(
			"Install the device's user-space driver (ibverbs-providers), load the modules ib_uverbs and rdma_ucm, and check the permissions in /dev/infiniband.");
	return json_string(
		"Run 'DAT_DBG_TYPE=0xff DAPL_DBG_TYPE=0xffff dattool show' on it for the provider's own account.");
}

static void report_entry(json_t *findings, const json_t *ia, enum severity severity,
			 bool has_devices)
{
	bool lacks_device = needs_rdma_device(ia) && !has_devices && *text_of(ia, "failed_at");
	bool lacks_library = failed_at(ia, FAILED_AT_LIBRARY) && !lacks_device;
	json_t *place = number_of(ia, "line")
				? text_format("%s:%" JSON_INTEGER_FORMAT, text_of(ia, "file"),
					      number_of(ia, "line"))
				: json_string("built in");

	add_finding(
		findings, lacks_library ? "library" : "adapter", severity,
		text_format("%s (%s) does not open: %s", text_of(ia, "name"),
			    json_string_value(place),
			    lacks_device ? "this host has no RDMA device" : text_of(ia, "cause")),
		remedy_for(ia, has_devices));
	json_decref(place);
}

static void report_no_carrier(json_t *findings, const json_t *ia, enum severity severity)
{
	add_finding(
		findings, "carrier", severity,
		text_format("%s has no carrier, so %s %s", text_of(ia, "netdev"),
			    text_of(ia, "name"),
			    flag_of(ia, "chosen") ? "reaches no other host"
						  : "uses another of its lines"),
		text_format(
			"Check the cable and the switch port, until 'ip link show %s' has no NO-CARRIER.",
			text_of(ia, "netdev")));
}

static bool takes_default_interface(const json_t *ia)
{
	char word[sizeof("default?")] = "";

	return sscanf(text_of(ia, "ia_params"), "%8s", word) == 1 && !strcmp(word, "default");
}

/* Hosts have idle interfaces, so of the built-in names only the one that programs get matters. */
static enum severity severity_of_no_carrier(const json_t *ia)
{
	if (!flag_of(ia, "chosen"))
		return SEVERITY_WARNING;
	return number_of(ia, "line") || takes_default_interface(ia) ? SEVERITY_ERROR
								    : SEVERITY_NOTE;
}

static bool has_cause(const json_t *ias, size_t before, const char *cause)
{
	for (size_t i = 0; i < before; i++)
		if (!strcmp(text_of(json_array_get(ias, i), "cause"), cause))
			return true;
	return false;
}

static bool any_verbs_entry_opens(const json_t *ias)
{
	const json_t *ia;
	size_t index;

	json_array_foreach (ias, index, ia)
		if (needs_rdma_device(ia) && flag_of(ia, "opens"))
			return true;
	return false;
}

/*
 * The stock dat.conf has names for every kind of hardware, so on any host most of them fail. That
 * is a fault only if the host has a device and no entry reaches it, and then each cause counts
 * once.
 */
static void check_all_entries(json_t *findings, const json_t *ias, bool has_devices)
{
	bool reaches_device = any_verbs_entry_opens(ias), said_why = false;
	size_t opening = 0, for_other_hardware = 0, index;
	const json_t *ia;

	json_array_foreach (ias, index, ia) {
		bool names_other_hardware = needs_rdma_device(ia) &&
					    (!has_devices || (failed_at(ia, FAILED_AT_ADDRESS) &&
							      (reaches_device || said_why)));

		opening += flag_of(ia, "opens");
		if (lacks_carrier(ia))
			report_no_carrier(findings, ia, severity_of_no_carrier(ia));
		/* check_roce reports on the built-in RoCE names. */
		if (!*text_of(ia, "failed_at") || (uses_roce(ia) && !number_of(ia, "line")) ||
		    is_barred_by_key(ia))
			continue;
		if (names_other_hardware) {
			for_other_hardware++;
		} else if (!needs_rdma_device(ia) || !has_cause(ias, index, text_of(ia, "cause"))) {
			report_entry(findings, ia, SEVERITY_ERROR, has_devices);
			said_why |= needs_rdma_device(ia);
		}
	}
	if (for_other_hardware > 0)
		add_finding(
			findings, "adapter", SEVERITY_NOTE,
			text_format("entries for RDMA hardware that is absent or down: %zu",
				    for_other_hardware),
			json_string("If a program needs one, run 'dattool doctor' with its name."));
	if (opening > 0)
		add_finding(findings, "adapter", SEVERITY_OK,
			    text_format("entries that open: %zu", opening), NULL);
}

void check_entries(json_t *findings, const json_t *ias, const json_t *ports, const char *name)
{
	bool has_devices = json_array_size(ports) > 0;
	const json_t *chosen, *ia;
	size_t index;

	if (!name) {
		check_all_entries(findings, ias, has_devices);
		return;
	}
	chosen = find_open(ias, name);
	json_array_foreach (ias, index, ia) {
		if (ia == chosen)
			break;
		if (lacks_carrier(ia))
			report_no_carrier(findings, ia, SEVERITY_WARNING);
		else
			report_entry(findings, ia, chosen ? SEVERITY_NOTE : SEVERITY_ERROR,
				     has_devices);
	}
	if (lacks_carrier(chosen))
		report_no_carrier(findings, chosen, SEVERITY_ERROR);
	else if (chosen)
		add_finding(findings, "adapter", SEVERITY_OK,
			    text_format("%s opens %s at %s", name, text_of(chosen, "device"),
					text_of(chosen, "address")),
			    NULL);
	else if (json_array_size(ias) == 0)
		add_finding(
			findings, "adapter", SEVERITY_ERROR,
			text_format("no IA is named \"%s\"", name),
			json_string(
				"Take a name from 'dattool list', or add this one with 'dattool config add'."));
}

void check_default_interface(json_t *findings, const json_t *ia)
{
	static const struct {
		enum severity severity;
		const char *why, *remedy;
	} verdicts[DAPL_DEFAULT_NONE] = {
		[DAPL_DEFAULT_ROUTE] = { SEVERITY_OK, "which has the default route", NULL },
		[DAPL_DEFAULT_HOST_NAME] = { SEVERITY_OK,
					     "the address of the host's name, as there is no default route",
					     NULL },
		[DAPL_DEFAULT_ONLY_INTERFACE] = { SEVERITY_OK,
						  "the only interface with an address and a carrier",
						  NULL },
		[DAPL_DEFAULT_GUESS] = { SEVERITY_WARNING,
					 "which is a guess: there is no default route, and the host's name has no interface's address",
					 "If other hosts cannot reach it, open soft-<interface> or soft-<subnet>, or give the host's name the right address in /etc/hosts." },
		[DAPL_DEFAULT_LOOPBACK] = { SEVERITY_NOTE,
					    "as no other interface has an address and a carrier",
					    "Other hosts cannot reach it. For jobs between hosts, bring an interface up." },
	};
	enum dapl_default_reason reason;
	union dapl_address address;
	struct ifaddrs *entries;

	if (!takes_default_interface(ia) || getifaddrs(&entries) != 0)
		return;
	reason = dapl_default_address(entries, &address);
	freeifaddrs(entries);
	if (reason != DAPL_DEFAULT_NONE)
		add_finding(findings, "interface", verdicts[reason].severity,
			    text_format("%s takes %s at %s, %s", text_of(ia, "name"),
					text_of(ia, "netdev"), text_of(ia, "address"),
					verdicts[reason].why),
			    verdicts[reason].remedy ? json_string(verdicts[reason].remedy) : NULL);
}
