/* SPDX-License-Identifier: BSD-2-Clause */
/* Fuzzes MPA, DDP and RDMAP, down into the engine, over a loopback connection. */
#include "test/fuzz/script.h"
#include "test/wire/iwarp_peer.h"

#define DATAGRAM_KEY "DAPL UD Req Frm1"
#define MAX_PRIVATE_DATA 600
/* A goodbye behind more than this might never reach a provider that has stopped reading. */
#define SURELY_BUFFERED (16 * KIB)

static struct iwarp_peer peer;
static size_t bytes_sent;

/* What does not fit is lost, which is just one more fault in the stream. */
static void put_bytes(const void *bytes, size_t size)
{
	send(peer.fd, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT);
	bytes_sent += size;
}

/* The step holds flags, revision, private data size, IRD and ORD. */
static void put_frame(struct script *script, const char *key)
{
	struct step step = script_step(script);
	uint8_t bytes[FRAME_MAX] = { 0 };
	size_t size;

	encode_frame(key,
		     (struct frame){ step.kind, step.a, step.x, step.y,
				     (size_t)(step.b << 8 | step.c) % MAX_PRIVATE_DATA },
		     bytes);
	apply_damage((struct damage){ script->roles.a, script->roles.b }, bytes, sizeof(bytes));
	peer.crc = bytes[16] & CRC;
	size = FRAME_HEADER_SIZE + get_number(bytes + 18, 2);
	size = size < sizeof(bytes) ? size : sizeof(bytes);
	if (script->roles.c && script->roles.c < size) {
		put_bytes(bytes, script->roles.c);
		shutdown(peer.fd, SHUT_WR);
	} else {
		put_bytes(bytes, size);
	}
}

static void answer_request(struct script *script, int listening)
{
	peer = iwarp_answer(listening);
	iwarp_get_frame(&peer, script->roles.kind & DATAGRAMS ? DATAGRAM_KEY : REQUEST_KEY);
	put_frame(script, REPLY_KEY);
}

/* Some replies make the provider ask again, in revision 1. */
static bool dials_again(const struct script *script, int listening)
{
	bool again = false;

	await(endpoint_state(&script->endpoint) != DAT_EP_STATE_ACTIVE_CONNECTION_PENDING ||
	      (again = becomes_readable(listening, 0)));
	return again;
}

static bool shake_hands(struct script *script)
{
	static DAT_CONN_QUAL qualifier;
	static int listening;

	bytes_sent = 0;
	if (!(script->roles.kind & PROVIDER_CONNECTS)) {
		peer = iwarp_dial(&script->listener);
		put_frame(script, script->roles.kind & DATAGRAMS ? DATAGRAM_KEY : REQUEST_KEY);
		return script_accept(script, peer.fd);
	}
	if (!qualifier)
		listening = iwarp_listen(script->node, &qualifier);
	expect_ok(try_connect(&script->endpoint, node_address(script->node), qualifier, 0, NULL));
	answer_request(script, listening);
	if (dials_again(script, listening)) {
		iwarp_close(&peer);
		answer_request(script, listening);
	}
	return script_await_outcome(script);
}

static void put(struct segment segment, struct damage damage)
{
	static uint8_t fpdu[FPDU_MAX];

	put_bytes(fpdu, encode_fpdu(&peer, segment, damage, fpdu));
}

/* It acknowledges x messages and gives y credits, both signed. As the first FPDU it turns on the
 * extensions. */
static void put_status(struct step step)
{
	put((struct segment){ .opcode = WRITE,
			      .key = step.c,
			      .offset = (uint64_t)(int16_t)step.y << 32 | (uint32_t)(int16_t)step.x,
			      .reserved = CARRIES_STATUS | (step.b & ASKS) },
	    NO_DAMAGE);
}

/* Sends a status, or the next a bytes of the input, as they are or as a ULPDU. */
static void misbehave(struct script *script, struct step step)
{
	uint8_t fpdu[UINT8_MAX + 16];

	if (step.b & CARRIES_STATUS) {
		put_status(step);
		return;
	}
	script_take(script, fpdu + 2, step.a);
	if (step.b & 1)
		put_bytes(fpdu, wrap_ulpdu(&peer, fpdu, step.a));
	else
		put_bytes(fpdu + 2, step.a);
}

static void drain(void)
{
	static char ignored[MIB];

	recv(peer.fd, ignored, sizeof(ignored), MSG_DONTWAIT);
}

static void close_peer(void)
{
	if (peer.fd >= 0)
		iwarp_close(&peer);
}

static void hang_up(bool with_goodbye)
{
	if (with_goodbye && bytes_sent <= SURELY_BUFFERED)
		shutdown(peer.fd, SHUT_WR);
	else
		close_peer();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct fuzzed_link link = { shake_hands, put,     misbehave,
						 drain,	      hang_up, close_peer };

	script_run(&link, data, size);
	return 0;
}

int LLVMFuzzerInitialize(int *argc __attribute__((unused)), char ***argv __attribute__((unused)))
{
	/* So that the peer decides whether there is a CRC. */
	return setenv("DAPL_SOFT_CRC", "0", 1) || setenv("DAPL_SOFT_SHM", "0", 1);
}
