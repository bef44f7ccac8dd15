/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory and descriptors run out at each place in turn, over the whole life of a connection. */
#include "faults.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "failing.h"

#define MESSAGE_SIZE (8 * KIB)
#define MOST_DESCRIPTORS 28
/* A listener without descriptors reports nothing, and waits for them. */
#define LISTENER_WAIT_US 20000
#define HEAP_SLACK (64 * (int64_t)KIB)

TEST_GROUP("shortages", "");

enum shortage { MEMORY, DESCRIPTORS, SHORTAGES };

/* The limit to restore, while descriptors are short. */
static uint64_t usual_descriptors;
/* One shortage may cause one error. */
static int expected_errors;

static void end_descriptor_shortage(void)
{
	if (usual_descriptors)
		limit_descriptors(usual_descriptors);
	usual_descriptors = 0;
}

static void end_shortage(void)
{
	stop_failing();
	end_descriptor_shortage();
}

static void note_error(void)
{
	expect(expected_errors-- > 0);
	end_shortage();
}

#define try_twice(call)                                                 \
	do {                                                            \
		DAT_RETURN first = (call);                              \
		if (first == DAT_SUCCESS)                               \
			break;                                          \
		harness_expect_result(__FILE__, __LINE__, #call, first, \
				      DAT_INSUFFICIENT_RESOURCES);      \
		note_error();                                           \
		expect_ok(call);                                        \
	} while (0)

/* One end of a connection, with an object of every kind. */
struct side {
	struct node *node;
	DAT_PZ_HANDLE pz;
	DAT_CNO_HANDLE cno;
	DAT_SRQ_HANDLE srq;
	DAT_RMR_HANDLE rmr;
	DAT_LMR_HANDLE mappable;
	struct buffer buffer;
	struct endpoint endpoint;
};

static void open_ia(struct node *node)
{
	node->async_evd = DAT_HANDLE_NULL;
	try_twice(dat_ia_open(test_ia_name(), 8, &node->async_evd, &node->ia));
}

static struct side make_side(struct node *node, uint8_t *memory)
{
	DAT_SRQ_ATTR srq_attr = { .max_recv_dtos = 4, .max_recv_iov = 1 };
	const DAT_EP_PARAM deeper = { .ep_attr.max_request_dtos = 200 };
	struct side side = { .node = node };
	DAT_EVD_HANDLE evd;
	void *mappable;

	try_twice(dat_pz_create(node->ia, &side.pz));
	try_twice(dat_cno_create(node->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &side.cno));
	try_twice(dat_evd_create(node->ia, 8, side.cno,
				 DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_CR_FLAG,
				 &evd));
	try_twice(dat_evd_resize(evd, 64));
	try_twice(dat_srq_create(node->ia, side.pz, &srq_attr, &side.srq));
	try_twice(dat_srq_resize(side.srq, 16));
	try_twice(dat_rmr_create(side.pz, &side.rmr));
	try_twice(try_register(node, side.pz, memory, MESSAGE_SIZE, DAT_MEM_PRIV_ALL_FLAG,
			       &side.buffer));
	try_twice(dat_dapl_lmr_alloc(side.pz, MESSAGE_SIZE, DAT_MEM_PRIV_ALL_FLAG, &mappable,
				     &side.mappable, NULL, NULL));
	side.endpoint = (struct endpoint){
		.node = node, .recv_evd = evd, .request_evd = evd, .connect_evd = evd
	};
	try_twice(dat_ep_create(node->ia, side.pz, evd, evd, evd, NULL, &side.endpoint.ep));
	try_twice(dat_ep_modify(side.endpoint.ep, DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS, &deeper));
	return side;
}

static void free_side(const struct side *side)
{
	DAT_EVENT event;

	expect_ok(dat_ep_free(side->endpoint.ep));
	while (dat_evd_dequeue(side->endpoint.connect_evd, &event) == DAT_SUCCESS)
		if (event.event_number == DAT_CONNECTION_REQUEST_EVENT)
			expect_ok(dat_cr_reject(event.event_data.cr_arrival_event_data.cr_handle, 0,
						NULL));
	expect_ok(dat_evd_free(side->endpoint.connect_evd));
	expect_ok(dat_cno_free(side->cno));
	expect_ok(dat_srq_free(side->srq));
	expect_ok(dat_rmr_free(side->rmr));
	expect_ok(dat_lmr_free(side->mappable));
	expect_ok(dat_lmr_free(side->buffer.lmr));
	expect_ok(dat_pz_free(side->pz));
}

