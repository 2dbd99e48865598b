/* A fabric: the ranks of one of the program's communicators, and the way to each.
 * Every stream communicator made from that one, or derived from those, shares it. */
#ifndef MS_TRANSPORT_FABRIC_H
#define MS_TRANSPORT_FABRIC_H

#include <mpi.h>

#include "transport/endpoint.h"
#include "transport/transport.h"
#include "util/map.h"

enum {
    MS_CONTROL_TAG = 0
}; /* bulk data uses the others */

struct ms_fabric {
    atomic_int refs;
    MPI_Comm comm; /* private; MPI_COMM_NULL for a local fabric, which makes no call into the MPI */
    MPI_Group group;
    uint64_t id;
    int rank, size;
    int *nodes;                      /* for each rank, the lowest rank on its node */
    struct ms_endpoint **neighbours; /* for each rank, NULL if it is on another node */
    bool spans_nodes;

    /* The engine's. */
    int last_tag;
    struct ms_credits *credits; /* by rank, for those on other nodes */
    int64_t widening;           /* of all their windows */

    atomic_size_t backlog_bytes;
    atomic_int unsent; /* messages, which keep it from being swept */

    /* Guarded by ms_mpi_lock. */
    struct ms_pmpi_message *arriving;
    struct ms_list waiting, sent;
    int posted;         /* the length of sent */
    size_t unchecked;   /* bytes since its last synchronous send */
    uint64_t active_at; /* its last message */
    bool is_active;
    bool has_left;       /* this rank sends no more, and has entered the barrier */
    MPI_Request leaving; /* that barrier */
    bool is_deserted;    /* every rank has */
    struct ms_link link;
    struct ms_fabric *next;
};

/* Every fabric that has not been swept away, newest first. */
extern _Atomic(struct ms_fabric *) ms_fabrics;

/* The reasons to make progress in the MPI: fabrics that span nodes or are unused, and bulks. */
extern atomic_int ms_fabrics_need_mpi;

/* Collective over comm, an intracommunicator. */
int ms_fabric_create(MPI_Comm comm, struct ms_fabric **fabric);

/* A fabric of processes on this node, this one included, that have met. */
int ms_fabric_create_local(struct ms_endpoint *const *endpoints, const int *world_ranks, int size,
                           struct ms_fabric **fabric);

void ms_fabric_release(struct ms_fabric *fabric);

/* The fabric with an id, or NULL. The caller counts unsent down when it has sent its message. */
struct ms_fabric *ms_fabric_find(uint64_t id);

/* The fabric after one, the first after NULL, and NULL after the last. Each stays until the next
 * call, so a loop has to go to the end. */
struct ms_fabric *ms_fabric_next(struct ms_fabric *fabric);

/* With ms_mpi_lock: tells the ranks of each fabric that spans nodes that this one sends no more.
 * True once all of them have said so. */
bool ms_fabric_leave_all(void);

/* With ms_mpi_lock: destroys the fabrics that no rank uses any more, or all of them. */
void ms_fabric_sweep(bool all);

static inline struct ms_peer ms_fabric_peer(struct ms_fabric *fabric, int rank)
{
    struct ms_endpoint *neighbour = fabric->neighbours[rank];

    return (struct ms_peer){fabric, rank, neighbour ? neighbour : &ms_remote};
}

/* A tag that no recent bulk transfer to this process has. */
int ms_fabric_next_tag(struct ms_fabric *fabric);

/* Stops pmpi.c's receive on a fabric. */
void ms_transport_pmpi_close(struct ms_fabric *fabric);

#endif
