/* The operations: the shape of their buffers, their calls and their right answers. */

#include "bench.h"

#include <stdlib.h>
#include <string.h>

enum {
    STRIDED_COUNT = 2048,
    STRIDED_STRIDE = 1024,
    CUBE_EDGE = 256
};

static int next_rank(void)
{
    return (job.rank + 1) % job.ranks;
}

static int previous_rank(void)
{
    return (job.rank + job.ranks - 1) % job.ranks;
}

static struct slice run_of(size_t first, size_t count)
{
    return (struct slice){.first = first, .rows = 1, .columns = count, .column_stride = 1};
}

/* Shapes */

static void shape_whole(struct workload *w)
{
    w->count = (int)(w->bytes / sizeof(float));
    w->send_count = w->recv_count = w->count;
    w->layout = (struct layout){1, {run_of(0, w->count)}};
}

static void shape_exchange(struct workload *w)
{
    shape_whole(w);
    w->messages = 1;
}

/* One message for each neighbour of a cell in three dimensions. */
static void shape_halo(struct workload *w)
{
    size_t each = w->bytes / sizeof(float) / HALO_MESSAGES;

    w->messages = HALO_MESSAGES;
    w->count = each ? (int)each : 1;
    w->send_count = w->recv_count = (size_t)w->count * HALO_MESSAGES;
    w->layout = (struct layout){1, {run_of(0, w->send_count)}};
}

static void shape_put(struct workload *w)
{
    shape_whole(w);
    w->one_sided = true;
}

static void shape_copy(struct workload *w)
{
    shape_whole(w);
    w->local = true;
}

static void shape_bcast(struct workload *w)
{
    shape_whole(w);
    if (job.rank == 0)
        w->recv_count = 0;
    else
        w->send_count = 0;
}

static void shape_alltoall(struct workload *w)
{
    size_t block = w->bytes / sizeof(float) / job.ranks;

    w->count = block ? (int)block : 1;
    w->send_count = w->recv_count = (size_t)w->count * job.ranks;
}

static void shape_allgather(struct workload *w)
{
    shape_alltoall(w);
    w->send_count = w->count;
}

static void shape_reduce_scatter(struct workload *w)
{
    shape_alltoall(w);
    w->recv_count = w->count;
}

static void shape_by_layout(size_t span, struct workload *w)
{
    w->count = (int)slice_size(&w->layout.slices[0]);
    w->messages = w->layout.count;
    w->send_count = w->recv_count = span;
    w->bytes = workload_packed_count(w) * sizeof(float);
}

static void shape_strided(struct workload *w)
{
    struct slice column = {.rows = 1, .columns = STRIDED_COUNT, .column_stride = STRIDED_STRIDE};

    w->layout = (struct layout){1, {column}};
    shape_by_layout((size_t)STRIDED_COUNT * STRIDED_STRIDE, w);
}

/* The six planes of a halo one cell deep, which share no cell. */
static void shape_faces(struct workload *w)
{
    const unsigned side = CUBE_EDGE + 2;
    const unsigned strides[3] = {side * side, side, 1};

    for (int axis = 0; axis < 3; axis++) {
        unsigned outer = strides[axis == 0 ? 1 : 0], inner = strides[axis == 2 ? 1 : 2];

        for (size_t plane = 0; plane < side; plane += side - 1) {
            w->layout.slices[w->layout.count++] = (struct slice){
                plane * strides[axis] + outer + inner, CUBE_EDGE, outer, CUBE_EDGE, inner};
        }
    }
    shape_by_layout((size_t)side * side * side, w);
}

/* Calls */

static const struct calls calls_init = {.irecv = MPI_Recv_init, .isend = MPI_Send_init};

static void make_requests(struct transfer *t, const struct calls *calls)
{
    const struct workload *w = t->workload;
    const bool typed = w->operation->packing == PACK_BY_TYPE;
    const int count = typed ? 1 : w->count;
    size_t first[HALO_MESSAGES];

    for (int i = 0; i < w->messages; i++) {
        first[i] = typed ? w->layout.slices[i].first : (size_t)i * count;
        calls->irecv(t->recv + first[i], count, typed ? t->types[i] : MPI_FLOAT, previous_rank(), i,
                     t->comm, &t->requests[i]);
    }
    for (int i = 0; i < w->messages; i++) {
        calls->isend(t->send + first[i], count, typed ? t->types[i] : MPI_FLOAT, next_rank(), i,
                     t->comm, &t->requests[w->messages + i]);
    }
}

static void issue_exchange(struct transfer *t)
{
    const int requests = 2 * t->workload->messages;

    if (t->persistent)
        MPIX_Startall_enqueue(requests, t->requests);
    else
        make_requests(t, t->calls);
    t->calls->waitall(requests, t->requests, MPI_STATUSES_IGNORE);
}

