/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The environment variables of the registry and providers: one table for the code, the tools and
 * the manual.
 */
#ifndef DAPL_UTIL_SETTINGS_H
#define DAPL_UTIL_SETTINGS_H

#include "dapl/util/base.h"

#define DAPL_DAY_MS 86400000

/* clang-format off */
/* X(name after "DAT_", default, least, most, help) */
#define DAT_SETTINGS(X) \
	X(DBG_TYPE, 0x1, 0, UINT32_MAX, \
	  "What the registry logs: 0x1 errors, 0x2 entries that it passes over, 0x4 loading, " \
	  "0x10 calls from providers, 0x20 calls from the program.") \
	X(DBG_DEST, 1, 0, 3, "Where the registry logs: 1 stderr, 2 syslog, 3 both.")

/* X(name after "DAPL_", default, least, most, help) */
#define DAPL_SETTINGS(X) \
	X(DBG_TYPE, 0x3, 0, UINT32_MAX, \
	  "What to log: 0x1 errors, 0x2 warnings, 0x4 EVDs, 0x8 connections, 0x10 endpoints, " \
	  "0x20 adapters and memory, 0x80 failed transfers, 0x100 failed calls, 0x800 SRQs, " \
	  "0x1000 counters at close.") \
	X(DBG_LEVEL, 0, 0, UINT32_MAX, "A second mask, added to DAPL_DBG_TYPE.") \
	X(DBG_DEST, 1, 0, 3, "Where to log: 1 stderr, 2 syslog, 3 both.") \
	X(WAIT_SPIN_US, 200, 0, 10000000, \
	  "How long dat_evd_wait and dat_cno_wait poll before they sleep.") \
	X(OPTIONAL_SYSCALLS, 1, 0, 1, \
	  "0 avoids the system calls that the library can do without, for a seccomp filter that " \
	  "kills: sched_getattr, sched_setattr, futex_waitv, " \
	  "process_vm_readv and process_vm_writev. It implies DAPL_SOFT_DIRECT=0.") \
	X(DISCONNECT_TIMEOUT_MS, 5000, 1, DAPL_DAY_MS, \
	  "How long a graceful disconnect waits for the peer's reply, once nothing that has " \
	  "succeeded is in transit.") \
	X(REVOKE_TIMEOUT_MS, 10000, 1, DAPL_DAY_MS, \
	  "How long dat_lmr_free and dat_ep_free wait for a peer on this host that is stuck inside " \
	  "a copy, before they fail.") \
	X(PORT_MIN, 0, 0, 65535, \
	  "The lowest port that dat_psp_create_any may choose. With DAPL_PORT_MAX also 0, " \
	  "the kernel chooses.") \
	X(PORT_MAX, 0, 0, 65535, "The highest port that dat_psp_create_any may choose.") \
	X(CM_ARP_TIMEOUT_MS, 4000, 1, DAPL_DAY_MS, \
	  "The time for one attempt to reach a peer's address.") \
	X(CM_ARP_RETRY_COUNT, 15, 0, 1000000, "How often that attempt is repeated.") \
	X(CM_ROUTE_TIMEOUT_MS, 4000, 1, DAPL_DAY_MS, \
	  "rdma_cm: the time for one attempt to find a route to a peer.") \
	X(CM_ROUTE_RETRY_COUNT, 15, 0, 1000000, "How often that attempt is repeated.") \
	X(CM_TOS, 0, 0, 255, "The type of service of outgoing connections; 0 leaves it alone.") \
	X(CM_CONNECT_RETRY_MS, 250, 0, DAPL_DAY_MS, \
	  "How long a connect that finds no listener is tried again.") \
	X(WR_MAX, 0, 0, INT32_MAX, \
	  "Verbs: the most work that a queue hands to the device at once; the rest waits its turn. " \
	  "0 means the device's limit.") \
	X(MAX_INLINE, 64, 0, 4096, \
	  "Verbs: the longest send or write that is copied into its request, in bytes.") \
	X(VERBS_REAP_MS, 20, 0, DAPL_DAY_MS, \
	  "Verbs: how long a completion may go unnoticed while nobody polls or waits for it.") \
	X(ACK_TIMER, 0, 0, 31, \
	  "Verbs: a packet is sent again after 4.096 microseconds times 2 to this power. " \
	  "0 means 20 with the socket and UD CM, and the path's own time with rdma_cm. " \
	  "Software RoCE asks this of a peer of another make, and 0 means 18.") \
	X(ACK_RETRY, 7, 0, 7, \
	  "Verbs, and software RoCE's peers: how often it is sent again before the connection breaks.") \
	X(RNR_TIMER, 12, 0, 31, \
	  "Verbs and software RoCE: how long a peer's send that finds no receive pauses, in " \
	  "InfiniBand's code: 12 is 0.64 ms, 28 is 164 ms and 0 is 655 ms.") \
	X(RNR_RETRY, 7, 0, 7, \
	  "Verbs and software RoCE: how often a send that finds no receive is tried again; " \
	  "7 means for ever.") \
	X(IB_MTU, 0, 0, 4096, \
	  "Socket and UD CM: the largest path MTU, in bytes; 0 means the port's. " \
	  "rdma_cm takes the path's.") \
	X(IB_PKEY, 0, 0, 65535, \
	  "Socket and UD CM: the partition key; 0 means the port's first. " \
	  "rdma_cm takes the interface's.") \
	X(IB_SL, 0, 0, 15, \
	  "Socket and UD CM: the service level. rdma_cm takes the path's.") \
	X(GLOBAL_ROUTING, 0, 0, 1, \
	  "Socket and UD CM: address InfiniBand peers by GID as well as by LID. " \
	  "RoCE always uses the GID.") \
	X(HOP_LIMIT, 255, 0, 255, \
	  "Socket and UD CM: the hop limit of packets that are addressed by GID.") \
	X(TCLASS, 0, 0, 255, \
	  "Socket and UD CM: the traffic class of packets that are addressed by GID; " \
	  "0 means DAPL_CM_TOS.") \
	X(SCM_GID_INDEX, 0, 0, 255, \
	  "Socket and UD CM: which of the port's GIDs to use. " \
	  "On RoCE it selects the version and the VLAN.") \
	X(UCM_REP_TIME, 0, 0, DAPL_DAY_MS, \
	  "UD CM: the milliseconds before a request is first sent again; each wait is twice the " \
	  "last. 0 means 800, or 16000 in a large job.") \
	X(UCM_RTU_TIME, 0, 0, DAPL_DAY_MS, "UD CM: the same for a reply that is not confirmed.") \
	X(UCM_RETRY, 10, 0, 1000000, "UD CM: how often a request or a reply is sent again.") \
	X(UCM_DREP_TIME, 0, 0, DAPL_DAY_MS, \
	  "UD CM: the milliseconds before a disconnect is first sent again. " \
	  "0 means 200, or 400 in a large job.") \
	X(UCM_DREQ_RETRY, 6, 0, 1000000, "UD CM: how often a disconnect is sent again.") \
	X(UCM_WAIT_TIME, 60000, 0, DAPL_DAY_MS, \
	  "UD CM: the milliseconds for which an ended connection still answers repeated messages.") \
	X(UCM_KEEPALIVE_MS, 20000, 0, DAPL_DAY_MS, \
	  "UD CM: how often an idle connection is checked with an empty RDMA write; 0 means never.") \
	X(UCM_QP_SIZE, 0, 0, INT32_MAX, \
	  "UD CM: how many messages can arrive at once without loss. " \
	  "0 means 500, or 5000 in a large job.") \
	X(UCM_CQ_SIZE, 0, 0, INT32_MAX, "UD CM: raises DAPL_UCM_QP_SIZE to this.") \
	X(UCM_TX_BURST, 0, 0, INT32_MAX, \
	  "UD CM: the most messages that the device is given at once; the rest wait their turn. " \
	  "0 means 50, or 100 in a large job.") \
	X(UCM_ARRAY_BITS, 18, 1, 24, \
	  "UD CM: an IA keeps 2 to this power of connections, ended ones included.") \
	X(NETWORK_NODES, 32, 1, 65535, "UD CM: the hosts of the job.") \
	X(NETWORK_PPN, 32, 1, 65535, "UD CM: its processes on each host.") \
	X(NETWORK_PROCESS_NUM, 0, 0, INT32_MAX, \
	  "UD CM: all its processes; 0 means the product of those two.") \
	X(NETWORK_TRESHOLD, 1024, 0, INT32_MAX, \
	  "UD CM: a job with more processes is large. The spelling is that of DAPL 2.1.") \
	X(MAX_CM_RESPONSE_TIME, 23, 0, 31, \
	  "Software RoCE: the wait for one answer of the connection manager is at most 4.096 " \
	  "microseconds times 2 to this power. For verbs the kernel fixes it.") \
	X(MAX_CM_RETRIES, 15, 0, 15, \
	  "Software RoCE: how many more such waits there are. For verbs the kernel fixes it.") \
	X(ROCE_SLOTS, 1023, 1, 1023, \
	  "Software RoCE: how many IAs can share an address. The first to open decides. Each can " \
	  "have 16,383 connections; with 511 slots twice that, and with 255 four times.") \
	X(ROCE_BUFFER, 4194304, 65536, 1073741823, \
	  "Software RoCE: the receive buffer to ask for, in bytes. net.core.rmem_max limits it.") \
	X(ROCE_OFFLOAD, 1, 0, 1, \
	  "Software RoCE: have the kernel split and merge batches of packets, where it can.") \
	X(SOFT_SHM, 1, 0, 1, "Use shared memory between processes of one host; 0 forces the network.") \
	X(SOFT_DIRECT, 1, 0, 1, \
	  "Copy straight to and from a peer on this host; 0 sends everything through the rings.") \
	X(SOFT_SHM_WAY, 0, 0, 5, \
	  "For tests and tuning: within a host, take this way wherever it is possible, and else the " \
	  "rings. 1 is the ring's cells, 2 the bulk ring, 3 a copy by the kernel, 4 such a copy " \
	  "that the peer shares, and 5 mapped memory. 0 lets the library choose.") \
	X(SOFT_CRC, 1, 0, 1, "Ask for the MPA CRC on TCP. It is used if either side asks.") \
	X(SOFT_CONNECT_RETRY_MS, 250, 0, DAPL_DAY_MS, \
	  "How long a connect that finds no listener is tried again.") \
	X(SOFT_MULTIPATH, 0, 0, 1, \
	  "Carry iWARP over Multipath TCP, on the paths that 'ip mptcp' sets up. " \
	  "Both sides must ask.") \
	X(SOFT_HANDSHAKE_MS, 10000, 1, DAPL_DAY_MS, \
	  "How long an incoming connection may take to send its request.") \
	X(SOFT_PEER_TIMEOUT_MS, 30000, 1000, DAPL_DAY_MS, \
	  "How long a TCP or RoCE peer may be silent before its connection counts as broken.")
