/* Steps that nothing else is open around: graphs, datatypes with addresses, intercommunicators,
 * callbacks, and those of the other files. Most pass data round the ring of ranks. */
#include <stdlib.h>

#include "ring.h"

/* Each rank chooses for itself whether it captures. */
static void replay(struct step *step)
{
    struct test_queue *q = step->channel->line->q;
    struct ring ring = ring_open(step, 1);
    struct test_exec *exec = NULL;

    if (step->channel->streamed && (test_on_cuda || getenv("TEST_GRAPHS")) && !choose(step, 4)) {
        test_capture_begin_in(q, TEST_CAPTURE_RELAXED);
        ring_exchange(&ring, true);
        OK(MPIX_Barrier_enqueue(ring.comm));
        exec = test_instantiate(test_capture_end(q));
    }
    for (step->round = 0; step->round < 3; step->round++) {
        ring_produce(&ring, 0);
        if (exec) {
            test_replay(q, exec, 1);
        } else {
            ring_exchange(&ring, enqueues(step, "Sendrecv"));
            OK((enqueues(step, "Barrier") ? MPIX_Barrier_enqueue : MPI_Barrier)(ring.comm));
        }
        ring_consume(&ring, 0);
    }
    if (exec)
        test_exec_destroy(exec);
}

static void send_patchwork(struct step *step)
{
    struct ring rings[PIECES];
    MPI_Aint addresses[2][PIECES];
    MPI_Datatype types[2];
    int lengths[PIECES];

    for (int i = 0; i < PIECES; i++) {
        rings[i] = ring_open(step, PIECES - i);
        lengths[i] = rings[i].bytes;
        OK(MPI_Get_address(rings[i].out, &addresses[0][i]));
        OK(MPI_Get_address(rings[i].in, &addresses[1][i]));
        ring_produce(&rings[i], i);
    }
    for (int side = 0; side < 2; side++) {
        OK(MPI_Type_create_hindexed(PIECES, lengths, addresses[side], MPI_BYTE, &types[side]));
        OK(MPI_Type_commit(&types[side]));
    }
    OK((enqueues(step, "Sendrecv of pieces") ? MPIX_Sendrecv_enqueue : MPI_Sendrecv)(
        MPI_BOTTOM, 1, types[0], rings->next, TAG, MPI_BOTTOM, 1, types[1], rings->previous, TAG,
        rings->comm, MPI_STATUS_IGNORE));
    for (int side = 0; side < 2; side++)
        OK(MPI_Type_free(&types[side]));
    for (int i = 0; i < PIECES; i++)
        ring_consume(&rings[i], i);
}

/* The even ranks are one group, and the odd ones the other. */
static void reduce_between_groups(struct step *step)
{
    const struct channel *channel = step->channel;
    struct ring ring = ring_open(step, 1);
    int count = ring.bytes / (int)sizeof(int), others;
    MPI_Comm half, between;

    if (channel->size < 2)
        return;
    OK(MPI_Comm_split(ring.comm, ring.rank % 2, 0, &half));
    OK(MPI_Intercomm_create(half, 0, ring.comm, 1 - ring.rank % 2, TAG, &between));
    OK(MPI_Comm_remote_size(between, &others));
    if (count)
        test_fill_ints(channel->line->q, ring.out, (size_t)count, seed_of(step, 0), 1);
    OK((enqueues(step, "Allreduce between groups") ? MPIX_Allreduce_enqueue : MPI_Allreduce)(
        ring.out, ring.in, count, MPI_INT, MPI_SUM, between));
    if (count)
        expect_ints(step, ring.in, (size_t)count, seed_of(step, 0), others);
    step->thread->operations++;
    test_sync(channel->line->q);
    OK(MPI_Comm_free(&between));
    OK(MPI_Comm_free(&half));
}

static int exchange_at_deletion(MPI_Comm comm, int keyval, void *value, void *state)
{
    struct ring *ring = value;

    (void)keyval, (void)state;
    CHECK(comm == ring->comm);
    ring_exchange(ring, enqueues(ring->step, "Sendrecv in a callback"));
    ring->comm = MPI_COMM_NULL;
    return MPI_SUCCESS;
}

static void call_back(struct step *step)
{
    struct ring ring = ring_open(step, 1);
    MPI_Comm doomed;
    int keyval;

    OK(MPI_Comm_dup(ring.comm, &doomed));
    ring.comm = doomed;
    OK(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, exchange_at_deletion, &keyval, NULL));
    OK(MPI_Comm_set_attr(doomed, keyval, &ring));
    ring_produce(&ring, 0);
    OK(MPI_Comm_free(&doomed));
    CHECK(ring.comm == MPI_COMM_NULL);
    ring_consume(&ring, 0);
    OK(MPI_Comm_free_keyval(&keyval));
}

void step_interlude(struct step *step)
{
    static void (*const interludes[])(struct step *) = {replay,
                                                        replay,
                                                        send_patchwork,
                                                        send_patchwork,
                                                        reduce_between_groups,
                                                        call_back,
                                                        step_freed_send,
                                                        step_freed_send,
                                                        step_freed_receive,
                                                        step_freed_receive,
                                                        step_freed_receive,
                                                        step_one_tag,
                                                        step_copy_first,
                                                        step_copy_first,
                                                        step_sum,
                                                        step_sum,
                                                        step_sum};

    interludes[test_random(&step->thread->common, COUNT_OF(interludes))](step);
}