static void issue_sendrecv(struct transfer *t)
{
    int count = t->workload->count;

    t->calls->sendrecv(t->send, count, MPI_FLOAT, next_rank(), 0, t->recv, count, MPI_FLOAT,
                       previous_rank(), 0, t->comm, MPI_STATUS_IGNORE);
}

static void issue_put(struct transfer *t)
{
    int count = t->workload->count;

    t->calls->put(t->send, count, MPI_FLOAT, next_rank(), 0, count, MPI_FLOAT, t->win);
    t->calls->fence(0, t->win);
}

static void issue_copy(struct transfer *t)
{
    job.device->copy(t->recv, t->send, (size_t)t->workload->count);
}

static void issue_allreduce(struct transfer *t)
{
    t->calls->allreduce(t->send, t->recv, t->workload->count, MPI_FLOAT, MPI_SUM, t->comm);
}

static void issue_bcast(struct transfer *t)
{
    t->calls->bcast(job.rank == 0 ? t->send : t->recv, t->workload->count, MPI_FLOAT, 0, t->comm);
}

static void issue_allgather(struct transfer *t)
{
    int count = t->workload->count;

    t->calls->allgather(t->send, count, MPI_FLOAT, t->recv, count, MPI_FLOAT, t->comm);
}

static void issue_alltoall(struct transfer *t)
{
    int count = t->workload->count;

    t->calls->alltoall(t->send, count, MPI_FLOAT, t->recv, count, MPI_FLOAT, t->comm);
}

static void issue_reduce_scatter(struct transfer *t)
{
    t->calls->reduce_scatter(t->send, t->recv, t->counts, MPI_FLOAT, MPI_SUM, t->comm);
}

/* Right answers */

static size_t wrong_in(const float *recv, struct slice slice, struct pattern pattern)
{
    return slice_size(&slice) - job.device->count_matches(recv, slice, pattern);
}

static size_t check_exchange(const struct workload *w, const float *recv, unsigned seed)
{
    size_t wrong = 0;

    for (int i = 0; i < w->layout.count; i++)
        wrong += wrong_in(recv, w->layout.slices[i], (struct pattern){seed, previous_rank(), 1, 0});
    if (wrong || w->operation->packing == PACK_NONE)
        return wrong;

    /* Whatever else is not zero was written into a gap. */
    return wrong_in(recv, run_of(0, w->recv_count), (struct pattern){0}) - workload_packed_count(w);
}

static size_t check_copy(const struct workload *w, const float *recv, unsigned seed)
{
    return wrong_in(recv, run_of(0, w->count), (struct pattern){seed, job.rank, 1, 0});
}

static size_t check_allreduce(const struct workload *w, const float *recv, unsigned seed)
{
    return wrong_in(recv, run_of(0, w->count), (struct pattern){seed, 0, job.ranks, 0});
}

static size_t check_bcast(const struct workload *w, const float *recv, unsigned seed)
{
    return wrong_in(recv, run_of(0, w->recv_count), (struct pattern){seed, 0, 1, 0});
}

/* Block r of recv is block `sent` of rank r's send buffer. */
static size_t check_blocks(const struct workload *w, const float *recv, unsigned seed, int sent)
{
    size_t wrong = 0;

    for (int rank = 0; rank < job.ranks; rank++) {
        struct pattern pattern = {seed, rank, 1, (ptrdiff_t)(sent - rank) * w->count};

        wrong += wrong_in(recv, run_of((size_t)rank * w->count, w->count), pattern);
    }
    return wrong;
}

static size_t check_allgather(const struct workload *w, const float *recv, unsigned seed)
{
    return check_blocks(w, recv, seed, 0);
}

static size_t check_alltoall(const struct workload *w, const float *recv, unsigned seed)
{
    return check_blocks(w, recv, seed, job.rank);
}

static size_t check_reduce_scatter(const struct workload *w, const float *recv, unsigned seed)
{
    struct pattern pattern = {seed, 0, job.ranks, (ptrdiff_t)job.rank * w->count};

    return wrong_in(recv, run_of(0, w->count), pattern);
}

