/* The library's own threads. */
#ifndef MS_UTIL_THREAD_H
#define MS_UTIL_THREAD_H

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>

/* Starts a thread that takes none of the program's signals, and whose naps end on time. */
int ms_thread_start(const char *name, void *(*run)(void *), void *arg, pthread_t *thread);

/* Names the one thread that ms_thread_place() moves, or with NULL, none. */
void ms_thread_keep_placed(const pthread_t *thread);

/* Binds that thread, now or once it is named. True if the cores are others than before. */
bool ms_thread_place(const cpu_set_t *cores);

/* Whether the calling thread is one of the library's, each of which sets this. */
extern _Thread_local bool ms_thread_is_ours;

/* What such a thread calls before it may drive the MPI, or NULL. */
extern void (*_Atomic ms_thread_equipment)(void);

static inline void ms_thread_equip(void)
{
    void (*equip)(void) = ms_thread_equipment;

    if (equip)
        equip();
}

#endif
