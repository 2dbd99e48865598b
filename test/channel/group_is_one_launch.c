/* Where streams may spin, a group is one launch, which the recorder counts. One that suits the
 * kernel route ends while every progress thread is stopped. */
#include <dlfcn.h>

#include "../graphs/recorder.h"
#include "../lib/harness.h"
#include "freeze.h"

enum {
    TRIES = 60, /* the first ones connect and register */
    MOST = 40,
    SMALL = 200,
    LARGE = 20004,
    BYTES = MOST * LARGE
};

enum form {
    BLOCKING,
    SENDRECV,
    NONBLOCKING,
    PERSISTENT,
    FORMS
};

/* Message i goes to the next rank or the one before, and has the length for its parity. */
struct exchange {
    int messages, lengths[2];
    bool suits_kernels;
};

static const struct test_recorder *recorder;
static struct test_queue *q;
static char *out, *in;
static MPI_Request requests[2 * MOST];

static int peer_at(int i, int direction)
{
    return (test_rank + test_size + (i & 2 ? -direction : direction)) % test_size;
}

#define SEND(e, i) out + (size_t)(i)*LARGE, (e)->lengths[(i) % 2], MPI_BYTE, peer_at(i, 1), i
#define RECEIVE(e, i) in + (size_t)(i)*LARGE, LARGE, MPI_BYTE, peer_at(i, -1), i, q->comm

static void put_message(const struct exchange *e, enum form form, int i)
{
    MPI_Request *pair = &requests[2L * i];

    if (form == BLOCKING) {
        OK(MPIX_Recv_enqueue(RECEIVE(e, i), MPI_STATUS_IGNORE));
        OK(MPIX_Send_enqueue(SEND(e, i), q->comm));
    } else if (form == SENDRECV) {
        OK(MPIX_Sendrecv_enqueue(SEND(e, i), RECEIVE(e, i), MPI_STATUS_IGNORE));
    } else if (form == NONBLOCKING) {
        OK(MPIX_Irecv_enqueue(RECEIVE(e, i), &pair[0]));
        OK(MPIX_Isend_enqueue(SEND(e, i), q->comm, &pair[1]));
    } else {
        OK(MPIX_Startall_enqueue(2, pair));
    }
}

static int count_launches(void)
{
    return recorder ? recorder->count_launches() : 0;
}

/* Gives the launches that it has taken. */
static int put_group(const struct exchange *e, enum form form)
{
    int before = count_launches();

    OK(MPIX_Stream_group_start(q->stream));
    for (int i = 0; i < e->messages; i++)
        put_message(e, form, i);
    if (form >= NONBLOCKING)
        OK(MPIX_Waitall_enqueue(2 * e->messages, requests, MPI_STATUSES_IGNORE));
    OK(MPIX_Stream_group_end(q->stream));
    return count_launches() - before;
}

/* True if the kernels have needed no engine. */
static bool step(const struct exchange *e, enum form form, struct test_exec *exec, int try)
{
    bool freezes = e->suits_kernels && try;

    for (int i = 0; i < e->messages; i++)
        test_fill(q, out + (size_t)i * LARGE, e->lengths[i % 2], 1 + try + i + test_rank);
    test_sync(q);
    if (freezes)
        freeze_engine();
    test_barrier();
    if (exec) {
        test_replay(q, exec, 1);
    } else {
        int launches = put_group(e, form);
        CHECK(!recorder || !try || launches == (e->messages > 0)); /* the first may make trials */
    }
    test_sync(q);

    bool was_alone = freezes && test_all_agree(thaw_engine());
    for (int i = 0; i < e->messages; i++)
        EXPECT(q, in + (size_t)i * LARGE, e->lengths[i % 2], 1 + try + i + peer_at(i, -1));
    test_fill(q, in, (size_t)e->messages * LARGE, 0);
    return was_alone;
}

static void check(const struct exchange *e, enum form form, bool is_captured)
{
    struct test_exec *exec = NULL;

    test_case("%d messages of %d and %d bytes, form %d, captured %d", e->messages, e->lengths[0],
              e->lengths[1], form, is_captured);
    for (int i = 0; i < e->messages && form == PERSISTENT; i++) {
        OK(MPI_Recv_init(RECEIVE(e, i), &requests[2L * i]));
        OK(MPI_Send_init(SEND(e, i), q->comm, &requests[2L * i + 1]));
    }
    if (is_captured) {
        test_capture_begin(q);
        int launches = put_group(e, form);
        CHECK(!recorder || launches == (e->messages > 0));
        exec = test_instantiate(test_capture_end(q));
    }
    for (int try = 0; !step(e, form, exec, try) && (e->suits_kernels || try < 2); try++)
        CHECK(try < TRIES);
    if (exec)
        test_exec_destroy(exec);
    for (int i = 0; i < 2 * e->messages && form == PERSISTENT; i++)
        OK(MPI_Request_free(&requests[i]));
}

int main(void)
{
    static const struct exchange exchanges[] = {
        {26, {SMALL, 8}, true},
        {4, {LARGE, LARGE - 4}, true},
        {4, {SMALL, LARGE}, false}, /* the kernel takes puts or offers */
        {MOST, {SMALL, 8}, false},  /* and 64 parts */
        {0, {0, 0}, false}};

    test_init();
    recorder = dlsym(RTLD_DEFAULT, "test_recorder");
    CHECK(recorder || test_on_cuda);
    recorder = test_on_cuda ? NULL : recorder;
    q = test_queue_create(MPI_COMM_WORLD);
    out = test_alloc(TEST_DEVICE, BYTES);
    in = test_alloc(TEST_DEVICE, BYTES);

    for (int is_captured = 0; is_captured < 2; is_captured++)
        for (int i = 0; i < FORMS * COUNT_OF(exchanges); i++)
            check(&exchanges[i / FORMS], i % FORMS, is_captured);
    test_queue_destroy(q);
    return test_finish();
}
