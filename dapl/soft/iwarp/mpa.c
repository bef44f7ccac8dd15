/* SPDX-License-Identifier: BSD-2-Clause */
/* Encodes and checks the frames that open a connection. */
#include "dapl/soft/iwarp/mpa.h"

#define KEY_SIZE 16
#define FLAG_MARKERS 0x80
#define FLAG_CRC 0x40
#define FLAG_REJECTED 0x20
#define FLAG_ENHANCED 0x10
#define FLAG_OFFERS_STATUS 0x01
#define IRD_PEER_TO_PEER 0x8000
#define ORD_WRITE_RTR 0x8000
#define ORD_READ_RTR 0x4000
#define DEPTH_MASK 0x3fff

struct frame_header {
	char key[KEY_SIZE];
	uint8_t flags, revision;
	uint16_t private_data_size;
} WIRE_LAYOUT;
static_assert(sizeof(struct frame_header) == MPA_FRAME_HEADER_SIZE, "RFC 5044 section 7.1");

struct enhanced_data {
	uint16_t ird, ord;
} WIRE_LAYOUT;
static_assert(sizeof(struct enhanced_data) == 4, "RFC 6581 section 9");

static const char request_key[] = "MPA ID Req Frame", reply_key[] = "MPA ID Rep Frame",
		  datagram_key[] = "DAPL UD Req Frm1";

size_t mpa_encode_frame(const struct mpa_frame *frame, uint8_t out[MPA_MAX_FRAME])
{
	const struct enhanced_data enhanced = {
		htobe16(frame->reads_in | (frame->peer_to_peer ? IRD_PEER_TO_PEER : 0)),
		htobe16(frame->reads_out | (frame->write_rtr ? ORD_WRITE_RTR : 0) |
			(frame->read_rtr ? ORD_READ_RTR : 0)),
	};
	size_t extra = frame->enhanced ? sizeof(enhanced) : 0;
	struct frame_header header = {
		.flags = (frame->crc ? FLAG_CRC : 0) | (frame->rejected ? FLAG_REJECTED : 0) |
			 (frame->enhanced ? FLAG_ENHANCED : 0) |
			 (frame->offers_status ? FLAG_OFFERS_STATUS : 0),
		.revision = frame->revision,
		.private_data_size = htobe16((uint16_t)(extra + frame->private_data_size)),
	};
	const char *key = frame->datagram ? datagram_key : request_key;

	memcpy(header.key, frame->reply ? reply_key : key, KEY_SIZE);
	memcpy(out, &header, sizeof(header));
	memcpy(out + sizeof(header), &enhanced, extra);
	if (frame->private_data_size)
		memcpy(out + sizeof(header) + extra, frame->private_data, frame->private_data_size);
	return sizeof(header) + extra + frame->private_data_size;
}

size_t mpa_frame_size(const uint8_t *bytes, size_t size, bool reply)
{
	size_t compared = dapl_min(size, KEY_SIZE);
	struct frame_header header;

	if (memcmp(bytes, reply ? reply_key : request_key, compared) != 0 &&
	    (reply || memcmp(bytes, datagram_key, compared) != 0))
		return 0;
	if (size < sizeof(header))
		return sizeof(header);
	memcpy(&header, bytes, sizeof(header));
	size = be16toh(header.private_data_size);
	return size <= MPA_MAX_PRIVATE_DATA ? sizeof(header) + size : 0;
}

bool mpa_decode_frame(const uint8_t *bytes, size_t size, struct mpa_frame *frame)
{
	struct enhanced_data enhanced = { 0 };
	struct frame_header header;
	size_t start = sizeof(header);

	memcpy(&header, bytes, sizeof(header));
	if (header.revision != 1 && header.revision != 2)
		return false;
	if (header.revision == 2 && (header.flags & FLAG_ENHANCED)) {
		start += sizeof(enhanced);
		if (size < start)
			return false;
		memcpy(&enhanced, bytes + sizeof(header), sizeof(enhanced));
	}
	*frame = (struct mpa_frame){
		.reply = !memcmp(header.key, reply_key, KEY_SIZE),
		.datagram = !memcmp(header.key, datagram_key, KEY_SIZE),
		.markers = header.flags & FLAG_MARKERS,
		.crc = header.flags & FLAG_CRC,
		.rejected = header.flags & FLAG_REJECTED,
		.offers_status = header.flags & FLAG_OFFERS_STATUS,
		.revision = header.revision,
		.enhanced = start > sizeof(header),
		.peer_to_peer = be16toh(enhanced.ird) & IRD_PEER_TO_PEER,
		.write_rtr = be16toh(enhanced.ord) & ORD_WRITE_RTR,
		.read_rtr = be16toh(enhanced.ord) & ORD_READ_RTR,
		.reads_in = be16toh(enhanced.ird) & DEPTH_MASK,
		.reads_out = be16toh(enhanced.ord) & DEPTH_MASK,
		.private_data = bytes + start,
		.private_data_size = size - start,
	};
	return true;
}
