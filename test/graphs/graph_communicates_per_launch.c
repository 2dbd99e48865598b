/* Captured enqueue calls send nothing at capture and communicate once at each launch, whatever the
 * peer does. Argument: the launches of the longest case. 2 ranks. */
#include "../lib/harness.h"

static struct test_queue *q;

/* The step counter gives each run of this new data. */
static void step(struct test_queue *queue, enum test_form form, struct test_pair pair)
{
    test_advance(queue);
    test_exchange(queue, queue->comm, form, pair, 1);
    test_allreduce(queue, queue->comm, form, pair, 2);
}

static struct test_exec *capture_step(struct test_pair pair, enum test_capture_mode mode)
{
    test_capture_begin_in(q, mode);
    test_slow(q);
    step(q, TEST_ENQUEUED, pair);
    return test_instantiate(test_capture_end(q));
}

static void finish(struct test_exec *exec)
{
    test_sync(q);
    test_exec_destroy(exec);
}

static void check_nothing_arrives(void)
{
    int arrived;

    test_barrier();
    test_linger();
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, q->comm, &arrived, MPI_STATUS_IGNORE);
    CHECK(!arrived);
    test_barrier();
}

/* The communicator is new, so its first operations are the captured ones. */
static void without_warm_up(struct test_pair pair, enum test_capture_mode mode)
{
    struct test_queue *former = q;

    test_case("capture mode %d without warm-up, %d bytes", mode, pair.bytes);
    q = test_queue_create(MPI_COMM_WORLD);
    struct test_exec *exec = capture_step(pair, mode);
    check_nothing_arrives();
    test_replay(q, exec, 3);
    finish(exec);
    check_nothing_arrives();
    test_queue_destroy(q);
    q = former;
}

static void against_other_forms(enum test_kind kind, int bytes)
{
    struct test_pair pair = test_pair_alloc(kind, bytes);
    struct test_exec *exec = capture_step(pair, TEST_CAPTURE_GLOBAL);

    test_case("launches between eager and legacy calls, %d bytes of %s memory", bytes,
              test_kind_names[kind]);
    for (int turn = 0; turn < 9; turn++) {
        int choice = test_rank == 0 ? turn % 3 : turn / 3;

        if (choice == 0)
            test_replay(q, exec, 1);
        else
            step(q, choice == 1 ? TEST_ENQUEUED : TEST_LEGACY, pair);
    }
    finish(exec);
    test_pair_free(pair);
}

static void on_another_stream(struct test_pair pair)
{
    struct test_queue *other = test_queue_create(MPI_COMM_NULL);
    struct test_exec *exec = capture_step(pair, TEST_CAPTURE_GLOBAL);

    test_case("launches on another stream, %d bytes", pair.bytes);
    test_replay(other, exec, 2);
    test_depend(q, other);
    test_replay(q, exec, 1);
    finish(exec);
    test_queue_destroy(other);
}

static void forked(struct test_pair pair)
{
    struct test_queue *branch = test_queue_create(MPI_COMM_WORLD);
    struct test_pair other = test_pair_alloc(TEST_DEVICE, pair.bytes);

    test_case("a capture that forks to another stream, %d bytes", pair.bytes);
    test_capture_begin(q);
    test_advance(q);
    test_depend(branch, q);
    test_exchange(branch, branch->comm, TEST_ENQUEUED, other, 3);
    test_produce(q, pair.out, pair.bytes, 4);
    test_depend(q, branch);
    test_allreduce(q, q->comm, TEST_ENQUEUED, pair, 5);
    struct test_exec *exec = test_instantiate(test_capture_end(q));
    test_replay(q, exec, 4);
    finish(exec);
    test_queue_destroy(branch);
    test_pair_free(other);
}

static void statuses(struct test_pair pair)
{
    MPI_Status status;

    test_case("the status of each launch, %d bytes", pair.bytes);
    test_capture_begin(q);
    MPIX_Recv_enqueue(pair.in, pair.bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, q->comm, &status);
    struct test_exec *exec = test_instantiate(test_capture_end(q));

    for (int tag = 1, bytes = pair.bytes; tag < 5; tag++, bytes /= 7) {
        if (test_rank == 0) {
            test_produce(q, pair.out, bytes, tag);
            test_send(q, TEST_LEGACY, pair.out, bytes, tag);
            continue;
        }
        test_replay(q, exec, 1);
        EXPECT(q, pair.in, bytes, tag);
        test_sync(q);
        CHECK_STATUS(&status, 0, tag, bytes);
    }
    finish(exec);
}

