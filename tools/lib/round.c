/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One round of a measurement. The loops here are the timed ones: they do not allocate, divide, or
 * read the clock unless a histogram was asked for.
 *
 *	client			server
 *	MESSAGE_ROUND	->
 *			<-	mark: ready
 *	    the transfers, and for a stream a mark each way that closes it
 *	mark: checked	->
 *			<-	MESSAGE_OK or MESSAGE_FAILURE
 *
 * Control messages land in the inbox too, so each end checks its data before one can come.
 */
#include "tools/lib/round.h"

#include <inttypes.h>
#include <string.h>

#include "tools/lib/pattern.h"

/* Untimed exchanges that open a ping-pong, so that both ends are in step when the clock starts. */
#define LEAD_IN 4

struct loop {
	struct channel *channel;
	struct work work;
	uint32_t size;
	uint32_t count;
	uint32_t until_signal;
	bool leads;
	bool uses_credits;
	uint8_t *inbox;
	uint8_t *outbox;
	uint64_t seed;
	uint64_t bytes_before;
	struct histogram *histogram;
	uint64_t lap_ns;
	DAT_RMR_TRIPLET remote;
	DAT_LMR_TRIPLET local[SEGMENTS_MAX];
};

static uint64_t seed_of(const struct loop *loop, bool from_leader, uint32_t iteration)
{
	return loop->seed << 32 | (uint64_t)iteration << 1 | from_leader;
}

static void prepare(struct loop *loop, const struct meter *meter, const struct round *round)
{
	const struct work *work = &round->work;
	bool fetches = work->operation != OP_SEND && work->operation != OP_WRITE;
	const struct remote_buffer *remote =
		work->operation == OP_READ ? &meter->peer.outbox : &meter->peer.inbox;

	*loop = (struct loop){
		.channel = meter->channel,
		.work = *work,
		.size = work_size(work),
		.count = round->count + (work->pingpong ? LEAD_IN : 0),
		.until_signal = work->signal_every,
		.leads = meter->leads,
		.uses_credits = meter->needs_credits && work->operation == OP_SEND,
		.inbox = meter->inbox->memory,
		.outbox = meter->outbox->memory,
		.seed = round->seed,
		.bytes_before = meter->channel->received_bytes,
		.remote = { .virtual_address = remote->address,
			    .segment_length = work_size(work),
			    .rmr_context = remote->key },
	};
	for (size_t i = 0; i < work->segments; i++)
		loop->local[i] = region_triplet(fetches ? meter->inbox : meter->outbox,
						i * work->segment_size, work->segment_size);
	memset(loop->inbox, 0, loop->size);
	pattern_fill(loop->outbox, loop->size, seed_of(loop, loop->leads, 0));
}

static inline bool post(struct loop *loop, uint32_t iteration)
{
	bool signalled = --loop->until_signal == 0 || iteration + 1 == loop->count;

	if (signalled)
		loop->until_signal = loop->work.signal_every;
	return channel_post(loop->channel, loop->work.operation, (DAT_COUNT)loop->work.segments,
			    loop->local, &loop->remote, iteration, signalled) &&
	       channel_drain_to(loop->channel, loop->work.window - 1);
}

static inline void lap(struct loop *loop)
{
	if (loop->histogram) {
		uint64_t now = now_ns();

		histogram_add(loop->histogram, now - loop->lap_ns);
		loop->lap_ns = now;
	}
}

/* The last byte of a write ping-pong's message announces it. */
static inline uint8_t flag_of(uint32_t iteration)
{
	return (uint8_t)(iteration + 1);
}

static bool check_payload(const struct loop *loop, uint32_t iteration)
{
	bool has_flag = loop->work.pingpong && loop->work.operation == OP_WRITE;

	return pattern_check(loop->inbox, loop->size - has_flag,
			     seed_of(loop, !loop->leads, iteration));
}

static inline bool watch(struct loop *loop, uint8_t flag)
{
	const uint8_t *last = loop->inbox + loop->size - 1;
	bool polls = !loop->work.watch_memory_only;
	struct patience patience = { 0 };

	while (__atomic_load_n(last, __ATOMIC_ACQUIRE) != flag)
		if (!channel_spin(loop->channel, &patience, polls ? EFFORT_POLL : EFFORT_LOAD) ||
		    (polls && !channel_poll(loop->channel)))
			return false;
	return true;
}

/* The receive that the last message used is replaced only now, while this one travels. */
static inline bool serve_ball(struct loop *loop, uint32_t iteration)
{
	if (loop->work.check_each)
		pattern_fill(loop->outbox, loop->size, seed_of(loop, loop->leads, iteration));
	if (loop->work.operation == OP_WRITE)
		loop->outbox[loop->size - 1] = flag_of(iteration);
	return post(loop, iteration) && channel_refill(loop->channel);
}

static inline bool await_ball(struct loop *loop, uint32_t iteration)
{
	bool arrived = loop->work.operation == OP_WRITE ? watch(loop, flag_of(iteration))
							: channel_take(loop->channel);

	return arrived && (!loop->work.check_each || check_payload(loop, iteration));
}

static bool ping(struct loop *loop, uint32_t from, uint32_t to)
{
	for (uint32_t i = from; i < to; i++) {
		if (!serve_ball(loop, i) || !await_ball(loop, i))
			return false;
		lap(loop);
	}
	return true;
}

