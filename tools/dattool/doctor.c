/* SPDX-License-Identifier: BSD-2-Clause */
/* The command doctor: checks the host and the installation, and gives a remedy for each fault. */
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "dapl/util/settings.h"
#include "tools/dattool/commands.h"
#include "tools/dattool/findings.h"
#include "tools/dattool/host.h"
#include "tools/dattool/output.h"
#include "tools/dattool/survey.h"
#include "tools/dattool/trials.h"
#include "tools/lib/adapter.h"

/* Each connection of the software provider holds a descriptor. */
#define ENOUGH_DESCRIPTORS 1024
#define ENOUGH_LOCKED_BYTES (UINT64_C(1) << 30)
#define KIB 1024

static const char *const severity_names[] = {
	[SEVERITY_OK] = "ok",
	[SEVERITY_NOTE] = "note",
	[SEVERITY_WARNING] = "warning",
	[SEVERITY_ERROR] = "error",
};

void add_finding(json_t *findings, const char *check, enum severity severity, json_t *cause,
		 json_t *remedy)
{
	append(findings, json_pack("{ss ss so so?}", "check", check, "severity",
				   severity_names[severity], "cause", cause, "remedy", remedy));
}

static void check_conf(json_t *findings, const json_t *conf)
{
	const json_t *bad_lines = json_object_get(conf, "bad_lines"), *bad_line;
	const char *file = text_of(conf, "file");
	size_t index;

	if (!*file)
		add_finding(findings, "dat.conf", SEVERITY_NOTE,
			    json_string("there is none, so only the built-in names open"),
			    json_string("Add other names with 'dattool config add'."));
	else if (*text_of(conf, "error"))
		add_finding(
			findings, "dat.conf", SEVERITY_ERROR,
			text_format("cannot read %s: %s", file, text_of(conf, "error")),
			json_string(
				"Make it a readable file of at most 1 MiB, or correct DAT_OVERRIDE."));
	else if (json_array_size(bad_lines) == 0)
		add_finding(findings, "dat.conf", SEVERITY_OK,
			    text_format("%s has no bad lines", file), NULL);
	json_array_foreach (bad_lines, index, bad_line)
		add_finding(findings, "dat.conf", SEVERITY_ERROR,
			    text_format("%s:%" JSON_INTEGER_FORMAT " is ignored: %s", file,
					number_of(bad_line, "line"), text_of(bad_line, "cause")),
			    json_string("Correct or delete the line; see dat.conf(5)."));
	if (bad_lines_left_out(conf))
		add_finding(findings, "dat.conf", SEVERITY_ERROR,
			    text_format("%s has %" JSON_INTEGER_FORMAT " more bad lines", file,
					bad_lines_left_out(conf)),
			    json_string("Check that this is the right file."));
	json_array_foreach (json_object_get(conf, "suspect_lines"), index, bad_line)
		add_finding(
			findings, "dat.conf", SEVERITY_WARNING,
			text_format("%s:%" JSON_INTEGER_FORMAT ": %s", file,
				    number_of(bad_line, "line"), text_of(bad_line, "cause")),
			json_string(
				"Type the line again; text pasted from a web page often has one."));
}

static void check_devices(json_t *findings, const json_t *ports)
{
	const json_t *port;
	size_t index;

	if (json_array_size(ports) == 0)
		add_finding(
			findings, "devices", SEVERITY_NOTE,
			json_string(
				"this host has no RDMA device, so only the software provider opens"),
			json_string(
				"If it has an adapter, load the driver; 'rdma link' then lists it."));
	json_array_foreach (ports, index, port) {
		bool active = !strcmp(text_of(port, "state"), "ACTIVE");

		add_finding(
			findings, "devices", active ? SEVERITY_OK : SEVERITY_WARNING,
			text_format("%s port %" JSON_INTEGER_FORMAT " (%s) is %s",
				    text_of(port, "device"), number_of(port, "port"),
				    text_of(port, "link_layer"), text_of(port, "state")),
			active ? NULL
			       : json_string(
					 "If it is meant to be used, check the cable, that its interface is up, and on InfiniBand that a subnet manager runs."));
	}
}

