/* SPDX-License-Identifier: BSD-2-Clause */
/* Transfers of which each end copies half, with a peer that is willing, slow, idle or wrong. */
#include "test/wire/rig.h"

#include <sched.h>
#include <unistd.h>

#include "dapl/common/record.h"
#include "test/faults/system.h"

TEST_GROUP("offers", "");

#define PEER_KEY 1
#define SIZE MIB
#define HALF (SIZE / 2)
#define BODY (SIZE - SOFT_TAIL_SIZE)

static struct rig rig;
static struct shared keys;
static struct buffer local;
static uint8_t *peer_memory; /* at address 0 under PEER_KEY */
static struct shm_offer *peers_offer, *providers_offer;

/* The peer claims to poll, and to take offers. */
static void start(DAT_MEM_PRIV_FLAGS local_rights)
{
	struct shm_packet packet = shm_peer_packet(SHM_KEYS);

	setenv("DAPL_DBG_TYPE", "0", 1);
	rig = rig_connect(OVER_SHM);
	local = buffer_create_with(rig.node, SIZE, local_rights);
	peer_memory = memory_create(SIZE);
	keys = shared_create(sizeof(struct shm_key_table), true);

	struct shm_key *slot = &((struct shm_key_table *)keys.memory)->slots[PEER_KEY];
	struct shm_ia_page *page = rig.shm.page.memory;

	slot->rights = DAT_MEM_PRIV_ALL_FLAG;
	slot->length = SIZE;
	slot->memory = (uintptr_t)peer_memory;
	slot->heap_offset = SHM_NOT_IN_HEAP;
	slot->key = PEER_KEY;
	page->owner = (unsigned int)getpid();
	shm_peer_lane(&rig.shm, true)->is_polled = 1;
	shm_peer_end(&rig.shm, true)->takes_offers = 1;
	peers_offer = &shm_peer_end(&rig.shm, true)->offer;
	providers_offer = &shm_peer_end(&rig.shm, false)->offer;
	shm_peer_send(&rig.shm, &packet, sizeof(packet), keys.fd, -1);
	await(shm_peer_end(&rig.shm, false)->takes_offers);
}

static void finish(void)
{
	rig_close(&rig);
	shared_close(&keys);
}

/* Returns whether the provider has fulfilled it. */
static bool offer_at_once(struct shm_offer_terms terms)
{
	peers_offer->terms = terms;
	peers_offer->state = SHM_OFFERED;
	shm_peer_ring_doorbell(&rig.shm);
	await(peers_offer->state >= SHM_FULFILLED);
	return peers_offer->state == SHM_FULFILLED;
}

/* The same, while the application is waiting, and so has time to copy. */
static bool offer(struct shm_offer_terms terms)
{
	struct waiter waiter;
	bool is_fulfilled;

	waiter_start(&waiter, rig.endpoint.request_evd, 1);
	is_fulfilled = offer_at_once(terms);
	expect_ok(dat_evd_set_unwaitable(rig.endpoint.request_evd));
	expect_result(waiter_join(&waiter), DAT_INVALID_STATE);
	expect_ok(dat_evd_clear_unwaitable(rig.endpoint.request_evd));
	return is_fulfilled;
}

static struct shm_offer_terms second_half(enum shm_offer_kind kind)
{
	return (struct shm_offer_terms){ kind,
					 BODY - HALF,
					 { HALF, PEER_KEY },
					 { (uintptr_t)local.data + HALF, local.rmr_context } };
}

TEST(half_of_a_read_is_copied_and_its_tail_is_handed_over)
{
	start(EVERY_RIGHT);
	pattern_fill(local.data, SIZE, 0);
	expect(offer(second_half(SHM_COPY_TO_OFFERER)));
	expect_untouched(peer_memory, HALF);
	expect_pattern(peer_memory + HALF, BODY - HALF, HALF);
	expect_untouched(peer_memory + BODY, SOFT_TAIL_SIZE);
	expect_pattern(peers_offer->tail, SOFT_TAIL_SIZE, BODY);
	finish();
}

TEST(half_of_a_write_is_copied)
{
	start(EVERY_RIGHT);
	pattern_fill(peer_memory, SIZE, 0);
	expect(offer(second_half(SHM_COPY_FROM_OFFERER)));
	expect_untouched(local.data, HALF);
	expect_pattern(local.data + HALF, BODY - HALF, HALF);
	expect_untouched(local.data + BODY, SOFT_TAIL_SIZE);
	finish();
}

TEST(an_application_that_computes_keeps_its_core)
{
	start(EVERY_RIGHT);
	pattern_fill(peer_memory, SIZE, 0);
	expect(!offer_at_once(second_half(SHM_COPY_FROM_OFFERER)));
	expect_untouched(local.data, SIZE);
	finish();
}

