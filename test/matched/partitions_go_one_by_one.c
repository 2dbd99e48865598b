/* Matched partitioned messages, whose sides have different partitions, from kernels and from the
 * host. The argument is 1 where a partition has to arrive before the others are ready. */
#include "rounds.h"

#ifdef MS_HAVE_PARTITIONED

enum {
    ROOM = 300 * KIB
};

static uint64_t common, own; /* random sequences */
static char *memory[3][2];   /* by kind: out and in */

static void on_partitions(struct batch *batch, int index, enum call_verb verb, int first, int count)
{
    const int how = test_random(&own, 3);
    struct calls calls = {
        verb, {batch->handles[index]}, .first = first, .partitions = count, .by_blocks = how};

    if (how < 2)
        launch(calls);
    else if (verb == READY)
        OK(MPI_Pready_range(first, first + count - 1, batch->requests[index]));
    for (int i = first, flag = false; how == 2 && verb == ARRIVED && i < first + count; i += flag)
        OK(MPI_Parrived(batch->requests[index], i, &flag));
}

/* Only the host's starts let the host make partitions ready. */
static void try_a_match(int number, bool has_early_arrivals)
{
    const int sent = 1 + test_random(&common, 6);
    const int received = 1 + test_random(&common, 6);
    const int unit = test_random(&common, number % 2 ? 40 : ROOM / 36);
    const bool has_host_memory = !test_random(&common, 4);
    const int bytes = sent * received * unit;
    char *out = memory[test_random(&own, 2 + has_host_memory)][0];
    char *in = memory[test_random(&own, 2 + has_host_memory)][1];
    struct batch batch = {.count = 2};

    OK(MPI_Psend_init(out, sent, (MPI_Count)received * unit, MPI_BYTE, test_peer, 0, q->comm,
                      MPI_INFO_NULL, batch.requests));
    OK(MPI_Precv_init(in, received, (MPI_Count)sent * unit, MPI_BYTE, test_peer, 0, q->comm,
                      MPI_INFO_NULL, &batch.requests[1]));
    match(&batch, true);

    for (int round = 0; round < 5; round++) {
        const enum way way = (enum way)test_random(&own, IN_GRAPH);
        const int seed = 10 * (5 * number + round);
        const int early = (sent + received - 1) / received; /* have the first received one */

        test_case("match %d, %d and %d partitions of %d bytes, round %d, way %d", number, sent,
                  received, bytes, round, way);
        test_fill(q, in, bytes, 1);
        start_round(&batch, way);
        test_produce(q, out, bytes, seed + test_rank);
        on_partitions(&batch, 0, READY, 0, early);
        if (has_early_arrivals && !has_host_memory && unit) {
            on_partitions(&batch, 1, ARRIVED, 0, 1);
            EXPECT(q, in, (size_t)sent * unit, seed + test_peer);
        }
        if (early < sent)
            on_partitions(&batch, 0, READY, early, sent - early);
        if (round % 2)
            on_partitions(&batch, 1, ARRIVED, 0, received);
        if (way != ON_STREAM && way != HOST_THEN_STREAM) /* or the wait would meet those kernels */
            test_sync(q);
        end_round(&batch, way);
        EXPECT(q, in, bytes, seed + test_peer);
        test_sync(q);
        CHECK_STATUS(&batch.statuses[1], test_peer, 0, bytes);
    }

    test_case("match %d, by kernels alone", number);
    test_fill(q, out, bytes, 2);
    start_round(&batch, IN_KERNEL);
    launch((struct calls){READY, {*batch.handles}, .partitions = sent});
    end_round(&batch, IN_KERNEL);
    EXPECT(q, in, bytes, 2);
    free_batch(&batch);
}

/* They pair up in the order in which they were made. */
static void made_in_order(void)
{
    struct batch batch = {.count = 2};

    test_case("two with one tag");
    for (long i = 0; i < 2; i++)
        OK(test_rank ? MPI_Precv_init(memory[0][1] + 8 * i, 1, 8, MPI_BYTE, 0, 0, q->comm,
                                      MPI_INFO_NULL, &batch.requests[1 - i])
                     : MPI_Psend_init(memory[0][0] + 8 * i, 1, 8, MPI_BYTE, 1, 0, q->comm,
                                      MPI_INFO_NULL, &batch.requests[i]));
    match(&batch, false);
    test_fill(q, memory[0][0], 16, 3);
    start_round(&batch, ON_HOST);
    for (int i = 0; i < 2 && !test_rank; i++)
        OK(MPI_Pready(0, batch.requests[i]));
    end_round(&batch, ON_HOST);
    if (test_rank)
        EXPECT(q, memory[0][1], 16, 3);
    free_batch(&batch);
}

int main(int argc, char **argv)
{
    rounds_init();
    common = test_seed(0);
    own = test_seed(1 + test_rank);
    for (int kind = 0; kind < COUNT_OF(memory); kind++)
        for (int i = 0; i < 2; i++)
            memory[kind][i] = test_alloc((enum test_kind)kind, ROOM);
    for (int number = 0; number < 16; number++)
        try_a_match(number, test_argument(argc, argv, 1, false) && !test_is_time_sliced(q));
    made_in_order();
    rounds_finish();
    return 0;
}

#else

int main(void)
{
    test_init();
    test_skip("the MPI has no partitioned communication");
}

#endif
