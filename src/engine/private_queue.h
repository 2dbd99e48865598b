/* The kernel route for legacy calls, which have no stream of the program's to launch on. */
#ifndef MS_ENGINE_PRIVATE_QUEUE_H
#define MS_ENGINE_PRIVATE_QUEUE_H

#include "engine/task.h"

/* Starts held tasks by an attempt on a private queue, which tries for a moment to complete them,
 * and waits for that. False if they have to take the general route. For one thread at a time. */
bool ms_enqueue_attempt(struct ms_task *const *tasks, size_t count);

#endif
