/* MPICH's MPIX_Request_is_complete is false until a receive has its data, and then true, whatever
 * the memory and the communicator. So it is in a poll function, whoever polls that. 2 ranks. */
#include <sched.h>
#include <stdatomic.h>

#include "../lib/harness.h"

#ifdef MS_HAVE_MPIX_ASYNC
static struct test_queue *q;
static MPI_Request request;
static atomic_bool has_seen;

static int poll_request(MPIX_Async_thing thing)
{
    CHECK(MPIX_Async_get_state(thing) == &request);
    if (!MPIX_Request_is_complete(request))
        return MPIX_ASYNC_NOPROGRESS;
    has_seen = true;
    return MPIX_ASYNC_DONE;
}

static int spawn(MPIX_Async_thing thing)
{
    OK(MPIX_Async_spawn(thing, poll_request, &request, MPIX_STREAM_NULL));
    return MPIX_ASYNC_DONE;
}

static void ask_directly(void)
{
    while (!MPIX_Request_is_complete(request))
        OK(MPIX_Stream_progress(MPIX_STREAM_NULL));
}

static void ask_in_stream_progress(void)
{
    OK(MPIX_Async_start(spawn, NULL, MPIX_STREAM_NULL));
    while (!has_seen)
        OK(MPIX_Stream_progress(MPIX_STREAM_NULL));
}

static void ask_in_other_calls(void)
{
    OK(MPIX_Async_start(spawn, NULL, MPIX_STREAM_NULL));
    for (int flag; !has_seen; sched_yield())
        OK(BARE(Iprobe)(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE));
}

static void ask_in_progress_thread(void)
{
    OK(MPIX_Start_progress_thread(MPIX_STREAM_NULL));
    OK(MPIX_Async_start(spawn, NULL, MPIX_STREAM_NULL));
    while (!has_seen)
        sched_yield();
    OK(MPIX_Stop_progress_thread(MPIX_STREAM_NULL));
}

static void receive(void (*ask)(void), char *buffer, int bytes, int seed)
{
    OK(MPI_Irecv(buffer, bytes, MPI_BYTE, 0, 0, q->comm, &request));
    CHECK(!MPIX_Request_is_complete(request));
    test_barrier();
    has_seen = false;
    ask();
    EXPECT(q, buffer, bytes, seed);
    test_sync(q);
    CHECK(MPIX_Request_is_complete(request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(MPIX_Request_is_complete(request));
}

static void cases(struct test_queue *queue)
{
    void (*const ways[])(void) = {ask_directly, ask_in_stream_progress, ask_in_other_calls,
                                  ask_in_progress_thread};
    char *buffers[] = {test_alloc(TEST_DEVICE, TEST_LARGE), test_alloc(TEST_PAGEABLE, TEST_LARGE)};

    q = queue;
    test_exchange(q, q->comm, TEST_LEGACY, test_pair_alloc(TEST_DEVICE, TEST_LARGE), 1);
    for (int i = 0; i < 4 * COUNT_OF(ways); i++) {
        int bytes = test_lengths[i % 2];

        test_case("way %d, %d bytes into %s memory", i / 4, bytes, i & 2 ? "host" : "device");
        if (test_rank) {
            receive(ways[i / 4], buffers[i / 2 % 2], bytes, i);
            continue;
        }
        test_fill(q, buffers[0], bytes, i);
        test_barrier();
        OK(MPI_Send(buffers[0], bytes, MPI_BYTE, 1, 0, q->comm));
    }
}

int main(void)
{
    test_init();
    test_on_both_comms(cases);
    return test_finish();
}
#else
int main(void)
{
    test_init();
    test_skip("this test needs MPICH 4.3");
}
#endif
