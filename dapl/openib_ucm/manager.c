/* SPDX-License-Identifier: BSD-2-Clause */
/* The connection manager of libdaploucm: opening and closing, and the table of operations. */
#include "dapl/openib_ucm/ucm.h"

#include <errno.h>
#include <stdlib.h>

#include "dapl/util/os.h"

/* At most half of the identifiers are in use, so a free one is soon found. */
#define MAX_SESSION_BITS 23

/* The reference's defaults, for a job up to DAPL_NETWORK_TRESHOLD processes and for a larger one.
 */
static const struct defaults {
	uint32_t answer_ms, disconnect_ms, receives, sends;
} small_job = { 800, 200, 500, 50 }, large_job = { 16000, 400, 5000, 100 };

static uint32_t setting_or(const struct verbs_ia *via, enum dapl_setting_id id, uint32_t preset)
{
	return via->ia->settings[id] ? via->ia->settings[id] : preset;
}

static struct ucm_limits choose_limits(const struct verbs_ia *via)
{
	const uint32_t *settings = via->ia->settings;
	uint32_t processes =
		setting_or(via, DAPL_SET_NETWORK_PROCESS_NUM,
			   settings[DAPL_SET_NETWORK_NODES] * settings[DAPL_SET_NETWORK_PPN]);
	const struct defaults *job =
		processes > settings[DAPL_SET_NETWORK_TRESHOLD] ? &large_job : &small_job;
	uint32_t deepest = (uint32_t)dapl_min(via->device.max_qp_wr, via->device.max_cqe / 2);
	/* One CQ serves both queues, so asking for a larger one deepens the receive queue. */
	uint32_t receives = (uint32_t)dapl_max(setting_or(via, DAPL_SET_UCM_QP_SIZE, job->receives),
					       settings[DAPL_SET_UCM_CQ_SIZE]);

	return (struct ucm_limits){
		.reply_ns = setting_or(via, DAPL_SET_UCM_REP_TIME, job->answer_ms) * DAPL_NS_PER_MS,
		.ready_ns = setting_or(via, DAPL_SET_UCM_RTU_TIME, job->answer_ms) * DAPL_NS_PER_MS,
		.disconnect_ns = setting_or(via, DAPL_SET_UCM_DREP_TIME, job->disconnect_ms) *
				 DAPL_NS_PER_MS,
		.receives = (uint32_t)dapl_min(receives, deepest),
		.sends = (uint32_t)dapl_min(setting_or(via, DAPL_SET_UCM_TX_BURST, job->sends),
					    deepest),
		.max_sessions = 1U << dapl_min(settings[DAPL_SET_UCM_ARRAY_BITS], MAX_SESSION_BITS),
	};
}

static DAT_RETURN open_manager(struct verbs_ia *via, char cause[DAPL_CAUSE_SIZE])
{
	DAT_RETURN result = verbs_choose_path(via, cause);
	struct dapl_qp_address *address = &via->ia->address.qp;
	struct ucm_ia *ucm;

	if (result)
		return result;
	via->cm = ucm = malloc(sizeof(*ucm));
	if (!ucm)
		return verbs_open_failure(cause, "cannot open the UD CM");
	*ucm = (struct ucm_ia){ .via = via,
				.limits = choose_limits(via),
				.keepalive.expired = ucm_keepalive_expired };
	dapl_list_init(&ucm->open_sessions);
	dapl_list_init(&ucm->time_wait_sessions);
	/* An earlier process may have had our QP number, and peers may remember its sessions. */
	dapl_random_bytes(&ucm->last_id, sizeof(ucm->last_id));
	dapl_random_bytes(&ucm->last_port, sizeof(ucm->last_port));
	via->ia->settings[DAPL_SET_ACK_RETRY] = verbs_finite_retry_count(via);
	via->ia->features |= DAPL_OWNS_ADDRESSES;
	*address = (struct dapl_qp_address){ .family = AF_INET6, .qp_type = IBV_QPT_UD };
	errno = verbs_path_query_port(via, address);
	if (!errno)
		errno = ucm_channel_open(ucm);
	if (errno)
		return verbs_open_failure(cause,
					  errno == ENOMEM || errno == EPERM
						  ? "cannot create the UD CM's QP (see ulimit -l)"
						  : "cannot create the UD CM's QP");
	dapl_ia_at_exit(via->ia, ucm_exit);
	return DAT_SUCCESS;
}

static void free_sessions(struct dapl_list *sessions)
{
	dapl_list_for_each (link, sessions)
		ucm_session_free(container_of(link, struct ucm_session, link));
}

static void close_manager(struct verbs_ia *via)
{
	struct ucm_ia *ucm = ucm_ia_of(via);

	if (ucm->channel)
		ucm_linger(ucm);
	dapl_timer_stop(&via->ia->reactor, &ucm->keepalive);
	free_sessions(&ucm->open_sessions);
	free_sessions(&ucm->time_wait_sessions);
	ucm_channel_close(ucm->channel);
	free(ucm);
}

/* Ports have 24 bits here, so this only tells the common layer whether a qualifier has one. */
static uint16_t has_port(DAT_CONN_QUAL qual)
{
	return qual != 0;
}

const struct verbs_cm verbs_cm = {
	.name = "ud",
	.conn_size = sizeof(struct ucm_conn),
	.datagram_qkey = CM_DATAGRAM_QKEY,
	.locate = verbs_find_port,
	.open = open_manager,
	.close = close_manager,
	.initial_qp_attr = verbs_path_initial_qp_attr,
	.port_of = has_port,
	.listen = ucm_listen,
	.connect = ucm_connect,
	.accept = ucm_accept,
	.reject = ucm_reject,
	.first_message = ucm_first_message,
	.disconnect = ucm_disconnect,
	.release = ucm_release,
};
