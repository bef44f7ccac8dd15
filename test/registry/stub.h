/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A provider that only opens and closes. Its ia_params say how:
 *   "absent"    it does not register
 *   "mute"      the open fails with no explanation
 *   "fail TEXT" the open fails, and TEXT explains why
 *   "related"   it opens, and is related to every other IA
 *   "unrelated" it opens, and is related to none
 * Anything else opens. A query gives the ia_params as the adapter's name.
 */
#ifndef TEST_REGISTRY_STUB_H
#define TEST_REGISTRY_STUB_H

#include <stdatomic.h>

#include <dat2/udat.h>

/* Exported as "stub_state". */
struct stub_state {
	atomic_int inits;
	atomic_int finis;
	atomic_int closes;
	DAT_PROVIDER_INFO last_info;
	/* If set, these run inside the call. */
	void (*during_open)(void);
	DAT_RETURN (*during_close)(void);
};

#endif