enum flaw { WRONG_KEY, NO_RIGHT, PAST_THE_END, ENDLESS, WRONG_OWN_KEY, PAST_OWN_END, FLAWS };

TEST_EACH(a_flawed_offer_is_refused_and_touches_nothing, 2 * FLAWS)
{
	bool is_read = variant >= FLAWS;
	enum flaw flaw = variant % FLAWS;
	unsigned int right =
		is_read ? DAT_MEM_PRIV_REMOTE_READ_FLAG : DAT_MEM_PRIV_REMOTE_WRITE_FLAG;

	start(flaw == NO_RIGHT ? EVERY_RIGHT & ~right : EVERY_RIGHT);

	struct shm_offer_terms terms =
		second_half(is_read ? SHM_COPY_TO_OFFERER : SHM_COPY_FROM_OFFERER);

	pattern_fill(is_read ? local.data : peer_memory, SIZE, 0);
	terms.takers.key ^= flaw == WRONG_KEY;
	terms.takers.address += flaw == PAST_THE_END;
	terms.offerers.key += flaw == WRONG_OWN_KEY;
	terms.offerers.address += flaw == PAST_OWN_END ? SOFT_TAIL_SIZE + 1 : 0;
	if (flaw == ENDLESS)
		terms.length = UINT32_MAX;
	expect(!offer(terms));
	expect_untouched(is_read ? peer_memory : local.data, SIZE);
	rig_settle(&rig);
	finish();
}

/* The offerer may flush its work as soon as it hears of the disconnect. */
TEST(no_offer_is_taken_up_after_a_disconnect)
{
	set_setting("DAPL_DISCONNECT_TIMEOUT_MS", 3600 * 1000);
	start(EVERY_RIGHT);
	pattern_fill(local.data, SIZE, 0);
	expect_ok(dat_ep_disconnect(rig.endpoint.ep, DAT_CLOSE_GRACEFUL_FLAG));
	await(shm_peer_end(&rig.shm, false)->finished);
	expect(!offer(second_half(SHM_COPY_TO_OFFERER)));
	expect_untouched(peer_memory, SIZE);
	finish();
}

static bool ask_for_receive(void)
{
	return offer_at_once((struct shm_offer_terms){ .kind = SHM_FILL_RECEIVE, .length = SIZE });
}

/* The sender may stop copying anywhere, and send the rest. */
TEST_EACH(a_send_goes_on_from_where_its_direct_copy_ended, 3)
{
	const uint32_t copied = (uint32_t[]){ 0, HALF, BODY }[variant];

	start(EVERY_RIGHT);
	post_recv(&rig.endpoint, local_all(&local), 1);
	expect(ask_for_receive());
	expect_equal(peers_offer->terms.takers.address, (uintptr_t)local.data);
	expect_equal(peers_offer->terms.takers.key, local.rmr_context);
	expect(!ask_for_receive());
	pattern_fill(local.data, copied, 0);
	rig_put(&rig, patterned(SEND, 0, copied, SOFT_TAIL_SIZE, copied));
	expect_received(&rig.endpoint, 1, copied + SOFT_TAIL_SIZE);
	expect_pattern(local.data, copied + SOFT_TAIL_SIZE, 0);
	finish();
}

TEST(a_send_cannot_skip_more_than_it_announced)
{
	start(EVERY_RIGHT);
	post_recv(&rig.endpoint, local_all(&local), 1);
	expect(ask_for_receive());
	rig_put(&rig, patterned(SEND, 0, BODY + 1, 1, 0));
	expect_connection_event(&rig.endpoint, DAT_CONNECTION_EVENT_BROKEN);
	expect_completion(rig.endpoint.recv_evd, 1, DAT_DTO_ERR_FLUSHED);
	finish();
}

enum unfit { NO_RECEIVE, SHORT_RECEIVE, LOCAL_RIGHTS_ONLY, UNFIT_RECEIVES };

TEST_EACH(a_receive_that_is_unfit_for_a_direct_send_is_kept, UNFIT_RECEIVES)
{
	start(variant == LOCAL_RIGHTS_ONLY ? DAT_MEM_PRIV_LOCAL_WRITE_FLAG : EVERY_RIGHT);
	if (variant != NO_RECEIVE)
		post_recv(&rig.endpoint, local_part(&local, 0, SIZE - (variant == SHORT_RECEIVE)),
			  1);
	expect(!ask_for_receive());
	if (variant == NO_RECEIVE)
		post_recv(&rig.endpoint, local_all(&local), 1);
	rig_put(&rig, patterned(SEND, 0, 0, 64, 0));
	expect_received(&rig.endpoint, 1, 64);
	finish();
}

static const DAT_RMR_TRIPLET all_of_peer = { .segment_length = SIZE, .rmr_context = PEER_KEY };