/* clang-format on */

enum dapl_setting_id {
/* clang-format off */
#define DAT_SETTING_ID(name, ...) DAT_SET_##name,
#define DAPL_SETTING_ID(name, ...) DAPL_SET_##name,
	DAT_SETTINGS(DAT_SETTING_ID)
	DAPL_SETTINGS(DAPL_SETTING_ID)
#undef DAT_SETTING_ID
#undef DAPL_SETTING_ID
	DAPL_SETTING_COUNT
	/* clang-format on */
};

struct dapl_setting {
	const char *name;
	uint32_t preset, least, most;
	const char *help;
};

extern const struct dapl_setting dapl_setting_table[DAPL_SETTING_COUNT];

/* Accepts decimal, octal and hexadecimal. False if the text is no number in range. */
bool dapl_setting_parse(const struct dapl_setting *setting, const char *text, uint32_t *value);

/* Reads one variable. A bad value is reported, and the default used. */
uint32_t dapl_setting_read(enum dapl_setting_id id);

/* If settings contradict one another, a sentence that starts with the name of one. Else NULL. */
const char *dapl_settings_conflict(const uint32_t values[DAPL_SETTING_COUNT]);

/* Reads all the variables of a provider, and configures its log. */
void dapl_settings_read(uint32_t values[DAPL_SETTING_COUNT]);

/* DAPL_OPTIONAL_SYSCALLS, as dapl_settings_read last found it. A filter covers a whole process. */
bool dapl_optional_syscalls_allowed(void);

#endif
