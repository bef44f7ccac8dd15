/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What tests of the DAT API share: assertions, nodes, buffers, connections and peer processes.
 *
 * Check runs each test in a process of its own. Afterwards the nodes that the test left open are
 * closed, and it fails if a descriptor or a thread remains. Every call here that returns no
 * DAT_RETURN fails the test when it cannot do its job.
 *
 * Environment:
 *   DAPL_TEST_IA           the IA to open (default soft-lo)
 *   DAPL_TEST_LINK         the link that every connection must report (default: any)
 *   DAPL_TEST_NO_SKIPS     if set, a missing capability is a failure
 *   CK_TIMEOUT_MULTIPLIER  stretches every deadline, for slow machines
 *   CK_RUN_SUITE, CK_RUN_CASE, CK_INCLUDE_TAGS  select a group, one test, or groups by tag
 */
#ifndef TEST_HARNESS_H
#define TEST_HARNESS_H

#include <check.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/types.h>

#include <dat2/dat_dapl_extensions.h>
#include <dat2/dat_ib_extensions.h>
#include <dat2/udat.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

/* Declaring and running tests (run.c) */

struct test_group {
	const char *name;
	const char *tags;
};

/* Once per file, before its tests. */
#define TEST_GROUP(name, tags) static const struct test_group this_group = { name, tags }

