/* A call sends what an earlier cudaMemcpy writes, and an earlier cudaMemset does not erase what it
 * receives, however late the GPU does them and though the buffer is new. The arguments are the kind
 * of memory and the setting. 2 ranks. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../lib/cuda_calls.h"

enum setting {
    PLAIN,
    PER_THREAD, /* the program is built for per-thread default streams */
    AFTER_GRAPH,
    OTHER_CONTEXT, /* than the memory's makes the copies and the calls */
    AFTER_RESET
};

static enum test_kind kind;
static enum setting setting;
static struct test_queue *q;
static CUcontext other;
static char *source;
static int bytes, late_rank, seed;
static unsigned delay_us = 10000;

static void dawdle(void *arg)
{
    (void)arg;
    usleep(delay_us);
}

static void enter(void)
{
    if (other)
        DRIVER(cuCtxSetCurrent, other);
}

static void leave(void)
{
    int device;

    CUDA(cudaDeviceSynchronize());
    CUDA(cudaGetDevice(&device));
    CUDA(cudaSetDevice(device));
}

/* On one of the ranks, leaves a copy of the data to rank 0 or a memset to rank 1 pending. */
static void write_late(char *buffer)
{
    bool per_thread = setting == PER_THREAD;
    __typeof__(cuMemcpy) *copy = test_driver_symbol(per_thread ? "cuMemcpy_ptds" : "cuMemcpy");
    __typeof__(cuMemsetD8) *set =
        test_driver_symbol(per_thread ? "cuMemsetD8_v2_ptds" : "cuMemsetD8_v2");

    test_fill(q, source, bytes, ++seed);
    test_sync(q);
    test_barrier();
    enter();
    if (test_rank == late_rank)
        DRIVER(cuLaunchHostFunc, per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY, dawdle,
               NULL);
    CHECK_EQ(test_rank ? set((CUdeviceptr)buffer, 0, bytes)
                       : copy((CUdeviceptr)buffer, (CUdeviceptr)source, bytes),
             0);
    if (test_rank != late_rank)
        CUDA(cudaDeviceSynchronize());
}

/* Each of these moves rank 0's buffer into rank 1's. */

static void blocking(char *buffer, MPI_Comm comm)
{
    write_late(buffer);
    OK(test_rank ? MPI_Recv(buffer, bytes, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE)
                 : MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, comm));
}

