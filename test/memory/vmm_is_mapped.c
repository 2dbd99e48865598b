/* Peers map VMM memory piece by piece, and see the pieces that are there at each use. Each case has
 * a call to itself, so that the summary shows its way. 2 ranks. The argument is 1 for a plain
 * communicator, and 2 where MPISTREAM_MAP_LIMIT is LIMIT units. */
#include <dirent.h>
#include <dlfcn.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../graphs/recorder.h"
#include "../lib/summary.h"

enum mode {
    STREAM,
    PLAIN,
    LIMITED
};

enum {
    LIMIT = 8,
    MANY = 100,
    RACES = 60,   /* between a peer that maps a piece for later, and its unmapping */
    REMAP_AT = 6, /* of a graph's launches */
    SPARE_FILES = 20,
    ODD = 4100 /* into a piece */
};

static struct test_queue *q;
static int unit, seed;

/* Its pieces have 1, 3, 2 and 1 units. The buffers begin in the first and end in the last. */
static char *make_segment(void)
{
    static const long units[] = {1, 3, 2, 1};
    char *segment = test_vmm_reserve(64L * unit), *at = segment;

    for (int i = 0; i < 4; at += units[i++] * unit)
        test_vmm_map(at, (size_t)units[i] * unit, NULL);
    return segment + ODD;
}

static struct test_pair make_pair(void)
{
    return (struct test_pair){make_segment(), make_segment(), 6 * unit};
}

static void unmap_pair(struct test_pair pair)
{
    test_sync(q);
    test_vmm_unmap(pair.out - ODD, 7L * unit);
    test_vmm_unmap(pair.in - ODD, 7L * unit);
}

/* The first and the last piece stay. Those between become two others, or one. */
static void remap_middle(struct test_pair pair, int round)
{
    char *middles[] = {pair.out - ODD + unit, pair.in - ODD + unit};
    long first = round % 2 ? 5 : 2;

    test_sync(q);
    for (int i = 0; i < 2; i++) {
        test_vmm_unmap(middles[i], 5L * unit);
        test_vmm_map(middles[i], (size_t)first * unit, NULL);
        if (first < 5)
            test_vmm_map(middles[i] + first * unit, (size_t)(5 - first) * unit, NULL);
    }
}

static void fill(struct test_pair pair)
{
    test_fill(q, pair.out, pair.bytes, (seed += 2) + test_rank);
}

static void check(struct test_pair pair)
{
    EXPECT(q, pair.in, pair.bytes, seed + test_peer);
    test_sync(q);
}

/* Often enough for the kernel route to take over. */
static void steps_follow_remaps(enum test_form form)
{
    struct test_pair pair = make_pair();

    for (int round = 0; round < 3; round++) {
        test_case("%s steps, round %d", test_form_names[form], round);
        for (int step = 0; step < 4; step++) {
            test_exchange(q, q->comm, form, pair, ++seed);
            test_allreduce(q, q->comm, form, pair, ++seed);
            test_sync(q);
        }
        remap_middle(pair, round);
    }
    unmap_pair(pair);
}

static void starts_follow_remaps(void)
{
    struct test_pair pair = make_pair();
    MPI_Request requests[2];

    OK(MPI_Recv_init(pair.in, pair.bytes, MPI_BYTE, test_peer, 0, q->comm, &requests[0]));
    OK(MPI_Send_init(pair.out, pair.bytes, MPI_BYTE, test_peer, 0, q->comm, &requests[1]));
    for (int round = 0; round < (test_on_cuda ? RACES : 3); round++) {
        test_case("persistent requests, round %d", round);
        fill(pair);
        OK(MPI_Startall(2, requests));
        OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
        check(pair);
        remap_middle(pair, round);
    }
    OK(MPI_Request_free(&requests[0]));
    OK(MPI_Request_free(&requests[1]));
    unmap_pair(pair);
}

