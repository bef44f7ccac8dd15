/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs the tests that the other files of this program declare. */
#include "harness/harness.h"

int main(void)
{
	return harness_run();
}
