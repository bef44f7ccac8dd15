/* SPDX-License-Identifier: BSD-2-Clause */
/* Promise 6: every call is thread safe, and a wait may be cancelled. */
#include "harness/harness.h"

TEST_GROUP("threads", "data");

#define WORKERS 4
#define MESSAGES 200

struct worker {
	int index;
	struct pair pair;
	pthread_t thread;
};

static void run_workers(struct worker workers[WORKERS], void *(*work)(void *))
{
	for (int i = 0; i < WORKERS; i++) {
		workers[i].index = i;
		expect_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
	}
}

static void join_workers(struct worker workers[WORKERS])
{
	for (int i = 0; i < WORKERS; i++)
		expect_equal(pthread_join(workers[i].thread, NULL), 0);
}

static void *send_numbers(void *argument)
{
	const struct worker *worker = argument;
	struct buffer numbers = buffer_create(worker->pair.active.node, MESSAGES * sizeof(int));

	for (int i = 0; i < MESSAGES; i++) {
		DAT_RETURN posted;

		((int *)numbers.data)[i] = i * WORKERS + worker->index;
		await(DAT_GET_TYPE(
			      posted = try_send(&worker->pair.active,
						local_part(&numbers, i * sizeof(int), sizeof(int)),
						worker->index, 0)) != DAT_INSUFFICIENT_RESOURCES);
		expect_ok(posted);
	}
	return NULL;
}

static void deepen_receives(DAT_EP_ATTR *attr, const struct node *node)
{
	(void)node;
	attr->max_recv_dtos = WORKERS * MESSAGES;
}

TEST(threads_may_share_one_endpoint)
{
	struct pair pair = pair_connect_with(deepen_receives);
	struct buffer sink = buffer_create(pair.passive.node, sizeof(int) * WORKERS * MESSAGES);
	struct worker workers[WORKERS];
	int next[WORKERS] = { 0 };

	for (int i = 0; i < WORKERS * MESSAGES; i++)
		post_recv(&pair.passive, local_part(&sink, i * sizeof(int), sizeof(int)), i);
	for (int i = 0; i < WORKERS; i++)
		workers[i].pair = pair;
	run_workers(workers, send_numbers);
	for (int i = 0; i < WORKERS * MESSAGES; i++) {
		DAT_EVENT sent = expect_event(pair.active.request_evd, DAT_DTO_COMPLETION_EVENT);
		int sender = (int)sent.event_data.dto_completion_event_data.user_cookie.as_64;

		/* Both ends see one order, which keeps each thread's own. */
		expect_received(&pair.passive, i, sizeof(int));
		expect_equal(((int *)sink.data)[i], next[sender]++ * WORKERS + sender);
	}
	join_workers(workers);
}

static void *connect_and_transfer(void *argument)
{
	const struct worker *worker = argument;

	for (int round = 0; round < 5; round++) {
		struct endpoint active = endpoint_create(worker->pair.active.node);
		struct endpoint passive = endpoint_create(worker->pair.passive.node);
		struct buffer near = buffer_create_filled(active.node, 200 * KIB, worker->index);
		struct buffer far = buffer_create(passive.node, near.size);

		endpoints_connect(&active, &passive);
		post_write(&active, local_all(&near), remote_all(&far), 1);
		expect_done(&active, 1);
		for (int i = 0; i < 10; i++)
			expect_working(i % 2 ? &passive : &active, i % 2 ? &active : &passive);
		expect_pattern(far.data, far.size, worker->index);
		expect_ok(dat_ep_free(active.ep));
		expect_connection_end(&passive);
		expect_ok(dat_ep_free(passive.ep));
		expect_ok(dat_lmr_free(near.lmr));
		expect_ok(dat_lmr_free(far.lmr));
	}
	return NULL;
}

TEST(threads_may_share_one_ia)
{
	struct node *nodes[] = { node_open(), node_open() };
	struct worker workers[WORKERS];

	for (int i = 0; i < WORKERS; i++) {
		workers[i].pair.active.node = nodes[i % 2];
		workers[i].pair.passive.node = nodes[1 - i % 2];
	}
	run_workers(workers, connect_and_transfer);
	join_workers(workers);
}

static void *open_and_close(void *argument)
{
	(void)argument;
	for (int round = 0; round < 8; round++)
		node_close(node_open());
	return NULL;
}

TEST(threads_may_open_and_close_at_once)
{
	struct worker workers[WORKERS];

	run_workers(workers, open_and_close);
	join_workers(workers);
}

#define CONTESTED 200

static struct buffer contested[CONTESTED];
static atomic_int frees_won;

