/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the tests that need the lab's guest share. They open the IAs that guest.sh names, and those
 * tagged "rxe" also its second device.
 */
#ifndef TEST_LAB_H
#define TEST_LAB_H

#include "test/api/harness/harness.h"

/* A setting that verbs-lab or guest.sh has made. */
const char *lab_variable(const char *name);

/* Runs a program that must succeed. */
#define run_command(...) run_arguments((const char *const[]){ __VA_ARGS__, NULL })
void run_arguments(const char *const *arguments);
/* The same, without waiting for its end. */
pid_t start_arguments(const char *const *arguments);

/* Collects what is written to stderr from now until expect_logged, which looks for text in it. */
void capture_log(void);
void expect_logged(const char *text);

/* Not connected yet. */
struct pair pair_create_named(char *name);

#endif
