/* SPDX-License-Identifier: BSD-2-Clause */
/* Each limit that a query reports can be reached, and not passed. */
#include "harness/harness.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

TEST_GROUP("limits", "large");

static void expect_beyond_limit(DAT_RETURN result)
{
	if (DAT_GET_TYPE(result) != DAT_INSUFFICIENT_RESOURCES)
		expect_result(result, DAT_INVALID_PARAMETER);
}

TEST(an_evd_may_be_as_long_as_its_limit)
{
	struct node *node = node_open();
	DAT_COUNT limit = node->attr.max_evd_qlen;
	DAT_EVD_HANDLE evd = evd_create(node, limit, DAT_EVD_DTO_FLAG);
	DAT_EVD_PARAM param;

	expect_ok(dat_evd_query(evd, DAT_EVD_FIELD_EVD_QLEN, &param));
	expect_equal(param.evd_qlen, limit);
	expect_ok(dat_evd_resize(evd, 1));
	expect_ok(dat_evd_resize(evd, limit));
	expect_beyond_limit(dat_evd_resize(evd, limit + 1));
	expect_beyond_limit(dat_evd_create(node->ia, limit + 1, NULL, DAT_EVD_DTO_FLAG, &evd));
}

TEST(endpoint_attributes_stop_at_their_limits)
{
	struct endpoint endpoint = endpoint_prepare(node_open());
	const DAT_IA_ATTR *limits = &endpoint.node->attr;
	DAT_EP_ATTR attr;
	const struct {
		DAT_COUNT *value;
		DAT_COUNT limit;
	} counts[] = {
		{ &attr.max_recv_dtos, limits->max_dto_per_ep },
		{ &attr.max_request_dtos, limits->max_dto_per_ep },
		{ &attr.max_recv_iov, limits->max_iov_segments_per_dto },
		{ &attr.max_request_iov, limits->max_iov_segments_per_dto },
		{ &attr.max_rdma_read_in, limits->max_rdma_read_per_ep_in },
		{ &attr.max_rdma_read_out, limits->max_rdma_read_per_ep_out },
	};

	for (int i = 0; i < COUNT_OF(counts); i++) {
		attr = default_ep_attr(endpoint.node);
		*counts[i].value = counts[i].limit;
		expect_ok(try_create_ep(&endpoint, &attr));
		++*counts[i].value;
		expect_beyond_limit(try_create_ep(&endpoint, &attr));
	}
}

static void deepest_queues(DAT_EP_ATTR *attr, const struct node *node)
{
	attr->max_recv_dtos = node->attr.max_dto_per_ep;
	attr->max_request_dtos = node->attr.max_dto_per_ep;
	attr->max_recv_iov = 1;
	attr->max_request_iov = 1;
}

TEST(the_deepest_queues_fill_and_drain)
{
	struct pair pair = pair_connect_with(deepest_queues);
	DAT_COUNT depth = pair.active.node->attr.max_dto_per_ep;

	expect_ok(dat_evd_resize(pair.active.request_evd, depth));
	expect_ok(dat_evd_resize(pair.passive.recv_evd, depth));
	for (DAT_COUNT i = 0; i < depth; i++)
		post_recv(&pair.passive, NO_DATA, i);
	for (DAT_COUNT i = 0; i < depth; i++)
		post_send(&pair.active, NO_DATA, i);
	expect_result(try_recv(&pair.passive, NO_DATA, 0, 0), DAT_INSUFFICIENT_RESOURCES);
	expect_result(try_send(&pair.active, NO_DATA, 0, 0), DAT_INSUFFICIENT_RESOURCES);
	for (DAT_COUNT i = 0; i < depth; i++)
		expect_received(&pair.passive, i, 0);
	for (DAT_COUNT i = 0; i < depth; i++)
		expect_done(&pair.active, i);
	expect_no_event(pair.passive.node->async_evd);
}

