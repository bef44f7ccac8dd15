/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo: checks a caller's hints, and describes the one kind of endpoint that there is. */
#include <netdb.h>
#include <stdlib.h>

#include "libfabric/internal.h"

#define TRANSFER_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define MESSAGE_DIRECTIONS (FI_SEND | FI_RECV)
#define RMA_DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define TX_CAPS (TRANSFER_CAPS | FI_SEND | FI_READ | FI_WRITE)
#define RX_CAPS                                                                          \
	(TRANSFER_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV | \
	 FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT)

/* An RDMA read may see a later write, and messages and RMA wait in different queues. */
#define ORDERS                                                                             \
	(FI_ORDER_SAS | FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_RMA_RAR |    \
	 FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define RMA_MR_MODE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
/* The value of FI_MR_BASIC, which stands for those three, and which libfabric 2 deprecates. */
#define BASIC_MR_MODE 1
#define CQ_DATA_SIZE sizeof(uint32_t)
/* The count that is reported for objects that only memory limits. */
#define UNLIMITED_COUNT 65536
/* Alternating bits: a tag has no fields. */
#define PLAIN_TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)

/* Ends the calling function if a hint cannot be met, and says which under FI_LOG_LEVEL=info. */
#define REQUIRE(condition)                                                                     \
	do {                                                                                   \
		if (!(condition)) {                                                            \
			datfi_inform(FI_LOG_CORE, "the hints fail the test %s\n", #condition); \
			return false;                                                          \
		}                                                                              \
	} while (0)

static bool can_meet_tx(const struct fi_tx_attr *tx, uint64_t caps)
{
	REQUIRE(!(tx->caps & ~caps));
	REQUIRE(!(tx->op_flags & ~DATFI_TX_OP_FLAGS));
	REQUIRE(!(tx->msg_order & ~ORDERS));
	REQUIRE(!tx->comp_order);
	REQUIRE(tx->inject_size <= DATFI_INJECT_SIZE);
	REQUIRE(tx->size <= DATFI_PENDING_LIMIT);
	REQUIRE(tx->iov_limit <= DATFI_IOV_LIMIT);
	return true;
}

static bool can_meet_rx(const struct fi_rx_attr *rx, uint64_t caps)
{
	REQUIRE(!(rx->caps & ~caps));
	REQUIRE(!(rx->op_flags & ~DATFI_RX_OP_FLAGS));
	REQUIRE(!(rx->msg_order & ~ORDERS));
	REQUIRE(!rx->comp_order);
	REQUIRE(rx->iov_limit <= DATFI_IOV_LIMIT);
	return true;
}

static bool can_meet_ep(const struct fi_ep_attr *ep)
{
	REQUIRE(ep->type == FI_EP_UNSPEC || ep->type == FI_EP_RDM);
	REQUIRE(ep->protocol == FI_PROTO_UNSPEC);
	REQUIRE(ep->protocol_version <= DATFI_PROTOCOL_VERSION);
	REQUIRE(ep->max_msg_size <= DATFI_MAX_MESSAGE);
	REQUIRE(ep->max_order_war_size <= DATFI_ATOMIC_SIZE);
	REQUIRE(ep->tx_ctx_cnt <= 1 && ep->rx_ctx_cnt <= 1);
	REQUIRE(!ep->auth_key_size);
	return true;
}

/* The rest are for the provider's own use. */
static size_t mr_count(const struct datfi_adapter *adapter)
{
	return (size_t)adapter->max_lmrs / 2;
}

static bool can_meet_domain(const struct fi_domain_attr *domain,
			    const struct datfi_adapter *adapter)
{
	REQUIRE(domain->mr_cnt <= mr_count(adapter));
	REQUIRE(!domain->max_err_data);
	REQUIRE(domain->cq_data_size <= CQ_DATA_SIZE);
	REQUIRE(domain->mr_key_size <= sizeof(uint64_t));
	REQUIRE(domain->max_ep_tx_ctx <= 1 && domain->max_ep_rx_ctx <= 1);
	REQUIRE(!domain->max_ep_stx_ctx && !domain->max_ep_srx_ctx);
	REQUIRE(domain->mr_iov_limit <= 1);
	REQUIRE(!(domain->caps & ~DOMAIN_CAPS));
	REQUIRE(!domain->auth_key_size);
	return true;
}

/* Before version 1.5 the mode was one of three values, of which 0 left the choice open. */
static bool asks_for_basic_mr(uint32_t version, const struct fi_info *hints)
{
	int mode = hints && hints->domain_attr ? hints->domain_attr->mr_mode : 0;

	return mode == BASIC_MR_MODE || (FI_VERSION_LT(version, FI_VERSION(1, 5)) && !mode);
}

static bool allows_rma(uint32_t version, const struct fi_info *hints)
{
	return !hints || !hints->domain_attr || asks_for_basic_mr(version, hints) ||
	       (hints->domain_attr->mr_mode & RMA_MR_MODE) == RMA_MR_MODE;
}

/* An atomic operation has one remote range, and the limit is the same for both kinds of call. */
static size_t rma_iov_limit(uint64_t caps)
{
	return caps & FI_ATOMIC ? 1 : DATFI_IOV_LIMIT;
}

/*
 * Primary capabilities are given only if they are asked for, or if none is. FI_RMA_EVENT always has
 * to be asked for, as it adds a packet to every access.
 */
static uint64_t choose_caps(uint64_t offered, uint64_t wanted)
{
	uint64_t caps = wanted ? wanted | DOMAIN_CAPS | FI_MULTI_RECV : offered & ~FI_RMA_EVENT;

	if (!(caps & TRANSFER_CAPS))
		caps |= offered & TRANSFER_CAPS;
	if ((caps & (FI_MSG | FI_TAGGED)) && !(caps & MESSAGE_DIRECTIONS))
		caps |= MESSAGE_DIRECTIONS;
	if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & RMA_DIRECTIONS))
		caps |= RMA_DIRECTIONS;
	return caps;
}

