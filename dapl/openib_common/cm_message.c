/* SPDX-License-Identifier: BSD-2-Clause */
/* Builds and checks the messages of the socket CM and the UD CM. */
#include "dapl/openib_common/cm_message.h"

#include <errno.h>
#include <string.h>

void cm_message_fill(struct cm_message *message, enum cm_op op, const void *private_data,
		     size_t size)
{
	message->preamble = (struct cm_preamble){ htobe16(CM_VERSION), htobe16(op) };
	message->private_data_size = htobe16(size);
	if (size)
		memcpy(message->private_data, private_data, size);
}

/* Later versions are accepted, as the reference accepts them. */
static int check_preamble(const struct cm_message *message, enum cm_op last_op)
{
	if (cm_op_of(message) < CM_REQUEST || cm_op_of(message) > last_op)
		return EPROTO;
	return be16toh(message->preamble.version) < CM_OLDEST_VERSION ? EPROTONOSUPPORT : 0;
}

static int check_header(const struct cm_message *message)
{
	if (cm_op_of(message) == CM_REQUEST && message->source.qp_type != IBV_QPT_RC &&
	    !cm_is_for_datagrams(message))
		return EPROTO;
	return cm_private_data_size(message) > CM_PRIVATE_DATA ? EPROTO : 0;
}

int cm_parse_stream(const struct cm_message *message, size_t received, size_t *wanted)
{
	int error;

	*wanted = sizeof(message->preamble);
	if (received < *wanted)
		return 0;
	error = check_preamble(message, CM_SYSTEM_REJECT);
	*wanted = CM_HEADER_SIZE;
	if (error || received < *wanted)
		return error;
	error = check_header(message);
	if (!error)
		*wanted += cm_private_data_size(message);
	return error;
}

int cm_parse_datagram(const void *bytes, size_t size, struct cm_message *message)
{
	int error;

	if (size < sizeof(message->preamble))
		return EPROTO;
	memset(message, 0, sizeof(*message));
	memcpy(message, bytes, dapl_min(size, sizeof(*message)));
	error = check_preamble(message, CM_DISCONNECT_REPLY);
	if (error)
		return error;
	/* In a later message with no private data, the reference repeats the request's size. */
	if (size == CM_HEADER_SIZE && cm_op_of(message) != CM_REQUEST)
		message->private_data_size = 0;
	return size < CM_HEADER_SIZE + cm_private_data_size(message) ? EPROTO
								     : check_header(message);
}
