/* SPDX-License-Identifier: BSD-2-Clause */
/* The connection manager's IDs: finding them, repeating their messages, and their end. */
#include <stdlib.h>

#include "dapl/soft/roce/cm.h"

#define FIRST_WAIT_NS (10 * DAPL_NS_PER_MS)
/* Linux forgets a SIDR_REQ once it has answered, and would take an early repeat for a new one. */
#define FIRST_SIDR_WAIT_NS (250 * DAPL_NS_PER_MS)
/* A peer that answers no MTU probe in this time gets a REQ with the route's MTU. */
#define PROBE_WAIT_NS (200 * DAPL_NS_PER_MS)
#define LONGEST_WAIT_NS DAPL_NS_PER_S
/* Linux repeats a request after about 6 s. Once it has been answered, only late copies can come. */
#define ANSWER_LIFE_NS (10 * DAPL_NS_PER_S)
#define FINISHED_LIFE_NS (2 * DAPL_NS_PER_S)
#define MOST_FINISHED 1024
/* InfiniBand's time-outs are this times a power of two. */
#define TIMEOUT_UNIT_NS UINT64_C(4096)

static struct roce_id_bucket *local_bucket(struct roce_host *host, uint32_t local_id)
{
	return &host->ids_by_local[local_id % ROCE_ID_BUCKETS];
}

static struct roce_id_bucket *remote_bucket(struct roce_host *host, uint32_t remote_id)
{
	return &host->ids_by_remote[roce_hash_id(remote_id) % ROCE_ID_BUCKETS];
}

/* With no peer, any address will do. */
struct roce_id *roce_id_find_local(struct roce_host *host, const union dapl_address *peer,
				   uint32_t local_id)
{
	struct roce_id *id;

	LIST_FOREACH (id, local_bucket(host, local_id), by_local)
		if (id->local_id == local_id && (!peer || dapl_address_same_host(&id->peer, peer)))
			break;
	return id;
}

/* Only a requester that has had no reply can give up without naming our ID. */
static bool is_withdrawn_by(const struct roce_id *id, const struct roce_mad *mad)
{
	return mad->kind == ROCE_REJ &&
	       (id->state == ROCE_ID_REQUESTED || roce_id_repeats_reply(id));
}

/* A request names only its sender's ID, which may be reused, so its transaction must match too. */
struct roce_id *roce_id_find(struct roce_host *host, const union dapl_address *peer,
			     const struct roce_mad *mad)
{
	struct roce_id *id;

	if (mad->remote_id) {
		id = roce_id_find_local(host, peer, mad->remote_id);
		return id && (id->state == ROCE_ID_REQUESTING || id->remote_id == mad->local_id)
			       ? id
			       : NULL;
	}
	LIST_FOREACH (id, remote_bucket(host, mad->local_id), by_remote)
		if (id->remote_id == mad->local_id && dapl_address_same_host(&id->peer, peer) &&
		    (roce_mad_is_request(mad) ? id->transaction == mad->transaction
					      : is_withdrawn_by(id, mad)))
			break;
	return id;
}

static void start_timer(struct roce_id *id, uint64_t delay_ns)
{
	dapl_timer_start(&id->host->ia->reactor, &id->timer, delay_ns);
}

/* Stops the timer, unless the new state goes on repeating the message of the old one. */
static void set_state(struct roce_id *id, enum roce_id_state state)
{
	id->host->disconnecting_count -= roce_id_is_disconnecting(id);
	id->state = state;
	id->host->disconnecting_count += roce_id_is_disconnecting(id);
	if (state != ROCE_ID_LEAVING)
		dapl_timer_stop(&id->host->ia->reactor, &id->timer);
}

static void destroy(struct roce_id *id)
{
	set_state(id, ROCE_ID_FINISHED);
	LIST_REMOVE(id, by_local);
	if (!id->active)
		LIST_REMOVE(id, by_remote);
	id->host->finished_count -= !dapl_list_empty(&id->finished_link);
	dapl_list_remove(&id->finished_link);
	free(id);
}

