/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs the tests of software RoCE, in a network namespace of their own. */
#include <stdio.h>

#include "test/api/harness/harness.h"
#include "test/faults/system.h"

#define EXIT_SKIPPED 77

int main(void)
{
	if (!enter_new_network() && !(become_root_of_a_user_namespace() && enter_new_network())) {
		perror("SKIP: needs user and network namespaces");
		return getenv("CI") ? EXIT_FAILURE : EXIT_SKIPPED;
	}
	setenv("DAPL_TEST_IA", "roce-lo", 1);
	setenv("DAPL_TEST_LINK", "roce", 1);
	setenv("DAPL_SOFT_SHM", "0", 1);
	/* "make check-roce" asks for those that take seconds. */
	if (!getenv("CK_INCLUDE_TAGS"))
		setenv("CK_EXCLUDE_TAGS", "slow", 0);
	return harness_run();
}
