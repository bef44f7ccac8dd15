/* SPDX-License-Identifier: BSD-2-Clause */
/* Making a TCP connection, and the MPA handshake on it. Control lock. */
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "dapl/soft/iwarp/socket.h"
#include "dapl/util/mptcp.h"

/* The read depth of a peer that states none. MPA revision 1 has no field for it. */
#define ASSUMED_READ_DEPTH 1

/* A fresh socket always has room for a frame. */
int tcp_send_frame(struct tcp_conn *tcp, const struct mpa_frame *frame)
{
	uint8_t bytes[MPA_MAX_FRAME];
	size_t size = mpa_encode_frame(frame, bytes);
	ssize_t sent = tcp_socket_send(tcp, bytes, size, 0);

	if (sent < 0)
		return errno;
	return (size_t)sent == size && !tcp_socket_unsent(tcp) ? 0 : ENOBUFS;
}

/* Reads no further than the frame's end. Returns 0 once it is whole, or EAGAIN or another error. */
static int receive_frame(struct tcp_conn *tcp, bool reply, struct mpa_frame *frame)
{
	uint8_t *bytes = tcp->buffers->input;
	size_t wanted;

	while ((wanted = mpa_frame_size(bytes, tcp->input_end, reply)) > tcp->input_end) {
		ssize_t size =
			tcp_socket_recv(tcp, bytes + tcp->input_end, wanted - tcp->input_end);

		if (size <= 0)
			return size ? errno : ECONNRESET;
		tcp->input_end += (uint32_t)size;
	}
	tcp->input_end = 0;
	return wanted && mpa_decode_frame(bytes, wanted, frame) ? 0 : EPROTO;
}

static void open_stream(struct tcp_conn *tcp, const struct mpa_frame *theirs,
			const void *private_data, size_t size)
{
	struct dapl_ia *ia = tcp_ia_of(tcp);
	struct dapl_conn *dat = tcp->stream.conn->dat;

	tcp->stage = TCP_ANSWERED;
	dapl_watch_remove(&ia->reactor, &tcp->socket);
	soft_conn_lock(tcp->stream.conn);
	dapl_socket_local(tcp->socket.fd, &dat->local);
	dat->crc = tcp->crc ? DAPL_CRC_ON : DAPL_CRC_OFF;
	dat->encrypted = tcp->tls != NULL;
	rdmap_open(&tcp->stream,
		   theirs->enhanced && theirs->reads_in != MPA_DEPTH_UNSAID ? theirs->reads_in
									    : ASSUMED_READ_DEPTH,
		   private_data, size);
	if (dat->active && theirs->offers_status && theirs->peer_to_peer && !dat->datagram)
		tcp_enable_extensions(tcp);
	/* Send ready-to-receive. A responder of revision 1 also waits for the first FPDU. */
	if (dat->active && (theirs->peer_to_peer || tcp->stream.conn->version_was_refused))
		tcp_send_probe(tcp);
	tcp_record_paths(tcp);
	tcp_start_polling(tcp);
	soft_conn_unlock(tcp->stream.conn);
}

/* With nothing listening on a port of this host, TCP can connect a socket to itself. */
static int connect_result(const struct tcp_conn *tcp)
{
	const union dapl_address *peer = &tcp->stream.conn->dat->peer;
	union dapl_address local = { 0 };
	int error = dapl_socket_take_error(tcp->socket.fd);

	if (!error && !dapl_socket_local(tcp->socket.fd, &local) &&
	    dapl_address_same_host(&local, peer) &&
	    dapl_address_port(&local) == dapl_address_port(peer))
		return ECONNREFUSED;
	return error;
}

static bool peer_has_left(const struct tcp_conn *tcp)
{
	char byte;
	ssize_t size = recv(tcp->socket.fd, &byte, 1, MSG_PEEK);

	return !size || (size < 0 && errno != EAGAIN);
}

static bool is_silent(const struct soft_conn *conn)
{
	return tcp_query_liveness(conn->wire).is_silent;
}

/* TLS already detects corruption, so the CRC would only cost time. */
static bool wants_crc(const struct tcp_conn *tcp)
{
	return tcp_ia_of(tcp)->settings[DAPL_SET_SOFT_CRC] && !tcp->tls;
}

