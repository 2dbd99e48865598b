/* A program that knows nothing of the library. Its ranks pass a message round a ring, sum it in
 * each way and put it into a window: in guarded memory, or with an argument in host memory. */
#include <stddef.h>

#include <mpi.h>
#include <mpistream.h>

enum {
    COUNT = 10000
};

static int rank, size, wrong;
static ptrdiff_t twin;

static int *fill(int *values, int first)
{
    for (int i = 0; i < COUNT; i++)
        ((int *)((char *)values + twin))[i] = first + i;
    return values;
}

static void expect(const int *values, int first, int step)
{
    for (int i = 0; i < COUNT; i++)
        wrong += ((const int *)((const char *)values + twin))[i] != first + step * i;
}

int main(int argc, char **argv)
{
    MPI_Request request;
    MPI_Comm ring, part, between;
    MPI_Info info;
    MPI_Win win;
    int *out;

    MPI_Init(&argc, &argv);
    MPI_Comm_dup(MPI_COMM_WORLD, &ring);
    MPI_Comm_rank(ring, &rank);
    MPI_Comm_size(ring, &size);
    twin = argc > 1 ? 0 : MPIX_GUARDED_TWIN;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_guarded", twin ? "true" : "false");
    MPI_Alloc_mem(2 * sizeof(int[COUNT]), info, &out);
    MPI_Info_free(&info);

    int *in = out + COUNT, next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Irecv(in, COUNT, MPI_INT, MPI_ANY_SOURCE, 0, ring, &request);
    MPI_Barrier(ring);
    MPI_Send(fill(out, rank), COUNT, MPI_INT, next, 0, ring);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(in, previous, 1);

    MPI_Allreduce(fill(out, 1), in, COUNT, MPI_INT, MPI_SUM, ring);
    expect(in, size, size);
    MPI_Iallreduce(fill(out, 2), in, COUNT, MPI_INT, MPI_SUM, ring, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(in, 2 * size, size);

    MPI_Comm_split(ring, !rank, 0, &part);
    MPI_Intercomm_create(part, 0, ring, !rank, 0, &between);
    MPI_Reduce(fill(out, 3), in, COUNT, MPI_INT, MPI_SUM, rank ? 0 : MPI_ROOT, between);
    if (!rank)
        expect(in, 3 * (size - 1), size - 1);
    MPI_Comm_free(&between);
    MPI_Comm_free(&part);

    MPI_Win_create(in, sizeof(int[COUNT]), sizeof(int), MPI_INFO_NULL, ring, &win);
    MPI_Win_fence(0, win);
    MPI_Put(fill(out, rank), COUNT, MPI_INT, next, 0, COUNT, MPI_INT, win);
    MPI_Win_fence(0, win);
    expect(in, previous, 1);
    MPI_Win_free(&win);

    MPI_Free_mem(out);
    MPI_Comm_free(&ring);
    MPI_Finalize();
    return wrong != 0;
}
