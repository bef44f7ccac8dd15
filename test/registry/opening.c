/* SPDX-License-Identifier: BSD-2-Clause */
/* Listing, opening and closing, against the stub provider. */
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "dat/private.h"
#include "stub.h"
#include "test/api/harness/harness.h"

TEST_GROUP("opening", "registry");

#define STUB "libdatstub.so.2"
#define ENTRY(name, kind, library, params) \
	name " " kind " " library " dapl.2.0 \"" params "\" \"\"\n"
#define USUAL "u2.0 nonthreadsafe default"
#define LINE(name, params) ENTRY(name, USUAL, STUB, params)
#define IA_LIMIT 1024

static struct stub_state *stub;

/* What the registry has written to stderr since the last look. */
static const char *messages(void)
{
	const char *text = log_text();

	log_capture();
	return text;
}

static void expect_one_message(const char *part)
{
	const char *text = messages();

	ck_assert_msg(strstr(text, part) && strchr(text, '\n') == text + strlen(text) - 1,
		      "expected one line with <%s>, got <%s>", part, text);
}

static void replace_input(const char *text)
{
	int file = memfd_create("test", 0);

	expect_equal(write(file, text, strlen(text)), strlen(text));
	expect_equal(dup2(file, STDIN_FILENO), STDIN_FILENO);
	close(file);
}

/* Each test is a new process, whose registry has not read a file yet. */
static void configure(const char *text)
{
	const char *top = getenv("top_builddir");
	char path[4096];

	expect(top);
	snprintf(path, sizeof(path), "%s/test/registry/.libs/" STUB, top);

	/* From now on the dynamic loader knows the stub by its bare name. */
	void *library = dlopen(path, RTLD_NOW);

	ck_assert_msg(library, "%s", dlerror());
	stub = dlsym(library, "stub_state");
	replace_input(text);
	log_capture();
	setenv("DAT_OVERRIDE", "/dev/stdin", 1);
	unsetenv("DAT_DBG_TYPE");
	unsetenv("DAT_DBG_DEST");
	resources_mark();
}

static DAT_RETURN try_open_as(char *name, DAT_UINT32 major, DAT_UINT32 minor,
			      DAT_BOOLEAN thread_safe, DAT_IA_HANDLE *ia)
{
	DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;

	return dat_ia_openv(name, 8, &evd, ia, major, minor, thread_safe);
}

static DAT_RETURN try_open(char *name, DAT_IA_HANDLE *ia)
{
	return try_open_as(name, 2, 0, DAT_FALSE, ia);
}

static DAT_IA_HANDLE open_ia(char *name)
{
	DAT_IA_HANDLE ia = DAT_HANDLE_NULL;

	expect_ok(try_open(name, &ia));
	return ia;
}

static DAT_RETURN close_ia(DAT_IA_HANDLE ia)
{
	return dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG);
}

static void expect_params(DAT_IA_HANDLE ia, const char *params)
{
	DAT_IA_ATTR attr;

	expect_ok(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
	ck_assert_str_eq(attr.adapter_name, params);
}

static const char *listing(__typeof__(dat_registry_list_providers) *list_providers, DAT_COUNT max)
{
	static char text[4096];
	DAT_PROVIDER_INFO infos[8], *list[8];
	DAT_COUNT count = 0;
	int used = 0;

	for (int i = 0; i < COUNT_OF(list); i++)
		list[i] = &infos[i];
	expect_ok(list_providers(max, &count, list));
	for (int i = 0; i < count; i++)
		used += sprintf(text + used, "%s:%u.%u%s ", infos[i].ia_name,
				infos[i].dapl_version_major, infos[i].dapl_version_minor,
				infos[i].is_thread_safe ? "t" : "");
	return text;
}

/* clang-format off */
TEST(the_list_keeps_the_order_and_loads_nothing)
{
	DAT_COUNT count = 0;

	configure(LINE("b", "1") LINE("a", "2") LINE("b", "3")
		  ENTRY("b", "u2.0 threadsafe default", STUB, "")
		  ENTRY("hidden", "u2.0 threadsafe nondefault", STUB, "")
		  ENTRY("a", "u1.2 nonthreadsafe default", STUB, "")
		  ENTRY("next", "u2.1 nonthreadsafe default", STUB, ""));
	/* clang-format on */
	ck_assert_str_eq(listing(dat_registry_list_providers, 8),
			 "b:2.0 a:2.0 b:2.0t a:1.2 next:2.1 ");
	ck_assert_str_eq(listing(dat_registry_list_providers, 2), "b:2.0 a:2.0 ");
	ck_assert_str_eq(listing(dats_calls.list_providers_12, 8), "b:1.2 a:1.2 b:1.2t ");
	expect_equal(dat_registry_list_providers(0, &count, NULL),
		     DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1));
	expect_equal(count, 5);
	expect_equal(dat_registry_list_providers(1, NULL, NULL),
		     DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2));
	expect_equal(dat_registry_list_providers(1, &count, NULL),
		     DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3));
	expect_equal(stub->inits, 0);
	ck_assert_str_eq(messages(), "");
}

