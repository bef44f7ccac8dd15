/* SPDX-License-Identifier: BSD-2-Clause */
/* The search for a link to a peer: each in order, and all again while nobody listens. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/soft/core/progress.h"
#include "dapl/util/retry.h"

#define MOST_EVICTIONS 100
#define SILENCE_CHECKS_PER_TIMEOUT 16
/* Address resolution fails after three seconds, unless the attempt joins one that is under way. */
#define FASTER_THAN_ARP_NS (2 * DAPL_NS_PER_S)
#define FAST_REPORTS_OF_A_FIREWALL 2

/* Control lock. */
struct soft_dial {
	struct soft_conn *conn;
	struct dapl_timer timer; /* the end of an attempt or of a pause, or a check for silence */
	struct dapl_retry retry;
	uint64_t start_ns, attempt_ns;
	uint32_t address_tries, route_tries, evictions, fast_reports;
	bool found_no_local_listener, awaits_reply;
	/* The address that the caller gave, and then others that may be meant by it. */
	union dapl_address addresses[DAPL_MAX_ALIASES + 1];
	size_t address_count, address_index;
};

static void start_timer(struct soft_conn *conn, uint64_t delay_ns)
{
	dapl_timer_start(&conn->engine->ia->reactor, &conn->dial->timer, delay_ns);
}

static void set_awaits_reply(struct soft_conn *conn, bool awaits_reply)
{
	conn->dial->awaits_reply = awaits_reply;
	conn->dat->awaited = awaits_reply ? "the reply to the connection request"
					  : "the peer's host to take the connection";
}

void soft_dial_reached(struct soft_conn *conn)
{
	struct dapl_ia *ia = conn->engine->ia;

	set_awaits_reply(conn, true);
	if (conn->link->is_silent)
		start_timer(conn, dapl_setting_ns(ia, DAPL_SET_SOFT_PEER_TIMEOUT_MS) /
					  SILENCE_CHECKS_PER_TIMEOUT);
	else
		dapl_timer_stop(&ia->reactor, &conn->dial->timer);
}

void soft_dial_finish(struct soft_conn *conn)
{
	if (!conn->dial)
		return;
	dapl_timer_stop(&conn->engine->ia->reactor, &conn->dial->timer);
	free(conn->dial);
	conn->dial = NULL;
}

void soft_dial_rejected(struct soft_conn *conn, const void *private_data, size_t size)
{
	soft_conn_lock(conn);
	dapl_conn_rejected(conn->dat, private_data, size);
	soft_conn_unlock(conn);
	soft_conn_release(conn);
	soft_dial_finish(conn);
}

void soft_dial_give_up(struct soft_conn *conn, DAT_EVENT_NUMBER why, const char *format, ...)
{
	char cause[DAPL_CAUSE_SIZE];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	dapl_log(DAPL_LOG_WARN, "cannot connect to %s: %s", DAPL_ADDRESS_TEXT(&conn->dat->peer),
		 cause);
	soft_conn_release(conn);
	soft_dial_finish(conn);
	soft_conn_lock(conn);
	dapl_conn_ended(conn->dat, why);
	soft_conn_unlock(conn);
}

static void pause_before_retry(struct soft_conn *conn)
{
	start_timer(conn, dapl_retry_pause_ns(&conn->dial->retry));
}

static int dial_link(struct soft_conn *conn, enum soft_reach reach)
{
	int error;

	conn->link = conn->engine->links[reach];
	error = soft_join_lane(conn);
	if (!error)
		error = conn->link->dial(conn);
	if (error)
		soft_conn_release(conn);
	return error;
}

static int dial_network(struct soft_conn *conn)
{
	set_awaits_reply(conn, false);
	conn->dial->attempt_ns = dapl_now_ns();
	start_timer(conn, dapl_setting_ns(conn->engine->ia, DAPL_SET_CM_ARP_TIMEOUT_MS));
	return dial_link(conn, SOFT_NETWORK);
}

/* The setting of the verbs providers applies here too, unless the software one has been changed. */
static uint64_t refusal_patience_ns(const struct dapl_ia *ia)
{
	const enum dapl_setting_id own = DAPL_SET_SOFT_CONNECT_RETRY_MS;

	return dapl_setting_ns(ia, ia->settings[own] == dapl_setting_table[own].preset
					   ? DAPL_SET_CM_CONNECT_RETRY_MS
					   : own);
}

