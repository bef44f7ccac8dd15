/* SPDX-License-Identifier: BSD-2-Clause */
/* Founding and joining the group of sockets on port 4791. */
#include "dapl/soft/roce/port.h"

#include <errno.h>
#include <linux/filter.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/un.h>
#include <unistd.h>

#include "dapl/soft/roce/packet.h"
#include "dapl/util/log.h"
#include "dapl/util/os.h"

/* In the abstract names. It changes with the layout of the store or of the directory. */
#define NAME_PREFIX "dapl-roce2"
#define BACKLOG 4096
/* The word of the BTH that ends with the QP number. */
#define QPN_OFFSET 4
/*
 * The store's descriptors are the directory's memory file, and then the socket of each slot from 0.
 * Each of its messages has one block of them, and one byte with that block's number.
 */
#define BLOCK_FDS DAPL_MAX_PASSED_FDS
#define DIRECTORY_PLACE 0
#define PLACE_OF_SLOT(slot) ((slot) + 1)
#define RECEIVE_BUFFER_WANTED (4 << 20)

#define ANSWER_WAIT_MS 200
/* The two ends of the connection, and the three descriptors that it passes. */
#define ANSWER_FDS 5
#define JOIN_LIMIT_NS (10 * DAPL_NS_PER_S)
/* How long to wait for a port that a process may be about to leave. */
#define RELEASE_LIMIT_NS (DAPL_NS_PER_S / 2)
#define RETRY_PAUSE_MS 2
/* Time for the kernel to close the sockets of a process that has died. */
#define CLEANUP_PAUSE_MS 100

struct name {
	struct sockaddr_un address;
	socklen_t size;
};

static struct name name_of(const struct roce_port *port, const char *role, unsigned int slot)
{
	struct name name = { .address.sun_family = AF_UNIX };
	bool ipv6 = port->address.any.sa_family == AF_INET6;
	int length = snprintf(name.address.sun_path + 1, sizeof(name.address.sun_path) - 1,
			      NAME_PREFIX "/%s%%%u/%s%u", DAPL_ADDRESS_TEXT(&port->address),
			      ipv6 ? port->address.v6.sin6_scope_id : 0, role, slot);

	name.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
	return name;
}

