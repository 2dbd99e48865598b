/* Chunked transfers through the MPI. */
#include "config.h"

#include "transport/bulk.h"

#include "transport/fabric.h"
#include "util/error.h"

enum {
    SMALLEST_CHUNK = 512 << 10,
    LARGEST_CHUNK = 1 << 30
};

size_t ms_bulk_chunk(size_t bytes)
{
    size_t even = (bytes / MS_BULK_DEPTH / SMALLEST_CHUNK + 1) * SMALLEST_CHUNK;

    return MS_MIN(even, LARGEST_CHUNK);
}

static MPI_Request *request_for(struct ms_bulk *bulk, size_t offset)
{
    return &bulk->requests[offset / bulk->chunk % MS_BULK_DEPTH];
}

static size_t size_at(const struct ms_bulk *bulk, size_t offset)
{
    return MS_MIN(bulk->chunk, bulk->bytes - offset);
}

static int post(struct ms_bulk *bulk)
{
    char *at = bulk->at + bulk->posted;
    int size = (int)size_at(bulk, bulk->posted);
    MPI_Request *request = request_for(bulk, bulk->posted);
    MPI_Comm comm = bulk->peer.fabric->comm;

    bulk->posted += (size_t)size;
    return bulk->sending
               ? PMPI_Isend(at, size, MPI_BYTE, bulk->peer.rank, bulk->tag, comm, request)
               : PMPI_Irecv(at, size, MPI_BYTE, bulk->peer.rank, bulk->tag, comm, request);
}

bool ms_bulk_poll(struct ms_bulk *bulk, size_t ready)
{
    int code = MPI_SUCCESS;

    for (int done = 1; done && !code;) {
        while (!code && bulk->posted < bulk->bytes &&
               bulk->posted + size_at(bulk, bulk->posted) <= ready &&
               bulk->posted - bulk->finished < MS_BULK_DEPTH * bulk->chunk)
            code = post(bulk);
        done = 0;
        if (!code && bulk->finished < bulk->posted)
            code = PMPI_Test(request_for(bulk, bulk->finished), &done, MPI_STATUS_IGNORE);
        if (done)
            bulk->finished += size_at(bulk, bulk->finished);
    }
    if (code)
        ms_error_abort(ms_error_from_mpi(code, "moving a large message"));
    return bulk->finished < bulk->posted;
}
