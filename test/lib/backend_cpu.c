/* The cpu back end: streams of type `cpu`, and guarded memory in place of a device's. */
#include <semaphore.h>
#include <stdlib.h>

#include "backend.h"

static bool is_guarded(enum test_kind kind)
{
    return kind != TEST_PAGEABLE && kind != TEST_PINNED;
}

static bool start(void)
{
    return true;
}

static void *alloc(enum test_kind kind, size_t bytes)
{
    MPI_Info info;
    void *buffer;

    if (!is_guarded(kind))
        return malloc(bytes);
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_guarded", kind == TEST_DEVICE ? "true" : "unexportable");
    OK(MPI_Alloc_mem((MPI_Aint)bytes, info, &buffer));
    MPI_Info_free(&info);
    return buffer;
}

static void release(enum test_kind kind, void *buffer, size_t bytes)
{
    (void)bytes;
    if (is_guarded(kind))
        OK(MPI_Free_mem(buffer));
    else
        free(buffer);
}

static void describe_stream(void *native, MPI_Info info)
{
    (void)native;
    MPI_Info_set(info, "type", "cpu");
}

static void *open_nothing(void)
{
    return NULL;
}

static void close_nothing(void *native)
{
    (void)native;
}

static void synchronize(struct test_queue *q)
{
    if (q->stream != MPIX_STREAM_NULL)
        OK(MPIX_Stream_synchronize(q->stream));
}

static void signal_event(void *event)
{
    sem_post(event);
}

static void consume_event(void *event)
{
    while (sem_wait(event))
        continue;
    sem_destroy(event);
    free(event);
}

static void depend(struct test_queue *waiter, struct test_queue *signaller)
{
    sem_t *event = malloc(sizeof *event);

    CHECK(event);
    sem_init(event, 0, 0);
    OK(MPIX_Host_func_enqueue(signal_event, event, signaller->stream));
    OK(MPIX_Host_func_enqueue(consume_event, event, waiter->stream));
}

static void launch(struct test_queue *q, const struct test_job *job, enum test_kind kind)
{
    struct test_job *copy = test_job_copy(job);

    if (copy->data && is_guarded(kind))
        copy->data += MPIX_GUARDED_TWIN;
    OK(MPIX_Host_func_enqueue(test_job_run_once, copy, q->stream));
}

const struct test_backend test_backend_cpu = {
    .kinds = TEST_PAGEABLE + 1,
    .start = start,
    .alloc = alloc,
    .free = release,
    .device_memory = test_host_memory,
    .describe_stream = describe_stream,
    .open = open_nothing,
    .close = close_nothing,
    .sync = synchronize,
    .depend = depend,
    .launch = launch,
    .launch_new_kernel = test_slow,
};
