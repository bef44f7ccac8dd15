/* SPDX-License-Identifier: BSD-2-Clause */
/* The settings, and what is wrong with the environment. */
#ifndef DATTOOL_ENV_H
#define DATTOOL_ENV_H

#include <jansson.h>

/*
 * An object of "settings" and "problems". A problem has a "name", a "cause", a "remedy" and
 * "harmless", which is true for a variable of DAPL 2.1 that is not needed here.
 */
json_t *survey_environment(void);

#endif
