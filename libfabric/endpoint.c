/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening, setting up and closing an endpoint. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "libfabric/post.h"

#define DEFAULT_MIN_MULTI_RECV 64

static struct datfi_ep *ep_of(struct fid *fid)
{
	return container_of(fid, struct datfi_ep, fid.fid);
}

static int bind_direction(struct datfi_direction *direction, struct datfi_cq *cq, uint64_t flags)
{
	if (direction->cq)
		return -FI_EINVAL;
	direction->cq = cq;
	direction->forced_flags = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	cq->wait.users++;
	return 0;
}

static int bind_cq(struct datfi_ep *ep, struct datfi_cq *cq, uint64_t flags)
{
	int result = 0;

	if (cq->wait.domain != ep->domain)
		return -FI_EINVAL;
	if (!(flags & (FI_TRANSMIT | FI_RECV)) ||
	    (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)))
		return -FI_EBADFLAGS;
	if (flags & FI_TRANSMIT)
		result = bind_direction(&ep->tx, cq, flags);
	if (!result && (flags & FI_RECV))
		result = bind_direction(&ep->rx, cq, flags);
	return result;
}

static int bind_counter(struct datfi_ep *ep, struct datfi_counter *counter, uint64_t flags)
{
	static const uint64_t counted_flags[DATFI_COUNTED] = {
		[DATFI_COUNT_SEND] = FI_SEND,
		[DATFI_COUNT_RECV] = FI_RECV,
		[DATFI_COUNT_READ] = FI_READ,
		[DATFI_COUNT_WRITE] = FI_WRITE,
		[DATFI_COUNT_REMOTE_READ] = FI_REMOTE_READ,
		[DATFI_COUNT_REMOTE_WRITE] = FI_REMOTE_WRITE,
	};
	uint64_t remote = ep->caps & FI_RMA_EVENT ? FI_REMOTE_READ | FI_REMOTE_WRITE : 0;

	if (counter->wait.domain != ep->domain)
		return -FI_EINVAL;
	if (flags & ~(FI_SEND | FI_RECV | FI_READ | FI_WRITE | remote))
		return -FI_EBADFLAGS;
	for (int i = 0; i < DATFI_COUNTED; i++)
		if ((flags & counted_flags[i]) && ep->counters[i])
			return -FI_EINVAL;
	for (int i = 0; i < DATFI_COUNTED; i++) {
		if (flags & counted_flags[i]) {
			ep->counters[i] = counter;
			counter->wait.users++;
		}
	}
	return 0;
}

static int bind_av(struct datfi_ep *ep, struct datfi_av *av)
{
	if (ep->av || av->domain != ep->domain)
		return -FI_EINVAL;
	ep->av = av;
	av->users++;
	LIST_INSERT_HEAD(&av->endpoints, ep, av_link);
	return 0;
}

/* OpenSHMEM binds counters to an endpoint that it has enabled. */
static int bind_object(struct datfi_ep *ep, struct fid *other, uint64_t flags)
{
	if (ep->is_enabled && !(other && other->fclass == FI_CLASS_CNTR))
		return -FI_EOPBADSTATE;
	switch (other ? other->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_CQ:
		return bind_cq(ep, container_of(other, struct datfi_cq, fid.fid), flags);
	case FI_CLASS_CNTR:
		return bind_counter(ep, container_of(other, struct datfi_counter, fid.fid), flags);
	case FI_CLASS_AV:
		return bind_av(ep, container_of(other, struct datfi_av, fid.fid));
	case FI_CLASS_EQ:
		return 0;
	default:
		return -FI_EINVAL;
	}
}

static int ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct datfi_ep *ep = ep_of(fid);
	int result;

	datfi_lock(ep->domain);
	result = bind_object(ep, other, flags);
	datfi_unlock(ep->domain);
	return result;
}

static int enable(struct datfi_ep *ep)
{
	if (!ep->av)
		return -FI_ENOAV;
	if (!ep->tx.cq && !ep->rx.cq)
		return -FI_ENOCQ;
	ep->is_enabled = true;
	return 0;
}