static void nonblocking(char *buffer, MPI_Comm comm)
{
    MPI_Request request;

    write_late(buffer);
    OK(test_rank ? MPI_Irecv(buffer, bytes, MPI_BYTE, 0, 0, comm, &request)
                 : MPI_Isend(buffer, bytes, MPI_BYTE, 1, 0, comm, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
}

static void persistent(char *buffer, MPI_Comm comm)
{
    MPI_Request request;

    OK(test_rank ? MPI_Recv_init(buffer, bytes, MPI_BYTE, 0, 0, comm, &request)
                 : MPI_Send_init(buffer, bytes, MPI_BYTE, 1, 0, comm, &request));
    write_late(buffer);
    OK(MPI_Start(&request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    OK(MPI_Request_free(&request));
}

static void broadcast(char *buffer, MPI_Comm comm)
{
    write_late(buffer);
    OK(MPI_Bcast(buffer, bytes, MPI_BYTE, 0, comm));
}

static void reduce(char *buffer, MPI_Comm comm)
{
    test_fill(q, buffer, bytes, 0);
    write_late(buffer);
    OK(MPI_Allreduce(MPI_IN_PLACE, buffer, bytes / 4, MPI_INT, MPI_BOR, comm));
}

static void pack(char *buffer, MPI_Comm comm)
{
    static char packed[TEST_LARGE];
    int position = 0;

    write_late(buffer);
    if (test_rank == 0)
        OK(MPI_Pack(buffer, bytes, MPI_BYTE, packed, bytes, &position, comm));
    OK(MPI_Bcast(packed, bytes, MPI_BYTE, 0, comm));
    if (test_rank == 1)
        OK(MPI_Unpack(packed, bytes, &position, buffer, bytes, MPI_BYTE, comm));
}

static void file(char *buffer, MPI_Comm comm)
{
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    int pid = getpid();
    char name[64];
    MPI_File handle;

    OK(MPI_Bcast(&pid, 1, MPI_INT, 0, comm));
    snprintf(name, sizeof name, "plain_copies.%d", pid);
    OK(MPI_File_open(comm, name, mode, MPI_INFO_NULL, &handle));
    write_late(buffer);
    if (test_rank == 0)
        OK(MPI_File_write_at(handle, 0, buffer, bytes, MPI_BYTE, MPI_STATUS_IGNORE));
    test_barrier();
    if (test_rank == 1)
        OK(MPI_File_read_at(handle, 0, buffer, bytes, MPI_BYTE, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&handle));
}

static void put(char *buffer, MPI_Comm comm)
{
    MPI_Win win;

    OK(MPI_Win_create(test_rank ? buffer : source, bytes, 1, MPI_INFO_NULL, comm, &win));
    write_late(buffer);
    OK(MPI_Win_fence(0, win));
    if (test_rank == 0)
        OK(MPI_Put(buffer, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Win_free(&win));
}

/* In the unified model the target makes no call on the window, so only CUDA can wait. */
static void get_passively(char *buffer, MPI_Comm comm)
{
    MPI_Win win;
    int *model, found;

    OK(MPI_Win_create(test_rank ? source : buffer, bytes, 1, MPI_INFO_NULL, comm, &win));
    OK(MPI_Win_get_attr(win, MPI_WIN_MODEL, &model, &found));
    write_late(buffer);
    if (*model == MPI_WIN_SEPARATE) {
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, test_rank, 0, win));
        OK(MPI_Win_unlock(test_rank, win));
    }
    test_barrier();
    if (test_rank == 1) {
        OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win));
        OK(MPI_Get(buffer, bytes, MPI_BYTE, 0, 0, bytes, MPI_BYTE, win));
        OK(MPI_Win_unlock(0, win));
    }
    test_barrier();
    OK(MPI_Win_free(&win));
}

static void enqueued(char *buffer, MPI_Comm comm)
{
    write_late(buffer);
    OK(test_rank ? MPIX_Recv_enqueue(buffer, bytes, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE)
                 : MPIX_Send_enqueue(buffer, bytes, MPI_BYTE, 1, 0, comm));
}

#define TRY(call, comm) try(#call " on " #comm, call, comm)

static void try(const char *name, void (*call)(char *, MPI_Comm), MPI_Comm comm)
{
    for (int round = 0; round < 4; round++) {
        bytes = test_lengths[round % 2];
        late_rank = round / 2;
        test_case("%s, %d bytes of %s, rank %d late", name, bytes, test_kind_names[kind],
                  late_rank);

        char *buffer = test_alloc(kind, bytes);
        call(buffer, comm);
        leave();
        EXPECT(q, buffer, bytes, seed);
        test_sync(q);
    }
}

static void try_behind_long_work(void)
{
    unsigned usual = delay_us;

    bytes = TEST_SMALL;
    delay_us = 1500000;
    for (late_rank = 0; late_rank < 2; late_rank++) {
        char *buffer = test_alloc(kind, bytes);

        test_case("%s behind long work, rank %d late", test_kind_names[kind], late_rank);
        blocking(buffer, MPI_COMM_WORLD);
        leave();
        EXPECT(q, buffer, bytes, seed);
        test_sync(q);
    }
    delay_us = usual;
}

static void try_all(MPI_Comm comm)
{
    TRY(blocking, comm);
    TRY(nonblocking, comm);
    TRY(persistent, comm);
    TRY(broadcast, comm);
    TRY(reduce, comm);
    TRY(pack, comm);
    TRY(file, comm);
    TRY(put, comm);
    TRY(get_passively, comm);
}

static void begin(void)
{
    cudaStream_t stream;

    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    q = test_queue_adopt(stream, MPIX_STREAM_NULL);
    source = test_alloc(kind, TEST_LARGE);
}

int main(int argc, char **argv)
{
    cudaGraph_t graph;
    int device;

    test_init_cuda();
    kind = test_argument(argc, argv, 1, TEST_DEVICE);
    setting = test_argument(argc, argv, 2, PLAIN);
    begin();
    if (setting == AFTER_GRAPH)
        CUDA(cudaGraphCreate(&graph, 0));
    if (setting == OTHER_CONTEXT) {
        CUresult (*create)(CUcontext *, unsigned, CUdevice) = test_driver_symbol("cuCtxCreate_v2");
        CUDA(cudaGetDevice(&device));
        CHECK_EQ(create(&other, 0, device), 0);
        leave();
    }
    if (setting == AFTER_RESET) {
        TRY(blocking, MPI_COMM_WORLD);
        test_barrier();
        CUDA(cudaDeviceReset());
        test_start();
        begin();
    }
    try_behind_long_work();
    try_all(MPI_COMM_WORLD);

    struct test_queue *full = test_queue_create(MPI_COMM_WORLD);
    try_all(full->comm);
    if (setting == PLAIN || setting == PER_THREAD)
        TRY(enqueued, full->comm);
    test_queue_destroy(full);
    return test_finish();
}
