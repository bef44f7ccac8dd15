/* SPDX-License-Identifier: BSD-2-Clause */
/* Tells clients the address of a server's adapter, over TCP. */
#include "tools/lib/address_service.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#define SERVICE_PORT 15828
#define BACKLOG 16
/* What a firewall that drops the port costs a client. */
#define ASK_TIMEOUT_US 500000
/* A client that cannot do without the answer waits longer. */
#define NEEDED_ANSWER_TIMEOUT_S 10

static uint16_t service_port(const struct adapter *adapter, uint64_t qualifier)
{
	if (!address_is_qp(&adapter->address))
		return SERVICE_PORT;
	if (qualifier >= IPPORT_RESERVED && qualifier <= UINT16_MAX)
		return (uint16_t)qualifier;
	return (uint16_t)(IPPORT_RESERVED + qualifier % (UINT16_MAX + 1 - IPPORT_RESERVED));
}

/* The address follows. Several servers may share a host, and only one has the port. */
static int start_answer(char answer[ADDRESS_ANSWER_SIZE], uint64_t qualifier)
{
	return snprintf(answer, ADDRESS_ANSWER_SIZE, "qualifier %" PRIu64 " is at ", qualifier);
}

static void *answer_clients(void *context)
{
	const struct address_service *service = context;
	int client;

	while ((client = accept4(service->fd, NULL, NULL, SOCK_CLOEXEC)) >= 0 || errno == EINTR ||
	       errno == ECONNABORTED) {
		if (client < 0)
			continue;
		send(client, service->answer, strlen(service->answer), MSG_NOSIGNAL | MSG_DONTWAIT);
		close(client);
	}
	return NULL;
}

/* A QP's address is its GID, its LID and its number. */
static void write_address(char *text, size_t size, const union address *address)
{
	char gid[INET6_ADDRSTRLEN] = "";

	if (!address_is_qp(address)) {
		snprintf(text, size, "%s\n", address_text(address).text);
		return;
	}
	inet_ntop(AF_INET6, &address->v6.sin6_addr, gid, sizeof(gid));
	snprintf(text, size, "%s %u %u\n", gid, ntohs(address->v6.sin6_port),
		 ntohl(address->v6.sin6_flowinfo));
}

void address_service_start(struct address_service *service, const struct adapter *adapter,
			   uint64_t qualifier)
{
	uint16_t port = service_port(adapter, qualifier);
	in_addr_t host = address_is_loopback(&adapter->address) ? INADDR_LOOPBACK : INADDR_ANY;
	const union address place = { .v4 = { .sin_family = AF_INET,
					      .sin_port = htons(port),
					      .sin_addr.s_addr = htonl(host) } };
	int used = start_answer(service->answer, qualifier);
	const int on = 1;

	write_address(service->answer + used, sizeof(service->answer) - (size_t)used,
		      &adapter->address);
	service->fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (service->fd < 0)
		return;
	if (setsockopt(service->fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
	    bind(service->fd, &place.any, sizeof(place.v4)) == 0 &&
	    listen(service->fd, BACKLOG) == 0 &&
	    pthread_create(&service->thread, NULL, answer_clients, service) == 0)
		return;
	if (address_is_qp(&adapter->address))
		fprintf(stderr, "TCP port %u is not free, so clients cannot name this host\n",
			port);
	else
		trace("port %u is not free, so clients must name the adapter's own address", port);
	close(service->fd);
	service->fd = -1;
}

void address_service_stop(struct address_service *service)
{
	if (service->fd < 0)
		return;
	/* This makes the thread's accept fail. */
	shutdown(service->fd, SHUT_RDWR);
	pthread_join(service->thread, NULL);
	close(service->fd);
}

static bool ask(union address host, uint16_t port, struct timeval limit,
		char answer[ADDRESS_ANSWER_SIZE])
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	bool answered;

	if (fd < 0)
		return false;
	host.v4.sin_port = htons(port);
	answered = setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) == 0 &&
		   setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) == 0 &&
		   connect(fd, &host.any, sizeof(host.v4)) == 0 &&
		   recv(fd, answer, ADDRESS_ANSWER_SIZE - 1, MSG_WAITALL) > 0;
	close(fd);
	return answered;
}

static bool parse_answer(char answer[ADDRESS_ANSWER_SIZE], uint64_t qualifier,
			 union address *address)
{
	char start[ADDRESS_ANSWER_SIZE];
	size_t length = (size_t)start_answer(start, qualifier);
	char *end = strchr(answer, '\n'), *numbers;
	void *bytes = address->any.sa_family == AF_INET6 ? (void *)&address->v6.sin6_addr
							 : (void *)&address->v4.sin_addr;

	if (!end || strncmp(answer, start, length) != 0)
		return false;
	*end = '\0';
	numbers = strchr(answer + length, ' ');
	if (numbers && address->any.sa_family == AF_INET6) {
		*numbers++ = '\0';
		address->v6.sin6_port = htons((uint16_t)strtoul(numbers, &numbers, 10));
		address->v6.sin6_flowinfo = htonl((uint32_t)strtoul(numbers, NULL, 10));
	}
	return inet_pton(address->any.sa_family, answer + length, bytes) == 1;
}

bool resolve_server(const struct adapter *adapter, const char *host, struct peer *server)
{
	const struct timeval limit = { .tv_sec = NEEDED_ANSWER_TIMEOUT_S };
	uint16_t port = service_port(adapter, server->qualifier);
	union address told = { .v6.sin6_family = AF_INET6 };
	char answer[ADDRESS_ANSWER_SIZE] = "";

	if (!adapter_resolve(adapter, host, &server->address))
		return false;
	if (!address_is_qp(&adapter->address))
		return true;
	if (server->address.any.sa_family != AF_INET)
		return fail("'%s' has no IPv4 address at which to ask for the server's QP", host);
	if (!ask(server->address, port, limit, answer) ||
	    !parse_answer(answer, server->qualifier, &told) || !address_is_qp(&told))
		return fail("no server of the UD CM tells its address at %s, TCP port %u",
			    address_text(&server->address).text, port);
	server->address = told;
	return true;
}

bool locate_server(const struct adapter *adapter, const char *host, struct peer *server)
{
	char answer[ADDRESS_ANSWER_SIZE] = "";
	const struct timeval limit = { .tv_usec = ASK_TIMEOUT_US };
	union address told;

	if (!resolve_server(adapter, host, server))
		return false;
	memset(&told, 0, sizeof(told));
	told.any.sa_family = adapter->address.any.sa_family;
	if (server->address.any.sa_family == AF_INET && !address_is_loopback(&server->address) &&
	    ask(server->address, SERVICE_PORT, limit, answer) &&
	    parse_answer(answer, server->qualifier, &told))
		server->address = told;
	return true;
}
