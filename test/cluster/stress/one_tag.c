/* An interlude in which several threads receive with one source and one tag. The messages are
 * numbered, so each thread has to see rising numbers, and all of them every number once. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "../../lib/job.h"
#include "ring.h"

enum {
    RECEIVERS = 3,
    EACH = 8,
    MESSAGES = RECEIVERS * EACH,
    MOST_INTS = 12000
};

struct batch {
    const struct step *step;
    int previous;
    int counts[MESSAGES]; /* of ints */
    atomic_int arrivals[MESSAGES];
};

struct receiver {
    pthread_t thread;
    struct batch *batch;
    uint64_t ways;
    char *buffers[2];
};

static void write_message(const struct batch *batch, int sender, int number, int *ints)
{
    uint64_t state = (uint64_t)seed_of(batch->step, sender * MESSAGES + number);

    test_random_bytes(&state, ints, batch->counts[number] * sizeof(int));
    ints[0] = number;
}

static void receive(const struct batch *batch, int way, char *buffer, MPI_Status *status)
{
    MPI_Comm comm = batch->step->channel->comm;
    MPI_Request request;
    MPI_Message message;

    if (way == 0) {
        OK(MPI_Recv(buffer, MOST_INTS, MPI_INT, batch->previous, TAG, comm, status));
    } else if (way == 1) {
        OK(MPI_Irecv(buffer, MOST_INTS, MPI_INT, batch->previous, TAG, comm, &request));
        OK(MPI_Wait(&request, status));
    } else {
        OK(MPI_Mprobe(batch->previous, TAG, comm, &message, MPI_STATUS_IGNORE));
        OK(MPI_Mrecv(buffer, MOST_INTS, MPI_INT, &message, status));
    }
}

static void *receive_share(void *arg)
{
    struct receiver *receiver = arg;
    struct batch *batch = receiver->batch;
    const struct step *step = batch->step;
    int *got = malloc(2UL * MOST_INTS * sizeof(int)), *want = got + MOST_INTS;

    CHECK(got);
    for (int i = 0, last = -1; i < EACH; i++, last = got[0]) {
        char *buffer = receiver->buffers[test_random(&receiver->ways, 2)];
        MPI_Status status;
        int count;

        receive(batch, test_random(&receiver->ways, 3), buffer, &status);
        OK(MPI_Get_count(&status, MPI_INT, &count));
        CHECK(count > 0);
        test_memcpy(got, buffer, count * sizeof(int));
        if (got[0] <= last || got[0] >= MESSAGES)
            test_fail(step->thread->label, step->number, "message %d came after %d", got[0], last);
        write_message(batch, batch->previous, got[0], want);
        if (count != batch->counts[got[0]] || memcmp(got, want, count * sizeof(int)) != 0)
            test_fail(step->thread->label, step->number, "message %d has other data", got[0]);
        CHECK_EQ(batch->arrivals[got[0]]++, 0);
    }
    free(got);
    return NULL;
}

static void send_all(struct step *step, const struct batch *batch, char *const *buffers)
{
    const struct channel *channel = step->channel;
    const int next = (channel->rank + 1) % channel->size;
    MPI_Request requests[MESSAGES];

    for (int i = 0; i < MESSAGES; i++) {
        requests[i] = MPI_REQUEST_NULL;
        if (choose(step, 3))
            OK(MPI_Send(buffers[i], batch->counts[i], MPI_INT, next, TAG, channel->comm));
        else
            OK(MPI_Isend(buffers[i], batch->counts[i], MPI_INT, next, TAG, channel->comm,
                         &requests[i]));
    }
    OK(MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE));
}

void step_one_tag(struct step *step)
{
    const struct channel *channel = step->channel;
    struct batch batch = {step, .previous = (channel->rank + channel->size - 1) % channel->size};
    struct receiver receivers[RECEIVERS];
    int *ints = malloc(MOST_INTS * sizeof(int));
    char *buffers[MESSAGES];

    trace(step, "threads on one tag");
    CHECK(ints);
    for (int i = 0; i < MESSAGES; i++) {
        batch.counts[i] = 1 + test_random(&step->common, agree(step, 3) ? MOST_INTS : 2);
        buffers[i] = take(step, batch.counts[i] * sizeof(int), sizeof(int));
        write_message(&batch, channel->rank, i, ints);
        test_upload(channel->line->q, buffers[i], ints, batch.counts[i] * sizeof(int));
    }
    free(ints);
    settle_all(step->thread);

    for (struct receiver *receiver = receivers; receiver < receivers + RECEIVERS; receiver++) {
        *receiver = (struct receiver){.batch = &batch, .ways = test_hash(++step->thread->own)};
        for (int i = 0; i < COUNT_OF(receiver->buffers); i++)
            receiver->buffers[i] = take(step, MOST_INTS * sizeof(int), sizeof(int));
        be_late(step);
        CHECK_EQ(pthread_create(&receiver->thread, NULL, receive_share, receiver), 0);
    }
    send_all(step, &batch, buffers);
    for (int i = 0; i < RECEIVERS; i++)
        pthread_join(receivers[i].thread, NULL);
    step->thread->operations += 2L * MESSAGES;
}