/* A request may be waiting for ARP, so the limits of address resolution apply to it too. */
static uint64_t patience_ns(const struct roce_id *id)
{
	const struct dapl_ia *ia = id->host->ia;
	const uint32_t *settings = ia->settings;
	uint64_t cm_ns = (TIMEOUT_UNIT_NS << settings[DAPL_SET_MAX_CM_RESPONSE_TIME]) *
			 (settings[DAPL_SET_MAX_CM_RETRIES] + 1);
	uint64_t attempts = settings[DAPL_SET_CM_ARP_RETRY_COUNT] + 1;
	uint64_t attempt_ns = dapl_setting_ns(ia, DAPL_SET_CM_ARP_TIMEOUT_MS);

	if (id->state != ROCE_ID_REQUESTING)
		return dapl_min(cm_ns, dapl_setting_ns(ia, DAPL_SET_SOFT_PEER_TIMEOUT_MS));
	return attempt_ns > cm_ns / attempts ? cm_ns : attempt_ns * attempts;
}

static void time_out(struct roce_id *id)
{
	if (!id->path || !id->path->peer_is_stopped)
		id->silent_ns += id->wait_ns;
	if (id->silent_ns >= patience_ns(id)) {
		roce_cm_undeliverable(id, ETIMEDOUT);
		return;
	}
	id->wait_ns = dapl_min(2 * id->wait_ns, dapl_min(LONGEST_WAIT_NS, patience_ns(id) / 4));
	id->copies = id->awaits_copies ? 1 : id->copies + 1;
	id->awaits_copies = false;
	roce_id_repeat(id);
	start_timer(id, id->wait_ns);
}

static void on_timer(struct dapl_timer *timer)
{
	struct roce_id *id = container_of(timer, struct roce_id, timer);
	struct dapl_ia *ia = id->host->ia;

	dapl_ia_unlock(ia);
	roce_cm_note_first_packet(id);
	if (id->state == ROCE_ID_FINISHED)
		destroy(id);
	else if (id->is_probing)
		roce_cm_request(id, ROCE_MAX_MTU);
	else if (id->state != ROCE_ID_ESTABLISHED)
		time_out(id);
	dapl_ia_lock(ia);
}

struct roce_id *roce_id_create(struct soft_conn *conn, const union dapl_address *peer,
			       const struct roce_mad *request)
{
	struct roce_host *host = roce_host_of(conn->engine);
	uint32_t random[2], local_id;
	struct roce_id *id;

	do {
		if (!dapl_random_bytes(random, sizeof(random)))
			return NULL;
		local_id = host->port.slot << ROCE_ID_SLOT_SHIFT | random[0] >> ROCE_MOST_SLOT_BITS;
	} while (roce_id_find_local(host, NULL, local_id));
	id = malloc(sizeof(*id));
	if (!id)
		return NULL;
	*id = (struct roce_id){ .host = host,
				.active = !request,
				.local_id = local_id,
				.transaction = (uint64_t)random[1] << 32 | local_id,
				.peer = *peer,
				.conn = conn,
				.state = request ? ROCE_ID_REQUESTED : ROCE_ID_FINISHED,
				.timer.expired = on_timer };
	dapl_list_init(&id->finished_link);
	LIST_INSERT_HEAD(local_bucket(host, local_id), id, by_local);
	if (request) {
		id->terms = *request;
		id->datagram = request->kind == ROCE_SIDR_REQ;
		id->remote_id = request->local_id;
		id->transaction = request->transaction;
		dapl_address_set_port(&id->peer, dapl_address_port(&request->source));
		LIST_INSERT_HEAD(remote_bucket(host, id->remote_id), id, by_remote);
	}
	soft_conn_lock(conn);
	conn->wire = id;
	soft_conn_unlock(conn);
	return id;
}

void roce_id_repeat(const struct roce_id *id)
{
	roce_send_mad_bytes(id->host, &id->peer, id->sent, ROCE_MAD_SIZE);
}

