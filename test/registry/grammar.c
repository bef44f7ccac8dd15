/* SPDX-License-Identifier: BSD-2-Clause */
/* The parser of dat.conf. */
#include "dat/conf_parser.h"
#include "test/api/harness/harness.h"

TEST_GROUP("grammar", "registry");

#define GOOD "ia u2.0 nonthreadsafe default lib.so dapl.2.0 \"eth0 0\" \"\""
#define GOOD_READS "ia|2.0|0|1|lib.so|dapl.2.0|eth0 0|\n"

/* What the visitor saw, a line for each call. */
static char seen[3 * DAT_CONF_FIELD_MAX];
static struct dat_conf_span spans[4];
static int calls;

static char *next_line(const struct dat_conf_span *span)
{
	expect(calls < COUNT_OF(spans));
	spans[calls++] = *span;
	return seen + strlen(seen);
}

static void see_entry(void *context, const struct dat_conf_entry *entry)
{
	char *line = next_line(&entry->span);

	(void)context;
	snprintf(line, seen + sizeof(seen) - line, "%s|%u.%u|%d|%d|%s|%s|%s|%s\n", entry->name,
		 entry->major, entry->minor, entry->thread_safe, entry->is_default, entry->library,
		 entry->provider_version, entry->ia_params, entry->platform_params);
}

static void see_fault(void *context, const struct dat_conf_span *span, const char *cause)
{
	char *line = next_line(span);

	(void)context;
	snprintf(line, seen + sizeof(seen) - line, "line %u: %s\n", span->first_line, cause);
}

/* Parses a copy of exactly this size, so that a sanitizer sees any read past it. */
static const char *parse_bytes(const char *text, size_t size)
{
	static const struct dat_conf_visitor visitor = { see_entry, see_fault, NULL };
	char *copy = malloc(size ? size : 1);

	expect(copy);
	memcpy(copy, text, size);
	seen[0] = '\0';
	calls = 0;
	dat_conf_parse(copy, size, &visitor);
	free(copy);
	return seen;
}

static const char *parse(const char *text)
{
	return parse_bytes(text, strlen(text));
}

static const char *const spellings[] = {
	GOOD,
	GOOD "\n",
	GOOD "\r\n",
	"# old Macintosh\r" GOOD "\r",
	GOOD "\r\n\x1A",
	"\xEF\xBB\xBF" GOOD,
	"\xEF\xBB\xBF# comment\r\n\r\n \t\r\n" GOOD,
	"  " GOOD " \t",
	GOOD " # a \"comment",
	GOOD "#comment",
	"# a comment is not continued \\\n" GOOD,
	"ia\tu2.0\t\tnonthreadsafe\xC2\xA0"
	"default lib.so dapl.2.0 \"eth0 0\"\"\"",
	"ia U2.0 NonThreadSafe DEFAULT lib.so dapl.2.0 \"eth0 0\" \"\"",
	"ia u2 nonthreadsafe default lib.so dapl.2.0 \"eth0 0\" \"\"",
	"ia u2. nonthreadsafe default lib.so dapl.2.0 \"eth0 0\" \"\"",
	"ia u02.00 nonthreadsafe default lib.so dapl.2.0 \"eth0 0\" \"\"",
	"\"ia\" \"u2.0\" \"nonthreadsafe\" \"default\" \"lib.so\" \"dapl.2.0\" \"eth0 0\" \"\"",
	"ia u2.0 \\\n nonthreadsafe\\\r\ndefault \\ \t\n lib.so dapl.2.0 \"eth0 \\\n0\" \"\"",
	GOOD " \\",
	"kernel k2.0 nonthreadsafe default lib.so dapl.2.0 \"\" \"\"\n" GOOD,
};

TEST_EACH(every_spelling_reads_the_same, COUNT_OF(spellings))
{
	ck_assert_str_eq(parse(spellings[variant]), GOOD_READS);
}

TEST(fields_keep_their_text)
{
	ck_assert_str_eq(parse("a#b u1.2 threadsafe nondefault 'x\\y' v.1.3 \"# \\\"\\\\\\n\" z"),
			 "a#b|1.2|1|0|'x\\y'|v.1.3|# \"\\n|z\n");
}

