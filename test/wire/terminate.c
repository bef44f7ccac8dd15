/* SPDX-License-Identifier: BSD-2-Clause */
/* Each kind of bad segment draws the Terminate of RFC 5040 section 4.8, and ends nothing else. */
#include "test/wire/rig.h"

TEST_GROUP("terminate", "wire");

#define REGION_SIZE 64
#define RECV_SIZE 16

/* The header control bits, and where the parts of a Terminate begin. */
enum { HAS_LENGTH = 0x80, HAS_HEADER = 0x40, HAS_READ_REQUEST = 0x20 };
enum { CONTENTS = 2, LENGTH = 4, HEADER = 6 };

enum region { OPEN, READ_ONLY, WRITE_ONLY, OTHER_ZONE, FREED, REGIONS };

/* A connection to break, memory that must stay untouched, and a connection that must live on. */
struct scene {
	struct rig rig;
	struct buffer regions[REGIONS];
	struct pair bystanders;
};

static struct scene scene_create(enum link link)
{
	if (link == OVER_TCP)
		setenv("DAPL_SOFT_SHM", "0", 1);

	struct scene scene = { .rig = rig_connect(link) };
	struct node *node = scene.rig.node;

	scene.regions[OPEN] = buffer_create_with(node, REGION_SIZE, EVERY_RIGHT);
	scene.regions[READ_ONLY] = buffer_create_with(node, REGION_SIZE, DAT_MEM_PRIV_READ_FLAG);
	scene.regions[WRITE_ONLY] = buffer_create_with(node, REGION_SIZE, DAT_MEM_PRIV_WRITE_FLAG);
	scene.regions[OTHER_ZONE] = buffer_register(
		node, pz_create(node), memory_create(REGION_SIZE), REGION_SIZE, EVERY_RIGHT);
	scene.regions[FREED] = buffer_create_with(node, REGION_SIZE, EVERY_RIGHT);
	expect_ok(dat_lmr_free(scene.regions[FREED].lmr));
	scene.bystanders = (struct pair){ endpoint_create(node), endpoint_create(node) };
	endpoints_connect(&scene.bystanders.active, &scene.bystanders.passive);
	log_capture();
	return scene;
}

static struct segment expect_broken_alone(struct scene *scene, unsigned int error)
{
	struct segment terminate = rig_expect_terminate(&scene->rig, error);

	expect_connection_event(&scene->rig.endpoint, DAT_CONNECTION_EVENT_BROKEN);
	expect_equal(log_count("\n"), 1);
	for (int i = 0; i < REGIONS; i++)
		expect_untouched(scene->regions[i].data, REGION_SIZE);
	expect_working(&scene->bystanders.active, &scene->bystanders.passive);
	return terminate;
}

