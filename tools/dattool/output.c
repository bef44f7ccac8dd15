/* SPDX-License-Identifier: BSD-2-Clause */
/* Builds JSON from untrusted text, and prints it for programs and for people. */
#include "tools/dattool/output.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#define COLUMN_GAP 2
#define UTF8_LENGTH_MAX 4
#define NUMBER_FORMAT JSON_REAL_PRECISION(9)

static bool printed_section;

void *allocate(size_t size)
{
	void *memory = malloc(size ? size : 1);

	if (!memory)
		exit(exit_status(fail("out of memory")));
	return memory;
}

void output_init(void)
{
	/* For the widths of characters only: messages and numbers stay as scripts expect them. */
	setlocale(LC_CTYPE, "C.UTF-8");
	json_set_alloc_funcs(allocate, free);
}

static bool is_utf8(const char *bytes, size_t size)
{
	json_t *string = json_stringn(bytes, size);
	bool valid = string != NULL;

	json_decref(string);
	return valid;
}

static json_t *text_of_bytes(const char *bytes, size_t size)
{
	json_t *string = json_stringn(bytes, size);

	if (string)
		return string;

	char *mended = memcpy(allocate(size), bytes, size);

	for (size_t at = 0; at < size;) {
		size_t length = 1;

		while (length <= UTF8_LENGTH_MAX && at + length <= size &&
		       !is_utf8(bytes + at, length))
			length++;
		if (length <= UTF8_LENGTH_MAX && at + length <= size)
			at += length;
		else
			mended[at++] = '?';
	}
	string = json_stringn(mended, size);
	free(mended);
	return string;
}

json_t *text_value(const char *text)
{
	return text ? text_of_bytes(text, strlen(text)) : json_null();
}

json_t *text_field(const char *field, size_t size)
{
	return *field ? text_of_bytes(field, strnlen(field, size)) : json_null();
}

__attribute__((format(printf, 1, 0))) static json_t *text_vformat(const char *format,
								  va_list arguments)
{
	json_t *string;
	char *text;

	if (vasprintf(&text, format, arguments) < 0)
		exit(exit_status(fail("out of memory")));
	string = text_value(text);
	free(text);
	return string;
}

json_t *text_format(const char *format, ...)
{
	va_list arguments;
	json_t *string;

	va_start(arguments, format);
	string = text_vformat(format, arguments);
	va_end(arguments);
	return string;
}

json_t *count_value(uint64_t count)
{
	return json_integer(count > INT64_MAX ? INT64_MAX : (json_int_t)count);
}

void put(json_t *object, const char *key, json_t *value)
{
	json_object_set_new(object, key, value ? value : json_null());
}

void append(json_t *array, json_t *value)
{
	json_array_append_new(array, value);
}

