/* SPDX-License-Identifier: BSD-2-Clause */
/* The socket CM's TCP sockets, and the messages on them. Nothing here blocks. */
#include "dapl/openib_scm/scm.h"

/*
 * The reference fails on a privileged port unless it runs as root, and any pid may be a qualifier.
 */
uint16_t scm_tcp_port(DAT_CONN_QUAL qual)
{
	uint16_t port = (uint16_t)(qual + SCM_PORT_OFFSET);

	return port < IPPORT_RESERVED ? UINT16_MAX + 1 - IPPORT_RESERVED + port : port;
}

union dapl_address scm_socket_address(const union dapl_address *address)
{
	union dapl_address result = *address;

	dapl_address_set_port(&result, scm_tcp_port(dapl_address_port(address)));
	return result;
}

/* Accepted sockets inherit the options. */
int scm_open_socket(const union dapl_address *address, int *fd)
{
	int error;

	*fd = dapl_socket_open(address->any.sa_family, SOCK_STREAM, 0);
	error = *fd < 0 ? errno : dapl_socket_set(*fd, SOL_SOCKET, SO_REUSEADDR, 1);
	return error ? error : dapl_socket_set(*fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

int scm_watch(struct scm_conn *conn, void (*ready)(struct dapl_watch *, uint32_t), uint32_t events)
{
	conn->socket.ready = ready;
	return dapl_watch_set(&conn->base.via->ia->reactor, &conn->socket, events);
}

/* A connection writes a few hundred bytes in its life, so its socket always has room. */
static int send_whole(struct scm_conn *conn, const void *bytes, size_t size)
{
	ssize_t sent = send(conn->socket.fd, bytes, size, MSG_NOSIGNAL);

	if (sent < 0)
		return errno;
	return (size_t)sent == size ? 0 : ENOBUFS;
}

/* In one write, since the reference does not wait for the rest of a message. */
int scm_send_message(struct scm_conn *conn, struct cm_message *message)
{
	int error = dapl_socket_local(conn->socket.fd, &message->target);

	return error ? error
		     : send_whole(conn, message, CM_HEADER_SIZE + cm_private_data_size(message));
}

/* The LID and GID are read each time, since the subnet manager may change them. */
int scm_send_qp(struct scm_conn *conn, enum cm_op op, enum ibv_mtu mtu, const void *private_data,
		size_t size)
{
	struct cm_message message = { .mtu = mtu };
	int error = verbs_path_describe_qp(&conn->base, &message);

	if (!error)
		error = verbs_path_query_port(conn->base.via, &message.source);
	cm_message_fill(&message, op, private_data, size);
	return error ? error : scm_send_message(conn, &message);
}

int scm_send_preamble(struct scm_conn *conn, uint16_t version, uint16_t op)
{
	const struct cm_preamble preamble = { htobe16(version), htobe16(op) };

	return send_whole(conn, &preamble, sizeof(preamble));
}

static int receive_up_to(struct scm_conn *conn, size_t size)
{
	while (conn->input_size < size) {
		ssize_t count = recv(conn->socket.fd, (char *)&conn->input + conn->input_size,
				     size - conn->input_size, 0);

		if (count <= 0)
			return count ? errno : EPIPE;
		conn->input_size += (size_t)count;
	}
	return 0;
}

int scm_receive_preamble(struct scm_conn *conn)
{
	int error = receive_up_to(conn, sizeof(conn->input.preamble));

	if (!error)
		conn->input_size = 0;
	return error;
}

int scm_receive_message(struct scm_conn *conn)
{
	size_t wanted;
	int error;

	while (!(error = cm_parse_stream(&conn->input, conn->input_size, &wanted))) {
		if (conn->input_size == wanted) {
			conn->input_size = 0;
			break;
		}
		error = receive_up_to(conn, wanted);
		if (error)
			break;
	}
	return error;
}
