/* SPDX-License-Identifier: BSD-2-Clause */
/* MPA and DDP, written from the RFCs and sharing no code with the provider. */
#include "test/wire/iwarp_peer.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

#define KEY_SIZE 16
#define TAGGED 0x80
#define LAST 0x40
#define DDP_VERSION_1 0x01
#define RDMAP_VERSION_1 0x40
#define CASTAGNOLI 0x82f63b78

static const int on = 1;

static uint32_t crc32c(const uint8_t *bytes, size_t size)
{
	static uint32_t table[256];
	uint32_t crc = UINT32_MAX;

	for (uint32_t i = 0; !table[255]; i++) {
		uint32_t entry = i;

		for (int bit = 0; bit < 8; bit++)
			entry = entry >> 1 ^ (entry & 1 ? CASTAGNOLI : 0);
		table[i] = entry;
	}
	while (size--)
		crc = crc >> 8 ^ table[(crc ^ *bytes++) & 0xff];
	return ~crc;
}

static struct iwarp_peer peer_on(int fd)
{
	expect(fd >= 0);
	expect_equal(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), 0);
	return (struct iwarp_peer){ .fd = fd };
}

struct iwarp_peer iwarp_dial(const struct listener *listener)
{
	struct sockaddr_storage address = address_with_port(listener->node, listener->qualifier);
	struct iwarp_peer peer = peer_on(socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));

	expect_equal(connect(peer.fd, (struct sockaddr *)&address, sizeof(address)), 0);
	return peer;
}

int iwarp_listen(struct node *node, DAT_CONN_QUAL *qualifier)
{
	int fd;

	*qualifier = reserve_qualifier(node, &fd);
	expect_equal(listen(fd, 1), 0);
	return fd;
}

struct iwarp_peer iwarp_answer(int listening)
{
	expect(becomes_readable(listening, patience()));
	return peer_on(accept4(listening, NULL, NULL, SOCK_CLOEXEC));
}

