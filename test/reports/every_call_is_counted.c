/* Each kind of call on device memory has its row in the summary, with its bytes by the way that
 * they went. TEST_CASE names the setting, and rank 0 checks its column of the table. 2 ranks. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../graphs/aware_mpi.h"
#include "../lib/summary.h"

enum {
    BYTES = 64 << 10,
    INTS = BYTES / sizeof(int),
    SMALL_SHARE = 8 /* of BYTES: such a message needs no handshake */
};

enum setting {
    BYPASS,   /* a plain communicator within a node */
    STAGED,   /* between nodes */
    AWARE,    /* likewise, with a CUDA-aware MPI */
    FULL,     /* a full communicator within a node */
    NETWORK,  /* between nodes */
    ESCORTED, /* within a node, without the kernels */
    SETTINGS
};

static const char *const setting_names[SETTINGS] = {"bypass", "staged",  "aware",
                                                    "full",   "network", "escorted"};

static MPI_Comm comm;
static MPI_Win win = MPI_WIN_NULL;
static MPI_Request requests[2];
static char *out, *in, *exposed, *pooled;

#define MESSAGE(buffer) buffer, BYTES, MPI_BYTE, test_peer, 0, comm
#define BLOCKS out, BYTES, MPI_BYTE, in, BYTES, MPI_BYTE
#define SUM out, in, INTS, MPI_INT, MPI_SUM
#define TARGET test_peer, 0, INTS, MPI_INT

static void wait_for(int count)
{
    OK(MPI_Waitall(count, requests, MPI_STATUSES_IGNORE));
}

static void start_twice(int count)
{
    for (int i = 0; i < 2; i++) {
        OK(MPI_Startall(count, requests));
        wait_for(count);
    }
    while (count--)
        OK(MPI_Request_free(&requests[count]));
}

/* ---- Messages ---- */

static void isend(void)
{
    OK(MPI_Irecv(MESSAGE(in), &requests[0]));
    OK(MPI_Isend(MESSAGE(out), &requests[1]));
    wait_for(2);
}

static void sendrecv(void)
{
    OK(MPI_Sendrecv(out, BYTES, MPI_BYTE, test_peer, 0, MESSAGE(in), MPI_STATUS_IGNORE));
}

static void send_init(void)
{
    OK(MPI_Recv_init(MESSAGE(in), &requests[0]));
    OK(MPI_Send_init(MESSAGE(out), &requests[1]));
    start_twice(2);
}

static void mrecv(void)
{
    MPI_Message message;

    OK(MPI_Issend(MESSAGE(out), requests));
    OK(MPI_Mprobe(test_peer, 0, comm, &message, MPI_STATUS_IGNORE));
    OK(MPI_Mrecv(in, BYTES, MPI_BYTE, &message, MPI_STATUS_IGNORE));
    wait_for(1);
}

static void bsend(void)
{
    static char room[BYTES + MPI_BSEND_OVERHEAD];

    OK(MPI_Buffer_attach(room, sizeof room));
    OK(MPI_Bsend(MESSAGE(out)));
    OK(MPI_Recv(MESSAGE(in), MPI_STATUS_IGNORE));
    OK(MPI_Buffer_detach(&(void *){0}, &(int){0}));
}

static void sendrecv_enqueue(void)
{
    OK(MPIX_Sendrecv_enqueue(out, BYTES, MPI_BYTE, test_peer, 0, MESSAGE(in), MPI_STATUS_IGNORE));
}

#ifdef MS_HAVE_PARTITIONED
static void psend_init(void)
{
    OK(MPI_Precv_init(in, 2, BYTES / 2, MPI_BYTE, test_peer, 0, comm, MPI_INFO_NULL, &requests[0]));
    OK(MPI_Psend_init(out, 2, BYTES / 2, MPI_BYTE, test_peer, 0, comm, MPI_INFO_NULL,
                      &requests[1]));
    OK(MPI_Startall(2, requests));
    OK(MPI_Pready_range(0, 1, requests[1]));
    wait_for(2);
    OK(MPI_Request_free(&requests[0]));
    OK(MPI_Request_free(&requests[1]));
}
#endif

/* ---- Collectives ---- */

