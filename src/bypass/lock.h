/* The lock of the bypass. It guards passages, claims and the references to circles. Error handlers
 * may call back in while it is held. */
#ifndef MS_BYPASS_LOCK_H
#define MS_BYPASS_LOCK_H

#include <pthread.h>

#include "util/runtime.h"

extern pthread_mutex_t ms_bypass_mutex;

static inline void ms_bypass_lock(void)
{
    if (ms_runtime_is_threaded)
        pthread_mutex_lock(&ms_bypass_mutex);
}

static inline void ms_bypass_unlock(void)
{
    if (ms_runtime_is_threaded)
        pthread_mutex_unlock(&ms_bypass_mutex);
}

#endif
