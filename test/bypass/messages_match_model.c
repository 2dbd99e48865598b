/* Random messages on plain communicators keep MPI's order, lengths and data, whichever of them take
 * the bypass. Every rank draws the same script. The argument is the number of rounds. */
#include <string.h>

#include "../lib/summary.h"

enum {
    MESSAGES = 10,
    TAGS = 2,
    GAP = 24,
    ROOM = TEST_LARGE + GAP + 8,
    COMMS = 4,
    POISON = 999
};

enum sending {
    SEND_STANDARD,
    SEND_SYNCHRONOUS,
    SEND_PERSISTENT,
    SENDINGS
};

enum receiving {
    RECEIVE_NONBLOCKING,
    RECEIVE_PERSISTENT,
    RECEIVE_BLOCKING,
    RECEIVE_PROBED,
    RECEIVE_MATCHED,
    RECEIVE_MATCHED_LATER,
    RECEIVINGS
};

/* A message is two halves, each with a pattern, and with or without a gap between them. */
struct end {
    char *at;
    int gap;
};

struct message {
    int from, to, tag, half, seed;
    enum sending sending;
    enum receiving receiving;
    bool any_tag, any_source;
    struct end out, in;
};

static uint64_t shared, own;
static struct test_queue *q;
static char *buffers[2 * MESSAGES][TEST_MAX_KINDS];

static struct message script[MESSAGES];
static MPI_Request requests[2 * MESSAGES]; /* the receives, then the sends */
static MPI_Status statuses[2 * MESSAGES];

static struct end draw_end(int slot)
{
    int kind = test_random(&shared, 2) ? TEST_DEVICE : test_random(&shared, test_kinds);
    int skew = test_random(&shared, 8);

    return (struct end){buffers[slot][kind] + skew, test_random(&shared, 4) ? 0 : GAP};
}

static void draw_script(int round, bool receives_first)
{
    static const int halves[] = {0, 4, TEST_SMALL, TEST_INLINE, TEST_LARGE / 2};

    for (int i = 0; i < MESSAGES; i++) {
        struct message *m = &script[i];
        m->from = test_random(&shared, test_size);
        m->to = test_random(&shared, 8) ? (m->from + 1) % test_size : m->from;
        m->tag = test_random(&shared, TAGS);
        m->half = halves[test_random(&shared, COUNT_OF(halves))];
        m->seed = 2 * (round * MESSAGES + i) % POISON;
        m->sending = test_random(&shared, SENDINGS);
        m->receiving = test_random(&shared, receives_first ? RECEIVE_BLOCKING : RECEIVINGS);
        m->any_tag = test_random(&shared, 2);
        m->any_source = test_random(&shared, 2);
        m->out = draw_end(MESSAGES + i);
        m->in = draw_end(i);
    }
    for (struct message *m = script; m < script + MESSAGES; m++)
        for (const struct message *other = script; other < script + MESSAGES; other++)
            m->any_source = m->any_source && (other->to != m->to || other->from == m->from);
}

/* The caller frees the type as soon as it has made its call. */
static MPI_Datatype type_of(struct end end, int half)
{
    MPI_Datatype type;

    OK(MPI_Type_vector(2, half, half + end.gap, MPI_BYTE, &type));
    OK(MPI_Type_commit(&type));
    return type;
}

static void fill(struct end end, int half, int seed)
{
    test_fill(q, end.at, half, seed);
    test_fill(q, end.at + half + end.gap, half, seed + 1);
}

static void send(const struct message *m, bool blocks, MPI_Comm comm, MPI_Request *request)
{
    MPI_Datatype type = type_of(m->out, m->half);
    bool synchronous = m->sending == SEND_SYNCHRONOUS;

    if (m->sending == SEND_PERSISTENT) {
        OK(MPI_Send_init(m->out.at, 1, type, m->to, m->tag, comm, request));
        OK(MPI_Start(request));
    } else if (blocks) {
        OK((synchronous ? MPI_Ssend : MPI_Send)(m->out.at, 1, type, m->to, m->tag, comm));
        fill(m->out, m->half, POISON);
    } else {
        OK((synchronous ? MPI_Issend : MPI_Isend)(m->out.at, 1, type, m->to, m->tag, comm,
                                                  request));
    }
    OK(MPI_Type_free(&type));
}

