/* SPDX-License-Identifier: BSD-2-Clause */
/* What the close of an endpoint or a region waits for, and what it does not. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/libfabric/station.h"

TEST_GROUP("closing", "");
static const struct test_group shm_group = { "closing amid a direct copy", "shm" };

/* Longer than a close waits for a peer to acknowledge its goodbye, which is its only timer. */
#define PAST_THE_GOODBYE_US 1200000

struct closer {
	struct station *station;
	pthread_t thread;
	atomic_bool is_done;
};

static void *close_endpoint(void *argument)
{
	struct closer *closer = argument;

	station_close_endpoint(closer->station);
	closer->is_done = true;
	return NULL;
}

static void expect_close_to_wait(struct closer *closer, uint64_t duration_us)
{
	expect_zero(pthread_create(&closer->thread, NULL, close_endpoint, closer));
	sleep_us(duration_us);
	expect(!closer->is_done);
}

static void expect_close_to_end(struct closer *closer)
{
	await(closer->is_done);
	expect_zero(pthread_join(closer->thread, NULL));
}

/* The variants continue the peer, and kill it. */
STATION_TEST_EACH(a_close_waits_for_completed_sends_while_the_peer_lives, 2)
{
	struct peer peer;
	struct closer closer = { .station = station_fork(&peer, (struct options){ 0 }) };
	uint8_t *data = memory_with_pattern(SMALL, peer.pid ? 1 : 0);
	struct station *station = closer.station;

	if (!peer.pid) {
		peer_await(&peer);
		post(fi_trecv(station->ep, data, SMALL, NULL, 0, 1, 0, NULL));
		expect_success(station, NULL);
		expect_pattern(data, SMALL, 1);
		station_idle(&peer);
	}
	post(fi_sendmsg(station->ep, &(struct fi_msg){ 0 }, FI_DELIVERY_COMPLETE));
	expect_success(station, NULL);
	peer_stop(&peer);
	post(fi_tsend(station->ep, data, SMALL, NULL, 0, 1, NULL));
	expect_success(station, NULL);
	expect_close_to_wait(&closer, variant ? QUIET_US : PAST_THE_GOODBYE_US);
	if (variant)
		peer_kill(&peer);
	else
		peer_continue(&peer);
	expect_close_to_end(&closer);
	if (!variant) {
		peer_signal(&peer);
		station_dismiss(&peer);
	}
}

/* There are more of them than credits. The long send between them is dropped, and they are not. */
STATION_TEST(a_close_waits_for_short_sends_that_completed_from_a_copy)
{
	const unsigned int count = 600;
	uint8_t *data = memory_create(LARGE);
	struct closer closer = { 0 };
	struct station *station;
	struct peer peer;
	unsigned int value;

	setenv("FI_DAT_EARLY_SENDS", "1", true);
	closer.station = station = station_fork(&peer, (struct options){ 0 });
	if (!peer.pid) {
		peer_await(&peer);
		for (unsigned int i = 0; i < count; i++) {
			post(fi_trecv(station->ep, &value, sizeof(value), NULL, FI_ADDR_UNSPEC, 1,
				      0, NULL));
			expect_success(station, NULL);
			expect_equal(value, i);
		}
		station_idle(&peer);
	}
	post(fi_inject(station->ep, NULL, 0, 0));
	peer_stop(&peer);
	for (value = 0; value < count; value++) {
		if (value == count / 2)
			post(fi_send(station->ep, data, LARGE, NULL, 0, station));
		post(fi_tsend(station->ep, &value, sizeof(value), NULL, 0, 1, context_of(value)));
		expect_success(station, context_of(value));
	}
	expect_zero(fi_cancel(&station->ep->fid, context_of(count - 1)));
	expect_no_entry(station);
	expect_close_to_wait(&closer, QUIET_US);
	peer_continue(&peer);
	expect_close_to_end(&closer);
	peer_signal(&peer);
	station_dismiss(&peer);
}

/* In the second variant the credits run out, and a request to cancel waits for them. */
STATION_TEST_EACH(a_close_drops_unfinished_work_for_a_stopped_peer, 2)
{
	const struct options options = { .caps = ALL_CAPS | FI_ATOMIC };
	struct peer peer;
	struct station *station = station_fork(&peer, options);
	struct closer closer = { .station = station };
	uint8_t *data = memory_create(LARGE);

	if (!peer.pid)
		station_idle(&peer);
	post(fi_sendmsg(station->ep, &(struct fi_msg){ 0 }, FI_DELIVERY_COMPLETE));
	expect_success(station, NULL);
	peer_stop(&peer);
	post(fi_sendmsg(station->ep, &(struct fi_msg){ 0 }, FI_DELIVERY_COMPLETE));
	post(fi_fetch_atomic(station->ep, data, 1, NULL, data, NULL, 0, 0, 0, FI_UINT8, FI_SUM,
			     NULL));
	for (int i = 0; i < (variant ? 300 : 1); i++)
		post(fi_send(station->ep, data, LARGE, NULL, 0, context_of(i)));
	if (variant)
		expect_zero(fi_cancel(&station->ep->fid, context_of(0)));
	expect_zero(pthread_create(&closer.thread, NULL, close_endpoint, &closer));
	expect_close_to_end(&closer);
	peer_kill(&peer);
}

