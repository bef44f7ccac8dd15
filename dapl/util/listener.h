/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Accepts from listening sockets, and keeps the connections that have not sent their request yet.
 *
 * Silent connections must not use up the process's descriptors, so their number and their time are
 * limited. When descriptors or memory run out, accepting pauses, and new connections wait in the
 * kernel's backlog. All of it runs on the control thread's reactor, under the control lock alone.
 */
#ifndef DAPL_UTIL_LISTENER_H
#define DAPL_UTIL_LISTENER_H

#include "dapl/util/address.h"
#include "dapl/util/list.h"
#include "dapl/util/reactor.h"

#define DAPL_BACKLOG 65535 /* the kernel lowers it to net.core.somaxconn */
#define DAPL_LISTENER_SOCKETS 2

/* A member of the owner's connection. All zeros is one that is not in its handshake. */
struct dapl_handshake {
	struct dapl_listener *listener;
	struct dapl_list link;
	uint64_t start_ns;
	int fd; /* the owner's, or -1 */
};

struct dapl_listener_ops {
	/* Makes a connection for the next socket, or returns NULL if there is no memory. */
	struct dapl_handshake *(*create)(struct dapl_listener *listener);
	/* The connection takes over handshake->fd, which was accepted from sockets[socket]. */
	void (*begin)(struct dapl_handshake *handshake, unsigned int socket);
	/* Frees a connection that is not, or no longer, in its handshake. */
	void (*destroy)(struct dapl_handshake *handshake);
};

struct dapl_listening_socket {
	struct dapl_watch watch;
	struct dapl_listener *listener;
};

struct dapl_listener {
	/* The owner sets these, and zeroes the rest, before dapl_listener_init. */
	const struct dapl_listener_ops *ops;
	struct dapl_reactor *reactor;
	const union dapl_address *address; /* for the log */
	unsigned int max_handshakes;
	uint64_t timeout_ns;
	uint64_t eviction_age_ns; /* when there is no room, a handshake this old is dropped */

	/* After dapl_listener_init the owner binds a socket in each watch.fd that it needs. */
	struct dapl_listening_socket sockets[DAPL_LISTENER_SOCKETS];

	struct dapl_list handshakes; /* oldest first */
	unsigned int handshake_count;
	struct dapl_timer deadline, pause;
	uint64_t short_of_memory_since_ns; /* 0 while it is not */
	bool warned_of_waiting, warned_of_refusing;
};

void dapl_listener_init(struct dapl_listener *listener);
/* Listens on the sockets, in order. Returns 0 or an errno value. */
int dapl_listener_start(struct dapl_listener *listener);
/* Closes the sockets, and drops every handshake. */
void dapl_listener_stop(struct dapl_listener *listener);

/* Only a connection that did not come from one of the sockets needs this call, with an fd of -1. */
void dapl_handshake_begin(struct dapl_listener *listener, struct dapl_handshake *handshake, int fd);
/* The request has arrived, so the connection is the owner's alone. */
void dapl_handshake_end(struct dapl_handshake *handshake);
/* Ends the handshake, and destroys the connection. */
void dapl_handshake_drop(struct dapl_handshake *handshake);

#endif
