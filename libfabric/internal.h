/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The calls between the provider's files. Those that libfabric's tables point to take the domain's
 * lock; for the others the caller holds it. An int result is 0 or a negated FI_E* code, and a
 * parameter or member named error is 0 or a positive one.
 */
#ifndef DATFI_INTERNAL_H
#define DATFI_INTERNAL_H

#include "libfabric/objects.h"

/* provider.c */

extern struct fi_provider datfi_provider;

#define datfi_warn(subsystem, ...) FI_WARN(&datfi_provider, subsystem, __VA_ARGS__)
#define datfi_inform(subsystem, ...) FI_INFO(&datfi_provider, subsystem, __VA_ARGS__)

/* Logs the failure of a DAT call, and returns the nearest negated FI_E* code. */
int datfi_dat_failure(const char *call, DAT_RETURN result);
/*
 * Frees or disconnects a DAT object, and returns only when no peer reaches memory through it. A
 * peer on this host that is stuck inside a copy makes the call time out, and it is then repeated.
 */
void datfi_revoke(DAT_RETURN (*revoke)(DAT_HANDLE), DAT_HANDLE handle);
/* The first gives FI_DAT_IA or NULL, and the second FI_DAT_IA or its default. */
const char *datfi_chosen_ia(void);
const char *datfi_default_ia(void);
void datfi_read_settings(size_t settings[DATFI_SETTING_COUNT]);
const char *datfi_error_text(int error, char *buffer, size_t size);
int datfi_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int datfi_no_control(struct fid *fid, int command, void *argument);
int datfi_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);

#define DATFI_FID_OPS(close_function, bind_function, control_function)                             \
	{                                                                                          \
		.size = sizeof(struct fi_ops), .close = (close_function), .bind = (bind_function), \
		.control = (control_function), .ops_open = datfi_no_ops_open                       \
	}

/* adapter.c */

int datfi_adapter_open(const char *name, DAT_IA_HANDLE *ia, struct datfi_adapter *adapter);
/* Opens the IA for a moment, the first time only. Returns NULL if it cannot serve. */
const struct datfi_adapter *datfi_adapter_probe(const char *name);
void datfi_name_set_address(struct datfi_name *name, const struct sockaddr_storage *address);
/* A link-local address takes its scope from the adapter's. */
struct sockaddr_storage datfi_name_address(const struct datfi_name *name,
					   const struct datfi_adapter *adapter);
/* Copies as much as fits, and sets *size to that of a whole name. False if it did not all fit. */
bool datfi_name_copy(const struct datfi_name *name, void *buffer, size_t *size);
/* Leaves out the secret. */
#define DATFI_NAME_TEXT_SIZE 80
const char *datfi_name_text(const struct datfi_name *name, char text[DATFI_NAME_TEXT_SIZE]);
#define DATFI_NAME_TEXT(name) datfi_name_text(name, (char[DATFI_NAME_TEXT_SIZE]){ 0 })

/* survey.c */

typedef void datfi_ia_visitor(const char *name, void *argument);
/* Visits the IAs of dat.conf and the built-in ones that open. A name may come more than once. */
void datfi_visit_ias(datfi_ia_visitor *visit, void *argument);

/* info.c */

#define DATFI_COMPLETION_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define DATFI_TX_OP_FLAGS (FI_COMPLETION | FI_INJECT | DATFI_COMPLETION_LEVELS)
#define DATFI_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)
#define DATFI_CAPS                                                                          \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE | \
	 FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE |  \
	 FI_RMA_EVENT | FI_LOCAL_COMM | FI_REMOTE_COMM)
#define DATFI_MAX_MESSAGE (SIZE_MAX / 2)
#define DATFI_DEFAULT_TX_SIZE 4096

int datfi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		  const struct fi_info *hints, struct fi_info **info);

/* The objects */

int datfi_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
		      void *context);
int datfi_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
		  void *context);
int datfi_eq_trywait(struct fid *fid);
int datfi_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
		  void *context);
