/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which ICMP message ended a connect. errno alone is the same for a firewall's refusal as for a
 * host that is down, or for a port on which nothing listens.
 */
#include <time.h> /* before errqueue.h, which needs struct timespec */

#include <linux/errqueue.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "dapl/soft/iwarp/tcp.h"

void tcp_keep_icmp(int fd, int family, bool keep)
{
	const int value = keep;

	if (family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_RECVERR, &value, sizeof(value));
	else
		setsockopt(fd, IPPROTO_IP, IP_RECVERR, &value, sizeof(value));
}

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

enum tcp_icmp tcp_take_icmp(int fd, const union dapl_address *local, const union dapl_address *peer,
			    union dapl_address *sender)
{
	struct report {
		struct sock_extended_err error;
		union dapl_address sender;
	} report = { 0 };
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(report))];
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };
	struct cmsghdr *header;

	if (recvmsg(fd, &message, MSG_ERRQUEUE) < 0 || !(header = CMSG_FIRSTHDR(&message)))
		return TCP_ICMP_UNCLEAR;
	memcpy(&report, CMSG_DATA(header),
	       dapl_min(header->cmsg_len - CMSG_LEN(0), sizeof(report)));
	*sender = report.sender;
	if (report.error.ee_origin != SO_EE_ORIGIN_ICMP &&
	    report.error.ee_origin != SO_EE_ORIGIN_ICMP6)
		return TCP_ICMP_UNCLEAR;
	/* An ICMP error from the peer's own address means a firewall. */
	if (!could_be_from_routing(&report.error) || dapl_address_same_host(sender, peer))
		return TCP_ICMP_FIREWALL;
	return dapl_address_same_host(sender, local) ? TCP_ICMP_NO_NEIGHBOUR : TCP_ICMP_UNCLEAR;
}
