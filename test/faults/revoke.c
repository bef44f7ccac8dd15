/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory is taken back from a writer on this host that is frozen, or stuck inside its copy. */
#include "faults.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FREEZER_ROOT "/sys/fs/cgroup/freezer"
#define PATH_SIZE 512

TEST_GROUP("revoke", "shm");

enum revocation { LMR_FREE, EP_FREE, DISCONNECT, IA_CLOSE, REVOCATIONS };

/* The call runs on a thread of its own, so that a hang fails the test. */
struct revoker {
	const struct session *session;
	enum revocation revocation;
	pthread_t thread;
	atomic_int task;
	atomic_bool done;
	DAT_RETURN result;
};

static void *revoke_access(void *argument)
{
	struct revoker *revoker = argument;
	const struct session *session = revoker->session;

	revoker->task = gettid();
	if (revoker->revocation == LMR_FREE)
		revoker->result = dat_lmr_free(session->local.lmr);
	else if (revoker->revocation == EP_FREE)
		revoker->result = dat_ep_free(session->endpoint.ep);
	else if (revoker->revocation == DISCONNECT)
		revoker->result = dat_ep_disconnect(session->endpoint.ep, DAT_CLOSE_ABRUPT_FLAG);
	else
		node_close(session->node);
	revoker->done = true;
	return NULL;
}

static void revoker_start(struct revoker *revoker, const struct session *session,
			  enum revocation revocation)
{
	*revoker = (struct revoker){ .session = session, .revocation = revocation };
	expect_equal(pthread_create(&revoker->thread, NULL, revoke_access, revoker), 0);
}

static DAT_RETURN revoker_join(struct revoker *revoker)
{
	await(revoker->done);
	expect_equal(pthread_join(revoker->thread, NULL), 0);
	return revoker->result;
}

/* A cgroup below the test's own. A second process removes it, however the test ends. */
struct freezer {
	char parent[PATH_SIZE], group[PATH_SIZE + 32];
	pid_t janitor;
	int lifeline;
};

static bool set_in(const char *group, const char *name, const char *text)
{
	char path[2 * PATH_SIZE];

	snprintf(path, sizeof(path), "%s/%s", group, name);
	return write_file(path, text);
}

static bool find_own_freezer(char path[PATH_SIZE])
{
	FILE *groups = fopen("/proc/self/cgroup", "re");
	const char *own = NULL;
	char line[PATH_SIZE / 2];

	while (groups && !own && fgets(line, sizeof(line), groups))
		own = strstr(line, ":freezer:");
	if (groups)
		fclose(groups);
	if (!own)
		return false;
	line[strcspn(line, "\n")] = '\0';
	snprintf(path, PATH_SIZE, FREEZER_ROOT "%s", own + strlen(":freezer:"));
	return access(path, W_OK) == 0;
}

/* In a session of its own, as Check kills the test's process group. */
static _Noreturn void keep_freezer(const struct freezer *freezer, const char *member, int lifeline)
{
	char ready = (char)(setsid() > 0 && mkdir(freezer->group, 0700) == 0);

	if (send(lifeline, &ready, 1, MSG_NOSIGNAL) == 1)
		while (read(lifeline, &ready, 1) < 0 && errno == EINTR)
			;
	set_in(freezer->group, "freezer.state", "THAWED");
	for (int tries = 0; tries < 10000; tries++) {
		set_in(freezer->parent, "cgroup.procs", member);
		if (rmdir(freezer->group) == 0 || errno == ENOENT)
			_exit(EXIT_SUCCESS);
		sleep_us(US_PER_MS);
	}
	_exit(EXIT_FAILURE);
}

static void freezer_enclose(struct freezer *freezer, const struct peer *child)
{
	char member[16], ready = 0;
	int ends[2];

	snprintf(member, sizeof(member), "%d", child->pid);
	snprintf(freezer->group, sizeof(freezer->group), "%s/dapl-test-%d", freezer->parent,
		 getpid());
	expect_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
	freezer->janitor = fork();
	expect(freezer->janitor >= 0);
	close(ends[freezer->janitor != 0]);
	if (freezer->janitor == 0)
		keep_freezer(freezer, member, ends[1]);
	freezer->lifeline = ends[0];
	expect(read(freezer->lifeline, &ready, 1) == 1 && ready);
	expect(set_in(freezer->group, "cgroup.procs", member));
}

static bool is_frozen(const struct freezer *freezer)
{
	char path[2 * PATH_SIZE], state[16] = "";

	snprintf(path, sizeof(path), "%s/freezer.state", freezer->group);

	int file = open(path, O_RDONLY | O_CLOEXEC);

	expect(file >= 0 && read(file, state, sizeof(state) - 1) > 0);
	close(file);
	return strcmp(state, "FROZEN\n") == 0;
}

