/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening and closing an IA's share of RoCE, and the numbers of its QPs. */
#include <arpa/inet.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "dapl/soft/core/ending.h"
#include "dapl/soft/roce/cm.h"
#include "dapl/util/os.h"

#define MOST_DRAWS 16
#define ACCEPT_PAUSE_NS (10 * DAPL_NS_PER_MS)
#define RDMA_DEVICES "/sys/class/infiniband/"

int roce_host_add_qp(struct roce_host *host, struct roce_addressee *addressee)
{
	uint32_t last = roce_index_of(&host->port, UINT32_MAX), index = 0;
	uint16_t draws[MOST_DRAWS];

	if (!dapl_random_bytes(draws, sizeof(draws)))
		return EIO;
	/*
	 * When the table is nearly full, the last draw starts a search. The last index is not used,
	 * as in the last slot it would give the multicast QP's number.
	 */
	for (size_t i = 0;
	     index <= ROCE_FORWARDING_INDEX || index == last || host->addressees[index]; i++) {
		if (i > MOST_DRAWS + last)
			return ENOMEM;
		index = (i < MOST_DRAWS ? draws[i] : index + 1) & last;
	}
	addressee->qpn = roce_qpn_of(&host->port, host->port.slot, index);
	dapl_ia_lock(host->ia);
	host->addressees[index] = addressee;
	dapl_ia_unlock(host->ia);
	return 0;
}

void roce_host_remove_qp(struct roce_host *host, const struct roce_addressee *addressee)
{
	dapl_ia_lock(host->ia);
	host->addressees[roce_index_of(&host->port, addressee->qpn)] = NULL;
	dapl_ia_unlock(host->ia);
}

static void on_data(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct roce_host *host = container_of(watch, struct roce_host, data_input);

	dapl_ia_lock(host->ia);
	roce_read_input(host);
	dapl_ia_unlock(host->ia);
}

static void on_next_turn(struct dapl_timer *timer)
{
	roce_read_input(container_of(timer, struct roce_host, next_turn));
}

static void on_mads(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	roce_read_mads(container_of(watch, struct roce_host, mad_input));
}

static void on_mad_bounces(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	roce_read_mad_bounces(container_of(watch, struct roce_host, mad_output));
}

static void on_queued_mads(struct dapl_timer *timer)
{
	struct roce_host *host = container_of(timer, struct roce_host, mad_timer);

	dapl_ia_unlock(host->ia);
	roce_handle_queued_mads(host);
	dapl_ia_lock(host->ia);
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

static void on_pause_over(struct dapl_timer *pause)
{
	struct roce_service *service = container_of(pause, struct roce_service, pause);
	struct dapl_reactor *reactor = &service->host->ia->reactor;

	if (dapl_watch_set(reactor, &service->watch, EPOLLIN | EPOLLEXCLUSIVE))
		dapl_timer_start(reactor, pause, ACCEPT_PAUSE_NS);
}

/* Another IA may have used the socket before, with other settings. */
static void set_up_input(struct roce_host *host)
{
	const uint32_t *settings = host->ia->settings;
	socklen_t size = sizeof(host->receive_buffer);
	int fd = host->port.data_fd;

	roce_set_option(fd, SOL_SOCKET, SO_RCVBUF, (int)settings[DAPL_SET_ROCE_BUFFER]);
	roce_set_option(fd, SOL_SOCKET, SO_RXQ_OVFL, 1);
	if (host->port.address.any.sa_family == AF_INET)
		roce_set_option(fd, IPPROTO_IP, IP_RECVTOS, 1);
	else
		roce_set_option(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
	roce_set_option(fd, SOL_UDP, UDP_GRO, (int)settings[DAPL_SET_ROCE_OFFLOAD]);
	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &host->receive_buffer, &size);
	roce_discard_input(host);
}

/* Finds the MTU of the IA's interface. Returns false if loopback is down. */
static bool survey_interfaces(const struct roce_host *host, uint32_t *link_mtu)
{
	struct ifaddrs *all = NULL;
	bool has_loopback = false;

	if (getifaddrs(&all))
		return true;
	for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
		struct ifreq request = { 0 };
		union dapl_address address;

		has_loopback |= (each->ifa_flags & IFF_LOOPBACK) && (each->ifa_flags & IFF_UP);
		(void)snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", each->ifa_name);
		if (each->ifa_addr && dapl_address_copy(&address, each->ifa_addr) &&
		    dapl_address_same_host(&address, &host->port.address) &&
		    !ioctl(host->port.data_fd, SIOCGIFMTU, &request))
			*link_mtu = (uint32_t)request.ifr_mtu;
	}
	freeifaddrs(all);
	return has_loopback;
}

