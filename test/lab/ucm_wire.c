/* SPDX-License-Identifier: BSD-2-Clause */
/* The UD CM against a plain UD QP that sends malformed messages, or behaves as the reference does.
 */
#include "test/lab/lab.h"

#include "dapl/openib_common/cm_message.h"

TEST_GROUP("ucm wire", "rxe ucm");

#define DATAGRAM_SIZE 1024
/* Longer than the provider takes a request for a copy of one that it has answered. */
#define PACKET_LIFETIME_US 2100000

struct sender {
	struct listener listener;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_ah *ah;
	struct cm_message *message; /* the start of the MR: a valid request to the listener */
};

static void start_qp(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };

	expect(!ibv_modify_qp(qp, &attr,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	expect(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	expect(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
}

static struct sender sender_open(void)
{
	struct sender sender = { .listener = listener_create(node_open_named("ucm")) };
	const struct dapl_qp_address *target = (const void *)&sender.listener.node->address;
	struct ibv_qp_init_attr init = { .cap = { .max_send_wr = 1, .max_send_sge = 1 },
					 .qp_type = IBV_QPT_UD,
					 .sq_sig_all = 1 };
	struct ibv_ah_attr address = { .is_global = 1, .grh.hop_limit = 1, .port_num = 1 };
	struct ibv_device **devices = ibv_get_device_list(NULL);

	expect(devices && (sender.context = ibv_open_device(devices[0])));
	ibv_free_device_list(devices);
	expect(sender.pd = ibv_alloc_pd(sender.context));
	expect(sender.cq = ibv_create_cq(sender.context, 1, NULL, NULL, 0));
	init.send_cq = init.recv_cq = sender.cq;
	expect(sender.qp = ibv_create_qp(sender.pd, &init));
	start_qp(sender.qp);
	sender.message = (struct cm_message *)memory_create(DATAGRAM_SIZE);
	expect(sender.mr = ibv_reg_mr(sender.pd, sender.message, DATAGRAM_SIZE, 0));
	memcpy(&address.grh.dgid, &target->gid, sizeof(target->gid));
	expect(sender.ah = ibv_create_ah(sender.pd, &address));
	*sender.message = (struct cm_message){
		.preamble = { htobe16(CM_VERSION), htobe16(CM_REQUEST) },
		.source_port = htobe16(1),
		.target_port = htobe16((uint16_t)sender.listener.qualifier),
		.source_qp_num = htobe32(sender.qp->qp_num),
		.target_qp_num = target->qp_num,
		.source_id = htobe32(1),
		.mtu = IBV_MTU_1024,
		.source = { .qp_num = htobe32(0x1234), .gid = target->gid, .qp_type = IBV_QPT_RC },
	};
	return sender;
}

static void send_bytes(const struct sender *sender, uint32_t size)
{
	const struct dapl_qp_address *target = (const void *)&sender->listener.node->address;
	struct ibv_sge segment = { (uintptr_t)sender->message, size, sender->mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &segment,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.wr.ud = { sender->ah, be32toh(target->qp_num), CM_DATAGRAM_QKEY },
	};
	struct ibv_wc wc;

	expect_equal(ibv_post_send(sender->qp, &wr, &bad), 0);
	await(ibv_poll_cq(sender->cq, 1, &wc) == 1);
	expect_equal(wc.status, IBV_WC_SUCCESS);
}

static void sender_close(const struct sender *sender)
{
	expect(!ibv_destroy_qp(sender->qp) && !ibv_destroy_ah(sender->ah) &&
	       !ibv_dereg_mr(sender->mr) && !ibv_destroy_cq(sender->cq) &&
	       !ibv_dealloc_pd(sender->pd) && !ibv_close_device(sender->context));
}

/* Sends a valid request with one byte of private data. It must be the next that the consumer sees.
 */
static DAT_CR_HANDLE expect_taken(const struct sender *sender, struct cm_message request)
{
	DAT_CR_HANDLE cr;
	DAT_CR_PARAM param;

	*sender->message = request;
	sender->message->private_data_size = htobe16(1);
	send_bytes(sender, CM_HEADER_SIZE + 1);
	cr = expect_request(sender->listener.evd);
	expect_ok(dat_cr_query(cr, DAT_CR_FIELD_ALL, &param));
	expect_equal(param.private_data_size, 1);
	return cr;
}

enum fault { OLD_VERSION, SHORT, CUT_DATA, LONG_DATA, OTHER_QP_TYPE, OTHER_SENDER, FAULTS };

TEST_EACH(a_bad_datagram_is_dropped_with_a_message, FAULTS)
{
	struct sender sender = sender_open();
	const struct cm_message request = *sender.message;
	uint32_t size = variant == LONG_DATA ? DATAGRAM_SIZE : CM_HEADER_SIZE - (variant == SHORT);

	if (variant == OLD_VERSION)
		sender.message->preamble.version = htobe16(CM_OLDEST_VERSION - 1);
	else if (variant == CUT_DATA || variant == LONG_DATA)
		sender.message->private_data_size = htobe16(variant == CUT_DATA ? 8 : 500);
	else if (variant == OTHER_QP_TYPE)
		sender.message->source.qp_type = IBV_QPT_UC;
	else if (variant == OTHER_SENDER)
		sender.message->source_qp_num ^= htobe32(0x1000);
	capture_log();
	send_bytes(&sender, size);
	expect_taken(&sender, request);
	expect_logged(variant == OLD_VERSION ? "older than DAPL 2.1" : "sent no message");
	sender_close(&sender);
}

TEST(the_reference_may_reuse_an_identifier)
{
	struct sender sender = sender_open();
	const struct cm_message request = *sender.message;

	expect_ok(dat_cr_reject(expect_taken(&sender, request), 0, NULL));
	sleep_us(PACKET_LIFETIME_US);
	expect_taken(&sender, request);
	sender_close(&sender);
}
