/* SPDX-License-Identifier: BSD-2-Clause */
/* Tells ThreadSanitizer what it cannot see, and hides what races by design. */
#ifndef DAPL_UTIL_TSAN_H
#define DAPL_UTIL_TSAN_H

#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);
void __sanitizer_syscall_pre_impl_close(long fd);

/*
 * Tells TSan of a close by a raw system call, or it would report a race when the descriptor's
 * number is reused.
 */
#define DAPL_NOTE_CLOSE(fd) __sanitizer_syscall_pre_impl_close(fd)
/* Despite the name, these cover reads too. */
#define DAPL_UNCHECKED_BEGIN() AnnotateIgnoreWritesBegin(__FILE__, __LINE__)
#define DAPL_UNCHECKED_END() AnnotateIgnoreWritesEnd(__FILE__, __LINE__)
#else
#define DAPL_NOTE_CLOSE(fd) ((void)0)
#define DAPL_UNCHECKED_BEGIN() ((void)0)
#define DAPL_UNCHECKED_END() ((void)0)
#endif

/*
 * Hides a peer's write, read or atomic operation from TSan. As with an adapter's DMA, the
 * application may be polling that memory, and the synchronisation passes through the peer, where
 * TSan cannot see it.
 */
#define DAPL_ONE_SIDED(statement)       \
	do {                            \
		DAPL_UNCHECKED_BEGIN(); \
		statement;              \
		DAPL_UNCHECKED_END();   \
	} while (0)

#endif