/* The library has to have seen the new pieces, which it looks for every 0.1 s. It stages those. */
static void graph_follows_remap(bool broadcasts)
{
    struct test_pair pair = make_pair();

    for (int warm = 0; broadcasts && warm < 4;
         warm++) { /* so the capture knows the peer's address */
        OK(MPIX_Bcast_enqueue(pair.out, pair.bytes, MPI_BYTE, warm % 2, q->comm));
        test_sync(q);
    }
    test_capture_begin(q);
    for (int root = 0; broadcasts && root < test_size; root++)
        OK(MPIX_Bcast_enqueue(root == test_rank ? pair.out : pair.in, pair.bytes, MPI_BYTE, root,
                              q->comm));
    if (!broadcasts)
        OK(MPIX_Sendrecv_enqueue(pair.out, pair.bytes, MPI_BYTE, test_peer, 0, pair.in, pair.bytes,
                                 MPI_BYTE, test_peer, 0, q->comm, MPI_STATUS_IGNORE));
    struct test_exec *exec = test_instantiate(test_capture_end(q));
    for (int launch = 0; launch < REMAP_AT + 2; launch++) {
        test_case("a graph, launch %d", launch);
        if (launch == REMAP_AT) {
            remap_middle(pair, 0);
            usleep(600000);
        }
        fill(pair);
        test_replay(q, exec, 1);
        check(pair);
    }
    test_exec_destroy(exec);
    unmap_pair(pair);
}

static void window_is_mapped(void)
{
    struct test_pair pair = make_pair();
    MPI_Win win;

    test_case("a window");
    fill(pair);
    OK(MPI_Win_create(pair.in, pair.bytes, 1, MPI_INFO_NULL, q->comm, &win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Put(pair.out, pair.bytes, MPI_BYTE, test_peer, 0, pair.bytes, MPI_BYTE, win));
    OK(MPI_Win_fence(0, win));
    check(pair);
    OK(MPI_Win_free(&win));
    unmap_pair(pair);
}

/* The pieces are exported and mapped while both programs are held up in CUDA. */
static void owner_may_be_anywhere(bool frees)
{
    char *other = test_alloc(TEST_DEVICE, 4 * MIB);
    struct test_pair pair = make_pair();

    test_case("the owner %s", frees ? "frees memory" : "loads a kernel");
    test_slow(q);
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, ++seed);
    if (!frees)
        test_launch_new_kernel(q);
    test_free(other);
    unmap_pair(pair);
}

typedef int send_fn(const void *, int, MPI_Datatype, int, int, MPI_Comm);

/* From rank 0 to rank 1. */
static void pass(send_fn *send, char *buffer, int bytes)
{
    seed++;
    if (test_rank == 0) {
        test_fill(q, buffer, bytes, seed);
        OK(send(buffer, bytes, MPI_BYTE, 1, 0, q->comm));
    } else {
        OK(MPI_Recv(buffer, bytes, MPI_BYTE, 0, 0, q->comm, MPI_STATUS_IGNORE));
        EXPECT(q, buffer, bytes, seed);
    }
    test_sync(q);
}

static char *map_units(int count, int reserved)
{
    char *segment = test_vmm_reserve((size_t)reserved * unit);

    for (long i = 0; i < count; i++)
        test_vmm_map(segment + i * unit, unit, NULL);
    return segment;
}

static void piece_may_be_mapped_twice(void)
{
    char *segment = map_units(1, 2);

    test_case("a ring buffer, of one piece that is mapped twice");
    test_vmm_map(segment + unit, unit, segment);
    pass(MPI_Ssend, segment + unit / 2, unit);
    test_vmm_unmap(segment, 2L * unit);
}

