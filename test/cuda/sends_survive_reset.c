/* A send that has completed needs nothing more of its sender's GPU, and a receive into host memory
 * nothing of its receiver's. 2 ranks. */
#include <stdlib.h>
#include <string.h>

#include "../lib/cuda_calls.h"
#include "../lib/summary.h"

enum {
    LONGEST = 4 * MIB
};

static char *host;

static char *allocate(int bytes, bool from_pool, int value)
{
    void *device;

    CUDA(from_pool ? cudaMallocAsync(&device, bytes, 0) : cudaMalloc(&device, bytes));
    CUDA(cudaMemset(device, value, bytes));
    CUDA(cudaDeviceSynchronize());
    return device;
}

/* So that each rank has its kernels on its present context, and the other knows. */
static void warm_up(void)
{
    char *device = allocate(1, false, 0);

    for (int i = 0; i < 3; i++) {
        OK(MPI_Sendrecv_replace(device, 1, MPI_BYTE, test_peer, 0, test_peer, 0, MPI_COMM_WORLD,
                                MPI_STATUS_IGNORE));
        test_barrier();
    }
}

static void check_host(int bytes, int value)
{
    CHECK(host[0] == value && !memcmp(host, host + 1, bytes - 1));
}

static void sender_resets(int bytes, bool from_pool)
{
    MPI_Request request;

    test_case("%d bytes of %s memory", bytes, from_pool ? "pool" : "device");
    warm_up();
    char *device = allocate(bytes, from_pool, test_rank ? 0 : 7);
    bool is_posted = bytes == LONGEST;
    if (!test_rank) {
        OK(MPI_Send(device, bytes, MPI_BYTE, 1, 1, MPI_COMM_WORLD));
        CUDA(cudaDeviceReset());
    } else if (is_posted) {
        OK(MPI_Irecv(device, bytes, MPI_BYTE, 0, 1, MPI_COMM_WORLD, &request));
    }
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (!test_rank)
        return;
    OK(is_posted ? MPI_Wait(&request, MPI_STATUS_IGNORE)
                 : MPI_Recv(device, bytes, MPI_BYTE, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    CUDA(cudaMemcpy(host, device, bytes, cudaMemcpyDeviceToHost));
    check_host(bytes, 7);
}

static void receiver_resets(void)
{
    test_case("a receiver that has reset its device");
    warm_up();
    char *device = allocate(LONGEST, false, 8);
    for (int round = 0; round < 2; round++) {
        memset(host, 0, LONGEST);
        if (round && test_rank)
            CUDA(cudaDeviceReset());
        test_barrier();
        OK(test_rank ? MPI_Recv(host, LONGEST, MPI_BYTE, 0, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
                     : MPI_Send(device, LONGEST, MPI_BYTE, 1, 2, MPI_COMM_WORLD));
        check_host(LONGEST, test_rank ? 8 : 0);
    }
}

int main(void)
{
    summary_init(MPI_THREAD_SINGLE);
    if (!test_on_cuda)
        test_skip("this test needs TEST_BACKEND=cuda");
    host = malloc(LONGEST);
    for (int from_pool = 0; from_pool < 2; from_pool++) {
        sender_resets(32 * KIB, from_pool);
        sender_resets(LONGEST, from_pool);
    }
    receiver_resets();
    free(host);
    summary_finish();
    CHECK_EQ(summary_staged("MPI_Send"), 0);
    return 0;
}
