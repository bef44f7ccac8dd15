/* SPDX-License-Identifier: BSD-2-Clause */
/* A modelled workload in which senders leave as soon as they can, and one slow receiver stays. */
#include "departure.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_SENDERS 8
#define WINDOW_SIZE (64 * KIB)
#define PATTERNS 4096
#define MESSAGES_PER_DATAGRAM 4
#define DATAGRAM_SIZE 256
#define DATAGRAM_HEADROOM 40
#define DATAGRAM_DEPTH 4
#define DATAGRAM_SLOT (DATAGRAM_HEADROOM + DATAGRAM_SIZE)

/* Both ends draw the same messages from a connection's seed. */
struct message {
	enum action action; /* SEND, WRITE or WRITE_IMMEDIATE */
	uint32_t length, window_offset;
	unsigned int pattern;
};

struct datagram_header {
	uint32_t sender, number;
};

struct invitation {
	struct sockaddr_storage address;
	DAT_CONN_QUAL qualifier;
	struct buffer windows;
};

/* Memory of the receiver's that the senders map too, to check what their completions mean. */
struct ledger {
	atomic_uint *receives;	/* posted on each connection, or in the first place on the SRQ */
	atomic_uint *successes; /* of requests that take a receive, likewise */
	uint8_t *windows;
};

static void *shared_zeros(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	expect(memory != MAP_FAILED);
	return memory;
}

static uint64_t seed_of_connection(const struct departure *plan, unsigned int index)
{
	return plan->seed << 20 | index;
}

static struct message draw_message(const struct departure *plan, uint64_t *random)
{
	struct message message = { SEND, plan->size, 0,
				   (unsigned int)random_below(random, PATTERNS) };

	if (plan->mixed) {
		message.action = (enum action)random_below(random, WRITE_IMMEDIATE + 1);
		message.length = random_scale(random, plan->size);
		message.window_offset =
			(uint32_t)random_below(random, WINDOW_SIZE - message.length + 1);
	}
	return message;
}

static enum leaving way_of_sender(const struct departure *plan, unsigned int sender)
{
	return (enum leaving)((plan->first_way + sender) % WAYS_TO_LEAVE);
}

static DAT_EVD_HANDLE create_evd_for_everything(const struct node *node)
{
	return evd_create(node, 1 << 16,
			  DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_CR_FLAG);
}

static struct endpoint create_endpoint(struct node *node, DAT_EVD_HANDLE evd, DAT_SRQ_HANDLE srq,
				       bool for_datagrams)
{
	struct endpoint endpoint = { node, NULL, evd, evd, evd, getenv("DAPL_TEST_LINK") };
	DAT_EP_ATTR attr = default_ep_attr(node);

	if (for_datagrams) {
		attr.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD;
		attr.max_message_size = DATAGRAM_SIZE;
	}
	if (srq)
		expect_ok(dat_ep_create_with_srq(node->ia, node->pz, evd, evd, evd, srq, &attr,
						 &endpoint.ep));
	else
		expect_ok(try_create_ep(&endpoint, &attr));
	return endpoint;
}

/* The sending processes. */

struct sender {
	const struct departure *plan;
	const struct ledger *ledger;
	const struct peer *stopper;
	unsigned int index;
	struct invitation invitation;
	DAT_EVD_HANDLE evd;
	struct endpoint *endpoints, datagram_endpoint;
	DAT_IB_ADDR_HANDLE datagram_address;
	struct buffer source, datagram;
	uint32_t datagrams_sent;
};

static void expect_success(const struct sender *sender)
{
	DAT_EVENT event;

	/* The receiver may be stopped for longer than patience lasts. */
	expect_ok(dat_evd_wait(sender->evd, DAT_TIMEOUT_INFINITE, 1, &event, NULL));
	if (event.event_number != DAT_DTO_COMPLETION_EVENT)
		expect_equal(event.event_number, DAT_IB_DTO_EVENT);
	expect_equal(event.event_data.dto_completion_event_data.status, DAT_DTO_SUCCESS);
}

