/* A freed receive has its data once a barrier shows that its send is complete, also if a thread of
 * the library's was making its copies. 2 ranks, with MPISTREAM_CACHE=0. */
#include "../lib/harness.h"

enum {
    LONGEST = 24 * MIB, /* more than a window */
    TAIL = 64,
    ROUNDS = 3
};

static void send_to_freed(struct test_queue *q, char *buffer, int bytes)
{
    static int seed;
    char tail[TAIL], sent[TAIL];
    MPI_Request request;

    test_case("%d bytes, seed %d", bytes, ++seed);
    test_random_bytes(&(uint64_t){(uint64_t)seed}, sent, TAIL);
    if (test_rank) {
        test_memcpy(buffer + bytes - TAIL, sent, TAIL);
        OK(MPI_Ssend(buffer, bytes, MPI_BYTE, 0, 0, q->comm));
    } else {
        OK(MPI_Irecv(buffer, bytes, MPI_BYTE, 1, 0, q->comm, &request));
        OK(MPI_Request_free(&request));
    }
    OK(MPI_Barrier(MPI_COMM_WORLD));
    test_memcpy(tail, buffer + bytes - TAIL, TAIL);
    for (int i = 0; i < TAIL; i++)
        CHECK_EQ(tail[i], sent[i]);
}

static void send_all(struct test_queue *q)
{
    static const int lengths[] = {TEST_SMALL, TEST_LARGE, LONGEST};

    for (enum test_kind kind = TEST_DEVICE; kind <= TEST_POOL; kind++) {
        char *buffer = test_alloc(kind, LONGEST);

        for (int i = 0; i < ROUNDS * COUNT_OF(lengths); i++)
            send_to_freed(q, buffer, lengths[i % COUNT_OF(lengths)]);
        test_free(buffer);
    }
}

/* While both ranks wait for what is arriving, their freed sends have to go on. */
static void free_both_ways(struct test_queue *q, enum test_form form)
{
    struct test_pair pair = test_pair_alloc(TEST_POOL, LONGEST);
    MPI_Request request;

    test_case("freed sends too, %s", test_form_names[form]);
    OK((form == TEST_LEGACY ? MPI_Irecv : MPIX_Irecv_enqueue)(pair.in, LONGEST, MPI_BYTE, test_peer,
                                                              0, q->comm, &request));
    OK(MPI_Request_free(&request));
    OK((form == TEST_LEGACY ? MPI_Isend : MPIX_Isend_enqueue)(pair.out, LONGEST, MPI_BYTE,
                                                              test_peer, 0, q->comm, &request));
    OK(MPI_Request_free(&request));
    for (int i = 0; i < ROUNDS; i++) {
        OK(MPI_Barrier(MPI_COMM_WORLD));
        test_linger();
    }
}

int main(void)
{
    test_init();
    test_on_both_comms(send_all);

    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    free_both_ways(q, TEST_LEGACY);
    free_both_ways(q, TEST_ENQUEUED);
    free_both_ways(q, TEST_LEGACY); /* in a process that has enqueued */
    test_queue_destroy(q);
    return test_finish();
}
