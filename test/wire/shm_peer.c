/* SPDX-License-Identifier: BSD-2-Clause */
/* The handshake and the rings of the shared-memory link, done in the plainest way. */
#include "test/wire/shm_peer.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <unistd.h>

#define NOT_SHARED ((struct shared){ .fd = -1 })
#define OWN_LANE 5
#define HEADER_SIZE (sizeof(struct shm_record) - offsetof(struct shm_record, key))

union descriptors {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(SHM_MAX_FDS * sizeof(int))];
};

static struct shared shared_map(int fd, size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);

	expect(memory != MAP_FAILED);
	return (struct shared){ fd, memory, size };
}

struct shared shared_create(size_t size, bool sealed)
{
	int fd = memfd_create("peer", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	expect(fd >= 0);
	expect_equal(ftruncate(fd, (off_t)size), 0);
	if (sealed)
		expect_equal(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW), 0);
	return shared_map(fd, size);
}

void shared_close(struct shared *shared)
{
	if (shared->memory) {
		munmap(shared->memory, shared->size);
		close(shared->fd);
	}
	*shared = NOT_SHARED;
}

static int open_socket(const struct node *node, DAT_CONN_QUAL qualifier, bool listens)
{
	const struct sockaddr_in *address = (const struct sockaddr_in *)&node->address;
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1;

	expect(fd >= 0);
	size += (socklen_t)snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "dapl/%s:%u",
				    inet_ntoa(address->sin_addr), (unsigned int)qualifier);
	if (listens)
		expect(!bind(fd, (struct sockaddr *)&name, size) && !listen(fd, 1));
	else
		expect(!connect(fd, (struct sockaddr *)&name, size));
	return fd;
}

static struct shm_peer peer_on(int fd, bool active)
{
	expect(fd >= 0);
	return (struct shm_peer){
		.fd = fd,
		.active = active,
		.page = shared_create(sizeof(struct shm_ia_page), true),
		.their_page = NOT_SHARED,
		.channel = active ? shared_create(sizeof(struct shm_channel), true) : NOT_SHARED,
	};
}

/* This peer claims a receive for every send that a test could make. */
static void set_up_own_end(const struct shm_peer *peer)
{
	shm_peer_end(peer, true)->lane = OWN_LANE;
	shm_peer_end(peer, true)->status = (struct rdmap_status){ .receive_limit = 1 << 30 };
}

struct shm_peer shm_peer_dial(const struct listener *listener)
{
	struct shm_peer peer =
		peer_on(open_socket(listener->node, listener->qualifier, false), true);

	expect_equal(shm_peer_receive(&peer), SHM_GREETING);
	set_up_own_end(&peer);
	return peer;
}

int shm_peer_listen(const struct node *node, DAT_CONN_QUAL qualifier)
{
	return open_socket(node, qualifier, true);
}

struct shm_peer shm_peer_answer(int listening)
{
	expect(becomes_readable(listening, patience()));
	return peer_on(accept4(listening, NULL, NULL, SOCK_CLOEXEC), false);
}

void shm_peer_close(struct shm_peer *peer)
{
	close(peer->fd);
	shared_close(&peer->page);
	shared_close(&peer->their_page);
	shared_close(&peer->channel);
}

struct shm_packet shm_peer_packet(enum shm_step step)
{
	static const uint64_t nonce = 0x0123456789abcdef;

	return (struct shm_packet){
		.magic = SHM_MAGIC,
		.step = step,
		.pid = getpid(),
		.nonce = nonce,
		.nonce_address = (uintptr_t)&nonce,
		.address.v4 = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) },
	};
}

