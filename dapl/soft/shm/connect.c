/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The Unix socket of a shared-memory connection: its handshake, its doorbell and its end.
 *
 * The control thread serves the socket during the handshake, and the progress thread afterwards.
 */
#include <unistd.h>

#include "dapl/soft/shm/way.h"
#include "dapl/util/socket.h"

#define PACKETS_PER_TURN 16

/* A packet, and the descriptors that came with it. */
struct received {
	struct shm_packet packet;
	int fds[SHM_MAX_FDS];
	bool truncated; /* the kernel had no room for some of them */
};

static int open_socket(const union dapl_address *address, enum dapl_name_use use, int *fd)
{
	return dapl_socket_open_abstract(fd, use, "dapl/%s", DAPL_ADDRESS_TEXT(address));
}

static int bind_socket(struct soft_acceptor *acceptor, union dapl_address *address)
{
	int error = open_socket(address, DAPL_BIND, &acceptor->base.sockets[SOFT_LOCAL].watch.fd);

	if (error)
		shm_warn_of(SHM_NO_SHARED_MEMORY, dapl_errno_text(error));
	return error;
}

static bool peer_has_left(int error)
{
	return error == ECONNRESET || error == EPIPE;
}

static const char *describe(int error)
{
	if (error == ECONNREFUSED)
		return "the peer offers none in this network namespace";
	if (error == EACCES)
		return "the peer is another user, or one that cannot be told from others";
	if (error == ETOOMANYREFS)
		return "this user has more descriptors in flight than ulimit -n allows";
	return peer_has_left(error) ? "the peer declined" : dapl_errno_text(error);
}

/* A peer that offers none is usually on another host. One that declines gives its own warning. */
static void warn_of_failure(enum shm_loss loss, int error)
{
	if (error && error != ECONNREFUSED && !peer_has_left(error))
		shm_warn_of(loss, describe(error));
}

/* The connect is turning to the network. */
static const char *explain(int dial_error)
{
	warn_of_failure(SHM_NO_SHARED_MEMORY, dial_error);
	return describe(dial_error);
}

static bool has_listener(const union dapl_address *address)
{
	int fd, error = open_socket(address, DAPL_CONNECT, &fd);

	dapl_close_fd(&fd);
	return !error || error == EAGAIN;
}

static int send_packet(const struct shm_conn *shm, enum shm_step step, const int *fds,
		       size_t fd_count, const void *private_data, size_t size)
{
	const struct shm_host *host = shm->host;
	struct shm_packet packet;

	memset(&packet, 0, sizeof(packet));
	packet.magic = SHM_MAGIC;
	packet.step = step;
	packet.doorbell = shm->doorbell;
	packet.pid = getpid();
	packet.datagram = shm->stream.conn->dat && shm->stream.conn->dat->datagram;
	packet.nonce = host->nonce;
	packet.nonce_address = (uintptr_t)&host->nonce;
	packet.address = host->engine->ia->address;
	packet.private_data_size = (uint32_t)size;
	if (size)
		memcpy(packet.private_data, private_data, size);
	return dapl_send_with_fds(shm->socket.fd, &packet, sizeof(packet), fds, fd_count);
}

/* A descriptor that is missing was dropped by the kernel for lack of room. */
static int map_from_peer(int fd, size_t size, void **memory)
{
	if (fd < 0)
		return EMFILE;
	if (!dapl_memfd_is_sound(fd, size))
		return EPROTO;
	*memory = dapl_map_shared(fd, 0, size, true);
	return *memory ? 0 : ENOMEM;
}

static void use_channel(struct shm_conn *shm, struct shm_channel *channel, bool active)
{
	int me = !active, peer = active;

	shm->channel = channel;
	shm->mine = &channel->ends[me];
	shm->theirs = &channel->ends[peer];
	shm->out_ring = channel->rings[me];
	shm->in_ring = channel->rings[peer];
	shm->out_bulk = channel->bulk[me];
	shm->in_bulk = channel->bulk[peer];
}

