/* Catches the standard error of MPI_Finalize. */
#include "summary.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum column {
    CALLS,
    SHARED,
    MAPPED,
    THROUGH_MPI,
    STAGED,
    BY_KERNELS,
    BY_NCCL,
    RELAYED
};

static char text[64 * KIB];

void summary_init(int thread_level)
{
    int provided;

    setenv("MPISTREAM_SUMMARY", "1", 1);
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    test_start();

    char *device = test_alloc(TEST_DEVICE, 1);
    for (int i = 0; i < 3; i++) {
        OK(MPI_Sendrecv_replace(device, 1, MPI_BYTE, (test_rank + 1) % test_size, 0,
                                (test_rank + test_size - 1) % test_size, 0, MPI_COMM_WORLD,
                                MPI_STATUS_IGNORE));
        test_barrier();
    }
    test_free(device);
}

void summary_finish(void)
{
    int caught = memfd_create("summary", 0);
    int original = dup(STDERR_FILENO);

    test_case("MPI_Finalize");
    dup2(caught, STDERR_FILENO);
    int code = MPI_Finalize();
    dup2(original, STDERR_FILENO);
    CHECK(pread(caught, text, sizeof text - 1, 0) > 0);
    CHECK_EQ(code, MPI_SUCCESS);
    test_case("the summary:\n%.2000s", text);
}

static long count(const char *call, enum column column)
{
    char label[64];
    long value = 0;

    snprintf(label, sizeof label, " %s ", call);
    char *at = strstr(text, label);
    if (!at)
        return 0;
    at += strlen(label);
    for (int i = CALLS; i <= (int)column; i++)
        value = strtol(at, &at, 10);
    return value;
}

long summary_bypassed(const char *call)
{
    return count(call, SHARED) + count(call, MAPPED);
}

long summary_staged(const char *call)
{
    return count(call, STAGED);
}

long summary_relayed(const char *call)
{
    return count(call, RELAYED);
}