void shm_peer_send(const struct shm_peer *peer, const void *packet, size_t size, int first_fd,
		   int second_fd)
{
	const int fds[] = { first_fd, second_fd };
	size_t fds_size = first_fd < 0 ? 0 : (1 + (second_fd >= 0)) * sizeof(int);
	union descriptors control = { .bytes = "" };
	struct iovec iov = { (void *)packet, size };
	const struct msghdr message = { .msg_iov = &iov,
					.msg_iovlen = 1,
					.msg_control = &control,
					.msg_controllen = fds_size ? CMSG_SPACE(fds_size) : 0 };

	control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(fds_size),
					   .cmsg_level = SOL_SOCKET,
					   .cmsg_type = SCM_RIGHTS };
	memcpy(control.bytes + CMSG_LEN(0), fds, fds_size);
	if (sendmsg(peer->fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
		expect(errno == EPIPE || errno == ECONNRESET || errno == EAGAIN);
}

unsigned int shm_peer_receive(struct shm_peer *peer)
{
	union descriptors control = { .bytes = "" };
	int fds[SHM_MAX_FDS] = { -1, -1 };
	struct shm_packet packet;
	struct iovec iov = { &packet, sizeof(packet) };
	struct msghdr message = { .msg_iov = &iov, .msg_iovlen = 1, .msg_control = &control };
	ssize_t size;

	do {
		expect(becomes_readable(peer->fd, patience()));
		message.msg_controllen = sizeof(control);
		size = recvmsg(peer->fd, &message, MSG_CMSG_CLOEXEC);
	} while (size == 1);
	if (size <= 0)
		return 0;
	expect_equal(size, sizeof(packet));
	expect_equal(packet.magic, SHM_MAGIC);
	if (message.msg_controllen)
		memcpy(fds, control.bytes + CMSG_LEN(0), control.header.cmsg_len - CMSG_LEN(0));
	if (packet.step == SHM_GREETING || packet.step == SHM_REQUEST) {
		peer->their_page = shared_map(fds[0], sizeof(struct shm_ia_page));
		peer->their_doorbell = packet.doorbell;
		if (packet.step == SHM_REQUEST) {
			peer->channel = shared_map(fds[1], sizeof(struct shm_channel));
			set_up_own_end(peer);
		}
		return packet.step;
	}
	for (int i = 0; i < SHM_MAX_FDS && fds[i] >= 0; i++)
		close(fds[i]);
	return packet.step;
}

static struct shm_channel *channel_of(const struct shm_peer *peer)
{
	return peer->channel.memory;
}

struct shm_end *shm_peer_end(const struct shm_peer *peer, bool own)
{
	return &channel_of(peer)->ends[own != peer->active];
}

struct shm_lane *shm_peer_lane(const struct shm_peer *peer, bool own)
{
	struct shm_ia_page *page = own ? peer->page.memory : peer->their_page.memory;

	return &page->lanes[shm_peer_end(peer, own)->lane % SHM_LANES];
}

void shm_peer_ring_doorbell(const struct shm_peer *peer)
{
	struct shm_lane *lane = shm_peer_lane(peer, false);
	unsigned int cold = SHM_COLD;

	if (!atomic_compare_exchange_strong(&shm_peer_end(peer, false)->poll_mode, &cold,
					    SHM_SIGNALLED))
		return;
	lane->doorbells |= UINT64_C(1) << peer->their_doorbell % 64;
	if (!lane->is_polled)
		shm_peer_send(peer, "", 1, -1, -1);
}

static struct shm_record *record_at(const struct shm_peer *peer, bool own, uint64_t position)
{
	return (void *)(channel_of(peer)->rings[own != peer->active] + position % SHM_RING_SIZE);
}

/* Where the payload of the record at these positions lies. Moves them past the record. */
static void *step_over(const struct shm_peer *peer, bool own, size_t length, enum shm_payload place,
		       uint64_t *position, uint32_t *bulk_position)
{
	void *payload = record_at(peer, own, *position) + 1;

	if (place != SHM_IN_CELLS) {
		payload = channel_of(peer)->bulk[own != peer->active] +
			  *bulk_position % SHM_BULK_SIZE;
		*bulk_position = shm_next_bulk_position(*bulk_position, (uint32_t)length, place);
		length = 0;
	}
	*position += shm_record_size((uint32_t)length);
	return payload;
}

bool shm_peer_put(struct shm_peer *peer, struct segment segment, struct damage damage)
{
	struct shm_record *record = record_at(peer, true, peer->out_position);
	uint64_t consumed = shm_peer_end(peer, false)->consumed, position = peer->out_position;
	size_t length = dapl_min(segment.length, SHM_CHUNK_SIZE);
	uint32_t bulk_position = peer->out_bulk_position;
	enum shm_payload place = length > SHM_INLINE_MAX ? SHM_IN_BULK : SHM_IN_CELLS;
	void *payload = step_over(peer, true, length, place, &position, &bulk_position);

	if ((uint32_t)(position - consumed) > SHM_RING_SIZE ||
	    bulk_position - (uint32_t)(consumed >> 32) > SHM_BULK_SIZE)
		return false;
	*record = (struct shm_record){ .stamp = record->stamp,
				       .offset = segment.offset,
				       .key = segment.key,
				       .length = (uint32_t)segment.length,
				       .opcode = (uint8_t)segment.opcode,
				       .last = !segment.more,
				       .payload = (uint8_t)place,
				       .status = shm_peer_end(peer, true)->status };
	if (length)
		memcpy(payload, segment.payload, length);
	apply_damage(damage, &record->key, HEADER_SIZE);
	damage.position -= HEADER_SIZE;
	apply_damage(damage, payload, length);
	record->stamp = (uint32_t)peer->out_position + 1;
	peer->out_position = position;
	peer->out_bulk_position = bulk_position;
	shm_peer_ring_doorbell(peer);
	return true;
}

static void acknowledge(const struct shm_peer *peer, const struct segment *segment)
{
	struct rdmap_status status = shm_peer_end(peer, true)->status;

	if (segment->more || ddp_queue_of(segment->opcode) != DDP_SENDS ||
	    segment->opcode == READ_RESPONSE)
		return;
	status.executed++;
	shm_peer_end(peer, true)->status = status;
}

bool shm_peer_get(struct shm_peer *peer, struct segment *segment)
{
	static uint8_t payload[SHM_CHUNK_SIZE];
	const struct shm_record *record = record_at(peer, false, peer->in_position);

	if (record->stamp != (uint32_t)peer->in_position + 1)
		return false;

	struct shm_record header = *record;
	size_t length = dapl_min(header.length, sizeof(payload));

	memcpy(payload,
	       step_over(peer, false, length, header.payload, &peer->in_position,
			 &peer->in_bulk_position),
	       length);
	*segment = (struct segment){ header.opcode, header.key, header.offset, payload, length,
				     !header.last,  0 };
	acknowledge(peer, segment);
	shm_peer_end(peer, true)->consumed =
		(uint64_t)peer->in_bulk_position << 32 | (uint32_t)peer->in_position;
	shm_peer_ring_doorbell(peer);
	return true;
}
