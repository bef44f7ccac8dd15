/* SPDX-License-Identifier: BSD-2-Clause */
/* Prints a result as JSON. */
#ifndef DAPLTEST_JSON_H
#define DAPLTEST_JSON_H

#include <jansson.h>
#include <stdbool.h>

/* Takes over the reference. NULL, as from a json_pack that failed, is a failure. */
bool print_json(json_t *document);

#endif
