/* SPDX-License-Identifier: BSD-2-Clause */
/* Parts of the provider on their own: timers, settings, addresses and the check of mappings. */
#include <arpa/inet.h>
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/soft/core/maps.h"
#include "dapl/util/address.h"
#include "dapl/util/settings.h"
#include "dapl/util/timer.h"
#include "test/wire/rig.h"

TEST_GROUP("parts", "wire");

/* The model is an array of deadlines, searched in full. Few distinct deadlines make many ties. */
TEST_EACH(timers_come_in_order_of_deadline, 8)
{
	enum { TIMERS = 100, STEPS = 20000 };
	unsigned int seed = (unsigned int)variant, spread = variant % 2 ? 5 : 100000;
	struct dapl_timer timers[TIMERS] = { 0 };
	struct dapl_timer_heap heap = { 0 };
	uint64_t model[TIMERS] = { 0 };

	for (int step = 0; step < STEPS || heap.earliest; step++) {
		int index = rand_r(&seed) % TIMERS, action = step < STEPS ? rand_r(&seed) % 5 : 0;
		uint64_t least = 0;

		if (action == 0 && heap.earliest)
			index = (int)(heap.earliest - timers);
		model[index] = action < 2 ? 0 : 1 + (unsigned int)rand_r(&seed) % spread;
		if (model[index])
			dapl_timer_heap_add(&heap, &timers[index], model[index]);
		else
			dapl_timer_heap_remove(&heap, &timers[index]);
		for (int i = 0; i < TIMERS; i++) {
			expect(timers[i].deadline_ns == model[i]);
			if (model[i] && (!least || model[i] < least))
				least = model[i];
		}
		expect_equal(heap.earliest ? heap.earliest->deadline_ns : 0, least);
	}
}

TEST(settings_are_numbers_in_range)
{
	const struct dapl_setting setting = { .least = 8, .most = UINT32_MAX };
	const struct {
		const char *text;
		uint32_t value; /* 0 if it is refused */
	} cases[] = { { "8", 8 },
		      { "010", 8 },
		      { "0x10", 16 },
		      { " 9\t\n", 9 },
		      { "4294967295", UINT32_MAX },
		      { "7", 0 },
		      { "-9", 0 },
		      { "4294967304", 0 },
		      { "", 0 },
		      { " ", 0 },
		      { "9ms", 0 },
		      { "9 9", 0 },
		      { "09", 0 },
		      { "99999999999999999999", 0 } };

	for (int i = 0; i < COUNT_OF(cases); i++) {
		uint32_t value = 0;

		expect_equal(dapl_setting_parse(&setting, cases[i].text, &value), !!cases[i].value);
		expect_equal(value, cases[i].value);
	}
}

TEST(settings_default_to_values_in_range)
{
	uint32_t values[DAPL_SETTING_COUNT];

	for (int id = 0; id < DAPL_SETTING_COUNT; id++)
		setenv(dapl_setting_table[id].name, "", 1);
	log_capture();
	dapl_settings_read(values);
	for (int id = 0; id < DAPL_SETTING_COUNT; id++) {
		const struct dapl_setting *setting = &dapl_setting_table[id];

		expect_equal(values[id], setting->preset);
		expect(setting->least <= setting->preset && setting->preset <= setting->most);
	}
	expect_equal(log_count("\n"), 0);
}

TEST(a_bad_setting_is_reported_as_one_line_of_text)
{
	uint32_t values[DAPL_SETTING_COUNT];

	setenv("DAPL_SOFT_CRC", "2\n\033[31m%s", 1);
	setenv("DAPL_PORT_MIN", "5000", 1);
	log_capture();
	dapl_settings_read(values);
	expect_equal(values[DAPL_SET_SOFT_CRC], 1);
	expect_equal(values[DAPL_SET_PORT_MIN], 5000);
	expect_equal(log_count("DAPL_SOFT_CRC=\"2??[31m%s\" is not a number from 0 to 1"), 1);
	expect_equal(log_count("\n"), 1);
}

