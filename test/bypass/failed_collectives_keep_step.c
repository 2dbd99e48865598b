/* A collective on a plain communicator that has had no memory on one rank can be made again, and
 * later ones go the same way on all ranks. */
#include <dlfcn.h>
#include <string.h>

#include "../lib/summary.h"

enum {
    COUNT = 3
};

enum form {
    ALLREDUCE,
    IALLREDUCE,
    BCAST,
    FORMS
};

void *real_malloc(size_t bytes) __asm__("__libc_malloc");
void *malloc(size_t bytes);

static _Thread_local bool fails;

void *malloc(size_t bytes)
{
    Dl_info caller;

    if (!fails || !dladdr(__builtin_return_address(0), &caller) ||
        !strstr(caller.dli_fname, "libmpistream"))
        return real_malloc(bytes);
    fails = false;
    return NULL;
}

static int call(enum form form, void *at, MPI_Comm comm)
{
    MPI_Request request;

    if (form == BCAST)
        return MPI_Bcast(at, COUNT, MPI_INT, 0, comm);
    if (form == ALLREDUCE)
        return MPI_Allreduce(MPI_IN_PLACE, at, COUNT, MPI_INT, MPI_SUM, comm);

    int err = MPI_Iallreduce(MPI_IN_PLACE, at, COUNT, MPI_INT, MPI_SUM, comm, &request);
    fails = false;
    return err ? err : MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void run(struct test_queue *q, enum form form, char *at, bool fails_once, int seed)
{
    test_fill_ints(q, at, COUNT, seed, 1);
    test_sync(q);
    fails = fails_once;
    if (fails_once)
        CHECK_CLASS(call(form, at, q->comm), MPI_ERR_NO_MEM);
    OK(call(form, at, q->comm));
    EXPECT_INTS(q, at, COUNT, seed, form == BCAST ? 1 : test_size);
    test_sync(q);
}

int main(void)
{
    summary_init(MPI_THREAD_SINGLE);
    char *device = test_alloc(TEST_DEVICE, COUNT * sizeof(int));
    char *host = test_alloc(TEST_PAGEABLE, COUNT * sizeof(int));

    for (int i = 0; i < 4 * FORMS; i++) {
        struct test_queue *q = test_queue_create_plain();
        bool is_mixed = i / FORMS % 2, is_first = i / FORMS / 2;

        test_case("form %d, mixed %d, as the first collective %d", i % FORMS, is_mixed, is_first);
        test_return_errors(q->comm);
        if (!is_first)
            run(q, ALLREDUCE, device, false, 1);
        run(q, i % FORMS, is_mixed && test_rank ? host : device, !test_rank, 2);
        for (enum form form = ALLREDUCE; form < FORMS; form++) {
            run(q, form, host, false, 3);
            run(q, form, device, false, 4);
        }
        test_queue_destroy(q);
    }
    summary_finish();
    CHECK(summary_bypassed("MPI_Allreduce") > 0);
    return 0;
}
