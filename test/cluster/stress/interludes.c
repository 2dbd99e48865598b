/* Steps that nothing else is open around: graphs, freed requests, datatypes with addresses,
 * intercommunicators and callbacks. Most pass data round the ring of ranks. */
#include <stdlib.h>

#include "stress.h"

enum {
    PIECES = 3,
    TAG = 20000 /* no other step has it */
};

struct ring {
    struct step *step;
    MPI_Comm comm;
    int rank, next, previous, bytes;
    char *out, *in;
};

static struct ring open_ring(struct step *step, int share)
{
    const struct channel *channel = step->channel;
    int bytes = agree_length(step, 2 * share) / 4 * 4;

    return (struct ring){step,
                         channel->comm,
                         channel->rank,
                         (channel->rank + 1) % channel->size,
                         (channel->rank + channel->size - 1) % channel->size,
                         bytes,
                         take(step, (size_t)bytes, 4),
                         take(step, (size_t)bytes, 4)};
}

static void produce(const struct ring *ring, int piece)
{
    if (ring->bytes)
        test_fill(ring->step->channel->line->q, ring->out, (size_t)ring->bytes,
                  seed_of(ring->step, PIECES * ring->rank + piece));
    ring->step->thread->operations++;
}

static void consume(const struct ring *ring, int piece)
{
    expect(ring->step, ring->in, 0, (size_t)ring->bytes,
           seed_of(ring->step, PIECES * ring->previous + piece));
}

static void exchange(const struct ring *ring, bool enqueue)
{
    OK((enqueue ? MPIX_Sendrecv_enqueue : MPI_Sendrecv)(
        ring->out, ring->bytes, MPI_BYTE, ring->next, TAG, ring->in, ring->bytes, MPI_BYTE,
        ring->previous, TAG, ring->comm, MPI_STATUS_IGNORE));
}

/* Each rank chooses for itself whether it captures. */
static void replay(struct step *step)
{
    struct test_queue *q = step->channel->line->q;
    struct ring ring = open_ring(step, 1);
    struct test_exec *exec = NULL;

    if (step->channel->streamed && (test_on_cuda || getenv("TEST_GRAPHS")) && !choose(step, 4)) {
        test_capture_begin_in(q, TEST_CAPTURE_RELAXED);
        exchange(&ring, true);
        OK(MPIX_Barrier_enqueue(ring.comm));
        exec = test_instantiate(test_capture_end(q));
    }
    for (step->round = 0; step->round < 3; step->round++) {
        produce(&ring, 0);
        if (exec) {
            test_replay(q, exec, 1);
        } else {
            exchange(&ring, enqueues(step, "Sendrecv"));
            OK((enqueues(step, "Barrier") ? MPIX_Barrier_enqueue : MPI_Barrier)(ring.comm));
        }
        consume(&ring, 0);
    }
    if (exec)
        test_exec_destroy(exec);
}

/* The barrier shows that the freed send is over. Nothing shows that of the freed receive. */
static void free_requests(struct step *step)
{
    struct ring ring = open_ring(step, 1);
    MPI_Request request;

    produce(&ring, 0);
    OK((enqueues(step, "freed Irecv") ? MPIX_Irecv_enqueue : MPI_Irecv)(
        NULL, 0, MPI_BYTE, ring.previous, TAG + 1, ring.comm, &request));
    OK(MPI_Request_free(&request));
    OK((enqueues(step, "freed Isend") ? MPIX_Isend_enqueue : MPI_Isend)(
        ring.out, ring.bytes, MPI_BYTE, ring.next, TAG, ring.comm, &request));
    OK(MPI_Request_free(&request));
    OK((enqueues(step, "Sendrecv") ? MPIX_Sendrecv_enqueue : MPI_Sendrecv)(
        NULL, 0, MPI_BYTE, ring.next, TAG + 1, ring.in, ring.bytes, MPI_BYTE, ring.previous, TAG,
        ring.comm, MPI_STATUS_IGNORE));
    consume(&ring, 0);
    OK((enqueues(step, "Barrier") ? MPIX_Barrier_enqueue : MPI_Barrier)(ring.comm));
}

static void send_patchwork(struct step *step)
{
    struct ring rings[PIECES];
    MPI_Aint addresses[2][PIECES];
    MPI_Datatype types[2];
    int lengths[PIECES];

    for (int i = 0; i < PIECES; i++) {
        rings[i] = open_ring(step, PIECES - i);
        lengths[i] = rings[i].bytes;
        OK(MPI_Get_address(rings[i].out, &addresses[0][i]));
        OK(MPI_Get_address(rings[i].in, &addresses[1][i]));
        produce(&rings[i], i);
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
        consume(&rings[i], i);
}

/* The even ranks are one group, and the odd ones the other. */
static void reduce_between_groups(struct step *step)
{
    const struct channel *channel = step->channel;
    struct ring ring = open_ring(step, 1);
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
    exchange(ring, enqueues(ring->step, "Sendrecv in a callback"));
    ring->comm = MPI_COMM_NULL;
    return MPI_SUCCESS;
}

static void call_back(struct step *step)
{
    struct ring ring = open_ring(step, 1);
    MPI_Comm doomed;
    int keyval;

    OK(MPI_Comm_dup(ring.comm, &doomed));
    ring.comm = doomed;
    OK(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, exchange_at_deletion, &keyval, NULL));
    OK(MPI_Comm_set_attr(doomed, keyval, &ring));
    produce(&ring, 0);
    OK(MPI_Comm_free(&doomed));
    CHECK(ring.comm == MPI_COMM_NULL);
    consume(&ring, 0);
    OK(MPI_Comm_free_keyval(&keyval));
}

void step_interlude(struct step *step, int which)
{
    static void (*const interludes[INTERLUDES])(struct step *) = {
        replay,         replay,         free_requests,         free_requests,
        send_patchwork, send_patchwork, reduce_between_groups, call_back};

    interludes[which](step);
}
