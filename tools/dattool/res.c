/* SPDX-License-Identifier: BSD-2-Clause */
/* The commands res and stat. */
#include <stdio.h>
#include <unistd.h>

#include "tools/dattool/commands.h"
#include "tools/dattool/output.h"
#include "tools/dattool/prometheus.h"
#include "tools/dattool/snapshot.h"

#define BYTES_PER_MB 1e6
#define CLEAR_SCREEN "\033[H\033[J"

static bool has_ias(const json_t *ias)
{
	if (json_array_size(ias) == 0)
		print_line("No open IA was found%s.",
			   geteuid() == 0 ? "" : " in this user's processes");
	return json_array_size(ias) > 0;
}

static void print_rows(const char *heading, const struct column columns[], json_t *rows)
{
	print_table(heading, columns, rows);
	json_decref(rows);
}

/* Each subflow, with the members of its endpoint that it does not have itself. */
static json_t *subflow_rows(const json_t *ias)
{
	json_t *endpoints = snapshot_rows(ias, "endpoints"), *rows = json_array(), *endpoint,
	       *subflow;
	size_t i, j;

	json_array_foreach (endpoints, i, endpoint) {
		json_array_foreach (json_object_get(endpoint, "subflows"), j, subflow) {
			json_t *row = json_copy(endpoint);

			json_object_update(row, subflow);
			append(rows, row);
		}
	}
	json_decref(endpoints);
	return rows;
}

static void print_resources(const json_t *document)
{
	static const struct column adapters[] = {
		{ "pid", "PID" },
		{ "command", "COMMAND" },
		{ "name", "IA" },
		{ "provider", "PROVIDER" },
		{ "device", "DEVICE" },
		{ "address", "ADDRESS" },
		{ 0 },
	};
	static const struct column endpoints[] = {
		{ "pid", "PID" },
		{ "ia", "IA" },
		{ "id", "ID" },
		{ "type", "TYPE" },
		{ "state", "STATE" },
		{ "local", "LOCAL" },
		{ "peer", "PEER" },
		{ "link", "LINK" },
		{ "crc", "CRC" },
		{ "encrypted", "ENCRYPTED" },
		{ "round_trip_us", "RTT US" },
		{ "retransmissions", "RETRANS" },
		{ "fallback", "FALLBACK" },
		{ 0 },
	};
	static const struct column subflows[] = {
		{ "pid", "PID" },
		{ "ia", "IA" },
		{ "id", "ENDPOINT" },
		{ "local", "LOCAL" },
		{ "peer", "PEER" },
		{ "answers", "ANSWERS" },
		{ 0 },
	};
	static const struct column listeners[] = {
		{ "pid", "PID" },
		{ "ia", "IA" },
		{ "id", "ID" },
		{ "qualifier", "QUALIFIER" },
		{ "address", "ADDRESS" },
		{ "fallback", "FALLBACK" },
		{ 0 },
	};
	static const struct column regions[] = {
		{ "pid", "PID" },      { "ia", "IA" },	       { "id", "ID" },
		{ "length", "BYTES" }, { "rights", "RIGHTS" }, { 0 },
	};
	const json_t *ias = json_object_get(document, "ias");

	if (!has_ias(ias))
		return;
	print_table("Adapters", adapters, ias);
	print_rows("Endpoints", endpoints, snapshot_rows(ias, "endpoints"));
	print_rows("Subflows", subflows, subflow_rows(ias));
	print_rows("Listeners", listeners, snapshot_rows(ias, "listeners"));
	print_rows("Regions", regions, snapshot_rows(ias, "regions"));
}

bool run_res(const struct request *request)
{
	json_t *ias = snapshot_take(request->pid);

	if (ias)
		print_result(json_pack("{so}", "ias", ias), request->json, print_resources);
	return ias != NULL;
}

