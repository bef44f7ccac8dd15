/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the close of an endpoint waits for.
 *
 * Each peer must acknowledge the sends that have completed or were injected, and the injected RMA.
 * No timer ends that wait, only the peer's own close or death. The peer's thread acknowledges, so
 * its application need not make a call or post a receive. A goodbye follows, without which the
 * peer would take us for dead.
 */
#include "libfabric/post.h"

/* How long a peer that has all else from us may take to acknowledge the goodbye. */
#define GOODBYE_US 1000000
#define RECHECK_MS 100

static bool has_unacknowledged_work(const struct datfi_peer *peer)
{
	const struct datfi_buffer *buffer;

	STAILQ_FOREACH(buffer, &peer->packets, link)
	{
		uint8_t type = datfi_header_decode(buffer->bytes).type;

		if (type != DATFI_NOTHING && type != DATFI_GOODBYE)
			return true;
	}
	return false;
}

static bool has_work_to_post(const struct datfi_peer *peer)
{
	return peer->pending_injects ||
	       (!peer->session.said_goodbye && !TAILQ_EMPTY(&peer->queues[DATFI_REPLIES]));
}

static void say_goodbye(struct datfi_peer *peer)
{
	const struct datfi_header goodbye = { .type = DATFI_GOODBYE, .flags = DATFI_CONFIRM };
	struct datfi_session *session = &peer->session;

	if (!session->said_goodbye && !has_work_to_post(peer) &&
	    datfi_post_control(peer, goodbye, NULL, 0)) {
		session->said_goodbye = true;
		session->credit_limit = 0;
	}
}

static bool can_leave(struct datfi_peer *peer)
{
	const struct datfi_session *session = &peer->session;

	if (peer->fate != DATFI_CLOSED && (has_work_to_post(peer) || has_unacknowledged_work(peer)))
		return false;
	if (session->said_goodbye && STAILQ_EMPTY(&peer->packets))
		return true;
	/* A caller that we have accepted may have started its session already. */
	if (!session->has_started && peer->connection.state != DATFI_ACCEPTING)
		return true;
	if (!peer->goodbye_deadline_us)
		peer->goodbye_deadline_us = datfi_now_us() + GOODBYE_US;
	return datfi_now_us() >= peer->goodbye_deadline_us;
}

static bool has_left_all(const void *argument)
{
	const struct datfi_ep *ep = argument;
	struct datfi_peer *peer;
	bool has_left = true;

	LIST_FOREACH (peer, &ep->all_peers, link) {
		if (peer->fate == DATFI_CLOSED && peer->connection.state == DATFI_UNCONNECTED)
			continue;
		say_goodbye(peer);
		if (can_leave(peer))
			datfi_session_end(peer, DATFI_CLOSED, FI_ECANCELED);
		else
			has_left = false;
	}
	return has_left;
}

void datfi_leave_peers(struct datfi_ep *ep)
{
	struct datfi_peer *peer;

	LIST_FOREACH (peer, &ep->all_peers, link) {
		datfi_fail_queue(peer, DATFI_SENDS, FI_ECANCELED);
		datfi_fail_queue(peer, DATFI_PULLED, FI_ECANCELED);
	}
	while (datfi_wait(&ep->domain->closing, has_left_all, ep, RECHECK_MS))
		;
}