static const struct {
	const char *text;
	const char *cause;
} faults[] = {
	{ "ia u2.0 threadsafe default lib.so dapl.2.0 \"\"", "expected 8 fields, found 7" },
	{ "ia u2.0 threadsafe default lib.so dapl.2.0 eth0 0 \"\"", "expected 8 fields, found 9" },
	{ "ia u2.0 threadsafe default lib.so dapl.2.0 \"\" \"x", "field 8 has no closing quote" },
	{ "ia u2.0 threadsafe default lib.so dapl.2.0 eth0\" \"\"", "field 7 has a quote inside" },
	{ "ia u2.0 threadsafe default lib.so dapl.2.0 \xE2\x80\x9C"
	  "a \"\"",
	  "field 7 starts with a typographic" },
	{ "\"\" u2.0 threadsafe default lib.so dapl.2.0 \"\" \"\"", "the name must have 1 to 255" },
	{ "ia 2.0 threadsafe default lib.so dapl.2.0 \"\" \"\"", "such as u2.0, found \"2.0\"" },
	{ "ia \"\" threadsafe default lib.so dapl.2.0 \"\" \"\"", "such as u2.0, found \"\"" },
	{ "ia u2.0.1 threadsafe default lib.so dapl.2.0 \"\" \"\"", "found \"u2.0.1\"" },
	{ "ia u4294967298 threadsafe default lib.so dapl.2.0 \"\" \"\"", "found \"u4294967298\"" },
	{ "ia u2.0 safe default lib.so dapl.2.0 \"\" \"\"", "threadsafe or nonthreadsafe" },
	{ "ia u2.0 threadsafe defaults lib.so dapl.2.0 \"\" \"\"", "default or nondefault" },
	{ "ia u2.0 threadsafe default \"\" dapl.2.0 \"\" \"\"", "the library is empty" },
	{ "ia u2.0 threadsafe default lib.so dapl \"\" \"\"", "such as dapl.2.0, found \"dapl\"" },
	{ "ia u2.0 threadsafe default lib.so .2.0 \"\" \"\"", "such as dapl.2.0, found \".2.0\"" },
};

TEST_EACH(a_bad_line_is_explained_and_spoils_no_other, COUNT_OF(faults))
{
	char text[512];

	snprintf(text, sizeof(text), GOOD "\n%s\n" GOOD, faults[variant].text);
	parse(text);
	expect_equal(calls, 3);
	expect(strstr(seen, GOOD_READS "line 2: ") == seen);
	ck_assert_msg(strstr(seen, faults[variant].cause), "saw %s", seen);
	expect(strstr(seen, "\n" GOOD_READS));
}

TEST(binary_text_is_refused)
{
	static const char with_nul[] = "i\0" GOOD;

	ck_assert_str_eq(parse_bytes(with_nul, sizeof(with_nul) - 1),
			 "line 1: field 1 holds a NUL byte\n");
	ck_assert_str_eq(parse_bytes("\xFF\xFEi\0\n\0a\0", 8),
			 "line 1: the file is in UTF-16; save it as UTF-8\n");
}

static const char *parse_with_widths(int name, int library, int params)
{
	static char text[4 * DAT_CONF_FIELD_MAX];

	snprintf(text, sizeof(text), "%0*d u2.0 threadsafe default %0*d v.1.0 %0*d \"\"", name, 0,
		 library, 0, params, 0);
	return parse(text);
}

TEST(limits_hold_to_the_byte)
{
	expect(parse_with_widths(DAT_CONF_NAME_MAX, DAT_CONF_FIELD_MAX, 1)[0] == '0');
	expect(strstr(parse_with_widths(DAT_CONF_NAME_MAX + 1, 1, 1), "1 to 255 bytes"));
	expect(strstr(parse_with_widths(1, DAT_CONF_FIELD_MAX + 1, 1),
		      "field 5 is longer than 4095"));
	expect(strstr(parse_with_widths(1, DAT_CONF_FIELD_MAX, DAT_CONF_FIELD_MAX),
		      "8192 bytes in all"));
}

TEST(a_span_covers_the_whole_entry)
{
	parse("#\r\nbad \\\r\nline # why\r\n\n" GOOD);
	expect_equal(calls, 2);
	expect(spans[0].first_line == 2 && spans[0].last_line == 3);
	expect(spans[0].begin == 3 && spans[0].end == 22);
	expect(spans[1].first_line == 5 && spans[1].last_line == 5);
	expect(spans[1].begin == 23 && spans[1].end == 23 + strlen(GOOD));
}

TEST_EACH(text_that_is_cut_anywhere_is_read_within_bounds, COUNT_OF(spellings))
{
	for (size_t size = 0; size < strlen(spellings[variant]); size++) {
		parse_bytes(spellings[variant], size);
		expect(calls == 0 || spans[calls - 1].end <= size);
	}
}
