/* Rank 0 waits for rank 2, which is late, while rank 1 floods it. That is no deadlock, so rank 0
 * buffers no more than at first. If rank 2 waits for the end of the flood, it does. 3 ranks. */
#include <unistd.h>

#include "../lib/harness.h"

enum {
    MESSAGES = 48 * MIB / TEST_INLINE,
    LATE_US = 1300000 /* in which a deadlock is found, and all the messages get through */
};

enum third_rank {
    SLEEPS,
    MAKES_CALLS,
    POLLS_FOR_FLOOD,
    BEHAVIOURS
};

enum tag {
    FLOOD,
    END,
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

static void be_late(enum third_rank behaviour)
{
    if (behaviour == SLEEPS)
        usleep(LATE_US);
    for (int us = 0; behaviour == MAKES_CALLS && us < LATE_US; us += 1000) {
        usleep(1000);
        OK(MPI_Barrier(MPI_COMM_SELF));
    }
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
    static const char *const names[] = {"sleeps", "makes calls", "polls for the flood's end"};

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