static int meet_peer(struct shm_conn *shm, const struct received *received)
{
	const struct shm_packet *packet = &received->packet;
	void *page = NULL;
	int error = map_from_peer(received->fds[0], sizeof(*shm->peer), &page);

	shm_hold_owner_futex(shm->host);
	shm->peer = page;
	shm->peer_doorbell = packet->doorbell % SHM_DOORBELLS;
	shm->peer_nonce = packet->nonce;
	shm->peer_nonce_address = packet->nonce_address;
	if (shm->peer_pid != packet->pid)
		shm->peer_pid = 0;
	return error;
}

/* Sends the stage's packet with descriptors. Returns 0 or an errno value. */
static int send_descriptors(const struct shm_conn *shm)
{
	const struct dapl_conn *dat = shm->stream.conn->dat;
	const int fds[] = { shm->host->page_fd, shm->channel_fd };

	if (shm->stage == SHM_AWAIT_REQUEST)
		return send_packet(shm, SHM_GREETING, fds, 1, NULL, 0);
	if (shm->stage == SHM_AWAIT_ANSWER)
		return send_packet(shm, SHM_REQUEST, fds, ARRAY_SIZE(fds), dat->private_data,
				   dat->private_data_size);
	return send_packet(shm, SHM_KEYS, shm->key_fds, shm->key_fd_count, NULL, 0);
}

/* Takes the result of send_descriptors, and returns the error that ends the handshake, or 0. */
static int judge_sending(struct shm_conn *shm, int error)
{
	if (shm->stage == SHM_AWAIT_ANSWER) {
		dapl_close_fd(&shm->channel_fd);
		return error == EPIPE ? SOFT_DROPPED : error;
	}
	if (shm->stage == SHM_AWAIT_REQUEST) {
		warn_of_failure(SHM_NO_SHARED_MEMORY, error);
		return error;
	}
	warn_of_failure(SHM_NO_DIRECT_COPY, error);
	if (error)
		send_packet(shm, SHM_KEYS, NULL, 0, NULL, 0);
	return 0;
}

static struct dapl_reactor *reactor_of(const struct shm_conn *shm)
{
	return shm->stage == SHM_RUNNING ? &shm_ia_of(shm)->progress : &shm_ia_of(shm)->reactor;
}

static void break_off(struct shm_conn *shm, int error)
{
	struct soft_conn *conn = shm->stream.conn;

	if (shm->stage != SHM_RUNNING) {
		soft_handshake_failed(conn, error);
		return;
	}
	soft_conn_lock(conn);
	dapl_watch_suspend(reactor_of(shm), &shm->socket);
	shm->hung_up = true;
	if (rdmap_is_open(&shm->stream)) {
		rdmap_peer_leaves(&shm->stream);
		rdmap_service(&shm->stream, true);
	}
	soft_conn_unlock(conn);
}

/* False if there is an error, and then the wire may be gone. */
static bool go_on_unless(struct shm_conn *shm, int error)
{
	if (error)
		break_off(shm, error);
	return !error;
}

/* Half of what a listener allows a handshake, so that the cause is known when one fails. */
static bool is_hopeless(const struct shm_host *host)
{
	return dapl_now_ns() - host->last_resend_ns >
	       dapl_setting_ns(host->engine->ia, DAPL_SET_SOFT_HANDSHAKE_MS) / 2;
}

static void note_success(struct shm_host *host)
{
	host->last_resend_ns = dapl_now_ns();
	host->resend_backoff = (struct dapl_retry){ 0 };
}

static void on_resend_timer(struct dapl_timer *timer)
{
	struct shm_host *host = container_of(timer, struct shm_host, resend_timer);
	struct dapl_ia *ia = host->engine->ia;

	dapl_ia_unlock(ia);
	while (!dapl_list_empty(&host->resends)) {
		struct shm_conn *oldest =
			container_of(host->resends.next, struct shm_conn, resend_link);
		int error = send_descriptors(oldest);

		if (error == ETOOMANYREFS && !is_hopeless(host)) {
			dapl_timer_start(&ia->reactor, timer,
					 dapl_retry_pause_ns(&host->resend_backoff));
			break;
		}
		if (!error)
			note_success(host);
		dapl_list_remove(&oldest->resend_link);
		go_on_unless(oldest, judge_sending(oldest, error));
	}
	dapl_ia_lock(ia);
}

