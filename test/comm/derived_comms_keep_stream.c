/* Every communicator made from a stream communicator has its stream. 2 ranks or more. */
#include "../lib/harness.h"

enum {
    MAX_RANKS = 8
};

static struct test_queue *q;
static struct test_pair pair;
static int seed;

static void check_stream(MPI_Comm comm, MPIX_Stream want)
{
    MPIX_Stream stream;

    MPIX_Comm_get_stream(comm, 0, &stream);
    CHECK(stream == want);
}

static void use_and_free(MPI_Comm comm)
{
    seed += 3;
    if (comm == MPI_COMM_NULL)
        return;
    check_stream(comm, q->stream);
    test_slow(q);
    test_exchange(q, comm, TEST_ENQUEUED, pair, seed);
    test_allreduce(q, comm, TEST_ENQUEUED, pair, seed + 1);
    test_slow(q);
    test_exchange(q, comm, TEST_LEGACY, pair, seed + 2);
    test_sync(q);
    MPI_Comm_free(&comm);
}

static void duplicates(void)
{
    MPI_Request request;
    MPI_Comm comm;

    test_case("MPI_Comm_dup ahead of enqueued work");
    if (test_rank == 0)
        test_hold(q);
    test_allreduce(q, q->comm, TEST_ENQUEUED, pair, 0);
    MPI_Comm_dup(q->comm, &comm);
    if (test_rank == 0)
        test_release();
    use_and_free(comm);

    test_case("MPI_Comm_dup_with_info");
    MPI_Comm_dup_with_info(q->comm, MPI_INFO_NULL, &comm);
    use_and_free(comm);

    test_case("MPI_Comm_idup, which rank 0 starts before the others");
    if (test_rank == 0)
        MPI_Comm_idup(q->comm, &comm, &request);
    test_barrier();
    if (test_rank != 0)
        MPI_Comm_idup(q->comm, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    use_and_free(comm);

#ifdef MS_HAVE_IDUP_WITH_INFO
    test_case("MPI_Comm_idup_with_info");
    MPI_Comm_idup_with_info(q->comm, MPI_INFO_NULL, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    use_and_free(comm);
#endif
}

static void subsets(void)
{
    int members[] = {test_size - 1, 0};
    bool member = test_rank == members[0] || test_rank == members[1];
    MPI_Group everyone, group;
    MPI_Comm comm = MPI_COMM_NULL;

    MPI_Comm_group(q->comm, &everyone);
    MPI_Group_incl(everyone, 2, members, &group);
    test_case("MPI_Comm_create_group");
    if (member)
        MPI_Comm_create_group(q->comm, group, 5, &comm);
    use_and_free(comm);
    test_case("MPI_Comm_create");
    MPI_Comm_create(q->comm, group, &comm);
    CHECK_EQ(comm != MPI_COMM_NULL, member);
    use_and_free(comm);
    MPI_Group_free(&group);
    MPI_Group_free(&everyone);

    test_case("MPI_Comm_split");
    MPI_Comm_split(q->comm, test_rank % 2, -test_rank, &comm);
    use_and_free(comm);
    test_case("MPI_Comm_split without rank 0");
    MPI_Comm_split(q->comm, test_rank ? 0 : MPI_UNDEFINED, 0, &comm);
    use_and_free(comm);
    test_case("MPI_Comm_split_type");
    MPI_Comm_split_type(q->comm, MPI_COMM_TYPE_SHARED, -test_rank, MPI_INFO_NULL, &comm);
    use_and_free(comm);
}

static void topologies(void)
{
    int next = (test_rank + 1) % test_size, previous = (test_rank + test_size - 1) % test_size;
    int dims[] = {test_size, 1}, periods[] = {1, 0}, keep[] = {1, 0}, one = 1;
    int index[MAX_RANKS], edges[MAX_RANKS];
    MPI_Comm comm, row;

    test_case("MPI_Cart_create and MPI_Cart_sub");
    MPI_Cart_create(q->comm, 2, dims, periods, true, &comm);
    MPI_Cart_sub(comm, keep, &row);
    use_and_free(comm);
    use_and_free(row);

    test_case("MPI_Graph_create");
    for (int i = 0; i < test_size; i++) {
        index[i] = i + 1;
        edges[i] = (i + 1) % test_size;
    }
    MPI_Graph_create(q->comm, test_size, index, edges, false, &comm);
    use_and_free(comm);

    test_case("MPI_Dist_graph_create");
    MPI_Dist_graph_create(q->comm, 1, &test_rank, &one, &next, &one, MPI_INFO_NULL, false, &comm);
    use_and_free(comm);
    test_case("MPI_Dist_graph_create_adjacent");
    MPI_Dist_graph_create_adjacent(q->comm, 1, &previous, &one, 1, &next, &one, MPI_INFO_NULL,
                                   false, &comm);
    use_and_free(comm);
}

static void exchange_between_leaders(MPI_Comm inter)
{
    check_stream(inter, q->stream);
    seed += 2;
    if (test_rank > 1)
        return;
    test_produce(q, pair.out, pair.bytes, seed + test_rank);
    MPIX_Sendrecv_enqueue(pair.out, pair.bytes, MPI_BYTE, 0, 0, pair.in, pair.bytes, MPI_BYTE,
                          MPI_ANY_SOURCE, 0, inter, MPI_STATUS_IGNORE);
    EXPECT(q, pair.in, pair.bytes, seed + test_peer);
    test_sync(q);
}

/* Nothing holds the stream until such a send has reached the MPI. */
static void legacy_send_follows_enqueued(MPI_Comm inter)
{
    int rank;

    test_case("a legacy send behind an enqueued one");
    MPI_Comm_rank(inter, &rank);
    for (int i = 0; i < 200 && rank == 0; i++) {
        int values[] = {2 * i, 2 * i + 1};
        MPI_Request request;

        if (test_rank == 0) {
            MPIX_Isend_enqueue(&values[0], 1, MPI_INT, 0, 1, inter, &request);
            MPI_Send(&values[1], 1, MPI_INT, 0, 1, inter);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            continue;
        }
        for (int k = 0, got; k < 2; k++) {
            MPI_Recv(&got, 1, MPI_INT, 0, 1, inter, MPI_STATUS_IGNORE);
            CHECK_EQ(got, values[k]);
        }
    }
}

/* The bridge is plain, so the stream can only come from the local group. */
static void intercommunicators(void)
{
    MPI_Comm half, inter, comm;

    test_case("MPI_Intercomm_create");
    MPI_Comm_split(q->comm, test_rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - test_rank % 2, 7, &inter);
    MPI_Comm_free(&half);
    exchange_between_leaders(inter);
    legacy_send_follows_enqueued(inter);

    test_case("MPI_Comm_dup of an intercommunicator");
    MPI_Comm_dup(inter, &comm);
    exchange_between_leaders(comm);
    MPI_Comm_free(&comm);

    test_case("MPI_Intercomm_merge");
    MPI_Intercomm_merge(inter, test_rank % 2 == 0, &comm);
    MPI_Comm_free(&inter);
    use_and_free(comm);
}

static void other_streams(void)
{
    struct test_queue *first = q;
    MPI_Comm comm;

    test_case("a stream communicator over another has its own stream");
    q = test_queue_create(first->comm);
    MPI_Comm_dup(q->comm, &comm);
    use_and_free(comm);
    test_queue_destroy(q);
    q = first;
    check_stream(q->comm, q->stream);

    test_case("a plain communicator's duplicate has none");
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    check_stream(comm, MPIX_STREAM_NULL);
    MPI_Comm_free(&comm);
}

int main(void)
{
    test_init();
    CHECK(test_size >= 2 && test_size <= MAX_RANKS);
    q = test_queue_create(MPI_COMM_WORLD);
    pair = test_pair_alloc(TEST_DEVICE, 2 * TEST_INLINE);
    duplicates();
    subsets();
    topologies();
    intercommunicators();
    other_streams();
    test_queue_destroy(q);
    return test_finish();
}
