/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers whose keys do not match, and programs that use OpenSSL themselves. */
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/encryption/keys.h"
#include "test/wire/rig.h"

TEST_GROUP("encryption_peers", "");

static const struct {
	enum key active, passive;
	const char *active_says, *passive_says;
} mismatches[] = {
	{ KEY_A, KEY_B, "keys differ", "keys differ" },
	{ KEY_A, NO_KEY, "the peer has no cluster key", "this side has none" },
	{ NO_KEY, KEY_A, "this side has none", "the peer has no cluster key" },
};

TEST_EACH(both_sides_say_why_the_keys_do_not_match, COUNT_OF(mismatches))
{
	const char *active_says = mismatches[variant].active_says;
	const char *passive_says = mismatches[variant].passive_says;
	int lines_of_each = strcmp(active_says, passive_says) ? 1 : 2;
	struct endpoint stranger = endpoint_create(node_with_key(mismatches[variant].active));
	struct listener listener = listener_create(node_with_key(mismatches[variant].passive));
	struct pair pair = { endpoint_create(listener.node), endpoint_create(listener.node) };

	log_capture();
	expect_ok(try_connect(&stranger, node_address(listener.node), listener.qualifier, 0, NULL));
	expect_connection_event(&stranger, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
	await(log_count(passive_says) == lines_of_each && log_count(active_says) == lines_of_each);
	expect_equal(log_count("cannot connect to"), 1);
	expect_equal(log_count("refused a connection from 127.0.0.1"), 1);
	expect_equal(log_count("9bb80fa0"), 0);
	expect_no_event(listener.evd);
	accept_connection(request_connection(&pair.active, &listener), &pair.active, &pair.passive);
	expect_working(&pair.active, &pair.passive);
}

#ifdef HAVE_PRIVATE_OPENSSL
static const bool shares_openssl = false;
#else
static const bool shares_openssl = true;
#endif

/* OpenSSL takes another allocator only until it has first allocated. */
TEST(the_programs_openssl_is_not_initialised)
{
	CRYPTO_malloc_fn allocator;

	connect_within(node_with_key(shares_openssl ? NO_KEY : KEY_A));
	CRYPTO_get_mem_functions(&allocator, NULL, NULL);
	expect(allocator == CRYPTO_malloc);
	expect(CRYPTO_set_mem_functions(NULL, NULL, NULL));
}

TEST(an_error_of_the_program_in_openssl_is_not_taken_for_ours)
{
	struct pair pair = connect_within(node_with_key(KEY_A));

	ERR_raise(ERR_LIB_USER, 1);
	poll_steadily(pair.passive.recv_evd);
	expect_working(&pair.active, &pair.passive);
	expect_ok(dat_ep_disconnect(pair.active.ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect_equal(poll_event(pair.passive.connect_evd).event_number,
		     DAT_CONNECTION_EVENT_DISCONNECTED);
	expect_equal(ERR_GET_LIB(ERR_get_error()), ERR_LIB_USER);
}

static struct pair late_pair;

static void use_connection_late(void)
{
	struct endpoint endpoint = endpoint_create(late_pair.active.node);
	struct listener listener = listener_create(late_pair.active.node);

	expect_working(&late_pair.active, &late_pair.passive);
	expect_ok(try_connect(&endpoint, node_address(listener.node), listener.qualifier, 0, NULL));
	/* Once a shared OpenSSL has gone, a new connection can only fail. */
	if (!shares_openssl || OPENSSL_init_ssl(0, NULL))
		expect_request(listener.evd);
	else
		expect_connection_event(&endpoint, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
	expect_ok(dat_ep_disconnect(late_pair.active.ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect_connection_event(&late_pair.passive, DAT_CONNECTION_EVENT_DISCONNECTED);
	nodes_close_all();
	_exit(EXIT_SUCCESS);
}

/* If the program initialises OpenSSL first, OpenSSL cleans up before this exit handler runs. */
TEST_EACH(a_connection_works_in_the_last_exit_handler, 2)
{
	struct peer peer;

	if (peer_fork(&peer)) {
		log_capture();
		expect_equal(atexit(use_connection_late), 0);
		expect(!variant || OPENSSL_init_ssl(0, NULL));
		late_pair = connect_within(node_with_key(KEY_A));
		exit(EXIT_FAILURE);
	}
	peer_finish(&peer);
}

TEST(a_malformed_nat_address_is_refused)
{
	static const char *const entries[] = { "gateway",	  "192.0.2",   "192.0.2.1:",
					       "192.0.2.1:0",	  ":7000",     "192.0.2.1:65536",
					       "[192.0.2.1]:700", "[::1:7000", "192.0.2.1:7x" };
	DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
	int file = name_key(KEY_A);
	DAT_IA_HANDLE ia;
	char text[128];

	log_capture();
	for (int i = 0; i < COUNT_OF(entries); i++) {
		(void)snprintf(text, sizeof(text), "::1,[::1]:7000, 192.0.2.1,%s,::2", entries[i]);
		setenv("DAPL_NAT_ADDRESSES", text, 1);
		expect_result(dat_ia_open(test_ia_name(), 1, &evd, &ia), DAT_INVALID_PARAMETER);
		(void)snprintf(text, sizeof(text), "ADDRESSES: \"%s\" is not", entries[i]);
		expect_equal(log_count(text), 1);
	}
	forget_key(file);
}

TEST(a_key_of_another_user_is_refused)
{
	DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
	int file = name_key(KEY_A);
	bool is_given_away = !fchown(file, geteuid() + 1, (gid_t)-1);
	DAT_IA_HANDLE ia;

	require_that(is_given_away, "the right to change a file's owner");
	log_capture();
	expect_result(dat_ia_open(test_ia_name(), 1, &evd, &ia), DAT_PRIVILEGES_VIOLATION);
	expect_equal(log_count("it belongs to another user"), 1);
	forget_key(file);
}
