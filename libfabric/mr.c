/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory registration. */
#include <stdlib.h>

#include "libfabric/internal.h"

#define ALL_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

static DAT_RETURN create_lmr(const struct datfi_domain *domain, uintptr_t start, size_t length,
			     unsigned int rights, struct datfi_registration *registration)
{
	return dat_lmr_create(domain->ia, DAT_MEM_TYPE_VIRTUAL,
			      (DAT_REGION_DESCRIPTION){ .for_va = (void *)start }, length,
			      domain->pz, (DAT_MEM_PRIV_FLAGS)rights, DAT_VA_TYPE_VA,
			      &registration->lmr, &registration->local_key,
			      &registration->remote_key, NULL, NULL);
}

int datfi_register(const struct datfi_domain *domain, void *memory, size_t length,
		   unsigned int rights, struct datfi_registration *registration)
{
	DAT_RETURN result = create_lmr(domain, (uintptr_t)memory, length,
				       rights | DAT_DAPL_MEM_PRIV_VOUCHED_FLAG, registration);

	return unlikely(result) ? datfi_dat_failure("dat_lmr_create", result) : 0;
}

unsigned int datfi_sink_rights(const struct datfi_domain *domain)
{
	return DAT_MEM_PRIV_LOCAL_READ_FLAG |
	       (domain->adapter.is_iwarp_device ? DAT_MEM_PRIV_WRITE_FLAG
						: DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
}

static struct datfi_key key_of_descriptor(const void *descriptor)
{
	return (struct datfi_key){ .second = (uintptr_t)descriptor };
}

struct datfi_mr *datfi_mr_with_key(struct datfi_domain *domain, DAT_RMR_CONTEXT key)
{
	struct datfi_node *node =
		datfi_map_find(&domain->mrs_by_key, (struct datfi_key){ .second = key });

	return node ? container_of(node, struct datfi_mr, by_key) : NULL;
}

bool datfi_mr_holds(const struct datfi_mr *mr, uint64_t address, uint64_t length)
{
	uint64_t offset = address - mr->start;

	return offset <= mr->length && length <= mr->length - offset;
}

/* Without FI_MR_LOCAL a caller may pass anything as a descriptor, so it is looked up first. */
struct datfi_mr *datfi_mr_covering(const struct datfi_op *op, size_t i, size_t length,
				   bool is_written)
{
	struct datfi_domain *domain = op->ep->domain;
	struct datfi_mr *mr = op->flags & DATFI_HAS_DESCRIPTORS ? op->descriptors[i] : NULL;

	if (!mr || !datfi_map_find(&domain->mrs_by_descriptor, key_of_descriptor(mr)) ||
	    !datfi_mr_holds(mr, (uintptr_t)op->iov[i].iov_base, length) ||
	    (is_written && (datfi_sink_rights(domain) & ~mr->rights)))
		return NULL;
	return mr;
}

/* A second LMR gives the right to read, which the key of fi_mr_key must not gain. */
bool datfi_mr_send_key(const struct datfi_op *op, size_t i, DAT_RMR_CONTEXT *key)
{
	struct datfi_mr *mr = datfi_mr_covering(op, i, op->iov[i].iov_len, false);
	struct datfi_registration registration;

	if (!mr)
		return false;
	if (mr->rights & DAT_MEM_PRIV_REMOTE_READ_FLAG) {
		*key = (DAT_RMR_CONTEXT)mr->fid.key;
		return true;
	}
	if (!mr->has_tried_send_lmr && !datfi_register(mr->domain, (void *)mr->start, mr->length,
						       DAT_MEM_PRIV_READ_FLAG, &registration)) {
		mr->send_lmr = registration.lmr;
		mr->send_key = registration.remote_key;
	}
	mr->has_tried_send_lmr = true;
	*key = mr->send_key;
	return mr->send_lmr;
}

/* If a peer may still write to the region, the close fails, and the region stays open. */
static int mr_close(struct fid *fid)
{
	struct datfi_mr *mr = container_of(fid, struct datfi_mr, fid.fid);
	struct datfi_domain *domain = mr->domain;

	if (datfi_is_inherited(domain))
		return 0;
	if (mr->lmr && DAT_GET_TYPE(dat_lmr_free(mr->lmr)) == DAT_TIMEOUT_EXPIRED) {
		datfi_warn(FI_LOG_MR, "a peer is stuck inside a copy, so a region stays open\n");
		return -FI_EBUSY;
	}
	datfi_lock(domain);
	datfi_map_remove(&domain->mrs_by_descriptor, &mr->by_descriptor);
	datfi_map_remove(&domain->mrs_by_key, &mr->by_key);
	if (mr->counter)
		mr->counter->wait.users--;
	domain->users--;
	datfi_unlock(domain);
	if (mr->send_lmr)
		datfi_revoke(dat_lmr_free, mr->send_lmr);
	free(mr);
	return 0;
}

static int bind_counter(struct datfi_mr *mr, struct datfi_counter *counter, uint64_t flags)
{
	if (flags != FI_REMOTE_WRITE)
		return -FI_EBADFLAGS;
	if (mr->counter || counter->wait.domain != mr->domain)
		return -FI_EINVAL;
	mr->counter = counter;
	counter->wait.users++;
	return 0;
}

/* An MR serves every endpoint of its domain from the start, so binding one changes nothing. */
static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct datfi_mr *mr = container_of(fid, struct datfi_mr, fid.fid);
	int result;

	if (!other || other->fclass != FI_CLASS_CNTR)
		return other && other->fclass == FI_CLASS_EP ? 0 : -FI_ENOSYS;
	datfi_lock(mr->domain);
	result = bind_counter(mr, container_of(other, struct datfi_counter, fid.fid), flags);
	datfi_unlock(mr->domain);
	return result;
}

