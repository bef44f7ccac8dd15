/* SPDX-License-Identifier: BSD-2-Clause */
/* Founding and joining the group of sockets on port 4791. */
#include "dapl/soft/roce/port.h"

#include <linux/filter.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "dapl/soft/roce/packet.h"

/* In the abstract names. It changes with the layout of the store or of the directory. */
#define NAME_PREFIX "dapl-roce3"
/* The word of the BTH that ends with the QP number. */
#define QPN_OFFSET 4
/* Each message of the store has a block of sockets, from slot 1 on, and a byte with its number. */
#define BLOCK_SLOTS DAPL_MAX_PASSED_FDS
#define RECEIVE_BUFFER_WANTED (4 << 20)

#define ANSWER_WAIT_MS 200
/* The two ends of the connection, and the descriptors that it passes. */
#define ANSWER_FDS (2 + ROCE_SHARED_FDS)
#define JOIN_LIMIT_NS (10 * DAPL_NS_PER_S)
/* How long to wait for a port that a process may be about to leave. */
#define RELEASE_LIMIT_NS (DAPL_NS_PER_S / 2)
#define RETRY_PAUSE_MS 2
/* Time for the kernel to close the sockets of a process that has died. */
#define CLEANUP_PAUSE_MS 100

static int open_name(const struct roce_port *port, enum dapl_name_use use, const char *role,
		     unsigned int slot, int *fd)
{
	bool ipv6 = port->address.any.sa_family == AF_INET6;

	return dapl_socket_open_abstract(fd, use, NAME_PREFIX "/%s%%%u/%s%u",
					 DAPL_ADDRESS_TEXT(&port->address),
					 ipv6 ? port->address.v6.sin6_scope_id : 0, role, slot);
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
	union dapl_address address = port->address;

	*fd = dapl_socket_open(address.any.sa_family, SOCK_DGRAM, 0);
	if (*fd < 0 || dapl_socket_set(*fd, SOL_SOCKET, SO_REUSEPORT, 1) ||
	    (!slot &&
	     setsockopt(*fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program))))
		return errno;
	dapl_socket_set(*fd, SOL_SOCKET, SO_RCVBUF, RECEIVE_BUFFER_WANTED);
	/* The kernel asks any one socket of the group whether to merge packets. */
	if (slot)
		dapl_socket_set(*fd, SOL_UDP, UDP_GRO, 1);
	/* Adapters and rxe send a UDP checksum of 0, on IPv6 too. */
	if (address.any.sa_family == AF_INET6)
		dapl_socket_set(*fd, SOL_UDP, UDP_NO_CHECK6_RX, 1);
	return dapl_socket_bind(*fd, &address);
}

static void set_slot_count(struct roce_port *port, unsigned int slot_count)
{
	port->slot_count = slot_count;
	port->index_bits = ROCE_MOST_INDEX_BITS;
	while (slot_count << port->index_bits > ROCE_24_BITS)
		port->index_bits--;
}

/* The kernel numbers a group's sockets in the order of binding, so one IA does this at a time. */
static int store_block(const struct roce_port *port, uint8_t block)
{
	unsigned int before = block * BLOCK_SLOTS, count = 0;
	int fds[BLOCK_SLOTS], error = 0;

	for (; !error && count < dapl_min(port->slot_count - before, BLOCK_SLOTS); count++)
		error = bind_slot(port, before + count + 1, &fds[count]);
	if (!error)
		error = dapl_send_with_fds(port->shared_fds[ROCE_STORE_WRITE_END], &block, 1, fds,
					   count);
	close_all(fds, count);
	return error;
}

static unsigned int count_blocks(const struct roce_port *port)
{
	int bytes = 0;

	ioctl(port->shared_fds[ROCE_STORE_READ_END], FIONREAD, &bytes);
	return (unsigned int)bytes;
}

/* Makes the store hold this block. ETIMEDOUT if another IA is adding blocks. */
static int grow_store(const struct roce_port *port, unsigned int block)
{
	int lock_fd, error = open_name(port, DAPL_BIND, "grow", 0, &lock_fd);

	if (error)
		return error == EADDRINUSE ? ETIMEDOUT : error;
	if (atomic_exchange(&port->directory->is_growing, true))
		poll(NULL, 0, CLEANUP_PAUSE_MS);
	while (!error && count_blocks(port) <= block)
		error = store_block(port, count_blocks(port));
	port->directory->is_growing = error != 0;
	dapl_close_fd(&lock_fd);
	return error;
}

/*
 * Peeking copies the descriptors and leaves them in the store. All IAs share the offset for that,
 * so this gives ETIMEDOUT if another one has moved it.
 */
static int take_data_socket(struct roce_port *port)
{
	unsigned int block = (port->slot - 1) / BLOCK_SLOTS;
	unsigned int count = (port->slot - 1) % BLOCK_SLOTS + 1;
	int fds[BLOCK_SLOTS], store_fd = port->shared_fds[ROCE_STORE_READ_END];
	int error = count_blocks(port) > block ? 0 : grow_store(port, block);
	uint8_t number = (uint8_t)block;

	if (!error)
		error = dapl_socket_set(store_fd, SOL_SOCKET, SO_PEEK_OFF, (int)block);
	if (!error)
		error = receive_fds(store_fd, MSG_PEEK, &number, fds, count);
	if (!error && number == block)
		port->data_fd = fds[--count];
	if (!error)
		close_all(fds, count);
	return error == EAGAIN || number != block ? ETIMEDOUT : error;
}

