/* SPDX-License-Identifier: BSD-2-Clause */
/* A service point, which listens on every link of its IA at once. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "dapl/soft/core/engine.h"

#define MAX_HANDSHAKES 1024

static struct soft_acceptor *acceptor_of(struct dapl_listener *base)
{
	return container_of(base, struct soft_acceptor, base);
}

void soft_request_failed(struct soft_conn *conn)
{
	soft_conn_release(conn);
	soft_conn_lock(conn);
	dapl_conn_ended(conn->dat, DAT_CONNECTION_EVENT_BROKEN);
	soft_conn_unlock(conn);
}

void soft_handshake_failed(struct soft_conn *conn, int error)
{
	bool is_shortage = DAT_GET_TYPE(dapl_return_of_errno(error)) == DAT_INSUFFICIENT_RESOURCES;

	if (conn->dial) {
		soft_dial_failed(conn, error);
	} else if (conn->dat) {
		soft_request_failed(conn);
	} else {
		dapl_log(is_shortage ? DAPL_LOG_WARN : DAPL_LOG_CM,
			 "listener at %s: cannot use a connection over %s: %s",
			 DAPL_ADDRESS_TEXT(conn->handshake.listener->address), conn->link->title,
			 dapl_errno_text(error));
		dapl_handshake_drop(&conn->handshake);
	}
}

bool soft_request_arrived(struct soft_conn *conn, struct dapl_conn_request *request)
{
	struct dapl_sp *sp = acceptor_of(conn->handshake.listener)->sp;

	dapl_handshake_end(&conn->handshake);
	request->impl = conn;
	conn->dat = dapl_conn_requested(sp, request);
	if (conn->dat)
		return true;
	conn->link->reject(conn, NULL, 0);
	soft_conn_destroy(conn);
	return false;
}

static void set_link(struct soft_conn *conn, enum soft_reach reach)
{
	conn->link = conn->engine->links[reach];
	if (reach == SOFT_NETWORK)
		memcpy(conn->fallback, acceptor_of(conn->handshake.listener)->fallback,
		       sizeof(conn->fallback));
}

void soft_conn_arrives(struct soft_acceptor *acceptor, struct soft_conn *conn)
{
	dapl_handshake_begin(&acceptor->base, &conn->handshake, -1);
	set_link(conn, SOFT_NETWORK);
}

static struct dapl_handshake *create_conn(struct dapl_listener *base)
{
	struct soft_conn *conn = soft_conn_create(acceptor_of(base)->engine);

	return conn ? &conn->handshake : NULL;
}

static void greet(struct dapl_handshake *handshake, unsigned int socket)
{
	struct soft_conn *conn = container_of(handshake, struct soft_conn, handshake);
	int error;

	set_link(conn, socket);
	error = conn->link->greet(conn, handshake->fd);
	if (error)
		soft_handshake_failed(conn, error);
}

static void destroy_conn(struct dapl_handshake *handshake)
{
	soft_conn_destroy(container_of(handshake, struct soft_conn, handshake));
}

static const struct dapl_listener_ops listener_ops = { create_conn, greet, destroy_conn };

/* The service point does without a local link that cannot be bound, and says why. */
static void bind_local(struct soft_acceptor *acceptor)
{
	const struct soft_link *const *links = acceptor->engine->links;
	int error =
		links[SOFT_LOCAL] ? links[SOFT_LOCAL]->bind(acceptor, &acceptor->sp->address) : 0;
	struct dapl_record *record = acceptor->sp->record;
	char reason[SOFT_FALLBACK_SIZE];

	if (error)
		(void)snprintf(reason, sizeof(reason), "cannot listen: %s", dapl_errno_text(error));
	else
		(void)snprintf(reason, sizeof(reason), "the peer connected over %s",
			       links[SOFT_NETWORK]->title);
	if (links[SOFT_LOCAL])
		soft_explain_fallback(acceptor->fallback, links[SOFT_LOCAL], reason);
	else
		memcpy(acceptor->fallback, acceptor->engine->fallback, sizeof(acceptor->fallback));
	if (record && (error || !links[SOFT_LOCAL]))
		memcpy(record->sp.fallback, acceptor->fallback, sizeof(record->sp.fallback));
}

/* In this order, a peer that can reach the network's link can reach the local one too. */
static int start_listening(struct soft_acceptor *acceptor)
{
	const struct soft_link *network = acceptor->engine->links[SOFT_NETWORK];
	int error = network->bind(acceptor, &acceptor->sp->address);

	if (error)
		return error;
	bind_local(acceptor);
	error = dapl_listener_start(&acceptor->base);
	return error || !network->listen ? error : network->listen(acceptor);
}

/* Sockets that say nothing must not take all the descriptors of the process. */
static unsigned int max_handshakes(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_NOFILE, &limit)
		       ? MAX_HANDSHAKES
		       : (unsigned int)dapl_min(limit.rlim_cur / 2 + 1, MAX_HANDSHAKES);
}

DAT_RETURN soft_listen(struct dapl_sp *sp)
{
	struct soft_engine *engine = soft_engine_of(sp->object.ia);
	struct soft_acceptor *acceptor = malloc(sizeof(*acceptor));
	int error;

	if (!acceptor)
		return DAPL_NO_MEMORY;
	*acceptor = (struct soft_acceptor){
		.base = { .ops = &listener_ops,
			  .reactor = &engine->ia->reactor,
			  .address = &sp->address,
			  .max_handshakes = max_handshakes(),
			  .timeout_ns = dapl_setting_ns(engine->ia, DAPL_SET_SOFT_HANDSHAKE_MS),
			  .eviction_age_ns = SOFT_EVICTION_AGE_NS },
		.sp = sp,
		.engine = engine,
	};
	dapl_listener_init(&acceptor->base);
	sp->impl = acceptor;
	error = start_listening(acceptor);
	if (!error)
		return DAT_SUCCESS;
	dapl_log(error == EADDRINUSE ? DAPL_LOG_CM : DAPL_LOG_ERROR, "cannot listen at %s: %s",
		 DAPL_ADDRESS_TEXT(&sp->address), dapl_errno_text(error));
	soft_unlisten(sp);
	return dapl_return_of_errno(error);
}

void soft_unlisten(struct dapl_sp *sp)
{
	struct soft_acceptor *acceptor = sp->impl;
	const struct soft_link *network = acceptor->engine->links[SOFT_NETWORK];

	dapl_listener_stop(&acceptor->base);
	if (network->unbind)
		network->unbind(acceptor);
	free(acceptor);
}
