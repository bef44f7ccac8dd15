/* SPDX-License-Identifier: BSD-2-Clause */
/* Founding and joining the group of sockets on port 4791. */
#include "dapl/soft/roce/port.h"

#include <dirent.h>
#include <errno.h>
#include <linux/filter.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "dapl/soft/roce/packet.h"
#include "dapl/util/log.h"
#include "dapl/util/os.h"
#include "dapl/util/settings.h"

/* In the abstract names. It changes with the layout of the store or of the directory. */
#define NAME_PREFIX "dapl-roce1"
#define BACKLOG 4096
#define ACCEPTS_PER_TURN 16
/* The byte of the BTH that holds the top of the QP number. */
#define SLOT_OFFSET 5
/* The store holds the directory's memory file, and then the socket of each slot from 0. */
#define STORED_FDS(slot) ((slot) + 2)
#define RECEIVE_BUFFER_WANTED (4 << 20)

#define ANSWER_WAIT_MS 200
/* The two ends of the connection, and the two that it passes. */
#define ANSWER_FDS 4
#define JOIN_LIMIT_NS (10 * DAPL_NS_PER_S)
/* How long to wait for a port that a process may be about to leave. */
#define RELEASE_LIMIT_NS (DAPL_NS_PER_S / 2)
#define RETRY_PAUSE_MS 2

struct name {
	struct sockaddr_un address;
	socklen_t size;
};