static int send_request(struct tcp_conn *tcp)
{
	const struct dapl_conn *dat = tcp->stream.conn->dat;
	bool is_enhanced = !tcp->stream.conn->version_was_refused;
	const struct mpa_frame request = {
		.datagram = dat->datagram,
		.crc = wants_crc(tcp),
		.revision = is_enhanced ? 2 : 1,
		.enhanced = is_enhanced,
		.peer_to_peer = true,
		.write_rtr = true,
		.reads_in = DAPL_MAX_READS,
		.reads_out = DAPL_MAX_READS,
		.private_data = dat->private_data,
		.private_data_size = dat->private_data_size,
	};

	if (peer_has_left(tcp))
		return SOFT_DROPPED;
	tcp->crc = request.crc;
	tcp->stage = TCP_AWAIT_REPLY;
	return tcp_send_frame(tcp, &request);
}

/* Only while connecting: later a transient ICMP error would end the connection. */
static void keep_icmp_errors(int fd, const union dapl_address *peer, bool keep)
{
	dapl_socket_set_ip(fd, peer->any.sa_family, IP_RECVERR, IPV6_RECVERR, keep);
}

/* A host or router that cannot deliver a packet uses these codes. A firewall may use any. */
static bool could_be_from_routing(const struct sock_extended_err *error)
{
	if (error->ee_origin == SO_EE_ORIGIN_ICMP6)
		return error->ee_type != ICMP6_DST_UNREACH ||
		       error->ee_code == ICMP6_DST_UNREACH_NOROUTE ||
		       error->ee_code == ICMP6_DST_UNREACH_BEYONDSCOPE ||
		       error->ee_code == ICMP6_DST_UNREACH_ADDR;
	return error->ee_type != ICMP_DEST_UNREACH || error->ee_code == ICMP_NET_UNREACH ||
	       error->ee_code == ICMP_HOST_UNREACH || error->ee_code == ICMP_NET_UNKNOWN ||
	       error->ee_code == ICMP_HOST_UNKNOWN;
}

/*
 * errno alone is the same for a firewall's refusal as for a host that is down, or for a port on
 * which nothing listens. Returns the error for soft_dial_failed, or 0 if it has ended the connect.
 */
static int explain_failed_connect(struct tcp_conn *tcp, int error)
{
	struct soft_conn *conn = tcp->stream.conn;
	struct dapl_bounce report;

	if (dapl_socket_take_bounce(tcp->socket.fd, &report, NULL, 0) &&
	    (report.error.ee_origin == SO_EE_ORIGIN_ICMP ||
	     report.error.ee_origin == SO_EE_ORIGIN_ICMP6)) {
		/* An ICMP error from the peer's own address means a firewall. */
		if (!could_be_from_routing(&report.error) ||
		    dapl_address_same_host(&report.sender, &conn->dat->peer)) {
			soft_dial_give_up(conn, DAT_CONNECTION_EVENT_UNREACHABLE,
					  "a firewall at %s rejected the connection (by ICMP)",
					  DAPL_ADDRESS_TEXT(&report.sender));
			return 0;
		}
		/* This host's own report says that address resolution failed. */
		if (dapl_address_same_host(&report.sender, &tcp_ia_of(tcp)->address))
			return error;
	}
	/* The listener hung up on our first request as it was leaving, not over the revision. */
	if (error == ECONNREFUSED && conn->version_was_refused)
		return ECONNRESET;
	return error == EHOSTUNREACH ? SOFT_REPORTED_UNREACHABLE : error;
}

static int on_connected(struct tcp_conn *tcp)
{
	const struct dapl_conn *dat = tcp->stream.conn->dat;
	int error = connect_result(tcp);

	if (error)
		return explain_failed_connect(tcp, error);
	if (soft_dial_missed_listener(tcp->stream.conn))
		return SOFT_DIAL_AGAIN;
	keep_icmp_errors(tcp->socket.fd, &dat->peer, false);
	soft_dial_reached(tcp->stream.conn);
	tcp_configure(tcp);
	error = dapl_watch_set(&tcp_ia_of(tcp)->reactor, &tcp->socket, EPOLLIN);
	if (error)
		return error;
	if (!tcp->host->tls)
		return send_request(tcp);
	tcp->stage = TCP_SECURING;
	return tcp_secure(tcp, send_request);
}