/*
 * Any connection manager answers a DREQ for a connection that it does not have, and echoes the
 * transaction ID. So DREQs go out padded to each MTU, largest first and with that MTU as their
 * transaction, and the first answer tells what the path carries. A peer of another make answers
 * only the last, which is not padded. By then a router's ICMP error has lowered the route's MTU.
 */
void roce_id_probe_mtu(struct roce_id *id)
{
	struct roce_mad probe = { .kind = ROCE_DREQ, .local_id = id->local_id };
	uint8_t bytes[ROCE_MAX_MTU] = { 0 };

	id->is_probing = true;
	set_state(id, ROCE_ID_REQUESTING);
	start_timer(id, PROBE_WAIT_NS);
	for (uint32_t mtu = id->request.mtu; mtu >= ROCE_ETHERNET_MTU; mtu /= 2) {
		probe.transaction = mtu;
		roce_mad_encode(&probe, bytes);
		roce_send_mad_bytes(id->host, &id->peer, bytes, mtu);
	}
	probe.transaction = ROCE_MAX_MTU;
	roce_send_mad(id->host, &id->peer, &probe);
}

void roce_id_send(struct roce_id *id, enum roce_id_state state, struct roce_mad *mad)
{
	mad->local_id = id->local_id;
	mad->remote_id = id->remote_id;
	/* A DREQ starts a transaction of its own. */
	mad->transaction = mad->kind == ROCE_DREQ ? ~(uint64_t)id->local_id : id->transaction;
	roce_mad_encode(mad, id->sent);
	id->sent_is_final = mad->kind == ROCE_REJ || mad->kind == ROCE_SIDR_REP;
	id->wait_ns = id->datagram ? FIRST_SIDR_WAIT_NS : FIRST_WAIT_NS;
	id->silent_ns = 0;
	id->copies = 1;
	id->awaits_copies = false;
	set_state(id, state);
	if (state != ROCE_ID_ESTABLISHED && state != ROCE_ID_FINISHED)
		start_timer(id, id->wait_ns);
	roce_id_repeat(id);
}

/*
 * The core retries a refused connect with a new ID. If a later copy of this request found the
 * listener meanwhile, the peer would get two requests. So the later copies get a round trip, which
 * is less than two waits, and if that settles nothing a single further copy decides.
 */
bool roce_id_take_refusal(struct roce_id *id)
{
	if (id->copies <= 1)
		return true;
	id->copies--;
	id->awaits_copies = true;
	start_timer(id, 2 * id->wait_ns);
	return false;
}

static void retire(struct roce_id *id)
{
	struct roce_host *host = id->host;

	if (id->active) {
		destroy(id);
		return;
	}
	if (host->finished_count == MOST_FINISHED)
		destroy(container_of(host->finished_ids.next, struct roce_id, finished_link));
	dapl_list_append(&host->finished_ids, &id->finished_link);
	host->finished_count++;
	start_timer(id, id->sent_is_final ? ANSWER_LIFE_NS : FINISHED_LIFE_NS);
}

void roce_id_enter(struct roce_id *id, enum roce_id_state state)
{
	if (id->state == state)
		return;
	set_state(id, state);
	if (state == ROCE_ID_FINISHED && !id->conn)
		retire(id);
}

void roce_id_release(struct soft_conn *conn)
{
	struct roce_id *id = conn->wire;

	soft_conn_lock(conn);
	roce_cm_disconnect(conn);
	conn->wire = NULL;
	soft_conn_unlock(conn);
	roce_qp_destroy(id->qp);
	roce_path_put(id->path);
	id->qp = NULL;
	id->path = NULL;
	id->conn = NULL;
	if (id->state == ROCE_ID_FINISHED)
		retire(id);
}

void roce_id_destroy_all(struct roce_host *host)
{
	for (size_t i = 0; i < ROCE_ID_BUCKETS; i++)
		for (struct roce_id *id = LIST_FIRST(&host->ids_by_local[i]), *next; id;
		     id = next) {
			next = LIST_NEXT(id, by_local);
			destroy(id);
		}
}
