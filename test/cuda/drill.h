/* An exchange and an allreduce of each length, in every form that a queue takes. */
#ifndef TEST_CUDA_DRILL_H
#define TEST_CUDA_DRILL_H

#include "../lib/cuda_calls.h"

enum {
    DRILL_BYTES = 8 * MIB
};

static inline void drill(struct test_queue *q, struct test_pair pair)
{
    static const int lengths[] = {8, TEST_LARGE, DRILL_BYTES};

    for (int i = 0; i < COUNT_OF(lengths); i++)
        for (int form = q->plain ? TEST_LEGACY : TEST_ENQUEUED; form <= TEST_LEGACY; form++) {
            pair.bytes = lengths[i];
            test_case("%d bytes, %s", pair.bytes, q->plain ? "plain" : test_form_names[form]);
            for (int round = 0; round < 3; round++) {
                test_exchange(q, q->comm, form, pair, round + 1);
                test_allreduce(q, q->comm, form, pair, round + 4);
            }
            test_sync(q);
        }
}

#endif
