/* Deferred launches: those that a legacy call leaves to its wait, so that one serves many tasks. If
 * the program goes elsewhere, a worker makes them after a while. There are two kinds.
 *
 * Starts. Their wait makes one launch for all, as an attempt on a private queue if the kernel route
 * is open. Whatever could overtake them flushes them first. A worker's launch could be stuck behind
 * a stream that waits, so no start is deferred while anything is enqueued.
 *
 * Copies, of tasks that have started. They are listed only while a peer waits for them, since the
 * program may not get to their wait before that peer is through. */
#ifndef MS_ENGINE_DEFERRED_H
#define MS_ENGINE_DEFERRED_H

#include "engine/task.h"

extern atomic_size_t ms_deferred_start_count;

/* For prepared tasks. If it cannot defer their starts, it flushes all others and gives false. */
bool ms_deferred_starts_add(struct ms_task *const *tasks, size_t count);

void ms_deferred_starts_flush_slow(bool is_awaited);

/* Makes the deferred starts. If their wait follows at once, it may spend a moment on completing
 * them. */
static inline void ms_deferred_starts_flush(bool is_awaited)
{
    if (ms_deferred_start_count)
        ms_deferred_starts_flush_slow(is_awaited);
}

/* With the engine's lock: says whether a peer now waits for a task's copies. That ends when the
 * task completes. */
void ms_deferred_copies_note(struct ms_task *task, bool holds_up_peer);

/* With the engine's lock: whether a worker may yet be needed, so that the passes have to go on. */
bool ms_deferred_launches_exist(void);

/* With the engine's lock, in every pass: calls a worker for each kind that is overdue. */
void ms_deferred_launches_tick(void);

#endif
