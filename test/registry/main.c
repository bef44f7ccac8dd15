/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs the tests of the registry. */
#include "test/api/harness/harness.h"

int main(void)
{
	return harness_run();
}
