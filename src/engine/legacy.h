/* Tasks in a legacy call: the calling thread starts them and is their gate. */
#ifndef MS_ENGINE_LEGACY_H
#define MS_ENGINE_LEGACY_H

#include "engine/engine.h"

/* Prepares and starts the tasks, in order. If they are nonblocking, also gets them underway, or
 * defers them: see deferred.h. */
int ms_legacy_start(struct ms_task *const *tasks, size_t count, bool nonblocking);

/* The rest of that, for tasks whose starts were deferred. */
int ms_legacy_get_underway(struct ms_task *const *tasks, size_t count);

/* Makes a pass, and the copies that are due. It waits for nothing but those, and peers' engines. */
int ms_legacy_serve(struct ms_task *const *tasks, size_t count, enum ms_activity *activity);

/* The same, leaving alone the deferred starts and the freed requests. */
int ms_legacy_serve_only(struct ms_task *const *tasks, size_t count, enum ms_activity *activity);

/* Serves the tasks until all are done. */
int ms_legacy_wait(struct ms_task *const *tasks, size_t count);

/* The state of a loop around ms_legacy_serve(). Zero it at the start. */
struct ms_legacy_backoff {
    struct ms_backoff backoff;
    bool reported;
};

/* Pauses such a loop, and reports the tasks if it stalls. */
void ms_legacy_pause(struct ms_task *const *tasks, size_t count, enum ms_activity activity,
                     struct ms_legacy_backoff *waiting);

/* Ends a test or probe that has found nothing: the program may well call it in a loop. */
void ms_legacy_give_way(void);

/* Asks a task that can be cancelled to end early. */
void ms_legacy_cancel(struct ms_task *task);

#endif
