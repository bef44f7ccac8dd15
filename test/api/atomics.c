/* SPDX-License-Identifier: BSD-2-Clause */
/* Fetch-and-add, compare-and-swap, and writes with immediate data. */
#include "harness/harness.h"

TEST_GROUP("atomics", "data");

static uint64_t *word_of(const struct buffer *buffer)
{
	return (uint64_t *)buffer->data;
}

static void expect_extended(DAT_EVD_HANDLE evd, DAT_IB_DTOS operation, DAT_IB_EXT_TYPE type,
			    size_t length, uint32_t *immediate)
{
	DAT_EVENT event = expect_event(evd, DAT_IB_DTO_EVENT);
	const DAT_DTO_COMPLETION_EVENT_DATA *completion =
		&event.event_data.dto_completion_event_data;
	DAT_IB_EXTENSION_EVENT_DATA extension = extension_data(&event);

	expect_equal(completion->status, DAT_DTO_SUCCESS);
	expect_equal(completion->user_cookie.as_64, 1);
	expect_equal(completion->operation, operation);
	expect_equal(completion->transfered_length, length);
	expect_equal(extension.type, type);
	expect_equal(extension.status, DAT_OP_SUCCESS);
	if (immediate)
		*immediate = extension.val.immed.data;
}

static DAT_RETURN try_add(const struct endpoint *endpoint, DAT_LMR_TRIPLET result,
			  DAT_RMR_TRIPLET word, uint64_t addend)
{
	return dat_ib_post_fetch_and_add(endpoint->ep, addend, &result, cookie_of(1), &word,
					 DAT_COMPLETION_DEFAULT_FLAG);
}

static uint64_t fetch_and_add(const struct endpoint *endpoint, const struct buffer *result,
			      const struct buffer *word, uint64_t addend)
{
	expect_ok(try_add(endpoint, local_part(result, 0, 8), remote_part(word, 0, 8), addend));
	expect_extended(endpoint->request_evd, DAT_IB_DTO_FETCH_ADD, DAT_IB_FETCH_AND_ADD, 8, NULL);
	return *word_of(result);
}

static uint64_t compare_and_swap(const struct endpoint *endpoint, const struct buffer *result,
				 const struct buffer *word, uint64_t expected, uint64_t desired)
{
	DAT_LMR_TRIPLET local = local_part(result, 0, 8);
	DAT_RMR_TRIPLET remote = remote_part(word, 0, 8);

	expect_ok(dat_ib_post_cmp_and_swap(endpoint->ep, expected, desired, &local, cookie_of(1),
					   &remote, DAT_COMPLETION_DEFAULT_FLAG));
	expect_extended(endpoint->request_evd, DAT_IB_DTO_CMP_SWAP, DAT_IB_CMP_AND_SWAP, 8, NULL);
	return *word_of(result);
}

TEST(fetch_and_add_returns_the_old_value)
{
	struct pair pair = pair_connect();
	struct buffer result = buffer_create(pair.active.node, 16);
	struct buffer word = buffer_create(pair.passive.node, 16);

	require(pair.active.node, DAT_IB_ATTR_FETCH_AND_ADD);
	*word_of(&word) = 0x01020304FFFFFFFF;
	expect_equal(fetch_and_add(&pair.active, &result, &word, 1), 0x01020304FFFFFFFF);
	expect_equal(fetch_and_add(&pair.active, &result, &word, -2), 0x0102030500000000);
	expect_equal(*word_of(&word), 0x01020304FFFFFFFE);
	expect_untouched(result.data + 8, 8);
	expect_untouched(word.data + 8, 8);
}

TEST(compare_and_swap_swaps_only_on_a_match)
{
	const uint64_t old = 0x1122334455667788;
	struct pair pair = pair_connect();
	struct buffer result = buffer_create(pair.active.node, 8);
	struct buffer word = buffer_create(pair.passive.node, 8);

	require(pair.active.node, DAT_IB_ATTR_CMP_AND_SWAP);
	*word_of(&word) = old;
	expect_equal(compare_and_swap(&pair.active, &result, &word, (uint32_t)old, 5), old);
	expect_equal(*word_of(&word), old);
	expect_equal(compare_and_swap(&pair.active, &result, &word, old, ~old), old);
	expect_equal(*word_of(&word), ~old);
}

TEST(an_atomic_checks_its_arguments)
{
	struct pair pair = pair_connect();
	struct buffer result = buffer_create(pair.active.node, 8);
	struct buffer read_only = buffer_create_with(pair.active.node, 8, DAT_MEM_PRIV_READ_FLAG);
	struct buffer word = buffer_create(pair.passive.node, 16);
	struct endpoint unconnected = endpoint_create(pair.active.node);
	DAT_LMR_TRIPLET local = local_all(&result);
	DAT_RMR_TRIPLET remote = remote_part(&word, 0, 8);

	require(pair.active.node, DAT_IB_ATTR_FETCH_AND_ADD);
	expect_result(try_add(&unconnected, local, remote, 1), DAT_INVALID_STATE);
	expect_result(try_add(&pair.active, local_part(&result, 0, 4), remote, 1),
		      DAT_LENGTH_ERROR);
	expect_result(try_add(&pair.active, local, remote_part(&word, 4, 8), 1),
		      DAT_INVALID_PARAMETER);
	expect_result(try_add(&pair.active, local_all(&read_only), remote, 1),
		      DAT_PRIVILEGES_VIOLATION);
	expect_result(dat_ib_post_fetch_and_add(pair.active.ep, 1, NULL, cookie_of(1), &remote, 0),
		      DAT_INVALID_PARAMETER);
	expect_result(dat_ib_post_fetch_and_add(pair.active.ep, 1, &local, cookie_of(1), NULL, 0),
		      DAT_INVALID_PARAMETER);
	expect_working(&pair.active, &pair.passive);
	expect_untouched(word.data, word.size);
}

