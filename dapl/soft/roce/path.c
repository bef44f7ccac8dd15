/* SPDX-License-Identifier: BSD-2-Clause */
/* The sending sockets, the paths that own them, and the errors that the network reports. */
#include <netinet/udp.h>

#include "dapl/soft/roce/qp.h"

/* What Linux allows for headers when it derives a RoCE MTU, so that both ends choose alike. */
#define HEADER_ALLOWANCE 96
/* Enough to keep a link busy. More would only fill the interface's queue until that drops. */
#define SEND_BUFFER (256 << 10)
#define NARROW_FOR_NS (60 * DAPL_NS_PER_S)

int roce_open_socket(const struct roce_host *host, int type, int *fd, union dapl_address *source)
{
	*source = host->port.address;
	dapl_address_set_port(source, 0);
	*fd = dapl_socket_open(source->any.sa_family, type, 0);
	if (*fd >= 0 && !dapl_socket_bind(*fd, source))
		return 0;
	/* Running out of ports is a shortage, and must not be reported as a qualifier in use. */
	return errno == EADDRINUSE ? EMFILE : errno;
}

/* It stays unconnected and forbids fragmenting, which makes the IPv4 ID known: see icrc.h. */
int roce_open_sender(const struct roce_host *host, unsigned int traffic_class, int *fd,
		     union dapl_address *source)
{
	int error = roce_open_socket(host, SOCK_DGRAM, fd, source), family = source->any.sa_family;

	if (error)
		return error;
	if (dapl_socket_set_ip(*fd, family, IP_MTU_DISCOVER, IPV6_MTU_DISCOVER, IP_PMTUDISC_DO) ||
	    dapl_socket_set_ip(*fd, family, IP_RECVERR, IPV6_RECVERR, 1) ||
	    dapl_socket_set_ip(*fd, family, IP_TOS, IPV6_TCLASS, (int)traffic_class))
		return errno;
	dapl_socket_set(*fd, SOL_SOCKET, SO_SNDBUF, SEND_BUFFER);
	return 0;
}

union dapl_address roce_destination(const struct roce_host *host, const union dapl_address *peer)
{
	union dapl_address destination = *peer;

	dapl_address_set_port(&destination, ROCE_UDP_PORT);
	if (destination.any.sa_family == AF_INET6 && !destination.v6.sin6_scope_id)
		destination.v6.sin6_scope_id = host->port.address.v6.sin6_scope_id;
	return destination;
}

uint32_t roce_mtu_within(uint32_t link_mtu)
{
	uint32_t mtu = ROCE_MAX_MTU;

	while (mtu >= ROCE_MIN_MTU && mtu + HEADER_ALLOWANCE > link_mtu)
		mtu /= 2;
	return mtu >= ROCE_MIN_MTU ? mtu : 0;
}

int roce_route_mtu(const struct roce_host *host, const union dapl_address *peer, uint32_t *mtu)
{
	union dapl_address source, destination = roce_destination(host, peer);
	int fd, link_mtu = 0, error = roce_open_socket(host, SOCK_DGRAM, &fd, &source);
	bool ipv4 = source.any.sa_family == AF_INET;
	socklen_t size = sizeof(link_mtu);

	if (!error && (dapl_socket_connect(fd, &destination) ||
		       getsockopt(fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_MTU : IPV6_MTU,
				  &link_mtu, &size)))
		error = errno;
	dapl_close_fd(&fd);
	*mtu = roce_mtu_within((uint32_t)link_mtu);
	return error || *mtu ? error : EMSGSIZE;
}

static int open_path(struct roce_host *host, const union dapl_address *peer,
		     struct roce_path_key key, struct roce_path **opened)
{
	union dapl_address source;
	int fd, error = roce_open_sender(host, key.traffic_class, &fd, &source);
	struct roce_path *path = error ? NULL : dapl_map_private(sizeof(*path));

	if (!path) {
		dapl_close_fd(&fd);
		return error ? error : ENOMEM;
	}
	path->host = host;
	path->fd = fd;
	path->peer = roce_destination(host, peer);
	path->key = key;
	/* A kernel that lacks the option would ignore it in a call, and send one long datagram. */
	path->can_segment = host->ia->settings[DAPL_SET_ROCE_OFFLOAD] &&
			    !dapl_socket_set(fd, SOL_UDP, UDP_SEGMENT, 0);
	path->users = 1;
	path->mtu = ROCE_MAX_MTU;
	path->liveness.fd = -1;
	path->retry.expired = roce_output_retry;
	roce_flow_init(&path->flow, &source, &path->peer);
	dapl_list_init(&path->qps);
	dapl_list_init(&path->waiting);
	dapl_list_append(&host->paths, &path->link);
	*opened = path;
	return 0;
}

int roce_path_get(struct roce_host *host, const union dapl_address *peer, struct roce_path_key key,
		  struct roce_path **found)
{
	dapl_list_for_each (link, &host->paths) {
		struct roce_path *path = container_of(link, struct roce_path, link);

		if (path->key.process == key.process &&
		    path->key.traffic_class == key.traffic_class &&
		    dapl_address_same_host(&path->peer, peer)) {
			path->users++;
			*found = path;
			return 0;
		}
	}
	return open_path(host, peer, key, found);
}

void roce_path_put(struct roce_path *path)
{
	struct dapl_ia *ia;

	if (!path || --path->users)
		return;
	ia = path->host->ia;
	dapl_ia_lock(ia);
	dapl_group_timer_stop(roce_group_of(path->host), &path->retry);
	dapl_ia_unlock(ia);
	dapl_timer_stop(&ia->reactor, &path->liveness_start);
	dapl_watch_close(&ia->reactor, &path->liveness);
	dapl_list_remove(&path->link);
	dapl_close_fd(&path->fd);
	dapl_unmap(path, sizeof(*path));
}

/* The number may be the peer's, so it is rounded to a valid MTU. */
void roce_path_narrow(struct roce_path *path, uint32_t mtu)
{
	mtu = 1U << (31 - __builtin_clz((uint32_t)dapl_max(mtu, ROCE_MIN_MTU)));
	if (mtu >= path->mtu)
		return;
	path->mtu = mtu;
	path->narrowed_ns = dapl_now_ns();
	dapl_log(DAPL_LOG_CM, "the path to %s has narrowed to a RoCE MTU of %u",
		 DAPL_ADDRESS_TEXT(&path->peer), mtu);
}

void roce_path_try_widening(struct roce_path *path)
{
	if (dapl_now_ns() - path->narrowed_ns < NARROW_FOR_NS)
		return;
	path->mtu = ROCE_MAX_MTU;
	path->narrowed_ns = 0;
}

bool roce_path_read_bounces(struct roce_path *path)
{
	struct dapl_bounce bounce;
	uint8_t bth[ROCE_BTH_SIZE];
	bool any = false;

	for (; dapl_socket_take_bounce(path->fd, &bounce, bth, sizeof(bth)); any = true) {
		if (bounce.error.ee_errno == EMSGSIZE)
			roce_path_narrow(path, roce_mtu_within(bounce.error.ee_info));
		else if (bounce.error.ee_errno == ECONNREFUSED && bounce.size == sizeof(bth))
			dapl_list_for_each (link, &path->qps)
				roce_qp_note_bounce(container_of(link, struct roce_qp, path_link),
						    bth);
	}
	return any;
}