static void bcast(void)
{
    OK(MPI_Bcast(out, BYTES, MPI_BYTE, 0, comm));
}

static void alltoall(void)
{
    OK(MPI_Alltoall(BLOCKS, comm));
}

static void neighbor_allgather(void)
{
    MPI_Comm graph;

    OK(MPI_Dist_graph_create_adjacent(comm, 1, &test_peer, &(int){1}, 1, &test_peer, &(int){1},
                                      MPI_INFO_NULL, false, &graph));
    OK(MPI_Neighbor_allgather(BLOCKS, graph));
    OK(MPI_Comm_free(&graph));
}

static void allreduce(void)
{
    OK(MPI_Allreduce(SUM, comm));
}

/* On the bypass, rank 0 has to defer it. */
static void iallreduce(void)
{
    if (test_rank)
        test_barrier();
    OK(MPI_Iallreduce(SUM, comm, requests));
    if (!test_rank)
        test_barrier();
    wait_for(1);
}

static void reduce_from_pool(void)
{
    OK(MPI_Reduce(pooled, in, INTS, MPI_INT, MPI_SUM, 0, comm));
}

static void allreduce_enqueue(void)
{
    OK(MPIX_Allreduce_enqueue(SUM, comm));
}

#ifdef MS_HAVE_PERSISTENT_COLL
static void bcast_init(void)
{
    OK(MPI_Bcast_init(out, BYTES, MPI_BYTE, 0, comm, MPI_INFO_NULL, requests));
    start_twice(1);
}
#endif

/* ---- Local calls and files ---- */

static void pack(void)
{
    static char host[BYTES];

    OK(MPI_Pack(out, INTS, MPI_INT, in, BYTES, &(int){0}, comm));
    OK(MPI_Unpack(host, BYTES, &(int){0}, in, INTS, MPI_INT, comm));
    OK(MPI_Pack_external("external32", out, INTS, MPI_INT, in, BYTES, &(MPI_Aint){0}));
}

static void reduce_local(void)
{
    OK(MPI_Reduce_local(SUM));
}

static void write_and_read(void)
{
    char path[4096];
    MPI_File file;

    snprintf(path, sizeof path, "%s/counted.%d", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp",
             getpid());
    OK(MPI_File_open(MPI_COMM_SELF, path,
                     MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL,
                     &file));
    OK(MPI_File_write(file, out, BYTES, MPI_BYTE, MPI_STATUS_IGNORE));
    OK(MPI_File_read_at_all_begin(file, 0, in, BYTES, MPI_BYTE));
    OK(MPI_File_read_at_all_end(file, in, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&file));
}

/* ---- Windows ---- */

static void win_create(void)
{
    OK(MPI_Win_create(exposed, BYTES, 1, MPI_INFO_NULL, comm, &win));
}

static void put(void)
{
    MPI_Group all, peer;

    MPI_Comm_group(comm, &all);
    MPI_Group_incl(all, 1, &test_peer, &peer);
    OK(MPI_Win_post(peer, 0, win));
    OK(MPI_Win_start(peer, 0, win));
    OK(MPI_Put(out, INTS, MPI_INT, TARGET, win));
    OK(MPI_Win_complete(win));
    OK(MPI_Win_wait(win));
    MPI_Group_free(&peer);
    MPI_Group_free(&all);
}