TEST(soft_is_listed_when_nothing_else_is)
{
	configure("# nothing\n");
	ck_assert_str_eq(listing(dat_registry_list_providers, 8), "soft:2.0 ");
	ck_assert_str_eq(listing(dats_calls.list_providers_12, 8), "soft:1.2 ");
}

static const char *const unreadable[][2] = {
	{ "/nonexistent/dat.conf", "cannot read /nonexistent/dat.conf: No such file" },
	{ "/", "cannot read /: Is a directory" },
	{ "/dev/zero", "cannot read /dev/zero: File too large" },
};

TEST_EACH(an_unreadable_override_is_reported_and_nothing_replaces_it, COUNT_OF(unreadable))
{
	configure("");
	setenv("DAT_OVERRIDE", unreadable[variant][0], 1);
	ck_assert_str_eq(listing(dat_registry_list_providers, 8), "soft:2.0 ");
	expect_one_message(unreadable[variant][1]);
}

TEST(a_bad_line_is_reported_once_and_the_others_load)
{
	configure(LINE("a", "1") "oops\n" LINE("b", "2"));
	expect_params(open_ia("b"), "2");
	expect_params(open_ia("a"), "1");
	expect_one_message("/dev/stdin:2: line ignored: expected 8 fields, found 1");
}

TEST(init_and_fini_are_paired_round_all_the_ias_of_a_name)
{
	configure(LINE("a", "1"));

	DAT_IA_HANDLE first = open_ia("a"), second = open_ia("a");

	expect_equal((uintptr_t)first, 1);
	expect_ok(close_ia(first));
	expect(stub->inits == 1 && stub->finis == 0);
	expect_ok(close_ia(second));
	expect(stub->inits == 1 && stub->finis == 1);
	expect_ok(close_ia(open_ia("a")));
	expect(stub->inits == 2 && stub->finis == 2);
}

TEST(lines_are_tried_in_order_and_in_silence)
{
	configure(ENTRY("a", USUAL, "libnone.so", "") LINE("a", "absent")
			  LINE("a", "fail no device") LINE("a", "fourth") LINE("a", "fifth"));
	expect_params(open_ia("a"), "fourth");
	expect(stub->inits == 3 && stub->finis == 1);
	expect_params(open_ia("a"), "fourth");
	expect_equal(stub->inits, 3);
	ck_assert_str_eq(messages(), "");
}

static const struct {
	const char *conf;
	DAT_RETURN result;
	const char *message;
} failures[] = {
	{ LINE("A", ""), 0x800A0064, "cannot open \"a\": no such name in /dev/stdin" },
	{ ENTRY("a", "u2.0 threadsafe nondefault", STUB, ""), 0x800A0064,
	  "is nondefault (/dev/stdin:1)" },
	{ ENTRY("a", "u1.2 threadsafe default", STUB, ""), 0x800A0065,
	  "for DAT 1.2, and the program asks for 2.0" },
	{ ENTRY("a", "u2.1 threadsafe default", STUB, ""), 0x800A0066,
	  "for DAT 2.1, and the program asks for 2.0" },
	{ ENTRY("a", USUAL, "libnone.so", ""), 0x800A0064,
	  "libnone.so: cannot open shared object" },
	{ ENTRY("a", USUAL, "libc.so.6", ""), 0x800A0064, "libc.so.6 has no dat_provider_init" },
	{ LINE("a", "absent"), 0x800A0064, STUB " did not register" },
	{ LINE("a", "mute"), DAT_INTERNAL_ERROR, "the provider returned DAT_INTERNAL_ERROR" },
	{ LINE("a", "fail \x1B[2J%s"), 0x80120000, ": ?[2J%s (/dev/stdin:1)" },
	{ LINE("a", "fail one") LINE("a", "fail two") LINE("a", "absent"), 0x80120000,
	  ": one (/dev/stdin:1); two (/dev/stdin:2); " STUB },
};

