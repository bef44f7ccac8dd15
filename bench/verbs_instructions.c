/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The workload of bench/verbs-instructions: two endpoints of one IA, and one EVD for transfers.
 *
 * Callgrind counts only inside counted(), and writes a profile after each run_phase(). Each phase
 * prints its name and how many calls it counted.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <dat2/udat.h>

#define ROUNDS 20
#define BURST 16
#define MESSAGE_SIZE 8
#define QUALIFIER 47000
#define WAIT_US 60000000

#define VISIBLE_TO_CALLGRIND __attribute__((noinline, used))

enum step { POST_RECV, POST_SEND, POST_WRITE, DEQUEUE_ONE, DEQUEUE_BURST, DEQUEUE_NONE, STEPS };

static const char *const step_names[STEPS] = {
	"dat_ep_post_recv",
	"dat_ep_post_send",
	"dat_ep_post_rdma_write",
	"dat_evd_dequeue, one completion waiting",
	"dat_evd_dequeue, 32 completions waiting",
	"dat_evd_dequeue, empty",
};

static DAT_EP_HANDLE sender, receiver;
static DAT_EVD_HANDLE transfers;
static DAT_LMR_TRIPLET source, sink;
static DAT_RMR_TRIPLET target;
static enum step counted_step = STEPS;
static int counted_calls;

static void must(DAT_RETURN result, const char *what)
{
	if (result == DAT_SUCCESS)
		return;
	fprintf(stderr, "%s failed: %#x\n", what, result);
	exit(EXIT_FAILURE);
}
#define MUST(call) must(call, #call)

static DAT_RETURN post_recv(void)
{
	return dat_ep_post_recv(receiver, 1, &sink, (DAT_DTO_COOKIE){ 0 }, 0);
}

static DAT_RETURN post_send(void)
{
	return dat_ep_post_send(sender, 1, &source, (DAT_DTO_COOKIE){ 0 }, 0);
}

static DAT_RETURN post_write(void)
{
	return dat_ep_post_rdma_write(sender, 1, &source, (DAT_DTO_COOKIE){ 0 }, &target, 0);
}

static DAT_EVENT event;

static DAT_RETURN dequeue(void)
{
	return dat_evd_dequeue(transfers, &event);
}

static VISIBLE_TO_CALLGRIND DAT_RETURN counted(DAT_RETURN (*call)(void))
{
	DAT_RETURN result = call();

	counted_calls++;
	return result;
}

static DAT_RETURN run(enum step step, DAT_RETURN (*call)(void))
{
	return step == counted_step ? counted(call) : call();
}

/* rxe does a loopback transfer in software interrupts, which a sleep lets run. */
static void take_completions(enum step step, int count)
{
	nanosleep(&(struct timespec){ .tv_nsec = 2000000 }, NULL);
	for (int i = 0; i < count; i++) {
		MUST(run(step, dequeue));
		must(event.event_data.dto_completion_event_data.status, "a transfer");
	}
}

static void run_round(void)
{
	for (int i = 0; i < BURST; i++) {
		MUST(run(POST_RECV, post_recv));
		MUST(run(POST_SEND, post_send));
	}
	take_completions(DEQUEUE_BURST, 2 * BURST);
	MUST(run(POST_WRITE, post_write));
	take_completions(DEQUEUE_ONE, 1);
	must(DAT_GET_TYPE(run(DEQUEUE_NONE, dequeue)) != DAT_QUEUE_EMPTY, "an empty dequeue");
}

static VISIBLE_TO_CALLGRIND void run_phase(enum step step)
{
	counted_step = step;
	counted_calls = 0;
	for (int round = 0; round < ROUNDS; round++)
		run_round();
	printf("%d\t%s\n", counted_calls, step_names[step]);
}

static void await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number)
{
	DAT_COUNT more;

	MUST(dat_evd_wait(evd, WAIT_US, 1, &event, &more));
	must(event.event_number != number, "connecting");
}

static void connect_endpoints(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz)
{
	DAT_EVD_HANDLE requests, connections;
	DAT_PSP_HANDLE psp;
	DAT_IA_ATTR attr;
	DAT_EP_ATTR ep_attr = {
		.service_type = DAT_SERVICE_TYPE_RC,
		.max_message_size = MESSAGE_SIZE,
		.max_rdma_size = MESSAGE_SIZE,
		.max_recv_dtos = 4 * BURST,
		.max_request_dtos = 4 * BURST,
		.max_recv_iov = 1,
		.max_request_iov = 1,
	};

	MUST(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
	MUST(dat_evd_create(ia, 8, DAT_HANDLE_NULL, DAT_EVD_CR_FLAG, &requests));
	MUST(dat_evd_create(ia, 8, DAT_HANDLE_NULL, DAT_EVD_CONNECTION_FLAG, &connections));
	MUST(dat_evd_create(ia, 16 * BURST, DAT_HANDLE_NULL, DAT_EVD_DTO_FLAG, &transfers));
	MUST(dat_ep_create(ia, pz, transfers, transfers, connections, &ep_attr, &sender));
	MUST(dat_ep_create(ia, pz, transfers, transfers, connections, &ep_attr, &receiver));
	MUST(dat_psp_create(ia, QUALIFIER, requests, DAT_PSP_CONSUMER_FLAG, &psp));
	MUST(dat_ep_connect(sender, attr.ia_address_ptr, QUALIFIER, WAIT_US, 0, NULL,
			    DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
	await(requests, DAT_CONNECTION_REQUEST_EVENT);
	MUST(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, receiver, 0, NULL));
	await(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
	await(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
}

static void register_memory(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz)
{
	static char memory[2 * MESSAGE_SIZE];
	DAT_LMR_HANDLE lmr;
	DAT_VADDR address;
	DAT_VLEN size;

	MUST(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){ .for_va = memory },
			    sizeof(memory), pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr,
			    &source.lmr_context, &target.rmr_context, &size, &address));
	source.virtual_address = (uintptr_t)memory;
	source.segment_length = MESSAGE_SIZE;
	sink = source;
	sink.virtual_address += MESSAGE_SIZE;
	target.virtual_address = sink.virtual_address;
	target.segment_length = MESSAGE_SIZE;
}

int main(int argc, char **argv)
{
	DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
	DAT_IA_HANDLE ia;
	DAT_PZ_HANDLE pz;

	if (argc != 2) {
		fprintf(stderr, "usage: %s IA_NAME\n", argv[0]);
		return EXIT_FAILURE;
	}
	MUST(dat_ia_open(argv[1], 8, &async_evd, &ia));
	MUST(dat_pz_create(ia, &pz));
	register_memory(ia, pz);
	connect_endpoints(ia, pz);
	/* Binds symbols and touches pools before anything is counted. */
	run_round();
	for (enum step step = 0; step < STEPS; step++)
		run_phase(step);
	return EXIT_SUCCESS;
}