static void receive(const struct message *m, MPI_Comm comm, MPI_Request *request,
                    MPI_Status *status)
{
    MPI_Datatype type = type_of(m->in, m->half);
    int source = m->any_source ? MPI_ANY_SOURCE : m->from;
    int tag = m->any_tag ? MPI_ANY_TAG : m->tag;
    MPI_Message message;

    memset(status, 0xff, sizeof *status); /* nothing may depend on what a status held */
    if (m->receiving == RECEIVE_PROBED)
        OK(MPI_Probe(source, tag, comm, status));
    if (m->receiving == RECEIVE_MATCHED || m->receiving == RECEIVE_MATCHED_LATER)
        OK(MPI_Mprobe(source, tag, comm, &message, status));
    if (m->receiving > RECEIVE_BLOCKING)
        CHECK_STATUS(status, m->from, m->tag, 2 * m->half);

    if (m->receiving == RECEIVE_NONBLOCKING) {
        OK(MPI_Irecv(m->in.at, 1, type, source, tag, comm, request));
    } else if (m->receiving == RECEIVE_PERSISTENT) {
        OK(MPI_Recv_init(m->in.at, 1, type, source, tag, comm, request));
        OK(MPI_Start(request));
    } else if (m->receiving == RECEIVE_MATCHED) {
        OK(MPI_Mrecv(m->in.at, 1, type, &message, status));
    } else if (m->receiving == RECEIVE_MATCHED_LATER) {
        OK(MPI_Imrecv(m->in.at, 1, type, &message, request));
    } else {
        OK(MPI_Recv(m->in.at, 1, type, source, tag, comm, status));
    }
    OK(MPI_Type_free(&type));
}

static void conclude(int index, const MPI_Status *status)
{
    statuses[index] = *status;
    if (index >= MESSAGES)
        fill(script[index - MESSAGES].out, script[index - MESSAGES].half, POISON);
    if (requests[index] != MPI_REQUEST_NULL)
        OK(MPI_Request_free(&requests[index]));
}

/* At once, newest first, or as they come. */
static void complete(void)
{
    MPI_Status all[2 * MESSAGES];
    bool active[2 * MESSAGES];
    int way = test_random(&own, 3);
    int index = 0;

    for (int i = 0; i < 2 * MESSAGES; i++)
        active[i] = requests[i] != MPI_REQUEST_NULL;
    if (way == 0)
        OK(MPI_Waitall(2 * MESSAGES, requests, all));
    for (int i = 2 * MESSAGES - 1; i >= 0; i--) {
        if (!active[i])
            continue;
        if (way == 1)
            OK(MPI_Wait(&requests[i], &all[i]));
        if (way == 2)
            OK(MPI_Waitany(2 * MESSAGES, requests, &index, &all[i]));
        conclude(way == 2 ? index : i, &all[i]);
    }
}

static void run_round(MPI_Comm comm, bool receives_first)
{
    for (int i = 0; i < MESSAGES; i++) {
        requests[i] = requests[MESSAGES + i] = MPI_REQUEST_NULL;
        if (script[i].from == test_rank)
            fill(script[i].out, script[i].half, script[i].seed);
    }
    for (int pass = 0; pass < 2; pass++)
        for (int i = 0; i < MESSAGES; i++) {
            if (pass == receives_first && script[i].from == test_rank)
                send(&script[i], receives_first, comm, &requests[MESSAGES + i]);
            if (pass != receives_first && script[i].to == test_rank)
                receive(&script[i], comm, &requests[i], &statuses[i]);
        }
    if (!test_random(&shared, 4))
        test_barrier();
    complete();

    for (const struct message *m = script; m < script + MESSAGES; m++) {
        if (m->to != test_rank)
            continue;
        CHECK_STATUS(&statuses[m - script], m->from, m->tag, 2 * m->half);
        EXPECT(q, m->in.at, m->half, m->seed);
        EXPECT(q, m->in.at + m->half + m->in.gap, m->half, m->seed + 1);
    }
    test_sync(q);
    test_barrier();
}

int main(int argc, char **argv)
{
    MPI_Comm comms[COMMS] = {MPI_COMM_WORLD};
    MPI_Request request;
    MPI_Group all;

    summary_init(MPI_THREAD_SINGLE);
    shared = test_seed(0);
    own = test_seed(1 + test_rank);
    q = test_queue_create_plain();
    for (int i = 0; i < 2 * MESSAGES; i++)
        for (int kind = 0; kind < test_kinds; kind++)
            buffers[i][kind] = test_alloc(kind, ROOM);
    OK(MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &comms[1]));
    OK(MPI_Comm_idup(comms[1], &comms[2], &request));
    test_await_bare(&request);
    OK(MPI_Comm_group(MPI_COMM_WORLD, &all));
    OK(MPI_Comm_create_group(MPI_COMM_WORLD, all, 0, &comms[3]));
    OK(MPI_Group_free(&all));

    for (int round = 0, rounds = test_argument(argc, argv, 1, 300); round < rounds; round++) {
        bool receives_first = test_random(&shared, 2);
        test_case("round %d", round);
        draw_script(round, receives_first);
        run_round(comms[test_random(&shared, COMMS)], receives_first);
    }

    for (int i = 1; i < COMMS; i++)
        OK(MPI_Comm_free(&comms[i]));
    test_queue_destroy(q);
    summary_finish();
    CHECK(test_rank || summary_bypassed("MPI_Isend") + summary_bypassed("MPI_Send") > 0);
    return 0;
}
