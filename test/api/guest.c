/* SPDX-License-Identifier: BSD-2-Clause */
/* Promise 7: the library is a guest in the process. */
#include "harness/harness.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

TEST_GROUP("guest", "");

static struct pair connect_and_transfer(void)
{
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.active.node, MIB, 0);
	struct buffer target = buffer_create(pair.passive.node, MIB);

	post_write(&pair.active, local_all(&source), remote_all(&target), 1);
	expect_done(&pair.active, 1);
	expect_working(&pair.active, &pair.passive);
	expect_pattern(target.data, MIB, 0);
	return pair;
}

static uint64_t process_status(const char *field, int base)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];

	expect(status);
	while (fgets(line, sizeof(line), status)) {
		if (strncmp(line, field, strlen(field)) == 0) {
			fclose(status);
			return strtoull(line + strlen(field), NULL, base);
		}
	}
	fail_test("/proc/self/status has no %s", field);
}

TEST(signals_and_tracing_are_left_alone)
{
	/* The C library keeps signals 32 and 33 for its threads. */
	const uint64_t ordinary = ~(UINT64_C(3) << 31);
	uint64_t caught = process_status("SigCgt:", 16);
	uint64_t ignored = process_status("SigIgn:", 16);
	uint64_t blocked = process_status("SigBlk:", 16);
	int dumpable = prctl(PR_GET_DUMPABLE);

	connect_and_transfer();
	expect_equal(process_status("SigCgt:", 16) & ordinary, caught & ordinary);
	expect_equal(process_status("SigIgn:", 16) & ordinary, ignored & ordinary);
	expect_equal(process_status("SigBlk:", 16), blocked);
	expect_equal(prctl(PR_GET_DUMPABLE), dumpable);
}

TEST(the_librarys_threads_take_no_signal)
{
	sigset_t wanted;
	int received;

	connect_and_transfer();
	sigemptyset(&wanted);
	sigaddset(&wanted, SIGUSR1);
	expect_equal(pthread_sigmask(SIG_BLOCK, &wanted, NULL), 0);
	/* A thread that had not blocked it would end the process. */
	expect_equal(kill(getpid(), SIGUSR1), 0);
	expect_equal(sigwait(&wanted, &received), 0);
}

TEST(no_memory_is_locked)
{
	const struct rlimit none = { 0, 0 };

	require(node_open(), DAT_DAPL_ATTR_UNPINNED_MEMORY);
	expect_equal(setrlimit(RLIMIT_MEMLOCK, &none), 0);
	connect_and_transfer();
	expect_equal(process_status("VmLck:", 10), 0);
	expect_equal(process_status("VmPin:", 10), 0);
}

TEST(nothing_is_written_to_standard_output)
{
	int capture = memfd_create("output", MFD_CLOEXEC);

	expect_equal(dup2(capture, STDOUT_FILENO), STDOUT_FILENO);
	log_capture();
	setenv("DAPL_DBG_TYPE", "0xFFFFFFF", 1);
	connect_and_transfer();
	nodes_close_all();
	fflush(stdout);
	expect_equal(lseek(capture, 0, SEEK_END), 0);
	expect(lseek(STDERR_FILENO, 0, SEEK_END) > 0);
	close(capture);
}

#define HIGHEST_DESCRIPTOR 256

TEST(descriptors_name_no_file_and_close_on_exec)
{
	bool inherited[HIGHEST_DESCRIPTOR];
	int opened = 0;

	for (int fd = 0; fd < HIGHEST_DESCRIPTOR; fd++)
		inherited[fd] = fcntl(fd, F_GETFD) >= 0;
	connect_and_transfer();
	for (int fd = 0; fd < HIGHEST_DESCRIPTOR; fd++) {
		int flags = fcntl(fd, F_GETFD);
		char target[256] = "";
		char path[64];

		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		if (inherited[fd] || flags < 0 || readlink(path, target, sizeof(target) - 1) < 0)
			continue;
		opened++;
		if (!(flags & FD_CLOEXEC))
			fail_test("%s stays open across exec", target);
		if (target[0] == '/' && !strstr(target, "/memfd:") &&
		    !strstr(target, "/dev/infiniband/"))
			fail_test("%s is a file", target);
	}
	expect(opened > 0);
}

