/* Messages between nodes, through the MPI, on each fabric's private communicator. */
#include "config.h"

#include "transport/fabric.h"

#include "device/copier.h"
#include "util/error.h"
#include "util/memory.h"

enum {
    MOST_AT_ONCE = 64
};

struct ms_pmpi_message {
    struct ms_link link;
    MPI_Request request;
    struct ms_envelope envelope; /* the wire carries this and the payload */
    char payload[];
};

static size_t in_flight;

/* The engine cannot go on without its own messages. */
static void must(int code)
{
    if (code)
        ms_error_abort(ms_error_from_mpi(code, "passing a message between nodes"));
}

static int send_message(const struct ms_peer *peer, const struct ms_envelope *envelope,
                        struct ms_view payload)
{
    struct ms_pmpi_message *message = ms_malloc(sizeof *message + envelope->payload_bytes);

    if (!message)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a message to another node");
    message->envelope = *envelope;
    ms_copy_on_host(ms_view_of_host(message->payload), payload, envelope->payload_bytes);
    must(PMPI_Isend(&message->envelope, (int)(sizeof *envelope + envelope->payload_bytes), MPI_BYTE,
                    peer->rank, MS_CONTROL_TAG, peer->fabric->comm, &message->request));
    ms_list_append(&peer->fabric->sent, &message->link);
    in_flight++;
    return MPI_SUCCESS;
}

static bool reap(struct ms_fabric *fabric)
{
    bool moved = false;

    MS_EACH(link, &fabric->sent) {
        struct ms_pmpi_message *message = MS_CONTAINER(link, struct ms_pmpi_message, link);
        int done;
        must(PMPI_Test(&message->request, &done, MPI_STATUS_IGNORE));
        if (!done)
            break;
        ms_list_remove(&fabric->sent, link);
        free(message);
        in_flight--;
        moved = true;
    }
    return moved;
}

/* On MPICH 5.0 over UCX, a receive from any source can hang if its message is already there. So a
 * probe finds the sender first. */
static bool start_receive(struct ms_fabric *fabric)
{
    MPI_Status status;
    int found;

    must(PMPI_Iprobe(MPI_ANY_SOURCE, MS_CONTROL_TAG, fabric->comm, &found, &status));
    if (found)
        must(PMPI_Irecv(&fabric->message->envelope, sizeof(struct ms_envelope) + MS_EAGER_BYTES,
                        MPI_BYTE, status.MPI_SOURCE, MS_CONTROL_TAG, fabric->comm,
                        &fabric->listening));
    return found;
}

static bool receive_one(struct ms_fabric *fabric, ms_deliver_fn *deliver)
{
    int done = fabric->has_message;

    if (!fabric->message &&
        !(fabric->message = ms_malloc(sizeof *fabric->message + MS_EAGER_BYTES)))
        return false;
    if (!done && fabric->listening == MPI_REQUEST_NULL && !start_receive(fabric))
        return false;
    if (!done)
        must(PMPI_Test(&fabric->listening, &done, MPI_STATUS_IGNORE));
    fabric->has_message = done && !deliver(&fabric->message->envelope, fabric->message->payload);
    return done && !fabric->has_message;
}

static bool poll_all(ms_deliver_fn *deliver)
{
    bool moved = false;

    for (struct ms_fabric *fabric = ms_fabrics; fabric; fabric = fabric->next) {
        for (int i = 0; fabric->spans_nodes && i < MOST_AT_ONCE && receive_one(fabric, deliver);
             i++)
            moved = true;
        moved |= reap(fabric);
    }
    return moved;
}

static bool is_sending(void)
{
    return in_flight;
}

void ms_transport_pmpi_close(struct ms_fabric *fabric)
{
    if (fabric->listening != MPI_REQUEST_NULL)
        PMPI_Wait(&fabric->listening, MPI_STATUS_IGNORE);
    free(fabric->message);
}

const struct ms_transport ms_transport_pmpi = {
    .name = "MPI",
    .send = send_message,
    .poll = poll_all,
    .is_sending = is_sending,
};