/* Gives "" for a file that cannot be read, as an unused entry of a GID table. */
static void read_word(const char *path, char word[INET6_ADDRSTRLEN])
{
	FILE *file = fopen(path, "re");

	if (!file || !fgets(word, INET6_ADDRSTRLEN, file))
		*word = '\0';
	word[strcspn(word, "\n")] = '\0';
	if (file)
		(void)fclose(file);
}

static bool is_roce_v2_gid_of(const char *gid_path, const union dapl_address *address)
{
	struct in6_addr gid, wanted = roce_gid_of(address);
	const char *index = strrchr(gid_path, '/');
	char word[INET6_ADDRSTRLEN], type_path[PATH_MAX];

	read_word(gid_path, word);
	if (inet_pton(AF_INET6, word, &gid) != 1 || !IN6_ARE_ADDR_EQUAL(&gid, &wanted))
		return false;
	(void)snprintf(type_path, sizeof(type_path), "%.*s/../gid_attrs/types%s",
		       (int)(index - gid_path), gid_path, index);
	read_word(type_path, word);
	return !strcmp(word, "RoCE v2");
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

static int check_interfaces(struct roce_host *host, char cause[DAPL_CAUSE_SIZE])
{
	uint32_t link_mtu = UINT16_MAX;

	if (!survey_interfaces(host, &link_mtu) && host->port.slot > 1) {
		(void)snprintf(
			cause, DAPL_CAUSE_SIZE,
			"IAs that share RoCE's UDP port need the loopback interface; run 'ip link set lo up'");
		return ENETDOWN;
	}
	host->ia->datagram_size = roce_mtu_within(link_mtu);
	if (host->ia->datagram_size)
		return 0;
	(void)snprintf(cause, DAPL_CAUSE_SIZE, "the interface's MTU of %u is too small for RoCE",
		       link_mtu);
	return EINVAL;
}

/* All the IAs of the port watch its listener and QP 1, and one that is running serves them. */
static int start_serving(struct roce_host *host)
{
	struct dapl_ia *ia = host->ia;
	union dapl_address liveness = { 0 };
	uint32_t random = 0;
	int error = dapl_random_bytes(&random, sizeof(random)) ? 0 : EIO;

	host->data_input.fd = host->port.data_fd;
	host->mad_input.fd = host->port.mad_fd;
	host->newcomers.watch.fd = host->port.listener_fd;
	if (!error)
		error = roce_open_socket(host, SOCK_STREAM, &host->liveness.watch.fd, &liveness);
	if (!error && listen(host->liveness.watch.fd, DAPL_BACKLOG))
		error = errno;
	host->guid = roce_make_guid(random, dapl_address_port(&liveness));
	if (!error)
		error = roce_open_sender(host, ia->settings[DAPL_SET_CM_TOS], &host->mad_output.fd,
					 &host->mad_source);
	if (!error)
		error = dapl_watch_set(&ia->reactor, &host->mad_output, 0);
	if (!error)
		error = dapl_watch_set(&ia->reactor, &host->mad_input, EPOLLIN | EPOLLEXCLUSIVE);
	if (!error)
		error = dapl_watch_set(&ia->reactor, &host->newcomers.watch,
				       EPOLLIN | EPOLLEXCLUSIVE);
	if (!error)
		error = dapl_watch_set(&ia->reactor, &host->liveness.watch, EPOLLIN);
	return error ? error : dapl_watch_set(&ia->progress, &host->data_input, EPOLLIN);
}

/* Control. */
static void destroy(struct roce_host *host)
{
	struct dapl_ia *ia = host->ia;

	dapl_watch_remove(&ia->progress, &host->data_input);
	dapl_watch_remove(&ia->reactor, &host->mad_input);
	dapl_watch_remove(&ia->reactor, &host->newcomers.watch);
	dapl_timer_stop(&ia->reactor, &host->newcomers.pause);
	dapl_watch_close(&ia->reactor, &host->mad_output);
	dapl_timer_stop(&ia->reactor, &host->mad_timer);
	dapl_watch_close(&ia->reactor, &host->liveness.watch);
	dapl_timer_stop(&ia->reactor, &host->liveness.pause);
	dapl_ia_lock(ia);
	dapl_group_timer_stop(roce_group_of(host), &host->next_turn);
	dapl_ia_unlock(ia);
	roce_id_destroy_all(host);
	roce_port_leave(&host->port);
	dapl_unmap(host, sizeof(*host));
}

static void initialise(struct roce_host *host, struct soft_engine *engine)
{
	host->engine = engine;
	host->ia = engine->ia;
	host->counters = engine->ia->records.file->packets.counters;
	host->data_input.ready = on_data;
	host->mad_input.ready = on_mads;
	host->mad_output = (struct dapl_watch){ .ready = on_mad_bounces, .fd = -1 };
	host->newcomers = host->liveness =
		(struct roce_service){ .watch = { .ready = on_caller, .fd = -1 },
				       .pause.expired = on_pause_over,
				       .host = host };
	host->next_turn.expired = on_next_turn;
	host->mad_timer.expired = on_queued_mads;
	dapl_list_init(&host->paths);
	dapl_list_init(&host->listeners);
	dapl_list_init(&host->datagram_qps);
	dapl_list_init(&host->finished_ids);
	dapl_list_init(&host->due);
	dapl_list_init(&host->unasked);
	dapl_list_init(&host->foreign_qps);
}

int roce_host_open(struct soft_engine *engine, struct roce_host **opened,
		   char cause[DAPL_CAUSE_SIZE])
{
	struct roce_host *host = dapl_map_private(sizeof(*host));
	struct dapl_ia *ia = engine->ia;
	int error;

	if (!host)
		return ENOMEM;
	initialise(host, engine);
	error = roce_port_join(&host->port, &ia->address, ia->settings[DAPL_SET_ROCE_SLOTS], cause,
			       DAPL_CAUSE_SIZE);
	if (!error)
		error = check_interfaces(host, cause);
	if (!error)
		error = check_for_adapter(host, cause);
	if (!error) {
		set_up_input(host);
		error = start_serving(host);
		if (error)
			(void)snprintf(cause, DAPL_CAUSE_SIZE, "cannot set up RoCE: %s",
				       dapl_errno_text(error));
	}
	if (error) {
		destroy(host);
		return error;
	}
	ia->records.file->packets.slot = host->port.slot;
	*opened = host;
	return 0;
}

bool roce_host_must_linger(const struct roce_host *host, uint64_t waited_ns)
{
	return soft_must_linger((struct soft_peer_state){ .lacks_end = host->disconnecting_count },
				waited_ns);
}

/*
 * The progress thread has ended, so the control turns read the DREPs that other IAs pass on. A turn
 * ends at the latest when a DREQ is repeated.
 */
void roce_host_close(struct roce_host *host)
{
	struct dapl_ia *ia = host->ia;
	uint64_t start_ns = dapl_now_ns();

	dapl_watch_remove(&ia->progress, &host->data_input);
	if (host->disconnecting_count &&
	    !dapl_watch_set(&ia->reactor, &host->data_input, EPOLLIN)) {
		while (roce_host_must_linger(host, dapl_now_ns() - start_ns))
			dapl_reactor_turn(&ia->reactor);
		dapl_watch_remove(&ia->reactor, &host->data_input);
	}
	destroy(host);
}
