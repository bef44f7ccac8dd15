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
#include <syslog.h>
#include <unistd.h>

#define COMPLAINTS_PER_MINUTE 100

atomic_uint dapl_log_mask = DAPL_LOG_ERROR | DAPL_LOG_WARN;
static atomic_uint log_destinations = DAPL_LOG_TO_STDERR;
static const char *_Atomic log_name;
static atomic_uint complaint_minute, complaints;

void dapl_log_configure(unsigned int mask, unsigned int destinations)
{
	dapl_log_mask = mask;
	log_destinations = destinations;
}

void dapl_log_set_name(const char *name)
{
	log_name = name;
}

const char *dapl_errno_text(int error)
{
#ifdef HAVE_STRERRORDESC_NP
	const char *text = strerrordesc_np(error);

	return text ? text : "Unknown error";
#elif defined(__GLIBC__)
	/* glibc before 2.32 exports its table. strerror translates, and so may allocate. */
	return error >= 0 && error < _sys_nerr && _sys_errlist[error] ? _sys_errlist[error]
								      : "Unknown error";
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

static int syslog_priority(enum dapl_log_type type)
{
	if (type & DAPL_LOG_ERROR)
		return LOG_USER | LOG_ERR;
	return LOG_USER | (type & DAPL_LOG_WARN ? LOG_WARNING : LOG_NOTICE);
}

static void write_line(enum dapl_log_type type, const char *text)
{
	const char *name = log_name;
	char line[DAPL_LOG_LINE_MAX + 32];
	const size_t tag = (size_t)snprintf(line, sizeof(line), "<%d>", syslog_priority(type));
	size_t length = tag;

	if (name)
		length +=
			(size_t)snprintf(line + tag, sizeof(line) - tag, "%.16s: %s\n", name, text);
	else
		length += (size_t)snprintf(line + tag, sizeof(line) - tag, "dapl[%d]: %s\n",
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
		write_line(DAPL_LOG_WARN,
			   "too many errors and warnings: the rest of this minute's are left out");
	return earlier < COMPLAINTS_PER_MINUTE;
}

void dapl_log_line(enum dapl_log_type type, const char *format, ...)
{
	int saved_errno = errno;
	char text[DAPL_LOG_LINE_MAX];
	va_list arguments;

	if (!(type & (DAPL_LOG_ERROR | DAPL_LOG_WARN)) || may_complain()) {
		va_start(arguments, format);
		(void)vsnprintf(text, sizeof(text), format, arguments);
		va_end(arguments);
		write_line(type, text);
	}
	errno = saved_errno;
}
