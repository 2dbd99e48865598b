/* Random rounds of messages and an allreduce deliver every byte, while each rank by itself launches
 * a graph of them, enqueues them, or makes legacy calls. Groups enclose some of the calls.
 * Argument: the number of rounds.
 *
 * A rank starts all its messages before it waits for any, so a hang is the library's. */
#include "../lib/harness.h"

enum {
    MOST_MESSAGES = 10,
    ROOM = 48 * KIB,
    REPEATS = 12
};

struct message {
    int from, to, tag, bytes;
};

static struct message messages[MOST_MESSAGES];
static int message_count;
static bool is_grouped;
static struct test_queue *q;
static struct test_pair device, host, sum;

/* With one length, so that kernels can do them all, or with any. */
static void draw_round(uint64_t *common)
{
    static const int lengths[] = {0, 8, 1001, TEST_INLINE, TEST_INLINE + 4, ROOM};
    int length = test_random(common, 3) ? test_random(common, COUNT_OF(lengths)) : -1;

    message_count = 1 + test_random(common, MOST_MESSAGES);
    for (struct message *message = messages; message < messages + message_count; message++)
        *message = (struct message){
            test_random(common, test_size), test_random(common, test_size), test_random(common, 3),
            lengths[length < 0 ? test_random(common, COUNT_OF(lengths)) : length]};
}

static void set_grouped(bool grouped)
{
    if (grouped != is_grouped)
        OK((grouped ? MPIX_Stream_group_start : MPIX_Stream_group_end)(q->stream));
    is_grouped = grouped;
}

/* Work between two calls keeps them in nodes of their own. */
static void separate(uint64_t *own, bool enqueue)
{
    if (enqueue && !test_random(own, 20))
        set_grouped(!is_grouped);
    if (is_grouped)
        return;
    if (!test_random(own, 60))
        test_slow(q);
    else if (!test_random(own, 6))
        test_fill(q, sum.out, 4, 0);
}

static void wait_for(uint64_t *own, bool enqueue, MPI_Request *requests, int count)
{
    static MPI_Status statuses[2 * MOST_MESSAGES];

    for (int some; count; requests += some, count -= some) {
        some = test_random(own, 8) ? count : 1 + test_random(own, count);
        separate(own, enqueue);
        OK((enqueue ? MPIX_Waitall_enqueue : MPI_Waitall)(
            some, requests, test_random(own, 5) ? MPI_STATUSES_IGNORE : statuses));
    }
}

static void make_calls(uint64_t *own, bool enqueue)
{
    MPI_Request requests[2 * MOST_MESSAGES];
    struct test_pair pair = test_random(own, 20) ? device : host;
    int count = 0;

    test_advance(q);
    for (long i = 0; i < message_count; i++)
        if (messages[i].from == test_rank && messages[i].bytes)
            test_fill(q, pair.out + i * ROOM, messages[i].bytes, (int)i);
    set_grouped(enqueue && !test_random(own, 3));
    for (long i = 0; i < message_count; i++) {
        const struct message *message = &messages[i];
        if (message->to == test_rank)
            OK((enqueue ? MPIX_Irecv_enqueue : MPI_Irecv)(
                pair.in + i * ROOM, ROOM, MPI_BYTE, message->from,
                test_random(own, 40) ? message->tag : MPI_ANY_TAG, q->comm, &requests[count++]));
        separate(own, enqueue);
        if (message->from == test_rank)
            OK((enqueue ? MPIX_Isend_enqueue : MPI_Isend)(pair.out + i * ROOM, message->bytes,
                                                          MPI_BYTE, message->to, message->tag,
                                                          q->comm, &requests[count++]));
    }
    wait_for(own, enqueue, requests, count);
    set_grouped(false);
    for (long i = 0; i < message_count; i++)
        if (messages[i].to == test_rank && messages[i].bytes)
            EXPECT(q, pair.in + i * ROOM, messages[i].bytes, (int)i);
    test_allreduce(q, q->comm, enqueue ? TEST_ENQUEUED : TEST_LEGACY, sum, 1);
}

int main(int argc, char **argv)
{
    int rounds = test_argument(argc, argv, 1, 100);

    test_init();
    uint64_t common = test_seed(0), own = test_seed(1 + test_rank);
    q = test_queue_create(MPI_COMM_WORLD);
    device = test_pair_alloc(TEST_DEVICE, MOST_MESSAGES * ROOM);
    host = test_pair_alloc(test_on_cuda ? TEST_PINNED : TEST_PAGEABLE, MOST_MESSAGES * ROOM);
    sum = test_pair_alloc(TEST_DEVICE, TEST_SMALL);

    for (int round = 0; round < rounds; round++) {
        struct test_exec *execs[2];

        test_case("round %d", round);
        draw_round(&common);
        for (int i = 0; i < COUNT_OF(execs); i++) {
            test_capture_begin(q);
            make_calls(&own, true);
            execs[i] = test_instantiate(test_capture_end(q));
        }
        for (int repeat = 0; repeat < REPEATS; repeat++)
            if (test_random(&own, 6))
                test_replay(q, execs[!test_random(&own, 4)], 1);
            else
                make_calls(&own, test_random(&own, 2));
        test_sync(q);
        for (int i = 0; i < COUNT_OF(execs); i++)
            test_exec_destroy(execs[i]);
    }
    test_queue_destroy(q);
    return test_finish();
}
