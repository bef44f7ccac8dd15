/* SPDX-License-Identifier: BSD-2-Clause */
/* Abstract Unix sockets, and a socket's queue of errors. */
#include "dapl/util/socket.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

int dapl_socket_open_abstract(int *fd, enum dapl_name_use use, const char *format, ...)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	va_list arguments;
	socklen_t size;

	va_start(arguments, format);
	(void)vsnprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, format, arguments);
	va_end(arguments);
	size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name.sun_path + 1));
	*fd = dapl_socket_open(AF_UNIX, SOCK_SEQPACKET, 0);
	if (*fd >= 0 && !(use == DAPL_BIND ? bind(*fd, (struct sockaddr *)&name, size)
					   : connect(*fd, (struct sockaddr *)&name, size)))
		return 0;
	dapl_close_fd(fd);
	return errno;
}

bool dapl_socket_take_bounce(int fd, struct dapl_bounce *bounce, void *payload, size_t room)
{
	const size_t report_size = offsetof(struct dapl_bounce, destination);
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(*bounce))];
	struct iovec iov = { payload, room };
	struct msghdr message = { .msg_name = &bounce->destination,
				  .msg_namelen = sizeof(bounce->destination),
				  .msg_iov = &iov,
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct cmsghdr *header;
	long size;

	memset(bounce, 0, sizeof(*bounce));
	size = syscall(SYS_recvmsg, fd, &message, MSG_ERRQUEUE);
	if (size < 0 || !(header = CMSG_FIRSTHDR(&message)))
		return false;
	memcpy(bounce, CMSG_DATA(header), dapl_min(header->cmsg_len - CMSG_LEN(0), report_size));
	bounce->size = (size_t)size;
	return true;
}
