/* Nothing waits for ever for a matched request whose other side is gone, and a side that is freed
 * early loses nothing. The argument is 1 for the direct route, which alone hears of a peer's end;
 * with 2 a kernel stalls. */
#include <unistd.h>

#include "rounds.h"

static char *buffer;

/* From rank 0 to rank 1. */
static void make_message(struct batch *batch, int tag)
{
    *batch = (struct batch){.count = 1};
    OK(test_rank ? MPI_Recv_init(buffer, 8, MPI_BYTE, 0, tag, q->comm, batch->requests)
                 : MPI_Send_init(buffer, 8, MPI_BYTE, 1, tag, q->comm, batch->requests));
    match(batch, true);
}

/* The stream gets to the round long after its handles are gone. */
static void freed_early(void)
{
    struct batch batch;

    test_case("a request that is freed while it is enqueued");
    make_message(&batch, 1);
    test_fill(q, buffer, 8, test_rank ? 0 : 1);
    test_hold(q);
    run_round(&batch, ON_STREAM);
    OK(MPIX_Prequest_free(batch.handles));
    OK(MPI_Request_free(batch.requests));
    usleep(250000);
    test_release();
    EXPECT(q, buffer, 8, 1);

    test_case("a receive that is freed while it is active");
    make_message(&batch, 2);
    test_fill(q, buffer, 8, test_rank ? 0 : 2);
    start_round(&batch, ON_HOST);
    if (!test_rank)
        end_round(&batch, ON_HOST);
    free_batch(&batch);
    OK(MPI_Barrier(q->comm));
    EXPECT(q, buffer, 8, 2);
}

static void peer_has_freed(enum way way)
{
    struct batch batch;

    test_case("a receive whose send is gone, way %d", way);
    make_message(&batch, 3);
    run_round(&batch, way);
    if (test_rank) {
        log_begin();
        start_round(&batch, way);
        if (way == ON_HOST)
            CHECK_CLASS(MPI_Wait(batch.requests, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
        else
            end_round(&batch, way);
        CHECK_CLASS(MPIX_Stream_synchronize(q->stream),
                    way == ON_STREAM ? MPI_ERR_OTHER : MPI_SUCCESS);
        CHECK_EQ(kernel_error(), way == IN_KERNEL ? MPI_ERR_OTHER : 0);
        log_end();
        CHECK_EQ(log_count("rank 0 has freed its side"), way == IN_KERNEL);
    }
    free_batch(&batch);
}

int main(int argc, char **argv)
{
    const int mode = test_argument(argc, argv, 1, 0);
    struct batch batch;

    rounds_init();
    test_return_errors(q->comm);
    buffer = test_alloc(TEST_DEVICE, 8);
    if (mode != 2)
        freed_early();
    if (mode == 1 && !test_is_time_sliced(q)) {
        peer_has_freed(IN_KERNEL);
        peer_has_freed(ON_STREAM);
        peer_has_freed(ON_HOST);
    }

    test_case("a kernel that waits at MPI_Finalize");
    make_message(&batch, 77);
    test_sync(q);
    if (test_rank)
        run_round(&batch, IN_KERNEL);
    if (mode == 2)
        sleep(20);
    test_barrier();
    return test_finish();
}
