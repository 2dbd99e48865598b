/* Just within a stated limit all is well. Past it the call is refused, and later ones work. */
#include <string.h>

#include "../lib/harness.h"

enum {
    DEEPEST_NESTING = 1000,
    MOST_WAITS = 65536,
    QUEUES = 3 /* a cpu stream holds fewer than half as many */
};

static void check_refusal(int err, int class, const char *limit)
{
    char message[MPI_MAX_ERROR_STRING];
    int length;

    CHECK_CLASS(err, class);
    MPI_Error_string(err, message, &length);
    CHECK(strstr(message, limit));
}

static int pass_nested(struct test_queue *q, struct test_pair pair, int depth)
{
    MPI_Datatype type = MPI_INT;

    for (int i = 0; i < depth; i++) {
        MPI_Datatype inner = type;
        MPI_Type_contiguous(1, inner, &type);
        if (i)
            MPI_Type_free(&inner);
    }
    MPI_Type_commit(&type);
    int err = MPIX_Sendrecv_enqueue(pair.out, 1, type, 0, 0, pair.in, 1, MPI_INT, 0, 0, q->comm,
                                    MPI_STATUS_IGNORE);
    MPI_Type_free(&type);
    return err;
}

int main(void)
{
    struct test_queue *queues[QUEUES];
    int waits = 0, err = MPI_SUCCESS;

    test_init();
    for (int i = 0; i < QUEUES; i++) {
        queues[i] = test_queue_create(MPI_COMM_SELF);
        test_return_errors(queues[i]->comm);
    }
    struct test_queue *q = queues[0];
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, sizeof(int));

    test_case("nested datatypes");
    check_refusal(pass_nested(q, pair, DEEPEST_NESTING + 1), MPI_ERR_TYPE, "1000");
    test_fill(q, pair.out, sizeof(int), 1);
    OK(pass_nested(q, pair, DEEPEST_NESTING));
    EXPECT(q, pair.in, sizeof(int), 1);
    test_sync(q);

    test_case("waits in flight");
    for (int i = 0; i < QUEUES; i++)
        test_hold(queues[i]);
    while (waits <= MOST_WAITS && !(err = MPIX_Barrier_enqueue(queues[waits % QUEUES]->comm)))
        waits++;
    check_refusal(err, MPI_ERR_NO_MEM, "65536");
    CHECK(waits >= MOST_WAITS - 2);
    test_release();
    for (int i = 0; i < QUEUES; i++)
        test_sync(queues[i]);

    test_case("afterwards");
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, 2);
    for (int i = 0; i < QUEUES; i++)
        test_queue_destroy(queues[i]);
    return test_finish();
}
