/* A program that has taken all of the GPU's memory still communicates. The argument says whether it
 * takes that before it makes its stream communicator, so that there is no room for our kernels. */
#include "drill.h"

static void take_the_rest(void)
{
    void *at;

    for (int turn = 0; turn < test_size; turn++) {
        test_barrier();
        for (size_t bytes = (size_t)64 << 30; turn == test_rank && bytes >= MIB; bytes /= 2)
            while (cudaMalloc(&at, bytes) == cudaSuccess)
                ;
    }
    test_barrier();
    cudaGetLastError();
}

static void exchange_columns(struct test_queue *q, struct test_pair pair)
{
    MPI_Datatype column;

    test_case("a new datatype");
    MPI_Type_vector(TEST_SMALL, 1, 2, MPI_INT, &column);
    MPI_Type_commit(&column);
    test_fill(q, pair.out, TEST_SMALL * sizeof(int), test_rank);
    for (int way = 0; way < 2; way++) {
        OK(MPI_Sendrecv(way ? pair.in : pair.out, way ? 1 : TEST_SMALL, way ? column : MPI_INT,
                        test_peer, 0, way ? pair.in + MIB : pair.in, way ? TEST_SMALL : 1,
                        way ? MPI_INT : column, test_peer, 0, q->comm, MPI_STATUS_IGNORE));
    }
    EXPECT(q, pair.in + MIB, TEST_SMALL * sizeof(int), test_rank);
    test_sync(q);
    MPI_Type_free(&column);
}

int main(int argc, char **argv)
{
    bool is_early = test_argument(argc, argv, 1, 0);

    test_init_cuda();

    struct test_pair device = test_pair_alloc(TEST_DEVICE, DRILL_BYTES);
    struct test_pair pool = test_pair_alloc(TEST_POOL, DRILL_BYTES);
    cudaStream_t stream;
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    if (is_early)
        take_the_rest();

    struct test_queue *queues[] = {test_queue_adopt(stream, test_stream_create(stream)),
                                   test_queue_adopt(stream, MPIX_STREAM_NULL)};
    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, queues[0]->stream, &queues[0]->comm));
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &queues[1]->comm));
    queues[1]->plain = true;
    if (!is_early)
        take_the_rest();

    for (int i = 0; i < COUNT_OF(queues); i++) {
        drill(queues[i], device);
        drill(queues[i], pool);
        exchange_columns(queues[i], device);
    }
    return test_finish();
}
