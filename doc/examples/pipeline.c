/* A pipeline: each rank uploads its data in chunks, scales each chunk, sends it to the next rank,
 * and downloads what the previous rank sent.
 *
 * Chunks take turns on a few lanes, each a stream with its own communicator and buffers, so that
 * one chunk's upload overlaps another's kernel and a third's transfer. Stream order alone keeps a
 * lane's buffers safe to reuse: the host waits once for each lane, at the end.
 */

#include "kernels.h"
#include "queue.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LANES = 3,
    CHUNKS = 32,
    CHUNK_FLOATS = 1 << 18
};

static const size_t chunk_bytes = CHUNK_FLOATS * sizeof(float);
static const size_t total_floats = (size_t)CHUNKS * CHUNK_FLOATS;

struct lane {
    struct queue queue;
    float *outgoing, *incoming;
};

static int rank, ranks, next_rank, previous_rank;

static void scale_on_cpu(void *args)
{
    const struct scaling s = *(const struct scaling *)args;

    for (size_t i = 0; i < s.count; i++)
        s.data[i] = s.data[i] * s.factor + s.offset;
}

static void scale(const struct queue *queue, struct scaling scaling)
{
#ifdef USE_CUDA
    if (queue->gpu) {
        launch_scale(scaling, queue->cuda);
        return;
    }
#endif
    queue_call(queue, scale_on_cpu, &scaling, sizeof scaling);
}

static void enqueue_chunk(const struct lane *lane, const float *input, float *output)
{
    struct scaling scaling = {lane->outgoing, CHUNK_FLOATS, 2, (float)rank};

    queue_copy(&lane->queue, lane->outgoing, input, chunk_bytes);
    scale(&lane->queue, scaling);
    MPIX_Sendrecv_enqueue(lane->outgoing, CHUNK_FLOATS, MPI_FLOAT, next_rank, 0, lane->incoming,
                          CHUNK_FLOATS, MPI_FLOAT, previous_rank, 0, lane->queue.comm,
                          MPI_STATUS_IGNORE);
    queue_copy(&lane->queue, output, lane->incoming, chunk_bytes);
}

/* Every rank enqueues the chunks in one order, so this finishes even where CUDA runs the lanes
 * one after another. Returns the seconds that it took. */
static double run(const struct lane *lanes, int lane_count, const float *input, float *output)
{
    memset(output, 0, total_floats * sizeof *output);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();

    for (size_t chunk = 0; chunk < CHUNKS; chunk++) {
        size_t first = chunk * CHUNK_FLOATS;

        enqueue_chunk(&lanes[chunk % lane_count], input + first, output + first);
    }
    for (int i = 0; i < lane_count; i++)
        queue_synchronize(&lanes[i].queue);
    return MPI_Wtime() - start;
}

/* Small integers, so that the arithmetic is exact. */
static float input_at(int owner, size_t i)
{
    return (float)((i + owner) % 100003 + 1);
}

static bool is_right(const float *output)
{
    int right = 1;

    for (size_t i = 0; i < total_floats; i++)
        right &= output[i] == 2 * input_at(previous_rank, i) + (float)previous_rank;
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    return right;
}

static bool compare_lane_counts(const struct lane *lanes)
{
    const struct queue *queue = &lanes[0].queue;
    float *input = (float *)queue_alloc_host(queue, CHUNKS * chunk_bytes);
    float *output = (float *)queue_alloc_host(queue, CHUNKS * chunk_bytes);
    bool all_right = true;

    for (size_t i = 0; i < total_floats; i++)
        input[i] = input_at(rank, i);

    run(lanes, LANES, input, output); /* warm up */
    for (int count = 1; count <= LANES; count++) {
        double seconds = run(lanes, count, input, output);
        bool right = is_right(output);

        all_right = all_right && right;
        if (rank == 0)
            printf("%d lane%s %8.2f ms  %6.2f GB/s per rank  %s\n", count, count == 1 ? " " : "s",
                   1e3 * seconds, 1e-9 * (double)(CHUNKS * chunk_bytes) / seconds,
                   right ? "correct" : "WRONG");
    }

    queue_free_host(queue, input);
    queue_free_host(queue, output);
    return all_right;
}

int main(int argc, char **argv)
{
    struct lane lanes[LANES];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    next_rank = (rank + 1) % ranks;
    previous_rank = (rank + ranks - 1) % ranks;

    bool cpu = argc == 2 && strcmp(argv[1], "--cpu") == 0;
    if (argc > 1 && !cpu) {
        if (rank == 0)
            fputs("Usage: mpiexec -n N pipeline [--cpu]\n", stderr);
        MPI_Finalize();
        return 2;
    }

    bool gpu = !cpu && select_gpu();
    if (rank == 0)
        printf("Pipeline of %d chunks of %zu KiB, %d rank%s, on %s streams\n", CHUNKS,
               chunk_bytes >> 10, ranks, ranks == 1 ? "" : "s", gpu ? "CUDA" : "cpu");

    for (struct lane *lane = lanes; lane < lanes + LANES; lane++) {
        queue_create(gpu, &lane->queue);
        lane->outgoing = (float *)queue_alloc(&lane->queue, chunk_bytes);
        lane->incoming = (float *)queue_alloc(&lane->queue, chunk_bytes);
    }

    bool right = compare_lane_counts(lanes);

    for (struct lane *lane = lanes; lane < lanes + LANES; lane++) {
        queue_free(&lane->queue, lane->outgoing);
        queue_free(&lane->queue, lane->incoming);
        queue_destroy(&lane->queue);
    }
    MPI_Finalize();
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
