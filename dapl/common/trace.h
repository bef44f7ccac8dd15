/* SPDX-License-Identifier: BSD-2-Clause */
/* Static tracepoints of the provider "dapl". Each is a single no-op until a tracer attaches. */
#ifndef DAPL_COMMON_TRACE_H
#define DAPL_COMMON_TRACE_H

#include <config.h>

#ifdef HAVE_SYS_SDT_H
#ifdef __x86_64__
/* Arguments stay in memory, which ties up no register. gdb cannot read %r8b to %r15b either. */
#define STAP_SDT_ARG_CONSTRAINT no
#endif
#define SDT_USE_VARIADIC
#include <sys/sdt.h>
#define DAPL_TRACE(name, ...) STAP_PROBEV(dapl, name, __VA_ARGS__)
#else
#define DAPL_TRACE(name, ...) ((void)0)
#endif

#endif
