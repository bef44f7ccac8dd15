/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Making, replacing and freeing the connection to a peer.
 *
 * A connection that ends without a goodbye is dialled again, by both sides. If the peer answers,
 * the session goes on where it stopped; if not, the peer is dead. When two endpoints dial each
 * other at once, the one with the greater name refuses the other's request.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "libfabric/post.h"

#define READS_IN_FLIGHT 16
/* Above this a rendezvous is quicker on shared memory, where it saves two copies. */
#define SHM_EAGER_LIMIT (8 << 10)
/* How long either side may lack the memory or descriptors for a connection before it fails. */
#define SHORTAGE_US 1000000
/* A peer on this host that is running ends a copy within this time. */
#define COPY_US 2000
/* A listener with no descriptor left could not even refuse, and its callers would wait for ever. */
#define SPARE_DESCRIPTORS 16

/* A window of packets, a DATFI_CREDIT for each of ours, and some slack for the one being read. */
static size_t own_receive_count(const struct datfi_domain *domain)
{
	return 2 * domain->terms.window + 2;
}

static int post_own_receives(struct datfi_peer *peer)
{
	struct datfi_connection *connection = &peer->connection;
	const struct datfi_domain *domain = peer->ep->domain;
	int result = 0;

	connection->receives =
		datfi_slab_create(domain, datfi_largest_packet(domain), own_receive_count(domain));
	if (!connection->receives)
		return -FI_ENOMEM;
	for (size_t i = 0; i < connection->receives->count && !result; i++)
		result = datfi_post_receive(domain, connection->handle,
					    datfi_slab_buffer(connection->receives, i));
	return result;
}

/* A new descriptor has the lowest free number, so that shows how many can be left at most. */
static bool has_spare_descriptors(const struct datfi_domain *domain)
{
	int lowest = fcntl(domain->thread.timer_fd, F_DUPFD_CLOEXEC, 0);
	struct rlimit limit;

	if (lowest < 0)
		return false;
	close(lowest);
	return getrlimit(RLIMIT_NOFILE, &limit) ||
	       (rlim_t)lowest + SPARE_DESCRIPTORS < limit.rlim_cur;
}

static struct datfi_key key_of_handle(DAT_EP_HANDLE handle)
{
	return (struct datfi_key){ .second = (uintptr_t)handle };
}

static int create_connection(struct datfi_peer *peer, enum datfi_connection_state state)
{
	struct datfi_connection *connection = &peer->connection;
	struct datfi_domain *domain = peer->ep->domain;
	const struct datfi_adapter *adapter = &domain->adapter;
	const DAT_EP_ATTR attr = {
		.max_message_size = (DAT_SEG_LENGTH)datfi_largest_packet(domain),
		.max_rdma_size = adapter->max_transfer,
		.max_recv_dtos = domain->srq ? 1 : (DAT_COUNT)own_receive_count(domain),
		.max_request_dtos = (DAT_COUNT)datfi_queue_depth(domain),
		.max_recv_iov = 1,
		.max_request_iov = 1,
		.max_rdma_read_in = (DAT_COUNT)datfi_min(READS_IN_FLIGHT, adapter->max_reads_in),
		.max_rdma_read_out = (DAT_COUNT)datfi_min(READS_IN_FLIGHT, adapter->max_reads_out),
	};
	DAT_EVD_HANDLE evd = domain->evd;
	DAT_RETURN result;

	datfi_assert_owner(&domain->lock);
	if (!has_spare_descriptors(domain))
		return -FI_EMFILE;
	result = domain->srq ? dat_ep_create_with_srq(domain->ia, domain->pz, evd, evd, evd,
						      domain->srq, &attr, &connection->handle)
			     : dat_ep_create(domain->ia, domain->pz, evd, evd, evd, &attr,
					     &connection->handle);
	if (result)
		return datfi_dat_failure("dat_ep_create", result);
	connection->state = state;
	datfi_map_add(&domain->connections, &connection->node, key_of_handle(connection->handle));
	return domain->srq ? 0 : post_own_receives(peer);
}

struct datfi_peer *datfi_peer_of_handle(struct datfi_domain *domain, DAT_EP_HANDLE handle)
{
	struct datfi_node *node = datfi_map_find(&domain->connections, key_of_handle(handle));

	domain->last_peer = node ? container_of(node, struct datfi_peer, connection.node) : NULL;
	return domain->last_peer;
}

