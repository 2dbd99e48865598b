/* The epochs of a direct window. They follow the order of the program's calls, so a mistake is
 * refused when it is made, even in an enqueue call. */
#ifndef MS_RMA_EPOCH_H
#define MS_RMA_EPOCH_H

#include "rma/peers.h"

/* A rank that a synchronization call concerns. */
struct ms_party {
    int rank;
    enum ms_lock_mode lock;
    uint64_t flush; /* the engine's: the one to wait for */
};

/* Checks the rank, and gives the epoch in which it may be accessed. */
int ms_epoch_of(struct ms_rma *rma, int rank, enum ms_epoch *epoch);

/* Checks a synchronization call, opens or closes its epoch, and lists the ranks that it concerns.
 * parties has room for one if the call names a rank, and otherwise for all. */
int ms_epoch_enter(struct ms_rma *rma, const struct ms_call *call, struct ms_party *parties,
                   int *count);

/* For an MPI_Win_test that has succeeded. */
void ms_epoch_end_exposure(struct ms_rma *rma);

#endif
