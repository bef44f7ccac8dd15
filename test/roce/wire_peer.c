/* SPDX-License-Identifier: BSD-2-Clause */
/* A RoCE peer that a test drives packet by packet. */
#include "wire_peer.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "dapl/soft/roce/icrc.h"

#define QUALIFIER 7000
#define READS 4
#define ENDLESS 7

static union dapl_address address_of(const char *text)
{
	union dapl_address address = { .v4 = { .sin_family = AF_INET,
					       .sin_port = htons(ROCE_UDP_PORT) } };

	expect_equal(inet_pton(AF_INET, text, &address.v4.sin_addr), 1);
	return address;
}

void wire_open(struct wire_peer *peer, const char *address)
{
	*peer = (struct wire_peer){ .fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0),
				    .address = address_of(address),
				    .library = address_of("127.0.0.1"),
				    .guid = 1 };
	expect_equal(bind(peer->fd, &peer->address.any, sizeof(peer->address.v4)), 0);
	expect_equal(setsockopt(peer->fd, SOL_SOCKET, SO_RCVBUF, &(int){ 4 << 20 }, sizeof(int)),
		     0);
	expect_equal(setsockopt(peer->fd, IPPROTO_IP, IP_RECVTOS, &(int){ 1 }, sizeof(int)), 0);
}

void wire_close(struct wire_peer *peer)
{
	close(peer->fd);
}

size_t wire_encode(const struct wire_peer *peer, const struct roce_packet *packet, uint8_t *bytes)
{
	uint8_t *payload = roce_packet_encode(packet, bytes);
	struct roce_flow flow;

	if (packet->length)
		memcpy(payload, packet->payload, packet->length);
	roce_flow_init(&flow, &peer->address, &peer->library);
	roce_icrc_seal(&flow, bytes, roce_packet_size(packet), 0);
	return roce_packet_size(packet);
}

void wire_send_bytes(const struct wire_peer *peer, const void *bytes, size_t size)
{
	expect_equal(sendto(peer->fd, bytes, size, 0, &peer->library.any, sizeof(peer->library.v4)),
		     size);
}

static uint32_t first_psn(const struct wire_peer *peer, const struct roce_packet *packet, bool sent)
{
	bool is_request = !(roce_traits(packet) & ROCE_IS_RESPONSE);

	return is_request == sent ? peer->library_psn : WIRE_FIRST_PSN;
}

void wire_send(const struct wire_peer *peer, struct roce_packet packet)
{
	uint8_t bytes[2 * ROCE_MAX_PACKET];

	packet.qpn = packet.qpn ? packet.qpn : peer->library_qpn;
	if (packet.opcode != ROCE_CNP)
		packet.psn += first_psn(peer, &packet, true);
	wire_send_bytes(peer, bytes, wire_encode(peer, &packet, bytes));
}

void wire_send_mad_bytes(const struct wire_peer *peer, const uint8_t *bytes)
{
	uint8_t copy[ROCE_MAD_SIZE];

	wire_send(peer, (struct roce_packet){ .opcode = ROCE_UD_SEND,
					      .qpn = ROCE_CM_QPN,
					      .source_qpn = ROCE_CM_QPN,
					      .key = ROCE_CM_QKEY,
					      .payload = memcpy(copy, bytes, sizeof(copy)),
					      .length = sizeof(copy) });
}

void wire_send_mad(const struct wire_peer *peer, struct roce_mad mad)
{
	uint8_t bytes[ROCE_MAD_SIZE];

	mad.local_id = WIRE_ID;
	mad.remote_id = peer->library_id;
	mad.transaction = peer->transaction;
	roce_mad_encode(&mad, bytes);
	wire_send_mad_bytes(peer, bytes);
}

static struct roce_packet next_packet(struct wire_peer *peer, uint64_t start)
{
	struct pollfd input = { .fd = peer->fd, .events = POLLIN };
	union dapl_address source = { 0 };
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(1)];
	} control = { 0 };
	struct msghdr message = { .msg_name = &source,
				  .msg_namelen = sizeof(source),
				  .msg_iov = &(struct iovec){ peer->input, sizeof(peer->input) },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	uint8_t congestion_bits;
	struct roce_packet packet = { 0 };
	struct roce_flow flow;
	ssize_t size;

	if (now_us() - start > patience() ||
	    TEMP_FAILURE_RETRY(poll(&input, 1, (int)(patience() / 1000))) != 1)
		fail_test("the packet did not come");
	size = recvmsg(peer->fd, &message, 0);
	peer->source = source;
	peer->traffic_class = *CMSG_DATA(&control.header);
	expect(size > 0 && roce_packet_decode(&packet, peer->input, (size_t)size));
	roce_flow_init(&flow, &source, &peer->address);
	congestion_bits = peer->input[4];
	expect(roce_icrc_check(&flow, peer->input, (uint32_t)size, 0));
	peer->input[4] = congestion_bits;
	packet.psn = roce_psn_extend(packet.psn - first_psn(peer, &packet, false), 0);
	return packet;
}

