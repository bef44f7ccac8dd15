/* SPDX-License-Identifier: BSD-2-Clause */
/* Domains: an open IA, its EVD and its receive buffers. */
#include <sys/resource.h>

#include "libfabric/post.h"

/* An EVD that overflows loses nothing, so this only has to suit the usual case. */
#define EVENT_QUEUE_LENGTH 16384
/* Pinning memory for one message costs about as much as copying this much. */
#define PINNED_COPY_LIMIT (256 << 10)

static pthread_mutex_t domains_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, datfi_domain) domains; /* those that this process opened; domains_lock */
static unsigned int generation;		  /* it is one more in a child of fork than in the parent */

static void forget_domains_in_child(void)
{
	pthread_mutex_init(&domains_lock, NULL);
	LIST_INIT(&domains);
	generation++;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_domains_in_child);
}

bool datfi_is_inherited(const struct datfi_domain *domain)
{
	return domain->generation != generation;
}

void datfi_settle_open_domains(void)
{
	struct datfi_domain *domain;

	pthread_mutex_lock(&domains_lock);
	LIST_FOREACH (domain, &domains, link)
		datfi_settle_at_exit(domain);
	pthread_mutex_unlock(&domains_lock);
}

/*
 * With an SRQ a credit reserves no buffer, since a send can wait for one. The window is a little
 * smaller than the SRQ, so that a single peer never waits. Pinned memory is kept well under the
 * usual limit of 8 MiB.
 */
static struct datfi_terms choose_terms(const struct datfi_adapter *adapter)
{
	if (!adapter->shares_receives)
		return (struct datfi_terms){ 4, DATFI_INJECT_SIZE };
	if (adapter->pins_memory)
		return (struct datfi_terms){ 96, 8 << 10 };
	return (struct datfi_terms){ DATFI_LARGEST_WINDOW, DATFI_LARGEST_EAGER };
}

static void choose_limits(struct datfi_domain *domain)
{
	size_t *copy_limit = &domain->settings[DATFI_SET_COPY_LIMIT];
	struct rlimit locked;

	domain->terms = choose_terms(&domain->adapter);
	domain->announced_byte_limit = SIZE_MAX;
	if (!domain->adapter.pins_memory)
		return;
	/* With a small window, each few packets also cost a round trip. */
	if (!*copy_limit)
		*copy_limit = datfi_min(PINNED_COPY_LIMIT,
					(size_t)4 * domain->terms.window * domain->terms.payload);
	/* Announced sends may wait for ever, so they must leave room for all else that pins. */
	if (!getrlimit(RLIMIT_MEMLOCK, &locked) && locked.rlim_cur / 4 < SIZE_MAX)
		domain->announced_byte_limit = (size_t)(locked.rlim_cur / 4);
}

static int create_srq(struct datfi_domain *domain)
{
	size_t count = domain->terms.window + DATFI_EVENT_BATCH;
	DAT_SRQ_ATTR attr = { .max_recv_dtos = (DAT_COUNT)count, .max_recv_iov = 1 };
	DAT_RETURN created = dat_srq_create(domain->ia, domain->pz, &attr, &domain->srq);
	int result = 0;

	if (created)
		return datfi_dat_failure("dat_srq_create", created);
	/* Only a hint, which other providers refuse. */
	dat_dapl_srq_take_newest(domain->srq);
	domain->receives = datfi_slab_create(domain, datfi_largest_packet(domain), count);
	if (!domain->receives)
		return -FI_ENOMEM;
	for (size_t i = 0; i < count && !result; i++)
		result = datfi_post_receive(domain, DAT_HANDLE_NULL,
					    datfi_slab_buffer(domain->receives, i));
	return result;
}

static int create_dat_objects(struct datfi_domain *domain)
{
	DAT_COUNT length = (DAT_COUNT)datfi_min(EVENT_QUEUE_LENGTH, domain->adapter.max_events);
	DAT_RETURN result = dat_pz_create(domain->ia, &domain->pz);
	DAT_PSP_HANDLE psp;

	if (!result)
		result = dat_evd_create(
			domain->ia, length, DAT_HANDLE_NULL,
			DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_CR_FLAG, &domain->evd);
	if (!result)
		result = dat_psp_create_any(domain->ia, &domain->qualifier, domain->evd,
					    DAT_PSP_CONSUMER_FLAG, &psp);
	if (result)
		return datfi_dat_failure("opening a domain", result);
	domain->credit_packets = datfi_credit_packets_create(domain);
	if (!domain->credit_packets || !datfi_buffers_reserve(domain))
		return -FI_ENOMEM;
	return domain->adapter.shares_receives ? create_srq(domain) : 0;
}

