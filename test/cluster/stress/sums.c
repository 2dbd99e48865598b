/* An interlude that sums floating point, in which the order of the terms shows. The bits are the
 * same whoever is late, and on host memory alone a plain communicator has those of the MPI. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../lib/job.h"
#include "stress.h"

enum memory {
    ALL_HOST,
    ALL_DEVICE,
    MIXED,
    MEMORIES
};

enum {
    MOST_TERMS = 20000
};

struct sum {
    struct step *step;
    enum test_collective which;
    enum test_call call;
    struct test_arguments a;
    int count, blocks; /* of the result, and how many times as long the input is */
    size_t size;       /* of a term */
    char *word;        /* on the device */
};

/* Large terms cancel, and take small ones with them or not. */
static double term(const struct sum *sum, int rank, int index)
{
    uint64_t lot = test_hash((uint64_t)seed_of(sum->step, rank) << 32 | (unsigned)index);
    double large = sum->size == sizeof(float) ? 0x1p24 : 0x1p53;

    return (lot & 1 ? large : (double)(lot >> 8 & 0xfff) / 0x1000) * (lot & 2 ? 1 : -1);
}

static void upload_terms(const struct sum *sum)
{
    const int count = sum->count * sum->blocks;
    void *terms = malloc(count * sum->size);

    CHECK(terms);
    for (int i = 0; i < count; i++)
        if (sum->size == sizeof(float))
            ((float *)terms)[i] = (float)term(sum, sum->step->channel->rank, i);
        else
            ((double *)terms)[i] = term(sum, sum->step->channel->rank, i);
    test_upload(sum->step->channel->line->q, sum->a.send.buffer, terms, count * sum->size);
    free(terms);
}

/* Each step of the sum may be off by half the last place of the largest partial sum. */
static void check_values(const struct sum *sum, const void *result)
{
    const struct channel *channel = sum->step->channel;
    const int ranks = sum->which == TEST_SCAN ? channel->rank + 1 : channel->size;
    const int first = sum->blocks > 1 ? channel->rank * sum->count : 0;

    for (int i = 0; i < sum->count; i++) {
        double got =
            sum->size == sizeof(float) ? ((const float *)result)[i] : ((const double *)result)[i];
        double want = 0, slack = 0x1p-8;

        for (int rank = 0; rank < ranks; rank++) {
            want += term(sum, rank, first + i);
            slack += fabs(term(sum, rank, first + i)) > 1 ? 2.0 * ranks : 0;
        }
        if (!(fabs(got - want) <= slack))
            test_fail(sum->step->thread->label, sum->step->number, "sum %d is %a, not near %a", i,
                      got, want);
    }
}

/* One rank is late, either for the sum or for a broadcast of device memory before it. */
static void compute(const struct sum *sum, MPI_Request *request, int late, void *result)
{
    struct step *step = sum->step;
    bool broadcasts = agree(step, 2);

    test_fill(step->channel->line->q, sum->a.recv.buffer, sum->count * sum->size, late);
    test_sync(step->channel->line->q);
    if (step->channel->rank == late)
        usleep(1000);
    if (broadcasts)
        OK(MPI_Bcast(sum->word, 1, MPI_INT, 0, sum->a.comm));
    if (sum->call == TEST_PERSISTENT)
        OK(MPI_Start(request));
    else
        OK(test_collective_call(sum->which, sum->call, false, &sum->a, request));
    be_late(step);
    OK(MPI_Wait(request, MPI_STATUS_IGNORE));
    test_memcpy(result, sum->a.recv.buffer, sum->count * sum->size);
    step->thread->operations++;
}

#define BARE_FORM(allreduce, scan, scatter, ...)                                                   \
    (sum->which == TEST_ALLREDUCE ? BARE(allreduce)                                                \
     : sum->which == TEST_SCAN                                                                     \
         ? BARE(scan)                                                                              \
         : BARE(scatter))(a->send.buffer, result, sum->count, a->recv.type, MPI_SUM, __VA_ARGS__)

