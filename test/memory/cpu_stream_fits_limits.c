/* A program on a cpu stream runs under a batch system's limit: on its address space with the
 * argument 0, and on the size of its files with 1. 2 ranks. */
#include <sys/resource.h>

#include "../lib/harness.h"

int main(int argc, char **argv)
{
    bool limits_files = test_argument(argc, argv, 1, 0);
    rlim_t limit = limits_files ? 256 * MIB : 32 * KIB * MIB;
    MPIX_Stream stream;
    MPI_Comm comm;
    int sum = 1;

    test_init();
    CHECK(!setrlimit(limits_files ? RLIMIT_FSIZE : RLIMIT_AS, &(struct rlimit){limit, limit}));
    stream = test_stream_create(NULL);
    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, &comm));
    for (int i = 0; i < 40 && limits_files; i++)
        test_free(test_alloc(TEST_DEVICE, 16 * MIB));

    OK(MPIX_Allreduce_enqueue(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm));
    OK(MPIX_Stream_synchronize(stream));
    CHECK_EQ(sum, test_size);
    OK(MPI_Comm_free(&comm));
    OK(MPIX_Stream_free(&stream));
    return test_finish();
}
