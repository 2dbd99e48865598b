/* Chunked transfers. */
#include "config.h"

#include "transport/bulk.h"

#include <string.h>

#include "device/cuda.h"
#include "transport/fabric.h"
#include "util/error.h"

enum {
    SMALLEST_CHUNK = 256 << 10,
    LARGEST_CHUNK = 4 << 20, /* divides a piece of staging */
    PIECES_PER_POLL = 8
};

static struct ms_lock lock;
static struct ms_list fresh;   /* guarded by that */
static struct ms_list active;  /* guarded by ms_mpi_lock */
static struct ms_list landing; /* receives from the ring; guarded by the engine's lock */

size_t ms_bulk_chunk(size_t bytes)
{
    size_t chunk = SMALLEST_CHUNK;

    while (chunk < LARGEST_CHUNK && chunk * MS_BULK_DEPTH < bytes)
        chunk *= 2;
    return chunk;
}

static char *address_of(const struct ms_bulk *bulk, size_t offset)
{
    return bulk->staging ? ms_staging_view(bulk->staging, offset, &(size_t){0}).at
                         : bulk->at + offset;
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
    char *at = address_of(bulk, bulk->posted);
    int size = (int)size_at(bulk, bulk->posted);
    MPI_Request *request = request_for(bulk, bulk->posted);
    MPI_Comm comm = bulk->peer.fabric->comm;

    bulk->posted += (size_t)size;
    return bulk->sending
               ? PMPI_Isend(at, size, MPI_BYTE, bulk->peer.rank, bulk->tag, comm, request)
               : PMPI_Irecv(at, size, MPI_BYTE, bulk->peer.rank, bulk->tag, comm, request);
}

/* A piece that finds the ring full waits in the backlog, and holds back the rest. */
static void send_pieces(struct ms_bulk *bulk)
{
    for (int i = 0; i < PIECES_PER_POLL; i++) {
        size_t bytes =
            MS_MIN(bulk->ready - bulk->finished, MS_EAGER_BYTES - bulk->finished % MS_EAGER_BYTES);
        struct ms_envelope envelope = {
            .protocol = MS_PROTOCOL_BULK, .tag = bulk->tag, .payload_bytes = (uint16_t)bytes};

        if (!bytes || bulk->peer.endpoint->backlog.first)
            return;
        ms_must(ms_peer_send(&bulk->peer, &envelope,
                             ms_view_of_host(address_of(bulk, bulk->finished))));
        bulk->finished += bytes;
    }
}

bool ms_bulk_deliver(const struct ms_envelope *envelope, const void *payload)
{
    MS_EACH(link, &landing) {
        struct ms_bulk *bulk = MS_CONTAINER(link, struct ms_bulk, link);
        if (bulk->tag != envelope->tag)
            continue;
        memcpy(address_of(bulk, bulk->finished), payload, envelope->payload_bytes);
        size_t before = atomic_fetch_add(&bulk->finished, envelope->payload_bytes);
        if (before + envelope->payload_bytes == bulk->bytes)
            ms_list_remove(&landing, link);
        break;
    }
    return true;
}

bool ms_bulk_is_local(const struct ms_bulk *bulk)
{
    return bulk->peer.fabric->comm == MPI_COMM_NULL;
}

bool ms_bulk_poll(struct ms_bulk *bulk, size_t ready)
{
    bool is_local = ms_bulk_is_local(bulk);

    bulk->ready = ready;
    if (is_local && bulk->sending) {
        send_pieces(bulk);
    } else if (is_local && !bulk->listed) {
        bulk->listed = true;
        ms_list_append(&landing, &bulk->link);
    } else if (!bulk->listed) {
        bulk->listed = true;
        ms_fabrics_need_mpi++;
        ms_lock(&lock);
        ms_list_append(&fresh, &bulk->link);
        ms_unlock(&lock);
    }
    return bulk->finished < ready;
}

static void advance(struct ms_bulk *bulk)
{
    struct ms_cuda_scope scope = {0};
    size_t finished = bulk->finished;
    int code = MPI_SUCCESS;

    if (bulk->device)
        scope = ms_cuda_enter(bulk->device->context, true);
    for (int done = 1; done && !code;) {
        while (!code && bulk->posted < bulk->bytes &&
               bulk->posted + size_at(bulk, bulk->posted) <= bulk->ready &&
               bulk->posted - finished < MS_BULK_DEPTH * bulk->chunk)
            code = post(bulk);
        done = 0;
        if (!code && finished < bulk->posted)
            code = PMPI_Test(request_for(bulk, finished), &done, MPI_STATUS_IGNORE);
        if (done)
            finished += size_at(bulk, finished);
    }
    ms_cuda_leave(scope);
    ms_must(ms_error_from_mpi(code, "moving a large message"));
    if (finished == bulk->bytes) {
        ms_list_remove(&active, &bulk->link);
        ms_fabrics_need_mpi--;
    }
    bulk->finished = finished; /* the engine may then free it, so this is our last touch */
}

void ms_bulk_progress(void)
{
    ms_lock(&lock);
    struct ms_list added = ms_list_take(&fresh);
    ms_unlock(&lock);

    MS_EACH(link, &added)
        ms_list_append(&active, link);
    MS_EACH(link, &active)
        advance(MS_CONTAINER(link, struct ms_bulk, link));
}
