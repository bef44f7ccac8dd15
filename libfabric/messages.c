/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_msg(3) and fi_tagged(3), each turned into one send or receive. */
#include "libfabric/internal.h"

#define INJECTED (FI_INJECT | DATFI_INJECT_CALL)

DATFI_INLINE ssize_t send_vector(struct fid_ep *fid, const struct iovec *iov, void **desc,
				 size_t count, fi_addr_t peer, uint64_t tag, uint64_t data,
				 void *context, uint64_t flags)
{
	const struct fi_msg_tagged message = { iov, desc, count, peer, tag, 0, context, data };
	struct datfi_ep *ep = datfi_ep_of(fid);

	if (!(flags & DATFI_INJECT_CALL))
		flags |= ep->tx.default_flags | ep->tx.forced_flags;
	return datfi_send(ep, &message, flags);
}

DATFI_INLINE ssize_t send_buffer(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
				 fi_addr_t peer, uint64_t tag, uint64_t data, void *context,
				 uint64_t flags)
{
	return send_vector(ep, &(struct iovec){ (void *)buffer, length }, &desc, 1, peer, tag, data,
			   context, flags);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
	const struct fi_msg_tagged any_tag = { .msg_iov = message->msg_iov,
					       .desc = message->desc,
					       .iov_count = message->iov_count,
					       .addr = message->addr,
					       .ignore = UINT64_MAX,
					       .context = message->context };
	struct datfi_ep *ep = datfi_ep_of(fid);

	return datfi_receive(ep, &any_tag, (flags & ~FI_TAGGED) | ep->rx.forced_flags | FI_MSG);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, void *context)
{
	return msg_recvmsg(ep, &(struct fi_msg){ iov, desc, count, peer, context, 0 },
			   datfi_ep_of(ep)->rx.default_flags);
}

static ssize_t msg_recv(struct fid_ep *ep, void *buffer, size_t length, void *desc, fi_addr_t peer,
			void *context)
{
	return msg_recvv(ep, &(struct iovec){ buffer, length }, &desc, 1, peer, context);
}

static ssize_t msg_send(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			fi_addr_t peer, void *context)
{
	return send_buffer(ep, buffer, length, desc, peer, 0, 0, context, FI_MSG);
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, void *context)
{
	return send_vector(ep, iov, desc, count, peer, 0, 0, context, FI_MSG);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
	const struct fi_msg_tagged no_tag = { .msg_iov = message->msg_iov,
					      .desc = message->desc,
					      .iov_count = message->iov_count,
					      .addr = message->addr,
					      .context = message->context,
					      .data = message->data };
	struct datfi_ep *ep = datfi_ep_of(fid);

	return datfi_send(ep, &no_tag, (flags & ~FI_TAGGED) | ep->tx.forced_flags | FI_MSG);
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer)
{
	return send_buffer(ep, buffer, length, NULL, peer, 0, 0, NULL, FI_MSG | INJECTED);
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			    uint64_t data, fi_addr_t peer, void *context)
{
	return send_buffer(ep, buffer, length, desc, peer, 0, data, context,
			   FI_MSG | FI_REMOTE_CQ_DATA);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t peer)
{
	return send_buffer(ep, buffer, length, NULL, peer, 0, data, NULL,
			   FI_MSG | FI_REMOTE_CQ_DATA | INJECTED);
}

struct fi_ops_msg datfi_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *message,
			      uint64_t flags)
{
	struct datfi_ep *ep = datfi_ep_of(fid);

	/* Callers pass FI_REMOTE_CQ_DATA to say that they expect some, which needs no action. */
	return datfi_receive(ep, message,
			     (flags & ~FI_REMOTE_CQ_DATA) | ep->rx.forced_flags | FI_TAGGED);
}

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context)
{
	return tagged_recvmsg(
		ep, &(struct fi_msg_tagged){ iov, desc, count, peer, tag, ignore, context, 0 },
		datfi_ep_of(ep)->rx.default_flags & ~FI_MULTI_RECV);
}

static ssize_t tagged_recv(struct fid_ep *ep, void *buffer, size_t length, void *desc,
			   fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context)
{
	return tagged_recvv(ep, &(struct iovec){ buffer, length }, &desc, 1, peer, tag, ignore,
			    context);
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			   fi_addr_t peer, uint64_t tag, void *context)
{
	return send_buffer(ep, buffer, length, desc, peer, tag, 0, context, FI_TAGGED);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t peer, uint64_t tag, void *context)
{
	return send_vector(ep, iov, desc, count, peer, tag, 0, context, FI_TAGGED);
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *message,
			      uint64_t flags)
{
	struct datfi_ep *ep = datfi_ep_of(fid);

	return datfi_send(ep, message, flags | ep->tx.forced_flags | FI_TAGGED);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer,
			     uint64_t tag)
{
	return send_buffer(ep, buffer, length, NULL, peer, tag, 0, NULL, FI_TAGGED | INJECTED);
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
			       uint64_t data, fi_addr_t peer, uint64_t tag, void *context)
{
	return send_buffer(ep, buffer, length, desc, peer, tag, data, context,
			   FI_TAGGED | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buffer, size_t length,
				 uint64_t data, fi_addr_t peer, uint64_t tag)
{
	return send_buffer(ep, buffer, length, NULL, peer, tag, data, NULL,
			   FI_TAGGED | FI_REMOTE_CQ_DATA | INJECTED);
}

struct fi_ops_tagged datfi_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
