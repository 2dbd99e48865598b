/* A fallback that has cost much gets one warning with its remedy. A little of it gets none, and nor
 * does a healthy run, a setting that the user chose, or a failure that passes. 2 ranks. */
#include <stdlib.h>
#include <string.h>

#include "../lib/summary.h"

enum {
    BYTES = 4 * MIB,
    COSTLY_STEPS = 8,
    PATIENCE_S = 15
};

static MPI_Comm comm;
static char *out, *in, *pooled;

static void exchange_from(const char *buffer, int bytes)
{
    OK(MPI_Sendrecv(buffer, bytes, MPI_BYTE, test_peer, 0, in, bytes, MPI_BYTE, test_peer, 0, comm,
                    MPI_STATUS_IGNORE));
}

static void exchange(int bytes)
{
    exchange_from(out, bytes);
}

static void exchange_pooled(int bytes)
{
    exchange_from(pooled, bytes);
}

static void do_all_well(int bytes)
{
    exchange(bytes);
    exchange_pooled(bytes);
    OK(MPI_Allreduce(out, in, bytes, MPI_BYTE, MPI_BOR, comm));
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI_User_function has these
static void keep_first(void *first, void *second, int *count, MPI_Datatype *type)
{
    (void)type;
    memcpy(second, first, (size_t)*count);
}

static void reduce(int bytes)
{
    MPI_Op op;

    MPI_Op_create(keep_first, false, &op);
    OK(comm == MPI_COMM_SELF ? MPI_Reduce_local(out, in, bytes, MPI_BYTE, op)
                             : MPI_Allreduce(out, in, bytes, MPI_BYTE, op, comm));
    MPI_Op_free(&op);
}

static void reduce_often(int bytes)
{
    for (int i = 0; i < COSTLY_STEPS; i++)
        OK(MPI_Allreduce(out, in, bytes, MPI_BYTE, MPI_BOR, comm));
}

static void fence(int bytes)
{
    MPI_Win win;

    OK(MPI_Win_create(in, bytes, 1, MPI_INFO_NULL, comm, &win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Win_free(&win));
}

enum kind {
    PLAIN,
    STREAM,
    SELF
};

static const struct scene {
    const char *name;
    void (*step)(int bytes);
    const char *remedy; /* NULL for no warning */
    char *settings[2];
    enum kind kind;
    bool may_pass; /* then it has to last */
} scenes[] = {
    {"healthy", do_all_well, NULL, {0}, PLAIN, false},
    {"op", reduce, "use a predefined one", {0}, PLAIN, false},
    {"stream_op", reduce, "use a predefined one", {0}, STREAM, false},
    {"local_op", reduce, "use a predefined one", {0}, SELF, false},
    {"mirror", fence, "mpistream_direct=true", {"MPISTREAM_BYPASS=0"}, PLAIN, false},
    {"peers", exchange, "turn PCIe ACS off", {"TEST_GPUS=ax"}, PLAIN, false},
    {"stream_peers", exchange, "turn PCIe ACS off", {"TEST_GPUS=ax"}, STREAM, false},
    {"chosen", do_all_well, NULL, {"TEST_GPUS=ab", "MPISTREAM_PEER_ACCESS=0"}, PLAIN, false},
    {"busy", do_all_well, NULL, {"TEST_BUS=oo"}, PLAIN, false},
    {"ipc", exchange, "IPC and PID namespaces", {"TEST_BUS=rr"}, PLAIN, true},
    {"kernels", exchange, "leave 12 MiB", {"TEST_FULL=kk"}, PLAIN, true},
    {"never_idle", exchange, "only on an idle GPU", {"TEST_FULL=bb"}, PLAIN, true},
    {"device", exchange_pooled, "leave 128 MiB", {"TEST_FULL=dd"}, PLAIN, true},
    {"pinned", exchange, "pin less", {"TEST_FULL=pp", "MPISTREAM_BYPASS=0"}, PLAIN, true},
    {"nodes", reduce_often, "mpistream-run --direct", {"MPISTREAM_PRETEND_NODES=0,1"}, PLAIN, true},
};

static bool is_warned(const struct scene *scene)
{
    return scene->remedy && (scene->step != reduce_often || test_rank == 0);
}

static int count_lines(void)
{
    return log_count("mpistream:");
}

static void repeat(const struct scene *scene, int bytes)
{
    for (int i = 0; i < COSTLY_STEPS; i++) {
        scene->step(bytes);
        test_barrier();
    }
}

static void repeat_until_warned(const struct scene *scene)
{
    double deadline = MPI_Wtime() + PATIENCE_S;

    for (int is_over = false; !is_over; test_linger()) {
        scene->step(BYTES);
        is_over = count_lines() || !is_warned(scene) || MPI_Wtime() > deadline;
        BARE(Allreduce)(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    }
}

int main(void)
{
    const char *name = getenv("TEST_CASE");
    const struct scene *scene = scenes;

    while (name && strcmp(scene->name, name) != 0)
        CHECK(++scene < scenes + COUNT_OF(scenes));
    for (int i = 0; i < COUNT_OF(scene->settings) && scene->settings[i]; i++)
        putenv(scene->settings[i]);
    setenv("MPISTREAM_NATIVE", "off", 1);
    summary_init(MPI_THREAD_MULTIPLE);

    struct test_queue *q = scene->kind == STREAM ? test_queue_create(MPI_COMM_WORLD) : NULL;
    comm = q ? q->comm : scene->kind == SELF ? MPI_COMM_SELF : MPI_COMM_WORLD;
    out = test_alloc(TEST_DEVICE, BYTES);
    in = test_alloc(TEST_DEVICE, BYTES);
    pooled = test_alloc(TEST_POOL, BYTES);

    log_begin();
    repeat(scene, TEST_SMALL);
    if (scene->may_pass)
        scene->step(BYTES);
    int early_lines = count_lines();
    if (scene->may_pass)
        repeat_until_warned(scene);
    repeat(scene, BYTES);
    log_end();

    CHECK_EQ(early_lines, 0);
    CHECK_EQ(count_lines(), is_warned(scene));
    CHECK(!is_warned(scene) || log_count(scene->remedy) == 1);
    if (q)
        test_queue_destroy(q);
    summary_finish();
    return 0;
}
