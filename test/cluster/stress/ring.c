/* Data that goes round the ring of ranks. */
#include "ring.h"

struct ring ring_open(struct step *step, int share)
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

void ring_produce(const struct ring *ring, int piece)
{
    if (ring->bytes)
        test_fill(ring->step->channel->line->q, ring->out, (size_t)ring->bytes,
                  seed_of(ring->step, PIECES * ring->rank + piece));
    ring->step->thread->operations++;
}

void ring_consume(const struct ring *ring, int piece)
{
    expect(ring->step, ring->in, 0, (size_t)ring->bytes,
           seed_of(ring->step, PIECES * ring->previous + piece));
}

void ring_exchange(const struct ring *ring, bool enqueue)
{
    OK((enqueue ? MPIX_Sendrecv_enqueue : MPI_Sendrecv)(
        ring->out, ring->bytes, MPI_BYTE, ring->next, TAG, ring->in, ring->bytes, MPI_BYTE,
        ring->previous, TAG, ring->comm, MPI_STATUS_IGNORE));
}
