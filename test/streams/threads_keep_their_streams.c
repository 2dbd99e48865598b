/* Threads communicate at the same time: each on its own default stream, then all with legacy calls
 * on one communicator. */
#include <pthread.h>

#include "../lib/harness.h"

enum {
    THREADS = 2,
    ROUNDS = 30
};

struct worker {
    int index;
    struct test_queue *q;
    MPI_Comm comm;
    struct test_pair pairs[COUNT_OF(test_lengths)];
};

static struct worker workers[THREADS];

static void *own_communicator(void *arg)
{
    struct worker *w = arg;

    for (int round = 0; round < ROUNDS; round++) {
        enum test_form form = round % 3 == 2 ? TEST_LEGACY : TEST_ENQUEUED;
        int seed = round * THREADS + w->index;

        test_slow(w->q);
        test_exchange(w->q, w->comm, form, w->pairs[round % 2], seed);
        test_allreduce(w->q, w->comm, form, w->pairs[round % 2], seed);
    }
    test_sync(w->q);
    return NULL;
}

/* Tags keep the threads apart. The queue is plain, since the communicator's stream is not its. */
static void *shared_communicator(void *arg)
{
    struct worker *w = arg;

    for (int round = 0; round < ROUNDS; round++)
        test_exchange(w->q, w->comm, TEST_LEGACY, w->pairs[round % 2], round * THREADS + w->index);
    test_sync(w->q);
    return NULL;
}

static void run_threads(void *(*body)(void *))
{
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, body, &workers[i]), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

/* On cuda all threads share one MPIX_Stream, which means another CUDA stream in each. */
static void per_thread_streams(void)
{
    MPIX_Stream streams[THREADS];

    test_case("a stream for each thread");
    for (int i = 0; i < THREADS; i++) {
        streams[i] = test_on_cuda && i ? streams[0] : test_stream_create(TEST_CUDA_PER_THREAD);
        workers[i].q = test_queue_adopt(TEST_CUDA_PER_THREAD, streams[i]);
        MPIX_Stream_comm_create(MPI_COMM_WORLD, streams[i], &workers[i].q->comm);
        workers[i].comm = workers[i].q->comm;
    }
    run_threads(own_communicator);
    for (int i = 0; i < THREADS; i++)
        test_queue_destroy(workers[i].q);
    for (int i = 0; i < (test_on_cuda ? 1 : THREADS); i++)
        MPIX_Stream_free(&streams[i]);
}

static void concurrent_legacy_calls(struct test_queue *shared)
{
    test_case("legacy calls from all threads");
    for (int i = 0; i < THREADS; i++) {
        workers[i].q = test_queue_create(MPI_COMM_NULL);
        workers[i].q->plain = true;
        workers[i].comm = shared->comm;
    }
    run_threads(shared_communicator);
    for (int i = 0; i < THREADS; i++)
        test_queue_destroy(workers[i].q);
}

int main(void)
{
    int provided;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    test_start();
    if (provided != MPI_THREAD_MULTIPLE)
        test_skip("the MPI lacks MPI_THREAD_MULTIPLE");
    for (int i = 0; i < THREADS; i++) {
        workers[i].index = i;
        for (int j = 0; j < COUNT_OF(test_lengths); j++)
            workers[i].pairs[j] = test_pair_alloc(TEST_DEVICE, test_lengths[j]);
    }
    per_thread_streams();
    test_on_both_comms(concurrent_legacy_calls);
    return test_finish();
}
