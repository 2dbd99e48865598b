/* Between nodes, a message holds a window of staging and not its length, in every form. And where a
 * program is not at its wait, the message still gets through. With MPISTREAM_CACHE=0. */
#include <stdio.h>
#include <unistd.h>

#include "../lib/harness.h"

enum {
    BYTES = 160 * MIB + 12,
    MOST = 96 * MIB /* two windows of 16 MiB, and what the MPI takes */
};

static struct test_queue *q;
static struct test_pair pair;
static int seed;

static long peak_memory(void)
{
    FILE *status = fopen("/proc/self/status", "r");
    char line[128];
    long kib = 0;

    CHECK(status);
    while (fgets(line, sizeof line, status) && sscanf(line, "VmHWM: %ld", &kib) != 1) // NOLINT
        ;
    fclose(status);
    return kib ? kib * KIB : test_host_memory();
}

static void begin(const char *name, enum test_form form)
{
    test_case("%s, %s", name, test_form_names[form]);
    test_fill(q, pair.out, BYTES, (seed += 2) + test_rank);
    test_sync(q);
    test_barrier();
}

static void start(enum test_form form, bool sends, MPI_Request *request)
{
    if (sends)
        OK((form == TEST_LEGACY ? MPI_Isend : MPIX_Isend_enqueue)(pair.out, BYTES, MPI_BYTE,
                                                                  test_peer, 0, q->comm, request));
    else
        OK((form == TEST_LEGACY ? MPI_Irecv : MPIX_Irecv_enqueue)(pair.in, BYTES, MPI_BYTE,
                                                                  test_peer, 0, q->comm, request));
}

static void finish(enum test_form form, int count, MPI_Request *requests, bool has_received)
{
    OK((form == TEST_LEGACY ? MPI_Waitall : MPIX_Waitall_enqueue)(count, requests,
                                                                  MPI_STATUSES_IGNORE));
    if (has_received)
        EXPECT(q, pair.in, BYTES, seed + test_peer);
    test_sync(q);
}

static void exchange(enum test_form form, bool sends_first)
{
    MPI_Request requests[2];

    begin("an exchange", form);
    start(form, sends_first, &requests[0]);
    start(form, !sends_first, &requests[1]);
    finish(form, 2, requests, true);
}

static void to_late_receiver(enum test_form form)
{
    begin("a late receiver", form);
    if (test_rank) {
        test_linger();
        OK(test_recv(q, form, pair.in, BYTES, 0, MPI_STATUS_IGNORE));
    } else {
        OK(test_send(q, form, pair.out, BYTES, 0));
    }
    finish(form, 0, NULL, test_rank);
}

/* Rank 0 comes to its wait only once rank 1 is through. */
static void past_other_wait(enum test_form form, bool sends)
{
    MPI_Request request;

    begin(sends ? "a sender that is elsewhere" : "a receiver that is elsewhere", form);
    start(form, sends != test_rank, &request);
    if (test_rank) {
        finish(form, 1, &request, sends);
        OK(test_send(q, form, NULL, 0, 1));
    } else {
        OK(test_recv(q, form, NULL, 0, 1, MPI_STATUS_IGNORE));
        finish(form, 1, &request, !sends);
    }
}

static void in_any_order(enum test_form form)
{
    exchange(form, true);
    past_other_wait(form, true);
    past_other_wait(form, false);
}

int main(void)
{
    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    pair = test_pair_alloc(TEST_DEVICE, BYTES);
    test_fill(q, pair.in, BYTES, 0);
    begin("the first use", TEST_LEGACY);
    long before = peak_memory();

    exchange(TEST_LEGACY, false);
    to_late_receiver(TEST_LEGACY);
    in_any_order(TEST_LEGACY);
    to_late_receiver(TEST_ENQUEUED);
    CHECK(peak_memory() - before < MOST);

    /* From here on, a rank that is slow may see its window give way. */
    exchange(TEST_ENQUEUED, false);
    in_any_order(TEST_ENQUEUED);
    in_any_order(TEST_LEGACY);
    test_queue_destroy(q);
    return test_finish();
}