/* Places what comes through the ring, up to the end of a message. */
static void take_rest_of_message(void)
{
	struct segment segment;

	do {
		segment = rig_get(&rig);
		expect(segment.offset + segment.length <= SIZE);
		memcpy(peer_memory + segment.offset, segment.payload, segment.length);
	} while (segment.more);
}

TEST(a_read_does_not_wait_for_a_peer_that_takes_no_offer)
{
	start(EVERY_RIGHT);
	pattern_fill(peer_memory, SIZE, 0);
	post_read(&rig.endpoint, local_all(&local), all_of_peer, 1);
	expect_done(&rig.endpoint, 1);
	expect_pattern(local.data, SIZE, 0);
	expect_equal(providers_offer->terms.kind, SHM_COPY_TO_OFFERER);
	expect_equal(providers_offer->state, SHM_NO_OFFER);
	finish();
}

enum answer { RECEIVE_IS_OPEN, REFUSED, UNKNOWN_KEY, ANSWERS };

TEST_EACH(a_long_send_arrives_whatever_the_answer, ANSWERS)
{
	start(EVERY_RIGHT);
	pattern_fill(local.data, SIZE, 0);
	post_send(&rig.endpoint, local_all(&local), 1);
	await(providers_offer->state == SHM_OFFERED);
	expect_equal(providers_offer->terms.length, SIZE);
	expect_no_event(rig.endpoint.request_evd);
	providers_offer->terms.takers =
		(struct shm_place){ 0, PEER_KEY + (variant == UNKNOWN_KEY) };
	providers_offer->state = variant == REFUSED ? SHM_REFUSED : SHM_FULFILLED;
	shm_peer_ring_doorbell(&rig.shm);
	if (variant == RECEIVE_IS_OPEN)
		await_pattern(peer_memory, HALF, 0);
	take_rest_of_message();
	expect_done(&rig.endpoint, 1);
	expect_pattern(peer_memory, SIZE, 0);
	finish();
}

TEST(a_long_send_that_awaits_its_answer_is_flushed_when_the_peer_dies)
{
	start(EVERY_RIGHT);
	rig_put(&rig, patterned(SEND, 0, 0, 64, 0));
	post_send(&rig.endpoint, local_all(&local), 1);
	await(providers_offer->state == SHM_OFFERED);
	finish();
	expect_connection_event(&rig.endpoint, DAT_CONNECTION_EVENT_BROKEN);
	expect_completion(rig.endpoint.request_evd, 1, DAT_DTO_ERR_FLUSHED);
}

static void *take_an_offer(void *unused)
{
	await(providers_offer->state == SHM_OFFERED &&
	      atomic_compare_exchange_strong(&providers_offer->state,
					     &(unsigned int){ SHM_OFFERED }, SHM_TAKEN));
	return unused;
}

/* Returns true if the read has had an offer taken, and false if it has finished alone. */
static bool read_is_taken_up(void)
{
	DAT_EVENT event;

	memset(local.data, GUARD_BYTE, SIZE);
	post_read(&rig.endpoint, local_all(&local), all_of_peer, 1);
	await(providers_offer->state == SHM_AWAITED ||
	      dat_evd_dequeue(rig.endpoint.request_evd, &event) == DAT_SUCCESS);
	return providers_offer->state == SHM_AWAITED;
}

TEST_EACH(a_read_ends_only_after_the_half_that_a_slow_peer_has_taken, 2)
{
	bool refuses = variant;
	pthread_t taker;
	cpu_set_t cpus;

	expect_equal(sched_getaffinity(0, sizeof(cpus), &cpus), 0);
	require_that(CPU_COUNT(&cpus) > 1, "a second processor");
	/* Otherwise a later read tries the ring, which this peer does not serve. */
	set_setting("DAPL_SOFT_SHM_WAY", DAPL_WAY_SHARED + 1);
	start(EVERY_RIGHT);
	pattern_fill(peer_memory, SIZE, 0);
	expect_equal(pthread_create(&taker, NULL, take_an_offer, NULL), 0);
	await(read_is_taken_up());
	expect_equal(pthread_join(taker, NULL), 0);
	expect_no_event(rig.endpoint.request_evd);
	expect_untouched(local.data + BODY, SOFT_TAIL_SIZE);

	const struct shm_offer_terms terms = providers_offer->terms;

	expect_equal(terms.offerers.address, (uintptr_t)local.data + terms.takers.address);
	expect_equal(terms.takers.address + terms.length, BODY);
	if (!refuses) {
		pattern_fill(local.data + terms.takers.address, terms.length,
			     (unsigned int)terms.takers.address);
		pattern_fill(providers_offer->tail, SOFT_TAIL_SIZE, BODY);
	}
	providers_offer->state = refuses ? SHM_REFUSED : SHM_FULFILLED;
	shm_peer_ring_doorbell(&rig.shm);
	expect_done(&rig.endpoint, 1);
	expect_pattern(local.data, SIZE, 0);
	finish();
}
