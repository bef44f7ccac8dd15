/* SPDX-License-Identifier: BSD-2-Clause */
/* The owner's side of the records that tools read. */
#include "dapl/common/record.h"

#include <string.h>

#include "dapl/util/os.h"

bool dapl_records_open(struct dapl_records *records)
{
	const size_t size = sizeof(*records->file);

	*records = (struct dapl_records){ .fd = dapl_memfd_create(DAPL_RECORDS_NAME, size) };
	if (records->fd >= 0)
		records->file = dapl_map_shared(records->fd, 0, size, true);
	if (!records->file) {
		dapl_close_fd(&records->fd);
		records->file = dapl_map_private(size);
	}
	return records->file != NULL;
}

void dapl_records_close(struct dapl_records *records)
{
	dapl_unmap(records->file, sizeof(*records->file));
	dapl_close_fd(&records->fd);
}

struct dapl_record *dapl_record_take(struct dapl_records *records, enum dapl_record_kind kind)
{
	struct dapl_record_file *file = records->file;
	struct dapl_record *record;

	if (kind != DAPL_RECORD_EP) {
		if (records->optional_count == DAPL_MAX_OPTIONAL_RECORDS)
			return NULL;
		records->optional_count++;
	}
	if (records->first_free) {
		record = &file->records[records->first_free - 1];
		records->first_free = record->next_free;
	} else {
		record = &file->records[file->record_count++];
	}
	memset(record, 0, sizeof(*record));
	record->id = ++records->last_id;
	record->kind = kind;
	return record;
}

void dapl_record_retire_counters(struct dapl_records *records, struct dapl_record *record,
				 int first, int end)
{
	struct dapl_record_totals *totals = &records->file->totals;

	totals->moves_begun++;
	for (int i = first; i < end; i++) {
		if (record->ep.counters[i])
			totals->ep_counters[i] += record->ep.counters[i];
		record->ep.counters[i] = 0;
	}
	totals->moves_ended++;
}

void dapl_record_retire_link(struct dapl_records *records, struct dapl_record *record)
{
	struct dapl_record_totals *totals = &records->file->totals;

	totals->moves_begun++;
	totals->retransmissions += record->ep.tcp.retransmissions;
	record->ep.tcp = (struct dapl_tcp_record){ 0 };
	for (int way = 0; way < DAPL_WAY_COUNT; way++) {
		totals->way_bytes[way] += record->ep.way_bytes[way];
		record->ep.way_bytes[way] = 0;
	}
	totals->moves_ended++;
}

void dapl_record_give(struct dapl_records *records, struct dapl_record *record)
{
	if (!record)
		return;
	if (record->kind == DAPL_RECORD_EP) {
		dapl_record_retire_counters(records, record, 0, DCNT_EP_ALL_COUNTERS);
		dapl_record_retire_link(records, record);
	} else {
		records->optional_count--;
	}
	record->kind = DAPL_RECORD_FREE;
	record->next_free = records->first_free;
	records->first_free = (uint32_t)(record - records->file->records) + 1;
}