static bool pong(struct loop *loop)
{
	for (uint32_t i = 0; i < loop->count; i++)
		if (!await_ball(loop, i) || !serve_ball(loop, i))
			return false;
	return true;
}

/* With credits a sender starts with two windows, and gets one more for each that is received. */
static bool stream(struct loop *loop)
{
	uint32_t allowed = loop->uses_credits ? 2 * loop->work.window : UINT32_MAX;

	for (uint32_t i = 0; i < loop->count; i++) {
		if (i == allowed) {
			if (!channel_take_mark(loop->channel))
				return false;
			allowed += loop->work.window;
		}
		if (!post(loop, i))
			return false;
		lap(loop);
	}
	return true;
}

static bool sink(struct loop *loop)
{
	uint32_t window = loop->work.window;
	uint32_t credit_at = loop->uses_credits ? window : UINT32_MAX;

	for (uint32_t received = 1; received <= loop->count; received++) {
		if (!loop->work.no_batch &&
		    loop->channel->receives_done == loop->channel->receives_taken &&
		    !channel_reap_several(loop->channel))
			return false;
		if (!channel_take(loop->channel) || !channel_refill(loop->channel))
			return false;
		if (received == credit_at) {
			credit_at += window;
			if (credit_at < loop->count && !channel_send_mark(loop->channel))
				return false;
		}
	}
	return true;
}

/* A send or write may complete before it lands. The answer to a mark behind it is the proof. */
static bool close_stream(struct channel *channel)
{
	return channel_send_mark(channel) && channel_take_mark(channel);
}

static bool lead_transfers(struct loop *loop, struct histogram *histogram, uint64_t *ns)
{
	const struct work *work = &loop->work;
	struct channel *channel = loop->channel;
	bool fetches = work->operation != OP_SEND && work->operation != OP_WRITE;
	bool ok;

	if (work->pingpong && !ping(loop, 0, LEAD_IN))
		return false;

	uint64_t start = now_ns();

	loop->histogram = histogram;
	loop->lap_ns = start;
	if (work->pingpong)
		ok = ping(loop, LEAD_IN, loop->count);
	else if (work->both_ways)
		ok = channel_send_mark(channel) && stream(loop) && close_stream(channel) &&
		     channel_take_mark(channel);
	else
		ok = stream(loop) &&
		     (fetches ? channel_drain_to(channel, 0) : close_stream(channel));
	*ns = now_ns() - start + 1; /* never 0, even on a coarse clock */
	return ok;
}

static bool follow_transfers(struct loop *loop)
{
	const struct work *work = &loop->work;
	struct channel *channel = loop->channel;

	if (work->pingpong)
		return pong(loop);
	if (work->operation != OP_SEND && work->operation != OP_WRITE)
		return true;
	if (work->operation == OP_SEND && !sink(loop))
		return false;
	if (work->both_ways &&
	    !(channel_take_mark(channel) && stream(loop) && channel_send_mark(channel)))
		return false;
	return channel_take_mark(channel) && channel_send_mark(channel);
}

/* Each atomic adds one to the server's word, and fetches the value before it. */
static bool check_counter(const struct loop *loop)
{
	uint64_t expected = loop->count - loop->leads;
	uint64_t value;

	memcpy(&value, loop->inbox, sizeof(value));
	return value == expected ||
	       fail("wrong data: the atomic counter is %" PRIu64 ", not %" PRIu64, value, expected);
}

static bool check(const struct loop *loop)
{
	const struct work *work = &loop->work;
	uint64_t received = loop->channel->received_bytes - loop->bytes_before;
	uint64_t sent = (uint64_t)loop->count * loop->size;
	bool gets_data =
		work->pingpong || work->both_ways || loop->leads == (work->operation == OP_READ);

	if (is_atomic(work->operation))
		return check_counter(loop);
	if (!gets_data)
		return true;
	if (work->operation == OP_SEND && received != sent)
		return fail("%" PRIu64 " bytes were received of %" PRIu64 " sent", received, sent);
	return check_payload(loop, work->check_each ? loop->count - 1 : 0);
}

bool round_lead(struct meter *meter, const struct round *round, struct histogram *histogram,
		uint64_t *ns)
{
	struct message message = { .type = MESSAGE_ROUND, .round = *round };
	struct channel *channel = meter->channel;
	struct loop loop;

	prepare(&loop, meter, round);
	return channel_send(channel, &message) && channel_take_mark(channel) &&
	       channel_drain_to(channel, 0) && lead_transfers(&loop, histogram, ns) &&
	       check(&loop) && channel_refill(channel) && channel_send_mark(channel) &&
	       channel_receive(channel, MESSAGE_OK, &message);
}

bool round_follow(struct meter *meter, const struct round *round)
{
	struct channel *channel = meter->channel;
	struct loop loop;

	prepare(&loop, meter, round);
	if (!channel_refill(channel) || !channel_send_mark(channel) || !follow_transfers(&loop) ||
	    !channel_take_mark(channel))
		return false;
	if (check(&loop))
		return channel_send_type(channel, MESSAGE_OK);
	channel_send_failure(channel);
	return false;
}
