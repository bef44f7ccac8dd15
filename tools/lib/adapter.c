/* SPDX-License-Identifier: BSD-2-Clause */
/* An open interface adapter, its addresses and its service points. */
#include "tools/lib/adapter.h"

#include <dat2/dat_dapl_extensions.h>
#include <dat2/dat_ib_extensions.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Every rank of a cluster may call at once. */
#define LISTEN_BACKLOG RANKS_MAX
#define RESERVE_ATTEMPTS 16

const char *status_name(DAT_RETURN status)
{
	const char *type;
	const char *subtype;

	return dat_strerror(status, &type, &subtype) == DAT_SUCCESS ? type : "an unknown error";
}

void record_dat_failure(DAT_RETURN status, const char *call)
{
	const char *type;
	const char *subtype;

	if (dat_strerror(status, &type, &subtype) != DAT_SUCCESS)
		failure_record("%s: error 0x%x", call, (unsigned int)status);
	else if (DAT_GET_SUBTYPE(status) == DAT_NO_SUBTYPE)
		failure_record("%s: %s", call, type);
	else
		failure_record("%s: %s (%s)", call, type, subtype);
}

const char *attribute_value(const DAT_NAMED_ATTR *attributes, DAT_COUNT count, const char *name,
			    const char *absent)
{
	for (DAT_COUNT i = 0; attributes && i < count; i++)
		if (attributes[i].name && attributes[i].value && !strcmp(attributes[i].name, name))
			return attributes[i].value;
	return absent;
}

DAT_TIMEOUT dat_timeout(uint32_t timeout_ms)
{
	/* DAT counts microseconds in 32 bits, which is 71 minutes. */
	if (timeout_ms == NO_TIMEOUT || timeout_ms > DAT_TIMEOUT_INFINITE / 1000)
		return DAT_TIMEOUT_INFINITE;
	return timeout_ms * 1000;
}

bool event_wait(DAT_EVD_HANDLE evd, uint32_t timeout_ms, const char *what, DAT_EVENT *event)
{
	DAT_RETURN status;
	DAT_COUNT more;

	do {
		status = dat_evd_wait(evd, dat_timeout(timeout_ms), 1, event, &more);
	} while (DAT_GET_TYPE(status) == DAT_INTERRUPTED_CALL);
	if (DAT_GET_TYPE(status) == DAT_TIMEOUT_EXPIRED)
		return fail("no %s within %g s", what, timeout_ms / 1000.0);
	return dat_ok(status, "dat_evd_wait");
}

static bool offers(const DAT_PROVIDER_ATTR *provider, const char *name)
{
	return !strcmp(attribute_value(provider->provider_specific_attr,
				       provider->num_provider_specific_attr, name, ""),
		       "TRUE");
}

static void address_copy(union address *to, const struct sockaddr *from)
{
	memset(to, 0, sizeof(*to));
	memcpy(to, from, from->sa_family == AF_INET6 ? sizeof(to->v6) : sizeof(to->v4));
}

bool adapter_open(struct adapter *adapter, const char *name, DAT_QOS qos)
{
	DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
	DAT_PROVIDER_ATTR provider = { 0 };
	DAT_IA_HANDLE ia;

	*adapter = (struct adapter){ .qos = qos };
	if (!DAT_CALL(dat_ia_open, (char *)name, ASYNC_EVD_LENGTH, &async_evd, &ia))
		return fail_in("cannot open the adapter '%s'", name);
	adapter->ia = ia;
	if (!DAT_CALL(dat_ia_query, ia, &async_evd, DAT_IA_FIELD_ALL, &adapter->limits,
		      DAT_PROVIDER_FIELD_ALL, &provider))
		return false;
	address_copy(&adapter->address, adapter->limits.ia_address_ptr);
	adapter->has_atomics = offers(&provider, DAT_IB_ATTR_FETCH_AND_ADD) &&
			       offers(&provider, DAT_IB_ATTR_CMP_AND_SWAP);
	adapter->async_evd = async_evd;
	adapter->datagram_size = (uint32_t)strtoul(
		attribute_value(provider.provider_specific_attr,
				provider.num_provider_specific_attr, "DAT_IB_TRANSPORT_MTU", "0"),
		NULL, 10);
	adapter->has_datagrams = offers(&provider, DAT_IB_ATTR_UD);
	adapter->has_immediate_data = offers(&provider, DAT_IB_ATTR_IMMED_DATA);
	adapter->has_mappable_memory = offers(&provider, DAT_DAPL_ATTR_MAPPABLE_MEMORY);
	adapter->send_waits = offers(&provider, DAT_DAPL_ATTR_SEND_WAITS);
	trace("opened %s at %s, provider %s", name, address_text(&adapter->address).text,
	      provider.provider_name);
	return true;
}

bool adapter_close(struct adapter *adapter)
{
	DAT_IA_HANDLE ia = adapter->ia;

	adapter->ia = DAT_HANDLE_NULL;
	if (!ia || DAT_CALL(dat_ia_close, ia, DAT_CLOSE_GRACEFUL_FLAG))
		return true;
	dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG);
	return false;
}

bool adapter_resolve(const struct adapter *adapter, const char *host, union address *address)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;
	int error = getaddrinfo(host, NULL, &hints, &found);

	if (error)
		return fail("cannot resolve '%s': %s", host, gai_strerror(error));

	/* The address service, which tells a QP's address, is on IPv4. */
	sa_family_t family =
		address_is_qp(&adapter->address) ? AF_INET : adapter->address.any.sa_family;

	address_copy(address, found->ai_addr);
	for (const struct addrinfo *other = found; other; other = other->ai_next)
		if (other->ai_family == family && address->any.sa_family != family)
			address_copy(address, other->ai_addr);
	freeaddrinfo(found);
	return true;
}

