/* A large message that is sent in chunks, so that copies to and from the device can overlap it.
 * The MPI carries them, or on a local fabric the receiver's ring. */
#ifndef MS_TRANSPORT_BULK_H
#define MS_TRANSPORT_BULK_H

#include <mpi.h>

#include "transport/staging.h"
#include "transport/transport.h"

enum {
    MS_BULK_DEPTH = 8
};

struct ms_bulk {
    struct ms_peer peer;
    char *at;
    const struct ms_staging *staging; /* if given, in place of at */
    struct ms_device *device;         /* if at is in its memory, for a CUDA-aware MPI */
    size_t bytes, chunk;
    atomic_size_t ready, finished; /* bytes, from the start */
    int tag;
    bool sending, listed;

    /* Guarded by ms_mpi_lock. */
    struct ms_link link;
    size_t posted;
    MPI_Request requests[MS_BULK_DEPTH];
};

/* Both ends cut a message of this size into such chunks. */
size_t ms_bulk_chunk(size_t bytes);

/* Whether the receiver's ring carries it. */
bool ms_bulk_is_local(const struct ms_bulk *bulk);

/* With the engine's lock: lets the chunks go that lie within the first ready bytes. True if some of
 * those are not finished. The bulk has to stay until all its bytes are. */
bool ms_bulk_poll(struct ms_bulk *bulk, size_t ready);

/* With ms_mpi_lock: posts and collects the chunks of every bulk. */
void ms_bulk_progress(void);

ms_deliver_fn ms_bulk_deliver;

#endif