/* The IA's close frees its other objects. */
static void destroy(struct datfi_domain *domain)
{
	if (domain->srq)
		dat_srq_free(domain->srq);
	datfi_slab_free(domain->receives);
	datfi_slab_free(domain->credit_packets);
	datfi_buffers_free(domain);
	if (domain->ia)
		dat_ia_close(domain->ia, DAT_CLOSE_ABRUPT_FLAG);
	datfi_map_free(&domain->connections);
	datfi_map_free(&domain->announced);
	datfi_map_free(&domain->mrs_by_descriptor);
	datfi_map_free(&domain->mrs_by_key);
	datfi_lock_destroy(&domain->lock);
	free(domain);
}

void datfi_domain_hold(struct datfi_domain *domain)
{
	datfi_lock(domain);
	domain->users++;
	datfi_unlock(domain);
}

int datfi_domain_release(struct datfi_domain *domain, const size_t *users)
{
	bool is_busy;

	datfi_lock(domain);
	is_busy = *users;
	if (!is_busy)
		domain->users--;
	datfi_unlock(domain);
	return is_busy ? -FI_EBUSY : 0;
}

static int domain_close(struct fid *fid)
{
	struct datfi_domain *domain = container_of(fid, struct datfi_domain, fid.fid);

	if (datfi_is_inherited(domain)) {
		domain->fabric->users--;
		return 0;
	}
	if (domain->users)
		return -FI_EBUSY;
	pthread_mutex_lock(&domains_lock);
	LIST_REMOVE(domain, link);
	pthread_mutex_unlock(&domains_lock);
	datfi_thread_stop(domain);
	domain->fabric->users--;
	destroy(domain);
	return 0;
}

/* An event queue may be bound, though the domain never has an event for it. */
static int domain_bind(struct fid *domain UNUSED, struct fid *other, uint64_t flags)
{
	if (!other || other->fclass != FI_CLASS_EQ)
		return -FI_EINVAL;
	return flags ? -FI_ENOSYS : 0;
}

static int no_scalable_ep(struct fid_domain *domain UNUSED, struct fi_info *info UNUSED,
			  struct fid_ep **ep UNUSED, void *context UNUSED)
{
	return -FI_ENOSYS;
}

static int no_poll_open(struct fid_domain *domain UNUSED, struct fi_poll_attr *attr UNUSED,
			struct fid_poll **set UNUSED)
{
	return -FI_ENOSYS;
}

static int no_stx_ctx(struct fid_domain *domain UNUSED, struct fi_tx_attr *attr UNUSED,
		      struct fid_stx **stx UNUSED, void *context UNUSED)
{
	return -FI_ENOSYS;
}

static int no_srx_ctx(struct fid_domain *domain UNUSED, struct fi_rx_attr *attr UNUSED,
		      struct fid_ep **srx UNUSED, void *context UNUSED)
{
	return -FI_ENOSYS;
}

static struct fi_ops domain_fid_ops = DATFI_FID_OPS(domain_close, domain_bind, datfi_no_control);

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = datfi_av_open,
	.cq_open = datfi_cq_open,
	.endpoint = datfi_ep_open,
	.scalable_ep = no_scalable_ep,
	.cntr_open = datfi_counter_open,
	.poll_open = no_poll_open,
	.stx_ctx = no_stx_ctx,
	.srx_ctx = no_srx_ctx,
	.query_atomic = datfi_query_atomic,
};

int datfi_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
		      void *context)
{
	const struct fi_domain_attr *attr = info ? info->domain_attr : NULL;
	struct datfi_domain *domain;
	DAT_IA_HANDLE ia;
	int result;

	if (!attr)
		return -FI_EINVAL;
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	datfi_lock_init(&domain->lock, attr->threading == FI_THREAD_DOMAIN);
	datfi_read_settings(domain->settings);
	domain->closing = (struct datfi_waitable){ .domain = domain, .event_fd = -1 };
	result = datfi_adapter_open(attr->name ? attr->name : datfi_default_ia(), &ia,
				    &domain->adapter);
	if (!result) {
		domain->ia = ia;
		choose_limits(domain);
		result = create_dat_objects(domain);
	}
	if (!result)
		result = datfi_thread_start(domain);
	if (result) {
		destroy(domain);
		return result;
	}
	domain->fabric = container_of(fabric, struct datfi_fabric, fid);
	domain->fabric->users++;
	domain->fid = (struct fid_domain){ { FI_CLASS_DOMAIN, context, &domain_fid_ops },
					   &domain_ops,
					   &datfi_mr_ops };
	domain->generation = generation;
	pthread_mutex_lock(&domains_lock);
	LIST_INSERT_HEAD(&domains, domain, link);
	pthread_mutex_unlock(&domains_lock);
	*opened = &domain->fid;
	return 0;
}