TEST(the_deepest_srq_fills)
{
	struct node *node = node_open();
	DAT_COUNT depth = node->attr.max_recv_per_srq;
	DAT_SRQ_ATTR attr = { depth + 1, 1, 0 };
	DAT_SRQ_HANDLE srq;

	require_that(node->provider.srq_supported, "SRQs");
	expect_beyond_limit(dat_srq_create(node->ia, node->pz, &attr, &srq));
	attr.max_recv_dtos = depth;
	expect_ok(dat_srq_create(node->ia, node->pz, &attr, &srq));
	expect_beyond_limit(dat_srq_resize(srq, depth + 1));
	for (DAT_COUNT i = 0; i < depth; i++)
		expect_ok(dat_srq_post_recv(srq, 0, NULL, cookie_of(i)));
	expect_result(dat_srq_post_recv(srq, 0, NULL, cookie_of(0)), DAT_INSUFFICIENT_RESOURCES);
}

static void widest_requests(DAT_EP_ATTR *attr, const struct node *node)
{
	attr->max_recv_iov = node->attr.max_iov_segments_per_dto;
	attr->max_request_iov = node->attr.max_iov_segments_per_dto;
	attr->max_rdma_read_iov = node->attr.max_iov_segments_per_rdma_read;
	attr->max_rdma_write_iov = node->attr.max_iov_segments_per_rdma_write;
	attr->max_rdma_read_in = node->attr.max_rdma_read_per_ep_in;
	attr->max_rdma_read_out = node->attr.max_rdma_read_per_ep_out;
	attr->max_request_dtos = MAX(QUEUE_DEPTH, 2 * attr->max_rdma_read_out);
}

static DAT_RETURN try_vector(const struct endpoint *endpoint, enum operation operation,
			     DAT_COUNT count, DAT_LMR_TRIPLET *segments, DAT_RMR_TRIPLET remote)
{
	if (operation == OP_SEND)
		return dat_ep_post_send(endpoint->ep, count, segments, cookie_of(1), 0);
	if (operation == OP_WRITE)
		return dat_ep_post_rdma_write(endpoint->ep, count, segments, cookie_of(1), &remote,
					      0);
	return dat_ep_post_rdma_read(endpoint->ep, count, segments, cookie_of(1), &remote, 0);
}

#define MOST_SEGMENTS 256

/* Segments run backwards through memory on both sides of a send, and on one side of an RDMA. */
TEST_EACH(a_request_may_have_the_most_segments, 2 * OPERATIONS)
{
	enum operation operation = variant % OPERATIONS;
	size_t piece = variant < OPERATIONS ? 3 : 9001;
	struct pair pair = pair_connect_with(widest_requests);
	const DAT_IA_ATTR *attr = &pair.active.node->attr;
	const DAT_COUNT limits[] = { attr->max_iov_segments_per_dto,
				     attr->max_iov_segments_per_rdma_write,
				     attr->max_iov_segments_per_rdma_read };
	DAT_COUNT count = limits[operation];
	struct buffer near = buffer_create_filled(pair.active.node, (count + 1) * piece, 0);
	struct buffer far = buffer_create_filled(pair.passive.node, near.size, 7);
	DAT_LMR_TRIPLET near_pieces[MOST_SEGMENTS];
	DAT_LMR_TRIPLET far_pieces[MOST_SEGMENTS];

	expect(count < MOST_SEGMENTS);
	for (DAT_COUNT i = 0; i <= count; i++) {
		near_pieces[i] = local_part(&near, (count - i) * piece, piece);
		far_pieces[i] = local_part(&far, (count - i) * piece, piece);
	}
	expect_result(try_vector(&pair.active, operation, count + 1, near_pieces, remote_all(&far)),
		      DAT_INVALID_PARAMETER);
	if (operation == OP_SEND) {
		expect_result(
			dat_ep_post_recv(pair.passive.ep, count + 1, far_pieces, cookie_of(2), 0),
			DAT_INVALID_PARAMETER);
		expect_ok(dat_ep_post_recv(pair.passive.ep, count, far_pieces, cookie_of(2), 0));
	}
	expect_ok(try_vector(&pair.active, operation, count, near_pieces,
			     remote_part(&far, 0, count * piece)));
	expect_done(&pair.active, 1);
	if (operation == OP_SEND)
		expect_received(&pair.passive, 2, count * piece);
	settle(&pair.active, &pair.passive);
	for (DAT_COUNT i = 0; i < count; i++) {
		size_t near_offset = (count - i) * piece;
		size_t far_offset = operation == OP_SEND ? near_offset : i * piece;
		unsigned int seed = operation == OP_READ ? 7 + far_offset : near_offset;

		expect_pattern(near.data + near_offset, piece, seed);
		expect_pattern(far.data + far_offset, piece, seed);
	}
}

