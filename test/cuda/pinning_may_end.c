/* Host memory that a persistent request or a graph has may be unpinned between two uses. */
#include <stdlib.h>

#include "../lib/cuda_calls.h"

enum {
    BYTES = MIB
};

static struct test_queue *q;
static char *device, *host;

static void receive_both_ways(const char *what, void (*transfer)(void *), void *arg)
{
    for (int round = 1; round <= 2; round++) {
        test_case("%s, round %d", what, round);
        test_fill(q, device, BYTES, round);
        transfer(arg);
        if (test_rank)
            EXPECT(q, host, BYTES, round);
        test_sync(q);
        CUDA(round == 1 ? cudaHostUnregister(host) : cudaHostRegister(host, BYTES, 0));
    }
}

static void restart(void *request)
{
    OK(MPI_Start(request));
    OK(MPI_Wait(request, MPI_STATUS_IGNORE));
}

static void replay(void *exec)
{
    test_replay(q, exec, 1);
}

int main(void)
{
    MPI_Request request;

    test_init_cuda();
    q = test_queue_create(MPI_COMM_WORLD);
    device = test_alloc(TEST_DEVICE, BYTES);
    host = aligned_alloc(64 * KIB, BYTES);
    CUDA(cudaHostRegister(host, BYTES, 0));

    OK(test_rank ? MPI_Recv_init(host, BYTES, MPI_BYTE, 0, 0, q->comm, &request)
                 : MPI_Send_init(device, BYTES, MPI_BYTE, 1, 0, q->comm, &request));
    receive_both_ways("a persistent receive", restart, &request);
    MPI_Request_free(&request);

    test_capture_begin(q);
    OK(MPIX_Bcast_enqueue(test_rank ? host : device, BYTES, MPI_BYTE, 0, q->comm));
    struct test_exec *exec = test_instantiate(test_capture_end(q));
    receive_both_ways("a captured broadcast", replay, exec);
    test_exec_destroy(exec);
    return test_finish();
}
