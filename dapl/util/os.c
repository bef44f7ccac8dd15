/* SPDX-License-Identifier: BSD-2-Clause */
/* Descriptors and mappings that belong to the library. */
#include "dapl/util/os.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/util/lock.h"
#include "dapl/util/tsan.h"

/* The default of fs.nr_open. A forked child keeps higher descriptors until it calls exec. */
#define MAX_FDS (1 << 20)
#define DEFAULT_OVERFLOW_UID 65534

static struct {
	struct dapl_lock lock; /* guards the rest; held across fork */
	int limit;	       /* above every descriptor ever owned */
	uint64_t bits[MAX_FDS / 64];
} owned;

void dapl_hold_forks(void)
{
	dapl_lock(&owned.lock);
}

void dapl_allow_forks(void)
{
	dapl_unlock(&owned.lock);
}

static uint64_t bit_of(int fd)
{
	return UINT64_C(1) << (fd % 64);
}

void dapl_own_fd(int fd)
{
	if (fd < 0 || fd >= MAX_FDS)
		return;
	owned.bits[fd / 64] |= bit_of(fd);
	if (fd >= owned.limit)
		owned.limit = fd + 1;
}

int dapl_own_fd_and_allow_forks(int fd)
{
	dapl_own_fd(fd);
	dapl_allow_forks();
	return fd;
}

static void forget_fd(int fd)
{
	if (fd < MAX_FDS)
		owned.bits[fd / 64] &= ~bit_of(fd);
}

void dapl_disown_fd(int fd)
{
	dapl_hold_forks();
	forget_fd(fd);
	dapl_allow_forks();
}

void dapl_close_fd(int *fd)
{
	int saved_errno = errno;

	if (*fd < 0)
		return;
	dapl_hold_forks();
	forget_fd(*fd);
	DAPL_NOTE_CLOSE(*fd);
	syscall(SYS_close, *fd);
	dapl_allow_forks();
	*fd = -1;
	errno = saved_errno;
}

static void close_owned_fds_in_child(void)
{
	for (int fd = 0; fd < owned.limit; fd++) {
		if (owned.bits[fd / 64] & bit_of(fd)) {
			forget_fd(fd);
			syscall(SYS_close, fd);
		}
	}
	owned.lock = (struct dapl_lock){ 0 };
}

__attribute__((constructor)) static void watch_for_forks(void)
{
	pthread_atfork(dapl_hold_forks, dapl_allow_forks, close_owned_fds_in_child);
}

static void *map(size_t size, int protection, int flags, int fd, uint64_t offset)
{
	void *memory = mmap(NULL, size, protection, flags | MAP_NORESERVE, fd, (off_t)offset);

	if (memory == MAP_FAILED)
		return NULL;
	syscall(SYS_madvise, memory, size, MADV_DONTFORK);
	return memory;
}

void *dapl_map_private(size_t size)
{
	void *memory = map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	/* A huge page would make one touched byte cost two megabytes. */
	if (memory)
		syscall(SYS_madvise, memory, size, MADV_NOHUGEPAGE);
	return memory;
}

void *dapl_map_shared(int fd, uint64_t offset, size_t size, bool writable)
{
	return map(size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, offset);
}

void *dapl_map_grow(void *memory, size_t size, size_t new_size)
{
	long moved = syscall(SYS_mremap, memory, size, new_size, MREMAP_MAYMOVE, NULL);

	return moved == -1 ? NULL : dapl_pointer((uintptr_t)moved);
}

void *dapl_map_again(void *memory, size_t size)
{
	return dapl_map_grow(memory, 0, size);
}

void dapl_map_discard(void *memory, size_t size, bool shared)
{
	uint64_t page = (uint64_t)getpagesize();
	uint64_t start = dapl_round_up((uintptr_t)memory, page);
	uint64_t end = ((uintptr_t)memory + size) & ~(page - 1);

	if (start < end)
		syscall(SYS_madvise, dapl_pointer(start), (size_t)(end - start),
			shared ? MADV_REMOVE : MADV_DONTNEED);
}

void dapl_unmap(void *memory, size_t size)
{
	if (memory)
		syscall(SYS_munmap, memory, size);
}

