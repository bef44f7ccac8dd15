/* SPDX-License-Identifier: BSD-2-Clause */
/* The data lock, on the real clock. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/progress/fakes.h"

TEST_GROUP("lock", "");

#define THREADS 4
#define ROUNDS 20000

static struct dapl_lock lock;
static unsigned int count;

static void *count_up(void *unused)
{
	for (int i = 0; i < ROUNDS; i++) {
		dapl_lock(&lock);
		count++;
		if (i % 1000)
			dapl_unlock(&lock);
		else
			dapl_lock_hand_over(&lock);
	}
	return unused;
}

TEST(it_has_one_holder_at_a_time)
{
	pthread_t threads[THREADS];

	dapl_lock(&lock);
	for (int i = 0; i < THREADS; i++)
		expect_equal(pthread_create(&threads[i], NULL, count_up, NULL), 0);
	await(lock.waiters == THREADS);
	dapl_unlock(&lock);
	for (int i = 0; i < THREADS; i++)
		expect_equal(pthread_join(threads[i], NULL), 0);
	expect_equal(count, THREADS * ROUNDS);
}

static void *take_and_keep(void *unused)
{
	dapl_lock(&lock);
	return unused;
}

TEST(a_waiter_comes_to_demand_it_and_is_then_not_overtaken)
{
	pthread_t thread;

	dapl_lock(&lock);
	expect_equal(pthread_create(&thread, NULL, take_and_keep, NULL), 0);
	await(lock.demands);
	dapl_unlock(&lock);
	expect(!dapl_try_lock(&lock));
	expect_equal(pthread_join(thread, NULL), 0);
}

#ifndef NDEBUG
TEST(the_assertion_fails_if_another_thread_holds_it)
{
	pthread_t thread;
	pid_t child;
	int status;

	expect_equal(pthread_create(&thread, NULL, take_and_keep, NULL), 0);
	expect_equal(pthread_join(thread, NULL), 0);
	child = fork();
	if (!child) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
		close(STDERR_FILENO);
		dapl_assert_locked(&lock);
		_exit(0);
	}
	expect_equal(waitpid(child, &status, 0), child);
	expect(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}
#endif
