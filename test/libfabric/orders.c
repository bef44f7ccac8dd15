/* SPDX-License-Identifier: BSD-2-Clause */
/* Each order that the provider claims between RMA and atomic operations, and FI_RMA_EVENT. */
#include "test/libfabric/station.h"

TEST_GROUP("orders", "");

#define WORDS (LARGE / sizeof(uint64_t))
#define ROUNDS 8

enum access { READ, WRITE, ATOMIC_READ, ATOMIC_WRITE, ACCESSES };

static struct station *initiator, *target;
static struct window window;

static void begin(struct options options)
{
	options.caps |= FI_RMA | FI_ATOMIC;
	stations_pair_with(options, &initiator, &target);
	target->makes_no_call = true;
	window = window_open(target, 0, LARGE, FI_REMOTE_READ | FI_REMOTE_WRITE);
}

/* Reaches the last words of the window, which a long operation gets to last. */
static void access_words(enum access access, uint64_t *words, size_t count)
{
	uint64_t address = window.address + (WORDS - count) * sizeof(*words), key = window.key;
	struct fid_ep *ep = initiator->ep;

	if (access == READ)
		post(fi_read(ep, words, count * sizeof(*words), NULL, 0, address, key, NULL));
	else if (access == WRITE)
		post(fi_write(ep, words, count * sizeof(*words), NULL, 0, address, key, NULL));
	else if (access == ATOMIC_READ)
		post(fi_fetch_atomic(ep, NULL, count, NULL, words, NULL, 0, address, key, FI_UINT64,
				     FI_ATOMIC_READ, NULL));
	else
		post(fi_atomic(ep, words, count, NULL, 0, address, key, FI_UINT64, FI_ATOMIC_WRITE,
			       NULL));
}

static bool is_write(enum access access)
{
	return access == WRITE || access == ATOMIC_WRITE;
}

static atomic_bool is_counting;

static void *count_up(void *word)
{
	while (is_counting) {
		for (int i = 0; i < 1000; i++)
			__atomic_fetch_add((uint64_t *)word, 1, __ATOMIC_RELAXED);
		sched_yield();
	}
	return NULL;
}

/*
 * A long operation is followed by one on its last word. Two reads can only be told apart on a word
 * that changes, so for those a thread of the target counts it up.
 */
STATION_TEST_EACH(a_short_access_does_not_pass_a_long_one, ACCESSES *ACCESSES)
{
	const enum access first = (enum access)(variant / ACCESSES);
	const enum access second = (enum access)(variant % ACCESSES);
	uint64_t *words = (uint64_t *)(void *)memory_create(LARGE), *last_word, word;
	pthread_t counter;

	begin((struct options){ 0 });
	if (!is_write(first) && is_write(second) && (first == READ || second == WRITE)) {
		expect(!(initiator->info->tx_attr->msg_order & (FI_ORDER_WAR | FI_ORDER_RMA_WAR)));
		return;
	}
	last_word = (uint64_t *)(void *)window.data + WORDS - 1;
	is_counting = !is_write(first) && !is_write(second);
	expect_zero(pthread_create(&counter, NULL, count_up, last_word));
	for (uint64_t round = 0; round < ROUNDS; round++) {
		if (!is_counting)
			*last_word = 3 * round;
		words[WORDS - 1] = 3 * round + 1;
		word = 3 * round + 2;
		access_words(first, words, WORDS);
		access_words(second, &word, 1);
		expect_success(initiator, NULL);
		expect_success(initiator, NULL);
		if (is_counting)
			expect(word >= words[WORDS - 1]);
		else if (is_write(second))
			expect(*last_word == word &&
			       words[WORDS - 1] == 3 * round + is_write(first));
		else
			expect_equal(word, 3 * round + 1);
	}
	is_counting = false;
	expect_zero(pthread_join(counter, NULL));
}

/* A long atomic operation goes in parts, and counts once. */
STATION_TEST_EACH(the_target_counts_each_access_once_it_is_over, ACCESSES)
{
	const enum access access = (enum access)variant;
	uint64_t *words = (uint64_t *)(void *)memory_with_pattern(LARGE, 1);
	struct fid_cntr *of_region;

	begin((struct options){ .caps = FI_RMA_EVENT,
				.counted = is_write(access) ? FI_REMOTE_WRITE : FI_REMOTE_READ });
	expect_zero(fi_cntr_open(target->domain, &(struct fi_cntr_attr){ 0 }, &of_region, NULL));
	expect_zero(fi_mr_bind(window.mr, &of_region->fid, FI_REMOTE_WRITE));
	access_words(access, words, WORDS);
	expect_zero(fi_cntr_wait(target->counter, 1, (int)(patience() / 1000)));
	if (is_write(access))
		expect_pattern(window.data, LARGE, 1);
	expect_success(initiator, NULL);
	/* One of the other direction, which the endpoint's counter is not bound for. */
	access_words(is_write(access) ? READ : WRITE, words, 1);
	expect_success(initiator, NULL);
	access_words(access, words, 1);
	expect_success(initiator, NULL);
	await(fi_cntr_read(target->counter) >= 2);
	expect_equal(fi_cntr_read(target->counter), 2);
	expect_equal(fi_cntr_read(of_region), is_write(access) ? 2 : 1);
	expect_equal(fi_close(&of_region->fid), -FI_EBUSY);
	window_close(&window);
	expect_zero(fi_close(&of_region->fid));
}
