/* The manual's CUDA excerpts, inside a program that checks their results. Without a GPU it exits
 * with 77. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static const int grid = 4, block = 256, n = grid * block, steps = 5;

static int rank, size, up, down;
static cudaStream_t cuda_stream;
static MPIX_Stream stream;
static MPI_Comm comm;

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "rank %d: %s\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void check(cudaError_t err)
{
    require(err == cudaSuccess, cudaGetErrorString(err));
}

template <typename T> static T *zeros(int count)
{
    T *array;

    check(cudaMalloc(&array, count * sizeof *array));
    check(cudaMemsetAsync(array, 0, count * sizeof *array, cuda_stream));
    return array;
}

template <typename T> static void expect(const T *array, int count, double value, const char *what)
{
    T host[n];

    check(cudaGetLastError());
    check(cudaMemcpyAsync(host, array, count * sizeof *host, cudaMemcpyDefault, cuda_stream));
    check(cudaStreamSynchronize(cuda_stream));
    for (int i = 0; i < count; i++)
        require(host[i] == value, what);
}

/* Counts up from what the neighbours sent, so a late or lost message shows in the count. */
static __global__ void update(double *u, double *edge, const double *halo, double *residual = NULL)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;

    edge[i] = u[i] = halo[i] + 1;
    edge[n + i] = halo[n + i] + 1;
    if (residual && i == 0)
        *residual = u[0];
}

static __global__ void produce(float *edge)
{
    edge[blockIdx.x * blockDim.x + threadIdx.x] = 21;
}

static __global__ void consume(float *halo)
{
    halo[blockIdx.x * blockDim.x + threadIdx.x] *= 2;
}

/* README.md */
static void enqueue_steps(double *u, double *edge, double *halo, double *residual)
{
    MPI_Info info;

    MPI_Info_create(&info);
    // clang-format off
    MPI_Info_set(info, "type", "cudaStream_t");
    MPIX_Info_set_hex(info, "value", &cuda_stream, sizeof cuda_stream);
    MPIX_Stream_create(info, &stream);
    MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, &comm);

    for (int step = 0; step < steps; step++) {      /* the host waits for nothing in this loop */
        update<<<grid, block, 0, cuda_stream>>>(u, edge, halo, residual);
        MPIX_Stream_group_start(stream);            /* one launch for all four */
        MPIX_Recv_enqueue(halo, n, MPI_DOUBLE, down, 0, comm, MPI_STATUS_IGNORE);
        MPIX_Recv_enqueue(halo + n, n, MPI_DOUBLE, up, 1, comm, MPI_STATUS_IGNORE);
        MPIX_Send_enqueue(edge, n, MPI_DOUBLE, up, 0, comm);
        MPIX_Send_enqueue(edge + n, n, MPI_DOUBLE, down, 1, comm);
        MPIX_Stream_group_end(stream);
        MPIX_Allreduce_enqueue(MPI_IN_PLACE, residual, 1, MPI_DOUBLE, MPI_SUM, comm);
    }
    MPIX_Stream_synchronize(stream);
    // clang-format on
    MPI_Info_free(&info);

    expect(halo, n, steps, "the enqueued exchange upward is wrong");
    expect(halo + n, n, steps, "the enqueued exchange downward is wrong");
    expect(residual, 1, steps * size, "the enqueued sum is wrong");
}

/* doc/graphs.md */
static void replay_steps(double *u, double *edge, double *halo)
{
    cudaGraph_t graph;
    cudaGraphExec_t step;

    cudaStreamBeginCapture(cuda_stream, cudaStreamCaptureModeGlobal);
    update<<<grid, block, 0, cuda_stream>>>(u, edge, halo);
    MPIX_Sendrecv_enqueue(edge, n, MPI_DOUBLE, up, 0, halo, n, MPI_DOUBLE, down, 0, comm,
                          MPI_STATUS_IGNORE);
    cudaStreamEndCapture(cuda_stream, &graph);
    cudaGraphInstantiate(&step, graph, 0);
    for (int i = 0; i < steps; i++)
        cudaGraphLaunch(step, cuda_stream);

    expect(halo, n, 2 * steps, "the replayed exchange is wrong");
    check(cudaGraphExecDestroy(step));
    check(cudaGraphDestroy(graph));
}

/* doc/rma.md */
static void put_edge(float *edge, float *halo, MPI_Comm stream_comm, cudaStream_t stream)
{
    const int blocks = grid, threads = block, neighbour = up;
    const MPI_Aint bytes = n * sizeof *halo;
    MPI_Win win;

    MPI_Win_create(halo, bytes, sizeof(float), MPI_INFO_NULL, stream_comm, &win);
    MPIX_Win_fence_enqueue(0, win);
    produce<<<blocks, threads, 0, stream>>>(edge);
    MPIX_Put_enqueue(edge, n, MPI_FLOAT, neighbour, 0, n, MPI_FLOAT, win);
    MPIX_Win_fence_enqueue(0, win);
    consume<<<blocks, threads, 0, stream>>>(halo);

    expect(halo, n, 42, "the put is wrong");
    MPI_Win_free(&win);
}

int main(int argc, char **argv)
{
    int gpus = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    up = (rank + 1) % size;
    down = (rank + size - 1) % size;
    if (cudaGetDeviceCount(&gpus) != cudaSuccess || !gpus) {
        MPI_Finalize();
        return 77;
    }
    check(cudaSetDevice(rank % gpus));
    check(cudaStreamCreateWithFlags(&cuda_stream, cudaStreamNonBlocking));

    double *u = zeros<double>(n), *edge = zeros<double>(2 * n), *halo = zeros<double>(2 * n);
    enqueue_steps(u, edge, halo, zeros<double>(1));
    replay_steps(u, edge, halo);
    put_edge(zeros<float>(n), zeros<float>(n), comm, cuda_stream);

    MPI_Comm_free(&comm);
    MPIX_Stream_free(&stream);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
