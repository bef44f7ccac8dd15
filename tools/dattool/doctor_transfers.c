/* SPDX-License-Identifier: BSD-2-Clause */
/* doctor's verdict on transfers, within this host and to a peer. */
#include <inttypes.h>
#include <string.h>

#include "tools/dattool/findings.h"
#include "tools/dattool/output.h"
#include "tools/dattool/trials.h"

static const char *encryption_of(const json_t *trial)
{
	return flag_of(trial, "encrypted") ? ", encrypted" : "";
}

/* Returns whether the data went through shared memory. */
static bool check_transfer(json_t *findings, const char *name, bool force_wire)
{
	json_t *trial = try_transfer(name, force_wire);
	const char *fallback = force_wire ? "" : text_of(trial, "fallback");
	bool used_shm = !strcmp(text_of(trial, "link"), "shm");

	if (*text_of(trial, "cause"))
		add_finding(
			findings, "transfer", SEVERITY_ERROR,
			text_format("%s failed between two processes%s: %s", name,
				    force_wire ? " without shared memory" : "",
				    text_of(trial, "cause")),
			text_format(
				"Mend what is reported above%s. Then '%sDAPL_DBG_TYPE=0xffff dtest -L -P %s' shows each step.",
				force_wire ? ", and check this host's firewall" : "",
				force_wire ? "DAPL_SOFT_SHM=0 " : "", name));
	else
		add_finding(
			findings, "transfer", SEVERITY_OK,
			text_format(
				"%s sent, wrote and read between two processes, over %s%s%s%s%s",
				name, text_of(trial, "link"), *fallback ? " (" : "", fallback,
				*fallback ? ")" : "", encryption_of(trial)),
			NULL);
	json_decref(trial);
	return used_shm;
}

void check_transfers(json_t *findings, const char *name)
{
	if (check_transfer(findings, name, false))
		check_transfer(findings, name, true);
}

static json_t *remedy_for_peer(const json_t *trial, const char *name, const char *host,
			       uint64_t qualifier)
{
	if (flag_of(trial, "only_small_pass"))
		return json_string(
			"Give both interfaces an MTU that every switch and router between them carries; 'ping -M do -s SIZE' finds it.");
	return text_format(
		"Start 'dapltest -T S -D %s -n %" PRIu64
		"' on %s, name the address that it prints, and let that port through the firewall. 'dattool route' shows which IAs reach an address.",
		name, qualifier, host);
}

void check_peer(json_t *findings, const char *name, const char *host, uint64_t qualifier)
{
	json_t *trial = try_peer(name, host, qualifier);

	if (*text_of(trial, "key_fault"))
		add_finding(
			findings, "peer", SEVERITY_ERROR,
			text_format("%s to %s: %s", name, host, text_of(trial, "key_fault")),
			json_string(
				strstr(text_of(trial, "key_fault"), "DAPL_NAT_ADDRESSES")
					? "If NAT leads to the server, start it with DAPL_NAT_ADDRESSES set to the address that was dialled."
					: "Give both hosts a copy of one key file, name it in DAPL_KEY_FILE on both, and start the server again."));
	else if (*text_of(trial, "cause"))
		add_finding(findings, "peer", SEVERITY_ERROR,
			    text_format("%s to %s: %s", name, host, text_of(trial, "cause")),
			    remedy_for_peer(trial, name, host, qualifier));
	else
		add_finding(findings, "peer", SEVERITY_OK,
			    text_format("%s exchanged small and large messages with %s, over %s%s",
					name, host, text_of(trial, "link"), encryption_of(trial)),
			    NULL);
	json_decref(trial);
}
