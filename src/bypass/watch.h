/* Calls on host memory. The MPI gets them as they are, and the program keeps the MPI's requests, so
 * they cost little more than without us. We only watch for empty messages, since a neighbour may
 * have handed off device data. The generated wrappers call these around the MPI's function. */
#ifndef MS_BYPASS_WATCH_H
#define MS_BYPASS_WATCH_H

#include "bypass/passage.h"
#include "bypass/receipt.h"

/* A receive's arguments. */
struct ms_watched {
    const char *name;
    MPI_Comm comm;
    void *buf;
    MPI_Count count;
    MPI_Datatype type;
    int source, tag;
    uint64_t after; /* ms_receipt_order(), before the MPI's call */
};

/* Whether a send looks like a placeholder. */
static inline bool ms_watch_is_empty(MPI_Count count, MPI_Datatype type)
{
    MPI_Count size = 1;

    if (count > 0 && type && type != MPI_DATATYPE_NULL)
        PMPI_Type_size_x(type, &size);
    return !count || !size;
}

/* Before any send. */
static inline void ms_watch_send(MPI_Comm comm, MPI_Count count, MPI_Datatype type, int dest,
                                 int tag, bool persistent)
{
    if (ms_neighbours.count && ms_watch_is_empty(count, type))
        ms_handoff_count_empty(ms_circle_find(comm), dest, tag, persistent);
}

int ms_watch_look_behind(const struct ms_watched *receive, MPI_Status *status);

/* After a blocking receive that has returned code. status is not MPI_STATUS_IGNORE. */
static inline int ms_watch_received(const struct ms_watched *receive, MPI_Status *status, int code)
{
    int bytes = 1;

    if (!code && ms_neighbours.count)
        PMPI_Get_count(status, MPI_BYTE, &bytes);
    if (atomic_load_explicit(&ms_passage_orphans, memory_order_relaxed))
        ms_passage_serve_orphans();
    return bytes ? code : ms_watch_look_behind(receive, status);
}

/* After a nonblocking or a persistent one. */
int ms_watch_request(const struct ms_watched *receive, const MPI_Request *request, bool persistent,
                     int code);

extern atomic_size_t ms_watch_count;

static inline bool ms_watch_has_requests(void)
{
    return atomic_load_explicit(&ms_watch_count, memory_order_relaxed);
}

/* PMPI_Startall. */
int ms_watch_start(int count, MPI_Request *requests);

/* PMPI_Request_free. An active receive goes on. */
int ms_watch_free(MPI_Request *request);

/* These two need the lock of the bypass. */

/* The passage of a request, or NULL. */
struct ms_passage *ms_watch_find(MPI_Request request);

/* For one that is done, once the MPI has ended its request's round. */
void ms_watch_retire(struct ms_passage *receive);

void ms_watch_close(void);

#endif
