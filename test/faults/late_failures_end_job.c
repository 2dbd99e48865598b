/* The first copy to the device comes after the MPI's own call, which cannot be made again. If it
 * finds no memory, the job ends; a call that is refused has done nothing. 2 ranks on two nodes.
 *
 * Argument: the file of failing_memory_start(). TEST_CALL is bcast, wait or fence. */
#include <stdlib.h>
#include <string.h>

#include "../lib/harness.h"
#include "failing_memory.h"

enum {
    VALUE = 42
};

#define RETRY(call)                                                                                \
    for (int err; (err = (call));)                                                                 \
    CHECK_CLASS(err, MPI_ERR_NO_MEM)

static void get_from_rank_1(int *to, int *exposed)
{
    MPI_Win win;

    OK(MPI_Win_create(exposed, sizeof *exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    RETRY(MPI_Win_fence(0, win));
    RETRY(MPI_Get(to, 1, MPI_INT, 1, 0, 1, MPI_INT, win));
    RETRY(MPI_Win_fence(0, win));
    OK(MPI_Win_free(&win));
}

static void broadcast_and_wait(int *buffer)
{
    MPI_Request request;

    RETRY(MPI_Ibcast(buffer, 1, MPI_INT, 1, MPI_COMM_WORLD, &request));
    RETRY(MPI_Wait(&request, MPI_STATUS_IGNORE));
}

int main(int argc, char **argv)
{
    const char *call = getenv("TEST_CALL");
    int value = VALUE;

    CHECK(argc == 2 && call);
    test_init();
    test_return_errors(MPI_COMM_WORLD);

    int *on_device = (int *)test_alloc(TEST_DEVICE, sizeof value);
    if (test_rank == 0)
        failing_memory_start(argv[1]);
    if (strcmp(call, "fence") == 0)
        get_from_rank_1(on_device, &value);
    else if (strcmp(call, "wait") == 0)
        broadcast_and_wait(test_rank ? &value : on_device);
    else
        RETRY(MPI_Bcast(test_rank ? &value : on_device, 1, MPI_INT, 1, MPI_COMM_WORLD));
    failing_memory_allow(0);
    CHECK(test_rank || *(int *)((char *)on_device + MPIX_GUARDED_TWIN) == VALUE);
    test_barrier();
    return test_finish();
}
