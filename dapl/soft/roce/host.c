/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening and closing an IA's share of RoCE, and the numbers of its QPs. */
#include <arpa/inet.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "dapl/soft/roce/cm.h"

#define ACCEPT_PAUSE_NS (10 * DAPL_NS_PER_MS)
#define RDMA_DEVICES "/sys/class/infiniband/"

/* The last index is not used, as in the last slot it would give the multicast QP's number. */
bool roce_host_add_qp(struct roce_host *host, struct roce_addressee *addressee)
{
	uint32_t count = roce_index_of(&host->port, UINT32_MAX), index;

	if (host->qp_count == count || !dapl_random_bytes(&index, sizeof(index)))
		return false;
	for (index %= count; host->addressees[index];)
		index = (index + 1) % count;
	addressee->qpn = host->port.slot << host->port.index_bits | index;
	host->qp_count++;
	dapl_ia_lock(host->ia);
	host->addressees[index] = addressee;
	dapl_ia_unlock(host->ia);
	return true;
}

void roce_host_remove_qp(struct roce_host *host, const struct roce_addressee *addressee)
{
	host->qp_count--;
	dapl_ia_lock(host->ia);
	host->addressees[roce_index_of(&host->port, addressee->qpn)] = NULL;
	dapl_ia_unlock(host->ia);
}

/*
 * The reactor may drop an event and fetch it again, so the watch has to be level-triggered. A lack
 * of descriptors would then make the thread spin, but for the pause.
 */
static void on_caller(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct roce_service *service = container_of(watch, struct roce_service, watch);
	struct roce_host *host = service->host;
	int fd = DAPL_OWN_FD(accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

	if (fd < 0 && errno != EAGAIN) {
		dapl_watch_remove(&host->ia->reactor, watch);
		dapl_timer_start(&host->ia->reactor, &service->pause, ACCEPT_PAUSE_NS);
	} else if (fd >= 0 && service == &host->newcomers) {
		roce_port_admit(&host->port, fd);
	}
	dapl_close_fd(&fd);
}

static void watch_service(struct dapl_timer *pause)
{
	struct roce_service *service = container_of(pause, struct roce_service, pause);
	struct dapl_reactor *reactor = &service->host->ia->reactor;

	if (dapl_watch_set(reactor, &service->watch, EPOLLIN | EPOLLEXCLUSIVE))
		dapl_timer_start(reactor, pause, ACCEPT_PAUSE_NS);
}

static void start_service(struct roce_host *host, struct roce_service *service)
{
	service->host = host;
	service->watch.ready = on_caller;
	service->pause.expired = watch_service;
	watch_service(&service->pause);
}

/* Finds the MTU of the IA's interface, and whether loopback is up. */
static int check_interfaces(struct roce_host *host, char cause[DAPL_CAUSE_SIZE])
{
	struct ifreq request = { .ifr_mtu = UINT16_MAX };
	struct ifaddrs *all = NULL;
	bool has_loopback = getifaddrs(&all) != 0;
	union dapl_address address;

	for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
		has_loopback |= (each->ifa_flags & IFF_LOOPBACK) && (each->ifa_flags & IFF_UP);
		if (dapl_address_copy(&address, each->ifa_addr) &&
		    dapl_address_same_host(&address, &host->port.address))
			(void)snprintf(request.ifr_name, IF_NAMESIZE, "%s", each->ifa_name);
	}
	freeifaddrs(all);
	ioctl(host->port.data_fd, SIOCGIFMTU, &request);
	host->ia->datagram_size = roce_mtu_within((uint32_t)request.ifr_mtu);
	if (!has_loopback && host->port.slot > 1) {
		(void)snprintf(
			cause, DAPL_CAUSE_SIZE,
			"IAs that share RoCE's UDP port need the loopback interface; run 'ip link set lo up'");
		return ENETDOWN;
	}
	if (host->ia->datagram_size)
		return 0;
	(void)snprintf(cause, DAPL_CAUSE_SIZE, "the interface's MTU of %d is too small for RoCE",
		       request.ifr_mtu);
	return EINVAL;
}

/* An unused entry of a GID table cannot be read. */
static bool is_roce_v2_gid_of(const char *gid_path, const union dapl_address *address)
{
	struct in6_addr gid, wanted = dapl_address_as_v6(address);
	const char *index = strrchr(gid_path, '/');
	char word[INET6_ADDRSTRLEN], type_path[PATH_MAX];

	dapl_read_file(gid_path, word, sizeof(word));
	word[strcspn(word, "\n")] = '\0';
	if (inet_pton(AF_INET6, word, &gid) != 1 || !IN6_ARE_ADDR_EQUAL(&gid, &wanted))
		return false;
	(void)snprintf(type_path, sizeof(type_path), "%.*s/../gid_attrs/types%s",
		       (int)(index - gid_path), gid_path, index);
	dapl_read_file(type_path, word, sizeof(word));
	return !strcmp(word, "RoCE v2\n");
}