/* The endpoints, by the ids of their IAs and their own. */
static json_t *index_endpoints(const json_t *ias)
{
	json_t *index = json_object(), *ia, *endpoint;
	size_t i, j;

	json_array_foreach (ias, i, ia) {
		json_array_foreach (json_object_get(ia, "endpoints"), j, endpoint) {
			json_t *key = text_format("%" JSON_INTEGER_FORMAT "/%" JSON_INTEGER_FORMAT,
						  number_of(ia, "id"), number_of(endpoint, "id"));

			json_object_set(index, json_string_value(key), endpoint);
			json_decref(key);
		}
	}
	return index;
}

/* An endpoint that is new, or whose program has reset its counters, counts from 0. */
static json_t *rates_between(const json_t *earlier, json_t *later, double seconds)
{
	json_t *rates = json_object(), *value;
	const char *key;

	json_object_foreach (later, key, value) {
		json_int_t now = json_integer_value(value), then = number_of(earlier, key);

		put(rates, key, json_real((double)(now >= then ? now - then : now) / seconds));
	}
	return rates;
}

static void add_rates(const json_t *earlier_ias, json_t *ias, double seconds)
{
	json_t *earlier = index_endpoints(earlier_ias), *later = index_endpoints(ias), *endpoint;
	const char *key;

	json_object_foreach (later, key, endpoint)
		put(endpoint, "rates",
		    rates_between(json_object_get(json_object_get(earlier, key), "counters"),
				  json_object_get(endpoint, "counters"), seconds));
	json_decref(earlier);
	json_decref(later);
}

static double rate_of(const json_t *row, const char *key)
{
	return json_real_value(json_object_get(json_object_get(row, "rates"), key));
}

static json_t *with_counters(json_t *rows)
{
	size_t index;
	json_t *row;

	json_array_foreach (rows, index, row) {
		json_object_update(row, json_object_get(row, "counters"));
		put(row, "operations_rate",
		    json_real(rate_of(row, "sends") + rate_of(row, "receives") +
			      rate_of(row, "writes") + rate_of(row, "reads") +
			      rate_of(row, "atomics")));
		put(row, "out_rate",
		    json_real((rate_of(row, "send_bytes") + rate_of(row, "write_bytes")) /
			      BYTES_PER_MB));
		put(row, "in_rate",
		    json_real((rate_of(row, "receive_bytes") + rate_of(row, "read_bytes")) /
			      BYTES_PER_MB));
	}
	return rows;
}

static void print_packets(const json_t *ias)
{
	static const struct column columns[] = {
		{ "pid", "PID" },
		{ "name", "IA" },
		{ "sent", "SENT" },
		{ "received", "RECEIVED" },
		{ "retransmissions", "RETRANS" },
		{ "timeouts", "TIMEOUTS" },
		{ "naks_sent", "NAK OUT" },
		{ "naks_received", "NAK IN" },
		{ "rnr_naks_sent", "RNR OUT" },
		{ "rnr_naks_received", "RNR IN" },
		{ "cnps_sent", "CNP OUT" },
		{ "cnps_received", "CNP IN" },
		{ "dropped_unsent", "UNSENT" },
		{ "dropped_overflow", "OVERFLOW" },
		{ "dropped_corrupt", "CORRUPT" },
		{ "dropped_stray", "STRAY" },
		{ "dropped_no_receive", "NO RECV" },
		{ 0 },
	};
	json_t *rows = json_array(), *ia;
	size_t index;

	json_array_foreach (ias, index, ia) {
		json_t *packets = json_object_get(ia, "roce"), *row;

		if (!json_is_object(packets))
			continue;
		row = json_copy(ia);
		json_object_update(row, packets);
		append(rows, row);
	}
	print_rows("RoCE packets", columns, rows);
}

