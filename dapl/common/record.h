/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What an IA shows of itself to tools: states and counters, but no keys, addresses of memory or
 * data.
 *
 * The records live in a memory file named DAPL_RECORDS_NAME, which a tool opens through
 * /proc/PID/fd and reads without the owner's knowledge. The owner updates them in place under its
 * data lock, so a reader may see a record half changed.
 */
#ifndef DAPL_COMMON_RECORD_H
#define DAPL_COMMON_RECORD_H

#include <dat2/udat.h>

#include <dat2/dat_ib_extensions.h>

#include "dapl/util/address.h"

#define DAPL_RECORDS_NAME "dapl-records"
#define DAPL_RECORDS_MAGIC UINT64_C(0x6461706c72656333) /* changes with the layout */
#define DAPL_MAX_OPTIONAL_RECORDS 65536
#define DAPL_MAX_RECORDS (65536 + DAPL_MAX_OPTIONAL_RECORDS)

enum dapl_record_kind { DAPL_RECORD_FREE, DAPL_RECORD_EP, DAPL_RECORD_SP, DAPL_RECORD_LMR };

/* Whether the link guards its frames with a CRC of its own. */
enum dapl_crc { DAPL_CRC_NOT_APPLICABLE, DAPL_CRC_OFF, DAPL_CRC_ON };

/* How a payload reaches a peer on this host: see dapl/soft/shm/way.h. The rings come first. */
enum dapl_way {
	DAPL_WAY_CELLS,
	DAPL_WAY_BULK,
	DAPL_WAY_KERNEL,
	DAPL_WAY_SHARED,
	DAPL_WAY_MAPPED,
	DAPL_WAY_COUNT
};

#define DAPL_RECORDED_SUBFLOWS 4

struct dapl_subflow_record {
	struct in6_addr local, peer; /* an IPv4 address is in its mapped form */
	uint32_t answers;	     /* 0 while what is sent on it goes unacknowledged */
};

/* The kernel's view of a TCP connection, refreshed while it has traffic. Zeros on other links. */
struct dapl_tcp_record {
	uint32_t round_trip_us;	  /* smoothed; of the fastest subflow */
	uint32_t retransmissions; /* segments, since the connection began */
	uint32_t subflows;	  /* 0 unless Multipath TCP is in use */
	struct dapl_subflow_record subflow[DAPL_RECORDED_SUBFLOWS]; /* the first of them */
};

struct dapl_record {
	_Alignas(DAPL_CACHE_LINE) uint32_t kind;
	uint32_t next_free; /* index + 1 */
	uint64_t id;	    /* never repeats within an IA */
	union {
		struct {
			uint64_t counters[DCNT_EP_ALL_COUNTERS];
			uint64_t way_bytes[DAPL_WAY_COUNT];
			uint32_t state; /* DAT_EP_STATE */
			uint32_t datagram;
			union dapl_address local, peer;
			char link[8];
			char fallback[104];
			uint32_t crc; /* enum dapl_crc */
			uint32_t encrypted;
			struct dapl_tcp_record tcp;
		} ep;
		struct {
			uint64_t qual;
			union dapl_address address;
			char fallback[104];
		} sp;
		struct {
			uint64_t length;
			uint32_t rights;
		} lmr;
	};
};

/*
 * The counts of endpoints that have been freed or had their counters reset. A writer increments
 * moves_begun, adds atomically, and increments moves_ended. A reader's sum is exact if moves_begun
 * afterwards equals moves_ended before.
 */
struct dapl_record_totals {
	_Atomic uint64_t moves_begun, moves_ended;
	_Atomic uint64_t ep_counters[DCNT_EP_ALL_COUNTERS];
	_Atomic uint64_t way_bytes[DAPL_WAY_COUNT];
	_Atomic uint64_t retransmissions;
	_Atomic uint64_t broken; /* connections that ended with DAT_CONNECTION_EVENT_BROKEN */
};

/* What software RoCE counts. */
enum dapl_packet_counter {
	DAPL_PACKETS_SENT,
	DAPL_PACKETS_RECEIVED,
	DAPL_PACKETS_RESENT,
	DAPL_PACKETS_TIMEOUTS,
	DAPL_PACKETS_NAKS_SENT,
	DAPL_PACKETS_NAKS_RECEIVED,
	DAPL_PACKETS_RNR_NAKS_SENT,
	DAPL_PACKETS_RNR_NAKS_RECEIVED,
	DAPL_PACKETS_CNPS_SENT,
	DAPL_PACKETS_CNPS_RECEIVED,
	DAPL_PACKETS_UNSENT,	 /* the kernel would not take them */
	DAPL_PACKETS_OVERFLOWED, /* the receiving socket had no room */
	DAPL_PACKETS_CORRUPT,	 /* malformed, or with a wrong ICRC */
	DAPL_PACKETS_STRAY,	 /* for no QP, or not from its peer */
	DAPL_PACKETS_UNCLAIMED,	 /* datagrams that found no receive */
	DAPL_PACKET_COUNTER_COUNT
};

struct dapl_packet_record {
	uint32_t slot; /* on RoCE's UDP port; 0 if the IA does not use RoCE */
	uint64_t counters[DAPL_PACKET_COUNTER_COUNT];
};

struct dapl_record_file {
	uint64_t magic;
	char ia_name[DAT_NAME_MAX_LENGTH];
	char adapter_name[DAT_NAME_MAX_LENGTH];
	char provider_name[16];
	union dapl_address address;
	uint32_t record_count; /* no record from here on was ever used */
	uint64_t counters[DCNT_IA_ALL_COUNTERS];
	struct dapl_record_totals totals;
	struct dapl_packet_record packets;
	struct dapl_record records[DAPL_MAX_RECORDS];
};

/* The owner's side. Data lock. */
struct dapl_records {
	struct dapl_record_file *file;
	int fd; /* -1 if memory files are refused: then tools see nothing */
	uint32_t first_free, optional_count;
	uint64_t last_id;
};

bool dapl_records_open(struct dapl_records *records);
void dapl_records_close(struct dapl_records *records);

/* Never NULL for an endpoint. Listeners and regions past DAPL_MAX_OPTIONAL_RECORDS go unlisted. */
struct dapl_record *dapl_record_take(struct dapl_records *records, enum dapl_record_kind kind);

/* These move an endpoint's counters from first up to end, or its link's figures, into the totals.
 */
void dapl_record_retire_counters(struct dapl_records *records, struct dapl_record *record,
				 int first, int end);
void dapl_record_retire_link(struct dapl_records *records, struct dapl_record *record);

/* Accepts NULL. */
void dapl_record_give(struct dapl_records *records, struct dapl_record *record);

#endif
