/* A rendezvous: a message whose data stays in the sender's device memory, until one of the two
 * sides copies it into the receive buffer.
 *
 * The MPI still matches it, and so keeps the order among all messages. In its place the sender
 * sends a placeholder: 8 bytes that name a descriptor in its segment, and are otherwise random. The
 * descriptor is published first. A receiver that gets 8 bytes from a neighbour looks them up, and
 * unless that descriptor has the same bytes, communicator and tag, they are the program's own.
 * Shorter messages go through the MPI, since their receives might have no room for a placeholder.
 */
#ifndef MS_BYPASS_RNDV_H
#define MS_BYPASS_RNDV_H

#include "bypass/comm.h"
#include "device/copier.h"

enum {
    MS_PLACEHOLDER_BYTES = sizeof(uint64_t)
};

static inline struct ms_view ms_rndv_inline_view(const struct ms_rndv *rndv)
{
    struct ms_segment *segment = ms_neighbours.all[rndv->sender].segment;

    return ms_view_of_host(segment->inline_data[rndv - segment->rndvs]);
}

/* Descriptors are numbered from 1, across the neighbours. */
static inline uint32_t ms_rndv_number(const struct ms_rndv *rndv)
{
    return rndv->sender * MS_RNDVS + (uint32_t)(rndv->placeholder % MS_RNDVS) + 1;
}

/* What the receives that could match a message have in common. It is never 0. */
static inline uint64_t ms_rndv_key(uint64_t context, int source, int tag)
{
    return ms_mix(context, (uint64_t)(uint32_t)source << 32 | (uint32_t)tag) | 1;
}

enum {
    MS_RNDV_KEYS = 4 /* of one message: with and without each wildcard */
};

static inline void ms_rndv_keys(const struct ms_rndv *rndv, uint64_t keys[MS_RNDV_KEYS])
{
    for (int i = 0; i < MS_RNDV_KEYS; i++)
        keys[i] = ms_rndv_key(rndv->context, i & 1 ? MPI_ANY_SOURCE : rndv->source,
                              i & 2 ? MPI_ANY_TAG : rndv->tag);
}

/* The sender's side, in rndv_send.c. One thread at a time uses each. */

struct ms_rndv_send;

/* Gives NULL if the message has to go through the MPI. It may queue a copy, which has to be done
 * before the descriptor is published. */
int ms_rndv_prepare(struct ms_comm *comm, int rank, int tag, const struct ms_buffer *buffer,
                    struct ms_copier *copier, struct ms_rndv_send **send);

/* Gives the placeholder, which lasts until the send is released. */
const uint64_t *ms_rndv_publish(struct ms_rndv_send *send);

/* Once the MPI has delivered the placeholder: whether a receive has it, and not just a probe. */
bool ms_rndv_is_matched(const struct ms_rndv_send *send);

/* Whether the message needs nothing more of this rank's device. */
bool ms_rndv_has_left(struct ms_rndv_send *send);

/* These two make it so, unless the receiver is pulling. A push may find no buffer. */
void ms_rndv_push(struct ms_rndv_send *send);

/* True if it has queued a copy, which has to be done before ms_rndv_end_spill(). */
bool ms_rndv_begin_spill(struct ms_rndv_send *send, struct ms_copier *copier);
void ms_rndv_end_spill(struct ms_rndv_send *send);

/* Whether the receiver has not looked for data since this rank last had to move some for it. */
bool ms_rndv_is_receiver_away(const struct ms_rndv_send *send);

/* Once the data has left, or in place of publishing it. */
void ms_rndv_release(struct ms_rndv_send *send);

/* On any thread: serves receivers that cannot map their data, and frees what has been received. */
void ms_rndv_patrol(void);

/* Says that this rank receives no more, and waits until all that it has sent has been received, or
 * never will be. */
void ms_rndv_drain(void);

/* The receiver's side, in rndv_receive.c. */

/* Whether any message to this rank may be a placeholder. */
static inline bool ms_rndv_is_expected(void)
{
    return ms_neighbours.count && ms_own_segment()->unclaimed;
}

/* Gives a receive's buffer its layout, and the type that the MPI is to get: one that takes a
 * placeholder. MPICH refuses a message that ends within a basic element. */
static inline int ms_rndv_receive_type(struct ms_elements *elements, MPI_Datatype *type)
{
    int err = elements->count > 0 ? ms_layout_find(*type, &elements->layout) : MPI_SUCCESS;
    const struct ms_layout *layout = elements->layout;

    if (err || !layout || !layout->size ||
        (layout->element_size && MS_PLACEHOLDER_BYTES % layout->element_size == 0))
        return err;
    return ms_layout_find_byte_type(elements->layout, type);
}

/* These four need the lock of the bypass. */

/* Some unclaimed descriptor that the message of a status could be the placeholder of, or NULL. */
struct ms_rndv *ms_rndv_find(const struct ms_comm *comm, const MPI_Status *status);

/* Whether the message has a placeholder's length and sender, while one is expected. */
bool ms_rndv_may_be_placeholder(struct ms_comm *comm, const MPI_Status *status);

/* For such a message, with these bytes: its descriptor, or NULL. */
struct ms_rndv *ms_rndv_claim(struct ms_comm *comm, const MPI_Status *status, uint64_t bytes);

/* Each unclaimed descriptor in turn, and NULL after the last. */
const struct ms_rndv *ms_rndv_next_unclaimed(void);

/* A copy into a receive buffer. */
struct ms_pull {
    struct ms_mapping *mapping;
    int err;
};

/* Makes or queues it. False if it has to be tried again later. */
bool ms_rndv_begin_pull(struct ms_rndv *rndv, const struct ms_buffer *to, struct ms_copier *copier,
                        struct ms_pull *pull);
void ms_rndv_end_pull(struct ms_rndv *rndv, const struct ms_pull *pull);

#endif
