/* Neighbours: the ranks of MPI_COMM_WORLD on this node that take part in the bypass. All of them
 * have the same list. */
#ifndef MS_BYPASS_NEIGHBOURS_H
#define MS_BYPASS_NEIGHBOURS_H

#include "bypass/desk.h"
#include "transport/fabric.h"

struct ms_neighbour {
    struct ms_endpoint *endpoint;
    struct ms_desk *desk;
    _Atomic uint64_t empties[MS_TAG_GROUPS]; /* the messages without data that it has been sent */
};

struct ms_neighbours {
    int count; /* this rank included; 0 without the bypass */
    int self;
    struct ms_fabric *fabric; /* whose ranks they are */
    struct ms_neighbour all[MS_ROLL_MOST];
};

extern struct ms_neighbours ms_neighbours;

/* Calls the roll, and meets those on it. objection, if given, says why this rank stays out. It
 * fails if they differ in whether MPI_COMM_WORLD is to be full. */
int ms_neighbours_meet(bool is_world_full, const char *objection);

void ms_neighbours_close(void);

static inline struct ms_desk *ms_own_desk(void)
{
    return ms_neighbours.all[ms_neighbours.self].desk;
}

#endif
