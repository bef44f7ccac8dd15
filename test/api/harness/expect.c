/* SPDX-License-Identifier: BSD-2-Clause */
/* Assertions and deadlines. */
#define HARNESS_INTERNAL
#include "harness.h"

#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#define US_PER_S 1000000
#define PATIENCE_S 15
#define LONGEST_PATIENCE_S 3600
#define TURNS_PER_YIELD 64

static _Thread_local const char *caller_file;
static _Thread_local int caller_line;

void harness_at(const char *file, int line)
{
	caller_file = file;
	caller_line = line;
}

void harness_fail(const char *file, int line, const char *format, ...)
{
	char message[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	if (caller_file && strstr(file, "/harness/"))
		ck_abort_msg("%s:%d: %s (at or after %s:%d)", file, line, message, caller_file,
			     caller_line);
	ck_abort_msg("%s:%d: %s", file, line, message);
	abort();
}

static const char *result_name(DAT_RETURN result)
{
	const char *major;
	const char *minor;

	return dat_strerror(result, &major, &minor) == DAT_SUCCESS ? major : "an unknown result";
}

void harness_expect_result(const char *file, int line, const char *call, DAT_RETURN result,
			   DAT_RETURN type)
{
	/* Programs compare these three without DAT_GET_TYPE. */
	bool bare = type == DAT_SUCCESS || type == DAT_QUEUE_EMPTY || type == DAT_CONN_QUAL_IN_USE;

	if ((bare ? result : DAT_GET_TYPE(result)) != type)
		harness_fail(file, line, "%s gave %s (%#x), not %s", call, result_name(result),
			     result, result_name(type));
}

void harness_expect_equal(const char *file, int line, const char *what, uint64_t actual,
			  uint64_t expected)
{
	if (actual != expected)
		harness_fail(file, line,
			     "%s is %" PRId64 " (%#" PRIx64 "), not %" PRId64 " (%#" PRIx64 ")",
			     what, (int64_t)actual, actual, (int64_t)expected, expected);
}

DAT_TIMEOUT patience(void)
{
	const char *multiplier = getenv("CK_TIMEOUT_MULTIPLIER");
	double seconds = PATIENCE_S * (multiplier ? strtod(multiplier, NULL) : 1);

	if (seconds <= 0 || seconds > LONGEST_PATIENCE_S)
		seconds = LONGEST_PATIENCE_S;
	return (DAT_TIMEOUT)(seconds * US_PER_S);
}

uint64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * US_PER_S + (uint64_t)now.tv_nsec / 1000;
}

void sleep_us(uint64_t duration)
{
	struct timespec left = { (time_t)(duration / US_PER_S),
				 (long)(duration % US_PER_S) * 1000 };

	while (nanosleep(&left, &left) != 0 && errno == EINTR)
		continue;
}

void harness_keep_waiting(const char *file, int line, const char *what, uint64_t start,
			  unsigned int turn)
{
	if (turn % TURNS_PER_YIELD != 0)
		return;
	if (now_us() - start > patience())
		harness_fail(file, line, "gave up waiting for %s", what);
	sched_yield();
}
