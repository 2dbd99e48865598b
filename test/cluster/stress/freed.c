/* Interludes that free their requests. */
#include "ring.h"

enum ordering {
    BY_MESSAGE,
    BY_BARRIER,
    BY_ALLREDUCE,
    BY_BCAST,
    BY_PROBE,
    ORDERINGS
};

/* Returns only after the previous rank has got here. A probe leaves its message. */
static void follow_previous(const struct ring *ring, enum ordering ordering, MPI_Request *send)
{
    static const int word = 1;
    int got = 1;

    if (ordering == BY_MESSAGE || ordering == BY_PROBE)
        OK(MPI_Isend(&word, 1, MPI_INT, ring->next, TAG + 1, ring->comm, send));
    if (ordering == BY_MESSAGE)
        OK(MPI_Recv(&got, 1, MPI_INT, ring->previous, TAG + 1, ring->comm, MPI_STATUS_IGNORE));
    if (ordering == BY_PROBE)
        OK(MPI_Probe(ring->previous, TAG + 1, ring->comm, MPI_STATUS_IGNORE));
    if (ordering == BY_BARRIER)
        OK(MPI_Barrier(ring->comm));
    if (ordering == BY_ALLREDUCE)
        OK(MPI_Allreduce(MPI_IN_PLACE, &got, 1, MPI_INT, MPI_SUM, ring->comm));
    for (int root = 0; ordering == BY_BCAST && root < ring->step->channel->size; root++)
        OK(MPI_Bcast(&got, 1, MPI_INT, root, ring->comm));
}

/* Once its send has completed, any call that orders the two ranks shows that the data is there. */
void step_freed_receive(struct step *step)
{
    enum ordering ordering = test_random(&step->common, ORDERINGS);
    struct ring ring = ring_open(step, 1);
    MPI_Request request;
    int word;

    trace(step, "freed Irecv of %d bytes, ordering %d", ring.bytes, ordering);
    ring_produce(&ring, 0);
    before_legacy(step);
    OK(MPI_Irecv(ring.in, ring.bytes, MPI_BYTE, ring.previous, TAG, ring.comm, &request));
    OK(MPI_Request_free(&request));
    be_late(step);
    /* A standard send may leave its message on the way, where only a later one stays behind it. */
    bool is_standard = (ordering == BY_MESSAGE || ordering == BY_PROBE) && choose(step, 2);
    OK((is_standard ? MPI_Send : MPI_Ssend)(ring.out, ring.bytes, MPI_BYTE, ring.next, TAG,
                                            ring.comm));
    follow_previous(&ring, ordering, &request);
    ring_consume(&ring, 0);
    test_sync(step->channel->line->q);

    if (ordering == BY_PROBE)
        OK(MPI_Recv(&word, 1, MPI_INT, ring.previous, TAG + 1, ring.comm, MPI_STATUS_IGNORE));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
}

/* The barrier shows that the freed send is over. The freed receive is empty. */
void step_freed_send(struct step *step)
{
    struct ring ring = ring_open(step, 1);
    MPI_Request request;

    ring_produce(&ring, 0);
    OK((enqueues(step, "freed Irecv") ? MPIX_Irecv_enqueue : MPI_Irecv)(
        NULL, 0, MPI_BYTE, ring.previous, TAG + 1, ring.comm, &request));
    OK(MPI_Request_free(&request));
    OK((enqueues(step, "freed Isend") ? MPIX_Isend_enqueue : MPI_Isend)(
        ring.out, ring.bytes, MPI_BYTE, ring.next, TAG, ring.comm, &request));
    OK(MPI_Request_free(&request));
    OK((enqueues(step, "Sendrecv") ? MPIX_Sendrecv_enqueue : MPI_Sendrecv)(
        NULL, 0, MPI_BYTE, ring.next, TAG + 1, ring.in, ring.bytes, MPI_BYTE, ring.previous, TAG,
        ring.comm, MPI_STATUS_IGNORE));
    ring_consume(&ring, 0);
    OK((enqueues(step, "Barrier") ? MPIX_Barrier_enqueue : MPI_Barrier)(ring.comm));
}