/* The responder thinks that it is connected, so send it a Terminate (RFC 6581 section 9). */
static int refuse_reply(struct tcp_conn *tcp, enum rdmap_error error, const char *cause)
{
	struct rdmap_terminate terminate;

	if (error != RDMAP_NO_ERROR) {
		rdmap_encode_terminate(&terminate, error, NULL, NULL);
		soft_conn_lock(tcp->stream.conn);
		tcp_put_terminate(tcp, &terminate);
		tcp_send_buffered(tcp, 0);
		soft_conn_unlock(tcp->stream.conn);
	}
	soft_dial_give_up(tcp->stream.conn, DAT_CONNECTION_EVENT_NON_PEER_REJECTED,
			  "refused its reply: %s", cause);
	return 0;
}

/*
 * A responder that knows only revision 1 closes the connection without a word (RFC 6581 section
 * 10), or rejects in revision 1. A rejection with private data is its consumer's, and stands.
 */
static bool revision_was_refused(const struct tcp_conn *tcp, int error,
				 const struct mpa_frame *reply)
{
	if (tcp->stream.conn->version_was_refused || tcp->stream.conn->dat->datagram || tcp->tls)
		return false;
	if (error)
		return error == ECONNRESET && !tcp->input_end;
	return reply->rejected && reply->revision == 1 && !reply->private_data_size;
}

static int on_reply(struct tcp_conn *tcp)
{
	struct mpa_frame reply = { 0 };
	int error = receive_frame(tcp, true, &reply);

	if (revision_was_refused(tcp, error, &reply)) {
		dapl_log(DAPL_LOG_CM, "%s did not take MPA revision 2: trying revision 1",
			 DAPL_ADDRESS_TEXT(&tcp->stream.conn->dat->peer));
		tcp->stream.conn->version_was_refused = true;
		return SOFT_DIAL_AGAIN;
	}
	if (error == EPROTO)
		return tcp_explain_bad_frame(tcp);
	/* A crowded listener may have dropped the TLS handshake just as this side finished it. */
	if (error == ECONNRESET && tcp->tls && !tcp->input_end)
		return SOFT_DROPPED;
	if (error)
		return error;
	if (reply.rejected) {
		soft_dial_rejected(tcp->stream.conn, reply.private_data, reply.private_data_size);
		return 0;
	}
	tcp->crc |= reply.crc;
	if (reply.markers)
		return refuse_reply(tcp, RDMAP_NO_ERROR, "it needs MPA markers");
	if (reply.peer_to_peer && !reply.write_rtr)
		return refuse_reply(tcp, MPA_NO_MATCHING_RTR,
				    "it needs a ready-to-receive message other than a write");
	if (reply.reads_out > DAPL_MAX_READS && reply.reads_out != MPA_DEPTH_UNSAID)
		return refuse_reply(tcp, MPA_TOO_MANY_READS, "it wants too many reads in flight");
	if (reply.private_data_size > DAPL_MAX_PRIVATE_DATA)
		return refuse_reply(tcp, MPA_LOCAL_CATASTROPHE, "too much private data");
	soft_dial_finish(tcp->stream.conn);
	open_stream(tcp, &reply, reply.private_data, reply.private_data_size);
	return 0;
}

static uint16_t agreed_depth(uint16_t asked)
{
	return asked == MPA_DEPTH_UNSAID ? asked : (uint16_t)dapl_min(asked, DAPL_MAX_READS);
}

static int send_reply(struct tcp_conn *tcp, bool rejected, const void *private_data, size_t size)
{
	const struct mpa_frame *request = &tcp->request;
	bool by_read = request->peer_to_peer && request->read_rtr && !request->write_rtr;
	const struct mpa_frame reply = {
		.reply = true,
		.crc = tcp->crc,
		.rejected = rejected,
		.revision = request->revision,
		.enhanced = request->enhanced,
		.peer_to_peer = request->peer_to_peer,
		.write_rtr = request->peer_to_peer && !by_read,
		.read_rtr = by_read,
		.offers_status = tcp->offered_status,
		.reads_in = agreed_depth((uint16_t)dapl_max(request->reads_out, by_read)),
		.reads_out = agreed_depth(request->reads_in),
		.private_data = private_data,
		.private_data_size = size,
	};

	return tcp_send_frame(tcp, &reply);
}

