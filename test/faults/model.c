/* SPDX-License-Identifier: BSD-2-Clause */
/* Draws rounds of random operations, and works out what they must do to memory. */
#include "model.h"

#include <sys/param.h>

#define MOST_SPARE_RECEIVE 64
#define STEP_OVERHEAD (MAX_PIECES * GAP + MOST_SPARE_RECEIVE + REPORT_SIZE)
#define WINDOWS_PER_ROUND 2
#define WORD ((uint32_t)sizeof(uint64_t))

/* A round that is being drawn. */
struct draft {
	struct model *model;
	struct round *round;
	uint32_t local_end, receive_end, bytes_left;
	int last_fence;
};

/* Knuth's MMIX generator, whose upper half is the good one. */
uint64_t random_below(uint64_t *state, uint64_t bound)
{
	*state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return (*state >> 32) % bound;
}

uint32_t random_scale(uint64_t *state, uint32_t most)
{
	uint64_t ceiling = UINT64_C(2) << random_below(state, 32 - __builtin_clz(most));

	return 1 + (uint32_t)random_below(state, MIN(ceiling, most));
}

static uint32_t below(struct draft *draft, uint32_t bound)
{
	return (uint32_t)random_below(&draft->model->random, bound);
}

static bool one_in(struct draft *draft, uint32_t count)
{
	return below(draft, count) == 0;
}

size_t arena_size(uint32_t window_size)
{
	return (size_t)WINDOWS_PER_ROUND * window_size + MAX_STEPS * STEP_OVERHEAD;
}

void model_start(struct model *model, uint64_t seed, uint32_t window_size)
{
	*model = (struct model){ .random = seed,
				 .window_size = window_size,
				 .window = calloc(1, window_size),
				 .answers = malloc(arena_size(window_size)) };
	expect(model->window && model->answers);
}

void model_free(struct model *model)
{
	free(model->window);
	free(model->answers);
}

/* Links change their ways at powers of two, so lengths gather there. */
static uint32_t draw_length(struct draft *draft)
{
	uint32_t length = random_scale(&draft->model->random, draft->model->window_size);

	if (one_in(draft, 24))
		return 0;
	if (length > 2 * WORD && one_in(draft, 3))
		length = (1U << (31 - __builtin_clz(length))) - WORD + below(draft, 2 * WORD + 1);
	length = MIN(length, draft->model->window_size);
	length = MIN(length, draft->bytes_left);
	draft->bytes_left -= length;
	return length;
}

static struct layout scatter(struct draft *draft, uint32_t length, int most_pieces, uint32_t *end)
{
	struct layout layout = { .count = one_in(draft, 2) ? 1 + (int)below(draft, most_pieces)
							   : 1 };

	for (int i = 0; i < layout.count; i++) {
		uint32_t part = i + 1 == layout.count ? length : below(draft, length + 1);

		layout.pieces[i] = (struct piece){ *end, part };
		*end += part + GAP;
		length -= part;
	}
	return layout;
}

static struct step *add_step(struct draft *draft, enum action action, uint32_t length)
{
	struct step *step = &draft->round->steps[draft->round->count++];
	bool whole = action == FETCH_ADD || action == COMPARE_SWAP || action == REPORT;
	int most_pieces = whole ? 1 : MAX_PIECES;

	*step = (struct step){ .action = action, .length = length };
	step->pattern = below(draft, INT32_MAX);
	step->local = scatter(draft, length, most_pieces, &draft->local_end);
	if (takes_a_receive(step)) {
		uint32_t spare = one_in(draft, 2) ? below(draft, MOST_SPARE_RECEIVE) : 0;

		step->receive = scatter(draft, (action == WRITE_IMMEDIATE ? 0 : length) + spare,
					most_pieces, &draft->receive_end);
	}
	return step;
}

/* RDMA lets a later write overtake a read, unless it is fenced. */
static bool could_spoil_a_read(const struct draft *draft, const struct step *step)
{
	if (step->action == SEND || step->action == READ)
		return false;
	for (const struct step *read = &draft->round->steps[draft->last_fence]; read < step; read++)
		if (read->action == READ &&
		    read->window_offset < step->window_offset + step->length &&
		    step->window_offset < read->window_offset + read->length)
			return true;
	return false;
}

static void draw_flags(struct draft *draft, struct step *step)
{
	if (one_in(draft, 4))
		step->flags |= DAT_COMPLETION_SUPPRESS_FLAG;
	if (one_in(draft, 8))
		step->flags |= DAT_COMPLETION_UNSIGNALLED_FLAG;
	if (takes_a_receive(step) && one_in(draft, 4))
		step->flags |= DAT_COMPLETION_SOLICITED_WAIT_FLAG;
	if (could_spoil_a_read(draft, step) || one_in(draft, 16)) {
		step->flags |= DAT_COMPLETION_BARRIER_FENCE_FLAG;
		draft->last_fence = draft->round->count - 1;
	}
}

static void take_effect(struct draft *draft, struct step *step)
{
	uint8_t *target = draft->model->window + step->window_offset;
	const uint8_t *answer = target;
	uint64_t word;

	for (int i = 0; brings_an_answer(step) && i < step->local.count; i++) {
		const struct piece *piece = &step->local.pieces[i];

		memcpy(draft->model->answers + piece->offset, answer, piece->length);
		answer += piece->length;
	}
	if (step->action == WRITE || step->action == WRITE_IMMEDIATE)
		pattern_fill(target, step->length, step->pattern);
	if (step->action != FETCH_ADD && step->action != COMPARE_SWAP)
		return;
	memcpy(&word, target, sizeof(word));
	step->swap = draft->model->random;
	step->operand = step->action == COMPARE_SWAP && one_in(draft, 2) ? word : ~step->swap;
	if (step->action == FETCH_ADD)
		word += step->operand;
	else if (word == step->operand)
		word = step->swap;
	memcpy(target, &word, sizeof(word));
}

static void add_transfer(struct draft *draft, enum action action)
{
	bool atomic = action == FETCH_ADD || action == COMPARE_SWAP;
	struct step *step = add_step(draft, action, atomic ? WORD : draw_length(draft));
	uint32_t room = draft->model->window_size - step->length + 1;

	/* Mostly near the start, where operations meet. */
	step->window_offset = random_scale(&draft->model->random, room) - 1;
	if (atomic || one_in(draft, 2))
		step->window_offset -=
			MIN(step->window_offset, (step->window_offset + step->length) % WORD);
	step->through_rmr = one_in(draft, 4);
	draw_flags(draft, step);
	take_effect(draft, step);
}

void model_next_round(struct model *model, struct round *round)
{
	struct draft draft = { .model = model,
			       .round = round,
			       .bytes_left = WINDOWS_PER_ROUND * model->window_size };

	round->count = 0;
	if (model->rounds++ > 0) {
		enum action action = SEND;
		/* Some rounds have long runs of one action, which links send in bursts. */
		uint32_t run_length = one_in(&draft, 4) ? MAX_TRANSFERS / 2 : 1;

		for (uint32_t left = 1 + below(&draft, MAX_TRANSFERS); left > 0; left--) {
			if (one_in(&draft, run_length))
				action = (enum action)below(&draft, TRANSFER_ACTIONS);
			add_transfer(&draft, action);
		}
		action = one_in(&draft, 2) ? SEND : SEND_INVALIDATE;
		add_step(&draft, action, draw_length(&draft))->flags =
			DAT_COMPLETION_BARRIER_FENCE_FLAG;
	}
	add_step(&draft, BIND, 0);
	add_step(&draft, REPORT, REPORT_SIZE);
}
