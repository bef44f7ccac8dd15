/* SPDX-License-Identifier: BSD-2-Clause */
/* A conversation in the words that DAT 1.2 and 2.0 share. */
#include "side.h"

#include <unistd.h>

#include <dat2/dat_dapl_extensions.h>

#if DAT_VERSION_MAJOR == 1
#define converse converse_12
#define REMOTE_ADDRESS target_address
#define VA_TYPE
#define reject(cr) dat_cr_reject(cr)
#else
#define converse converse_20
#define REMOTE_ADDRESS virtual_address
#define VA_TYPE DAT_VA_TYPE_VA,
#define reject(cr) dat_cr_reject(cr, 0, NULL)
#endif

#define PATIENCE_US 60000000

/* The parts of a side's memory. */
enum { PART = 10007, SOURCE = 0, WRITTEN = PART, READ = 2 * PART, RECEIVED = 3 * PART };

/* What a passive side publishes. */
struct listener {
	DAT_SOCK_ADDR address;
	DAT_CONN_QUAL qualifier;
};

/* What each side sends as private data. */
struct window {
	DAT_VADDR address;
	DAT_UINT64 rmr_context;
};

void side_open(struct side *side)
{
	char *name = getenv("DAPL_TEST_IA");
	DAT_REGION_DESCRIPTION region = { .for_va = side->memory };

	memset(side, 0, sizeof(*side));
	must_succeed(dat_ia_open(name ? name : "soft-lo", 8, &side->async_evd, &side->ia));
	must_succeed(dat_pz_create(side->ia, &side->pz));
	must_succeed(dat_evd_create(side->ia, 16, NULL, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG,
				    &side->connect_evd));
	must_succeed(dat_evd_create(side->ia, 16, NULL, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG,
				    &side->request_evd));
	must_succeed(dat_evd_create(side->ia, 16, NULL, DAT_EVD_DTO_FLAG, &side->recv_evd));
	must_succeed(dat_ep_create(side->ia, side->pz, side->recv_evd, side->request_evd,
				   side->connect_evd, NULL, &side->ep));
	must_succeed(dat_lmr_create(side->ia, DAT_MEM_TYPE_VIRTUAL, region, SIDE_MEMORY, side->pz,
				    DAT_MEM_PRIV_ALL_FLAG, VA_TYPE & side->lmr, &side->lmr_context,
				    &side->rmr_context, NULL, NULL));
}

void side_close(struct side *side)
{
	must_succeed(dat_ep_free(side->ep));
	must_succeed(dat_lmr_free(side->lmr));
	must_succeed(dat_evd_free(side->recv_evd));
	must_succeed(dat_evd_free(side->request_evd));
	must_succeed(dat_evd_free(side->connect_evd));
	must_succeed(dat_pz_free(side->pz));
	must_succeed(dat_ia_close(side->ia, DAT_CLOSE_GRACEFUL_FLAG));
}

DAT_LMR_TRIPLET side_segment(const struct side *side, size_t offset, size_t length)
{
	return (DAT_LMR_TRIPLET){
		.lmr_context = side->lmr_context,
		.virtual_address = (uintptr_t)&side->memory[offset],
		.segment_length = length,
	};
}

DAT_EVENT side_await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number)
{
	DAT_EVENT event;
	DAT_COUNT remaining;

	memset(&event, 0xFF, sizeof(event));
	must_succeed(dat_evd_wait(evd, PATIENCE_US, 1, &event, &remaining));
	must(event.event_number == number && event.evd_handle == evd);
	return event;
}

static DAT_DTO_COOKIE cookie(DAT_UINT64 value)
{
	return (DAT_DTO_COOKIE){ .as_64 = value };
}

/* Returns the length that was transferred. */
static DAT_VLEN await_completion(const struct side *side, DAT_EVD_HANDLE evd, DAT_UINT64 value)
{
	DAT_EVENT event = side_await(evd, DAT_DTO_COMPLETION_EVENT);
	DAT_DTO_COMPLETION_EVENT_DATA *done = &event.event_data.dto_completion_event_data;

	must(done->status == DAT_DTO_SUCCESS && done->ep_handle == side->ep &&
	     done->user_cookie.as_64 == value);
	return done->transfered_length;
}

static struct window own_window(const struct side *side)
{
	return (struct window){ (uintptr_t)side->memory, side->rmr_context };
}

static struct window window_in(const void *private_data, DAT_COUNT size)
{
	struct window window;

	/* InfiniBand pads private data. */
	must(size >= (DAT_COUNT)sizeof(window));
	memcpy(&window, private_data, sizeof(window));
	return window;
}

static struct window connect_twice(struct side *side, int channel)
{
	struct window own = own_window(side);
	struct listener listener;

