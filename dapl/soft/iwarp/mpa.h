/* SPDX-License-Identifier: BSD-2-Clause */
/* MPA (RFC 5044 and 6581): the frames that open a connection, and the framing of DDP segments. */
#ifndef DAPL_SOFT_IWARP_MPA_H
#define DAPL_SOFT_IWARP_MPA_H

#include "dapl/soft/core/crc.h"
#include "dapl/soft/rdmap/ddp.h"

#define MPA_FRAME_HEADER_SIZE 20
#define MPA_MAX_PRIVATE_DATA 512
#define MPA_MAX_FRAME (MPA_FRAME_HEADER_SIZE + MPA_MAX_PRIVATE_DATA)

#define MPA_LENGTH_SIZE 2
#define MPA_CRC_SIZE 4
#define MPA_MAX_TRAILER (3 + MPA_CRC_SIZE)
#define MPA_CRC_START UINT32_MAX
/* A depth of reads that is left to the two consumers (RFC 6581 section 9.1). */
#define MPA_DEPTH_UNSAID 0x3fff

/* A request or a reply. */
struct mpa_frame {
	bool reply;
	bool datagram; /* our own protocol, under a key that an iWARP peer refuses */
	bool markers, crc, rejected;
	bool offers_status; /* a reply of this library's, in a reserved bit: see status.c */
	uint8_t revision;

	/* Revision 2 may add these. */
	bool enhanced, peer_to_peer;
	bool write_rtr,
		read_rtr; /* the empty message with which the initiator says that it is ready */
	uint16_t reads_in, reads_out;

	const void *private_data;
	size_t private_data_size;
};

/* Returns the frame's size. */
size_t mpa_encode_frame(const struct mpa_frame *frame, uint8_t out[MPA_MAX_FRAME]);

/*
 * The size of the frame that begins with these bytes, as far as they tell; 0 if they cannot begin
 * one.
 */
size_t mpa_frame_size(const uint8_t *bytes, size_t size, bool reply);

/* Of a frame that mpa_frame_size has found complete. False if it is malformed. */
bool mpa_decode_frame(const uint8_t *bytes, size_t size, struct mpa_frame *frame);

static inline size_t mpa_fpdu_size(size_t ulpdu_size)
{
	return dapl_round_up(MPA_LENGTH_SIZE + ulpdu_size, 4) + MPA_CRC_SIZE;
}

/* Writes an FPDU's length and its DDP header. Returns the ULPDU's size. */
DAPL_INLINE size_t mpa_encode_prefix(const struct rdmap_header *header, uint8_t *out)
{
	size_t ulpdu_size = ddp_header_size(header->opcode) + header->length;

	out[0] = (uint8_t)(ulpdu_size >> 8);
	out[1] = (uint8_t)ulpdu_size;
	ddp_encode(header, out + MPA_LENGTH_SIZE);
	return ulpdu_size;
}

/* crc covers all of the FPDU before it. */
DAPL_INLINE void mpa_put_crc(uint8_t *fpdu_end, uint32_t crc)
{
	crc = htole32(~crc);
	memcpy(fpdu_end - MPA_CRC_SIZE, &crc, sizeof(crc));
}

/* Writes the padding and the CRC, which covers all so far, or zeros. Returns their size. */
DAPL_INLINE size_t mpa_encode_trailer(size_t ulpdu_size, bool with_crc, uint32_t crc, uint8_t *out)
{
	size_t padding = mpa_fpdu_size(ulpdu_size) - MPA_LENGTH_SIZE - ulpdu_size - MPA_CRC_SIZE;

	memset(out, 0, MPA_MAX_TRAILER);
	if (with_crc)
		mpa_put_crc(out + padding + MPA_CRC_SIZE, soft_crc32c(crc, out, padding));
	return padding + MPA_CRC_SIZE;
}

DAPL_INLINE bool mpa_crc_is_good(const uint8_t *fpdu, size_t size)
{
	uint32_t crc = htole32(~soft_crc32c(MPA_CRC_START, fpdu, size - MPA_CRC_SIZE));

	return !memcmp(&crc, fpdu + size - MPA_CRC_SIZE, sizeof(crc));
}

#endif
