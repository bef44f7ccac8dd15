/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes a domain's DAT events, and hands each to its peer. */
#include "libfabric/post.h"

int datfi_post_receive(const struct datfi_domain *domain, DAT_EP_HANDLE handle,
		       struct datfi_buffer *buffer)
{
	DAT_LMR_TRIPLET triplet = datfi_buffer_triplet(buffer, 0, datfi_largest_packet(domain));
	DAT_DTO_COOKIE cookie = { .as_64 = (uintptr_t)buffer };
	DAT_RETURN result = domain->srq ? dat_srq_post_recv(domain->srq, 1, &triplet, cookie)
					: dat_ep_post_recv(handle, 1, &triplet, cookie,
							   DAT_COMPLETION_DEFAULT_FLAG);

	return unlikely(result) ? datfi_dat_failure("posting a receive", result) : 0;
}

/* NULL if the connection has been freed since the event was queued. */
DATFI_INLINE struct datfi_peer *find_peer(struct datfi_domain *domain, DAT_EP_HANDLE handle)
{
	struct datfi_peer *peer = domain->last_peer;

	return likely(peer && peer->connection.handle == handle)
		       ? peer
		       : datfi_peer_of_handle(domain, handle);
}

/* A packet that is left untaken for lack of memory comes again on the next connection. */
static DATFI_NOINLINE void refuse_packet(struct datfi_peer *peer, int result)
{
	datfi_warn(FI_LOG_EP_DATA, "breaking the connection with %s: %s\n",
		   DATFI_NAME_TEXT(&peer->name),
		   result == -FI_ENOMEM ? "no memory for its packet" : "it broke the protocol");
	if (result == -FI_ENOMEM) {
		peer->connection.drops_packets = true;
		datfi_connection_break(peer);
	} else {
		datfi_session_end(peer, DATFI_DEAD, FI_EIO);
	}
}

static DATFI_NOINLINE int dispatch_control(struct datfi_peer *peer,
					   const struct datfi_packet *packet)
{
	switch (packet->header.type) {
	case DATFI_FINISH:
		return datfi_finish_arrived(peer, packet);
	case DATFI_PULL:
		return datfi_pull_arrived(peer, packet);
	case DATFI_DATA:
		return datfi_data_arrived(peer, packet);
	case DATFI_CANCEL:
		return datfi_cancel_arrived(peer, packet);
	case DATFI_WRITTEN:
	case DATFI_READ:
		datfi_notice_arrived(peer, packet);
		return 0;
	case DATFI_ATOMIC:
		return datfi_atomic_arrived(peer, packet);
	case DATFI_RESULT:
		return datfi_result_arrived(peer, packet);
	case DATFI_GOODBYE:
		peer->fate = DATFI_CLOSED;
		peer->session.credit_limit = 0;
		return 0;
	default:
		return 0;
	}
}

DATFI_INLINE void owe_credits(struct datfi_peer *peer, uint32_t cost, bool is_urgent)
{
	struct datfi_session *session = &peer->session;

	session->credits_taken += cost;
	session->credits_owed += cost;
	if (session->credits_owed >= peer->ep->domain->terms.window / 2 || is_urgent)
		session->credit_is_due = true;
	if (unlikely(!peer->is_deferred))
		datfi_defer(peer);
}

DATFI_INLINE int take_packet(struct datfi_peer *peer, struct datfi_buffer *buffer, size_t size)
{
	const struct datfi_domain *domain = peer->ep->domain;
	struct datfi_session *session = &peer->session;
	struct datfi_packet packet;
	uint32_t cost;
	int result;

	if (unlikely(!datfi_packet_parse(buffer->bytes, size, &packet)))
		return -FI_EIO;
	cost = packet.header.type == DATFI_CREDIT
		       ? 0
		       : datfi_credit_cost(domain->terms.window, packet.body_size);
	if (unlikely(packet.header.credits > session->credits_spent - session->credits_returned ||
		     session->credits_owed + cost > domain->terms.window))
		return -FI_EIO;
	if (packet.header.credits)
		datfi_credits_returned(peer, packet.header.credits);
	if (unlikely(session->peer_is_congested != !!(packet.header.flags & DATFI_CONGESTED))) {
		session->peer_is_congested = !session->peer_is_congested;
		session->injected_while_congested = 0;
	}
	result = likely(packet.header.type <= DATFI_ANNOUNCE) ? datfi_message_arrived(peer, &packet)
							      : dispatch_control(peer, &packet);
	if (unlikely(result))
		return result;
	if (likely(cost))
		owe_credits(peer, cost, packet.header.flags & DATFI_CONFIRM);
	/* Without an SRQ, a credit promises that the buffer is posted again. */
	if (unlikely(!domain->srq) && datfi_post_receive(domain, peer->connection.handle, buffer))
		datfi_connection_break(peer);
	return 0;
}