typedef int isend_fn(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

/* Two blocks, in the first piece and in the last. */
static void gaps_may_span_pieces(isend_fn *isend, bool has_hole)
{
    struct test_pair pair = make_pair();
    int block = unit / 2;
    MPI_Datatype ends;
    MPI_Request request;

    test_case("a datatype whose gap is %s", has_hole ? "not mapped" : "mapped");
    if (has_hole)
        test_vmm_unmap(pair.out - ODD + unit, 3L * unit);
    OK(MPI_Type_vector(2, block, pair.bytes, MPI_BYTE, &ends));
    OK(MPI_Type_commit(&ends));
    test_fill(q, pair.out, block, test_rank);
    test_fill(q, pair.out + pair.bytes, block, 2 + test_rank);
    OK(isend(pair.out, 1, ends, test_peer, 0, q->comm, &request));
    OK(MPI_Recv(pair.in, 2 * block, MPI_BYTE, test_peer, 0, q->comm, MPI_STATUS_IGNORE));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT(q, pair.in, block, test_peer);
    EXPECT(q, pair.in + block, block, 2 + test_peer);
    OK(MPI_Type_free(&ends));
    if (has_hole)
        test_vmm_map(pair.out - ODD + unit, 3L * unit, NULL);
    unmap_pair(pair);
}

static int count_files(void)
{
    DIR *files = opendir("/proc/self/fd");
    int count = 0;

    CHECK(files);
    while (readdir(files))
        count++;
    closedir(files);
    return count;
}

/* Gives the old limit. */
static rlim_t limit_files(rlim_t count)
{
    struct rlimit limit;

    CHECK(!getrlimit(RLIMIT_NOFILE, &limit));
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){count, limit.rlim_max}));
    return limit.rlim_cur;
}

static void pieces_hold_no_descriptors(void)
{
    char *segment = map_units(MANY, MANY);
    int before = count_files();
    rlim_t limit = limit_files(before + SPARE_FILES);

    test_case("more pieces than descriptors");
    pass(MPI_Ssend, segment, MANY * unit);
    test_barrier();
    for (double began = MPI_Wtime(); count_files() > before; test_linger())
        CHECK(MPI_Wtime() - began < 10);
    limit_files(limit);
    test_vmm_unmap(segment, (size_t)MANY * unit);
}

/* A failure is heard of at the next use, and the buffer is then withheld for a while. */
static void recover(char *segment)
{
    test_barrier();
    pass(MPI_Send, segment, 2 * unit);
    usleep(100000);
    pass(MPI_Ssend, segment, 2 * unit);
    test_vmm_unmap(segment, 2L * unit);
}

static void lack_of_descriptors_passes(int starved)
{
    char *segment = map_units(2, 2);

    test_case("rank %d is out of descriptors", starved);
    rlim_t limit = test_rank == starved ? limit_files(3) : 0;
    test_barrier();
    pass(MPI_Send, segment, 2 * unit);
    test_barrier();
    if (limit)
        limit_files(limit);
    recover(segment);
}

static void refusal_passes(void)
{
    const struct test_recorder *recorder = dlsym(RTLD_DEFAULT, "test_recorder");
    char *segment = map_units(2, 2);

    test_case("the second piece is refused once");
    recorder->refuse_piece(2);
    pass(MPI_Send, segment, 2 * unit);
    recorder->refuse_piece(0);
    recover(segment);
}

/* Also while something is enqueued, which keeps other mappings open. */
static void unmapped_pieces_are_given_back(bool is_busy)
{
    test_case("the end");
    if (is_busy) {
        test_hold(q);
        OK(MPIX_Barrier_enqueue(q->comm));
    }
    for (double began = MPI_Wtime(); test_vmm_imported(); test_linger())
        CHECK(MPI_Wtime() - began < 4); /* any idle mapping is closed after 5 s */
    if (is_busy)
        test_release();
    test_sync(q);
    test_barrier();
}

static void limit_counts_pieces_once(void)
{
    char *segment = map_units(LIMIT + 1, 1000);

    for (int count = 1; count <= 3; count++)
        for (int first = 0; first + count <= LIMIT; first++) {
            test_case("%d pieces from number %d", count, first);
            pass(MPI_Ssend, segment + (long)first * unit + ODD, count * unit - ODD);
        }
    test_case("more pieces than the limit");
    pass(MPI_Send, segment, (LIMIT + 1) * unit);
    test_vmm_unmap(segment, (LIMIT + 1L) * unit);
}