static const struct fault {
	unsigned int error, opcode;
	enum region region;
	int offset;
	uint32_t length;
	struct damage damage; /* to the DDP segment, so only over TCP */
} faults[] = {
	{ 0x1100, WRITE, FREED, 0, 8, { 0 } },
	{ 0x1101, WRITE, OPEN, REGION_SIZE - 7, 8, { 0 } },
	{ 0x1101, WRITE, OPEN, -1, 8, { 0 } },
	{ 0x1102, WRITE, OTHER_ZONE, 0, 8, { 0 } },
	{ 0x0102, WRITE, READ_ONLY, 0, 8, { 0 } },
	{ 0x0100, READ_REQUEST, FREED, 0, 8, { 0 } },
	{ 0x0101, READ_REQUEST, OPEN, 1, REGION_SIZE, { 0 } },
	{ 0x0101, READ_REQUEST, OPEN, 8, UINT32_MAX, { 0 } },
	{ 0x0102, READ_REQUEST, WRITE_ONLY, 0, 8, { 0 } },
	{ 0x0103, READ_REQUEST, OTHER_ZONE, 0, 8, { 0 } },
	{ 0x0100, ATOMIC_REQUEST, FREED, 0, 8, { 0 } },
	{ 0x0101, ATOMIC_REQUEST, OPEN, REGION_SIZE, 8, { 0 } },
	{ 0x0102, ATOMIC_REQUEST, WRITE_ONLY, 0, 8, { 0 } },
	{ 0x0207, ATOMIC_REQUEST, OPEN, 4, 8, { 0 } },
	{ 0x1205, SEND, OPEN, 0, RECV_SIZE + 1, { 0 } },
	{ 0x1204, SEND, OPEN, 1, 8, { 0 } },
	{ 0x0109, SEND_INVALIDATE, OPEN, 0, 8, { 0 } },
	{ 0x0207, IMMEDIATE, OPEN, 0, 7, { 0 } },
	{ 0x0206, READ_RESPONSE, OPEN, 0, 8, { 0 } },
	{ 0x0206, ATOMIC_RESPONSE, OPEN, 0, ATOMIC_RESPONSE_SIZE, { 0 } },
	{ 0x0206, 12, OPEN, 0, 8, { 0 } },
#define FAULTS_OF_ANY_LINK 21
	{ 0x1104, WRITE, OPEN, 0, 8, { DDP_CONTROL, 0x03 } },
	{ 0x1206, SEND, OPEN, 0, 8, { DDP_CONTROL, 0x01 } },
	{ 0x0205, SEND, OPEN, 0, 8, { RDMAP_CONTROL, 0xc0 } },
	{ 0x0206, SEND, OPEN, 0, 8, { DDP_CONTROL, 0x80 } },
	{ 0x0206, WRITE, OPEN, 0, 8, { DDP_CONTROL, 0x80 } },
	{ 0x1201, SEND, OPEN, 0, 8, { QUEUE_END, 4 } },
	{ 0x1201, READ_REQUEST, OPEN, 0, 8, { QUEUE_END, 1 } },
	{ 0x1203, SEND, OPEN, 0, 8, { SEQUENCE_END, 1 } },
	{ 0x1203, READ_REQUEST, OPEN, 0, 8, { SEQUENCE_END, 3 } },
	{ 0x1204, READ_REQUEST, OPEN, 0, 8, { OFFSET_END, 4 } },
	{ 0x0206, ATOMIC_REQUEST, OPEN, 0, 8, { OFFSET_END + 4, 1 } },
};

static struct segment segment_with(const struct scene *scene, const struct fault *fault)
{
	DAT_RMR_TRIPLET remote = remote_part(&scene->regions[fault->region],
					     (size_t)(ptrdiff_t)fault->offset, fault->length);
	bool tagged = fault->opcode == WRITE || fault->opcode == READ_RESPONSE;

	if (fault->opcode == READ_REQUEST)
		return read_request(1, remote);
	if (fault->opcode == ATOMIC_REQUEST)
		return atomic_request(1, remote, (struct atomic_operation){ .operand = 1 });
	return patterned(
		fault->opcode, tagged || fault->opcode == SEND_INVALIDATE ? remote.rmr_context : 0,
		tagged ? remote.virtual_address : (uint64_t)fault->offset, fault->length, 0);
}

static void post_small_recv(const struct scene *scene)
{
	post_recv(&scene->rig.endpoint, local_part(&scene->regions[OPEN], 0, RECV_SIZE), 1);
}

static void expect_recv_to_fail(const struct scene *scene)
{
	expect(next_completion(scene->rig.endpoint.recv_evd, 1).status != DAT_DTO_SUCCESS);
}

TEST_EACH(a_bad_segment_is_quoted_back, COUNT_OF(faults))
{
	const struct fault *fault = &faults[variant];
	struct scene scene = scene_create(OVER_TCP);
	bool read_is_quoted = fault->opcode == READ_REQUEST && !fault->damage.bits;
	static uint8_t fpdu[FPDU_MAX];
	size_t size = encode_fpdu(&scene.rig.tcp, segment_with(&scene, fault), fault->damage, fpdu);
	size_t quoted = ddp_header_length(fpdu + 2) + (read_is_quoted ? READ_REQUEST_SIZE : 0);

	post_small_recv(&scene);
	iwarp_put_bytes(&scene.rig.tcp, fpdu, size);

	struct segment terminate = expect_broken_alone(&scene, fault->error);

	expect_equal(terminate.payload[CONTENTS],
		     HAS_LENGTH | HAS_HEADER | (read_is_quoted ? HAS_READ_REQUEST : 0));
	expect_equal(terminate.length, HEADER + quoted);
	expect_equal(memcmp(terminate.payload + LENGTH, fpdu, 2 + quoted), 0);
	expect_recv_to_fail(&scene);
}

TEST_EACH(a_bad_record_is_refused_alike, FAULTS_OF_ANY_LINK)
{
	struct scene scene = scene_create(OVER_SHM);

	post_small_recv(&scene);
	rig_put(&scene.rig, segment_with(&scene, &faults[variant]));
	expect_broken_alone(&scene, faults[variant].error);
	expect_recv_to_fail(&scene);
}

