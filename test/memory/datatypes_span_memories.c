/* A datatype with absolute addresses may join the heap, the stack and several kinds of device
 * memory, in every kind of call. */
#include <stdlib.h>
#include <sys/mman.h>

#include "../lib/harness.h"

enum {
    PIECES = 5,
    ON_STACK = 2,
    LONGEST = 3 * MIB / 2 /* more than one bounce buffer */
};

struct patchwork {
    char *at[PIECES];
    int bytes[PIECES];
    MPI_Aint addresses[PIECES];
    MPI_Datatype type;
};

static struct test_queue *q;
static struct patchwork out, in;

/* Without host memory, the pieces are only far apart. */
static void sew(struct patchwork *work, char *stack, int bytes, bool has_host)
{
    static const enum test_kind kinds[PIECES] = {TEST_PAGEABLE, TEST_DEVICE, 0, TEST_POOL,
                                                 TEST_PAGEABLE};

    for (int i = 0; i < PIECES; i++) {
        bool is_stack = has_host && i == ON_STACK;

        work->bytes[i] = i == ON_STACK || !i ? 8 : bytes;
        if (is_stack)
            work->at[i] = stack;
        else if (has_host && !i)
            work->at[i] = malloc(8);
        else
            work->at[i] = test_alloc(has_host ? kinds[i]
                                     : i % 2  ? TEST_POOL
                                              : TEST_DEVICE,
                                     work->bytes[i]);
        MPI_Get_address(work->at[i], &work->addresses[i]);
    }
    MPI_Type_create_hindexed(PIECES, work->bytes, work->addresses, MPI_BYTE, &work->type);
    MPI_Type_commit(&work->type);
}

static void unpick(struct patchwork *work, bool has_host)
{
    MPI_Type_free(&work->type);
    for (int i = 0; i < PIECES; i++)
        if (has_host && !i)
            free(work->at[i]);
        else if (!has_host || i != ON_STACK)
            test_free(work->at[i]);
}

static void fill(struct patchwork *work, int seed)
{
    for (int i = 0; i < PIECES; i++)
        test_fill(q, work->at[i], work->bytes[i], seed * PIECES + i);
}

static void expect(const struct patchwork *work, int seed)
{
    for (int i = 0; i < PIECES; i++)
        EXPECT(q, work->at[i], work->bytes[i], seed * PIECES + i);
}

static void begin(const char *what, int seed)
{
    test_case("%s, %d bytes a piece", what, out.bytes[1]);
    test_slow(q);
    fill(&out, seed + test_rank);
    fill(&in, 0);
}

