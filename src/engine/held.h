/* Held tasks: legacy starts that wait for a moment, so that one launch serves them all. The wait
 * for them makes that launch, as an attempt on a private queue if the kernel route is open.
 *
 * Whatever could overtake them releases them first. A worker does if the program goes elsewhere.
 * Its launch could be stuck behind a stream that waits, so nothing is held while any is enqueued.
 */
#ifndef MS_ENGINE_HELD_H
#define MS_ENGINE_HELD_H

#include "engine/task.h"

extern atomic_size_t ms_held_count;

/* For prepared tasks. False, once all that are held have been released, unless it holds these. */
bool ms_held_take(struct ms_task *const *tasks, size_t count);

void ms_held_release_all(bool is_awaited);

/* Starts the held tasks. If their wait follows at once, it may spend a moment on completing them.
 */
static inline void ms_held_release(bool is_awaited)
{
    if (ms_held_count)
        ms_held_release_all(is_awaited);
}

/* With the engine's lock, for each pass: calls a worker if one is due. */
void ms_held_tick(void);

#endif
