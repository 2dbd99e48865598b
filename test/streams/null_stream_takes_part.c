/* Ranks that pass MPIX_STREAM_NULL communicate, by legacy calls, with ranks that enqueue. */
#include "../lib/harness.h"

int main(void)
{
    MPIX_Stream stream;

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_NULL);
    q->plain = test_rank % 2 == 0;
    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, q->plain ? MPIX_STREAM_NULL : q->stream, &q->comm));
    MPIX_Comm_get_stream(q->comm, 0, &stream);
    CHECK(stream == (q->plain ? MPIX_STREAM_NULL : q->stream));

    for (int kind = 0; kind <= TEST_PAGEABLE; kind++) {
        for (int i = 0; i < COUNT_OF(test_lengths); i++) {
            struct test_pair pair = test_pair_alloc(q->plain ? kind : TEST_DEVICE, test_lengths[i]);
            enum test_form form = q->plain ? TEST_LEGACY : TEST_ENQUEUED;

            test_case("%d bytes of %s memory", pair.bytes, test_kind_names[kind]);
            test_slow(q);
            test_exchange(q, q->comm, form, pair, 2 * kind + i);
            test_slow(q);
            test_allreduce(q, q->comm, form, pair, 2 * kind + i);
            test_sync(q);
            test_pair_free(pair);
        }
    }

    test_case("an enqueue call without a stream");
    test_return_errors(q->comm);
    if (q->plain)
        CHECK(MPIX_Send_enqueue(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, q->comm) != MPI_SUCCESS);
    test_queue_destroy(q);
    return test_finish();
}
