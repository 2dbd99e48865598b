/* Which thread calls a user-defined op in a legacy reduction.
 *
 * In a blocking one it is the caller. In a nonblocking one, a program that has asked for no threads
 * calls it from its waits and tests. A worker does so only where the program would hang otherwise.
 */
#ifndef MS_ENGINE_USER_OP_H
#define MS_ENGINE_USER_OP_H

#include <pthread.h>

#include "engine/task.h"

/* A task's calls of its op. */
struct ms_user_op {
    struct ms_task *task;
    bool is_for_program;
    pthread_t caller;
    struct ms_link link;           /* while its work waits for a thread */
    uint64_t holds_up_peers_since; /* or 0 */
};

/* For prepare: notes who is to call the op after this start. */
void ms_user_op_assign(struct ms_user_op *op, struct ms_task *task, const struct ms_place *place);

/* Like ms_task_offload(), for work that calls the op. */
void ms_user_op_offload(struct ms_user_op *op, void (*work)(struct ms_task *task),
                        bool holds_up_peers);

/* With the engine's lock: such work for the calling thread to do without the lock, or NULL. */
struct ms_job *ms_user_op_take(void);

/* Set once a nonblocking reduction has left its op to the program. */
extern atomic_bool ms_user_op_awaits_program;

/* At the end of a call that waits: does such work, once no worker is at it. */
void ms_user_op_catch_up(void);

/* With the engine's lock, in every pass. */
void ms_user_op_tick(void);

#endif
