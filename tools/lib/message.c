/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Encodes, decodes and checks control messages. One function per message lists its fields, and
 * serves both directions. Numbers are big-endian.
 */
#include "tools/lib/message.h"

#include <inttypes.h>
#include <string.h>

/* "DTL" and the version of the protocol. */
#define MAGIC UINT32_C(0x44544c02)

struct codec {
	const uint8_t *input; /* when decoding */
	uint8_t *output;      /* when encoding */
	size_t size;
	size_t used;
	bool ok;
};

static uint8_t code_byte(struct codec *codec, uint8_t value)
{
	if (codec->ok && codec->used == codec->size)
		codec->ok = fail("a control message does not fit in its %zu bytes", codec->size);
	if (!codec->ok)
		return 0;
	if (!codec->output)
		return codec->input[codec->used++];
	codec->output[codec->used++] = value;
	return value;
}

static uint64_t code_integer(struct codec *codec, uint64_t value, size_t width)
{
	uint64_t result = 0;

	while (width--)
		result = result << 8 | code_byte(codec, (uint8_t)(value >> 8 * width));
	return result;
}

static uint32_t code_u32(struct codec *codec, uint32_t value)
{
	return (uint32_t)code_integer(codec, value, sizeof(value));
}

static uint64_t code_u64(struct codec *codec, uint64_t value)
{
	return code_integer(codec, value, sizeof(value));
}

/* The result is in range even after a failure, so it is always safe as a count or an index. */
static uint32_t code_range(struct codec *codec, uint32_t value, uint32_t min, uint32_t max,
			   const char *name)
{
	value = code_u32(codec, value);
	if (codec->ok && (value < min || value > max))
		codec->ok = fail("the %s in a control message is %" PRIu32 ", not %" PRIu32
				 " to %" PRIu32,
				 name, value, min, max);
	return codec->ok ? value : min;
}

static void code_flag(struct codec *codec, bool *flag)
{
	*flag = code_range(codec, *flag, 0, 1, "flag");
}

static bool is_printable(uint8_t character)
{
	return character >= ' ' && character <= '~';
}

/* Text ends up on terminals and in JSON, so nothing but printable ASCII travels. */
static void code_text(struct codec *codec, char *text, uint32_t size)
{
	uint32_t length =
		code_range(codec, (uint32_t)strnlen(text, size - 1), 0, size - 1, "text length");

	for (uint32_t i = 0; i < length; i++) {
		uint8_t character = (uint8_t)text[i];

		character = code_byte(codec, is_printable(character) ? character : '?');
		if (codec->ok && !is_printable(character))
			codec->ok = fail("a control message holds unprintable text");
		text[i] = (char)character;
	}
	text[length] = '\0';
}

static void code_bytes(struct codec *codec, void *memory, size_t size)
{
	uint8_t *bytes = memory;

	for (size_t i = 0; i < size; i++)
		bytes[i] = code_byte(codec, bytes[i]);
}

