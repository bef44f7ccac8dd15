/* SPDX-License-Identifier: BSD-2-Clause */
/* Connects the provider to a hand-written peer, and hides which link that is on. */
#include "test/wire/rig.h"

#include <unistd.h>

#define SETTLE_ID 0x5e771e

struct rig rig_create(enum link link)
{
	struct rig rig = { .link = link, .node = node_open() };

	rig.listener = listener_create(rig.node);
	rig.endpoint = endpoint_create(rig.node);
	rig.endpoint.link = link == OVER_TCP ? "tcp" : "shm";
	return rig;
}

struct frame rig_accept(struct rig *rig, struct frame request)
{
	DAT_CR_HANDLE cr;
	DAT_CR_PARAM param;
	struct frame reply;
	uint8_t answer[8];

	rig->tcp = iwarp_dial(&rig->listener);
	iwarp_put_frame(&rig->tcp, REQUEST_KEY, request);
	cr = expect_request(rig->listener.evd);
	expect_ok(dat_cr_query(cr, DAT_CR_FIELD_ALL, &param));
	expect_equal(param.private_data_size, request.private_data_size);
	expect_pattern(param.private_data, request.private_data_size, 0);
	pattern_fill(answer, sizeof(answer), 0);
	expect_ok(dat_cr_accept(cr, rig->endpoint.ep, sizeof(answer), answer));
	expect_established(&rig->endpoint);
	reply = iwarp_get_frame(&rig->tcp, REPLY_KEY);
	expect_equal(reply.private_data_size, sizeof(answer));
	rig->tcp.crc = reply.flags & CRC;
	return reply;
}

struct rig rig_connect(enum link link)
{
	struct shm_packet request = shm_peer_packet(SHM_REQUEST);
	struct rig rig = rig_create(link);

	if (link == OVER_TCP) {
		rig_accept(&rig, USUAL_FRAME);
		rig_put(&rig, (struct segment){ .opcode = WRITE });
		return rig;
	}
	rig.shm = shm_peer_dial(&rig.listener);
	shm_peer_send(&rig.shm, &request, sizeof(request), rig.shm.page.fd, rig.shm.channel.fd);
	expect_ok(dat_cr_accept(expect_request(rig.listener.evd), rig.endpoint.ep, 0, NULL));
	expect_established(&rig.endpoint);
	expect_equal(shm_peer_receive(&rig.shm), SHM_ACCEPT);
	return rig;
}

void rig_close(struct rig *rig)
{
	if (rig->link == OVER_TCP)
		iwarp_close(&rig->tcp);
	else
		shm_peer_close(&rig->shm);
}

void rig_put(struct rig *rig, struct segment segment)
{
	if (rig->link == OVER_TCP)
		iwarp_put(&rig->tcp, segment);
	else
		await(shm_peer_put(&rig->shm, segment, NO_DAMAGE));
}

struct segment rig_get(struct rig *rig)
{
	struct segment segment;

	if (rig->link == OVER_SHM) {
		await(shm_peer_get(&rig->shm, &segment));
		return segment;
	}
	/* A provider that has stopped reading probes with empty writes. */
	do
		segment = iwarp_get(&rig->tcp);
	while (segment.opcode == WRITE && !segment.length);
	return segment;
}

struct segment patterned(unsigned int opcode, uint32_t key, uint64_t offset, size_t length,
			 unsigned int seed)
{
	static uint8_t payload[SEGMENT_MAX];

	pattern_fill(payload, length, seed);
	return (struct segment){ opcode, key, offset, payload, length, false, 0 };
}

void rig_settle(struct rig *rig)
{
	struct segment response;

	rig_put(rig, read_request(SETTLE_ID, (DAT_RMR_TRIPLET){ 0 }));
	response = rig_get(rig);
	expect_equal(response.opcode, READ_RESPONSE);
	expect_equal(response.key, SETTLE_ID);
	expect(!response.length && !response.more);
}

struct segment rig_expect_terminate(struct rig *rig, unsigned int error)
{
	static struct rdmap_terminate shared;
	struct segment terminate;

	if (rig->link == OVER_TCP) {
		terminate = rig_get(rig);
		expect_equal(terminate.opcode, TERMINATE);
		expect(!terminate.more);
		iwarp_expect_end(&rig->tcp);
	} else {
		expect_equal(shm_peer_receive(&rig->shm), 0);
		expect(shm_peer_end(&rig->shm, false)->finished);
		shared = shm_peer_end(&rig->shm, false)->terminate;
		terminate = (struct segment){ TERMINATE, .payload = shared.bytes,
					      .length = shared.size };
		shm_peer_close(&rig->shm);
	}
	expect(terminate.length >= 4);
	expect_equal(get_number(terminate.payload, 2), error);
	return terminate;
}
