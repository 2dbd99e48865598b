/* For solvers that are one kernel. Such a kernel is also a cpu stream's host function, where the
 * grid is one thread.
 *
 * A rank has rows 1 to rows of an array. Rows 0 and rows + 1 are its neighbours', or the boundary.
 */

#ifndef GRID_H
#define GRID_H

#include <mpi.h>
#include <mpistream_device.h>
#include <stddef.h>

#ifdef __CUDACC__
#include <cooperative_groups.h>
#define KERNEL_CODE static inline __host__ __device__
#else
#define KERNEL_CODE static inline
#endif

/* ---- The grid ---- */

struct place {
    int block, blocks, thread, threads;
};

KERNEL_CODE struct place own_place(void)
{
#ifdef __CUDA_ARCH__
    const struct place place = {(int)blockIdx.x, (int)gridDim.x, (int)threadIdx.x, (int)blockDim.x};
#else
    const struct place place = {0, 1, 0, 1};
#endif
    return place;
}

KERNEL_CODE void sync_grid(void)
{
#ifdef __CUDA_ARCH__
    cooperative_groups::this_grid().sync();
#endif
}

/* For all threads of a block. */
KERNEL_CODE void add_up(double *sum, double term)
{
#ifdef __CUDA_ARCH__
    for (int lanes = warpSize / 2; lanes > 0; lanes /= 2)
        term += __shfl_down_sync(~0U, term, lanes);
    if (threadIdx.x % warpSize == 0)
        atomicAdd(sum, term);
#else
    *sum += term;
#endif
}

/* After an error the later calls return at once, so a kernel can go on to its end. */
KERNEL_CODE void keep_error(int *error, int err)
{
    if (err != MPI_SUCCESS)
        *error = err;
}

/* ---- The halo ---- */

enum {
    FROM_ABOVE,
    FROM_BELOW,
    TO_ABOVE,
    TO_BELOW,
    MESSAGES
};

struct halo {
    MPIX_Prequest handles[MESSAGES];
};

/* The neighbours call this too. */
static inline struct halo halo_create(double *array, int width, int rows, MPI_Comm comm)
{
    double *first = array + width, *last = array + (size_t)rows * width;
    MPI_Request requests[MESSAGES];
    struct halo halo;
    int rank, ranks;

    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    const int above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    const int below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;

    MPI_Recv_init(first - width, width, MPI_DOUBLE, above, 0, comm, &requests[FROM_ABOVE]);
    MPI_Recv_init(last + width, width, MPI_DOUBLE, below, 0, comm, &requests[FROM_BELOW]);
    MPI_Send_init(first, width, MPI_DOUBLE, above, 0, comm, &requests[TO_ABOVE]);
    MPI_Send_init(last, width, MPI_DOUBLE, below, 0, comm, &requests[TO_BELOW]);
    MPIX_Matchall(MESSAGES, requests);
    for (int i = 0; i < MESSAGES; i++) {
        MPIX_Prequest_create(requests[i], MPI_INFO_NULL, &halo.handles[i]);
        MPI_Request_free(&requests[i]); /* the handle is enough */
    }
    return halo;
}

static inline void halo_destroy(struct halo *halo)
{
    for (int i = 0; i < MESSAGES; i++)
        MPIX_Prequest_free(&halo->handles[i]);
}

/* Each message has a block of its own, if there are enough. That block then sees what has come. */
KERNEL_CODE void exchange(const struct halo *halo, int *error)
{
    const struct place at = own_place();

    for (int i = at.block; i < MESSAGES; i += at.blocks)
        keep_error(error, MPIX_Pstart(halo->handles[i]));
    for (int i = at.block; i < MESSAGES; i += at.blocks)
        keep_error(error, MPIX_Pwait(halo->handles[i]));
}

#endif
