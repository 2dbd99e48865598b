/* Gates that are through, until they are destroyed. */
#ifndef MS_ENGINE_DESTROY_H
#define MS_ENGINE_DESTROY_H

#include "engine/gate.h"

/* With the engine's lock. */
void ms_engine_retire(struct ms_gate *gate);
void ms_engine_tend_retired(void);  /* at the end of each pass */
void ms_engine_flush_retired(void); /* destroys them all */

/* For a thread that has just enqueued, without the lock: destroys some. */
void ms_engine_collect(void);

#endif
