/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Using OpenSSL in another's process: its allocator, fork and exit. By default the provider has a
 * private copy of OpenSSL. After --with-openssl=shared, the program may have used it first.
 */
#include <dlfcn.h>
#include <openssl/conf.h>
#include <openssl/err.h>
#include <pthread.h>
#include <time.h>

#include "dapl/tls/internal.h"
#include "dapl/util/log.h"

#define EXIT_PATIENCE_S 1

/* glibc's allocator, even in a program that has replaced malloc. */
void *__libc_malloc(size_t size);
void *__libc_realloc(void *memory, size_t size);
void __libc_free(void *memory);

static struct {
	/* Held across fork, so that a child inherits no global lock of OpenSSL from our threads. */
	pthread_mutex_t lock;
	bool malloc_is_replaced, has_started;
	atomic_bool is_usable; /* changed under the lock */
	BIO_METHOD *bio_method;
	OSSL_LIB_CTX *context; /* one for each process, and never freed */
} library = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void *allocate(size_t size, const char *file DAPL_UNUSED, int line DAPL_UNUSED)
{
	return size ? __libc_malloc(size) : NULL;
}

static void *reallocate(void *memory, size_t size, const char *file DAPL_UNUSED,
			int line DAPL_UNUSED)
{
	return __libc_realloc(memory, size);
}

static void release(void *memory, const char *file DAPL_UNUSED, int line DAPL_UNUSED)
{
	__libc_free(memory);
}

/*
 * OpenSSL allocates for each record, which is under a data lock, and an MPI library's malloc may
 * call dat_lmr_free. A shared OpenSSL declines the change if the program has already used it.
 */
static void bypass_replaced_malloc(void)
{
	CRYPTO_malloc_fn present;

	if (!library.malloc_is_replaced)
		return;
	CRYPTO_get_mem_functions(&present, NULL, NULL);
	if (present != CRYPTO_malloc || !CRYPTO_set_mem_functions(allocate, reallocate, release))
		dapl_log(
			DAPL_LOG_UTIL,
			"OpenSSL was in use before the first IA opened, so transfers call the program's allocator");
}

static void lock_library(void)
{
	pthread_mutex_lock(&library.lock);
}

void tls_library_leave(void)
{
	pthread_mutex_unlock(&library.lock);
}

/* A change of traffic key takes the context's locks without ours, so a child cannot rely on them.
 */
static void leave_in_child(void)
{
	library.context = NULL;
	tls_library_leave();
}

__attribute__((constructor)) static void prepare_library(void)
{
	library.malloc_is_replaced =
		dlsym(RTLD_DEFAULT, "malloc") != dlsym(RTLD_DEFAULT, "__libc_malloc");
	pthread_atfork(lock_library, tls_library_leave, leave_in_child);
}

/*
 * Sessions that are open go on, as records need none of the state that OpenSSL frees next. The wait
 * is limited, as a signal handler may call exit in the thread that has the lock.
 */
static void before_cleanup(void)
{
	struct timespec limit;
	bool is_locked;

	clock_gettime(CLOCK_REALTIME, &limit);
	limit.tv_sec += EXIT_PATIENCE_S;
	is_locked = !pthread_mutex_timedlock(&library.lock, &limit);
	library.is_usable = false;
	if (is_locked)
		tls_library_leave();
}

static long control_bio(BIO *bio DAPL_UNUSED, int command, long number DAPL_UNUSED,
			void *pointer DAPL_UNUSED)
{
	return command == BIO_CTRL_FLUSH;
}

/*
 * Connections are used until the very end of an exit, so OpenSSL is asked not to clean up then. A
 * shared one still does if the program initialised it first.
 */
static void start_library(void)
{
	library.has_started = true;
	bypass_replaced_malloc();
	if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL) || !OPENSSL_atexit(before_cleanup))
		return;
	library.bio_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "DAPL");
	library.is_usable = library.bio_method &&
			    BIO_meth_set_read_ex(library.bio_method, tls_bio_read) &&
			    BIO_meth_set_write_ex(library.bio_method, tls_bio_write) &&
			    BIO_meth_set_ctrl(library.bio_method, control_bio);
}

/* openssl.cnf chooses the implementations, such as a FIPS module. OpenSSL too ignores its faults.
 */
static OSSL_LIB_CTX *new_context(void)
{
	OSSL_LIB_CTX *context = OSSL_LIB_CTX_new();

	ERR_set_mark();
	if (context)
		CONF_modules_load_file_ex(context, NULL, NULL, CONF_MFLAGS_DEFAULT_SECTION);
	ERR_pop_to_mark();
	return context;
}

bool tls_library_enter(void)
{
	lock_library();
	if (!library.has_started)
		start_library();
	if (library.is_usable && !library.context)
		library.context = new_context();
	if (library.is_usable && library.context)
		return true;
	tls_library_leave();
	return false;
}

bool tls_library_is_gone(void)
{
	return !library.is_usable;
}

OSSL_LIB_CTX *tls_library_context(void)
{
	return library.context;
}

BIO *tls_library_new_bio(struct tls_session *session)
{
	BIO *bio = BIO_new(library.bio_method);

	if (bio) {
		BIO_set_data(bio, session);
		BIO_set_init(bio, 1);
	}
	return bio;
}