/*
 * All processes of a user share one allowance of descriptors in flight, which the ranks of a job
 * use up when they connect at once. It returns as the receivers read, so a packet that draws
 * ETOOMANYREFS is sent again later. One timer serves all those of an IA, so that retries stay few.
 */
static int offer_descriptors(struct shm_conn *shm)
{
	struct shm_host *host = shm->host;
	int error = send_descriptors(shm);

	if (error != ETOOMANYREFS)
		return judge_sending(shm, error);
	if (dapl_list_empty(&host->resends)) {
		note_success(host);
		host->resend_timer.expired = on_resend_timer;
		dapl_timer_start(&host->engine->ia->reactor, &host->resend_timer,
				 dapl_retry_pause_ns(&host->resend_backoff));
	}
	dapl_list_append(&host->resends, &shm->resend_link);
	return 0;
}

static int send_request(struct shm_conn *shm)
{
	struct shm_channel *channel =
		dapl_map_new_memfd("dapl-rings", sizeof(*channel), &shm->channel_fd);

	shm->stage = SHM_AWAIT_ANSWER;
	if (!channel)
		return errno;
	use_channel(shm, channel, true);
	shm_announce_lane(shm);
	return offer_descriptors(shm);
}

/* Keys are shared only where a copy under them could be revoked again. */
static void prepare_keys(struct shm_conn *shm)
{
	const struct dapl_conn *dat = shm->stream.conn->dat;

	if (!dat->object.ia->settings[DAPL_SET_SOFT_DIRECT] || !shm->peer_pid || dat->datagram)
		return;
	/* Valgrind does not see a peer's copy, and would take its bytes for uninitialised. */
	if (shm->host->is_under_memcheck)
		return;
	if (!shm->host->can_revoke) {
		shm_warn_of(SHM_NO_DIRECT_COPY, "/proc is missing, or is another pid namespace's");
		return;
	}
	shm_grant(shm);
	shm->key_fd_count = shm_zone_share(dat->ep->pz, shm->key_fds);
	if (!shm->key_fd_count)
		shm_warn_of(SHM_NO_DIRECT_COPY, dapl_errno_text(errno));
}

/* From here on the control thread must not read the socket. */
static void run(struct shm_conn *shm, const void *private_data, size_t size)
{
	struct soft_conn *conn = shm->stream.conn;
	int error;

	dapl_watch_remove(reactor_of(shm), &shm->socket);
	shm->peer_lane = &shm->peer->lanes[shm->theirs->lane % SHM_LANES];
	soft_conn_lock(conn);
	shm->stage = SHM_RUNNING;
	rdmap_open(&shm->stream, DAPL_MAX_READS, private_data, size);
	if (!shm->stream.datagram)
		rdmap_enable_status(&shm->stream);
	shm_poller_add(shm);
	error = dapl_watch_set(reactor_of(shm), &shm->socket, EPOLLIN);
	if (error) {
		dapl_log(DAPL_LOG_ERROR, "cannot watch the connection with %s: %s",
			 DAPL_ADDRESS_TEXT(&conn->dat->peer), dapl_errno_text(error));
		rdmap_end(&shm->stream, DAT_CONNECTION_EVENT_BROKEN);
	}
	soft_conn_unlock(conn);
}

/* Each of these returns false if the wire is gone, or this thread no longer watches it. */

static bool on_request(struct shm_conn *shm, const struct received *received)
{
	const struct shm_packet *packet = &received->packet;
	struct dapl_conn_request request = { .datagram = packet->datagram,
					     .private_data = packet->private_data,
					     .private_data_size = packet->private_data_size };
	void *channel = NULL;
	int error = dapl_address_copy(&request.peer, &packet->address.any)
			    ? meet_peer(shm, received)
			    : EPROTO;

	if (!error)
		error = map_from_peer(received->fds[1], sizeof(*shm->channel), &channel);
	if (error != EPROTO)
		warn_of_failure(SHM_NO_SHARED_MEMORY, error);
	if (!go_on_unless(shm, error))
		return false;
	use_channel(shm, channel, false);
	shm->stage = SHM_AWAIT_CONSUMER;
	return soft_request_arrived(shm->stream.conn, &request);
}