/* Tries each alias of the peer's address in turn, and pauses only after the last. */
static void retry_refused(struct soft_conn *conn)
{
	struct soft_dial *dial = conn->dial;
	uint64_t pause_ns = 0;

	dial->address_index = (dial->address_index + 1) % dial->address_count;
	soft_conn_lock(conn);
	conn->dat->peer = dial->addresses[dial->address_index];
	soft_conn_unlock(conn);
	if (!dial->address_index)
		pause_ns = dapl_retry_refused(&dial->retry, refusal_patience_ns(conn->engine->ia));
	if (dial->address_index || pause_ns)
		start_timer(conn, pause_ns);
	else
		soft_dial_give_up(conn, DAT_CONNECTION_EVENT_NON_PEER_REJECTED,
				  "nothing listens there: %s", dapl_errno_text(ECONNREFUSED));
}

static void retry_unrouted(struct soft_conn *conn, int error)
{
	if (conn->dial->route_tries++ < conn->engine->ia->settings[DAPL_SET_CM_ROUTE_RETRY_COUNT])
		pause_before_retry(conn);
	else
		soft_dial_give_up(conn, DAT_CONNECTION_EVENT_UNREACHABLE,
				  "route resolution failed (DAPL_CM_ROUTE_RETRY_COUNT): %s",
				  dapl_errno_text(error));
}

static void retry_unreachable(struct soft_conn *conn, int error)
{
	const uint32_t *settings = conn->engine->ia->settings;
	struct soft_dial *dial = conn->dial;
	bool was_fast = error == SOFT_REPORTED_UNREACHABLE &&
			dapl_now_ns() - dial->attempt_ns < FASTER_THAN_ARP_NS;

	dial->fast_reports = was_fast ? dial->fast_reports + 1 : 0;
	if (dial->awaits_reply)
		soft_dial_give_up(conn, DAT_CONNECTION_EVENT_UNREACHABLE,
				  "while waiting for the reply to the connection request, the host "
				  "was silent for %u ms (DAPL_SOFT_PEER_TIMEOUT_MS)",
				  settings[DAPL_SET_SOFT_PEER_TIMEOUT_MS]);
	else if (dial->fast_reports == FAST_REPORTS_OF_A_FIREWALL)
		soft_dial_give_up(conn, DAT_CONNECTION_EVENT_UNREACHABLE,
				  "a firewall or a router rejected the connection (by ICMP)");
	else if (dial->address_tries++ < settings[DAPL_SET_CM_ARP_RETRY_COUNT])
		pause_before_retry(conn);
	else if (error == ETIMEDOUT)
		soft_dial_give_up(conn, DAT_CONNECTION_EVENT_UNREACHABLE,
				  "no answer to %u attempts (DAPL_CM_ARP_RETRY_COUNT): "
				  "the host is down, or a firewall drops them",
				  dial->address_tries);
	else
		soft_dial_give_up(conn, DAT_CONNECTION_EVENT_UNREACHABLE,
				  "address resolution failed (DAPL_CM_ARP_RETRY_COUNT): %s",
				  dapl_errno_text(EHOSTUNREACH));
}

static void network_failed(struct soft_conn *conn, int error)
{
	switch (error) {
	case SOFT_DIAL_AGAIN:
		start_timer(conn, 0);
		break;
	case ECONNREFUSED:
		retry_refused(conn);
		break;
	case ENETUNREACH:
	case ENETDOWN:
	case EINVAL: /* a blackhole route */
	case EACCES:
	case EPERM:
		retry_unrouted(conn, error);
		break;
	case SOFT_REPORTED_UNREACHABLE:
	case EHOSTUNREACH:
	case EHOSTDOWN:
	case ETIMEDOUT:
		retry_unreachable(conn, error);
		break;
	default:
		soft_dial_give_up(conn, DAT_CONNECTION_EVENT_NON_PEER_REJECTED,
				  "the handshake failed: %s", dapl_errno_text(error));
	}
}

void soft_explain_fallback(char fallback[SOFT_FALLBACK_SIZE], const struct soft_link *link,
			   const char *reason)
{
	(void)snprintf(fallback, SOFT_FALLBACK_SIZE, "no %.15s: %.80s", link->title, reason);
}

/* Returns the error of the network's link, if that is tried instead and fails at once. */
static int local_failed(struct soft_conn *conn, int error)
{
	uint64_t patience_ns = dapl_setting_ns(conn->engine->ia, DAPL_SET_SOFT_HANDSHAKE_MS);

	/* The listener's backlog is full, and a Unix socket does not wait for room. */
	if (error == EAGAIN && dapl_now_ns() - conn->dial->start_ns < patience_ns) {
		pause_before_retry(conn);
		return 0;
	}
	conn->dial->found_no_local_listener = error == ECONNREFUSED;
	soft_explain_fallback(conn->fallback, conn->link, conn->link->explain(error));
	return dial_network(conn);
}

static int attempt(struct soft_conn *conn)
{
	int error;

	set_awaits_reply(conn, false);
	memcpy(conn->fallback, conn->engine->fallback, sizeof(conn->fallback));
	if (!conn->engine->links[SOFT_LOCAL])
		return dial_network(conn);
	error = dial_link(conn, SOFT_LOCAL);
	return error ? local_failed(conn, error) : 0;
}