TEST_EACH(a_failed_open_says_why_in_one_line, COUNT_OF(failures))
{
	DAT_IA_HANDLE ia = &ia;

	configure(failures[variant].conf);
	expect_equal(try_open("a", &ia), failures[variant].result);
	expect(ia == &ia);
	expect_one_message(failures[variant].message);
}

TEST(only_the_first_bad_lines_are_shown)
{
	static char text[1000001];
	const char *shown;
	int lines = 0;

	for (size_t i = 0; i + 1 < sizeof(text); i++)
		text[i] = i % 2 ? '\n' : 'x';
	configure(text);
	ck_assert_str_eq(listing(dat_registry_list_providers, 8), "soft:2.0 ");
	shown = messages();
	expect(strstr(shown, "libdat2: /dev/stdin:10: line ignored"));
	expect(strstr(shown, "libdat2: /dev/stdin: 499990 more bad lines ignored\n"));
	for (; *shown; shown++)
		lines += *shown == '\n';
	expect_equal(lines, 11);
}

/* A listing that compared each entry with those before it would pass the test's time limit. */
TEST(a_long_file_is_listed_often)
{
	enum { ENTRIES = 21000, NAMES = 20000, LISTINGS = 400 };
	static char text[ENTRIES * 48];
	DAT_COUNT count = 0;
	int used = 0;

	for (int i = 0; i < ENTRIES; i++)
		used += sprintf(text + used, "%d u2.0 threadsafe default l d.2 \"\" \"\"\n",
				i % NAMES);
	configure(text);
	for (int i = 0; i < LISTINGS; i++) {
		expect_result(dat_registry_list_providers(0, &count, NULL), DAT_INVALID_PARAMETER);
		expect_equal(count, NAMES);
	}
}

TEST(a_bad_debug_mask_is_reported_and_the_default_used)
{
	configure(LINE("a", "1"));
	setenv("DAT_DBG_TYPE", "all", 1);
	open_ia("a");
	expect_one_message("libdat2: DAT_DBG_TYPE=\"all\" is not a number");
}

TEST(the_debug_mask_selects_messages)
{
	DAT_IA_HANDLE ia;

	configure(LINE("a", "1"));
	setenv("DAT_DBG_TYPE", "0x10", 1);
	expect_result(try_open("b", &ia), DAT_PROVIDER_NOT_FOUND);
	open_ia("a");
	expect_one_message("dat_registry_add_provider(\"a\")");
}

TEST(a_threadsafe_line_serves_every_caller)
{
	DAT_IA_HANDLE ia;

	configure(ENTRY("safe", "u2.0 threadsafe default", STUB, "") LINE("unsafe", ""));
	expect_ok(try_open_as("safe", 2, 0, DAT_FALSE, &ia));
	expect_ok(try_open_as("safe", 2, 0, DAT_TRUE, &ia));
	expect(stub->inits == 1 && stub->last_info.is_thread_safe);
	expect_equal(try_open_as("unsafe", 2, 0, DAT_TRUE, &ia),
		     DAT_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_THREAD_SAFETY_NOT_FOUND));
	expect_one_message("its entry is nonthreadsafe");
}

TEST(dat_1_2_opens_both_kinds_of_line_on_a_2_0_provider)
{
	DAT_IA_HANDLE ia;

	configure(LINE("new", "") ENTRY("old", "u1.2 nonthreadsafe default", STUB, "")
			  ENTRY("alien", "u1.2 nonthreadsafe default", "libc.so.6", ""));
	expect_ok(try_open_as("new", 1, 2, DAT_FALSE, &ia));
	expect_ok(try_open_as("old", 1, 2, DAT_FALSE, &ia));
	expect(stub->last_info.dapl_version_major == 2 && stub->last_info.dapl_version_minor == 0);
	expect_result(try_open_as("alien", 1, 2, DAT_FALSE, &ia), DAT_PROVIDER_NOT_FOUND);
	expect_one_message("libc.so.6 is not a DAT 2.0 provider");
}

TEST(a_line_that_redefines_a_built_in_name_does_not_fall_back)
{
	DAT_IA_HANDLE ia;

	configure(LINE("soft-lo", "fail down"));
	expect_result(try_open("soft-lo", &ia), DAT_INVALID_ADDRESS);
	expect_one_message("down (/dev/stdin:1)\n");
}

