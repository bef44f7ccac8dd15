/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint with all that it needs: zone, EVDs and memory, and the count of its transfers. */
#ifndef TOOLS_CHANNEL_H
#define TOOLS_CHANNEL_H

#include "tools/lib/adapter.h"

/* One for control messages, and two for a test. */
#define CHANNEL_REGIONS 3
/* Queue entries beyond the window, for marks and control messages. */
#define CHANNEL_SPARE 4

struct region {
	uint8_t *memory;
	bool mappable;
	DAT_LMR_HANDLE lmr;
	DAT_LMR_CONTEXT lmr_context;
	DAT_RMR_CONTEXT rmr_context;
};

/*
 * Used by one thread at a time. Requests and receives complete on one EVD, as in an MPI library.
 * A request's cookie is its ordinal, so a completion also accounts for the suppressed ones before
 * it. A receive's cookie is 0.
 */
struct channel {
	DAT_EP_HANDLE ep;
	DAT_EVD_HANDLE dto_evd;
	bool lacks_batches;
	uint64_t requests_posted;
	uint64_t requests_done;
	uint64_t receives_posted;
	uint64_t receives_done;
	uint64_t receives_taken;
	uint64_t received_bytes;
	uint32_t last_length;

	/* channel_refill keeps `inbox_depth` receives posted, all into one buffer. */
	uint32_t inbox_depth;
	DAT_LMR_TRIPLET inbox;
	const uint8_t *inbox_memory;

	struct hello terms;
	const struct adapter *adapter;
	DAT_PZ_HANDLE pz;
	DAT_CNO_HANDLE cno;
	DAT_EVD_HANDLE connection_evd;
	bool connected;
	struct peer server; /* on the side that connected */
	struct region regions[CHANNEL_REGIONS];
	unsigned int region_count;

	DAT_EVD_HANDLE idle_connection_evd;
	DAT_EP_HANDLE *idle_eps;
	uint32_t idle_count;
};

struct link {
	char name[LINK_NAME_SIZE];
	char fallback[FAILURE_MAX];
	char crc[sizeof("off")]; /* "" on a link that has no such choice */
	bool encrypted;
};

/* Bounds a busy wait without reading the clock in a short one. Starts out zeroed. */
struct patience {
	uint32_t effort;
	uint64_t since_ns;
};

/* Efforts of one turn of a busy wait, and the sum at which it looks at the clock. */
#define EFFORT_LOAD 1
#define EFFORT_POLL 64
#define EFFORT_LIMIT 65536

/* Terms for a channel that carries only control messages. */
struct hello control_terms(enum service service, uint32_t timeout_ms);
/* The largest window that the adapter's queues allow. */
uint32_t window_limit(const struct adapter *adapter);

/* Whether this succeeds or not, close the channel. Closing a zeroed one does nothing. */
bool channel_open(struct channel *channel, const struct adapter *adapter,
		  const struct hello *terms);
bool channel_close(struct channel *channel);
/* Adds an unconnected endpoint on the channel's DTO EVD. */
bool channel_add_idle_ep(struct channel *channel, DAT_EP_HANDLE *ep);
bool channel_link(const struct channel *channel, struct link *link);
void link_print(const struct link *link);

/* Zeroed, touched and registered memory that lasts as long as the channel. NULL on failure. */
const struct region *channel_allocate(struct channel *channel, size_t size, bool mappable);
DAT_LMR_TRIPLET region_triplet(const struct region *region, size_t offset, uint32_t length);
struct remote_buffer region_export(const struct region *region);

/* Posts one request. `remote` is unused by a send, and `operand` by all but atomics. */
bool channel_post(struct channel *channel, enum operation operation, DAT_COUNT segments,
		  DAT_LMR_TRIPLET *local, DAT_RMR_TRIPLET *remote, uint64_t operand,
		  bool signalled);
bool channel_post_receive(struct channel *channel, DAT_COUNT segments, DAT_LMR_TRIPLET *local);
/* No receive may be outstanding. */
void channel_set_inbox(struct channel *channel, const struct region *region, uint32_t capacity,
		       uint32_t depth);

/* Records what a status other than success means, and returns false. */
bool completion_failed(DAT_DTO_COMPLETION_STATUS status);
/* Whether the recorded failure is that the peer did not answer, or that its connection was lost. */
bool failure_is_silence(void);

/* Waits for one completion and counts it. */
bool channel_reap(struct channel *channel);
/*
 * The same for a stream: takes a batch of completions at once, if the provider has that extension.
 */
bool channel_reap_several(struct channel *channel);
/* Counts a completion if there is one. */
bool channel_poll(struct channel *channel);
bool channel_check_patience(const struct channel *channel, struct patience *patience);

/* Call at each turn of a busy wait. Fails once the peer is gone or the time-out has passed. */
static inline bool channel_spin(const struct channel *channel, struct patience *patience,
				uint32_t effort)
{
	patience->effort += effort;
	return patience->effort < EFFORT_LIMIT || channel_check_patience(channel, patience);
}

/* Waits until at most `count` requests are outstanding. */
static inline bool channel_drain_to(struct channel *channel, uint32_t count)
{
	while (channel->requests_posted - channel->requests_done > count)
		if (!channel_reap(channel))
			return false;
	return true;
}

/* Waits for the next receive. */
static inline bool channel_take(struct channel *channel)
{
	while (channel->receives_done == channel->receives_taken)
		if (!channel_reap(channel))
			return false;
	channel->receives_taken++;
	return true;
}

static inline bool channel_refill(struct channel *channel)
{
	while (channel->receives_posted - channel->receives_taken < channel->inbox_depth)
		if (!channel_post_receive(channel, 1, &channel->inbox))
			return false;
	return true;
}

/* A mark is an empty send: it tells the peer that a point was reached, and touches no memory. */
bool channel_send_mark(struct channel *channel);
bool channel_take_mark(struct channel *channel);

/* Control messages strictly alternate. Each send first posts the receive for the answer. */
bool channel_send(struct channel *channel, const struct message *message);
bool channel_send_type(struct channel *channel, enum message_type type);
/* MESSAGE_FAILURE from the peer becomes a failure here. */
bool channel_receive_any(struct channel *channel, struct message *message);
bool channel_receive(struct channel *channel, enum message_type type, struct message *message);
/* Answers with the recorded failure, if the connection still allows. */
void channel_send_failure(struct channel *channel);

#endif
