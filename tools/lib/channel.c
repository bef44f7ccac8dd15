/* SPDX-License-Identifier: BSD-2-Clause */
/* Creates and frees the DAT objects of a channel. */
#include "tools/lib/channel.h"

#include <dat2/dat_dapl_extensions.h>
#include <dat2/dat_ib_extensions.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* Both ends must agree on this, and common hardware allows no more. */
#define READS_IN_FLIGHT 16
#define CONNECTION_EVENTS 4

struct hello control_terms(enum service service, uint32_t timeout_ms)
{
	return (struct hello){
		.service = service, .timeout_ms = timeout_ms, .window = 1, .segments = 1
	};
}

uint32_t window_limit(const struct adapter *adapter)
{
	return MIN(WINDOW_MAX, MAX(1, (adapter->limits.max_dto_per_ep - CHANNEL_SPARE) / 2));
}

static bool ep_create(const struct channel *channel, uint32_t window, DAT_EVD_HANDLE connection_evd,
		      DAT_EP_HANDLE *ep)
{
	const DAT_IA_ATTR *limits = &channel->adapter->limits;
	DAT_COUNT segments = (DAT_COUNT)channel->terms.segments;
	const DAT_EP_ATTR attributes = {
		.service_type = DAT_SERVICE_TYPE_RC,
		.max_message_size = limits->max_message_size,
		.max_rdma_size = limits->max_rdma_size,
		.qos = channel->adapter->qos,
		.max_recv_dtos = (DAT_COUNT)(2 * window + CHANNEL_SPARE),
		.max_request_dtos = (DAT_COUNT)(window + CHANNEL_SPARE),
		.max_recv_iov = segments,
		.max_request_iov = segments,
		.max_rdma_read_in = MIN(READS_IN_FLIGHT, limits->max_rdma_read_per_ep_in),
		.max_rdma_read_out = MIN(READS_IN_FLIGHT, limits->max_rdma_read_per_ep_out),
		.max_rdma_read_iov = MIN(segments, limits->max_iov_segments_per_rdma_read),
		.max_rdma_write_iov = MIN(segments, limits->max_iov_segments_per_rdma_write),
	};

	return DAT_CALL(dat_ep_create, channel->adapter->ia, channel->pz, channel->dto_evd,
			channel->dto_evd, connection_evd, &attributes, ep);
}

bool channel_open(struct channel *channel, const struct adapter *adapter, const struct hello *terms)
{
	/* A broken connection flushes every entry of every queue. */
	uint32_t events = 3 * terms->window + 2 * CHANNEL_SPARE + terms->idle_connections;

	*channel = (struct channel){ .adapter = adapter, .terms = *terms };
	if (terms->segments > (uint32_t)adapter->limits.max_iov_segments_per_dto)
		return fail("%" PRIu32 " segments exceed the adapter's limit of %d",
			    terms->segments, adapter->limits.max_iov_segments_per_dto);
	if (terms->window > window_limit(adapter))
		return fail("a window of %" PRIu32 " exceeds the adapter's limit of %" PRIu32,
			    terms->window, window_limit(adapter));
	if (terms->wait == WAIT_CNO &&
	    !DAT_CALL(dat_cno_create, adapter->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &channel->cno))
		return false;
	if (!DAT_CALL(dat_pz_create, adapter->ia, &channel->pz) ||
	    !DAT_CALL(dat_evd_create, adapter->ia, (DAT_COUNT)events, channel->cno,
		      DAT_EVD_DTO_FLAG, &channel->dto_evd) ||
	    !DAT_CALL(dat_evd_create, adapter->ia, CONNECTION_EVENTS, DAT_HANDLE_NULL,
		      DAT_EVD_CONNECTION_FLAG, &channel->connection_evd) ||
	    !ep_create(channel, terms->window, channel->connection_evd, &channel->ep))
		return false;

	/* Control messages arrive in the first half, and leave from the second. */
	const struct region *mail = channel_allocate(channel, 2 * (size_t)MESSAGE_MAX, false);

	if (!mail)
		return false;
	channel_set_inbox(channel, mail, MESSAGE_MAX, 1);
	return true;
}

bool channel_add_idle_ep(struct channel *channel, DAT_EP_HANDLE *ep)
{
	uint32_t total = channel->terms.idle_connections;

	if (!channel->idle_eps) {
		channel->idle_eps = calloc(total, sizeof(*channel->idle_eps));
		if (!channel->idle_eps)
			return fail("out of memory");
		if (!DAT_CALL(dat_evd_create, channel->adapter->ia,
			      (DAT_COUNT)total + CONNECTION_EVENTS, DAT_HANDLE_NULL,
			      DAT_EVD_CONNECTION_FLAG, &channel->idle_connection_evd))
			return false;
	}
	if (!ep_create(channel, 1, channel->idle_connection_evd, ep))
		return false;
	channel->idle_eps[channel->idle_count++] = *ep;
	return DAT_CALL(dat_ep_post_recv, *ep, 1, &channel->inbox, (DAT_DTO_COOKIE){ .as_64 = 0 },
			DAT_COMPLETION_DEFAULT_FLAG);
}

