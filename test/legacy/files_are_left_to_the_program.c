/* Nonblocking file accesses are right while the library's threads make progress in the MPI. Open
 * MPI's are not thread-safe. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../lib/harness.h"

enum {
    BYTES = 256,
    ROUNDS = 3000
};

static MPI_File open_own_file(void)
{
    const char *folder = getenv("TMPDIR");
    char path[4096];
    MPI_File file;

    snprintf(path, sizeof path, "%s/mpistream-test-threads.%d", folder ? folder : ".", test_rank);
    OK(MPI_File_open(MPI_COMM_SELF, path,
                     MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL,
                     &file));
    return file;
}

static void write_and_read(MPI_File file, uint64_t *random)
{
    char written[BYTES], read[BYTES];
    MPI_Request request;

    test_random_bytes(random, written, BYTES);
    OK(MPI_File_iwrite_at(file, 0, written, BYTES, MPI_BYTE, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    OK(MPI_File_iread_at(file, 0, read, BYTES, MPI_BYTE, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(!memcmp(read, written, BYTES));
}

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    uint64_t random = test_seed(test_rank);

    /* The progress thread polls the MPI for as long as this waits for the other node. */
    if (test_rank == 0) {
        MPI_File file = open_own_file();

        test_exchange(q, q->comm, TEST_ENQUEUED, pair, 1);
        for (int round = 0; round < ROUNDS; round++)
            write_and_read(file, &random);
        OK(MPI_File_close(&file));
    }
    test_barrier();
    if (test_rank == 1)
        test_exchange(q, q->comm, TEST_ENQUEUED, pair, 1);
    test_queue_destroy(q);
    test_pair_free(pair);
    return test_finish();
}
