/* Gates that are through, on their way to being destroyed.
 *
 * A gate's memory, and the pools and counters that it gives back to, are next used by a thread that
 * enqueues. So the engine hands gates to that thread in bundles, which lets it fetch their cache
 * lines all at once. The engine destroys what no thread comes for. */
#ifndef MS_ENGINE_RETIRED_H
#define MS_ENGINE_RETIRED_H

#include "engine/gate.h"

/* With the engine's lock. */
void ms_retired_add(struct ms_gate *gate);
void ms_retired_tend(bool idle);
void ms_retired_flush(void);

/* For a thread that has just enqueued. */
void ms_retired_collect(void);

#endif
