/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Runs an input as the story of one connection between the software provider and a peer.
 *
 * An input is a row of steps of eight bytes. The first chooses the roles, the link takes one or
 * more for its handshake, and each of the others is an act of the peer or of the consumer.
 */
#ifndef TEST_FUZZ_SCRIPT_H
#define TEST_FUZZ_SCRIPT_H

#include "test/fuzz/fuzz.h"
#include "test/wire/segment.h"

struct step {
	uint8_t kind, a, b, c;
	uint16_t x, y; /* big-endian in the input */
};

/* The bits of the first step's kind. Its a and b are damage to the handshake. */
enum { PROVIDER_CONNECTS = 1, DATAGRAMS = 2, PEER_SAYS_GOODBYE = 4, CONSUMER_REJECTS = 8 };

struct script {
	const uint8_t *next;
	size_t left;
	struct step roles;
	struct node *node;
	struct listener listener;
	struct endpoint endpoint;
};

struct fuzzed_link {
	/* True if the connection is established. */
	bool (*shake_hands)(struct script *script);
	void (*put)(struct segment segment, struct damage damage);
	/* Whatever else a peer can do on this link. */
	void (*misbehave)(struct script *script, struct step step);
	/* Takes what the provider has sent. */
	void (*drain)(void);
	/* After this, the provider has to end the connection. */
	void (*hang_up)(bool with_goodbye);
	void (*close)(void);
};

/* Past the end of the input these give zeros. */
void script_take(struct script *script, void *bytes, size_t size);
struct step script_step(struct script *script);

/* Waits for a request, or for the provider to turn to the peer's socket instead, and answers it. */
bool script_accept(struct script *script, int peer_fd);
/* Waits for the outcome of a connect or an accept. */
bool script_await_outcome(struct script *script);

void script_run(const struct fuzzed_link *link, const uint8_t *data, size_t size);

#endif
