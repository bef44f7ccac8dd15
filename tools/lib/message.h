/* SPDX-License-Identifier: BSD-2-Clause */
/* The control messages of the test programs, and their form on the wire. Makes no DAT call. */
#ifndef TOOLS_MESSAGE_H
#define TOOLS_MESSAGE_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tools/lib/report.h"

#define MESSAGE_MAX 4096
/* The private data that every provider carries. */
#define PRIVATE_DATA_MAX 48

#define TRANSFER_MAX (UINT32_C(1) << 30)
#define SEGMENTS_MAX 256
#define WINDOW_MAX 16384
#define IDLE_MAX 65536
#define DURATION_MAX_MS (24 * 3600 * 1000)
#define ROUND_COUNT_MAX (UINT32_C(1) << 28)
#define STEPS_MAX 100
#define THREADS_MAX 256
#define ENDPOINTS_MAX 4096
#define TRANSACTION_MEMORY_MAX (UINT64_C(8) << 30)
#define RANKS_MAX 1024
#define HOST_NAME_SIZE 65
#define LINK_NAME_SIZE 16
#define ATOMIC_SIZE 8
#define CONNECTIONS_MAX 65536
#define AT_ONCE_MAX 1024
#define BURST_MAX 4096
/* Room for the numbers of a message and of its connection. */
#define PLAN_SIZE_MIN 8

enum service {
	SERVICE_DTEST,
	SERVICE_QUIT,
	SERVICE_TRANSACTION,
	SERVICE_PERFORMANCE,
	SERVICE_CLUSTER_JOIN,
	SERVICE_CLUSTER_PAIR,
	SERVICE_DTESTCM,
	SERVICE_DTESTX,
	SERVICE_DTESTSRQ,
	SERVICE_COUNT
};

enum wait_mode { WAIT_EVD, WAIT_POLL, WAIT_CNO, WAIT_MODE_COUNT };

enum operation { OP_SEND, OP_WRITE, OP_READ, OP_FETCH_ADD, OP_COMPARE_SWAP, OP_COUNT };

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Where somebody listens. */
struct peer {
	union address address;
	uint64_t qualifier;
};

struct remote_buffer {
	uint64_t address;
	uint32_t key;
};

/* The private data of a connection request: what the listener needs to build its endpoint. */
struct hello {
	enum service service;
	enum wait_mode wait;
	uint32_t timeout_ms;
	uint32_t window;
	uint32_t segments;
	uint32_t idle_connections;
};

/* Each end of a measurement describes its buffers. */
struct buffers {
	uint32_t capacity;
	bool mappable;
	bool send_waits;
	struct remote_buffer inbox;
	struct remote_buffer outbox;
};

/* What a measurement repeats. */
struct work {
	enum operation operation;
	uint32_t segment_size;
	uint32_t segments;
	uint32_t window;
	uint32_t signal_every;
	bool pingpong;
	bool watch_memory_only; /* a write ping-pong that does not poll while it waits */
	bool no_batch;		/* the receiver takes one completion at a time */
	bool check_each;	/* a ping-pong with new data, checked, in every message */
	bool both_ways;		/* a write stream from each end at once */
};

struct round {
	struct work work;
	uint32_t count;
	uint32_t seed;
};

/* One operation of a transaction. */
struct step {
	bool by_server;
	enum operation operation;
	uint32_t segment_size;
	uint32_t segments;
	bool reap_late;
};

struct transaction {
	uint32_t iterations;
	uint32_t threads;
	uint32_t endpoints; /* per thread */
	enum wait_mode wait;
	bool validate;
	bool reserved_service_points;
	uint32_t step_count;
	struct step steps[STEPS_MAX];
};

/* A further connection. The client leaves the qualifier 0. */
struct endpoint {
	uint64_t qualifier;
	struct remote_buffer buffer;
};

/* A rank of a cluster introduces itself to rank 0. */
struct member {
	uint32_t rank;
	uint32_t ranks;
	char host[HOST_NAME_SIZE];
	struct peer listener;
};

/* Rank 0 tells a rank to test its path to a partner, or only to show that it is alive. */
struct order {
	bool test;
	struct peer partner;
};

/* What came of an order. An empty `failure` means success. */
struct outcome {
	char failure[FAILURE_MAX];
	char link[LINK_NAME_SIZE];
	uint64_t latency_ns;
	uint64_t bytes_per_second;
};

/* The connections that dtestcm, dtestx or dtestsrq makes, and the messages that each carries. */
struct plan {
	uint32_t connections;
	uint32_t at_once;   /* connects that may be under way together */
	uint32_t listeners; /* at consecutive qualifiers */
	bool datagram;
	uint32_t size;
	uint32_t burst; /* messages on each connection in a round; 0 for no buffers */
	uint32_t rounds;
	struct remote_buffer buffer; /* of the side that sends this */
};

enum message_type {
	MESSAGE_OK,
	MESSAGE_FAILURE,
	MESSAGE_FINISH,
	MESSAGE_HELLO,
	MESSAGE_BUFFERS,
	MESSAGE_ROUND,
	MESSAGE_TRANSACTION,
	MESSAGE_ENDPOINT,
	MESSAGE_MEMBER,
	MESSAGE_ORDER,
	MESSAGE_OUTCOME,
	MESSAGE_PLAN,
	MESSAGE_CONNECTION,
	MESSAGE_TYPE_COUNT
};

struct message {
	enum message_type type;
	union {
		char failure[FAILURE_MAX];
		struct hello hello;
		struct buffers buffers;
		struct round round;
		struct transaction transaction;
		struct endpoint endpoint;
		struct member member;
		struct order order;
		struct outcome outcome;
		struct plan plan;
		uint32_t connection; /* its number in the plan */
	};
};

/*
 * Both return the bytes used, or 0 with a failure recorded. Both check every field, so a decoded
 * message is within the limits above, and its text is printable ASCII.
 */
size_t message_encode(const struct message *message, void *bytes, size_t capacity);
size_t message_decode(const void *bytes, size_t size, struct message *message);

/* The rules that span fields. The codec applies them too. */
bool work_check(const struct work *work);
bool transaction_check(const struct transaction *transaction);

static inline uint32_t work_size(const struct work *work)
{
	return work->segment_size * work->segments;
}

static inline bool is_atomic(enum operation operation)
{
	return operation == OP_FETCH_ADD || operation == OP_COMPARE_SWAP;
}

#endif
