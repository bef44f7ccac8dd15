/* SPDX-License-Identifier: BSD-2-Clause */
/* A service point, which listens on every link of its IA at once. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "dapl/soft/core/connect.h"

#define MAX_HANDSHAKES 1024

/* A service point's impl. Control lock. */
struct soft_listener {
	struct dapl_listener base;
	struct dapl_sp *sp;
	struct soft_acceptor acceptors[SOFT_MAX_LINKS]; /* as the engine's links */
	unsigned int acceptor_count;
	char fallback[SOFT_FALLBACK_SIZE];
};

static struct soft_listener *listener_of(struct dapl_listener *base)
{
	return container_of(base, struct soft_listener, base);
}

void soft_request_failed(struct soft_conn *conn)
{
	if (conn->handshake.listener) {
		dapl_handshake_drop(&conn->handshake);
		return;
	}
	soft_conn_release(conn);
	soft_conn_lock(conn);
	dapl_conn_ended(conn->dat, DAT_CONNECTION_EVENT_BROKEN);
	soft_conn_unlock(conn);
}

void soft_handshake_failed(struct soft_conn *conn, int error)
{
	bool is_shortage = DAT_GET_TYPE(dapl_return_of_errno(error)) == DAT_INSUFFICIENT_RESOURCES;

	if (conn->handshake.listener)
		dapl_log(is_shortage ? DAPL_LOG_WARN : DAPL_LOG_CM,
			 "listener at %s: cannot use a connection over %s: %s",
			 DAPL_ADDRESS_TEXT(conn->handshake.listener->address), conn->link->title,
			 dapl_errno_text(error));
	soft_request_failed(conn);
}

bool soft_request_arrived(struct soft_conn *conn, struct dapl_conn_request *request)
{
	struct dapl_sp *sp = listener_of(conn->handshake.listener)->sp;

	dapl_handshake_end(&conn->handshake);
	request->impl = conn;
	conn->dat = dapl_conn_requested(sp, request);
	if (conn->dat)
		return true;
	conn->link->reject(conn, NULL, 0);
	soft_conn_destroy(conn);
	return false;
}

static void set_link(struct soft_conn *conn, const struct soft_acceptor *acceptor)
{
	const struct soft_listener *listener = acceptor->listener;

	conn->link = acceptor->link;
	if (acceptor == &listener->acceptors[listener->acceptor_count - 1])
		memcpy(conn->fallback, listener->fallback, sizeof(conn->fallback));
}

void soft_conn_arrives(struct soft_acceptor *acceptor, struct soft_conn *conn)
{
	set_link(conn, acceptor);
	dapl_handshake_begin(&acceptor->listener->base, &conn->handshake, -1);
}

static struct dapl_handshake *create_conn(struct dapl_listener *base)
{
	struct soft_conn *conn = soft_conn_create(soft_engine_of(listener_of(base)->sp->object.ia));

	return conn ? &conn->handshake : NULL;
}

static void greet(struct dapl_handshake *handshake, struct dapl_watch *socket)
{
	struct soft_conn *conn = container_of(handshake, struct soft_conn, handshake);
	int error;

	set_link(conn, container_of(socket, struct soft_acceptor, watch));
	error = conn->link->greet(conn, handshake->fd);
	if (error)
		soft_handshake_failed(conn, error);
}

static void destroy_conn(struct dapl_handshake *handshake)
{
	soft_conn_destroy(container_of(handshake, struct soft_conn, handshake));
}

static const struct dapl_listener_ops listener_ops = { create_conn, greet, destroy_conn };

static void on_listening_socket(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	dapl_listener_accept(&container_of(watch, struct soft_acceptor, watch)->listener->base,
			     watch);
}

/* The service point does without a preferred link that cannot be bound, and says why. */
static void bind_preferred(struct soft_acceptor *acceptor, const struct soft_link *network)
{
	struct soft_listener *listener = acceptor->listener;
	int error = acceptor->link->bind(acceptor, &listener->sp->address);
	struct dapl_record *record = listener->sp->record;
	char reason[SOFT_FALLBACK_SIZE];

	if (error)
		(void)snprintf(reason, sizeof(reason), "cannot listen: %s", dapl_errno_text(error));
	else
		(void)snprintf(reason, sizeof(reason), "the peer connected over %s",
			       network->title);
	soft_explain_fallback(listener->fallback, acceptor->link, reason);
	if (error && record)
		memcpy(record->sp.fallback, listener->fallback, sizeof(record->sp.fallback));
}

/* In this order, a peer that can reach the network's link can reach the preferred one too. */
static int start_listening(struct soft_listener *listener)
{
	struct soft_acceptor *network = &listener->acceptors[listener->acceptor_count - 1];
	struct dapl_record *record = listener->sp->record;
	int error = network->link->bind(network, &listener->sp->address);

	memcpy(listener->fallback, network->engine->fallback, sizeof(listener->fallback));
	if (record)
		memcpy(record->sp.fallback, listener->fallback, sizeof(record->sp.fallback));
	if (!error && network != listener->acceptors)
		bind_preferred(listener->acceptors, network->link);
	for (unsigned int i = 0; i < listener->acceptor_count && !error; i++)
		error = listener->acceptors[i].link->listen(&listener->acceptors[i]);
	return error ? error : dapl_listener_start(&listener->base);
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
	struct soft_listener *listener = malloc(sizeof(*listener));
	int error;

	if (!listener)
		return DAPL_NO_MEMORY;
	*listener = (struct soft_listener){
		.base = { .ops = &listener_ops,
			  .reactor = &engine->ia->reactor,
			  .address = &sp->address,
			  .sockets = { &listener->acceptors[0].watch,
				       engine->link_count > 1 ? &listener->acceptors[1].watch
							      : NULL },
			  .max_handshakes = max_handshakes(),
			  .timeout_ns = dapl_setting_ns(engine->ia, DAPL_SET_SOFT_HANDSHAKE_MS),
			  .eviction_age_ns = SOFT_EVICTION_AGE_NS },
		.sp = sp,
		.acceptor_count = engine->link_count,
	};
	dapl_listener_init(&listener->base);
	sp->impl = listener;
	assert(listener->acceptor_count > 0);
	for (unsigned int i = 0; i < listener->acceptor_count; i++)
		listener->acceptors[i] =
			(struct soft_acceptor){ .watch = { .ready = on_listening_socket, .fd = -1 },
						.listener = listener,
						.engine = engine,
						.link = engine->links[i] };
	error = start_listening(listener);
	if (!error)
		return DAT_SUCCESS;
	dapl_log(error == EADDRINUSE ? DAPL_LOG_CM : DAPL_LOG_ERROR, "cannot listen at %s: %s",
		 DAPL_ADDRESS_TEXT(&sp->address), dapl_errno_text(error));
	soft_unlisten(sp);
	return dapl_return_of_errno(error);
}

void soft_close_acceptor(struct soft_acceptor *acceptor)
{
	dapl_listener_close_socket(&acceptor->listener->base, &acceptor->watch);
}

void soft_unlisten(struct dapl_sp *sp)
{
	struct soft_listener *listener = sp->impl;

	for (unsigned int i = 0; i < listener->acceptor_count; i++)
		listener->acceptors[i].link->unbind(&listener->acceptors[i]);
	dapl_listener_stop(&listener->base);
	free(listener);
	sp->impl = NULL;
}
