/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens an IA for a query and closes it, twice, and prints its adapter's name each time. */
#include <stdio.h>

#include <dat2/udat.h>

#include <dat2/dat_ib_extensions.h>

int main(int argc, char **argv)
{
	for (int i = 0; i < 2; i++) {
		DAT_PROVIDER_ATTR provider;
		DAT_IA_HANDLE ia;
		DAT_IA_ATTR attr;

		if (argc != 2 ||
		    dat_ib_open_query(argv[1], &ia, DAT_IA_FIELD_ALL, &attr, DAT_PROVIDER_FIELD_ALL,
				      &provider) ||
		    puts(attr.adapter_name) < 0 || dat_ib_close_query(ia))
			return 1;
	}
	return 0;
}
