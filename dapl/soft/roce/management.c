/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * QP 1, which all the IAs of a port share. Whichever reads a MAD passes it to the IA that it is
 * for, or answers in its place if that IA is gone. It goes from port 4791, which only this
 * user can send from, to the socket with which that IA sends its own MADs.
 */
#include "dapl/soft/roce/cm.h"

/* RoCE has no QP 0, so a peer of another make drops what is sent there. */
#define MTU_PROBE_QPN 0
#define UD_HEADER_SIZE (ROCE_BTH_SIZE + 8)

void roce_send_mad_bytes(const struct roce_host *host, const union dapl_address *peer,
			 const uint8_t *mad, uint32_t size)
{
	const struct roce_packet packet = { .opcode = ROCE_UD_SEND,
					    .qpn = size == ROCE_MAD_SIZE ? ROCE_CM_QPN
									 : MTU_PROBE_QPN,
					    .key = ROCE_CM_QKEY,
					    .source_qpn = ROCE_CM_QPN,
					    .length = size };
	const union dapl_address destination = roce_destination(host, peer);
	uint8_t bytes[ROCE_MAX_PACKET];
	struct roce_flow flow;

	memcpy(roce_packet_encode(&packet, bytes), mad, size);
	roce_flow_init(&flow, &host->mad_source, &destination);
	roce_icrc_seal(&flow, bytes, roce_packet_size(&packet), 0);
	/* The first call may fail only to report an earlier packet's ICMP error. */
	if (roce_send_to(host->own_mads.fd, &destination, bytes, roce_packet_size(&packet)))
		roce_send_to(host->own_mads.fd, &destination, bytes, roce_packet_size(&packet));
}

void roce_send_mad(const struct roce_host *host, const union dapl_address *peer,
		   const struct roce_mad *mad)
{
	uint8_t bytes[ROCE_MAD_SIZE];

	roce_mad_encode(mad, bytes);
	roce_send_mad_bytes(host, peer, bytes, sizeof(bytes));
}

void roce_answer_for_nobody(const struct roce_host *host, const union dapl_address *peer,
			    const struct roce_mad *mad)
{
	struct roce_mad answer = roce_mad_refusal(
		mad, roce_mad_is_request(mad) ? ROCE_REJ_NO_LISTENER : ROCE_REJ_STALE);

	if (mad->kind == ROCE_DREQ)
		answer.kind = ROCE_DREP;
	else if (!roce_mad_is_request(mad) && mad->kind != ROCE_REP && mad->kind != ROCE_RTU)
		return;
	roce_send_mad(host, peer, &answer);
}

/* The REJ of a requester that gives up does not name our ID, so each request's slot is noted. */
static unsigned int slot_for(const struct roce_host *host, const struct roce_mad *mad)
{
	struct roce_directory *directory = host->port.directory;
	_Atomic uint16_t *noted =
		&directory->slot_of_request[roce_hash_id(mad->local_id) %
					    ARRAY_SIZE(directory->slot_of_request)];
	uint16_t slot;

	if (!roce_mad_is_request(mad))
		return mad->remote_id ? mad->remote_id >> ROCE_ID_SLOT_SHIFT : *noted;
	slot = directory->slot_of_listener[dapl_address_port(&mad->destination)];
	/* A request can outlive its listener, and must still be recognised when it is repeated. */
	if (slot)
		*noted = slot;
	return *noted;
}

static void route(struct roce_host *host, const union dapl_address *sender, const uint8_t *bytes)
{
	struct roce_forwarded_mad forwarded = { .sender = *sender };
	union dapl_address owner = host->port.address;
	struct roce_mad mad;
	unsigned int slot;

	if (!roce_mad_decode(&mad, bytes, ROCE_MAD_SIZE))
		return;
	slot = slot_for(host, &mad);
	if (slot == host->port.slot) {
		roce_cm_receive(host, sender, &mad);
	} else if (!roce_port_slot_is_held(&host->port, slot)) {
		roce_answer_for_nobody(host, sender, &mad);
	} else {
		memcpy(forwarded.bytes, bytes, ROCE_MAD_SIZE);
		dapl_address_set_port(&owner, host->port.directory->mad_port_of_slot[slot]);
		roce_send_to(host->shared_mads.fd, &owner, &forwarded, sizeof(forwarded));
	}
}

