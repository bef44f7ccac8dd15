/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * UDP port 4791 of one address, shared by the IAs of one user.
 *
 * The port is a group of SO_REUSEPORT sockets, and the top bits of a packet's QP number select one
 * of them. Those bits are an IA's slot. Slot 0 takes the MADs for QP 1, and all IAs read it.
 *
 * When a socket of a group closes, the kernel renumbers another. So no socket closes before the
 * last IA has gone: they lie in flight in the queue of a Unix socket, the store, which every IA
 * holds open. Descriptors in flight count against the user's limit, so they are added only as
 * needed. Slots and the store's listener are abstract Unix names, which the kernel frees at death.
 */
#ifndef DAPL_SOFT_ROCE_PORT_H
#define DAPL_SOFT_ROCE_PORT_H

#include "dapl/soft/core/engine.h"
#include "dapl/util/socket.h"

/* A QP number is a slot and an index. The more slots a port has, the fewer indexes each gets. */
#define ROCE_MOST_SLOT_BITS 10
#define ROCE_FEWEST_INDEX_BITS (24 - ROCE_MOST_SLOT_BITS)
#define ROCE_MOST_INDEX_BITS 16

/* Shared by the IAs of the port. The tables may be stale, so the IA that they name checks. */
struct roce_directory {
	uint32_t slot_count;
	_Atomic bool is_growing; /* an IA is adding sockets, or died while it was */
	_Atomic uint16_t mad_port_of_slot[1 << ROCE_MOST_SLOT_BITS]; /* see management.c */
	_Atomic uint16_t slot_of_listener[1 << 16];		     /* by port */
	_Atomic uint16_t slot_of_request[1 << 16]; /* by a hash of the requester's ID */
};

/*
 * What all the IAs of a port hold, and pass to a newcomer. They are closed in this order, so that
 * whoever finds the listener's name free finds the port free too.
 */
enum roce_shared_fd {
	ROCE_STORE_READ_END,
	ROCE_STORE_WRITE_END,
	ROCE_DIRECTORY_FILE,
	ROCE_MAD_SOCKET, /* that of slot 0 */
	ROCE_JOIN_LISTENER,
	ROCE_SHARED_FDS
};

/* Fixed between join and leave. */
struct roce_port {
	union dapl_address address; /* with port 4791 */
	unsigned int slot, slot_count, index_bits;
	int data_fd, slot_name_fd;
	int shared_fds[ROCE_SHARED_FDS];
	struct roce_directory *directory;
};

/*
 * Takes a slot, and first binds the port with slot_count slots if no IA has. Returns 0, or writes
 * the cause and returns an errno value. It may wait for other processes, for a bounded time.
 * Leaving follows even a failure.
 */
int roce_port_join(struct roce_port *port, const union dapl_address *address,
		   unsigned int slot_count, char cause[DAPL_CAUSE_SIZE]);
void roce_port_leave(struct roce_port *port);

/* Answers a connection that was accepted from the listener. After a failure, it asks again. */
void roce_port_admit(const struct roce_port *port, int newcomer_fd);

/* Whether a process holds the slot, even one that is stopped. */
bool roce_port_slot_is_held(const struct roce_port *port, unsigned int slot);

static inline uint32_t roce_index_of(const struct roce_port *port, uint32_t qpn)
{
	return qpn & ((1U << port->index_bits) - 1);
}

#endif
