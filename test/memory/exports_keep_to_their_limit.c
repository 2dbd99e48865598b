/* Neighbours map no more of a rank's buffers than MPISTREAM_MAP_LIMIT, which is 8 MiB here, but for
 * those whose life is declared. Buffers that replace freed ones get mapped in turn. 2 ranks. The
 * argument is 1 for a plain communicator. */
#include <string.h>

#include "../lib/summary.h"

enum {
    LIMIT = 8 * MIB,
    HALO = 100 * KIB,
    FIELD = 64 * MIB,
    ROUNDS = 40,
    TRIES = 300
};

static struct test_queue *q;
static int seed;

static void exchange(char *out, char *in)
{
    test_exchange(q, q->comm, TEST_LEGACY, (struct test_pair){out, in, HALO}, ++seed);
    test_sync(q);
}

/* Whether either rank has the other's buffer mapped, which is told from others by its size. */
static bool has_mapping(long bytes)
{
    int has = test_guarded_mappings(bytes) == 2;

    OK(MPI_Allreduce(MPI_IN_PLACE, &has, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD));
    return has;
}

static void large_field_is_not_mapped(void)
{
    char *field = test_alloc(TEST_DEVICE, FIELD);

    test_case("a halo of a large field");
    exchange(field, field + HALO);
    CHECK(!has_mapping(FIELD));
    test_free(field);
}

static void persistent_field_is_mapped(void)
{
    char *field = test_alloc(TEST_DEVICE, FIELD);
    MPI_Request requests[2];

    test_case("persistent requests on a large field");
    OK(MPI_Recv_init(field + HALO, HALO, MPI_BYTE, test_peer, 0, q->comm, &requests[0]));
    OK(MPI_Send_init(field, HALO, MPI_BYTE, test_peer, 0, q->comm, &requests[1]));
    for (int tries = 0; !has_mapping(FIELD); tries++) {
        CHECK(tries < TRIES);
        test_fill(q, field, HALO, ++seed);
        OK(MPI_Startall(2, requests));
        OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
        EXPECT(q, field + HALO, HALO, seed);
        test_sync(q);
    }

    test_case("their end");
    OK(MPI_Request_free(&requests[0]));
    OK(MPI_Request_free(&requests[1]));
    for (double began = MPI_Wtime(); has_mapping(FIELD); test_linger())
        CHECK(MPI_Wtime() - began < 4); /* any idle mapping is closed after 5 s */
    test_free(field);
}

static void growing_buffers_are_given_back(void)
{
    long before = test_guarded_memory();
    char *kept[ROUNDS];

    for (int round = 0; round < ROUNDS; round++) {
        char *buffer = test_alloc(TEST_DEVICE, 2 * MIB + 64 * KIB * round);

        test_case("growing buffers, round %d", round);
        exchange(buffer, buffer + HALO);
        test_free(buffer);
        kept[round] = test_alloc(TEST_POOL, 1);                   /* so that addresses differ */
        CHECK(test_guarded_memory() - before <= LIMIT + 8 * MIB); /* with staging, and these */
    }
    for (int round = 0; round < ROUNDS; round++)
        test_free(kept[round]);
}

static void exchange_until_mapped(char *buffer, long bytes)
{
    for (int tries = 0; exchange(buffer, buffer + HALO), !has_mapping(bytes); tries++) {
        CHECK(tries < TRIES);
        test_linger();
    }
}

static void regrown_buffer_is_mapped(long bytes)
{
    char *buffer = test_alloc(TEST_DEVICE, bytes);

    test_case("a buffer that has been regrown to %ld bytes", bytes);
    exchange_until_mapped(buffer, bytes);
    test_free(buffer);
}

/* It comes first, so that the first buffer finds room at once and leaves none. */
static void room_passes_to_once_declared_buffer(void)
{
    const long first_bytes = 7 * MIB, second_bytes = 5 * MIB + 500 * KIB;
    char *first = test_alloc(TEST_DEVICE, first_bytes);
    char *second = test_alloc(TEST_DEVICE, second_bytes);
    MPI_Request requests[2];

    test_case("a buffer that was beyond the limit while it had persistent requests");
    exchange_until_mapped(first, first_bytes);
    OK(MPI_Recv_init(second + HALO, HALO, MPI_BYTE, test_peer, 0, q->comm, &requests[0]));
    OK(MPI_Send_init(second, HALO, MPI_BYTE, test_peer, 0, q->comm, &requests[1]));
    OK(MPI_Startall(2, requests));
    OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    OK(MPI_Request_free(&requests[0]));
    OK(MPI_Request_free(&requests[1]));
    while (has_mapping(second_bytes))
        test_linger();
    test_free(first);
    exchange_until_mapped(second, second_bytes);
    test_free(second);
}

int main(int argc, char **argv)
{
    summary_init(MPI_THREAD_MULTIPLE);
    q = test_argument(argc, argv, 1, 0) ? test_queue_create_plain()
                                        : test_queue_create(MPI_COMM_WORLD);

    room_passes_to_once_declared_buffer();
    for (long bytes = 300 * KIB; bytes < MIB; bytes += 200 * KIB)
        regrown_buffer_is_mapped(bytes);
    large_field_is_not_mapped();
    persistent_field_is_mapped();
    growing_buffers_are_given_back();
    regrown_buffer_is_mapped(3 * MIB + 300 * KIB);
    test_queue_destroy(q);
    summary_finish();
    CHECK(summary_bypassed("MPI_Send_init") > 0);
    CHECK_EQ(summary_relayed("MPI_Send_init"), 0);
    return 0;
}
