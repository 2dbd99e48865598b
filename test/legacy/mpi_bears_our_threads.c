/* Nonblocking file accesses and partitioned messages are right while the library's threads make
 * progress in the MPI. In Open MPI neither is thread-safe. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../lib/harness.h"

enum {
    BYTES = 256,
    PAIRS = 8,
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

static void access_files(uint64_t *random)
{
    MPI_File file = open_own_file();

    for (int round = 0; round < ROUNDS; round++)
        write_and_read(file, random);
    OK(MPI_File_close(&file));
}

#ifdef MS_HAVE_PARTITIONED
/* The requests are freed together, which gives the MPI a long list to take apart. */
static void send_partitions_to_self(uint64_t *random)
{
    static char sent[PAIRS][BYTES], received[PAIRS][BYTES];
    MPI_Request requests[PAIRS][2];

    test_random_bytes(random, sent, sizeof sent);
    for (int i = 0; i < PAIRS; i++) {
        OK(MPI_Psend_init(sent[i], 1, BYTES, MPI_BYTE, test_rank, i, MPI_COMM_WORLD, MPI_INFO_NULL,
                          &requests[i][0]));
        OK(MPI_Precv_init(received[i], 1, BYTES, MPI_BYTE, test_rank, i, MPI_COMM_WORLD,
                          MPI_INFO_NULL, &requests[i][1]));
        OK(MPI_Startall(2, requests[i]));
        OK(MPI_Pready(0, requests[i][0]));
    }
    OK(MPI_Waitall(2 * PAIRS, *requests, MPI_STATUSES_IGNORE));
    CHECK(!memcmp(received, sent, sizeof sent));
    for (int i = 0; i < 2 * PAIRS; i++)
        OK(MPI_Request_free(&requests[i / 2][i % 2]));
}
#else
static void send_partitions_to_self(uint64_t *random)
{
    (void)random;
}
#endif

int main(void)
{
    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    uint64_t random = test_seed(test_rank);

    send_partitions_to_self(&random); /* Open MPI needs all ranks for the first */
    if (test_rank == 0) {
        /* The progress thread polls the MPI for as long as this waits for the other node. */
        test_exchange(q, q->comm, TEST_ENQUEUED, pair, 1);
        test_case("files");
        access_files(&random);
        test_case("partitions");
        for (int round = 0; round < ROUNDS; round++)
            send_partitions_to_self(&random);
    }
    test_barrier();
    if (test_rank == 1)
        test_exchange(q, q->comm, TEST_ENQUEUED, pair, 1);
    test_queue_destroy(q);
    test_pair_free(pair);
    return test_finish();
}
