/* SPDX-License-Identifier: BSD-2-Clause */
/* Objects that come to share a lock, or leave one, while other threads use them. */
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>

#include "harness/harness.h"

TEST_GROUP("groups", "data");

#define PAIRS 6 /* more than the users that an LMR lists */
#define FUTEX_WAITV_CALL 449

/* A thread that sends numbered messages over its own pair, and checks them, until it is stopped. */
struct traffic {
	struct pair pair;
	pthread_t thread;
	bool polls;
	atomic_uint rounds;
	atomic_bool stop;
};

static void expect_success(DAT_EVD_HANDLE evd, uint64_t cookie, bool polls)
{
	DAT_EVENT event = polls ? poll_event(evd) : next_event(evd);

	expect_equal(event.event_number, DAT_DTO_COMPLETION_EVENT);
	expect_equal(event.event_data.dto_completion_event_data.status, DAT_DTO_SUCCESS);
	expect_equal(event.event_data.dto_completion_event_data.user_cookie.as_64, cookie);
}

static void *make_traffic(void *argument)
{
	struct traffic *traffic = argument;
	const struct pair *pair = &traffic->pair;
	struct buffer source = buffer_create(pair->active.node, 3 * KIB);
	struct buffer sink = buffer_create(pair->passive.node, source.size);

	for (unsigned int round = 0; !traffic->stop; traffic->rounds = ++round) {
		size_t size = round % 2 ? 8 : source.size;

		pattern_fill(source.data, size, round);
		post_recv(&pair->passive, local_all(&sink), round);
		post_send(&pair->active, local_part(&source, 0, size), round);
		expect_success(pair->passive.recv_evd, round, traffic->polls);
		expect_success(pair->active.request_evd, round, traffic->polls);
		expect_pattern(sink.data, size, round);
	}
	return NULL;
}

static void expect_flowing(struct traffic *traffic)
{
	unsigned int rounds = traffic->rounds;

	await(traffic->rounds > rounds + 2);
}

static struct pair pair_between(struct node *near, struct node *far)
{
	struct pair pair = { endpoint_create(near), endpoint_create(far) };

	endpoints_connect(&pair.active, &pair.passive);
	return pair;
}

static void traffic_start(struct traffic *traffic, struct node *near, struct node *far, bool polls)
{
	*traffic = (struct traffic){ .pair = pair_between(near, far), .polls = polls };
	expect_equal(pthread_create(&traffic->thread, NULL, make_traffic, traffic), 0);
	expect_flowing(traffic);
}

static void traffic_finish(struct traffic *traffic)
{
	expect_flowing(traffic);
	traffic->stop = true;
	expect_equal(pthread_join(traffic->thread, NULL), 0);
}

enum tie { BY_ENDPOINT, BY_CNO, BY_SRQ, BY_RMR, BY_ASYNC_EVD, TIES };

