/* A reduction has the same bits on every rank and every time, whichever thread computes it, also
 * after the program has changed its rounding mode. 2 ranks. */
#include <fenv.h>
#include <float.h>
#include <unistd.h>

#include "../lib/harness.h"

enum {
    ROUNDS = 12,
    NAP_US = 10000
};

// NOLINTNEXTLINE(readability-non-const-parameter): it is an MPI_User_function
static void add(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)count, (void)type;
    *(double *)inout += *(double *)in;
}

/* The rank that comes last computes on its own thread, and the other leaves it to the library's. */
static double sum(MPI_Comm comm, MPI_Op op, int round)
{
    double own = test_rank ? 1e-30 : 1, result;
    bool is_last = test_rank == round % 2;
    MPI_Request request;

    usleep(is_last ? NAP_US : 0);
    OK(MPI_Iallreduce(&own, &result, 1, MPI_DOUBLE, op, comm, &request));
    usleep(is_last ? 0 : 2 * NAP_US);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    return result;
}

int main(void)
{
    MPI_Op own;

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    OK(MPI_Op_create(add, 1, &own));
    fesetround(FE_UPWARD);
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(sum(q->comm, MPI_SUM, round) == 1);
        CHECK(sum(q->comm, own, round) == 1 + DBL_EPSILON);
    }
    CHECK_EQ(fegetround(), FE_UPWARD);
    fesetround(FE_TONEAREST);

    OK(MPI_Op_free(&own));
    test_queue_destroy(q);
    return test_finish();
}