TEST(bad_arguments_are_named)
{
	char name[DAT_NAME_MAX_LENGTH + 1] = "";
	DAT_IA_HANDLE ia;

	configure(LINE("a", ""));
	memset(name, 'n', DAT_NAME_MAX_LENGTH);
	expect_equal(try_open(name, &ia), DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1));
	expect_result(try_open(name + 1, &ia), DAT_PROVIDER_NOT_FOUND);
	expect_equal(try_open(NULL, &ia), DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1));
	expect_equal(dat_ia_open("a", 8, NULL, &ia),
		     DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3));
	expect_equal(try_open("a", NULL), DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG4));
}

TEST(ia_handles_map_both_ways)
{
	DAT_IA_HANDLE inner, outer;

	configure(LINE("a", ""));

	DAT_IA_HANDLE ia = open_ia("a");

	expect_ok(dats_get_ia_handle(ia, &inner));
	expect_ok(dats_get_ia_handle(inner, &outer));
	expect(inner != ia && outer == ia);
	expect_ok(close_ia(ia));
	expect_result(dats_get_ia_handle(ia, &outer), DAT_INVALID_HANDLE);
	expect_result(dats_get_ia_handle(inner, &outer), DAT_INVALID_HANDLE);
}

static const struct test_group reopening = { "reopening", "registry large" };

TEST_IN(reopening, a_stale_ia_handle_stays_invalid_and_a_live_one_is_never_reissued, 1)
{
	configure(LINE("a", "1"));

	DAT_IA_HANDLE live = open_ia("a"), stale = open_ia("a");

	expect_ok(close_ia(stale));
	for (int i = 0; i < 70000; i++) {
		DAT_IA_HANDLE ia = open_ia("a");

		expect(ia != live);
		if (i < 65000)
			expect_result(close_ia(stale), DAT_INVALID_HANDLE);
		expect_ok(close_ia(ia));
	}
	expect_params(live, "1");
}

TEST(one_ia_past_the_limit_is_refused)
{
	DAT_IA_HANDLE ia = DAT_HANDLE_NULL, extra;

	configure(LINE("a", ""));
	for (int i = 0; i < IA_LIMIT; i++)
		ia = open_ia("a");
	expect_result(try_open("a", &extra), DAT_INSUFFICIENT_RESOURCES);
	expect_one_message("1024 IAs are open");
	expect_ok(close_ia(ia));
	expect(open_ia("a") != ia);
}

static DAT_RETURN refuse_close(void)
{
	return DAT_ERROR(DAT_INVALID_STATE, DAT_INVALID_STATE_IA_IN_USE);
}

TEST(a_refused_close_leaves_the_ia_open)
{
	configure(LINE("a", "1"));

	DAT_IA_HANDLE ia = open_ia("a");

	stub->during_close = refuse_close;
	expect_result(close_ia(ia), DAT_INVALID_STATE);
	expect_params(ia, "1");
	stub->during_close = NULL;
	expect_ok(close_ia(ia));
}

/* A second thread is held inside the provider until the test lets it go. */
static atomic_bool held, released;

static void hold(void)
{
	held = true;
	await(released);
}

static DAT_RETURN hold_close(void)
{
	hold();
	return DAT_SUCCESS;
}

static void *close_in_thread(void *ia)
{
	expect_ok(close_ia(ia));
	return NULL;
}

static void *open_in_thread(void *name)
{
	return open_ia(name);
}

static pthread_t start_held(void *(*call)(void *), void *argument)
{
	pthread_t thread;

	expect_equal(pthread_create(&thread, NULL, call, argument), 0);
	await(held);
	return thread;
}

static void release(pthread_t thread)
{
	released = true;
	expect_equal(pthread_join(thread, NULL), 0);
}

TEST(a_second_close_during_the_first_fails_and_other_ias_open)
{
	configure(LINE("a", "") LINE("b", ""));

	DAT_IA_HANDLE ia = open_ia("a");

	stub->during_close = hold_close;

	pthread_t thread = start_held(close_in_thread, ia);

	expect_result(close_ia(ia), DAT_INVALID_HANDLE);
	open_ia("b");
	release(thread);
	expect(stub->closes == 1 && stub->finis == 1);
}

