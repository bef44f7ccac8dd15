/* SPDX-License-Identifier: BSD-2-Clause */
/* The sizes at which TCP changes its ways. The tests probe either side of each. */
#ifndef DAPL_SOFT_IWARP_SIZES_H
#define DAPL_SOFT_IWARP_SIZES_H

/* Smaller payloads are copied and sent together; larger ones are sent from where they lie. */
#define TCP_GATHER_SIZE (48 << 10)
#define TCP_MAX_ULPDU 64768
#define TCP_OUTPUT_SIZE (320 << 10)
/* After sending or reading this much, a connection lets the others have their turn. */
#define TCP_TURN_SIZE (1 << 20)
/* Without a CRC, a payload of which this much is still to come is read straight into its place. */
#define TCP_IN_PLACE_SIZE (16 << 10)
/* While such payloads come, no more than this is read ahead into the input buffer. */
#define TCP_LOOK_AHEAD 512
#define TCP_INPUT_SIZE (256 << 10)

#endif