TEST_EACH(an_atomic_without_the_right_breaks_the_connection, 2)
{
	struct pair pair = pair_connect();
	struct buffer result = buffer_create(pair.active.node, 8);
	/* "All" privileges leave out that of atomics. */
	struct buffer word =
		variant ? buffer_create(pair.passive.node, 12)
			: buffer_create_with(pair.passive.node, 8, DAT_MEM_PRIV_ALL_FLAG);

	require(pair.active.node, DAT_IB_ATTR_FETCH_AND_ADD);
	expect_ok(try_add(&pair.active, local_all(&result), remote_part(&word, variant ? 8 : 0, 8),
			  1));
	expect_refusal(&pair.active, &pair.passive, 1);
	expect_untouched(word.data, word.size);
	expect_untouched(result.data, 8);
}

#define ADDERS 4
#define ADDS 300

struct adder {
	struct endpoint endpoint;
	struct buffer word;
	bool swaps;
	pthread_t thread;
};

/* How many times each value was fetched. */
static atomic_int fetched[ADDERS * ADDS];

static void *add_repeatedly(void *argument)
{
	const struct adder *adder = argument;
	struct buffer result = buffer_create(adder->endpoint.node, 8);
	uint64_t guess = 0;

	for (int added = 0; added < ADDS;) {
		uint64_t old = adder->swaps
				       ? compare_and_swap(&adder->endpoint, &result, &adder->word,
							  guess, guess + 1)
				       : fetch_and_add(&adder->endpoint, &result, &adder->word, 1);

		expect(old < COUNT_OF(fetched));
		if (!adder->swaps || old == guess) {
			fetched[old++]++;
			added++;
		}
		guess = old;
	}
	return NULL;
}

/* Two target IAs register the word, and half of the initiators refuse shared memory. */
TEST(atomics_are_atomic_across_endpoints_and_links)
{
	struct node *targets[] = { node_open(), node_open() };
	uint8_t *memory = memory_create(8);
	struct adder adders[ADDERS];

	require(targets[0], DAT_IB_ATTR_FETCH_AND_ADD);
	require(targets[0], DAT_IB_ATTR_CMP_AND_SWAP);
	memset(memory, 0, 8);
	for (int i = 0; i < ADDERS; i++) {
		struct node *target = targets[i % 2];
		struct endpoint passive = endpoint_create(target);

		if (i >= ADDERS / 2) {
			setenv("DAPL_SOFT_SHM", "0", 1);
			if (passive.link && strcmp(passive.link, "shm") == 0)
				passive.link = "tcp";
		}
		adders[i] = (struct adder){
			.endpoint = endpoint_create(node_open()),
			.word = buffer_register(target, target->pz, memory, 8,
						DAT_MEM_PRIV_ALL_FLAG |
							DAT_IB_MEM_PRIV_REMOTE_ATOMIC),
			.swaps = i == 1 || i == 2,
		};
		adders[i].endpoint.link = passive.link;
		endpoints_connect(&adders[i].endpoint, &passive);
	}
	for (int i = 0; i < ADDERS; i++)
		expect_equal(pthread_create(&adders[i].thread, NULL, add_repeatedly, &adders[i]),
			     0);
	for (int i = 0; i < ADDERS; i++)
		expect_equal(pthread_join(adders[i].thread, NULL), 0);
	expect_equal(*word_of(&adders[0].word), COUNT_OF(fetched));
	for (int i = 0; i < COUNT_OF(fetched); i++)
		expect_equal(fetched[i], 1);
}

TEST_EACH(immediate_data_takes_a_receive_and_tells_the_length, 8)
{
	static const size_t sizes[] = { 0, 8, 5000, MIB };
	size_t size = sizes[variant / 2];
	bool receive_is_late = variant % 2;
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.active.node, MIB, 0);
	struct buffer target = buffer_create(pair.passive.node, MIB + 8);
	struct buffer unused = buffer_create(pair.passive.node, 4);
	DAT_LMR_TRIPLET local = local_part(&source, 0, size);
	DAT_RMR_TRIPLET remote = remote_part(&target, 0, size);
	uint32_t immediate;

	require(pair.active.node, DAT_IB_ATTR_IMMED_DATA);
	if (receive_is_late)
		require(pair.active.node, DAT_DAPL_ATTR_SEND_WAITS);
	else
		post_recv(&pair.passive, local_all(&unused), 1);
	/* The length of an earlier write is no part of it. */
	post_write(&pair.active, local_part(&source, 0, 4), remote_part(&target, MIB + 4, 4), 2);
	expect_done(&pair.active, 2);
	expect_ok(dat_ib_post_rdma_write_immed(pair.active.ep, size > 0, &local, cookie_of(1),
					       &remote, 0xA1B2C3D4, DAT_COMPLETION_DEFAULT_FLAG));
	if (receive_is_late) {
		expect_no_event(pair.passive.recv_evd);
		post_recv(&pair.passive, local_all(&unused), 1);
	}
	expect_extended(pair.passive.recv_evd, DAT_IB_DTO_RECV_IMMED, DAT_IB_RDMA_WRITE_IMMED_DATA,
			size, &immediate);
	expect_equal(immediate, 0xA1B2C3D4);
	expect_pattern(target.data, size, 0);
	expect_untouched(target.data + size, 4);
	expect_untouched(unused.data, unused.size);
	expect_extended(pair.active.request_evd, DAT_IB_DTO_RDMA_WRITE_IMMED,
			DAT_IB_RDMA_WRITE_IMMED, size, NULL);
}
