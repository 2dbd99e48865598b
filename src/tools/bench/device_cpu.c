/* The benchmark on a cpu stream: host memory, and host functions for kernels. */

#include "bench.h"
#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The arguments of one enqueued function, which the stream's thread frees. */
struct task {
    void (*run)(const struct task *task);
    float *to;
    const float *from;
    size_t count;
    float value;
    struct layout layout;
};

static MPIX_Stream stream;

static const char *name(void)
{
    return "a cpu stream";
}

static int memory_id(void)
{
    return getpid();
}

static size_t memory_used(void)
{
    FILE *file = fopen("/proc/self/statm", "r");
    size_t resident;

    if (!file || fscanf(file, "%*u %zu", &resident) != 1)
        job_abort("cannot read /proc/self/statm");
    fclose(file);
    return resident * sysconf(_SC_PAGESIZE);
}

static MPIX_Stream create_stream(void)
{
    MPI_Info info;

    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "cpu");
    MPIX_Stream_create(info, &stream);
    MPI_Info_free(&info);
    return stream;
}

static void synchronize(void)
{
    MPIX_Stream_synchronize(stream);
}

static float *alloc(size_t count)
{
    return job_alloc(count, sizeof(float));
}

static void release(float *buffer)
{
    free(buffer);
}

static void run_task(void *arg)
{
    struct task *task = arg;

    task->run(task);
    free(task);
}

static void enqueue(struct task task)
{
    struct task *kept = job_alloc(1, sizeof *kept);

    *kept = task;
    MPIX_Host_func_enqueue(run_task, kept, stream);
}

static void run_store(const struct task *task)
{
    *task->to = task->value;
}

static void run_copy(const struct task *task)
{
    memcpy(task->to, task->from, task->count * sizeof(float));
}

static void run_pack(const struct task *task)
{
    float *packed = task->to;

    for (int s = 0; s < task->layout.count; s++) {
        const struct slice *slice = &task->layout.slices[s];

        for (unsigned i = 0; i < slice_size(slice); i++)
            *packed++ = task->from[slice_at(slice, i)];
    }
}

static void run_unpack(const struct task *task)
{
    const float *packed = task->from;

    for (int s = 0; s < task->layout.count; s++) {
        const struct slice *slice = &task->layout.slices[s];

        for (unsigned i = 0; i < slice_size(slice); i++)
            task->to[slice_at(slice, i)] = *packed++;
    }
}

static void store(float *cell, float value)
{
    enqueue((struct task){.run = run_store, .to = cell, .value = value});
}

static void copy(float *to, const float *from, size_t count)
{
    enqueue((struct task){.run = run_copy, .to = to, .from = from, .count = count});
}

static void pack(float *packed, const float *array, const struct layout *layout)
{
    enqueue((struct task){.run = run_pack, .to = packed, .from = array, .layout = *layout});
}

static void unpack(float *array, const float *packed, const struct layout *layout)
{
    enqueue((struct task){.run = run_unpack, .to = array, .from = packed, .layout = *layout});
}

static void fill(float *buffer, size_t count, struct pattern pattern)
{
    synchronize();
    for (size_t i = 0; i < count; i++)
        buffer[i] = pattern_at(&pattern, i);
}

static size_t count_matches(const float *buffer, struct slice slice, struct pattern pattern)
{
    size_t matches = 0;

    synchronize();
    for (unsigned i = 0; i < slice_size(&slice); i++) {
        size_t at = slice_at(&slice, i);

        matches += buffer[at] == pattern_at(&pattern, at);
    }
    return matches;
}

const struct device device_cpu = {
    .name = name,
    .memory_id = memory_id,
    .memory_used = memory_used,
    .create_stream = create_stream,
    .synchronize = synchronize,
    .alloc = alloc,
    .free = release,
    .alloc_pinned = alloc,
    .free_pinned = release,
    .store = store,
    .copy = copy,
    .pack = pack,
    .unpack = unpack,
    .fill = fill,
    .count_matches = count_matches,
};
