/* mpi_memory_alloc_kinds names cuda where the library takes device memory, and keeps the MPI's own
 * kinds. Argument: 1 if there has to be a driver. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../lib/harness.h"

/* Frees the info. */
static void read_kinds(MPI_Info info, char kinds[MPI_MAX_INFO_VAL + 1])
{
    int found;

    *kinds = 0;
    OK(MPI_Info_get(info, "mpi_memory_alloc_kinds", MPI_MAX_INFO_VAL, kinds, &found));
    OK(MPI_Info_free(&info));
}

static void compare(MPI_Info ours, MPI_Info bare)
{
    char got[MPI_MAX_INFO_VAL + 1], want[MPI_MAX_INFO_VAL + 1];

    read_kinds(ours, got);
    read_kinds(bare, want);
    if (!MPIX_Query_cuda_support()) {
        CHECK(!strcmp(got, want));
        return;
    }
    CHECK(strstr(got, *want ? want : "mpi,system") == got);
    CHECK(strstr(got, ",cuda"));
}

#define COMPARE(kind, handle)                                                                      \
    do {                                                                                           \
        MPI_Info ours, bare;                                                                       \
        test_case(#handle);                                                                        \
        OK(MPI_##kind##_get_info(handle, &ours));                                                  \
        OK(BARE(kind##_get_info)(handle, &bare));                                                  \
        compare(ours, bare);                                                                       \
    } while (0)

int main(int argc, char **argv)
{
    char path[4096];
    MPI_File file;
    MPI_Win win;
    void *base;

    test_init();
    CHECK(MPIX_Query_cuda_support() || !test_argument(argc, argv, 1, 0));
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    COMPARE(Comm, MPI_COMM_WORLD);
    COMPARE(Comm, q->comm);

    OK(MPI_Win_allocate(16, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win));
    COMPARE(Win, win);
    OK(MPI_Win_free(&win));

    snprintf(path, sizeof path, "%s/kinds", getenv("TMPDIR") ? getenv("TMPDIR") : ".");
    OK(MPI_File_open(MPI_COMM_WORLD, path,
                     MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL,
                     &file));
    COMPARE(File, file);
    OK(MPI_File_close(&file));

    test_queue_destroy(q);
    return test_finish();
}
