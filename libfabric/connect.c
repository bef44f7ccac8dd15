/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Peers, and the making and ending of connections to them.
 *
 * A thread accepts connections, so that the first RMA operation needs no call from its target.
 * It leaves them on a list, from which the application's next call adopts them.
 *
 * If two endpoints dial each other at once, the one with the greater name refuses the other's
 * request. Nothing has been posted by then, so the loser moves its backlog to the connection that
 * it accepts.
 */
#include <signal.h>
#include <stdio.h>

#include "libfabric/conn.h"

#define CONNECT_TIMEOUT_US (60 * 1000 * 1000)
#define REQUEST_QUEUE_LENGTH 1024
#define SEND_QUEUE_DEPTH 192
#define READS_IN_FLIGHT 16
/* Above this a rendezvous is quicker on shared memory, where it saves two copies. */
#define SHM_EAGER_LIMIT (8 << 10)

/* Connect lock. */
static struct datfi_peer *find_or_add_peer(struct datfi_ep *ep, const struct datfi_name *name)
{
	struct datfi_node *node = datfi_map_find(&ep->peers_by_name, datfi_name_key(name));
	struct datfi_peer *peer;

	if (node)
		return container_of(node, struct datfi_peer, node);
	peer = calloc(1, sizeof(*peer));
	if (!peer)
		return NULL;
	peer->name = *name;
	datfi_map_add(&ep->peers_by_name, &peer->node, datfi_name_key(name));
	LIST_INSERT_HEAD(&ep->all_peers, peer, link);
	return peer;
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
	pthread_mutex_lock(&ep->domain->connect_lock);
	*peer = ep->peers[address] = find_or_add_peer(ep, name);
	pthread_mutex_unlock(&ep->domain->connect_lock);
	return *peer ? 0 : -FI_ENOMEM;
}

/* A window of packets, a DATFI_CREDIT for each of ours, DATFI_GOODBYE, and the one being read. */
static size_t own_receive_count(const struct datfi_domain *domain)
{
	return 2 * domain->terms.window + 2;
}

static int post_own_receives(struct datfi_conn *conn)
{
	const struct datfi_domain *domain = conn->ep->domain;
	int result = 0;

	for (size_t i = 0; conn->receives && i < conn->receives->count && !result; i++)
		result = datfi_post_receive(domain, conn->handle,
					    datfi_slab_buffer(conn->receives, i));
	return result;
}

static int create_dat_endpoint(struct datfi_conn *conn)
{
	const struct datfi_domain *domain = conn->ep->domain;
	const struct datfi_adapter *adapter = &domain->adapter;
	bool takes_packets = conn->channel == DATFI_MESSAGES;
	const DAT_EP_ATTR attr = {
		.max_message_size = sizeof(struct datfi_header) + domain->terms.payload,
		.max_rdma_size = adapter->max_transfer,
		/* The application may compute for any time before it next makes progress. */
		.recv_completion_flags = DAT_DAPL_COMPLETION_PATIENT_FLAG,
		.max_recv_dtos =
			takes_packets && !domain->srq ? (DAT_COUNT)own_receive_count(domain) : 1,
		.max_request_dtos = (DAT_COUNT)conn->depth,
		.max_recv_iov = 1,
		.max_request_iov = 1,
		.max_rdma_read_in = (DAT_COUNT)datfi_min(READS_IN_FLIGHT, adapter->max_reads_in),
		.max_rdma_read_out = (DAT_COUNT)datfi_min(READS_IN_FLIGHT, adapter->max_reads_out),
	};
	DAT_EVD_HANDLE evd = domain->evd;
	DAT_RETURN result = takes_packets && domain->srq
				    ? dat_ep_create_with_srq(domain->ia, domain->pz, evd, evd, evd,
							     domain->srq, &attr, &conn->handle)
				    : dat_ep_create(domain->ia, domain->pz, evd, evd, evd, &attr,
						    &conn->handle);

	if (result)
		return datfi_dat_failure("dat_ep_create", result);
	if (takes_packets && !domain->srq) {
		conn->receives =
			datfi_slab_create(domain, attr.max_message_size, own_receive_count(domain));
		if (!conn->receives)
			return -FI_ENOMEM;
	}
	return post_own_receives(conn);
}

