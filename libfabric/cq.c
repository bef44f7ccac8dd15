/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues. A failure keeps its place among the successes. */
#include <stdlib.h>

#include "libfabric/complete.h"

#define FIRST_CAPACITY 128
/* One read in this many polls even if the queue has entries, as sends alone can keep it filled. */
#define READS_PER_PROGRESS 16
/* A read polls again after DAT events that complete nothing, but only this often. */
#define BATCHES_PER_READ 4

static struct datfi_cq *cq_of(struct fid_cq *fid)
{
	return container_of(fid, struct datfi_cq, fid);
}

static const struct datfi_completion *oldest(const struct datfi_cq *cq)
{
	return &cq->ring[cq->head & (cq->capacity - 1)];
}

bool datfi_cq_grow(struct datfi_cq *cq)
{
	struct datfi_completion *ring = malloc(2 * cq->capacity * sizeof(*ring));

	if (!ring) {
		cq->overrun = true;
		return false;
	}
	for (size_t i = 0; i < cq->capacity; i++, cq->head++)
		ring[i] = *oldest(cq);
	free(cq->ring);
	cq->ring = ring;
	cq->head = 0;
	cq->tail = cq->capacity;
	cq->capacity *= 2;
	return true;
}

/* Each format is the start of the next larger one. */
DATFI_INLINE ssize_t take(struct datfi_cq *cq, char *entries, size_t count, fi_addr_t *sources)
{
	size_t taken = 0;

	if (cq->head == cq->tail)
		return unlikely(cq->overrun) ? -FI_EOVERRUN : -FI_EAGAIN;
	if (unlikely(oldest(cq)->error))
		return -FI_EAVAIL;
	for (; taken < count && cq->head != cq->tail && !oldest(cq)->error; taken++, cq->head++) {
		const struct datfi_completion *completion = oldest(cq);

		if (likely(cq->entry_size == sizeof(completion->entry)))
			memcpy(entries, &completion->entry, sizeof(completion->entry));
		else
			memcpy(entries, &completion->entry, cq->entry_size);
		entries += cq->entry_size;
		if (sources)
			sources[taken] = completion->source;
	}
	return (ssize_t)taken;
}

/*
 * MPI libraries read until the queue is empty before they act on what they have read. So after a
 * poll that found entries, the first read of the empty queue does not poll: that would delay a
 * reply.
 */
DATFI_INLINE bool should_poll(struct datfi_cq *cq)
{
	bool has_just_polled = cq->has_just_polled;

	if (cq->head != cq->tail)
		return ++cq->reads_without_progress >= READS_PER_PROGRESS;
	cq->has_just_polled = false;
	return !has_just_polled;
}

DATFI_INLINE ssize_t read_entries(struct datfi_cq *cq, void *entries, size_t count,
				  fi_addr_t *sources)
{
	struct datfi_domain *domain = cq->wait.domain;
	ssize_t result;

	datfi_lock(domain);
	if (unlikely(!count) || should_poll(cq)) {
		int batches = BATCHES_PER_READ;

		while (datfi_progress(domain) && cq->head == cq->tail && --batches)
			;
		cq->reads_without_progress = 0;
		cq->has_just_polled = cq->head != cq->tail;
	}
	result = take(cq, entries, count, sources);
	datfi_unlock(domain);
	return result;
}

static ssize_t cq_read(struct fid_cq *cq, void *entries, size_t count)
{
	return read_entries(cq_of(cq), entries, count, NULL);
}

static ssize_t cq_readfrom(struct fid_cq *cq, void *entries, size_t count, fi_addr_t *sources)
{
	return read_entries(cq_of(cq), entries, count, sources);
}

/*
 * The entry's length depends on the version that the caller asked for, not on the one that the
 * provider was built with: 1.20 added the source address after the members of 1.5.
 */
static void describe_failure(const struct datfi_cq *cq, struct fi_cq_err_entry *entry)
{
	uint32_t version = cq->wait.domain->fabric->fid.api_version;
	const struct datfi_completion *failure = oldest(cq);

	memcpy(entry, &failure->entry, sizeof(failure->entry));
	entry->olen = failure->overflow;
	entry->err = failure->error;
	entry->prov_errno = failure->error;
	if (FI_VERSION_LT(version, FI_VERSION(1, 5)) || !entry->err_data_size)
		entry->err_data = NULL;
	if (FI_VERSION_GE(version, FI_VERSION(1, 5)))
		entry->err_data_size = 0;
	if (FI_VERSION_GE(version, FI_VERSION(1, 20)))
		memcpy((char *)entry + offsetof(struct fi_cq_err_entry, err_data_size) +
			       sizeof(entry->err_data_size),
		       &failure->source, sizeof(failure->source));
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags UNUSED)
{
	struct datfi_cq *cq = cq_of(fid);
	ssize_t result = -FI_EAGAIN;

	datfi_lock(cq->wait.domain);
	if (cq->head != cq->tail && oldest(cq)->error) {
		describe_failure(cq, entry);
		cq->head++;
		result = 1;
	}
	datfi_unlock(cq->wait.domain);
	return result;
}

