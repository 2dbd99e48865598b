/* Puts gates on a stream. */
#ifndef MS_ENGINE_ENQUEUE_H
#define MS_ENGINE_ENQUEUE_H

#include "engine/gate.h"

/* Enqueues one gate for the entries, preparing the tasks that it starts. The gate takes references
 * of its own. */
int ms_enqueue(struct ms_stream *stream, const struct ms_place *place,
               const struct ms_entry *entries, size_t count, enum ms_goal goal);

#endif
