/* SPDX-License-Identifier: BSD-2-Clause */
/* Fuzzes the shared-memory link: its handshake, its rings and all else that a peer can write. */
#include "test/fuzz/memory.h"
#include "test/fuzz/script.h"
#include "test/wire/shm_peer.h"

#include <sched.h>
#include <unistd.h>

#define DIRECT_KEY 1
#define DIRECT_SIZE (128 << 10)

enum misdeed {
	SCRIBBLE_ON_END,
	SCRIBBLE_ON_RING,
	SEND_PACKET,
	SHARE_KEYS,
	ATTEND,
	OFFER,
	MISDEEDS
};
enum descriptor { PROPER, NONE, UNSEALED, TOO_SMALL, NO_FILE, DESCRIPTORS };

static struct shm_peer peer;
static struct shared keys, heap, unsealed, too_small;
static int listening;

static int choose_fd(unsigned int choice, int proper)
{
	const int fds[DESCRIPTORS] = { proper, -1, unsealed.fd, too_small.fd, listening };

	return fds[choice % DESCRIPTORS];
}

/* a and b of the step are damage, c chooses the descriptors, and x bytes are cut off. */
static void send_packet(const struct script *script, enum shm_step kind, struct step step,
			int first_fd, int second_fd)
{
	struct shm_packet packet = shm_peer_packet(kind);

	packet.datagram = !!(script->roles.kind & DATAGRAMS);
	packet.private_data_size = step.y;
	apply_damage((struct damage){ step.a, step.b }, &packet, sizeof(packet));
	shm_peer_send(&peer, &packet, sizeof(packet) - step.x % sizeof(packet),
		      choose_fd(step.c & 0xf, first_fd), choose_fd(step.c >> 4, second_fd));
}

/* Half of all inputs name some other lane than the peer's own, which need not exist. */
static void announce_board(struct step step)
{
	if (step.kind & 2)
		shm_peer_end(&peer, true)->lane = (unsigned int)(int8_t)step.kind << 3;
}

static bool shake_hands(struct script *script)
{
	static DAT_CONN_QUAL qualifier;
	struct step second = script_step(script);
	int port_holder;

	if (!qualifier) {
		qualifier = reserve_qualifier(script->node, &port_holder);
		listening = shm_peer_listen(script->node, qualifier);
		unsealed = shared_create(sizeof(struct shm_channel), false);
		too_small = shared_create(1, true);
	}
	keys = shared_create(sizeof(struct shm_key_table), true);
	heap = shared_create(SHM_HEAP_SIZE, true);
	if (!(script->roles.kind & PROVIDER_CONNECTS)) {
		peer = shm_peer_dial(&script->listener);
		announce_board(second);
		send_packet(script, SHM_REQUEST, script->roles, peer.page.fd, peer.channel.fd);
		if (!script_accept(script, peer.fd))
			return false;
		send_packet(script, SHM_KEYS, second, keys.fd, heap.fd);
		return true;
	}
	expect_ok(try_connect(&script->endpoint, node_address(script->node), qualifier, 0, NULL));
	peer = shm_peer_answer(listening);
	send_packet(script, SHM_GREETING, script->roles, peer.page.fd, -1);
	if (shm_peer_receive(&peer)) {
		announce_board(second);
		send_packet(script, SHM_ACCEPT + (second.kind & 1), second, keys.fd, heap.fd);
	}
	return script_await_outcome(script);
}

static void put(struct segment segment, struct damage damage)
{
	shm_peer_put(&peer, segment, damage);
}

/* The address stays honest, as the peer's memory is the fuzzer's own. */
static void share_keys(struct step step)
{
	static char memory[DIRECT_SIZE];
	struct shm_key *slot = &((struct shm_key_table *)keys.memory)->slots[DIRECT_KEY];
	struct shm_ia_page *page = peer.page.memory;

	page->owner = (unsigned int)getpid();
	slot->rights = DAT_MEM_PRIV_ALL_FLAG;
	slot->length = sizeof(memory);
	slot->memory = (uintptr_t)memory;
	slot->heap_offset = (step.b & 1 ? SHM_HEAP_SIZE : 0) + (uint64_t)(int16_t)step.x;
	slot->key = DIRECT_KEY;
	shm_peer_end(&peer, true)->takes_offers = step.b & 2;
}

static void make_offer(struct step step)
{
	struct shm_offer *offer = &shm_peer_end(&peer, true)->offer;

	offer->terms = (struct shm_offer_terms){ .kind = step.b,
						 .length = step.y,
						 .offerers.key = DIRECT_KEY,
						 .takers = { step.x, region_key(step.c) } };
	offer->state = SHM_OFFERED;
}

/* Claims to poll, perhaps on the provider's processor, and sets bits that are not its own. */
static void claim_to_poll(struct step step)
{
	struct shm_ia_page *theirs = peer.their_page.memory;

	shm_peer_lane(&peer, true)->is_polled = step.b & 1;
	shm_peer_lane(&peer, true)->cpu = step.b & 2 ? (unsigned int)sched_getcpu() + 1 : 0;
	shm_peer_end(&peer, true)->poll_mode = step.c;
	shm_peer_lane(&peer, false)->doorbells |= (uint64_t)step.x << step.y % 64;
	if (step.b & 4)
		theirs->copiers[peer.their_doorbell / 64] = UINT64_MAX;
	if (step.b & 8)
		shm_peer_send(&peer, "", 1, -1, -1);
}

static void misbehave(struct script *script, struct step step)
{
	struct shm_channel *channel = peer.channel.memory;

	switch (step.a % MISDEEDS) {
	case SCRIBBLE_ON_END:
		/* Not on the range of a copy, which would aim it at the fuzzer's own memory. */
		((char *)shm_peer_end(
			&peer, !(step.b & 1)))[step.x % offsetof(struct shm_end, copy_range)] =
			(char)step.c;
		break;
	case SCRIBBLE_ON_RING:
		channel->rings[step.b & 1][step.x % sizeof(channel->rings[0])] = (char)step.c;
		break;
	case SEND_PACKET:
		send_packet(script, step.b, script_step(script), keys.fd, heap.fd);
		break;
	case SHARE_KEYS:
		share_keys(step);
		break;
	case OFFER:
		make_offer(step);
		break;
	default:
		claim_to_poll(step);
	}
	shm_peer_ring_doorbell(&peer);
}

static void drain(void)
{
	struct segment segment;

	for (int i = 0; i < SHM_RING_SIZE / SHM_CELL_SIZE && shm_peer_get(&peer, &segment); i++)
		;
}

static void hang_up(bool with_goodbye)
{
	if (with_goodbye)
		shm_peer_end(&peer, true)->finished = 1;
	shutdown(peer.fd, SHUT_RDWR);
}

static void close_peer(void)
{
	shm_peer_close(&peer);
	shared_close(&keys);
	shared_close(&heap);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct fuzzed_link link = { shake_hands, put,     misbehave,
						 drain,	      hang_up, close_peer };

	script_run(&link, data, size);
	return 0;
}