enum turn { NOTHING_YET, SENT_OR_RECEIVED, FAILED };

/* The client sends once it is connected. */
static enum turn take_turn(const struct side *side, bool is_client)
{
	DAT_EVENT event;

	if (dat_evd_dequeue(side->endpoint.connect_evd, &event) != DAT_SUCCESS)
		return NOTHING_YET;
	switch (event.event_number) {
	case DAT_CONNECTION_REQUEST_EVENT:
		try_twice(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle,
					side->endpoint.ep, 0, NULL));
		return NOTHING_YET;
	case DAT_CONNECTION_EVENT_ESTABLISHED:
		if (is_client)
			post_send(&side->endpoint, local_all(&side->buffer), 0);
		return NOTHING_YET;
	case DAT_DTO_COMPLETION_EVENT:
		return event.event_data.dto_completion_event_data.status ? FAILED
									 : SENT_OR_RECEIVED;
	default:
		expect(event.event_number != DAT_CONNECTION_EVENT_TIMED_OUT);
		return FAILED;
	}
}

/* False if the connection failed, with an event. */
static bool connect_and_send(const struct side *client, const struct side *server)
{
	enum turn client_turn = NOTHING_YET, server_turn = NOTHING_YET;
	uint64_t start = now_us();
	DAT_CONN_QUAL qualifier;
	DAT_PSP_HANDLE psp;

	pattern_fill(client->buffer.data, MESSAGE_SIZE, (unsigned int)start);
	post_recv(&server->endpoint, local_all(&server->buffer), 0);
	try_twice(dat_psp_create_any(server->node->ia, &qualifier, server->endpoint.connect_evd,
				     DAT_PSP_CONSUMER_FLAG, &psp));
	try_twice(try_connect(&client->endpoint, node_address(server->node), qualifier, 0, NULL));
	while (client_turn != FAILED && server_turn == NOTHING_YET) {
		expect(now_us() - start < patience());
		if (now_us() - start > LISTENER_WAIT_US)
			end_descriptor_shortage();
		client_turn = take_turn(client, true);
		server_turn = take_turn(server, false);
		sleep_us(50);
	}
	expect_ok(dat_psp_free(psp));
	if (server_turn == SENT_OR_RECEIVED)
		expect_pattern(server->buffer.data, MESSAGE_SIZE, (unsigned int)start);
	return server_turn == SENT_OR_RECEIVED;
}

static void live(struct node *server_node, uint8_t *memory)
{
	struct node client_node;
	bool worked;

	open_ia(&client_node);
	do {
		struct side client = make_side(&client_node, memory);
		struct side server = make_side(server_node, memory + MESSAGE_SIZE);

		worked = connect_and_send(&client, &server);
		if (!worked)
			note_error();
		free_side(&client);
		free_side(&server);
	} while (!worked);
	expect_ok(dat_ia_close(client_node.ia, DAT_CLOSE_GRACEFUL_FLAG));
}

/* The limit that leaves this many descriptors free. */
static uint64_t limit_leaving(int spare)
{
	int limit = 0;

	for (; spare > 0 || fcntl(limit, F_GETFD) >= 0; limit++)
		spare -= fcntl(limit, F_GETFD) < 0;
	return (uint64_t)limit;
}

static void begin_shortage(int shortage, int place)
{
	expected_errors = 1;
	if (shortage == MEMORY)
		fail_allocation_after(place);
	else
		usual_descriptors = limit_descriptors(limit_leaving(place));
}

/* The server's IA carries the workload meanwhile. */
TEST_EACH(each_shortage_is_reported_and_passes, SHORTAGES)
{
	uint8_t *memory = memory_create(2 * MESSAGE_SIZE);
	int places = 0, reported = 0;

	set_setting("DAPL_DBG_TYPE", 0);
	set_setting("DAT_DBG_TYPE", 0);

	struct partner bystander = partner_fork(plan_for_bystander(test_seed(variant)));
	struct node *node = node_open();

	partner_connect(&bystander, node);
	live(node, memory);

	struct usage before = usage_now();

	do {
		begin_shortage(variant, places);
		live(node, memory);
		end_shortage();
		reported += !expected_errors;
		places++;
	} while (variant == MEMORY ? allocation_has_failed() : places < MOST_DESCRIPTORS);
	expect_equal(expected_errors, 1);
	expect(reported > 0);
	partner_finish(&bystander);
	expect_usage_back_at(&before, HEAP_SLACK);
	if (variant == MEMORY)
		report("each of %d allocations failed in turn: %d gave an error or an event",
		       places - 1, reported);
}