static bool can_meet(const struct fi_info *hints, uint64_t offered,
		     const struct datfi_adapter *adapter)
{
	REQUIRE(!(hints->caps & ~offered));
	REQUIRE(hints->addr_format == FI_FORMAT_UNSPEC);
	REQUIRE(!hints->src_addr || hints->src_addrlen == sizeof(struct datfi_name));
	REQUIRE(!hints->dest_addr || hints->dest_addrlen == sizeof(struct datfi_name));
	REQUIRE(!hints->fabric_attr || !hints->fabric_attr->name ||
		!strcmp(hints->fabric_attr->name, datfi_provider.name));
	REQUIRE(!hints->tx_attr ||
		hints->tx_attr->rma_iov_limit <= rma_iov_limit(choose_caps(offered, hints->caps)));
	return (!hints->tx_attr || can_meet_tx(hints->tx_attr, offered)) &&
	       (!hints->rx_attr || can_meet_rx(hints->rx_attr, offered)) &&
	       (!hints->ep_attr || can_meet_ep(hints->ep_attr)) &&
	       (!hints->domain_attr || can_meet_domain(hints->domain_attr, adapter));
}

/* The addresses in an fi_info give only a host. They have no secret, so fi_av_insert refuses them.
 */
static bool resolve(const struct datfi_adapter *adapter, const char *node, uint64_t flags,
		    struct datfi_name *place)
{
	const struct addrinfo wanted = { .ai_family = adapter->address.ss_family,
					 .ai_flags = flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0 };
	struct datfi_name own = *place;
	struct addrinfo *found;
	bool is_usable = false;

	if (getaddrinfo(node, NULL, &wanted, &found))
		return false;
	for (const struct addrinfo *entry = found; entry && !is_usable; entry = entry->ai_next) {
		struct sockaddr_storage address = { 0 };

		memcpy(&address, entry->ai_addr, entry->ai_addrlen);
		datfi_name_set_address(place, &address);
		is_usable = !(flags & FI_SOURCE) || !memcmp(place, &own, sizeof(own));
	}
	freeaddrinfo(found);
	return is_usable;
}

static size_t at_least(size_t hint, size_t usual)
{
	return hint > usual ? hint : usual;
}

static void describe_transfers(struct fi_info *info, const struct fi_info *hints)
{
	const struct fi_tx_attr *tx = hints->tx_attr ? hints->tx_attr : &(struct fi_tx_attr){ 0 };
	const struct fi_rx_attr *rx = hints->rx_attr ? hints->rx_attr : &(struct fi_rx_attr){ 0 };
	uint64_t tag_format = hints->ep_attr ? hints->ep_attr->mem_tag_format : 0;

	info->tx_attr->caps = info->caps & TX_CAPS;
	info->tx_attr->op_flags =
		tx->op_flags | (tx->op_flags & DATFI_COMPLETION_LEVELS ? 0 : FI_INJECT_COMPLETE);
	info->tx_attr->msg_order = ORDERS;
	info->tx_attr->inject_size = DATFI_INJECT_SIZE;
	info->tx_attr->size = at_least(tx->size, DATFI_DEFAULT_TX_SIZE);
	info->tx_attr->iov_limit = DATFI_IOV_LIMIT;
	info->tx_attr->rma_iov_limit = rma_iov_limit(info->caps);

	info->rx_attr->caps = info->caps & RX_CAPS;
	info->rx_attr->op_flags = rx->op_flags;
	info->rx_attr->msg_order = ORDERS;
	info->rx_attr->size = at_least(rx->size, UNLIMITED_COUNT);
	info->rx_attr->iov_limit = DATFI_IOV_LIMIT;

	info->ep_attr->type = FI_EP_RDM;
	info->ep_attr->protocol_version = DATFI_PROTOCOL_VERSION;
	info->ep_attr->max_msg_size = DATFI_MAX_MESSAGE;
	info->ep_attr->max_order_raw_size = DATFI_MAX_MESSAGE;
	info->ep_attr->max_order_waw_size = DATFI_MAX_MESSAGE;
	info->ep_attr->max_order_war_size = DATFI_ATOMIC_SIZE;
	info->ep_attr->mem_tag_format = tag_format ? tag_format : PLAIN_TAG_FORMAT;
	info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = 1;
}