/* The caller holds the listener's name, so no other IA does this at the same time. */
static int found_group(struct roce_port *port)
{
	int type = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, *fds = port->shared_fds, error;

	dapl_hold_forks();
	error = socketpair(AF_UNIX, type, 0, fds) ? errno : 0;
	if (error)
		fds[ROCE_STORE_READ_END] = fds[ROCE_STORE_WRITE_END] = -1;
	dapl_own_fd(fds[ROCE_STORE_READ_END]);
	dapl_own_fd(fds[ROCE_STORE_WRITE_END]);
	dapl_allow_forks();
	if (error)
		return error;
	fds[ROCE_DIRECTORY_FILE] = dapl_memfd_create("dapl-roce", sizeof(struct roce_directory));
	if (fds[ROCE_DIRECTORY_FILE] < 0 ||
	    pwrite(fds[ROCE_DIRECTORY_FILE], &port->slot_count, sizeof(port->slot_count),
		   offsetof(struct roce_directory, slot_count)) < 0 ||
	    listen(fds[ROCE_JOIN_LISTENER], DAPL_BACKLOG))
		return errno;
	return bind_slot(port, 0, &fds[ROCE_MAD_SOCKET]);
}

static int ask_to_join(struct roce_port *port)
{
	struct pollfd answer = { .events = POLLIN };
	int error = open_name(port, DAPL_CONNECT, "join", 0, &answer.fd);

	if (!error)
		error = dapl_check_same_user(answer.fd, NULL);
	if (!error && poll(&answer, 1, ANSWER_WAIT_MS) <= 0)
		error = ETIMEDOUT;
	if (!error)
		error = receive_fds(answer.fd, 0, &(uint8_t){ 0 }, port->shared_fds,
				    ROCE_SHARED_FDS);
	dapl_close_fd(&answer.fd);
	return error;
}

void roce_port_admit(const struct roce_port *port, int newcomer_fd)
{
	if (!dapl_check_same_user(newcomer_fd, NULL))
		dapl_send_with_fds(newcomer_fd, "", 1, port->shared_fds, ROCE_SHARED_FDS);
}

/* The IA that should answer may be in this process, and lack the descriptor to do so. */
static int explain_silence(void)
{
	int fds[ANSWER_FDS], error = ETIMEDOUT;

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		if ((fds[i] = dapl_socket_open(AF_UNIX, SOCK_SEQPACKET, 0)) < 0)
			error = errno;
	close_all(fds, ARRAY_SIZE(fds));
	return error;
}

/* EADDRINUSE means that something else has the UDP port, and ETIMEDOUT that no IA has answered. */
static int get_shared_fds(struct roce_port *port)
{
	int error = open_name(port, DAPL_BIND, "join", 0, &port->shared_fds[ROCE_JOIN_LISTENER]);

	if (error == EADDRINUSE) {
		error = ask_to_join(port);
		if (error == ETIMEDOUT || error == EAGAIN)
			return explain_silence();
		return error == ECONNREFUSED || error == ECONNRESET ? ETIMEDOUT : error;
	}
	if (!error && (error = found_group(port)))
		roce_port_leave(port);
	return error;
}

static int claim_slot(struct roce_port *port)
{
	int error = EADDRINUSE;

	port->directory = dapl_map_shared(port->shared_fds[ROCE_DIRECTORY_FILE], 0,
					  sizeof(*port->directory), true);
	if (!port->directory)
		return errno;
	set_slot_count(port, port->directory->slot_count);
	while (error == EADDRINUSE && port->slot < port->slot_count)
		error = open_name(port, DAPL_BIND, "slot", ++port->slot, &port->slot_name_fd);
	return error == EADDRINUSE ? EUSERS : error;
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
		   unsigned int slot_count, char cause[DAPL_CAUSE_SIZE])
{
	int error;

	*port = (struct roce_port){ .address = *address, .data_fd = -1, .slot_name_fd = -1 };
	memset(port->shared_fds, -1, sizeof(port->shared_fds));
	dapl_address_set_port(&port->address, ROCE_UDP_PORT);
	set_slot_count(port, slot_count);
	error = keep_trying(port, get_shared_fds);
	if (!error)
		error = claim_slot(port);
	if (!error)
		error = keep_trying(port, take_data_socket);
	if (error)
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "cannot use RoCE's UDP port %s: %s",
			       DAPL_ADDRESS_TEXT(&port->address), explain(error));
	return error == ETOOMANYREFS ? EMFILE : error;
}

void roce_port_leave(struct roce_port *port)
{
	dapl_unmap(port->directory, sizeof(*port->directory));
	dapl_close_fd(&port->data_fd);
	dapl_close_fd(&port->slot_name_fd);
	close_all(port->shared_fds, ROCE_SHARED_FDS);
}

/* Tries to bind the slot's name. At worst that makes a newcomer skip a free slot. */
bool roce_port_slot_is_held(const struct roce_port *port, unsigned int slot)
{
	int fd, error;

	if (!slot || slot > port->slot_count)
		return false;
	error = open_name(port, DAPL_BIND, "slot", slot, &fd);
	dapl_close_fd(&fd);
	if (error && error != EADDRINUSE)
		dapl_log(DAPL_LOG_WARN,
			 "cannot tell whether the IA in RoCE slot %u is still open: %s", slot,
			 dapl_errno_text(error));
	return error != 0;
}
