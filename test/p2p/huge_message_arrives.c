/* A message of more than 2 GiB arrives whole, with the right count. 2 ranks. */
#include "../lib/harness.h"

enum {
    COUNT = (1 << 29) + 1021
};

int main(void)
{
    size_t bytes = COUNT * sizeof(int);
    MPI_Status status;
    int count;

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    char *buffer = test_alloc(TEST_DEVICE, bytes);

    test_case("%zu bytes", bytes);
    if (test_rank == 0) {
        test_produce(q, buffer, bytes, 1);
        MPIX_Send_enqueue(buffer, COUNT, MPI_INT, 1, 0, q->comm);
    } else {
        MPIX_Recv_enqueue(buffer, COUNT, MPI_INT, 0, 0, q->comm, &status);
        EXPECT(q, buffer, bytes, 1);
        test_sync(q);
        MPI_Get_count(&status, MPI_INT, &count);
        CHECK_EQ(count, COUNT);
    }
    test_queue_destroy(q);
    test_free(buffer);
    return test_finish();
}
