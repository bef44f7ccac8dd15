/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Lets a client name the server by any address of its host, such as that of a management network.
 * A server tells its adapter's address to whoever connects to TCP port 15828, which the programs of
 * DAPL 2.1 use for the same purpose. Both sides do without if that port is taken or blocked.
 *
 * No host name stands for an address of the UD CM, so its clients cannot do without the service.
 * Its servers use the qualifier as the TCP port, so that several can share a host.
 */
#ifndef TOOLS_ADDRESS_SERVICE_H
#define TOOLS_ADDRESS_SERVICE_H

#include <pthread.h>

#include "tools/lib/adapter.h"

#define ADDRESS_ANSWER_SIZE 128

/* Constant while its thread runs. */
struct address_service {
	int fd; /* -1 if it did not start */
	pthread_t thread;
	char answer[ADDRESS_ANSWER_SIZE];
};

void address_service_start(struct address_service *service, const struct adapter *adapter,
			   uint64_t qualifier);
void address_service_stop(struct address_service *service);

/* Sets the address at which to call the server on `host` that has this peer's qualifier. */
bool locate_server(const struct adapter *adapter, const char *host, struct peer *server);
/* The same for a server that runs the service only if its address is a QP's. */
bool resolve_server(const struct adapter *adapter, const char *host, struct peer *server);

#endif