/* An adapter takes the packets for port 4791 before the kernel sees them, so nothing would come. */
static int check_for_adapter(const struct roce_host *host, char cause[DAPL_CAUSE_SIZE])
{
	glob_t gids = { 0 };
	int error = 0;

	glob(RDMA_DEVICES "*/ports/*/gids/*", GLOB_NOSORT, NULL, &gids);
	for (size_t i = 0; i < gids.gl_pathc && !error; i++) {
		const char *device = gids.gl_pathv[i] + strlen(RDMA_DEVICES);

		if (!is_roce_v2_gid_of(gids.gl_pathv[i], &host->port.address))
			continue;
		(void)snprintf(
			cause, DAPL_CAUSE_SIZE,
			"the RDMA device %.*s takes RoCE's UDP port %s for itself; use that "
			"device through the verbs provider (libdaplofa.so.2, or the IA \"auto\")",
			(int)strcspn(device, "/"), device, DAPL_ADDRESS_TEXT(&host->port.address));
		error = EADDRINUSE;
	}
	globfree(&gids);
	return error;
}

/* All the IAs of the port watch its listener and QP 1, and one that is running serves them. */
static int start_serving(struct roce_host *host, char cause[DAPL_CAUSE_SIZE])
{
	union dapl_address liveness;
	uint32_t random = 0;
	int error = roce_open_socket(host, SOCK_STREAM, &host->liveness.watch.fd, &liveness);

	if (!error && (listen(host->liveness.watch.fd, DAPL_BACKLOG) ||
		       !dapl_random_bytes(&random, sizeof(random))))
		error = errno ? errno : EIO;
	if (error || (error = roce_start_management(host)) || (error = roce_start_input(host))) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "cannot set up RoCE: %s",
			       dapl_errno_text(error));
		return error;
	}
	host->guid = ROCE_OUR_GUID | (uint64_t)(random & ROCE_24_BITS) << 16 |
		     dapl_address_port(&liveness);
	host->newcomers.watch.fd = host->port.shared_fds[ROCE_JOIN_LISTENER];
	start_service(host, &host->newcomers);
	start_service(host, &host->liveness);
	return 0;
}

/* Control. */
static void destroy(struct roce_host *host)
{
	struct dapl_ia *ia = host->ia;

	dapl_watch_remove(&ia->progress, &host->data_input);
	dapl_watch_remove(&ia->reactor, &host->shared_mads);
	dapl_watch_close(&ia->reactor, &host->own_mads);
	dapl_watch_remove(&ia->reactor, &host->newcomers.watch);
	dapl_timer_stop(&ia->reactor, &host->newcomers.pause);
	dapl_watch_close(&ia->reactor, &host->liveness.watch);
	dapl_timer_stop(&ia->reactor, &host->liveness.pause);
	dapl_ia_lock(ia);
	dapl_group_timer_stop(roce_group_of(host), &host->next_turn);
	dapl_ia_unlock(ia);
	roce_id_destroy_all(host);
	roce_port_leave(&host->port);
	dapl_unmap(host, sizeof(*host));
}

void *roce_host_open(struct soft_engine *engine, char cause[DAPL_CAUSE_SIZE])
{
	struct roce_host *host = dapl_map_private(sizeof(*host));
	struct dapl_ia *ia = engine->ia;
	int error;

	if (!host)
		return NULL;
	host->ia = ia;
	host->counters = ia->records.file->packets.counters;
	host->own_mads.fd = host->liveness.watch.fd = -1;
	dapl_list_init(&host->paths);
	dapl_list_init(&host->finished_ids);
	dapl_list_init(&host->due);
	dapl_list_init(&host->unasked);
	dapl_list_init(&host->foreign_qps);
	error = roce_port_join(&host->port, &ia->address, ia->settings[DAPL_SET_ROCE_SLOTS], cause);
	if (error || (error = check_interfaces(host, cause)) ||
	    (error = check_for_adapter(host, cause)) || (error = start_serving(host, cause))) {
		destroy(host);
		errno = error == EADDRINUSE || error == EUSERS || error == ETIMEDOUT ? EMFILE
										     : error;
		return NULL;
	}
	ia->max_private_data = ROCE_PRIVATE_DATA;
	ia->records.file->packets.slot = host->port.slot;
	return host;
}

bool roce_host_must_linger(void *state, uint64_t waited_ns)
{
	const struct roce_host *host = state;
	struct soft_peer_state peers = { .lacks_end = host->disconnecting_count };

	return soft_must_linger(peers, waited_ns);
}

/* A turn ends at the latest when a DREQ is repeated. */
void roce_host_close(void *state)
{
	struct roce_host *host = state;
	uint64_t start_ns = dapl_now_ns();

	while (roce_host_must_linger(host, dapl_now_ns() - start_ns))
		dapl_reactor_turn(&host->ia->reactor);
	destroy(host);
}
