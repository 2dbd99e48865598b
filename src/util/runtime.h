/* What the library needs of the MPI below it. */
#ifndef MS_UTIL_RUNTIME_H
#define MS_UTIL_RUNTIME_H

#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "util/lock.h"

/* The largest tag. Valid once ms_runtime_self() has succeeded. */
extern int ms_tag_ub;

/* The live windows that the MPI serves itself. An access to one may wait for our next poke. */
extern atomic_int ms_runtime_windows;

/* Whether the MPI has MPI_THREAD_MULTIPLE. Without that, no thread of ours may call it. */
extern bool ms_runtime_is_threaded;

/* False if the program has been told a lower level, and has no session. */
extern atomic_bool ms_runtime_is_concurrent;

/* Fails unless the MPI has it. */
int ms_runtime_require_threads(void);

/* A private communicator of this process alone, on which errors return. */
int ms_runtime_self(MPI_Comm *self);

/* Whether the MPI is Open MPI, which a build for the standard ABI learns only when it runs. */
bool ms_runtime_is_open_mpi(void);

/* Lets the MPI move its own operations along while a thread waits for ours. */
void ms_runtime_poke(void);

/* Waits for a thread that is making progress in the MPI for the engine. If it has just completed a
 * collective, it holds that call's handles, and would run the delete callbacks of one that is
 * freed.
 */
void ms_runtime_await_pass(void);

/* Open MPI 5 loses a message if another thread makes progress while a communicator is made from a
 * group. These enclose such a call, during which our threads at first stay out of the MPI, and then
 * enter it seldom. */
void ms_runtime_hush(void);
void ms_runtime_unhush(void);
bool ms_runtime_may_drive(void);

/* Held while a thread makes progress in the MPI for the engine. Comes before the engine's lock. */
extern struct ms_lock ms_mpi_lock;

/* A copy of comm without its attributes, on which errors return. Collective. */
int ms_runtime_private_copy(MPI_Comm comm, MPI_Comm *copy);

/* PMPI_Wait that lets other ranks have the core. */
int ms_runtime_wait(MPI_Request *request, MPI_Status *status);

/* Collective: the failure of another rank, where err is none. */
int ms_runtime_hear_others(MPI_Comm comm, int err);

/* Collective: err, or the failure of another rank, so that all of them go on or none does. */
static inline int ms_runtime_agree(MPI_Comm comm, int err)
{
    int other = ms_runtime_hear_others(comm, err);

    return err ? err : other;
}

void ms_runtime_close(void);

#endif