static void freezer_thaw_and_remove(const struct freezer *freezer)
{
	int status;

	close(freezer->lifeline);
	expect_equal(waitpid(freezer->janitor, &status, 0), freezer->janitor);
	expect_equal(status, 0);
}

/* Each write is one direct copy, made inside its post, where nearly all the time is spent. */
static void write_until_refused(const struct session *session)
{
	DAT_EVENT event;

	pattern_fill(session->local.data, session->local.size, 1);
	do {
		post_write(&session->endpoint, local_all(&session->local),
			   remote_all(&session->remote), 0);
		event = next_event(session->endpoint.request_evd);
	} while (event.event_data.dto_completion_event_data.status == DAT_DTO_SUCCESS);
	expect_connection_end(&session->endpoint);
}

TEST_EACH(a_frozen_writer_holds_up_nothing, REVOCATIONS)
{
	struct freezer freezer;
	struct revoker revoker;

	require_that(find_own_freezer(freezer.parent), "a cgroup v1 freezer that the test may use");
	set_setting("DAPL_DBG_TYPE", 0);

	struct session session = session_start(MIB);

	if (session.in_peer) {
		write_until_refused(&session);
		peer_finish(&session.peer);
	}
	freezer_enclose(&freezer, &session.peer);
	await_pattern(session.local.data, MIB, 1);
	sleep_us(QUIET_US);
	expect(set_in(freezer.group, "freezer.state", "FROZEN"));
	await(is_frozen(&freezer));
	revoker_start(&revoker, &session, variant);
	expect_ok(revoker_join(&revoker));
	memset(session.local.data, GUARD_BYTE, MIB);
	freezer_thaw_and_remove(&freezer);
	peer_finish(&session.peer);
	expect_untouched(session.local.data, MIB);
}

/* It has to hold faults that the kernel takes, which an ordinary user's usually may not. */
static int try_open_fault_handler(void)
{
	struct uffdio_api api = { .api = UFFD_API };
	int faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC);

	if (faults >= 0)
		expect_equal(ioctl(faults, UFFDIO_API, &api), 0);
	return faults;
}

static void *write_once(void *argument)
{
	const struct session *session = argument;

	post_write(&session->endpoint, local_all(&session->local), remote_all(&session->remote), 0);
	return NULL;
}

/* The source's first half has no pages, and the copy waits for them until the target says. */
static _Noreturn void get_stuck_in_a_write(struct session *session, bool hides)
{
	struct uffdio_register source = { { (uintptr_t)session->local.data, MIB / 2 },
					  .mode = UFFDIO_REGISTER_MODE_MISSING };
	int faults = try_open_fault_handler();
	struct uffd_msg fault;
	pthread_t writer;

	expect_equal(madvise(session->local.data, session->local.size, MADV_DONTNEED), 0);
	expect_equal(ioctl(faults, UFFDIO_REGISTER, &source), 0);
	peer_await(&session->peer);
	expect_equal(pthread_create(&writer, NULL, write_once, session), 0);
	expect_equal(read(faults, &fault, sizeof(fault)), sizeof(fault));
	expect_equal(prctl(PR_SET_DUMPABLE, !hides), 0);
	peer_barrier(&session->peer);
	close(faults);
	expect_equal(pthread_join(writer, NULL), 0);
	session_finish(session);
	abort();
}

/* The peer's progress thread places this send only after it has read what came before, the keys. */
static void hand_over_keys(const struct session *session)
{
	struct buffer note = session->in_peer ? buffer_create(session->node, 8)
					      : buffer_create_filled(session->node, 8, 1);

	if (session->in_peer) {
		post_recv(&session->endpoint, local_all(&note), 0);
		peer_signal(&session->peer);
		await_pattern(note.data, 8, 1);
	} else {
		peer_await(&session->peer);
		post_send(&session->endpoint, local_all(&note), 0);
	}
}

/* A writer that hides is not dumpable. */
static struct session start_with_stuck_writer(bool hides)
{
	int faults = try_open_fault_handler();

	require_that(faults >= 0, "userfaultfd for the kernel's faults");
	close(faults);
	unsetenv("DAPL_SOFT_SHM_WAY"); /* only a copy by the kernel can be stuck */
	set_setting("DAPL_DBG_TYPE", 0);

	struct session session = session_start(MIB);

	hand_over_keys(&session);
	if (session.in_peer)
		get_stuck_in_a_write(&session, hides);
	peer_barrier(&session.peer);
	return session;
}

/* Only the first half is sure to be part of that copy, as the target may be offered the second. */
static void expect_stuck_copy_finished(const struct session *session)
{
	expect_equal(session->local.data[MIB / 2 - 1], 0);
}

