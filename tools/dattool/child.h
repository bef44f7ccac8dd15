/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs a provider's code in a child, so that its crash, hang or output cannot spoil a report. */
#ifndef DATTOOL_CHILD_H
#define DATTOOL_CHILD_H

#include <jansson.h>

#define CHILD_TIME_LIMIT_S 30

/*
 * Returns the object that `task` filled in. If the child does not finish, the object has only a
 * "cause". The libraries log nothing in the child unless the user has set their masks.
 */
json_t *run_in_child(void (*task)(json_t *result, const void *context), const void *context);

#endif