static bool region_free(struct region *region)
{
	bool ok = !region->lmr || DAT_CALL(dat_lmr_free, region->lmr);

	if (!region->mappable)
		free(region->memory);
	return ok;
}

bool channel_close(struct channel *channel)
{
	const DAT_EVD_HANDLE evds[] = { channel->idle_connection_evd, channel->connection_evd,
					channel->dto_evd };
	bool ok = true;

	for (uint32_t i = 0; i < channel->idle_count; i++)
		ok &= DAT_CALL(dat_ep_free, channel->idle_eps[i]);
	free(channel->idle_eps);
	if (channel->ep)
		ok &= DAT_CALL(dat_ep_free, channel->ep);
	for (unsigned int i = 0; i < channel->region_count; i++)
		ok &= region_free(&channel->regions[i]);
	for (size_t i = 0; i < COUNT_OF(evds); i++)
		if (evds[i])
			ok &= DAT_CALL(dat_evd_free, evds[i]);
	if (channel->cno)
		ok &= DAT_CALL(dat_cno_free, channel->cno);
	if (channel->pz)
		ok &= DAT_CALL(dat_pz_free, channel->pz);
	*channel = (struct channel){ 0 };
	return ok;
}

bool channel_link(const struct channel *channel, struct link *link)
{
	DAT_EP_PARAM param = { 0 };

	if (!DAT_CALL(dat_ep_query, channel->ep, DAT_EP_FIELD_ALL, &param))
		return false;

	const DAT_NAMED_ATTR *attributes = param.ep_attr.ep_provider_specific;
	DAT_COUNT count = param.ep_attr.ep_provider_specific_count;

	snprintf(link->name, sizeof(link->name), "%s",
		 attribute_value(attributes, count, DAT_DAPL_EP_ATTR_LINK, "unknown"));
	snprintf(link->fallback, sizeof(link->fallback), "%s",
		 attribute_value(attributes, count, DAT_DAPL_EP_ATTR_FALLBACK, ""));
	snprintf(link->crc, sizeof(link->crc), "%s",
		 attribute_value(attributes, count, DAT_DAPL_EP_ATTR_CRC, ""));
	link->encrypted =
		!strcmp(attribute_value(attributes, count, DAT_DAPL_EP_ATTR_ENCRYPTION, ""), "on");
	return true;
}

void link_print(const struct link *link)
{
	if (link->fallback[0])
		printf("Link: %s (%s)\n", link->name, link->fallback);
	else
		printf("Link: %s\n", link->name);
	if (link->crc[0])
		printf("CRC: %s\nEncryption: %s\n", link->crc, link->encrypted ? "on" : "off");
}

static bool allocate_mappable(const struct channel *channel, struct region *region, size_t size,
			      DAT_MEM_PRIV_FLAGS rights)
{
	DAT_PVOID memory;

	if (!channel->adapter->has_mappable_memory)
		return fail("this provider has no mappable memory");
	if (!DAT_CALL(dat_dapl_lmr_alloc, channel->pz, size, rights, &memory, &region->lmr,
		      &region->lmr_context, &region->rmr_context))
		return false;
	region->memory = memory;
	return true;
}

static bool allocate_on_heap(const struct channel *channel, struct region *region, size_t size,
			     DAT_MEM_PRIV_FLAGS rights)
{
	DAT_REGION_DESCRIPTION where;
	DAT_VADDR registered_address;
	DAT_VLEN registered_size;

	if (posix_memalign(&where.for_va, (size_t)sysconf(_SC_PAGESIZE), size))
		return fail("out of memory for a buffer of %zu bytes", size);
	region->memory = where.for_va;
	return DAT_CALL(dat_lmr_create, channel->adapter->ia, DAT_MEM_TYPE_VIRTUAL, where, size,
			channel->pz, rights, DAT_VA_TYPE_VA, &region->lmr, &region->lmr_context,
			&region->rmr_context, &registered_size, &registered_address);
}

const struct region *channel_allocate(struct channel *channel, size_t size, bool mappable)
{
	struct region *region = &channel->regions[channel->region_count++];
	unsigned int rights = DAT_MEM_PRIV_ALL_FLAG;

	if (channel->adapter->has_atomics)
		rights |= DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
	region->mappable = mappable;
	if (!(mappable ? allocate_mappable : allocate_on_heap)(channel, region, size, rights))
		return NULL;
	memset(region->memory, 0, size);
	trace("registered %zu bytes at %p", size, (void *)region->memory);
	return region;
}

DAT_LMR_TRIPLET region_triplet(const struct region *region, size_t offset, uint32_t length)
{
	return (DAT_LMR_TRIPLET){ .virtual_address = (uintptr_t)region->memory + offset,
				  .segment_length = length,
				  .lmr_context = region->lmr_context };
}

struct remote_buffer region_export(const struct region *region)
{
	return (struct remote_buffer){ (uintptr_t)region->memory, region->rmr_context };
}

void channel_set_inbox(struct channel *channel, const struct region *region, uint32_t capacity,
		       uint32_t depth)
{
	channel->inbox = region_triplet(region, 0, capacity);
	channel->inbox_memory = region->memory;
	channel->inbox_depth = depth;
}