int datfi_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
		  void *context);
int datfi_cq_trywait(struct fid *fid);
int datfi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		       struct fid_cntr **opened, void *context);
int datfi_counter_trywait(struct fid *fid);
int datfi_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
		  void *context);

/* These two take the domain's lock. The second fails while *users is not 0. */
void datfi_domain_hold(struct datfi_domain *domain);
int datfi_domain_release(struct datfi_domain *domain, const size_t *users);

/* In a child of fork, the close of an inherited object succeeds and does nothing. No lock. */
bool datfi_is_inherited(const struct datfi_domain *domain);
/* libfabric calls this when the process exits. No lock. */
void datfi_settle_open_domains(void);

const struct datfi_name *datfi_av_name(const struct datfi_av *av, fi_addr_t address);
fi_addr_t datfi_av_address(struct datfi_av *av, const struct datfi_name *name);

/* mr.c */

extern struct fi_ops_mr datfi_mr_ops;

struct datfi_registration {
	DAT_LMR_HANDLE lmr;
	DAT_LMR_CONTEXT local_key;
	DAT_RMR_CONTEXT remote_key;
};

/* Registers memory that the provider owns, or that the caller of a transfer answers for. */
int datfi_register(const struct datfi_domain *domain, void *memory, size_t length,
		   unsigned int rights, struct datfi_registration *registration);
/* The rights of a buffer that an RDMA read fills. */
unsigned int datfi_sink_rights(const struct datfi_domain *domain);
struct datfi_mr *datfi_mr_with_key(struct datfi_domain *domain, DAT_RMR_CONTEXT key);
bool datfi_mr_holds(const struct datfi_mr *mr, uint64_t address, uint64_t length);
/* The MR that the descriptor of op->iov[i] names, if it serves for this much of that buffer. */
struct datfi_mr *datfi_mr_covering(const struct datfi_op *op, size_t i, size_t length,
				   bool is_written);
/* Finds a key with which a receiver can read op->iov[i], if that has a descriptor. */
bool datfi_mr_send_key(const struct datfi_op *op, size_t i, DAT_RMR_CONTEXT *key);

/* wait.c */

bool datfi_can_wait_on(enum fi_wait_obj kind);
/* These three take the domain's lock. A waitable counts as a user of its domain. */
int datfi_waitable_init(struct datfi_waitable *wait, struct datfi_domain *domain,
			enum fi_wait_obj kind);
int datfi_waitable_close(struct datfi_waitable *wait);
int datfi_waitable_control(struct datfi_waitable *wait, int command, void *argument);
/* Makes progress until is_over holds, or fails with -FI_ETIMEDOUT. It sleeps without the lock. */
int datfi_wait(struct datfi_waitable *wait, bool (*is_over)(const void *), const void *argument,
	       int timeout_ms);
/* Has the descriptor report what happens from now on. */
int datfi_waitable_arm(struct datfi_waitable *wait);
void datfi_wake_sleepers(struct datfi_waitable *wait);

DATFI_INLINE void datfi_wake(struct datfi_waitable *wait)
{
	if (unlikely(wait->is_awaited))
		datfi_wake_sleepers(wait);
}

/* thread.c */

/* These two need no lock. */
int datfi_thread_start(struct datfi_domain *domain);
void datfi_thread_stop(struct datfi_domain *domain);
/* The thread takes the progress over now. */
void datfi_thread_watch(struct datfi_domain *domain);
/* Makes sure that the deferred work will be run. */
void datfi_thread_schedule(struct datfi_domain *domain);
void datfi_thread_note_poll(struct datfi_domain *domain);

/* progress.c */

/* Handles one batch of DAT events, and returns their number. */
int datfi_handle_events(struct datfi_domain *domain);
int datfi_post_receive(const struct datfi_domain *domain, DAT_EP_HANDLE handle,
		       struct datfi_buffer *buffer);