/* For a connection that is on no list. */
static void discard_conn(struct datfi_conn *conn)
{
	if (conn->handle)
		dat_ep_free(conn->handle);
	datfi_slab_free(conn->receives);
	free(conn);
}

/* It needs no lock. */
static int create_conn(struct datfi_ep *ep, struct datfi_peer *peer, enum datfi_channel channel,
		       struct datfi_conn **created)
{
	const struct datfi_adapter *adapter = &ep->domain->adapter;
	struct datfi_conn *conn = calloc(1, sizeof(*conn));
	int result;

	if (!conn)
		return -FI_ENOMEM;
	conn->ep = ep;
	conn->peer = peer;
	conn->channel = channel;
	conn->is_shared = adapter->passive_sends_first && adapter->shares_receives &&
			  memcmp(&peer->name, &ep->name, sizeof(ep->name)) != 0;
	conn->depth = (uint32_t)datfi_min(SEND_QUEUE_DEPTH, adapter->max_requests);
	TAILQ_INIT(&conn->backlog);
	TAILQ_INIT(&conn->posted);
	TAILQ_INIT(&conn->unconfirmed);
	TAILQ_INIT(&conn->announced);
	STAILQ_INIT(&conn->packets);
	result = create_dat_endpoint(conn);
	if (result)
		discard_conn(conn);
	else
		*created = conn;
	return result;
}

static void enrol(struct datfi_conn *conn)
{
	LIST_INSERT_HEAD(&conn->peer->all_conns, conn, link);
	datfi_map_add(&conn->ep->domain->conns, &conn->node,
		      (struct datfi_key){ .second = (uintptr_t)conn->handle });
}

static void free_conn(struct datfi_conn *conn, int error)
{
	datfi_conn_end(conn, error);
	LIST_REMOVE(conn, link);
	free(conn);
}

/* Connect lock. */
static void adopt_accepted(struct datfi_domain *domain)
{
	struct datfi_conn *conn;

	while ((conn = LIST_FIRST(&domain->accepted))) {
		struct datfi_conn **own = &conn->peer->conns[conn->channel];

		LIST_REMOVE(conn, link);
		enrol(conn);
		if (!conn->is_shared ||
		    (*own && ((*own)->was_accepted || (*own)->state != DATFI_CONNECTING)))
			continue;
		if (*own) {
			TAILQ_CONCAT(&conn->backlog, &(*own)->backlog, link);
			conn->peer->dialled[conn->channel] = DAT_HANDLE_NULL;
			free_conn(*own, FI_ECANCELED);
		}
		*own = conn;
	}
}

void datfi_adopt_accepted(struct datfi_domain *domain)
{
	pthread_mutex_lock(&domain->connect_lock);
	adopt_accepted(domain);
	pthread_mutex_unlock(&domain->connect_lock);
}