static void *free_contested(void *argument)
{
	(void)argument;
	for (int i = 0; i < CONTESTED; i++) {
		DAT_RETURN freed = dat_lmr_free(contested[i].lmr);

		if (freed == DAT_SUCCESS)
			frees_won++;
		else
			expect_result(freed, DAT_INVALID_HANDLE);
	}
	return NULL;
}

TEST(only_one_of_several_frees_succeeds)
{
	struct node *node = node_open();
	struct worker workers[WORKERS];

	for (int i = 0; i < CONTESTED; i++)
		contested[i] = buffer_create(node, 64);
	run_workers(workers, free_contested);
	join_workers(workers);
	expect_equal(frees_won, CONTESTED);
}

static atomic_int calls_made;

static DAT_RETURN make_a_call(const struct worker *worker, uint8_t *memory)
{
	const struct endpoint *endpoint = &worker->pair.active;
	struct buffer buffer;
	DAT_EVD_HANDLE evd;
	DAT_EVENT event;
	DAT_RETURN result;

	switch (worker->index) {
	case 0:
		result = try_register(endpoint->node, endpoint->node->pz, memory, 64,
				      DAT_MEM_PRIV_ALL_FLAG, &buffer);
		return result == DAT_SUCCESS ? dat_lmr_free(buffer.lmr) : result;
	case 1:
		result = dat_evd_create(endpoint->node->ia, 8, NULL, DAT_EVD_DTO_FLAG, &evd);
		return result == DAT_SUCCESS ? dat_evd_free(evd) : result;
	case 2:
		result = try_recv(endpoint, NO_DATA, 1, 0);
		return DAT_GET_TYPE(result) == DAT_INSUFFICIENT_RESOURCES ? DAT_SUCCESS : result;
	default:
		result = dat_evd_dequeue(endpoint->recv_evd, &event);
		return result == DAT_QUEUE_EMPTY ? DAT_SUCCESS : result;
	}
}

static void *call_until_closed(void *argument)
{
	uint8_t *memory = memory_create(64);
	DAT_RETURN result;

	expect_ok(make_a_call(argument, memory));
	calls_made++;
	await((result = make_a_call(argument, memory)) != DAT_SUCCESS);
	expect_result(result, DAT_INVALID_HANDLE);
	return NULL;
}

TEST_EACH(calls_may_race_with_the_close, 3)
{
	struct pair pair = pair_connect();
	struct worker workers[WORKERS];

	for (int i = 0; i < WORKERS; i++)
		workers[i].pair = pair;
	run_workers(workers, call_until_closed);
	await(calls_made == WORKERS);
	node_close(pair.active.node);
	join_workers(workers);
}

static void cancel(pthread_t thread)
{
	void *exit_value;

	expect_equal(pthread_cancel(thread), 0);
	expect_equal(pthread_join(thread, &exit_value), 0);
	expect(exit_value == PTHREAD_CANCELED);
}

TEST(a_cancelled_waiter_leaves_the_evd_usable)
{
	struct pair pair = pair_connect();
	struct waiter waiter;

	waiter_start(&waiter, pair.passive.recv_evd, 1);
	cancel(waiter.thread);
	expect_working(&pair.active, &pair.passive);
}

TEST(a_cancelled_waiter_leaves_the_cno_usable)
{
	struct node *node = node_open();
	struct waiter waiter;
	DAT_CNO_HANDLE cno;

	expect_ok(dat_cno_create(node->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
	waiter_start_on_cno(&waiter, cno);
	cancel(waiter.thread);
	expect_ok(dat_cno_free(cno));
}

static atomic_bool waiting;
static DAT_EVENT unwanted_event;
static DAT_COUNT unwanted_more;

static void *wait_open_to_any_cancel(void *evd)
{
	/* NOLINTNEXTLINE(cert-pos47-c): MVAPICH2 does this, so the library has to bear it. */
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
	waiting = true;
	dat_evd_wait(evd, DAT_TIMEOUT_INFINITE, 1, &unwanted_event, &unwanted_more);
	return NULL;
}

/* The delays reach from the entry of the call, through its spinning, into its sleep. */
TEST(an_asynchronous_cancel_may_come_at_any_point_of_a_wait)
{
	struct pair pair = pair_connect();

	for (uint64_t delay_us = 0; delay_us < 3000; delay_us += delay_us / 4 + 1) {
		DAT_EVD_HANDLE evd = evd_create(pair.passive.node, 8, DAT_EVD_DTO_FLAG);
		pthread_t thread;

		waiting = false;
		expect_equal(pthread_create(&thread, NULL, wait_open_to_any_cancel, evd), 0);
		await(waiting);

		uint64_t start = now_us();

		await(now_us() - start >= delay_us);
		cancel(thread);
		expect_ok(dat_evd_free(evd));
	}
	expect_working(&pair.active, &pair.passive);
}
