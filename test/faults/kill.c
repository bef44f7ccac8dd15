/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers die at random moments, while the survivor also works with a bystander. */
#include "faults.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONGEST_LIFE_US 16000
#define VICTIM_MEMORY MIB
#define HEAP_SLACK (256 * (int64_t)KIB)

TEST_GROUP("kill", "");

enum death { KILLED, KILLED_WITH_A_CHILD, EXITS, EXECS, DEATHS, SPARED = DEATHS };

struct order {
	struct plan plan;
	bool victim_listens, lives_to_transfer;
	enum death death;
	uint32_t life_us;
};

/* The child lives until the lifeline closes. */
static void leave_a_child(const struct peer *nursery, int lifeline)
{
	int born[2];
	char byte;

	expect_equal(pipe(born), 0);
	if (fork() == 0) {
		close(nursery->channel);
		close(born[1]);
		_exit(read(lifeline, &byte, 1) != 0);
	}
	close(born[1]);
	expect_equal(read(born[0], &byte, 1), 0);
}

static _Noreturn void be_victim(const struct peer *survivor, const struct peer *nursery,
				const struct order *order, int lifeline)
{
	struct node *node = node_open();
	struct workload *workload =
		workload_create(node, &order->plan, order->victim_listens ? NULL : &node->address);

	peer_barrier(survivor);
	workload_start(workload);
	if (order->death == SPARED) {
		workload_join(workload);
		_exit(EXIT_SUCCESS);
	}
	/* However slow the machine, some deaths have to come in mid-transfer. */
	if (order->lives_to_transfer)
		workload_await_rounds(workload, 1);
	sleep_us(order->life_us);
	if (order->death == KILLED_WITH_A_CHILD)
		leave_a_child(nursery, lifeline);

	uint64_t time_of_death = now_us();

	peer_tell(survivor, &time_of_death, sizeof(time_of_death));
	/* Past a sanitizer, which would complain of the threads. */
	if (order->death == EXITS)
		syscall(SYS_exit_group, EXIT_SUCCESS);
	if (order->death == EXECS) {
		dup2(lifeline, STDIN_FILENO);
		execlp("cat", "cat", NULL);
		fail_test("cannot run cat");
	}
	kill(getpid(), SIGKILL);
	abort();
}

/*
 * Forks the victims, as the survivor has threads. What one leaves behind lives until the survivor
 * has noticed the death, and a child also through the life of the next victim.
 */
static _Noreturn void be_nursery(const struct peer *survivor)
{
	int lifeline[2], former_lifeline = -1, status;
	struct order order;

	expect_equal(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
	for (;;) {
		peer_hear(survivor, &order, sizeof(order));
		expect_equal(pipe2(lifeline, O_CLOEXEC), 0);

		struct peer victim;

		if (peer_fork(&victim)) {
			close(lifeline[1]);
			close(former_lifeline);
			be_victim(survivor, &victim, &order, lifeline[0]);
		}
		close(lifeline[0]);
		/* The channel is the victim's until it dies or runs another program. */
		expect_equal(read(victim.channel, &status, 1), 0);
		close(victim.channel);
		peer_await(survivor);
		close(former_lifeline);
		former_lifeline = lifeline[1];
		if (order.death == EXECS)
			kill(victim.pid, SIGKILL);
		expect_equal(waitpid(victim.pid, &status, 0), victim.pid);
		expect(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
		if (order.death == SPARED)
			break;
		peer_signal(survivor);
		while (waitpid(-1, NULL, WNOHANG) > 0)
			;
	}
	while (wait(NULL) > 0)
		;
	_exit(EXIT_SUCCESS);
}

static struct workload *meet_victim(struct node *node, const struct peer *nursery,
				    const struct order *order)
{
	struct workload *workload =
		workload_create(node, &order->plan, order->victim_listens ? &node->address : NULL);

	peer_tell(nursery, order, sizeof(*order));
	peer_await(nursery);
	peer_signal(nursery);
	workload_start(workload);
	return workload;
}

TEST(the_survivor_loses_nothing)
{
	const unsigned int runs = short_or_long(40, 1000);
	uint64_t random = test_seed(0), slowest_us = 0, total_us = 0;
	unsigned int in_handshake = 0, noticed = 0;
	struct plan shared = plan_create(random);
	const struct plan own[] = { plan_create(random), plan_create(random) };
	struct peer nursery;
	struct order order;

	set_setting("DAPL_DBG_TYPE", 0x1);
	set_setting("DAPL_SOFT_CONNECT_RETRY_MS", 0);
	if (peer_fork(&nursery))
		be_nursery(&nursery);

	struct partner bystander = partner_fork(plan_for_bystander(random));
	struct node *node = node_open();

	partner_connect(&bystander, node);

	struct usage before = usage_now();

	for (unsigned int run = 0; run < runs; run++) {
		uint64_t time_of_death;

		do
			order = (struct order){ .plan = plan_draw(&random, VICTIM_MEMORY) };
		while (order.plan.lanes > 8);
		order.victim_listens = random_below(&random, 2);
		/*
		 * Each victim listens where the last one died. The survivor moves, as the last
		 * victim's request may still be on a slow wire.
		 */
		order.plan.qualifier = (order.victim_listens ? shared : own[run % 2]).qualifier;
		order.death = (enum death)random_below(&random, DEATHS);
		order.lives_to_transfer = run % 2;
		order.life_us = random_scale(&random, LONGEST_LIFE_US);

		struct workload *workload = meet_victim(node, &nursery, &order);

		peer_hear(&nursery, &time_of_death, sizeof(time_of_death));

		struct outcome outcome = workload_await_loss(workload);

		expect_equal(outcome.finished_lanes, 0);
		in_handshake += outcome.connected_lanes < order.plan.lanes;
		if (outcome.end_us > time_of_death) {
			slowest_us = MAX(slowest_us, outcome.end_us - time_of_death);
			total_us += outcome.end_us - time_of_death;
			noticed++;
		}
		peer_barrier(&nursery);
	}
	order = (struct order){ .plan = shared, .victim_listens = true, .death = SPARED };

	struct workload *last = meet_victim(node, &nursery, &order);

	workload_await_rounds(last, 2);
	workload_finish(last);
	peer_signal(&nursery);
	peer_finish(&nursery);
	partner_finish(&bystander);
	expect_usage_back_at(&before, HEAP_SLACK);
	report("%u deaths, %u of them before all lanes were connected; "
	       "noticed after %.1f ms on average and %.1f ms at most",
	       runs, in_handshake, (double)total_us / MAX(noticed, 1) / US_PER_MS,
	       (double)slowest_us / US_PER_MS);
}
