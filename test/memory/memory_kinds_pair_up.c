/* Any kind of memory exchanges and reduces with any other, at interior addresses. 2 ranks. */
#include "../lib/harness.h"

enum {
    ROOM = TEST_LARGE + 4096
};

static char *outs[TEST_MAX_KINDS], *ins[TEST_MAX_KINDS];
static int seed;

static void pair_up(struct test_queue *q, int first, int second, enum test_form form, int bytes)
{
    int kind = test_rank == 0 ? first : second;
    /* The two directions together cover both orders of the pair. */
    struct test_pair pair = {outs[kind] + 1 + test_rank, ins[kind] + 1027, bytes};

    test_case("%s with %s, %s, %d bytes", test_kind_names[first], test_kind_names[second],
              test_form_names[form], bytes);
    test_fill(q, ins[kind], ROOM, 0);
    test_slow(q);
    test_exchange(q, q->comm, form, pair, ++seed);
    EXPECT_RANGE(q, ins[kind], 0, 1027, 0);
    EXPECT_RANGE(q, ins[kind], 1027 + bytes, ROOM, 0);

    pair = (struct test_pair){outs[first] + 4, ins[kind] + 8, bytes};
    test_slow(q);
    test_allreduce(q, q->comm, form, pair, ++seed);
    test_sync(q);
}

static void cases(struct test_queue *q)
{
    for (int first = 0; first < test_kinds; first++) {
        for (int second = first; second < test_kinds; second++) {
            for (int i = 0; i < COUNT_OF(test_lengths); i++) {
                pair_up(q, first, second, TEST_LEGACY, test_lengths[i]);
                if (!q->plain)
                    pair_up(q, first, second, TEST_ENQUEUED, test_lengths[i]);
            }
        }
    }
}

int main(void)
{
    test_init();
    for (int kind = 0; kind < test_kinds; kind++) {
        outs[kind] = test_alloc(kind, ROOM);
        ins[kind] = test_alloc(kind, ROOM);
    }
    test_on_both_comms(cases);
    return test_finish();
}
