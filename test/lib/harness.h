/* What every test uses: start-up, checks, streams, memory and work in stream order.
 *
 * TEST_BACKEND=cpu|cuda chooses what a stream and device memory are. A check that fails prints the
 * rank, the place and the running case, and ends the process. So does any MPI error that a test
 * has not asked to be returned. */
#ifndef TEST_HARNESS_H
#define TEST_HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <mpi.h>
#include <mpistream.h>

#include "config.h"

/* GCC takes MPICH's MPI_STATUSES_IGNORE for an array that is too small. */
#if defined(MPICH_VERSION) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define KIB 1024L
#define MIB (1024L * 1024)

/* ---- The process ---- */

extern int test_rank, test_size;
extern int test_peer; /* the other rank of two */
extern bool test_on_cuda;

/* MPI_Init, then test_start(). */
void test_init(void);
/* Sets the harness up, for a test that has initialized MPI itself. */
void test_start(void);
/* MPI_Finalize. Returns the exit status of a test that passed. */
int test_finish(void);
/* Finalizes and exits with 77. Every rank must call it. */
_Noreturn void test_skip(const char *why);
/* Names what runs from here on, for the report of a failure or a hang. */
void test_case(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Argument `index` of the command line as a number, if it is there. */
int test_argument(int argc, char **argv, int index, int fallback);

/* The MPI's own function for a call that the library wraps, whose PMPI_ name leads to the library.
 */
#define BARE(name) (__extension__(__typeof__(&PMPI_##name)) mpistream_bare("MPI_" #name))
void *mpistream_bare(const char *name);
/* A barrier of the bare MPI, which no stream takes part in. */
void test_barrier(void);
/* Completes a request of the bare MPI, and leaves the core to other ranks meanwhile. */
void test_await_bare(MPI_Request *request);
/* Whether the claim holds on every rank. It too uses the bare MPI. */
bool test_all_agree(bool claim);
/* Sleeps long enough for other ranks and streams to get as far as they can. */
void test_linger(void);
/* Makes errors return, on `comm` and from calls that have no communicator. */
void test_return_errors(MPI_Comm comm);

/* The first state of a random sequence. TEST_SEED changes all of them. */
uint64_t test_seed(int sequence);
/* The next number of the sequence, below `limit`. */
int test_random(uint64_t *state, int limit);
void test_random_bytes(uint64_t *state, void *host, size_t bytes);

/* ---- Checks on the host ---- */

#define HERE __FILE__, __LINE__
#define CHECK(claim) ((claim) ? (void)0 : test_fail(HERE, "%s is false", #claim))
#define CHECK_EQ(got, want) test_check_equal(HERE, #got, (long long)(got), (long long)(want))
#define CHECK_CLASS(err, class) test_check_class(HERE, err, class)
#define OK(call) CHECK_CLASS(call, MPI_SUCCESS)
#define CHECK_STATUS(status, source, tag, bytes) test_check_status(HERE, status, source, tag, bytes)

_Noreturn void test_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void test_check_equal(const char *file, int line, const char *what, long long got, long long want);
void test_check_class(const char *file, int line, int err, int class);
void test_check_status(const char *file, int line, const MPI_Status *status, int source, int tag,
                       int bytes);

/* ---- Memory ---- */

/* The cpu back end tells only the first three apart, so loops stop at test_kinds. */
enum test_kind {
    TEST_DEVICE,
    TEST_POOL,
    TEST_PAGEABLE,
    TEST_PINNED,
    TEST_VMM,
    TEST_MANAGED
};
enum {
    TEST_MAX_KINDS = TEST_MANAGED + 1
};

extern int test_kinds;
extern const char *const test_kind_names[TEST_MAX_KINDS];

char *test_alloc(enum test_kind kind, size_t bytes);
/* Like cudaFree, this may wait for every stream. */
void test_free(void *buffer);
/* A plain cudaMemcpy and cudaMemset, which may return before the GPU has done them. The cpu back
 * end does them at once. Any thread may call these. */
void test_memcpy(void *to, const void *from, size_t bytes);
void test_memset(void *buffer, int value, size_t bytes);
/* Resident host memory of this process, and used memory of the whole device, in bytes. On the cpu
 * back end the two are the same. */
long test_host_memory(void);
long test_device_memory(void);
/* On the cpu back end: the device memory that this process has allocated or mapped, in bytes; and
 * the number of those allocations that have about this size. */
long test_guarded_memory(void);
long test_guarded_mappings(long bytes);

/* VMM memory that can be exported, unlike TEST_VMM; on the cpu back end it needs the recorder. A
 * reservation stays until the end. Each call of test_vmm_map() maps one piece: a new one, or the
 * one that is at `same_as`. */
char *test_vmm_reserve(size_t bytes);
void test_vmm_map(char *at, size_t bytes, const char *same_as);
void test_vmm_unmap(char *at, size_t bytes);
/* The bytes of peers' pieces that this process has mapped, plus the handles that the library holds
 * of its own. Always 0 on a GPU. */
long test_vmm_imported(void);

/* Message lengths on both sides of the limit up to which a message travels inline. */
enum {
    TEST_SMALL = 1000,
    TEST_INLINE = 16384,
    TEST_LARGE = 200004
};
/* TEST_SMALL and TEST_LARGE. */
extern const int test_lengths[2];

/* ---- Streams ---- */

/* CUDA's special handles, for tests that are also built without CUDA. */
#define TEST_CUDA_LEGACY ((void *)1)
#define TEST_CUDA_PER_THREAD ((void *)2)

/* A stream that test work can be put on. One thread uses it at a time. */
struct test_queue {
    MPIX_Stream stream;
    MPI_Comm comm;
    void *native; /* the cudaStream_t */
    bool plain;   /* comm knows nothing of the stream, so all work is waited for at once */
    bool adopted; /* the stream is somebody else's */
    char *arena;  /* host copies that enqueued work refers to, until the next test_sync() */
    size_t arena_bytes, arena_used;
};

/* A new stream, with a stream communicator over `parent` unless that is MPI_COMM_NULL. */
struct test_queue *test_queue_create(MPI_Comm parent);
/* A new stream, with a plain duplicate of MPI_COMM_WORLD. */
struct test_queue *test_queue_create_plain(void);
/* A queue without a communicator for a stream that exists. */
struct test_queue *test_queue_adopt(void *native, MPIX_Stream stream);
/* Synchronizes, then frees whichever of the queue's handles are not null. */
void test_queue_destroy(struct test_queue *q);
/* An MPIX_Stream of the back end's type; only cuda looks at `native`. */
MPIX_Stream test_stream_create(void *native);
/* Runs `cases` with a stream communicator, then with a plain one. */
void test_on_both_comms(void (*cases)(struct test_queue *q));

/* Whether the ranks share a GPU without MPS. */
bool test_is_time_sliced(const struct test_queue *q);

/* Waits for the stream, and reports what the checks on any stream have found. */
void test_sync(struct test_queue *q);
/* Later work on `waiter` waits for earlier work on `signaller`: an event. */
void test_depend(struct test_queue *waiter, struct test_queue *signaller);

/* ---- Work in stream order ---- */

/* Keeps the stream busy, so that whatever does not wait for it comes too early. */
void test_slow(struct test_queue *q);
/* Stops the stream until test_release(). */
void test_hold(struct test_queue *q);
void test_release(void);
/* Launches a kernel that has never run in this process. Works four times. */
void test_launch_new_kernel(struct test_queue *q);
/* Changes the pattern of every seed, so that replayed work sees new data. */
void test_advance(struct test_queue *q);

/* Writes the pattern of `seed`, which starts at `buffer`. */
void test_fill(struct test_queue *q, void *buffer, size_t bytes, int seed);
/* test_slow(), then test_fill(). */
void test_produce(struct test_queue *q, void *buffer, size_t bytes, int seed);
/* Writes ints that are `weight` times those of `seed`, so that weights add up under MPI_SUM. */
void test_fill_ints(struct test_queue *q, void *buffer, size_t count, int seed, int weight);
/* Writes what `host` holds now. */
void test_upload(struct test_queue *q, void *buffer, const void *host, size_t bytes);
/* A host copy, to be read between the next test_sync() and further work on the queue. */
const void *test_download(struct test_queue *q, const void *buffer, size_t bytes);

/* The checks that go with the writes above. They report at the next test_sync(). */
#define EXPECT(q, buffer, bytes, seed) test_expect(HERE, q, buffer, 0, bytes, seed)
#define EXPECT_RANGE(q, buffer, from, to, seed) test_expect(HERE, q, buffer, from, to, seed)
#define EXPECT_INTS(q, buffer, count, seed, weight)                                                \
    test_expect_ints(HERE, q, buffer, count, seed, weight)
#define EXPECT_SAME(q, buffer, host, bytes) test_expect_same(HERE, q, buffer, host, bytes)

void test_expect(const char *file, int line, struct test_queue *q, const void *buffer, size_t from,
                 size_t to, int seed);
void test_expect_ints(const char *file, int line, struct test_queue *q, const void *buffer,
                      size_t count, int seed, int weight);
void test_expect_same(const char *file, int line, struct test_queue *q, const void *buffer,
                      const void *host, size_t bytes);

/* ---- Graphs ---- */

/* A cudaGraph_t and a cudaGraphExec_t. On the cpu back end they need test/graphs/recorder.h. */
struct test_graph;
struct test_exec;

enum test_capture_mode {
    TEST_CAPTURE_GLOBAL,
    TEST_CAPTURE_THREAD_LOCAL,
    TEST_CAPTURE_RELAXED
};

void test_capture_begin(struct test_queue *q);
void test_capture_begin_in(struct test_queue *q, enum test_capture_mode mode);
struct test_graph *test_capture_end(struct test_queue *q);
/* Ends a capture that a refused call is free to have spoilt. */
void test_capture_abandon(struct test_queue *q);
void test_graph_destroy(struct test_graph *graph);

/* These three destroy the graph, so that what it held has to live on with the result alone. The
 * first gives a graph that has it as a child node. */
struct test_graph *test_graph_nest(struct test_graph *child);
struct test_exec *test_instantiate(struct test_graph *graph);
void test_exec_update(struct test_exec *exec, struct test_graph *graph);

void test_replay(struct test_queue *q, struct test_exec *exec, int launches);
void test_exec_destroy(struct test_exec *exec);

/* ---- Whole steps ---- */

/* Two buffers for a step, and how much of them it uses. */
struct test_pair {
    char *out, *in;
    int bytes;
};

enum test_form {
    TEST_ENQUEUED,
    TEST_LEGACY
};
extern const char *const test_form_names[2];

struct test_pair test_pair_alloc(enum test_kind kind, int bytes);
void test_pair_free(struct test_pair pair);

/* Each step fills `out`, communicates on the intracommunicator `comm` and checks `in`, all in the
 * order of `q`. The exchange goes round the ring of ranks with `seed` as its tag. */
void test_exchange(struct test_queue *q, MPI_Comm comm, enum test_form form, struct test_pair pair,
                   int seed);
void test_allreduce(struct test_queue *q, MPI_Comm comm, enum test_form form, struct test_pair pair,
                    int seed);

/* A blocking send and receive of bytes with test_peer, on the queue's communicator. */
int test_send(struct test_queue *q, enum test_form form, const void *buffer, int bytes, int tag);
int test_recv(struct test_queue *q, enum test_form form, void *buffer, int bytes, int tag,
              MPI_Status *status);

#endif