static void connect_sender(struct sender *sender, struct node *node)
{
	DAT_IA_ADDRESS_PTR address = (DAT_IA_ADDRESS_PTR)&sender->invitation.address;
	DAT_CONN_QUAL qualifier = sender->invitation.qualifier;
	DAT_EVENT event;

	for (unsigned int i = 0; i < sender->plan->connections; i++) {
		unsigned int index = sender->index * sender->plan->connections + i;

		sender->endpoints[i] = create_endpoint(node, sender->evd, NULL, false);
		expect_ok(try_connect(&sender->endpoints[i], address, qualifier, sizeof(index),
				      &index));
		expect_established(&sender->endpoints[i]);
	}
	if (!sender->plan->mixed)
		return;
	sender->datagram_endpoint = create_endpoint(node, sender->evd, NULL, true);
	expect_ok(try_connect(&sender->datagram_endpoint, address, qualifier, 0, NULL));
	event = expect_event(sender->evd, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
	sender->datagram_address = extension_data(&event).remote_ah;
}

static void send_datagram(struct sender *sender)
{
	const struct datagram_header header = { sender->index, ++sender->datagrams_sent };
	DAT_LMR_TRIPLET local = local_all(&sender->datagram);

	memcpy(sender->datagram.data, &header, sizeof(header));
	pattern_fill(sender->datagram.data + sizeof(header), DATAGRAM_SIZE - sizeof(header),
		     header.number);
	expect_ok(dat_ib_post_send_ud(sender->datagram_endpoint.ep, 1, &local,
				      &sender->datagram_address, cookie_of(0),
				      DAT_COMPLETION_DEFAULT_FLAG));
	expect_success(sender);
}

static void check_success(const struct sender *sender, unsigned int index,
			  const struct message *message)
{
	const struct ledger *ledger = sender->ledger;
	unsigned int queue = sender->plan->shares_queue ? 0 : index;

	if (message->action != SEND)
		expect_pattern(ledger->windows + index * WINDOW_SIZE + message->window_offset,
			       message->length, message->pattern);
	if (message->action != WRITE) {
		unsigned int successes = ++ledger->successes[queue];

		expect(successes <= ledger->receives[queue]);
	}
}

/* So that the receiver is stopped while the last sends succeed and their sender leaves. */
static void stop_receiver_near_the_end(const struct sender *sender, unsigned int connection,
				       unsigned int message)
{
	const struct departure *plan = sender->plan;

	if (plan->stop_ms && !sender->index && connection == plan->connections - 1 &&
	    message == plan->messages / 2)
		peer_signal(sender->stopper);
}

static void send_stream(struct sender *sender, unsigned int connection)
{
	const struct departure *plan = sender->plan;
	const struct endpoint *endpoint = &sender->endpoints[connection];
	unsigned int index = sender->index * plan->connections + connection;
	uint64_t random = seed_of_connection(plan, index);

	for (unsigned int i = 0; i < plan->messages; i++) {
		struct message message = draw_message(plan, &random);
		DAT_LMR_TRIPLET local =
			local_part(&sender->source, message.pattern, message.length);
		DAT_RMR_TRIPLET remote =
			remote_part(&sender->invitation.windows,
				    index * WINDOW_SIZE + message.window_offset, message.length);

		stop_receiver_near_the_end(sender, connection, i);
		if (message.action == SEND)
			post_send(endpoint, local, i);
		else if (message.action == WRITE)
			post_write(endpoint, local, remote, i);
		else
			expect_ok(dat_ib_post_rdma_write_immed(endpoint->ep, 1, &local,
							       cookie_of(i), &remote,
							       message.pattern, 0));
		expect_success(sender);
		check_success(sender, index, &message);
		if (plan->mixed && i % MESSAGES_PER_DATAGRAM == 0)
			send_datagram(sender);
	}
}

static void disconnect_all(const struct sender *sender)
{
	for (unsigned int i = 0; i < sender->plan->connections; i++)
		expect_ok(dat_ep_disconnect(sender->endpoints[i].ep, DAT_CLOSE_GRACEFUL_FLAG));
	for (unsigned int i = 0; i < sender->plan->connections; i++) {
		DAT_EVENT event;
		DAT_COUNT more;

		/* The receiver may be slow for longer than patience lasts. */
		expect_ok(dat_evd_wait(sender->evd, DAT_TIMEOUT_INFINITE, 1, &event, &more));
		expect_equal(event.event_number, DAT_CONNECTION_EVENT_DISCONNECTED);
	}
}

static void *close_ia(void *ia)
{
	expect_ok(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
	return NULL;
}

/* Returns once the close has had time to get to its wait for the receiver. */
static void begin_close(const struct node *node)
{
	DAT_HANDLE_TYPE type;
	pthread_t closer;

	expect_equal(pthread_create(&closer, NULL, close_ia, node->ia), 0);
	expect_equal(pthread_detach(closer), 0);
	await(dat_get_handle_type(node->pz, &type) != DAT_SUCCESS);
	sleep_us(QUIET_US);
}

static void run_sender(const struct departure *plan, unsigned int index,
		       const struct peer *receiver, const struct peer *stopper,
		       const struct ledger *ledger)
{
	struct endpoint endpoints[plan->connections];
	struct node *node = node_open();
	struct sender sender = {
		.plan = plan,
		.ledger = ledger,
		.stopper = stopper,
		.index = index,
		.evd = create_evd_for_everything(node),
		.endpoints = endpoints,
		.source = buffer_create_filled(node, PATTERNS + plan->size, 0),
		.datagram = buffer_create(node, DATAGRAM_SIZE),
	};

	peer_hear(receiver, &sender.invitation, sizeof(sender.invitation));
	connect_sender(&sender, node);
	peer_await(receiver);
	for (unsigned int i = 0; i < plan->connections; i++)
		send_stream(&sender, i);
	if (plan->closes_beside_exit)
		begin_close(node);
	if (way_of_sender(plan, index) == CALLS_EXIT)
		exit(EXIT_SUCCESS);
	if (way_of_sender(plan, index) == DISCONNECTS)
		disconnect_all(&sender);
	node_close(node);
	peer_finish(receiver);
}

/* The receiving process. */

struct stream {
	struct endpoint endpoint;
	uint64_t random;
	unsigned int drawn, credits;
	bool has_ended;
};

struct receiver {
	const struct departure *plan;
	const struct ledger *ledger;
	struct node *node;
	DAT_EVD_HANDLE evd;
	DAT_SRQ_HANDLE srq;
	unsigned int stream_count, streams_ended;
	struct stream *streams;
	/*
	 * A receive's cookie is the number of its slot. Each stream, or the SRQ, has depth of them.
	 */
	struct buffer slots;
	struct buffer windows;
	uint8_t *model_windows;

	struct endpoint datagram_endpoint;
	struct buffer datagram_slots;
	uint32_t last_datagram[MAX_SENDERS], datagrams;
};

static void post_slot(const struct receiver *receiver, uint64_t slot)
{
	const struct departure *plan = receiver->plan;
	DAT_LMR_TRIPLET local = local_part(&receiver->slots, slot * plan->size, plan->size);

	receiver->ledger->receives[slot / plan->depth]++;
	if (receiver->srq)
		expect_ok(dat_srq_post_recv(receiver->srq, 1, &local, cookie_of(slot)));
	else
		post_recv(&receiver->streams[slot / plan->depth].endpoint, local, slot);
}

static void post_slots_of(const struct receiver *receiver, unsigned int queue)
{
	for (unsigned int i = 0; i < receiver->plan->depth; i++)
		post_slot(receiver, (uint64_t)queue * receiver->plan->depth + i);
}

static void post_datagram_slot(const struct receiver *receiver, uint64_t slot)
{
	post_recv(&receiver->datagram_endpoint,
		  local_part(&receiver->datagram_slots, slot * DATAGRAM_SLOT, DATAGRAM_SLOT), slot);
}

static void accept_all(struct receiver *receiver)
{
	unsigned int due =
		receiver->stream_count + (receiver->plan->mixed ? receiver->plan->senders : 0);

	while (due) {
		DAT_EVENT event = next_event(receiver->evd);
		DAT_CR_HANDLE cr = event.event_data.cr_arrival_event_data.cr_handle;
		unsigned int index;
		DAT_CR_PARAM param;

		switch ((int)event.event_number) {
		case DAT_CONNECTION_REQUEST_EVENT:
			expect_ok(dat_cr_query(cr, DAT_CR_FIELD_ALL, &param));
			memcpy(&index, param.private_data, sizeof(index));
			expect(index < receiver->stream_count);
			expect_ok(dat_cr_accept(cr, receiver->streams[index].endpoint.ep, 0, NULL));
			break;
		case DAT_IB_UD_CONNECTION_REQUEST_EVENT:
			expect_ok(dat_cr_accept(cr, receiver->datagram_endpoint.ep, 0, NULL));
			break;
		case DAT_CONNECTION_EVENT_ESTABLISHED:
		case DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED:
			due--;
			break;
		default:
			fail_test("%s while connecting", dat_dapl_event_name(event.event_number));
		}
	}
}

static struct stream *stream_of(DAT_EP_HANDLE ep)
{
	DAT_CONTEXT context;

	expect_ok(dat_get_consumer_context(ep, &context));
	return context.as_ptr;
}

/* Plays the model up to the next message that takes a receive. False if none is left. */
static bool next_in_model(const struct receiver *receiver, struct stream *stream,
			  struct message *message)
{
	uint8_t *window = receiver->model_windows + (stream - receiver->streams) * WINDOW_SIZE;

	while (stream->drawn < receiver->plan->messages) {
		*message = draw_message(receiver->plan, &stream->random);
		stream->drawn++;
		if (message->action != SEND)
			pattern_fill(window + message->window_offset, message->length,
				     message->pattern);
		if (message->action != WRITE)
			return true;
	}
	return false;
}

static void take_message(struct receiver *receiver, const DAT_EVENT *event)
{
	const DAT_DTO_COMPLETION_EVENT_DATA *data = &event->event_data.dto_completion_event_data;
	struct stream *stream = stream_of(data->ep_handle);
	uint64_t slot = data->user_cookie.as_64;
	struct message message;

	expect(!stream->has_ended && next_in_model(receiver, stream, &message));
	expect_equal(data->transfered_length, message.length);
	expect_equal(data->operation == DAT_DTO_RECEIVE, message.action == SEND);
	if (message.action == SEND)
		expect_pattern(receiver->slots.data + slot * receiver->plan->size, message.length,
			       message.pattern);
	else
		expect_equal(extension_data(event).val.immed.data, message.pattern);
	if (receiver->plan->pause_us)
		sleep_us(receiver->plan->pause_us);
	post_slot(receiver, slot);
	if (receiver->plan->credits && stream->credits++ < QUEUE_DEPTH)
		post_send(&stream->endpoint, NO_DATA, 0);
}

/* Any datagram may be dropped, but none may be changed, repeated or overtaken. */
static void take_datagram(struct receiver *receiver, const DAT_DTO_COMPLETION_EVENT_DATA *data)
{
	const uint8_t *payload = receiver->datagram_slots.data +
				 data->user_cookie.as_64 * DATAGRAM_SLOT + DATAGRAM_HEADROOM;
	struct datagram_header header;

	expect_equal(data->transfered_length, DATAGRAM_SLOT);
	memcpy(&header, payload, sizeof(header));
	expect(header.sender < receiver->plan->senders);
	expect(header.number > receiver->last_datagram[header.sender]);
	expect_pattern(payload + sizeof(header), DATAGRAM_SIZE - sizeof(header), header.number);
	receiver->last_datagram[header.sender] = header.number;
	receiver->datagrams++;
	post_datagram_slot(receiver, data->user_cookie.as_64);
}

static void take_completion(struct receiver *receiver, const DAT_EVENT *event)
{
	const DAT_DTO_COMPLETION_EVENT_DATA *data = &event->event_data.dto_completion_event_data;

	if (data->status != DAT_DTO_SUCCESS) {
		expect_equal(data->status, DAT_DTO_ERR_FLUSHED);
		expect(stream_of(data->ep_handle)->has_ended);
		if (receiver->srq && data->operation != DAT_DTO_SEND)
			post_slot(receiver, data->user_cookie.as_64);
	} else if (data->ep_handle == receiver->datagram_endpoint.ep) {
		take_datagram(receiver, data);
	} else {
		expect(data->operation != DAT_DTO_SEND);
		take_message(receiver, event);
	}
}

static void take_end(struct receiver *receiver, const DAT_EVENT *event)
{
	static const char *const ways[] = { "a disconnect", "a close", "exit" };
	struct stream *stream = stream_of(event->event_data.connect_event_data.ep_handle);
	unsigned int index = (unsigned int)(stream - receiver->streams), arrived = stream->drawn;
	enum leaving way = way_of_sender(receiver->plan, index / receiver->plan->connections);
	struct message message;

	if (next_in_model(receiver, stream, &message))
		fail_test("connection %u: %u of %u messages arrived after %s, and then %s", index,
			  arrived, receiver->plan->messages, ways[way],
			  dat_dapl_event_name(event->event_number));
	if (receiver->plan->mixed)
		expect(!memcmp(receiver->windows.data + index * WINDOW_SIZE,
			       receiver->model_windows + index * WINDOW_SIZE, WINDOW_SIZE));
	if (way != CALLS_EXIT || event->event_number != DAT_CONNECTION_EVENT_BROKEN)
		expect_equal(event->event_number, DAT_CONNECTION_EVENT_DISCONNECTED);
	stream->has_ended = true;
	receiver->streams_ended++;
}

static void prepare_receiver(struct receiver *receiver)
{
	const struct departure *plan = receiver->plan;
	DAT_SRQ_ATTR srq_attr = { .max_recv_dtos = (DAT_COUNT)plan->depth, .max_recv_iov = 1 };
	unsigned int count = receiver->stream_count;
	size_t windows_size = count * WINDOW_SIZE;
	struct node *node = receiver->node;

	receiver->evd = create_evd_for_everything(node);
	if (plan->shares_queue)
		expect_ok(dat_srq_create(node->ia, node->pz, &srq_attr, &receiver->srq));
	receiver->slots =
		buffer_create(node, (size_t)(receiver->srq ? 1 : count) * plan->depth * plan->size);
	receiver->windows = buffer_register(node, node->pz, receiver->ledger->windows, windows_size,
					    DAT_MEM_PRIV_ALL_FLAG);
	receiver->model_windows = shared_zeros(windows_size);
	for (unsigned int i = 0; i < count; i++) {
		struct stream *stream = &receiver->streams[i];

		*stream = (struct stream){
			.endpoint = create_endpoint(node, receiver->evd, receiver->srq, false),
			.random = seed_of_connection(plan, i),
		};
		expect_ok(dat_set_consumer_context(stream->endpoint.ep,
						   (DAT_CONTEXT){ .as_ptr = stream }));
		if (i == 0 || !plan->shares_queue)
			post_slots_of(receiver, i);
	}
	receiver->datagram_endpoint = create_endpoint(node, receiver->evd, NULL, true);
	receiver->datagram_slots = buffer_create(node, (size_t)DATAGRAM_DEPTH * DATAGRAM_SLOT);
	for (unsigned int i = 0; i < DATAGRAM_DEPTH; i++)
		post_datagram_slot(receiver, i);
}

/* An endpoint on an SRQ reports its end here too, which would overflow the harness's EVD. */
static void make_room_for_async_events(const struct receiver *receiver)
{
	expect_ok(dat_evd_resize(receiver->node->async_evd, (DAT_COUNT)receiver->stream_count + 1));
}

static void run_receiver(struct receiver *receiver, const struct peer *senders)
{
	const struct departure *plan = receiver->plan;
	struct invitation invitation = { .address = receiver->node->address };
	DAT_PSP_HANDLE psp;

	prepare_receiver(receiver);
	make_room_for_async_events(receiver);
	invitation.windows = receiver->windows;
	expect_ok(dat_psp_create_any(receiver->node->ia, &invitation.qualifier, receiver->evd,
				     DAT_PSP_CONSUMER_FLAG, &psp));
	for (unsigned int i = 0; i < plan->senders; i++)
		peer_tell(&senders[i], &invitation, sizeof(invitation));
	accept_all(receiver);
	for (unsigned int i = 0; i < plan->senders; i++)
		peer_signal(&senders[i]);
	while (receiver->streams_ended < receiver->stream_count) {
		DAT_EVENT event;

		/* A stop may outlast patience, and interrupts nothing. */
		expect_ok(dat_evd_wait(receiver->evd, DAT_TIMEOUT_INFINITE, 1, &event, NULL));
		if (event.event_number == DAT_DTO_COMPLETION_EVENT ||
		    (int)event.event_number == DAT_IB_DTO_EVENT)
			take_completion(receiver, &event);
		else
			take_end(receiver, &event);
	}
	expect_equal(receiver->datagrams > 0, plan->mixed);
}

void stopper_fork(struct peer *stopper, unsigned int stop_ms)
{
	pid_t target = getpid();

	if (!peer_fork(stopper))
		return;
	peer_await(stopper);
	expect_equal(kill(target, SIGSTOP), 0);
	sleep_us((uint64_t)stop_ms * US_PER_MS);
	expect_equal(kill(target, SIGCONT), 0);
	peer_finish(stopper);
}

void departure_run(const struct departure *plan)
{
	unsigned int count = plan->senders * plan->connections;
	const struct ledger ledger = { shared_zeros(count * sizeof(atomic_uint)),
				       shared_zeros(count * sizeof(atomic_uint)),
				       shared_zeros(count * WINDOW_SIZE) };
	struct peer senders[MAX_SENDERS], stopper;
	struct stream streams[count];

	expect(plan->senders <= MAX_SENDERS);
	if (plan->stop_ms)
		stopper_fork(&stopper, plan->stop_ms);
	for (unsigned int i = 0; i < plan->senders; i++)
		if (peer_fork(&senders[i]))
			run_sender(plan, i, &senders[i], &stopper, &ledger);

	struct receiver receiver = { .plan = plan,
				     .ledger = &ledger,
				     .node = node_open(),
				     .stream_count = count,
				     .streams = streams };

	run_receiver(&receiver, senders);
	for (unsigned int i = 0; i < plan->senders; i++)
		peer_finish(&senders[i]);
	if (plan->stop_ms)
		peer_finish(&stopper);
	node_close(receiver.node);
}