/* In the same form, since an MPI has other algorithms for each. */
static void compute_bare(const struct sum *sum, void *result)
{
    const struct test_arguments *a = &sum->a;
    MPI_Request request = MPI_REQUEST_NULL;

    if (sum->call == TEST_BLOCKING)
        OK(BARE_FORM(Allreduce, Scan, Reduce_scatter_block, a->comm));
    if (sum->call == TEST_NONBLOCKING)
        OK(BARE_FORM(Iallreduce, Iscan, Ireduce_scatter_block, a->comm, &request));
#ifdef MS_HAVE_PERSISTENT_COLL
    if (sum->call == TEST_PERSISTENT) {
        OK(BARE_FORM(Allreduce_init, Scan_init, Reduce_scatter_block_init, a->comm, MPI_INFO_NULL,
                     &request));
        OK(BARE(Start)(&request));
    }
#endif
    test_await_bare(&request);
    if (sum->call == TEST_PERSISTENT)
        OK(BARE(Request_free)(&request));
}

static void draw(struct step *step, enum memory memory, struct sum *sum)
{
    static const enum test_collective collectives[] = {TEST_ALLREDUCE, TEST_ALLREDUCE, TEST_SCAN,
                                                       TEST_REDUCE_SCATTER_BLOCK};
    const struct channel *channel = step->channel;
    bool is_on_host = memory == MIXED ? (channel->rank + agree(step, 2)) % 2 : memory == ALL_HOST;
    enum test_kind kind = is_on_host ? TEST_PAGEABLE : TEST_DEVICE;

    *sum = (struct sum){.step = step, .size = agree(step, 2) ? sizeof(float) : sizeof(double)};
    sum->which = collectives[test_random(&step->common, COUNT_OF(collectives))];
    sum->call = agree(step, 2) ? TEST_NONBLOCKING : TEST_BLOCKING;
#ifdef MS_HAVE_PERSISTENT_COLL
    sum->call = agree(step, 4) ? TEST_PERSISTENT : sum->call;
#endif
    sum->count = 1 + test_random(&step->common, agree(step, 3) ? MOST_TERMS : 100);
    sum->blocks = sum->which == TEST_REDUCE_SCATTER_BLOCK ? channel->size : 1;
    sum->word = take_of_kind(step, TEST_DEVICE, sizeof(int), sizeof(int));
    sum->a.send.buffer = take_of_kind(step, kind, sum->size * sum->blocks * sum->count, 8);
    sum->a.recv.buffer = take_of_kind(step, kind, sum->size * sum->count, 8);
    sum->a.send.count = sum->a.recv.count = sum->count;
    sum->a.recv.type = sum->size == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE;
    sum->a.op = MPI_SUM;
    sum->a.comm = channel->comm;
    trace(step, "sum %d, form %d, of %d terms, memory %d", sum->which, sum->call, sum->count,
          memory);
}

static void compare(const struct sum *sum, const void *one, const void *other, const char *when)
{
    if (memcmp(one, other, sum->count * sum->size) != 0)
        test_fail(sum->step->thread->label, sum->step->number, "the sum has other bits %s", when);
}

void step_sum(struct step *step)
{
    const enum memory memory = test_random(&step->common, MEMORIES);
    const int size = step->channel->size, late = test_random(&step->common, size);
    MPI_Request request = MPI_REQUEST_NULL;
    struct thread *thread = step->thread;
    struct sum sum;

    draw(step, memory, &sum);
    const size_t bytes = sum.count * sum.size;
    unsigned char *first = malloc(2 * bytes), *again = first + bytes;
    CHECK(first);
    upload_terms(&sum);
    settle_all(thread);

    if (sum.call == TEST_PERSISTENT)
        OK(test_collective_call(sum.which, sum.call, false, &sum.a, &request));
    compute(&sum, &request, late, first);
    compute(&sum, &request, (late + 1) % size, again);
    if (sum.call == TEST_PERSISTENT)
        OK(MPI_Request_free(&request));
    check_values(&sum, first);
    compare(&sum, first, again, "when another rank is late");
    if (memory == ALL_HOST && step->channel->plain) {
        compute_bare(&sum, again);
        compare(&sum, first, again, "than on the MPI alone");
    }

    for (size_t i = 0; i < bytes; i++)
        thread->digest = test_hash(thread->digest + first[i] + 1);
    thread->sums++;
    free(first);
}
