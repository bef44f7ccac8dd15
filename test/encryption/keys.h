/* SPDX-License-Identifier: BSD-2-Clause */
/* Cluster keys for tests, which leave no file behind. */
#ifndef TEST_ENCRYPTION_KEYS_H
#define TEST_ENCRYPTION_KEYS_H

#include "test/api/harness/harness.h"

enum key { NO_KEY, KEY_A, KEY_B };

/* The two keys differ in their last byte alone. */
uint8_t key_byte(enum key key, int index);
/* DAPL_KEY_FILE names this key until forget_key, which takes what this returns. */
int name_key(enum key key);
void forget_key(int file);
/* A node that connects over TCP. */
struct node *node_with_key(enum key key);
/* Two endpoints of the node, whose connection has been seen to work. */
struct pair connect_within(struct node *node);

#endif
