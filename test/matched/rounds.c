#include "rounds.h"

#include <stdlib.h>
#include <string.h>

struct test_queue *q;

static int *error;

void rounds_init(void)
{
    summary_init(MPI_THREAD_MULTIPLE);
    q = test_queue_create(MPI_COMM_WORLD);
    error = (int *)test_alloc(test_on_cuda ? TEST_PINNED : TEST_PAGEABLE, sizeof *error);
    *error = 0;
#ifdef MS_HAVE_CUDA
    CHECK(!test_on_cuda || !load_calls());
#endif
}

void rounds_finish(void)
{
    CHECK_EQ(kernel_error(), 0);
    test_free(error);
    test_queue_destroy(q);
    summary_finish();
}

void match(struct batch *batch, bool with_handles)
{
    OK(MPIX_Matchall(batch->count, batch->requests));
    for (int i = 0; i < batch->count && with_handles; i++)
        OK(MPIX_Prequest_create(batch->requests[i], MPI_INFO_NULL, &batch->handles[i]));
}

void free_batch(struct batch *batch)
{
    CHECK_EQ(kernel_error(), 0);
    for (int i = 0; i < batch->count; i++) {
        OK(MPI_Request_free(&batch->requests[i]));
        if (batch->handles[i] != MPIX_PREQUEST_NULL)
            OK(MPIX_Prequest_free(&batch->handles[i]));
    }
    batch->count = 0;
}

/* ---- Kernels ---- */

static void run_on_cpu(void *calls)
{
    make_calls(calls, 0, 1, true);
    free(calls);
}

void launch(struct calls calls)
{
    calls.error = error;
#ifdef MS_HAVE_CUDA
    if (test_on_cuda) {
        CHECK_EQ(launch_calls(&calls, q->native), 0);
        return;
    }
#endif
    struct calls *copy = malloc(sizeof *copy);

    CHECK(copy);
    *copy = calls;
    if (calls.verb == ROUNDS) {
        copy->input = (unsigned *)((char *)calls.input + MPIX_GUARDED_TWIN);
        copy->output = (unsigned *)((char *)calls.output + MPIX_GUARDED_TWIN);
    }
    OK(MPIX_Host_func_enqueue(run_on_cpu, copy, q->stream));
}

struct calls calls_on(const struct batch *batch, enum call_verb verb)
{
    struct calls calls = {verb, .count = batch->count};

    memcpy(calls.handles, batch->handles, sizeof calls.handles);
    return calls;
}

int kernel_error(void)
{
    test_sync(q);

    const int err = *error;
    *error = 0;
    return err;
}

/* ---- Rounds ---- */

void start_round(struct batch *batch, enum way way)
{
    if (way == IN_KERNEL)
        launch(calls_on(batch, START));
    else if (way == ON_HOST || way == HOST_THEN_STREAM)
        OK(MPI_Startall(batch->count, batch->requests));
    else
        OK(MPIX_Startall_enqueue(batch->count, batch->requests));
}

void end_round(struct batch *batch, enum way way)
{
    if (way == IN_KERNEL)
        launch(calls_on(batch, WAIT));
    else if (way == ON_HOST || way == STREAM_THEN_HOST)
        OK(MPI_Waitall(batch->count, batch->requests, batch->statuses));
    else
        OK(MPIX_Waitall_enqueue(batch->count, batch->requests, batch->statuses));
}

void run_round(struct batch *batch, enum way way)
{
    if (way == IN_GRAPH)
        test_capture_begin(q);
    start_round(batch, way);
    end_round(batch, way);
    if (way != IN_GRAPH)
        return;

    struct test_exec *exec = test_instantiate(test_capture_end(q));
    test_replay(q, exec, 1);
    test_exec_destroy(exec);
}
