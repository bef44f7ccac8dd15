/* SPDX-License-Identifier: BSD-2-Clause */
/* The CRCs of the links. Every call of ISA-L is made here. */
#ifndef DAPL_SOFT_CORE_CRC_H
#define DAPL_SOFT_CORE_CRC_H

#include <isa-l/crc.h>

#include "dapl/util/base.h"

/*
 * ISA-L's AVX-512 routines return with the upper halves of the vector registers in use. Until they
 * are cleared, the application's SSE code runs several times slower.
 */
DAPL_INLINE uint32_t soft_crc_leave(uint32_t crc)
{
#ifdef __x86_64__
	/* The intrinsic would need the whole build to assume AVX. */
	if (__builtin_cpu_supports("avx"))
		__asm__ volatile("vzeroupper"
				 : "+r"(crc)
				 :
				 : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
				   "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",
				   "xmm15");
#endif
	return crc;
}

/* Castagnoli's polynomial, with no inversion before or after. */
DAPL_INLINE uint32_t soft_crc32c(uint32_t crc, const void *bytes, size_t size)
{
	return size ? soft_crc_leave(crc32_iscsi((unsigned char *)bytes, (int)size, crc)) : crc;
}

/* Ethernet's CRC, continued from that of the bytes before. */
DAPL_INLINE uint32_t soft_crc32(uint32_t crc, const void *bytes, size_t size)
{
	return soft_crc_leave(crc32_gzip_refl(crc, bytes, size));
}

#endif
