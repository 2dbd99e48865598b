/* Between nodes, a CUDA-aware MPI gets device memory only where no stream can wait meanwhile. Set
 * TEST_MPI_IS_AWARE for such an MPI; any other never gets it. */
#include <stdlib.h>
#include <string.h>

#include "drill.h"

static struct test_queue *q;

static void check_route(bool is_safe)
{
    char route[MPI_MAX_INFO_VAL + 1] = "";
    MPI_Info info;
    int found;

    test_sync(q);
    OK(MPIX_Comm_describe(q->comm, test_peer, &info));
    MPI_Info_get(info, "route", MPI_MAX_INFO_VAL, route, &found);
    MPI_Info_free(&info);
    CHECK(!strcmp(route, is_safe && getenv("TEST_MPI_IS_AWARE") ? "gpudirect" : "host"));
}

static void send_and_receive(const char *name, struct test_pair pair, int seed, bool is_safe)
{
    test_case("%s", name);
    test_fill(q, pair.out, pair.bytes, seed + test_rank);
    OK(MPI_Sendrecv(pair.out, pair.bytes, MPI_BYTE, test_peer, 0, pair.in, pair.bytes, MPI_BYTE,
                    test_peer, 0, q->comm, MPI_STATUS_IGNORE));
    EXPECT(q, pair.in, pair.bytes, seed + test_peer);
    check_route(is_safe);
}

int main(void)
{
    MPI_Request request;

    test_init_cuda();
    q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, DRILL_BYTES);
    send_and_receive("a blocking call", pair, 1, true);
    send_and_receive("pool memory", test_pair_alloc(TEST_POOL, DRILL_BYTES), 3, false);

    test_case("a message that an enqueue call might overtake");
    test_fill(q, pair.out, pair.bytes, 5 + test_rank);
    OK(MPI_Isend(pair.out, pair.bytes, MPI_BYTE, test_peer, 0, q->comm, &request));
    OK(MPI_Recv(pair.in, pair.bytes, MPI_BYTE, test_peer, 0, q->comm, MPI_STATUS_IGNORE));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT(q, pair.in, pair.bytes, 5 + test_peer);
    check_route(false);

    struct test_queue *plain = test_queue_create_plain();
    drill(plain, pair);
    drill(q, pair);
    send_and_receive("after an enqueue call", pair, 7, false);
    test_queue_destroy(plain);
    test_queue_destroy(q);
    return test_finish();
}