static int access_default_flags(struct datfi_ep *ep, uint64_t *flags, bool sets)
{
	uint64_t side = *flags & (FI_TRANSMIT | FI_RECV);
	struct datfi_direction *direction = side == FI_RECV ? &ep->rx : &ep->tx;

	if (side != FI_TRANSMIT && side != FI_RECV)
		return -FI_EINVAL;
	if (!sets)
		*flags = direction->default_flags;
	else if (*flags & ~side & ~(side == FI_RECV ? DATFI_RX_OP_FLAGS : DATFI_TX_OP_FLAGS))
		return -FI_EBADFLAGS;
	else
		direction->default_flags = *flags & ~side;
	return 0;
}

static int ep_control(struct fid *fid, int command, void *argument)
{
	struct datfi_ep *ep = ep_of(fid);
	int result = -FI_ENOSYS;

	datfi_lock(ep->domain);
	if (command == FI_ENABLE)
		result = enable(ep);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		result = access_default_flags(ep, argument, command == FI_SETOPSFLAG);
	datfi_unlock(ep->domain);
	return result;
}

/* What is outstanding is dropped with no completion, as fi_endpoint(3) says. */
static void unbind_completions(struct datfi_ep *ep)
{
	if (ep->tx.cq)
		ep->tx.cq->wait.users--;
	if (ep->rx.cq)
		ep->rx.cq->wait.users--;
	ep->tx.cq = ep->rx.cq = NULL;
	for (int i = 0; i < DATFI_COUNTED; i++) {
		if (ep->counters[i])
			ep->counters[i]->wait.users--;
		ep->counters[i] = NULL;
	}
	ep->caps &= ~FI_SOURCE;
}

static int ep_close(struct fid *fid)
{
	struct datfi_ep *ep = ep_of(fid);
	struct datfi_domain *domain = ep->domain;

	if (datfi_is_inherited(domain))
		return 0;
	datfi_lock(domain);
	ep->is_closing = true;
	unbind_completions(ep);
	datfi_receives_free(ep);
	datfi_leave_peers(ep);
	LIST_REMOVE(ep, link);
	datfi_peers_free(ep);
	if (ep->av) {
		LIST_REMOVE(ep, av_link);
		ep->av->users--;
	}
	domain->users--;
	datfi_unlock(domain);
	free(ep);
	return 0;
}

/* An operation that is past cancelling completes as usual, and fi_cancel(3) has no error for it. */
static ssize_t ep_cancel(fid_t fid, void *context)
{
	struct datfi_ep *ep = ep_of(fid);
	int result;

	datfi_lock(ep->domain);
	result = datfi_cancel_receive(ep, context);
	for (struct datfi_peer *peer = LIST_FIRST(&ep->all_peers); peer && result == -FI_ENOENT;
	     peer = LIST_NEXT(peer, link))
		result = datfi_cancel_send(peer, context);
	datfi_unlock(ep->domain);
	return result == -FI_ENOENT ? 0 : result;
}

static int ep_getopt(fid_t fid, int level, int name, void *value, size_t *size)
{
	struct datfi_ep *ep = ep_of(fid);
	bool fits = *size >= sizeof(ep->min_multi_recv);

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	*size = sizeof(ep->min_multi_recv);
	if (!fits)
		return -FI_ETOOSMALL;
	datfi_lock(ep->domain);
	memcpy(value, &ep->min_multi_recv, *size);
	datfi_unlock(ep->domain);
	return 0;
}

static int ep_setopt(fid_t fid, int level, int name, const void *value, size_t size)
{
	struct datfi_ep *ep = ep_of(fid);

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	if (size != sizeof(ep->min_multi_recv))
		return -FI_EINVAL;
	datfi_lock(ep->domain);
	memcpy(&ep->min_multi_recv, value, size);
	datfi_unlock(ep->domain);
	return 0;
}

static int ep_getname(fid_t fid, void *buffer, size_t *size)
{
	return datfi_name_copy(&ep_of(fid)->name, buffer, size) ? 0 : -FI_ETOOSMALL;
}

static int no_tx_ctx(struct fid_ep *ep UNUSED, int index UNUSED, struct fi_tx_attr *attr UNUSED,
		     struct fid_ep **tx UNUSED, void *context UNUSED)
{
	return -FI_ENOSYS;
}

static int no_rx_ctx(struct fid_ep *ep UNUSED, int index UNUSED, struct fi_rx_attr *attr UNUSED,
		     struct fid_ep **rx UNUSED, void *context UNUSED)
{
	return -FI_ENOSYS;
}

