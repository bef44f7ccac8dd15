/* SPDX-License-Identifier: BSD-2-Clause */
/* Formats and writes messages without stdio, which may allocate and is a cancellation point. */
#include "dapl/util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define LINE_SIZE 768
#define COMPLAINTS_PER_MINUTE 100
#define SYSLOG_USER_NOTICE "<13>"

atomic_uint dapl_log_mask = DAPL_LOG_ERROR | DAPL_LOG_WARN;
static atomic_uint log_destinations = DAPL_LOG_TO_STDERR;
static atomic_uint complaint_minute, complaints;

void dapl_log_configure(unsigned int mask, unsigned int destinations)
{
	dapl_log_mask = mask;
	log_destinations = destinations;
}

const char *dapl_errno_text(int error)
{
#ifdef HAVE_STRERRORDESC_NP
	const char *text = strerrordesc_np(error);

	return text ? text : "Unknown error";
#else
	return strerror(error);
#endif
}

static void write_to_syslog(const char *line, size_t length)
{
	const struct sockaddr_un daemon = { .sun_family = AF_UNIX, .sun_path = "/dev/log" };
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return;
	syscall(SYS_sendto, fd, line, length, MSG_NOSIGNAL, &daemon, sizeof(daemon));
	syscall(SYS_close, fd);
}

static void write_line(const char *text)
{
	const size_t tag = strlen(SYSLOG_USER_NOTICE);
	char line[LINE_SIZE + 32];
	size_t length = (size_t)snprintf(line, sizeof(line), SYSLOG_USER_NOTICE "dapl[%d]: %s\n",
					 getpid(), text);

	/* Names come from users and peers: they must not start a line or drive a terminal. */
	for (size_t i = 0; i + 1 < length; i++)
		if ((unsigned char)line[i] < ' ' || line[i] == 0x7f)
			line[i] = '?';
	if (log_destinations & DAPL_LOG_TO_STDERR)
		syscall(SYS_write, STDERR_FILENO, line + tag, length - tag);
	if (log_destinations & DAPL_LOG_TO_SYSLOG)
		write_to_syslog(line, length);
}

static bool may_complain(void)
{
	unsigned int minute = (unsigned int)(dapl_now_ns() / (60 * DAPL_NS_PER_S));
	unsigned int earlier;

	if (atomic_exchange(&complaint_minute, minute) != minute)
		complaints = 0;
	earlier = atomic_fetch_add(&complaints, 1);
	if (earlier == COMPLAINTS_PER_MINUTE)
		write_line("too many errors and warnings: the rest of this minute's are left out");
	return earlier < COMPLAINTS_PER_MINUTE;
}

void dapl_log_line(enum dapl_log_type type, const char *format, ...)
{
	int saved_errno = errno;
	char text[LINE_SIZE];
	va_list arguments;

	if (!(type & (DAPL_LOG_ERROR | DAPL_LOG_WARN)) || may_complain()) {
		va_start(arguments, format);
		(void)vsnprintf(text, sizeof(text), format, arguments);
		va_end(arguments);
		write_line(text);
	}
	errno = saved_errno;
}
