/* The roll call: how a job's ranks on a node learn which of them have the library, without a
 * message that the others could see.
 *
 * Before MPI_Init each signs a sheet of shared memory, whose label names the job. After it, each
 * looks through /proc and chooses the first signer as its keeper. The keeper hears the choice of
 * every signer that it finds, and then writes the roll: those that chose it. MPI_Init waits for the
 * node's ranks, so none signs late. If one did, it would be left off the roll, and read that. */
#ifndef MS_BYPASS_ROLL_H
#define MS_BYPASS_ROLL_H

#include <stdbool.h>
#include <stddef.h>

enum {
    MS_ROLL_MOST = 256,
    MS_ROLL_ROUNDS = 2,
    MS_ROLL_BYTES = 512
};

/* Before PMPI_Init. */
void ms_roll_sign(void);

/* After it: gives the number on the roll, or 0 if this process has not signed. */
int ms_roll_call(void);

/* Collective over the roll: one round of an allgather. It fails only if a process has ended. */
int ms_roll_gather(const void *own, size_t bytes, void *all);

void ms_roll_leave(void);

#endif
