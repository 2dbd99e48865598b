/* Gates that are through, on their way to being destroyed.
 *
 * A gate's memory, and the pools and counters that it gives back to, are next used by a thread that
 * enqueues. So the engine hands gates to that thread in bundles, which lets it fetch their cache
 * lines all at once. The engine destroys what no thread comes for. */
#ifndef MS_ENGINE_SPENT_H
#define MS_ENGINE_SPENT_H

#include "engine/gate.h"

/* With the engine's lock. */
void ms_spent_add(struct ms_gate *gate);
void ms_spent_tend(bool idle);
void ms_spent_flush(void);

/* For a thread that has just enqueued. */
void ms_spent_collect(void);

#endif