static rlim_t limit_of(int resource)
{
	struct rlimit limit;

	return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

static void check_limits(json_t *findings, bool has_devices)
{
	rlim_t locked = limit_of(RLIMIT_MEMLOCK), descriptors = limit_of(RLIMIT_NOFILE);
	bool too_little = has_devices && locked < ENOUGH_LOCKED_BYTES;
	bool too_few = descriptors < ENOUGH_DESCRIPTORS;

	add_finding(
		findings, "locked memory", too_little ? SEVERITY_WARNING : SEVERITY_OK,
		locked == RLIM_INFINITY
			? json_string("unlimited")
			: text_format("the limit is %llu KiB; %s", (unsigned long long)locked / KIB,
				      has_devices
					      ? "the verbs provider locks all that is registered"
					      : "the software provider locks none"),
		too_little
			? json_string(
				  "Set memlock to unlimited in /etc/security/limits.conf, or LimitMEMLOCK=infinity in the service that starts the job.")
			: NULL);
	add_finding(
		findings, "descriptors", too_few ? SEVERITY_WARNING : SEVERITY_OK,
		text_format("the limit is %llu; each software connection takes one",
			    (unsigned long long)descriptors),
		too_few ? json_string(
				  "Raise it with 'ulimit -n', or with nofile in /etc/security/limits.conf.")
			: NULL);
}

/* Yama refuses with EPERM, so it is never the cause of ENOSYS. A seccomp filter may be. */
static json_t *remedy_for_missing_call(void)
{
	return text_format(
		"Use a kernel with CONFIG_CROSS_MEMORY_ATTACH%s.",
		prctl(PR_GET_SECCOMP) > 0
			? ", or allow process_vm_readv and process_vm_writev in the seccomp filter"
			: "");
}

static json_t *remedy_for_direct_copy(void)
{
	json_t *scope = read_line("/proc/sys/kernel/yama/ptrace_scope");
	bool yama_refuses = json_is_string(scope) && strcmp(json_string_value(scope), "0") != 0;
	const char *remedy =
		"Allow ptrace between one user's processes in the security module's policy.";

	json_decref(scope);
	if (prctl(PR_GET_SECCOMP) > 0)
		return text_format(
			"Allow process_vm_readv and process_vm_writev in the seccomp filter (in a container, add CAP_SYS_PTRACE)%s.",
			yama_refuses ? ", and run 'sysctl kernel.yama.ptrace_scope=0'" : "");
	if (yama_refuses)
		remedy =
			"Run 'sysctl kernel.yama.ptrace_scope=0', which lets a user's processes read each other.";
	return json_string(remedy);
}

static void check_direct_copy(json_t *findings)
{
	json_t *trial;

	/* A filter that needs this setting would kill the trial. */
	if (!dapl_setting_read(DAPL_SET_OPTIONAL_SYSCALLS)) {
		add_finding(findings, "direct copy", SEVERITY_NOTE,
			    json_string("turned off by DAPL_OPTIONAL_SYSCALLS=0"), NULL);
		return;
	}
	trial = try_direct_copy();
	if (*text_of(trial, "cause"))
		add_finding(
			findings, "direct copy", SEVERITY_WARNING,
			text_format(
				"refused (%s), so transfers within this host go through rings, which is slower",
				text_of(trial, "cause")),
			flag_of(trial, "call_is_missing") ? remedy_for_missing_call()
							  : remedy_for_direct_copy());
	else
		add_finding(findings, "direct copy", SEVERITY_OK,
			    json_string("allowed between this user's processes"), NULL);
	json_decref(trial);
}

static void print_findings(const json_t *document)
{
	const json_t *finding;
	size_t index;

	json_array_foreach (json_object_get(document, "findings"), index, finding) {
		print_line("%-8s %-14s %s", text_of(finding, "severity"), text_of(finding, "check"),
			   text_of(finding, "cause"));
		if (*text_of(finding, "remedy"))
			print_line("%-8s %-14s -> %s", "", "", text_of(finding, "remedy"));
	}
}

static bool has_error(const json_t *findings)
{
	const json_t *finding;
	size_t index;

	json_array_foreach (findings, index, finding)
		if (!strcmp(text_of(finding, "severity"), severity_names[SEVERITY_ERROR]))
			return true;
	return false;
}

bool run_doctor(const struct request *request)
{
	const char *name = request->operands[0];
	struct dat_catalog catalog;
	json_t *conf = load_conf(&catalog, dat_conf_path());
	json_t *findings = json_array(), *ports = rdma_ports(), *ias = survey(&catalog, name);
	bool healthy;

	if (!name)
		name = find_open(ias, DEFAULT_IA_NAME) ? DEFAULT_IA_NAME : "soft";
	check_conf(findings, conf);
	check_settings(findings, find_open(ias, name));
	check_devices(findings, ports);
	if (check_key(findings)) {
		check_entries(findings, ias, ports, request->operands[0]);
		check_roce(findings, ias, request->operands[0] != NULL);
	}
	check_limits(findings, json_array_size(ports) > 0);
	check_direct_copy(findings);
	if (find_open(ias, name)) {
		check_default_interface(findings, find_open(ias, name));
		check_multipath(findings, text_of(find_open(ias, name), "netdev"));
		check_transfers(findings, name);
		check_fabric_provider(findings, name);
	}
	if (request->peer)
		check_peer(findings, name, request->peer,
			   request->qualifier ? request->qualifier : DAPLTEST_QUALIFIER);

	healthy = !has_error(findings);
	print_result(json_pack("{sb so}", "healthy", healthy, "findings", findings), request->json,
		     print_findings);
	json_decref(ias);
	json_decref(ports);
	json_decref(conf);
	dat_catalog_free(&catalog);
	return healthy;
}
