/* SPDX-License-Identifier: BSD-2-Clause */
/* Bad packets and descriptors on the socket of the shared-memory link. */
#include <unistd.h>

#include "test/wire/rig.h"

TEST_GROUP("shm_handshake", "wire");

enum flaw {
	OTHER_VERSION,
	OUT_OF_TURN,
	CUT_SHORT,
	TOO_MUCH_PRIVATE_DATA,
	NO_DESCRIPTORS,
	UNSEALED_FILE,
	SMALL_FILE,
	NOT_A_FILE,
	FLAWS
};

static void send_flawed(const struct shm_peer *peer, enum shm_step step, enum flaw flaw)
{
	struct shm_packet packet = shm_peer_packet(flaw == OUT_OF_TURN ? SHM_KEYS : step);
	struct shared file = shared_create(flaw == SMALL_FILE ? 64 : sizeof(struct shm_channel),
					   flaw != UNSEALED_FILE);
	int last = flaw == NOT_A_FILE ? peer->fd : file.fd;

	packet.magic += flaw == OTHER_VERSION;
	if (flaw == TOO_MUCH_PRIVATE_DATA)
		packet.private_data_size = sizeof(packet.private_data) + 1;
	if (flaw == NO_DESCRIPTORS)
		shm_peer_send(peer, &packet, sizeof(packet), -1, -1);
	else
		shm_peer_send(peer, &packet, sizeof(packet) - (flaw == CUT_SHORT),
			      step == SHM_REQUEST ? peer->page.fd : last,
			      step == SHM_REQUEST ? last : -1);
	shared_close(&file);
}

TEST_EACH(listener_drops_a_flawed_request, FLAWS)
{
	struct rig rig = rig_create(OVER_SHM);
	struct endpoint client = endpoint_create(rig.node);

	rig.shm = shm_peer_dial(&rig.listener);
	send_flawed(&rig.shm, SHM_REQUEST, variant);
	expect_equal(shm_peer_receive(&rig.shm), 0);
	rig_close(&rig);
	expect_no_event(rig.listener.evd);
	accept_connection(request_connection(&client, &rig.listener), &client, &rig.endpoint);
}

TEST_EACH(connector_turns_to_tcp_after_a_flawed_greeting, FLAWS)
{
	struct rig rig = rig_create(OVER_TCP);
	DAT_CONN_QUAL qualifier;
	int tcp_listening = iwarp_listen(rig.node, &qualifier);
	int shm_listening = shm_peer_listen(rig.node, qualifier);

	expect_ok(try_connect(&rig.endpoint, node_address(rig.node), qualifier, 0, NULL));
	rig.shm = shm_peer_answer(shm_listening);
	send_flawed(&rig.shm, SHM_GREETING, variant);
	rig.tcp = iwarp_answer(tcp_listening);
	iwarp_get_frame(&rig.tcp, REQUEST_KEY);
	iwarp_put_frame(&rig.tcp, REPLY_KEY, USUAL_FRAME);
	expect_established(&rig.endpoint);
	rig_close(&rig);
	shm_peer_close(&rig.shm);
	close(tcp_listening);
	close(shm_listening);
}

TEST(a_stray_packet_breaks_an_open_connection)
{
	struct rig rig = rig_connect(OVER_SHM);

	send_flawed(&rig.shm, SHM_REQUEST, FLAWS);
	expect_connection_event(&rig.endpoint, DAT_CONNECTION_EVENT_BROKEN);
	expect_equal(shm_peer_receive(&rig.shm), 0);
	rig_close(&rig);
}

/* The peer has no lane, or names one that does not exist. */
TEST_EACH(a_peer_that_polls_on_no_board_is_woken_by_the_socket, 2)
{
	struct rig rig = rig_create(OVER_SHM);
	struct buffer source = buffer_create_filled(rig.node, 8, 1);
	struct shm_packet request = shm_peer_packet(SHM_REQUEST);
	char doorbell[2];

	rig.shm = shm_peer_dial(&rig.listener);
	shm_peer_lane(&rig.shm, true)->is_polled = 1;
	shm_peer_end(&rig.shm, true)->lane = variant ? 1U << 30 : SHM_NO_LANE;
	shm_peer_end(&rig.shm, true)->poll_mode = SHM_COLD;
	shm_peer_send(&rig.shm, &request, sizeof(request), rig.shm.page.fd, rig.shm.channel.fd);
	expect_ok(dat_cr_accept(expect_request(rig.listener.evd), rig.endpoint.ep, 0, NULL));
	expect_equal(shm_peer_receive(&rig.shm), SHM_ACCEPT);
	expect_established(&rig.endpoint);
	post_write(&rig.endpoint, local_all(&source), (DAT_RMR_TRIPLET){ 0, 8, 1 }, 1);
	expect(becomes_readable(rig.shm.fd, patience()));
	expect_equal(read(rig.shm.fd, doorbell, sizeof(doorbell)), 1);
	expect_pattern(rig_get(&rig).payload, 8, 1);
	rig_close(&rig);
}

TEST_EACH(flawed_keys_cost_only_speed, NOT_A_FILE - NO_DESCRIPTORS + 1)
{
	struct rig rig = rig_connect(OVER_SHM);
	struct buffer source = buffer_create_filled(rig.node, 8, 1);

	send_flawed(&rig.shm, SHM_KEYS, NO_DESCRIPTORS + variant);
	rig_settle(&rig);
	post_write(&rig.endpoint, local_all(&source), (DAT_RMR_TRIPLET){ 0, 8, 1 }, 1);
	expect_pattern(rig_get(&rig).payload, 8, 1);
	expect_done(&rig.endpoint, 1);
	rig_close(&rig);
}
