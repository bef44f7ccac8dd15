/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tests of the libfabric provider share. They use it through libfabric alone. */
#ifndef TEST_LIBFABRIC_STATION_H
#define TEST_LIBFABRIC_STATION_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "test/api/harness/harness.h"

#define API_VERSION FI_VERSION(1, 17)
#define ALL_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE)
/* FI_DAT_UNEXPECTED_LIMIT, for all the tests. */
#define UNEXPECTED_LIMIT (2 * MIB)
/* Sizes that take the eager way, and the rendezvous, on every IA. */
#define SMALL ((size_t)100)
#define LARGE (260 * KIB)

/* A test that closes its stations when it is done. */
#define STATION_TEST_IN(group, name, count)   \
	static void name##_body(int variant); \
	TEST_IN(group, name, count)           \
	{                                     \
		name##_body(variant);         \
		stations_close();             \
	}                                     \
	static void name##_body(int variant __attribute__((unused)))
#define STATION_TEST_EACH(name, count) STATION_TEST_IN(this_group, name, count)
#define STATION_TEST(name) STATION_TEST_EACH(name, 1)

struct name {
	uint8_t bytes[FI_NAME_MAX];
};

/* An endpoint with a domain of its own, and one CQ for both directions. */
struct station {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_cntr *counter;
	struct fid_ep *ep;
	struct name name;
	/* Other stations make progress while a test waits for one, unless this is set. */
	bool makes_no_call;
};

struct options {
	uint64_t caps;	     /* 0 for ALL_CAPS */
	uint64_t bind_flags; /* beyond FI_TRANSMIT and FI_RECV */
	uint64_t counted;    /* what the counter is bound for; 0 for no counter */
	enum fi_wait_obj wait;
	enum fi_threading threading;
};

/* A region as its peer knows it. */
struct window {
	uint8_t *data;
	uint64_t address, key;
	struct fid_mr *mr;
};

struct fi_info *hints_create(uint64_t caps);
struct station *station_open_with(struct options options);
struct station *station_open(void);
/* Another enabled endpoint on the station's AV and CQ, which the caller closes. */
struct fid_ep *station_add_endpoint(const struct station *station, struct name *name);
void station_close_endpoint(struct station *station);
/* Closes the windows too. */
void stations_close(void);
fi_addr_t station_insert(const struct station *station, const struct name *name);
/* Two stations, each of which has the other as address 0. */
void stations_pair_with(struct options options, struct station **a, struct station **b);
void stations_pair(struct station **a, struct station **b);
/* Returns twice, with a station in each process that has the other as address 0. */
struct station *station_fork(struct peer *peer, struct options options);
/* For the peer: makes no call until it is dismissed, and then closes its stations and exits. */
_Noreturn void station_idle(const struct peer *peer);
void station_dismiss(const struct peer *peer);

/* Of memory that holds guard bytes, with some more of them on either side. */
struct window window_open(const struct station *station, size_t offset, size_t size,
			  uint64_t access);
void window_close(struct window *window);
uint8_t *memory_with_pattern(size_t size, unsigned int seed);
/* Waits, with no call, for the pattern to be placed by another thread. */
void await_placed(const uint8_t *data, size_t size, unsigned int seed);

/* Lets every station make progress, without taking a completion. */
void stations_progress(void);
/* The next completion, good or bad. */
struct fi_cq_err_entry next_entry(struct station *station, fi_addr_t *source);
struct fi_cq_err_entry expect_entry(struct station *station, const void *context, int error);
void expect_no_entry(struct station *station);
/* Returns once all that the one has sent so far to address 0, which is the other, has arrived. */
void flush_messages(struct station *from, struct station *to);

#define expect_success(station, context) FROM_HERE(expect_entry(station, context, 0))
#define expect_failure(station, context, error) FROM_HERE(expect_entry(station, context, error))
#define expect_zero(call) expect_equal(call, 0)
/* Repeats a call while it has no room. */
#define post(call)                                                                      \
	do {                                                                            \
		ssize_t posted;                                                         \
		await((posted = (call)) != -FI_EAGAIN || (stations_progress(), false)); \
		expect_zero(posted);                                                    \
	} while (0)

/* Distinct contexts, which the provider never looks into unless a message is claimed. */
static inline void *context_of(uintptr_t number)
{
	return (void *)(number + 1);
}

#endif
