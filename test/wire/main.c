/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs the tests of the software provider's wires and parts, whatever the environment chooses. */
#include "test/api/harness/harness.h"

int main(void)
{
	static const char *const choices[] = { "DAPL_TEST_IA",	   "DAPL_TEST_LINK",
					       "DAPL_SOFT_SHM",	   "DAPL_SOFT_CRC",
					       "DAPL_SOFT_DIRECT", "DAPL_DBG_TYPE",
					       "DAPL_DBG_DEST",	   "DAPL_DBG_LEVEL",
					       "DAPL_KEY_FILE",	   "DAPL_NAT_ADDRESSES" };

	for (int i = 0; i < COUNT_OF(choices); i++)
		unsetenv(choices[i]);
	return harness_run();
}
