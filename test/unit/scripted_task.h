/* A task that follows a script of stages. Each stage waits for something, and then queues copies.
 */
#ifndef TEST_SCRIPTED_TASK_H
#define TEST_SCRIPTED_TASK_H

#include "engine/gate.h"

enum {
    MOST_STAGES = 4,
    MOST_COPIES = 60 /* of one stage: more than a batch holds */
};

/* What ends a stage's wait. */
enum trigger {
    AT_ONCE,
    PEER,              /* scripted_task_hear() */
    PEER_NEEDS_COPIES, /* the same, once the copies so far are done; the task asks for haste */
    COMMITMENT         /* the gate is committed */
};

struct stage {
    enum trigger trigger;
    enum ms_need need; /* while it waits. MS_NEED_PEER suits only a last stage without copies */
    int copies;
    size_t bytes; /* of each */
    enum end {
        DEVICE,
        PINNED,
        PAGEABLE
    } to, from; /* one is DEVICE */
    char *source, *target;
};

struct scripted_task {
    struct ms_task task;
    struct stage stages[MOST_STAGES];
    int stage_count;
    int tag, code; /* its result, which it has once no stage is left */

    int stage;
    bool heard;
    unsigned pending;
    unsigned need; /* its last answer */
    int starts;
};

struct scripted_task *scripted_task_create(struct ms_comm *comm, struct ms_device *device);
void scripted_task_add(struct scripted_task *task, struct stage stage);

/* A peer does what the task waits for, if there is any such thing. */
void scripted_task_hear(struct scripted_task *task);

/* Whether it waits for nothing more, and every copy of this start has arrived. */
bool scripted_task_has_delivered(const struct scripted_task *task);

/* The tasks that have not been destroyed. */
extern int scripted_tasks_alive;

#endif
