/* What the interludes share: data that goes round the ring of a channel's ranks. */
#ifndef TEST_STRESS_RING_H
#define TEST_STRESS_RING_H

#include "stress.h"

enum {
    PIECES = 3,
    TAG = 20000 /* no other step has it, or the next few */
};

struct ring {
    struct step *step;
    MPI_Comm comm;
    int rank, next, previous, bytes;
    char *out, *in;
};

/* Its buffers take at most one part in `share` of the step's memory. */
struct ring ring_open(struct step *step, int share);
void ring_produce(const struct ring *ring, int piece);
void ring_consume(const struct ring *ring, int piece);
void ring_exchange(const struct ring *ring, bool enqueue);

#endif
