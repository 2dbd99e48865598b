/* The thread of MPIX_Start_progress_thread. */
#ifndef MS_API_ASYNC_THREAD_H
#define MS_API_ASYNC_THREAD_H

#include <stdint.h>

/* The thread runs until each stream that has started it has stopped it. */
int ms_async_thread_start(uint64_t stream);
void ms_async_thread_stop(uint64_t stream);

/* Ends it, whichever streams have started it. */
void ms_async_thread_close(void);

#endif
