/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which ICMP message ended a connect. errno alone is the same for a firewall's refusal as for a
 * host that is down, or for a port on which nothing listens.
 */
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "dapl/soft/core/connect.h"
#include "dapl/soft/iwarp/socket.h"

/* A host or router that cannot deliver a packet uses these codes. A firewall may use any. */
static bool could_be_from_routing(const struct sock_extended_err *error)
{
	if (error->ee_origin == SO_EE_ORIGIN_ICMP6)
		return error->ee_type != ICMP6_DST_UNREACH ||
		       error->ee_code == ICMP6_DST_UNREACH_NOROUTE ||
		       error->ee_code == ICMP6_DST_UNREACH_BEYONDSCOPE ||
		       error->ee_code == ICMP6_DST_UNREACH_ADDR;
	return error->ee_type != ICMP_DEST_UNREACH || error->ee_code == ICMP_NET_UNREACH ||
	       error->ee_code == ICMP_HOST_UNREACH || error->ee_code == ICMP_NET_UNKNOWN ||
	       error->ee_code == ICMP_HOST_UNKNOWN;
}

int tcp_explain_failed_connect(struct tcp_conn *tcp, int error)
{
	struct soft_conn *conn = tcp->stream.conn;
	struct dapl_bounce report;

	if (dapl_socket_take_bounce(tcp->socket.fd, &report, NULL, 0) &&
	    (report.error.ee_origin == SO_EE_ORIGIN_ICMP ||
	     report.error.ee_origin == SO_EE_ORIGIN_ICMP6)) {
		/* An ICMP error from the peer's own address means a firewall. */
		if (!could_be_from_routing(&report.error) ||
		    dapl_address_same_host(&report.sender, &conn->dat->peer)) {
			soft_dial_give_up(conn, DAT_CONNECTION_EVENT_UNREACHABLE,
					  "a firewall at %s rejected the connection (by ICMP)",
					  DAPL_ADDRESS_TEXT(&report.sender));
			return 0;
		}
		/* This host's own report says that address resolution failed. */
		if (dapl_address_same_host(&report.sender, &tcp_ia_of(tcp)->address))
			return error;
	}
	/* The listener hung up on our first request as it was leaving, not over the revision. */
	if (error == ECONNREFUSED && conn->version_was_refused)
		return ECONNRESET;
	return error == EHOSTUNREACH ? SOFT_REPORTED_UNREACHABLE : error;
}
