/* SPDX-License-Identifier: BSD-2-Clause */
/* Writes the registry's messages to stderr or syslog. */
#include "dat/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <syslog.h>

/* The bits of DAT_DBG_DEST. */
enum destination { TO_STDERR = 0x1, TO_SYSLOG = 0x2 };

/* Written once, under settings_once. */
static pthread_once_t settings_once = PTHREAD_ONCE_INIT;
static unsigned long types = DAT_LOG_ERROR;
static unsigned long destinations = TO_STDERR;

static void read_mask(const char *name, unsigned long *mask)
{
	const char *text = getenv(name);
	char *end;

	if (!text || !*text)
		return;

	unsigned long value = strtoul(text, &end, 0);

	if (*end)
		fprintf(stderr, "libdat2: %s is not a number; using %#lx\n", name, *mask);
	else
		*mask = value;
}

static void read_settings(void)
{
	read_mask("DAT_DBG_TYPE", &types);
	read_mask("DAT_DBG_DEST", &destinations);
}

void dat_log(enum dat_log_type type, const char *format, ...)
{
	char line[DAT_LOG_LINE_MAX];
	va_list args;

	pthread_once(&settings_once, read_settings);
	if (!(types & type))
		return;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	for (char *at = line; *at; at++)
		if ((unsigned char)*at < ' ' || *at == '\x7F')
			*at = '?';

	if (destinations & TO_STDERR)
		fprintf(stderr, "libdat2: %s\n", line);
	if (destinations & TO_SYSLOG)
		syslog(LOG_USER | (type == DAT_LOG_ERROR ? LOG_ERR : LOG_DEBUG), "libdat2: %s",
		       line);
}
