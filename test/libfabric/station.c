/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens libfabric endpoints for the tests, waits for their completions, and runs the tests. */
#include "test/libfabric/station.h"

#include <stdio.h>

#include "dapl/util/tsan.h"

#define MOST_STATIONS 16
#define MOST_WINDOWS 16
#define WINDOW_MARGIN 64
#define FLUSH_TAG UINT64_C(0xf1f1f1f1f1f1f1f1)

static struct station stations[MOST_STATIONS];
static int station_count;
static struct fid_mr *mrs[MOST_WINDOWS];
static int mr_count;

struct fi_info *hints_create(uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo();

	expect(hints);
	hints->caps = caps;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup("dat");
	return hints;
}

static struct fid_ep *open_endpoint(const struct station *station, struct options options,
				    struct name *name)
{
	size_t size = sizeof(*name);
	struct fid_ep *ep;

	expect_zero(fi_endpoint(station->domain, station->info, &ep, NULL));
	expect_zero(fi_ep_bind(ep, &station->av->fid, 0));
	expect_zero(fi_ep_bind(ep, &station->cq->fid, FI_TRANSMIT | FI_RECV | options.bind_flags));
	if (options.counted)
		expect_zero(fi_ep_bind(ep, &station->counter->fid, options.counted));
	expect_zero(fi_enable(ep));
	*name = (struct name){ 0 };
	expect_zero(fi_getname(&ep->fid, name, &size));
	return ep;
}

struct fid_ep *station_add_endpoint(const struct station *station, struct name *name)
{
	return open_endpoint(station, (struct options){ 0 }, name);
}

struct station *station_open_with(struct options options)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = options.wait };
	struct fi_cntr_attr counter_attr = { .wait_obj = options.wait };
	struct fi_info *hints = hints_create(options.caps ? options.caps : ALL_CAPS);
	struct station *station = &stations[station_count];
	int result;

	expect(station_count < MOST_STATIONS);
	*station = (struct station){ 0 };
	hints->domain_attr->threading = options.threading ? options.threading : FI_THREAD_DOMAIN;
	result = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &station->info);
	fi_freeinfo(hints);
	expect_zero(result);
	expect_zero(fi_fabric(station->info->fabric_attr, &station->fabric, NULL));
	expect_zero(fi_domain(station->fabric, station->info, &station->domain, NULL));
	expect_zero(fi_av_open(station->domain, &(struct fi_av_attr){ 0 }, &station->av, NULL));
	expect_zero(fi_cq_open(station->domain, &cq_attr, &station->cq, NULL));
	if (options.counted)
		expect_zero(fi_cntr_open(station->domain, &counter_attr, &station->counter, NULL));
	station->ep = open_endpoint(station, options, &station->name);
	station_count++;
	return station;
}

struct station *station_open(void)
{
	return station_open_with((struct options){ 0 });
}

void station_close_endpoint(struct station *station)
{
	if (station->ep)
		expect_zero(fi_close(&station->ep->fid));
	station->ep = NULL;
}

void stations_close(void)
{
	while (mr_count > 0)
		if (mrs[--mr_count])
			expect_zero(fi_close(&mrs[mr_count]->fid));
	while (station_count > 0) {
		struct station *station = &stations[--station_count];

		station_close_endpoint(station);
		if (station->counter)
			expect_zero(fi_close(&station->counter->fid));
		expect_zero(fi_close(&station->cq->fid));
		expect_zero(fi_close(&station->av->fid));
		expect_zero(fi_close(&station->domain->fid));
		expect_zero(fi_close(&station->fabric->fid));
		fi_freeinfo(station->info);
	}
}

fi_addr_t station_insert(const struct station *station, const struct name *name)
{
	fi_addr_t address;

	expect_equal(fi_av_insert(station->av, name, 1, &address, 0, NULL), 1);
	return address;
}

void stations_pair_with(struct options options, struct station **a, struct station **b)
{
	*a = station_open_with(options);
	*b = station_open_with(options);
	expect_zero(station_insert(*a, &(*b)->name));
	expect_zero(station_insert(*b, &(*a)->name));
}

void stations_pair(struct station **a, struct station **b)
{
	stations_pair_with((struct options){ 0 }, a, b);
}

struct station *station_fork(struct peer *peer, struct options options)
{
	struct station *station;
	struct name other;