/*
 * A listener with too many handshakes drops those that are slow to send their request. Its consumer
 * has seen nothing of such a connection, so it is safe to try again.
 */
static bool retry_evicted(struct soft_conn *conn)
{
	struct soft_dial *dial = conn->dial;

	if (dapl_now_ns() - dial->start_ns < SOFT_EVICTION_AGE_NS ||
	    dial->evictions++ == MOST_EVICTIONS)
		return false;
	pause_before_retry(conn);
	return true;
}

void soft_dial_failed(struct soft_conn *conn, int error)
{
	soft_conn_release(conn);
	if (error == SOFT_DROPPED && retry_evicted(conn))
		return;
	if (error == SOFT_DROPPED)
		error = ECONNRESET;
	if (soft_reach_of(conn->link) == SOFT_LOCAL)
		error = local_failed(conn, error);
	if (error)
		network_failed(conn, error);
}

bool soft_dial_missed_listener(const struct soft_conn *conn)
{
	return conn->dial->found_no_local_listener &&
	       conn->engine->links[SOFT_LOCAL]->has_listener(&conn->dat->peer);
}

static void on_timer(struct dapl_timer *timer)
{
	struct soft_conn *conn = container_of(timer, struct soft_dial, timer)->conn;
	struct dapl_ia *ia = conn->engine->ia;
	int error;

	dapl_ia_unlock(ia);
	if (conn->wire && conn->dial->awaits_reply && !conn->link->is_silent(conn))
		soft_dial_reached(conn);
	else if (conn->wire)
		soft_dial_failed(conn, ETIMEDOUT);
	else if ((error = attempt(conn)))
		network_failed(conn, error);
	dapl_ia_lock(ia);
}

static void set_impl(struct dapl_conn *dat, struct soft_conn *conn)
{
	dapl_group_lock(dat->object.group);
	dat->impl = conn;
	dapl_group_unlock(dat->object.group);
}

/* Gives up if the IA is on loopback and the peer is not on this host. */
static bool is_out_of_reach(struct soft_conn *conn)
{
	const union dapl_address *peer = &conn->dat->peer;
	char netdev[IF_NAMESIZE];

	if (!dapl_address_is_loopback(&conn->engine->ia->address) || dapl_address_is_local(peer))
		return false;
	if (dapl_address_route_netdev(peer, netdev))
		soft_dial_give_up(conn, DAT_CONNECTION_EVENT_UNREACHABLE,
				  "this IA is on loopback, which cannot reach another host; "
				  "%s-%s can",
				  *conn->link->selector ? conn->link->selector : "soft", netdev);
	else
		soft_dial_give_up(conn, DAT_CONNECTION_EVENT_UNREACHABLE,
				  "this IA is on loopback, which cannot reach another host, "
				  "and no interface has a route to it");
	return true;
}

DAT_RETURN soft_connect(struct dapl_conn *dat)
{
	struct soft_conn *conn = soft_conn_create(soft_engine_of(dat->object.ia));
	struct soft_dial *dial = conn ? malloc(sizeof(*dial)) : NULL;
	int error = ENOMEM;

	if (dial) {
		*dial = (struct soft_dial){ .conn = conn,
					    .timer.expired = on_timer,
					    .start_ns = dapl_now_ns(),
					    .addresses = { dat->peer } };
		dial->address_count = 1 + dapl_address_aliases(&dat->peer, &dat->object.ia->address,
							       dial->addresses + 1);
		conn->dat = dat;
		conn->dial = dial;
		conn->link = conn->engine->links[SOFT_NETWORK];
		set_impl(dat, conn);
		error = is_out_of_reach(conn) ? 0 : attempt(conn);
	}
	if (!error)
		return DAT_SUCCESS;
	/* A shortage on this side is the call's failure. What lies with the peer is an event. */
	if (dial && error != EADDRNOTAVAIL &&
	    DAT_GET_TYPE(dapl_return_of_errno(error)) != DAT_INSUFFICIENT_RESOURCES) {
		network_failed(conn, error);
		return DAT_SUCCESS;
	}
	dapl_log(DAPL_LOG_ERROR, "cannot connect to %s: %s", DAPL_ADDRESS_TEXT(&dat->peer),
		 error == EADDRNOTAVAIL ? "no local port is free, or the IA's address is gone"
					: dapl_errno_text(error));
	set_impl(dat, NULL);
	if (conn) {
		soft_dial_finish(conn);
		soft_conn_destroy(conn);
	}
	return dapl_return_of_errno(error == EADDRNOTAVAIL ? EMFILE : error);
}
