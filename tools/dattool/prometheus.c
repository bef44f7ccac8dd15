/* SPDX-License-Identifier: BSD-2-Clause */
/* Prints a snapshot in Prometheus's text format, which keeps the samples of a metric together. */
#include "tools/dattool/prometheus.h"

#include <stdio.h>
#include <string.h>

#include "tools/dattool/output.h"

#define US_PER_S 1e6

/* A counter of an IA is `key` in its object `group`. */
static const struct counter {
	const char *name, *group, *key, *help;
} counters[] = {
	{ "dapl_connects_total", "counters", "connects", "Connects that were started." },
	{ "dapl_connected_total", "counters", "connected", "Connects that were established." },
	{ "dapl_connect_timeouts_total", "counters", "timeouts", "Connects that timed out." },
	{ "dapl_requests_total", "counters", "requests", "Connection requests that arrived." },
	{ "dapl_accepted_total", "counters", "accepted", "Requests that were accepted." },
	{ "dapl_rejected_total", "counters", "rejected", "Requests that were rejected." },
	{ "dapl_broken_total", "counters", "broken", "Connections that broke." },
	{ "dapl_errors_total", "counters", "async_errors", "Faults of a queue or of the device." },
	{ "dapl_registrations_total", "counters", "registrations", "Memory registrations." },
	{ "dapl_sends_total", "totals", "sends", "Sends posted." },
	{ "dapl_send_bytes_total", "totals", "send_bytes", "Bytes of sends posted." },
	{ "dapl_receives_total", "totals", "receives", "Receives completed." },
	{ "dapl_receive_bytes_total", "totals", "receive_bytes", "Bytes of receives completed." },
	{ "dapl_writes_total", "totals", "writes", "RDMA writes posted." },
	{ "dapl_write_bytes_total", "totals", "write_bytes", "Bytes of RDMA writes posted." },
	{ "dapl_reads_total", "totals", "reads", "RDMA reads posted." },
	{ "dapl_read_bytes_total", "totals", "read_bytes", "Bytes of RDMA reads posted." },
	{ "dapl_atomics_total", "totals", "atomics", "Atomic operations posted." },
	{ "dapl_tcp_retransmissions_total", "totals", "retransmissions",
	  "TCP segments sent again." },
	{ "dapl_roce_packets_sent_total", "roce", "sent", "RoCE packets sent." },
	{ "dapl_roce_packets_received_total", "roce", "received", "RoCE packets received." },
	{ "dapl_roce_retransmissions_total", "roce", "retransmissions",
	  "RoCE packets sent again." },
	{ "dapl_roce_timeouts_total", "roce", "timeouts", "Times that no ACK came in time." },
	{ "dapl_roce_naks_sent_total", "roce", "naks_sent", "NAKs sent, apart from RNR NAKs." },
	{ "dapl_roce_naks_received_total", "roce", "naks_received",
	  "NAKs received, apart from RNR NAKs." },
	{ "dapl_roce_rnr_naks_sent_total", "roce", "rnr_naks_sent", "RNR NAKs sent." },
	{ "dapl_roce_rnr_naks_received_total", "roce", "rnr_naks_received", "RNR NAKs received." },
	{ "dapl_roce_cnps_sent_total", "roce", "cnps_sent", "Congestion notifications sent." },
	{ "dapl_roce_cnps_received_total", "roce", "cnps_received",
	  "Congestion notifications received." },
	{ "dapl_roce_dropped_unsent_total", "roce", "dropped_unsent",
	  "Packets that the kernel would not send." },
	{ "dapl_roce_dropped_overflow_total", "roce", "dropped_overflow",
	  "Packets or batches that the receive buffer had no room for." },
	{ "dapl_roce_dropped_corrupt_total", "roce", "dropped_corrupt",
	  "Packets that were malformed or had a wrong ICRC." },
	{ "dapl_roce_dropped_stray_total", "roce", "dropped_stray",
	  "Packets for no QP, or not from its peer." },
	{ "dapl_roce_dropped_no_receive_total", "roce", "dropped_no_receive",
	  "Datagrams that found no receive." },
};

