/* SPDX-License-Identifier: BSD-2-Clause */
/* Steps that must succeed, as nothing can be measured after a failure. */
#ifndef BENCH_REQUIRE_H
#define BENCH_REQUIRE_H

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tools/lib/connection.h"
#include "tools/lib/process.h"

/* A local server dies with its parent. */
static inline void require(bool ok)
{
	if (!ok)
		exit(exit_status(false));
}

static inline void require_link(const struct channel *channel, const char *name)
{
	struct link link;

	require(channel_link(channel, &link) &&
		(!strcmp(link.name, name) || fail("wanted the link %s, got %s", name, link.name)));
}

static inline pthread_t start_thread(void *(*function)(void *), void *argument)
{
	pthread_t thread;

	require(!pthread_create(&thread, NULL, function, argument) ||
		fail("cannot start a thread"));
	return thread;
}

#endif