const char *text_of(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

json_int_t number_of(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

bool flag_of(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

/* Returns the width on a terminal. With a NULL stream it only measures, as the next two do. */
static int write_text(FILE *stream, const char *text)
{
	const char *end = text + strlen(text);
	int total = 0;

	while (text < end) {
		wchar_t character;
		size_t length = mbrtowc(&character, text, (size_t)(end - text), &(mbstate_t){ 0 });
		bool decoded = length <= UTF8_LENGTH_MAX;
		int width = decoded ? wcwidth(character) : -1;

		if (stream && width < 0)
			fputc('?', stream);
		else if (stream)
			fwrite(text, 1, length, stream);
		total += width < 0 ? 1 : width;
		text += decoded ? length : 1;
	}
	return total;
}

static int write_scalar(FILE *stream, const json_t *value)
{
	char number[64];

	if (json_is_string(value))
		return write_text(stream, json_string_value(value));
	if (json_is_boolean(value))
		return write_text(stream, json_is_true(value) ? "yes" : "no");
	if (json_is_integer(value))
		snprintf(number, sizeof(number), "%" JSON_INTEGER_FORMAT,
			 json_integer_value(value));
	else if (json_is_real(value))
		snprintf(number, sizeof(number), "%.1f", json_real_value(value));
	else
		return write_text(stream, "-");
	return write_text(stream, number);
}

static int write_value(FILE *stream, const json_t *value)
{
	int width = write_scalar(stream, json_is_array(value) ? json_array_get(value, 0) : value);

	for (size_t i = 1; i < json_array_size(value); i++) {
		width += write_text(stream, ", ");
		width += write_scalar(stream, json_array_get(value, i));
	}
	return width;
}

static void start_section(const char *heading)
{
	if (printed_section)
		putchar('\n');
	printed_section = true;
	if (heading)
		print_line("%s", heading);
}

struct layout {
	int width;
	bool numeric;
};

/* A NULL row stands for the titles. */
static void print_row(const struct column columns[], const struct layout layouts[],
		      const json_t *row, int indent)
{
	int blanks = indent;

	for (size_t i = 0; columns[i].key; i++) {
		json_t *cell = row ? json_incref(json_object_get(row, columns[i].key))
				   : json_string(columns[i].title);
		int spare = layouts[i].width - write_value(NULL, cell);

		printf("%*s", blanks + (layouts[i].numeric ? spare : 0), "");
		write_value(stdout, cell);
		blanks = COLUMN_GAP + (layouts[i].numeric ? 0 : spare);
		json_decref(cell);
	}
	putchar('\n');
}

void print_table(const char *heading, const struct column columns[], const json_t *rows)
{
	struct layout *layouts;
	int indent = heading ? COLUMN_GAP : 0;
	const json_t *row;
	size_t index, count = 1;

	if (json_array_size(rows) == 0)
		return;
	while (columns[count - 1].key)
		count++;
	layouts = memset(allocate(count * sizeof(*layouts)), 0, count * sizeof(*layouts));
	for (size_t i = 0; columns[i].key; i++) {
		layouts[i].width = write_text(NULL, columns[i].title);
		json_array_foreach (rows, index, row) {
			const json_t *cell = json_object_get(row, columns[i].key);
			int width = write_value(NULL, cell);

			if (width > layouts[i].width)
				layouts[i].width = width;
			layouts[i].numeric |= json_is_number(cell);
		}
	}
	start_section(heading);
	print_row(columns, layouts, NULL, indent);
	json_array_foreach (rows, index, row)
		print_row(columns, layouts, row, indent);
	free(layouts);
}

void print_members(const char *heading, const json_t *object)
{
	const json_t *value;
	const char *key;
	int width = 0;

	json_object_foreach ((json_t *)object, key, value)
		if (!json_is_object(value) && write_text(NULL, key) > width)
			width = write_text(NULL, key);
	if (width == 0)
		return;
	start_section(heading);
	json_object_foreach ((json_t *)object, key, value) {
		if (json_is_object(value))
			continue;
		printf("%*s", heading ? COLUMN_GAP : 0, "");
		printf("%*s", width - write_text(stdout, key) + COLUMN_GAP, "");
		write_value(stdout, value);
		putchar('\n');
	}
}

/* Takes over the line. */
static void write_line(FILE *stream, json_t *line)
{
	write_value(stream, line);
	fputc('\n', stream);
	json_decref(line);
}

void print_line(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	write_line(stdout, text_vformat(format, arguments));
	va_end(arguments);
}

void print_notice(const char *format, ...)
{
	va_list arguments;

	fputs("dattool: ", stderr);
	va_start(arguments, format);
	write_line(stderr, text_vformat(format, arguments));
	va_end(arguments);
}

void print_result(json_t *document, bool json, void (*as_text)(const json_t *document))
{
	if (json) {
		json_dumpf(document, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | NUMBER_FORMAT);
		putchar('\n');
	} else {
		as_text(document);
	}
	json_decref(document);
}

void print_json_line(const json_t *document)
{
	json_dumpf(document, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | NUMBER_FORMAT);
	putchar('\n');
}