static void accumulate(void)
{
    OK(MPI_Win_fence(0, win));
    OK(MPI_Accumulate(out, INTS, MPI_INT, TARGET, MPI_SUM, win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Get_accumulate(out, INTS, MPI_INT, in, INTS, MPI_INT, TARGET, MPI_SUM, win));
    OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
}

static void passive_access(void)
{
    static int host[INTS];

    OK(MPI_Win_lock(MPI_LOCK_SHARED, test_peer, 0, win));
    OK(MPI_Rget(in, INTS / SMALL_SHARE, MPI_INT, test_peer, 0, INTS / SMALL_SHARE, MPI_INT, win,
                requests));
    wait_for(1);
    OK(MPI_Raccumulate(host, INTS, MPI_INT, TARGET, MPI_SUM, win, requests));
    wait_for(1);
    OK(MPI_Win_unlock(test_peer, win));
}

/* A cell has pairs of a column's letter and its bytes in units of BYTES, and the other columns are
 * zero. The letters are h for shared memory, m mapped, t through MPI, s staged, r relayed and d on
 * device; and n for h and m together, between which the bypass chooses by who is late. With a, any
 * number may be mapped, since ranks that come first reduce for the others. A call without
 * a cell is not made in that setting, and "-" says that it has no row. A row without a function
 * is made by the one above. */
static const struct row {
    const char *call;
    void (*make)(void);
    const char *cells[SETTINGS];
} rows[] = {
    // clang-format off
    /*                                                 bypass  staged  aware  full    network  escorted */
    {"MPI_Isend",                  isend,              {"n1",   "s1",   "t1",  "m1",   "t1",    "t1"}},
    {"MPI_Irecv",                  NULL,               {"",     "s1",   "",    "",     "",      ""}},
    {"MPI_Sendrecv",               sendrecv,           {"n1",   "s2",   NULL,  "m1",   "t1",    "t1"}},
    {"MPI_Send_init",              send_init,          {"n2",   "s2",   "t2",  "m2",   "t2",    "t2"}},
    {"MPI_Recv_init",              NULL,               {"",     "s2",   "",    "",     "",      ""}},
    {"MPI_Issend",                 mrecv,              {"n1",   "s1",   NULL,  "m1",   "t1",    "t1"}},
    {"MPI_Mrecv",                  NULL,               {"",     "s1",   NULL,  "",     "",      ""}},
    {"MPI_Bsend",                  bsend,              {"s1",   "s1",   NULL,  "t1",   "t1",    "t1"}},
    {"MPI_Recv",                   NULL,               {"s1",   "s1",   NULL,  "",     "",      ""}},
    {"MPIX_Sendrecv_enqueue",      sendrecv_enqueue,   {NULL,   NULL,   NULL,  "m1",   "t1",    "t1"}},
#ifdef MS_HAVE_PARTITIONED
    {"MPI_Psend_init",             psend_init,         {"s1",   "s1",   NULL,  "s1",   "s1",    "s1"}},
    {"MPI_Precv_init",             NULL,               {"s1",   "s1",   NULL,  "s1",   "s1",    "s1"}},
#endif
    {"MPI_Bcast",                  bcast,              {"m1",   "s1",   NULL,  "m1",   "t1",    "t1"}},
    {"MPI_Alltoall",               alltoall,           {"m2",   "s4",   NULL,  "m2",   "m1t1",  "t2"}},
    {"MPI_Neighbor_allgather",     neighbor_allgather, {"m1",   "s2",   NULL,  "m1",   "t1",    "t1"}},
    {"MPI_Allreduce",              allreduce,          {"m1",   "s2",   NULL,  "m1",   "t1",    "t1"}},
    {"MPI_Iallreduce",             iallreduce,         {"a",    "s2",   NULL,  "a",    "t1",    "t1"}},
    {"MPI_Reduce",                 reduce_from_pool,   {"m.5r.5", "s2", NULL,  "m.5r.5", "t0", "t.5"}},
    {"MPIX_Allreduce_enqueue",     allreduce_enqueue,  {NULL,   NULL,   NULL,  "m1",   "t1",    "t1"}},
#ifdef MS_HAVE_PERSISTENT_COLL
    {"MPI_Bcast_init",             bcast_init,         {"m2",   "s2",   NULL,  "m2",   "t2",    "t2"}},
#endif
    {"MPI_Pack",                   pack,               {"d1",   "d1",   "d1",  "d1",   "d1",    "d1"}},
    {"MPI_Unpack",                 NULL,               {"s1",   "s1",   "s1",  "s1",   "s1",    "s1"}},
    {"MPI_Pack_external",          NULL,               {"s2",   "s2",   "s2",  "s2",   "s2",    "s2"}},
    {"MPI_Reduce_local",           reduce_local,       {"d1",   "d1",   "d1",  "d1",   "d1",    "s3"}},
    {"MPI_File_write",             write_and_read,     {"s1",   "s1",   "s1",  "s1",   "s1",    "s1"}},
    {"MPI_File_read_at_all_begin", NULL,               {"s2",   "s2",   "s2",  "s2",   "s2",    "s2"}},
    {"MPI_Win_create",             win_create,         {"-",    "s1",   NULL,  "-",    "-",     "-"}},
    {"MPI_Put",                    put,                {"m1",   "s1",   NULL,  "m1",   "t1",    "t1"}},
    {"MPI_Win_post",               NULL,               {"",     "s1",   NULL,  "",     "",      ""}},
    {"MPI_Accumulate",             accumulate,         {"m1",   "s1",   NULL,  "m1",   "t1",    "t1"}},
    {"MPI_Get_accumulate",         NULL,               {"m2",   "s2",   NULL,  "m2",   "t2",    "t2"}},
    {"MPI_Rget",                   passive_access,     {"m.125", "s.125", NULL, "m.125", "t.125", "h.125"}},
    {"MPI_Raccumulate",            NULL,               {"m1s2", "-",    NULL,  "m1s2", "t1",    "t1"}},
    // clang-format on
};

static long bytes_in(const char *cell, char letter)
{
    const char *at = strchr(cell, letter);

    return at ? (long)(strtod(at + 1, NULL) * BYTES) : 0;
}

/* Collectives also send each other rkeys and votes. */
static void check_column(const char *call, const char *cell, char letter, long counted)
{
    enum {
        CONTROL_BYTES = 1000
    };
    long excess = counted - bytes_in(cell, letter);

    if (excess < 0 || excess > (letter == 'h' ? CONTROL_BYTES : 0))
        test_fail(HERE, "%s has %ld bytes under '%c', which is not \"%s\"", call, counted, letter,
                  cell);
}

static void check(const char *call, const char *cell)
{
    test_case("the row of %s", call);
    CHECK_EQ(summary_count(call, SUMMARY_CALLS), *cell != '-');
    if (strchr(cell, 'n')) {
        check_column(call, cell, 'n', summary_bypassed(call));
    } else {
        check_column(call, cell, 'h', summary_count(call, SUMMARY_SHARED));
        if (*cell != 'a')
            check_column(call, cell, 'm', summary_count(call, SUMMARY_MAPPED));
    }
    check_column(call, cell, 't', summary_count(call, SUMMARY_THROUGH_MPI));
    check_column(call, cell, 's', summary_count(call, SUMMARY_STAGED));
    check_column(call, cell, 'r', summary_count(call, SUMMARY_RELAYED));
    check_column(call, cell, 'd', summary_count(call, SUMMARY_ON_DEVICE));
}

static enum setting find_setting(void)
{
    const char *name = getenv("TEST_CASE");
    enum setting setting = BYPASS;

    while (name && strcmp(setting_names[setting], name) != 0)
        CHECK(++setting < SETTINGS);
    return setting;
}

int main(void)
{
    enum setting setting = find_setting();

    setenv("MPISTREAM_KERNEL_ROUTE", "0", 1);
    if (setting == ESCORTED)
        setenv("MPISTREAM_KERNELS", "0", 1);
    if (setting == STAGED)
        setenv("MPISTREAM_NATIVE", "off", 1);
    summary_init(MPI_THREAD_MULTIPLE);
    if (setting == AWARE)
        aware_mpi_forget_imports();

    struct test_queue *q = setting >= FULL ? test_queue_create(MPI_COMM_WORLD) : NULL;
    OK(MPI_Comm_dup(q ? q->comm : MPI_COMM_WORLD, &comm));
    out = test_alloc(TEST_DEVICE, 2L * BYTES);
    in = test_alloc(TEST_DEVICE, 2L * BYTES);
    exposed = test_alloc(TEST_DEVICE, BYTES);
    pooled = test_alloc(TEST_POOL, BYTES);
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++) {
        test_case("%s", row->call);
        if (row->make && row->cells[setting])
            row->make();
        if (q)
            test_sync(q);
    }
    if (win != MPI_WIN_NULL)
        OK(MPI_Win_free(&win));
    OK(MPI_Comm_free(&comm));
    if (q)
        test_queue_destroy(q);
    summary_finish();

    for (const struct row *row = rows; row < rows + COUNT_OF(rows) && !test_rank; row++)
        if (row->cells[setting])
            check(row->call, row->cells[setting]);
    return 0;
}
