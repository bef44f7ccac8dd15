/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/progress/fakes.h"

struct fake_link links[SOFT_MAX_LINKS];

static uint64_t now_ns = DAPL_NS_PER_S;
static struct dapl_group group;

/* The build renames clock_gettime to this, in this program's own files and in progress.c. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved
 */
int clock_gettime(clockid_t clock DAPL_UNUSED, struct timespec *time)
{
	*time = (struct timespec){ (time_t)(now_ns / DAPL_NS_PER_S),
				   (long)(now_ns % DAPL_NS_PER_S) };
	return 0;
}

void dapl_group_timer_start(struct dapl_group *owner, struct dapl_timer *timer, uint64_t delay_ns)
{
	dapl_timer_heap_add(&owner->timers, timer, now_ns + delay_ns);
}

void dapl_group_note_lease(struct dapl_group *owner DAPL_UNUSED)
{
}

void pass_time(uint64_t ns)
{
	uint64_t end_ns = now_ns + ns;
	struct dapl_timer *timer;

	while ((timer = group.timers.earliest) && timer->deadline_ns <= end_ns) {
		now_ns = timer->deadline_ns;
		dapl_timer_heap_remove(&group.timers, timer);
		timer->expired(timer);
	}
	now_ns = end_ns;
}

bool timers_are_idle(void)
{
	return !group.timers.earliest;
}

void poll_times(unsigned int count, uint64_t gap_ns)
{
	while (count--) {
		pass_time(gap_ns);
		soft_poll(&group);
	}
}

unsigned int earn_lease(void)
{
	unsigned int polls = 0;

	for (; !links[0].leased; polls++) {
		expect(polls < 1000);
		poll_times(1, US);
	}
	return polls;
}

void arm(void)
{
	soft_end_leases(&group);
}

static void count_poll(struct soft_poller *poller)
{
	struct fake_link *link = container_of(poller, struct fake_link, poller);

	link->polls++;
	if (link->has_traffic)
		poller->idle_polls = 0;
}

static int add_conn(void *host, struct soft_poller **poller)
{
	*poller = &((struct fake_link *)host)->poller;
	(*poller)->poll = count_poll;
	return 0;
}

static void note_lease(struct soft_poller *poller)
{
	container_of(poller, struct fake_link, poller)->leased = poller->lane->leased;
}

static void count_transmit(struct soft_conn *conn)
{
	container_of(conn, struct fake_link, conn)->transmits++;
}

void fakes_start(void)
{
	static struct soft_link operations[SOFT_MAX_LINKS];
	static struct soft_engine engine;

	for (int i = 0; i < SOFT_MAX_LINKS; i++) {
		struct fake_link *link = &links[i];

		operations[i] = (struct soft_link){ .selector = i == SOFT_NETWORK ? "" : NULL,
						    .add_conn = add_conn,
						    .lease_changed = note_lease,
						    .transmit = count_transmit };
		engine.links[i] = &operations[i];
		engine.hosts[i] = link;
		link->dat = (struct dapl_conn){ .object.group = &group, .ep = &link->ep };
		link->conn = (struct soft_conn){ .engine = &engine,
						 .dat = &link->dat,
						 .link = &operations[i] };
		dapl_list_init(&link->conn.burst.link);
		dapl_list_init(&link->conn.writer_link);
		expect_equal(soft_join_lane(&link->conn), 0);
	}
	dapl_group_lock(&group);
}

int main(void)
{
	return harness_run();
}
