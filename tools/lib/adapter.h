/* SPDX-License-Identifier: BSD-2-Clause */
/* An open interface adapter, its addresses and its service points. */
#ifndef TOOLS_ADAPTER_H
#define TOOLS_ADAPTER_H

#include <arpa/inet.h>
#include <dat2/udat.h>

#include "tools/lib/message.h"

#define DEFAULT_IA_NAME "auto"
#define DAPLTEST_QUALIFIER 62000
#define DTEST_QUALIFIER 45248
#define DEFAULT_TIMEOUT_MS 30000
#define ASYNC_EVD_LENGTH 8
/* As a time-out: wait for ever. */
#define NO_TIMEOUT 0

/* Constant once open, so threads share it freely. */
struct adapter {
	DAT_IA_HANDLE ia;
	DAT_IA_ATTR limits;
	union address address;
	DAT_QOS qos;
	DAT_EVD_HANDLE async_evd;
	uint32_t datagram_size; /* 0 if the provider does not say */
	bool has_datagrams;
	bool has_immediate_data;
	bool has_atomics;
	bool has_mappable_memory;
	bool send_waits;
};

struct listener {
	DAT_EVD_HANDLE evd;
	DAT_PSP_HANDLE psp;
	DAT_RSP_HANDLE rsp;
	uint64_t qualifier;
};

struct address_text {
	char text[INET6_ADDRSTRLEN + sizeof(" QP 0xffffffff")];
};

const char *status_name(DAT_RETURN status);
void record_dat_failure(DAT_RETURN status, const char *call);

static inline bool dat_ok(DAT_RETURN status, const char *call)
{
	if (status == DAT_SUCCESS)
		return true;
	record_dat_failure(status, call);
	return false;
}

/* Makes a DAT call, and records a failure under the call's name. */
#define DAT_CALL(function, ...) dat_ok(function(__VA_ARGS__), #function)

/* The value of an attribute, or `absent`. */
const char *attribute_value(const DAT_NAMED_ATTR *attributes, DAT_COUNT count, const char *name,
			    const char *absent);

/* Waits for one event. The failure on a time-out says that `what` did not come. */
bool event_wait(DAT_EVD_HANDLE evd, uint32_t timeout_ms, const char *what, DAT_EVENT *event);
DAT_TIMEOUT dat_timeout(uint32_t timeout_ms);

bool adapter_open(struct adapter *adapter, const char *name, DAT_QOS qos);
/* Fails if an object was left behind. Does nothing to an adapter that did not open. */
bool adapter_close(struct adapter *adapter);
/* Of a host's addresses, takes one of the adapter's own family if there is one. */
bool adapter_resolve(const struct adapter *adapter, const char *host, union address *address);
/* Whether a name stands for another address of this host, and not for the adapter's. */
bool adapter_is_bypassed(const struct adapter *adapter, const char *host, union address *other);
/* The UD CM's addresses hold a LID in sin6_port and a QP number in sin6_flowinfo. */
static inline bool address_is_qp(const union address *address)
{
	return address->any.sa_family == AF_INET6 && address->v6.sin6_flowinfo;
}

bool address_is_loopback(const union address *address);
struct address_text address_text(const union address *address);

/* A qualifier of 0 takes a free one. Whether these succeed or not, close the listener. */
bool listener_open(struct listener *listener, const struct adapter *adapter, uint64_t qualifier);
/* Listens, at a free qualifier, for one connection to `ep`. */
bool listener_reserve(struct listener *listener, const struct adapter *adapter, DAT_EP_HANDLE ep);
bool listener_wait(const struct listener *listener, uint32_t timeout_ms, DAT_CR_HANDLE *request);
bool listener_close(struct listener *listener);

/* dat_rsp_create at a qualifier that is free. */
DAT_RETURN rsp_create_any(DAT_IA_HANDLE ia, DAT_CONN_QUAL *qualifier, DAT_EP_HANDLE ep,
			  DAT_EVD_HANDLE evd, DAT_RSP_HANDLE *rsp);

#endif