	must(read(channel, &listener, sizeof(listener)) == sizeof(listener));
	must_succeed(dat_ep_connect(side->ep, &listener.address, listener.qualifier, PATIENCE_US, 0,
				    NULL, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
	side_await(side->connect_evd, DAT_CONNECTION_EVENT_PEER_REJECTED);
	must_succeed(dat_ep_reset(side->ep));
	must_succeed(dat_ep_connect(side->ep, &listener.address, listener.qualifier, PATIENCE_US,
				    sizeof(own), &own, DAT_QOS_BEST_EFFORT,
				    DAT_CONNECT_DEFAULT_FLAG));

	DAT_EVENT event = side_await(side->connect_evd, DAT_CONNECTION_EVENT_ESTABLISHED);
	DAT_CONNECTION_EVENT_DATA *data = &event.event_data.connect_event_data;

	must(data->ep_handle == side->ep);
	return window_in(data->private_data, data->private_data_size);
}

static DAT_CR_HANDLE await_request(struct side *side, DAT_PSP_HANDLE psp, DAT_CONN_QUAL qualifier)
{
	DAT_EVENT event = side_await(side->connect_evd, DAT_CONNECTION_REQUEST_EVENT);
	DAT_CR_ARRIVAL_EVENT_DATA *data = &event.event_data.cr_arrival_event_data;

	must(data->sp_handle.psp_handle == psp && data->conn_qual == qualifier);
	return data->cr_handle;
}

static struct window reject_then_accept(struct side *side, int channel)
{
	struct window own = own_window(side);
	struct listener listener;
	DAT_CR_PARAM request;
	DAT_PSP_HANDLE psp;
	DAT_IA_ATTR attr;

	must_succeed(dat_ia_query(side->ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
	listener.address = *attr.ia_address_ptr;
	must_succeed(dat_psp_create_any(side->ia, &listener.qualifier, side->connect_evd,
					DAT_PSP_CONSUMER_FLAG, &psp));
	must(write(channel, &listener, sizeof(listener)) == sizeof(listener));
	must_succeed(reject(await_request(side, psp, listener.qualifier)));

	DAT_CR_HANDLE cr = await_request(side, psp, listener.qualifier);

	must_succeed(dat_cr_query(cr, DAT_CR_FIELD_ALL, &request));

	struct window peer = window_in(request.private_data, request.private_data_size);

	must_succeed(dat_cr_accept(cr, side->ep, sizeof(own), &own));
	side_await(side->connect_evd, DAT_CONNECTION_EVENT_ESTABLISHED);
	must_succeed(dat_psp_free(psp));
	return peer;
}

static void check_link(const struct side *side)
{
	const char *wanted = getenv("DAPL_TEST_LINK");
	const char *link = "";
	DAT_EP_PARAM param;

	must_succeed(dat_ep_query(side->ep, DAT_EP_FIELD_ALL, &param));
	must(param.ep_state == DAT_EP_STATE_CONNECTED);
	for (DAT_COUNT i = 0; i < param.ep_attr.ep_provider_specific_count; i++)
		if (strcmp(param.ep_attr.ep_provider_specific[i].name, DAT_DAPL_EP_ATTR_LINK) == 0)
			link = param.ep_attr.ep_provider_specific[i].value;
	must(!wanted || strcmp(link, wanted) == 0);
}

static unsigned char pattern(bool active, size_t offset)
{
	return (unsigned char)(offset % 251 + 1 + active);
}

/* Writes from two segments, reads the peer's source, and sends one byte less than a part. */
static void transfer(struct side *side, struct window peer)
{
	DAT_LMR_TRIPLET halves[] = { side_segment(side, SOURCE, 3),
				     side_segment(side, SOURCE + 3, PART - 3) };
	DAT_LMR_TRIPLET sink = side_segment(side, READ, PART);
	DAT_LMR_TRIPLET message = side_segment(side, SOURCE, PART - 1);
	DAT_RMR_TRIPLET remote = { .rmr_context = peer.rmr_context,
				   .REMOTE_ADDRESS = peer.address + WRITTEN,
				   .segment_length = PART };

	must_succeed(dat_ep_post_rdma_write(side->ep, 2, halves, cookie(1), &remote,
					    DAT_COMPLETION_DEFAULT_FLAG));
	await_completion(side, side->request_evd, 1);
	remote.REMOTE_ADDRESS = peer.address + SOURCE;
	must_succeed(dat_ep_post_rdma_read(side->ep, 1, &sink, cookie(2), &remote,
					   DAT_COMPLETION_DEFAULT_FLAG));
	await_completion(side, side->request_evd, 2);
	must_succeed(
		dat_ep_post_send(side->ep, 1, &message, cookie(3), DAT_COMPLETION_DEFAULT_FLAG));
	await_completion(side, side->request_evd, 3);
}

static void meet(int channel)
{
	char token = 0;

	must(write(channel, &token, 1) == 1 && read(channel, &token, 1) == 1);
}

void converse(bool active, int channel)
{
	struct side side;

	side_open(&side);
	for (size_t i = 0; i < PART; i++)
		side.memory[SOURCE + i] = pattern(active, i);

	struct window peer =
		active ? connect_twice(&side, channel) : reject_then_accept(&side, channel);
	DAT_LMR_TRIPLET inbox = side_segment(&side, RECEIVED, PART);

	check_link(&side);
	must_succeed(dat_ep_post_recv(side.ep, 1, &inbox, cookie(4), DAT_COMPLETION_DEFAULT_FLAG));
	meet(channel);
	/* On iWARP the active side must be the first to send. */
	if (active)
		transfer(&side, peer);
	must(await_completion(&side, side.recv_evd, 4) == PART - 1);
	if (!active)
		transfer(&side, peer);
	for (size_t i = 0; i < PART; i++) {
		must(side.memory[WRITTEN + i] == pattern(!active, i));
		must(side.memory[READ + i] == pattern(!active, i));
		must(side.memory[RECEIVED + i] == (i < PART - 1 ? pattern(!active, i) : 0));
	}

	meet(channel);
	if (active)
		must_succeed(dat_ep_disconnect(side.ep, DAT_CLOSE_GRACEFUL_FLAG));
	side_await(side.connect_evd, DAT_CONNECTION_EVENT_DISCONNECTED);
	side_close(&side);
}
