/* MPISTREAM_LOG=trace says which way each message and collective of the bypass takes, and why. Rank
 * 1 cannot map the memory of rank 0, which sends. 2 ranks. */
#include <stdlib.h>

#include "../lib/summary.h"

static MPI_Comm comm;
static char *device;

static int send_or_receive(int bytes)
{
    return test_rank ? MPI_Recv(device, bytes, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE)
                     : MPI_Send(device, bytes, MPI_BYTE, 1, 0, comm);
}

static void send_tiny(void)
{
    OK(send_or_receive(4));
}

static void replace(void)
{
    OK(MPI_Sendrecv_replace(device, TEST_SMALL, MPI_BYTE, test_peer, 0, test_peer, 0, comm,
                            MPI_STATUS_IGNORE));
}

/* The receiver is in the bare MPI, where it pulls nothing. */
static void send_to_absent(int bytes)
{
    MPI_Request request = MPI_REQUEST_NULL;

    if (test_rank)
        OK(MPI_Irecv(device, bytes, MPI_BYTE, 0, 0, comm, &request));
    test_barrier();
    if (!test_rank)
        OK(send_or_receive(bytes));
    test_barrier();
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
}

static void push(void)
{
    send_to_absent(TEST_LARGE);
}

static void spill(void)
{
    send_to_absent(TEST_SMALL);
}

/* The sender does not wait, and so does not push, until the receiver has tried to pull. */
static void refuse(void)
{
    MPI_Request request;

    if (test_rank)
        OK(MPI_Irecv(device, TEST_LARGE, MPI_BYTE, 0, 0, comm, &request));
    else
        OK(MPI_Isend(device, TEST_LARGE, MPI_BYTE, 1, 0, comm, &request));
    for (int is_done = !test_rank; !is_done && !log_count("refusing");)
        OK(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE));
    test_barrier();
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
}

static void bcast(void)
{
    OK(MPI_Bcast(device, TEST_SMALL, MPI_BYTE, 0, comm));
}

static void reduce_mixed(void)
{
    OK(MPI_Allreduce(MPI_IN_PLACE, test_rank ? (char *)&(int){0} : device, 1, MPI_INT, MPI_SUM,
                     comm));
}

static void reduce_long_double(void)
{
    OK(MPI_Allreduce(MPI_IN_PLACE, device, 1, MPI_LONG_DOUBLE, MPI_SUM, comm));
}

static void reduce_early(void)
{
    MPI_Request request;

    if (test_rank)
        test_barrier();
    OK(MPI_Iallreduce(MPI_IN_PLACE, device, 1, MPI_INT, MPI_SUM, comm, &request));
    if (!test_rank)
        test_barrier();
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
}

static const struct {
    void (*step)(void);
    int rank;
    const char *line;
} steps[] = {
    {send_tiny, 0, "MPI_Send: goes through the MPI to rank 1: it is shorter than a placeholder"},
    {replace, 0, "to rank 1: the call also receives into its buffer"},
    {push, 0, "200004 bytes with tag 0, and a push into its device buffer has moved them"},
    {spill, 0, "1000 bytes with tag 0, so they spill to shared memory"},
    {bcast, 0, "MPI_Bcast: bypasses the MPI: the first rank to come had device data"},
    {reduce_mixed, 0, "MPI_Allreduce: goes through the MPI: some rank has no device data"},
    {reduce_long_double, 0, "goes through the MPI: the kernels lack its op or its datatype"},
    {reduce_early, 0, "MPI_Iallreduce: deferred"},
    {reduce_early, 0, "MPI_Iallreduce: bypasses the MPI: all ranks have device data"},
    {refuse, 1, "refusing 200004 bytes"},
};

int main(void)
{
    setenv("MPISTREAM_LOG", "trace", 1);
    setenv("TEST_BUS", "-r", 1);
    summary_init(MPI_THREAD_MULTIPLE);
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    device = test_alloc(TEST_DEVICE, TEST_LARGE);
    for (int i = 0; i < COUNT_OF(steps); i++) {
        log_begin();
        steps[i].step();
        log_end();
        if (test_rank == steps[i].rank && log_count(steps[i].line) != 1)
            test_fail(HERE, "there is not one line with \"%s\"", steps[i].line);
    }
    OK(MPI_Comm_free(&comm));
    test_free(device);
    summary_finish();
    return 0;
}