TEST(a_port_range_that_is_upside_down_is_reported)
{
	uint32_t values[DAPL_SETTING_COUNT];

	setenv("DAPL_PORT_MIN", "5001", 1);
	setenv("DAPL_PORT_MAX", "5000", 1);
	log_capture();
	dapl_settings_read(values);
	expect_equal(log_count("DAPL_PORT_MIN is above DAPL_PORT_MAX"), 1);
}

static void expect_resolution(const char *name, const char *expected)
{
	union dapl_address address;
	char outcome[256];

	if (!dapl_address_resolve_local(name, &address, outcome, sizeof(outcome)))
		snprintf(outcome, sizeof(outcome), "%s", DAPL_ADDRESS_TEXT(&address));
	if (strchr(outcome, '"') ? !strstr(outcome, expected) : strcmp(outcome, expected) != 0)
		fail_test("%s gave \"%s\", not \"%s\"", name, outcome, expected);
}

static void enter_own_network(void)
{
	unsigned int user = getuid();
	FILE *map;

	require_that(!unshare(CLONE_NEWUSER | CLONE_NEWNET), "a network namespace of its own");
	map = fopen("/proc/self/uid_map", "we");
	expect(map && fprintf(map, "0 %u 1", user) > 0);
	expect_equal(fclose(map), 0);
}

static void run_ip(const char *commands)
{
	FILE *ip = popen("ip -batch -", "we"); /* NOLINT(cert-env33-c) */

	expect(ip && fputs(commands, ip) >= 0);
	expect_equal(pclose(ip), 0);
}

TEST(a_subnet_resolves_to_an_address_in_it)
{
	static const char *const malformed[] = {
		"192.0.2.0/33",	 "192.0.2.0/", "/24",	  "192.0.2/24",		 "192.0.2.0/-1",
		"192.0.2.0/24x", "::/129",     "eth0/24", "192.0.2.0/4294967320"
	};

	enter_own_network();
	run_ip("link add dark type veth peer name dark-peer\n"
	       "link add lit type veth peer name lit-peer\n"
	       "address add 192.0.2.1/26 dev dark\n"
	       "address add 192.0.2.129/26 dev lit\n"
	       "address add 2001:db8:0:1::1/64 dev lit nodad\n"
	       "address add 198.51.100.1/24 dev dark-peer\n"
	       "link set dark up\n"
	       "link set lit up\n"
	       "link set lit-peer up\n");
	expect_resolution("192.0.2.0/25", "192.0.2.1");
	expect_resolution("192.0.2.200/25", "192.0.2.129");
	expect_resolution("192.0.2.1/32", "192.0.2.1");
	expect_resolution("2001:db8::/63", "2001:db8:0:1::1");
	/* Both interfaces are in this one, and only the second has a carrier. */
	expect_resolution("192.0.2.0/24", "192.0.2.129");
	expect_resolution("192.0.2.64/26", "in that subnet");
	expect_resolution("2001:db8::/64", "in that subnet");
	expect_resolution("198.51.100.0/24", "in that subnet");
	for (int i = 0; i < COUNT_OF(malformed); i++)
		expect_resolution(malformed[i], "not a subnet");
}

TEST(names_resolve_to_addresses_of_this_host)
{
	enter_own_network();
	expect_resolution("lo", "is down");
	expect_resolution("default", "loopback is down");
	expect_resolution("127.0.0.1", "no interface of this host");

	run_ip("link set lo up\n"
	       "link add one type veth peer name two\n"
	       "address add 2001:db8::1/64 dev one nodad\n"
	       "address add 198.51.100.1/24 dev two\n"
	       "link set one up\n"
	       "link set two up\n");
	expect_resolution("lo", "127.0.0.1");
	expect_resolution("default", "198.51.100.1");
	expect_resolution("127.0.0.9", "127.0.0.9");
	expect_resolution("one", "2001:db8::1");
	expect_resolution("2001:db8::1", "2001:db8::1");
	expect_resolution("198.51.100.2", "no interface of this host");
	expect_resolution("", "no such network interface");

	run_ip("route add ::/0 dev one\n");
	expect_resolution("default", "2001:db8::1");
	run_ip("route add default dev two metric 10\n"
	       "address add 192.0.2.1/24 dev one\n");
	expect_resolution("one", "192.0.2.1");
	expect_resolution("default", "198.51.100.1");
	run_ip("route add default dev one metric 9\n");
	expect_resolution("default", "192.0.2.1");
}