/* Each time in a new process, for what is allocated only once. */
TEST_EACH(the_first_open_of_a_process_may_fail_anywhere, SHORTAGES)
{
	bool has_failed = true;
	struct node node;
	struct peer peer;
	int places = 0;

	set_setting("DAT_DBG_TYPE", 0);
	/* A RoCE IA that is the first on its address opens a socket for each. */
	set_setting("DAPL_ROCE_SLOTS", 4);
	for (; has_failed; places++) {
		if (peer_fork(&peer)) {
			begin_shortage(variant, places);
			open_ia(&node);
			end_shortage();
			expect_ok(dat_ia_close(node.ia, DAT_CLOSE_GRACEFUL_FLAG));
			has_failed = variant == MEMORY ? allocation_has_failed() : !expected_errors;
			peer_tell(&peer, &has_failed, sizeof(has_failed));
		} else {
			peer_hear(&peer, &has_failed, sizeof(has_failed));
		}
		peer_finish(&peer);
	}
	expect(places > 1);
}

/* Connects whenever it is told to, and reports the event. Its connects have no time-out. */
static _Noreturn void connect_on_demand(const struct peer *server)
{
	struct node *node = node_open();
	DAT_CONN_QUAL qualifier;

	for (peer_hear(server, &qualifier, sizeof(qualifier)); qualifier;
	     peer_hear(server, &qualifier, sizeof(qualifier))) {
		struct endpoint client = endpoint_create(node);
		DAT_EVENT_NUMBER outcome;

		expect_ok(dat_ep_connect(client.ep, node_address(node), qualifier,
					 DAT_TIMEOUT_INFINITE, 0, NULL, DAT_QOS_BEST_EFFORT,
					 DAT_CONNECT_DEFAULT_FLAG));
		outcome = next_event(client.connect_evd).event_number;
		peer_tell(server, &outcome, sizeof(outcome));
	}
	peer_finish(server);
	abort();
}

/* Rejects the request if it gets this far. Returns the client's event. */
static DAT_EVENT_NUMBER serve_one_client(const struct peer *client, const struct listener *listener)
{
	struct pollfd answer = { .fd = client->channel, .events = POLLIN };
	DAT_EVENT_NUMBER outcome;
	DAT_EVENT event;

	peer_tell(client, &listener->qualifier, sizeof(listener->qualifier));
	while (poll(&answer, 1, 1) == 0)
		if (dat_evd_dequeue(listener->evd, &event) == DAT_SUCCESS)
			expect_ok(dat_cr_reject(event.event_data.cr_arrival_event_data.cr_handle, 0,
						NULL));
	peer_hear(client, &outcome, sizeof(outcome));
	return outcome;
}

/* In variant 0 one allocation fails, and in variant 1 memory stays short from there on. */
TEST_EACH(a_listener_short_of_memory_says_so_and_answers_its_client, 2)
{
	const DAT_CONN_QUAL no_more = 0;
	int places = 0;
	struct peer client;

	if (peer_fork(&client)) {
		set_setting("DAPL_DBG_TYPE", 0);
		connect_on_demand(&client);
	}

	struct node *node = node_open();

	do {
		struct listener listener = listener_create(node);
		DAT_EVENT_NUMBER outcome;

		log_capture();
		(variant ? fail_allocations_from : fail_allocation_after)(places++);
		outcome = serve_one_client(&client, &listener);
		stop_failing();
		if (outcome != DAT_CONNECTION_EVENT_PEER_REJECTED)
			expect_equal(outcome, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
		if (allocation_has_failed() && !log_count("memory") && !log_count("space"))
			fail_test("allocation %d failed, and the log has \"%s\"", places,
				  log_text());
		expect_equal(serve_one_client(&client, &listener),
			     DAT_CONNECTION_EVENT_PEER_REJECTED);
	} while (allocation_has_failed());
	expect(places > 3);
	peer_tell(&client, &no_more, sizeof(no_more));
	peer_finish(&client);
}