static int unix_socket(void)
{
	return DAPL_OWN_FD(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

static int bind_name(int fd, struct name name)
{
	return fd < 0 || bind(fd, (struct sockaddr *)&name.address, name.size) ? errno : 0;
}

static int connect_name(int fd, struct name name)
{
	return fd < 0 || connect(fd, (struct sockaddr *)&name.address, name.size) ? errno : 0;
}

static void close_all(int *fds, size_t count)
{
	for (size_t i = 0; i < count; i++)
		dapl_close_fd(&fds[i]);
}

/* Takes the first count descriptors of a message, or none. */
static int receive_fds(int socket_fd, int flags, uint8_t *number, int *fds, size_t count)
{
	bool truncated;
	ssize_t size = dapl_receive_with_fds(socket_fd, number, sizeof(*number), flags, fds, count,
					     &truncated);
	int error = size < 0 ? errno : size ? EMFILE : ECONNRESET;

	if (fds[count - 1] >= 0)
		return 0;
	close_all(fds, count);
	return error;
}

/* A socket that has a program before it is bound joins no group, so slot 0 finds the port free. */
static int bind_slot(const struct roce_port *port, unsigned int slot, int *fd)
{
	struct sock_filter select_slot[] = { BPF_STMT(BPF_LD | BPF_W | BPF_ABS, QPN_OFFSET),
					     BPF_STMT(BPF_ALU | BPF_AND | BPF_K, ROCE_24_BITS),
					     BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, port->index_bits),
					     BPF_STMT(BPF_RET | BPF_A, 0) };
	const struct sock_fprog program = { ARRAY_SIZE(select_slot), select_slot };
	const union dapl_address *address = &port->address;

	*fd = DAPL_OWN_FD(
		socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	if (*fd < 0 || roce_set_option(*fd, SOL_SOCKET, SO_REUSEPORT, 1) ||
	    (!slot &&
	     setsockopt(*fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program))))
		return errno;
	roce_set_option(*fd, SOL_SOCKET, SO_RCVBUF, RECEIVE_BUFFER_WANTED);
	/* The kernel asks any one socket of the group whether to merge packets. */
	if (slot)
		roce_set_option(*fd, SOL_UDP, UDP_GRO, 1);
	/* Adapters and rxe send a UDP checksum of 0, on IPv6 too. */
	if (address->any.sa_family == AF_INET6)
		roce_set_option(*fd, SOL_UDP, UDP_NO_CHECK6_RX, 1);
	return bind(*fd, &address->any, dapl_address_size(address)) ? errno : 0;
}

static void set_slot_count(struct roce_port *port, unsigned int slot_count)
{
	port->slot_count = slot_count;
	port->index_bits = ROCE_MOST_INDEX_BITS;
	while (slot_count << port->index_bits > ROCE_24_BITS)
		port->index_bits--;
}

static int create_directory(const struct roce_port *port, int *fd)
{
	struct roce_directory *directory;
	int error;

	*fd = dapl_memfd_create("dapl-roce", sizeof(*directory));
	directory = *fd < 0 ? NULL : dapl_map_shared(*fd, 0, sizeof(*directory), true);
	if (!directory)
		return errno;
	directory->slot_count = port->slot_count;
	error = dapl_random_bytes(directory->secret, sizeof(directory->secret)) ? 0 : EIO;
	dapl_unmap(directory, sizeof(*directory));
	return error;
}

/* The kernel numbers a group's sockets in the order of binding, so one IA does this at a time. */
static int store_block(const struct roce_port *port, unsigned int block)
{
	unsigned int first = block * BLOCK_FDS;
	size_t count = dapl_min(PLACE_OF_SLOT(port->slot_count) + 1 - first, BLOCK_FDS);
	int fds[BLOCK_FDS], error = 0;

	memset(fds, -1, sizeof(fds));
	for (unsigned int i = 0; i < count && !error; i++)
		error = first + i == DIRECTORY_PLACE
				? create_directory(port, &fds[i])
				: bind_slot(port, first + i - PLACE_OF_SLOT(0), &fds[i]);
	if (!error)
		error = dapl_send_with_fds(port->store_fds[1], &(uint8_t){ (uint8_t)block }, 1, fds,
					   count);
	close_all(fds, count);
	return error;
}

static unsigned int count_blocks(const struct roce_port *port)
{
	int bytes = 0;

	ioctl(port->store_fds[0], FIONREAD, &bytes);
	return (unsigned int)bytes;
}

/* Makes the store hold this block. ETIMEDOUT if another IA is adding blocks. */
static int grow_store(const struct roce_port *port, unsigned int block)
{
	int lock_fd, error;

	if (count_blocks(port) > block)
		return 0;
	lock_fd = unix_socket();
	error = bind_name(lock_fd, name_of(port, "grow", 0));
	if (!error) {
		if (atomic_exchange(&port->directory->is_growing, true))
			poll(NULL, 0, CLEANUP_PAUSE_MS);
		while (!error && count_blocks(port) <= block)
			error = store_block(port, count_blocks(port));
		port->directory->is_growing = error != 0;
	} else if (error == EADDRINUSE) {
		error = ETIMEDOUT;
	}
	dapl_close_fd(&lock_fd);
	return error;
}

/*
 * Peeking copies the descriptors and leaves them in the store. All IAs share the offset for that,
 * so this gives ETIMEDOUT if another one has moved it.
 */
static int copy_from_store(const struct roce_port *port, unsigned int place, int *fd)
{
	unsigned int block = place / BLOCK_FDS, count = place % BLOCK_FDS + 1;
	int fds[BLOCK_FDS];
	uint8_t number = (uint8_t)block;
	int error = roce_set_option(port->store_fds[0], SOL_SOCKET, SO_PEEK_OFF, (int)block);

	if (!error)
		error = receive_fds(port->store_fds[0], MSG_PEEK, &number, fds, count);
	if (!error && number == block)
		*fd = fds[--count];
	if (!error)
		close_all(fds, count);
	return error == EAGAIN || number != block ? ETIMEDOUT : error;
}

/* The caller holds the listener's name, so no other IA does this at the same time. */
static int found_group(struct roce_port *port)
{
	int type = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, error;

	dapl_hold_forks();
	error = socketpair(AF_UNIX, type, 0, port->store_fds) ? errno : 0;
	if (error)
		memset(port->store_fds, -1, sizeof(port->store_fds));
	dapl_own_fd(port->store_fds[0]);
	dapl_own_fd(port->store_fds[1]);
	dapl_allow_forks();
	return error ? error : store_block(port, 0);
}

/* The listener is passed too, as its name must last for as long as any IA has the port. */
static int ask_for_store(struct roce_port *port)
{
	struct pollfd answer = { .fd = unix_socket(), .events = POLLIN };
	int fds[3], error = connect_name(answer.fd, name_of(port, "join", 0));
	uint8_t number;

	if (!error)
		error = dapl_check_same_user(answer.fd, NULL);
	if (!error && poll(&answer, 1, ANSWER_WAIT_MS) <= 0)
		error = ETIMEDOUT;
	if (!error)
		error = receive_fds(answer.fd, 0, &number, fds, ARRAY_SIZE(fds));
	if (!error) {
		memcpy(port->store_fds, fds, sizeof(port->store_fds));
		port->listener_fd = fds[2];
	}
	dapl_close_fd(&answer.fd);
	return error;
}

void roce_port_admit(const struct roce_port *port, int newcomer_fd)
{
	const int fds[] = { port->store_fds[0], port->store_fds[1], port->listener_fd };

	if (!dapl_check_same_user(newcomer_fd, NULL))
		dapl_send_with_fds(newcomer_fd, &(uint8_t){ 0 }, 1, fds, ARRAY_SIZE(fds));
}

/* The IA that should answer may be in this process, and lack the descriptor to do so. */
static int explain_silence(void)
{
	int fds[ANSWER_FDS], error = ETIMEDOUT;

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		if ((fds[i] = unix_socket()) < 0)
			error = errno;
	close_all(fds, ARRAY_SIZE(fds));
	return error;
}

/* The steps of joining. Each returns ETIMEDOUT if it should be tried again. */

/* EADDRINUSE means that something else has the UDP port. */
static int get_store(struct roce_port *port)
{
	int error;

	port->listener_fd = unix_socket();
	error = bind_name(port->listener_fd, name_of(port, "join", 0));
	if (error == EADDRINUSE) {
		dapl_close_fd(&port->listener_fd);
		error = ask_for_store(port);
		if (error == ETIMEDOUT || error == EAGAIN)
			return explain_silence();
		return error == ECONNREFUSED || error == ECONNRESET ? ETIMEDOUT : error;
	}
	if (!error)
		error = listen(port->listener_fd, BACKLOG) ? errno : found_group(port);
	if (error)
		roce_port_leave(port);
	return error;
}

static int map_directory(struct roce_port *port)
{
	int fd = -1, error = copy_from_store(port, DIRECTORY_PLACE, &fd);

	if (error)
		return error;
	port->directory = dapl_map_shared(fd, 0, sizeof(*port->directory), true);
	error = port->directory ? 0 : errno;
	dapl_close_fd(&fd);
	if (port->directory)
		set_slot_count(port, port->directory->slot_count);
	return error;
}

static int claim_slot(struct roce_port *port)
{
	int error = EADDRINUSE;

	port->slot_name_fd = unix_socket();
	while (error == EADDRINUSE && port->slot < port->slot_count)
		error = bind_name(port->slot_name_fd, name_of(port, "slot", ++port->slot));
	return error == EADDRINUSE ? EUSERS : error;
}

static int take_mad_socket(struct roce_port *port)
{
	return copy_from_store(port, PLACE_OF_SLOT(0), &port->mad_fd);
}

static int take_data_socket(struct roce_port *port)
{
	int error = grow_store(port, PLACE_OF_SLOT(port->slot) / BLOCK_FDS);

	return error ? error : copy_from_store(port, PLACE_OF_SLOT(port->slot), &port->data_fd);
}

/* A port, or room for descriptors in flight, may be about to be given up, so that is waited for. */
static int keep_trying(struct roce_port *port, int (*step)(struct roce_port *port))
{
	for (uint64_t start_ns = dapl_now_ns();; poll(NULL, 0, RETRY_PAUSE_MS)) {
		uint64_t waited_ns = dapl_now_ns() - start_ns;
		int error = step(port);
		bool may_be_released =
			error == EADDRINUSE || error == EACCES || error == ETOOMANYREFS;

		if (!(may_be_released && waited_ns < RELEASE_LIMIT_NS) &&
		    !(error == ETIMEDOUT && waited_ns < JOIN_LIMIT_NS))
			return error;
	}
}

static const char *explain(int error)
{
	switch (error) {
	case EADDRINUSE:
		if (!access("/sys/module/rdma_rxe", F_OK))
			return "the kernel's rdma_rxe module has it on every address; use rxe through "
			       "the verbs provider, unload the module, or use another network namespace";
		return "another program has it; stop that (see ss -ulpn), or use another address";
	case EACCES:
		return "another user's processes have it, or ones that cannot be told from another "
		       "user's; give each user an address or a network namespace";
	case ETIMEDOUT:
		return "the processes that share it are all stopped or out of descriptors; continue or "
		       "end one of them";
	case EUSERS:
		return "all its slots (DAPL_ROCE_SLOTS) are taken; use another address";
	case ENOPROTOOPT:
		return "sharing it needs Linux 4.5";
	case EMFILE:
	case ETOOMANYREFS:
		return "too many open files; raise ulimit -n";
	default:
		return dapl_errno_text(error);
	}
}

int roce_port_join(struct roce_port *port, const union dapl_address *address,
		   unsigned int slot_count, char *cause, size_t cause_size)
{
	static int (*const steps[])(struct roce_port * port) = { get_store, map_directory,
								 claim_slot, take_mad_socket,
								 take_data_socket };
	int error = 0;

	*port = (struct roce_port){ .address = *address,
				    .data_fd = -1,
				    .mad_fd = -1,
				    .listener_fd = -1,
				    .store_fds = { -1, -1 },
				    .slot_name_fd = -1 };
	dapl_address_set_port(&port->address, ROCE_UDP_PORT);
	set_slot_count(port, slot_count);
	for (size_t i = 0; i < ARRAY_SIZE(steps) && !error; i++)
		error = keep_trying(port, steps[i]);
	if (!error)
		return 0;
	roce_port_leave(port);
	(void)snprintf(cause, cause_size, "cannot use RoCE's UDP port %s: %s",
		       DAPL_ADDRESS_TEXT(&port->address), explain(error));
	return error == ETOOMANYREFS ? EMFILE : error;
}

/* The listener goes last, so that whoever finds its name free finds the port free too. */
void roce_port_leave(struct roce_port *port)
{
	dapl_unmap(port->directory, sizeof(*port->directory));
	port->directory = NULL;
	dapl_close_fd(&port->data_fd);
	dapl_close_fd(&port->mad_fd);
	dapl_close_fd(&port->slot_name_fd);
	close_all(port->store_fds, ARRAY_SIZE(port->store_fds));
	dapl_close_fd(&port->listener_fd);
}

/* Tries to bind the slot's name. At worst that makes a newcomer skip a free slot. */
bool roce_port_slot_is_held(const struct roce_port *port, unsigned int slot)
{
	int fd, error;

	if (!slot || slot > port->slot_count)
		return false;
	fd = unix_socket();
	error = bind_name(fd, name_of(port, "slot", slot));
	dapl_close_fd(&fd);
	if (error && error != EADDRINUSE)
		dapl_log(DAPL_LOG_WARN,
			 "cannot tell whether the IA in RoCE slot %u is still open: %s", slot,
			 dapl_errno_text(error));
	return error != 0;
}
