/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The TLS handshake that precedes MPA's when there is a cluster key, and the refusals between a
 * side that has a key and one that has none. Control lock.
 */
#include <errno.h>

#include "dapl/soft/iwarp/socket.h"

/* What a listener with a key answers in plain text. No MPA frame or TLS record starts like it. */
static const char key_needed[] = "DAPL needs a key";

/* Returns the error that ends an incoming connection, or 0 if an outgoing one has ended. */
static int refuse(struct tcp_conn *tcp, const char *cause, const char *detail)
{
	struct soft_conn *conn = tcp->stream.conn;
	union dapl_address peer = { 0 };

	if (conn->dial) {
		soft_dial_give_up(conn, DAT_CONNECTION_EVENT_NON_PEER_REJECTED, "%s (%s)", cause,
				  detail);
		return 0;
	}
	dapl_socket_peer(tcp->socket.fd, &peer);
	dapl_log(DAPL_LOG_WARN, "refused a connection from %s: %s (%s)", DAPL_ADDRESS_TEXT(&peer),
		 cause, detail);
	return EKEYREJECTED;
}

static struct tls_session *create_session(const struct tcp_conn *tcp, bool is_initiator)
{
	union dapl_address listener = { 0 };

	/* If the peer has reset the connection already, the handshake reports that. */
	if (is_initiator)
		dapl_socket_peer(tcp->socket.fd, &listener);
	else
		dapl_socket_local(tcp->socket.fd, &listener);
	return tls_session_create(tcp->host->tls, tcp->socket.fd, is_initiator, &listener);
}

int tcp_secure(struct tcp_conn *tcp, int (*next)(struct tcp_conn *tcp))
{
	bool is_initiator = tcp->stream.conn->dial;
	const char *reason = "";
	int error;

	if (!tcp->tls)
		tcp->tls = create_session(tcp, is_initiator);
	error = tcp->tls ? tls_handshake(tcp->tls, &reason) : ENOMEM;
	switch (error) {
	case 0:
		return next(tcp);
	case ENOKEY:
		if (!is_initiator)
			send(tcp->socket.fd, key_needed, strlen(key_needed), MSG_NOSIGNAL);
		return refuse(tcp, "the peer has no cluster key, and this side has one",
			      "DAPL_KEY_FILE");
	case EKEYREJECTED:
		return refuse(tcp, "the two sides' cluster keys differ", "DAPL_KEY_FILE");
	case EREMOTE:
		return refuse(
			tcp,
			"the listener is not at the address that was dialled; with a cluster key, one behind NAT needs that address in DAPL_NAT_ADDRESSES",
			reason);
	case EPROTO:
		return refuse(tcp, "the peer did not prove that it holds the cluster key", reason);
	case ECONNRESET:
	case EPIPE:
		return is_initiator ? SOFT_DROPPED : error;
	default:
		return error;
	}
}

int tcp_explain_bad_frame(struct tcp_conn *tcp)
{
	const uint8_t *input = tcp->buffers->input;
	bool is_initiator = tcp->stream.conn->dial;
	bool peer_has_key = is_initiator ? !memcmp(input, key_needed, strlen(key_needed))
					 : input[0] == TLS_HANDSHAKE_RECORD;

	if (tcp->tls || !peer_has_key)
		return EPROTO;
	/* Any answer that is not TLS tells the initiator. */
	if (!is_initiator)
		tcp_send_frame(
			tcp, &(struct mpa_frame){ .reply = true, .rejected = true, .revision = 1 });
	return refuse(tcp, "the peer has a cluster key, and this side has none", "DAPL_KEY_FILE");
}
