/* Timing one workload by one method, within a time budget, and checking what arrived. */

#include "bench.h"

#include <stdlib.h>

/* Above this a launch costs nothing beside the transfer, and each captured step holds staging. */
#define LARGEST_UNROLLED ((size_t)1 << 20)

struct cell {
    const struct workload *workload;
    const struct method *method;
    const struct buffers *buffers;
    struct transfer transfer;
    float *wire_send, *wire_recv; /* the device buffers that are communicated */
    size_t wire_send_count, wire_recv_count;
    float *produced; /* the float of the send buffer that a step's kernel writes */
    float value;
    unsigned seed;
    int steps_per_launch;
};

static void issue(struct cell *cell)
{
    if (cell->method->grouped)
        MPIX_Stream_group_start(job.stream);
    cell->workload->operation->issue(&cell->transfer);
    if (cell->method->grouped)
        MPIX_Stream_group_end(job.stream);
}

static void step(struct cell *cell)
{
    const struct device *device = job.device;
    const struct workload *workload = cell->workload;
    const bool packed = workload->operation->packing == PACK_BY_HAND;
    const bool calls_pack = workload->operation->packing == PACK_BY_CALLS;
    const bool staged = cell->method->staged;

    device->store(cell->produced, cell->value);
    if (packed)
        device->pack(cell->wire_send, cell->buffers->send, &workload->layout);
    if (staged && cell->wire_send_count)
        device->copy(cell->transfer.send, cell->wire_send, cell->wire_send_count);
    if (!cell->method->ordered)
        device->synchronize();

    if (calls_pack)
        transfer_pack(&cell->transfer, cell->buffers->send);
    issue(cell);
    if (calls_pack)
        transfer_unpack(&cell->transfer, cell->buffers->recv);

    if (staged && cell->wire_recv_count)
        device->copy(cell->wire_recv, cell->transfer.recv, cell->wire_recv_count);
    if (packed)
        device->unpack(cell->buffers->recv, cell->wire_recv, &workload->layout);
}

/* Returns the slowest rank's seconds for each launch, so every rank decides alike. */
static double time_launches(struct cell *cell, long launches)
{
    PMPI_Barrier(MPI_COMM_WORLD);
    double start = PMPI_Wtime();

    for (long i = 0; i < launches; i++) {
        if (cell->method->replayed)
            job.device->launch_graph();
        else
            step(cell);
    }
    job.device->synchronize();
    return job_max(PMPI_Wtime() - start) / (double)launches;
}

/* Also clears the float that the kernel produces, so a transfer that overtakes it shows. */
static double time_checked(struct cell *cell, long launches, bool *wrong)
{
    const struct workload *workload = cell->workload;
    const struct pattern zero = {0};

    job.device->fill(cell->produced, 1, zero);
    job.device->fill(cell->buffers->recv, workload->recv_count, zero);
    if (cell->wire_recv != cell->buffers->recv)
        job.device->fill(cell->wire_recv, cell->wire_recv_count, zero);
    transfer_open(&cell->transfer);

    double seconds = time_launches(cell, launches);
    size_t mine = workload->operation->count_wrong(workload, cell->buffers->recv, cell->seed);

    *wrong |= job_any(mine > 0);
    return seconds;
}

static void prepare(struct cell *cell)
{
    static unsigned seed;
    const struct workload *workload = cell->workload;
    const struct buffers *buffers = cell->buffers;
    const enum packing packing = workload->operation->packing;
    const bool packed = packing == PACK_BY_HAND || packing == PACK_BY_CALLS;

    cell->wire_send = packed ? buffers->packed_send : buffers->send;
    cell->wire_recv = packed ? buffers->packed_recv : buffers->recv;
    cell->wire_send_count = packed ? workload_packed_count(workload) : workload->send_count;
    cell->wire_recv_count = packed ? workload_packed_count(workload) : workload->recv_count;

    cell->transfer = (struct transfer){
        .workload = workload,
        .calls = cell->method->calls,
        .comm = method_comm(cell->method),
        .send = cell->method->staged ? buffers->pinned_send : cell->wire_send,
        .recv = cell->method->staged ? buffers->pinned_recv : cell->wire_recv,
        .persistent = cell->method->persistent,
    };
    transfer_prepare(&cell->transfer);

    /* New data for each cell, so that what an earlier one left in some buffer cannot pass. */
    cell->seed = ++seed;
    struct pattern mine = {cell->seed, job.rank, 1, 0};
    size_t first = workload->layout.slices[0].first;

    job.device->fill(buffers->send, workload->send_count, mine);
    cell->produced = buffers->send + first;
    cell->value = pattern_at(&mine, first);

    if (cell->method->replayed) {
        job.device->begin_graph();
        for (int i = 0; i < cell->steps_per_launch; i++)
            step(cell);
        job.device->end_graph();
    }
}

/* Fills samples with seconds for each launch, and returns how many it took. */
static int sample(struct cell *cell, const struct options *options, double *samples, bool *wrong)
{
    time_launches(cell, 1);
    double each = time_checked(cell, 1, wrong);
    if (each * 2 > options->seconds) {
        samples[0] = each;
        return 1;
    }

    /* One share of the time warms up while finding how many launches fill a share. */
    const double share = options->seconds / (options->repeats + 1);
    for (long launches = 4; (double)launches * each < share; launches *= 4)
        each = time_launches(cell, launches);

    long launches = each < share ? (long)(share / each) : 1;
    int count = options->repeats;
    if (count * each > options->seconds)
        count = (int)(options->seconds / each);

    int taken = 0;
    while (taken < count - 1)
        samples[taken++] = time_launches(cell, launches);
    samples[taken++] = time_checked(cell, launches, wrong);
    return taken;
}

static int by_value(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;

    return (left > right) - (left < right);
}

struct timing timing_of(double *samples, int count)
{
    qsort(samples, count, sizeof *samples, by_value);
    return (struct timing){
        .median = (samples[(count - 1) / 2] + samples[count / 2]) / 2,
        .min = samples[0],
        .max = samples[count - 1],
    };
}

static bool method_takes(const struct method *method, const struct workload *workload)
{
    if ((method->persistent || method->grouped) && !workload->messages)
        return false;
    if (workload->local)
        return method->ordered && !method->peer;

    if (workload->operation->packing == PACK_BY_CALLS)
        return method->calls == &calls_legacy;

    /* Whoever stages by hand also packs by hand. */
    if (workload->operation->packing == PACK_BY_TYPE)
        return method->calls->type_commit && !method->staged;

    /* MPIs that take device buffers in messages may still crash on a window over them. */
    if (workload->one_sided)
        return !method->peer || method->staged || job.device == &device_cpu;
    return true;
}

struct timing cell_measure(const struct workload *workload, const struct method *method,
                           const struct buffers *buffers, const struct options *options)
{
    if (!method_takes(method, workload))
        return (struct timing){0};

    bool unrolled = method->replayed && workload->bytes <= LARGEST_UNROLLED;
    struct cell cell = {
        .workload = workload,
        .method = method,
        .buffers = buffers,
        .steps_per_launch = unrolled ? options->graph_steps : 1,
    };
    double samples[MAX_REPEATS];
    bool wrong = false;

    prepare(&cell);
    int count = sample(&cell, options, samples, &wrong);
    if (method->replayed)
        job.device->destroy_graph();
    transfer_release(&cell.transfer);

    for (int i = 0; i < count; i++)
        samples[i] /= cell.steps_per_launch;
    struct timing timing = timing_of(samples, count);
    timing.wrong = wrong;
    return timing;
}