static int on_request(struct tcp_conn *tcp)
{
	struct dapl_conn_request request = { 0 };
	struct mpa_frame *frame = &tcp->request;
	int error = receive_frame(tcp, false, frame);

	if (error == EPROTO)
		error = tcp_explain_bad_frame(tcp);
	if (error == EAGAIN || dapl_socket_peer(tcp->socket.fd, &request.peer))
		return error ? error : errno;
	if (error == EPROTO)
		dapl_log(DAPL_LOG_WARN, "%s did not send an MPA request",
			 DAPL_ADDRESS_TEXT(&request.peer));
	if (error)
		return error;
	tcp->crc = frame->crc || wants_crc(tcp);
	if (frame->markers || frame->private_data_size > DAPL_MAX_PRIVATE_DATA) {
		dapl_log(DAPL_LOG_WARN, "refused a request from %s: %s",
			 DAPL_ADDRESS_TEXT(&request.peer),
			 frame->markers ? "it needs MPA markers" : "too much private data");
		send_reply(tcp, true, NULL, 0);
		return EPROTO;
	}
	request.datagram = frame->datagram;
	request.private_data = frame->private_data;
	request.private_data_size = frame->private_data_size;
	tcp->stage = TCP_AWAIT_CONSUMER;
	error = dapl_watch_set(&tcp_ia_of(tcp)->reactor, &tcp->socket, EPOLLRDHUP);
	if (!error)
		soft_request_arrived(tcp->stream.conn, &request);
	return error;
}

/* The request may have been read together with the end of the TLS handshake. */
static int await_request(struct tcp_conn *tcp)
{
	tcp->stage = TCP_AWAIT_REQUEST;
	return on_request(tcp);
}

static void on_socket(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct tcp_conn *tcp = container_of(watch, struct tcp_conn, socket);
	struct soft_conn *conn = tcp->stream.conn;
	int error = ECONNRESET;

	if (tcp->stage == TCP_CONNECTING)
		error = on_connected(tcp);
	else if (tcp->stage == TCP_SECURING)
		error = tcp_secure(tcp, conn->dial ? send_request : await_request);
	else if (tcp->stage == TCP_AWAIT_REPLY)
		error = on_reply(tcp);
	else if (tcp->stage == TCP_AWAIT_REQUEST)
		error = on_request(tcp);
	if (error && error != EAGAIN)
		soft_handshake_failed(conn, error);
}

static const struct rdmap_carrier carrier = {
	.put = tcp_put,
	.flush = tcp_flush,
	.receive = tcp_receive,
	.shutdown = tcp_shutdown,
	.peer_is_there = tcp_peer_is_there,
	.free_address = tcp_free_address,
	.close = tcp_close,
};

/* Takes over the socket. */
static int make_wire(struct soft_conn *conn, int fd, enum tcp_stage stage)
{
	struct tcp_conn *tcp = dapl_allocate_apart(sizeof(*tcp));

	if (!tcp) {
		dapl_close_fd(&fd);
		return ENOMEM;
	}
	*tcp = (struct tcp_conn){ .host = soft_host_of(conn->engine, &tcp_link),
				  .stage = stage,
				  .socket = { .ready = on_socket, .fd = fd },
				  .buffers = dapl_map_private(sizeof(*tcp->buffers)) };
	dapl_list_init(&tcp->host_link);
	if (!rdmap_init(&tcp->stream, conn, &carrier) || !tcp->buffers)
		return ENOMEM;
	return dapl_watch_set(&tcp_ia_of(tcp)->reactor, &tcp->socket,
			      stage == TCP_CONNECTING ? EPOLLOUT : EPOLLIN);
}