/* A test that runs count times, with variant from 0 up. */
#define TEST_EACH(name, count) TEST_IN(this_group, name, count)
/* The same, for a test that needs other tags than its file's. */
#define TEST_IN(group, name, count)                                            \
	static void name(int variant);                                         \
	__attribute__((constructor)) static void name##_enrol(void)            \
	{                                                                      \
		static const TTest test = { #name, name, __FILE__, __LINE__ }; \
		harness_enrol(&(group), &test, count);                         \
	}                                                                      \
	static void name(int variant __attribute__((unused)))
#define TEST(name) TEST_EACH(name, 1)

void harness_enrol(const struct test_group *group, const TTest *test, int variants);
/* Runs the tests of the program, and gives its exit status. */
int harness_run(void);

/* Ends the test as skipped unless the condition holds. With a peer, call it on both sides. */
void require_that(bool condition, const char *missing_capability);

/* Assertions (expect.c). Unlike Check's they cost no system call when they hold. */

void harness_at(const char *file, int line);
_Noreturn void harness_fail(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
void harness_expect_result(const char *file, int line, const char *call, DAT_RETURN result,
			   DAT_RETURN type);
void harness_expect_equal(const char *file, int line, const char *what, uint64_t actual,
			  uint64_t expected);

#define fail_test(...) harness_fail(__FILE__, __LINE__, __VA_ARGS__)
#define expect(condition) ((condition) ? (void)0 : fail_test("expected %s", #condition))
#define expect_equal(actual, expected) \
	harness_expect_equal(__FILE__, __LINE__, #actual, (uint64_t)(actual), (uint64_t)(expected))
#define expect_result(call, type) harness_expect_result(__FILE__, __LINE__, #call, call, type)
#define expect_ok(call) harness_expect_result(__FILE__, __LINE__, #call, call, DAT_SUCCESS)

/* How long to wait for what must happen, in microseconds. */
DAT_TIMEOUT patience(void);
/* How long to watch for what must not happen. A slow machine can only miss a fault. */
#define QUIET_US 10000

uint64_t now_us(void);
void sleep_us(uint64_t duration);
/* One turn of a polling loop: now and then yields the CPU, and fails once patience has run out. */
void harness_keep_waiting(const char *file, int line, const char *what, uint64_t start,
			  unsigned int turn);

/* Polls, with no call into the library but those of the condition. */
#define await(condition)                                                                  \
	do {                                                                              \
		uint64_t await_start = now_us();                                          \
		for (unsigned int await_turn = 1; !(condition); await_turn++)             \
			harness_keep_waiting(__FILE__, __LINE__, #condition, await_start, \
					     await_turn);                                 \
	} while (0)

/* What the process holds (resources.c) */

int count_descriptors(void);
int count_threads(void);
/* The state letter of proc(5) for a process or thread. */
char task_state(pid_t task);
/* From now on the system call fails with this errno value, on every thread of the process. */
void refuse_call(unsigned int number, unsigned int error);
/* Notes what the process holds now. */
void resources_mark(void);
/* Closes all nodes, and fails if the process then holds more than at the mark. */
void resources_check(void);

/* The library's log (log.c) */

/* From here on, standard error is kept instead of shown. Another call starts afresh. */
void log_capture(void);
/* All that has been kept. The next call overwrites it. */
const char *log_text(void);
int log_count(const char *text);

/* Nodes (node.c): an open IA with a protection zone. */

#define EVD_LENGTH 1024

struct node {
	DAT_IA_HANDLE ia;
	DAT_EVD_HANDLE async_evd;
	DAT_PZ_HANDLE pz;
	DAT_IA_ATTR attr;
	DAT_PROVIDER_ATTR provider;
	struct sockaddr_storage address;
};

char *test_ia_name(void);
struct node *node_open(void);
struct node *node_open_named(char *name);
/* Closes abruptly. The node's handles stay readable, and stale. */
void node_close(struct node *node);
void nodes_close_all(void);
/* For a forked child, whose inherited nodes are not its own to close. */
void nodes_forget_all(void);
DAT_IA_ADDRESS_PTR node_address(struct node *node);
/* False for the UD CM, whose addresses name a QP, with qualifiers that are that IA's own. */
bool has_ip_address(const struct node *node);
struct sockaddr_storage address_with_port(const struct node *node, DAT_CONN_QUAL port);
/* Whether this is the node's address, with any port. */
bool is_address_of(const struct node *node, const struct sockaddr *address);
/* The value of a named attribute, or NULL. */
const char *find_attribute(const DAT_NAMED_ATTR *list, DAT_COUNT count, const char *name);
const char *node_attribute(const struct node *node, const char *name);
bool node_can(const struct node *node, const char *capability);
/* Whether it is an IA of software RoCE. */
bool uses_roce(const struct node *node);
/* Skips the test unless the named attribute is "TRUE". */
void require(const struct node *node, const char *capability);
/* Skips the test unless the IA is of the software provider, on any of its links. */
void require_software_provider(const struct node *node);
DAT_EVD_HANDLE evd_create(const struct node *node, DAT_COUNT length, DAT_EVD_FLAGS flags);
DAT_PZ_HANDLE pz_create(const struct node *node);

/* Buffers (buffer.c) */

/* Fills new buffers. No pattern contains it. */
#define GUARD_BYTE 0xEE
/* A segment list of no segments. */
#define NO_DATA ((DAT_LMR_TRIPLET){ 0 })

/* May be sent to a peer process, for remote_part. */
struct buffer {
	uint8_t *data;
	size_t size;
	DAT_LMR_HANDLE lmr;
	DAT_LMR_CONTEXT lmr_context;
	DAT_RMR_CONTEXT rmr_context;
};

/* Page-aligned guard bytes that last as long as the process. */
uint8_t *memory_create(size_t size);
DAT_RETURN try_register(const struct node *node, DAT_PZ_HANDLE pz, void *data, size_t size,
			DAT_MEM_PRIV_FLAGS privileges, struct buffer *buffer);
struct buffer buffer_register(const struct node *node, DAT_PZ_HANDLE pz, void *data, size_t size,
			      DAT_MEM_PRIV_FLAGS privileges);
struct buffer buffer_create_with(const struct node *node, size_t size,
				 DAT_MEM_PRIV_FLAGS privileges);
/* With all privileges, that of atomics too if the provider has them. */
struct buffer buffer_create(const struct node *node, size_t size);
/* With all privileges, and holding a pattern. */
struct buffer buffer_create_filled(const struct node *node, size_t size, unsigned int seed);
DAT_LMR_TRIPLET local_part(const struct buffer *buffer, size_t offset, size_t length);
DAT_RMR_TRIPLET remote_part(const struct buffer *buffer, size_t offset, size_t length);
DAT_LMR_TRIPLET local_all(const struct buffer *buffer);
DAT_RMR_TRIPLET remote_all(const struct buffer *buffer);

/* The pattern of seed + n is that of seed from its byte n on. */
void pattern_fill(void *data, size_t size, unsigned int seed);
bool pattern_matches(const void *data, size_t size, unsigned int seed);
void expect_pattern(const void *data, size_t size, unsigned int seed);
/* Spins, with no call into the library, until the pattern is there. */
void await_pattern(const void *data, size_t size, unsigned int seed);
void expect_untouched(const void *data, size_t size);

/* Events (event.c) */

/* Waits for the next event, whatever it is. */
DAT_EVENT next_event(DAT_EVD_HANDLE evd);
/* The same with dat_evd_dequeue alone. */
DAT_EVENT poll_event(DAT_EVD_HANDLE evd);
/* The number is a DAT_EVENT_NUMBER or a DAT_IB_EVENT_NUMBER. */
DAT_EVENT expect_event(DAT_EVD_HANDLE evd, int number);
void expect_no_event(DAT_EVD_HANDLE evd);
DAT_DTO_COMPLETION_EVENT_DATA next_completion(DAT_EVD_HANDLE evd, uint64_t cookie);
DAT_DTO_COMPLETION_EVENT_DATA expect_completion(DAT_EVD_HANDLE evd, uint64_t cookie,
						DAT_DTO_COMPLETION_STATUS status);
/* Polls an empty EVD for long enough to count as a caller who polls steadily. */
void poll_steadily(DAT_EVD_HANDLE evd);
DAT_IB_EXTENSION_EVENT_DATA extension_data(const DAT_EVENT *event);
DAT_RETURN post_software_event(DAT_EVD_HANDLE evd, void *pointer);

/* A thread that waits without a time limit. */
struct waiter {
	DAT_HANDLE handle;
	DAT_COUNT threshold;
	pthread_t thread;
	atomic_int task;
	atomic_bool done;
	/* Valid once done. */
	DAT_RETURN result;
	DAT_EVENT event;
	DAT_COUNT more;
	DAT_EVD_HANDLE evd;
};

/* Both return once the thread sleeps. */
void waiter_start(struct waiter *waiter, DAT_EVD_HANDLE evd, DAT_COUNT threshold);
void waiter_start_on_cno(struct waiter *waiter, DAT_CNO_HANDLE cno);
void expect_still_waiting(struct waiter *waiter);
DAT_RETURN waiter_join(struct waiter *waiter);

/* Endpoints and connections (endpoint.c) */

#define QUEUE_DEPTH 128

struct endpoint {
	struct node *node;
	DAT_EP_HANDLE ep;
	DAT_EVD_HANDLE recv_evd;
	DAT_EVD_HANDLE request_evd;
	DAT_EVD_HANDLE connect_evd;
	/* The link that its connections must report, or NULL for any. */
	const char *link;
};

struct listener {
	struct node *node;
	DAT_PSP_HANDLE psp;
	DAT_EVD_HANDLE evd;
	DAT_CONN_QUAL qualifier;
};

/* Two endpoints in this process, each on its own node. */
struct pair {
	struct endpoint active;
	struct endpoint passive;
};

DAT_EP_ATTR default_ep_attr(const struct node *node);
/* Three new EVDs, and no EP yet. */
struct endpoint endpoint_prepare(struct node *node);
/* Makes the EP of a prepared endpoint. The attributes go to dat_ep_create as they are. */
DAT_RETURN try_create_ep(struct endpoint *endpoint, const DAT_EP_ATTR *attr);
struct endpoint endpoint_create_with(struct node *node, const DAT_EP_ATTR *attr);
struct endpoint endpoint_create(struct node *node);
/* With one EVD for all of its events. */
struct endpoint endpoint_create_merged(struct node *node);
DAT_EP_PARAM endpoint_query(const struct endpoint *endpoint);
DAT_EP_STATE endpoint_state(const struct endpoint *endpoint);

struct listener listener_create_with(struct node *node, DAT_PSP_FLAGS flags);
struct listener listener_create(struct node *node);
/* A qualifier with no listener. Until the holder is closed, no other program is given its port. */
DAT_CONN_QUAL reserve_qualifier(struct node *node, int *holder);
DAT_RETURN try_connect(const struct endpoint *endpoint, DAT_IA_ADDRESS_PTR address,
		       DAT_CONN_QUAL qualifier, DAT_COUNT size, void *private_data);
/* Starts a connect, and waits for its request. */
DAT_CR_HANDLE request_connection(const struct endpoint *endpoint, const struct listener *listener);
DAT_CR_HANDLE expect_request(DAT_EVD_HANDLE evd);
DAT_CONNECTION_EVENT_DATA expect_connection_event(const struct endpoint *endpoint, int number);
/* Checks the link too. */
DAT_CONNECTION_EVENT_DATA expect_established(const struct endpoint *endpoint);
/* BROKEN or DISCONNECTED. */
void expect_connection_end(const struct endpoint *endpoint);
void accept_connection(DAT_CR_HANDLE cr, const struct endpoint *active,
		       const struct endpoint *passive);
void endpoints_connect(const struct endpoint *active, const struct endpoint *passive);
/* Not connected yet. */
struct pair pair_create(void);
/* As pair_connect, with the default attributes of both ends adjusted. */
struct pair pair_connect_with(void (*adjust)(DAT_EP_ATTR *attr, const struct node *node));
/* Either end may send first, here and after peer_connect, whatever the device. */
struct pair pair_connect(void);
/* Sends a message from one to the other, and checks it. */
void expect_working(const struct endpoint *sender, const struct endpoint *receiver);

/* Transfers of at most one segment (post.c) */

DAT_DTO_COOKIE cookie_of(uint64_t value);
DAT_RETURN try_recv(const struct endpoint *endpoint, DAT_LMR_TRIPLET local, uint64_t cookie,
		    DAT_COMPLETION_FLAGS flags);
DAT_RETURN try_send(const struct endpoint *endpoint, DAT_LMR_TRIPLET local, uint64_t cookie,
		    DAT_COMPLETION_FLAGS flags);
DAT_RETURN try_write(const struct endpoint *endpoint, DAT_LMR_TRIPLET local, DAT_RMR_TRIPLET remote,
		     uint64_t cookie, DAT_COMPLETION_FLAGS flags);
DAT_RETURN try_read(const struct endpoint *endpoint, DAT_LMR_TRIPLET local, DAT_RMR_TRIPLET remote,
		    uint64_t cookie, DAT_COMPLETION_FLAGS flags);

#define post_recv(...) expect_ok(try_recv(__VA_ARGS__, DAT_COMPLETION_DEFAULT_FLAG))
#define post_send(...) expect_ok(try_send(__VA_ARGS__, DAT_COMPLETION_DEFAULT_FLAG))
#define post_write(...) expect_ok(try_write(__VA_ARGS__, DAT_COMPLETION_DEFAULT_FLAG))
#define post_read(...) expect_ok(try_read(__VA_ARGS__, DAT_COMPLETION_DEFAULT_FLAG))

enum operation { OP_SEND, OP_WRITE, OP_READ, OPERATIONS };

/* A send ignores the remote segment. */
DAT_RETURN try_post(const struct endpoint *endpoint, enum operation operation,
		    DAT_LMR_TRIPLET local, DAT_RMR_TRIPLET remote, uint64_t cookie);

/* The next completion is this request's, and a success. */
void expect_done(const struct endpoint *endpoint, uint64_t cookie);
void expect_received(const struct endpoint *endpoint, uint64_t cookie, size_t length);
/* Sends an empty message and waits for it at both ends, so that all before it is in place. */
void settle(const struct endpoint *sender, const struct endpoint *receiver);
/* Has the receiver poll steadily while a message arrives, so that it goes on to watch the link. */
void make_busy(const struct endpoint *sender, const struct endpoint *receiver);
/* A device may not tell a refusal from a disconnect. */
void expect_broken(const struct endpoint *endpoint);
/* The request was refused: it completes once, and both ends see the connection broken. */
void expect_refusal(const struct endpoint *initiator, const struct endpoint *target,
		    uint64_t cookie);

/* Peer processes (peer.c) */

struct peer {
	/* 0 in the peer itself. */
	pid_t pid;
	int channel;
};

/* Returns twice, true in the peer. Fork before opening a node: a device may not survive a fork. */
bool peer_fork(struct peer *peer);
/* These four work from either side, and make no call into the library. */
void peer_tell(const struct peer *peer, const void *data, size_t size);
void peer_hear(const struct peer *peer, void *data, size_t size);
void peer_signal(const struct peer *peer);
void peer_await(const struct peer *peer);
void peer_barrier(const struct peer *peer);
/* In the peer, checks for leaks and exits. In the test, waits for that. */
void peer_finish(const struct peer *peer);
/* Each returns once the peer is in that state. */
void peer_stop(const struct peer *peer);
void peer_continue(const struct peer *peer);
void peer_kill(const struct peer *peer);
/* For a peer that has only to be killed. */
_Noreturn void peer_idle(void);
/* Called on both sides. The test connects, and the peer accepts. */
void peer_connect(const struct peer *peer, const struct endpoint *endpoint);

/* One side of a connection between the test and a peer process. */
struct session {
	bool in_peer;
	struct peer peer;
	struct node *node;
	struct endpoint endpoint;
	struct buffer local;
	/* The other side's buffer. */
	struct buffer remote;
};

/* Returns twice, connected and with a buffer of this size on each side. */
struct session session_start(size_t size);
/* Waits for the other side to get here, then as peer_finish. */
void session_finish(const struct session *session);

/* So that a failure inside the harness also names the line of the test. */
#ifndef HARNESS_INTERNAL
#define FROM_HERE(call) (harness_at(__FILE__, __LINE__), call)
#define accept_connection(...) FROM_HERE(accept_connection(__VA_ARGS__))
#define await_pattern(...) FROM_HERE(await_pattern(__VA_ARGS__))
#define endpoints_connect(...) FROM_HERE(endpoints_connect(__VA_ARGS__))
#define expect_completion(...) FROM_HERE(expect_completion(__VA_ARGS__))
#define expect_connection_end(...) FROM_HERE(expect_connection_end(__VA_ARGS__))
#define expect_connection_event(...) FROM_HERE(expect_connection_event(__VA_ARGS__))
#define expect_done(...) FROM_HERE(expect_done(__VA_ARGS__))
#define expect_established(...) FROM_HERE(expect_established(__VA_ARGS__))
#define expect_event(...) FROM_HERE(expect_event(__VA_ARGS__))
#define expect_no_event(...) FROM_HERE(expect_no_event(__VA_ARGS__))
#define expect_pattern(...) FROM_HERE(expect_pattern(__VA_ARGS__))
#define expect_received(...) FROM_HERE(expect_received(__VA_ARGS__))
#define expect_refusal(...) FROM_HERE(expect_refusal(__VA_ARGS__))
#define expect_request(...) FROM_HERE(expect_request(__VA_ARGS__))
#define expect_still_waiting(...) FROM_HERE(expect_still_waiting(__VA_ARGS__))
#define expect_untouched(...) FROM_HERE(expect_untouched(__VA_ARGS__))
#define expect_working(...) FROM_HERE(expect_working(__VA_ARGS__))
#define next_completion(...) FROM_HERE(next_completion(__VA_ARGS__))
#define next_event(...) FROM_HERE(next_event(__VA_ARGS__))
#define peer_await(...) FROM_HERE(peer_await(__VA_ARGS__))
#define poll_event(...) FROM_HERE(poll_event(__VA_ARGS__))
#define settle(...) FROM_HERE(settle(__VA_ARGS__))
#define waiter_join(...) FROM_HERE(waiter_join(__VA_ARGS__))
#endif

#endif
