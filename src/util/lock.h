/* Spin locks. A debug build asserts their order, and what may not happen under the engine's. */
#ifndef MS_UTIL_LOCK_H
#define MS_UTIL_LOCK_H

#include <assert.h>
#include <mpi.h>

#include "util/wait.h"

/* A thread may wait only for a lock that is earlier in this list than all that it holds. */
enum ms_lock_rank {
    MS_LOCK_LEAF,
    MS_LOCK_TABLE, /* guards a map, which has a lock of its own */
    MS_LOCK_ENGINE,
    MS_LOCK_MPI
};

/* A zeroed lock is a free leaf. */
struct ms_lock {
    atomic_bool held;
    uint8_t rank;
};

/* A bit for each rank. Only a debug build notes leaves. */
extern _Thread_local unsigned ms_locks_held;

static inline bool ms_lock_is_held(enum ms_lock_rank rank)
{
    return ms_locks_held >> rank & 1;
}

static inline bool ms_lock_try(struct ms_lock *lock)
{
    bool taken = !atomic_load_explicit(&lock->held, memory_order_relaxed) &&
                 !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);

    if (taken && (MS_DEBUG || lock->rank))
        ms_locks_held |= 1U << lock->rank;
    return taken;
}

#define ms_lock_assert_order(lock) assert(!MS_DEBUG || !(ms_locks_held % (2U << (lock)->rank)))

static inline void ms_lock(struct ms_lock *lock)
{
    struct ms_backoff backoff = {0};

    ms_lock_assert_order(lock);
    while (!ms_lock_try(lock))
        ms_backoff_pause(&backoff);
}

static inline void ms_unlock(struct ms_lock *lock)
{
    if (MS_DEBUG || lock->rank)
        ms_locks_held &= ~(1U << lock->rank);
    atomic_store_explicit(&lock->held, false, memory_order_release);
}

/* Marks what may block, take long or call the program. */
#define ms_assert_may_block() assert(!MS_DEBUG || !ms_lock_is_held(MS_LOCK_ENGINE))

/* The MPI's calls that make progress, or can run a callback. */
#if MS_DEBUG
#define MS_MAY_BLOCK(call) (ms_assert_may_block(), call)
#define PMPI_Cancel(...) MS_MAY_BLOCK(PMPI_Cancel(__VA_ARGS__))
#define PMPI_Comm_call_errhandler(...) MS_MAY_BLOCK(PMPI_Comm_call_errhandler(__VA_ARGS__))
#define PMPI_Comm_free(...) MS_MAY_BLOCK(PMPI_Comm_free(__VA_ARGS__))
#define PMPI_Iprobe(...) MS_MAY_BLOCK(PMPI_Iprobe(__VA_ARGS__))
#define PMPI_Irecv(...) MS_MAY_BLOCK(PMPI_Irecv(__VA_ARGS__))
#define PMPI_Isend(...) MS_MAY_BLOCK(PMPI_Isend(__VA_ARGS__))
#define PMPI_Reduce_local(...) MS_MAY_BLOCK(PMPI_Reduce_local(__VA_ARGS__))
#define PMPI_Request_free(...) MS_MAY_BLOCK(PMPI_Request_free(__VA_ARGS__))
#define PMPI_Start(...) MS_MAY_BLOCK(PMPI_Start(__VA_ARGS__))
#define PMPI_Test(...) MS_MAY_BLOCK(PMPI_Test(__VA_ARGS__))
#define PMPI_Type_free(...) MS_MAY_BLOCK(PMPI_Type_free(__VA_ARGS__))
#endif

#endif