/* On the bypass, a sender whose receiver is late may spill, or push into the receive buffer. */
static void check_not_relayed(const char *call)
{
    test_case("the summary of %s", call);
    CHECK(summary_bypassed(call) >= unit);
    CHECK_EQ(summary_relayed(call), 0);
    CHECK_EQ(summary_count(call, SUMMARY_THROUGH_MPI) + summary_staged(call), 0);
}

static void check_mapped(const char *call)
{
    check_not_relayed(call);
    CHECK(summary_count(call, SUMMARY_SHARED) < unit / 2); /* a reduction's votes */
}

/* A graph's launches after the remap go through the host, and no others. */
static void check_mapped_until_remap(const char *call)
{
    long message = 6L * unit;

    test_case("the summary of %s", call);
    CHECK_EQ(summary_count(call, SUMMARY_MAPPED), REMAP_AT * message);
    CHECK_EQ(summary_relayed(call), 0);
    CHECK_EQ(summary_count(call, SUMMARY_THROUGH_MPI) + summary_staged(call), 2 * message);
    CHECK(summary_count(call, SUMMARY_SHARED) < unit / 2);
}

static void check_summary(enum mode mode)
{
    if (test_rank == 0 && mode != PLAIN)
        check_mapped("MPI_Ssend");
    if (mode == LIMITED) {
        CHECK_EQ(summary_relayed("MPI_Send"), test_rank ? 0 : (LIMIT + 1L) * unit);
        return;
    }
    (mode == PLAIN ? check_not_relayed : check_mapped)("MPI_Sendrecv");
    (mode == PLAIN ? check_not_relayed : check_mapped)("MPI_Send_init");
    CHECK(summary_count("MPI_Sendrecv", SUMMARY_MAPPED) > 0);
    check_mapped("MPI_Allreduce");
    if (mode == PLAIN)
        return;
    CHECK_EQ(summary_relayed("MPI_Issend"), unit);
    check_mapped("MPI_Isend");
    check_mapped("MPI_Put");
    check_mapped("MPIX_Isend_enqueue");
    check_mapped("MPIX_Allreduce_enqueue");
    check_mapped_until_remap("MPIX_Sendrecv_enqueue");
    if (test_on_cuda) /* where the kernel route needs MPS */
        return;
    CHECK(summary_count("MPIX_Sendrecv_enqueue", SUMMARY_BY_KERNELS) > 0);
    CHECK(summary_count("MPIX_Allreduce_enqueue", SUMMARY_BY_KERNELS) > 0);
    CHECK(test_rank || summary_relayed("MPI_Send") > 0); /* of the failures */
}

static void run_on_stream(void)
{
    piece_may_be_mapped_twice();
    pieces_hold_no_descriptors();
    steps_follow_remaps(TEST_ENQUEUED);
    graph_follows_remap(false);
    graph_follows_remap(true);
    window_is_mapped();
    owner_may_be_anywhere(true);
    owner_may_be_anywhere(false);
    gaps_may_span_pieces(MPI_Isend, false);
    gaps_may_span_pieces(MPI_Issend, true);
    if (test_on_cuda)
        return;
    lack_of_descriptors_passes(0);
    lack_of_descriptors_passes(1);
    refusal_passes();
}

int main(int argc, char **argv)
{
    enum mode mode = (enum mode)test_argument(argc, argv, 1, STREAM);

    summary_init(MPI_THREAD_MULTIPLE);
    unit = test_on_cuda ? 2 * MIB : 128 * KIB;
    q = mode == PLAIN ? test_queue_create_plain() : test_queue_create(MPI_COMM_WORLD);
    if (mode == LIMITED) {
        limit_counts_pieces_once();
    } else {
        steps_follow_remaps(TEST_LEGACY);
        starts_follow_remaps();
    }
    if (mode == STREAM)
        run_on_stream();
    unmapped_pieces_are_given_back(mode == STREAM);
    test_queue_destroy(q);
    summary_finish();
    check_summary(mode);
    return 0;
}
