/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the record files in /proc, and reads them. Their owners may have written anything. */
#include "tools/dattool/snapshot.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "dapl/common/record.h"
#include "tools/dattool/host.h"
#include "tools/dattool/output.h"

#define RECORDS_LINK "/memfd:" DAPL_RECORDS_NAME " (deleted)"
#define HEADER_SIZE offsetof(struct dapl_record_file, records)
#define PROC_PATH_SIZE 64
#define READ_ATTEMPTS 100

static const char *const state_names[] = {
	[DAT_EP_STATE_UNCONNECTED] = "unconnected",
	[DAT_EP_STATE_UNCONFIGURED_UNCONNECTED] = "unconfigured",
	[DAT_EP_STATE_RESERVED] = "reserved",
	[DAT_EP_STATE_UNCONFIGURED_RESERVED] = "unconfigured-reserved",
	[DAT_EP_STATE_PASSIVE_CONNECTION_PENDING] = "passive-pending",
	[DAT_EP_STATE_UNCONFIGURED_PASSIVE] = "unconfigured-passive",
	[DAT_EP_STATE_ACTIVE_CONNECTION_PENDING] = "connecting",
	[DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING] = "tentative",
	[DAT_EP_STATE_UNCONFIGURED_TENTATIVE] = "unconfigured-tentative",
	[DAT_EP_STATE_CONNECTED] = "connected",
	[DAT_EP_STATE_DISCONNECT_PENDING] = "disconnecting",
	[DAT_EP_STATE_DISCONNECTED] = "disconnected",
	[DAT_EP_STATE_COMPLETION_PENDING] = "accepting",
};

/* Each of the counters that we show is the sum of up to three of the library's. */
static const struct counter {
	const char *key;
	size_t count;
	DAT_EP_COUNTERS parts[3];
} ep_counters[] = {
	{ "sends", 2, { DCNT_EP_POST_SEND, DCNT_EP_POST_SEND_UD } },
	{ "send_bytes", 2, { DCNT_EP_POST_SEND_DATA, DCNT_EP_POST_SEND_UD_DATA } },
	{ "receives", 3, { DCNT_EP_RECV, DCNT_EP_RECV_UD, DCNT_EP_RECV_RDMA_IMM } },
	{ "receive_bytes",
	  3,
	  { DCNT_EP_RECV_DATA, DCNT_EP_RECV_UD_DATA, DCNT_EP_RECV_RDMA_IMM_DATA } },
	{ "writes", 2, { DCNT_EP_POST_WRITE, DCNT_EP_POST_WRITE_IMM } },
	{ "write_bytes", 2, { DCNT_EP_POST_WRITE_DATA, DCNT_EP_POST_WRITE_IMM_DATA } },
	{ "reads", 1, { DCNT_EP_POST_READ } },
	{ "read_bytes", 1, { DCNT_EP_POST_READ_DATA } },
	{ "atomics", 2, { DCNT_EP_POST_CMP_SWAP, DCNT_EP_POST_FETCH_ADD } },
};

static const char *const ia_counters[DCNT_IA_ALL_COUNTERS] = {
	[DCNT_IA_CM_REQ_TX] = "connects",	[DCNT_IA_CM_ACTIVE_EST] = "connected",
	[DCNT_IA_CM_ERR_TIMEOUT] = "timeouts",	[DCNT_IA_SP_CR] = "requests",
	[DCNT_IA_SP_CR_ACCEPTED] = "accepted",	[DCNT_IA_SP_CR_REJECTED] = "rejected",
	[DCNT_IA_LMR_CREATE] = "registrations", [DCNT_IA_ASYNC_ERROR] = "async_errors",
};

static const char *const packet_counters[DAPL_PACKET_COUNTER_COUNT] = {
	[DAPL_PACKETS_SENT] = "sent",
	[DAPL_PACKETS_RECEIVED] = "received",
	[DAPL_PACKETS_RESENT] = "retransmissions",
	[DAPL_PACKETS_TIMEOUTS] = "timeouts",
	[DAPL_PACKETS_NAKS_SENT] = "naks_sent",
	[DAPL_PACKETS_NAKS_RECEIVED] = "naks_received",
	[DAPL_PACKETS_RNR_NAKS_SENT] = "rnr_naks_sent",
	[DAPL_PACKETS_RNR_NAKS_RECEIVED] = "rnr_naks_received",
	[DAPL_PACKETS_CNPS_SENT] = "cnps_sent",
	[DAPL_PACKETS_CNPS_RECEIVED] = "cnps_received",
	[DAPL_PACKETS_UNSENT] = "dropped_unsent",
	[DAPL_PACKETS_OVERFLOWED] = "dropped_overflow",
	[DAPL_PACKETS_CORRUPT] = "dropped_corrupt",
	[DAPL_PACKETS_STRAY] = "dropped_stray",
	[DAPL_PACKETS_UNCLAIMED] = "dropped_no_receive",
};

