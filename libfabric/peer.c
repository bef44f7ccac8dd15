/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers: finding them, their sessions, the work that they defer, and forgetting them. */
#include "libfabric/post.h"

static void start_session(struct datfi_peer *peer, uint16_t number)
{
	struct datfi_domain *domain = peer->ep->domain;

	while (!number)
		number = ++domain->last_session;
	peer->session = (struct datfi_session){ .own_number = number };
}

static struct datfi_peer *create_peer(struct datfi_ep *ep, const struct datfi_name *name)
{
	struct datfi_peer *peer = calloc(1, sizeof(*peer));

	if (!peer)
		return NULL;
	peer->ep = ep;
	peer->source = peer;
	peer->name = *name;
	STAILQ_INIT(&peer->packets);
	for (int i = 0; i < DATFI_QUEUES; i++)
		TAILQ_INIT(&peer->queues[i]);
	TAILQ_INIT(&peer->unconfirmed);
	TAILQ_INIT(&peer->announced);
	TAILQ_INIT(&peer->pulling);
	TAILQ_INIT(&peer->transfers);
	TAILQ_INIT(&peer->atomics);
	start_session(peer, 0);
	LIST_INSERT_HEAD(&ep->all_peers, peer, link);
	return peer;
}

struct datfi_peer *datfi_peer_find(struct datfi_ep *ep, const struct datfi_name *name)
{
	struct datfi_node *node = datfi_map_find(&ep->peers_by_name, datfi_name_key(name));

	return node ? container_of(node, struct datfi_peer, node) : NULL;
}

static struct datfi_peer *find_or_add_peer(struct datfi_ep *ep, const struct datfi_name *name)
{
	struct datfi_peer *peer = datfi_peer_find(ep, name);

	if (!peer && (peer = create_peer(ep, name)))
		datfi_map_add(&ep->peers_by_name, &peer->node, datfi_name_key(name));
	return peer;
}

static bool is_own_name(const struct datfi_ep *ep, const struct datfi_name *name)
{
	return !memcmp(name, &ep->name, sizeof(*name));
}

/* An endpoint that sends to itself holds both ends of a connection, and has a peer for each. */
struct datfi_peer *datfi_peer_for_caller(struct datfi_ep *ep, const struct datfi_name *name)
{
	struct datfi_peer *peer = find_or_add_peer(ep, name);

	if (!peer || !is_own_name(ep, name))
		return peer;
	if (!ep->loop_end && (ep->loop_end = create_peer(ep, name)))
		ep->loop_end->source = peer;
	return ep->loop_end;
}

static bool widen_peer_table(struct datfi_ep *ep)
{
	size_t capacity = ep->av->capacity;
	struct datfi_peer **peers = realloc(ep->peers, capacity * sizeof(struct datfi_peer *));

	if (!peers)
		return false;
	ep->peers = peers;
	while (ep->peer_capacity < capacity)
		peers[ep->peer_capacity++] = NULL;
	return true;
}

int datfi_peer_resolve(struct datfi_ep *ep, fi_addr_t address, struct datfi_peer **peer)
{
	const struct datfi_name *name;

	*peer = datfi_known_peer(ep, address);
	if (*peer)
		return 0;
	if (!ep->is_enabled)
		return -FI_EOPBADSTATE;
	name = datfi_av_name(ep->av, address);
	if (!name) {
		datfi_warn(FI_LOG_AV, "address %llu is not in the address vector\n",
			   (unsigned long long)address);
		return -FI_EINVAL;
	}
	if (address >= ep->peer_capacity && !widen_peer_table(ep))
		return -FI_ENOMEM;
	*peer = ep->peers[address] = find_or_add_peer(ep, name);
	if (!*peer)
		return -FI_ENOMEM;
	(*peer)->addresses++;
	(*peer)->was_addressed = true;
	return 0;
}

void datfi_peer_unaddress(struct datfi_ep *ep, fi_addr_t address)
{
	struct datfi_peer *peer = datfi_known_peer(ep, address);

	if (!peer)
		return;
	ep->peers[address] = NULL;
	peer->addresses--;
	if (peer->fate != DATFI_CLOSED)
		peer->error = 0;
	datfi_defer(peer);
}

int datfi_peer_take_error(struct datfi_peer *peer)
{
	int error = peer->error ? peer->error : peer->loss;

	peer->loss = 0;
	return error;
}

/* The last failure is not held against the peer, unless the call has no other way to report it. */
int datfi_peer_prepare(struct datfi_ep *ep, fi_addr_t address, uint64_t flags,
		       struct datfi_peer **found)
{
	int result = datfi_peer_resolve(ep, address, found);
	struct datfi_peer *peer = *found;

	if (result)
		return result;
	if (flags & DATFI_INJECT_CALL)
		result = -datfi_peer_take_error(peer);
	if (peer->connection.state != DATFI_UNCONNECTED || peer->fate == DATFI_CLOSED)
		return result;
	peer->error = 0;
	if (!result)
		datfi_connect(peer);
	return result;
}

static bool has_unacknowledged_message(const struct datfi_peer *peer)
{
	const struct datfi_buffer *buffer;

	STAILQ_FOREACH(buffer, &peer->packets, link)
	{
		uint8_t type = datfi_header_decode(buffer->bytes).type;

		if (type == DATFI_EAGER || type == DATFI_DATA)
			return true;
	}
	return false;
}

/* A send that has completed can no longer fail, so a later operation has to report its loss. */
static void drop_session(struct datfi_peer *peer, int error, uint16_t next_number)
{
	if (has_unacknowledged_message(peer))
		peer->loss = error;
	datfi_fail_all(peer, error);
	peer->ended_sessions++;
	start_session(peer, next_number);
}

