/* The RTS of the bypass, which names a rendezvous: see transport/rndv.h.
 *
 * The MPI still matches the message, and so keeps the order among all messages. In its place the
 * sender sends a placeholder: 8 bytes that name an RTS in its segment, and are otherwise random.
 * The RTS is published first. A receiver that gets 8 bytes from a neighbour looks them up, and
 * unless that RTS has the same bytes, communicator and tag, they are the program's own. Shorter
 * messages go through the MPI, since their receives might have no room for a placeholder. */
#ifndef MS_BYPASS_RTS_H
#define MS_BYPASS_RTS_H

#include "bypass/comm.h"
#include "transport/rndv.h"

enum {
    MS_PLACEHOLDER_BYTES = sizeof(uint64_t)
};

static inline struct ms_view ms_rts_inline_view(const struct ms_rts *rts)
{
    struct ms_segment *segment = ms_neighbours.all[rts->sender].segment;

    return ms_view_of_host(segment->inline_data[rts - segment->rts]);
}

/* RTSs are numbered from 1, across the neighbours. */
static inline uint32_t ms_rts_number(const struct ms_rts *rts)
{
    return rts->sender * MS_RTS_COUNT + (uint32_t)(rts->placeholder % MS_RTS_COUNT) + 1;
}

/* What the receives that could match a message have in common. It is never 0. */
static inline uint64_t ms_rts_key(uint64_t context, int source, int tag)
{
    return ms_mix(context, (uint64_t)(uint32_t)source << 32 | (uint32_t)tag) | 1;
}

enum {
    MS_RTS_KEYS = 4 /* of one message: with and without each wildcard */
};

static inline void ms_rts_keys(const struct ms_rts *rts, uint64_t keys[MS_RTS_KEYS])
{
    for (int i = 0; i < MS_RTS_KEYS; i++)
        keys[i] = ms_rts_key(rts->context, i & 1 ? MPI_ANY_SOURCE : rts->source,
                             i & 2 ? MPI_ANY_TAG : rts->tag);
}

/* The sender's side, in rts_send.c. One thread at a time uses each. */

struct ms_rts_send;

/* held is that of ms_export_buffer(). Gives NULL if the message has to go through the MPI. It may
 * queue a copy, which has to be done before the RTS is published. */
int ms_rts_prepare(struct ms_comm *comm, int rank, int tag, const struct ms_buffer *buffer,
                   struct ms_exported **held, struct ms_copier *copier, struct ms_rts_send **send);

/* Gives the placeholder, which lasts until the send is released. */
const uint64_t *ms_rts_publish(struct ms_rts_send *send);

/* Once the MPI has delivered the placeholder: whether a receive has it, and not just a probe. */
bool ms_rts_is_matched(const struct ms_rts_send *send);

/* Makes the copies that the receiver waits for. True once the message needs nothing more of this
 * rank's device. */
bool ms_rts_has_left(struct ms_rts_send *send);

/* See ms_rndv_idle_ns(). */
uint64_t ms_rts_idle_ns(struct ms_rts_send *send);

/* These two make it leave, unless the receiver is pulling. A push may find no buffer. */
void ms_rts_push(struct ms_rts_send *send);

/* True if it has queued a copy, which has to be done before ms_rts_end_spill(). */
bool ms_rts_begin_spill(struct ms_rts_send *send, struct ms_copier *copier);
void ms_rts_end_spill(struct ms_rts_send *send);

/* Whether the receiver has not looked for data since this rank last had to move some for it. */
bool ms_rts_is_receiver_away(const struct ms_rts_send *send);

/* Whether it has asked for a push. */
bool ms_rts_wants_push(const struct ms_rts_send *send);

/* Once the data has left: counts it for the summary, by the way that it went. */
void ms_rts_count(const struct ms_rts_send *send, const char *name);

/* Then, or in place of publishing it. */
void ms_rts_release(struct ms_rts_send *send);

/* On any thread: serves receivers that cannot map their data, and frees what has been received. */
void ms_rts_patrol(void);

/* Says that this rank receives no more, and waits until all that it has sent has been received, or
 * never will be. */
void ms_rts_drain(void);

/* The receiver's side, in rts_receive.c. */

/* Whether any message to this rank may be a placeholder. */
static inline bool ms_rts_is_expected(void)
{
    return ms_neighbours.count && ms_own_segment()->unclaimed;
}

/* Gives a receive's buffer its layout, and the type that the MPI is to get: one that takes a
 * placeholder. MPICH refuses a message that ends within a basic element. */
static inline int ms_rts_receive_type(struct ms_elements *elements, MPI_Datatype *type)
{
    int err = elements->count > 0 ? ms_layout_find(*type, &elements->layout) : MPI_SUCCESS;
    const struct ms_layout *layout = elements->layout;

    if (err || !layout || !layout->size ||
        (layout->element_size && MS_PLACEHOLDER_BYTES % layout->element_size == 0))
        return err;
    return ms_layout_find_byte_type(elements->layout, type);
}

/* These four need the lock of the bypass. */

/* Some unclaimed RTS that the message of a status could be the placeholder of, or NULL. */
struct ms_rts *ms_rts_find(const struct ms_comm *comm, const MPI_Status *status);

/* Whether the message has a placeholder's length and sender, while one is expected. */
bool ms_rts_may_be_placeholder(struct ms_comm *comm, const MPI_Status *status);

/* For such a message, with these bytes: its RTS, or NULL. */
struct ms_rts *ms_rts_claim(struct ms_comm *comm, const MPI_Status *status, uint64_t bytes);

/* Each unclaimed RTS in turn, and NULL after the last. */
const struct ms_rts *ms_rts_next_unclaimed(void);

/* For one that has been claimed. */
void ms_rts_attach(const struct ms_rts *rts, struct ms_rndv_receive *receive);

/* Makes or queues the copy of what the sender has moved, which follows the first pulled bytes. */
int ms_rts_take_moved(const struct ms_rts *rts, const struct ms_buffer *to, size_t pulled,
                      struct ms_copier *copier);

#endif
