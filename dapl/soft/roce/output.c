/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends packets, many in one system call where the kernel can segment UDP.
 *
 * A batch that the kernel has no room for is kept, and blocks its path until a retry gets it out.
 * Dropping it would cost an adapter a time-out of a second. Raw system calls are used, as libc's
 * are cancellation points.
 */
#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/soft/roce/qp.h"

#define SHORTEST_RETRY_PAUSE_NS (50 * DAPL_NS_PER_US)
#define LONGEST_RETRY_PAUSE_NS (10 * DAPL_NS_PER_MS)
/* What a packet or a fragment may have beyond the MTU. */
#define MOST_HEADER_BYTES (ROCE_MAX_PACKET - ROCE_MAX_MTU)

int roce_send_to(int fd, const union dapl_address *destination, const void *bytes, size_t size)
{
	return syscall(SYS_sendto, fd, bytes, size, 0, destination,
		       dapl_address_size(destination)) < 0
		       ? errno
		       : 0;
}

static int send_segmented(struct roce_path *path, struct roce_batch *batch)
{
	uint16_t segment_size = (uint16_t)batch->segment_size;
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(segment_size))];
	} control = { .header = { .cmsg_len = CMSG_LEN(sizeof(segment_size)),
				  .cmsg_level = SOL_UDP,
				  .cmsg_type = UDP_SEGMENT } };
	struct iovec iov = { batch->bytes, batch->size };
	const struct msghdr message = { .msg_name = &path->peer,
					.msg_namelen = dapl_address_size(&path->peer),
					.msg_iov = &iov,
					.msg_iovlen = 1,
					.msg_control = &control,
					.msg_controllen = sizeof(control) };

	memcpy(CMSG_DATA(&control.header), &segment_size, sizeof(segment_size));
	return syscall(SYS_sendmsg, path->fd, &message, 0) < 0 ? errno : 0;
}

/* EAGAIN comes from a full socket, and ENOBUFS from a full queue of the interface. */
static bool is_lack_of_room(int error)
{
	return error == EAGAIN || error == ENOBUFS;
}

/* Returns 0, or the error that says that there is no room for the rest. */
DAPL_INLINE int send_singly(struct roce_path *path, struct roce_batch *batch, int batch_error)
{
	for (uint32_t size; batch->sent < batch->size; batch->sent += size) {
		uint8_t *packet = batch->bytes + batch->sent;
		int error;

		size = (uint32_t)dapl_min(batch->segment_size, batch->size - batch->sent);
		if (batch->sent && batch->segmented)
			roce_icrc_seal(&path->flow, packet, size, 0);
		error = roce_send_to(path->fd, &path->peer, packet, size);
		/* A call also fails to report an earlier packet's ICMP error. */
		if (unlikely(error) && !is_lack_of_room(error) && roce_path_read_bounces(path))
			error = roce_send_to(path->fd, &path->peer, packet, size);
		if (unlikely(is_lack_of_room(error)))
			return error;
		if (unlikely(error)) {
			path->host->counters[DAPL_PACKETS_UNSENT]++;
			roce_path_read_bounces(path);
		} else if (unlikely(batch_error == EIO || batch_error == EINVAL) && !batch->sent) {
			dapl_log(DAPL_LOG_UTIL,
				 "the route to %s cannot segment UDP: sending packets singly",
				 DAPL_ADDRESS_TEXT(&path->peer));
			path->can_segment = false;
		}
	}
	return 0;
}

/* As send_singly. An interface's queue that cannot take the batch may still take part of it. */
static int send_batch(struct roce_path *path, struct roce_batch *batch)
{
	int error = 0;

	if (batch->count > 1 && batch->segmented && !batch->sent) {
		error = send_segmented(path, batch);
		if (likely(!error) || error == EAGAIN)
			return error;
		roce_path_read_bounces(path);
	}
	return send_singly(path, batch, error);
}

static void retry_after(struct roce_path *path, uint64_t pause_ns)
{
	path->retry_pause_ns =
		dapl_min(dapl_max(pause_ns, SHORTEST_RETRY_PAUSE_NS), LONGEST_RETRY_PAUSE_NS);
	dapl_group_timer_start(roce_group_of(path->host), &path->retry, path->retry_pause_ns);
}