static void exchange(enum test_form form)
{
    MPI_Request requests[2];

    begin("a blocking exchange", 10);
    OK((form == TEST_ENQUEUED ? MPIX_Sendrecv_enqueue
                              : MPI_Sendrecv)(MPI_BOTTOM, 1, out.type, test_peer, 0, MPI_BOTTOM, 1,
                                              in.type, test_peer, 0, q->comm, MPI_STATUS_IGNORE));
    expect(&in, 10 + test_peer);

    OK(MPI_Recv_init(MPI_BOTTOM, 1, in.type, test_peer, 0, q->comm, &requests[0]));
    OK(MPI_Send_init(MPI_BOTTOM, 1, out.type, test_peer, 0, q->comm, &requests[1]));
    for (int seed = 20; seed < 24; seed += 2) {
        begin("a persistent exchange", seed);
        OK((form == TEST_ENQUEUED ? MPIX_Startall_enqueue : MPI_Startall)(2, requests));
        OK((form == TEST_ENQUEUED ? MPIX_Waitall_enqueue : MPI_Waitall)(2, requests,
                                                                        MPI_STATUSES_IGNORE));
        expect(&in, seed + test_peer);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

/* In the all-to-all, each rank keeps one piece that is in host memory, and sends all. */
static void collect(enum test_form form)
{
    int counts[2] = {1, 1}, displs[2] = {0};
    MPI_Datatype sent[2], received[2];

    begin("a broadcast", 30);
    OK((form == TEST_ENQUEUED ? MPIX_Bcast_enqueue : MPI_Bcast)(
        MPI_BOTTOM, 1, test_rank ? in.type : out.type, 0, q->comm));
    expect(test_rank ? &in : &out, 30);

    static char own[2][8];
    MPI_Aint addresses[2];
    for (int i = 0; i < 2; i++) {
        MPI_Datatype *type = &(i ? received : sent)[test_rank];
        MPI_Get_address(own[i], &addresses[i]);
        MPI_Type_create_hindexed_block(1, 8, &addresses[i], MPI_BYTE, type);
        MPI_Type_commit(type);
    }
    sent[test_peer] = out.type;
    received[test_peer] = in.type;
    begin("an all-to-all", 40);
    test_fill(q, own[0], 8, 7);
    test_fill(q, own[1], 8, 8);
    OK((form == TEST_ENQUEUED ? MPIX_Alltoallw_enqueue : MPI_Alltoallw)(
        MPI_BOTTOM, counts, displs, sent, MPI_BOTTOM, counts, displs, received, q->comm));
    expect(&in, 40 + test_peer);
    EXPECT(q, own[1], 8, 7);
    MPI_Type_free(&sent[test_rank]);
    MPI_Type_free(&received[test_rank]);
}

static void put_and_get(void)
{
    int bytes;
    MPI_Win win;

    MPI_Type_size(out.type, &bytes);
    char *exposed = test_alloc(TEST_DEVICE, bytes);
    begin("a put and a get", 50);
    OK(MPI_Win_create(exposed, bytes, 1, MPI_INFO_NULL, q->comm, &win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Put(MPI_BOTTOM, 1, out.type, test_peer, 0, bytes, MPI_BYTE, win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Get(MPI_BOTTOM, 1, in.type, test_peer, 0, bytes, MPI_BYTE, win));
    OK(MPI_Win_fence(0, win));
    expect(&in, 50 + test_rank);
    OK(MPI_Win_free(&win));
    test_sync(q);
    test_free(exposed);
}

/* The host's piece cannot be read until the stream gets to the call. */
static void send_before_it_is_there(void)
{
    char *host = mmap(NULL, 8, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, 16);
    MPI_Aint addresses[2];
    MPI_Datatype type;

    test_case("a host piece that is written late");
    MPI_Get_address(pair.out, &addresses[0]);
    MPI_Get_address(host, &addresses[1]);
    MPI_Type_create_hindexed_block(2, 8, addresses, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    test_hold(q);
    OK(MPIX_Sendrecv_enqueue(MPI_BOTTOM, 1, type, test_peer, 0, pair.in, 16, MPI_BYTE, test_peer, 0,
                             q->comm, MPI_STATUS_IGNORE));
    CHECK(!mprotect(host, 8, PROT_READ | PROT_WRITE));
    *host = 7;
    test_release();
    EXPECT_SAME(q, pair.in + 8, host, 8);
    test_sync(q);
    MPI_Type_free(&type);
    test_pair_free(pair);
    munmap(host, 8);
}

static void cases(struct test_queue *queue)
{
    static const int lengths[] = {TEST_SMALL, LONGEST};
    char stack[2][8];

    q = queue;
    for (int i = 0; i < 2 * COUNT_OF(lengths); i++) {
        sew(&out, stack[0], lengths[i / 2], i % 2);
        sew(&in, stack[1], lengths[i / 2], i % 2);
        for (int form = q->plain ? TEST_LEGACY : TEST_ENQUEUED; form <= TEST_LEGACY; form++) {
            exchange(form);
            collect(form);
        }
        put_and_get();
        unpick(&out, i % 2);
        unpick(&in, i % 2);
    }
    if (!q->plain)
        send_before_it_is_there();
}

int main(void)
{
    test_init();
    test_on_both_comms(cases);
    return test_finish();
}