static int bind_socket(struct soft_acceptor *acceptor, union dapl_address *address)
{
	int fd = tcp_open_socket(acceptor->engine->ia, NULL), error;
	union dapl_address bound = *address;

	if (fd < 0)
		return errno;
	acceptor->base.sockets[SOFT_NETWORK].watch.fd = fd;
	/* The further subflows of Multipath TCP may come to any address of this host. */
	if (dapl_mptcp_is_in_use(fd)) {
		bound = (union dapl_address){ .v6.sin6_family = address->any.sa_family };
		dapl_address_set_port(&bound, dapl_address_port(address));
	}
	error = dapl_socket_bind(fd, &bound);
	dapl_address_set_port(address, dapl_address_port(&bound));
	return error;
}

/* Binds the IA's address. connect picks the port, so that one port can serve many peers. */
static int dial(struct soft_conn *conn)
{
	const struct dapl_ia *ia = conn->engine->ia;
	union dapl_address source = ia->address, peer = conn->dat->peer;
	int fd = tcp_open_socket(ia, &peer), tos = (int)ia->settings[DAPL_SET_CM_TOS], error;

	if (fd < 0)
		return errno;
	if (peer.any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&peer.v6.sin6_addr))
		peer.v6.sin6_scope_id = source.v6.sin6_scope_id;
	if (tos)
		dapl_socket_set_ip(fd, peer.any.sa_family, IP_TOS, IPV6_TCLASS, tos);
	dapl_socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
	keep_icmp_errors(fd, &peer, true);
	error = bind(fd, &source.any, dapl_address_size(&source)) ? errno
								  : dapl_socket_connect(fd, &peer);
	if (!error)
		return make_wire(conn, fd, TCP_CONNECTING);
	dapl_close_fd(&fd);
	return error;
}

static int greet(struct soft_conn *conn, int fd)
{
	const struct tcp_host *host = soft_host_of(conn->engine, &tcp_link);

	if (tcp_came_to_ia_address(conn->engine->ia, fd))
		return make_wire(conn, fd, host->tls ? TCP_SECURING : TCP_AWAIT_REQUEST);
	dapl_close_fd(&fd);
	return EADDRNOTAVAIL;
}

/*
 * The MPA request must leave its reserved bits clear, so it cannot announce our extensions. If its
 * fields match our own, the reply offers them in a reserved bit, which other implementations ignore
 * (RFC 5044 section 7.1).
 */
static bool is_like_our_request(const struct mpa_frame *request)
{
	return request->peer_to_peer && request->write_rtr && !request->read_rtr &&
	       request->reads_in == DAPL_MAX_READS && request->reads_out == DAPL_MAX_READS;
}

static void accept_request(struct soft_conn *conn, const void *private_data, size_t size)
{
	struct tcp_conn *tcp = conn->wire;

	tcp_configure(tcp);
	/* Only this library asks for datagrams, and it is ready for them once it has the reply. */
	tcp->stream.out.is_muted = !conn->dat->datagram;
	tcp->offered_status = !conn->dat->datagram && is_like_our_request(&tcp->request);
	if (peer_has_left(tcp) || send_reply(tcp, false, private_data, size))
		soft_request_failed(conn);
	else
		open_stream(tcp, &tcp->request, NULL, 0);
}

/* The initiator sends nothing until it has the reply, so the close that follows loses nothing. */
static void reject_request(struct soft_conn *conn, const void *private_data, size_t size)
{
	send_reply(conn->wire, true, private_data, size);
}

const struct soft_link tcp_link = {
	.name = "tcp",
	.title = "TCP",
	.selector = "",
	.open = tcp_host_open,
	.close = tcp_host_close,
	.exit = tcp_exit,
	.bind = bind_socket,
	.greet = greet,
	.add_conn = tcp_add_conn,
	.destroy_poller = tcp_destroy_poller,
	.lease_changed = tcp_lease_changed,
	.dial = dial,
	.is_silent = is_silent,
	.accept = accept_request,
	.reject = reject_request,
	.release = tcp_release,
	.post = tcp_post,
	.transmit = tcp_transmit_deferred,
	.resume = tcp_resume,
	.give_credit = tcp_give_credit,
	.peer_state = tcp_peer_state,
	.exit_conn = rdmap_link_exit,
	.shutdown = rdmap_link_shutdown,
	.abort = rdmap_link_abort,
	.free_address = rdmap_link_free_address,
};