static int mr_control(struct fid *mr UNUSED, int command, void *argument UNUSED)
{
	return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static struct fi_ops mr_fid_ops = DATFI_FID_OPS(mr_close, mr_bind, mr_control);

static unsigned int rights_for(uint64_t access)
{
	unsigned int rights = DAT_MEM_PRIV_LOCAL_READ_FLAG;

	if (access & (FI_RECV | FI_READ | FI_REMOTE_WRITE))
		rights |= DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
	if (access & FI_REMOTE_READ)
		rights |= DAT_MEM_PRIV_REMOTE_READ_FLAG;
	if (access & FI_REMOTE_WRITE)
		rights |= DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
	return rights;
}

static DAT_RETURN register_region(struct datfi_mr *mr)
{
	struct datfi_registration registration;
	DAT_RETURN result =
		create_lmr(mr->domain, mr->start, mr->length, mr->rights, &registration);

	if (!result) {
		mr->lmr = registration.lmr;
		mr->local_key = registration.local_key;
		mr->fid.key = registration.remote_key;
	}
	return result;
}

static int mr_reg(struct fid *fid, const void *memory, size_t length, uint64_t access,
		  uint64_t offset, uint64_t requested_key UNUSED, uint64_t flags,
		  struct fid_mr **registered, void *context)
{
	struct datfi_domain *domain = container_of(fid, struct datfi_domain, fid.fid);
	struct datfi_mr *mr;
	DAT_RETURN result;

	if (flags & ~(FI_HMEM_HOST_ALLOC | FI_RMA_EVENT))
		return -FI_EBADFLAGS;
	if ((access & ~ALL_ACCESS) || offset)
		return -FI_EINVAL;
	mr = malloc(sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	*mr = (struct datfi_mr){ .fid = { { FI_CLASS_MR, context, &mr_fid_ops }, mr, 0 },
				 .domain = domain,
				 .start = (uintptr_t)memory,
				 .length = length,
				 .rights = rights_for(access) };
	result = length ? register_region(mr) : DAT_SUCCESS;
	/* MPI libraries ask for every right, on constant data too. */
	if (result && (mr->rights & DAT_MEM_PRIV_WRITE_FLAG) &&
	    DAT_GET_TYPE(result) != DAT_INSUFFICIENT_RESOURCES) {
		mr->rights &= ~DAT_MEM_PRIV_WRITE_FLAG;
		result = register_region(mr);
	}
	if (result) {
		free(mr);
		return datfi_dat_failure("dat_lmr_create", result);
	}
	datfi_lock(domain);
	datfi_map_add(&domain->mrs_by_descriptor, &mr->by_descriptor, key_of_descriptor(mr));
	datfi_map_add(&domain->mrs_by_key, &mr->by_key,
		      (struct datfi_key){ .second = mr->fid.key });
	domain->users++;
	datfi_unlock(domain);
	*registered = &mr->fid;
	return 0;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **mr,
		   void *context)
{
	if (count > 1)
		return -FI_EINVAL;
	return mr_reg(fid, count ? iov->iov_base : NULL, count ? iov->iov_len : 0, access, offset,
		      requested_key, flags, mr, context);
}

/* Without FI_HMEM, which is never offered, the attributes' iface has no meaning. */
static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **mr)
{
	return mr_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
		       attr->requested_key, flags, mr, attr->context);
}

struct fi_ops_mr datfi_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
