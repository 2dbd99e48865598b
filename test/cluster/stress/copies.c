/* An interlude that makes its legacy call right after a plain cudaMemcpy or cudaMemset. The new
 * bytes have to be sent, and what is received must not be erased. */
#include <stdlib.h>

#include "ring.h"

enum {
    LEAD = 3 * MIB /* bytes before a message, which make the GPU get to it late */
};

enum call {
    SENDRECV,
    ISEND,
    BCAST,
    ALLREDUCE,
    CALLS
};

/* The message is the end of a long buffer. */
static char *take_long(struct step *step, int bytes)
{
    return take(step, (size_t)LEAD + (size_t)bytes, sizeof(int)) + LEAD;
}

static void copy_to(struct step *step, char *out, const char *source, char *host, int bytes)
{
    if (host)
        test_memcpy(out, host, (size_t)bytes);
    else
        test_memcpy(out - LEAD, source - LEAD, (size_t)LEAD + (size_t)bytes);
    trace(step, "copied %d bytes from %s", bytes, host ? "pageable memory" : "a buffer");
}

/* Gives the weight of the ints that arrive. */
static int communicate(const struct ring *ring, enum call call, int root)
{
    const int count = ring->bytes / (int)sizeof(int), size = ring->step->channel->size;
    MPI_Request requests[2];

    if (call == SENDRECV) {
        ring_exchange(ring, false);
    } else if (call == ISEND) {
        OK(MPI_Isend(ring->out, count, MPI_INT, ring->next, TAG, ring->comm, &requests[0]));
        OK(MPI_Irecv(ring->in, count, MPI_INT, ring->previous, TAG, ring->comm, &requests[1]));
        OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    } else if (call == BCAST) {
        OK(MPI_Bcast(ring->rank == root ? ring->out : ring->in, count, MPI_INT, root, ring->comm));
        return ring->rank == root ? 0 : root + 1;
    } else {
        OK(MPI_Allreduce(ring->out, ring->in, count, MPI_INT, MPI_SUM, ring->comm));
        return size * (size + 1) / 2;
    }
    return ring->previous + 1;
}

void step_copy_first(struct step *step)
{
    const enum call call = test_random(&step->common, CALLS);
    const int root = test_random(&step->common, step->channel->size);

    step->budget -= 3 * LEAD;
    struct ring ring = ring_open(step, 3);
    const size_t count = (size_t)ring.bytes / sizeof(int);
    char *source = take_long(step, ring.bytes);
    char *host = choose(step, 3) ? malloc((size_t)ring.bytes + 1) : NULL;
    bool clears_last = choose(step, 2);

    ring.out = take_long(step, ring.bytes);
    ring.in = take_long(step, ring.bytes);
    test_fill_ints(step->channel->line->q, host ? host : source, count, seed_of(step, 0),
                   ring.rank + 1);
    settle_all(step->thread);

    if (clears_last)
        copy_to(step, ring.out, source, host, ring.bytes);
    test_memset(ring.in - LEAD, 0, (size_t)LEAD + (size_t)ring.bytes);
    if (!clears_last)
        copy_to(step, ring.out, source, host, ring.bytes);
    int weight = communicate(&ring, call, root);

    /* This waits for a memset that is still to come. */
    test_memcpy(&(char){0}, ring.in - 1, 1);
    expect_ints(step, ring.in, count, seed_of(step, 0), weight);
    free(host);
    step->thread->operations++;
}
