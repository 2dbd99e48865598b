/* The kernels' protocol for messages, run by blocks of several threads. The cpu back end's own
 * blocks have one, so this has primitives of its own, with real barriers. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include <mpistream_device/calls.h>

#include "rounds.h"

enum {
    THREADS = 5,
    LONGEST = 200 * KIB + 4,
    REPEATS = 3
};

static _Thread_local unsigned thread;
static pthread_barrier_t barrier;
static atomic_bool claims;
static char *out, *in;
static uintptr_t guarded[2]; /* the first device address, and the end of them */

/* ---- The primitives ---- */

static inline void *twin_of(uint64_t at)
{
    return (char *)(uintptr_t)at + (at >= guarded[0] && at < guarded[1] ? MPIX_GUARDED_TWIN : 0);
}

static inline uint64_t ms_peek(const uint64_t *word)
{
    return atomic_load((_Atomic uint64_t *)twin_of((uintptr_t)word));
}

static inline void ms_poke(uint64_t *word, uint64_t value)
{
    atomic_store((_Atomic uint64_t *)twin_of((uintptr_t)word), value);
}

static inline void ms_peek_two(const void *words, uint64_t *first, uint64_t *second)
{
    *first = ms_peek(words);
    *second = ms_peek((const uint64_t *)words + 1);
}

static inline void ms_poke_two(void *words, uint64_t first, uint64_t second)
{
    ms_poke(words, first);
    ms_poke((uint64_t *)words + 1, second);
}

static inline bool ms_replace(uint64_t *word, uint64_t old, uint64_t value)
{
    return atomic_compare_exchange_strong((_Atomic uint64_t *)twin_of((uintptr_t)word), &old,
                                          value);
}

static inline struct ms_vector ms_read_bytes(uint64_t at, unsigned bytes)
{
    struct ms_vector vector = {{0}};

    if (bytes)
        memcpy(&vector, twin_of(at), bytes);
    return vector;
}

static inline void ms_write_bytes(uint64_t at, unsigned bytes, struct ms_vector vector)
{
    memcpy(twin_of(at), &vector, bytes);
}

static inline struct ms_vector ms_read_words(uint64_t at, int bytes)
{
    return ms_read_bytes(at, (unsigned)MAX(MIN(bytes, MS_VECTOR_BYTES), 0));
}

static inline void ms_write_words(uint64_t at, int bytes, struct ms_vector vector)
{
    ms_write_bytes(at, (unsigned)MAX(MIN(bytes, MS_VECTOR_BYTES), 0), vector);
}

static inline struct ms_vector ms_fold(int type, int op, const struct ms_vector *operands,
                                       unsigned count)
{
    (void)type, (void)op, (void)operands, (void)count;
    test_fail(HERE, "a message is reduced");
}

static inline struct ms_vector ms_fold_in(int type, int op, struct ms_vector operand,
                                          struct ms_vector sum)
{
    return ms_fold(type, op, (struct ms_vector[]){sum, operand}, 2);
}

static inline void ms_fence(bool beyond_device)
{
    (void)beyond_device;
}

static inline void ms_pause(bool is_first)
{
    if (!is_first)
        sched_yield();
}

static inline bool ms_clock_strikes(void)
{
    return false;
}

static inline struct ms_tile ms_whole_block(void)
{
    return (struct ms_tile){thread, THREADS};
}

static inline void ms_sync(void)
{
    pthread_barrier_wait(&barrier);
}

static inline bool ms_any(bool claim)
{
    if (claim)
        claims = true;
    ms_sync();

    const bool any = claims;
    ms_sync();
    claims = false;
    ms_sync();
    return any;
}

/* ---- The kernel ---- */

struct kernel {
    struct ms_prequest *send, *receive;
    int bytes, sent, received; /* the last two are partitions, or 0 */
    atomic_uint threads;
};

static void check_bytes(int first, int bytes, int repeat)
{
    const char *got = twin_of((uintptr_t)in);

    for (int i = first; i < first + bytes; i += 1 + (i % 64 > 20) * 40)
        CHECK_EQ(got[i], (char)(i / 3 + repeat));
}

/* Odd partitions are each one thread's. All threads ask for the first that is received, at once. */
static void do_partitions(const struct kernel *kernel, int repeat)
{
    const struct ms_tile tile = repeat % 2 ? ms_whole_block() : (struct ms_tile){0, 1};
    int flag = false;

    for (int i = 0; i < kernel->sent; i++)
        if (i % 2 == 0 || i % THREADS == (int)thread)
            CHECK(!ms_prequest_ready(kernel->send,
                                     i % 2 ? (struct ms_tile){0, 1} : ms_whole_block(), i));
    while (!flag)
        CHECK(!ms_prequest_arrived(kernel->receive, tile, 0, MS_BY_PROGRAM, &flag));
    check_bytes(0, kernel->bytes / kernel->received, repeat);
}

static void *run_thread(void *arg)
{
    struct kernel *kernel = arg;
    char *data = twin_of((uintptr_t)out);

    thread = kernel->threads++;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        for (int i = (int)thread; i < kernel->bytes; i += THREADS)
            data[i] = (char)(i / 3 + repeat);
        CHECK(!ms_prequest_start(kernel->receive) && !ms_prequest_start(kernel->send));
        if (kernel->sent)
            do_partitions(kernel, repeat);
        CHECK(!ms_prequest_wait(kernel->send) && !ms_prequest_wait(kernel->receive));
        check_bytes(0, kernel->bytes, repeat);
    }
    return NULL;
}

static void try(int bytes, int sent, int received)
{
    struct batch batch = {.count = 2};
    pthread_t threads[THREADS];

    test_case("%d bytes, in %d and %d partitions", bytes, sent, received);
    if (!sent) {
        OK(MPI_Send_init(out, bytes, MPI_BYTE, test_peer, 0, q->comm, batch.requests));
        OK(MPI_Recv_init(in, bytes, MPI_BYTE, test_peer, 0, q->comm, &batch.requests[1]));
    } else {
#ifdef MS_HAVE_PARTITIONED
        OK(MPI_Psend_init(out, sent, bytes / sent, MPI_BYTE, test_peer, 0, q->comm, MPI_INFO_NULL,
                          batch.requests));
        OK(MPI_Precv_init(in, received, bytes / received, MPI_BYTE, test_peer, 0, q->comm,
                          MPI_INFO_NULL, &batch.requests[1]));
#else
        return;
#endif
    }
    match(&batch, true);

    struct kernel kernel = {twin_of((uintptr_t)batch.handles[0]),
                            twin_of((uintptr_t)batch.handles[1]),
                            bytes,
                            sent,
                            received,
                            0};
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, run_thread, &kernel));
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_join(threads[i], NULL));
    free_batch(&batch);
}

/* They are one mapping. */
static void find_device_addresses(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4096], *dash;

    while (guarded[1] <= (uintptr_t)out) {
        CHECK(maps && fgets(line, sizeof line, maps));
        guarded[0] = strtoul(line, &dash, 16);
        guarded[1] = strtoul(dash + 1, NULL, 16);
    }
    fclose(maps);
}

int main(void)
{
    rounds_init();
    out = test_alloc(TEST_DEVICE, LONGEST);
    in = test_alloc(TEST_DEVICE, LONGEST);
    find_device_addresses();
    CHECK(!pthread_barrier_init(&barrier, NULL, THREADS));
    try(0, 0, 0);
    try(1001, 0, 0);
    try(LONGEST, 0, 0);
    try(42 * 101, 7, 2);
    try(42 * 101, 3, 14);
    rounds_finish();
    return 0;
}
