/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * probe LIBRARY local|global MAJOR MINOR NAME: loads a registry at run time as MPI libraries do,
 * and prints the adapter name of an IA.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include <dat2/dat_redirection.h>

int main(int argc, char **argv)
{
	DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
	DAT_IA_HANDLE ia;
	DAT_IA_ATTR attr; /* of the same size in 1.2, and with the same start */

	if (argc != 6)
		return EXIT_FAILURE;

	void *library = dlopen(
		argv[1], RTLD_NOW | (strcmp(argv[2], "global") == 0 ? RTLD_GLOBAL : RTLD_LOCAL));

	if (!library) {
		fprintf(stderr, "%s\n", dlerror());
		return EXIT_FAILURE;
	}

	DAT_IA_OPENV_FUNC open_ia = (DAT_IA_OPENV_FUNC)dlsym(library, "dat_ia_openv");
	DAT_IA_QUERY_FUNC query_ia = (DAT_IA_QUERY_FUNC)dlsym(library, "dat_ia_query");
	DAT_IA_CLOSE_FUNC close_ia = (DAT_IA_CLOSE_FUNC)dlsym(library, "dat_ia_close");

	if (open_ia(argv[5], 8, &evd, &ia, strtoul(argv[3], NULL, 10), strtoul(argv[4], NULL, 10),
		    DAT_FALSE) != DAT_SUCCESS ||
	    query_ia(ia, NULL, DAT_IA_FIELD_IA_ADAPTER_NAME, &attr, 0, NULL) != DAT_SUCCESS ||
	    close_ia(ia, DAT_CLOSE_GRACEFUL_FLAG) != DAT_SUCCESS)
		return EXIT_FAILURE;
	puts(attr.adapter_name);
	return dlclose(library);
}