DATFI_INLINE void take_receive(struct datfi_peer *peer, struct datfi_buffer *buffer, size_t size)
{
	int result;

	if (unlikely(!peer->connection.has_received)) {
		peer->connection.has_received = true;
		datfi_connection_try_start(peer);
	}
	if (likely(!peer->connection.drops_packets) &&
	    unlikely(result = take_packet(peer, buffer, size)))
		refuse_packet(peer, result);
}

/* A request that fails has an event, so all before the first such have succeeded. */
static DATFI_NOINLINE void take_failed_request(struct datfi_peer *peer, uint64_t post,
					       DAT_DTO_COMPLETION_STATUS status)
{
	if (peer->connection.state != DATFI_CONNECTED)
		return;
	datfi_posts_completed(peer, post - 1);
	if (status == DAT_DTO_ERR_REMOTE_ACCESS || status == DAT_DTO_ERR_LOCAL_PROTECTION) {
		peer->connection.refused_post = post;
		peer->connection.refusal =
			status == DAT_DTO_ERR_REMOTE_ACCESS ? FI_EACCES : FI_EFAULT;
	}
}

DATFI_INLINE void take_completion(struct datfi_domain *domain,
				  const DAT_DTO_COMPLETION_EVENT_DATA *completion)
{
	struct datfi_peer *peer = find_peer(domain, completion->ep_handle);
	uint64_t cookie = completion->user_cookie.as_64;
	struct datfi_buffer *buffer = (struct datfi_buffer *)(uintptr_t)cookie;
	bool is_request = cookie & DATFI_REQUEST_COOKIE;

	if (!is_request && domain->srq)
		domain->used_receives[domain->used_receive_count++] = buffer;
	if (unlikely(!peer))
		return;
	if (unlikely(completion->status)) {
		if (is_request)
			take_failed_request(peer, cookie >> 1, completion->status);
		peer->connection.state = DATFI_BREAKING;
		return;
	}
	if (is_request)
		datfi_posts_completed(peer, cookie >> 1);
	else
		take_receive(peer, buffer, completion->transfered_length);
	if (unlikely(peer->queued || peer->session.credit_is_due || peer->session.update_is_due))
		datfi_pump(peer);
}

static DATFI_NOINLINE void take_connection_event(struct datfi_domain *domain,
						 const DAT_EVENT *event)
{
	struct datfi_peer *peer;

	if (event->event_number == DAT_CONNECTION_REQUEST_EVENT)
		datfi_connection_request(domain, event->event_data.cr_arrival_event_data.cr_handle);
	else if ((peer = find_peer(domain, event->event_data.connect_event_data.ep_handle)))
		datfi_connection_event(peer, event);
}

int datfi_handle_events(struct datfi_domain *domain)
{
	DAT_EVENT events[DATFI_EVENT_BATCH];
	DAT_COUNT count = 0;

	datfi_assert_owner(&domain->lock);
	for (size_t i = 0; i < domain->used_receive_count; i++)
		datfi_post_receive(domain, DAT_HANDLE_NULL, domain->used_receives[i]);
	domain->used_receive_count = 0;
	if (dat_dapl_evd_dequeue_batch(domain->evd, events, DATFI_EVENT_BATCH, &count))
		return 0;
	for (DAT_COUNT i = 0; i < count; i++) {
		const DAT_EVENT *event = &events[i];

		if (likely(event->event_number == DAT_DTO_COMPLETION_EVENT))
			take_completion(domain, &event->event_data.dto_completion_event_data);
		else
			take_connection_event(domain, event);
	}
	datfi_wake(&domain->closing);
	return count;
}