static DAT_CNO_HANDLE cno_over(const struct node *node, DAT_EVD_HANDLE one, DAT_EVD_HANDLE other)
{
	DAT_CNO_HANDLE cno;

	expect_ok(dat_cno_create(node->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
	expect_ok(dat_evd_modify_cno(one, cno));
	expect_ok(dat_evd_modify_cno(other, cno));
	return cno;
}

static void tie_by_srq(const struct endpoint *one, const struct endpoint *other)
{
	DAT_SRQ_ATTR srq_attr = { .max_recv_dtos = 4, .max_recv_iov = 1 };
	const struct node *node = one->node;
	DAT_EP_ATTR attr = default_ep_attr(node);
	DAT_SRQ_HANDLE srq;
	DAT_EP_HANDLE ep;

	expect_ok(dat_srq_create(node->ia, node->pz, &srq_attr, &srq));
	expect_ok(dat_ep_create_with_srq(node->ia, node->pz, one->recv_evd, one->request_evd,
					 one->connect_evd, srq, &attr, &ep));
	expect_ok(dat_ep_create_with_srq(node->ia, node->pz, other->recv_evd, other->request_evd,
					 other->connect_evd, srq, &attr, &ep));
}

static void tie_together(enum tie tie, const struct endpoint *one, const struct endpoint *other)
{
	const struct node *node = one->node;
	DAT_HANDLE made;

	if (tie == BY_ENDPOINT)
		expect_ok(dat_ep_create(node->ia, node->pz, one->recv_evd, other->request_evd,
					DAT_HANDLE_NULL, NULL, &made));
	else if (tie == BY_CNO)
		cno_over(node, one->recv_evd, other->recv_evd);
	else if (tie == BY_SRQ)
		tie_by_srq(one, other);
	else if (tie == BY_RMR)
		expect_ok(dat_rmr_create_for_ep(node->pz, &made));
	else
		expect_ok(dat_evd_modify_cno(node->async_evd,
					     cno_over(node, one->recv_evd, other->recv_evd)));
}

TEST_EACH(traffic_goes_on_while_its_endpoints_are_tied_together, TIES)
{
	struct node *near = node_open(), *far = node_open();
	struct traffic traffic[3];

	require_software_provider(far);
	for (int i = 0; i < COUNT_OF(traffic); i++)
		traffic_start(&traffic[i], near, far, i == 1);
	for (int i = 1; i < COUNT_OF(traffic); i++) {
		tie_together(variant, &traffic[0].pair.passive, &traffic[i].pair.passive);
		tie_together(variant, &traffic[i].pair.active, &traffic[0].pair.active);
		expect_flowing(&traffic[i]);
	}
	/* The others must not notice that the first of what was merged goes away. */
	traffic_finish(&traffic[0]);
	expect_ok(dat_ep_free(traffic[0].pair.passive.ep));
	expect_ok(dat_ep_free(traffic[0].pair.active.ep));
	traffic_finish(&traffic[1]);
	traffic_finish(&traffic[2]);
}

TEST_EACH(a_sleeper_is_woken_after_a_merge, 2)
{
	struct pair pair = pair_connect();
	struct node *node = pair.passive.node;
	DAT_EVD_HANDLE lone = evd_create(node, 4, DAT_EVD_SOFTWARE_FLAG | DAT_EVD_DTO_FLAG);
	DAT_CNO_HANDLE cno = variant ? cno_over(node, lone, lone) : DAT_HANDLE_NULL;
	struct waiter waiter;
	DAT_EP_HANDLE tie;

	if (cno)
		waiter_start_on_cno(&waiter, cno);
	else
		waiter_start(&waiter, lone, 1);
	expect_ok(dat_ep_create(node->ia, node->pz, lone, pair.passive.request_evd, DAT_HANDLE_NULL,
				NULL, &tie));
	expect_still_waiting(&waiter);
	expect_ok(post_software_event(lone, NULL));
	expect_ok(waiter_join(&waiter));
}

static void move_to_evds_of(struct endpoint *endpoint, const struct endpoint *other)
{
	const DAT_EP_PARAM param = { .recv_evd_handle = other->recv_evd,
				     .request_evd_handle = other->request_evd,
				     .connect_evd_handle = other->connect_evd };

	expect_ok(dat_ep_modify(endpoint->ep,
				DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_REQUEST_EVD_HANDLE |
					DAT_EP_FIELD_CONNECT_EVD_HANDLE,
				&param));
	endpoint->recv_evd = other->recv_evd;
	endpoint->request_evd = other->request_evd;
	endpoint->connect_evd = other->connect_evd;
}

struct poster {
	struct endpoint endpoint;
	struct buffer sink;
	atomic_bool done;
};

static void *post_receives_slowly(void *argument)
{
	struct poster *poster = argument;

	for (int i = 0; i < QUEUE_DEPTH / 2; i++) {
		post_recv(&poster->endpoint, local_part(&poster->sink, (size_t)i, 1), i);
		sleep_us(50);
	}
	poster->done = true;
	return NULL;
}

TEST(an_endpoint_moves_between_busy_threads_with_its_receives)
{
	struct node *near = node_open(), *far = node_open();
	struct endpoint mover = endpoint_create(far), sender = endpoint_create(near);
	struct poster poster = { mover, buffer_create(far, QUEUE_DEPTH / 2), false };
	struct buffer source = buffer_create_filled(near, poster.sink.size, 5);
	struct traffic traffic[2];
	pthread_t thread;

	require_software_provider(far);
	traffic_start(&traffic[0], near, far, true);
	traffic_start(&traffic[1], near, far, false);
	expect_equal(pthread_create(&thread, NULL, post_receives_slowly, &poster), 0);
	for (unsigned int i = 0; i < 4 || !poster.done; i++)
		move_to_evds_of(&mover, &traffic[i % 2].pair.passive);
	expect_equal(pthread_join(thread, NULL), 0);
	move_to_evds_of(&mover, &poster.endpoint);
	endpoints_connect(&sender, &mover);
	for (size_t i = 0; i < source.size; i++) {
		post_send(&sender, local_part(&source, i, 1), i);
		expect_received(&mover, i, 1);
	}
	expect_pattern(poster.sink.data, source.size, 5);
	traffic_finish(&traffic[0]);
	traffic_finish(&traffic[1]);
}

TEST(events_stay_behind_when_their_endpoint_moves)
{
	struct pair pair = pair_connect();
	struct endpoint former = pair.passive, next = endpoint_prepare(former.node);

	post_recv(&pair.passive, NO_DATA, 7);
	expect_ok(dat_ep_disconnect(pair.passive.ep, DAT_CLOSE_ABRUPT_FLAG));
	await(endpoint_state(&pair.passive) == DAT_EP_STATE_DISCONNECTED);
	expect_ok(dat_ep_reset(pair.passive.ep));
	move_to_evds_of(&pair.passive, &next);
	expect_ok(dat_ep_free(pair.passive.ep));
	expect_connection_event(&former, DAT_CONNECTION_EVENT_DISCONNECTED);
	expect_completion(former.recv_evd, 7, DAT_DTO_ERR_FLUSHED);
}

/* The receive was posted under another lock than the one that it is used under. */
TEST_EACH(a_receive_that_has_moved_hears_of_its_lmr_being_freed, 2)
{
	struct pair pair = pair_create();
	struct node *node = pair.passive.node;
	struct endpoint larger = endpoint_create(node);
	struct buffer sink = buffer_create(node, 8), source = buffer_create(pair.active.node, 8);

	require(node, DAT_DAPL_ATTR_OWN_CHECKS);
	cno_over(node, larger.recv_evd, evd_create(node, 4, DAT_EVD_DTO_FLAG));
	post_recv(&pair.passive, local_all(&sink), 1);
	if (variant)
		move_to_evds_of(&pair.passive, &larger);
	else
		tie_together(BY_ENDPOINT, &larger, &pair.passive);
	endpoints_connect(&pair.active, &pair.passive);
	expect_ok(dat_lmr_free(sink.lmr));
	pattern_fill(source.data, source.size, 1);
	post_send(&pair.active, local_all(&source), 2);
	expect_completion(pair.passive.recv_evd, 1, DAT_DTO_ERR_LOCAL_PROTECTION);
	expect_untouched(sink.data, sink.size);
}

struct writer {
	struct pair pair;
	DAT_LMR_TRIPLET source;
	DAT_RMR_TRIPLET target;
	pthread_t thread;
	atomic_uint writes;
};

/* Until a post is refused or a write fails. */
static void *write_while_possible(void *argument)
{
	struct writer *writer = argument;
	const struct endpoint *endpoint = &writer->pair.active;

	while (!try_write(endpoint, writer->source, writer->target, 1, 0) &&
	       !next_completion(endpoint->request_evd, 1).status)
		writer->writes++;
	return NULL;
}

/* The memory is made inaccessible at once, so a late access crashes the test. */
TEST_EACH(an_lmr_that_many_threads_use_is_freed_under_them, 4)
{
	struct node *near = node_open(), *far = node_open();
	struct buffer source = buffer_create(near, 64 * KIB), target = buffer_create(far, 64 * KIB);
	const struct buffer *freed = variant % 2 ? &source : &target;
	int count = variant < 2 ? 2 : PAIRS;
	struct writer writers[PAIRS];

	require(far, DAT_DAPL_ATTR_OWN_CHECKS);
	for (int i = 0; i < count; i++) {
		size_t size = i % 2 ? source.size : 8;

		writers[i] = (struct writer){ .pair = pair_between(near, far),
					      .source = local_part(&source, 0, size),
					      .target = remote_part(&target, 0, size) };
		expect_equal(
			pthread_create(&writers[i].thread, NULL, write_while_possible, &writers[i]),
			0);
		await(writers[i].writes > 2);
	}
	expect_ok(dat_lmr_free(freed->lmr));
	expect_equal(mprotect(freed->data, freed->size, PROT_NONE), 0);
	for (int i = 0; i < count; i++)
		expect_equal(pthread_join(writers[i].thread, NULL), 0);
	expect_equal(mprotect(freed->data, freed->size, PROT_READ | PROT_WRITE), 0);
}

static void *post_until_refused(void *argument)
{
	struct writer *writer = argument;
	DAT_RETURN result;

	do {
		result = try_write(&writer->pair.active, writer->source, writer->target, 1,
				   DAT_COMPLETION_SUPPRESS_FLAG);
		writer->writes += !result;
	} while (!result || DAT_GET_TYPE(result) == DAT_INSUFFICIENT_RESOURCES);
	expect_result(result, DAT_INVALID_HANDLE);
	return NULL;
}

TEST(an_endpoint_is_freed_while_its_thread_posts)
{
	struct writer writer = { .pair = pair_connect() };
	struct buffer source = buffer_create(writer.pair.active.node, 8);
	struct buffer target = buffer_create(writer.pair.passive.node, 8);

	writer.source = local_all(&source);
	writer.target = remote_all(&target);
	expect_equal(pthread_create(&writer.thread, NULL, post_until_refused, &writer), 0);
	await(writer.writes > 2);
	expect_ok(dat_ep_free(writer.pair.active.ep));
	expect_equal(pthread_join(writer.thread, NULL), 0);
}

TEST(a_key_of_another_zones_rmr_is_foreign)
{
	struct pair pair = pair_connect();
	struct node *node = pair.passive.node, other_zone = *node;
	struct buffer source = buffer_create(pair.active.node, 8), window;
	DAT_LMR_TRIPLET whole;
	DAT_RMR_HANDLE rmr;
	struct pair binder;

	require(node, DAT_DAPL_ATTR_OWN_CHECKS);
	other_zone.pz = pz_create(node);
	binder = pair_between(pair.active.node, &other_zone);
	window = buffer_create(&other_zone, 8);
	whole = local_all(&window);
	expect_ok(dat_rmr_create(other_zone.pz, &rmr));
	expect_result(dat_rmr_bind(rmr, window.lmr, &whole, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA,
				   pair.passive.ep, cookie_of(1), 0, &window.rmr_context),
		      DAT_PROTECTION_VIOLATION);
	expect_ok(dat_rmr_bind(rmr, window.lmr, &whole, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA,
			       binder.passive.ep, cookie_of(1), 0, &window.rmr_context));
	pattern_fill(source.data, source.size, 1);
	post_write(&pair.active, local_all(&source), remote_all(&window), 2);
	expect_refusal(&pair.active, &pair.passive, 2);
	expect_untouched(window.data, window.size);
}

static struct {
	DAT_EP_STATE *page;
	atomic_bool has_begun, may_end;
} stall;

static void stall_in_fault(int signal)
{
	(void)signal;
	stall.has_begun = true;
	while (!stall.may_end)
		sleep_us(100);
	mprotect(stall.page, sizeof(*stall.page), PROT_READ | PROT_WRITE);
}

/* The call stores its result under the endpoint's lock, and so takes the fault with that lock. */
static void *stall_with_lock(void *ep)
{
	expect_ok(dat_ep_get_status(ep, stall.page, NULL, NULL));
	return NULL;
}

static struct endpoint endpoint_with_connect_evd(struct node *node, DAT_EVD_HANDLE evd)
{
	struct endpoint endpoint = endpoint_prepare(node);
	DAT_EP_ATTR attr = default_ep_attr(node);

	endpoint.connect_evd = evd;
	expect_ok(try_create_ep(&endpoint, &attr));
	return endpoint;
}

enum connect_evd { PLAIN, ON_A_CNO, FOR_ANY_STREAM, CONNECT_EVDS };

static DAT_EVD_HANDLE connect_evd_create(const struct node *node, enum connect_evd kind)
{
	DAT_EVD_HANDLE evd = evd_create(node, EVD_LENGTH,
					DAT_EVD_CONNECTION_FLAG |
						(kind == FOR_ANY_STREAM ? DAT_EVD_DTO_FLAG : 0));

	if (kind == ON_A_CNO)
		cno_over(node, evd, evd_create(node, 4, DAT_EVD_CR_FLAG));
	return evd;
}

static void require_groups(const struct node *node)
{
	require_software_provider(node);
	/* A RoCE IA has one lock by design, so this skip is no fault. */
	unsetenv("DAPL_TEST_NO_SKIPS");
	require_that(!uses_roce(node), "a link with a lock for each group");
}

TEST_EACH(endpoints_that_share_a_connection_evd_share_no_lock, CONNECT_EVDS)
{
	struct node *node = node_open();
	DAT_EVD_HANDLE evd = connect_evd_create(node, variant);
	const struct sigaction action = { .sa_handler = stall_in_fault };
	struct endpoint endpoints[3];
	pthread_t thread;

	require_groups(node);
	for (int i = 0; i < COUNT_OF(endpoints); i++)
		endpoints[i] = endpoint_with_connect_evd(node, evd);
	stall.page = (DAT_EP_STATE *)(void *)memory_create(sizeof(*stall.page));
	expect_equal(mprotect(stall.page, sizeof(*stall.page), PROT_NONE), 0);
	expect_equal(sigaction(SIGSEGV, &action, NULL), 0);
	expect_equal(pthread_create(&thread, NULL, stall_with_lock, endpoints[1].ep), 0);
	await(stall.has_begun);
	post_recv(&endpoints[0], NO_DATA, 1);
	expect_no_event(endpoints[2].recv_evd);
	expect_no_event(evd);
	stall.may_end = true;
	expect_equal(pthread_join(thread, NULL), 0);
}

static void *disconnect_abruptly(void *ep)
{
	expect_ok(dat_ep_disconnect(ep, DAT_CLOSE_ABRUPT_FLAG));
	return NULL;
}

TEST_EACH(a_shared_connection_evd_hears_from_every_endpoint, CONNECT_EVDS)
{
	struct node *near = node_open(), *far = node_open();
	DAT_EVD_HANDLE evd = connect_evd_create(far, variant);
	pthread_t threads[PAIRS];
	struct pair pairs[PAIRS];
	unsigned int ended = 0;

	for (int i = 0; i < PAIRS; i++) {
		pairs[i] =
			(struct pair){ endpoint_create(near), endpoint_with_connect_evd(far, evd) };
		endpoints_connect(&pairs[i].active, &pairs[i].passive);
		expect_working(&pairs[i].active, &pairs[i].passive);
	}
	for (int i = 0; i < PAIRS; i++)
		expect_equal(
			pthread_create(&threads[i], NULL, disconnect_abruptly, pairs[i].active.ep),
			0);
	for (int events = 0; events < PAIRS; events++) {
		DAT_EVENT event = events % 2 ? poll_event(evd) : next_event(evd);

		for (int i = 0; i < PAIRS; i++)
			if (event.event_data.connect_event_data.ep_handle == pairs[i].passive.ep)
				ended |= 1U << i;
		expect_ok(dat_ep_free(event.event_data.connect_event_data.ep_handle));
	}
	expect_equal(ended, (1U << PAIRS) - 1);
	for (int i = 0; i < PAIRS; i++)
		expect_equal(pthread_join(threads[i], NULL), 0);
}

TEST(a_graceful_disconnect_after_polling_reaches_a_shared_connection_evd)
{
	struct node *near = node_open(), *far = node_open();
	DAT_EVD_HANDLE evd = connect_evd_create(near, PLAIN);
	struct pair pair = { endpoint_with_connect_evd(near, evd), endpoint_create(far) };

	endpoint_with_connect_evd(near, evd);
	endpoints_connect(&pair.active, &pair.passive);
	poll_steadily(pair.active.recv_evd);
	expect_ok(dat_ep_disconnect(pair.active.ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect_connection_event(&pair.active, DAT_CONNECTION_EVENT_DISCONNECTED);
	expect_connection_event(&pair.passive, DAT_CONNECTION_EVENT_DISCONNECTED);
}

/* Polls in close enough succession to earn the lease, and returns a time before the last poll. */
static uint64_t earn_lease(DAT_EVD_HANDLE evd)
{
	uint64_t start = now_us(), last = start, before_last = start;
	DAT_EVENT event;

	for (unsigned int streak = 0, turn = 1; streak < 20; turn++) {
		uint64_t now = now_us();

		streak = now - before_last < 50 ? streak + 1 : 0;
		before_last = last;
		last = now;
		expect_equal(dat_evd_dequeue(evd, &event), DAT_QUEUE_EMPTY);
		harness_keep_waiting(__FILE__, __LINE__, "a run of polls", start, turn);
	}
	return last;
}

/* The tick ends a lease no sooner than 1 ms after the last poll. Load can make this false. */
static bool message_arrives_before_the_tick(const struct pair *pair, const struct buffer *source,
					    const struct buffer *sink)
{
	uint64_t last_poll;
	DAT_EVENT event;
	bool is_early;

	*sink->data = GUARD_BYTE;
	post_recv(&pair->passive, local_all(sink), 1);
	last_poll = earn_lease(pair->passive.recv_evd);
	post_send(&pair->active, local_all(source), 1);
	expect_result(dat_evd_wait(pair->passive.connect_evd, 500, 1, &event, NULL),
		      DAT_TIMEOUT_EXPIRED);
	is_early = __atomic_load_n(sink->data, __ATOMIC_ACQUIRE) != GUARD_BYTE &&
		   now_us() - last_poll < 1000;
	expect_received(&pair->passive, 1, sink->size);
	expect_done(&pair->active, 1);
	return is_early;
}

/* Each IA inherits the groups of the one before, which is closed with a lease. */
TEST(a_sleeper_on_a_shared_connection_evd_gives_its_lease_back)
{
	struct node *near = node_open();
	struct buffer source = buffer_create_filled(near, 1, 0);

	require_groups(near);
	for (int round = 0; round < 8; round++) {
		struct node *far = node_open();
		DAT_EVD_HANDLE evd = connect_evd_create(far, PLAIN);
		struct pair pair = { endpoint_create(near), endpoint_with_connect_evd(far, evd) };
		struct buffer sink = buffer_create(far, 1);

		endpoint_with_connect_evd(far, evd);
		endpoints_connect(&pair.active, &pair.passive);
		await(message_arrives_before_the_tick(&pair, &source, &sink));
		earn_lease(pair.passive.recv_evd);
		node_close(far);
	}
}

/* The flush of many sends keeps the endpoint's lock for long after the connection's event. */
TEST(an_srq_notice_is_there_with_the_event_on_a_shared_connection_evd)
{
	DAT_SRQ_ATTR srq_attr = { 1, 1, DAT_SRQ_LW_DEFAULT };
	struct node *near = node_open(), *far = node_open();
	DAT_EVD_HANDLE evd = connect_evd_create(near, PLAIN);
	DAT_EP_ATTR attr = default_ep_attr(near);
	DAT_SRQ_HANDLE srq;

	require_groups(near);
	attr.max_request_dtos = 16384;
	endpoint_with_connect_evd(near, evd);
	expect_ok(dat_srq_create(near->ia, near->pz, &srq_attr, &srq));
	for (int round = 0; round < 10; round++) {
		struct pair pair = { endpoint_prepare(near), endpoint_create(far) };
		pthread_t thread;
		DAT_EVENT event;

		pair.active.connect_evd = evd;
		expect_ok(dat_ep_create_with_srq(near->ia, near->pz, pair.active.recv_evd,
						 DAT_HANDLE_NULL, evd, srq, &attr,
						 &pair.active.ep));
		endpoints_connect(&pair.active, &pair.passive);
		for (int i = 0; i < attr.max_request_dtos; i++)
			post_send(&pair.active, NO_DATA, 1);
		expect_equal(pthread_create(&thread, NULL, disconnect_abruptly, pair.active.ep), 0);
		expect_event(evd, DAT_CONNECTION_EVENT_DISCONNECTED);
		expect_ok(dat_evd_dequeue(near->async_evd, &event));
		expect_equal(event.event_number, DAT_ASYNC_ERROR_EP_BROKEN);
		expect_equal(pthread_join(thread, NULL), 0);
	}
}

static void *wait_briefly(void *evd)
{
	DAT_EVENT event;

	expect_result(dat_evd_wait(evd, 50000, 1, &event, NULL), DAT_TIMEOUT_EXPIRED);
	return NULL;
}

/* Without futex_waitv the time-out is a timer of the EVD's group, and has to move with the EVD. */
TEST(a_wait_times_out_after_its_connection_evd_has_come_to_be_shared)
{
	struct node *node = node_open();
	DAT_EVD_HANDLE evd = connect_evd_create(node, PLAIN);
	pthread_t thread;

	refuse_call(FUTEX_WAITV_CALL, ENOSYS);
	expect_equal(pthread_create(&thread, NULL, wait_briefly, evd), 0);
	sleep_us(10000);
	for (int i = 0; i < 2; i++)
		expect_ok(dat_ep_free(endpoint_with_connect_evd(node, evd).ep));
	endpoint_with_connect_evd(node, evd);
	endpoint_with_connect_evd(node, evd);
	expect_equal(pthread_join(thread, NULL), 0);
}

/* One EVD stands for all those of a CNO, so its leaving must not leave the others unserved. */
TEST(a_cno_still_wakes_after_its_other_evds_have_gone)
{
	struct pair pair = pair_connect();
	struct node *node = pair.passive.node;
	DAT_EVD_HANDLE other = evd_create(node, 4, DAT_EVD_DTO_FLAG);
	DAT_CNO_HANDLE cno = cno_over(node, pair.passive.recv_evd, other);
	struct waiter waiter;

	post_recv(&pair.passive, NO_DATA, 1);
	waiter_start_on_cno(&waiter, cno);
	expect_ok(dat_evd_free(other));
	post_send(&pair.active, NO_DATA, 2);
	expect_ok(waiter_join(&waiter));
	expect(waiter.evd == pair.passive.recv_evd);
}

TEST(a_wait_times_out_on_a_kernel_without_futex_waitv)
{
	DAT_EVD_HANDLE evd = evd_create(node_open(), 4, DAT_EVD_SOFTWARE_FLAG);
	uint64_t start = now_us();
	DAT_EVENT event;

	refuse_call(FUTEX_WAITV_CALL, ENOSYS);
	expect_result(dat_evd_wait(evd, 5000, 1, &event, NULL), DAT_TIMEOUT_EXPIRED);
	expect(now_us() - start >= 5000);
}
