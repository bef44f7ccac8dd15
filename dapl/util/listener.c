/* SPDX-License-Identifier: BSD-2-Clause */
#include "dapl/util/listener.h"

#include <errno.h>
#include <poll.h>

#include "dapl/util/log.h"
#include "dapl/util/os.h"

#define ACCEPTS_PER_TURN 64
#define PAUSE_NS (10 * DAPL_NS_PER_MS)
/* How long new connections wait for memory before they are turned away. */
#define MEMORY_TIMEOUT_NS DAPL_NS_PER_S

void dapl_handshake_begin(struct dapl_listener *listener, struct dapl_handshake *handshake, int fd)
{
	*handshake = (struct dapl_handshake){ .listener = listener,
					      .start_ns = dapl_now_ns(),
					      .fd = fd };
	dapl_list_append(&listener->handshakes, &handshake->link);
	listener->handshake_count++;
}

void dapl_handshake_end(struct dapl_handshake *handshake)
{
	dapl_list_remove(&handshake->link);
	handshake->listener->handshake_count--;
	handshake->listener = NULL;
}

void dapl_handshake_drop(struct dapl_handshake *handshake)
{
	const struct dapl_listener_ops *ops = handshake->listener->ops;

	dapl_handshake_end(handshake);
	ops->destroy(handshake);
}

static struct dapl_handshake *oldest(const struct dapl_listener *listener)
{
	return container_of(listener->handshakes.next, struct dapl_handshake, link);
}

static bool has_input(const struct dapl_handshake *handshake)
{
	struct pollfd socket = { .fd = handshake->fd, .events = POLLIN };

	return poll(&socket, 1, 0) > 0;
}

/*
 * Drops the oldest handshake if it has taken this long. Unless the age is 0, one with unread input
 * is spared, as the delay is then ours.
 */
static bool evict(struct dapl_listener *listener, uint64_t age_ns)
{
	if (!listener->handshake_count || dapl_now_ns() - oldest(listener)->start_ns < age_ns ||
	    (age_ns && has_input(oldest(listener))))
		return false;
	dapl_log(DAPL_LOG_CM, "listener at %s: dropped a connection that sent no request",
		 DAPL_ADDRESS_TEXT(listener->address));
	dapl_handshake_drop(oldest(listener));
	return true;
}

static void start_deadline(struct dapl_listener *listener)
{
	if (listener->handshake_count && !dapl_timer_is_running(&listener->deadline))
		dapl_timer_start_at(
			listener->reactor, &listener->deadline,
			dapl_max(oldest(listener)->start_ns + listener->timeout_ns, dapl_now_ns()));
}

static void on_deadline(struct dapl_timer *deadline)
{
	struct dapl_listener *listener = container_of(deadline, struct dapl_listener, deadline);

	dapl_unlock(listener->reactor->expiry_lock);
	while (evict(listener, listener->timeout_ns))
		;
	dapl_lock(listener->reactor->expiry_lock);
	start_deadline(listener);
}

static int watch_sockets(struct dapl_listener *listener, uint32_t events)
{
	int error = 0;

	for (size_t i = 0; i < DAPL_LISTENER_SOCKETS && !error; i++)
		if (listener->sockets[i].watch.fd >= 0)
			error = dapl_watch_set(listener->reactor, &listener->sockets[i].watch,
					       events);
	return error;
}

static void on_pause_over(struct dapl_timer *pause)
{
	watch_sockets(container_of(pause, struct dapl_listener, pause), EPOLLIN);
}

/* False if accepting has to pause. */
static bool make_room(struct dapl_listener *listener, int error)
{
	if (evict(listener, listener->eviction_age_ns))
		return true;
	if (error && !listener->warned_of_waiting)
		dapl_log(DAPL_LOG_WARN, "listener at %s: connections have to wait: %s",
			 DAPL_ADDRESS_TEXT(listener->address), dapl_errno_text(error));
	listener->warned_of_waiting |= error != 0;
	watch_sockets(listener, 0);
	dapl_timer_start(listener->reactor, &listener->pause, PAUSE_NS);
	return false;
}

