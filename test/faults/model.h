/* SPDX-License-Identifier: BSD-2-Clause */
/* Draws rounds of random operations, and works out what they must do to memory. */
#ifndef TEST_FAULTS_MODEL_H
#define TEST_FAULTS_MODEL_H

#include "test/api/harness/harness.h"

#define MAX_PIECES 4
#define MAX_TRANSFERS 40
#define MAX_STEPS (MAX_TRANSFERS + 3)
/* Guard bytes that follow each piece of a local buffer. */
#define GAP 8
#define REPORT_SIZE 24

enum action {
	SEND,
	WRITE,
	WRITE_IMMEDIATE,
	READ,
	FETCH_ADD,
	COMPARE_SWAP,
	TRANSFER_ACTIONS,
	/* The rest only end a round. */
	SEND_INVALIDATE = TRANSFER_ACTIONS,
	BIND,
	REPORT,
};

/* A scattered buffer in an arena. */
struct layout {
	int count;
	struct piece {
		uint32_t offset, length;
	} pieces[MAX_PIECES];
};

struct step {
	enum action action;
	DAT_COMPLETION_FLAGS flags;
	uint32_t length, window_offset;
	bool through_rmr;
	/* Of the data that is sent or written; also the immediate data. */
	unsigned int pattern;
	uint64_t operand, swap;
	/* In the initiator's arena of requests, and in the target's arena of receives. */
	struct layout local, receive;
};

/*
 * What one end of a connection posts: transfers, then a fenced send after which the target's window
 * must equal the model, then a new bind of its own window, and a report of the new key.
 * Round 0 has only the last two.
 */
struct round {
	int count;
	struct step steps[MAX_STEPS];
};

/* One direction of a connection. Both ends keep a copy, so both know what is to come. */
struct model {
	uint64_t random;
	unsigned int rounds;
	uint32_t window_size;
	uint8_t *window;
	/* Laid out as the arena of requests: what each read and atomic must bring back. */
	uint8_t *answers;
};

/* A number below bound, which is not 0. */
uint64_t random_below(uint64_t *state, uint64_t bound);
/* From 1 to most, with every order of magnitude as likely as any other. */
uint32_t random_scale(uint64_t *state, uint32_t most);

size_t arena_size(uint32_t window_size);
void model_start(struct model *model, uint64_t seed, uint32_t window_size);
void model_free(struct model *model);
void model_next_round(struct model *model, struct round *round);

static inline bool takes_a_receive(const struct step *step)
{
	return step->action == SEND || step->action == WRITE_IMMEDIATE ||
	       step->action == SEND_INVALIDATE || step->action == REPORT;
}

static inline bool brings_an_answer(const struct step *step)
{
	return step->action == READ || step->action == FETCH_ADD || step->action == COMPARE_SWAP;
}

#endif