TEST(forwarded_calls_and_a_forked_child_do_not_wait_for_an_open)
{
	int status;

	configure(LINE("a", "1") LINE("b", "2"));

	DAT_IA_HANDLE ia = open_ia("a");

	stub->during_open = hold;

	pthread_t thread = start_held(open_in_thread, "b");

	expect_params(ia, "1");
	expect_result(dat_lmr_free(DAT_HANDLE_NULL), DAT_INVALID_HANDLE);

	pid_t child = fork();

	if (child == 0) {
		stub->during_open = NULL;
		_exit(try_open("b", &ia) != DAT_SUCCESS || close_ia(ia) != DAT_SUCCESS);
	}
	expect(waitpid(child, &status, 0) == child && status == 0);
	release(thread);
}

static DAT_LMR_HANDLE cached_lmr;
static DAT_RETURN freed_before_fork = DAT_INTERNAL_ERROR;

static void free_cached_lmr(void)
{
	freed_before_fork = dat_lmr_free(cached_lmr);
}

/* The thread that is held in the open has the registry's lock. */
TEST(a_fork_handler_frees_an_lmr_during_an_open)
{
	int status;

	configure(LINE("a", "1"));
	cached_lmr = buffer_create(node_open(), 8).lmr;
	expect_equal(pthread_atfork(free_cached_lmr, NULL, NULL), 0);
	stub->during_open = hold;

	pthread_t thread = start_held(open_in_thread, "a");
	pid_t child = fork();

	if (child == 0)
		_exit(EXIT_SUCCESS);
	expect_ok(freed_before_fork);
	expect(waitpid(child, &status, 0) == child && status == 0);
	release(thread);
}

static void *open_and_close_often(void *name)
{
	for (int i = 0; i < 300; i++) {
		DAT_IA_HANDLE ia = open_ia(name);

		expect_params(ia, "2");
		expect_ok(close_ia(ia));
	}
	return NULL;
}

TEST(threads_that_share_a_name_all_reach_the_line_that_works)
{
	pthread_t threads[4];

	configure(LINE("a", "fail 1") LINE("a", "2"));
	for (int i = 0; i < COUNT_OF(threads); i++)
		expect_equal(pthread_create(&threads[i], NULL, open_and_close_often, "a"), 0);
	for (int i = 0; i < COUNT_OF(threads); i++)
		expect_equal(pthread_join(threads[i], NULL), 0);
	expect_equal(stub->inits, stub->finis);
}

TEST(open_query_lasts_until_close_query)
{
	DAT_IA_HANDLE ia;
	DAT_IA_ATTR attr;

	configure(LINE("a", "1"));
	expect_ok(dat_ib_open_query("a", &ia, DAT_IA_FIELD_ALL, &attr, 0, NULL));
	ck_assert_str_eq(attr.adapter_name, "1");
	expect_equal(stub->finis, 0);
	expect_ok(dat_ib_close_query(ia));
	expect_result(dat_ib_close_query(ia), DAT_INVALID_HANDLE);
	expect_result(dat_ib_open_query("a", &ia, DAT_IA_FIELD_ALL, NULL, 0, NULL),
		      DAT_INVALID_PARAMETER);
	expect_equal(stub->finis, 2);
	expect_result(dat_ib_open_query("b", &ia, 0, NULL, 0, NULL), DAT_PROVIDER_NOT_FOUND);
}

static DAT_HA_RELATIONSHIP relationship(char *first, char *second)
{
	DAT_HA_RELATIONSHIP answer = DAT_HA_EXTENSION_BASE;

	expect_ok(dat_registry_providers_related(first, second, &answer));
	return answer;
}

TEST(both_providers_are_asked_whether_they_are_related)
{
	DAT_HA_RELATIONSHIP answer;

	configure(LINE("yes", "related") LINE("no", "unrelated") LINE("unsure", ""));
	expect_equal(relationship("yes", "yes"), DAT_HA_TRUE);
	expect_equal(relationship("no", "no"), DAT_HA_FALSE);
	expect_equal(relationship("yes", "no"), DAT_HA_CONFLICTING);
	expect_equal(relationship("unsure", "yes"), DAT_HA_TRUE);
	expect_equal(relationship("no", "unsure"), DAT_HA_FALSE);
	expect_equal(relationship("unsure", "unsure"), DAT_HA_UNKNOWN);
	expect_result(dat_registry_providers_related("yes", "none", &answer),
		      DAT_PROVIDER_NOT_FOUND);
	expect_equal(stub->inits, stub->finis);
}
