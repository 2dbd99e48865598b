/* With MPI_THREAD_MULTIPLE, MPICH runs some of the program's callbacks under its lock, and aborts
 * if they call MPI. A program that did not ask for that level has them deferred until the MPI
 * unlocks, which is before its call returns. */
#ifndef MS_INTERPOSE_CALLBACK_H
#define MS_INTERPOSE_CALLBACK_H

#include <stdatomic.h>
#include <stdbool.h>

#include "util/list.h"

struct ms_callback {
    struct ms_link link;
    void (*run)(struct ms_callback *callback);
};

/* Whether the library has asked for a higher thread level than the program. */
extern atomic_bool ms_callback_may_be_locked;

/* Call this when the program registers such a callback. False if it will never be deferred. */
bool ms_callback_prepare(void);

/* Whether the calling thread holds a lock of the MPI's. */
bool ms_callback_is_locked(void);

/* Only while it does. The calling thread runs these in order. */
void ms_callback_defer(struct ms_callback *callback);

#endif