#define TEXT_FIELD(field) text_field(field, sizeof(field))

static json_t *describe_counters(const uint64_t values[DCNT_EP_ALL_COUNTERS])
{
	json_t *counters = json_object();

	for (size_t i = 0; i < COUNT_OF(ep_counters); i++) {
		uint64_t sum = 0;

		for (size_t part = 0; part < ep_counters[i].count; part++)
			sum += values[ep_counters[i].parts[part]];
		put(counters, ep_counters[i].key, count_value(sum));
	}
	return counters;
}

static json_t *describe_ways(const uint64_t bytes[DAPL_WAY_COUNT])
{
	static const char *const names[DAPL_WAY_COUNT] = {
		[DAPL_WAY_CELLS] = "cells",   [DAPL_WAY_BULK] = "bulk",
		[DAPL_WAY_KERNEL] = "kernel", [DAPL_WAY_SHARED] = "shared",
		[DAPL_WAY_MAPPED] = "mapped",
	};
	json_t *ways = json_object();

	for (size_t way = 0; way < DAPL_WAY_COUNT; way++)
		put(ways, names[way], count_value(bytes[way]));
	return ways;
}

/* Of all the endpoints that the IA has and had. */
static json_t *describe_totals(const struct dapl_record_file *file, size_t record_count)
{
	uint64_t sums[DCNT_EP_ALL_COUNTERS], retransmissions = file->totals.retransmissions;
	uint64_t way_bytes[DAPL_WAY_COUNT];
	json_t *totals;

	for (size_t way = 0; way < DAPL_WAY_COUNT; way++)
		way_bytes[way] = file->totals.way_bytes[way];
	for (size_t counter = 0; counter < COUNT_OF(sums); counter++)
		sums[counter] = file->totals.ep_counters[counter];
	for (size_t i = 0; i < record_count; i++) {
		const struct dapl_record *record = &file->records[i];

		if (record->kind != DAPL_RECORD_EP)
			continue;
		for (size_t counter = 0; counter < COUNT_OF(sums); counter++)
			sums[counter] += record->ep.counters[counter];
		for (size_t way = 0; way < DAPL_WAY_COUNT; way++)
			way_bytes[way] += record->ep.way_bytes[way];
		retransmissions += record->ep.tcp.retransmissions;
	}
	totals = describe_counters(sums);
	put(totals, "retransmissions", count_value(retransmissions));
	put(totals, "shm_bytes", describe_ways(way_bytes));
	return totals;
}

static json_t *host_value(const struct in6_addr *host)
{
	union dapl_address address = { .v6 = { .sin6_family = AF_INET6, .sin6_addr = *host } };

	if (IN6_IS_ADDR_V4MAPPED(host))
		address.v4 = (struct sockaddr_in){ .sin_family = AF_INET,
						   .sin_addr.s_addr = host->s6_addr32[3] };
	return address_value(&address);
}

static json_t *describe_subflows(const struct dapl_tcp_record *tcp)
{
	json_t *subflows = json_array();

	for (size_t i = 0; i < tcp->subflows && i < COUNT_OF(tcp->subflow); i++)
		append(subflows,
		       json_pack("{so so sb}", "local", host_value(&tcp->subflow[i].local), "peer",
				 host_value(&tcp->subflow[i].peer), "answers",
				 tcp->subflow[i].answers != 0));
	return subflows;
}

static void describe_endpoint(json_t *endpoint, const struct dapl_record *record)
{
	const struct dapl_tcp_record *tcp = &record->ep.tcp;
	uint32_t state = record->ep.state, crc = record->ep.crc;

	put(endpoint, "type", json_string(record->ep.datagram ? "UD" : "RC"));
	put(endpoint, "state",
	    json_string(state < COUNT_OF(state_names) ? state_names[state] : "unknown"));
	put(endpoint, "local", address_value(&record->ep.local));
	put(endpoint, "peer", address_value(&record->ep.peer));
	put(endpoint, "link", TEXT_FIELD(record->ep.link));
	put(endpoint, "fallback", TEXT_FIELD(record->ep.fallback));
	put(endpoint, "crc",
	    crc == DAPL_CRC_NOT_APPLICABLE ? NULL : json_boolean(crc == DAPL_CRC_ON));
	put(endpoint, "encrypted", record->ep.link[0] ? json_boolean(record->ep.encrypted) : NULL);
	put(endpoint, "round_trip_us", tcp->round_trip_us ? count_value(tcp->round_trip_us) : NULL);
	put(endpoint, "retransmissions",
	    tcp->round_trip_us ? count_value(tcp->retransmissions) : NULL);
	put(endpoint, "subflow_count", count_value(tcp->subflows));
	put(endpoint, "subflows", describe_subflows(tcp));
	put(endpoint, "shm_bytes", describe_ways(record->ep.way_bytes));
	put(endpoint, "counters", describe_counters(record->ep.counters));
}