TEST(a_record_longer_than_any_chunk)
{
	struct scene scene = scene_create(OVER_SHM);

	rig_put(&scene.rig, patterned(SEND, 0, 0, SHM_CHUNK_SIZE + 1, 0));
	expect_broken_alone(&scene, 0x1000);
}

TEST(a_bad_crc_places_nothing)
{
	struct scene scene = scene_create(OVER_TCP);
	const struct fault sound = { .opcode = WRITE, .length = 8 };
	static uint8_t fpdu[FPDU_MAX];
	size_t size = encode_fpdu(&scene.rig.tcp, segment_with(&scene, &sound), NO_DAMAGE, fpdu);

	fpdu[size - 5] ^= 1;
	iwarp_put_bytes(&scene.rig.tcp, fpdu, size);
	expect_equal(expect_broken_alone(&scene, 0x2002).length, LENGTH);
}

TEST_EACH(a_segment_shorter_than_its_header, 3)
{
	const size_t sizes[] = { 0, 2, 17 };
	struct scene scene = scene_create(OVER_TCP);
	uint8_t fpdu[32] = { 0, 0, 0x41, 0x43 };

	iwarp_put_bytes(&scene.rig.tcp, fpdu, wrap_ulpdu(&scene.rig.tcp, fpdu, sizes[variant]));
	expect_equal(expect_broken_alone(&scene, 0x1000).length, LENGTH);
}

TEST(a_quoted_length_is_the_true_one)
{
	struct scene scene = scene_create(OVER_TCP);
	struct segment first = patterned(WRITE, scene.regions[FREED].rmr_context, 0, 100, 0);

	first.more = true;
	rig_put(&scene.rig, first);

	const uint8_t *terminate = expect_broken_alone(&scene, 0x1100).payload;

	expect(terminate[CONTENTS] & HAS_HEADER);
	expect(!(terminate[CONTENTS] & HAS_LENGTH) || get_number(terminate + LENGTH, 2) == 114);
}

TEST(a_local_fault_quotes_nothing)
{
	struct scene scene = scene_create(OVER_TCP);

	post_small_recv(&scene);
	expect_ok(dat_lmr_free(scene.regions[OPEN].lmr));
	rig_put(&scene.rig, patterned(SEND, 0, 0, 8, 0));
	expect_equal(expect_broken_alone(&scene, 0x0000).length, LENGTH);
	expect_completion(scene.rig.endpoint.recv_evd, 1, DAT_DTO_ERR_LOCAL_PROTECTION);
}

static const struct {
	unsigned int error, opcode;
	uint32_t id_error, offset, length;
} bad_responses[] = {
	{ 0x1100, READ_RESPONSE, 1, 0, 8 }, { 0x1101, READ_RESPONSE, 0, 1, 7 },
	{ 0x1101, READ_RESPONSE, 0, 0, 9 }, { 0x1101, READ_RESPONSE, 0, 0, 7 },
	{ 0x1101, READ_RESPONSE, 0, 0, 0 }, { 0x0206, ATOMIC_RESPONSE, 0, 0, ATOMIC_RESPONSE_SIZE },
};

TEST_EACH(a_response_must_fit_its_request, COUNT_OF(bad_responses) * LINKS)
{
	struct scene scene = scene_create(variant % LINKS);
	int row = variant / LINKS;

	post_read(&scene.rig.endpoint, local_part(&scene.regions[OPEN], 0, 8),
		  (DAT_RMR_TRIPLET){ 0, 8, 1 }, 1);

	uint32_t id = (uint32_t)get_number(rig_get(&scene.rig).payload, 4);

	rig_put(&scene.rig, patterned(bad_responses[row].opcode, id + bad_responses[row].id_error,
				      bad_responses[row].offset, bad_responses[row].length, 0));
	expect_broken_alone(&scene, bad_responses[row].error);
	expect_completion(scene.rig.endpoint.request_evd, 1, DAT_DTO_ERR_BAD_RESPONSE);
}

/* The peer takes no response, so none of them is finished. */
TEST(more_reads_than_agreed)
{
	struct scene scene = scene_create(OVER_SHM);
	struct buffer source = buffer_create(scene.rig.node, MIB);

	for (uint32_t i = 0; i <= DAPL_MAX_READS; i++)
		rig_put(&scene.rig, read_request(i, remote_all(&source)));
	expect_broken_alone(&scene, 0x1202);
}

