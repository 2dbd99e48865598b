/* The library's own threads. */
#ifndef MS_UTIL_THREAD_H
#define MS_UTIL_THREAD_H

#include <pthread.h>

/* Starts a thread that takes none of the program's signals, and whose naps end on time. */
int ms_thread_start(const char *name, void *(*run)(void *), void *arg, pthread_t *thread);

#endif
