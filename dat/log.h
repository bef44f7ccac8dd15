/* SPDX-License-Identifier: BSD-2-Clause */
/* The registry's messages, as DAT_DBG_TYPE and DAT_DBG_DEST select them. */
#ifndef DAT_LOG_H
#define DAT_LOG_H

#define DAT_LOG_LINE_MAX 2048

/* The bits of DAT_DBG_TYPE. */
enum dat_log_type {
	DAT_LOG_ERROR = 0x01,
	DAT_LOG_GENERAL = 0x02,
	DAT_LOG_LOADING = 0x04,
	DAT_LOG_PROVIDER_CALL = 0x10,
	DAT_LOG_CONSUMER_CALL = 0x20,
};

/* Writes one line, in which control characters show as '?'. */
__attribute__((format(printf, 2, 3))) void dat_log(enum dat_log_type type, const char *format, ...);

#endif