void iwarp_close(struct iwarp_peer *peer)
{
	const struct linger reset = { .l_onoff = 1 };

	setsockopt(peer->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	close(peer->fd);
	peer->fd = -1;
}

size_t encode_frame(const char *key, struct frame frame, uint8_t out[FRAME_MAX])
{
	bool enhanced = frame.flags & ENHANCED;
	uint8_t *at = mempcpy(out, key, KEY_SIZE);

	*at++ = frame.flags;
	*at++ = frame.revision;
	at = put_number(at, frame.private_data_size + (enhanced ? 4 : 0), 2);
	if (enhanced)
		at = put_number(put_number(at, frame.ird, 2), frame.ord, 2);
	pattern_fill(at, frame.private_data_size, 0);
	return (size_t)(at - out) + frame.private_data_size;
}

static bool is_tagged(unsigned int opcode)
{
	return opcode == WRITE || opcode == READ_RESPONSE;
}

static unsigned int queue_of(unsigned int opcode)
{
	if (opcode == READ_REQUEST || opcode == ATOMIC_REQUEST)
		return 1;
	if (opcode == TERMINATE)
		return 2;
	return opcode == ATOMIC_RESPONSE ? 3 : 0;
}

size_t ddp_header_length(const uint8_t *header)
{
	return header[DDP_CONTROL] & TAGGED ? 14 : 18;
}

static size_t padded(size_t ulpdu_size)
{
	return (2 + ulpdu_size + 3) / 4 * 4;
}

size_t wrap_ulpdu(const struct iwarp_peer *peer, uint8_t *out, size_t size)
{
	size_t end = padded(size);
	uint32_t crc;

	put_number(out, size, 2);
	memset(out + 2 + size, 0, end - 2 - size);
	crc = htole32(peer->crc ? crc32c(out, end) : 0);
	memcpy(out + end, &crc, sizeof(crc));
	return end + sizeof(crc);
}

size_t encode_fpdu(struct iwarp_peer *peer, struct segment segment, struct damage damage,
		   uint8_t out[FPDU_MAX])
{
	unsigned int queue = queue_of(segment.opcode);
	uint8_t *ulpdu = out + 2, *at = ulpdu;

	*at++ = (is_tagged(segment.opcode) ? TAGGED : 0) | (segment.more ? 0 : LAST) |
		DDP_VERSION_1;
	*at++ = (uint8_t)(RDMAP_VERSION_1 | segment.reserved | segment.opcode);
	at = put_number(at, segment.key, 4);
	if (is_tagged(segment.opcode)) {
		at = put_number(at, segment.offset, 8);
	} else {
		at = put_number(at, queue, 4);
		at = put_number(at, peer->sent[queue] + 1, 4);
		at = put_number(at, segment.offset, 4);
		peer->sent[queue] += !segment.more;
	}
	if (segment.length)
		at = mempcpy(at, segment.payload, segment.length);
	apply_damage(damage, ulpdu, (size_t)(at - ulpdu));
	return wrap_ulpdu(peer, out, (size_t)(at - ulpdu));
}

void iwarp_put_bytes(const struct iwarp_peer *peer, const void *bytes, size_t size)
{
	expect_equal(send(peer->fd, bytes, size, MSG_NOSIGNAL), size);
}

void iwarp_put_frame(const struct iwarp_peer *peer, const char *key, struct frame frame)
{
	uint8_t bytes[FRAME_MAX];

	iwarp_put_bytes(peer, bytes, encode_frame(key, frame, bytes));
}

void iwarp_put(struct iwarp_peer *peer, struct segment segment)
{
	static uint8_t fpdu[FPDU_MAX];

	iwarp_put_bytes(peer, fpdu, encode_fpdu(peer, segment, NO_DAMAGE, fpdu));
}

static void get_bytes(const struct iwarp_peer *peer, uint8_t *bytes, size_t size)
{
	while (size) {
		expect(becomes_readable(peer->fd, patience()));

		ssize_t got = recv(peer->fd, bytes, size, 0);

		if (got <= 0)
			fail_test("the stream ended %zu bytes early", size);
		bytes += got;
		size -= (size_t)got;
	}
}

struct frame iwarp_get_frame(const struct iwarp_peer *peer, const char *key)
{
	uint8_t bytes[FRAME_MAX];

	get_bytes(peer, bytes, FRAME_HEADER_SIZE);
	expect_equal(memcmp(bytes, key, KEY_SIZE), 0);

	struct frame frame = { bytes[KEY_SIZE], bytes[KEY_SIZE + 1],
			       .private_data_size = get_number(bytes + KEY_SIZE + 2, 2) };

	expect(frame.private_data_size <= 512);
	if (frame.flags & ENHANCED) {
		expect(frame.private_data_size >= 4);
		get_bytes(peer, bytes, 4);
		frame.ird = (uint16_t)get_number(bytes, 2);
		frame.ord = (uint16_t)get_number(bytes + 2, 2);
		frame.private_data_size -= 4;
	}
	get_bytes(peer, bytes, frame.private_data_size);
	expect_pattern(bytes, frame.private_data_size, 0);
	return frame;
}

struct segment iwarp_get(struct iwarp_peer *peer)
{
	static uint8_t fpdu[UINT16_MAX + 16];
	const uint8_t *ulpdu = fpdu + 2;
	uint32_t crc;

	get_bytes(peer, fpdu, 2);

	size_t size = get_number(fpdu, 2), end = padded(size);

	get_bytes(peer, fpdu + 2, end - 2 + sizeof(crc));
	expect_equal(get_number(ulpdu + size, end - 2 - size), 0);
	memcpy(&crc, fpdu + end, sizeof(crc));
	expect_equal(le32toh(crc), peer->crc ? crc32c(fpdu, end) : 0);
	expect(size >= ddp_header_length(ulpdu));

	struct segment segment = {
		.opcode = ulpdu[RDMAP_CONTROL] & 0xf,
		.key = (uint32_t)get_number(ulpdu + 2, 4),
		.offset = get_number(ulpdu + 6, 8),
		.payload = ulpdu + ddp_header_length(ulpdu),
		.length = size - ddp_header_length(ulpdu),
		.more = !(ulpdu[DDP_CONTROL] & LAST),
		.reserved = peer->is_own_kind ? ulpdu[RDMAP_CONTROL] & 0x30U : 0,
	};
	unsigned int queue = queue_of(segment.opcode);

	expect_equal(ulpdu[DDP_CONTROL] & ~LAST,
		     (is_tagged(segment.opcode) ? TAGGED : 0) | DDP_VERSION_1);
	expect_equal(ulpdu[RDMAP_CONTROL], RDMAP_VERSION_1 | segment.reserved | segment.opcode);
	if (!is_tagged(segment.opcode)) {
		expect_equal(get_number(ulpdu + 6, 4), queue);
		expect_equal(get_number(ulpdu + 10, 4), peer->received[queue] + 1);
		segment.offset = get_number(ulpdu + 14, 4);
		peer->received[queue] += !segment.more;
	}
	return segment;
}

void iwarp_expect_end(struct iwarp_peer *peer)
{
	char byte;

	expect(becomes_readable(peer->fd, patience()));

	ssize_t size = recv(peer->fd, &byte, 1, 0);

	expect(size == 0 || (size < 0 && errno == ECONNRESET));
	iwarp_close(peer);
}