TEST(addresses_are_copied_and_shown_by_family)
{
	const struct sockaddr_in6 v6 = { AF_INET6, htons(80), .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	const struct sockaddr_in v4 = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	const struct sockaddr local = { .sa_family = AF_UNIX };
	union dapl_address first, second;

	expect(!dapl_address_copy(&first, NULL) && !dapl_address_copy(&first, &local));
	expect(dapl_address_copy(&first, (const struct sockaddr *)&v6));
	expect(dapl_address_copy(&second, (const struct sockaddr *)&v4));
	expect(!dapl_address_same_host(&first, &second));
	expect_equal(strcmp(DAPL_ADDRESS_TEXT(&first), "[::1]:80"), 0);
	expect_equal(strcmp(DAPL_ADDRESS_TEXT(&second), "127.0.0.1"), 0);
	dapl_address_set_port(&second, 65535);
	expect_equal(strcmp(DAPL_ADDRESS_TEXT(&second), "127.0.0.1:65535"), 0);
}

/* Before Linux 5.14 madvise cannot populate. */
static void imitate_old_kernel(void)
{
	refuse_call(SYS_madvise, EINVAL);
}

static enum soft_access access_to(const void *memory, size_t length)
{
	return soft_examine_memory(memory, length, true).access;
}

TEST_EACH(the_least_access_to_a_range_is_found, 2)
{
	enum { PAGES = 400 };
	static const int protections[] = { [SOFT_NO_ACCESS] = PROT_NONE,
					   [SOFT_READ_ONLY] = PROT_READ,
					   [SOFT_WRITABLE] = PROT_READ | PROT_WRITE };
	size_t page = (size_t)getpagesize();
	uint8_t *memory = memory_create(PAGES * page);
	enum soft_access model[PAGES];
	unsigned int seed = 1;

	for (size_t i = 0; i < PAGES; i++) {
		unsigned int draw = (unsigned int)rand_r(&seed) % 8;

		model[i] = draw < 2 ? draw : SOFT_READ_ONLY + draw % 2;
		expect_equal(model[i] == SOFT_UNMAPPED
				     ? munmap(memory + i * page, page)
				     : mprotect(memory + i * page, page, protections[model[i]]),
			     0);
	}
	if (variant)
		imitate_old_kernel();
	for (size_t first = 0; first + 4 <= PAGES; first++) {
		size_t last = first + first % 4;
		enum soft_access least = SOFT_WRITABLE;

		for (size_t i = first; i <= last; i++)
			least = model[i] < least ? model[i] : least;
		expect_equal(access_to(memory + first * page, (last - first + 1) * page), least);
		if (last > first)
			expect_equal(access_to(memory + first * page + page - 1,
					       (last - first - 1) * page + 2),
				     least);
	}
}

/* One page in a long range differs, so the ends of mappings have to be searched for. */
TEST_EACH(one_page_decides_for_a_long_range, 2)
{
	enum { PAGES = 37 };
	size_t page = (size_t)getpagesize();
	uint8_t *memory = memory_create(PAGES * page);

	if (variant)
		imitate_old_kernel();
	for (size_t i = 0; i < PAGES; i++) {
		expect_equal(mprotect(memory + i * page, page, PROT_NONE), 0);
		expect_equal(access_to(memory, PAGES * page), SOFT_NO_ACCESS);
		expect_equal(mprotect(memory + i * page, page, PROT_READ), 0);
		expect_equal(access_to(memory, PAGES * page), SOFT_READ_ONLY);
		expect_equal(mprotect(memory + i * page, page, PROT_READ | PROT_WRITE), 0);
		expect_equal(access_to(memory, PAGES * page), SOFT_WRITABLE);
	}
	expect_equal(soft_examine_memory(memory, PAGES * page, true).kernel_reaches, !variant);
	expect_untouched(memory, PAGES * page);
}