/* The connection does not wait for them: until they arrive, the peer uses the rings. */
static void offer_keys(struct shm_conn *shm)
{
	shm->stage = SHM_OPENING;
	offer_descriptors(shm);
}

/* Whether the greeting or the request has yet to be sent. */
static bool is_unheard(const struct shm_conn *shm)
{
	return shm->stage != SHM_RUNNING && !dapl_list_empty(&shm->resend_link);
}

static bool on_packet(struct shm_conn *shm, const struct received *received)
{
	const struct shm_packet *packet = &received->packet;
	int error;

	/* A peer cannot answer a packet that it has not had. */
	if (is_unheard(shm) || packet->magic != SHM_MAGIC ||
	    packet->private_data_size > sizeof(packet->private_data))
		return go_on_unless(shm, EPROTO);
	if (shm->stage == SHM_AWAIT_GREETING && packet->step == SHM_GREETING) {
		error = meet_peer(shm, received);
		return go_on_unless(shm, error ? error : send_request(shm));
	}
	if (shm->stage == SHM_AWAIT_REQUEST && packet->step == SHM_REQUEST)
		return on_request(shm, received);
	if (shm->stage == SHM_AWAIT_ANSWER && packet->step == SHM_REJECT) {
		soft_dial_rejected(shm->stream.conn, packet->private_data,
				   packet->private_data_size);
		return false;
	}
	if (shm->stage == SHM_AWAIT_ANSWER && packet->step == SHM_ACCEPT) {
		soft_dial_finish(shm->stream.conn);
		if (!shm->stream.conn->dat->datagram) {
			shm_take_keys(shm, received->fds[0], received->fds[1], received->truncated);
			prepare_keys(shm);
			offer_keys(shm);
		}
		run(shm, packet->private_data, packet->private_data_size);
		return false;
	}
	if (shm->stage == SHM_RUNNING && packet->step == SHM_KEYS) {
		shm_take_keys(shm, received->fds[0], received->fds[1], received->truncated);
		return true;
	}
	return go_on_unless(shm, EPROTO);
}

/* False if there is no more to read, or the wire is gone. */
static bool read_socket(struct shm_conn *shm)
{
	struct received received;
	ssize_t size =
		dapl_receive_with_fds(shm->socket.fd, &received.packet, sizeof(received.packet), 0,
				      received.fds, SHM_MAX_FDS, &received.truncated);
	bool more = false;

	/*
	 * A reset only says that the peer left some of ours unread. Its own packets still follow.
	 */
	if (size < 0)
		return errno == ECONNRESET || (errno != EAGAIN && go_on_unless(shm, errno));
	if (size == 1 && shm->stage == SHM_RUNNING) {
		soft_conn_lock(shm->stream.conn);
		shm_answer_doorbell(shm);
		soft_conn_unlock(shm->stream.conn);
	} else if (size == sizeof(received.packet)) {
		more = on_packet(shm, &received);
	} else {
		break_off(shm, size ? EPROTO : is_unheard(shm) ? SOFT_DROPPED : ECONNRESET);
	}
	for (size_t i = 0; i < SHM_MAX_FDS; i++)
		dapl_close_fd(&received.fds[i]);
	return more;
}

static void on_socket(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	for (int i = 0;
	     i < PACKETS_PER_TURN && read_socket(container_of(watch, struct shm_conn, socket)); i++)
		;
}

static const struct rdmap_carrier carrier = {
	.put = shm_put,
	.flush = shm_flush,
	.receive = shm_receive,
	.shutdown = shm_shutdown,
	.await_status = shm_await_status,
	.peer_is_there = shm_peer_is_there,
	.free_address = shm_free_address,
	.close = shm_close,
	.copy_directly = shm_copy_directly,
	.seal = shm_seal_stream,
};

