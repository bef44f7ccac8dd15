/* SPDX-License-Identifier: BSD-2-Clause */
/* The consumer's side of a fuzzed connection, and the steps that every link shares. */
#include "test/fuzz/script.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <unistd.h>

#include "test/fuzz/memory.h"

#define STEP_SIZE 8
#define MAX_REPEATS 160

enum step_kind {
	PUT_SEGMENT,
	DAMAGE_NEXT,
	REPEAT_SEGMENT,
	MISBEHAVE,
	DRAIN,
	POST,
	FREE_POSTED_MEMORY,
	POLL_STEADILY,
	DISCONNECT,
	STEP_KINDS
};

enum post_kind {
	POST_RECV,
	POST_SEND,
	POST_WRITE,
	POST_READ,
	POST_ATOMIC,
	POST_IMMEDIATE,
	POST_BIND,
	POST_KINDS
};

/* Bits of a segment step's a, above the opcode. */
enum { MORE_FOLLOWS = 0x10, NEGATIVE_OFFSET = 0x20 };

static struct script prepared;
static DAT_FD request_fd;
static uint8_t filler[SEGMENT_MAX];

void script_take(struct script *script, void *bytes, size_t size)
{
	size_t taken = size < script->left ? size : script->left;

	memset(bytes, 0, size);
	if (!taken)
		return;
	memcpy(bytes, script->next, taken);
	script->next += taken;
	script->left -= taken;
}

struct step script_step(struct script *script)
{
	uint8_t bytes[STEP_SIZE];

	script_take(script, bytes, sizeof(bytes));
	return (struct step){ bytes[0],
			      bytes[1],
			      bytes[2],
			      bytes[3],
			      (uint16_t)get_number(bytes + 4, 2),
			      (uint16_t)get_number(bytes + 6, 2) };
}

static void prepare(void)
{
	struct sigaction watchdog;
	DAT_CNO_HANDLE cno;

	/* libFuzzer's periodic look for a hang must not interrupt a wait. */
	sigaction(SIGALRM, NULL, &watchdog);
	watchdog.sa_flags |= SA_RESTART;
	sigaction(SIGALRM, &watchdog, NULL);
	/* Every message is formatted and none is written. Nothing waits for a clock. */
	setenv("DAPL_DBG_TYPE", "0xffffffff", 0);
	setenv("DAPL_DBG_DEST", "0", 0);
	setenv("DAPL_WAIT_SPIN_US", "0", 1);
	setenv("DAPL_SOFT_CONNECT_RETRY_MS", "0", 1);
	prepared.node = node_open();
	prepared.listener = listener_create(prepared.node);
	prepared.endpoint = endpoint_prepare(prepared.node);
	expect_ok(dat_cno_fd_create(prepared.node->ia, &request_fd, &cno));
	expect_ok(dat_evd_modify_cno(prepared.listener.evd, cno));
	regions_create(prepared.node);
	pattern_fill(filler, sizeof(filler), 0);
}

bool script_await_outcome(struct script *script)
{
	int number = next_event(script->endpoint.connect_evd).event_number;

	return number == DAT_CONNECTION_EVENT_ESTABLISHED ||
	       number == DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED;
}

bool script_accept(struct script *script, int peer_fd)
{
	struct pollfd either[] = { { request_fd, POLLIN, 0 }, { peer_fd, POLLIN, 0 } };
	DAT_CR_HANDLE request;
	DAT_EVENT event;

	expect(TEMP_FAILURE_RETRY(poll(either, COUNT_OF(either), (int)(patience() / 1000))) > 0);
	if (dat_evd_dequeue(script->listener.evd, &event) != DAT_SUCCESS)
		return false;
	request = event.event_data.cr_arrival_event_data.cr_handle;
	if (!(script->roles.kind & CONSUMER_REJECTS) &&
	    dat_cr_accept(request, script->endpoint.ep, 8, filler) == DAT_SUCCESS)
		return script_await_outcome(script);
	expect_ok(dat_cr_reject(request, 8, filler));
	return false;
}

static struct segment segment_of(struct step step)
{
	uint64_t offset = step.a & NEGATIVE_OFFSET ? -(uint64_t)step.x : step.x;
	DAT_RMR_TRIPLET remote = { offset, step.y, region_key(step.b) };
	struct segment segment = { .opcode = step.a & 0xf,
				   .key = remote.rmr_context,
				   .offset = offset,
				   .payload = filler,
				   .length = step.y < sizeof(filler) ? step.y : sizeof(filler) };

	if (segment.opcode == READ_REQUEST)
		segment = read_request(step.c, remote);
	else if (segment.opcode == ATOMIC_REQUEST)
		segment = atomic_request(
			1, remote, (struct atomic_operation){ step.c, step.y, step.y, 0, step.y });
	else if (segment.opcode == ATOMIC_RESPONSE)
		segment = atomic_response(remote.rmr_context, step.y);
	segment.more = step.a & MORE_FOLLOWS;
	return segment;
}

