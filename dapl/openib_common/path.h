/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the socket CM and the UD CM share. They use neither rdma_cm nor path queries: a path is made
 * of the settings and the peer's message. Everything here needs the control lock.
 */
#ifndef DAPL_OPENIB_COMMON_PATH_H
#define DAPL_OPENIB_COMMON_PATH_H

#include "dapl/openib_common/cm_message.h"
#include "dapl/openib_common/conn.h"

/* port.c */

/*
 * Finds the active InfiniBand or RoCE port that ia_params names, and sets *device and via->port; or
 * writes the cause. The IA's address becomes the port's IP address, or zero if it has none.
 */
DAT_RETURN verbs_find_port(struct verbs_ia *via, struct ibv_device **devices, const char *name,
			   unsigned int port, struct ibv_device **device,
			   char cause[DAPL_CAUSE_SIZE]);

/* path.c. Those that return int give 0 or an errno value. */

/* Sets via->path from the settings, and the IA's limits that follow from it. */
DAT_RETURN verbs_choose_path(struct verbs_ia *via, char cause[DAPL_CAUSE_SIZE]);
int verbs_path_initial_qp_attr(struct verbs_ia *via, struct ibv_qp_attr *attr, int *mask);
/* Fills in the port's present LID and GID. */
int verbs_path_query_port(const struct verbs_ia *via, struct dapl_qp_address *address);
/* The address vector that leads to a peer's port. */
struct ibv_ah_attr verbs_path_to(const struct verbs_ia *via, const struct dapl_qp_address *peer);
/* The MTU of a connection with the sender of this message. */
enum ibv_mtu verbs_path_mtu(const struct verbs_ia *via, const struct cm_message *peer);
/* Fills in the number, type and read depth of the connection's QP. */
int verbs_path_describe_qp(const struct verbs_conn *conn, struct cm_message *message);
/* Takes the QP to RTS, or makes the address handle, for the sender of this request or reply. */
int verbs_path_connect(struct verbs_conn *conn, const struct cm_message *peer);

/* Turns the common layer's reject, which is empty unless it is the consumer's, into a message. */
void verbs_fill_reject(struct cm_message *message, const void *private_data, size_t size);
/* The reverse: ends a connect with the reject in this message. */
void verbs_report_reject(struct verbs_conn *conn, const struct cm_message *message);

#endif
