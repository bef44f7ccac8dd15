/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The kernel lets an ordinary user have only as many descriptors in flight on Unix sockets, in all
 * processes together, as the sender may have open.
 */
#include "faults.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOW_LIMIT 64
#define MOST_RANKS 128
/* With the test's pid added, a user whose allowance nothing else draws on. */
#define FIRST_SPARE_USER 100000

TEST_GROUP("descriptors", "shm");

/* The provider is loaded first, as the build tree may be closed to that user. */
static void become_ordinary_user(void)
{
	uid_t user = FIRST_SPARE_USER + (uid_t)getpid();

	node_close(node_open());
	/* The root of a user namespace cannot change, and is ordinary already. */
	if (setresuid(user, user, user) == 0)
		expect_equal(prctl(PR_SET_DUMPABLE, 1), 0);
}

/* Leaves descriptors in flight until the kernel refuses more. Closing the result ends that. */
static int use_up_allowance(void)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	char byte = 0;
	struct iovec data = { &byte, 1 };
	const struct msghdr message = { .msg_iov = &data,
					.msg_iovlen = 1,
					.msg_control = &control,
					.msg_controllen = sizeof(control) };
	int ends[2], cargo = memfd_create("cargo", MFD_CLOEXEC);

	memcpy(CMSG_DATA(&control.header), &cargo, sizeof(cargo));
	expect_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
	limit_descriptors(LOW_LIMIT);
	while (sendmsg(ends[0], &message, MSG_DONTWAIT) == 1)
		;
	expect_equal(errno, ETOOMANYREFS);
	close(cargo);
	close(ends[0]);
	return ends[1];
}

/* One of its own for the zone, and one for each connection that can copy directly. */
static int count_key_tables(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];
	int count = 0;

	expect(maps);
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "dapl-keys") != NULL;
	fclose(maps);
	return count;
}

static bool is_at_full_speed(const struct endpoint *endpoint)
{
	DAT_EP_ATTR attr = endpoint_query(endpoint).ep_attr;

	return !*find_attribute(attr.ep_provider_specific, attr.ep_provider_specific_count,
				DAT_DAPL_EP_ATTR_FALLBACK);
}

enum refused_step { GREETING, REQUEST, ACCEPT, KEYS, STEPS };

/* The limit is low in the sender of that step alone. The peer listens. */
TEST_EACH(a_handshake_waits_for_descriptors_in_flight, STEPS)
{
	struct peer peer;
	DAT_CONN_QUAL qualifier;
	int holder = -1;

	become_ordinary_user();

	bool in_peer = peer_fork(&peer);
	bool is_sender = in_peer == (variant == GREETING || variant == ACCEPT);
	struct endpoint endpoint = endpoint_create(node_open());
	struct listener listener = listener_create(endpoint.node);
	DAT_CR_HANDLE request = DAT_HANDLE_NULL;

	if (is_sender && variant <= REQUEST)
		holder = use_up_allowance();
	peer_tell(&peer, &listener.qualifier, sizeof(qualifier));
	peer_hear(&peer, &qualifier, sizeof(qualifier));
	if (!in_peer)
		expect_ok(try_connect(&endpoint, node_address(endpoint.node), qualifier, 0, NULL));
	if (holder >= 0) {
		sleep_us(QUIET_US);
		close(holder);
	}
	if (in_peer)
		request = expect_request(listener.evd);
	peer_barrier(&peer);
	if (is_sender && variant >= ACCEPT)
		holder = use_up_allowance();
	peer_barrier(&peer);
	if (in_peer)
		expect_ok(dat_cr_accept(request, endpoint.ep, 0, NULL));
	expect_established(&endpoint);
	if (is_sender && variant >= ACCEPT)
		close(holder);
	await(count_key_tables() == 2 && is_at_full_speed(&endpoint));
	peer_barrier(&peer);
	peer_finish(&peer);
}

/* The log has one line with this text, or with NULL is empty. */
static void expect_logged_once(const char *wanted)
{
	if (wanted ? log_count(wanted) != 1 : *log_text() != '\0')
		fail_test("the log is \"%s\"", log_text());
}

