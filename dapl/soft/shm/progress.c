/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Who reads which ring, and when.
 *
 * A poll reads the rings of hot connections, and one word with the doorbells of the lane's cold
 * ones, so its cost does not grow with idle connections. With nobody polling, whoever rings a
 * doorbell also wakes the progress thread through the connection's socket.
 */
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/soft/shm/way.h"
#include "dapl/util/os.h"

#define IDLE_POLLS_TO_COOL 4096
#define IDLE_POLLS_PER_CPU_CHECK 16
#define POLLS_IN_NEAR_MISS 32
#define HITS_PER_MISS 7
/* A delay that changed with each reply would add up to a seventh to the shortest latencies. */
#define STEPS_PER_SPIN 8
#define LONGEST_DELAY (1024 * STEPS_PER_SPIN)
#define TRIM_PERIOD_NS DAPL_NS_PER_S

static struct shm_poller *poller_of(struct soft_poller *base)
{
	return container_of(base, struct shm_poller, base);
}

static void start_timer(struct shm_poller *poller, struct dapl_timer *timer, uint64_t delay_ns)
{
	if (!dapl_timer_is_running(timer))
		dapl_group_timer_start(poller->base.lane->group, timer, delay_ns);
}

/* False if the end is going to read its ring anyway. */
static bool signal_end(struct shm_end *end, struct shm_lane *lane, uint32_t doorbell)
{
	unsigned int cold = SHM_COLD;

	if (!atomic_compare_exchange_strong(&end->poll_mode, &cold, SHM_SIGNALLED))
		return false;
	atomic_fetch_or(&lane->doorbells, UINT64_C(1) << doorbell % SHM_LANE_DOORBELLS);
	return true;
}

/* The socket is full only if the peer has doorbells left to read, so a failure loses nothing. */
void shm_ring_doorbell(struct shm_conn *shm)
{
	if (signal_end(shm->theirs, shm->peer_lane, shm->peer_doorbell) &&
	    !atomic_load(&shm->peer_lane->is_polled))
		syscall(SYS_sendto, shm->socket.fd, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT, NULL, 0);
}

void shm_schedule(struct shm_conn *shm)
{
	struct shm_poller *poller = shm_poller_of(shm);

	if (signal_end(shm->mine, poller->shared_lane, shm->doorbell) && !poller->base.lane->leased)
		start_timer(poller, &poller->scheduled, 0);
}

void shm_announce_lane(struct shm_conn *shm)
{
	const struct shm_poller *poller = shm_poller_of(shm);

	if (poller->shared_lane != &poller->private_lane)
		shm->mine->lane = (unsigned int)(poller->shared_lane - shm->host->page->lanes);
}

static void serve_cold(struct shm_conn *shm)
{
	shm->hot = false;
	dapl_list_remove(&shm->hot_link);
	shm_store(&shm->mine->has_sleeper, soft_group_of(shm->stream.conn)->has_sleeper);
	atomic_store(&shm->mine->poll_mode, SHM_COLD);
	shm_barrier();
	rdmap_service(&shm->stream, true);
}

static void serve(struct shm_conn *shm)
{
	if (!shm->stream.conn->lane->leased) {
		serve_cold(shm);
		return;
	}
	shm->hot = true;
	shm->idle_polls = 0;
	dapl_list_append(&shm_poller_of(shm)->hot, &shm->hot_link);
	shm_store(&shm->mine->poll_mode, SHM_HOT);
	rdmap_service(&shm->stream, false);
}

/* Several connections share a bit, and those that are still cold have no news. */
static void answer_doorbells(struct shm_poller *poller)
{
	for (uint64_t bits = atomic_exchange(&poller->shared_lane->doorbells, 0); bits;
	     bits &= bits - 1) {
		struct shm_conn *shm = LIST_FIRST(&poller->by_doorbell[__builtin_ctzll(bits)]),
				*next;

		for (; shm; shm = next) {
			next = LIST_NEXT(shm, doorbell_link);
			if (!shm->hot && atomic_load(&shm->mine->poll_mode) != SHM_COLD)
				serve(shm);
		}
	}
}