static void log_posts(const struct datfi_peer *peer, const char *purpose, uint64_t count)
{
	if (count)
		datfi_inform(FI_LOG_EP_CTRL, "posted %llu DAT requests for %s over %s to %s\n",
			     (unsigned long long)count, purpose, peer->connection.link_name,
			     DATFI_NAME_TEXT(&peer->name));
}

static bool peer_is_copying(const struct datfi_peer *peer)
{
	return DAT_GET_TYPE(dat_dapl_ep_stop_copies(peer->connection.handle)) ==
	       DAT_TIMEOUT_EXPIRED;
}

/* DAT would wait for the peer's copy, and so stop the whole domain. False if it does not end soon.
 */
static bool stop_copies(struct datfi_peer *peer)
{
	struct datfi_connection *connection = &peer->connection;
	int64_t deadline_us = datfi_now_us() + COPY_US;

	while (!connection->is_stuck && peer_is_copying(peer))
		connection->is_stuck = datfi_now_us() >= deadline_us;
	if (!connection->is_stuck)
		return true;
	connection->state = DATFI_BREAKING;
	connection->drops_packets = true;
	datfi_defer(peer);
	return false;
}

bool datfi_connection_free(struct datfi_peer *peer)
{
	struct datfi_connection *connection = &peer->connection;
	struct datfi_domain *domain = peer->ep->domain;

	if (connection->state == DATFI_UNCONNECTED)
		return true;
	if (!stop_copies(peer))
		return false;
	log_posts(peer, "messages", connection->posts - connection->rma_posts);
	log_posts(peer, "RMA", connection->rma_posts);
	datfi_map_remove(&domain->connections, &connection->node);
	if (domain->last_peer == peer)
		domain->last_peer = NULL;
	datfi_revoke(dat_ep_free, connection->handle);
	datfi_slab_free(connection->receives);
	datfi_interrupt_transfers(peer);
	*connection = (struct datfi_connection){ .state = DATFI_UNCONNECTED };
	return true;
}

static DAT_RETURN disconnect_abruptly(DAT_EP_HANDLE handle)
{
	return dat_ep_disconnect(handle, DAT_CLOSE_ABRUPT_FLAG);
}

void datfi_connection_break(struct datfi_peer *peer)
{
	if (peer->connection.state == DATFI_BREAKING || !stop_copies(peer))
		return;
	peer->connection.state = DATFI_BREAKING;
	datfi_revoke(disconnect_abruptly, peer->connection.handle);
}

static void dial_later(struct datfi_peer *peer)
{
	datfi_connection_free(peer);
	peer->wants_connection = peer != peer->ep->loop_end;
	datfi_defer(peer);
}

/* libfabric's log is off by default, and an MPI library would only print an error number. */
static void name_ulimit(struct datfi_peer *peer, bool is_own_shortage)
{
	struct datfi_domain *domain = peer->ep->domain;

	if (!domain->has_named_ulimit)
		fprintf(stderr,
			"libfabric provider dat: cannot connect to %s: %s has no file descriptors "
			"left; each peer takes one, so raise ulimit -n\n",
			DATFI_NAME_TEXT(&peer->name), is_own_shortage ? "this process" : "it");
	domain->has_named_ulimit = true;
}

static void wait_out_shortage(struct datfi_peer *peer, int error, bool is_own_shortage)
{
	int64_t now = datfi_now_us();

	if (!peer->shortage_deadline_us)
		peer->shortage_deadline_us = now + SHORTAGE_US;
	if (now >= peer->shortage_deadline_us && error == FI_EMFILE)
		name_ulimit(peer, is_own_shortage);
	/* After a greeting either side may hold completed sends, which are never given up. */
	if (now < peer->shortage_deadline_us || peer->session.peer_number)
		dial_later(peer);
	else
		datfi_session_end(peer, peer->fate, error);
}