TEST_EACH(a_copy_that_has_begun_is_awaited_with_no_lock, REVOCATIONS)
{
	set_setting("DAPL_REVOKE_TIMEOUT_MS", 3600 * 1000);

	struct session session = start_with_stuck_writer(false);
	struct revoker revoker;

	revoker_start(&revoker, &session, variant);
	await(revoker.task && task_state(revoker.task) != 'R');
	if (variant != IA_CLOSE) {
		struct pair other = { endpoint_create(session.node),
				      endpoint_create(session.node) };

		endpoints_connect(&other.active, &other.passive);
		expect_working(&other.active, &other.passive);
		expect_ok(dat_lmr_free(buffer_create(session.node, 64).lmr));
		expect_ok(dat_ep_free(other.active.ep));
	}
	sleep_us(QUIET_US);
	expect(!revoker.done);
	peer_signal(&session.peer);
	expect_ok(revoker_join(&revoker));
	expect_stuck_copy_finished(&session);
	session_finish(&session);
}

TEST_EACH(a_copy_that_does_not_end_fails_the_call_until_it_has, IA_CLOSE)
{
	set_setting("DAPL_REVOKE_TIMEOUT_MS", 20);

	struct session session = start_with_stuck_writer(false);
	struct revoker revoker;

	revoker_start(&revoker, &session, variant);
	expect_result(revoker_join(&revoker), DAT_TIMEOUT_EXPIRED);
	if (variant == EP_FREE)
		expect_result(dat_dapl_ep_stop_copies(session.endpoint.ep), DAT_TIMEOUT_EXPIRED);
	peer_signal(&session.peer);
	peer_await(&session.peer);
	if (variant == EP_FREE)
		expect_ok(dat_dapl_ep_stop_copies(session.endpoint.ep));
	revoker_start(&revoker, &session, variant);
	expect_ok(revoker_join(&revoker));
	peer_signal(&session.peer);
	peer_finish(&session.peer);
}

/* Only kernels that keep these options apart for each mount know the word "invisible". */
static void mount_proc_with_hidepid(void)
{
	require_that(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) &&
			     !mount("proc", "/proc", "proc", 0, "hidepid=invisible,gid=65533"),
		     "a /proc of its own, with hidepid");
}

/* For this thread, which could otherwise see every process. */
static void drop_right_to_trace(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2];

	expect_equal(syscall(SYS_capget, &header, sets), 0);
	sets[0].effective &= ~(1U << CAP_SYS_PTRACE);
	expect_equal(syscall(SYS_capset, &header, sets), 0);
}

/* The target cannot look the writer up: /proc hides it, or no descriptor is free. */
TEST_EACH(a_writer_that_cannot_be_seen_counts_as_copying, 2)
{
	if (variant)
		mount_proc_with_hidepid();
	set_setting("DAPL_REVOKE_TIMEOUT_MS", 600);

	struct session session = start_with_stuck_writer(variant);
	uint64_t limit = variant ? 0 : limit_descriptors(0);

	if (variant)
		drop_right_to_trace();
	expect_result(dat_lmr_free(session.local.lmr), DAT_TIMEOUT_EXPIRED);
	if (!variant)
		limit_descriptors(limit);
	peer_kill(&session.peer);
	expect_ok(dat_lmr_free(session.local.lmr));
	/* LeakSanitizer reads /proc at exit. */
	if (variant)
		expect_equal(umount2("/proc", MNT_DETACH), 0);
}

/* A timer ends the connection, and cannot wait. */
TEST(a_copy_is_remembered_after_its_connection_has_ended)
{
	set_setting("DAPL_REVOKE_TIMEOUT_MS", 20);
	set_setting("DAPL_DISCONNECT_TIMEOUT_MS", 1);

	struct session session = start_with_stuck_writer(false);

	expect_ok(dat_ep_disconnect(session.endpoint.ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect_connection_end(&session.endpoint);
	sleep_us(QUIET_US);
	expect_result(dat_ep_free(session.endpoint.ep), DAT_TIMEOUT_EXPIRED);
	expect_result(dat_lmr_free(session.local.lmr), DAT_TIMEOUT_EXPIRED);
	peer_signal(&session.peer);
	peer_await(&session.peer);
	expect_ok(dat_lmr_free(session.local.lmr));
	peer_signal(&session.peer);
	peer_finish(&session.peer);
}

/* A send that the ring cannot hold loses its memory, which the next post finds out. */
TEST(a_break_is_reported_after_the_copy_that_had_begun)
{
	set_setting("DAPL_REVOKE_TIMEOUT_MS", 3600 * 1000);

	struct session session = start_with_stuck_writer(false);
	struct buffer source = buffer_create(session.node, 4 * MIB);

	post_send(&session.endpoint, local_all(&source), 1);
	expect_ok(dat_lmr_free(source.lmr));
	post_send(&session.endpoint, NO_DATA, 2);
	expect_no_event(session.endpoint.connect_evd);
	peer_signal(&session.peer);
	expect_connection_event(&session.endpoint, DAT_CONNECTION_EVENT_BROKEN);
	expect_stuck_copy_finished(&session);
	session_finish(&session);
}
