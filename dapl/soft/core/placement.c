/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds out whether this processor needs the workaround in placement.h. */
#include "dapl/soft/core/placement.h"

bool soft_has_slow_string_copy;

#ifdef __x86_64__
#include <cpuid.h>

#define ZEN_3_AND_4 0x19

__attribute__((constructor)) static void identify_processor(void)
{
	unsigned int version, vendor, unused;

	__cpuid(0, unused, vendor, unused, unused);
	__cpuid(1, version, unused, unused, unused);
	soft_has_slow_string_copy = vendor == signature_AMD_ebx &&
				    (version >> 8 & 0xf) + (version >> 20 & 0xff) == ZEN_3_AND_4;
}
#endif
