/* A collective on a full stream communicator, as a task. Blocking, nonblocking, persistent and
 * enqueued calls all run the same schedules. */
#ifndef MS_COLL_COLLECTIVE_H
#define MS_COLL_COLLECTIVE_H

#include "call/call.h"
#include "coll/schedule.h"
#include "comm/comm.h"

enum {
    MS_MOST_SEGMENTS = 4
};

/* A part of the call, opened. */
struct ms_end {
    struct ms_buffer buffer;
    struct ms_rkey rkey;
    char *at; /* as the program gave it */
    int peer, edge;
    bool early;      /* it is packed before the start... */
    size_t early_at; /* ...to this place */
};

/* What does not change from one start to the next. */
struct ms_plan {
    atomic_int refs;
    const struct ms_algorithm *algorithm;
    enum ms_verb verb;
    bool blocking, in_place, persistent;
    int root, tag;
    size_t send_count, receive_count;
    struct ms_end *sends, *receives;
    size_t early_bytes;

    /* A long collective is cut into segments, whose copies and messages overlap. */
    size_t count; /* elements of a reduction, or bytes of a broadcast */
    int segments;

    struct ms_reducer reducer;
    size_t *starts; /* of each rank's block in a reduce-scatter, and the end of the last */
    struct ms_end ends[];
};

struct ms_collective {
    struct ms_task task;
    struct ms_plan *plan;
    struct ms_block *early;
    struct ms_schedule *offloaded; /* the segment that the task's offloaded work is for */
    struct ms_schedule segments[];
};

/* The choice of an algorithm depends only on what every rank knows. */
struct ms_algorithm {
    /* On the program's thread: fills the forecast, and makes reservations. */
    void (*forecast)(struct ms_collective *collective);
    /* When the collective starts. */
    void (*build)(struct ms_schedule *schedule);
};

extern const struct ms_algorithm ms_algorithm_barrier, ms_algorithm_exchange, ms_algorithm_tree,
    ms_algorithm_reduce;

static inline struct ms_collective *ms_collective_of(const struct ms_task *task)
{
    return MS_CONTAINER(task, struct ms_collective, task);
}

static inline const struct ms_plan *ms_plan_of(const struct ms_schedule *schedule)
{
    return ms_collective_of(schedule->task)->plan;
}

/* Whether two ends in a row are the same bytes, as the sends of an allgather are. */
static inline bool ms_end_repeats(const struct ms_end *end, const struct ms_end *first)
{
    return end > first && end[-1].buffer.view.at == end->buffer.view.at &&
           end[-1].buffer.view.layout == end->buffer.view.layout &&
           end[-1].buffer.bytes == end->buffer.bytes;
}

/* Where a schedule reads a send. */
struct ms_view ms_collective_source(const struct ms_schedule *schedule, const struct ms_end *end);

/* Forecasts copies of a buffer to or from the host, a launch for each segment. */
void ms_collective_forecast_staging(struct ms_collective *collective, const struct ms_end *end,
                                    bool in);

/* The task for a call. place is NULL for a legacy one. */
int ms_collective_make(const struct ms_call *call, struct ms_comm *comm,
                       const struct ms_place *place, struct ms_task **task);

int ms_plan_create(const struct ms_call *call, struct ms_comm *comm, const struct ms_place *place,
                   struct ms_plan **plan);
void ms_plan_release(struct ms_plan *plan);

/* Sends size bytes down a binomial tree of the ranks (NULL: all), from the one at index root. */
void ms_schedule_spread(struct ms_schedule *schedule, const int *ranks, int count, int self,
                        int root, struct ms_view view, size_t bytes);

/* An empty message to and from each of the other ranks (NULL: all). */
void ms_schedule_meet(struct ms_schedule *schedule, const int *ranks, int count, int self);

#endif
