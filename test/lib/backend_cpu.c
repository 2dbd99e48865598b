/* The cpu back end: streams of type `cpu`, and guarded memory in place of a device's. */
#include <dlfcn.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "../graphs/recorder.h"
#include "backend.h"

struct test_exec {
    struct test_recording *recording;
};

/* NULL with the library as it is installed. */
static const struct test_recorder *recorder;

static bool is_guarded(enum test_kind kind)
{
    return kind != TEST_PAGEABLE && kind != TEST_PINNED;
}

static bool start(void)
{
    recorder = dlsym(RTLD_DEFAULT, "test_recorder");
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

static void *vmm_reserve(size_t bytes)
{
    if (!recorder)
        test_fail(HERE, "this library has no VMM memory: mark the entry 'recorder'");
    return alloc(TEST_VMM, bytes);
}

static void vmm_map(char *at, size_t bytes, const char *same_as)
{
    recorder->map_piece(at, bytes, same_as);
}

static void vmm_unmap(char *at, size_t bytes)
{
    recorder->unmap_pieces(at, bytes);
}

static long vmm_imported(void)
{
    return recorder->count_imported();
}

static char *host_view(const void *buffer)
{
    return (char *)buffer + (is_guarded(test_kind_of(buffer)) ? MPIX_GUARDED_TWIN : 0);
}

static void copy_now(void *to, const void *from, size_t bytes)
{
    memcpy(host_view(to), host_view(from), bytes);
}

static void set_now(void *buffer, int value, size_t bytes)
{
    memset(host_view(buffer), value, bytes);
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
    if (recorder && recorder->join(waiter->stream, signaller->stream))
        return;

    sem_t *event = malloc(sizeof *event);
    CHECK(event);
    sem_init(event, 0, 0);
    OK(MPIX_Host_func_enqueue(signal_event, event, signaller->stream));
    OK(MPIX_Host_func_enqueue(consume_event, event, waiter->stream));
}

static void launch(struct test_queue *q, const struct test_job *job, enum test_kind kind)
{
    struct test_job *copy = test_job_copy(job);
    bool captured = recorder && recorder->own(q->stream, copy);

    if (copy->data && is_guarded(kind))
        copy->data += MPIX_GUARDED_TWIN;
    OK(MPIX_Host_func_enqueue(captured ? test_job_run_and_keep : test_job_run_once, copy,
                              q->stream));
}

/* The modes differ only in which calls of CUDA's they forbid. */
static void begin_capture(struct test_queue *q, enum test_capture_mode mode)
{
    (void)mode;
    if (!recorder)
        test_fail(HERE, "this library cannot capture a cpu stream: mark the entry 'recorder'");
    recorder->begin(q->stream);
}

static struct test_graph *end_capture(struct test_queue *q)
{
    return (struct test_graph *)recorder->end(q->stream);
}

/* A graph with one child does what the child does. */
static struct test_graph *nest(struct test_graph *child)
{
    recorder->retain((struct test_recording *)child);
    return child;
}

static struct test_exec *instantiate(struct test_graph *graph)
{
    struct test_exec *exec = malloc(sizeof *exec);

    CHECK(exec);
    exec->recording = (struct test_recording *)graph;
    recorder->retain(exec->recording);
    return exec;
}

static void update(struct test_exec *exec, struct test_graph *graph)
{
    struct test_recording *recording = (struct test_recording *)graph;

    CHECK(recorder->are_alike(exec->recording, recording));
    recorder->retain(recording);
    recorder->release(exec->recording);
    exec->recording = recording;
}

static void launch_graph(struct test_queue *q, struct test_exec *exec)
{
    recorder->launch(exec->recording, q->stream);
}

static void destroy_graph(struct test_graph *graph)
{
    recorder->release((struct test_recording *)graph);
}

static void destroy_exec(struct test_exec *exec)
{
    recorder->release(exec->recording);
    free(exec);
}

const struct test_backend test_backend_cpu = {
    .kinds = TEST_PAGEABLE + 1,
    .start = start,
    .alloc = alloc,
    .free = release,
    .vmm_reserve = vmm_reserve,
    .vmm_map = vmm_map,
    .vmm_unmap = vmm_unmap,
    .vmm_imported = vmm_imported,
    .device_memory = test_host_memory,
    .copy = copy_now,
    .set = set_now,
    .describe_stream = describe_stream,
    .open = open_nothing,
    .close = close_nothing,
    .sync = synchronize,
    .depend = depend,
    .launch = launch,
    .launch_new_kernel = test_slow,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .nest = nest,
    .instantiate = instantiate,
    .update = update,
    .launch_graph = launch_graph,
    .destroy_graph = destroy_graph,
    .destroy_exec = destroy_exec,
};