union rights {
	struct cmsghdr header;
	char space[CMSG_SPACE(STORED_FDS(ROCE_MAX_SLOTS) * sizeof(int))];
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

static bool has_name(int fd, struct name name)
{
	struct name actual = { .size = sizeof(actual.address) };

	return !getsockname(fd, (struct sockaddr *)&actual.address, &actual.size) &&
	       actual.size == name.size && !memcmp(&actual.address, &name.address, name.size);
}

static void close_all(int *fds, size_t count)
{
	for (size_t i = 0; i < count; i++)
		dapl_close_fd(&fds[i]);
}

static int send_fds(int socket_fd, uint8_t number, const int *fds, size_t count)
{
	union rights rights = { .header = { .cmsg_len = CMSG_LEN(count * sizeof(int)),
					    .cmsg_level = SOL_SOCKET,
					    .cmsg_type = SCM_RIGHTS } };
	struct iovec iov = { &number, sizeof(number) };
	const struct msghdr message = { .msg_iov = &iov,
					.msg_iovlen = 1,
					.msg_control = &rights,
					.msg_controllen = CMSG_SPACE(count * sizeof(int)) };

	memcpy(CMSG_DATA(&rights.header), fds, count * sizeof(int));
	return sendmsg(socket_fd, &message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

/* Takes the first count descriptors of a message, or none. */
static int receive_fds(int socket_fd, int flags, int *fds, size_t count)
{
	union rights rights = { 0 };
	uint8_t number;
	struct iovec iov = { &number, sizeof(number) };
	struct msghdr message = { .msg_iov = &iov,
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = CMSG_LEN(count * sizeof(int)) };
	size_t got = 0;
	ssize_t size;
	int error;

	dapl_hold_forks();
	size = recvmsg(socket_fd, &message, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	error = size < 0 ? errno : size ? EMFILE : ECONNRESET;
	if (size > 0 && message.msg_controllen && rights.header.cmsg_type == SCM_RIGHTS)
		got = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
	memcpy(fds, CMSG_DATA(&rights.header), got * sizeof(int));
	for (size_t i = 0; i < got; i++)
		dapl_own_fd(fds[i]);
	dapl_allow_forks();
	if (got == count)
		return 0;
	close_all(fds, got);
	return error;
}

/* A socket that has a program before it is bound joins no group, so slot 0 finds the port free. */
static int bind_slot(const struct roce_port *port, unsigned int slot, int *fd)
{
	struct sock_filter select_slot[] = { BPF_STMT(BPF_LD | BPF_B | BPF_ABS, SLOT_OFFSET),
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

static int create_directory(int *fd)
{
	uint8_t secret[ROCE_SECRET_SIZE];

	*fd = dapl_memfd_create("dapl-roce", sizeof(struct roce_directory));
	return *fd < 0 || !dapl_random_bytes(secret, sizeof(secret)) ||
			       pwrite(*fd, secret, sizeof(secret),
				      offsetof(struct roce_directory, secret)) < 0
		       ? errno
		       : 0;
}

static int create_store(struct roce_port *port, const int *fds, unsigned int slot_count)
{
	int pair[2] = { -1, -1 }, error;

	dapl_hold_forks();
	error = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) ? errno
											    : 0;
	dapl_own_fd(pair[0]);
	dapl_own_fd(pair[1]);
	dapl_allow_forks();
	port->store_fd = pair[0];
	if (!error)
		error = bind_name(port->store_fd, name_of(port, "store", 0));
	if (!error)
		error = send_fds(pair[1], (uint8_t)slot_count, fds, STORED_FDS(slot_count));
	dapl_close_fd(&pair[1]);
	return error;
}

/* The caller holds the listener's name, so no other IA does this at the same time. */
static int found_group(struct roce_port *port, unsigned int slot_count)
{
	int fds[STORED_FDS(ROCE_MAX_SLOTS)], error;

	memset(fds, -1, sizeof(fds));
	error = create_directory(&fds[0]);
	for (unsigned int slot = 0; slot <= slot_count && !error; slot++)
		error = bind_slot(port, slot, &fds[slot + 1]);
	if (!error)
		error = create_store(port, fds, slot_count);
	close_all(fds, ARRAY_SIZE(fds));
	return error;
}

/* The listener is passed too, as its name must last for as long as any IA has the port. */
static int ask_for_store(struct roce_port *port)
{
	struct pollfd answer = { .fd = unix_socket(), .events = POLLIN };
	int fds[2], error = connect_name(answer.fd, name_of(port, "join", 0));

	if (!error)
		error = dapl_check_same_user(answer.fd, NULL);
	if (!error && poll(&answer, 1, ANSWER_WAIT_MS) <= 0)
		error = ETIMEDOUT;
	if (!error)
		error = receive_fds(answer.fd, 0, fds, ARRAY_SIZE(fds));
	if (!error) {
		port->store_fd = fds[0];
		port->listener_fd = fds[1];
	}
	dapl_close_fd(&answer.fd);
	return error;
}

bool roce_port_admit_newcomers(const struct roce_port *port)
{
	const int fds[] = { port->store_fd, port->listener_fd };

	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		int fd = DAPL_OWN_FD(
			accept4(port->listener_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

		if (fd < 0)
			return errno == EAGAIN || errno == ECONNABORTED;
		/* After a failure the newcomer asks again. */
		if (!dapl_check_same_user(fd, NULL))
			send_fds(fd, 0, fds, ARRAY_SIZE(fds));
		dapl_close_fd(&fd);
	}
	return true;
}

static bool is_listening(int fd)
{
	socklen_t size = sizeof(int);
	int listening = 0;

	return !getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) && listening;
}

/* Only sockets are copied: closing a copy of a file would drop this process's locks on it. */
static void copy_if_shared(struct roce_port *port, int pidfd, DIR *fds, const char *number)
{
	static const char socket_link[] = "socket:";
	char link[sizeof(socket_link) - 1];
	int fd;

	if (readlinkat(dirfd(fds), number, link, sizeof(link)) != sizeof(link) ||
	    memcmp(link, socket_link, sizeof(link)) != 0)
		return;
	fd = DAPL_OWN_FD((int)syscall(SYS_pidfd_getfd, pidfd, strtol(number, NULL, 10), 0));
	if (port->store_fd < 0 && has_name(fd, name_of(port, "store", 0)))
		port->store_fd = fd;
	else if (port->listener_fd < 0 && has_name(fd, name_of(port, "join", 0)) &&
		 is_listening(fd))
		port->listener_fd = fd;
	else
		dapl_close_fd(&fd);
}

static bool copy_store_from(struct roce_port *port, pid_t pid)
{
	int pidfd = DAPL_OWN_FD((int)syscall(SYS_pidfd_open, pid, 0));
	char path[sizeof("/proc/2147483647/fd")];
	const struct dirent *entry;
	DIR *fds;

	(void)snprintf(path, sizeof(path), "/proc/%d/fd", (int)pid);
	fds = pidfd < 0 ? NULL : opendir(path);
	while (fds && (port->store_fd < 0 || port->listener_fd < 0) && (entry = readdir(fds)))
		copy_if_shared(port, pidfd, fds, entry->d_name);
	if (fds)
		closedir(fds);
	dapl_close_fd(&pidfd);
	if (port->store_fd >= 0 && port->listener_fd >= 0)
		return true;
	dapl_close_fd(&port->store_fd);
	dapl_close_fd(&port->listener_fd);
	return false;
}

/* No IA answers, so all may be stopped. This works where we would be allowed to debug them. */
static bool copy_store_from_any(struct roce_port *port)
{
	if (!dapl_optional_syscalls_allowed())
		return false;
	for (unsigned int slot = 1; slot <= ROCE_MAX_SLOTS; slot++) {
		int fd = unix_socket();
		pid_t pid = 0;
		bool found = !connect_name(fd, name_of(port, "slot", slot)) &&
			     !dapl_check_same_user(fd, &pid);

		dapl_close_fd(&fd);
		if (found && copy_store_from(port, pid))
			return true;
	}
	return false;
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

/* EADDRINUSE means that something else has the UDP port, and ETIMEDOUT that no IA answered. */
static int try_to_get_store(struct roce_port *port, unsigned int slot_count)
{
	int error;

	port->listener_fd = unix_socket();
	error = bind_name(port->listener_fd, name_of(port, "join", 0));
	if (error == EADDRINUSE) {
		dapl_close_fd(&port->listener_fd);
		error = ask_for_store(port);
		if (error == ETIMEDOUT || error == EAGAIN)
			return copy_store_from_any(port) ? 0 : explain_silence();
		return error == ECONNREFUSED || error == ECONNRESET ? ETIMEDOUT : error;
	}
	if (!error)
		error = listen(port->listener_fd, BACKLOG) ? errno : found_group(port, slot_count);
	if (error)
		roce_port_leave(port);
	return error;
}

static int get_store(struct roce_port *port, unsigned int slot_count)
{
	for (uint64_t start_ns = dapl_now_ns();; poll(NULL, 0, RETRY_PAUSE_MS)) {
		uint64_t waited_ns = dapl_now_ns() - start_ns;
		int error = try_to_get_store(port, slot_count);

		if (!((error == EADDRINUSE || error == EACCES) && waited_ns < RELEASE_LIMIT_NS) &&
		    !(error == ETIMEDOUT && waited_ns < JOIN_LIMIT_NS))
			return error;
	}
}

/* The name listens only so that a newcomer can learn this process's ID. */
static int claim_slot(struct roce_port *port)
{
	uint8_t slot_count;
	int error = EADDRINUSE;

	if (recv(port->store_fd, &slot_count, sizeof(slot_count), MSG_PEEK) != sizeof(slot_count))
		return EPROTO;
	port->slot_count = (unsigned int)dapl_min(slot_count, ROCE_MAX_SLOTS);
	port->slot_name_fd = unix_socket();
	while (error == EADDRINUSE && port->slot < port->slot_count)
		error = bind_name(port->slot_name_fd, name_of(port, "slot", ++port->slot));
	if (error)
		return error == EADDRINUSE ? EUSERS : error;
	return listen(port->slot_name_fd, BACKLOG) ? errno : 0;
}

/* Peeking copies the descriptors and leaves them in the store. */
static int take_sockets(struct roce_port *port)
{
	int fds[STORED_FDS(ROCE_MAX_SLOTS)] = { 0 };
	size_t count = STORED_FDS(port->slot);
	int error = receive_fds(port->store_fd, MSG_PEEK, fds, count);

	if (error)
		return error;
	port->directory = dapl_map_shared(fds[0], 0, sizeof(*port->directory), true);
	error = port->directory ? 0 : errno;
	port->mad_fd = fds[1];
	port->data_fd = fds[count - 1];
	fds[1] = -1;
	close_all(fds, count - 1);
	return error;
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
		return "all its slots are taken; start the first process with a larger "
		       "DAPL_ROCE_SLOTS, or use another address";
	case ENOPROTOOPT:
		return "sharing it needs Linux 4.5";
	case EMFILE:
	case ETOOMANYREFS:
		return "too many open files; raise ulimit -n, or lower DAPL_ROCE_SLOTS";
	default:
		return dapl_errno_text(error);
	}
}

int roce_port_join(struct roce_port *port, const union dapl_address *address,
		   unsigned int slot_count, char *cause, size_t cause_size)
{
	int error;

	*port = (struct roce_port){ .address = *address,
				    .data_fd = -1,
				    .mad_fd = -1,
				    .listener_fd = -1,
				    .store_fd = -1,
				    .slot_name_fd = -1 };
	dapl_address_set_port(&port->address, ROCE_UDP_PORT);
	error = get_store(port, slot_count);
	if (!error)
		error = claim_slot(port);
	if (!error)
		error = take_sockets(port);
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
	dapl_close_fd(&port->store_fd);
	dapl_close_fd(&port->listener_fd);
}

/* Connecting would fill the holder's backlog. At worst, binding makes a newcomer skip the slot. */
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