/* No event says when an interface's queue has room, so the pause adapts to the link's rate. */
void roce_output_retry(struct dapl_timer *retry)
{
	struct roce_path *path = container_of(retry, struct roce_path, retry);
	struct roce_batch *batch = &path->unsent;
	uint32_t sent = batch->sent;
	int error = send_batch(path, batch);
	struct dapl_list *link;

	if (error && batch->sent != sent) {
		retry_after(path, path->retry_pause_ns);
		return;
	}
	/* A device also gives ENOBUFS for a packet that it will never take, as one too long. */
	if (error == EAGAIN || (error && path->retry_pause_ns < LONGEST_RETRY_PAUSE_NS)) {
		retry_after(path, 2 * path->retry_pause_ns);
		return;
	}
	if (error)
		path->host->counters[DAPL_PACKETS_UNSENT] +=
			batch->count - sent / batch->segment_size;
	path->is_blocked = false;
	while (!path->is_blocked && (link = dapl_list_pop(&path->waiting)))
		roce_qp_transmit(container_of(link, struct roce_qp, due_link));
}

void roce_output_flush(struct roce_host *host)
{
	struct roce_batch *batch = &host->batch;
	struct roce_path *path = host->batch_path;

	if (!batch->count)
		return;
	if (unlikely(send_batch(path, batch))) {
		memcpy(&path->unsent, batch, offsetof(struct roce_batch, bytes) + batch->size);
		path->is_blocked = true;
		retry_after(path, path->retry_pause_ns / 2);
	}
	host->counters[DAPL_PACKETS_SENT] += batch->count;
	batch->count = 0;
	batch->size = 0;
	batch->sent = 0;
}

/* Makes room in the batch for count packets of this size. False if the path is blocked. */
DAPL_INLINE bool make_room(struct roce_path *path, uint32_t size, uint32_t count)
{
	struct roce_host *host = path->host;
	struct roce_batch *batch = &host->batch;

	if (batch->count && host->batch_path == path &&
	    (size == batch->segment_size || (size < batch->segment_size && count == 1)) &&
	    batch->size == batch->count * batch->segment_size &&
	    batch->count + count <= ROCE_MAX_BATCH_PACKETS &&
	    batch->size + count * size <= ROCE_BATCH_SIZE)
		return true;
	roce_output_flush(host);
	host->batch_path = path;
	batch->segment_size = size;
	batch->segmented = path->can_segment;
	return !path->is_blocked;
}

/* Takes in the packet that has been written at the batch's end. */
DAPL_INLINE void add_to_batch(struct roce_path *path, struct roce_batch *batch, uint32_t size)
{
	roce_icrc_seal(&path->flow, batch->bytes + batch->size, size,
		       batch->segmented ? batch->count : 0);
	batch->count++;
	batch->size += size;
}

/* The fragments are equally long, so that they share a batch. The last is padded. */
static DAPL_COLD bool output_fragments(struct roce_path *path, const struct roce_packet *packet,
				       struct soft_cursor *source)
{
	uint32_t size = roce_packet_size(packet);
	uint32_t count = (size - MOST_HEADER_BYTES - 1) / path->mtu + 1;
	uint8_t whole[ROCE_MAX_PACKET + ROCE_MIN_MTU] = { 0 };
	struct roce_batch *batch = &path->host->batch;
	struct roce_packet fragment = { .opcode = ROCE_FRAGMENT,
					.qpn = packet->qpn,
					.psn = packet->psn,
					.dma_length = size,
					.length = (uint32_t)dapl_round_up((size - 1) / count + 1,
									  4) };

	if (!make_room(path, roce_packet_size(&fragment), count))
		return false;
	soft_cursor_gather(source, packet->length, roce_packet_encode(packet, whole));
	roce_icrc_seal(&path->flow, whole, size, 0);
	for (; fragment.address < size; fragment.address += fragment.length) {
		memcpy(roce_packet_encode(&fragment, batch->bytes + batch->size),
		       whole + fragment.address, fragment.length);
		add_to_batch(path, batch, roce_packet_size(&fragment));
	}
	return true;
}

bool roce_output(struct roce_path *path, const struct roce_packet *packet,
		 struct soft_cursor *source)
{
	struct roce_batch *batch = &path->host->batch;
	uint32_t size = roce_packet_size(packet);

	if (unlikely(size > path->mtu + MOST_HEADER_BYTES) && path->key.peer_is_ours)
		return output_fragments(path, packet, source);
	if (unlikely(!make_room(path, size, 1)))
		return false;
	soft_cursor_gather(source, packet->length,
			   roce_packet_encode(packet, batch->bytes + batch->size));
	add_to_batch(path, batch, size);
	return true;
}
