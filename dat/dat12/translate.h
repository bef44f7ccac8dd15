/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * libdat.so.1: DAT 1.2 as a translation onto 2.0, with the same handles and no state of its own.
 *
 * These files see the 2.0 types under their usual names, and the 1.2 ones as struct dat12_*.
 */
#ifndef DAT12_TRANSLATE_H
#define DAT12_TRANSLATE_H

#include <dat/dat_layouts.h>

#include "dat/private.h"

/* The segments of a post are translated on the stack. No IA reports more than this. */
#define DAT12_SEGMENTS_MAX 256

/* Starts the definition of dat_<name>, whose 2.0 prototype has other types. */
#define DAT12_CALL(name, ...)                                       \
	__attribute__((visibility("default")))                      \
	DAT_RETURN dat12_##name(__VA_ARGS__) __asm__("dat_" #name); \
	DAT_RETURN dat12_##name(__VA_ARGS__)

/* Calls dat_<name> of DAT 2.0, and gives the 1.2 form of its result. */
#define CALL_20(name, ...) dat12_status(dats_calls.forward.name##_func(__VA_ARGS__))

/* An error of the translation's own, given in 2.0 terms. */
#define DAT12_ERROR(type, subtype) dat12_status(DAT_ERROR(type, subtype))

/* DAT 2.0 put two subtypes in the middle of the list, and gave one type a new value. */
static inline DAT_RETURN dat12_status(DAT_RETURN status)
{
	DAT_UINT32 subtype = DAT_GET_SUBTYPE(status);

	if (status == DAT_SUCCESS)
		return status;
	if (DAT_GET_TYPE(status) == DAT_NOT_IMPLEMENTED)
		status |= DAT_CLASS_ERROR | DAT_CLASS_WARNING;
	return status - (subtype >= DAT_INVALID_HANDLE_CSP) -
	       (subtype >= DAT_INVALID_STATE_SRQ_SHUTDOWN);
}

#endif
