/* Requests that the program has freed while they were active.
 *
 * It learns from some later call that their operations are over, and then their data has to be
 * there. So every call that can tell it anything about another rank ends by serving them. */
#ifndef MS_REQUEST_FREED_H
#define MS_REQUEST_FREED_H

#include "engine/orphans.h"
#include "request/request.h"
#include "util/stall.h"

extern atomic_size_t ms_freed_count;

/* Takes the request, and destroys it once it is done. */
void ms_freed_add(struct ms_request *request, enum ms_remainder remainder);

void ms_freed_progress(void);

static inline void ms_freed_end_call(const bool *unused)
{
    (void)unused;
    if (atomic_load_explicit(&ms_freed_count, memory_order_relaxed) ||
        atomic_load_explicit(&ms_orphan_count, memory_order_relaxed))
        ms_freed_progress();
}

/* Opens the block of such a call. */
#define MS_HEARS_FROM_PEERS(call)                                                                  \
    MS_WAITS_IN(call);                                                                             \
    __attribute__((cleanup(ms_freed_end_call))) const bool ms_ends_call = true

/* For MPI_Finalize: completes the sends, and the receives that a neighbour's send matches. */
void ms_freed_close(void);

#endif
