/* A test's streams, and the jobs that go on them. */
#include <stdlib.h>
#include <string.h>

#include "backend.h"

#define LEAST_ARENA_BYTES (16 * MIB)
#define ALL_BITS (~(uint64_t)0)
/* Leaves each of a word's two ints room to be multiplied. */
#define LOW_BITS 0x0000ffff0000ffffu

MPIX_Stream test_stream_create(void *native)
{
    MPIX_Stream stream;
    MPI_Info info;

    MPI_Info_create(&info);
    test_backend->describe_stream(native, info);
    OK(MPIX_Stream_create(info, &stream));
    MPI_Info_free(&info);
    return stream;
}

struct test_queue *test_queue_adopt(void *native, MPIX_Stream stream)
{
    struct test_queue *q = malloc(sizeof *q);

    CHECK(q);
    *q = (struct test_queue){
        .stream = stream, .comm = MPI_COMM_NULL, .native = native, .adopted = true};
    return q;
}

struct test_queue *test_queue_create(MPI_Comm parent)
{
    void *native = test_backend->open();
    struct test_queue *q = test_queue_adopt(native, test_stream_create(native));

    q->adopted = false;
    if (parent != MPI_COMM_NULL)
        OK(MPIX_Stream_comm_create(parent, q->stream, &q->comm));
    return q;
}

struct test_queue *test_queue_create_plain(void)
{
    struct test_queue *q = test_queue_create(MPI_COMM_NULL);

    q->plain = true;
    MPI_Comm_dup(MPI_COMM_WORLD, &q->comm);
    return q;
}

void test_queue_destroy(struct test_queue *q)
{
    test_sync(q);
    if (q->comm != MPI_COMM_NULL)
        OK(MPI_Comm_free(&q->comm));
    if (!q->adopted) {
        if (q->stream != MPIX_STREAM_NULL)
            OK(MPIX_Stream_free(&q->stream));
        test_backend->close(q->native);
    }
    if (q->arena)
        test_free(q->arena);
    free(q);
}

void test_on_both_comms(void (*cases)(struct test_queue *q))
{
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);

    test_context("stream communicator");
    cases(q);
    test_queue_destroy(q);

    q = test_queue_create_plain();
    test_context("plain communicator");
    cases(q);
    test_queue_destroy(q);
    test_context(NULL);
}

bool test_is_time_sliced(const struct test_queue *q)
{
    char answer[MPI_MAX_INFO_VAL + 1];
    MPI_Info info;
    int found;

    OK(MPIX_Comm_describe(q->comm, MPI_PROC_NULL, &info));
    OK(MPI_Info_get(info, "side_by_side", MPI_MAX_INFO_VAL, answer, &found));
    OK(MPI_Info_free(&info));
    CHECK(found);
    return test_on_cuda && strcmp(answer, "false") == 0;
}

void test_sync(struct test_queue *q)
{
    test_backend->sync(q);
    q->arena_used = 0;
    if (test_board->failed)
        test_fail(test_board->file, test_board->line, "byte %zu is 0x%02x, not 0x%02x",
                  test_board->offset, test_board->got, test_board->want);
}

void test_depend(struct test_queue *waiter, struct test_queue *signaller)
{
    test_backend->depend(waiter, signaller);
}

static void launch(struct test_queue *q, struct test_job job)
{
    job.board = test_board;
    test_backend->launch(q, &job, job.data ? test_kind_of(job.data) : TEST_DEVICE);
    if (q->plain)
        test_backend->sync(q);
}

static unsigned char *reserve(struct test_queue *q, size_t bytes)
{
    bytes = (bytes + 63) / 64 * 64;
    if (!q->arena) {
        q->arena_bytes = bytes > LEAST_ARENA_BYTES ? bytes : LEAST_ARENA_BYTES;
        q->arena = test_alloc(TEST_PINNED, q->arena_bytes);
    }

    char *room = q->arena + q->arena_used;
    q->arena_used += bytes;
    CHECK(q->arena_used <= q->arena_bytes);
    return (unsigned char *)room;
}

void test_slow(struct test_queue *q)
{
    if (!q->plain)
        launch(q, (struct test_job){.action = TEST_SLOW});
}

void test_hold(struct test_queue *q)
{
    launch(q, (struct test_job){.action = TEST_HOLD, .ticket = test_board->released + 1});
}

void test_release(void)
{
    __atomic_fetch_add(&test_board->released, 1, __ATOMIC_RELEASE);
}

void test_launch_new_kernel(struct test_queue *q)
{
    test_backend->launch_new_kernel(q);
}

void test_advance(struct test_queue *q)
{
    launch(q, (struct test_job){.action = TEST_ADVANCE});
}

static struct test_job pattern(const void *buffer, size_t bytes, int seed)
{
    return (struct test_job){.action = TEST_WRITE,
                             .data = (unsigned char *)buffer,
                             .to = bytes,
                             .mask = ALL_BITS,
                             .weight = 1,
                             .seed = (unsigned)seed};
}

static struct test_job ints(const void *buffer, size_t count, int seed, int weight)
{
    struct test_job job = pattern(buffer, count * sizeof(int), seed);

    job.mask = LOW_BITS;
    job.weight = (unsigned)weight;
    return job;
}

static struct test_job copy_of(struct test_queue *q, const void *buffer, const void *host,
                               size_t bytes)
{
    struct test_job job = pattern(buffer, bytes, 0);

    job.host = memcpy(reserve(q, bytes), host, bytes);
    return job;
}

/* Checks for what `job` would write. */
static void compare(const char *file, int line, struct test_queue *q, struct test_job job)
{
    job.action = TEST_COMPARE;
    job.file = file;
    job.line = line;
    launch(q, job);
}

void test_fill(struct test_queue *q, void *buffer, size_t bytes, int seed)
{
    launch(q, pattern(buffer, bytes, seed));
}

void test_produce(struct test_queue *q, void *buffer, size_t bytes, int seed)
{
    test_slow(q);
    test_fill(q, buffer, bytes, seed);
}

void test_fill_ints(struct test_queue *q, void *buffer, size_t count, int seed, int weight)
{
    launch(q, ints(buffer, count, seed, weight));
}

void test_upload(struct test_queue *q, void *buffer, const void *host, size_t bytes)
{
    launch(q, copy_of(q, buffer, host, bytes));
}

const void *test_download(struct test_queue *q, const void *buffer, size_t bytes)
{
    struct test_job job = pattern(buffer, bytes, 0);

    job.action = TEST_READ;
    job.host = reserve(q, bytes);
    launch(q, job);
    return job.host;
}

void test_expect(const char *file, int line, struct test_queue *q, const void *buffer, size_t from,
                 size_t to, int seed)
{
    struct test_job job = pattern(buffer, to, seed);

    job.from = from;
    compare(file, line, q, job);
}

void test_expect_ints(const char *file, int line, struct test_queue *q, const void *buffer,
                      size_t count, int seed, int weight)
{
    compare(file, line, q, ints(buffer, count, seed, weight));
}

void test_expect_same(const char *file, int line, struct test_queue *q, const void *buffer,
                      const void *host, size_t bytes)
{
    compare(file, line, q, copy_of(q, buffer, host, bytes));
}
