/* SPDX-License-Identifier: BSD-2-Clause */
/* The server, and the client that asks it to quit. */
#include "test/dapltest/server.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/dapltest/tests.h"
#include "tools/lib/address_service.h"
#include "tools/lib/connection.h"
#include "tools/lib/meter.h"

#define SESSIONS_MAX 256

struct session {
	struct server *server;
	DAT_CR_HANDLE request;
	struct hello terms;
};

static bool serve_quit(struct channel *channel)
{
	struct message message;

	return channel_receive(channel, MESSAGE_FINISH, &message) &&
	       channel_send_type(channel, MESSAGE_OK) && channel_await_hang_up(channel);
}

static bool serve(const struct adapter *adapter, DAT_CR_HANDLE request, const struct hello *terms)
{
	struct channel channel;
	struct link link;
	bool ok = request_accept(request, adapter, terms, &channel);

	if (terms->service == SERVICE_QUIT)
		ok = ok && serve_quit(&channel);
	else if (terms->service == SERVICE_TRANSACTION)
		ok = ok && transaction_serve(&channel);
	else
		ok = ok && meter_serve(&channel, &link);
	return channel_close(&channel) && ok;
}

bool serve_one_client(const struct adapter *adapter, const struct listener *listener,
		      const void *context)
{
	DAT_CR_HANDLE request;
	struct hello terms;

	(void)context;
	return listener_wait(listener, NO_TIMEOUT, &request) && request_hello(request, &terms) &&
	       serve(adapter, request, &terms);
}

static void end_session(struct server *server, bool ok)
{
	if (!ok) {
		failure_prefix("a client's test failed");
		failure_print();
	}
	pthread_mutex_lock(&server->lock);
	server->sessions--;
	server->failures += !ok;
	pthread_cond_signal(&server->session_ended);
	pthread_mutex_unlock(&server->lock);
}

static void *run_session(void *argument)
{
	struct session session = *(struct session *)argument;

	free(argument);
	end_session(session.server,
		    serve(session.server->adapter, session.request, &session.terms));
	return NULL;
}

static bool start_thread(const struct session *session)
{
	struct session *copy = malloc(sizeof(*copy));
	pthread_t thread;

	if (!copy)
		return fail("out of memory");
	*copy = *session;

	int error = pthread_create(&thread, NULL, run_session, copy);

	if (error) {
		free(copy);
		return fail("no thread: %s", strerror(error));
	}
	pthread_detach(thread);
	return true;
}

static void start_session(const struct session *session)
{
	struct server *server = session->server;

	pthread_mutex_lock(&server->lock);

	bool has_room = ++server->sessions <= SESSIONS_MAX;

	pthread_mutex_unlock(&server->lock);
	if (has_room ? start_thread(session) : fail("more than %d clients at once", SESSIONS_MAX))
		return;
	request_refuse(session->request, failure_text());
	end_session(server, false);
}

static bool is_offered(const struct server *server, enum service service)
{
	if (server->in_cluster)
		return service == SERVICE_CLUSTER_PAIR;
	return service == SERVICE_QUIT || service == SERVICE_TRANSACTION ||
	       service == SERVICE_PERFORMANCE;
}

bool server_open(struct server *server, const struct adapter *adapter, uint64_t qualifier,
		 bool in_cluster)
{
	*server = (struct server){ .adapter = adapter,
				   .in_cluster = in_cluster,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .session_ended = PTHREAD_COND_INITIALIZER };
	return listener_open(&server->listener, adapter, qualifier);
}

bool server_run(struct server *server)
{
	struct session session = { .server = server };

	while (listener_wait(&server->listener, NO_TIMEOUT, &session.request)) {
		if (!request_hello(session.request, &session.terms))
			failure_print();
		else if (!is_offered(server, session.terms.service))
			request_refuse(session.request, server->in_cluster
								? "this is a rank of a cluster test"
								: "this is a dapltest server");
		else if (session.terms.service == SERVICE_QUIT)
			return serve(server->adapter, session.request, &session.terms);
		else
			start_session(&session);
	}
	if (!server->stopping)
		return false;
	failure_clear();
	return true;
}

void server_stop(struct server *server)
{
	server->stopping = true;
	dat_evd_set_unwaitable(server->listener.evd);
}

bool server_close(struct server *server)
{
	/* A session that has yet to accept its request needs the listener. */
	pthread_mutex_lock(&server->lock);
	while (server->sessions)
		pthread_cond_wait(&server->session_ended, &server->lock);
	pthread_mutex_unlock(&server->lock);
	return listener_close(&server->listener);
}

bool server_test(const struct options *options, const struct adapter *adapter)
{
	struct address_service service = { .fd = -1 };
	struct server server;

	if (!server_open(&server, adapter, options->qualifier, false)) {
		server_close(&server);
		return false;
	}
	if (address_is_qp(&adapter->address))
		address_service_start(&service, adapter, options->qualifier);
	printf("Service Point Ready: %s at %s, qualifier %" PRIu64 "\n", options->ia_name,
	       address_text(&adapter->address).text, options->qualifier);
	/* Scripts written for DAPL 2.1 wait for these words. */
	printf("Dapltest: Service Point Ready - %s\n", options->ia_name);

	bool ok = server_run(&server);

	address_service_stop(&service);
	ok &= server_close(&server);
	puts("Exiting.");
	return ok && (!server.failures || fail("%u of the clients' tests failed", server.failures));
}

bool quit_test(const struct options *options, const struct adapter *adapter,
	       const struct peer *server, struct channel *channel)
{
	struct hello terms = control_terms(SERVICE_QUIT, options->timeout_ms);
	struct message message;

	if (!channel_open(channel, adapter, &terms) || !channel_connect(channel, server, &terms) ||
	    !channel_send_type(channel, MESSAGE_FINISH) ||
	    !channel_receive(channel, MESSAGE_OK, &message) || !channel_hang_up(channel))
		return false;
	puts("The server will exit once its tests end.");
	return true;
}
