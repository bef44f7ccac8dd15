/* SPDX-License-Identifier: BSD-2-Clause */
/* The cases of the functional test. */
#ifndef DAPLTEST_FUNCTIONAL_H
#define DAPLTEST_FUNCTIONAL_H

#include "test/dapltest/object_set.h"
#include "test/dapltest/options.h"

/* Each case gets a fresh one, and need not free what it makes. */
struct fixture {
	const struct options *options;
	struct object_set set;
	bool unsupported;
};

struct test_case {
	const char *description;
	bool (*run)(struct fixture *fixture);
};

/* Each list ends with an empty case. A case's index is its number on the command line. */
extern const struct test_case hwconn_cases[];
extern const struct test_case endpoint_cases[];
extern const struct test_case pz_cases[];
extern const struct test_case mem_cases[];
extern const struct test_case connmgt_cases[];
extern const struct test_case queryinfo_cases[];

bool expect_status(DAT_RETURN status, DAT_RETURN type, const char *call);
/* As dat_ok, but a feature that the provider lacks ends the case as unsupported. */
bool optional_ok(struct fixture *fixture, DAT_RETURN status, const char *call);

#define EXPECT_ERROR(type, function, ...) expect_status(function(__VA_ARGS__), type, #function)
#define EXPECT(condition) ((condition) || fail("expected %s", #condition))

#endif
