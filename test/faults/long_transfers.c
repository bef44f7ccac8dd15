/* SPDX-License-Identifier: BSD-2-Clause */
/* Long transfers, which take the bulk ring or a shared copy as each times quicker. */
#include "faults.h"

#include "dapl/soft/shm/sizes.h"

TEST_GROUP("long_transfers", "shm");

#define SIZE (SHM_DIRECT_CHUNK_SIZE + 4 * KIB)
#define PATTERNS 2
#define READS 3
#define ROUNDS 64

static void check_success(DAT_EVENT event, uint64_t cookie)
{
	expect_equal(event.event_data.dto_completion_event_data.status, DAT_DTO_SUCCESS);
	expect_equal(event.event_data.dto_completion_event_data.user_cookie.as_64, cookie);
}

static void initiate(const struct session *session, const struct buffer *source,
		     const struct buffer *copies)
{
	const struct endpoint *endpoint = &session->endpoint;

	post_write(endpoint, local_all(source), remote_all(&session->remote), 0);
	for (size_t i = 0; i < READS; i++)
		post_read(endpoint, local_part(copies, i * SIZE, SIZE),
			  remote_all(&session->remote), 1 + i);
	for (uint64_t cookie = 0; cookie <= READS; cookie++)
		check_success(poll_event(endpoint->request_evd), cookie);
	post_send(endpoint, local_all(source), 0);
	check_success(poll_event(endpoint->request_evd), 0);
	for (size_t i = 0; i < READS; i++)
		expect(memcmp(copies->data + i * SIZE, source->data, SIZE) == 0);
}

static void receive(const struct session *session, const struct buffer *source,
		    const struct buffer *copies, bool sleeps)
{
	DAT_EVD_HANDLE evd = session->endpoint.recv_evd;

	post_recv(&session->endpoint, local_part(copies, 0, SIZE), 0);
	check_success(sleeps ? next_event(evd) : poll_event(evd), 0);
	expect(memcmp(copies->data, source->data, SIZE) == 0);
}

TEST_EACH(data_and_order_survive_each_change_of_way_whether_the_target_polls_or_sleeps, 2)
{
	struct session session = session_start(SIZE);
	struct buffer copies = buffer_create(session.node, READS * SIZE), sources[PATTERNS];

	for (unsigned int i = 0; i < PATTERNS; i++)
		sources[i] = buffer_create_filled(session.node, SIZE, i + 1);
	for (int round = 0; round < ROUNDS; round++) {
		if (session.in_peer)
			receive(&session, &sources[round % PATTERNS], &copies, variant);
		else
			initiate(&session, &sources[round % PATTERNS], &copies);
	}
	session_finish(&session);
}