static void describe_listener(json_t *listener, const struct dapl_record *record)
{
	put(listener, "qualifier", count_value(record->sp.qual));
	put(listener, "address", address_value(&record->sp.address));
	put(listener, "fallback", TEXT_FIELD(record->sp.fallback));
}

static void describe_region(json_t *region, const struct dapl_record *record)
{
	static const struct {
		uint32_t flag;
		const char *name;
	} names[] = { { DAT_MEM_PRIV_LOCAL_READ_FLAG, "local-read" },
		      { DAT_MEM_PRIV_LOCAL_WRITE_FLAG, "local-write" },
		      { DAT_MEM_PRIV_REMOTE_READ_FLAG, "remote-read" },
		      { DAT_MEM_PRIV_REMOTE_WRITE_FLAG, "remote-write" } };
	json_t *rights = json_array();

	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (record->lmr.rights & names[i].flag)
			append(rights, json_string(names[i].name));
	put(region, "length", count_value(record->lmr.length));
	put(region, "rights", rights);
}

static const struct kind {
	const char *array;
	void (*describe)(json_t *object, const struct dapl_record *record);
} kinds[] = {
	[DAPL_RECORD_EP] = { "endpoints", describe_endpoint },
	[DAPL_RECORD_SP] = { "listeners", describe_listener },
	[DAPL_RECORD_LMR] = { "regions", describe_region },
};

static json_t *describe_packets(const struct dapl_packet_record *record)
{
	json_t *packets = json_object();

	put(packets, "slot", count_value(record->slot));
	for (size_t i = 0; i < COUNT_OF(packet_counters); i++)
		put(packets, packet_counters[i], count_value(record->counters[i]));
	return packets;
}

static void describe_ia(json_t *ia, const struct dapl_record_file *file, size_t record_count)
{
	json_t *counters = json_object();

	put(ia, "name", TEXT_FIELD(file->ia_name));
	put(ia, "provider", TEXT_FIELD(file->provider_name));
	put(ia, "device", TEXT_FIELD(file->adapter_name));
	put(ia, "address", address_value(&file->address));
	for (size_t i = 0; i < COUNT_OF(ia_counters); i++)
		if (ia_counters[i])
			put(counters, ia_counters[i], count_value(file->counters[i]));
	put(counters, "broken", count_value(file->totals.broken));
	put(ia, "counters", counters);
	put(ia, "totals", describe_totals(file, record_count));
	put(ia, "roce", file->packets.slot ? describe_packets(&file->packets) : NULL);
	for (size_t kind = DAPL_RECORD_EP; kind < COUNT_OF(kinds); kind++)
		put(ia, kinds[kind].array, json_array());
	for (size_t i = 0; i < record_count; i++) {
		const struct dapl_record *record = &file->records[i];
		json_t *object;

		if (record->kind == DAPL_RECORD_FREE || record->kind >= COUNT_OF(kinds))
			continue;
		object = json_object();
		put(object, "id", count_value(record->id));
		kinds[record->kind].describe(object, record);
		append(json_object_get(ia, kinds[record->kind].array), object);
	}
}

/*
 * Reads, and does not map: a fault on a hole would make it resident at the owner's expense. The
 * first hole also ends the records, whatever their count claims. Returns their number, or -1.
 */
static ssize_t read_records(int fd, uint32_t pid, struct dapl_record_file *file)
{
	off_t filled = lseek(fd, 0, SEEK_HOLE);
	ssize_t size;
	size_t count;

	/* The magic number is written last, once the IA is open. */
	if (filled < (off_t)HEADER_SIZE || pread(fd, file, HEADER_SIZE, 0) != HEADER_SIZE ||
	    file->magic == 0)
		return -1;
	if (file->magic != DAPL_RECORDS_MAGIC) {
		fprintf(stderr, "dattool: process %u has records of another version\n", pid);
		return -1;
	}
	count = dapl_min(dapl_min(file->record_count, DAPL_MAX_RECORDS),
			 ((size_t)filled - HEADER_SIZE) / sizeof(file->records[0]));
	size = pread(fd, file->records, count * sizeof(file->records[0]), HEADER_SIZE);
	return size < 0 ? -1 : size / (ssize_t)sizeof(file->records[0]);
}

static uint64_t read_word(int fd, off_t offset)
{
	uint64_t word;

	return pread(fd, &word, sizeof(word), offset) == sizeof(word) ? word : 0;
}