/* The same for the application's calls, which the thread has to know of. */
DATFI_INLINE int datfi_progress(struct datfi_domain *domain)
{
	struct datfi_thread *thread = &domain->thread;

	atomic_store_explicit(&thread->polls,
			      atomic_load_explicit(&thread->polls, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	if (unlikely(atomic_load_explicit(&thread->is_watching, memory_order_relaxed) ||
		     atomic_load_explicit(&thread->deferred_is_due, memory_order_relaxed)))
		datfi_thread_note_poll(domain);
	return datfi_handle_events(domain);
}

/* peer.c */

int datfi_peer_resolve(struct datfi_ep *ep, fi_addr_t address, struct datfi_peer **peer);
/*
 * Finds the peer of a send, RMA or atomic operation, and starts to connect if need be. The caller
 * fails the operation if datfi_peer_take_error gives an error afterwards.
 */
int datfi_peer_prepare(struct datfi_ep *ep, fi_addr_t address, uint64_t flags,
		       struct datfi_peer **found);
int datfi_peer_take_error(struct datfi_peer *peer);
/* The address is being removed from the endpoint's address vector. */
void datfi_peer_unaddress(struct datfi_ep *ep, fi_addr_t address);
struct datfi_peer *datfi_peer_find(struct datfi_ep *ep, const struct datfi_name *name);
/* The peer that is to accept a request from this name. NULL if there is no memory. */
struct datfi_peer *datfi_peer_for_caller(struct datfi_ep *ep, const struct datfi_name *name);
void datfi_peers_free(struct datfi_ep *ep);

struct datfi_greeting datfi_session_greeting(const struct datfi_peer *peer);
/* Starts the session or takes it up again. False if the greeting does not fit it. */
bool datfi_session_resume(struct datfi_peer *peer, const struct datfi_greeting *greeting);
/* Frees the connection, and fails all that waits for the peer. */
void datfi_session_end(struct datfi_peer *peer, enum datfi_fate fate, int error);

/* Soon, the peer will be pumped, dialled or forgotten, whichever its state calls for. */
void datfi_defer(struct datfi_peer *peer);
void datfi_run_deferred(struct datfi_domain *domain);

DATFI_INLINE struct datfi_peer *datfi_known_peer(const struct datfi_ep *ep, fi_addr_t address)
{
	return likely(address < ep->peer_capacity) ? ep->peers[address] : NULL;
}

/* connect.c */

/* Dials, unless there is a connection or one is being sought. */
void datfi_connect(struct datfi_peer *peer);
void datfi_dial(struct datfi_peer *peer);
void datfi_connection_request(struct datfi_domain *domain, DAT_CR_HANDLE request);
void datfi_connection_event(struct datfi_peer *peer, const DAT_EVENT *event);
/* Lets the accepting side post, if it has both its event and the caller's first packet. */
void datfi_connection_try_start(struct datfi_peer *peer);
/* The connection is replaced when the event of its end arrives. */
void datfi_connection_break(struct datfi_peer *peer);
/*
 * Afterwards DAT touches none of the buffers that were posted. The session stays. False if the
 * connection is stuck: then the deferred work calls datfi_connection_retry_free until it is gone.
 */
bool datfi_connection_free(struct datfi_peer *peer);
void datfi_connection_retry_free(struct datfi_peer *peer);
struct datfi_peer *datfi_peer_of_handle(struct datfi_domain *domain, DAT_EP_HANDLE handle);

/* closing.c */

/* Waits, at times without the lock, until the peers have all that they were promised. */
void datfi_leave_peers(struct datfi_ep *ep);
/* Waits until the peers of all endpoints have what was sent. It takes the domain's lock. */
void datfi_settle_at_exit(struct datfi_domain *domain);

/* send.c, receive.c and fetch.c */

extern struct fi_ops_msg datfi_msg_ops;
extern struct fi_ops_tagged datfi_tagged_ops;

/* Flags of our own: a call of the fi_inject family, and an operation that has descriptors. */
#define DATFI_INJECT_CALL (UINT64_C(1) << 63)
#define DATFI_HAS_DESCRIPTORS (UINT64_C(1) << 62)

/* These two take the domain's lock. The flags include FI_TAGGED or FI_MSG. */
ssize_t datfi_send(struct datfi_ep *ep, const struct fi_msg_tagged *message, uint64_t flags);
ssize_t datfi_receive(struct datfi_ep *ep, const struct fi_msg_tagged *message, uint64_t flags);

/* The functions that take a packet give -FI_EIO if it breaks the protocol, or -FI_ENOMEM. */
int datfi_message_arrived(struct datfi_peer *peer, const struct datfi_packet *packet);
int datfi_finish_arrived(struct datfi_peer *peer, const struct datfi_packet *packet);
int datfi_pull_arrived(struct datfi_peer *peer, const struct datfi_packet *packet);
int datfi_data_arrived(struct datfi_peer *peer, const struct datfi_packet *packet);
int datfi_cancel_arrived(struct datfi_peer *peer, const struct datfi_packet *packet);

/* Brings an announced message into its receive, whose length is now what the message fills. */
void datfi_fetch(struct datfi_peer *peer, struct datfi_op *op, const struct datfi_packet *packet);
void datfi_complete_receive(struct datfi_op *op, int error);
/* These two give -FI_ENOENT if no operation with this context can still be cancelled. */
int datfi_cancel_send(struct datfi_peer *peer, const void *context);
/* Leaves those that have completed from a copy. */
void datfi_cancel_queued_sends(struct datfi_peer *peer);
int datfi_cancel_receive(struct datfi_ep *ep, const void *context);
/* These two are about the posted receives that only this peer could serve. */
bool datfi_has_receives_from(const struct datfi_ep *ep, const struct datfi_peer *peer);
void datfi_fail_receives_from(struct datfi_ep *ep, const struct datfi_peer *peer, int error);
/* Frees the receives and messages that are left when an endpoint closes. */
void datfi_receives_free(struct datfi_ep *ep);

/* transfer.c */

/* Registers the start of op->iov[i] until datfi_op_deregister. */
int datfi_op_register(struct datfi_op *op, size_t i, size_t length, unsigned int rights,
		      struct datfi_registration *registration);
void datfi_op_deregister(struct datfi_op *op);
/* Finds a local key for each element of the iov: that of its descriptor, or else a new one. */
int datfi_transfer_find_keys(struct datfi_op *op, bool is_read, bool may_register);
/* These two return false if they have to wait for room, and then be called again. */
bool datfi_post_pieces(struct datfi_peer *peer, struct datfi_op *op, bool is_read,
		       bool needs_event);
bool datfi_post_empty_read(struct datfi_peer *peer, struct datfi_op *op);
/* The stage is done when its last post has completed, or the last packet has arrived, or both. */
void datfi_await_transfer(struct datfi_peer *peer, struct datfi_op *op, bool awaits_event,
			  bool awaits_credit);
void datfi_finish_transfers(struct datfi_peer *peer);
/* For a connection that has been freed, and then for the session that has been taken up again. */
void datfi_interrupt_transfers(struct datfi_peer *peer);
void datfi_restart_transfers(struct datfi_peer *peer);

/* rma.c, atomic.c and target.c */

extern struct fi_ops_rma datfi_rma_ops;
extern struct fi_ops_atomic datfi_atomic_ops;

/* An access is an RMA or atomic operation. This makes one, if the peer has room for it. */
int datfi_access_begin(struct datfi_ep *ep, fi_addr_t address, void *context, uint64_t flags,
		       struct datfi_op **op);
void datfi_access_submit(struct datfi_op *op);
void datfi_access_complete(struct datfi_op *op, int error);
int datfi_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		       struct fi_atomic_attr *attr, uint64_t flags);
int datfi_atomic_arrived(struct datfi_peer *peer, const struct datfi_packet *packet);
int datfi_result_arrived(struct datfi_peer *peer, const struct datfi_packet *packet);
void datfi_notice_arrived(struct datfi_peer *peer, const struct datfi_packet *packet);

#endif
