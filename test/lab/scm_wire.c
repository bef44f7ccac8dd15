/* SPDX-License-Identifier: BSD-2-Clause */
/* The socket CM against a plain TCP socket that is slow, old, silent or of another protocol. */
#include "test/lab/lab.h"
#include "test/lab/shim.h"

#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dapl/openib_scm/wire.h"

TEST_GROUP("scm wire", "rxe");

#define DATA_SIZE 8

static int dial(const struct listener *listener)
{
	struct sockaddr_storage address =
		address_with_port(listener->node, listener->qualifier + SCM_PORT_OFFSET);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;

	expect(fd >= 0);
	expect_equal(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), 0);
	expect_equal(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	return fd;
}

static void put(int fd, const void *bytes, size_t size)
{
	expect_equal(send(fd, bytes, size, MSG_NOSIGNAL), size);
}

static void expect_closed(int fd)
{
	char byte;

	expect(recv(fd, &byte, 1, 0) <= 0);
	close(fd);
}

static struct cm_message request_of_version(uint16_t version)
{
	struct cm_message request = { .preamble = { htobe16(version), htobe16(CM_REQUEST) },
				      .private_data_size = htobe16(DATA_SIZE),
				      .source.qp_type = IBV_QPT_RC,
				      .source.lid = htobe16(1),
				      .source.qp_num = htobe32(0x1234) };

	pattern_fill(request.private_data, DATA_SIZE, 1);
	return request;
}

static DAT_CR_HANDLE expect_request_with_data(const struct listener *listener)
{
	DAT_CR_HANDLE cr = expect_request(listener->evd);
	DAT_CR_PARAM param;

	expect_ok(dat_cr_query(cr, DAT_CR_FIELD_ALL, &param));
	expect_equal(param.private_data_size, DATA_SIZE);
	expect_pattern(param.private_data, DATA_SIZE, 1);
	return cr;
}

static void expect_still_listening(const struct listener *listener)
{
	struct endpoint active = endpoint_create(listener->node);
	struct endpoint passive = endpoint_create(listener->node);

	accept_connection(request_connection(&active, listener), &active, &passive);
}

TEST(a_request_may_arrive_a_byte_at_a_time)
{
	struct listener listener = listener_create(node_open_named("scm"));
	struct cm_message request = request_of_version(CM_VERSION);
	int fd = dial(&listener);

	for (size_t i = 0; i < CM_HEADER_SIZE + DATA_SIZE; i++) {
		put(fd, (char *)&request + i, 1);
		sleep_us(500);
	}
	expect_request_with_data(&listener);
	close(fd);
}

TEST(the_padding_of_a_second_attempt_of_the_reference_is_skipped)
{
	struct listener listener = listener_create(node_open_named("scm"));
	struct cm_message request = request_of_version(CM_VERSION);
	int fd = dial(&listener);

	pattern_fill(request.private_data + SCM_REDIAL_PADDING, DATA_SIZE, 1);
	put(fd, &request, CM_HEADER_SIZE + SCM_REDIAL_PADDING + DATA_SIZE);
	expect_request_with_data(&listener);
	close(fd);
}

TEST(a_peer_of_version_8_names_no_mtu_and_its_exit_is_a_disconnect)
{
	const struct cm_preamble ready = { htobe16(8), htobe16(CM_READY) };
	struct cm_message request = request_of_version(8), reply;
	struct listener listener;
	struct endpoint passive;
	int fd;

	imitate.lid = imitate.peer_lid = 1;
	listener = listener_create(node_open_named("scm"));
	passive = endpoint_create(listener.node);
	fd = dial(&listener);
	put(fd, &request, CM_HEADER_SIZE + DATA_SIZE);
	expect_ok(dat_cr_accept(expect_request_with_data(&listener), passive.ep, 0, NULL));
	expect_equal(recv(fd, &reply, CM_HEADER_SIZE, MSG_WAITALL), CM_HEADER_SIZE);
	expect_equal(be16toh(reply.preamble.op), CM_REPLY);
	expect_equal(seen.rtr.path_mtu, IBV_MTU_1024);
	expect_equal(seen.rtr.dest_qp_num, 0x1234);
	put(fd, &ready, sizeof(ready));
	expect_established(&passive);
	close(fd);
	expect_connection_event(&passive, DAT_CONNECTION_EVENT_DISCONNECTED);
}