/* Connect lock. */
static int dial(struct datfi_conn *conn)
{
	const struct datfi_domain *domain = conn->ep->domain;
	struct datfi_peer *peer = conn->peer;
	struct sockaddr_storage address = datfi_name_address(&peer->name, &domain->adapter);
	struct datfi_hello hello = { conn->channel, domain->terms, .caller = conn->ep->name };
	uint8_t bytes[DATFI_HELLO_SIZE];
	DAT_RETURN result;

	memcpy(hello.secret, peer->name.secret, sizeof(hello.secret));
	datfi_hello_encode(bytes, &hello);
	result = dat_ep_connect(conn->handle, (DAT_IA_ADDRESS_PTR)&address,
				le16toh(peer->name.qualifier), CONNECT_TIMEOUT_US, sizeof(bytes),
				bytes, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
	if (result)
		return datfi_dat_failure("dat_ep_connect", result);
	if (conn->is_shared)
		peer->dialled[conn->channel] = conn->handle;
	return 0;
}

/* Connect lock. */
static int choose_conn(struct datfi_ep *ep, struct datfi_peer *peer, enum datfi_channel channel)
{
	struct datfi_conn *conn;
	int result;

	adopt_accepted(ep->domain);
	if (peer->conns[channel])
		return 0;
	/* The peer may have replaced a broken connection before we heard that it had broken. */
	LIST_FOREACH (conn, &peer->all_conns, link) {
		if (conn->channel == channel && conn->is_shared && conn->state < DATFI_FAILING) {
			peer->conns[channel] = conn;
			return 0;
		}
	}
	result = create_conn(ep, peer, channel, &conn);
	if (result)
		return result;
	result = dial(conn);
	if (result) {
		discard_conn(conn);
		return result;
	}
	enrol(conn);
	peer->conns[channel] = conn;
	return 0;
}

int datfi_peer_connect(struct datfi_ep *ep, struct datfi_peer *peer, enum datfi_channel channel)
{
	int result;

	pthread_mutex_lock(&ep->domain->connect_lock);
	result = choose_conn(ep, peer, channel);
	pthread_mutex_unlock(&ep->domain->connect_lock);
	return result;
}

/* It compares every byte of every secret, so that its time tells a stranger nothing. */
static struct datfi_ep *endpoint_with_secret(const struct datfi_domain *domain,
					     const uint8_t *secret)
{
	struct datfi_ep *ep, *found = NULL;

	LIST_FOREACH (ep, &domain->endpoints, link) {
		volatile uint8_t difference = 0;

		for (size_t i = 0; i < DATFI_SECRET_SIZE; i++)
			difference |= ep->name.secret[i] ^ secret[i];
		if (!difference)
			found = ep;
	}
	return found;
}

/* DAT is asked, as the application may not have made a call since the connection ended. */
static bool own_request_wins(const struct datfi_ep *ep, const struct datfi_peer *peer,
			     enum datfi_channel channel)
{
	DAT_EP_STATE state;

	return peer->dialled[channel] && memcmp(&ep->name, &peer->name, sizeof(ep->name)) > 0 &&
	       !dat_ep_get_status(peer->dialled[channel], &state, NULL, NULL) &&
	       state != DAT_EP_STATE_DISCONNECTED;
}

/*
 * A caller on an IA without SRQs, which its small window shows, dials for itself even if we have
 * dialled it. It may also be unable to take anything on its connection before it has sent.
 */
static bool caller_shares(const struct datfi_hello *hello)
{
	return hello->terms.window >= DATFI_LARGE_WINDOW;
}

/* Returns 0 if the request was accepted, or else a refusal. Connect lock. */
static uint8_t accept_request(struct datfi_domain *domain, DAT_CR_HANDLE request)
{
	uint8_t welcome[DATFI_WELCOME_SIZE];
	struct datfi_hello hello;
	struct datfi_peer *peer;
	struct datfi_conn *conn;
	struct datfi_ep *ep;
	DAT_CR_PARAM param;

	if (dat_cr_query(request, DAT_CR_FIELD_ALL, &param) ||
	    !datfi_hello_parse(param.private_data, (size_t)param.private_data_size, &hello) ||
	    !(ep = endpoint_with_secret(domain, hello.secret))) {
		FI_WARN_SPARSE(&datfi_provider, FI_LOG_EP_CTRL,
			       "refused a caller that has the name of no open endpoint\n");
		return DATFI_UNKNOWN_ENDPOINT;
	}
	peer = find_or_add_peer(ep, &hello.caller);
	if (peer && caller_shares(&hello) && own_request_wins(ep, peer, hello.channel))
		return DATFI_CROSSED;
	if (!peer || create_conn(ep, peer, hello.channel, &conn))
		return DATFI_OUT_OF_RESOURCES;
	conn->was_accepted = true;
	conn->is_shared = conn->is_shared && caller_shares(&hello);
	conn->terms = hello.terms;
	datfi_welcome_encode(welcome, domain->terms);
	if (dat_cr_accept(request, conn->handle, sizeof(welcome), welcome)) {
		discard_conn(conn);
		return DATFI_OUT_OF_RESOURCES;
	}
	LIST_INSERT_HEAD(&domain->accepted, conn, link);
	return 0;
}

static void *run_acceptor(void *argument)
{
	struct datfi_domain *domain = argument;

	for (;;) {
		DAT_EVENT event;
		DAT_RETURN result =
			dat_evd_wait(domain->request_evd, DAT_TIMEOUT_INFINITE, 1, &event, NULL);
		DAT_CR_HANDLE request;
		uint8_t refusal;

		if (DAT_GET_TYPE(result) == DAT_INTERRUPTED_CALL)
			continue;
		if (result)
			return NULL;
		request = event.event_data.cr_arrival_event_data.cr_handle;
		pthread_mutex_lock(&domain->connect_lock);
		refusal = accept_request(domain, request);
		pthread_mutex_unlock(&domain->connect_lock);
		if (refusal)
			dat_cr_reject(request, sizeof(refusal), &refusal);
	}
}

int datfi_acceptor_start(struct datfi_domain *domain)
{
	sigset_t all, former;
	DAT_PSP_HANDLE psp;
	DAT_RETURN result;
	int error;

	result = dat_evd_create(domain->ia, REQUEST_QUEUE_LENGTH, DAT_HANDLE_NULL, DAT_EVD_CR_FLAG,
				&domain->request_evd);
	if (!result)
		result = dat_psp_create_any(domain->ia, &domain->qualifier, domain->request_evd,
					    DAT_PSP_CONSUMER_FLAG, &psp);
	if (result)
		return datfi_dat_failure("listening", result);
	/* The application's signals must go to its own threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &former);
	error = pthread_create(&domain->acceptor, NULL, run_acceptor, domain);
	pthread_sigmask(SIG_SETMASK, &former, NULL);
	if (!error)
		pthread_setname_np(domain->acceptor, "dat-fi-accept");
	return -error;
}

void datfi_acceptor_stop(struct datfi_domain *domain)
{
	dat_evd_set_unwaitable(domain->request_evd);
	pthread_join(domain->acceptor, NULL);
}

static const char *link_of(const struct datfi_conn *conn)
{
	DAT_EP_PARAM param;

	if (dat_ep_query(conn->handle, DAT_EP_FIELD_ALL, &param))
		return "";
	for (DAT_COUNT i = 0; i < param.ep_attr.ep_provider_specific_count; i++)
		if (!strcmp(param.ep_attr.ep_provider_specific[i].name, DAT_DAPL_EP_ATTR_LINK))
			return param.ep_attr.ep_provider_specific[i].value;
	return "";
}

static void establish(struct datfi_conn *conn, const DAT_CONNECTION_EVENT_DATA *data)
{
	const char *link = link_of(conn);
	size_t limit = datfi_settings.eager_limit;

	if (conn->state != DATFI_CONNECTING)
		return;
	if (!conn->was_accepted &&
	    !datfi_welcome_parse(data->private_data, (size_t)data->private_data_size,
				 &conn->terms)) {
		datfi_conn_fail(conn, FI_ECONNREFUSED);
		return;
	}
	conn->peer->is_local = !strcmp(link, "shm");
	if (!limit)
		limit = conn->peer->is_local ? SHM_EAGER_LIMIT : DATFI_LARGEST_EAGER;
	conn->eager_limit =
		datfi_min(limit, datfi_min(conn->terms.payload, conn->ep->domain->terms.payload));
	conn->state = DATFI_CONNECTED;
	if (conn->channel == DATFI_RMA)
		conn->peer->rma_error = 0;
	snprintf(conn->link_name, sizeof(conn->link_name), "%s", link);
	datfi_inform(FI_LOG_EP_CTRL, "connected to %s for %s over %s\n",
		     DATFI_NAME_TEXT(&conn->peer->name),
		     conn->channel == DATFI_RMA ? "RMA" : "messages", link);
	datfi_conn_pump(conn);
}

/* The peer's own request is normally here by now. If it is not, ours is tried again. */
static bool dial_again_if_crossed(struct datfi_conn *conn, const DAT_CONNECTION_EVENT_DATA *data)
{
	struct datfi_domain *domain = conn->ep->domain;
	bool is_dialling;

	if (conn->state != DATFI_CONNECTING || data->private_data_size < 1 ||
	    *(const uint8_t *)data->private_data != DATFI_CROSSED)
		return false;
	pthread_mutex_lock(&domain->connect_lock);
	is_dialling = !dat_ep_reset(conn->handle) && !dial(conn);
	pthread_mutex_unlock(&domain->connect_lock);
	return is_dialling;
}

static int error_of_event(DAT_EVENT_NUMBER number)
{
	switch (number) {
	case DAT_CONNECTION_EVENT_PEER_REJECTED:
	case DAT_CONNECTION_EVENT_NON_PEER_REJECTED:
		return FI_ECONNREFUSED;
	case DAT_CONNECTION_EVENT_TIMED_OUT:
		return FI_ETIMEDOUT;
	case DAT_CONNECTION_EVENT_UNREACHABLE:
		return FI_EHOSTUNREACH;
	default:
		return FI_ECONNRESET;
	}
}

static bool can_hear_from(const struct datfi_peer *peer)
{
	const struct datfi_conn *conn;

	LIST_FOREACH (conn, &peer->all_conns, link)
		if (conn->channel == DATFI_MESSAGES && conn->state != DATFI_ENDED &&
		    (conn->was_accepted || conn->is_shared))
			return true;
	return false;
}

/*
 * The next RMA operation connects anew. Messages may have been lost, so their connection is never
 * replaced; and it is kept, as unexpected messages refer to it.
 */
static void lose(struct datfi_conn *conn, int error)
{
	struct datfi_peer *peer = conn->peer;
	struct datfi_ep *ep = conn->ep;

	if (conn->error)
		error = conn->error;
	/* A refusal does not show a death: the peer may have closed before it was first dialled. */
	if (conn->channel == DATFI_MESSAGES && error == FI_ECONNREFUSED)
		peer->said_goodbye = true;
	if (!peer->said_goodbye && (conn->channel == DATFI_MESSAGES || peer->pending[DATFI_RMA]))
		datfi_warn(FI_LOG_EP_CTRL, "lost the connection to %s: %s\n",
			   DATFI_NAME_TEXT(&peer->name), fi_strerror(error));
	pthread_mutex_lock(&ep->domain->connect_lock);
	if (peer->dialled[conn->channel] == conn->handle)
		peer->dialled[conn->channel] = DAT_HANDLE_NULL;
	pthread_mutex_unlock(&ep->domain->connect_lock);
	if (conn->channel == DATFI_RMA) {
		if (!conn->was_accepted && conn->state == DATFI_CONNECTING)
			peer->rma_error = error;
		if (peer->conns[DATFI_RMA] == conn)
			peer->conns[DATFI_RMA] = NULL;
		free_conn(conn, error);
		return;
	}
	peer->error = error;
	datfi_conn_end(conn, error);
	peer->is_silent = !can_hear_from(peer);
	if (peer->is_silent && !peer->said_goodbye)
		datfi_fail_receives_from(ep, peer);
}

void datfi_connection_event(struct datfi_conn *conn, const DAT_EVENT *event)
{
	const DAT_CONNECTION_EVENT_DATA *data = &event->event_data.connect_event_data;

	if (event->event_number == DAT_CONNECTION_EVENT_ESTABLISHED)
		establish(conn, data);
	else if (event->event_number != DAT_CONNECTION_EVENT_PEER_REJECTED ||
		 !dial_again_if_crossed(conn, data))
		lose(conn, error_of_event(event->event_number));
}

void datfi_peers_free(struct datfi_ep *ep)
{
	for (struct datfi_peer *peer = LIST_FIRST(&ep->all_peers), *next; peer; peer = next) {
		struct datfi_conn *conn;

		next = LIST_NEXT(peer, link);
		peer->error = FI_ECANCELED;
		LIST_FOREACH (conn, &peer->all_conns, link)
			datfi_conn_end(conn, FI_ECANCELED);
		for (conn = LIST_FIRST(&peer->all_conns); conn;) {
			struct datfi_conn *ended = conn;

			conn = LIST_NEXT(conn, link);
			free(ended);
		}
		free(peer);
	}
	datfi_map_free(&ep->peers_by_name);
	free(ep->peers);
}
