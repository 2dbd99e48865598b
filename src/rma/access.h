/* One access to a window's memory, by a process that can reach it: an origin that has mapped it, or
 * the target on an origin's behalf. */
#ifndef MS_RMA_ACCESS_H
#define MS_RMA_ACCESS_H

#include "coll/reducer.h"
#include "engine/gate.h"

/* Work on the host, and then the copies that it has queued. */
struct ms_rma_step {
    struct ms_job job;
    void (*work)(struct ms_rma_step *step);
    atomic_bool working;
    struct ms_copier copier;
    unsigned pending;
};

/* Slow work is done by a worker, and any other at once. */
void ms_rma_step_start(struct ms_rma_step *step, void (*work)(struct ms_rma_step *step), bool slow);

/* For the work. A copy within host memory is made at once. */
void ms_rma_step_copy(struct ms_rma_step *step, struct ms_view to, struct ms_view from,
                      size_t bytes);

/* With the engine's lock: gives the gate the copies. Returns the step's needs, or 0 if it is over.
 */
unsigned ms_rma_step_serve(struct ms_rma_step *step, struct ms_gate *gate);

struct ms_access {
    struct ms_view target, origin, compare, result;
    size_t bytes;
    bool reads, writes, compares;
    bool by_runs;                     /* the target's layout is walked on the host */
    const struct ms_reducer *reducer; /* NULL if what it writes replaces what was there */
    atomic_bool *accumulate_lock;     /* of the target, if the access is atomic */

    /* Zero when it is not running. */
    int phase;
    struct ms_rma_step step;
    char *scratch;
    struct ms_reduction reduction;
};

/* Whether a kernel does the arithmetic. If not, the host does, between a read and a write. */
bool ms_access_reduces(const struct ms_access *access);
bool ms_access_computes_on_host(const struct ms_access *access);

/* The launches of the copy kernel that it takes. */
unsigned ms_access_launches(const struct ms_access *access);

/* With the engine's lock: queues the copies that are due. Gives true once it is complete, and
 * otherwise what it needs. */
bool ms_access_serve(struct ms_access *access, struct ms_gate *gate, unsigned *need);

/* Gets the host memory that it will need, if any. The caller frees scratch if it is never served.
 */
int ms_access_reserve(struct ms_access *access);

#endif
