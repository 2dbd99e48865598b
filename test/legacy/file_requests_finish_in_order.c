/* One wait completes several nonblocking collective accesses to a file, whichever memory each rank
 * has given them. MPICH mixes up their messages unless all ranks finish them in one order. */
#include <stdio.h>
#include <stdlib.h>

#include "../lib/harness.h"

enum {
    ACCESSES = 4,
    BYTES = 300000
};

static struct test_queue *q;
static MPI_File file;
static char *buffers[ACCESSES];

static MPI_Offset offset_of(int access)
{
    return (MPI_Offset)(access * test_size + test_rank) * BYTES;
}

/* With `beside`, the wait is also for a receive, which is sent after the peer's accesses. */
static void wait_for(MPI_Request *requests, char *beside)
{
    MPI_Status statuses[ACCESSES + 1];

    requests[ACCESSES] = MPI_REQUEST_NULL;
    if (beside && test_rank == 0)
        OK(MPI_Irecv(beside, BYTES, MPI_BYTE, 1, 0, q->comm, &requests[ACCESSES]));
    OK(MPI_Waitall(ACCESSES + 1, requests, statuses));
    if (beside && test_rank == 1)
        OK(MPI_Send(beside, BYTES, MPI_BYTE, 0, 0, q->comm));
}

static void write_and_read(int seed, char *beside)
{
    MPI_Request requests[ACCESSES + 1];

    for (int i = 0; i < ACCESSES; i++)
        test_fill(q, buffers[i], BYTES, seed + i * test_size + test_rank);
    test_sync(q);
    for (int i = 0; i < ACCESSES; i++)
        OK(MPI_File_iwrite_at_all(file, offset_of(i), buffers[i], BYTES, MPI_BYTE, &requests[i]));
    wait_for(requests, beside);
    MPI_File_sync(file);

    for (int i = 0; i < ACCESSES; i++)
        test_fill(q, buffers[i], BYTES, 0);
    test_sync(q);
    for (int i = 0; i < ACCESSES; i++)
        OK(MPI_File_iread_at_all(file, offset_of(i), buffers[i], BYTES, MPI_BYTE, &requests[i]));
    wait_for(requests, beside);
    for (int i = 0; i < ACCESSES; i++)
        EXPECT(q, buffers[i], BYTES, seed + i * test_size + test_rank);
    test_sync(q);
}

static void open_file(void)
{
    const char *folder = getenv("TMPDIR");
    char path[4096];
    MPI_Info info;

    snprintf(path, sizeof path, "%s/mpistream-test-order.%d", folder ? folder : ".", q->plain);
    MPI_Info_create(&info);
    MPI_Info_set(info, "romio_cb_write", "enable");
    MPI_Info_set(info, "romio_cb_read", "enable");
    OK(MPI_File_open(q->comm, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                     info, &file));
    MPI_Info_free(&info);
}

static void cases(struct test_queue *queue)
{
    static const char *const names[] = {"device memory", "either memory", "host memory"};
    char *beside = test_alloc(TEST_DEVICE, BYTES);

    q = queue;
    open_file();
    for (int mix = 0; mix < 3; mix++) {
        test_case("%s", names[mix]);
        for (int i = 0; i < ACCESSES; i++) {
            bool is_on_host = mix == 1 ? (i + test_rank) % 2 : mix;
            buffers[i] = test_alloc(is_on_host ? TEST_PAGEABLE : TEST_DEVICE, BYTES);
        }
        write_and_read(100 * mix + 1, NULL);
        write_and_read(100 * mix + 51, beside);
        for (int i = 0; i < ACCESSES; i++)
            test_free(buffers[i]);
    }
    MPI_File_close(&file);
    test_free(beside);
}

int main(void)
{
    test_init();
    test_on_both_comms(cases);
    return test_finish();
}
