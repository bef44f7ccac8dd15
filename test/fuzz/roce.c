/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Fuzzes a live RoCE connection. The input is a byte that says whether the peer claims to be this
 * library, and then steps of eight bytes: the peer's packets and MADs, and the application's posts.
 * Nothing outside the registered memory may change, and every post must complete exactly once.
 */
#include <signal.h>

#include "test/fuzz/fuzz.h"
#include "test/roce/wire_peer.h"

#define OUR_GUID UINT64_C(0x02da710000000001)
#define MARGIN (8 * KIB)
#define REGION_SIZE (16 * KIB)
#define MOST_STEPS 64

enum action { PACKET, ANOTHER_PACKET, POST_REQUEST, POST_RECV, MAD, ACTIONS };

struct step {
	uint8_t action, opcode, psn, flags, place, length, total, extra;
};

static struct wire_peer peer;
static struct endpoint endpoint;
static struct listener listener;
static struct buffer region;
static uint8_t *memory;
static unsigned int posted;

/* Lengths near the multiples of the MTU matter most. */
static uint32_t length_from(uint8_t byte)
{
	return (byte >> 4) % 5 * WIRE_MTU + (byte & 15);
}

static void send_packet(const struct step *step)
{
	static uint8_t payload[2 * ROCE_MAX_MTU];
	struct roce_packet packet = {
		.opcode = step->opcode % (ROCE_SEND_ONLY_INVALIDATE + 1),
		.wants_ack = step->flags & 1,
		.psn = (uint32_t)(int8_t)step->psn,
		.key = region.rmr_context ^ (step->flags & 2),
		.address = (uintptr_t)region.data + (int8_t)step->place * 132,
		.dma_length =
			step->flags & 4 ? -length_from(step->total) : length_from(step->total),
		.syndrome = step->extra,
		.msn = step->total,
		.payload = payload,
	};

	if (roce_traits(&packet) & ROCE_HAS_PAYLOAD)
		packet.length = length_from(step->length);
	if (roce_traits(&packet))
		wire_send(&peer, packet);
}

/* A valid message of any kind, with one byte changed. */
static void send_mad(const struct step *step)
{
	struct wire_peer requester = peer;
	struct roce_mad mad = wire_request(&requester, &listener);
	uint8_t bytes[ROCE_MAD_SIZE];

	mad.kind = ROCE_REQ + step->opcode % (ROCE_SIDR_REP - ROCE_REQ + 1);
	mad.transaction = peer.transaction + step->psn;
	mad.local_id = WIRE_ID + (step->flags & 1);
	mad.remote_id = step->flags & 2 ? 0 : peer.library_id;
	mad.qpn = peer.library_qpn;
	mad.reason = step->total;
	mad.refusal = step->length;
	mad.private_data = "data";
	mad.private_data_size = 4;
	roce_mad_encode(&mad, bytes);
	bytes[step->place] ^= step->extra;
	wire_send_mad_bytes(&peer, bytes);
}

static void take(const struct step *step)
{
	DAT_LMR_TRIPLET local = local_part(&region, step->place, length_from(step->length));
	DAT_RMR_TRIPLET remote = { .segment_length = local.segment_length };
	DAT_EVENT event;

	if (step->action % ACTIONS == POST_REQUEST)
		posted += !try_post(&endpoint, step->opcode % OPERATIONS, local, remote, 0);
	else if (step->action % ACTIONS == POST_RECV)
		posted += !try_recv(&endpoint, local, 0, 0);
	else if (step->action % ACTIONS == MAD)
		send_mad(step);
	else
		send_packet(step);
	/* Polling an empty EVD makes the library read the packet in this thread. */
	posted -= !dat_evd_dequeue(endpoint.request_evd, &event);
}

static void clean_up(void)
{
	DAT_EVENT event;

	expect_ok(dat_ep_disconnect(endpoint.ep, DAT_CLOSE_ABRUPT_FLAG));
	expect_connection_end(&endpoint);
	wire_send_mad(&peer, (struct roce_mad){ .kind = ROCE_DREP });
	while (!dat_evd_dequeue(endpoint.request_evd, &event) ||
	       !dat_evd_dequeue(endpoint.recv_evd, &event))
		posted--;
	must(posted == 0);
	while (!dat_evd_dequeue(listener.evd, &event))
		expect_ok(dat_cr_reject(event.event_data.cr_arrival_event_data.cr_handle, 0, NULL));
	expect_ok(dat_ep_reset(endpoint.ep));
	expect_untouched(memory, MARGIN);
	expect_untouched(memory + MARGIN + REGION_SIZE, MARGIN);
	wire_drain(&peer);
}

static void prepare(void)
{
	struct sigaction watchdog;

	/* libFuzzer's periodic look for a hang must not interrupt a wait. */
	sigaction(SIGALRM, NULL, &watchdog);
	watchdog.sa_flags |= SA_RESTART;
	sigaction(SIGALRM, &watchdog, NULL);
	endpoint = endpoint_create(node_open());
	listener = listener_create(endpoint.node);
	memory = memory_create(REGION_SIZE + 2 * MARGIN);
	region = buffer_register(endpoint.node, endpoint.node->pz, memory + MARGIN, REGION_SIZE,
				 DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC);
	wire_open(&peer, WIRE_PEER_ADDRESS);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!memory)
		prepare();
	if (!size)
		return 0;
	peer.guid = data[0] & 1 ? OUR_GUID : 1;
	wire_accept(&peer, &endpoint);
	for (size_t i = 0; i < dapl_min((size - 1) / sizeof(struct step), MOST_STEPS); i++)
		take((const struct step *)(data + 1) + i);
	clean_up();
	return 0;
}

int LLVMFuzzerInitialize(int *argc __attribute__((unused)), char ***argv __attribute__((unused)))
{
	/* Every message is formatted and none is written. */
	return setenv("DAPL_TEST_IA", "roce-lo", 1) || setenv("DAPL_SOFT_SHM", "0", 1) ||
	       setenv("DAPL_DBG_TYPE", "0xffffffff", 0) || setenv("DAPL_DBG_DEST", "0", 0) ||
	       setenv("DAPL_WAIT_SPIN_US", "0", 1);
}
