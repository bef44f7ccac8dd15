/* SPDX-License-Identifier: BSD-2-Clause */
/* doctor's verdict on what software RoCE needs of the host. */
#include <sys/socket.h>
#include <unistd.h>

#include "tools/dattool/findings.h"
#include "tools/dattool/output.h"
#include "tools/dattool/probe.h"
#include "tools/dattool/trials.h"

/* A connection sends a quarter of the buffer at once, and no more however large that is. */
#define ENOUGH_BUFFER (2 << 20)
#define KIB 1024

/* The kernel doubles what it grants, and grants at most net.core.rmem_max. */
static int largest_receive_buffer(void)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), size = 2 * ENOUGH_BUFFER;
	socklen_t length = sizeof(size);

	if (fd < 0)
		return 0;
	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, length) != 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, &length) != 0)
		size = 0;
	close(fd);
	return size;
}

static void check_buffer(json_t *findings, bool in_use)
{
	int size = largest_receive_buffer();
	json_t *cause =
		text_format("a socket gets a receive buffer of %d KiB%s", size / KIB,
			    size < ENOUGH_BUFFER ? ", which slows RoCE's bulk transfers" : "");

	if (size >= ENOUGH_BUFFER)
		add_finding(findings, "RoCE buffer", SEVERITY_OK, cause, NULL);
	else
		add_finding(
			findings, "RoCE buffer", in_use ? SEVERITY_WARNING : SEVERITY_NOTE, cause,
			json_string(
				"Run 'sysctl net.core.rmem_max=4194304 net.core.wmem_max=4194304' on every host."));
}

/* A sandbox such as gVisor lets the port be bound, and lacks what a connection needs. */
static void check_port(json_t *findings, const char *name, bool in_use)
{
	json_t *trial = try_transfer(name, true);

	if (*text_of(trial, "cause"))
		add_finding(
			findings, "RoCE port", in_use ? SEVERITY_ERROR : SEVERITY_NOTE,
			text_format("%s opens, but a transfer over UDP port 4791 fails: %s", name,
				    text_of(trial, "cause")),
			json_string(
				"Let that port through this host's firewall. In a sandbox without Linux's own UDP stack, such as gVisor, use a soft IA."));
	else
		add_finding(findings, "RoCE port", SEVERITY_OK,
			    text_format("%s moved data over UDP port 4791", name), NULL);
	json_decref(trial);
}

/* check_entries reports an IA that fails if dat.conf or the user has named it. */
void check_roce(json_t *findings, const json_t *ias, bool named)
{
	bool in_use = false, said_why = false;
	const char *to_try = NULL;
	size_t index;
	const json_t *ia;

	json_array_foreach (ias, index, ia) {
		bool asked_for = named || number_of(ia, "line");

		if (!uses_roce(ia))
			continue;
		if (flag_of(ia, "opens") && (!to_try || (asked_for && !in_use))) {
			to_try = text_of(ia, "name");
			in_use = asked_for;
		}
		if (flag_of(ia, "opens") || asked_for || said_why)
			continue;
		said_why = true;
		add_finding(findings, "RoCE port", SEVERITY_NOTE,
			    text_format("%s does not open: %s", text_of(ia, "name"),
					text_of(ia, "cause")),
			    json_string("This matters only to programs that open a RoCE IA."));
	}
	if (!to_try)
		return;
	check_port(findings, to_try, in_use);
	check_buffer(findings, in_use);
}
