/* SPDX-License-Identifier: BSD-2-Clause */
/* One end of a connection that plays the model's rounds, and checks every byte and completion. */
#include "lane.h"

#include <sys/mman.h>

/* A cookie is the lane's index, the round's low bits, this flag, and the step's index. */
#define COOKIE_IS_RECEIVE 0x100
#define COOKIE_STEP 0xff
/* Posted after the connection's end, so that it completes after everything else. */
#define SENTINEL COOKIE_STEP
#define ALL_RIGHTS (DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC)

_Static_assert(sizeof(struct report) == REPORT_SIZE, "the model makes room for it");

static const struct {
	int request, receive;
} operations[] = {
	[SEND] = { DAT_DTO_SEND, DAT_DTO_RECEIVE },
	[WRITE] = { DAT_DTO_RDMA_WRITE, 0 },
	[WRITE_IMMEDIATE] = { DAT_IB_DTO_RDMA_WRITE_IMMED, DAT_IB_DTO_RECV_IMMED },
	[READ] = { DAT_DTO_RDMA_READ, 0 },
	[FETCH_ADD] = { DAT_IB_DTO_FETCH_ADD, 0 },
	[COMPARE_SWAP] = { DAT_IB_DTO_CMP_SWAP, 0 },
	[SEND_INVALIDATE] = { DAT_DTO_SEND, DAT_DTO_RECEIVE_WITH_INVALIDATE },
	[REPORT] = { DAT_DTO_SEND, DAT_DTO_RECEIVE },
};