/* The receiver is a process that can be stopped, and both are children of the test. */
STATION_TEST(an_exit_waits_for_completed_sends)
{
	const unsigned int count = 2; /* within the least window of credits */
	struct peer receiver, sender;
	struct station *station;
	struct name name;
	unsigned int value;

	if (peer_fork(&receiver)) {
		station = station_open();
		peer_tell(&receiver, &station->name, sizeof(name));
		peer_await(&receiver);
		for (unsigned int i = 0; i < count; i++) {
			post(fi_trecv(station->ep, &value, sizeof(value), NULL, FI_ADDR_UNSPEC, 1,
				      0, NULL));
			expect_success(station, NULL);
			expect_equal(value, i);
		}
		station_idle(&receiver);
	}
	peer_hear(&receiver, &name, sizeof(name));
	if (peer_fork(&sender)) {
		station = station_open();
		station_insert(station, &name);
		post(fi_sendmsg(station->ep, &(struct fi_msg){ 0 }, FI_DELIVERY_COMPLETE));
		expect_success(station, NULL);
		peer_signal(&sender);
		peer_await(&sender);
		for (value = 0; value < count; value++)
			post(fi_tinject(station->ep, &value, sizeof(value), 0, 1));
		peer_signal(&sender);
		exit(EXIT_SUCCESS);
	}
	peer_await(&sender);
	peer_stop(&receiver);
	peer_signal(&sender);
	peer_await(&sender);
	sleep_us(10 * QUIET_US);
	expect_zero(waitpid(sender.pid, NULL, WNOHANG));
	peer_continue(&receiver);
	peer_finish(&sender);
	peer_signal(&receiver);
	station_dismiss(&receiver);
}

/* A send is unacknowledged at the fork, and no event for it can reach the child. */
STATION_TEST(a_child_closes_what_it_inherited)
{
	struct peer peer;
	struct station *station = station_fork(&peer, (struct options){ .counted = FI_SEND });
	int status;
	pid_t child;

	if (!peer.pid)
		station_idle(&peer);
	window_open(station, 0, SMALL, FI_REMOTE_WRITE);
	post(fi_sendmsg(station->ep, &(struct fi_msg){ 0 }, FI_DELIVERY_COMPLETE));
	expect_success(station, NULL);
	peer_stop(&peer);
	post(fi_inject(station->ep, NULL, 0, 0));
	child = fork();
	expect(child >= 0);
	if (!child) {
		stations_close();
		_exit(EXIT_SUCCESS);
	}
	await(waitpid(child, &status, WNOHANG) == child);
	expect_zero(status);
	peer_continue(&peer);
	post(fi_sendmsg(station->ep, &(struct fi_msg){ 0 }, FI_DELIVERY_COMPLETE));
	expect_success(station, NULL);
	station_dismiss(&peer);
}

/* There is more than the peer keeps willingly, and a send that would need a receive. */
STATION_TEST(a_close_does_not_wait_for_a_peer_to_receive)
{
	const size_t size = 4000, count = UNEXPECTED_LIMIT * 3 / 2 / size;
	uint8_t *data = memory_create(LARGE);
	struct peer peer;
	struct station *station = station_fork(&peer, (struct options){ 0 });

	if (!peer.pid)
		station_idle(&peer);
	for (size_t i = 0; i < count; i++)
		post(fi_inject(station->ep, data, size, 0));
	post(fi_send(station->ep, data, LARGE, NULL, 0, NULL));
	stations_close();
	station_dismiss(&peer);
}

/* Together they send more than the receiver has buffers for, and are gone before its first call. */
STATION_TEST(senders_that_have_closed_lose_nothing)
{
	const unsigned int senders = 4, each = 180;
	struct peer peer;
	struct station *station = station_fork(&peer, (struct options){ 0 });
	unsigned int value;

	if (!peer.pid) {
		for (unsigned int i = 0; i < senders; i++) {
			struct fid_ep *ep = station_add_endpoint(station, &(struct name){ 0 });

			for (value = 0; value < each; value++)
				post(fi_tinject(ep, &value, sizeof(value), 0, i));
			expect_zero(fi_close(&ep->fid));
		}
		stations_close();
	}
	peer_finish(&peer);
	for (unsigned int n = 0; n < senders * each; n++) {
		post(fi_trecv(station->ep, &value, sizeof(value), NULL, FI_ADDR_UNSPEC, n / each, 0,
			      NULL));
		expect_success(station, NULL);
		expect_equal(value, n % each);
	}
}