const struct operation operations[] = {
    {"exchange", "Irecv, Isend and Waitall around a ring", PACK_NONE, shape_exchange,
     issue_exchange, check_exchange},
    {"halo", "26 such pairs and one Waitall; the size is shared among them, at least a float each",
     PACK_NONE, shape_halo, issue_exchange, check_exchange},
    {"sendrecv", "Sendrecv around a ring", PACK_NONE, shape_whole, issue_sendrecv, check_exchange},
    {"put", "Put around a ring, and Win_fence", PACK_NONE, shape_put, issue_put, check_exchange},
    {"copy", "for comparison, a plain device copy on each rank", PACK_NONE, shape_copy, issue_copy,
     check_copy},
    {"allreduce", "Allreduce with MPI_SUM", PACK_NONE, shape_whole, issue_allreduce,
     check_allreduce},
    {"bcast", "Bcast from rank 0", PACK_NONE, shape_bcast, issue_bcast, check_bcast},
    {"allgather", "Allgather; the size is shared among the ranks, at least a float each", PACK_NONE,
     shape_allgather, issue_allgather, check_allgather},
    {"alltoall", "Alltoall; the size is shared likewise", PACK_NONE, shape_alltoall, issue_alltoall,
     check_alltoall},
    {"reduce_scatter", "Reduce_scatter with MPI_SUM; the size is shared likewise", PACK_NONE,
     shape_reduce_scatter, issue_reduce_scatter, check_reduce_scatter},
    {"strided", "exchange of 2,048 floats, 1,024 apart, as a datatype", PACK_BY_TYPE, shape_strided,
     issue_exchange, check_exchange},
    {"strided_packed", "the same, with a hand-written kernel to pack and one to unpack",
     PACK_BY_HAND, shape_strided, issue_exchange, check_exchange},
    {"faces", "exchange of the six faces of a 256^3 array, as datatypes", PACK_BY_TYPE, shape_faces,
     issue_exchange, check_exchange},
    {"faces_packed", "the same, with a hand-written kernel to pack and one to unpack", PACK_BY_HAND,
     shape_faces, issue_exchange, check_exchange},
    {"faces_mpi_pack", "the same, with MPI_Pack and MPI_Unpack for each face", PACK_BY_CALLS,
     shape_faces, issue_exchange, check_exchange},
    {0},
};

const struct operation *operation_find(const char *name)
{
    for (const struct operation *operation = operations; operation->name; operation++) {
        if (strcmp(name, operation->name) == 0)
            return operation;
    }
    return NULL;
}

struct workload workload_make(const struct operation *operation, size_t bytes)
{
    struct workload workload = {.operation = operation, .bytes = bytes};

    operation->shape(&workload);
    return workload;
}

size_t workload_packed_count(const struct workload *workload)
{
    return (size_t)workload->layout.count * workload->count;
}

static int type_count(const struct workload *w)
{
    const enum packing packing = w->operation->packing;

    return packing == PACK_BY_TYPE || packing == PACK_BY_CALLS ? w->layout.count : 0;
}

void transfer_prepare(struct transfer *t)
{
    t->counts = job_alloc(job.ranks, sizeof *t->counts);
    for (int rank = 0; rank < job.ranks; rank++)
        t->counts[rank] = t->workload->count;

    for (int i = 0; i < type_count(t->workload); i++) {
        const struct slice *slice = &t->workload->layout.slices[i];
        MPI_Datatype row;

        PMPI_Type_vector((int)slice->columns, 1, (int)slice->column_stride, MPI_FLOAT, &row);
        if (slice->rows == 1) {
            t->types[i] = row;
        } else {
            MPI_Aint stride = (MPI_Aint)(slice->row_stride * sizeof(float));

            PMPI_Type_create_hvector((int)slice->rows, 1, stride, row, &t->types[i]);
            MPI_Type_free(&row);
        }
        t->calls->type_commit(&t->types[i]);
    }

    if (t->persistent)
        make_requests(t, &calls_init);
    if (t->workload->one_sided) {
        t->calls->win_create(t->recv, (MPI_Aint)(t->workload->recv_count * sizeof(float)),
                             sizeof(float), MPI_INFO_NULL, t->comm, &t->win);
        transfer_open(t);
    }
}

void transfer_open(const struct transfer *t)
{
    if (!t->workload->one_sided)
        return;
    job.device->synchronize();
    t->calls->fence(0, t->win);
    job.device->synchronize();
}

void transfer_pack(const struct transfer *t, const float *array)
{
    const struct workload *w = t->workload;

    for (int i = 0, position = 0; i < w->layout.count; i++) {
        MPI_Pack(array + w->layout.slices[i].first, 1, t->types[i], t->send, (int)w->bytes,
                 &position, t->comm);
    }
}

void transfer_unpack(const struct transfer *t, float *array)
{
    const struct workload *w = t->workload;

    for (int i = 0, position = 0; i < w->layout.count; i++) {
        MPI_Unpack(t->recv, (int)w->bytes, &position, array + w->layout.slices[i].first, 1,
                   t->types[i], t->comm);
    }
}

void transfer_release(struct transfer *t)
{
    for (int i = 0; t->persistent && i < 2 * t->workload->messages; i++)
        MPI_Request_free(&t->requests[i]);
    for (int i = 0; i < type_count(t->workload); i++)
        t->calls->type_free(&t->types[i]);
    if (t->workload->one_sided)
        t->calls->win_free(&t->win);
    free(t->counts);
}
