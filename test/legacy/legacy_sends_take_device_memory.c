/* Every legacy point-to-point call takes device memory, on any communicator. 2 ranks. */
#include <sched.h>
#include <stdlib.h>

#include "../lib/harness.h"

typedef int send_call(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int isend_call(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static struct test_queue *q;
static enum test_kind kind;
static char *out, *in;
static int bytes, seed;

static void begin(const char *name)
{
    test_case("%s, %d bytes of %s memory", name, bytes, test_kind_names[kind]);
    seed += 2;
}

static void produce(void)
{
    test_produce(q, out, bytes, seed + test_rank);
}

static void check_arrival(const char *buffer, const MPI_Status *status)
{
    if (status)
        CHECK_STATUS(status, test_peer, 1, bytes);
    EXPECT(q, buffer, bytes, seed + test_peer);
    test_sync(q);
}

/* Both receives are posted before either send, as the ready mode needs. */
static void send_mode(const char *name, send_call *send, isend_call *isend)
{
    MPI_Request recv_request, send_request = MPI_REQUEST_NULL;
    MPI_Status status;

    begin(name);
    MPI_Irecv(in, bytes, MPI_BYTE, test_peer, 1, q->comm, &recv_request);
    MPI_Barrier(q->comm);
    produce();
    if (send)
        send(out, bytes, MPI_BYTE, test_peer, 1, q->comm);
    else
        isend(out, bytes, MPI_BYTE, test_peer, 1, q->comm, &send_request);
    MPI_Wait(&send_request, MPI_STATUS_IGNORE);
    test_fill(q, out, bytes, 0);
    MPI_Wait(&recv_request, &status);
    check_arrival(in, &status);
}

static void buffered_sends(void)
{
    MPI_Status status;

    send_mode("MPI_Ibsend", NULL, MPI_Ibsend);

    begin("MPI_Bsend before any receive");
    produce();
    MPI_Bsend(out, bytes, MPI_BYTE, test_peer, 1, q->comm);
    test_fill(q, out, bytes, 0);
    MPI_Recv(in, bytes, MPI_BYTE, test_peer, 1, q->comm, &status);
    check_arrival(in, &status);
}

static void buffered_modes(void)
{
    int room = 4 * (bytes + MPI_BSEND_OVERHEAD), size;
    void *attached = test_alloc(TEST_DEVICE, room), *detached;

    MPI_Buffer_attach(attached, room);
    buffered_sends();
    MPI_Buffer_detach(&detached, &size);
    CHECK(detached == attached && size == room);

#ifdef MS_HAVE_COMM_BUFFER
    MPI_Session session;

    MPI_Comm_attach_buffer(q->comm, attached, room);
    buffered_sends();
    MPI_Comm_detach_buffer(q->comm, &detached, &size);
    CHECK(detached == attached && size == room);

    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_attach_buffer(session, attached, room);
    MPI_Session_detach_buffer(session, &detached, &size);
    CHECK(detached == attached && size == room);
    MPI_Session_finalize(&session);
#endif
    test_free(attached);
}

static void both_ways_at_once(void)
{
    MPI_Status status;

    begin("MPI_Sendrecv_replace");
    produce();
    MPI_Sendrecv_replace(out, bytes, MPI_BYTE, test_peer, 1, test_peer, 1, q->comm, &status);
    check_arrival(out, &status);

#ifdef MS_HAVE_ISENDRECV
    /* MPICH leaves the status of these two empty. */
    MPI_Request request;

    begin("MPI_Isendrecv");
    produce();
    MPI_Isendrecv(out, bytes, MPI_BYTE, test_peer, 1, in, bytes, MPI_BYTE, test_peer, 1, q->comm,
                  &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_arrival(in, NULL);

    begin("MPI_Isendrecv_replace");
    produce();
    MPI_Isendrecv_replace(out, bytes, MPI_BYTE, test_peer, 1, test_peer, 1, q->comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_arrival(out, NULL);
#endif

#ifdef MS_HAVE_LARGE_COUNT
    begin("MPI_Sendrecv_c");
    produce();
    MPI_Sendrecv_c(out, bytes, MPI_BYTE, test_peer, 1, in, bytes, MPI_BYTE, test_peer, 1, q->comm,
                   &status);
    check_arrival(in, &status);
#endif
}

static void matched_probe(bool blocking)
{
    MPI_Request send, recv;
    MPI_Message message;
    MPI_Status status;
    int found;

    begin(blocking ? "MPI_Mprobe and MPI_Mrecv" : "MPI_Improbe and MPI_Imrecv");
    produce();
    MPI_Isend(out, bytes, MPI_BYTE, test_peer, 1, q->comm, &send);
    if (blocking)
        MPI_Mprobe(MPI_ANY_SOURCE, 1, q->comm, &message, &status);
    for (found = blocking; !found; sched_yield())
        MPI_Improbe(MPI_ANY_SOURCE, 1, q->comm, &found, &message, &status);
    CHECK_STATUS(&status, test_peer, 1, bytes);
    MPI_Iprobe(test_peer, 1, q->comm, &found, MPI_STATUS_IGNORE);
    CHECK(!found);

    test_produce(q, in, bytes, 0);
    if (blocking) {
        MPI_Mrecv(in, bytes, MPI_BYTE, &message, &status);
    } else {
        MPI_Imrecv(in, bytes, MPI_BYTE, &message, &recv);
        MPI_Wait(&recv, &status);
    }
    CHECK(message == MPI_MESSAGE_NULL);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    check_arrival(in, &status);
    MPI_Barrier(q->comm);
}

static void no_process(void)
{
    MPI_Message message;
    MPI_Status status;

    begin("MPI_PROC_NULL");
    test_fill(q, in, bytes, seed);
    MPI_Sendrecv(out, bytes, MPI_BYTE, MPI_PROC_NULL, 1, in, bytes, MPI_BYTE, MPI_PROC_NULL, 1,
                 q->comm, &status);
    CHECK_STATUS(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    MPI_Mprobe(MPI_PROC_NULL, 1, q->comm, &message, MPI_STATUS_IGNORE);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(in, bytes, MPI_BYTE, &message, &status);
    CHECK_STATUS(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    EXPECT(q, in, bytes, seed);
    test_sync(q);
}

static void cancelled_receive(void)
{
    MPI_Request request;
    MPI_Status status;
    int cancelled;

    begin("MPI_Cancel");
    test_fill(q, in, bytes, seed);
    MPI_Irecv(in, bytes, MPI_BYTE, test_peer, 1, q->comm, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    EXPECT(q, in, bytes, seed);
    test_sync(q);
    MPI_Barrier(q->comm);
}

/* The peer's answer is what tells that the freed send has completed. */
static void freed_send(void)
{
    MPI_Request request;
    MPI_Status status;
    int cancelled;

    begin("MPI_Request_free on an active send");
    produce();
    MPI_Isend(out, bytes, MPI_BYTE, test_peer, 1, q->comm, &request);
    MPI_Request_free(&request);
    CHECK(request == MPI_REQUEST_NULL);
    MPI_Recv(in, bytes, MPI_BYTE, test_peer, 1, q->comm, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(!cancelled);
    MPI_Sendrecv(NULL, 0, MPI_BYTE, test_peer, 2, NULL, 0, MPI_BYTE, test_peer, 2, q->comm,
                 MPI_STATUS_IGNORE);
    check_arrival(in, &status);
}

static void all_calls(void)
{
    send_mode("MPI_Send", MPI_Send, NULL);
    send_mode("MPI_Ssend", MPI_Ssend, NULL);
    send_mode("MPI_Rsend", MPI_Rsend, NULL);
    send_mode("MPI_Isend", NULL, MPI_Isend);
    send_mode("MPI_Issend", NULL, MPI_Issend);
    send_mode("MPI_Irsend", NULL, MPI_Irsend);
    buffered_modes();
    both_ways_at_once();
    matched_probe(true);
    matched_probe(false);
    no_process();
    cancelled_receive();
    freed_send();
}

static void cases(struct test_queue *queue)
{
    static const struct {
        enum test_kind kind;
        int bytes;
    } buffers[] = {{TEST_DEVICE, TEST_SMALL}, {TEST_DEVICE, 5 * MIB + 1}, {TEST_POOL, TEST_LARGE}};

    q = queue;
    for (int i = 0; i < COUNT_OF(buffers); i++) {
        kind = buffers[i].kind;
        bytes = buffers[i].bytes;
        out = test_alloc(kind, bytes);
        in = test_alloc(kind, bytes);
        all_calls();
        test_free(out);
        test_free(in);
    }
}

int main(void)
{
    test_init();
    test_on_both_comms(cases);
    return test_finish();
}
