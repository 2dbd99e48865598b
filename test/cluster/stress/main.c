/* Random legal programs deliver every byte. Up to 8 ranks.
 *
 *   stress [OPERATIONS [THREADS]]
 *
 * OPERATIONS counts the sends, receives and collective calls of all ranks. With one thread, the
 * program also ends if CUDA runs all streams through one queue. TEST_SEED chooses the program, and
 * TEST_TRACE prints its calls. TEST_GRAPHS says that cpu streams can be captured. TEST_COMMS=stream
 * or plain keeps to communicators of one kind. TEST_DELAYS, a number, chooses which ranks are late
 * where, which must not change the digest of sums that is printed at the end.
 * A failure names the thread and the step. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../lib/job.h"
#include "stress.h"

enum {
    LONGEST_EPOCH = 20000 /* operations */
};

static struct thread threads[MOST_THREADS];
static uint64_t common;

static enum comms choose_comms(void)
{
    const char *name = getenv("TEST_COMMS");

    CHECK(!name || !strcmp(name, "stream") || !strcmp(name, "plain"));
    return !name ? ALL_COMMS : strcmp(name, "plain") ? STREAM_COMMS : PLAIN_COMMS;
}

static void equip(struct thread *thread, int index, bool serial)
{
    const char *delays = getenv("TEST_DELAYS");

    thread->index = index;
    thread->serial = serial;
    thread->is_calm = index % 2 == 0;
    thread->common = test_seed(1 + index);
    thread->own = test_seed((1 + test_rank) * 100 + index);
    thread->delays = test_hash(thread->own + (delays ? strtoull(delays, NULL, 10) : 0));
    thread->comms = choose_comms();
    snprintf(thread->label, sizeof thread->label, "thread %d, step", index);
    for (int i = 0; i < LINES; i++)
        for (int kind = 0; kind < test_kinds; kind++)
            thread->lines[i].memory[kind] = test_alloc(kind, LINE_BYTES);
}

/* Peers have the old memory mapped, and the new may get its address. */
static void replace_memory(struct thread *thread)
{
    struct line *line = &thread->lines[test_random(&thread->own, LINES)];
    int kind = test_random(&thread->own, 2) ? TEST_DEVICE : test_random(&thread->own, test_kinds);

    test_free(line->memory[kind]);
    line->memory[kind] = test_alloc(kind, LINE_BYTES);
}

/* Channels 0 and 1 have a line each, though some ranks keep the second's stream to themselves.
 * The thread derives 2 and 3 from them. 4 is plain, and 5 shared. */
static void open_channels(struct thread *thread, MPI_Comm parent, MPI_Comm shared)
{
    struct channel *channels = thread->channels;
    MPI_Comm comm;

    for (int i = 0; i < LINES; i++) {
        struct line *line = &thread->lines[i];

        line->q = test_queue_create(MPI_COMM_NULL);
        channels[i] =
            (struct channel){.line = line, .streamed = !i || test_random(&thread->own, 3)};
        OK(MPIX_Stream_comm_create(i ? parent : MPI_COMM_WORLD,
                                   channels[i].streamed ? line->q->stream : MPIX_STREAM_NULL,
                                   &comm));
        channel_open(&channels[i], comm);
        channels[LINES + i].comm = MPI_COMM_NULL;
    }
    channels[4] = (struct channel){.line = &thread->lines[0], .plain = true};
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    channel_open(&channels[4], comm);
    channels[5] = (struct channel){.line = &thread->lines[1], .shared = true};
    channel_open(&channels[5], shared);
}

static void run_epoch(MPI_Comm parent, int count, long operations)
{
    pthread_t handles[MOST_THREADS];
    MPI_Comm shared;

    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, MPIX_STREAM_NULL, &shared));
    for (int i = 0; i < count; i++) {
        threads[i].quota = (operations + count - 1) / count;
        open_channels(&threads[i], parent, shared);
    }
    for (int i = 1; i < count; i++)
        CHECK_EQ(pthread_create(&handles[i], NULL, run_thread, &threads[i]), 0);
    run_thread(&threads[0]);
    for (int i = 1; i < count; i++)
        pthread_join(handles[i], NULL);

    OK(MPI_Comm_free(&shared));
    test_barrier();
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < LINES; j++)
            test_queue_destroy(threads[i].lines[j].q);
        replace_memory(&threads[i]);
    }
}

static void run_in_world(int count, long operations)
{
    run_epoch(MPI_COMM_WORLD, count, operations);
}

static void run_in_session(int count, long operations)
{
#ifdef MS_HAVE_SESSIONS
    MPI_Session session;
    MPI_Group group;
    MPI_Comm parent;

    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session));
    OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &group));
    OK(MPI_Comm_create_from_group(group, "stress", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &parent));
    OK(MPI_Group_free(&group));
    run_epoch(parent, count, operations);
    OK(MPI_Comm_free(&parent));
    OK(MPI_Session_finalize(&session));
#else
    run_in_world(count, operations);
#endif
}

static long operations_made(void)
{
    long own = 0, all = 0;
    MPI_Request request;

    for (int i = 0; i < MOST_THREADS; i++)
        own += threads[i].operations;
    BARE(Iallreduce)(&own, &all, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD, &request);
    test_await_bare(&request);
    return all;
}

static void print_digest(void)
{
    unsigned long own[2] = {0}, all[2];
    MPI_Request request;

    for (int i = 0; i < MOST_THREADS; i++) {
        own[0] += (unsigned long)threads[i].sums;
        own[1] += threads[i].digest;
    }
    BARE(Iallreduce)(own, all, 2, MPI_UNSIGNED_LONG, MPI_SUM, MPI_COMM_WORLD, &request);
    test_await_bare(&request);
    if (test_rank == 0)
        printf("digest of %lu sums: %016lx\n", all[0], all[1]);
}

int main(int argc, char **argv)
{
    long wanted = test_argument(argc, argv, 1, 5000);
    int most_threads = test_argument(argc, argv, 2, 3), provided;
    const char *seed = getenv("TEST_SEED") ? getenv("TEST_SEED") : "1";

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    test_start();
    CHECK(wanted > 0 && most_threads >= 1 && most_threads <= MOST_THREADS);
    CHECK(provided == MPI_THREAD_MULTIPLE && test_size <= TEST_MAX_PEERS);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (test_rank == 0)
        printf("TEST_SEED=%s: %ld operations, %d ranks, up to %d threads\n", seed, wanted,
               test_size, most_threads);

    common = test_seed(0);
    for (int i = 0; i < most_threads; i++)
        equip(&threads[i], i, most_threads == 1);

    /* The first epoch has all the threads, so that the shortest program has them too. */
    double start = MPI_Wtime();
    long length = wanted / 2 < LONGEST_EPOCH ? wanted / 2 + 1 : LONGEST_EPOCH;
    for (long epoch = 0, made = 0; made < wanted; epoch++) {
        long before = made;

        test_case("TEST_SEED=%s, epoch %ld, after %ld operations", seed, epoch, made);
        (epoch % 2 ? run_in_session
                   : run_in_world)(epoch ? 1 + test_random(&common, most_threads) : most_threads,
                                   wanted - made < length ? wanted - made : length);
        made = operations_made();
        if (test_rank == 0 && (made >= wanted || made / 100000 > before / 100000))
            printf("%ld operations checked in %.1f s\n", made, MPI_Wtime() - start);
    }

    print_digest();
    for (int i = 0; i < most_threads; i++)
        for (int j = 0; j < LINES * test_kinds; j++)
            test_free(threads[i].lines[j % LINES].memory[j / LINES]);
    return test_finish();
}