static void code_peer(struct codec *codec, struct peer *peer)
{
	union address *address = &peer->address;
	bool v6 = address->any.sa_family == AF_INET6;

	code_flag(codec, &v6);
	address->any.sa_family = v6 ? AF_INET6 : AF_INET;
	if (v6) {
		code_bytes(codec, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
		/* The UD CM keeps its LID and QP number in these. */
		code_bytes(codec, &address->v6.sin6_port, sizeof(address->v6.sin6_port));
		code_bytes(codec, &address->v6.sin6_flowinfo, sizeof(address->v6.sin6_flowinfo));
	} else {
		code_bytes(codec, &address->v4.sin_addr, sizeof(address->v4.sin_addr));
	}
	peer->qualifier = code_u64(codec, peer->qualifier);
}

static void code_remote_buffer(struct codec *codec, struct remote_buffer *buffer)
{
	buffer->address = code_u64(codec, buffer->address);
	buffer->key = code_u32(codec, buffer->key);
}

static void code_segments(struct codec *codec, uint32_t *segment_size, uint32_t *segments)
{
	*segment_size = code_range(codec, *segment_size, 1, TRANSFER_MAX, "segment size");
	*segments = code_range(codec, *segments, 1, SEGMENTS_MAX, "segment count");
}

static void code_hello(struct codec *codec, struct hello *hello)
{
	hello->service = code_range(codec, hello->service, 0, SERVICE_COUNT - 1, "service");
	hello->wait = code_range(codec, hello->wait, 0, WAIT_MODE_COUNT - 1, "wait mode");
	hello->timeout_ms = code_range(codec, hello->timeout_ms, 1, DURATION_MAX_MS, "time-out");
	hello->window = code_range(codec, hello->window, 1, WINDOW_MAX, "window");
	hello->segments = code_range(codec, hello->segments, 1, SEGMENTS_MAX, "segment count");
	hello->idle_connections =
		code_range(codec, hello->idle_connections, 0, IDLE_MAX, "idle connection count");
}

static void code_buffers(struct codec *codec, struct buffers *buffers)
{
	buffers->capacity = code_range(codec, buffers->capacity, 1, TRANSFER_MAX, "capacity");
	code_flag(codec, &buffers->mappable);
	code_flag(codec, &buffers->send_waits);
	code_remote_buffer(codec, &buffers->inbox);
	code_remote_buffer(codec, &buffers->outbox);
}

static bool transfer_check(uint32_t segment_size, uint32_t segments)
{
	return (uint64_t)segment_size * segments <= TRANSFER_MAX ||
	       fail("%" PRIu32 " segments of %" PRIu32 " bytes exceed the limit of 1 GiB", segments,
		    segment_size);
}

bool work_check(const struct work *work)
{
	bool write = work->operation == OP_WRITE;

	if (!transfer_check(work->segment_size, work->segments))
		return false;
	if (is_atomic(work->operation) &&
	    (work->segment_size != ATOMIC_SIZE || work->segments != 1))
		return fail("an atomic operation takes one segment of 8 bytes");
	if (work->signal_every > work->window)
		return fail("completions must be signalled at least once in a window");
	if (work->pingpong && !write && work->operation != OP_SEND)
		return fail("only sends and writes make a ping-pong");
	if (work->watch_memory_only && !(write && work->pingpong))
		return fail("only a write ping-pong watches memory");
	if (work->check_each && !work->pingpong)
		return fail("only a ping-pong checks each message");
	if (work->both_ways && (!write || work->pingpong))
		return fail("only a write stream runs both ways");
	return true;
}

static void code_round(struct codec *codec, struct round *round)
{
	struct work *work = &round->work;

	work->operation = code_range(codec, work->operation, 0, OP_COUNT - 1, "operation");
	code_segments(codec, &work->segment_size, &work->segments);
	work->window = code_range(codec, work->window, 1, WINDOW_MAX, "window");
	work->signal_every = code_range(codec, work->signal_every, 1, WINDOW_MAX, "signal rate");
	code_flag(codec, &work->pingpong);
	code_flag(codec, &work->watch_memory_only);
	code_flag(codec, &work->no_batch);
	code_flag(codec, &work->check_each);
	code_flag(codec, &work->both_ways);
	round->count = code_range(codec, round->count, 1, ROUND_COUNT_MAX, "count");
	round->seed = code_u32(codec, round->seed);
	codec->ok = codec->ok && work_check(work);
}

static bool late_reaping_check(const struct transaction *transaction)
{
	bool awaits_server = false;

	for (uint32_t i = 0; i < transaction->step_count; i++) {
		const struct step *step = &transaction->steps[i];

		if (!step->reap_late)
			continue;
		if (step->operation != OP_SEND)
			return fail("-f is for SR operations only");
		if (step->by_server != awaits_server)
			return fail("-f comes in pairs: a client SR, then a server SR");
		awaits_server = !awaits_server;
	}
	return !awaits_server || fail("the last client SR with -f lacks a server SR with -f");
}

bool transaction_check(const struct transaction *transaction)
{
	uint64_t endpoints = (uint64_t)transaction->threads * transaction->endpoints;
	bool sends[2] = { transaction->validate, transaction->validate };
	uint64_t memory = 0;

	for (uint32_t i = 0; i < transaction->step_count; i++) {
		const struct step *step = &transaction->steps[i];

		if (!transfer_check(step->segment_size, step->segments))
			return false;
		memory += (uint64_t)step->segment_size * step->segments;
		sends[step->by_server] |= step->operation == OP_SEND;
	}
	if (!sends[0] || !sends[1])
		return fail("a transaction needs a client SR and a server SR, or -V");
	if (endpoints > ENDPOINTS_MAX)
		return fail("%" PRIu64 " endpoints exceed the limit of %d", endpoints,
			    ENDPOINTS_MAX);
	if (memory * endpoints > TRANSACTION_MEMORY_MAX)
		return fail("the buffers of all endpoints exceed the limit of 8 GiB");
	return late_reaping_check(transaction);
}

static void code_transaction(struct codec *codec, struct transaction *plan)
{
	plan->iterations = code_range(codec, plan->iterations, 1, UINT32_MAX, "iteration count");
	plan->threads = code_range(codec, plan->threads, 1, THREADS_MAX, "thread count");
	plan->endpoints = code_range(codec, plan->endpoints, 1, ENDPOINTS_MAX, "endpoint count");
	plan->wait = code_range(codec, plan->wait, 0, WAIT_MODE_COUNT - 1, "wait mode");
	code_flag(codec, &plan->validate);
	code_flag(codec, &plan->reserved_service_points);
	plan->step_count = code_range(codec, plan->step_count, 1, STEPS_MAX, "operation count");
	for (uint32_t i = 0; i < plan->step_count; i++) {
		struct step *step = &plan->steps[i];

		code_flag(codec, &step->by_server);
		step->operation = code_range(codec, step->operation, 0, OP_READ, "operation");
		code_segments(codec, &step->segment_size, &step->segments);
		code_flag(codec, &step->reap_late);
	}
	codec->ok = codec->ok && transaction_check(plan);
}

static void code_endpoint(struct codec *codec, struct endpoint *endpoint)
{
	endpoint->qualifier = code_u64(codec, endpoint->qualifier);
	code_remote_buffer(codec, &endpoint->buffer);
}

static void code_member(struct codec *codec, struct member *member)
{
	member->ranks = code_range(codec, member->ranks, 2, RANKS_MAX, "rank count");
	member->rank = code_range(codec, member->rank, 1, member->ranks - 1, "rank");
	code_text(codec, member->host, sizeof(member->host));
	code_peer(codec, &member->listener);
}

static void code_order(struct codec *codec, struct order *order)
{
	code_flag(codec, &order->test);
	code_peer(codec, &order->partner);
}

static void code_outcome(struct codec *codec, struct outcome *outcome)
{
	code_text(codec, outcome->failure, sizeof(outcome->failure));
	code_text(codec, outcome->link, sizeof(outcome->link));
	outcome->latency_ns = code_u64(codec, outcome->latency_ns);
	outcome->bytes_per_second = code_u64(codec, outcome->bytes_per_second);
}

static void code_plan(struct codec *codec, struct plan *plan)
{
	plan->connections =
		code_range(codec, plan->connections, 1, CONNECTIONS_MAX, "connection count");
	plan->at_once = code_range(codec, plan->at_once, 1, AT_ONCE_MAX, "connects at once");
	plan->listeners = code_range(codec, plan->listeners, 1, AT_ONCE_MAX, "listener count");
	code_flag(codec, &plan->datagram);
	plan->size = code_range(codec, plan->size, PLAN_SIZE_MIN, TRANSFER_MAX, "message size");
	plan->burst = code_range(codec, plan->burst, 0, BURST_MAX, "burst");
	plan->rounds = code_u32(codec, plan->rounds);
	code_remote_buffer(codec, &plan->buffer);
}

static size_t code_message(struct codec *codec, struct message *message)
{
	if (code_u32(codec, MAGIC) != MAGIC)
		codec->ok = fail("the peer is another program or another version");
	message->type = code_range(codec, message->type, 0, MESSAGE_TYPE_COUNT - 1, "type");
	switch (message->type) {
	case MESSAGE_OK:
	case MESSAGE_FINISH:
	case MESSAGE_TYPE_COUNT:
		break;
	case MESSAGE_FAILURE:
		code_text(codec, message->failure, sizeof(message->failure));
		break;
	case MESSAGE_HELLO:
		code_hello(codec, &message->hello);
		break;
	case MESSAGE_BUFFERS:
		code_buffers(codec, &message->buffers);
		break;
	case MESSAGE_ROUND:
		code_round(codec, &message->round);
		break;
	case MESSAGE_TRANSACTION:
		code_transaction(codec, &message->transaction);
		break;
	case MESSAGE_ENDPOINT:
		code_endpoint(codec, &message->endpoint);
		break;
	case MESSAGE_MEMBER:
		code_member(codec, &message->member);
		break;
	case MESSAGE_ORDER:
		code_order(codec, &message->order);
		break;
	case MESSAGE_OUTCOME:
		code_outcome(codec, &message->outcome);
		break;
	case MESSAGE_PLAN:
		code_plan(codec, &message->plan);
		break;
	case MESSAGE_CONNECTION:
		message->connection = code_range(codec, message->connection, 0, CONNECTIONS_MAX - 1,
						 "connection");
		break;
	}
	return codec->ok ? codec->used : 0;
}

size_t message_encode(const struct message *message, void *bytes, size_t capacity)
{
	struct codec codec = { .output = bytes, .size = capacity, .ok = true };
	struct message copy = *message;

	return code_message(&codec, &copy);
}

size_t message_decode(const void *bytes, size_t size, struct message *message)
{
	struct codec codec = { .input = bytes, .size = size, .ok = true };

	memset(message, 0, sizeof(*message));
	return code_message(&codec, message);
}
