/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * As Open MPI does, unloads the library while an IA is open and its thread has work to come.
 * This program is not linked with libdat2, and so not with the harness.
 */
#include <dlfcn.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include <dat2/udat.h>

#define CONNECT_TIMEOUT_US 100000
#define PATIENCE_MS 120000

static void *library;

static void check(int succeeded, const char *step)
{
	if (succeeded)
		return;
	printf("unload: %s failed\n0 passed, 1 failed\n", step);
	exit(EXIT_FAILURE);
}

static void *find(const char *name)
{
	void *function = dlsym(library, name);

	check(function != NULL, name);
	return function;
}

#define CALL(name, ...) check(((__typeof__(name) *)find(#name))(__VA_ARGS__) == DAT_SUCCESS, #name)

/* Starts a connect that nobody answers. The descriptor becomes readable when it times out. */
static int start_doomed_connect(void)
{
	static char fallback[] = "soft-lo";
	char *name = getenv("DAPL_TEST_IA");
	DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
	DAT_HANDLE ia, pz, cno, request_evd, connect_evd, psp, ep;
	DAT_CONN_QUAL qualifier;
	DAT_IA_ATTR attr;
	DAT_FD fd;

	CALL(dat_ia_openv, name ? name : fallback, 8, &async_evd, &ia, 2, 0, DAT_FALSE);
	CALL(dat_ia_query, ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL);
	CALL(dat_pz_create, ia, &pz);
	CALL(dat_cno_fd_create, ia, &fd, &cno);
	CALL(dat_evd_create, ia, 8, NULL, DAT_EVD_CR_FLAG, &request_evd);
	CALL(dat_evd_create, ia, 8, cno, DAT_EVD_CONNECTION_FLAG, &connect_evd);
	CALL(dat_psp_create_any, ia, &qualifier, request_evd, DAT_PSP_CONSUMER_FLAG, &psp);
	CALL(dat_ep_create, ia, pz, NULL, NULL, connect_evd, NULL, &ep);
	CALL(dat_ep_connect, ep, attr.ia_address_ptr, qualifier, CONNECT_TIMEOUT_US, 0, NULL,
	     DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
	return fd;
}

int main(void)
{
	check(!dlopen("libdat2.so.2", RTLD_NOW | RTLD_NOLOAD), "starting without the library");
	/* The second round finds whatever the first left behind. */
	for (int round = 0; round < 2; round++) {
		library = dlopen("libdat2.so.2", RTLD_NOW | RTLD_LOCAL);
		check(library != NULL, "dlopen");

		struct pollfd timed_out = { .fd = start_doomed_connect(), .events = POLLIN };

		check(dlclose(library) == 0, "dlclose");
		check(poll(&timed_out, 1, PATIENCE_MS) == 1, "hearing from the library's thread");
	}
	puts("unload: 1 passed, 0 failed");
	return EXIT_SUCCESS;
}