/* Memory whose pages never come until the descriptor is closed, so that a copy sticks in it. */
struct trap {
	uint8_t *data;
	int faults;
	struct station *station;
	struct window window; /* to write to; with no data, a message is received instead */
};

static void *copy_into_trap(void *argument)
{
	const struct trap *trap = argument;
	struct fid_ep *ep = trap->station->ep;

	if (trap->window.data)
		post(fi_write(ep, trap->data, 48 * KIB, NULL, 0, trap->window.address,
			      trap->window.key, NULL));
	else
		post(fi_trecv(ep, trap->data, 48 * KIB, NULL, 0, 1, 0, NULL));
	return NULL;
}

static int open_fault_handler(void)
{
	int faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC);

	require_that(faults >= 0, "userfaultfd for the kernel's faults");
	expect_zero(ioctl(faults, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	return faults;
}

static _Noreturn void stick_in_a_copy(struct station *station, const struct peer *peer)
{
	struct trap trap = { memory_create(64 * KIB), open_fault_handler(), station, { 0 } };
	struct uffdio_register range = { { (uintptr_t)trap.data, 32 * KIB },
					 .mode = UFFDIO_REGISTER_MODE_MISSING };
	struct uffd_msg fault;
	pthread_t thread;

	expect_zero(madvise(trap.data, 32 * KIB, MADV_DONTNEED));
	expect_zero(ioctl(trap.faults, UFFDIO_REGISTER, &range));
	peer_hear(peer, &trap.window, sizeof(trap.window));
	expect_zero(pthread_create(&thread, NULL, copy_into_trap, &trap));
	expect_equal(read(trap.faults, &fault, sizeof(fault)), sizeof(fault));
	peer_signal(peer);
	peer_await(peer);
	close(trap.faults);
	expect_zero(pthread_join(thread, NULL));
	station_idle(peer);
}

/* Returns once the peer is stuck: in a write to the window, or else in the read of a message. */
static struct station *start_with_stuck_peer(struct peer *peer, struct window *window)
{
	struct station *station;

	close(open_fault_handler());
	unsetenv("DAPL_SOFT_SHM_WAY"); /* only a copy by the kernel can be stuck */
	setenv("DAPL_REVOKE_TIMEOUT_MS", "20", true);
	setenv("DAPL_DBG_TYPE", "0", true);
	station = station_fork(peer, (struct options){ 0 });
	if (!peer->pid)
		stick_in_a_copy(station, peer);
	if (window)
		*window = window_open(station, 0, 48 * KIB, FI_REMOTE_WRITE);
	else
		post(fi_tsend(station->ep, memory_create(48 * KIB), 48 * KIB, NULL, 0, 1, NULL));
	post(fi_sendmsg(station->ep, &(struct fi_msg){ 0 }, FI_DELIVERY_COMPLETE));
	expect_success(station, NULL);
	/* A peer copies directly only once we have stopped polling. */
	sleep_us(10 * QUIET_US);
	peer_tell(peer, window ? window : &(struct window){ 0 }, sizeof(*window));
	peer_await(peer);
	return station;
}

STATION_TEST_IN(shm_group, a_region_stays_open_while_a_peer_may_write_to_it, 1)
{
	struct window window;
	struct peer peer;

	start_with_stuck_peer(&peer, &window);
	expect_equal(fi_close(&window.mr->fid), -FI_EBUSY);
	peer_signal(&peer);
	station_dismiss(&peer);
	window_close(&window);
	expect_equal(window.data[0], 0);
}

STATION_TEST_IN(shm_group, a_close_waits_for_a_buffer_that_a_peer_is_reading_and_the_domain_goes_on,
		1)
{
	struct peer peer;
	struct closer closer = { .station = start_with_stuck_peer(&peer, NULL) };
	struct name name;
	struct fid_ep *other = station_add_endpoint(closer.station, &name);
	fi_addr_t self = station_insert(closer.station, &name);

	expect_close_to_wait(&closer, PAST_THE_GOODBYE_US);
	post(fi_tinject(other, NULL, 0, self, 2));
	post(fi_trecv(other, NULL, 0, NULL, FI_ADDR_UNSPEC, 2, 0, context_of(2)));
	expect_success(closer.station, context_of(2));
	expect(!closer.is_done);
	expect_zero(fi_close(&other->fid));
	peer_signal(&peer);
	expect_close_to_end(&closer);
	station_dismiss(&peer);
}
