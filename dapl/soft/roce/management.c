/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * QP 1, which all the IAs of a port share. Whichever reads a MAD passes it to the IA that it is
 * for, as a UD packet to that IA's slot, or answers in its place if that IA is gone.
 */
#include <stdatomic.h>

#include "dapl/soft/roce/cm.h"

#define MADS_PER_TURN 64
/* RoCE has no QP 0, so a peer of another make drops what is sent there. */
#define MTU_PROBE_QPN 0
#define UD_HEADER_SIZE (ROCE_BTH_SIZE + 8)

static void send_datagram(const struct roce_host *host, const union dapl_address *peer,
			  uint32_t qpn, const void *payload, uint32_t length)
{
	const struct roce_packet packet = { .opcode = ROCE_UD_SEND,
					    .qpn = qpn,
					    .key = ROCE_CM_QKEY,
					    .source_qpn = ROCE_CM_QPN,
					    .length = length };
	const union dapl_address destination = roce_destination(host, peer);
	uint8_t bytes[ROCE_MAX_PACKET];

	memcpy(roce_packet_encode(&packet, bytes), payload, length);
	roce_send_alone(host->mad_output.fd, &host->mad_source, &destination, bytes,
			roce_packet_size(&packet));
}

void roce_send_mad_bytes(const struct roce_host *host, const union dapl_address *peer,
			 const uint8_t *bytes, uint32_t size)
{
	send_datagram(host, peer, size == ROCE_MAD_SIZE ? ROCE_CM_QPN : MTU_PROBE_QPN, bytes, size);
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
	struct roce_mad_envelope envelope = { .sender = *sender };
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
		memcpy(envelope.secret, host->port.directory->secret, sizeof(envelope.secret));
		memcpy(envelope.mad, bytes, sizeof(envelope.mad));
		send_datagram(host, &host->port.address,
			      roce_qpn_of(&host->port, slot, ROCE_FORWARDING_INDEX), &envelope,
			      sizeof(envelope));
	}
}

static bool is_mad(const struct roce_packet *packet)
{
	return packet->opcode == ROCE_UD_SEND && packet->key == ROCE_CM_QKEY &&
	       packet->length >= ROCE_MAD_SIZE &&
	       packet->qpn == (packet->length == ROCE_MAD_SIZE ? ROCE_CM_QPN : MTU_PROBE_QPN);
}

static void count_drop(struct roce_host *host, enum dapl_packet_counter counter)
{
	dapl_ia_lock(host->ia);
	host->counters[counter]++;
	dapl_ia_unlock(host->ia);
}

void roce_read_mads(struct roce_host *host)
{
	for (int i = 0; i < MADS_PER_TURN; i++) {
		uint8_t bytes[ROCE_MAX_PACKET + 1];
		union dapl_address sender = { 0 };
		socklen_t sender_size = sizeof(sender);
		ssize_t size = recvfrom(host->port.mad_fd, bytes, sizeof(bytes), 0, &sender.any,
					&sender_size);
		struct roce_packet packet;
		struct roce_flow flow;

		if (size < 0)
			return;
		roce_flow_init(&flow, &sender, &host->port.address);
		if (!roce_packet_decode(&packet, bytes, (size_t)size) ||
		    !roce_icrc_check(&flow, bytes, (uint32_t)size, 0))
			count_drop(host, DAPL_PACKETS_CORRUPT);
		else if (!is_mad(&packet))
			count_drop(host, DAPL_PACKETS_STRAY);
		else
			route(host, &sender, packet.payload);
	}
}

/* An error counts only if it quotes one of our IDs, which a stranger does not know. */
void roce_read_mad_bounces(struct roce_host *host)
{
	struct roce_bounce bounce;
	struct roce_mad mad;
	struct roce_id *id;

	for (int i = 0; i < MADS_PER_TURN && roce_take_bounce(host->mad_output.fd, &bounce); i++) {
		if (bounce.error != ECONNREFUSED || bounce.size < UD_HEADER_SIZE + ROCE_MAD_SIZE ||
		    !roce_mad_decode(&mad, bounce.bytes + UD_HEADER_SIZE, ROCE_MAD_SIZE))
			continue;
		id = roce_id_find_local(host, &bounce.destination, mad.local_id);
		/* A request that bounced may have been repeated since, with success. */
		if (id && (!roce_mad_is_request(&mad) || id->state == ROCE_ID_REQUESTING))
			roce_cm_undeliverable(id, ECONNREFUSED);
	}
}

/* In constant time. */
static bool is_secret(const struct roce_host *host, const uint8_t *bytes)
{
	uint8_t difference = 0;

	for (size_t i = 0; i < ROCE_SECRET_SIZE; i++)
		difference |= bytes[i] ^ host->port.directory->secret[i];
	return !difference;
}

/* If the queue is full the MAD is dropped, and its sender repeats it. */
bool roce_queue_forwarded_mad(struct roce_host *host, const struct roce_packet *packet)
{
	uint32_t place = (host->first_queued_mad + host->queued_mad_count) % ROCE_QUEUED_MADS;

	if (packet->opcode != ROCE_UD_SEND || packet->length != sizeof(host->queued_mads[0]) ||
	    !is_secret(host, packet->payload) || host->queued_mad_count == ROCE_QUEUED_MADS)
		return false;
	memcpy(&host->queued_mads[place], packet->payload, packet->length);
	if (!host->queued_mad_count++)
		dapl_timer_start(&host->ia->reactor, &host->mad_timer, 0);
	return true;
}

static bool take_queued_mad(struct roce_host *host, struct roce_mad_envelope *envelope)
{
	bool found;

	dapl_ia_lock(host->ia);
	found = host->queued_mad_count > 0;
	if (found) {
		*envelope = host->queued_mads[host->first_queued_mad];
		/* Starting again from the front keeps most of the queue's pages untouched. */
		host->first_queued_mad = --host->queued_mad_count
						 ? (host->first_queued_mad + 1) % ROCE_QUEUED_MADS
						 : 0;
	}
	dapl_ia_unlock(host->ia);
	return found;
}

void roce_handle_queued_mads(struct roce_host *host)
{
	struct roce_mad_envelope envelope;
	struct roce_mad mad;

	for (int i = 0; i < MADS_PER_TURN; i++) {
		if (!take_queued_mad(host, &envelope))
			return;
		if (roce_mad_decode(&mad, envelope.mad, sizeof(envelope.mad)))
			roce_cm_receive(host, &envelope.sender, &mad);
	}
	dapl_timer_start(&host->ia->reactor, &host->mad_timer, 0);
}
