/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the headers of glibc 2.17 and Linux 3.10 lack. The build includes this before every file, so
 * code uses the modern names. The running kernel may still answer ENOSYS or EINVAL.
 */
#ifndef DAPL_UTIL_COMPAT_H
#define DAPL_UTIL_COMPAT_H

#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#if !defined(SYS_memfd_create) && defined(__x86_64__)
#define SYS_memfd_create 319
#endif
#if !defined(SYS_getrandom) && defined(__x86_64__)
#define SYS_getrandom 318
#endif
#if !defined(SYS_memfd_secret) && (defined(__x86_64__) || defined(__aarch64__))
#define SYS_memfd_secret 447
#endif

/* Spelt as in the system's headers, so that they may define these again. */
#define UDP_NO_CHECK6_RX 102
#define UDP_SEGMENT 103
#define UDP_GRO 104

#ifndef SO_ATTACH_REUSEPORT_CBPF
#define SO_ATTACH_REUSEPORT_CBPF 51
#endif
#ifndef SO_MEMINFO
#define SO_MEMINFO 55
#endif

/* A kernel before 4.5 ignores it, and wakes every waiter. */
#ifndef EPOLLEXCLUSIVE
#define EPOLLEXCLUSIVE (1U << 28)
#endif

#ifndef MFD_CLOEXEC
#define MFD_CLOEXEC 0x1U
#define MFD_ALLOW_SEALING 0x2U
#define MFD_HUGETLB 0x4U
#endif

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

#ifndef F_ADD_SEALS
#define F_ADD_SEALS 1033
#define F_GET_SEALS 1034
#define F_SEAL_SEAL 0x1
#define F_SEAL_SHRINK 0x2
#define F_SEAL_GROW 0x4
#define F_SEAL_WRITE 0x8
#endif
#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x10
#endif

#ifdef __GLIBC__
#if !__GLIBC_PREREQ(2, 25)
static inline void explicit_bzero(void *memory, size_t size)
{
	memset(memory, 0, size);
	__asm__ volatile("" : : "r"(memory) : "memory");
}
#endif

#if !__GLIBC_PREREQ(2, 27)
static inline int memfd_create(const char *name, unsigned int flags)
{
	return (int)syscall(SYS_memfd_create, name, flags);
}
#endif

#if !__GLIBC_PREREQ(2, 30)
static inline pid_t gettid(void)
{
	return (pid_t)syscall(SYS_gettid);
}
#endif

#if !__GLIBC_PREREQ(2, 33)
/* The same members, as ints. */
#define mallinfo2 mallinfo
#endif
#endif

#endif
