/* The bootstrap: how a job's ranks on a node learn which of them have the library, without a
 * message that the others could see.
 *
 * Before MPI_Init each makes a page of shared memory, whose label names the job. After it, each
 * looks through /proc and chooses the first with such a page as its leader. The leader hears the
 * choice of every process that it finds, and then lists the members: those that chose it. MPI_Init
 * waits for the node's ranks, so no page is late. If one were, its owner would not be listed. */
#ifndef MS_BYPASS_BOOTSTRAP_H
#define MS_BYPASS_BOOTSTRAP_H

#include <stdbool.h>
#include <stddef.h>

enum {
    MS_MOST_NEIGHBOURS = 256,
    MS_BOOTSTRAP_ROUNDS = 2,
    MS_BOOTSTRAP_BYTES = 512
};

/* Before PMPI_Init. */
void ms_bootstrap_begin(void);

/* After it: gives the number of members, or 0 if this process has no page. */
int ms_bootstrap_join(void);

/* Collective over the members: one round of an allgather. It fails only if a process has ended. */
int ms_bootstrap_allgather(const void *own, size_t bytes, void *all);

void ms_bootstrap_end(void);

#endif