static bool is_worth_reading(const void *argument)
{
	const struct datfi_cq *cq = argument;

	return cq->head != cq->tail || cq->overrun || cq->signalled;
}

/* A threshold is only a hint (fi_cq(3)), and the first entry ends the wait. */
static ssize_t cq_sreadfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
			    const void *threshold UNUSED, int timeout_ms)
{
	struct datfi_cq *cq = cq_of(fid);
	ssize_t result;

	if (cq->wait.kind == FI_WAIT_NONE)
		return -FI_ENOSYS;
	datfi_lock(cq->wait.domain);
	result = datfi_wait(&cq->wait, is_worth_reading, cq, timeout_ms);
	if (!result || result == -FI_ETIMEDOUT || result == -FI_EINTR)
		result = take(cq, entries, count, sources);
	if (result == -FI_EAGAIN)
		cq->signalled = false;
	datfi_unlock(cq->wait.domain);
	return result;
}

static ssize_t cq_sread(struct fid_cq *cq, void *entries, size_t count, const void *threshold,
			int timeout_ms)
{
	return cq_sreadfrom(cq, entries, count, NULL, threshold, timeout_ms);
}

static int cq_signal(struct fid_cq *fid)
{
	struct datfi_cq *cq = cq_of(fid);

	datfi_lock(cq->wait.domain);
	cq->signalled = true;
	datfi_wake(&cq->wait);
	datfi_unlock(cq->wait.domain);
	return 0;
}

int datfi_cq_trywait(struct fid *fid)
{
	struct datfi_cq *cq = container_of(fid, struct datfi_cq, fid.fid);
	int result;

	datfi_lock(cq->wait.domain);
	result = datfi_waitable_arm(&cq->wait);
	if (!result && is_worth_reading(cq))
		result = -FI_EAGAIN;
	cq->signalled = false;
	datfi_unlock(cq->wait.domain);
	return result;
}

static const char *cq_strerror(struct fid_cq *cq UNUSED, int error, const void *data UNUSED,
			       char *buffer, size_t size)
{
	return datfi_error_text(error, buffer, size);
}

static int cq_control(struct fid *fid, int command, void *argument)
{
	return datfi_waitable_control(&container_of(fid, struct datfi_cq, fid.fid)->wait, command,
				      argument);
}

static int cq_close(struct fid *fid)
{
	struct datfi_cq *cq = container_of(fid, struct datfi_cq, fid.fid);
	int result;

	if (datfi_is_inherited(cq->wait.domain))
		return 0;
	result = datfi_waitable_close(&cq->wait);
	if (!result) {
		free(cq->ring);
		free(cq);
	}
	return result;
}

static struct fi_ops cq_fid_ops = DATFI_FID_OPS(cq_close, datfi_no_bind, cq_control);

static struct fi_ops_cq cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

int datfi_cq_open(struct fid_domain *domain_fid, struct fi_cq_attr *attr, struct fid_cq **opened,
		  void *context)
{
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct datfi_domain *domain = container_of(domain_fid, struct datfi_domain, fid);
	struct datfi_cq *cq;
	int result;

	if (!attr || (unsigned int)attr->format > FI_CQ_FORMAT_TAGGED)
		return -FI_EINVAL;
	if (attr->flags & ~FI_AFFINITY)
		return -FI_EBADFLAGS;
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	cq->capacity = FIRST_CAPACITY;
	cq->ring = malloc(cq->capacity * sizeof(*cq->ring));
	result = cq->ring ? datfi_waitable_init(&cq->wait, domain, attr->wait_obj) : -FI_ENOMEM;
	if (result) {
		free(cq->ring);
		free(cq);
		return result;
	}
	cq->entry_size = entry_sizes[attr->format];
	cq->fid = (struct fid_cq){ { FI_CLASS_CQ, context, &cq_fid_ops }, &cq_ops };
	*opened = &cq->fid;
	return 0;
}