static int accept_from(const struct dapl_watch *socket)
{
	return DAPL_OWN_FD(accept4(socket->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

/* A client that is left in the backlog hears nothing, so it waits there only for a while. */
static bool cope_without_memory(struct dapl_listener *listener, const struct dapl_watch *socket)
{
	uint64_t now = dapl_now_ns();
	int fd;

	if (!listener->short_of_memory_since_ns)
		listener->short_of_memory_since_ns = now;
	if (now - listener->short_of_memory_since_ns < MEMORY_TIMEOUT_NS)
		return make_room(listener, ENOMEM);
	fd = accept_from(socket);
	if (fd < 0)
		return errno != EAGAIN && make_room(listener, errno);
	dapl_close_fd(&fd);
	if (!listener->warned_of_refusing)
		dapl_log(DAPL_LOG_WARN, "listener at %s: connections are turned away: %s",
			 DAPL_ADDRESS_TEXT(listener->address), dapl_errno_text(ENOMEM));
	listener->warned_of_refusing = true;
	return true;
}

/* False if there is no more to do for now. */
static bool accept_one(struct dapl_listener *listener, unsigned int index)
{
	const struct dapl_watch *socket = &listener->sockets[index].watch;
	struct dapl_handshake *handshake;
	int fd, error;

	if (listener->handshake_count >= listener->max_handshakes)
		return make_room(listener, 0);
	handshake = listener->ops->create(listener);
	if (!handshake)
		return cope_without_memory(listener, socket);
	listener->short_of_memory_since_ns = 0;
	listener->warned_of_refusing = false;
	fd = accept_from(socket);
	if (fd < 0) {
		error = errno;
		listener->ops->destroy(handshake);
		return error != EAGAIN && (error == ECONNABORTED || make_room(listener, error));
	}
	listener->warned_of_waiting = false;
	dapl_handshake_begin(listener, handshake, fd);
	listener->ops->begin(handshake, index);
	return true;
}

static void on_socket(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct dapl_listening_socket *socket =
		container_of(watch, struct dapl_listening_socket, watch);
	struct dapl_listener *listener = socket->listener;
	unsigned int index = (unsigned int)(socket - listener->sockets);

	for (int i = 0; i < ACCEPTS_PER_TURN && accept_one(listener, index); i++)
		;
	start_deadline(listener);
}

void dapl_listener_init(struct dapl_listener *listener)
{
	listener->deadline.expired = on_deadline;
	listener->pause.expired = on_pause_over;
	dapl_list_init(&listener->handshakes);
	for (size_t i = 0; i < DAPL_LISTENER_SOCKETS; i++)
		listener->sockets[i] =
			(struct dapl_listening_socket){ { .ready = on_socket, .fd = -1 },
							listener };
}

int dapl_listener_start(struct dapl_listener *listener)
{
	for (size_t i = 0; i < DAPL_LISTENER_SOCKETS; i++) {
		int fd = listener->sockets[i].watch.fd;

		if (fd >= 0 && listen(fd, DAPL_BACKLOG))
			return errno;
	}
	return watch_sockets(listener, EPOLLIN);
}

void dapl_listener_stop(struct dapl_listener *listener)
{
	for (size_t i = 0; i < DAPL_LISTENER_SOCKETS; i++) {
		struct dapl_watch *socket = &listener->sockets[i].watch;

		/* A child between vfork and exec still holds the socket, and would keep the port.
		 */
		if (socket->fd >= 0)
			shutdown(socket->fd, SHUT_RDWR);
		dapl_watch_close(listener->reactor, socket);
	}
	dapl_timer_stop(listener->reactor, &listener->deadline);
	dapl_timer_stop(listener->reactor, &listener->pause);
	while (evict(listener, 0))
		;
}