static bool is_mad(const struct roce_packet *packet)
{
	return packet->opcode == ROCE_UD_SEND && packet->key == ROCE_CM_QKEY &&
	       packet->length >= ROCE_MAD_SIZE &&
	       packet->qpn == (packet->length == ROCE_MAD_SIZE ? ROCE_CM_QPN : MTU_PROBE_QPN);
}

static void on_shared_socket(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct roce_host *host = container_of(watch, struct roce_host, shared_mads);
	uint8_t bytes[ROCE_MAX_PACKET + 1];
	union dapl_address sender = { 0 };
	ssize_t size = recvfrom(watch->fd, bytes, sizeof(bytes), 0, &sender.any,
				&(socklen_t){ sizeof(sender) });
	struct roce_packet packet;
	struct roce_flow flow;
	bool is_whole;

	if (size < 0)
		return;
	roce_flow_init(&flow, &sender, &host->port.address);
	is_whole = roce_packet_decode(&packet, bytes, (size_t)size) &&
		   roce_icrc_check(&flow, bytes, (uint32_t)size, 0);
	if (is_whole && is_mad(&packet)) {
		route(host, &sender, packet.payload);
	} else {
		dapl_ia_lock(host->ia);
		host->counters[is_whole ? DAPL_PACKETS_STRAY : DAPL_PACKETS_CORRUPT]++;
		dapl_ia_unlock(host->ia);
	}
}

/* An error counts only if it quotes one of our IDs, which a stranger does not know. */
static void read_bounce(struct roce_host *host)
{
	uint8_t bytes[UD_HEADER_SIZE + ROCE_MAD_SIZE];
	struct dapl_bounce bounce;
	struct roce_mad mad;
	struct roce_id *id;

	if (!dapl_socket_take_bounce(host->own_mads.fd, &bounce, bytes, sizeof(bytes)) ||
	    bounce.error.ee_errno != ECONNREFUSED || bounce.size < sizeof(bytes) ||
	    !roce_mad_decode(&mad, bytes + UD_HEADER_SIZE, ROCE_MAD_SIZE))
		return;
	id = roce_id_find_local(host, &bounce.destination, mad.local_id);
	/* A request that bounced may have been repeated since, with success. */
	if (id && (!roce_mad_is_request(&mad) || id->state == ROCE_ID_REQUESTING))
		roce_cm_undeliverable(id, ECONNREFUSED);
}

static void on_own_socket(struct dapl_watch *watch, uint32_t events)
{
	struct roce_host *host = container_of(watch, struct roce_host, own_mads);
	struct roce_forwarded_mad forwarded;
	union dapl_address source = { 0 };
	struct roce_mad mad;

	if (events & EPOLLERR)
		read_bounce(host);
	if (recvfrom(watch->fd, &forwarded, sizeof(forwarded), 0, &source.any,
		     &(socklen_t){ sizeof(source) }) == sizeof(forwarded) &&
	    dapl_address_same_host(&source, &host->port.address) &&
	    dapl_address_port(&source) == ROCE_UDP_PORT &&
	    roce_mad_decode(&mad, forwarded.bytes, ROCE_MAD_SIZE))
		roce_cm_receive(host, &forwarded.sender, &mad);
}

int roce_start_management(struct roce_host *host)
{
	struct dapl_ia *ia = host->ia;
	int error = roce_open_sender(host, ia->settings[DAPL_SET_CM_TOS], &host->own_mads.fd,
				     &host->mad_source);

	if (error)
		return error;
	dapl_socket_set(host->own_mads.fd, SOL_SOCKET, SO_RCVBUF,
			(int)ia->settings[DAPL_SET_ROCE_BUFFER]);
	host->port.directory->mad_port_of_slot[host->port.slot] =
		dapl_address_port(&host->mad_source);
	host->own_mads.ready = on_own_socket;
	host->shared_mads.ready = on_shared_socket;
	host->shared_mads.fd = host->port.shared_fds[ROCE_MAD_SOCKET];
	error = dapl_watch_set(&ia->reactor, &host->own_mads, EPOLLIN);
	return error ? error
		     : dapl_watch_set(&ia->reactor, &host->shared_mads, EPOLLIN | EPOLLEXCLUSIVE);
}