#define insist(lane, step_index, condition)                                            \
	((condition) ? (void)0                                                         \
		     : fail_test("%s lane %u, round %u, step %d: expected %s",         \
				 (lane)->active ? "active" : "passive", (lane)->index, \
				 (unsigned int)(lane)->rounds, step_index, #condition))

static void create_window(struct lane *lane, uint32_t size)
{
	struct node *node = lane->endpoint.node;
	struct buffer *window = &lane->window;
	void *memory;

	lane->window_is_mappable = lane->index % 3 == 2;
	if (lane->window_is_mappable) {
		expect_ok(dat_dapl_lmr_alloc(node->pz, size, ALL_RIGHTS, &memory, &window->lmr,
					     &window->lmr_context, &window->rmr_context));
		window->data = memory;
		window->size = size;
	} else {
		*window = buffer_create_with(node, size, ALL_RIGHTS);
		memset(window->data, 0, size);
	}
	if (lane->index % 2)
		expect_ok(dat_rmr_create_for_ep(node->pz, &lane->rmr));
	else
		expect_ok(dat_rmr_create(node->pz, &lane->rmr));
}

static void create_ep(struct lane *lane, struct node *node, DAT_EVD_HANDLE evd, bool with_srq)
{
	DAT_SRQ_ATTR srq_attr = { .max_recv_dtos = MAX_STEPS, .max_recv_iov = MAX_PIECES };
	DAT_EP_ATTR attr = default_ep_attr(node);

	attr.request_completion_flags = DAT_COMPLETION_UNSIGNALLED_FLAG;
	lane->endpoint = (struct endpoint){
		.node = node, .recv_evd = evd, .request_evd = evd, .connect_evd = evd
	};
	if (!with_srq) {
		expect_ok(try_create_ep(&lane->endpoint, &attr));
		return;
	}
	expect_ok(dat_srq_create(node->ia, node->pz, &srq_attr, &lane->srq));
	expect_ok(dat_ep_create_with_srq(node->ia, node->pz, evd, evd, evd, lane->srq, &attr,
					 &lane->endpoint.ep));
}

void lane_create(struct lane *lane, struct node *node, DAT_EVD_HANDLE evd, uint64_t seed,
		 uint32_t window_size)
{
	create_ep(lane, node, evd, (seed + lane->index + lane->active) % 4 == 0);
	expect_ok(dat_set_consumer_context(lane->endpoint.ep, (DAT_CONTEXT){ .as_ptr = lane }));
	seed = seed << 20 | lane->index << 1;
	model_start(&lane->ours, seed | lane->active, window_size);
	model_start(&lane->theirs, seed | !lane->active, window_size);
	create_window(lane, window_size);
	lane->request_arena = buffer_create(node, arena_size(window_size));
	lane->receive_arena = buffer_create(node, arena_size(window_size));
}

static void buffer_free(const struct buffer *buffer)
{
	expect_ok(dat_lmr_free(buffer->lmr));
	expect_equal(munmap(buffer->data, buffer->size), 0);
}

/* The end of an endpoint that has an SRQ is the only asynchronous event there may be. */
static void free_srq(const struct lane *lane)
{
	DAT_EVENT event;

	expect_ok(dat_srq_free(lane->srq));
	while (dat_evd_dequeue(lane->endpoint.node->async_evd, &event) == DAT_SUCCESS)
		expect_equal(event.event_number, DAT_ASYNC_ERROR_EP_BROKEN);
}

void lane_free(struct lane *lane)
{
	expect_ok(dat_ep_free(lane->endpoint.ep));
	if (lane->srq)
		free_srq(lane);
	expect_ok(dat_rmr_free(lane->rmr));
	if (lane->window_is_mappable)
		expect_ok(dat_lmr_free(lane->window.lmr));
	else
		buffer_free(&lane->window);
	buffer_free(&lane->request_arena);
	buffer_free(&lane->receive_arena);
	model_free(&lane->ours);
	model_free(&lane->theirs);
}

static uint64_t cookie_for(const struct lane *lane, int step)
{
	return (uint64_t)lane->index << 32 | (lane->rounds & 0xffff) << 16 | (unsigned int)step;
}

/* A bind's completion begins as a transfer's does. */
static uint64_t cookie_in(const DAT_EVENT *event)
{
	return event->event_data.dto_completion_event_data.user_cookie.as_64;
}

unsigned int lane_index_of_completion(const DAT_EVENT *event)
{
	return (unsigned int)(cookie_in(event) >> 32);
}

/* Fills the pieces and their gaps with guard bytes, and lists them. */
static void lay_out(const struct buffer *arena, const struct layout *layout,
		    DAT_LMR_TRIPLET triplets[MAX_PIECES])
{
	for (int i = 0; i < layout->count; i++) {
		const struct piece *piece = &layout->pieces[i];

		memset(arena->data + piece->offset, GUARD_BYTE, piece->length + GAP);
		triplets[i] = local_part(arena, piece->offset, piece->length);
	}
}

static void fill_source(struct lane *lane, const struct step *step)
{
	uint8_t *arena = lane->request_arena.data;
	unsigned int pattern = step->pattern;

	if (step->action == REPORT) {
		memcpy(arena + step->local.pieces[0].offset, &lane->our_report, REPORT_SIZE);
		return;
	}
	for (int i = 0; i < step->local.count; i++) {
		const struct piece *piece = &step->local.pieces[i];

		pattern_fill(arena + piece->offset, piece->length, pattern);
		pattern += piece->length;
	}
}

static DAT_RETURN post_bind(struct lane *lane, DAT_DTO_COOKIE cookie)
{
	const DAT_LMR_TRIPLET all = local_all(&lane->window);

	lane->our_report.window = all.virtual_address;
	lane->our_report.lmr_key = lane->window.rmr_context;
	return dat_rmr_bind(lane->rmr, lane->window.lmr, &all, ALL_RIGHTS, DAT_VA_TYPE_VA,
			    lane->endpoint.ep, cookie, DAT_COMPLETION_DEFAULT_FLAG,
			    &lane->our_report.rmr_key);
}

static DAT_RETURN post_request(struct lane *lane, int index)
{
	const struct step *step = &lane->requests.round.steps[index];
	const struct report *peer = &lane->their_report;
	DAT_RMR_TRIPLET remote = { peer->window + step->window_offset, step->length,
				   step->through_rmr ? peer->rmr_key : peer->lmr_key };
	DAT_DTO_COOKIE cookie = cookie_of(cookie_for(lane, index));
	DAT_EP_HANDLE ep = lane->endpoint.ep;
	DAT_LMR_TRIPLET local[MAX_PIECES];
	int count = step->local.count;

	lay_out(&lane->request_arena, &step->local, local);
	if (!brings_an_answer(step))
		fill_source(lane, step);
	switch (step->action) {
	case WRITE:
		return dat_ep_post_rdma_write(ep, count, local, cookie, &remote, step->flags);
	case WRITE_IMMEDIATE:
		return dat_ib_post_rdma_write_immed(ep, count, local, cookie, &remote,
						    step->pattern, step->flags);
	case READ:
		if (count == 1 && step->pattern % 2) {
			const DAT_RMR_TRIPLET sink = remote_part(
				&lane->request_arena, step->local.pieces[0].offset, step->length);

			return dat_ep_post_rdma_read_to_rmr(ep, &sink, cookie, &remote,
							    step->flags);
		}
		return dat_ep_post_rdma_read(ep, count, local, cookie, &remote, step->flags);
	case FETCH_ADD:
		return dat_ib_post_fetch_and_add(ep, step->operand, local, cookie, &remote,
						 step->flags);
	case COMPARE_SWAP:
		return dat_ib_post_cmp_and_swap(ep, step->operand, step->swap, local, cookie,
						&remote, step->flags);
	case SEND_INVALIDATE:
		return dat_ep_post_send_with_invalidate(ep, count, local, cookie, step->flags,
							DAT_TRUE, peer->rmr_key);
	case BIND:
		return post_bind(lane, cookie);
	default:
		return dat_ep_post_send(ep, count, local, cookie, step->flags);
	}
}

/* The first of the peer's steps, from this one on, that takes a receive; or their count. */
static int next_receive(const struct lane *lane, int index)
{
	const struct round *round = &lane->receives.round;

	while (index < round->count && !takes_a_receive(&round->steps[index]))
		index++;
	return index;
}

static void post_receive(struct lane *lane)
{
	int index = lane->receives.posted;
	const struct layout *layout = &lane->receives.round.steps[index].receive;
	DAT_DTO_COOKIE cookie = cookie_of(cookie_for(lane, index) | COOKIE_IS_RECEIVE);
	DAT_LMR_TRIPLET local[MAX_PIECES];

	lay_out(&lane->receive_arena, layout, local);
	if (lane->srq)
		expect_ok(dat_srq_post_recv(lane->srq, layout->count, local, cookie));
	else
		expect_ok(dat_ep_post_recv(lane->endpoint.ep, layout->count, local, cookie,
					   DAT_COMPLETION_DEFAULT_FLAG));
	lane->receives.posted = next_receive(lane, index + 1);
}

static bool receive_is_due(const struct lane *lane)
{
	return lane->receives.posted < lane->receives.round.count;
}

/* The report lets the peer go on, so it waits until both directions have been checked. */
static bool request_is_due(const struct lane *lane)
{
	const struct progress *requests = &lane->requests;

	if (requests->posted == requests->round.count)
		return false;
	return requests->round.steps[requests->posted].action != BIND ||
	       (requests->completed == requests->posted && !receive_is_due(lane) &&
		lane->receives.completed >= lane->receives.round.count - 1);
}

bool lane_post_some(struct lane *lane, uint64_t *random, bool wants_to_stop)
{
	if (lane->state != LANE_RUNNING)
		return false;
	/* Sometimes none, so that sends have to wait. */
	for (uint32_t left = random_scale(random, MAX_STEPS) - 1; left && receive_is_due(lane);
	     left--)
		post_receive(lane);
	for (uint32_t left = random_scale(random, MAX_STEPS); left && request_is_due(lane);
	     left--) {
		lane->our_report.wants_to_stop = wants_to_stop;
		expect_ok(post_request(lane, lane->requests.posted++));
	}
	return receive_is_due(lane) || request_is_due(lane);
}

static void begin_round(struct lane *lane)
{
	model_next_round(&lane->ours, &lane->requests.round);
	model_next_round(&lane->theirs, &lane->receives.round);
	lane->requests.posted = 0;
	lane->requests.completed = 0;
	lane->receives.posted = next_receive(lane, 0);
	lane->receives.completed = lane->receives.posted;
}

static void end_round_if_done(struct lane *lane)
{
	if (lane->requests.completed < lane->requests.round.count || lane->requests.failed ||
	    lane->receives.completed < lane->receives.round.count || lane->receives.failed ||
	    lane->state != LANE_RUNNING)
		return;
	lane->rounds++;
	if (!lane->our_report.wants_to_stop && !lane->their_report.wants_to_stop) {
		begin_round(lane);
		return;
	}
	lane->state = LANE_FINISHED;
	lane->finished = true;
	if (lane->active)
		expect_ok(dat_ep_disconnect(lane->endpoint.ep, DAT_CLOSE_GRACEFUL_FLAG));
}

/* Checks the answer, and spoils the buffer, which is the application's again. */
static void request_succeeded(struct lane *lane, int index)
{
	const struct step *step = &lane->requests.round.steps[index];

	insist(lane, index, !lane->requests.failed);
	for (int i = 0; i < step->local.count; i++) {
		const struct piece *piece = &step->local.pieces[i];
		uint8_t *data = lane->request_arena.data + piece->offset;

		if (brings_an_answer(step))
			insist(lane, index,
			       !memcmp(data, lane->ours.answers + piece->offset, piece->length));
		expect_untouched(data + piece->length, GAP);
		memset(data, GUARD_BYTE, piece->length);
	}
	lane->transfers++;
	lane->bytes += step->length;
}

/* Only a success may be suppressed. */
static void pass_over_suppressed(struct lane *lane, int end)
{
	struct progress *requests = &lane->requests;

	insist(lane, end, requests->completed <= end);
	for (; requests->completed < end; requests->completed++) {
		insist(lane, requests->completed,
		       requests->round.steps[requests->completed].flags &
			       DAT_COMPLETION_SUPPRESS_FLAG);
		request_succeeded(lane, requests->completed);
	}
}

static void take_request(struct lane *lane, int index, const DAT_EVENT *event)
{
	const DAT_DTO_COMPLETION_EVENT_DATA *data = &event->event_data.dto_completion_event_data;
	const struct step *step = &lane->requests.round.steps[index];
	bool is_bind = event->event_number == DAT_RMR_BIND_COMPLETION_EVENT;
	int status = is_bind ? (int)event->event_data.rmr_completion_event_data.status
			     : (int)data->status;

	insist(lane, index, index < lane->requests.posted);
	insist(lane, index, is_bind == (step->action == BIND));
	pass_over_suppressed(lane, index);
	lane->requests.completed++;
	if (status != DAT_DTO_SUCCESS) {
		expect_equal(status, DAT_DTO_ERR_FLUSHED);
		lane->requests.failed = true;
		return;
	}
	insist(lane, index, !(step->flags & DAT_COMPLETION_SUPPRESS_FLAG));
	insist(lane, index, is_bind || (int)data->operation == operations[step->action].request);
	insist(lane, index, is_bind || data->transfered_length == step->length);
	request_succeeded(lane, index);
}

static void check_message(const struct lane *lane, int index)
{
	const struct step *step = &lane->receives.round.steps[index];
	uint32_t length = step->action == WRITE_IMMEDIATE ? 0 : step->length, done = 0;

	for (int i = 0; i < step->receive.count; i++) {
		const struct piece *piece = &step->receive.pieces[i];
		const uint8_t *data = lane->receive_arena.data + piece->offset;
		uint32_t used = length - done < piece->length ? length - done : piece->length;

		if (step->action != REPORT)
			insist(lane, index, pattern_matches(data, used, step->pattern + done));
		expect_untouched(data + used, piece->length - used + GAP);
		done += used;
	}
}

static void take_receive(struct lane *lane, int index, const DAT_EVENT *event)
{
	const DAT_DTO_COMPLETION_EVENT_DATA *data = &event->event_data.dto_completion_event_data;
	struct progress *receives = &lane->receives;

	insist(lane, index, index == receives->completed && index < receives->posted);

	const struct step *step = &receives->round.steps[index];

	receives->completed = next_receive(lane, index + 1);
	if (data->status != DAT_DTO_SUCCESS) {
		expect_equal(data->status, DAT_DTO_ERR_FLUSHED);
		receives->failed = true;
		return;
	}
	insist(lane, index, !receives->failed);
	insist(lane, index, (int)data->operation == operations[step->action].receive);
	insist(lane, index, data->transfered_length == step->length);
	check_message(lane, index);
	if (step->action == WRITE_IMMEDIATE)
		insist(lane, index, extension_data(event).val.immed.data == step->pattern);
	if (step->action == REPORT)
		memcpy(&lane->their_report,
		       lane->receive_arena.data + step->receive.pieces[0].offset, REPORT_SIZE);
	else if (step[1].action == BIND)
		insist(lane, index,
		       !memcmp(lane->window.data, lane->theirs.window, lane->window.size));
}

/* What no send has taken is not flushed, and stays in the SRQ. */
static void pass_over_srq(struct lane *lane)
{
	struct progress *receives = &lane->receives;
	DAT_SRQ_PARAM param;

	expect_ok(dat_srq_query(lane->srq, DAT_SRQ_FIELD_ALL, &param));
	while (param.available_dto_count-- > 0)
		receives->completed = next_receive(lane, receives->completed + 1);
}

static void take_sentinel(struct lane *lane, bool is_receive)
{
	insist(lane, SENTINEL, lane->state == LANE_FLUSHING);
	if (!is_receive)
		pass_over_suppressed(lane, lane->requests.posted);
	if (lane->srq)
		pass_over_srq(lane);
	else if (!is_receive)
		return;
	insist(lane, SENTINEL, lane->requests.completed == lane->requests.posted);
	insist(lane, SENTINEL, lane->receives.completed == lane->receives.posted);
	lane->state = LANE_ENDED;
}

void lane_take_completion(struct lane *lane, const DAT_EVENT *event)
{
	uint64_t cookie = cookie_in(event);
	int index = (int)(cookie & COOKIE_STEP);
	bool is_receive = cookie & COOKIE_IS_RECEIVE;

	expect_equal(cookie & ~(uint64_t)COOKIE_IS_RECEIVE, cookie_for(lane, index));
	insist(lane, index, lane->state != LANE_ENDED);
	if (index == SENTINEL) {
		expect_equal(event->event_data.dto_completion_event_data.status,
			     DAT_DTO_ERR_FLUSHED);
		take_sentinel(lane, is_receive);
		return;
	}
	if (is_receive)
		take_receive(lane, index, event);
	else
		take_request(lane, index, event);
	end_round_if_done(lane);
}

void lane_take_connection_event(struct lane *lane, const DAT_EVENT *event, const char *link)
{
	if (event->event_number == DAT_CONNECTION_EVENT_ESTABLISHED) {
		DAT_EP_ATTR attr = endpoint_query(&lane->endpoint).ep_attr;
		const char *actual =
			find_attribute(attr.ep_provider_specific, attr.ep_provider_specific_count,
				       DAT_DAPL_EP_ATTR_LINK);

		if (link && strcmp(actual, link) != 0)
			fail_test("the link is %s, not %s", actual, link);
		expect_equal(lane->state, LANE_CONNECTING);
		lane->state = LANE_RUNNING;
		begin_round(lane);
		return;
	}
	expect(lane->state != LANE_UNCONNECTED && lane->state < LANE_FLUSHING);
	expect_equal(endpoint_state(&lane->endpoint), DAT_EP_STATE_DISCONNECTED);
	if (lane->finished && event->event_number != DAT_CONNECTION_EVENT_DISCONNECTED)
		lane->finished = false;
	lane->state = LANE_FLUSHING;
	lane->end_us = now_us();
	post_send(&lane->endpoint, NO_DATA, cookie_for(lane, SENTINEL));
	if (!lane->srq)
		post_recv(&lane->endpoint, NO_DATA, cookie_for(lane, SENTINEL) | COOKIE_IS_RECEIVE);
}