static ssize_t no_size_left(struct fid_ep *ep UNUSED)
{
	return -FI_ENOSYS;
}

static int no_setname(fid_t fid UNUSED, void *name UNUSED, size_t size UNUSED)
{
	return -FI_ENOSYS;
}

static int no_getpeer(struct fid_ep *ep UNUSED, void *name UNUSED, size_t *size UNUSED)
{
	return -FI_ENOSYS;
}

static int no_connect(struct fid_ep *ep UNUSED, const void *name UNUSED, const void *data UNUSED,
		      size_t size UNUSED)
{
	return -FI_ENOSYS;
}

static int no_accept(struct fid_ep *ep UNUSED, const void *data UNUSED, size_t size UNUSED)
{
	return -FI_ENOSYS;
}

static int no_shutdown(struct fid_ep *ep UNUSED, uint64_t flags UNUSED)
{
	return -FI_ENOSYS;
}

static int no_join(struct fid_ep *ep UNUSED, const void *address UNUSED, uint64_t flags UNUSED,
		   struct fid_mc **group UNUSED, void *context UNUSED)
{
	return -FI_ENOSYS;
}

static struct fi_ops ep_fid_ops = DATFI_FID_OPS(ep_close, ep_bind, ep_control);

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = no_tx_ctx,
	.rx_ctx = no_rx_ctx,
	.rx_size_left = no_size_left,
	.tx_size_left = no_size_left,
};

/* Listening and rejecting are calls on a passive endpoint, which cannot be opened. */
static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = no_setname,
	.getname = ep_getname,
	.getpeer = no_getpeer,
	.connect = no_connect,
	.accept = no_accept,
	.shutdown = no_shutdown,
	.join = no_join,
};

static int make_name(const struct datfi_domain *domain, struct datfi_name *name)
{
	int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
	bool has_secret = fd >= 0 && read(fd, name->secret, sizeof(name->secret)) ==
					     (ssize_t)sizeof(name->secret);

	if (!has_secret)
		datfi_warn(FI_LOG_EP_CTRL, "cannot read a secret from /dev/urandom: %s\n",
			   fi_strerror(errno));
	if (fd >= 0)
		close(fd);
	name->version = DATFI_PROTOCOL_VERSION;
	name->qualifier = htole16((uint16_t)domain->qualifier);
	datfi_name_set_address(name, &domain->adapter.address);
	return has_secret ? 0 : -FI_EIO;
}

int datfi_ep_open(struct fid_domain *domain_fid, struct fi_info *info, struct fid_ep **opened,
		  void *context)
{
	struct datfi_domain *domain = container_of(domain_fid, struct datfi_domain, fid);
	struct datfi_ep *ep;
	int result;

	if (!info || !info->ep_attr || !info->tx_attr || !info->rx_attr ||
	    info->ep_attr->type != FI_EP_RDM || (info->caps & ~DATFI_CAPS) ||
	    (info->tx_attr->op_flags & ~DATFI_TX_OP_FLAGS) ||
	    (info->rx_attr->op_flags & ~DATFI_RX_OP_FLAGS))
		return -FI_EINVAL;
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	result = make_name(domain, &ep->name);
	if (result) {
		free(ep);
		return result;
	}
	ep->fid = (struct fid_ep){ .fid = { FI_CLASS_EP, context, &ep_fid_ops },
				   .ops = &ep_ops,
				   .cm = &cm_ops,
				   .msg = &datfi_msg_ops,
				   .rma = &datfi_rma_ops,
				   .tagged = &datfi_tagged_ops,
				   .atomic = &datfi_atomic_ops };
	ep->domain = domain;
	ep->caps = info->caps;
	if (!domain->settings[DATFI_SET_EARLY_SENDS])
		ep->confirmed_levels = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
	ep->tx.default_flags = info->tx_attr->op_flags;
	ep->rx.default_flags = info->rx_attr->op_flags;
	ep->tx_size = info->tx_attr->size ? info->tx_attr->size : DATFI_DEFAULT_TX_SIZE;
	ep->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
	datfi_matcher_init(&ep->tagged);
	datfi_matcher_init(&ep->untagged);
	TAILQ_INIT(&ep->claimed);
	datfi_lock(domain);
	domain->users++;
	LIST_INSERT_HEAD(&domain->endpoints, ep, link);
	datfi_unlock(domain);
	*opened = &ep->fid;
	return 0;
}
