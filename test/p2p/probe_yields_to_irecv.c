/* A probe that waits on one thread does not see the message of a receive that another thread has
 * posted meanwhile. 2 ranks. */
#include <pthread.h>

#include "../lib/harness.h"

enum {
    ROUNDS = 300,
    TAG = 1,
    GO = 2
};

static struct test_queue *q;

static void *probe(void *status)
{
    OK(MPI_Probe(0, TAG, q->comm, status));
    return NULL;
}

/* The lengths tell the two messages apart. */
static void send_two(void)
{
    static const char data[2];

    OK(BARE(Recv)(NULL, 0, MPI_BYTE, 1, GO, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    OK(MPI_Send(data, 1, MPI_BYTE, 1, TAG, q->comm));
    OK(MPI_Send(data, 2, MPI_BYTE, 1, TAG, q->comm));
}

static void receive_two(char *buffer)
{
    MPI_Request request;
    MPI_Status status;
    pthread_t prober;

    CHECK_EQ(pthread_create(&prober, NULL, probe, &status), 0);
    nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    OK(MPI_Irecv(buffer, 1, MPI_BYTE, 0, TAG, q->comm, &request));
    OK(BARE(Send)(NULL, 0, MPI_BYTE, 0, GO, MPI_COMM_WORLD));
    pthread_join(prober, NULL);
    CHECK_STATUS(&status, 0, TAG, 2);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    OK(MPI_Recv(buffer, 2, MPI_BYTE, 0, TAG, q->comm, MPI_STATUS_IGNORE));
}

int main(void)
{
    int provided;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    test_start();
    q = test_queue_create(MPI_COMM_WORLD);
    char *buffer = test_alloc(TEST_DEVICE, 2);

    for (int round = 0; round < ROUNDS; round++) {
        test_case("round %d", round);
        if (test_rank == 0)
            send_two();
        else
            receive_two(buffer);
    }
    test_queue_destroy(q);
    return test_finish();
}
