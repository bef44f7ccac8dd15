/* SPDX-License-Identifier: BSD-2-Clause */
/* dattool's help. */
#ifndef DATTOOL_HELP_H
#define DATTOOL_HELP_H

/* The help of a command, or NULL if there is no such command. */
const char *help_of(const char *command);
extern const char general_help[];

#endif
