/* SPDX-License-Identifier: BSD-2-Clause */
/* The client of the performance test: one measurement for each size, as a table or as JSON. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#include "test/dapltest/json.h"
#include "test/dapltest/tests.h"
#include "tools/lib/connection.h"
#include "tools/lib/meter.h"

static const struct {
	const char *name;
	double percent;
} percentiles[] = {
	{ "min", 0 },  { "p50", 50 },	  { "p90", 90 },
	{ "p99", 99 }, { "p99.9", 99.9 }, { "max", 100 },
};

static const char *const operation_names[OP_COUNT] = {
	[OP_SEND] = "send",
	[OP_WRITE] = "write",
	[OP_READ] = "read",
	[OP_FETCH_ADD] = "fetch-add",
	[OP_COMPARE_SWAP] = "compare-swap",
};

struct row {
	uint32_t size;
	struct measurement measurement;
	double cpu_percent; /* of one CPU, for the client with its warm-up */
	double latency_us;
	double bytes_per_second;
	double messages_per_second;
	double percentiles_us[COUNT_OF(percentiles)];
};

static const char *wait_name(enum wait_mode wait)
{
	return wait == WAIT_POLL ? "polling" : "blocking";
}

static const char *pattern_name(const struct work *work)
{
	return work->pingpong ? "pingpong" : "stream";
}

static struct run plan_run(const struct options *options, uint32_t window, uint32_t segment_size)
{
	struct work work = work_of(options->work.operation, segment_size, window);

	work.segments = options->work.segments;
	work.pingpong = options->work.pingpong;
	work.watch_memory_only = options->work.watch_memory_only;
	work.no_batch = options->work.no_batch;

	struct run run = run_of(
		work,
		(struct run_length){ .count = options->iterations ? options->iterations : UNLIMITED,
				     .ns = options->duration_ms ? options->duration_ms * NS_PER_MS
								: UNLIMITED });

	if (options->has_warmup)
		run.warmup = (struct run_length){ options->warmup, UNLIMITED };
	return run;
}

static bool measure_row(struct meter *meter, const struct options *options, uint32_t segment_size,
			struct row *row)
{
	struct run run = plan_run(options, meter->channel->terms.window, segment_size);
	char title[64];

	row->size = work_size(&run.work);
	snprintf(title, sizeof(title), "%s of %" PRIu32 " bytes",
		 operation_names[run.work.operation], row->size);
	run.title = title;
	if (options->percentiles) {
		run.histogram = calloc(1, sizeof(*run.histogram));
		if (!run.histogram)
			return fail("out of memory");
	}

	uint64_t start_ns = now_ns();
	clock_t start_cpu = clock();
	bool ok = meter_run(meter, &run, &row->measurement);

	row->cpu_percent = 100.0 * (double)(clock() - start_cpu) / CLOCKS_PER_SEC /
			   ((double)(now_ns() - start_ns) / NS_PER_S);
	for (size_t i = 0; run.histogram && i < COUNT_OF(percentiles); i++)
		row->percentiles_us[i] =
			(double)histogram_percentile(run.histogram, percentiles[i].percent) /
			(run.work.pingpong ? 2e3 : 1e3);
	free(run.histogram);
	if (!ok)
		return fail_in("%s", title);
	row->latency_us = latency_ns(&run.work, &row->measurement) / 1e3;
	row->bytes_per_second = bytes_per_second(&run.work, &row->measurement);
	row->messages_per_second = messages_per_second(&run.work, &row->measurement);
	return true;
}

static void print_heading(const struct options *options, uint32_t window)
{
	const struct work *work = &options->work;

	printf("%s %s, window %" PRIu32 ", client %s, server %s\n",
	       operation_names[work->operation], pattern_name(work), window,
	       wait_name(options->wait), wait_name(options->target_wait));
	printf("%10s %12s %11s %11s %12s", "bytes", "iterations",
	       work->pingpong ? "us one-way" : "us/message", "MB/s", "messages/s");
	for (size_t i = 0; options->percentiles && i < COUNT_OF(percentiles); i++)
		printf(" %10s", percentiles[i].name);
	putchar('\n');
}

