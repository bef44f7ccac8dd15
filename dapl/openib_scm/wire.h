/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How the socket CM carries its messages.
 *
 * The active side connects over TCP. "Ready to use" and a disconnect are a preamble alone. After
 * the RTU a datagram path closes its socket. A reliable connection keeps it, and ends when either
 * side writes to it or closes it.
 */
#ifndef DAPL_OPENIB_SCM_WIRE_H
#define DAPL_OPENIB_SCM_WIRE_H

#include "dapl/openib_common/cm_message.h"

/* A qualifier's TCP port is this much above it, modulo 65536. */
#define SCM_PORT_OFFSET 1000

/* A disconnect has the version 0, and this as its op. */
#define SCM_DISCONNECT 0xdead

/* When DAPL 2.1.10 has to dial again, it puts this many bytes before a request's private data. */
#define SCM_REDIAL_PADDING 2

#endif