/* Reads again if counts moved from a record to the totals meanwhile, as they could count twice. */
static ssize_t read_steady_records(int fd, uint32_t pid, struct dapl_record_file *file)
{
	for (int attempt = 1;; attempt++) {
		uint64_t ended =
			read_word(fd, offsetof(struct dapl_record_file, totals.moves_ended));
		ssize_t count = read_records(fd, pid, file);

		if (count < 0 || attempt == READ_ATTEMPTS ||
		    ended == read_word(fd, offsetof(struct dapl_record_file, totals.moves_begun)))
			return count;
	}
}

static void read_ia(json_t *ias, int fd, uint32_t pid)
{
	/* Only the pages that are read into take memory. */
	static struct dapl_record_file file;
	ssize_t count = read_steady_records(fd, pid, &file);
	struct stat status;
	json_t *ia;

	if (count < 0 || fstat(fd, &status) != 0)
		return;
	ia = json_object();
	put(ia, "id", count_value(status.st_ino));
	put(ia, "pid", json_integer(pid));
	/* Not cmdline, which takes the lock of the owner's address space. */
	put(ia, "command", read_line("/proc/%u/comm", pid));
	describe_ia(ia, &file, (size_t)count);
	append(ias, ia);
}

static bool links_to_records(int directory, const char *name)
{
	char target[sizeof(RECORDS_LINK)];

	return readlinkat(directory, name, target, sizeof(target)) == sizeof(target) - 1 &&
	       !memcmp(target, RECORDS_LINK, sizeof(target) - 1);
}

/* Where there is statx, this asks no file system that could be slow to answer. */
static bool is_on_device(int fd, dev_t device)
{
	struct stat status;
#ifdef STATX_TYPE
	struct statx cached;

	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &cached) == 0)
		return makedev(cached.stx_dev_major, cached.stx_dev_minor) == device;
#endif
	return fstat(fd, &status) == 0 && status.st_dev == device;
}

/* All memory files are on one device. */
static bool is_memory_file(int fd)
{
	int sample = memfd_create("dattool", MFD_CLOEXEC);
	struct stat ours;
	bool same;

	if (sample < 0)
		return false;
	same = fstat(sample, &ours) == 0 && is_on_device(fd, ours.st_dev);
	close(sample);
	return same;
}

/* The number may by now stand for a device or a pipe, so the file is pinned and checked first. */
static int open_records(int directory, const char *name)
{
	int pinned = openat(directory, name, O_PATH | O_CLOEXEC), fd = -1;
	char path[PROC_PATH_SIZE];

	if (pinned < 0)
		return -1;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", pinned);
	if (links_to_records(AT_FDCWD, path) && is_memory_file(pinned))
		fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	close(pinned);
	return fd;
}

/* Returns 0 or an errno value. */
static int read_process(json_t *ias, uint32_t pid)
{
	char path[PROC_PATH_SIZE];
	const struct dirent *entry;
	DIR *descriptors;
	int error = 0;

	snprintf(path, sizeof(path), "/proc/%u/fd", pid);
	descriptors = opendir(path);
	if (!descriptors)
		return errno == ENOENT ? ESRCH : errno;
	while (!error && (entry = readdir(descriptors))) {
		int fd = -1;

		errno = 0;
		if (links_to_records(dirfd(descriptors), entry->d_name))
			fd = open_records(dirfd(descriptors), entry->d_name);
		if (fd >= 0) {
			read_ia(ias, fd, pid);
			close(fd);
		} else if (errno == EACCES) {
			error = errno;
		}
	}
	closedir(descriptors);
	return error;
}

static bool read_all_processes(json_t *ias)
{
	DIR *processes = access("/proc/self/fd", F_OK) == 0 ? opendir("/proc") : NULL;
	const struct dirent *entry;

	if (!processes)
		return fail("cannot read /proc: %s", strerror(errno));
	while ((entry = readdir(processes))) {
		uint32_t pid = (uint32_t)strtoul(entry->d_name, NULL, 10);

		/* Those of other users, and those that have ended, are passed over. */
		if (pid > 0)
			read_process(ias, pid);
	}
	closedir(processes);
	return true;
}

json_t *snapshot_take(uint32_t pid)
{
	json_t *ias = json_array();
	int error = pid ? read_process(ias, pid) : 0;

	if (error)
		failure_record("cannot inspect process %u: %s", pid, strerror(error));
	else if (pid || read_all_processes(ias))
		return ias;
	json_decref(ias);
	return NULL;
}

json_t *snapshot_rows(const json_t *ias, const char *array)
{
	json_t *rows = json_array(), *ia, *element;
	size_t ia_index, index;

	json_array_foreach (ias, ia_index, ia) {
		json_array_foreach (json_object_get(ia, array), index, element) {
			json_t *row = json_copy(element);

			json_object_set(row, "pid", json_object_get(ia, "pid"));
			json_object_set(row, "ia", json_object_get(ia, "name"));
			append(rows, row);
		}
	}
	return rows;
}