/* The peer cannot set a bit on a poller's private_lane, so its connection is served by name. */
void shm_answer_doorbell(struct shm_conn *shm)
{
	if (rdmap_is_open(&shm->stream) && !shm->hot)
		serve(shm);
	answer_doorbells(shm_poller_of(shm));
}

/* Output of our own ends a rest, as the peer may be about to answer it. */
static DAPL_NOINLINE bool is_resting(struct shm_conn *shm)
{
	if (shm->awaits_reply || shm->stream.out.requests.oldest || shm->stream.out.waits ||
	    dapl_now_ns() >= shm->rest_end_ns)
		shm->rest_end_ns = 0;
	return shm->rest_end_ns;
}

/*
 * How long a reply takes depends on the cores and on the program. So the delay grows after a poll
 * that came only just too early, and else shrinks, and settles where few polls miss.
 */
static void adjust_poll_delay(struct shm_conn *shm)
{
	if (shm->polls_for_reply && shm->polls_for_reply <= POLLS_IN_NEAR_MISS)
		shm->poll_delay =
			(uint32_t)dapl_min(shm->poll_delay + HITS_PER_MISS, LONGEST_DELAY);
	else if (shm->poll_delay)
		shm->poll_delay--;
}

/*
 * In a conversation the peer claims the cell for its reply as soon as our message arrives. A poll
 * before the reply is there only takes that cell away from it, which costs one more cache miss.
 */
static void let_peer_reply(struct shm_conn *shm)
{
	shm->delays_poll = false;
	shm->idle_polls = 0;
	if (shm->hot_link.next != shm->hot_link.prev)
		return;
	adjust_poll_delay(shm);
	/* A peer that has to be waited for has no second record behind its reply. */
	shm->streaming &= !shm->poll_delay;
	/* One pause instruction can take longer than the whole reply. */
	for (uint32_t spins = shm->poll_delay / STEPS_PER_SPIN; spins; spins--)
		__asm__ volatile("");
	/* Our next cell then travels at the same time as the reply. */
	dapl_prefetch_for_write(shm_record_at(shm->out_ring, shm->out_position));
}

/* False if there was nothing to do. */
DAPL_INLINE bool serve_hot(struct shm_conn *shm)
{
	if (shm->delays_poll)
		let_peer_reply(shm);
	if (unlikely(shm->rest_end_ns) && is_resting(shm))
		return true;
	if (shm_has_input(shm) && likely(!rdmap_is_stalled(&shm->stream))) {
		if (shm_receive_whole(shm))
			return true;
	} else if (!shm->stream.out.waits && !shm_has_offer(shm) && !shm_has_new_status(shm) &&
		   !(shm->owes_wake_up && shm_load(&shm->theirs->wants_progress))) {
		return false;
	}
	rdmap_service(&shm->stream, false);
	return true;
}

/* A peer on the same processor knows from this that we are not running while it is. */
static void show_cpu(struct shm_poller *poller)
{
	unsigned int cpu = (unsigned int)(sched_getcpu() + 1);

	if (shm_load(&poller->shared_lane->cpu) != cpu)
		shm_store(&poller->shared_lane->cpu, cpu);
}

bool shm_shares_our_cpu(const struct shm_conn *shm)
{
	int cpu = sched_getcpu();

	return cpu >= 0 && shm_load(&shm->peer_lane->cpu) == (unsigned int)cpu + 1;
}

/* A peer that is waiting for our core cannot answer for as long as we poll. */
static DAPL_NOINLINE void note_idleness(struct shm_poller *poller, struct shm_conn *shm)
{
	show_cpu(poller);
	if (shm_peer_polls(shm) && shm_shares_our_cpu(shm)) {
		poller->base.lane->group->should_yield = true;
		shm->poll_delay = 0;
	}
	if (shm->idle_polls == IDLE_POLLS_TO_COOL)
		serve_cold(shm);
}

static void poll_rings(struct soft_poller *base)
{
	struct shm_poller *poller = poller_of(base);

	dapl_assert_group_locked(base->lane->group);
	dapl_list_for_each (link, &poller->hot) {
		struct shm_conn *shm = container_of(link, struct shm_conn, hot_link);

		if (serve_hot(shm)) {
			shm->idle_polls = 0;
			continue;
		}
		shm->streaming = false;
		if (unlikely(++shm->idle_polls % IDLE_POLLS_PER_CPU_CHECK == 0))
			note_idleness(poller, shm);
	}
	if (unlikely(shm_load(&poller->shared_lane->doorbells)))
		answer_doorbells(poller);
	if (!dapl_list_empty(&poller->hot))
		base->idle_polls = 0;
}

