/* The checked communication steps that many tests are made of. */
#include "harness.h"

const char *const test_form_names[] = {"enqueued", "legacy"};

struct test_pair test_pair_alloc(enum test_kind kind, int bytes)
{
    return (struct test_pair){test_alloc(kind, bytes), test_alloc(kind, bytes), bytes};
}

void test_pair_free(struct test_pair pair)
{
    test_free(pair.out);
    test_free(pair.in);
}

void test_exchange(struct test_queue *q, MPI_Comm comm, enum test_form form, struct test_pair pair,
                   int seed)
{
    int rank, size, tag = seed % 32768;
    MPI_Request requests[2];

    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;

    test_fill(q, pair.out, pair.bytes, seed * size + rank);
    if (form == TEST_ENQUEUED) {
        OK(MPIX_Irecv_enqueue(pair.in, pair.bytes, MPI_BYTE, previous, tag, comm, &requests[0]));
        OK(MPIX_Isend_enqueue(pair.out, pair.bytes, MPI_BYTE, next, tag, comm, &requests[1]));
        OK(MPIX_Waitall_enqueue(2, requests, MPI_STATUSES_IGNORE));
    } else {
        OK(MPI_Sendrecv(pair.out, pair.bytes, MPI_BYTE, next, tag, pair.in, pair.bytes, MPI_BYTE,
                        previous, tag, comm, MPI_STATUS_IGNORE));
    }
    EXPECT(q, pair.in, pair.bytes, seed * size + previous);
}

void test_allreduce(struct test_queue *q, MPI_Comm comm, enum test_form form, struct test_pair pair,
                    int seed)
{
    int rank, size, count = pair.bytes / (int)sizeof(int);

    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    test_fill_ints(q, pair.out, count, seed, rank + 1);
    if (form == TEST_ENQUEUED)
        OK(MPIX_Allreduce_enqueue(pair.out, pair.in, count, MPI_INT, MPI_SUM, comm));
    else
        OK(MPI_Allreduce(pair.out, pair.in, count, MPI_INT, MPI_SUM, comm));
    EXPECT_INTS(q, pair.in, count, seed, size * (size + 1) / 2);
}

int test_send(struct test_queue *q, enum test_form form, const void *buffer, int bytes, int tag)
{
    if (form == TEST_ENQUEUED)
        return MPIX_Send_enqueue(buffer, bytes, MPI_BYTE, test_peer, tag, q->comm);
    return MPI_Send(buffer, bytes, MPI_BYTE, test_peer, tag, q->comm);
}

int test_recv(struct test_queue *q, enum test_form form, void *buffer, int bytes, int tag,
              MPI_Status *status)
{
    if (form == TEST_ENQUEUED)
        return MPIX_Recv_enqueue(buffer, bytes, MPI_BYTE, test_peer, tag, q->comm, status);
    return MPI_Recv(buffer, bytes, MPI_BYTE, test_peer, tag, q->comm, status);
}
