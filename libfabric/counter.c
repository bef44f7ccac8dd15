/* SPDX-License-Identifier: BSD-2-Clause */
/* Counters of completed operations. */
#include <stdlib.h>

#include "libfabric/internal.h"

struct goal {
	const struct datfi_counter *counter;
	uint64_t successes, errors_at_start;
};

static struct datfi_counter *counter_of(struct fid_cntr *fid)
{
	return container_of(fid, struct datfi_counter, fid);
}

static uint64_t read_value(struct datfi_counter *counter, const uint64_t *value)
{
	uint64_t result;

	datfi_lock(counter->wait.domain);
	datfi_progress(counter->wait.domain);
	result = *value;
	counter->last_seen = counter->successes + counter->errors;
	datfi_unlock(counter->wait.domain);
	return result;
}

static int change_value(struct datfi_counter *counter, uint64_t *value, uint64_t amount, bool adds)
{
	datfi_lock(counter->wait.domain);
	*value = adds ? *value + amount : amount;
	datfi_wake(&counter->wait);
	datfi_unlock(counter->wait.domain);
	return 0;
}

static uint64_t counter_read(struct fid_cntr *fid)
{
	return read_value(counter_of(fid), &counter_of(fid)->successes);
}

static uint64_t counter_readerr(struct fid_cntr *fid)
{
	return read_value(counter_of(fid), &counter_of(fid)->errors);
}

static int counter_add(struct fid_cntr *fid, uint64_t amount)
{
	return change_value(counter_of(fid), &counter_of(fid)->successes, amount, true);
}

static int counter_adderr(struct fid_cntr *fid, uint64_t amount)
{
	return change_value(counter_of(fid), &counter_of(fid)->errors, amount, true);
}

static int counter_set(struct fid_cntr *fid, uint64_t value)
{
	return change_value(counter_of(fid), &counter_of(fid)->successes, value, false);
}

static int counter_seterr(struct fid_cntr *fid, uint64_t value)
{
	return change_value(counter_of(fid), &counter_of(fid)->errors, value, false);
}

static bool is_decided(const void *argument)
{
	const struct goal *goal = argument;

	return goal->counter->successes >= goal->successes ||
	       goal->counter->errors != goal->errors_at_start;
}

static int counter_wait(struct fid_cntr *fid, uint64_t threshold, int timeout_ms)
{
	struct datfi_counter *counter = counter_of(fid);
	struct goal goal = { .counter = counter, .successes = threshold };
	int result;

	datfi_lock(counter->wait.domain);
	goal.errors_at_start = counter->errors;
	result = datfi_wait(&counter->wait, is_decided, &goal, timeout_ms);
	if (!result && counter->successes < threshold)
		result = -FI_EAVAIL;
	counter->last_seen = counter->successes + counter->errors;
	datfi_unlock(counter->wait.domain);
	return result;
}

int datfi_counter_trywait(struct fid *fid)
{
	struct datfi_counter *counter = container_of(fid, struct datfi_counter, fid.fid);
	int result;

	datfi_lock(counter->wait.domain);
	result = datfi_waitable_arm(&counter->wait);
	if (!result && counter->last_seen != counter->successes + counter->errors)
		result = -FI_EAGAIN;
	counter->last_seen = counter->successes + counter->errors;
	datfi_unlock(counter->wait.domain);
	return result;
}

static int counter_control(struct fid *fid, int command, void *argument)
{
	return datfi_waitable_control(&container_of(fid, struct datfi_counter, fid.fid)->wait,
				      command, argument);
}

static int counter_close(struct fid *fid)
{
	struct datfi_counter *counter = container_of(fid, struct datfi_counter, fid.fid);
	int result;

	if (datfi_is_inherited(counter->wait.domain))
		return 0;
	result = datfi_waitable_close(&counter->wait);
	if (!result)
		free(counter);
	return result;
}

static struct fi_ops counter_fid_ops = DATFI_FID_OPS(counter_close, datfi_no_bind, counter_control);

static struct fi_ops_cntr counter_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = counter_read,
	.readerr = counter_readerr,
	.add = counter_add,
	.set = counter_set,
	.wait = counter_wait,
	.adderr = counter_adderr,
	.seterr = counter_seterr,
};

int datfi_counter_open(struct fid_domain *domain_fid, struct fi_cntr_attr *attr,
		       struct fid_cntr **opened, void *context)
{
	struct datfi_domain *domain = container_of(domain_fid, struct datfi_domain, fid);
	struct datfi_counter *counter;
	int result;

	if (attr && attr->events != FI_CNTR_EVENTS_COMP)
		return -FI_ENOSYS;
	if (attr && attr->flags)
		return -FI_EBADFLAGS;
	counter = calloc(1, sizeof(*counter));
	if (!counter)
		return -FI_ENOMEM;
	result = datfi_waitable_init(&counter->wait, domain, attr ? attr->wait_obj : FI_WAIT_NONE);
	if (result) {
		free(counter);
		return result;
	}
	counter->fid =
		(struct fid_cntr){ { FI_CLASS_CNTR, context, &counter_fid_ops }, &counter_ops };
	*opened = &counter->fid;
	return 0;
}
