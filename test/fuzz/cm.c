/* SPDX-License-Identifier: BSD-2-Clause */
/* Fuzzes the parsers of the UD CM's datagrams and of the socket CM's stream. */
#include <errno.h>
#include <string.h>

#include "dapl/openib_common/cm_message.h"
#include "test/fuzz/fuzz.h"

/* What the connection managers rely on. */
static void check_accepted(const struct cm_message *message, const uint8_t *data, size_t size)
{
	size_t data_size = cm_private_data_size(message);

	must(be16toh(message->preamble.version) >= CM_OLDEST_VERSION);
	must(cm_op_of(message) >= CM_REQUEST && cm_op_of(message) <= CM_DISCONNECT_REPLY);
	must(data_size <= CM_PRIVATE_DATA && CM_HEADER_SIZE + data_size <= size);
	must(!memcmp(message->private_data, data + CM_HEADER_SIZE, data_size));
	must(cm_op_of(message) != CM_REQUEST || message->source.qp_type == IBV_QPT_RC ||
	     message->source.qp_type == IBV_QPT_UD);
}

/* Reads as the socket CM does, at most step bytes at a time, over the rest of an older message. */
static int read_stream(const uint8_t *data, size_t size, size_t step, struct cm_message *message)
{
	size_t received = 0, wanted;
	int error;

	memset(message, (int)step, sizeof(*message));
	while (!(error = cm_parse_stream(message, received, &wanted)) && received != wanted) {
		size_t count = dapl_min(dapl_min(wanted, size) - received, step);

		must(received < wanted && wanted <= sizeof(*message));
		if (!count)
			return EAGAIN;
		memcpy((char *)message + received, data + received, count);
		received += count;
	}
	must(error || received == CM_HEADER_SIZE + cm_private_data_size(message));
	return error;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cm_message datagram, stream;
	int datagram_error = cm_parse_datagram(data, size, &datagram);
	int stream_error = read_stream(data, size, 1, &stream);

	must(!datagram_error || datagram_error == EPROTO || datagram_error == EPROTONOSUPPORT);
	if (!datagram_error)
		check_accepted(&datagram, data, size);
	/* How the bytes arrive makes no difference, and a stream allows nothing more than a
	 * datagram. */
	must(read_stream(data, size, UINT8_MAX, &stream) == stream_error);
	if (!stream_error) {
		check_accepted(&stream, data, size);
		must(cm_op_of(&stream) <= CM_SYSTEM_REJECT && !datagram_error);
	}
	return 0;
}