enum fault { OLD_VERSION, OTHER_PROTOCOL, LONG_DATA, OTHER_QP_TYPE, NO_REQUEST, FAULTS };

TEST_EACH(a_bad_request_is_dropped_with_a_message, FAULTS)
{
	struct listener listener = listener_create(node_open_named("scm"));
	struct cm_message request = request_of_version(variant == OLD_VERSION ? 7 : CM_VERSION);
	int fd = dial(&listener);

	if (variant == OTHER_PROTOCOL)
		memcpy(&request, "MPA ID Req Frame", sizeof("MPA ID Req Frame"));
	else if (variant == LONG_DATA)
		request.private_data_size = htobe16(CM_PRIVATE_DATA + 1);
	else if (variant == OTHER_QP_TYPE)
		request.source.qp_type = IBV_QPT_UC;
	else if (variant == NO_REQUEST)
		request.preamble.op = htobe16(CM_REPLY);
	capture_log();
	put(fd, &request, CM_HEADER_SIZE + DATA_SIZE);
	expect_closed(fd);
	expect_logged(variant == OLD_VERSION ? "older than DAPL 2.1" : "sent no request");
	expect_still_listening(&listener);
}

TEST(sockets_that_never_finish_a_request_hold_up_nobody)
{
	struct listener listener = listener_create(node_open_named("scm"));
	int fds[100];

	for (int i = 0; i < COUNT_OF(fds); i++) {
		fds[i] = dial(&listener);
		put(fds[i], "", 1);
	}
	expect_still_listening(&listener);
	expect_closed(fds[0]);
	for (int i = 1; i < COUNT_OF(fds); i++)
		close(fds[i]);
}

TEST(a_listener_that_is_out_of_descriptors_says_so_and_goes_on)
{
	struct listener listener = listener_create(node_open_named("scm"));
	struct cm_message request = request_of_version(CM_VERSION);
	struct rlimit usual, none;
	int fd = dial(&listener);
	struct stat log;

	capture_log();
	expect_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
	none = (struct rlimit){ 0, usual.rlim_max };
	expect_equal(setrlimit(RLIMIT_NOFILE, &none), 0);
	put(fd, &request, CM_HEADER_SIZE + DATA_SIZE);
	await(!fstat(STDERR_FILENO, &log) && log.st_size > 0);
	expect_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
	expect_request_with_data(&listener);
	expect_logged_times("connections have to wait: Too many open files", 1);
	close(fd);
}

/* Variant 0 answers as a web server would, and variant 1 closes the socket. */
TEST_EACH(a_listener_of_another_protocol_is_named_as_the_cause, 2)
{
	struct endpoint active = endpoint_create(node_open_named("scm"));
	int holder, fd;
	DAT_CONN_QUAL port = reserve_qualifier(active.node, &holder);
	struct cm_message request;

	expect_equal(listen(holder, 1), 0);
	capture_log();
	expect_ok(try_connect(&active, node_address(active.node), port - SCM_PORT_OFFSET, 0, NULL));
	fd = accept(holder, NULL, NULL);
	expect_equal(recv(fd, &request, CM_HEADER_SIZE, MSG_WAITALL), CM_HEADER_SIZE);
	if (variant == 0)
		put(fd, "HTTP/1.1 400", strlen("HTTP/1.1 400"));
	close(fd);
	expect_connection_event(&active, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
	expect_logged(variant ? "without an answer" : "the listener is not a socket CM");
	close(holder);
}
