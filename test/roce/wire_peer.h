/* SPDX-License-Identifier: BSD-2-Clause */
/* A RoCE peer that a test drives packet by packet. The library is at 127.0.0.1. */
#ifndef TEST_ROCE_WIRE_PEER_H
#define TEST_ROCE_WIRE_PEER_H

#include "dapl/soft/roce/mad.h"
#include "dapl/soft/roce/packet.h"
#include "test/api/harness/harness.h"

#define WIRE_PEER_ADDRESS "127.0.0.2"
#define WIRE_MTU 1024
#define WIRE_QPN 0x000123
#define WIRE_ID 0x51525354
/* So that every test of more than two packets passes the end of the 24 bits. */
#define WIRE_FIRST_PSN 0xfffffe

struct wire_peer {
	int fd;
	union dapl_address address, library;
	uint64_t guid;
	uint64_t transaction;
	uint32_t library_id, library_qpn;
	uint32_t library_psn;	   /* the first that the library expects */
	union dapl_address source; /* of the packet in input */
	uint8_t traffic_class;	   /* likewise */
	uint8_t input[ROCE_MAX_PACKET];
};

void wire_open(struct wire_peer *peer, const char *address);
void wire_close(struct wire_peer *peer);

/* Returns its size. */
size_t wire_encode(const struct wire_peer *peer, const struct roce_packet *packet, uint8_t *bytes);
void wire_send_bytes(const struct wire_peer *peer, const void *bytes, size_t size);
/* To the library's QP. A request's PSN counts from the first. */
void wire_send(const struct wire_peer *peer, struct roce_packet packet);
/* The IDs and the transaction are filled in. */
void wire_send_mad(const struct wire_peer *peer, struct roce_mad mad);
void wire_send_mad_bytes(const struct wire_peer *peer, const uint8_t *bytes);

/* The next packet of any kind but a keepalive. */
struct roce_packet wire_next(struct wire_peer *peer);
/* The next packet with this opcode, with its PSN counted from the first. Keepalives are skipped. */
struct roce_packet wire_expect(struct wire_peer *peer, enum roce_opcode opcode);
/* The next packet must be an ACK or NAK, with this syndrome and PSN. */
void wire_expect_answer(struct wire_peer *peer, unsigned int syndrome, int psn);
/* Passes over other packets and MADs, and answers an MTU probe as Linux does. */
struct roce_mad wire_expect_mad(struct wire_peer *peer, enum roce_mad_kind kind);
/* Waits for a packet until this time of now_us. */
bool wire_has_input(const struct wire_peer *peer, uint64_t until_us);
/* Reads what has come, and acknowledges the keepalives among it. */
void wire_answer_keepalives(struct wire_peer *peer);
/* Throws away what has come. */
void wire_drain(const struct wire_peer *peer);

/* A REQ for the listener, not sent yet. */
struct roce_mad wire_request(struct wire_peer *peer, const struct listener *listener);
/* Takes the library's numbers from its REQ or REP. */
void wire_learn(struct wire_peer *peer, const struct roce_mad *mad);
/* The endpoint connects, and the peer accepts. */
void wire_accept(struct wire_peer *peer, const struct endpoint *endpoint);
/* The first half of that. */
struct roce_mad wire_await_connect(struct wire_peer *peer, const struct endpoint *endpoint);
struct roce_mad wire_reply(const struct wire_peer *peer);

#endif
