/* A floating-point sum, whose result depends on its order, has the same bits on every rank and on a
 * rerun, whichever rank comes last and wherever the ranks keep their data. 3 ranks or more. */
#include <string.h>

#include "../lib/harness.h"

enum {
    MAX_COUNT = 300001
};

static float input[MAX_COUNT], first[MAX_COUNT];
static double exact[MAX_COUNT];

static void generate(int count)
{
    memset(exact, 0, count * sizeof *exact);
    for (int rank = 0; rank < test_size; rank++) {
        uint64_t state = test_seed(rank);

        for (int i = 0; i < count; i++) {
            float value = (float)(1 + test_random(&state, 1 << 24));

            value /= (float)(1 << test_random(&state, 12));
            exact[i] += value;
            if (rank == test_rank)
                input[i] = value;
        }
    }
}

static void sum_repeatedly(struct test_queue *q, enum test_kind kind, int count)
{
    struct test_pair pair = test_pair_alloc(kind, count * (int)sizeof(float));
    MPI_Request request;

    generate(count);
    for (int late = 0; late < test_size; late++) {
        test_case("%d floats in %s memory, rank %d late", count, test_kind_names[kind], late);
        test_fill(q, pair.in, pair.bytes, late);
        for (int i = 0; i < 3 && test_rank == late; i++)
            test_slow(q);
        test_upload(q, pair.out, input, pair.bytes);
        MPIX_Allreduce_enqueue(pair.out, pair.in, count, MPI_FLOAT, MPI_SUM, q->comm);
        const float *got = test_download(q, pair.in, pair.bytes);
        test_sync(q);

        if (late == 0) {
            memcpy(first, got, pair.bytes);
            BARE(Ibcast)(first, count, MPI_FLOAT, 0, MPI_COMM_WORLD, &request);
            test_await_bare(&request);
        }
        for (int i = 0; i < count; i++) {
            CHECK(got[i] > exact[i] * (1 - 1e-5) && got[i] < exact[i] * (1 + 1e-5));
            if (got[i] != first[i])
                test_fail(HERE, "element %d is %a, but was %a on rank 0", i, got[i], first[i]);
        }
    }
    test_pair_free(pair);
}

int main(void)
{
    static const int counts[] = {100, TEST_INLINE, MAX_COUNT};

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    for (int i = 0; i < COUNT_OF(counts); i++) {
        sum_repeatedly(q, TEST_DEVICE, counts[i]);
        sum_repeatedly(q, test_rank % test_kinds, counts[i]);
    }
    test_queue_destroy(q);
    return test_finish();
}