/* The buffer is y bytes long, in two segments if x falls inside it. */
static DAT_RETURN post_transfer(DAT_EP_HANDLE ep, struct step step, DAT_DTO_COOKIE cookie,
				DAT_LMR_TRIPLET whole)
{
	DAT_COMPLETION_FLAGS flags =
		step.c & (DAT_COMPLETION_SOLICITED_WAIT_FLAG | DAT_COMPLETION_BARRIER_FENCE_FLAG);
	DAT_RMR_TRIPLET remote = { (DAT_VADDR)step.x * 8, step.y, step.b };
	DAT_LMR_TRIPLET local[2] = { whole, whole };

	local[0].segment_length = step.x < step.y ? step.x : step.y;
	local[1].virtual_address += local[0].segment_length;
	local[1].segment_length -= local[0].segment_length;
	switch (step.a % POST_KINDS) {
	case POST_RECV:
		return dat_ep_post_recv(ep, 2, local, cookie, DAT_COMPLETION_DEFAULT_FLAG);
	case POST_SEND:
		return dat_ep_post_send(ep, 2, local, cookie, flags);
	case POST_WRITE:
		return dat_ep_post_rdma_write(ep, 2, local, cookie, &remote, flags);
	case POST_READ:
		return dat_ep_post_rdma_read(ep, 2, local, cookie, &remote, flags);
	case POST_ATOMIC:
		return dat_ib_post_fetch_and_add(ep, (DAT_UINT64)1, &whole, cookie, &remote, flags);
	case POST_IMMEDIATE:
		return dat_ib_post_rdma_write_immed(ep, 2, local, cookie, &remote, 1, flags);
	default:
		return window_bind(ep, cookie);
	}
}

static void post(const struct script *script, struct step step)
{
	DAT_LMR_TRIPLET local;
	int index = posted_create(script->node, step.y, &local);

	if (index >= 0 && post_transfer(script->endpoint.ep, step, cookie_of((uint64_t)index),
					local) != DAT_SUCCESS)
		posted_finish((uint64_t)index);
}

static void reap(DAT_EVD_HANDLE evd)
{
	DAT_EVENT event;

	while (dat_evd_dequeue(evd, &event) == DAT_SUCCESS)
		posted_finish(event.event_data.dto_completion_event_data.user_cookie.as_64);
}

static void play(const struct fuzzed_link *link, struct script *script)
{
	struct damage damage = NO_DAMAGE;
	struct step last_segment = { 0 };
	int repeats_left = MAX_REPEATS;

	while (script->left) {
		struct step step = script_step(script);

		switch (step.kind % STEP_KINDS) {
		case PUT_SEGMENT:
			link->put(segment_of(step), damage);
			last_segment = step;
			damage = NO_DAMAGE;
			break;
		case DAMAGE_NEXT:
			damage = (struct damage){ step.a, step.b };
			break;
		case REPEAT_SEGMENT:
			for (int i = 0; i < step.a && repeats_left > 0; i++, repeats_left--)
				link->put(segment_of(last_segment), NO_DAMAGE);
			break;
		case MISBEHAVE:
			link->misbehave(script, step);
			break;
		case DRAIN:
			link->drain();
			break;
		case POST:
			post(script, step);
			break;
		case FREE_POSTED_MEMORY:
			posted_free_memory(step.a);
			break;
		case POLL_STEADILY:
			for (int i = 0; i < 20; i++)
				reap(script->endpoint.recv_evd);
			break;
		default:
			expect_ok(dat_ep_disconnect(script->endpoint.ep,
						    step.a & 1 ? DAT_CLOSE_GRACEFUL_FLAG
							       : DAT_CLOSE_ABRUPT_FLAG));
		}
		reap(script->endpoint.recv_evd);
		reap(script->endpoint.request_evd);
	}
}

static void finish(const struct fuzzed_link *link, struct script *script)
{
	const struct endpoint *endpoint = &script->endpoint;
	DAT_EVENT event;

	link->hang_up(script->roles.kind & PEER_SAYS_GOODBYE);
	if (script->roles.kind & DATAGRAMS) {
		expect_ok(dat_ep_disconnect(endpoint->ep, DAT_CLOSE_ABRUPT_FLAG));
		expect_event(endpoint->connect_evd, DAT_CONNECTION_EVENT_DISCONNECTED);
	} else {
		expect_connection_end(endpoint);
	}
	expect_result(dat_evd_dequeue(endpoint->connect_evd, &event), DAT_QUEUE_EMPTY);
	reap(endpoint->recv_evd);
	reap(endpoint->request_evd);
	expect_equal(posted_count(), 0);
}

void script_run(const struct fuzzed_link *link, const uint8_t *data, size_t size)
{
	struct script script;
	DAT_EP_ATTR attr;

	if (!prepared.node)
		prepare();
	script = prepared;
	script.next = data;
	script.left = size;
	script.roles = script_step(&script);
	attr = default_ep_attr(script.node);
	if (script.roles.kind & DATAGRAMS)
		attr.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD;
	expect_ok(try_create_ep(&script.endpoint, &attr));
	if (link->shake_hands(&script)) {
		play(link, &script);
		finish(link, &script);
	}
	link->close();
	expect_ok(dat_ep_free(script.endpoint.ep));
	regions_check();
}
