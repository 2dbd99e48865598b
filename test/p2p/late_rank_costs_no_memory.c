/* Rank 0 waits for rank 2, which is late, while rank 1 floods it. That is no deadlock, so rank 0
 * buffers no more than at first. If rank 2 waits for the end of the flood, it does. 3 ranks. */
#include <unistd.h>

#include "../lib/harness.h"

enum {
    MESSAGES = 48 * MIB / TEST_INLINE,
    STEP_US = 20000,
    LATE_US = 1300000 /* in which a deadlock is found, and all the messages get through */
};

enum third_rank {
    SLEEPS,
    MAKES_CALLS,
    AWAITS_ITS_STREAM,
    POLLS_FOR_FLOOD,
    BEHAVIOURS
};

enum tag {
    FLOOD,
    END,
    STEP,
    GO
};

static struct test_queue *q;
static int data[TEST_INLINE / sizeof(int)];

static bool has_flood_ended(void)
{
    int flag;

    OK(MPI_Iprobe(1, END, q->comm, &flag, MPI_STATUS_IGNORE));
    return flag;
}

static void take_a_step(void *unused)
{
    (void)unused;
    usleep(STEP_US);
}

/* Each step is too short to be seen twice. */
static void await_many_steps(void)
{
    MPI_Request last;

    for (int us = 0; us < LATE_US; us += STEP_US) {
        OK(MPIX_Host_func_enqueue(take_a_step, NULL, q->stream));
        OK(MPIX_Sendrecv_enqueue(data, 1, MPI_INT, test_rank, STEP, data + 1, 1, MPI_INT, test_rank,
                                 STEP, q->comm, MPI_STATUS_IGNORE));
    }
    OK(MPIX_Isend_enqueue(NULL, 0, MPI_BYTE, MPI_PROC_NULL, STEP, q->comm, &last));
    OK(MPI_Wait(&last, MPI_STATUS_IGNORE));
}

static void be_late(enum third_rank behaviour)
{
    if (behaviour == SLEEPS)
        usleep(LATE_US);
    for (int us = 0; behaviour == MAKES_CALLS && us < LATE_US; us += 1000) {
        usleep(1000);
        OK(MPI_Barrier(MPI_COMM_SELF));
    }
    if (behaviour == AWAITS_ITS_STREAM)
        await_many_steps();
    while (behaviour == POLLS_FOR_FLOOD && !has_flood_ended())
        usleep(1000);
    CHECK_EQ(has_flood_ended(), behaviour == POLLS_FOR_FLOOD);
    OK(MPI_Send(NULL, 0, MPI_BYTE, 0, GO, q->comm));
    OK(MPI_Recv(NULL, 0, MPI_BYTE, 1, END, q->comm, MPI_STATUS_IGNORE));
}

static void send_flood(void)
{
    for (*data = 0; *data < MESSAGES; ++*data)
        OK(MPI_Send(data, TEST_INLINE, MPI_BYTE, 0, FLOOD, q->comm));
    OK(MPI_Send(NULL, 0, MPI_BYTE, 2, END, q->comm));
}

static void receive_flood(void)
{
    OK(MPI_Recv(NULL, 0, MPI_BYTE, 2, GO, q->comm, MPI_STATUS_IGNORE));
    for (int i = 0; i < MESSAGES; i++) {
        OK(MPI_Recv(data, TEST_INLINE, MPI_BYTE, 1, FLOOD, q->comm, MPI_STATUS_IGNORE));
        CHECK_EQ(*data, i);
    }
}

int main(void)
{
    static const char *const names[] = {"sleeps", "makes calls", "waits for its stream",
                                        "polls for the flood's end"};

    test_init();
    q = test_queue_create(MPI_COMM_WORLD);
    for (enum third_rank behaviour = 0; behaviour < BEHAVIOURS; behaviour++) {
        test_case("rank 2 %s", names[behaviour]);
        if (test_rank == 0)
            receive_flood();
        else if (test_rank == 1)
            send_flood();
        else
            be_late(behaviour);
        test_barrier();
    }
    test_queue_destroy(q);
    return test_finish();
}
