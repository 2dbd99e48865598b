/* Neighbours: the ranks of MPI_COMM_WORLD on this node that take part in the bypass. All of them
 * have the same list. */
#ifndef MS_BYPASS_NEIGHBOURS_H
#define MS_BYPASS_NEIGHBOURS_H

#include "bypass/segment.h"
#include "transport/fabric.h"

struct ms_neighbour {
    struct ms_endpoint *endpoint;
    struct ms_segment *segment;
    pid_t pid;
    bool is_threaded; /* its MPI has MPI_THREAD_MULTIPLE */

    /* Hints for the next send to it. */
    atomic_uint polls_at_move; /* its polls, plus one, when this rank last moved data for it */
    atomic_size_t last_pushed; /* among its posted buffers */
};

struct ms_neighbours {
    int count; /* this rank included; 0 without the bypass */
    int self;
    struct ms_fabric *fabric; /* whose ranks they are */
    struct ms_neighbour all[MS_MOST_NEIGHBOURS];
};

extern struct ms_neighbours ms_neighbours;

/* Ends the bootstrap, and meets its members. objection, if given, says why this rank stays out. It
 * fails if they differ in whether MPI_COMM_WORLD is to be full. */
int ms_neighbours_meet(bool is_world_full, const char *objection);

/* For a call that stages so many bytes for want of a bypass: see util/fallback.h. */
void ms_neighbours_note_staging(MPI_Comm comm, size_t bytes);

/* Whether a rank that is no neighbour can be taken to be on another node. */
bool ms_neighbours_are_known(void);

/* For MPI_Finalize. The first says that this rank's sends are complete, and the second whether all
 * neighbours have said so. */
void ms_neighbours_end_sends(void);
bool ms_neighbours_have_sent_all(void);

void ms_neighbours_close(void);

static inline struct ms_segment *ms_own_segment(void)
{
    return ms_neighbours.all[ms_neighbours.self].segment;
}

#endif