static void describe_domain(struct fi_domain_attr *domain, const struct fi_domain_attr *hint,
			    const struct datfi_adapter *adapter)
{
	domain->threading = hint->threading ? hint->threading : FI_THREAD_SAFE;
	domain->control_progress =
		hint->control_progress ? hint->control_progress : FI_PROGRESS_AUTO;
	domain->data_progress = hint->data_progress ? hint->data_progress : FI_PROGRESS_AUTO;
	domain->resource_mgmt = FI_RM_ENABLED;
	domain->av_type = hint->av_type ? hint->av_type : FI_AV_TABLE;
	domain->mr_key_size = sizeof(uint64_t);
	domain->cq_data_size = CQ_DATA_SIZE;
	domain->cq_cnt = domain->ep_cnt = domain->cntr_cnt = UNLIMITED_COUNT;
	domain->tx_ctx_cnt = domain->rx_ctx_cnt = UNLIMITED_COUNT;
	domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = 1;
	domain->mr_iov_limit = 1;
	domain->mr_cnt = mr_count(adapter);
	domain->caps = DOMAIN_CAPS;
}

static bool copy_name(void **address, size_t *size, const void *name)
{
	*address = malloc(sizeof(struct datfi_name));
	*size = sizeof(struct datfi_name);
	return *address && memcpy(*address, name, *size);
}

/* The library allocates it, as its structures may be longer than those known here. */
static struct fi_info *allocate_info(const char *ia, const struct datfi_name *source,
				     const void *destination)
{
	struct fi_info *info = fi_allocinfo();

	if (info && (info->fabric_attr->name = strdup(datfi_provider.name)) &&
	    (info->domain_attr->name = strdup(ia)) &&
	    copy_name(&info->src_addr, &info->src_addrlen, source) &&
	    (!destination || copy_name(&info->dest_addr, &info->dest_addrlen, destination)))
		return info;
	fi_freeinfo(info);
	return NULL;
}

/* The arguments of fi_getinfo. Its service has no effect: peers learn a port from a name. */
struct query {
	uint32_t version;
	const char *node;
	uint64_t flags;
	const struct fi_info *hints;
};

static int describe_ia(const struct query *query, const char *ia, struct fi_info **result)
{
	const struct fi_info *hints = query->hints ? query->hints : &(struct fi_info){ 0 };
	const struct datfi_adapter *adapter = datfi_adapter_probe(ia);
	const uint32_t version = query->version;
	const uint64_t flags = query->flags;
	const char *node = query->node;
	struct datfi_name source = { 0 }, place;
	uint64_t offered = DATFI_CAPS;
	struct fi_info *info;

	if (!allows_rma(version, hints))
		offered &= ~(FI_RMA | FI_ATOMIC | FI_RMA_EVENT | RMA_DIRECTIONS);
	if (!adapter || !can_meet(hints, offered, adapter))
		return -FI_ENODATA;
	datfi_name_set_address(&source, &adapter->address);
	place = source;
	if (node && !resolve(adapter, node, flags, &place)) {
		datfi_inform(FI_LOG_CORE, "IA %s cannot use the address %s\n", ia, node);
		return -FI_ENODATA;
	}
	info = allocate_info(ia, &source, node && !(flags & FI_SOURCE) ? &place : hints->dest_addr);
	if (!info)
		return -FI_ENOMEM;
	info->caps = choose_caps(offered, hints->caps);
	describe_transfers(info, hints);
	describe_domain(info->domain_attr,
			hints->domain_attr ? hints->domain_attr : &(struct fi_domain_attr){ 0 },
			adapter);
	if (asks_for_basic_mr(version, hints) && (version || query->hints))
		info->domain_attr->mr_mode = BASIC_MR_MODE;
	else if (info->caps & (FI_RMA | FI_ATOMIC))
		info->domain_attr->mr_mode = RMA_MR_MODE;
	*result = info;
	return 0;
}

struct survey {
	const struct query *query;
	struct fi_info *list;
};

static void add_ia(const char *ia, void *argument)
{
	struct survey *survey = argument;
	struct fi_info **end = &survey->list;

	for (; *end; end = &(*end)->next)
		if (!strcmp((*end)->domain_attr->name, ia))
			return;
	describe_ia(survey->query, ia, end);
}

/*
 * Only a caller who is just looking gets every IA. An MPI library that is offered several spreads
 * its ranks over them, though they do not all reach each other.
 */
int datfi_getinfo(uint32_t version, const char *node, const char *service UNUSED, uint64_t flags,
		  const struct fi_info *hints, struct fi_info **result)
{
	const struct query query = { version, node, flags, hints };
	const char *name = hints && hints->domain_attr ? hints->domain_attr->name : NULL;
	struct survey survey = { &query, NULL };

	if (name || datfi_chosen_ia() || (hints && hints->caps))
		return describe_ia(&query, name ? name : datfi_default_ia(), result);
	add_ia(datfi_default_ia(), &survey);
	datfi_visit_ias(add_ia, &survey);
	*result = survey.list;
	return survey.list ? 0 : -FI_ENODATA;
}
