/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Each command builds one JSON document, and prints either that or aligned text made from it.
 * Running out of memory ends the program, so no caller checks for that.
 */
#ifndef DATTOOL_OUTPUT_H
#define DATTOOL_OUTPUT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "tools/lib/report.h"

/* A member of the objects that make a table's rows. A list of them ends with a NULL key. */
struct column {
	const char *key;
	const char *title;
};

void output_init(void);
__attribute__((returns_nonnull)) void *allocate(size_t size);

/* Strings from any bytes: those that are not UTF-8 become '?'. NULL gives null. */
json_t *text_value(const char *text);
PRINTF_LIKE json_t *text_format(const char *format, ...);
/* From a field that may lack its NUL. An empty one gives null. */
json_t *text_field(const char *field, size_t size);
/* JSON's integers stop at INT64_MAX. */
json_t *count_value(uint64_t count);

/* These take over the value. */
void put(json_t *object, const char *key, json_t *value);
void append(json_t *array, json_t *value);

/* A member that is absent, or of another type, gives "", 0 or false. */
const char *text_of(const json_t *object, const char *key);
json_int_t number_of(const json_t *object, const char *key);
bool flag_of(const json_t *object, const char *key);

/* All of these show control characters as '?'. Prints nothing if there are no rows. */
void print_table(const char *heading, const struct column columns[], const json_t *rows);
/* One line for each member that is no object. */
void print_members(const char *heading, const json_t *object);
PRINTF_LIKE void print_line(const char *format, ...);
/* A line on standard error. */
PRINTF_LIKE void print_notice(const char *format, ...);

/* Prints a document, as JSON or through `as_text`, and frees it. */
void print_result(json_t *document, bool json, void (*as_text)(const json_t *document));
void print_json_line(const json_t *document);

#endif
