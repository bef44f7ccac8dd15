/* SPDX-License-Identifier: BSD-2-Clause */
/* Congestion control: the round-trip estimate, the window and the pacer. Sizes are in packets. */
#ifndef DAPL_SOFT_ROCE_CONGESTION_H
#define DAPL_SOFT_ROCE_CONGESTION_H

#include "dapl/util/base.h"

/* RFC 6298's G. Here it stands for the time that a peer's thread may take to wake. */
#define ROCE_TIMER_GRANULARITY_NS DAPL_NS_PER_MS
#define ROCE_MOST_DOUBLINGS 16

#define ROCE_MIN_WINDOW 2
#define ROCE_MAX_WINDOW 4096
#define ROCE_MAX_WINDOW_BYTES (4 << 20)
#define ROCE_FIRST_WINDOW_BYTES (32 << 10)
/* Above the threshold, the window grows by one for this many packets that are acknowledged. */
#define ROCE_ACKS_PER_GROWTH 8
/* A run of lost packets that is no longer than this is taken for random loss. */
#define ROCE_LONGEST_RANDOM_LOSS 2

/* The retransmission timer of RFC 6298. */
struct roce_round_trip {
	uint64_t smoothed_ns, variation_ns;
	uint64_t shortest_ns;	/* 0 until the first sample */
	unsigned int doublings; /* of the time-out; only a new sample undoes them */
};

/* Until the first sample, the time that the handshake took stands in for the round trip. */
static inline struct roce_round_trip roce_round_trip_guess(uint64_t handshake_ns)
{
	uint64_t guess_ns = dapl_max(handshake_ns, 2 * ROCE_TIMER_GRANULARITY_NS);

	return (struct roce_round_trip){ .smoothed_ns = guess_ns, .variation_ns = guess_ns / 2 };
}

static inline void roce_round_trip_sample(struct roce_round_trip *trip, uint64_t sample_ns)
{
	uint64_t error_ns =
		dapl_max(trip->smoothed_ns, sample_ns) - dapl_min(trip->smoothed_ns, sample_ns);

	if (!trip->shortest_ns) {
		*trip = (struct roce_round_trip){ sample_ns, sample_ns / 2, sample_ns, 0 };
		return;
	}
	*trip = (struct roce_round_trip){ .smoothed_ns = (7 * trip->smoothed_ns + sample_ns) / 8,
					  .variation_ns = (3 * trip->variation_ns + error_ns) / 4,
					  .shortest_ns = dapl_min(trip->shortest_ns, sample_ns) };
}

/*
 * The RFC's lower bound of a second would make each lost ACK cost that much. Two round trips take
 * its place, so that a steady path, whose variation is near 0, still has a margin.
 */
static inline uint64_t roce_round_trip_timeout_ns(const struct roce_round_trip *trip)
{
	uint64_t margin_ns = dapl_max(4 * trip->variation_ns, trip->smoothed_ns);

	return (trip->smoothed_ns + dapl_max(margin_ns, ROCE_TIMER_GRANULARITY_NS))
	       << dapl_min(trip->doublings, ROCE_MOST_DOUBLINGS);
}

struct roce_window {
	uint32_t size, threshold, limit;
	uint32_t burst; /* what the peer's socket is taken to hold; a larger window is paced */
	uint32_t acked; /* towards the next growth */
};

static inline struct roce_window roce_window_open(uint32_t burst_bytes, uint32_t mtu)
{
	uint32_t burst = (uint32_t)dapl_max(burst_bytes / mtu, ROCE_MIN_WINDOW);

	return (struct roce_window){ .size = (uint32_t)dapl_min(ROCE_FIRST_WINDOW_BYTES / mtu,
								burst),
				     .threshold = ROCE_MAX_WINDOW,
				     .limit = burst,
				     .burst = burst };
}

/* Packets on the wire take no room in the peer's socket, so each millisecond allows a burst. */
static inline void roce_window_fit_path(struct roce_window *window, uint64_t round_trip_ns,
					uint32_t mtu)
{
	uint64_t limit = window->burst * dapl_max(round_trip_ns / DAPL_NS_PER_MS, 1);

	window->limit = (uint32_t)dapl_min(
		limit, dapl_min(ROCE_MAX_WINDOW, ROCE_MAX_WINDOW_BYTES >> __builtin_ctz(mtu)));
	window->size = (uint32_t)dapl_min(window->size, window->limit);
}

static inline void roce_window_grow(struct roce_window *window, uint32_t packets)
{
	uint32_t size = (uint32_t)dapl_min(window->size + packets, window->threshold);

	if (window->size >= window->threshold) {
		window->acked += packets;
		size = window->size + window->acked / ROCE_ACKS_PER_GROWTH;
		window->acked %= ROCE_ACKS_PER_GROWTH;
	}
	window->size = (uint32_t)dapl_min(size, window->limit);
}

/*
 * lost is the length of the run, or UINT32_MAX if that is not known. A full queue drops a run of
 * packets, which halves the window. Random loss takes only an eighth.
 */
static inline void roce_window_shrink(struct roce_window *window, uint32_t lost)
{
	uint32_t cut = lost > ROCE_LONGEST_RANDOM_LOSS ? window->size / 2 : (window->size + 7) / 8;

	window->size = (uint32_t)dapl_max(window->size - cut, ROCE_MIN_WINDOW);
	window->threshold = window->size;
}

/* Spaces bursts of packets out in time. */
struct roce_pacer {
	uint64_t packet_ns; /* the time that each packet is given; 0 while there is no pacing */
	uint64_t next_ns;   /* when the next burst may go */
};

/* A timer that fires late is made up for, by at most the time of this burst. */
static inline void roce_pacer_charge(struct roce_pacer *pacer, uint32_t packets)
{
	uint64_t cost_ns = packets * pacer->packet_ns;

	if (unlikely(cost_ns))
		pacer->next_ns = dapl_max(pacer->next_ns + cost_ns, dapl_now_ns());
}

#endif
