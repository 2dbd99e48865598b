/* Keeps a handle of the program's valid while an enqueued operation still has to give it to the
 * MPI. A user-defined op must see the very datatype handle that the program passed, so a copy won't
 * do. */
#ifndef MS_UTIL_HOLD_H
#define MS_UTIL_HOLD_H

#include <mpi.h>
#include <stdbool.h>

#include "util/map.h"

enum ms_hold_kind {
    MS_HOLD_TYPE,
    MS_HOLD_OP,
    MS_HOLD_COMM,
    MS_HOLD_KINDS
};

/* The handles that one operation holds. A zeroed set is empty. */
struct ms_holds {
    struct ms_hold **items;
    size_t count, room;
};

int ms_holds_add(struct ms_holds *holds, enum ms_hold_kind kind, uint64_t key);

/* Empties the set, and has the frees done that were put off: by a worker, if one may call the MPI.
 */
void ms_holds_release(struct ms_holds *holds);

bool ms_hold_exists(enum ms_hold_kind kind, uint64_t key);

/* For the wrappers of the free calls. True if the handle is held, and will be freed later. */
bool ms_hold_defer_free(enum ms_hold_kind kind, uint64_t key);

void ms_hold_close(void);

#endif