static void print_row(const struct options *options, const struct row *row)
{
	printf("%10" PRIu32 " %12" PRIu64 " %11.3f %11.1f %12.0f", row->size,
	       row->measurement.count, row->latency_us, row->bytes_per_second / 1e6,
	       row->messages_per_second);
	for (size_t i = 0; options->percentiles && i < COUNT_OF(percentiles); i++)
		printf(" %10.3f", row->percentiles_us[i]);
	putchar('\n');
}

/* The first nine fields of the line that scripts written for DAPL 2.1 parse. */
static void print_raw(const struct work *work, uint32_t window, const struct row *row)
{
	printf("raw: %s, %" PRIu64 ", %" PRIu32 ", %" PRIu32 ", %" PRIu32
	       ", %.2f, %.2f, %.2f, %.2f\n",
	       operation_code(work->operation), row->measurement.count, row->size / work->segments,
	       work->segments, window, row->cpu_percent, row->messages_per_second,
	       row->bytes_per_second / 1e6, row->latency_us);
}

static json_t *row_json(const struct options *options, const struct row *row)
{
	json_t *spread = options->percentiles ? json_object() : NULL;

	for (size_t i = 0; spread && i < COUNT_OF(percentiles); i++)
		json_object_set_new(spread, percentiles[i].name, json_real(row->percentiles_us[i]));
	return json_pack("{s:I, s:I, s:f, s:f, s:f, s:f, s:o*}", "size", (json_int_t)row->size,
			 "iterations", (json_int_t)row->measurement.count, "seconds",
			 (double)row->measurement.ns / 1e9, "latency_us", row->latency_us,
			 "bytes_per_second", row->bytes_per_second, "messages_per_second",
			 row->messages_per_second, "percentiles_us", spread);
}

static json_t *report_json(const struct options *options, uint32_t window, const struct link *link,
			   const struct row *rows)
{
	const struct work *work = &options->work;
	bool watches = work->pingpong && work->operation == OP_WRITE;
	const char *watch = work->watch_memory_only ? "memory" : "both";
	json_t *results = json_array();

	for (uint32_t i = 0; i < options->size_count; i++) {
		if (json_array_append_new(results, row_json(options, &rows[i])) != 0) {
			json_decref(results);
			return NULL;
		}
	}
	return json_pack("{s:s, s:s, s:s, s:s, s:s, s:s*, s:s, s:s, s:i, s:i, s:i, s:b, s:o}",
			 "adapter", options->ia_name, "link", link->name, "fallback",
			 link->fallback, "operation", operation_names[work->operation], "pattern",
			 pattern_name(work), "watch", watches ? watch : NULL, "client",
			 wait_name(options->wait), "server", wait_name(options->target_wait),
			 "window", (int)window, "segments", (int)work->segments, "idle_connections",
			 (int)options->idle_connections, "mappable", options->mappable, "results",
			 results);
}

static uint32_t largest_message(const struct options *options)
{
	uint32_t largest = 0;

	for (uint32_t i = 0; i < options->size_count; i++)
		largest = MAX(largest, options->sizes[i]);
	return largest * options->work.segments;
}

bool performance_test(const struct options *options, const struct adapter *adapter,
		      const struct peer *server, struct channel *channel)
{
	struct hello terms = {
		.service = SERVICE_PERFORMANCE,
		.wait = options->wait,
		.timeout_ms = options->timeout_ms,
		.window = MIN(options->pipeline ? options->pipeline : DEFAULT_WINDOW,
			      window_limit(adapter)),
		.segments = options->work.segments,
		.idle_connections = options->idle_connections,
	};
	struct hello server_terms = terms;
	struct row rows[SIZES_MAX];
	struct meter meter;
	struct link link;

	server_terms.wait = options->target_wait;
	if (!channel_open(channel, adapter, &terms) ||
	    !channel_connect(channel, server, &server_terms) ||
	    !meter_start(&meter, channel, largest_message(options), options->mappable))
		return false;
	if (!options->json)
		print_heading(options, terms.window);
	for (uint32_t i = 0; i < options->size_count; i++) {
		if (!measure_row(&meter, options, options->sizes[i], &rows[i]))
			return false;
		if (!options->json)
			print_row(options, &rows[i]);
	}
	if (!meter_finish(&meter, &link))
		return false;
	if (options->json)
		return print_json(report_json(options, terms.window, &link, rows));
	if (options->size_count == 1)
		print_raw(&options->work, terms.window, &rows[0]);
	link_print(&link);
	return true;
}
