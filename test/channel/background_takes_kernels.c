/* Makes collectives on background streams and on others, which background_takes_kernels.sh counts.
 */
#include "../lib/harness.h"

enum {
    LARGE = 5 << 20,
    STEPS = 6
};

int main(void)
{
    MPIX_Stream stream;
    MPI_Info info;

    test_init();
    struct test_queue *front = test_queue_create(MPI_COMM_WORLD);
    struct test_queue *spare = test_queue_create(MPI_COMM_NULL);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, LARGE);

    MPI_Info_create(&info);
    MPI_Info_set(info, "type", test_on_cuda ? "cudaStream_t" : "cpu");
    MPIX_Info_set_hex(info, "value", &spare->native, sizeof spare->native);
    MPI_Info_set(info, "mpistream_background", "true");
    OK(MPIX_Stream_create(info, &stream));
    MPI_Info_free(&info);

    struct test_queue *back = test_queue_adopt(spare->native, stream);
    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, &back->comm));
    for (int step = 0; step < STEPS; step++) {
        test_allreduce(back, back->comm, TEST_ENQUEUED, pair, step);
        OK(MPIX_Scan_enqueue(pair.out, pair.in, 100, MPI_INT, MPI_SUM, back->comm));
        test_sync(back);
        OK(MPIX_Bcast_enqueue(pair.out, LARGE, MPI_BYTE, 0, front->comm));
        test_sync(front);
    }

    test_case("a background stream on one rank only");
    struct test_queue *own = test_rank ? front : back;
    MPI_Comm mixed;
    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, own->stream, &mixed));
    for (int step = 0; step < STEPS; step++) {
        test_allreduce(own, mixed, TEST_ENQUEUED, pair, step);
        test_sync(own);
    }
    return test_finish();
}