static int request_connection(struct datfi_peer *peer)
{
	const struct datfi_ep *ep = peer->ep;
	struct sockaddr_storage address = datfi_name_address(&peer->name, &ep->domain->adapter);
	struct datfi_hello hello = { datfi_session_greeting(peer), .caller = ep->name };
	uint8_t bytes[DATFI_HELLO_SIZE];
	DAT_RETURN result;

	memcpy(hello.secret, peer->name.secret, sizeof(hello.secret));
	datfi_hello_encode(bytes, &hello);
	/* A stopped peer may answer at any time. DAT itself notices a host that is down. */
	result = dat_ep_connect(peer->connection.handle, (DAT_IA_ADDRESS_PTR)&address,
				le16toh(peer->name.qualifier), DAT_TIMEOUT_INFINITE, sizeof(bytes),
				bytes, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
	return result ? datfi_dat_failure("dat_ep_connect", result) : 0;
}

void datfi_dial(struct datfi_peer *peer)
{
	int result = create_connection(peer, DATFI_DIALLING);

	peer->wants_connection = true;
	if (!result)
		result = request_connection(peer);
	if (result == -FI_ENOMEM || result == -FI_EMFILE)
		wait_out_shortage(peer, -result, true);
	else if (result)
		datfi_session_end(peer, DATFI_DEAD, -result);
}

void datfi_connect(struct datfi_peer *peer)
{
	if (peer->connection.state == DATFI_UNCONNECTED && !peer->wants_connection) {
		peer->error = 0;
		datfi_dial(peer);
	}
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

/* The caller may know of a break that has not reached us. A packet on the connection reveals it. */
static bool keeps_own_connection(struct datfi_peer *peer)
{
	enum datfi_connection_state state = peer->connection.state;

	if (state == DATFI_DIALLING)
		return memcmp(&peer->ep->name, &peer->name, sizeof(peer->name)) > 0;
	if (state == DATFI_CONNECTED) {
		peer->session.update_is_due = true;
		datfi_pump(peer);
	}
	return state != DATFI_UNCONNECTED;
}

/* These two return 0 if the request was accepted, or else a refusal. */
static uint8_t accept_from(struct datfi_peer *peer, DAT_CR_HANDLE request,
			   const struct datfi_greeting *callers)
{
	uint8_t bytes[DATFI_GREETING_SIZE];
	struct datfi_greeting own;
	int result;

	datfi_connection_free(peer);
	result = create_connection(peer, DATFI_ACCEPTING);
	if (result)
		return result == -FI_EMFILE ? DATFI_OUT_OF_DESCRIPTORS : DATFI_OUT_OF_MEMORY;
	if (!datfi_session_resume(peer, callers))
		return DATFI_TRY_AGAIN;
	own = datfi_session_greeting(peer);
	datfi_greeting_encode(bytes, &own);
	if (dat_cr_accept(request, peer->connection.handle, sizeof(bytes), bytes))
		return DATFI_OUT_OF_MEMORY;
	peer->error = 0;
	return 0;
}

static uint8_t answer(struct datfi_domain *domain, DAT_CR_HANDLE request)
{
	struct datfi_hello hello;
	struct datfi_peer *peer;
	struct datfi_ep *ep;
	DAT_CR_PARAM param;
	uint8_t refusal;

	if (dat_cr_query(request, DAT_CR_FIELD_ALL, &param) ||
	    !datfi_hello_parse(param.private_data, (size_t)param.private_data_size, &hello) ||
	    !(ep = endpoint_with_secret(domain, hello.secret))) {
		FI_WARN_SPARSE(&datfi_provider, FI_LOG_EP_CTRL,
			       "refused a caller that has the name of no open endpoint\n");
		return DATFI_UNKNOWN_ENDPOINT;
	}
	if (!ep->is_enabled)
		return DATFI_TRY_AGAIN;
	if (ep->is_closing && !datfi_peer_find(ep, &hello.caller))
		return DATFI_UNKNOWN_ENDPOINT;
	peer = datfi_peer_for_caller(ep, &hello.caller);
	if (!peer)
		return DATFI_OUT_OF_MEMORY;
	if (peer->fate == DATFI_CLOSED)
		return DATFI_UNKNOWN_ENDPOINT;
	if (keeps_own_connection(peer))
		return DATFI_TRY_AGAIN;
	refusal = accept_from(peer, request, &hello.greeting);
	if (refusal) {
		datfi_connection_free(peer);
		datfi_defer(peer);
	}
	return refusal;
}

void datfi_connection_request(struct datfi_domain *domain, DAT_CR_HANDLE request)
{
	uint8_t refusal = answer(domain, request);

	if (refusal)
		dat_cr_reject(request, sizeof(refusal), &refusal);
}

static const char *link_of(DAT_EP_HANDLE handle)
{
	DAT_EP_PARAM param;

	if (dat_ep_query(handle, DAT_EP_FIELD_ALL, &param))
		return "";
	for (DAT_COUNT i = 0; i < param.ep_attr.ep_provider_specific_count; i++)
		if (!strcmp(param.ep_attr.ep_provider_specific[i].name, DAT_DAPL_EP_ATTR_LINK))
			return param.ep_attr.ep_provider_specific[i].value;
	return "";
}

static void start_posting(struct datfi_peer *peer)
{
	struct datfi_connection *connection = &peer->connection;
	size_t limit = peer->ep->domain->settings[DATFI_SET_EAGER_LIMIT];

	snprintf(connection->link_name, sizeof(connection->link_name), "%s",
		 link_of(connection->handle));
	peer->is_local = !strcmp(connection->link_name, "shm");
	if (!limit)
		limit = peer->is_local ? SHM_EAGER_LIMIT : DATFI_LARGEST_EAGER;
	peer->eager_limit = datfi_min(limit, peer->terms.payload);
	if (peer->fate != DATFI_CLOSED)
		peer->fate = DATFI_PRESUMED_ALIVE;
	peer->shortage_deadline_us = 0;
	peer->session.has_started = true;
	/* The accepting side waits for a packet, and may have missed the end of a congestion. */
	peer->session.update_is_due = connection->state == DATFI_DIALLING || peer->ended_sessions ||
				      peer->session.credits_taken;
	connection->state = DATFI_CONNECTED;
	datfi_inform(FI_LOG_EP_CTRL, "connected to %s over %s\n", DATFI_NAME_TEXT(&peer->name),
		     connection->link_name);
	datfi_post_packets_again(peer);
	datfi_pump(peer);
}

void datfi_connection_try_start(struct datfi_peer *peer)
{
	const struct datfi_connection *connection = &peer->connection;

	if (connection->state == DATFI_ACCEPTING && connection->is_established &&
	    connection->has_received)
		start_posting(peer);
}

static void establish(struct datfi_peer *peer, const DAT_CONNECTION_EVENT_DATA *data)
{
	struct datfi_greeting greeting;

	peer->connection.is_established = true;
	if (peer->connection.state != DATFI_DIALLING)
		datfi_connection_try_start(peer);
	else if (datfi_greeting_parse(data->private_data, (size_t)data->private_data_size,
				      &greeting) &&
		 datfi_session_resume(peer, &greeting))
		start_posting(peer);
	else
		datfi_session_end(peer, DATFI_DEAD, FI_EIO);
}

/* Only a peer that we have had a session with is known not to have closed in good order. */
static void take_refusal(struct datfi_peer *peer, uint8_t refusal)
{
	if (refusal == DATFI_TRY_AGAIN)
		dial_later(peer);
	else if (refusal == DATFI_OUT_OF_MEMORY || refusal == DATFI_OUT_OF_DESCRIPTORS)
		wait_out_shortage(peer, refusal == DATFI_OUT_OF_MEMORY ? FI_ENOMEM : FI_EMFILE,
				  false);
	else if (peer->session.has_started)
		datfi_session_end(peer, DATFI_DEAD, FI_ECONNRESET);
	else
		datfi_session_end(peer, peer->fate == DATFI_DEAD ? DATFI_DEAD : DATFI_ABSENT,
				  FI_ECONNREFUSED);
}

static void replace_connection(struct datfi_peer *peer)
{
	if (peer->fate == DATFI_CLOSED) {
		datfi_session_end(peer, DATFI_CLOSED, FI_ECONNRESET);
	} else if (peer->connection.drops_packets || peer == peer->ep->loop_end) {
		dial_later(peer);
	} else if (datfi_connection_free(peer)) {
		datfi_dial(peer);
	}
}

void datfi_connection_retry_free(struct datfi_peer *peer)
{
	peer->connection.is_stuck = peer_is_copying(peer);
	if (peer->connection.is_stuck)
		datfi_defer(peer);
	else if (peer->pending_error)
		datfi_session_end(peer, peer->pending_fate, peer->pending_error);
	else
		replace_connection(peer);
}

void datfi_connection_event(struct datfi_peer *peer, const DAT_EVENT *event)
{
	const DAT_CONNECTION_EVENT_DATA *data = &event->event_data.connect_event_data;

	if (peer->connection.is_stuck)
		return;
	switch (event->event_number) {
	case DAT_CONNECTION_EVENT_ESTABLISHED:
		establish(peer, data);
		break;
	case DAT_CONNECTION_EVENT_PEER_REJECTED:
	case DAT_CONNECTION_EVENT_NON_PEER_REJECTED:
		take_refusal(peer, data->private_data_size ? *(const uint8_t *)data->private_data
							   : DATFI_UNKNOWN_ENDPOINT);
		break;
	case DAT_CONNECTION_EVENT_TIMED_OUT:
		datfi_session_end(peer, DATFI_DEAD, FI_ETIMEDOUT);
		break;
	case DAT_CONNECTION_EVENT_UNREACHABLE:
		datfi_session_end(peer, DATFI_DEAD, FI_EHOSTUNREACH);
		break;
	default:
		replace_connection(peer);
	}
}
