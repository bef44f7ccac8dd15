/* SPDX-License-Identifier: BSD-2-Clause */
/* Fuzzes the decoders of RoCE's packets and MADs, and the check of the ICRC. */
#include <string.h>

#include "dapl/soft/roce/icrc.h"
#include "dapl/soft/roce/mad.h"
#include "dapl/soft/roce/packet.h"
#include "test/fuzz/fuzz.h"

/* What is decoded lies within the input, and encodes to something that decodes alike. */
static void try_packet(uint8_t *bytes, size_t size)
{
	const union dapl_address address = { .any.sa_family = size & 4 ? AF_INET : AF_INET6 };
	struct roce_packet packet, again;
	uint8_t encoded[ROCE_MAX_PACKET];
	struct roce_flow flow;

	memset(&packet, 0, sizeof(packet));
	memset(&again, 0, sizeof(again));
	if (!roce_packet_decode(&packet, bytes, size))
		return;
	must(roce_packet_size(&packet) == size &&
	     packet.payload + packet.length + ROCE_ICRC_SIZE <= bytes + size);
	roce_flow_init(&flow, &address, &address);
	roce_icrc_check(&flow, bytes, (uint32_t)size, 0);
	memcpy(roce_packet_encode(&packet, encoded), packet.payload, packet.length);
	roce_icrc_seal(&flow, encoded, (uint32_t)size, packet.psn);
	must(roce_icrc_check(&flow, encoded, (uint32_t)size, packet.qpn));
	must(roce_packet_decode(&again, encoded, size));
	must(!memcmp(again.payload, packet.payload, packet.length));
	must(again.opcode == packet.opcode && again.qpn == packet.qpn && again.psn == packet.psn &&
	     again.length == packet.length && again.key == packet.key &&
	     again.address == packet.address && again.dma_length == packet.dma_length &&
	     again.immediate == packet.immediate && again.syndrome == packet.syndrome &&
	     again.swap_or_add == packet.swap_or_add && again.compare == packet.compare);
}

static void try_mad(const uint8_t *data, size_t size)
{
	uint8_t bytes[ROCE_MAD_SIZE] = { 0 }, first[ROCE_MAD_SIZE], second[ROCE_MAD_SIZE];
	struct roce_mad mad, refusal;

	memcpy(bytes, data, dapl_min(size, sizeof(bytes)));
	if (!roce_mad_decode(&mad, bytes, sizeof(bytes)))
		return;
	must((const uint8_t *)mad.private_data + mad.private_data_size <= bytes + sizeof(bytes));
	refusal = roce_mad_refusal(&mad, ROCE_REJ_STALE);
	roce_mad_encode(&refusal, first);
	if (mad.flaw)
		return;
	roce_mad_encode(&mad, first);
	must(roce_mad_decode(&mad, first, sizeof(first)) && !mad.flaw);
	roce_mad_encode(&mad, second);
	must(!memcmp(first, second, sizeof(first)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t *copy = malloc(size + !size);

	must(copy);
	try_packet(memcpy(copy, data, size), size);
	try_mad(data, size);
	free(copy);
	return 0;
}