/* Takes over the socket. */
static int make_wire(struct soft_conn *conn, int fd, enum shm_stage stage)
{
	struct shm_host *host = soft_host_of(conn->engine, &shm_link);
	struct shm_conn *shm = dapl_allocate_apart(sizeof(*shm));
	uint32_t way = conn->engine->ia->settings[DAPL_SET_SOFT_SHM_WAY];
	int error;

	if (!shm) {
		dapl_close_fd(&fd);
		return ENOMEM;
	}
	*shm = (struct shm_conn){ .host = host,
				  .stage = stage,
				  .doorbell = host->next_doorbell++ % SHM_DOORBELLS,
				  .channel_fd = -1,
				  .socket = { .ready = on_socket, .fd = fd } };
	shm->forced_way = way ? (enum dapl_way)(way - 1) : DAPL_WAY_COUNT;
	shm->longest_in_cells = shm->forced_way == DAPL_WAY_BULK ? 0 : SHM_INLINE_MAX;
	dapl_list_init(&shm->resend_link);
	dapl_list_init(&shm->hot_link);
	dapl_list_init(&shm->bulky_link);
	error = rdmap_init(&shm->stream, conn, &carrier)
			? dapl_check_same_user(shm->socket.fd, &shm->peer_pid)
			: ENOMEM;
	return error ? error : dapl_watch_set(&conn->engine->ia->reactor, &shm->socket, EPOLLIN);
}

static int dial(struct soft_conn *conn)
{
	int fd, error = open_socket(&conn->dat->peer, DAPL_CONNECT, &fd);

	return error ? error : make_wire(conn, fd, SHM_AWAIT_GREETING);
}

static int greet(struct soft_conn *conn, int fd)
{
	int error = make_wire(conn, fd, SHM_AWAIT_REQUEST);

	return error ? error : offer_descriptors(conn->wire);
}

/* An accept cannot wait, so keys that the kernel refuses follow in a packet of their own. */
static void accept_request(struct soft_conn *conn, const void *private_data, size_t size)
{
	struct shm_conn *shm = conn->wire;

	shm_announce_lane(shm);
	prepare_keys(shm);
	if (send_packet(shm, SHM_ACCEPT, shm->key_fds, shm->key_fd_count, private_data, size)) {
		if (send_packet(shm, SHM_ACCEPT, NULL, 0, private_data, size)) {
			soft_request_failed(conn);
			return;
		}
		offer_keys(shm);
	}
	run(shm, NULL, 0);
}

static void reject_request(struct soft_conn *conn, const void *private_data, size_t size)
{
	send_packet(conn->wire, SHM_REJECT, NULL, 0, private_data, size);
}

static void release(struct soft_conn *conn)
{
	struct shm_conn *shm = conn->wire;

	dapl_watch_close(reactor_of(shm), &shm->socket);
	dapl_list_remove(&shm->resend_link);
	dapl_close_fd(&shm->channel_fd);
	rdmap_release(&shm->stream);
	dapl_unmap(shm->keys, sizeof(*shm->keys));
	dapl_unmap(shm->heap, shm->heap_size);
	shm_free_when_safe(shm);
}

const struct soft_link shm_link = {
	.name = "shm",
	.title = "shared memory",
	.open = shm_host_open,
	.close = shm_host_close,
	.bind = bind_socket,
	.greet = greet,
	.has_listener = has_listener,
	.explain = explain,
	.add_conn = shm_add_conn,
	.destroy_poller = shm_destroy_poller,
	.lease_changed = shm_lease_changed,
	.dial = dial,
	.accept = accept_request,
	.reject = reject_request,
	.release = release,
	.post = shm_post,
	.transmit = rdmap_link_transmit,
	.resume = rdmap_link_resume,
	.give_credit = shm_give_credit,
	.peer_state = shm_peer_state,
	.shutdown = rdmap_link_shutdown,
	.abort = rdmap_link_abort,
	.free_address = rdmap_link_free_address,
};