void datfi_session_end(struct datfi_peer *peer, enum datfi_fate fate, int error)
{
	if (!datfi_connection_free(peer)) {
		peer->pending_fate = fate;
		peer->pending_error = error;
		return;
	}
	peer->pending_error = 0;
	peer->fate = fate;
	peer->error = error;
	peer->wants_connection = false;
	peer->shortage_deadline_us = 0;
	drop_session(peer, error, 0);
	if (fate == DATFI_DEAD) {
		datfi_warn(FI_LOG_EP_CTRL, "lost %s: %s\n", DATFI_NAME_TEXT(&peer->name),
			   fi_strerror(error));
		datfi_fail_receives_from(peer->ep, peer, error);
	}
	datfi_defer(peer);
}

struct datfi_greeting datfi_session_greeting(const struct datfi_peer *peer)
{
	return (struct datfi_greeting){ .terms = peer->ep->domain->terms,
					.counts_rma = peer->ep->caps & FI_RMA_EVENT,
					.own_session = peer->session.own_number,
					.peer_session = peer->session.peer_number,
					.credits_taken = (uint16_t)peer->session.credits_taken };
}

bool datfi_session_resume(struct datfi_peer *peer, const struct datfi_greeting *greeting)
{
	const struct datfi_domain *domain = peer->ep->domain;
	struct datfi_session *session = &peer->session;
	const struct datfi_terms terms = {
		greeting->terms.window,
		(uint32_t)datfi_min(greeting->terms.payload, domain->terms.payload),
	};
	uint16_t arrived = 0;

	/*
	 * The peer has given up on us, and no longer knows which of our packets it has had. It may
	 * have dropped messages too, whose receives must not take later ones.
	 */
	if (session->peer_number && session->peer_number != greeting->own_session) {
		drop_session(peer, FI_ECONNRESET, session->own_number);
		datfi_fail_receives_from(peer->ep, peer, FI_ECONNRESET);
	}
	/* Credits and the parts of atomics that are under way were counted by the old terms. */
	if (session->peer_number &&
	    (terms.window != peer->terms.window || terms.payload != peer->terms.payload))
		return false;
	if (greeting->peer_session == session->own_number)
		arrived = (uint16_t)(greeting->credits_taken - session->credits_returned);
	if (arrived > session->credits_spent - session->credits_returned)
		return false;
	session->peer_number = greeting->own_session;
	session->credits_owed = 0;
	peer->terms = terms;
	peer->counts_rma = greeting->counts_rma;
	if (!session->said_goodbye)
		session->credit_limit =
			(uint32_t)datfi_min(peer->terms.window, datfi_queue_depth(domain) - 1);
	datfi_credits_returned(peer, arrived);
	datfi_restart_transfers(peer);
	return true;
}

void datfi_defer(struct datfi_peer *peer)
{
	struct datfi_domain *domain = peer->ep->domain;

	datfi_assert_owner(&domain->lock);
	if (peer->is_deferred)
		return;
	peer->is_deferred = true;
	LIST_INSERT_HEAD(&domain->deferred, peer, deferred_link);
	datfi_thread_schedule(domain);
}

static void free_peer(struct datfi_peer *peer)
{
	if (peer->is_deferred)
		LIST_REMOVE(peer, deferred_link);
	if (peer != peer->ep->loop_end)
		datfi_map_remove(&peer->ep->peers_by_name, &peer->node);
	LIST_REMOVE(peer, link);
	free(peer);
}

static bool can_be_forgotten(const struct datfi_peer *peer)
{
	return peer->connection.state == DATFI_UNCONNECTED && !peer->wants_connection &&
	       !peer->addresses && !peer->unexpected_bytes && !is_own_name(peer->ep, &peer->name) &&
	       !(peer->was_addressed && datfi_has_receives_from(peer->ep, peer));
}

/*
 * Credits usually ride on a packet that goes anyway. Those that have found none for a whole period
 * go by themselves, so that the peer does not keep its buffers for ever.
 */
static void run_deferred(struct datfi_peer *peer)
{
	struct datfi_session *session = &peer->session;

	if (peer->connection.state == DATFI_CONNECTED) {
		session->credit_is_due |= session->credit_is_late;
		datfi_pump(peer);
		session->credit_is_late = session->credits_owed;
		if (session->credit_is_late)
			datfi_defer(peer);
	} else if (peer->connection.is_stuck) {
		datfi_connection_retry_free(peer);
	} else if (can_be_forgotten(peer)) {
		free_peer(peer);
	} else if (peer->connection.state == DATFI_UNCONNECTED && peer->wants_connection) {
		datfi_dial(peer);
	}
}

void datfi_run_deferred(struct datfi_domain *domain)
{
	struct datfi_peer *peer = LIST_FIRST(&domain->deferred), *next;

	/* A peer's work defers no other peer, so the rest of the old list stays as it is. */
	LIST_INIT(&domain->deferred);
	for (; peer; peer = next) {
		next = LIST_NEXT(peer, deferred_link);
		peer->is_deferred = false;
		run_deferred(peer);
	}
}

void datfi_peers_free(struct datfi_ep *ep)
{
	struct datfi_peer *peer, *next;

	LIST_FOREACH (peer, &ep->all_peers, link)
		datfi_session_end(peer, DATFI_CLOSED, FI_ECANCELED);
	for (peer = LIST_FIRST(&ep->all_peers); peer; peer = next) {
		next = LIST_NEXT(peer, link);
		free_peer(peer);
	}
	datfi_map_free(&ep->peers_by_name);
	free(ep->peers);
}