TEST(earlier_responses_go_before_the_terminate)
{
	struct scene scene = scene_create(OVER_TCP);
	static uint8_t fpdus[2 * FPDU_MAX];
	size_t size = 0;

	for (int i = 0; i < 2; i++)
		size += encode_fpdu(&scene.rig.tcp,
				    read_request(7, remote_all(&scene.regions[i ? FREED : OPEN])),
				    NO_DAMAGE, fpdus + size);
	iwarp_put_bytes(&scene.rig.tcp, fpdus, size);
	expect_equal(rig_get(&scene.rig).length, REGION_SIZE);
	expect_broken_alone(&scene, 0x0100);
}

TEST(a_read_whose_source_is_freed_says_how_far_it_got)
{
	struct rig rig = rig_connect(OVER_TCP);
	struct buffer source = buffer_create(rig.node, 32 * MIB);
	struct segment segment;
	size_t received = 0;

	log_capture();
	rig_put(&rig, read_request(7, remote_all(&source)));
	expect(becomes_readable(rig.tcp.fd, patience()));
	expect_ok(dat_lmr_free(source.lmr));
	memset(source.data, 0, source.size);
	while ((segment = rig_get(&rig)).opcode == READ_RESPONSE) {
		expect_untouched(segment.payload, segment.length);
		received += segment.length;
	}

	const uint8_t *request = segment.payload + HEADER + 18;

	expect_equal(segment.opcode, TERMINATE);
	expect_equal(get_number(segment.payload, 2), 0x0100);
	expect(segment.payload[CONTENTS] & HAS_READ_REQUEST);
	expect_equal(get_number(request, 4), 7);
	expect_equal(get_number(request + 4, 8), received);
	expect_equal(get_number(request + 12, 4), source.size - received);
	expect_equal(get_number(request + 16, 4), source.rmr_context);
	expect_equal(get_number(request + 20, 8), (uintptr_t)source.data + received);
	iwarp_expect_end(&rig.tcp);
}

TEST(a_terminate_fails_the_read_that_it_names_and_is_not_answered)
{
	const uint8_t refusal[HEADER + 18] = { 0x01, 0x02, HAS_HEADER, [HEADER] = 0x41, 0x41 };
	struct rig rig = rig_connect(OVER_TCP);

	log_capture();
	for (uint64_t i = 0; i < 2; i++) {
		post_read(&rig.endpoint, NO_DATA, (DAT_RMR_TRIPLET){ 0 }, i);
		expect_equal(rig_get(&rig).opcode, READ_REQUEST);
	}
	rig_put(&rig, (struct segment){ TERMINATE, .payload = refusal, .length = sizeof(refusal) });
	expect_completion(rig.endpoint.request_evd, 0, DAT_DTO_ERR_REMOTE_ACCESS);
	expect_completion(rig.endpoint.request_evd, 1, DAT_DTO_ERR_FLUSHED);
	expect_connection_event(&rig.endpoint, DAT_CONNECTION_EVENT_BROKEN);
	iwarp_expect_end(&rig.tcp);
	expect_equal(log_count("does not grant that access"), 1);
}

TEST(a_stream_that_ends_inside_an_fpdu_is_broken)
{
	struct rig rig = rig_connect(OVER_TCP);

	log_capture();
	iwarp_put_bytes(&rig.tcp, "\x00\x20\x41", 3);
	shutdown(rig.tcp.fd, SHUT_WR);
	expect_connection_event(&rig.endpoint, DAT_CONNECTION_EVENT_BROKEN);
	iwarp_expect_end(&rig.tcp);
}

TEST(a_peer_cannot_fill_the_log)
{
	enum { PER_MINUTE = 100, ATTEMPTS = 3 * PER_MINUTE };
	struct rig rig = rig_create(OVER_TCP);
	uint64_t first_minute = now_us() / 60000000;

	log_capture();
	for (int i = 0; i < ATTEMPTS; i++) {
		struct iwarp_peer peer = iwarp_dial(&rig.listener);

		iwarp_put_bytes(&peer, "GET /\r\n", 7);
		iwarp_expect_end(&peer);
	}
	expect(log_count("\n") <= (int)(now_us() / 60000000 - first_minute + 1) * (PER_MINUTE + 1));
	expect(log_count("are left out") > 0);
}