TEST(the_most_reads_may_be_in_flight_and_more_wait_their_turn)
{
	struct pair pair = pair_connect_with(widest_requests);
	size_t count = 2 * (size_t)pair.active.node->attr.max_rdma_read_per_ep_out;
	struct buffer sink = buffer_create(pair.active.node, count * KIB);
	struct buffer source = buffer_create_filled(pair.passive.node, sink.size, 0);

	for (size_t i = 0; i < count; i++)
		post_read(&pair.active, local_part(&sink, i * KIB, KIB),
			  remote_part(&source, i * KIB, KIB), i);
	for (size_t i = 0; i < count; i++)
		expect_done(&pair.active, i);
	expect_pattern(sink.data, sink.size, 0);
}

#define PERIOD (4 * MIB)

/* A range in which one piece of memory repeats, but for the last two periods. */
static struct buffer repeating_buffer(const struct node *node, size_t size)
{
	size_t periods = size / PERIOD + 1;
	uint8_t *data = mmap(NULL, periods * PERIOD, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int file = memfd_create("period", MFD_CLOEXEC);

	expect(data != MAP_FAILED);
	expect_equal(ftruncate(file, PERIOD), 0);
	for (size_t i = 0; i + 2 < periods; i++)
		expect(mmap(data + i * PERIOD, PERIOD, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) != MAP_FAILED);
	close(file);
	return buffer_register(node, node->pz, data, size, DAT_MEM_PRIV_ALL_FLAG);
}

TEST_EACH(the_largest_message_arrives, OPERATIONS)
{
	struct pair pair = pair_connect();
	const DAT_IA_ATTR *attr = &pair.active.node->attr;
	size_t size = variant == OP_SEND ? attr->max_message_size : attr->max_rdma_size;

	/* Pinning these gigabytes is more than a test may ask. */
	require(pair.active.node, DAT_DAPL_ATTR_UNPINNED_MEMORY);

	struct buffer near = repeating_buffer(pair.active.node, size + 1);
	struct buffer far = repeating_buffer(pair.passive.node, size + 1);
	uint8_t *source = variant == OP_READ ? far.data : near.data;
	uint8_t *sink = variant == OP_READ ? near.data : far.data;

	pattern_fill(source, PERIOD, 1);
	pattern_fill(source + size - PERIOD, PERIOD + 1, 2);
	sink[size] = GUARD_BYTE;
	expect_result(try_post(&pair.active, variant, local_all(&near), remote_all(&far), 1),
		      DAT_LENGTH_ERROR);
	if (variant == OP_SEND)
		post_recv(&pair.passive, local_part(&far, 0, size), 2);
	expect_ok(try_post(&pair.active, variant, local_part(&near, 0, size),
			   remote_part(&far, 0, size), 1));
	expect_done(&pair.active, 1);
	if (variant == OP_SEND)
		expect_received(&pair.passive, 2, size);
	settle(&pair.active, &pair.passive);
	expect_pattern(sink, PERIOD, 1);
	expect_pattern(sink + size - PERIOD, PERIOD, 2);
	expect_untouched(sink + size, 1);
}

TEST(the_largest_lmr_is_reached_to_its_end)
{
	struct pair pair = pair_connect();
	struct node *node = pair.passive.node;
	size_t size = node->attr.max_lmr_block_size;
	struct buffer source = buffer_create_filled(pair.active.node, 8, 0);

	require(node, DAT_DAPL_ATTR_UNPINNED_MEMORY);

	uint8_t *data = mmap(NULL, size, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	expect(data != MAP_FAILED);

	struct buffer target = buffer_register(node, node->pz, data, size, DAT_MEM_PRIV_ALL_FLAG);

	post_write(&pair.active, local_all(&source), remote_part(&target, size - 8, 8), 1);
	await_pattern(data + size - 8, 8, 0);
}