	peer_fork(peer);
	station = station_open_with(options);
	peer_tell(peer, &station->name, sizeof(station->name));
	peer_hear(peer, &other, sizeof(other));
	expect_zero(station_insert(station, &other));
	return station;
}

void station_idle(const struct peer *peer)
{
	peer_await(peer);
	stations_close();
	peer_finish(peer);
	abort();
}

void station_dismiss(const struct peer *peer)
{
	peer_signal(peer);
	peer_finish(peer);
}

struct window window_open(const struct station *station, size_t offset, size_t size,
			  uint64_t access)
{
	struct window window = { .data = memory_create(offset + size + 2 * WINDOW_MARGIN) +
					 WINDOW_MARGIN + offset };

	expect(mr_count < MOST_WINDOWS);
	expect_zero(
		fi_mr_reg(station->domain, window.data, size, access, 0, 0, 0, &window.mr, NULL));
	window.address = (uintptr_t)window.data;
	window.key = fi_mr_key(window.mr);
	mrs[mr_count++] = window.mr;
	return window;
}

void window_close(struct window *window)
{
	for (int i = 0; i < mr_count; i++)
		if (mrs[i] == window->mr)
			mrs[i] = NULL;
	expect_zero(fi_close(&window->mr->fid));
}

uint8_t *memory_with_pattern(size_t size, unsigned int seed)
{
	uint8_t *memory = memory_create(size + 1);

	pattern_fill(memory, size, seed);
	return memory;
}

void await_placed(const uint8_t *data, size_t size, unsigned int seed)
{
	DAPL_UNCHECKED_BEGIN();
	await(pattern_matches(data, size, seed) || (sleep_us(1000), false));
	DAPL_UNCHECKED_END();
}

void stations_progress(void)
{
	for (int i = 0; i < station_count; i++)
		if (!stations[i].makes_no_call)
			fi_cq_read(stations[i].cq, NULL, 0);
}

struct fi_cq_err_entry next_entry(struct station *station, fi_addr_t *source)
{
	struct fi_cq_err_entry entry = { 0 };
	fi_addr_t ignored;
	ssize_t result;

	await((result = fi_cq_readfrom(station->cq, &entry, 1, source ? source : &ignored)) !=
		      -FI_EAGAIN ||
	      (stations_progress(), false));
	if (result == -FI_EAVAIL) {
		result = fi_cq_readerr(station->cq, &entry, 0);
		expect(entry.err > 0);
	}
	expect_equal(result, 1);
	return entry;
}

struct fi_cq_err_entry expect_entry(struct station *station, const void *context, int error)
{
	struct fi_cq_err_entry entry = next_entry(station, NULL);

	if (entry.op_context != context || entry.err != error)
		fail_test("context %p ended with \"%s\", where %p was to end with \"%s\"",
			  entry.op_context, fi_strerror(entry.err), context, fi_strerror(error));
	return entry;
}

void expect_no_entry(struct station *station)
{
	struct fi_cq_tagged_entry entry;

	for (uint64_t start = now_us(); now_us() - start < QUIET_US; sleep_us(QUIET_US / 10)) {
		stations_progress();
		expect_equal(fi_cq_read(station->cq, &entry, 1), -FI_EAGAIN);
	}
}

void flush_messages(struct station *from, struct station *to)
{
	struct fi_msg_tagged message = { .addr = FI_ADDR_UNSPEC, .tag = FLUSH_TAG, .context = to };

	expect_zero(fi_trecvmsg(to->ep, &message, FI_COMPLETION));
	post(fi_tinject(from->ep, NULL, 0, 0, FLUSH_TAG));
	expect_success(to, to);
}

int main(void)
{
	struct fi_param *params;
	char limit[32];
	int count;

	snprintf(limit, sizeof(limit), "%zu", UNEXPECTED_LIMIT);
	setenv("FI_DAT_UNEXPECTED_LIMIT", limit, true);
	setenv("FI_DAT_IA", test_ia_name(), true);
	setenv("FI_PROVIDER", "dat", true);
	/* This loads the providers, once for all the tests, and opens no IA before they fork. */
	if (fi_getparams(&params, &count))
		return EXIT_FAILURE;
	fi_freeparams(params);
	return harness_run();
}