static void print_ways(const json_t *ias)
{
	static const struct column columns[] = {
		{ "pid", "PID" },	{ "name", "IA" },
		{ "cells", "CELLS" },	{ "bulk", "BULK" },
		{ "kernel", "KERNEL" }, { "shared", "SHARED" },
		{ "mapped", "MAPPED" }, { 0 },
	};
	json_t *rows = json_array(), *ia, *bytes;
	const char *name;
	size_t index;

	json_array_foreach (ias, index, ia) {
		json_t *ways = json_object_get(json_object_get(ia, "totals"), "shm_bytes"), *row;
		bool is_used = false;

		json_object_foreach (ways, name, bytes)
			is_used |= json_integer_value(bytes) != 0;
		if (!is_used)
			continue;
		row = json_copy(ia);
		json_object_update(row, ways);
		append(rows, row);
	}
	print_rows("Bytes moved within this host, by way", columns, rows);
}

static void print_statistics(const json_t *document)
{
	static const struct column adapters[] = {
		{ "pid", "PID" },
		{ "command", "COMMAND" },
		{ "name", "IA" },
		{ "connects", "CONNECTS" },
		{ "connected", "CONNECTED" },
		{ "timeouts", "TIMEOUTS" },
		{ "requests", "REQUESTS" },
		{ "accepted", "ACCEPTED" },
		{ "rejected", "REJECTED" },
		{ "registrations", "REGISTRATIONS" },
		{ "broken", "BROKEN" },
		{ "async_errors", "ERRORS" },
		{ 0 },
	};
	static const struct column endpoints[] = {
		{ "pid", "PID" },
		{ "ia", "IA" },
		{ "id", "ID" },
		{ "peer", "PEER" },
		{ "link", "LINK" },
		{ "sends", "SENDS" },
		{ "receives", "RECEIVES" },
		{ "writes", "WRITES" },
		{ "reads", "READS" },
		{ "atomics", "ATOMICS" },
		{ "operations_rate", "OPS/S" },
		{ "out_rate", "MB/S OUT" },
		{ "in_rate", "MB/S IN" },
		{ 0 },
	};
	const json_t *ias = json_object_get(document, "ias");

	if (!has_ias(ias))
		return;
	print_rows("Adapters", adapters, with_counters(json_deep_copy(ias)));
	print_packets(ias);
	print_ways(ias);
	print_rows("Endpoints", endpoints, with_counters(snapshot_rows(ias, "endpoints")));
}

static void print_sample(const struct request *request, json_t *ias, double seconds, bool repeats)
{
	json_t *document = json_pack("{sf sO}", "seconds", seconds, "ias", ias), *ia;
	size_t index;

	json_array_foreach (ias, index, ia) {
		json_object_del(ia, "listeners");
		json_object_del(ia, "regions");
	}
	if (repeats && request->json) {
		print_json_line(document);
		json_decref(document);
		return;
	}
	if (request->watch && isatty(STDOUT_FILENO))
		fputs(CLEAR_SCREEN, stdout);
	print_result(document, request->json, print_statistics);
}

static bool print_rates(const struct request *request)
{
	uint64_t samples = request->count ? request->count : request->watch ? UINT64_MAX : 1;
	bool repeats = request->watch || request->count;
	uint64_t earlier_ns = now_ns();
	json_t *earlier = snapshot_take(request->pid);

	for (; earlier && samples > 0 && fflush(stdout) == 0; samples--) {
		sleep_ms(request->interval_ms);

		uint64_t later_ns = now_ns();
		json_t *later = snapshot_take(request->pid);
		double seconds = (double)(later_ns - earlier_ns) / NS_PER_S;

		if (later) {
			add_rates(earlier, later, seconds);
			print_sample(request, later, seconds, repeats);
		}
		json_decref(earlier);
		earlier = later;
		earlier_ns = later_ns;
	}

	bool ok = earlier != NULL;

	json_decref(earlier);
	return ok;
}

bool run_stat(const struct request *request)
{
	json_t *ias;

	if (!request->prometheus)
		return print_rates(request);
	ias = snapshot_take(request->pid);
	if (!ias)
		return false;
	print_prometheus(ias);
	json_decref(ias);
	return true;
}