static void persistent(struct test_pair pair)
{
    MPI_Request requests[3];
    int half = pair.bytes / 2, count = 2;

    test_case("persistent requests, %d bytes", pair.bytes);
    MPI_Recv_init(pair.in, half, MPI_BYTE, test_peer, 0, q->comm, &requests[0]);
    MPI_Send_init(pair.out, half, MPI_BYTE, test_peer, 0, q->comm, &requests[1]);
#ifdef MS_HAVE_PERSISTENT_COLL
    MPI_Bcast_init(pair.in + half, half, MPI_BYTE, 0, q->comm, MPI_INFO_NULL, &requests[count++]);
#endif
    test_capture_begin(q);
    test_advance(q);
    test_produce(q, pair.out, half, test_rank);
    test_fill(q, pair.in + half, half, 2 + test_rank);
    MPIX_Startall_enqueue(count, requests);
    MPIX_Waitall_enqueue(count, requests, MPI_STATUSES_IGNORE);
    EXPECT(q, pair.in, half, test_peer);
    if (count == 3)
        EXPECT(q, pair.in + half, half, 2);
    struct test_exec *exec = test_instantiate(test_capture_end(q));
    test_replay(q, exec, 4);
    finish(exec);
    for (int i = 0; i < count; i++)
        MPI_Request_free(&requests[i]);
}

static void collectives_and_datatypes(struct test_pair pair)
{
    int quarter = pair.bytes / 4;
    MPI_Datatype halves;

    test_case("other collectives and a datatype, %d bytes", pair.bytes);
    MPI_Type_vector(2, quarter, 2 * quarter, MPI_BYTE, &halves);
    MPI_Type_commit(&halves);
    test_capture_begin(q);
    test_advance(q);
    test_produce(q, pair.in, pair.bytes, test_rank);
    MPIX_Bcast_enqueue(pair.in, 1, halves, 1, q->comm);
    for (size_t i = 0; i < 4; i++)
        EXPECT_RANGE(q, pair.in, i * quarter, (i + 1) * quarter, i % 2 ? test_rank : 1);
    MPIX_Barrier_enqueue(q->comm);
    for (long to = 0; to < 2; to++)
        test_fill(q, pair.out + to * quarter, quarter, 2 + 2 * test_rank + (int)to);
    MPIX_Alltoall_enqueue(pair.out, quarter, MPI_BYTE, pair.in, quarter, MPI_BYTE, q->comm);
    for (long from = 0; from < 2; from++)
        EXPECT(q, pair.in + from * quarter, quarter, 2 + 2 * (int)from + test_rank);
    test_fill_ints(q, pair.out, quarter, 6, test_rank + 1);
    MPIX_Scan_enqueue(pair.out, pair.in, quarter, MPI_INT, MPI_SUM, q->comm);
    EXPECT_INTS(q, pair.in, quarter, 6, test_rank ? 3 : 1);
    struct test_exec *exec = test_instantiate(test_capture_end(q));
    MPI_Type_free(&halves);
    test_replay(q, exec, 4);
    finish(exec);
}

static void back_to_back(int launches)
{
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, 8);

    test_case("%d launches", launches);
    test_capture_begin(q);
    test_advance(q);
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, 1);
    struct test_exec *exec = test_instantiate(test_capture_end(q));
    test_replay(q, exec, launches);
    finish(exec);
}

int main(int argc, char **argv)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    for (int i = 0; i < COUNT_OF(test_lengths); i++) {
        struct test_pair pair = test_pair_alloc(TEST_DEVICE, test_lengths[i]);

        without_warm_up(pair, TEST_CAPTURE_GLOBAL);
        without_warm_up(pair, TEST_CAPTURE_THREAD_LOCAL);
        without_warm_up(pair, TEST_CAPTURE_RELAXED);
        for (int kind = 0; kind < test_kinds; kind++)
            against_other_forms(kind, pair.bytes);
        on_another_stream(pair);
        forked(pair);
        statuses(pair);
        persistent(pair);
        collectives_and_datatypes(pair);
        test_pair_free(pair);
    }
    back_to_back(test_argument(argc, argv, 1, 10000));
    test_queue_destroy(q);
    return test_finish();
}
