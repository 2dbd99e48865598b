/* The lock of the bypass. It guards receives and unexpected messages.
 * Error handlers may call back in while it is held. */
#ifndef MS_BYPASS_LOCK_H
#define MS_BYPASS_LOCK_H

#include <pthread.h>

#include "util/runtime.h"

/* A recursive mutex would cost a host message more than all the rest of the bypass. */
struct ms_bypass_lock {
    _Atomic pthread_t owner; /* or 0 */
    unsigned depth;
};

extern struct ms_bypass_lock ms_the_bypass_lock;

static inline void ms_bypass_lock(void)
{
    struct ms_bypass_lock *lock = &ms_the_bypass_lock;
    struct ms_backoff backoff = {0};

    if (!ms_runtime_is_threaded)
        return;
    for (pthread_t self = pthread_self(), owner; (owner = lock->owner) != self;
         ms_backoff_pause(&backoff))
        if (!owner && atomic_compare_exchange_weak(&lock->owner, &owner, self))
            break;
    lock->depth++;
}

static inline void ms_bypass_unlock(void)
{
    if (ms_runtime_is_threaded && !--ms_the_bypass_lock.depth)
        atomic_store_explicit(&ms_the_bypass_lock.owner, 0, memory_order_release);
}

#endif