int dapl_memfd_create(const char *name, uint64_t size)
{
	struct rlimit limit;
	int fd;

	/* Going past the limit would raise SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size) {
		errno = EFBIG;
		return -1;
	}
	fd = DAPL_OWN_FD(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (fd >= 0 &&
	    (ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW)))
		dapl_close_fd(&fd);
	return fd;
}

void *dapl_map_new_memfd(const char *name, size_t size, int *fd)
{
	void *memory;

	*fd = dapl_memfd_create(name, size);
	memory = *fd < 0 ? NULL : dapl_map_shared(*fd, 0, size, true);
	if (!memory)
		dapl_close_fd(fd);
	return memory;
}

bool dapl_memfd_is_sound(int fd, uint64_t size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;

	return seals >= 0 && (seals & F_SEAL_SHRINK) && !fstat(fd, &status) &&
	       (uint64_t)status.st_size >= size;
}

/* For a kernel before 3.17, or a sandbox that refuses getrandom. */
static bool read_urandom(void *bytes, size_t size)
{
	int fd = (int)syscall(SYS_openat, AT_FDCWD, "/dev/urandom", O_RDONLY | O_CLOEXEC);
	long got;

	if (fd < 0)
		return false;
	do
		got = syscall(SYS_read, fd, bytes, size);
	while (got < 0 && errno == EINTR);
	syscall(SYS_close, fd);
	return got == (long)size;
}

int dapl_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
	sigset_t all, previous;
	int error;

	sigfillset(&all);
	sigdelset(&all, SIGSEGV);
	sigdelset(&all, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	error = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	return error;
}

bool dapl_random_bytes(void *bytes, size_t size)
{
	long got;

	do
		got = syscall(SYS_getrandom, bytes, size, 0);
	while (got < 0 && errno == EINTR);
	return got == (long)size || read_urandom(bytes, size);
}

int dapl_read_file(const char *path, char *text, size_t size)
{
	int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	long length;

	text[0] = '\0';
	if (fd < 0)
		return errno;
	length = syscall(SYS_read, fd, text, size - 1);
	text[length > 0 ? length : 0] = '\0';
	DAPL_NOTE_CLOSE(fd);
	syscall(SYS_close, fd);
	return 0;
}

static uid_t overflow_uid(void)
{
	char text[16];

	dapl_read_file("/proc/sys/kernel/overflowuid", text, sizeof(text));
	return *text ? (uid_t)strtoul(text, NULL, 10) : DEFAULT_OVERFLOW_UID;
}

/* In a user namespace, every user that it does not map appears as the overflow uid. */
int dapl_check_same_user(int socket_fd, pid_t *pid)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return errno;
	if (pid)
		*pid = peer.pid;
	return peer.uid == geteuid() && peer.uid != overflow_uid() ? 0 : EACCES;
}

union passed_fds {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(DAPL_MAX_PASSED_FDS * sizeof(int))];
};

int dapl_send_with_fds(int socket_fd, const void *data, size_t size, const int *fds, size_t count)
{
	union passed_fds control = { .bytes = "" };
	struct iovec iov = { (void *)data, size };
	struct msghdr message = { .msg_iov = &iov, .msg_iovlen = 1 };

	assert(count <= DAPL_MAX_PASSED_FDS);
	if (count) {
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(count * sizeof(int));
		control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(count * sizeof(int)),
						   .cmsg_level = SOL_SOCKET,
						   .cmsg_type = SCM_RIGHTS };
		memcpy(control.bytes + CMSG_LEN(0), fds, count * sizeof(int));
	}
	return sendmsg(socket_fd, &message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

ssize_t dapl_receive_with_fds(int socket_fd, void *data, size_t size, int flags, int *fds,
			      size_t count, bool *truncated)
{
	union passed_fds control = { .bytes = "" };
	struct iovec iov = { data, size };
	struct msghdr message = { .msg_iov = &iov,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = CMSG_LEN(count * sizeof(int)) };
	size_t passed = 0;
	ssize_t result;

	assert(count <= DAPL_MAX_PASSED_FDS);
	dapl_hold_forks();
	result = recvmsg(socket_fd, &message, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	if (result >= 0 && message.msg_controllen >= CMSG_LEN(0) &&
	    control.header.cmsg_type == SCM_RIGHTS)
		passed = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
	for (size_t i = 0; i < count; i++) {
		fds[i] = -1;
		if (i < passed)
			memcpy(&fds[i], control.bytes + CMSG_LEN(i * sizeof(int)), sizeof(int));
		dapl_own_fd(fds[i]);
	}
	dapl_allow_forks();
	*truncated = result >= 0 && (message.msg_flags & MSG_CTRUNC);
	return result;
}
