/* Starts and completes matched requests in each of the ways. */
#ifndef TEST_ROUNDS_H
#define TEST_ROUNDS_H

#include "../lib/summary.h"
#include "calls.h"

enum way {
    ON_HOST,
    ON_STREAM,
    STREAM_THEN_HOST,
    HOST_THEN_STREAM,
    IN_GRAPH,
    IN_KERNEL,
    WAYS
};

/* Some requests that are matched, with their handles if kernels take them. */
struct batch {
    MPI_Request requests[MOST_HANDLES];
    MPI_Status statuses[MOST_HANDLES]; /* of the last round, unless a kernel ran it */
    MPIX_Prequest handles[MOST_HANDLES];
    int count;
};

extern struct test_queue *q;

/* summary_init() and the queue; then its end and summary_finish(). */
void rounds_init(void);
void rounds_finish(void);

void match(struct batch *batch, bool with_handles);
void free_batch(struct batch *batch);

/* For all ways but IN_GRAPH, which only run_round() takes. */
void start_round(struct batch *batch, enum way way);
void end_round(struct batch *batch, enum way way);
void run_round(struct batch *batch, enum way way);

/* Puts a kernel on the stream. */
void launch(struct calls calls);
struct calls calls_on(const struct batch *batch, enum call_verb verb);

/* Synchronizes, and gives the error class that a kernel has had since the last call, or 0. */
int kernel_error(void);

#endif