static void connect_twice_over(const char *link)
{
	struct node *node = node_open();

	for (int i = 0; i < 2; i++) {
		struct pair pair = { endpoint_create(node), endpoint_create(node) };

		pair.active.link = pair.passive.link = link;
		endpoints_connect(&pair.active, &pair.passive);
		expect_working(&pair.active, &pair.passive);
	}
}

TEST(an_allowance_that_stays_used_up_means_tcp_and_one_warning)
{
	become_ordinary_user();
	set_setting("DAPL_SOFT_HANDSHAKE_MS", 1000);
	log_capture();

	int holder = use_up_allowance();

	connect_twice_over("tcp");
	close(holder);
	expect_logged_once("descriptors in flight");
}

static const struct {
	unsigned int refused_call;
	const char *setting, *link, *warning;
} fallbacks[] = {
	{ SYS_memfd_create, NULL, "tcp", "no shared memory: Operation not permitted" },
	{ SYS_process_vm_readv, NULL, "shm", "no direct copy: Operation not permitted" },
	{ 0, "DAPL_SOFT_SHM", "tcp", NULL },
	{ 0, "DAPL_SOFT_DIRECT", "shm", NULL },
};

TEST_EACH(a_fallback_warns_once_unless_a_setting_asked_for_it, COUNT_OF(fallbacks))
{
	log_capture();
	if (fallbacks[variant].setting)
		set_setting(fallbacks[variant].setting, 0);
	else
		refuse_call(fallbacks[variant].refused_call, EPERM);
	connect_twice_over(fallbacks[variant].link);
	expect_logged_once(fallbacks[variant].warning);
}

/* Each rank connects to all before it at once, and then accepts all after it. */
static _Noreturn void run_rank(const struct peer *test, unsigned int rank, unsigned int ranks)
{
	static struct endpoint endpoints[MOST_RANKS];
	DAT_CONN_QUAL qualifiers[MOST_RANKS];
	struct node *node = node_open();
	struct listener listener = listener_create(node);
	struct endpoint model = endpoint_prepare(node);
	const DAT_EP_ATTR attr = default_ep_attr(node);

	for (unsigned int i = 0; i + 1 < ranks; i++) {
		endpoints[i] = model;
		expect_ok(try_create_ep(&endpoints[i], &attr));
	}
	peer_tell(test, &listener.qualifier, sizeof(listener.qualifier));
	peer_hear(test, qualifiers, sizeof(qualifiers));
	for (unsigned int i = 0; i < rank; i++)
		expect_ok(try_connect(&endpoints[i], node_address(node), qualifiers[i], 0, NULL));
	for (unsigned int i = rank; i + 1 < ranks; i++)
		expect_ok(dat_cr_accept(expect_request(listener.evd), endpoints[i].ep, 0, NULL));
	for (unsigned int i = 0; i + 1 < ranks; i++)
		expect_event(model.connect_evd, DAT_CONNECTION_EVENT_ESTABLISHED);
	peer_barrier(test);
	for (unsigned int i = 0; i + 1 < ranks; i++)
		await(is_at_full_speed(&endpoints[i]));
	await(count_key_tables() == (int)ranks);
	peer_barrier(test);
	peer_finish(test);
	abort();
}

TEST(all_ranks_of_an_ordinary_user_get_shared_memory_and_direct_copies)
{
	const unsigned int ranks = short_or_long(32, MOST_RANKS);
	DAT_CONN_QUAL qualifiers[MOST_RANKS] = { 0 };
	struct peer peers[MOST_RANKS];

	become_ordinary_user();
	limit_descriptors(short_or_long(160, 1024));
	for (unsigned int rank = 0; rank < ranks; rank++) {
		if (peer_fork(&peers[rank]))
			run_rank(&peers[rank], rank, ranks);
		peer_hear(&peers[rank], &qualifiers[rank], sizeof(qualifiers[rank]));
	}
	for (unsigned int rank = 0; rank < ranks; rank++)
		peer_tell(&peers[rank], qualifiers, sizeof(qualifiers));
	for (int barrier = 0; barrier < 2; barrier++) {
		for (unsigned int rank = 0; rank < ranks; rank++)
			peer_await(&peers[rank]);
		for (unsigned int rank = 0; rank < ranks; rank++)
			peer_signal(&peers[rank]);
	}
	for (unsigned int rank = 0; rank < ranks; rank++)
		peer_finish(&peers[rank]);
}
