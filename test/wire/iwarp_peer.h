/* SPDX-License-Identifier: BSD-2-Clause */
/* An iWARP peer on a plain socket, which sends exactly what it is told to. */
#ifndef TEST_WIRE_IWARP_PEER_H
#define TEST_WIRE_IWARP_PEER_H

#include "test/wire/segment.h"

#define REQUEST_KEY "MPA ID Req Frame"
#define REPLY_KEY "MPA ID Rep Frame"
#define FRAME_HEADER_SIZE 20
#define FRAME_MAX 1024
#define FPDU_MAX (SEGMENT_MAX + 32)

/* The flags of a frame, and those that share a word with IRD and with ORD. */
enum { MARKERS = 0x80, CRC = 0x40, REJECTED = 0x20, ENHANCED = 0x10 };
enum { PEER_TO_PEER = 0x8000, RTR_BY_SEND = 0x4000 };
enum { RTR_BY_WRITE = 0x8000, RTR_BY_READ = 0x4000 };
#define DEPTH_BITS 0x3fff
/* The reserved bits of RDMAP's control byte, as the provider's extensions use them. */
enum { ASKS = 0x10, CARRIES_STATUS = 0x20 };

/* Where the fields of a DDP header end, for damage. */
enum { DDP_CONTROL = 0, RDMAP_CONTROL = 1, QUEUE_END = 9, SEQUENCE_END = 13, OFFSET_END = 17 };

/* An MPA request or reply. Its private data are the pattern of seed 0. */
struct frame {
	uint8_t flags, revision;
	uint16_t ird, ord; /* only with ENHANCED */
	size_t private_data_size;
};

struct iwarp_peer {
	int fd;
	bool crc;
	bool is_own_kind; /* it has the provider's extensions, so reserved bits may come */
	uint32_t sent[4], received[4]; /* messages, for each queue */
};

struct iwarp_peer iwarp_dial(const struct listener *listener);
/* A listening socket at the node's address. */
int iwarp_listen(struct node *node, DAT_CONN_QUAL *qualifier);
struct iwarp_peer iwarp_answer(int listening);
/* With a reset, which leaves no port waiting. */
void iwarp_close(struct iwarp_peer *peer);

size_t encode_frame(const char *key, struct frame frame, uint8_t out[FRAME_MAX]);
/* Counts the message. Damage is done to the DDP segment, before the CRC is taken. */
size_t encode_fpdu(struct iwarp_peer *peer, struct segment segment, struct damage damage,
		   uint8_t out[FPDU_MAX]);
/* Makes an FPDU of the ULPDU that lies at out + 2. */
size_t wrap_ulpdu(const struct iwarp_peer *peer, uint8_t *out, size_t size);
size_t ddp_header_length(const uint8_t *header);

void iwarp_put_bytes(const struct iwarp_peer *peer, const void *bytes, size_t size);
void iwarp_put_frame(const struct iwarp_peer *peer, const char *key, struct frame frame);
void iwarp_put(struct iwarp_peer *peer, struct segment segment);

/* These wait, and check all that the RFCs fix. A payload lasts until the next call. */
struct frame iwarp_get_frame(const struct iwarp_peer *peer, const char *key);
struct segment iwarp_get(struct iwarp_peer *peer);
/* The stream ends, with nothing more in it. Closes the peer. */
void iwarp_expect_end(struct iwarp_peer *peer);

#endif
