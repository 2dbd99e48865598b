/* Orphans: tasks that nobody will wait for. Later legacy calls serve them, and so does the end. */
#ifndef MS_ENGINE_ORPHANS_H
#define MS_ENGINE_ORPHANS_H

#include "engine/task.h"

extern atomic_size_t ms_orphan_count;

/* Takes over a reference. */
void ms_orphans_adopt(struct ms_task *task);

/* Serves some, taking turns. */
void ms_orphans_serve(void);

/* The same, and completes the receives whose sends are complete. */
void ms_orphans_serve_receives(void);

/* Finishes the sends and all that is enqueued, and serves the receives while a peer may send. */
void ms_orphans_close(void);

#endif
