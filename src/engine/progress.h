/* The progress thread, which makes the engine's passes while the program does something else. */
#ifndef MS_ENGINE_PROGRESS_H
#define MS_ENGINE_PROGRESS_H

#include "util/wait.h"

/* It polls while anything is enqueued, dozes while legacy calls come, and otherwise sleeps. */
enum ms_rest {
    MS_AWAKE = 0,
    MS_DOZING = 1,
    MS_SLEEPING = 2
};

extern atomic_uint ms_progress_rest;

/* Starts the progress thread, if it is not running. */
int ms_progress_start(void);

/* The same, for work in which it has to call the MPI. */
int ms_progress_start_with_mpi(void);
bool ms_progress_is_running(void);

void ms_progress_stop(void);

/* Wakes the thread if it rests in one of these ways. */
static inline void ms_progress_wake(unsigned rests)
{
    if (ms_progress_rest & rests) {
        ms_progress_rest = MS_AWAKE;
        ms_wake(&ms_progress_rest);
    }
}

#endif