TEST(a_forked_child_has_no_handles_but_may_open_an_ia)
{
#ifdef __SANITIZE_THREAD__
	unsetenv("DAPL_TEST_NO_SKIPS");
	require_that(false, "a sanitizer that allows threads after a fork with threads");
#endif
	struct pair pair = connect_and_transfer();
	struct buffer source = buffer_create_filled(pair.active.node, 64 * KIB, 0);
	struct buffer target = buffer_create(pair.passive.node, source.size);
	struct peer child;

	if (peer_fork(&child)) {
		DAT_PZ_HANDLE pz;
		DAT_EVENT event;

		expect_result(try_send(&pair.active, NO_DATA, 1, 0), DAT_INVALID_HANDLE);
		expect_result(dat_evd_dequeue(pair.active.recv_evd, &event), DAT_INVALID_HANDLE);
		expect_result(dat_ep_free(pair.active.ep), DAT_INVALID_HANDLE);
		expect_result(dat_lmr_free(target.lmr), DAT_INVALID_HANDLE);
		expect_result(dat_pz_create(pair.active.node->ia, &pz), DAT_INVALID_HANDLE);
		expect_result(dat_ia_close(pair.active.node->ia, DAT_CLOSE_ABRUPT_FLAG),
			      DAT_INVALID_HANDLE);
		connect_and_transfer();
		peer_await(&child);
		expect_untouched(target.data, target.size);
		peer_finish(&child);
	}
	post_write(&pair.active, local_all(&source), remote_all(&target), 1);
	expect_done(&pair.active, 1);
	await_pattern(target.data, target.size, 0);
	peer_signal(&child);
	peer_finish(&child);
	expect_working(&pair.active, &pair.passive);
}

TEST(a_child_does_not_hide_its_parents_death)
{
	struct session session = session_start(64);

	/* A kernel connection lives as long as any process has its descriptors. */
	require_software_provider(session.node);
	if (session.in_peer) {
		/* Check ends the whole process group after the test. */
		if (fork() == 0)
			peer_signal(&session.peer);
		peer_idle();
	}
	peer_await(&session.peer);
	peer_kill(&session.peer);
	expect_connection_end(&session.endpoint);
}

TEST(running_a_command_disturbs_nothing)
{
	struct pair pair = connect_and_transfer();
	/* NOLINTNEXTLINE(cert-env33-c): this call is the subject. */
	int status = system("exit 3");

	expect(WIFEXITED(status) && WEXITSTATUS(status) == 3);
	expect_working(&pair.active, &pair.passive);
	expect_no_event(pair.active.connect_evd);
}

TEST(a_process_may_exit_with_everything_open)
{
	struct session session = session_start(64);

	if (session.in_peer)
		exit(EXIT_SUCCESS);
	expect_connection_end(&session.endpoint);
	peer_finish(&session.peer);
}

static atomic_int signals_handled;

static void count_signal(int number)
{
	(void)number;
	signals_handled++;
}

/* ThreadSanitizer puts off the handlers of most other signals until the wait has ended. */
#define INTERRUPTING_SIGNAL SIGPIPE

static bool interrupt(const struct waiter *waiter)
{
	pthread_kill(waiter->thread, INTERRUPTING_SIGNAL);
	sleep_us(1000);
	return waiter->done;
}

TEST_EACH(a_signal_interrupts_a_wait_unless_it_restarts_calls, 4)
{
	bool restarts = variant & 1;
	struct sigaction action = { .sa_handler = count_signal,
				    .sa_flags = restarts ? SA_RESTART : 0 };
	struct node *node = node_open();
	DAT_EVD_HANDLE evd = evd_create(node, 8, DAT_EVD_SOFTWARE_FLAG);
	struct waiter waiter;
	DAT_CNO_HANDLE cno;

	expect_equal(sigaction(INTERRUPTING_SIGNAL, &action, NULL), 0);
	expect_ok(dat_cno_create(node->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
	expect_ok(dat_evd_modify_cno(evd, cno));
	if (variant & 2)
		waiter_start_on_cno(&waiter, cno);
	else
		waiter_start(&waiter, evd, 1);
	await(interrupt(&waiter) || (restarts && signals_handled >= 3));
	if (restarts)
		expect_ok(post_software_event(evd, NULL));
	expect_result(waiter_join(&waiter), restarts ? DAT_SUCCESS : DAT_INTERRUPTED_CALL);
}

TEST(a_wait_with_a_time_limit_goes_on_after_a_restarting_signal)
{
	struct sigaction action = { .sa_handler = count_signal, .sa_flags = SA_RESTART };
	const struct itimerval often = { { 0, 2000 }, { 0, 2000 } };
	DAT_EVD_HANDLE evd = evd_create(node_open(), 8, DAT_EVD_SOFTWARE_FLAG);
	DAT_EVENT event;
	DAT_COUNT more;

	expect_equal(sigaction(SIGALRM, &action, NULL), 0);
	expect_equal(setitimer(ITIMER_REAL, &often, NULL), 0);
	expect_result(dat_evd_wait(evd, 20000, 1, &event, &more), DAT_TIMEOUT_EXPIRED);
	expect_equal(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL), 0);
	expect(signals_handled > 0);
}