static void print_heading(const char *name, const char *type, const char *help)
{
	printf("# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* The text is UTF-8 already. */
static void print_label(const char *label, const char *text)
{
	printf(",%s=\"", label);
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			putchar('\\');
		putchar((unsigned char)*text < ' ' || *text == 0x7f ? '?' : *text);
	}
	putchar('"');
}

/* Leaves the labels open. The id tells apart the IAs that a process has opened under one name. */
static void start_sample(const char *name, const json_t *ia)
{
	printf("%s{pid=\"%" JSON_INTEGER_FORMAT "\",ia_id=\"%" JSON_INTEGER_FORMAT "\"", name,
	       number_of(ia, "pid"), number_of(ia, "id"));
	print_label("ia", text_of(ia, "name"));
	print_label("command", text_of(ia, "command"));
}

static void end_sample(json_int_t value)
{
	printf("} %" JSON_INTEGER_FORMAT "\n", value);
}

static void print_counter(const struct counter *counter, const json_t *ias)
{
	const json_t *ia;
	size_t index;

	print_heading(counter->name, "counter", counter->help);
	json_array_foreach (ias, index, ia) {
		if (!json_is_object(json_object_get(ia, counter->group)))
			continue;
		start_sample(counter->name, ia);
		end_sample(number_of(json_object_get(ia, counter->group), counter->key));
	}
}

static bool is_connected(const json_t *endpoint)
{
	return !strcmp(text_of(endpoint, "state"), "connected");
}

static const char *crc_of(const json_t *endpoint)
{
	if (!json_is_boolean(json_object_get(endpoint, "crc")))
		return "";
	return flag_of(endpoint, "crc") ? "on" : "off";
}

/* An object of links, each an object that has a count for each state of the CRC. */
static json_t *count_connections(const json_t *ia)
{
	json_t *links = json_object();
	const json_t *endpoint;
	size_t index;

	json_array_foreach (json_object_get(ia, "endpoints"), index, endpoint) {
		const char *link = text_of(endpoint, "link"), *crc = crc_of(endpoint);
		json_t *counts;

		if (!is_connected(endpoint))
			continue;
		if (!json_object_get(links, link))
			put(links, link, json_object());
		counts = json_object_get(links, link);
		put(counts, crc, json_integer(number_of(counts, crc) + 1));
	}
	return links;
}

static void print_connections(const char *name, const json_t *ia)
{
	json_t *links = count_connections(ia), *counts, *count;
	const char *link, *crc;

	json_object_foreach (links, link, counts) {
		json_object_foreach (counts, crc, count) {
			start_sample(name, ia);
			print_label("link", link);
			print_label("crc", crc);
			end_sample(json_integer_value(count));
		}
	}
	json_decref(links);
}

static void print_round_trips(const char *name, const json_t *ia)
{
	const json_t *endpoint;
	size_t index;

	json_array_foreach (json_object_get(ia, "endpoints"), index, endpoint) {
		if (!is_connected(endpoint) || !number_of(endpoint, "round_trip_us"))
			continue;
		start_sample(name, ia);
		print_label("peer", text_of(endpoint, "peer"));
		printf(",endpoint=\"%" JSON_INTEGER_FORMAT "\"} %.6f\n", number_of(endpoint, "id"),
		       (double)number_of(endpoint, "round_trip_us") / US_PER_S);
	}
}

static const struct gauge {
	const char *name;
	void (*print)(const char *name, const json_t *ia);
	const char *help;
} gauges[] = {
	{ "dapl_connections", print_connections, "Endpoints that are connected." },
	{ "dapl_tcp_round_trip_seconds", print_round_trips, "TCP's smoothed round-trip time." },
};

void print_prometheus(const json_t *ias)
{
	const json_t *ia;
	size_t index;

	for (size_t i = 0; i < COUNT_OF(counters); i++)
		print_counter(&counters[i], ias);
	for (size_t i = 0; i < COUNT_OF(gauges); i++) {
		print_heading(gauges[i].name, "gauge", gauges[i].help);
		json_array_foreach (ias, index, ia)
			gauges[i].print(gauges[i].name, ia);
	}
}