bool address_is_loopback(const union address *address)
{
	if (address->any.sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
	return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static bool is_on_this_host(const struct addrinfo *address)
{
	int fd = socket(address->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool binds = fd >= 0 && bind(fd, address->ai_addr, address->ai_addrlen) == 0;

	if (fd >= 0)
		close(fd);
	return binds;
}

bool adapter_is_bypassed(const struct adapter *adapter, const char *host, union address *other)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	bool names_adapter = false, names_other = false;
	struct addrinfo *found;

	if (address_is_qp(&adapter->address) || getaddrinfo(host, NULL, &hints, &found))
		return false;
	for (const struct addrinfo *answer = found; answer; answer = answer->ai_next) {
		union address address;

		address_copy(&address, answer->ai_addr);
		names_adapter |=
			!strcmp(address_text(&address).text, address_text(&adapter->address).text);
		/*
		 * Many hosts give their own name a loopback address, which other hosts do not see.
		 */
		if (!names_other && !address_is_loopback(&address) && is_on_this_host(answer)) {
			*other = address;
			names_other = true;
		}
	}
	freeaddrinfo(found);
	return names_other && !names_adapter;
}

struct address_text address_text(const union address *address)
{
	struct address_text result = { "?" };

	if (address->any.sa_family == AF_INET6)
		inet_ntop(AF_INET6, &address->v6.sin6_addr, result.text, sizeof(result.text));
	else if (address->any.sa_family == AF_INET)
		inet_ntop(AF_INET, &address->v4.sin_addr, result.text, sizeof(result.text));
	if (address_is_qp(address)) {
		size_t used;

		if (address->v6.sin6_port)
			snprintf(result.text, sizeof(result.text), "LID %#x",
				 ntohs(address->v6.sin6_port));
		used = strlen(result.text);
		snprintf(result.text + used, sizeof(result.text) - used, " QP %#x",
			 ntohl(address->v6.sin6_flowinfo));
	}
	return result;
}

static bool listener_init(struct listener *listener, const struct adapter *adapter, int backlog)
{
	*listener = (struct listener){ 0 };
	return DAT_CALL(dat_evd_create, adapter->ia, backlog, DAT_HANDLE_NULL, DAT_EVD_CR_FLAG,
			&listener->evd);
}

bool listener_open(struct listener *listener, const struct adapter *adapter, uint64_t qualifier)
{
	if (!listener_init(listener, adapter, LISTEN_BACKLOG))
		return false;
	listener->qualifier = qualifier;
	if (!qualifier)
		return DAT_CALL(dat_psp_create_any, adapter->ia, &listener->qualifier,
				listener->evd, DAT_PSP_CONSUMER_FLAG, &listener->psp);
	return DAT_CALL(dat_psp_create, adapter->ia, qualifier, listener->evd,
			DAT_PSP_CONSUMER_FLAG, &listener->psp) ||
	       fail_in("cannot listen at qualifier %" PRIu64, qualifier);
}

DAT_RETURN rsp_create_any(DAT_IA_HANDLE ia, DAT_CONN_QUAL *qualifier, DAT_EP_HANDLE ep,
			  DAT_EVD_HANDLE evd, DAT_RSP_HANDLE *rsp)
{
	DAT_RETURN status;
	int attempts = 0;

	/* Only a PSP can find a free qualifier, and somebody may take it before the RSP does. */
	do {
		DAT_PSP_HANDLE probe;

		status = dat_psp_create_any(ia, qualifier, evd, DAT_PSP_CONSUMER_FLAG, &probe);
		if (status == DAT_SUCCESS)
			status = dat_psp_free(probe);
		if (status == DAT_SUCCESS)
			status = dat_rsp_create(ia, *qualifier, ep, evd, rsp);
	} while (DAT_GET_TYPE(status) == DAT_CONN_QUAL_IN_USE && ++attempts < RESERVE_ATTEMPTS);
	return status;
}

bool listener_reserve(struct listener *listener, const struct adapter *adapter, DAT_EP_HANDLE ep)
{
	return listener_init(listener, adapter, 1) &&
	       dat_ok(rsp_create_any(adapter->ia, &listener->qualifier, ep, listener->evd,
				     &listener->rsp),
		      "dat_rsp_create");
}

bool listener_wait(const struct listener *listener, uint32_t timeout_ms, DAT_CR_HANDLE *request)
{
	DAT_EVENT event;

	if (!event_wait(listener->evd, timeout_ms, "connection request", &event))
		return false;
	if (event.event_number != DAT_CONNECTION_REQUEST_EVENT)
		return fail("%s came in place of a connection request",
			    dat_dapl_event_name(event.event_number));
	*request = event.event_data.cr_arrival_event_data.cr_handle;
	return true;
}

bool listener_close(struct listener *listener)
{
	DAT_EVENT event;
	bool ok = true;

	if (listener->psp)
		ok &= DAT_CALL(dat_psp_free, listener->psp);
	if (listener->rsp)
		ok &= DAT_CALL(dat_rsp_free, listener->rsp);
	if (listener->evd) {
		while (dat_evd_dequeue(listener->evd, &event) == DAT_SUCCESS)
			if (event.event_number == DAT_CONNECTION_REQUEST_EVENT)
				dat_cr_reject(event.event_data.cr_arrival_event_data.cr_handle, 0,
					      NULL);
		ok &= DAT_CALL(dat_evd_free, listener->evd);
	}
	*listener = (struct listener){ 0 };
	return ok;
}
