/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the close of an endpoint, and the exit of its process, wait for.
 *
 * Each peer must acknowledge the sends that have completed or were injected, and the injected RMA.
 * No timer ends that wait, only the peer's own close or death. The peer's thread acknowledges, so
 * its application need not make a call or post a receive. A close also waits for the packets that
 * tell of work done here, and says goodbye, without which the peer takes us for dead.
 */
#include <poll.h>

#include "libfabric/post.h"

/* How long a peer that has all else from us may take to acknowledge the goodbye. */
#define GOODBYE_US 1000000
#define RECHECK_MS 100
#define EXIT_PAUSE_MS 10

static bool lacks_promised_data(const struct datfi_peer *peer)
{
	return peer->fate != DATFI_CLOSED &&
	       (peer->pending_injects ||
		peer->session.credits_returned < peer->session.promised_credit);
}

static bool tells_of_done_work(uint8_t type)
{
	return type == DATFI_FINISH || type == DATFI_RESULT || type == DATFI_READ;
}

static bool lacks_news_of_done_work(const struct datfi_peer *peer)
{
	const struct datfi_buffer *buffer;
	const struct datfi_op *op;

	if (peer->fate == DATFI_CLOSED)
		return false;
	STAILQ_FOREACH(buffer, &peer->packets, link)
	{
		if (tells_of_done_work(datfi_header_decode(buffer->bytes).type))
			return true;
	}
	/* An operation that has flags is a receive or a read, and has not completed yet. */
	TAILQ_FOREACH (op, &peer->queues[DATFI_REPLIES], link)
		if (!peer->session.said_goodbye && !op->flags && tells_of_done_work(op->reply.type))
			return true;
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

	if (lacks_promised_data(peer) || lacks_news_of_done_work(peer))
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
		has_left &=
			peer->fate == DATFI_CLOSED && peer->connection.state == DATFI_UNCONNECTED;
	}
	return has_left;
}

void datfi_leave_peers(struct datfi_ep *ep)
{
	struct datfi_peer *peer;

	LIST_FOREACH (peer, &ep->all_peers, link) {
		datfi_cancel_queued_sends(peer);
		datfi_fail_queue(peer, DATFI_PULLED, FI_ECANCELED);
	}
	while (datfi_wait(&ep->domain->closing, has_left_all, ep, RECHECK_MS))
		;
}

/* With no goodbye to stop its requests, a peer could be owed one answer or another for ever. */
static bool owes_data(const struct datfi_domain *domain)
{
	const struct datfi_peer *peer;
	const struct datfi_ep *ep;

	LIST_FOREACH (ep, &domain->endpoints, link)
		LIST_FOREACH (peer, &ep->all_peers, link)
			if (lacks_promised_data(peer))
				return true;
	return false;
}

/* It keeps the lock, or a thread that went on sending could put the exit off for ever. */
void datfi_settle_at_exit(struct datfi_domain *domain)
{
	if (!datfi_lock_at_exit(&domain->lock))
		return;
	while (owes_data(domain)) {
		if (!datfi_handle_events(domain)) {
			poll(NULL, 0, EXIT_PAUSE_MS);
			datfi_run_deferred(domain);
		}
	}
	datfi_unlock(domain);
}
