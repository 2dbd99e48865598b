/* Every kind of file access reads into and writes from device memory, behind the work of the stream
 * that the file has from its communicator. */
#include <stdio.h>
#include <stdlib.h>

#include "../lib/harness.h"

enum {
    BYTES = 40000
};

/* Each of these moves this rank's block of the file, with the pointer set where it has one. */
#define ACCESS(X, verb)                                                                            \
    X(MPI_File_##verb(file, buffer, BYTES, MPI_BYTE, &status))                                     \
    X(MPI_File_##verb##_all(file, buffer, BYTES, MPI_BYTE, &status))                               \
    X(MPI_File_##verb##_at(file, offset, buffer, BYTES, MPI_BYTE, &status))                        \
    X(MPI_File_##verb##_at_all(file, offset, buffer, BYTES, MPI_BYTE, &status))                    \
    X(MPI_File_##verb##_ordered(file, buffer, BYTES, MPI_BYTE, &status))                           \
    X(MPI_File_i##verb(file, buffer, BYTES, MPI_BYTE, &request))                                   \
    X(MPI_File_i##verb##_all(file, buffer, BYTES, MPI_BYTE, &request))                             \
    X(MPI_File_i##verb##_at(file, offset, buffer, BYTES, MPI_BYTE, &request))                      \
    X(MPI_File_i##verb##_at_all(file, offset, buffer, BYTES, MPI_BYTE, &request))                  \
    X(MPI_File_##verb##_all_begin(file, buffer, BYTES, MPI_BYTE) ||                                \
      MPI_File_##verb##_all_end(file, buffer, &status))                                            \
    X(MPI_File_##verb##_at_all_begin(file, offset, buffer, BYTES, MPI_BYTE) ||                     \
      MPI_File_##verb##_at_all_end(file, buffer, &status))                                         \
    X(MPI_File_##verb##_ordered_begin(file, buffer, BYTES, MPI_BYTE) ||                            \
      MPI_File_##verb##_ordered_end(file, buffer, &status))

static struct test_queue *q;
static MPI_File file;
static MPI_Offset offset;
static MPI_Request request = MPI_REQUEST_NULL;
static MPI_Status status;
static char *buffer, *host;
static int seed;

static void begin(const char *call)
{
    test_case("%s", call);
    seed += test_size;
    MPI_File_seek(file, offset, MPI_SEEK_SET);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
}

static void make_visible(void)
{
    MPI_File_sync(file);
    test_barrier();
    MPI_File_sync(file);
}

static void complete(int err)
{
    OK(err);
    if (request != MPI_REQUEST_NULL)
        OK(MPI_Wait(&request, &status));
}

static void before_write(const char *call)
{
    begin(call);
    test_produce(q, buffer, BYTES, seed + test_rank);
}

static void after_write(int err)
{
    complete(err);
    make_visible();
    BARE(File_read_at)(file, offset, host, BYTES, MPI_BYTE, MPI_STATUS_IGNORE);
    EXPECT(q, host, BYTES, seed + test_rank);
    test_sync(q);
}

static void before_read(const char *call)
{
    begin(call);
    test_fill(q, host, BYTES, seed + test_rank);
    test_sync(q);
    BARE(File_write_at)(file, offset, host, BYTES, MPI_BYTE, MPI_STATUS_IGNORE);
    make_visible();
    test_produce(q, buffer, BYTES, 0);
}

static void after_read(int err)
{
    complete(err);
    EXPECT(q, buffer, BYTES, seed + test_rank);
    test_sync(q);
}

/* The last rank's block ends the file. */
static void past_the_end(void)
{
    MPI_Offset start = (MPI_Offset)(test_size - 1) * BYTES;
    int count;

    test_case("a read past the end leaves the rest of the buffer alone");
    test_produce(q, buffer, 2L * BYTES, 0);
    MPI_File_read_at(file, start, buffer, 2 * BYTES, MPI_BYTE, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK_EQ(count, BYTES);
    EXPECT(q, buffer, BYTES, seed + test_size - 1);
    EXPECT_RANGE(q, buffer, BYTES, 2L * BYTES, 0);
    test_sync(q);
    test_barrier();
}

static void with_gaps(void)
{
    MPI_Datatype halves;

    begin("a datatype with a gap");
    MPI_Type_vector(2, BYTES / 2, BYTES, MPI_BYTE, &halves);
    MPI_Type_commit(&halves);
    test_produce(q, buffer, 2L * BYTES, seed);
    MPI_File_write_at(file, offset, buffer, 1, halves, MPI_STATUS_IGNORE);
    test_produce(q, buffer, 2L * BYTES, 0);
    MPI_File_read_at(file, offset, buffer, 1, halves, MPI_STATUS_IGNORE);
    for (size_t i = 0; i < 4; i++)
        EXPECT_RANGE(q, buffer, i * BYTES / 2, (i + 1) * BYTES / 2, i % 2 ? 0 : seed);
    test_sync(q);
    MPI_Type_free(&halves);
}

static void cases(struct test_queue *queue)
{
    const char *folder = getenv("TMPDIR");
    char path[4096];

    q = queue;
    snprintf(path, sizeof path, "%s/mpistream-test-file.%d", folder ? folder : ".", q->plain);
    OK(MPI_File_open(q->comm, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                     MPI_INFO_NULL, &file));
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);

#define WRITE(call) before_write(#call), after_write(call);
#define READ(call) before_read(#call), after_read(call);
    ACCESS(WRITE, write)
    ACCESS(READ, read)
    past_the_end();
    with_gaps();
    MPI_File_close(&file);
}

int main(void)
{
    test_init();
    offset = (MPI_Offset)test_rank * BYTES;
    buffer = test_alloc(TEST_DEVICE, 2L * BYTES);
    host = test_alloc(TEST_PAGEABLE, BYTES);
    test_on_both_comms(cases);
    return test_finish();
}
