/* A large message between host buffers, sent through the MPI in chunks so that copies to and from
 * the device can overlap it. The engine's lock guards all of it. */
#ifndef MS_TRANSPORT_BULK_H
#define MS_TRANSPORT_BULK_H

#include <mpi.h>

#include "transport/transport.h"

enum {
    MS_BULK_DEPTH = 8
};

struct ms_bulk {
    struct ms_peer peer;
    char *at;
    size_t bytes, chunk;
    size_t posted, finished; /* bytes, from the start */
    int tag;
    bool sending;
    MPI_Request requests[MS_BULK_DEPTH];
};

/* Both ends cut a message of this size into such chunks. */
size_t ms_bulk_chunk(size_t bytes);

/* Posts the chunks that lie within the first ready bytes, and collects those that are finished.
 * True if there are chunks in flight. */
bool ms_bulk_poll(struct ms_bulk *bulk, size_t ready);

#endif