static bool is_keepalive(const struct roce_packet *packet)
{
	return packet->opcode == ROCE_WRITE_ONLY && !packet->length;
}

struct roce_packet wire_next(struct wire_peer *peer)
{
	for (uint64_t start = now_us();;) {
		struct roce_packet packet = next_packet(peer, start);

		if (!is_keepalive(&packet))
			return packet;
	}
}

struct roce_packet wire_expect(struct wire_peer *peer, enum roce_opcode opcode)
{
	for (uint64_t start = now_us();;) {
		struct roce_packet packet = next_packet(peer, start);

		if (packet.opcode == opcode && !is_keepalive(&packet)) {
			expect_equal(packet.qpn, WIRE_QPN);
			return packet;
		}
	}
}

void wire_expect_answer(struct wire_peer *peer, unsigned int syndrome, int psn)
{
	struct roce_packet answer = wire_expect(peer, ROCE_ACKNOWLEDGE);

	expect_equal(answer.syndrome, syndrome);
	expect_equal((int32_t)answer.psn, psn);
}

static void answer_probe(const struct wire_peer *peer, const struct roce_mad *probe)
{
	const struct roce_mad answer = { .kind = ROCE_DREP,
					 .transaction = probe->transaction,
					 .remote_id = probe->local_id };
	uint8_t bytes[ROCE_MAD_SIZE];

	roce_mad_encode(&answer, bytes);
	wire_send_mad_bytes(peer, bytes);
}

struct roce_mad wire_expect_mad(struct wire_peer *peer, enum roce_mad_kind kind)
{
	for (uint64_t start = now_us();;) {
		struct roce_packet packet = next_packet(peer, start);
		struct roce_mad mad;

		if (packet.qpn != ROCE_CM_QPN)
			continue;
		expect(roce_mad_decode(&mad, packet.payload, packet.length));
		if (mad.kind == ROCE_DREQ && !mad.remote_id)
			answer_probe(peer, &mad);
		else if (mad.kind == kind)
			return mad;
	}
}

bool wire_has_input(const struct wire_peer *peer, uint64_t until_us)
{
	struct pollfd input = { .fd = peer->fd, .events = POLLIN };
	uint64_t now = now_us();

	return poll(&input, 1, until_us > now ? (int)((until_us - now) / 1000) : 0) == 1;
}

void wire_answer_keepalives(struct wire_peer *peer)
{
	while (wire_has_input(peer, 0)) {
		struct roce_packet packet = next_packet(peer, now_us());

		if (is_keepalive(&packet))
			wire_send(peer, (struct roce_packet){ .opcode = ROCE_ACKNOWLEDGE,
							      .syndrome = ROCE_ACK_WITHOUT_CREDITS,
							      .psn = packet.psn });
	}
}

void wire_drain(const struct wire_peer *peer)
{
	while (recv(peer->fd, NULL, 0, MSG_DONTWAIT) >= 0)
		;
}

struct roce_mad wire_reply(const struct wire_peer *peer)
{
	return (struct roce_mad){ .kind = ROCE_REP,
				  .guid = peer->guid,
				  .qpn = WIRE_QPN,
				  .psn = WIRE_FIRST_PSN,
				  .reads_in = READS,
				  .reads_out = READS,
				  .rnr_retries = ENDLESS };
}

struct roce_mad wire_request(struct wire_peer *peer, const struct listener *listener)
{
	struct roce_mad request = wire_reply(peer);

	peer->transaction++;
	peer->library_id = 0;
	request.kind = ROCE_REQ;
	request.mtu = WIRE_MTU;
	request.source = peer->address;
	request.destination = peer->library;
	dapl_address_set_port(&request.destination, (uint16_t)listener->qualifier);
	return request;
}

void wire_learn(struct wire_peer *peer, const struct roce_mad *mad)
{
	peer->transaction = mad->transaction;
	peer->library_id = mad->local_id;
	peer->library_qpn = mad->qpn;
	peer->library_psn = mad->psn;
}

/* Loopback's MTU is larger, so the library is first made to lower its own. */
struct roce_mad wire_await_connect(struct wire_peer *peer, const struct endpoint *endpoint)
{
	struct roce_mad request;

	expect_ok(try_connect(endpoint, &peer->address.any, QUALIFIER, 0, NULL));
	for (;;) {
		request = wire_expect_mad(peer, ROCE_REQ);
		wire_learn(peer, &request);
		if (request.mtu == WIRE_MTU)
			return request;
		wire_send_mad(peer, roce_mad_refusal(&request, ROCE_REJ_BAD_MTU));
	}
}

void wire_accept(struct wire_peer *peer, const struct endpoint *endpoint)
{
	wire_await_connect(peer, endpoint);
	wire_send_mad(peer, wire_reply(peer));
	wire_expect_mad(peer, ROCE_RTU);
	expect_established(endpoint);
}
