/* With MPI_THREAD_MULTIPLE, MPICH runs some of the program's callbacks under its lock, and aborts
 * if they call MPI. A program that did not ask for that level has them deferred until the MPI
 * unlocks, which is before its call returns. */
#ifndef MS_INTERPOSE_DEFERRED_H
#define MS_INTERPOSE_DEFERRED_H

#include <stdatomic.h>
#include <stdbool.h>

#include "util/list.h"

struct ms_deferred {
    struct ms_link link;
    void (*run)(struct ms_deferred *deferred);
};

/* Whether the library has asked for a higher thread level than the program. */
extern atomic_bool ms_deferred_is_raised;

/* Call this when the program registers such a callback. False if it will never be deferred. */
bool ms_deferred_prepare(void);

/* Whether the calling thread holds a lock of the MPI's. */
bool ms_deferred_is_locked(void);

/* Only while it does. The calling thread runs these in order. */
void ms_deferred_add(struct ms_deferred *deferred);

#endif