void shm_lease_changed(struct soft_poller *base)
{
	struct shm_poller *poller = poller_of(base);

	dapl_assert_group_locked(base->lane->group);
	atomic_store(&poller->shared_lane->is_polled, base->lane->leased);
	if (base->lane->leased) {
		show_cpu(poller);
		return;
	}
	while (!dapl_list_empty(&poller->hot))
		serve_cold(container_of(poller->hot.next, struct shm_conn, hot_link));
	answer_doorbells(poller);
}

void shm_poller_add(struct shm_conn *shm)
{
	LIST_INSERT_HEAD(&shm_poller_of(shm)->by_doorbell[shm->doorbell % SHM_LANE_DOORBELLS], shm,
			 doorbell_link);
	serve_cold(shm);
}

void shm_poller_remove(struct shm_conn *shm)
{
	LIST_REMOVE(shm, doorbell_link);
	shm->hot = false;
	dapl_list_remove(&shm->hot_link);
	dapl_list_remove(&shm->bulky_link);
}

void shm_note_bulk_use(struct shm_conn *shm)
{
	struct shm_poller *poller = shm_poller_of(shm);

	dapl_list_append(&poller->bulky, &shm->bulky_link);
	start_timer(poller, &poller->trim, TRIM_PERIOD_NS);
}

/* An idle connection gives back the memory of its bulk ring. */
static void on_trim(struct dapl_timer *trim)
{
	struct shm_poller *poller = container_of(trim, struct shm_poller, trim);

	dapl_list_for_each (link, &poller->bulky) {
		struct shm_conn *shm = container_of(link, struct shm_conn, bulky_link);

		if (shm->bulk_position_at_trim == shm->out_bulk_position &&
		    (uint32_t)(atomic_load(&shm->theirs->consumed) >> 32) ==
			    shm->out_bulk_position) {
			dapl_map_discard(shm->out_bulk, sizeof(shm->channel->bulk[0]), true);
			dapl_list_remove(link);
		}
		shm->bulk_position_at_trim = shm->out_bulk_position;
	}
	if (!dapl_list_empty(&poller->bulky))
		start_timer(poller, trim, TRIM_PERIOD_NS);
}

static void on_scheduled(struct dapl_timer *scheduled)
{
	answer_doorbells(container_of(scheduled, struct shm_poller, scheduled));
}

/* A bit that a former owner's peer sets late only costs a scan of our connections. */
static struct shm_lane *take_shared_lane(struct shm_poller *poller)
{
	struct shm_host *host = poller->host;
	bool *free_place = memchr(host->lane_is_taken, false, sizeof(host->lane_is_taken));

	if (!free_place)
		return &poller->private_lane;
	*free_place = true;
	return &host->page->lanes[free_place - host->lane_is_taken];
}

int shm_add_conn(void *opened, struct soft_poller **made)
{
	struct shm_poller *poller;

	if (*made)
		return 0;
	poller = dapl_allocate_apart(sizeof(*poller));
	if (!poller)
		return ENOMEM;
	*poller = (struct shm_poller){ .base.poll = poll_rings,
				       .host = opened,
				       .scheduled.expired = on_scheduled,
				       .trim.expired = on_trim };
	poller->shared_lane = take_shared_lane(poller);
	dapl_list_init(&poller->hot);
	dapl_list_init(&poller->bulky);
	*made = &poller->base;
	return 0;
}

void shm_destroy_poller(struct soft_poller *base)
{
	struct shm_poller *poller = poller_of(base);
	struct dapl_group *group = base->lane->group;
	struct shm_host *host = poller->host;

	dapl_group_lock(group);
	dapl_group_timer_stop(group, &poller->scheduled);
	dapl_group_timer_stop(group, &poller->trim);
	dapl_group_unlock(group);
	if (poller->shared_lane != &poller->private_lane)
		host->lane_is_taken[poller->shared_lane - host->page->lanes] = false;
	free(poller);
}
